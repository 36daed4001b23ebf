"""The ODE integrator: SciPy's solvers, kept from stepping over plateaus and breaks.

LSODA does most of the work, and turns to a stiff method by itself. Error control cannot see a mode
that is still tiny, so two things are added. Absolute tolerances follow the smallest start. And
where the solution all but rests at an unstable point, Radau takes over, with steps that are short
against the growth rate there.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy  # which loads scipy.integrate on first use, and a closed form has none

from symdyn.codegen.runtime.packing import differences
from symdyn.core.errors import DivergenceError, RunError
from symdyn.core.workers import Progress

Field = Callable[[float, np.ndarray], np.ndarray]

HUGE = 1e100
"""A state beyond this has diverged."""
MAX_STEPS = 2_000_000
_LARGEST_DENSE = 5000  # unknowns whose Jacobian is still worth storing
_LARGEST_WATCHED = 600  # unknowns whose Jacobian's eigenvalues are still cheap
_GROWTH_PER_STEP = 0.25
_RESCUE_STEPS = 200  # by another solver after a failure, before LSODA is tried again


@dataclass(frozen=True)
class Ode:
    """y' = rhs(t, y) from ``start`` at t = 0. ``atol`` is chosen from the start if not given."""

    rhs: Field
    start: np.ndarray
    jacobian: Field | None = None
    breaks: Sequence[float] | np.ndarray = ()
    rtol: float = 1e-10
    atol: float | np.ndarray | None = None
    sparse: bool = False
    """Whether ``jacobian`` gives a sparse matrix. A stiff method then serves at any size."""
    places: np.ndarray | None = None
    """Where among the unknowns the state is that `take_steps` reports, if it is not all of them."""

    def pick_state(self, unknowns: np.ndarray) -> np.ndarray:
        return unknowns if self.places is None else unknowns[self.places]

    def slopes(self, t: float, y: np.ndarray) -> np.ndarray:
        if self.jacobian:
            return self.jacobian(t, y)
        return differences(lambda t, y, _: self.rhs(t, y), t, y, y)


class SolverStep(NamedTuple):
    """One accepted step. ``interpolant()`` is valid until the next step is asked for."""

    start: float
    end: float
    y: np.ndarray
    interpolant: Callable[[], Callable[[np.ndarray | float], np.ndarray]]


def integrate(ode: Ode, times: np.ndarray, progress: Progress | None = None) -> np.ndarray:
    """The state at each of ``times``, which may come in any order."""
    order = np.argsort(times)
    ordered, start = times[order], ode.pick_state(ode.start)
    states = np.empty((len(times), len(start)))
    done = int(np.searchsorted(ordered, 0, side="right"))
    states[order[:done]] = start
    for step in take_steps(ode, float(ordered[-1])):
        if step.end >= ordered[done]:
            reached = int(np.searchsorted(ordered, step.end, side="right"))
            states[order[done:reached]] = step.interpolant()(ordered[done:reached]).T
            done = reached
        if progress:
            progress(step.end / ordered[-1])
    return states


def take_steps(ode: Ode, horizon: float) -> Iterator[SolverStep]:
    """Every accepted step up to ``horizon``. Raises rather than return anything doubtful."""
    if horizon <= 0:
        return
    y = ode.start
    # A tolerance far below an unknown's own rate would overflow the solvers' norms.
    least = 1e-100 * np.nan_to_num(np.abs(ode.rhs(0.0, y)), posinf=0) + 1e-290
    atol = np.maximum(_choose_tolerances(ode) if ode.atol is None else ode.atol, least)
    edges = [0.0, *(time for time in ode.breaks if 0 < time < horizon), horizon]
    budget = iter(range(MAX_STEPS))
    for first, last in itertools.pairwise(edges):
        for step in _integrate_segment(ode, first, last, y, atol):
            if next(budget, None) is None:
                raise RunError(
                    f"the integrator took {MAX_STEPS:,} steps and only reached t = {step.end:.6g}; "
                    "the equations may oscillate very fast, or jump"
                )
            y = step.y
            yield step if ode.places is None else _pick_step(ode, step)


def _pick_step(ode: Ode, step: SolverStep) -> SolverStep:
    def interpolant() -> Callable[[np.ndarray | float], np.ndarray]:
        path = step.interpolant()
        return lambda t: ode.pick_state(path(t))

    return SolverStep(step.start, step.end, ode.pick_state(step.y), interpolant)


def _choose_tolerances(ode: Ode) -> np.ndarray:
    sizes = np.abs(ode.start)
    scale = np.minimum(np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=1.0)), 1e-2)
    if len(sizes) <= 50:
        # An unknown whose rate is proportional to it may sink to any depth and come back.
        probe = ode.start * 1.001 + 1e-3 * np.cos(np.arange(len(sizes))) ** 2
        for k in np.flatnonzero(sizes):
            if ode.rhs(0.37, np.where(np.arange(len(sizes)) == k, 0.0, probe))[k] == 0:
                scale[k] = min(scale[k], 1e-100)
    return ode.rtol * scale


