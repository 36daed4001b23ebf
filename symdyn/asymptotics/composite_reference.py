"""The numerical solution of the full problem that an expansion is held against."""

from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.asymptotics.balance import is_negligible
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.records import TimeLayer
from symdyn.core.errors import RunError
from symdyn.model.functions import Kinked
from symdyn.solve.integrate import take_steps
from symdyn.solve.ode import Ode

MAX_STEPS = 40_000
SAMPLED_STEPS = 400
"""How many of the solver's steps are compared. They crowd wherever something happens."""
TOLERANCE = 1e-11
LOW_ORDER_TOLERANCE = 1e-9
"""Through a blow-up the composite's error is never so small that more is needed."""


class FullPath(NamedTuple):
    """``states`` at increasing ``times``. ``failure`` is why they end early, if they do."""

    times: np.ndarray
    states: np.ndarray
    failure: str | None

    def choose_samples(self, wanted: np.ndarray) -> np.ndarray:
        """The rows of the ``wanted`` times, and others evenly in steps and in distance covered."""
        spans = np.maximum(np.ptp(self.states, axis=0), 1e-300)
        moves = np.abs(np.diff(self.states, axis=0, prepend=self.states[:1])) / spans
        rows = [np.flatnonzero(np.isin(self.times, wanted))]
        for measure in (np.arange(len(self.times)), np.cumsum(moves.max(axis=1))):
            rows.append(np.searchsorted(measure, np.linspace(0, measure[-1], SAMPLED_STEPS // 2)))
        return np.unique(np.concatenate(rows))


class FullSolution(NamedTuple):
    """Each output at ``times``, time first, with its size; and when the path crosses a kink."""

    times: np.ndarray
    outputs: list[np.ndarray]
    scales: list[np.ndarray]
    kink_times: np.ndarray
    failure: str | None
    tolerance: float


def follow_full_path(ode: Ode, times: np.ndarray) -> FullPath:
    """The solution at the increasing ``times`` and at the solver's own steps, as far as it goes."""
    reached, states = [0.0], [ode.pick_state(ode.start)]
    failure = f"they take more than {MAX_STEPS:,} steps"
    try:
        for step in islice(take_steps(ode, float(times[-1])), MAX_STEPS):
            first = np.searchsorted(times, reached[-1], side="right")
            inside = times[first : np.searchsorted(times, step.end)]
            if len(inside):
                reached += inside.tolist()
                states += list(step.interpolant()(inside).T)
            if step.end > reached[-1]:
                reached.append(step.end)
                states.append(step.y.copy())
    except RunError as error:
        failure = str(error)
    return FullPath(
        np.array(reached), np.array(states), failure if reached[-1] < times[-1] else None
    )


def measure_peaks(times: np.ndarray, values: np.ndarray, sizing_time: float) -> np.ndarray:
    """At each time, the largest size up to it or up to ``sizing_time``, whichever is later."""
    peaks = np.maximum.accumulate(np.abs(values).reshape(len(times), -1).max(axis=1))
    return np.maximum(np.interp(np.maximum(times, sizing_time), times, peaks), 1e-300)


def _choose_local_times(layer: TimeLayer, last: float) -> np.ndarray:
    orbit = layer.orbit
    times = np.concatenate(
        [orbit.landmarks(60), np.linspace(min(0, last - 1), min(last, 10), 20), [last]]
    )
    return times[(orbit.first <= times) & (times <= last)]


def solve_full_problem(expansion: Expansion, small: float, last: sp.Expr) -> FullSolution:
    """Solve all through the layers, up to the time ``last`` of the last one."""
    problem, layers = expansion.problem, expansion.layers
    numbers = expansion.context.numbers
    numbers = replace(numbers, values={**numbers.values, expansion.context.small: small})
    ends = [*(layer.orbit.last for layer in layers[:-1]), float(numbers.evaluate(last))]
    spans = [
        numbers.evaluate(layer.entry.shift)
        + small ** float(layer.time_exponent) * _choose_local_times(layer, end)
        for layer, end in zip(layers, ends, strict=True)
    ]
    wanted = np.unique(np.clip(np.concatenate(spans), 0, spans[-1].max(initial=0)))

    rates = problem.chart.rates
    exponents = {
        x: [sizes[x] for sizes in expansion.sizes if x in sizes] or [Fraction()] for x in rates
    }
    tolerance = TOLERANCE
    if bridge := expansion.bridge:
        # What is slaved magnifies the errors of the others, so it cannot be held to a small size.
        exponents |= {x: [min(Fraction(), *exponents[x])] for x in rates if x not in bridge.rates}
        tolerance = LOW_ORDER_TOLERANCE
    floors = numbers.flatten(
        rates, (tolerance / 10 * small ** float(max(exponents[x])) for x in rates)
    )
    start = numbers.flatten(rates, (numbers.evaluate(problem.start[x]) for x in rates))
    velocity = replace(expansion.context, numbers=numbers).make_velocity(rates)
    path = follow_full_path(Ode(velocity, start, rtol=tolerance, atol=floors), wanted)
    places = numbers.find_places(rates)

    def sample(formula: sp.Expr, states: np.ndarray) -> np.ndarray:
        function = numbers.make_function(list(rates), formula)
        with np.errstate(all="ignore"):
            return np.array([function(*(y[at] for at in places)) for y in states], dtype=float)

    formulas = [(formula, 0.0) for formula in problem.states.values()]
    for key in expansion.observables.values():
        orders = [sizes[key] for sizes in expansion.sizes if key in sizes]
        size = min((order for order in orders if not is_negligible(order)), default=0)
        formulas.append((problem.chart.outputs[key], small ** float(size)))
    calls = sp.Tuple(*rates.values(), *(formula for formula, _ in formulas)).atoms(Kinked)
    crossings = [_find_crossings(sample(call.kink, path.states)) for call in calls]
    around_kinks = path.times[np.concatenate([np.zeros((0, 2), int), *crossings])]
    rows = path.choose_samples(np.append(wanted, around_kinks))
    outputs = [sample(formula, path.states[rows]) for formula, _ in formulas]
    times = path.times[rows]
    sizing_time = float(numbers.evaluate(expansion.sizing_time))
    scales = [
        np.maximum(measure_peaks(times, output, sizing_time), size)
        for output, (_, size) in zip(outputs, formulas, strict=True)
    ]
    kink_times = np.unique(around_kinks.mean(axis=1))
    return FullSolution(times, outputs, scales, kink_times, path.failure, tolerance)


def _find_crossings(values: np.ndarray) -> np.ndarray:
    """The rows before and after each change of sign, for any unit. Rounding noise is none."""
    pairs = []
    for column in values.reshape(len(values), -1).T:
        signed = np.flatnonzero(np.abs(column) > 100 * TOLERANCE * np.abs(column).max())
        for k in np.flatnonzero(np.diff(np.sign(column[signed]))):
            before = signed[k]
            after = before + np.argmax(column[before:] * np.sign(column[before]) <= 0)
            pairs.append((after - 1, after))
    return np.array(pairs, dtype=int).reshape(-1, 2)
