"""The largest learning rate that is stable, and the one that does best by a given time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp
from scipy.optimize import minimize_scalar

from symdyn.analysis.groups import find_column, take_readings
from symdyn.analysis.landscape import FixedPointSearch
from symdyn.analysis.points import find_end_point, is_possible
from symdyn.analysis.trajectory import (
    NEVER_STEADY,
    OUT_OF_TIME,
    SearchBudget,
    Trajectory,
    follow_path,
)
from symdyn.core.errors import ArgumentError, ModelError, RunError, quote, suggest_name
from symdyn.core.roots import find_root
from symdyn.model.declaration import LearningProblem
from symdyn.model.instance import Instance
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import HUGE, take_steps
from symdyn.theory.constants import list_continuous_parameters

USUAL_NAMES = ("eta", "η", "learning_rate", "lr")
"""What plain equations, which declare no training, may call their learning rate."""
HIGHEST = 1e6
"""How many times the model's own rate a search goes up to."""
_LOWERINGS = 4


def find_rate_parameter(instance: Instance, asked: str | None = None) -> str | None:
    """The parameter to which the first trained layer's rate is proportional, unless ``asked``."""
    problem, scalars = instance.declaration, list_continuous_parameters(instance)
    if asked is not None:
        if asked not in scalars:
            hint = suggest_name(str(asked), scalars)
            raise ArgumentError(f"the rate {quote(asked)} is no parameter that can vary{hint}")
        return asked
    if not isinstance(problem, LearningProblem):
        return next((name for name in USUAL_NAMES if name in scalars), None)
    for update in problem.step.updates:
        for name in sorted(scalars, key=lambda name: name not in USUAL_NAMES):
            rate, symbol = update.rate, sp.Symbol(name)
            if rate.has(symbol) and sp.expand(symbol * rate.diff(symbol) - rate) == 0:
                return name
    return None


def set_rate(dynamics: Dynamics, name: str, rate: float) -> Dynamics:
    return dynamics.with_parameters({name: float(rate)})


class _NotFoundError(Exception):
    """The message says why there is no answer."""


class _Branch:
    """A stable fixed point, carried along as the rate changes."""

    def __init__(
        self, here: FixedPointSearch, y: np.ndarray, name: str, budget: SearchBudget
    ) -> None:
        self.here, self.y, self.name, self.budget = here, y, name, budget
        self.rate = self.first = here.dynamics.instance.numbers[name]
        if (modes := here.modes(y)) is None:
            raise _NotFoundError("the equations have no derivative where training ends")
        self.neutral = int((modes[0].real == 0).sum())
        self.decays: list[float] = []

    def growth(self, rate: float) -> tuple[float, np.ndarray] | None:
        """The point at another rate, if it is there, and the growth of its least stable mode."""
        if self.budget.left < 0:
            raise _NotFoundError(f"the search used up its seconds at {self.name} = {self.rate:.4g}")
        try:
            dynamics = set_rate(self.here.dynamics, self.name, rate)
        except ModelError as error:
            raise _NotFoundError(f"at {self.name} = {rate:.4g}, {error}") from None
        here = self.here.of(dynamics, self.here.pace * min(rate / self.first, 1))
        y = here.root(self.y)
        if y is None or here.distance(y, self.y) > 1 or not is_possible(dynamics, y):
            return None
        if (modes := here.modes(y)) is None:
            return None
        growths = modes[0].real
        growths = growths[np.argsort(np.abs(growths))[self.neutral :]]
        return float(growths.max(initial=-math.inf)), y

    @property
    def is_marginal(self) -> bool:
        """Whether the slowest mode has all but stopped decaying, as it must at a critical rate."""
        return self.decays[-1] < 0.1 * max(self.decays)

    def walk(self, target: float, precision: float) -> float | None:
        """Move towards the rate ``target``. Returns the rate at which stability is lost, if any."""
        stride = math.copysign(math.log(2), target - self.rate)
        while (target - self.rate) * stride > 0:
            rate = self.rate * math.exp(stride)
            found = self.growth(rate)
            if found and found[0] < 0:
                self.rate, self.y = rate, found[1]
                self.decays.append(-found[0])
            elif abs(stride) < precision:
                if stride > 0 and not found and not self.is_marginal:
                    raise _NotFoundError(
                        f"training is stable up to {self.name} = {self.rate:.3g}, where the "
                        "search lost its end point"
                    )
                return math.sqrt(rate * self.rate)
            elif found and stride > 0 and self.here.distance(found[1], self.y) < 1e-8:
                # The point stays where it is, so its growth rate is a smooth function to solve.
                return find_root(lambda x: (self.growth(x) or (1.0,))[0], self.rate, rate, 1e-10)
            else:
                stride /= 2
        return None


