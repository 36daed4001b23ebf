"""Following training to its end, with no horizon given."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from symdyn.analysis.budget import OUT_OF_STEPS, SearchBudget
from symdyn.analysis.landscape import FixedPointSearch, make_generic_direction
from symdyn.core.errors import DivergenceError, ModelError, RunError, UnsupportedError
from symdyn.model.instance import Instance
from symdyn.model.schedule import find_breaks, find_schedules
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.ending import SampledPath, classify_ending, keeps_swelling
from symdyn.solve.integrate import HUGE, take_steps
from symdyn.solve.ode import Ode, SolverStep
from symdyn.solve.preserved import keep_equal

LONGEST = 1e12
"""How far a trajectory is followed, in units of its first timescale or of 1 if that is longer."""
FARTHEST = 1e100
"""How far ahead the schedules are read."""
MAX_SAMPLES = 20_000
NEVER_STEADY = "the schedules never become constant, or bring all rates to zero"
_MAX_WAVE = 5000  # samples of one oscillation of a closed form, 31 to a period
_STALLED = 200  # steps that hardly advance the clock
_MAX_STORED = 2_000_000  # samples times unknowns


@dataclass(frozen=True, eq=False)
class Trajectory:
    """``states`` at ``times`` resolve the whole path, and ``state`` gives it in between.

    ``fate`` is "settles", "diverges", "grows" or "unsettled". ``accuracy`` is the relative error
    of a state, and ``steady`` the time after which no schedule changes.
    """

    dynamics: Dynamics
    times: np.ndarray
    states: np.ndarray
    state: Callable[[float], np.ndarray]
    accuracy: float
    steady: float
    pace: float
    fate: str = "unsettled"
    reason: str = ""

    def landscape(
        self, at: float | None = None, budget: SearchBudget | None = None
    ) -> FixedPointSearch:
        at = self.times[-1] if at is None else at
        return _make_search(self.dynamics, at, self.states, self.pace, budget)


def _make_search(
    dynamics: Dynamics,
    at: float,
    states: np.ndarray,
    pace: float,
    budget: SearchBudget | None = None,
) -> FixedPointSearch:
    largest = np.abs(states).max(axis=0)
    reach = np.minimum(largest, max(np.abs(states[0]).max(), 1))
    budget = budget or SearchBudget(dynamics, math.inf)
    return FixedPointSearch(dynamics, at, reach, pace, states[0], budget)


def estimate_first_pace(dynamics: Dynamics, start: np.ndarray) -> float:
    """A rate that is typical of the beginning of training."""
    size = np.abs(start).max() or 1.0
    nudge = 0.01 * size * np.abs(make_generic_direction(len(start)))
    rates = [dynamics.rhs(0, start + k * nudge) for k in (0, 1, 2)]
    if not np.isfinite(rates[0]).all():
        raise RunError("the rates are not finite numbers at t = 0")
    change = np.nan_to_num(np.abs(rates[2] - rates[1]), posinf=0).max() / nudge.max()
    return float(change or np.abs(rates[0]).max() / size or 1.0)


def follow_path(
    dynamics: Dynamics,
    budget: SearchBudget,
    until: float | None = None,
    start: np.ndarray | None = None,
    tolerance: float | None = None,
) -> Trajectory:
    """The path from the model's start, or from ``start``, until it settles or ``until``."""
    first = dynamics.start() if start is None else start
    pace = estimate_first_pace(dynamics, first)
    horizon = until or LONGEST / min(pace, 1.0)
    marks, steady, limit, reason = _read_timetable(dynamics.instance, horizon)
    if not until and math.isfinite(steady) and find_schedules(dynamics.instance):
        far = _read_timetable(dynamics.instance, FARTHEST)
        if horizon / 2 < far[1] and not far[3]:  # a schedule has yet to change
            horizon = min(horizon + 1e3 * far[1], FARTHEST)
            marks, steady, limit, reason = _read_timetable(dynamics.instance, horizon)
    if (
        steady
        and not dynamics.rhs(limit, first + 1e-3 * np.abs(make_generic_direction(len(first)))).any()
    ):
        steady = math.inf  # the rates die away, so training stops wherever it is by then
    if dynamics.has_closed_form and start is None:
        path = _sample_closed_form(dynamics, limit, steady, pace)
    else:
        ode = replace(budget.charge_for(dynamics.ode(0, tolerance, first)), breaks=marks)
        patient = bool(until) or not dynamics.instance.declaration.learning
        path = _integrate_path(dynamics, ode, limit, steady, pace, budget, patient)
    if path.fate != "unsettled":
        return path
    ended = limit == horizon and not until
    samples = SampledPath(path.times, path.states, path.state, "steps" if path.reason else None)
    ending = classify_ending(samples, partial(_has_converged, path, ended), 1 / pace)
    if ending == "rest":
        return replace(path, fate="settles", reason="")
    fate = "grows" if ending == "power" else "unsettled"
    return replace(path, fate=fate, reason=path.reason or reason)


