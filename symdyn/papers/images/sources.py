"""Where the files of a public data set are, and how to get those that are missing."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from symdyn.codegen import cache
from symdyn.core.errors import ArgumentError, UnsupportedError

Folder = str | os.PathLike[str] | None


class DataError(ArgumentError):
    """A data set is missing or damaged."""


class MissingExtraError(UnsupportedError):
    """An optional library is not installed."""


def import_extra(module: str, name: str, purpose: str) -> ModuleType:
    """Import ``module``, which the optional extra ``name`` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs {module} ({error}); in a clone of symdyn, run pip install ".[{name}]"'
        ) from error


@dataclass(frozen=True)
class ImageSource:
    """A data set: ``files`` maps each published file to its address and checksum.

    Checksums are enforced on downloads only, because distributions repack the same data.
    """

    title: str
    subfolders: tuple[str, ...]  # ours first, then those that other tools make
    files: Mapping[str, tuple[str, str]]

    def root(self, folder: Folder) -> Path:
        return cache.find_cache_folder() / "data" if folder is None else Path(folder).expanduser()

    def places(self, folder: Folder) -> list[Path]:
        """The folders to look in: the user's may hold several data sets, or be this one's own."""
        root = self.root(folder)
        if root.is_file():
            raise DataError(f"{root} is a file; name the folder that holds {self.title}")
        return [*(root / name for name in self.subfolders), root]

    def find(self, folder: Folder, *names: str) -> Path | None:
        """The first of ``names`` that exists in one of the places."""
        paths = (place / name for place in self.places(folder) for name in names)
        return next((path for path in paths if os.path.exists(path)), None)

    def get(self, folder: Folder, name: str, *unpacked: str, download: bool) -> Path:
        """The published file ``name`` or an ``unpacked`` form of it, fetched if need be."""
        if path := self.find(folder, *unpacked, name):
            return path
        if not download:
            raise self.missing(folder, name)
        return self.fetch(folder, name)

    def missing(self, folder: Folder, *names: str) -> DataError:
        wanted = "".join(f"\n  {name} from {self.files[name][0]}" for name in names)
        return DataError(
            f"{self.title} is missing or incomplete in {self.root(folder)}. Pass --download, name "
            f"another folder with --data, or put in {self.places(folder)[0]}:{wanted}"
        )

    def report_damage(self, path: Path, name: str, reason: object) -> DataError:
        return DataError(
            f"cannot read {path}: {reason}. Remove it and pass --download, or replace it with "
            f"{self.title}'s {name} from {self.files[name][0]}"
        )

    def fetch(self, folder: Folder, name: str) -> Path:
        """Download one file. It gets its name only once its checksum is right."""
        pooch = import_extra("pooch", "data", "downloading")
        address, checksum = self.files[name]
        target = self.places(folder)[0]
        try:
            return Path(pooch.retrieve(address, checksum, fname=name, path=target))
        except (OSError, ValueError) as error:
            reason = "its checksum is wrong" if "hash of downloaded" in str(error) else error
            raise DataError(
                f"cannot download {address}: {reason}. Fetch it another way and put it in "
                f"{target} as {name}"
            ) from error
