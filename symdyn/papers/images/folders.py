"""A reader for images that are sorted into folders: train/CLASS/* and test/CLASS/*."""

import math
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageMode

from symdyn.papers.images.sets import MAX_BYTES, Images, ImageSet
from symdyn.papers.images.sources import DataError

MAX_FILES = 200_000
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png")
_UNREAD_SUFFIXES = (".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir")

Size = tuple[int, int]
"""Width and height."""


def find_parts(root: Path) -> tuple[Path | None, Path | None]:
    """The folders of training and of test images in ``root``, where it has them."""
    return _find_part(root, TRAIN_NAMES), _find_part(root, TEST_NAMES)


def _find_part(root: Path, names: tuple[str, ...]) -> Path | None:
    """The first of ``names`` that holds folders. Contests ship a test folder with no classes."""
    for name in names:
        for path in (root / name, root / name.title(), root / name.upper()):
            with suppress(OSError), os.scandir(path) as entries:
                if any(entry.is_dir() and not _is_system_file(entry.name) for entry in entries):
                    return path
    return None


def read_image_folder(root: Path, title: str, size: Size, class_count: int) -> ImageSet:
    """Read JPEG and PNG images of one ``size`` as red, green and blue planes.

    Classes are numbered in the order of their folders' names. Grey is repeated in the three
    planes, and transparency is dropped. The layout is checked before any image is decoded.
    """
    train, test = find_parts(root)
    if train is None or test is None:
        raise DataError(f"{root} must hold images as train/CLASS/* and test/CLASS/*")
    classes = {part: _list_classes(part) for part in (train, test)}
    for part, other in ((train, test), (test, train)):
        if absent := [name for name in classes[other] if name not in classes[part]]:
            raise DataError(f"{part} has no class {absent[0]!r}, but there is {other / absent[0]}")
    names = classes[train]
    if len(names) != class_count:
        raise DataError(f"{train} has {len(names):,} class folders; {title} has {class_count}")

    limit = min(MAX_FILES, MAX_BYTES // (3 * math.prod(size)))
    files: dict[Path, list[Path]] = {}
    for folder in (part / name for part in (train, test) for name in names):
        files[folder] = _list_images(folder)
        if sum(map(len, files.values())) > limit:
            raise DataError(f"{root} holds more than the limit of {limit:,} images of this size")

    training, training_formats = _decode_classes([files[train / name] for name in names], size)
    testing, testing_formats = _decode_classes([files[test / name] for name in names], size)
    printable = tuple(os.fsencode(name).decode(errors="replace") for name in names)
    formats = tuple(sorted(training_formats | testing_formats))
    return ImageSet(title, training, testing, printable, formats)


def _is_system_file(name: str) -> bool:
    return name.startswith(_SYSTEM_PREFIXES)


def _list_entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the folders and of the images in ``folder``. Other files are passed over."""
    try:
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir() for entry in islice(entries, MAX_FILES + 1)}
    except OSError as error:
        raise DataError(f"cannot read {folder}: {error.strerror}") from error
    if len(is_folder) > MAX_FILES:
        raise DataError(f"{folder} holds more than the limit of {MAX_FILES:,} files")
    names = sorted((name for name in is_folder if not _is_system_file(name)), key=_make_sort_key)
    files = [name for name in names if not is_folder[name]]
    if unread := [name for name in files if name.lower().endswith(_UNREAD_SUFFIXES)]:
        raise DataError(f"cannot read {folder / unread[0]}: only JPEG and PNG images are read")
    images = [name for name in files if name.lower().endswith(_SUFFIXES)]
    return [name for name in names if is_folder[name]], images


def _make_sort_key(name: str) -> tuple[str, str]:
    """Numbers go by their value, and words by the alphabet whatever their case."""
    return name.zfill(20) if name.isdecimal() else name.casefold(), name


def _list_classes(part: Path) -> list[str]:
    folders, images = _list_entries(part)
    if images:
        raise DataError(f"{part / images[0]} has no class; move it into its class's folder")
    return folders


def _list_images(folder: Path) -> list[Path]:
    folders, images = _list_entries(folder)
    if folders:
        raise DataError(f"{folder / folders[0]} is a folder; a class must hold its images directly")
    if not images:
        raise DataError(f"{folder} holds no JPEG or PNG image")
    return [folder / name for name in images]


def _decode_classes(classes: list[list[Path]], size: Size) -> tuple[Images, set[str]]:
    """The images of each class in turn, and the formats that they were in."""
    labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes])
    pixels = np.empty((len(labels), 3, size[1], size[0]), np.uint8)
    formats = set()
    for row, path in enumerate(path for paths in classes for path in paths):
        pixels[row], found = _decode_image(path, size)
        formats.add(found)
    return Images(pixels, labels), formats


def _decode_image(path: Path, size: Size) -> tuple[np.ndarray, str]:
    """The three planes, and the format by the file's content."""
    if not os.path.isfile(path):
        raise DataError(f"cannot read {path}: it is a broken link, or not a plain file")
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as image:
            if image.size != size:
                raise DataError(
                    f"{path} has {image.width} × {image.height} pixels, not {size[0]} × {size[1]}"
                )
            if np.dtype(ImageMode.getmode(image.mode).typestr).itemsize > 1:
                raise DataError(f"{path} has 16 bits of grey to a pixel; save it with 8")
            planes = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)[:3]
            return planes, "PNG" if image.format == "PNG" else "JPEG"
    except DataError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is not a whole JPEG or PNG image"
        raise DataError(f"cannot read {path}: {reason}. Replace it or remove it") from error
