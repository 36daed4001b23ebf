"""Features of images from a frozen ResNet-18 that was trained on ImageNet."""

import hashlib
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from symdyn.codegen import cache
from symdyn.core.errors import ArgumentError
from symdyn.core.files import replace_atomically
from symdyn.core.progress import Progress
from symdyn.papers.images.sources import DataError, import_extra

WEIGHTS = "resnet18.a1_in1k"
BATCH = 64


class ResNetFeatures:
    """The 512 pooled activations below the classifier, for images resized to ``size``.

    Each batch is cached by its content, so that an interrupted run goes on where it stopped.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size  # width and height

    @cached_property
    def network(self) -> Any:
        timm = import_extra("timm", "vision", "ResNet-18")
        try:
            return timm.create_model(WEIGHTS, pretrained=True, num_classes=0).eval()
        except Exception as error:  # the hub's client has many kinds, from several libraries
            raise DataError(
                f"cannot load the weights timm/{WEIGHTS} from Hugging Face: {error}. Run once "
                "with a connection, or set HF_HOME to a cache that holds them"
            ) from error

    def __call__(
        self, names: Sequence[str], read: Callable[[str], bytes], progress: Progress | None = None
    ) -> np.ndarray:
        """One row for each of the image files ``names``, whose content ``read`` gives."""
        batches = []
        for start in range(0, len(names), BATCH):
            batches.append(
                self._read_cached([(name, read(name)) for name in names[start : start + BATCH]])
            )
            if progress:
                progress(min(1, (start + BATCH) / len(names)))
        return np.concatenate(batches)

    def _read_cached(self, files: list[tuple[str, bytes]]) -> np.ndarray:
        key = hashlib.sha256(f"{WEIGHTS} {self.size}".encode())
        for _, content in files:
            key.update(hashlib.sha256(content).digest())
        path = cache.find_cache_folder() / "features" / f"{key.hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.load(path, allow_pickle=False)
        features = self._compute_features(np.stack([self._decode_image(*file) for file in files]))
        with suppress(ArgumentError), replace_atomically(path) as temporary:
            np.save(temporary, features)
        return features

    def _decode_image(self, name: str, content: bytes) -> np.ndarray:
        try:
            with Image.open(io.BytesIO(content), formats=("JPEG", "PNG")) as image:
                return np.asarray(image.convert("RGB").resize(self.size))
        except (OSError, Image.DecompressionBombError) as error:
            raise OSError(f"{name} is not a whole JPEG or PNG image") from error

    def _compute_features(self, pixels: np.ndarray) -> np.ndarray:
        config = self.network.pretrained_cfg
        torch = import_extra("torch", "vision", "ResNet-18")
        inputs = ((pixels / 255 - config["mean"]) / config["std"]).astype(np.float32)
        with torch.inference_mode():
            return self.network(torch.from_numpy(inputs).permute(0, 3, 1, 2)).numpy()
