"""Saying what long work is doing, on a terminal or in a notebook. Short work shows nothing."""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from symdyn.core.errors import SymdynError

P = ParamSpec("P")
T = TypeVar("T")
Progress = Callable[[float], None]
"""Told the fraction of the work that is done, from 0 to 1."""

QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.25


class _Display:
    """One line on standard error, kept up by a thread of its own, since compiling never pauses."""

    def __init__(self) -> None:
        self.titles: list[str] = []
        self.done = 0.0
        self._begun, self._has_ended = time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._draw], daemon=True)
        with suppress(RuntimeError):  # the system has no thread to spare
            self._thread.start()

    def _draw(self) -> None:
        if self._has_ended.wait(QUIET_SECONDS):
            return
        from tqdm import tqdm

        with suppress(SymdynError), tqdm(total=1.0, leave=False, bar_format=" ") as bar:
            while True:
                titles = dict.fromkeys(self.titles.copy())
                title = ": ".join(x if x.isprintable() else repr(x) for x in titles)
                bar.set_description_str(f"{title}, {time.monotonic() - self._begun:.0f} s", False)
                bar.bar_format = "{desc} {percentage:3.0f}%|{bar:20}|" if self.done else "{desc}"
                bar.n = min(self.done, 1.0)
                bar.refresh()
                if self._has_ended.wait(_REFRESH_SECONDS):
                    return

    def close(self) -> None:
        self._has_ended.set()
        if time.monotonic() - self._begun >= QUIET_SECONDS and self._thread.is_alive():
            self._thread.join()


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


def list_titles() -> list[str]:
    """What is on display, from the whole work down to its present step. It may be added to."""
    display = _display.get()
    return display.titles if display else []


def _is_watched() -> bool:
    stream = sys.stderr
    return stream is not None and (
        type(stream).__module__.startswith("ipykernel") or stream.isatty()
    )


@contextmanager
def show_work(title: str) -> Iterator[Progress]:
    """Name the work inside. Work within other work is named after it, and does not move the bar."""
    if outer := _display.get():
        outer.titles.append(title)
        try:
            yield lambda _: None
        finally:
            outer.titles.remove(title)
    elif _is_watched():
        display = _Display()
        display.titles.append(title)
        token = _display.set(display)
        try:
            yield lambda done: setattr(display, "done", done)
        finally:
            _display.reset(token)
            display.close()
    else:
        yield lambda _: None


def shows_work(title: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Put a public function in `show_work`. A ``progress`` of the caller's own replaces the bar."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        takes_progress = "progress" in inspect.signature(function).parameters

        @wraps(function)
        def call(*arguments: Any, **options: Any) -> T:
            if options.get("progress"):
                return function(*arguments, **options)
            with show_work(title) as progress:
                if takes_progress:
                    options["progress"] = progress
                return function(*arguments, **options)

        return call

    return decorate
