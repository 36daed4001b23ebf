"""The ODE integrator: smooth stretches joined at breaks and surfaces, and its refusals."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from symdyn.core.errors import DivergenceError, RunError
from symdyn.core.progress import Progress
from symdyn.solve.ode import Field, Interpolant, Ode, SolverStep
from symdyn.solve.pulses import find_skipped_pulse
from symdyn.solve.sampled import follow_sampled_rates
from symdyn.solve.sliding import Regime
from symdyn.solve.smooth import follow_smoothly
from symdyn.solve.tolerances import Floors

HUGE = 1e100
"""A state beyond this has diverged."""
MAX_STEPS = 2_000_000
_PATIENCE = 100_000  # steps after which a pace that would exceed MAX_STEPS is refused
_PATIENCE_WHEN_STUCK = 4000  # the same, while nothing changes
_PATIENCE_IN_SWITCHES = 400  # the same, in crossings of surfaces
_FIRST_INSTANT = 1e-200
_MAX_RESTARTS = 3  # of the solver at one time


def integrate(ode: Ode, times: np.ndarray, progress: Progress | None = None) -> np.ndarray:
    """The state at each of ``times``, which may come in any order."""
    ordered, back = np.unique(times, return_inverse=True)
    states = np.tile(ode.pick_state(ode.start), (len(ordered), 1))
    for step, reached in pair_steps_with_times(ode, ordered, progress):
        if reached:
            states[reached] = step.interpolant()(ordered[reached]).T
    return states[back]


def pair_steps_with_times(
    ode: Ode, times: np.ndarray, progress: Progress | None = None
) -> Iterator[tuple[SolverStep, range]]:
    """Every step, with the positions of those of the ascending ``times`` that lie in it."""
    done = int(times[0] == 0)
    for step in take_steps(ode, float(times[-1]), times[done:]):
        reached = done
        if done < len(times) and step.end >= times[done]:
            reached = int(np.searchsorted(times, step.end, side="right"))
        yield step, range(done, reached)
        done = reached
        if progress:
            progress(step.end / times[-1])


def take_steps(ode: Ode, horizon: float, wanted: np.ndarray | None = None) -> Iterator[SolverStep]:
    """Every accepted step up to ``horizon``. Raises rather than return anything doubtful.

    ``wanted`` are the ascending times of interest. A run that is too slow is refused as soon as it
    is clear that the next of them is out of reach.
    """
    if horizon <= 0:
        return
    walk = _Walk(ode, wanted)
    edges = [0.0, *(time for time in ode.breaks if 0 < time < horizon), horizon]
    for first, last in itertools.pairwise(edges):
        for step in walk.cross_segment(first, last):
            yield step if ode.places is None else _pick_step(ode, step)


def _pick_step(ode: Ode, step: SolverStep) -> SolverStep:
    def interpolant() -> Interpolant:
        path = step.interpolant()
        return lambda t: ode.pick_state(path(t))

    floors = ode.pick_state(step.floors)
    return step._replace(y=ode.pick_state(step.y), interpolant=interpolant, floors=floors)


class _Walk:
    """What is carried from one stretch to the next."""

    def __init__(self, ode: Ode, wanted: np.ndarray | None) -> None:
        self._ode, self._wanted = ode, wanted
        self._y, self._floors = ode.start, Floors(ode)
        self._regime: Regime | None = None
        self._steps, self._switches = list[float](), list[float]()
        """The time after every thousandth step, and at every change of regime."""
        self._taken = 0

    def cross_segment(self, first: float, last: float) -> Iterator[SolverStep]:
        """Integrate between two breaks."""
        ode = _keep_clock_inside(self._ode, first, last)
        t, reference, restarts, goal = first, self._y, 0, last
        self._goal = self._find_next_wanted(t, last)
        while t < last:
            goal, began = goal if goal > t else last, t
            smooth = self._choose_rates(ode, t)
            y = smooth.start
            if not np.isfinite(smooth.rhs(t, y)).all():
                raise _report_failure(t, y, reference, "the rates are not finite numbers there")
            if goal - t <= 64 * math.ulp(goal):  # too short for any solver
                path = partial(_make_constant_path, y)
                yield SolverStep(t, goal, y, path, smooth, self._floors.values)
                t = goal
                continue
            earliest = self._find_next_wanted(t, goal)
            is_sliding = bool(self._regime and self._regime.is_sliding.any())
            if ode.measure_sizes:
                steps = follow_sampled_rates(smooth, t, y, goal)
            else:
                steps = follow_smoothly(smooth, t, y, goal, self._floors, earliest)
            for step in steps:
                if ode.pulses and (peak := find_skipped_pulse(step, self._y, goal, is_sliding)):
                    goal, restarts = peak, -1
                    break
                leaves = self._regime.find_exit(step) if self._regime else None
                if leaves is not None:
                    step = step._replace(end=leaves, y=step.interpolant()(leaves))
                self._check_step(step, last)
                yield step
                t, self._y = step.end, step.y
                if leaves is not None:
                    self._check_switches(t, last)
                    restarts = -1
                    break
            restarts = restarts + 1 if t < goal and t - began < 1e-11 * t + 1e-200 else 0
            if t == 0 < restarts and (left := _leave_start(smooth, self._y)) is not None:
                t, self._y = _FIRST_INSTANT, left
            if restarts >= _MAX_RESTARTS:
                if _is_escaping(self._y, t * smooth.rhs(t, self._y), reference):
                    raise report_divergence(t)
                cause = "the rates are singular, or not finite, just after it"
                raise _report_failure(t, self._y, reference, cause)

    def _choose_rates(self, ode: Ode, t: float) -> Ode:
        if not ode.surfaces:
            return replace(ode, start=self._y)
        self._regime = Regime(ode, t, self._y, self._floors.values, self._regime)
        return self._regime.ode

    def _find_next_wanted(self, t: float, otherwise: float) -> float:
        if self._wanted is None or t >= self._wanted[-1]:
            return otherwise
        return float(self._wanted[np.searchsorted(self._wanted, t, side="right")])

    def _check_step(self, step: SolverStep, last: float) -> None:
        if np.abs(step.y).max() > HUGE:
            raise report_divergence(step.end)
        if step.end == last and step.ode.is_timed and _has_pole(step):
            raise RunError(
                f"the integration failed at t = {last:.6g}: the rates are infinite there"
            )
        self._taken += 1
        if self._taken % 1000:
            return
        t = step.end
        self._steps.append(t)
        if self._floors.stuck >= _PATIENCE_WHEN_STUCK and self._is_too_slow(
            t, self._steps[-4], 3000
        ):
            raise RunError(
                f"the integration stalls at t = {t:.6g}: the rates jump, or are lost in rounding, "
                "as where two vectors coincide or one vanishes; end sooner, or smooth the jump"
            )
        halfway = self._steps[len(self._steps) // 2]
        if self._taken >= MAX_STEPS or (
            self._taken >= _PATIENCE and self._is_too_slow(t, halfway, self._taken // 2)
        ):
            raise RunError(
                f"the integrator took {self._taken:,} steps to reach t = {t:.6g}, and the limit is "
                f"{MAX_STEPS:,}; the solution oscillates too often, so end sooner"
            )

    def _check_switches(self, t: float, last: float) -> None:
        assert self._regime
        self._switches.append(t)
        count, span = len(self._switches), _PATIENCE_IN_SWITCHES // 2
        if count < _PATIENCE_IN_SWITCHES + 10 * len(self._regime.sides):
            return
        earlier, halfway = self._switches[-2 * span], self._switches[-span]
        is_speeding_up = t - halfway <= 0.95 * (halfway - earlier)
        if self._is_too_slow(t, halfway, (1000 if is_speeding_up else 100) * span):
            how = "ever faster" if is_speeding_up else "too often"
            raise RunError(
                f"the integration stalls at t = {t:.6g}: the state crosses "
                f"{self._regime.name_surface(self._regime.leaving)} {how}, {count:,} times so "
                "far; end sooner, or smooth the jump with tanh or sigmoid"
            )

    def _is_too_slow(self, t: float, earlier: float, steps: int) -> bool:
        """Whether the next wanted time is out of reach, if it took ``steps`` since ``earlier``.

        Steps that lengthen in proportion to the time get anywhere.
        """
        left = self._find_next_wanted(t, t + 1e-3 * t) - t
        return earlier > 0.3 * t and left * steps > (t - earlier) * (MAX_STEPS - self._taken)


def find_clock_limits(first: float, last: float) -> tuple[float, float]:
    """The times that stand for the two ends of a segment: a few roundings inside it."""
    margin = min(4 * math.ulp(last), (last - first) / 2)
    return first + min(4 * math.ulp(first), margin), last - margin


def _keep_clock_inside(ode: Ode, first: float, last: float) -> Ode:
    """At a break, a schedule has the value that it has within the segment."""
    if not ode.is_timed:
        return ode
    earliest, latest = find_clock_limits(first, last)

    def inside(function: Field) -> Field:
        return lambda t, *rest: function(earliest if t < earliest else min(t, latest), *rest)

    if surfaces := ode.surfaces:
        names = ("rhs", "jacobian", "levels", "normals")
        functions = {name: getattr(surfaces, name) for name in names}
        surfaces = replace(surfaces, **{n: inside(f) for n, f in functions.items() if f})  # type: ignore[arg-type]
    jacobian = ode.jacobian and inside(ode.jacobian)
    return replace(ode, rhs=inside(ode.rhs), jacobian=jacobian, surfaces=surfaces)


def _has_pole(step: SolverStep) -> bool:
    """Whether the last few roundings of the clock before the step's end add much to the state."""
    gap = 4 * math.ulp(step.end)
    near, far = (np.abs(step.ode.rhs(step.end - k * gap, step.y)) for k in (1, 16))
    return bool(((near > 2 * far) & (near * gap > 1e-7 * np.abs(step.y) + step.floors)).any())