def _integrate_segment(
    ode: Ode, first: float, last: float, y: np.ndarray, atol: float | np.ndarray
) -> Iterator[SolverStep]:
    """Integrate between two breaks, with the clock kept inside them."""
    margin = min(4 * math.ulp(last), (last - first) / 2)
    earliest, latest = first + min(4 * math.ulp(first), margin), last - margin

    def inside(function: Field) -> Field:
        return lambda t, y: function(earliest if t < earliest else min(t, latest), y)

    rhs = inside(ode.rhs)
    if not np.isfinite(rhs(first, y)).all():
        _fail(first, y, y, "the rates are not finite numbers there")
    jacobian = ode.jacobian and inside(ode.jacobian)
    watch = _Watch(Ode(rhs, y, jacobian, sparse=ode.sparse), first, last)
    options = {"rtol": ode.rtol, "atol": atol}
    t, reference, failures = first, y, 0
    while t < last:
        if last - t <= 64 * math.ulp(last):  # too short for any solver, and for anything to happen
            yield SolverStep(t, last, y, partial(_make_constant_path, y))
            return
        growth = watch.growth
        solver = _choose_solver(watch.ode, t, y, last, growth, failures, options)
        stalled = 0
        for taken in itertools.count():
            if solver.status != "running" or watch.growth != growth:
                break
            if failures and taken == _RESCUE_STEPS:
                failures = 0
                break
            message = _advance_solver(solver)
            stalled = stalled + 1 if solver.t - t <= 4 * math.ulp(t) else 0
            size = np.abs(solver.y).max()
            if message or stalled > 100 or not size < math.inf:
                failures += 1
                if failures > 2:
                    _fail(t, y, reference, "the rates are singular, or not finite, just after it")
                break
            if size > HUGE:
                raise report_divergence(solver.t)
            before, previous, t, y = t, y, solver.t, solver.y
            yield SolverStep(before, t, y, solver.dense_output)
            watch.observe(before, previous, t, y)


def _make_constant_path(y: np.ndarray) -> Callable[[np.ndarray | float], np.ndarray]:
    return lambda at: np.multiply.outer(y, np.ones_like(at))


def _choose_solver(
    ode: Ode, t: float, y: np.ndarray, last: float, growth: float, failures: int, options: Any
) -> "scipy.integrate.OdeSolver":
    """LSODA does not back away from a trial step that gives NaN. The other two do."""
    with np.errstate(all="ignore"):
        if ode.sparse and not failures:
            return scipy.integrate.BDF(ode.rhs, t, y, last, jac=ode.jacobian, **options)
        if failures == 1 or len(y) > _LARGEST_DENSE:
            return scipy.integrate.DOP853(ode.rhs, t, y, last, **options)
        if failures or growth:
            limit = _GROWTH_PER_STEP / growth if growth else math.inf
            return scipy.integrate.Radau(
                ode.rhs, t, y, last, jac=ode.slopes, max_step=limit, **options
            )
        return scipy.integrate.LSODA(ode.rhs, t, y, last, jac=ode.jacobian, **options)


def _advance_solver(solver: "scipy.integrate.OdeSolver") -> str | None:
    """Take one step. Returns why that failed, if it did."""
    try:
        with np.errstate(all="ignore"):
            return solver.step()
    except ValueError:  # Radau's linear algebra refuses NaN
        return "the rates stopped being finite numbers"


class _Watch:
    """Notices rest at an unstable point. ``growth`` is then its growth rate, and otherwise 0."""

    def __init__(self, ode: Ode, first: float, last: float) -> None:
        self.ode, self.last = ode, last
        self.growth = self.instability = self.fastest = 0.0
        self.since, self.place = first, ode.start
        self.examined: np.ndarray | None = None
        if len(ode.start) <= 50:
            self._examine(first, ode.start, np.abs(ode.rhs(first, ode.start)).max())

    def observe(self, before: float, previous: np.ndarray, t: float, y: np.ndarray) -> None:
        if len(y) > _LARGEST_WATCHED or t == before:
            return
        if self.growth:
            unexcited = (t - self.since) * self.growth > 750  # past the range of floats
            if unexcited or _measure_distance(y, self.place) > 1e-3:
                self.growth = self.instability = 0.0
            return
        speed = np.abs(y - previous).max() / (t - before)
        self.fastest = max(self.fastest, speed)
        if speed < 1e-4 * self.fastest:
            self._examine(t, y, speed)

    def _examine(self, t: float, y: np.ndarray, speed: float) -> None:
        if self.examined is None or _measure_distance(y, self.examined) > 1e-2:
            self.examined, self.instability = y, _measure_instability(self.ode, t, y)
        resting = speed < 1e-4 * self.instability * np.abs(y).max()
        if resting and self.instability * (self.last - t) > 1:
            self.growth, self.since, self.place = self.instability, t, y


def _measure_instability(ode: Ode, t: float, y: np.ndarray) -> float:
    """The growth rate of the most unstable direction, or 0 if there is none to be trusted."""
    slopes = ode.slopes(t, y)
    if ode.sparse or not np.isfinite(slopes).all():
        return 0.0
    rates, modes = np.linalg.eig(slopes)
    growth, mode = rates.real.max(), modes[:, rates.real.argmax()].real
    if growth <= 1e-7 * np.abs(rates).max():  # lost in the Jacobian's own error
        return 0.0
    size = 1e-7 * (np.abs(y).max() or 1.0)
    bend = ode.rhs(t, y + size * mode) + ode.rhs(t, y - size * mode) - 2 * ode.rhs(t, y)
    return growth if np.abs(bend).max() < 0.1 * growth * size else 0.0  # at a kink it means nothing


def _measure_distance(a: np.ndarray, b: np.ndarray) -> float:
    return np.abs(a - b).max() / (np.abs(b).max() or 1.0)


def report_divergence(time: float) -> DivergenceError:
    return DivergenceError(
        f"the dynamics diverges at t = {time:.6g}; end before that, or lower the learning rate",
        time,
    )


def _fail(t: float, y: np.ndarray, reference: np.ndarray, cause: str) -> NoReturn:
    if np.abs(y).max() > 1e4 * max(np.abs(reference).max(), 1):
        raise report_divergence(t)
    raise RunError(f"the integration failed at t = {t:.6g}: {cause}")
