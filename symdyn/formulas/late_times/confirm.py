"""A late-time law against the integrated equations."""

import math
from typing import Any, NamedTuple

import numpy as np

from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import get_context
from symdyn.formulas.trend import PathReading, extrapolate_ratio

_INTEGRATION = 2e-7  # the relative error that the steps leave
_LOOSEST = 0.02  # the error of a ratio that still confirms anything


class LawShape(NamedTuple):
    """X^exponent log(X)^logs, times a constant, a wave of this ``frequency`` in log X, or both."""

    exponent: Any
    logs: float
    frequency: float
    has_mean: bool

    def evaluate(self, places: np.ndarray) -> np.ndarray:
        mp = get_context()
        return np.array([mp.exp(self.exponent * x) * mp.mpf(abs(x)) ** self.logs for x in places])


class MeasuredFactor(NamedTuple):
    """The limit of the distance from the limit over the law's shape, and its relative ``error``.

    ``last`` is the last sample that was used, and ``ratio`` the value there. A wave has the
    amplitudes of its cosine and its sine.
    """

    value: float
    error: float
    last: int
    ratio: float
    wave: tuple[float, float] = (0.0, 0.0)


class Unconfirmed(UnsupportedError):
    """A law was derived, but the integrated equations do not show it."""


def measure_factor(places: np.ndarray, distance: PathReading, shape: LawShape) -> MeasuredFactor:
    """Later samples are nearer the law but hold fewer digits, so several ends are tried."""
    found = []
    for margin in (3e2, 1e4, 1e6, 1e9):
        kept = distance.list_resolved(margin)
        kept = kept[places[kept] > 0] if shape.logs else kept
        if len(kept) < 8:
            continue
        ratios = (distance.values[kept] / shape.evaluate(places[kept])).astype(float)
        if not np.isfinite(ratios).all():
            continue
        if shape.frequency:
            value, error, wave = _fit_wave(places[kept], ratios, shape)
        else:
            value, error = extrapolate_ratio(places[kept], ratios, bool(shape.logs))
            wave = (0.0, 0.0)
        noise = float(distance.errors[kept[-1]] / abs(distance.values[kept[-1]]))
        if value:
            relative = abs(error / value) + noise + _INTEGRATION
            found.append(MeasuredFactor(value, relative, int(kept[-1]), ratios[-1], wave))
    best = min(found, key=lambda each: each.error, default=None)
    if best is None or not best.error < _LOOSEST:
        raise Unconfirmed("their ratio to it does not settle")
    return best


def _fit_wave(
    places: np.ndarray, ratios: np.ndarray, shape: LawShape
) -> tuple[float, float, tuple[float, float]]:
    """The mean if there is one, and else the amplitude; the fit's error; and the wave."""
    late = slice(-max(len(places) // 4, 7), None)
    angles = shape.frequency * places[late]
    basis = np.column_stack([np.cos(angles), np.sin(angles), shape.has_mean * np.ones(len(angles))])
    cosine, sine, mean = weights = np.linalg.lstsq(basis, ratios[late])[0]
    error = 3 * float(np.abs(basis @ weights - ratios[late]).max())
    return mean if shape.has_mean else math.hypot(cosine, sine), error, (cosine, sine)


def compare_factors(derived: float, measured: MeasuredFactor) -> None:
    if not abs(measured.value / derived - 1) < min(10 * measured.error + 1e-5, _LOOSEST):
        raise Unconfirmed(f"their ratio to it tends to {measured.value / derived:.6g}, not to 1")