def _make_constant_path(y: np.ndarray) -> Interpolant:
    return lambda at: np.multiply.outer(y, np.ones_like(at))


def report_divergence(time: float) -> DivergenceError:
    advice = "end before that, or lower any learning rate"
    return DivergenceError(f"the dynamics diverges at t = {time:.6g}; {advice}", time)


def _leave_start(ode: Ode, start: np.ndarray) -> np.ndarray | None:
    """A backward Euler step, for rates that are 0/0 at the start alone, as Adam's correction is."""
    y = start
    with np.errstate(all="ignore"):
        for _ in range(3):
            y, previous = start + _FIRST_INSTANT * ode.rhs(_FIRST_INSTANT, y), y
    return y if np.isfinite(y).all() and np.allclose(y, previous, rtol=1e-9, atol=0) else None


def _is_escaping(y: np.ndarray, slopes: np.ndarray, reference: np.ndarray) -> bool:
    """Whether it blows up as slowly as -log(T - t) does. ``slopes`` are by the logarithm of t."""
    has_grown = np.abs(y) > 10 * np.maximum(np.abs(reference), 1)
    return bool((has_grown & (y * slopes > 1e20 * y**2)).any())


def _report_failure(t: float, y: np.ndarray, reference: np.ndarray, cause: str) -> RunError:
    if np.abs(y).max() > 1e4 * max(np.abs(reference).max(), 1):
        return report_divergence(t)
    return RunError(f"the integration failed at t = {t:.6g}: {cause}")
