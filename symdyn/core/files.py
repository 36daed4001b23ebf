"""Reading text, and writing files so that an interruption never leaves half of one."""

import math
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from symdyn.core.errors import ArgumentError


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to ``path`` on success."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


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
