"""A closed form at given times, with the error that rounding leaves in it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symdyn.codegen.parameters import pack_parameters
from symdyn.core.errors import RunError, UnsupportedError
from symdyn.core.roots import bisect
from symdyn.model.functions import Kinked
from symdyn.model.schedule import find_breaks, find_schedules
from symdyn.solve.accuracy import compare_routes, measure_path_sizes, shake_numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import HUGE, report_divergence
from symdyn.solve.loops import load_loops
from symdyn.solve.ode import EPSILON
from symdyn.solve.routes import Solved, make_reader


def solve_by_closed_form(dynamics: Dynamics, times: np.ndarray, with_rates: bool) -> Solved:
    """The second route has its times and parameters changed in the last digit."""
    if not dynamics.has_closed_form:
        raise UnsupportedError(
            "these equations are not linear, even block by block or after lifting, or are too "
            "large for a closed form; use the method ode"
        )
    breaks = find_breaks(dynamics.instance, times[-1] * (1 + 8 * EPSILON))
    states, failure = _evaluate_states(dynamics, times), None
    if (is_wild := ~(np.abs(states) <= HUGE).all(axis=1)).any():
        count = is_wild.argmax()
        failure = _explain_failure(dynamics, times[count])
        times, states = times[:count], states[:count]
    read = make_reader(dynamics, dynamics.rhs if with_rates else None)
    shaken = shake_arguments(dynamics, dynamics.p, times, breaks)
    others = [_evaluate_states(replace(dynamics, p=p), moments) for p, moments in shaken]
    along = times.max(initial=0) * np.append(0, 0.01 ** np.arange(8))
    samples = along, _evaluate_states(dynamics, along)
    sizes = measure_path_sizes(read, *samples)

    def find_earlier(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fastest = np.abs(dynamics.decay_rates()).max(initial=1e-300) if len(rows) else 1.0
        earlier = times[rows] - 0.1 * np.minimum(times[rows], 1 / fastest)
        return earlier, _evaluate_states(dynamics, earlier)

    estimate = compare_routes(read, times, states, others, sizes.natural, find_earlier)
    estimate.rounding[:] = estimate.errors
    return Solved(estimate, sizes, list(zip(*samples, strict=True)), failure)


def shake_arguments(
    dynamics: Dynamics, p: np.ndarray, times: np.ndarray, breaks: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Two copies of ``p`` and ``times`` with other last digits, which round in other ways.

    Whole numbers may be widths, and are spared. So are the breaks, from which times are counted:
    just after one, its last digit has a real effect.
    """
    is_free = p % 1 != 0
    if dynamics.is_timed:
        kinks = set().union(*(part.atoms(Kinked) for part in find_schedules(dynamics.instance)))
        names = {str(symbol) for each in kinks for symbol in each.kink.atoms(sp.Symbol)}
        layout, numbers = dynamics.formulation.signature.parameters, dynamics.formulation.numbers
        marked = {name: x * np.nan if name in names else x for name, x in numbers.items()}
        is_break = np.isnan(pack_parameters(layout, marked))
        is_free[..., : len(is_break)] &= ~is_break
    elapsed = times - np.append(0.0, breaks)[np.searchsorted(breaks, times * (1 + 8 * EPSILON))]
    for k, shaken in zip((2, -3), shake_numbers(p, 4 * EPSILON), strict=True):
        yield np.where(is_free, shaken, p), times + k * EPSILON * elapsed


def _evaluate_states(dynamics: Dynamics, times: np.ndarray) -> np.ndarray:
    return np.reshape([dynamics.closed_form(t) for t in times], (-1, dynamics.size))


def _explain_failure(dynamics: Dynamics, time: float) -> RunError:
    if not np.isfinite(dynamics.rhs(0, dynamics.start())).all():
        return RunError("the rates are not finite numbers at t = 0")
    late = time_divergences(dynamics, dynamics.p[None], np.array([time]), np.zeros((1, 1), bool))
    return report_divergence(float(late[0]))


def time_divergences(
    dynamics: Dynamics, rows: np.ndarray, times: np.ndarray, is_reached: np.ndarray
) -> np.ndarray:
    """When each point leaves the range of numbers; NaN if it reaches all the ``times``."""
    found, has_left = np.full(len(rows), np.nan), ~is_reached[:, -1]
    evaluate, rows = load_loops(dynamics.code, dynamics.size)["evaluate_points"], rows[has_left]
    states = np.empty((len(rows), 1, dynamics.size))

    def is_beyond(logarithms: np.ndarray) -> np.ndarray:
        evaluate(rows, np.exp(logarithms)[:, None], states)
        return ~(np.abs(states).max(axis=(1, 2)) <= HUGE)

    if len(rows):
        latest = np.log(times[is_reached[has_left].argmin(axis=1)] + 1e-300)
        found[has_left] = np.exp(bisect(is_beyond, latest - 700, latest, 40)[1])
    return found


def find_growing_points(
    dynamics: Dynamics, rows: np.ndarray, last: float, starts: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """The growth rate of each point that is on its way to diverge by ``last``, or else NaN."""
    growths = np.empty(len(rows))
    load_loops(dynamics.code, dynamics.size)["find_growths"](rows, growths)
    return np.where(_is_diverging(growths, last, starts, states), growths, np.nan)


def describe_growth(dynamics: Dynamics, last: float, states: np.ndarray) -> str | None:
    growth = -dynamics.decay_rates().real.min(initial=0)
    is_diverging = _is_diverging(growth, last, dynamics.start(), states)
    return describe_growth_rate(growth) if is_diverging else None


def _is_diverging(growth: Any, last: float, start: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The arguments may have a first axis of points."""
    has_grown = np.abs(states).max(axis=(-2, -1)) > 2 * np.abs(start).max(axis=-1)
    return has_grown & (growth * last > 1)


def describe_growth_rate(growth: float) -> str:
    return f"the solution is diverging: it grows like exp({growth:.6g} t)"