def _read_timetable(instance: Instance, horizon: float) -> tuple[np.ndarray, float, float, str]:
    """The schedules' breaks, when they stop changing, how far they can be followed and why."""
    if not (parts := find_schedules(instance)):
        return np.zeros(0), 0.0, horizon, ""
    found, reached, reason = [np.zeros(0)], 0.0, ""
    ends = [*(10.0**k for k in range(0, math.ceil(math.log10(horizon)), 2)), horizon]
    while ends:
        try:
            marks = find_breaks(instance, ends[0])
        except (ModelError, UnsupportedError) as error:
            reason = str(error).removesuffix("; end sooner")
            if ends[0] - reached < 1e-3 * ends[0] or ends[0] < 1e-9:
                break
            ends = [(reached + ends[0]) / 2, ends[0]]
            continue
        found.append(marks[marks >= reached])
        reached = ends.pop(0)
        if sum(map(len, found)) > MAX_SAMPLES / 20:
            reason = "the schedules never stop changing"
            break
    if not reached:
        raise ModelError(reason)
    marks = np.concatenate(found)
    between = (marks[1:] + marks[:-1]) / 2
    grid = np.union1d(np.geomspace(1e-20, 1, 2000) * reached, [0, *between])
    steady = marks.max(initial=0)
    for part in parts:
        values = np.broadcast_to(instance.value(part, "a schedule", t=grid), grid.shape)
        changing = np.flatnonzero(~(np.abs(values - values[-1]) <= 1e-13 * np.abs(values[-1])))
        if len(changing):
            steady = max(steady, grid[changing[-1] + 1])
    return marks, math.inf if reason or steady > reached / 2 else steady, reached, reason


def _sample_closed_form(
    dynamics: Dynamics, horizon: float, steady: float, pace: float
) -> Trajectory:
    """A closed form, on a grid that its own rates decide."""

    state, rates = dynamics.closed_form, dynamics.decay_rates()
    fastest = np.abs(rates).max(initial=0) or pace
    decays = np.where(np.abs(rates.real) > 1e-14 * fastest, np.abs(rates.real), 0)
    with np.errstate(divide="ignore"):
        lives = np.where(rates.real > 0, 80, 800) / decays
    last, reason = min(horizon, lives.max(initial=0) or horizon), ""
    grids = []
    for turn, life in zip(np.abs(rates.imag), lives, strict=True):
        if turn > 1e-14 * fastest:
            grids.append(np.arange(0, min(life, last, _MAX_WAVE * 0.2 / turn), 0.2 / turn))
            if len(grids[-1]) >= _MAX_WAVE:
                last, reason = grids[-1][-1], "it goes on oscillating"
    earliest = min(1e-15 / fastest, last / 1e3)
    grid = np.geomspace(earliest, last, round(60 * math.log10(last / earliest)))
    times = np.unique(np.concatenate([[0], grid, *grids]))
    times = times[times <= last]
    states = np.array([state(t) for t in times])
    tame = np.logical_and.accumulate((np.abs(states) <= HUGE).all(axis=1))
    fate = "unsettled" if tame.all() else "diverges"
    return Trajectory(dynamics, times[tame], states[tame], state, 2e-14, steady, pace, fate, reason)


def _take_steps(
    dynamics: Dynamics, ode: Ode, horizon: float, steady: float
) -> Iterator[SolverStep]:
    """Steps in which units that start equal stay so."""
    if (
        ode.places is None
        and not steady
        and (classes := dynamics.find_preserved_classes(ode.start)) is not None
    ):
        ode = keep_equal(ode, classes)
    return take_steps(ode, horizon)


