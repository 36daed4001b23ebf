"""What the numbers along a path say of its end: slopes, limits, and how far to trust them."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from symdyn.core.precision import get_context

_RESOLVED = 1e3  # times its error
_WIDEST = 1e120
_SHRINKING = 0.75  # of the changes of a ratio that settles; a slow drift shrinks less
_WINDOWS = 6  # the last two of so many equal stretches of a path are compared
_MOST_DENOMINATOR = 120


class PathReading(NamedTuple):
    """A quantity at each sample of a path, in mpmath's numbers, and its absolute errors."""

    values: np.ndarray
    errors: np.ndarray

    def list_resolved(self, margin: float = _RESOLVED) -> np.ndarray:
        sizes = np.abs(self.values)
        return np.flatnonzero((sizes > margin * self.errors + 1 / _WIDEST) & (sizes < _WIDEST))

    def subtract(self, limit: Any, error: float) -> "PathReading":
        return PathReading(self.values - limit, self.errors + error)


class Trend(NamedTuple):
    """The last three ``values`` of a quantity that are compared, and the ``places`` log X."""

    places: np.ndarray
    values: np.ndarray

    @property
    def changes(self) -> np.ndarray:
        """Those of its logarithm."""
        return np.diff([float(get_context().log(abs(value))) for value in self.values])

    @property
    def slopes(self) -> np.ndarray:
        return self.changes / np.diff(self.places)

    @property
    def direction(self) -> int:
        """1 if it grows without bound, -1 if it tends to zero, and else 0."""
        if abs(self.changes[1]) < 0.2 or abs(self.slopes[1]) < 0.6 * abs(self.slopes[0]):
            return 0
        return 1 if self.changes[1] > 0 else -1

    @property
    def is_logarithmic(self) -> bool:
        """Whether it gains the same in each decade of X."""
        before, last = np.diff(self.values) / np.diff(self.places)
        return bool(abs(last - before) < 1e-3 * abs(last) and abs(self.changes[1]) > 1e-3)

    @property
    def drift(self) -> float:
        return float(abs(self.slopes[1] - self.slopes[0]))

    def round_slope(self, denominator: int = 0) -> Fraction | None:
        """The simplest fraction that its slope may be tending to.

        A slope that still drifts is given the benefit of the doubt with this ``denominator``.
        """
        slope, tolerance = self.slopes[1], max(5 * self.drift, 1e-6)
        if denominator:
            nearest = Fraction(round(slope * denominator), denominator)
            if nearest and abs(nearest - slope) <= min(tolerance + 0.01, 0.3 / denominator):
                return nearest
        candidates = (Fraction(round(slope * q), q) for q in range(1, _MOST_DENOMINATOR + 1))
        return next((x for x in candidates if x and abs(x - slope) <= min(tolerance, 0.05)), None)

    def measure_oddness(self) -> float:
        """How far its slope is from a simple fraction."""
        slope = float(self.slopes[1])
        return abs(float(Fraction(slope).limit_denominator(6)) - slope)

    def estimate_amplitude(self, power: Fraction) -> tuple[Any, float]:
        """The factor of X^power, and its relative error."""
        mp = get_context()
        before, last = (self.values[k] / mp.exp(self.places[k] * float(power)) for k in (1, 2))
        return last, float(abs(before / last - 1))


def find_trend(places: np.ndarray, reading: PathReading) -> Trend | None:
    """None if the quantity is never told from zero for long."""
    resolved = reading.list_resolved()
    if len(resolved) < 3:
        return None
    known = places[resolved]
    width = (known[-1] - max(known[0], min(0.0, known[-1] - 3))) / _WINDOWS
    middle = min(np.abs(known - known[-1] + width).argmin(), len(known) - 2)
    first = min(np.abs(known - known[-1] + 2 * width).argmin(), max(middle - 1, 0))
    chosen = resolved[[first, max(middle, 1), -1]]
    return Trend(places[chosen], reading.values[chosen])


def extrapolate_ratio(places: np.ndarray, ratios: np.ndarray, logs: bool) -> tuple[float, float]:
    """The limit of ``ratios``, and its error, which is infinite unless they settle.

    Their corrections are powers of X, or with ``logs`` powers of 1/log X.
    """
    span = max(places[-1], 3.0)
    found = (_extrapolate_window(places, ratios, logs, span / parts) for parts in (2, 4))
    return min(found, key=lambda estimate: estimate[1])


def _extrapolate_window(
    places: np.ndarray, ratios: np.ndarray, logs: bool, width: float
) -> tuple[float, float]:
    is_late = places >= places[-1] - width
    is_late[-6:] = True
    grid = np.linspace(places[is_late][0], places[-1], 9)
    values = make_interp_spline(places[is_late], ratios[is_late], k=5)(grid)
    changes, last = np.abs(np.diff(values[::2])), float(values[-1])
    shrinking = changes[-1] / changes[-2] if changes[-1] < 0.999 * changes[-2] else 0.999
    estimates = [(last, changes[-1] / (1 - shrinking))]
    if changes[-1] < 1e-6 * abs(last):
        estimates.append((last, changes[-1]))
    elif not (changes[-2:] < (1 if logs else _SHRINKING) * changes[-3:-1]).all():
        return last, math.inf
    for count in (3, 5, 7):
        guesses = [
            _extrapolate_samples(grid[end - count : end], values[end - count : end], logs)
            for end in (7, 8, 9)
        ]
        estimates.append((guesses[-1], 3 * float(np.ptp(guesses))))
    return min((x for x in estimates if math.isfinite(sum(x))), key=lambda x: x[1])


def _extrapolate_samples(places: np.ndarray, values: np.ndarray, logs: bool) -> float:
    mp = get_context()
    if logs:
        return float(np.polynomial.Polynomial.fit(1 / places, values, len(places) // 2)(0))
    table = mp.shanks([mp.mpf(value) for value in values])
    return float(table[-1][-1]) if len(table) == len(values) - 1 else math.nan
