"""The path of training out to very late times, in s = log t."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import get_context
from symdyn.formulas.evaluation import (
    CompiledRoute,
    is_elementary,
    list_parts,
    make_precise_function,
)
from symdyn.formulas.late_times import collocation
from symdyn.formulas.samples import SampledSolution
from symdyn.formulas.series.integrals import GaussianMean
from symdyn.formulas.system import ScalarSystem
from symdyn.formulas.trend import PathReading
from symdyn.model.declaration import TIME
from symdyn.model.schedule import find_breaks
from symdyn.solve.integrate import take_steps

MAX_EFFORT = 2.5e7
"""Roughly the microseconds that the rates may take, counted from their size."""
_FLOOR, _PRECISE_FLOOR = 1e-14, 1e-32  # errors, relative to the largest size so far
_SHRINKING = 1e-15  # with many digits, errors follow an array that shrinks as a whole so far
_FADED = 1e-4  # a change so small, relative, calls for more digits
_LAST_BREAK = 1e15
_LATEST, _LATEST_FLOAT = 1e7, 600.0  # in s
_LATEST_SOUND = 1e8  # a time up to which the steps' floats resolve any stiffness
_LARGEST = 1e40
_MOST_FAILURES, _MOST_STEPS = 30, 2000


class _OutOfEffort(Exception):
    pass


class _Rates:
    """The rates by s: those of the compiled model, until its digits no longer do."""

    def __init__(self, system: ScalarSystem, route: CompiledRoute) -> None:
        formulas = list(system.rates.values())
        parts = list(list_parts(formulas))
        self.route, self.effort, self.is_precise = route, 0.0, False
        self.can_be_precise = is_elementary(formulas)
        self._precise = self.can_be_precise and make_precise_function(
            formulas, [TIME, *system.rates], system.parameters
        )
        quadratures = sum(isinstance(part, GaussianMean) for part in parts)
        self._costs = 250 + len(parts) + 500 * quadratures, 50 + 10 * len(parts)

    def compare_routes(self, t: float, y: np.ndarray) -> None:
        """The equations that are expanded must be those that the model solves."""
        with suppress(ArithmeticError):
            compiled = self.route.compute_rates(t, y)
            written = self._precise(get_context().mpf(t), y) if self._precise else compiled
            if np.abs(written - compiled).max() > 1e-5 * np.abs(compiled).max() + _FLOOR:
                raise UnsupportedError("written out entry by entry, the equations are singular")

    def __call__(self, s: float, y: np.ndarray) -> np.ndarray:
        self.effort += self._costs[self.is_precise]
        if self.effort > MAX_EFFORT:
            raise _OutOfEffort
        t = get_context().exp(s)
        if self.is_precise and self._precise:
            return self._precise(t, y) * t
        return self.route.compute_rates(t, y) * t


@dataclass(frozen=True)
class LatePath:
    """The ``samples`` after the last break of any schedule, and the ``reading`` of one output.

    ``obstacle`` says why it could not be followed further, unless it was followed far enough.
    """

    samples: SampledSolution
    reading: PathReading
    obstacle: str | None
    coarse: int
    """How many of the first samples have only the digits of a float."""

    @property
    def last(self) -> Any:
        return self.reading.values[-1]

    def list_trusted_parts(self) -> Iterator["LatePath"]:
        """The whole, and then ever shorter parts if its digits may have run out unnoticed."""
        yield self
        samples, end = self.samples, get_context().sqrt(self.samples.moments[-1])
        if self.obstacle and end > _LATEST_SOUND:
            kept = slice(sum(t <= end for t in samples.moments))
            lists = (samples.moments[kept], samples.states[kept], samples.errors[kept])
            reading = PathReading(self.reading.values[kept], self.reading.errors[kept])
            shorter = SampledSolution(samples.variable, samples.unknowns, *lists)
            half = LatePath(shorter, reading, self.obstacle, min(self.coarse, kept.stop))
            yield from half.list_trusted_parts() if kept.stop > 8 else ()


def follow_late_path(system: ScalarSystem, name: str, route: CompiledRoute) -> LatePath:
    """Go on until the output ``name`` no longer changes in the digits that are known."""
    formula, samples = system.outputs[name], SampledSolution(TIME, tuple(system.rates))
    if is_elementary([formula]):
        function = make_precise_function([formula], [TIME, *system.rates], system.parameters)
        rounding = 0.0
    else:
        function = route.bind_observable(name)
        rounding = _FLOOR * float(abs(function(0, route.read_unknowns(route.dynamics.start()))[0]))
    breaks = find_breaks(route.dynamics.instance, _LAST_BREAK)
    rates = _Rates(system, route)
    pairs, idle, coarse, obstacle = list[tuple[Any, float]](), 0, 0, None
    try:
        for s, y, errors, is_waking in _walk(system, rates, np.log(breaks)):
            if len(breaks) and s <= math.log(breaks[-1]):
                continue
            samples.moments.append(get_context().exp(s))
            samples.states.append(y)
            samples.errors.append(errors)
            pairs.append(samples.read_sample(function, -1, rounding))
            coarse += not rates.is_precise
            has_moved = len(pairs) < 2 or abs(pairs[-1][0] - pairs[-2][0]) > 10 * pairs[-1][1]
            if (idle := 0 if has_moved or is_waking else idle + 1) == 3:
                break
            if rates.effort > MAX_EFFORT / 5 and not is_waking and _has_all_but_settled(pairs):
                break
    except UnsupportedError as error:
        if len(pairs) < 8:
            raise
        obstacle = str(error)
    values, bounds = zip(*pairs, strict=True)
    return LatePath(samples, PathReading(np.array(values), np.array(bounds)), obstacle, coarse)


def _has_all_but_settled(pairs: list[tuple[Any, float]]) -> bool:
    """Whether a path that is costly to follow shows enough."""
    changes = np.abs(np.diff([value for value, _ in pairs]))
    return len(changes) > 20 and changes[-3:].max() < 1e-13 * changes.max()


def _leave_start(route: CompiledRoute) -> tuple[float, np.ndarray]:
    """A start may be singular, so the usual integrator takes the first few steps."""
    ode = route.dynamics.ode(1.0)
    for count, step in enumerate(take_steps(ode, 1.0)):
        moved = np.abs(step.y - ode.pick_state(ode.start)).max()
        if (moved > 0.05 * np.abs(step.y).max() and count > 3) or count > 300:
            break
    return step.end, step.y


def _measure_sizes(route: CompiledRoute, system: ScalarSystem, flat: np.ndarray) -> np.ndarray:
    """What each unknown is small against: the largest entry of the arrays that it comes from."""
    sizes = []
    for y in system.rates:
        sources = [y] if y in system.states else [x for x, f in system.states.items() if f.has(y)]
        arrays = (route.dynamics.positions[x.name.partition("[")[0]] for x in sources)
        sizes.append(max(np.abs(flat[where]).max() for where in arrays))
    return np.array(sizes)


def _are_tied(values: np.ndarray, tie: tuple[int, int, int], floors: np.ndarray) -> bool:
    first, second, sign = tie
    return abs(values[second] - sign * values[first]) <= 1e-11 * abs(values[first]) + floors[first]


def _find_ties(start: np.ndarray, y: np.ndarray, floors: np.ndarray) -> list[tuple[int, int, int]]:
    """Unknowns that a symmetry keeps equal or opposite, and that rounding must not part."""
    pairs = itertools.combinations(range(len(y)), 2)
    ties = ((first, second, sign) for first, second in pairs for sign in (1, -1))
    exact = (x for x in ties if abs(start[x[1]] - x[2] * start[x[0]]) <= 1e-40 * abs(start[x[0]]))
    return [tie for tie in exact if abs(y[tie[0]]) > floors[tie[0]] and _are_tied(y, tie, floors)]


def _walk(
    system: ScalarSystem, rates: _Rates, breaks: Sequence[float]
) -> Iterator[tuple[float, np.ndarray, np.ndarray, bool]]:
    """Each step's end, state and errors, and whether something small is picking up speed."""
    route = rates.route
    t, flat = _leave_start(route)
    s, y = math.log(t), route.read_unknowns(flat)
    rates.compare_routes(t, y)
    speeds, growths = rates(s, y).astype(float), np.ones(len(y))
    sizes = largest = _measure_sizes(route, system, flat)
    modest, peaks = 1e3 * max(sizes.max(), 1.0), np.zeros(len(y))
    ties = _find_ties(route.read_unknowns(route.dynamics.start()), y, _FLOOR * sizes)
    is_square = [unknown in system.squares for unknown in system.rates]
    length, failures, jacobians = 0.3, 0, None
    for _ in range(_MOST_STEPS):
        if s > (_LATEST if rates.is_precise else _LATEST_FLOAT) or sizes.max() > _LARGEST:
            return
        floors = np.where(sizes > 0, sizes, 1e-9) * (_PRECISE_FLOOR if rates.is_precise else _FLOOR)
        length = min([length, max(2.0, s / 4), *(b - s for b in breaks if b > s + 1e-12)])
        guess = collocation.predict_increments(speeds, growths, length)
        nudge = 1e-14 if rates.is_precise else 1e-5
        try:
            with np.errstate(all="ignore"):
                step = collocation.take_step(rates, (s, y), length, guess, floors, nudge, jacobians)
        except (ArithmeticError, np.linalg.LinAlgError):
            step = None
        except _OutOfEffort:
            break
        if step is None or not step.roughness <= 1:
            failures, jacobians = failures + (step is None), None
            if failures > _MOST_FAILURES or length < 1e-11:
                raise UnsupportedError(
                    f"the equations cannot be followed beyond t = {_show_time(s)}, where they blow "
                    "up, slide along a jump, or run out of digits"
                )
            length *= 0.3 if step is None else max(0.7 * step.roughness**-0.2, 0.2)
            continue
        with np.errstate(all="ignore"):
            growths = np.nan_to_num(np.log(step.rates / speeds) / length, posinf=0, neginf=0)
        s, y, speeds = s + length, y + step.change, step.rates
        ties = [tie for tie in ties if _are_tied(step.change, tie, floors)]
        for first, second, sign in ties:
            y[second], speeds[second] = sign * y[first], sign * speeds[first]
        present = _measure_sizes(route, system, route.write_flat(y))
        largest = np.maximum(largest, present)
        sizes = np.maximum(present, largest * (_SHRINKING if rates.is_precise else 1))
        is_waking = (growths > 0.01) & (np.abs(step.change) > 10 * floors) & (sizes < modest)
        overshoots = np.where(is_square, -2 * y.astype(float), 0).clip(min=0)
        yield s, y, floors + 1e-13 * np.abs(step.change) + overshoots, bool(is_waking.any())
        peaks = np.maximum(peaks, np.abs(speeds))
        has_faded = (np.abs(speeds) < _FADED * sizes) & (peaks > _FADED * sizes)
        is_slow = (np.abs(speeds) <= _FADED * sizes).all() or s > _LATEST_FLOAT / 10
        rates.is_precise |= rates.can_be_precise and bool(has_faded.any() or is_slow)
        jacobians = step.jacobians if length < 0.2 else None
        length *= min(0.85 * max(step.roughness, 1e-9) ** -0.2, 3.0)
    raise UnsupportedError(f"the equations are too costly to follow beyond t = {_show_time(s)}")


def _show_time(s: float) -> str:
    return get_context().nstr(get_context().exp(s), 4)
