"""Standard output and error, whose failures are reported like those of any other file."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from symdyn.core.files import explain_write_error


class _GuardedStream:
    """Reports the first failure. All later text is discarded, or it would fail again at exit."""

    def __init__(self, stream: TextIO, title: str) -> None:
        self._stream, self._title = stream, title

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if text == "":  # typer probes with this, and would swallow the one report
            return 0
        with self._report_failure():
            return self._stream.write(text)

    def writelines(self, lines: Iterator[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with self._report_failure():
            self._stream.flush()

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            raise explain_write_error(self._title, error) from error


def guard_streams() -> None:
    """Python gives None for a stream that is closed. Output then fails, and messages vanish."""
    output = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    messages = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if isinstance(output, io.TextIOWrapper):  # any name prints, whatever the locale
        output.reconfigure(errors="backslashreplace")
    sys.stdout = _GuardedStream(output, "to standard output")
    sys.stderr = _GuardedStream(messages, "to standard error")
