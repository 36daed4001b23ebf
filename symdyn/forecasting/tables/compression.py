"""The bytes of a file, unpacked as they are read."""

import lzma
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa

from symdyn.core.errors import ArgumentError

ZIP_MAGIC = b"PK\x03\x04"
_XZ_MAGIC = b"\xfd7zXZ"
_ARROW_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}


def read_magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def open_bytes(path: Path) -> IO[bytes]:
    magic = read_magic(path)
    if magic.startswith(_XZ_MAGIC):
        return lzma.open(path)
    if magic.startswith(ZIP_MAGIC):
        return _open_only_member(path)
    codec = next((name for start, name in _ARROW_CODECS.items() if magic.startswith(start)), None)
    return pa.input_stream(path, codec)


def _open_only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise ArgumentError(f"{path} is a zip archive of {len(names)} files; unpack the table")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise ArgumentError(f"cannot read {path}: {error}") from error
