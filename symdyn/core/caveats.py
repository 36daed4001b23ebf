"""Warnings that reach the call that they belong to, whatever other threads do.

`warnings.catch_warnings` changes the whole process, so it takes or hides the warnings of other
threads. symdyn listens to its own calls with `collect_caveats`, which changes nothing outside.
"""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from symdyn.core.errors import SymdynWarning

_collected: ContextVar[list[str] | None] = ContextVar("caveats", default=None)


def warn(message: str) -> None:
    """Issue a `SymdynWarning` at the user's own line, unless this call's caveats are collected."""
    if (caveats := _collected.get()) is not None:
        caveats.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and _is_inside(frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SymdynWarning, stacklevel=level)


def _is_inside(module: str) -> bool:
    return module.partition(".")[0] in ("symdyn", "functools", "contextlib")


@contextmanager
def collect_caveats() -> Iterator[list[str]]:
    """Gather the caveats of the calls made inside, and of their pools, in place of issuing them."""
    caveats: list[str] = []
    token = _collected.set(caveats)
    try:
        yield caveats
    finally:
        _collected.reset(token)
