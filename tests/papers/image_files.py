"""Small data sets in the published formats, written byte by byte."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image

FACE_ATTRIBUTES = ["Bags_Under_Eyes", "Bangs", "Blond_Hair", "Blurry", "Eyeglasses", "Young"]
ANIMALS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "owl", "pig"]


def write_idx(folder, count=20, side=6):
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(256, size=(2, count, side, side), dtype=np.uint8)
    classes = (np.arange(count) % 10).astype(np.uint8)
    for part, content in zip(("train", "t10k"), pixels, strict=True):
        images = struct.pack(">4i", 2051, count, side, side) + content.tobytes()
        labels = struct.pack(">2i", 2049, count) + classes.tobytes()
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return pixels, classes


def write_cifar(folder):
    """Six batches of ten records, unpacked and packed. Returns the pixels, with colour last."""
    batches = folder / "cifar-10-batches-bin"
    batches.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(6, 10, 32, 32, 3), dtype=np.uint8)
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    for name, images in zip(names, pixels, strict=True):
        records = (
            bytes([label]) + b"".join(image[..., colour].tobytes() for colour in range(3))
            for label, image in enumerate(images)
        )
        (batches / name).write_bytes(b"".join(records))
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(batches, batches.name)
    return pixels


def write_image_folder(root, parts=("train", "test"), names=ANIMALS, suffix=".png", size=(32, 32)):
    """Two images to a class. Returns the pixels by part and class, with colour last."""
    shape = (len(parts), len(names), 2, size[1], size[0], 3)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for part, name, number in np.ndindex(shape[:3]):
        folder = root / parts[part] / names[name]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[part, name, number]).save(folder / f"{number}{suffix}")
    return pixels


def write_celeba(folder, count=96):
    """Each attribute is a band of the image, striped if it holds. The last third is for tests."""
    folder.mkdir(parents=True, exist_ok=True)
    flags = np.random.default_rng(0).random((count, 6)) < 0.5
    names = [f"{number:06}.jpg" for number in range(1, count + 1)]
    lines = [str(count), " ".join(FACE_ATTRIBUTES) + " "]
    with zipfile.ZipFile(folder / "img_align_celeba.zip", "w") as archive:
        for name, row in zip(names, flags, strict=True):
            lines.append(name + "".join("  1" if flag else " -1" for flag in row))
            pixels = np.full((218, 178, 3), 128, np.uint8)
            for band in np.flatnonzero(row):
                columns = np.arange(178) // (4 + 3 * band) % 2 == 0
                pixels[36 * band : 36 * band + 36, columns, band % 3] = 255 * (band // 3)
            content = io.BytesIO()
            Image.fromarray(pixels).save(content, "JPEG")
            archive.writestr(f"img_align_celeba/{name}", content.getvalue())
    (folder / "list_attr_celeba.txt").write_bytes("\r\n".join([*lines, ""]).encode())
    parts = [2 if index >= 2 * count // 3 else int(index < 2) for index in range(count)]
    split = "".join(f"{name} {part}\n" for name, part in zip(names, parts, strict=True))
    (folder / "list_eval_partition.txt").write_text(split)
    return flags, parts
