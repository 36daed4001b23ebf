"""Keeping a user's settings of NumPy out of symdyn's results."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


def with_default_settings(function: Callable[P, T]) -> Callable[P, T]:
    """Run a public function as if `np.seterr` and `np.set_printoptions` had never been called.

    Both belong to the calling thread, so no other call notices.
    """

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with (
            np.errstate(all="warn", under="ignore"),
            np.printoptions(
                precision=8,
                threshold=1000,
                edgeitems=3,
                linewidth=75,
                suppress=False,
                nanstr="nan",
                infstr="inf",
                sign="-",
                floatmode="maxprec",
                legacy=False,
            ),
        ):
            return function(*arguments, **options)

    return call
