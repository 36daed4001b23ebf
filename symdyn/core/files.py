"""Writing files so that an interruption never leaves half of one."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from symdyn.core.errors import ArgumentError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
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
            stack.enter_context(replacing(path)).write_text(text, encoding="utf-8", newline="\n")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    write_texts({Path(path): text})
