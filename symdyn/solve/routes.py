"""A solution at given times by two routes, whose difference estimates its global error.

The second route is another integration, at a looser tolerance and so with other steps. Times at
which the two disagree are solved again more finely.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from symdyn.core.errors import RunError
from symdyn.core.progress import Progress
from symdyn.solve.accuracy import Estimate, PathSizes, Reader, compare_routes, measure_path_sizes
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.instability import GapWatch, LostGap
from symdyn.solve.integrate import pair_steps_with_times
from symdyn.solve.ode import Field, Ode, SolverStep
from symdyn.solve.tolerances import LOWEST

_RATIO = 20  # of the tolerances of two routes
_LEAP = 0.01  # of the largest value so far
_FINEST = 2.4e-14  # SciPy's limit
_LONGEST_REPEATED = 300_000  # steps of an integration that is still done a third time


class Solved(NamedTuple):
    """``estimate`` has a row for each time before any ``failure``.

    ``samples`` are a few times and states of the path.
    """

    estimate: Estimate
    sizes: PathSizes
    samples: list[tuple[float, np.ndarray]]
    failure: RunError | None = None
    lost: LostGap | None = None
    steps: int = 0


@dataclass
class _Run:
    """One integration. For each time it keeps the step that held it: where that began, and more."""

    states: np.ndarray
    earlier: list[tuple[float, np.ndarray]] = field(default_factory=list)
    floors: list[np.ndarray] = field(default_factory=list)
    leaps: list[np.ndarray] = field(default_factory=list)
    """See `_RecentSteps`."""
    rates: list[Field] = field(default_factory=list)
    samples: list[tuple[float, np.ndarray]] = field(default_factory=list)
    """A few points from all along the path."""
    peaks: np.ndarray = field(default_factory=partial(np.zeros, 0))
    steps: int = 0
    failure: RunError | None = None
    lost: LostGap | None = None


class _RecentSteps:
    """The change of the state within the error of the clock, as just after a sudden ignition.

    If both routes ignite early they agree on the outcome, although it may not have come about yet.
    """

    def __init__(self, ode: Ode) -> None:
        self._share, self._breaks = 100 * ode.rtol, np.append(0.0, ode.breaks)
        self._starts: deque[tuple[float, np.ndarray]] = deque()

    def observe(self, step: SolverStep, first: np.ndarray) -> None:
        if step.end - step.start < self._share * step.end:
            self._starts.append((step.start, first))

    def measure_leap(self, t: float, y: np.ndarray) -> np.ndarray:
        elapsed = t - self._breaks[np.searchsorted(self._breaks, t) - 1]
        while self._starts and self._starts[0][0] < t - self._share * elapsed:
            self._starts.popleft()
        return y - self._starts[0][1] if self._starts else 0 * y


def _run_solver(
    ode: Ode,
    times: np.ndarray,
    progress: Progress | None = None,
    most_steps: float = math.inf,
    is_watched: bool = True,
) -> _Run:
    end, previous, watch = 0.0, ode.pick_state(ode.start), GapWatch(ode, times)
    run = _Run(np.tile(previous, (len(times), 1)), samples=[(0.0, previous)], peaks=abs(previous))
    if times[0] == 0:
        run.earlier, run.rates = [(0.0, previous)], [ode.rhs]
        run.floors, run.leaps = [0 * previous], [0 * previous]
    recent = _RecentSteps(ode)
    try:
        for step, rows in pair_steps_with_times(ode, times, progress):
            recent.observe(step, previous)
            if rows:
                run.states[rows] = step.interpolant()(times[rows]).T
                run.leaps += map(recent.measure_leap, times[rows], run.states[rows])
                run.earlier += [(step.start, previous)] * len(rows)
                run.floors += [step.floors.copy()] * len(rows)
                run.rates += [step.ode.rhs] * len(rows)
            end, previous, run.steps = step.end, step.y, run.steps + 1
            if is_watched:
                watch.observe(step)
                if rows or run.steps % 8 == 0:
                    run.peaks = np.maximum(run.peaks, np.abs(step.y))
                if run.steps >= 8 and run.steps.bit_count() == 1:
                    run.samples.append((step.end, step.y))
            if run.steps > most_steps:
                break
    except RunError as error:
        run.failure = error
    run.samples.append((end, previous))
    run.states, run.lost = run.states[: len(run.rates)], watch.lost
    return run


def _share_progress(progress: Progress | None, begin: float, share: float) -> Progress | None:
    return progress and (lambda done: progress(begin + share * done))


def make_point_reader(dynamics: Dynamics, find_rates: Field | None) -> Field:
    """One row: the state, the observables and, if they are wanted, the rates."""
    functions: list[Field] = [dynamics.observables] if dynamics.observable_names else []
    functions += [find_rates] if find_rates else []
    return lambda t, y: np.concatenate([y, *(function(t, y) for function in functions)])


def make_reader(dynamics: Dynamics, find_rates: Field | None) -> Reader:
    """The rows of `make_point_reader` for many times."""
    read_point = make_point_reader(dynamics, find_rates)
    added = len(dynamics.observable_names) + (dynamics.size if find_rates else 0)

    def read(times: np.ndarray, states: np.ndarray) -> np.ndarray:
        if not (len(times) and added):
            return np.hstack([states, np.zeros((len(times), added))])
        return np.array(list(map(read_point, times, states)))

    return read


def solve_by_integration(
    dynamics: Dynamics,
    times: np.ndarray,
    with_rates: bool,
    tolerance: float | None,
    progress: Progress | None,
    most_steps: float = math.inf,
) -> Solved:
    """``times`` are distinct and ascending. A ``tolerance`` that is given is not refined."""
    ode = dynamics.ode(times[-1], tolerance)
    first = _run_solver(ode, times, _share_progress(progress, 0, 0.6), most_steps)
    times = times[: len(first.states)]
    find_rates = dynamics.rhs if with_rates else None
    if with_rates and ode.surfaces and len(times):  # sliding has rates of its own

        def find_rates(t: float, y: np.ndarray) -> np.ndarray:
            return first.rates[min(int(np.searchsorted(times, t)), len(times) - 1)](t, y)

    read = make_reader(dynamics, find_rates)
    samples = tuple(map(np.array, zip(*first.samples, strict=True)))
    sizes, size = measure_path_sizes(read, *samples), len(first.peaks)
    sizes.natural[:size] = sizes.peaks[:size] = first.peaks
    if not len(times):
        nothing = Estimate(*np.zeros((4, 0, len(sizes.peaks))))
        return Solved(nothing, sizes, first.samples, first.failure)

    def compare(rows: np.ndarray, fine: _Run, coarse_states: np.ndarray) -> Estimate:
        at = times[rows[: len(fine.states)]]
        states, others = (_move_inside(dynamics, at, x) for x in (fine.states, coarse_states))

        def find_earlier(which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points = [fine.earlier[k] for k in which]
            return np.array([t for t, _ in points]), np.reshape([y for _, y in points], (-1, size))

        has_moved = (states != 0) | (others != 0).any(axis=0)
        if ode.surfaces and len(others) == len(states):
            has_moved &= (states != 0) | (others != 0)  # or else it is held at exactly zero
        floors = has_moved * np.reshape(fine.floors, states.shape)
        routes = [others]
        if (leaps := np.reshape(fine.leaps, states.shape)).any():
            routes.append(states - leaps * (np.abs(leaps) > _LEAP * first.peaks))
        return compare_routes(read, at, states, routes, sizes.natural, find_earlier, floors)

    rows, most_steps = np.arange(len(times)), min(most_steps, 10 * first.steps + 20_000)
    looser = dynamics.make_ode(times[-1], _RATIO * ode.rtol)
    second = _run_solver(looser, times, _share_progress(progress, 0.6, 0.4), most_steps, False)
    estimate, lost, latest = compare(rows, first, second.states), first.lost, first.states
    while tolerance is None and first.steps < _LONGEST_REPEATED and ode.rtol / _RATIO >= _FINEST:
        may_improve = estimate.is_doubtful & (estimate.disagreement > 3 * estimate.rounding)
        may_improve &= estimate.errors > 1e10 * LOWEST
        if not (is_open := may_improve[rows].any(axis=1)).any():
            break
        ode = dynamics.make_ode(times[-1], ode.rtol / _RATIO)
        rows, latest = rows[is_open], latest[is_open]
        finer = _run_solver(ode, times[rows], None, most_steps, False)
        if not estimate.improve(rows, compare(rows, finer, latest)):
            break
        rows, latest = rows[: len(finer.states)], finer.states
    return Solved(estimate, sizes, first.samples, first.failure, lost, first.steps)


def solve_along_one_route(
    dynamics: Dynamics, times: np.ndarray, with_rates: bool, progress: Progress | None
) -> tuple[np.ndarray, RunError | None]:
    """The rows of `make_reader`, which are NaN after a failure. The caller judges their error."""
    distinct, back = np.unique(times, return_inverse=True)
    run = _run_solver(dynamics.ode(distinct[-1]), distinct, progress, is_watched=False)
    read, count = make_reader(dynamics, dynamics.rhs if with_rates else None), len(run.states)
    table = read(distinct[:count], run.states)
    table = np.pad(table, ((0, len(distinct) - count), (0, 0)), constant_values=np.nan)
    return table[back], run.failure


def _move_inside(dynamics: Dynamics, times: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The states at ``times``, as far as there are any, with overlaps that vectors can have."""
    states = states[: len(times)].copy()
    if interior := dynamics.interior:
        for row in np.flatnonzero(times[: len(states)] > 0):
            states[row] = interior(states[row], 0)
    return states
