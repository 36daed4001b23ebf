"""The numerical solution of the full problem that an expansion is held against."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from symdyn.asymptotics.balance import is_negligible
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.records import TimeLayer
from symdyn.core.errors import RunError
from symdyn.solve.integrate import Ode, integrate

MAX_STEPS = 40_000


def choose_trial_values(expansion: Expansion) -> list[float]:
    """Values of the small parameter at which errors can be measured in double precision."""
    times = [layer.time_exponent for layer in expansion.layers]
    span = max([max(times) - min(times), *(layer.balance.theta for layer in expansion.layers[1:])])
    unit = max(expansion.error_order or Fraction(1), span / 2)
    return [10.0 ** float(-k / unit) for k in (2, 3, 4, 5, 6)]


def _choose_local_times(expansion: Expansion, layer: TimeLayer, small: float) -> np.ndarray:
    orbit, at = layer.orbit, {expansion.context.small: small}
    last = orbit.last
    if layer is expansion.layers[-1]:
        slow = 30 * small ** -float(min(layer.reduced.gaps, default=0))
        reach = float(expansion.context.numbers.evaluate(expansion.reach, at))
        last = last - orbit.approach / 2 if orbit.end == "blow-up" else min(slow, reach)
        last = min(last, orbit.last / 10) if orbit.end == "exponential" else last
    times = np.concatenate(
        [orbit.landmarks(60), np.linspace(min(0, last - 1), min(last, 10), 20), [last]]
    )
    return times[(orbit.first <= times) & (times <= last)]


def solve_full_problem(
    expansion: Expansion, small: float
) -> tuple[np.ndarray, list[np.ndarray], list[float]]:
    """Times all through the layers; each output there, time first; and the size of each."""
    problem, layers = expansion.problem, expansion.layers
    numbers = expansion.context.numbers
    numbers = replace(numbers, values={**numbers.values, expansion.context.small: small})
    context = replace(expansion.context, numbers=numbers)
    spans = [
        context.numbers.evaluate(layer.entry.shift)
        + small ** float(layer.time_exponent) * _choose_local_times(expansion, layer, small)
        for layer in layers
    ]
    times = np.unique(np.clip(np.concatenate(spans), 0, max(spans[-1].max(), 0)))

    rates = problem.chart.rates
    exponents = {
        x: [sizes[x] for sizes in expansion.sizes if x in sizes] or [Fraction()] for x in rates
    }
    floors = (1e-12 * small ** float(max(exponents[x])) for x in rates)
    start = context.numbers.flatten(
        rates, (context.numbers.evaluate(problem.start[x]) for x in rates)
    )
    ode = Ode(
        context.make_velocity(rates), start, rtol=1e-11, atol=context.numbers.flatten(rates, floors)
    )
    budget = iter(range(MAX_STEPS))

    def count(share: float) -> None:
        if next(budget, None) is None:
            raise RunError(f"the full solution is too slow beyond t = {share * times[-1]:.3g}")

    states = integrate(ode, times, count)

    formulas = [(formula, 0.0) for formula in problem.states.values()]
    for key in expansion.observables.values():
        orders = [sizes[key] for sizes in expansion.sizes if key in sizes]
        size = min((order for order in orders if not is_negligible(order)), default=0)
        formulas.append((problem.chart.outputs[key], small ** float(size)))
    places = context.numbers.find_places(rates)
    points = [dict(zip(rates, (y[at] for at in places), strict=True)) for y in states]
    exact = [
        np.array([context.numbers.evaluate(f, point) for point in points]) for f, _ in formulas
    ]
    scales = [
        max(np.abs(x).max(), size, 1e-300) for x, (_, size) in zip(exact, formulas, strict=True)
    ]
    return times, exact, scales
