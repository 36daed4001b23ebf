"""A reader for CelebA: its lists of attributes and partitions, and its aligned faces."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from symdyn.core.errors import quote, suggest_name
from symdyn.core.files import decode_text
from symdyn.papers.images.sources import DataError, Folder, ImageSource

FACES, ATTRIBUTES = "img_align_celeba.zip", "list_attr_celeba.txt"
PARTITION = "list_eval_partition.txt"
TRAIN, VALIDATION, TEST = range(3)
MAX_LIST_BYTES = 2**28
_DRIVE = (
    "https://drive.usercontent.google.com/download?id=0B7EVK8r0v71p{}&export=download&confirm=t"
)
CELEBA = ImageSource(
    "CelebA",
    ("celeba", "CelebA", "Anno", "Eval", "Img", "CelebA/Anno", "CelebA/Eval", "CelebA/Img"),
    {
        ATTRIBUTES: (_DRIVE.format("blRyaVFSWGxPY0U"), "md5:75e246fa4810816ffd6ee81facbd244c"),
        PARTITION: (_DRIVE.format("Y0NSMzRuSXJEVkk"), "md5:d32c9cbf5e040fd4025c592c306e6668"),
        FACES: (_DRIVE.format("ZjFTYXZWM3FlRnM"), "md5:00d2c5bc6d35e252742224ab0c1e8fcb"),
    },
)
# Each published file, and the other forms in which people keep it.
_OTHER_FORMS = {
    ATTRIBUTES: "list_attr_celeba.csv",
    PARTITION: "list_eval_partition.csv",
    FACES: "img_align_celeba",
}
_SEPARATORS = str.maketrans({",": " ", ";": " ", "|": " ", '"': " ", "−": "-"})
_IMAGE_NAME = re.compile(r"[\w-]+\.(jpe?g|png)", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line's number and its fields."""


@dataclass(frozen=True)
class Faces:
    """The images' file names, and for each its attributes and its part of the split."""

    names: list[str]
    attributes: dict[str, np.ndarray]
    partition: np.ndarray
    images: Path

    def attribute(self, name: str) -> np.ndarray:
        for known, flags in self.attributes.items():
            if known.casefold() == name.casefold():
                return flags
        hint = suggest_name(name, self.attributes)
        raise DataError(f"the list of CelebA's attributes has no {name!r}{hint}")

    @contextmanager
    def open_images(self, names: Sequence[str]) -> Iterator[Callable[[str], bytes]]:
        """A function that reads an image file, once all of ``names`` are known to be there."""
        try:
            if self.images.is_dir():
                files = {path.name: path for path in self.images.rglob("*.*")}
                _check_present(names, set(files))
                yield lambda name: files[name].read_bytes()
            else:
                with zipfile.ZipFile(self.images) as archive:
                    members = {PurePosixPath(name).name: name for name in archive.namelist()}
                    _check_present(names, set(members))
                    yield lambda name: archive.read(members[name])
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise CELEBA.report_damage(self.images, FACES, error) from error


def _check_present(names: Sequence[str], present: set[str]) -> None:
    if absent := [name for name in names if name not in present]:
        raise FileNotFoundError(f"it lacks {len(absent):,} of the images, first {absent[0]}")


def read_celeba(folder: Folder = None, download: bool = False) -> Faces:
    """Read the lists, as published or as CSV, and find the images, zipped or not."""
    absent = [name for name, other in _OTHER_FORMS.items() if not CELEBA.find(folder, name, other)]
    if absent and not download:
        raise CELEBA.missing(folder, *absent)
    paths = {
        name: CELEBA.get(folder, name, other, download=download)
        for name, other in _OTHER_FORMS.items()
    }
    try:
        names, attributes = _read_attributes(paths[ATTRIBUTES])
    except (OSError, ValueError) as error:
        raise CELEBA.report_damage(paths[ATTRIBUTES], ATTRIBUTES, error) from error
    try:
        partition = _read_partition(paths[PARTITION], names)
    except (OSError, ValueError) as error:
        raise CELEBA.report_damage(paths[PARTITION], PARTITION, error) from error
    return Faces(names, attributes, partition, paths[FACES])


def _read_rows(path: Path) -> Iterator[Row]:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_LIST_BYTES:,} bytes")
    text = decode_text(path.read_bytes(), "it").content
    for number, line in enumerate(text.translate(_SEPARATORS).splitlines(), start=1):
        if (fields := line.split()) and not fields[0].startswith("#"):
            yield number, fields


def _read_table(path: Path, allowed: Sequence[int]) -> tuple[list[Row], dict[str, bytes]]:
    """The lines above the first image, and each image's values as places in ``allowed``."""
    codes = {
        spelling.format(value): place
        for place, value in enumerate(allowed)
        for spelling in ("{}", "{:+}", "{:.1f}")
    }
    heading: list[Row] = []
    table: dict[str, bytes] = {}
    for number, fields in _read_rows(path):
        name, *values = fields
        if not _IMAGE_NAME.fullmatch(name):
            if table:
                raise ValueError(f"line {number} starts with {quote(name)}, not an image's name")
            heading.append((number, fields))
            continue
        if name in table:
            raise ValueError(f"line {number} lists {name} a second time")
        if table and len(values) != (width := len(next(iter(table.values())))):
            raise ValueError(f"line {number} has {len(values)} values, the lines above {width}")
        try:
            table[name] = bytes([codes[value] for value in values])
        except KeyError as error:
            expected = " or ".join(map(str, allowed))
            found = quote(error.args[0])
            raise ValueError(f"line {number} has the value {found}, not {expected}") from None
    if not table:
        raise ValueError("no line starts with an image's name, such as 000001.jpg")
    return heading, table


def _read_attributes(path: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    heading, table = _read_table(path, (-1, 1))
    values = np.frombuffer(b"".join(table.values()), bool).reshape(len(table), -1)
    for _, fields in heading:
        if len(fields) == 1 and fields[0].isdecimal() and int(fields[0]) != len(table):
            raise ValueError(f"it announces {int(fields[0]):,} images and lists {len(table):,}")
    columns = heading[-1][1] if heading else []
    if len(columns) == values.shape[1] + 1 and re.match("(?i)im|file|name|id", columns[0]):
        columns = columns[1:]  # CSV copies name the column of file names too
    if len(columns) != values.shape[1] or len(set(columns)) != len(columns):
        raise ValueError(f"the line above the first image must name {values.shape[1]} attributes")
    return list(table), dict(zip(columns, values.T, strict=True))


def _read_partition(path: Path, names: Sequence[str]) -> np.ndarray:
    _, table = _read_table(path, (TRAIN, VALIDATION, TEST))
    if len(next(iter(table.values()))) != 1:
        raise ValueError("each line must hold an image's name and one number")
    _check_present(names, set(table))
    if len(table) > len(names):
        raise ValueError(
            f"it lists {len(table):,} images and the list of attributes {len(names):,}, "
            "which may be the damaged one"
        )
    return np.array([table[name][0] for name in names])
