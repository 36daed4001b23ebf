"""Reading text, and writing files so that an interruption never leaves half of one."""

import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from symdyn.core.errors import ArgumentError, SymdynError
from symdyn.core.interrupts import unfinished_files


def explain_write_error(target: object, error: BaseException) -> ArgumentError:
    return ArgumentError(f"cannot write {target}: {getattr(error, 'strerror', None) or error}")


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a place that plainly cannot take a file. Returns it, with its links followed."""
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        folder = next(each for each in target.parents if each.exists()) if target.name else target
        if target.exists() and not target.is_file():  # renaming would destroy a device or a pipe
            raise OSError("it is a folder" if target.is_dir() else "it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError("the file is read-only")
        if not folder.is_dir():
            raise OSError(f"{folder} is not a folder")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(f"the folder {folder} is read-only")
    except (OSError, ValueError) as error:
        raise explain_write_error(path, error) from error
    return target


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to ``path`` on success."""
    target = check_writable(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp{Path(path).suffix}")
    unfinished_files.add(temporary)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with suppress(OSError):  # there may be no old file, or no modes on this disk
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except SymdynError:
        raise
    except Exception as error:
        if (cause := _find_write_failure(error)) is None:
            raise
        raise explain_write_error(path, cause) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
        unfinished_files.discard(temporary)


def _find_write_failure(error: BaseException | None) -> BaseException | None:
    """A writer may fail again, in any way, as it tidies up. matplotlib's for PDF does."""
    while error and not isinstance(error, OSError | UnicodeEncodeError):
        error = error.__context__
    return error


def write_texts(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as stack:
        for path, text in texts.items():
            stack.enter_context(replace_atomically(path)).write_text(
                text, encoding="utf-8", newline="\n"
            )


def write_text(path: str | os.PathLike[str], text: str) -> None:
    write_texts({Path(path): text})


ENCODINGS = ("utf_8", "utf_32", "utf_16", "cp1252")
"""What text files may be in, in order of preference. UTF-16 and UTF-32 need a byte-order mark."""


class Text(NamedTuple):
    content: str
    encoding: str


def decode_text(raw: bytes, source: object) -> Text:
    """Turn a user's bytes into text. ``source`` names them in the message if they are none."""
    # The library's own ranking goes by how much the result looks like prose. It would take a
    # formula with one Greek letter in UTF-8 for cp1252, so ours decides among its matches.
    matches = from_bytes(
        raw, cp_isolation=list(ENCODINGS), threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise ArgumentError(
            f"{source} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"
        )
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding))
    return Text(str(match), match.encoding)


def read_own_text(path: Path) -> str | None:
    """A file that symdyn wrote, exactly as it is, or None if it is missing or damaged."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            return file.read()
    except (OSError, UnicodeDecodeError):
        return None
