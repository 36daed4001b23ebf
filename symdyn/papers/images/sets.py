"""Labelled images in memory, as every reader returns them."""

from dataclasses import dataclass

import numpy as np

MAX_BYTES = 2**30
"""The most pixel values that a reader takes from one file, or from one folder of images."""


@dataclass(frozen=True)
class Images:
    """Pixels from 0 to 255, with rows and columns on the last two axes, and each image's class."""

    pixels: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Images":
        return Images(self.pixels[chosen], self.classes[chosen])


@dataclass(frozen=True)
class ImageSet:
    """``class_names`` and ``formats``, such as JPEG, are known only for a folder of images."""

    title: str
    train: Images
    test: Images
    class_names: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()

    def __str__(self) -> str:
        title = self.title
        if self.formats:
            title += f" from {' and '.join(self.formats)} files"
        return f"{title}, {len(self.train):,} training and {len(self.test):,} test images"
