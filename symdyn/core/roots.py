"""Where functions change sign."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads scipy.optimize on first use


def find_root(
    function: Callable[[float], float], low: float, high: float, tolerance: float = 1e-12
) -> float:
    """The zero of a continuous function, to within ``tolerance`` times the bracket's length."""
    return float(
        scipy.optimize.brentq(function, low, high, xtol=tolerance * (high - low), maxiter=500)
    )


def bisect(
    is_past: Callable[[Any], Any], before: Any, after: Any, halvings: int = 64
) -> tuple[Any, Any]:
    """Close in on the places where ``is_past`` turns true, from brackets around them.

    The test need not be continuous. The ends may be arrays, or numbers of any precision.
    """
    for _ in range(halvings):
        middle = (before + after) / 2
        past = is_past(middle)
        before, after = np.where(past, before, middle)[()], np.where(past, middle, after)[()]
    return before, after


def bracket_switches(
    function: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, halvings: int = 64
) -> tuple[np.ndarray, np.ndarray]:
    """The two sides of each place between points of ``grid`` where ``function > 0`` changes."""
    positive = function(grid) > 0
    changes = np.flatnonzero(positive[1:] != positive[:-1])
    return bisect(
        lambda x: (function(x) > 0) != positive[changes], grid[changes], grid[changes + 1], halvings
    )


def find_sign_changes(
    function: Callable[[float], float],
    times: np.ndarray,
    values: np.ndarray,
    tolerance: float | np.ndarray = 0.0,
) -> list[float]:
    """The zeros of ``function`` between its samples ``values`` at the increasing ``times``.

    A sample within ``tolerance`` of zero has no sign. So two curves that start together, touch or
    merge do not cross, and neither does rounding noise.
    """
    signed = np.flatnonzero(np.abs(values) > tolerance)
    flips = np.flatnonzero(np.diff(np.sign(values[signed])))
    brackets = zip(times[signed[flips]], times[signed[flips + 1]], strict=True)
    return [find_root(function, low, high) for low, high in brackets]


def find_all_sign_changes(
    function: Callable[[float], float],
    times: np.ndarray,
    values: np.ndarray,
    tolerance: np.ndarray,
) -> list[float]:
    """`find_sign_changes`, and also the pairs of zeros that lie between two samples.

    Wherever the samples dip towards zero and come back, the bottom of the dip is sought out.
    """
    sizes, signs = np.abs(values), np.sign(values)
    before, middle, after = sizes[:-2], sizes[1:-1], sizes[2:]
    rise = np.maximum(before, after) - middle
    dips = (middle <= before) & (middle < after) & (signs[:-2] == signs[2:])
    deep = (rise > tolerance[1:-1]) & (middle < 10 * rise)
    found = 1 + np.flatnonzero(dips & deep & (signs[1:-1] != -signs[2:]))
    for k in found[::-1]:
        low, width, side = times[k - 1], times[k + 1] - times[k - 1], signs[k + 1]
        bottom = scipy.optimize.minimize_scalar(
            lambda x, low=low, width=width, side=side: side * function(low + x * width),
            bounds=(0, 1),
            options={"xatol": 1e-9},
        )
        at = np.searchsorted(times, t := low + bottom.x * width)
        times, values = np.insert(times, at, t), np.insert(values, at, side * bottom.fun)
        tolerance = np.insert(tolerance, at, tolerance[k])
    return find_sign_changes(function, times, values, tolerance)
