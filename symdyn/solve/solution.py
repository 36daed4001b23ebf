"""The theory's prediction at given times."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, RunError
from symdyn.core.progress import Progress
from symdyn.model.schedule import find_breaks
from symdyn.solve.accuracy import (
    Column,
    PathSizes,
    describe_doubt,
    describe_rounding,
    settle_small_values,
    summarise_errors,
)
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.explicit import describe_growth, solve_by_closed_form
from symdyn.solve.precise import find_cancellation, make_precise_dynamics
from symdyn.solve.quick import can_integrate_quickly, integrate_quickly
from symdyn.solve.routes import Solved, make_point_reader, solve_by_integration
from symdyn.solve.tolerances import LOWEST

METHODS = ("auto", "closed-form", "ode", "composite")
MAX_VALUES = 200_000_000
_PRECISE_STEPS = 20_000


class Prediction(NamedTuple):
    """Each variable and observable, time first, and the attributes that say how they were found.

    After a ``failure`` the values are NaN.
    """

    values: dict[str, np.ndarray]
    details: dict[str, Any]
    failure: RunError | None = None
    errors: dict[str, np.ndarray] | None = None
    """Those of the ``values``, entry by entry, if they are known."""


def check_result_size(dynamics: Dynamics, times: np.ndarray) -> None:
    if len(times) * dynamics.size > MAX_VALUES:
        raise ArgumentError(f"a result holds at most {MAX_VALUES:,} numbers; ask for fewer times")


def solve_dynamics(
    dynamics: Dynamics,
    times: np.ndarray,
    method: str,
    rates: bool,
    tolerance: float | None,
    progress: Progress | None,
) -> Prediction:
    """By the closed form or by integration. ``rates`` adds the time derivatives."""
    size = dynamics.size
    if method == "auto":
        method = "closed-form" if dynamics.has_closed_form else "ode"
    distinct, back = np.unique(times, return_inverse=True)
    if method == "ode" and not dynamics.is_exact and times.max() > 0:
        _warn_if_slow(dynamics)

    def solve(chosen: Dynamics, most_steps: float = math.inf) -> Solved:
        if method == "closed-form":
            solved = solve_by_closed_form(chosen, distinct, rates)
        elif (
            may_refine
            and not rates
            and chosen is dynamics
            and (quick := _solve_quickly(chosen, distinct))
        ):
            return quick
        else:
            solved = solve_by_integration(chosen, distinct, rates, tolerance, progress, most_steps)
        _settle_small_values(dynamics, solved)
        return solved

    may_refine = method == "ode" and tolerance is None
    solved = _mend_rounding(dynamics, distinct, solve, may_refine, method == "ode" or rates)
    reached, columns = distinct[: len(solved.estimate.values)], _name_columns(dynamics, rates)
    caveats = list(_list_doubts(solved, reached, columns))
    if len(reached):
        found = solved.estimate.values
        caveats += dynamics.formulation.list_caveats(split_columns(dynamics, found))
        if method == "closed-form" and not solved.failure:
            caveats += filter(None, [describe_growth(dynamics, reached[-1], found[:, :size])])
    for caveat in caveats:
        warn(caveat)
    if solved.lost:
        solved.estimate.disagreement[reached >= solved.lost.time] = np.inf
    table = np.full((len(distinct), len(columns)), np.nan)
    table[: len(reached)] = solved.estimate.values
    errors = summarise_errors(solved.estimate, columns)
    details = {"method": method, "averages": dynamics.code.averages, "error_estimate": errors}
    is_nothing = _find_never_resolved(solved) & (solved.estimate.values == 0)
    is_noted = solved.estimate.is_excused & ~is_nothing & (reached > 0)[:, None]
    if note := describe_rounding(is_noted, reached, columns):
        details["note"] = note
    bounds = np.zeros_like(table)
    bounds[: len(reached)] = solved.estimate.errors
    values = split_columns(dynamics, table[back])
    by_entry = (
        split_columns(dynamics, bounds[back]) if dynamics.instance.declaration.readouts else None
    )
    return Prediction(values, details, solved.failure, by_entry)


def _solve_quickly(dynamics: Dynamics, times: np.ndarray) -> Solved | None:
    if not times[-1] or not can_integrate_quickly(dynamics):
        return None
    added = int(times[0] > 0)
    wanted = np.append(0.0, times) if added else times
    breaks = find_breaks(dynamics.instance, times[-1])
    found = integrate_quickly(dynamics, dynamics.p[None], wanted, breaks, is_thorough=True)
    if not found.is_accepted[0]:
        return None
    rows = range(0, len(wanted), len(wanted) // 8 + 1)
    samples = [(wanted[k], found.estimate.values[0, k, : dynamics.size]) for k in rows]
    sizes = PathSizes(found.natural[0], found.peaks[0], np.zeros_like(found.peaks[0]))
    return Solved(found.estimate.select((0, slice(added, None))), sizes, samples)


def _mend_rounding(
    dynamics: Dynamics,
    times: np.ndarray,
    solve: Callable[[Dynamics, float], Solved],
    may_refine: bool,
    uses_rates: bool,
) -> Solved:
    """Solve again with precise formulas if the rounded ones cancel, or leave the state in doubt."""
    solved = solve(dynamics, math.inf)
    if not (precise := make_precise_dynamics(dynamics)):
        return solved
    read, read_precisely = (
        make_point_reader(each, each.rhs if uses_rates else None) for each in (dynamics, precise)
    )
    cancels = find_cancellation(read, read_precisely, solved.samples)
    is_doubtful = solved.estimate.is_doubtful[:, : dynamics.size].any()
    if not (cancels or (may_refine and is_doubtful and solved.steps < _PRECISE_STEPS / 2)):
        return solved
    reached = len(solved.estimate.values)
    if not dynamics.surfaces:  # whose sides are held in compiled code
        again = solve(precise, _PRECISE_STEPS)
        count = len(again.estimate.values)
        if cancels and (again.failure or count == len(times)):
            return again
        if (
            count == reached
            and again.estimate.score_rows().sum() < solved.estimate.score_rows().sum()
        ):
            return again._replace(failure=solved.failure)
    if cancels:
        time, column = cancels
        warn(
            f"the formula of {_name_columns(dynamics, True)[column].label} loses its digits to "
            f"cancellation at t = {time:.6g}, so fewer than six may hold in the result; write it "
            "without a difference of nearly equal terms"
        )
    return solved


def _name_columns(dynamics: Dynamics, rates: bool) -> list[Column]:
    state = [Column("", ())] * dynamics.size
    for name, places in dynamics.positions.items():
        for index, place in reversed(list(np.ndenumerate(places))):
            state[place] = Column(name, index)
    columns = state + [Column(name, ()) for name in dynamics.observable_names]
    return columns + [Column(f"{name}'", index) for name, index in state if rates]


def split_columns(dynamics: Dynamics, table: np.ndarray) -> dict[str, np.ndarray]:
    size, names = dynamics.size, dynamics.observable_names
    values = dynamics.split_state(table) | dict(zip(names, table.T[size:], strict=False))
    if (slopes := table[:, size + len(names) :]).shape[1]:
        values |= {f"{name}'": slope for name, slope in dynamics.split_state(slopes).items()}
    return values


def _find_never_resolved(solved: Solved) -> np.ndarray:
    """The columns that are zero but for rounding, as by a symmetry."""
    rounding = np.nan_to_num(solved.estimate.rounding, posinf=0).max(axis=0, initial=0)
    return (solved.sizes.peaks <= 1e3 * rounding) & (solved.sizes.sure_peaks == 0)


def _settle_small_values(dynamics: Dynamics, solved: Solved) -> None:
    """Overlaps, losses and rates that have come down to rounding have no use for digits.

    Nor has what was never above it. In a plain system nothing is known to be that harmless.
    """
    estimate, natural = solved.estimate, solved.sizes.natural.copy()
    size = dynamics.size
    may_vanish = _find_never_resolved(solved)
    natural[may_vanish] = np.inf
    may_vanish[size + len(dynamics.observable_names) :] = True
    if dynamics.instance.declaration.learning:
        largest = dynamics.geometry.sizes(solved.sizes.peaks[:size])
        natural[:size] = np.maximum(natural[:size], largest)
        may_vanish[:] = True
    settle_small_values(estimate, natural, may_vanish | (estimate.errors <= 1e3 * LOWEST))


def _list_doubts(solved: Solved, times: np.ndarray, columns: list[Column]) -> Iterator[str]:
    if solved.lost and (later := times[times >= solved.lost.time]).size:
        yield (
            f"fewer than six digits of {columns[solved.lost.position].label} may hold from "
            f"t = {later[0]:.6g} on, and it may even go the wrong way: it came closer to an "
            "unstable state than rounding can tell; solve for its distance from that state"
        )
    elif doubt := describe_doubt(solved.estimate, times, columns):
        yield doubt


def _warn_if_slow(dynamics: Dynamics) -> None:
    """Quadrature over three or four fields can be slow enough to look like a hang."""
    start = dynamics.start()
    dynamics.rhs(0, start)  # which compiles it, if it is slow
    before = time.thread_time()
    dynamics.rhs(0, start)
    if (cost := time.thread_time() - before) > 0.1:
        message = (
            f"the quadrature takes {cost:.2g} s each time that the rates are needed, which may be "
            "a thousand times; a looser tolerance, fewer units or `simulate` would be faster"
        )
        warn(message)
