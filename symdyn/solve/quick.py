"""The quick way to a solution, for one point or for thousands at once.

A smooth problem that is not stiff is stepped through by an explicit method, in a loop that can be
compiled, and then again with every step halved. A point is accepted only if nothing about it is in
doubt. All others are left to the careful integrator, which also has the words for what is wrong.
"""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from symdyn.solve.accuracy import SIX_DIGITS, Estimate, settle_small_values, shake_numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.explicit import shake_arguments
from symdyn.solve.integrate import HUGE, find_clock_limits
from symdyn.solve.loops import load_loops
from symdyn.solve.ode import EPSILON
from symdyn.solve.pulses import find_pulse_levels
from symdyn.solve.tolerances import LOWEST

MAX_STATE = 600
_GAIN = 32  # of accuracy by halving the steps. At order 8 it is 256, if the rates are smooth.
_NUDGE = 1e-13  # of a state, to find what its rounding does to an observable
_USUAL_CALLS = 300  # of the rates


@dataclass(frozen=True, eq=False)
class QuickSolutions:
    """The arrays of ``estimate`` have the axes point, time and column, and those of ``natural``
    and ``peaks`` (as in `Solved`) lack the time. Only the accepted points mean anything."""

    is_accepted: np.ndarray
    estimate: Estimate
    natural: np.ndarray
    peaks: np.ndarray


def can_integrate_quickly(dynamics: Dynamics) -> bool:
    return not (
        dynamics.formulation.is_stiff
        or dynamics.code.has_surfaces
        or dynamics.is_sampled
        or dynamics.size > MAX_STATE
        or find_pulse_levels(dynamics.instance, dynamics.positions)
        or dynamics.find_unspecialised_classes(dynamics.start()) is not None
    )


def integrate_quickly(
    dynamics: Dynamics, rows: np.ndarray, times: np.ndarray, breaks: np.ndarray, is_thorough: bool
) -> QuickSolutions:
    """``rows`` has the vector p of each point. ``times`` ascend from 0.

    If it ``is_thorough``, a loss near its rounding is also solved again to gain what digits it can.
    """
    routine = load_loops(dynamics.code, dynamics.size)["integrate_points"]
    edges = np.concatenate([[0.0], breaks, times[-1:]])
    segments = np.array([(a, b, *find_clock_limits(a, b)) for a, b in itertools.pairwise(edges)])
    is_learning = dynamics.instance.declaration.learning is not None
    # The rates' own error, relative to the largest; and the steps that cost less than LSODA would.
    noise = (10 * EPSILON if dynamics.is_exact else 1e-10) if is_learning else 0.0
    most = 2000 if dynamics.has_quick_jacobian else 60 + 4 * len(breaks)
    gain = _GAIN if dynamics.is_exact else 1
    tolerances: tuple[float, ...]
    if dynamics.has_quick_jacobian:
        tolerances = (1e-10, 1e-13)
    else:
        tolerances = (1e-9, 1e-12) if dynamics.is_exact else (3e-8,)

    def solve(points: np.ndarray, rtol: float) -> QuickSolutions:
        fine, coarse = np.full((2, len(points), len(times), dynamics.size), np.nan)
        peaks = np.zeros((len(points), dynamics.size))
        routine(points, times, segments, rtol, noise, most, fine, coarse, peaks)
        is_strict = is_thorough and rtol != tolerances[-1]
        compared = _compare_routes(dynamics, points, times, fine, coarse)
        return _accept_points(dynamics, *compared, peaks, gain, is_strict)

    dynamics.rhs(0.0, dynamics.start())
    dynamics.code.routines["rhs"].expect_calls(_USUAL_CALLS * len(rows))
    found = solve(rows, tolerances[0])
    has_ended = np.isfinite(found.estimate.values).all(axis=(1, 2))
    if len(tolerances) > 1 and (is_open := has_ended & ~found.is_accepted).any():
        _take_over(found, is_open, solve(rows[is_open], tolerances[1]))
    return found


def evaluate_quickly(
    dynamics: Dynamics, rows: np.ndarray, times: np.ndarray, breaks: np.ndarray
) -> tuple[QuickSolutions, np.ndarray]:
    """The same by the closed form, whose second route has its last digits changed.

    Also says which times each point reaches before it diverges. Later ones hold its start.
    """
    evaluate = load_loops(dynamics.code, dynamics.size)["evaluate_points"]
    states = np.empty((2, len(rows), len(times), dynamics.size))
    routes = (rows, times), next(shake_arguments(dynamics, rows, times, breaks))
    for (vectors, moments), route in zip(routes, states, strict=True):
        evaluate(vectors, np.tile(moments, (len(rows), 1)), route)
    is_reached = np.logical_and.accumulate((np.abs(states[0]) <= HUGE).all(axis=2), axis=1)
    if not is_reached.all():
        states = np.where(is_reached[..., None], states, states[:, :, :1])
    peaks = np.abs(states[0]).max(axis=1)
    estimate, terms = _compare_routes(dynamics, rows, times, *states)
    estimate.disagreement[:] *= 10  # since one other route may agree by chance
    return _accept_points(dynamics, estimate, terms, peaks), is_reached