def _find_stable_branch(path: Trajectory, name: str, budget: SearchBudget) -> _Branch | None:
    """Where the path ends; or, if symmetry holds it on a saddle, where it would go from there."""
    if (y := find_end_point(path)) is None:
        return None
    here = path.landscape()
    if (modes := here.modes(y)) is None or modes[0].real.max(initial=0) <= 0:
        return _Branch(here, y, name, budget)
    direction = modes[1][:, modes[0].real > 0].real.sum(axis=1)
    direction *= 1e-4 / np.abs(direction / here.size(y)).max()
    for nudged in (y + direction, y - direction):
        if is_possible(path.dynamics, nudged) and path.steady == 0 and budget.left > 0:
            onward = follow_path(path.dynamics, budget.left / 3, start=nudged)
            if (end := find_end_point(onward)) is not None and here.distance(end, y) > 1e-3:
                return _find_stable_branch(onward, name, budget)
    return None


def find_critical_rate(
    path: Trajectory, name: str, budget: SearchBudget
) -> tuple[float | None, str]:
    """The rate at which the end point of slow training stops being stable, or why there is none.

    At a rate that is already too high, training may end somewhere else. So the end point is first
    carried down to a lower rate, and if it does not survive that, training is run again there.
    """
    rate = path.dynamics.instance.numbers[name]
    if math.isinf(path.steady):
        return None, NEVER_STEADY
    if rate <= 0:
        return None, f"{name} is not positive"
    try:
        for lowerings in range(_LOWERINGS + 1):
            if path.fate == "unsettled" and path.reason == OUT_OF_TIME:
                return None, f"{OUT_OF_TIME} at {name} = {rate:.3g}"
            branch, lost = _find_stable_branch(path, name, budget), None
            if branch and (lost := branch.walk(rate / 15, 0.1)) is None:
                found = branch.walk(HIGHEST * rate, 1e-8 if path.dynamics.is_exact else 1e-5)
                return (
                    found,
                    "" if found else f"training is stable up to {name} = {branch.rate:.3g}",
                )
            if budget.left < 0 or lowerings >= (2 if path.fate == "grows" else _LOWERINGS):
                break
            rate = lost / 2 if lost else rate / 10
            path = follow_path(set_rate(path.dynamics, name, rate), budget.left / 2)
    except (_NotFoundError, ModelError, RunError) as error:
        return None, str(error)
    return None, f"training reached no stable point at the rates tried, down to {name} = {rate:.3g}"


@dataclass(frozen=True)
class BestRate:
    """The constant rate that makes ``observable`` least at ``time``, where it is ``value``."""

    observable: str
    time: float
    learning_rate: float
    value: float


def _measure_outcome(dynamics: Dynamics, time: float, column: int, seconds: float) -> float:
    """A reading at ``time``: infinite if training fails, NaN if it takes too long to tell."""
    if dynamics.has_closed_form:
        y = dynamics.closed_form(time)
    else:
        budget = SearchBudget(seconds)
        try:
            for step in take_steps(dynamics.ode(time), time):
                y = step.y
                if budget.left < 0 and step.end < time:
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
            changed = set_rate(dynamics, name, centre * 2**power)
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
    notes = [f"The best rate leaves out {len(slow)} rates that took too long."] if slow else []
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