def _integrate_path(
    dynamics: Dynamics,
    ode: Ode,
    horizon: float,
    steady: float,
    pace: float,
    budget: SearchBudget,
    patient: bool,
) -> Trajectory:
    """Unless ``patient``, give up on weights that have long been growing as a power of time."""
    start = ode.pick_state(ode.start)
    accuracy = min(100 * ode.rtol, 1e-4) if dynamics.is_sampled else 100 * ode.rtol
    most = min(MAX_SAMPLES, _MAX_STORED // len(start))
    times, states, pieces = [0.0], [start], []
    fate, reason, checked = "unsettled", "", 0
    # Rates that cancel cannot show a slow drift, but then long steps are cheap.
    earliest_rest = math.inf if dynamics.formulation.rates_cancel else steady
    try:
        for step in _take_steps(dynamics, ode, horizon, steady):
            if step.end == times[-1]:
                continue
            pieces.append(step.interpolant())
            times.append(step.end)
            states.append(step.y)
            if (len(times) - checked) % _STALLED == 0 and step.end >= earliest_rest:
                here = _make_search(dynamics, step.end, np.array(states), pace, budget)
                if _is_held(here, states[-_STALLED], step.y) and not keeps_swelling(times, states):
                    fate = "settles"
                    break
            if step.end > 1.5 * times[checked]:
                if times[checked] >= earliest_rest and checked:
                    here = _make_search(dynamics, step.end, np.array(states), pace, budget)
                    if _is_at_rest(here, states[checked], step.y, accuracy):
                        fate = "settles"
                        break
                now, before = np.abs(step.y).max(), np.abs(states[checked]).max()
                far = now > 1e3 * max(np.abs(start).max(), 1) and step.end * pace > 1e5
                if not patient and far and 1.15 < now / before < 3:
                    break
                checked = len(times) - 1
            if len(times) > most or budget.is_spent:
                spent = f"used up {most:,} steps" if len(times) > most else OUT_OF_STEPS
                reason = f"the integration {spent}"
                break
    except DivergenceError:
        fate = "diverges"
    except RunError as error:
        if not pieces:
            raise
        reason = str(error)
    ends = np.array(times[1:])

    def state(t: float) -> np.ndarray:
        return (
            pieces[min(int(np.searchsorted(ends, t)), len(ends) - 1)](t) if t and pieces else start
        )

    early = np.geomspace(1e-6, 0.5, 20) * ends[0] if pieces else []
    times[1:1], states[1:1] = early, map(state, early)
    return Trajectory(
        dynamics, np.array(times), np.array(states), state, accuracy, steady, pace, fate, reason
    )


def _is_at_rest(
    here: FixedPointSearch, earlier: np.ndarray, y: np.ndarray, accuracy: float
) -> bool:
    """Whether the state has stopped at a point from which nothing tiny can still grow."""
    sizes = np.maximum(np.abs(y), here.reach)
    if not (np.abs(y - earlier) <= accuracy * np.maximum(sizes, 1e-4 * sizes.max())).all():
        return False
    if (modes := here.modes(y)) is None:
        return bool(np.abs(here.rates(y) / here.size(y)).max() <= 10 * accuracy * here.pace)
    if modes[0].real.max(initial=0) > 0 or _is_drifting(here, y, 1e3 * accuracy):
        return False
    root = here.root(y)
    return root is not None and bool(here.distance(y, root) <= 1e3 * accuracy)


def _is_drifting(here: FixedPointSearch, y: np.ndarray, error: float) -> bool:
    """Whether some rate, however small next to the others, is more than ``error`` in y explains."""
    rates, nudges = (
        here.rates(y),
        (error * here.size(y) * make_generic_direction(len(y), k) for k in (1, 2, 3)),
    )
    explained = np.abs([here.rates(y + nudge) - rates for nudge in nudges]).max(axis=0)
    return bool((np.abs(rates) > 100 * explained).any())


def _is_held(here: FixedPointSearch, earlier: np.ndarray, y: np.ndarray) -> bool:
    """Whether steps have become short only because the rates are rough next to a stable point."""
    if here.distance(earlier, y) > 1e-4 or (root := here.root(y)) is None:
        return False
    modes = here.modes(root) if here.distance(y, root) < 1e-3 else None
    return modes is not None and modes[0].real.max(initial=0) <= 0


def _has_converged(path: Trajectory, ended: bool) -> bool:
    """Whether the path stays put, or creeps towards a fixed point as a power of time."""
    here, end = path.landscape(), path.states[-1]
    if ended and path.times[-1] >= path.steady and not here.rates(end).any():
        return True
    late = path.states[path.times >= path.times[-1] / 2]
    late = np.vstack([path.state(path.times[-1] / 2), late])
    moved = here.distance(late, end).max()
    if math.isinf(path.steady):
        return bool(ended and not path.reason and moved < 1e-6)
    quarter = path.state(path.times[-1] / 4)
    if moved > max(1e-8, 0.9 * here.distance(quarter, late[0])):
        return False  # it drifts with the logarithm of time, as along a line of fixed points
    if path.times[-1] < 2 * path.steady or moved > 1e-3 or (root := here.root(end)) is None:
        return False
    before, now = here.distance(late[[0, -1]], root)
    modes = here.modes(root)
    may_leave = modes is not None and modes[0].real.max(initial=0) > 0
    if may_leave and (path.reason or not ended):
        return False
    return bool(now < 1e-8 or (now < 1e-3 and now < 0.95 * before))
