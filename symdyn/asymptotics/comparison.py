"""A composite against the full equations, at the value that the user gave the small parameter.

An order of error says nothing about one value: the constant before it may be large, and the full
solution may even end somewhere else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from symdyn.asymptotics.code import evaluate_composite, load_composite
from symdyn.asymptotics.composite_reference import measure_peaks, solve_full_problem
from symdyn.asymptotics.expansion import Expansion

OFF = 0.05
"""A composite is off where its relative error is above this."""
STRICTEST = 0.01
"""Below this relative error nothing is objected to, however much more the order promises."""
USUAL_CONSTANT = 10
"""How many times the power of the small parameter an error usually is, at most."""
NOISE = 1e-9
"""The share of a quantity's earlier size that the numerical solutions do not resolve."""
DRIFT = 100
"""The relative error in time of a long integration, in units of the tolerance of its steps."""


class Curves(NamedTuple):
    """One quantity at increasing ``times``, with a column for each of its entries.

    ``slack`` is how far the ``full`` solution is itself in doubt, by its timing or by rounding.
    """

    times: np.ndarray
    composite: np.ndarray
    full: np.ndarray
    slack: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        gaps = np.abs(self.composite - self.full).max(axis=1)
        return np.maximum(np.nan_to_num(gaps, nan=np.inf) - self.slack, 0)

    @property
    def sizes(self) -> np.ndarray:
        return np.abs(self.full).max(axis=1)


def pair_curves(
    times: np.ndarray,
    composite: np.ndarray,
    full: np.ndarray,
    tolerance: float,
    rounding: np.ndarray | None = None,
) -> Curves:
    """``tolerance`` and ``rounding`` are the full solution's. What is not finite is left out."""
    composite, full = composite.reshape(len(times), -1), full.reshape(len(times), -1)
    is_finite = np.isfinite(full)
    composite, full = np.where(is_finite, composite, 0.0), np.where(is_finite, full, 0.0)
    slack = np.zeros(len(times))
    if rounding is not None:
        slack = np.nan_to_num(rounding, posinf=0).reshape(len(times), -1).max(axis=1)
    for factor in (1 - DRIFT * tolerance, 1 + DRIFT * tolerance):
        shifted = np.transpose([np.interp(times * factor, times, column) for column in full.T])
        slack = np.maximum(slack, np.abs(shifted - full).max(axis=1))
    return Curves(times, composite, full, slack)


@dataclass(frozen=True)
class RangeCheck:
    """How a composite fares over its range, relative to each quantity's largest size.

    Its ``error`` is largest in ``quantity``, at ``time``. It is within `OFF` up to
    ``holds_until``, which is infinite if it is so throughout. ``failure`` is why the full
    solution ends early, at ``checked_until``.
    """

    small: float
    error: float
    quantity: str
    time: float
    holds_until: float
    checked_until: float
    failure: str | None

    def describe(self) -> str:
        if self.holds_until < np.inf:
            text = (
                f"it is within {OFF:.0%} of the full equations only up to t = "
                f"{self.holds_until:.3g}, and {self.quantity} is off by {self.error:.0%} "
                f"of its largest size at t = {self.time:.3g}"
            )
        else:
            text = f"its error is at most {self.error:.2g} of each quantity's largest size"
        if self.failure:
            text += f", but the full equations were solved only up to t = {self.checked_until:.3g}"
        return text


def check_range(
    curves: Mapping[str, Curves],
    small: float,
    until: float,
    sizing_time: float,
    failure: str | None,
) -> RangeCheck:
    """Compare up to ``until``. See `Expansion.sizing_time`."""
    times = next(iter(curves.values())).times
    failure = failure if times[-1] < until else None
    if failure:  # it may have diverged
        sizing_time = min(sizing_time, times[-1] / 2)
    count = np.searchsorted(times, until, side="right")
    errors = np.array(
        [
            each.errors[:count] / measure_peaks(times[:count], each.full[:count], sizing_time)
            for each in curves.values()
        ]
    )
    row, column = np.unravel_index(errors.argmax(), errors.shape)
    wrong = np.flatnonzero(errors.max(axis=0) > OFF)
    return RangeCheck(
        small,
        float(errors.max()),
        list(curves)[row],
        float(times[column]),
        float(times[max(wrong[0] - 1, 0)]) if len(wrong) else np.inf,
        float(times[count - 1]),
        failure,
    )


def check_expansion(expansion: Expansion, small: float) -> RangeCheck:
    """Compare with the equations that were expanded, which needs nothing compiled."""
    composite = load_composite(expansion)
    solution = solve_full_problem(expansion, small, expansion.finite_reach)
    rows = evaluate_composite(composite, solution.times, small)
    curves = {
        f"{name}{list(index) if index else ''}": pair_curves(
            solution.times, rows[:, place], full, solution.tolerance
        )
        for (name, index, place), full in zip(composite.places, solution.outputs, strict=True)
    }
    return check_range(curves, small, np.inf, composite.sizing_time(small), solution.failure)


class Verdicts(NamedTuple):
    """At each time, whether a value is off, and whether the full solution is too unsure to tell.

    One that ``is_drowned`` is within the stated error, but is too small to be right against itself.
    """

    is_off: np.ndarray
    is_drowned: np.ndarray
    is_unresolved: np.ndarray


def _measure_risen_sizes(curves: Curves, first_scale: float) -> np.ndarray:
    """The largest size so far. A quantity that rises from zero has that at ``first_scale``."""
    before = np.maximum.accumulate(curves.sizes)
    return np.maximum(before, np.interp(first_scale, curves.times, before) * (before[0] == 0))


def measure_largest_errors(curves: Curves, rows: np.ndarray, first_scale: float) -> np.ndarray:
    """The largest absolute and relative error in these ``rows``, the full solution's included."""
    errors = (curves.errors + 2 * curves.slack)[rows]
    sizes = curves.sizes
    is_zero = sizes < curves.slack  # in passing, so the error is relative to the neighbourhood
    sizes = np.where(is_zero, maximum_filter1d(sizes, 3), sizes)
    sizes = np.maximum(sizes, NOISE * _measure_risen_sizes(curves, first_scale))[rows]
    with np.errstate(all="ignore"):
        relative = np.where(errors < sizes, errors / sizes, errors > 0)
    return np.array([errors, relative]).max(axis=1, initial=0)


def judge_values(
    curves: Curves, promised: float, first_scale: float, is_corrected: bool
) -> Verdicts:
    """Hold each value to its own size, so that a small quantity cannot hide behind its past.

    ``promised`` is the small parameter to the power of the error's order between kinks. Where a
    quantity only passes through zero no approximation has a small relative error, so there an
    error of that order is allowed. So it is where a quantity has fallen below that error, or has
    not yet risen from zero to it, unless the composite ``is_corrected``: a leading order alone has
    no term for what is left there.
    """
    sizes, usual = curves.sizes, USUAL_CONSTANT * promised
    risen, after = (
        _measure_risen_sizes(curves, first_scale),
        np.maximum.accumulate(sizes[::-1])[::-1],
    )
    relative = np.clip(usual, STRICTEST, OFF)
    passing = min(usual, STRICTEST) * np.minimum(risen, after)
    allowed = np.maximum(relative * sizes, np.maximum(passing, NOISE * risen))
    is_inexact = curves.errors > allowed
    stated = min(promised, OFF) * (sizes.max() if sizes[0] == 0 else risen)
    is_drowned = is_inexact & (curves.errors <= stated) & (not is_corrected)
    return Verdicts(is_inexact & ~is_drowned, is_drowned, curves.slack > relative * risen)