def _take_over(found: QuickSolutions, points: np.ndarray, better: QuickSolutions) -> None:
    found.is_accepted[points] = better.is_accepted
    for name in ("values", "disagreement", "rounding", "sizes", "is_excused"):
        getattr(found.estimate, name)[points] = getattr(better.estimate, name)


def _observe_points(
    dynamics: Dynamics, rows: np.ndarray, times: np.ndarray, states: np.ndarray, which: np.ndarray
) -> np.ndarray:
    """The states, and after them the observables, of the points ``which``."""
    rows, states = rows[which], states[which]
    out = np.empty((*states.shape[:2], dynamics.size + len(dynamics.observable_names)))
    if not (dynamics.observable_names and len(rows)):
        return states if len(rows) else out
    load_loops(dynamics.code, dynamics.size)["observe_points"](rows, times, states, out)
    return out


@np.errstate(all="ignore")
def _compare_routes(
    dynamics: Dynamics, rows: np.ndarray, times: np.ndarray, states: np.ndarray, other: np.ndarray
) -> tuple[Estimate, np.ndarray]:
    """The estimate for ``states``, and the size of the terms within each column.

    Observables may cost more than the states, so they are found again only where it can matter.
    """
    observe, size = partial(_observe_points, dynamics, rows), dynamics.size
    is_tame = (np.abs(states) <= HUGE).all(axis=(1, 2))
    values = np.full((*states.shape[:2], size + len(dynamics.observable_names)), np.nan)
    values[is_tame] = observe(times, states, is_tame)
    sizes = np.abs(values)
    difference, rounding, terms = np.zeros_like(values), EPSILON * sizes, sizes.max(axis=1)
    is_small = (sizes[..., size:] < 1e-3 * np.maximum(terms[:, None, size:], 1)).any(axis=(1, 2))
    gaps = difference[..., :size] = np.abs(other - states)
    which = is_tame & (is_small | (gaps > _NUDGE * sizes[..., :size]).any(axis=(1, 2)))
    difference[which] = np.abs(observe(times, other, which) - values[which])
    if is_small.any():
        for shaken in shake_numbers(states, _NUDGE):
            change = np.abs(observe(times, shaken, is_small) - values[is_small])
            rounding[is_small] = np.maximum(rounding[is_small], 6 * EPSILON / _NUDGE * change)
        for shaken in shake_numbers(states[:, :1], -0.01):
            change = np.abs(observe(times[:1], shaken, is_small) - values[is_small, :1])
            terms[is_small] = np.fmax(terms[is_small], 100 * change[:, 0])
    return Estimate(values, difference, rounding, sizes), terms


@np.errstate(all="ignore")
def _accept_points(
    dynamics: Dynamics,
    estimate: Estimate,
    terms: np.ndarray,
    state_peaks: np.ndarray,
    gain: float = 1.0,
    is_strict: bool = False,
) -> QuickSolutions:
    """The first route is ``gain`` times as good as the other, but is judged as if it were not."""
    size, sizes, rounding = dynamics.size, estimate.sizes, estimate.rounding
    difference = estimate.disagreement
    estimate = replace(estimate, disagreement=difference / gain)
    peaks = sizes.max(axis=1)
    peaks[:, :size] = np.maximum(peaks[:, :size], state_peaks)
    natural = np.fmax(peaks, terms)
    is_finite = np.isfinite(estimate.values + difference + rounding).all(axis=(1, 2))
    is_doubtful = np.maximum(difference, rounding) > SIX_DIGITS * sizes
    if is_doubtful.any() and dynamics.instance.declaration.learning:
        natural[:, :size] = np.maximum(natural[:, :size], dynamics.geometry.sizes(peaks[:, :size]))
        settle_small_values(estimate, natural[:, None], np.array(True))
        is_slight = ~estimate.is_doubtful & (difference < 1e-9 * natural[:, None])
        is_excused = estimate.is_excused
        if is_strict:
            least = 10 * rounding + 1e-14 * natural[:, None]
            is_excused = is_excused & (estimate.disagreement < least)
        is_doubtful &= ~(is_slight | is_excused)
    is_doubtful |= (sizes > 0) & (sizes < 1e20 * LOWEST)
    return QuickSolutions(is_finite & ~is_doubtful.any(axis=(1, 2)), estimate, natural, peaks)
