"""Names for derived things, clear of those that are taken."""

import itertools
from collections.abc import Container


def choose_name(wish: str, taken: Container[str], mark: str = "_") -> str:
    """``wish``, followed by as many of ``mark`` as make it new."""
    while wish in taken:
        wish += mark
    return wish


def choose_numbered_name(stem: str, taken: Container[str], first: int = 1) -> str:
    """``stem``, followed by the lowest number from ``first`` on that makes it new."""
    names = (f"{stem}{number}" for number in itertools.count(first))
    return next(name for name in names if name not in taken)
