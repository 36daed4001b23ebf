"""Which parameter is the learning rate, the equations at other rates, and the best one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
from scipy.optimize import minimize_scalar

from symdyn.analysis.budget import SearchBudget
from symdyn.analysis.groups import find_column, take_readings
from symdyn.core.errors import ArgumentError, ModelError, RunError, quote, suggest_name
from symdyn.model.instance import Instance
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import HUGE, take_steps
from symdyn.theory.constants import list_continuous_parameters, list_parameter_values

USUAL_NAMES = ("eta", "η", "learning_rate", "lr")
"""What plain equations, which declare no training, may call their learning rate."""


def find_rate_parameter(instance: Instance, asked: str | None = None) -> str | None:
    """The parameter to which the first trained layer's rate is proportional, unless ``asked``."""
    problem, scalars = instance.declaration.learning, list_continuous_parameters(instance)
    if asked is not None:
        if asked not in scalars:
            hint = suggest_name(str(asked), scalars)
            raise ArgumentError(f"the rate {quote(asked)} is no parameter that can vary{hint}")
        return asked
    if problem is None:
        return next((name for name in USUAL_NAMES if name in scalars), None)
    for update in problem.step.updates:
        for name in sorted(scalars, key=lambda name: name not in USUAL_NAMES):
            rate, symbol = update.rate, sp.Symbol(name)
            if rate.has(symbol) and sp.expand(symbol * rate.diff(symbol) - rate) == 0:
                return name
    return None


def is_tied(instance: Instance, name: str) -> bool:
    """Whether another parameter, or a table, is given as a formula in this one."""
    declaration = instance.declaration.learning or instance.declaration
    values = [*list_parameter_values(declaration, instance.settings).values()]
    values += [table.value for table in declaration.tables.values()]
    return any(isinstance(x, sp.Basic) and x.has(sp.Symbol(name)) for x in values)


class RateFamily:
    """A model at every value of the parameter ``name``."""

    def __init__(self, base: Dynamics, name: str) -> None:
        self.base, self.name = base, name
        instance, ranks = base.instance, base.formulation.signature.parameters.ranks
        is_learning = instance.declaration.learning is not None
        is_free = (
            name in ranks
            and not is_tied(instance, name)
            and name not in base.formulation.absorbed_parameters
            and instance.settings.keys() <= instance.declaration.parameters.keys()
            and (not is_learning or name == find_rate_parameter(instance))
        )
        self._column = list(ranks).index(name) if is_free else None

    def bind(self, rate: float) -> Dynamics:
        return self.base.with_parameters({self.name: float(rate)})

    def at(self, rate: float) -> Dynamics:
        """Good for the rates and their Jacobian only, and a hundred times quicker than `bind`."""
        if self._column is None:
            return self.bind(rate)
        p = self.base.p.copy()
        p[self._column] = rate
        return replace(self.base, p=p)

    def bind_for_geometry(self, rate: float) -> Dynamics:
        """Good for the overlaps of the fixed vectors, which a learning rate does not change."""
        return self.bind(rate) if self._column is None else self.base


@dataclass(frozen=True)
class BestRate:
    """The constant rate that makes ``observable`` least at ``time``, where it is ``value``."""

    observable: str
    time: float
    learning_rate: float
    value: float


def _measure_outcome(dynamics: Dynamics, time: float, column: int, seconds: float) -> float:
    """A reading at ``time``: infinite if training fails, NaN if it takes too many steps."""
    if dynamics.has_closed_form:
        y = dynamics.closed_form(time)
    else:
        budget = SearchBudget(dynamics, seconds)
        try:
            for step in take_steps(budget.charge_for(dynamics.ode(time)), time):
                y = step.y
                if budget.is_spent and step.end < time:
                    return math.nan
        except RunError:
            return math.inf
    value = float(take_readings(dynamics, time, y)[column])
    return value if np.abs(y).max() < HUGE and math.isfinite(value) else math.inf


def find_best_rate(
    dynamics: Dynamics, name: str, observable: str, time: float, centre: float, seconds: float
) -> tuple[BestRate | None, list[str]]:
    """Scan the rates around ``centre``, further out while that pays, and refine the best dips."""
    column = find_column(dynamics, observable)
    tried: dict[float, float] = {}

    def outcome(power: float) -> float:
        try:
            changed = dynamics.with_parameters({name: float(centre * 2**power)})
            tried[power] = _measure_outcome(changed, time, column, seconds / 4)
        except ModelError:
            tried[power] = math.inf
        return float(np.fmin(tried[power], HUGE))

    powers, values = _scan_rates(outcome, 0.25 if dynamics.has_closed_form else 0.5)
    noise = (1e-13 if dynamics.has_closed_form else 1e-10) * abs(values[0])
    ties = np.flatnonzero(values <= values.min() + noise)
    low, high = centre * 2 ** powers[ties[[0, -1]]]
    subject = f"{observable} at t = {time:g}"
    if values.min() >= HUGE:
        return None, [f"No best rate: {subject} could not be computed at any rate."]
    if len(ties) > 2:
        return None, [
            f"No best rate: {subject} is {values.min():.6g}, to within its error, "
            f"for {name} = {low:.3g} as for {high:.3g}."
        ]
    if ties[0] == 0 or ties[-1] == len(values) - 1:
        return None, [f"No best rate: {subject} is still falling at {name} = {low:.3g}."]
    dips = 1 + np.flatnonzero((values[1:-1] <= values[:-2]) & (values[1:-1] < values[2:]))
    for k in sorted(dips, key=values.__getitem__)[:2]:
        minimize_scalar(outcome, bounds=powers[[k - 1, k + 1]], options={"xatol": 1e-8})
    power = min(tried, key=lambda power: np.fmin(tried[power], HUGE))
    slow = [centre * 2**power for power, value in tried.items() if math.isnan(value)]
    notes = (
        [f"The best rate leaves out {len(slow)} rates that took too many steps."] if slow else []
    )
    return BestRate(observable, time, float(centre * 2**power), tried[power]), notes


def _scan_rates(outcome: Callable[[float], float], spacing: float) -> tuple[np.ndarray, np.ndarray]:
    values = {power: outcome(power) for power in np.arange(-6, 1 + spacing, spacing).tolist()}
    for _ in range(24):
        best = min(sorted(values), key=values.__getitem__)
        if best <= min(values) + 1:
            values[min(values) - 1] = outcome(min(values) - 1)
        elif best >= max(values) - 1:
            values[max(values) + 1] = outcome(max(values) + 1)
        else:
            break
    powers = np.array(sorted(values))
    return powers, np.array([values[power] for power in powers])
