"""One descent from a protocol to a local optimum, by one of SciPy's optimisers.

L-BFGS-B serves if there are only bounds, and SLSQP otherwise. The largest of several terms is made
least through one more variable, which bounds them all.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from symdyn.control.shooting import Shooter, Shot

FEASIBLE = 1e-7
"""The excess of a constraint, over its size, that counts as none."""
_AT_BOUND = 1e-12  # of the bounds' width
_BREAKDOWNS = range(2, 8)  # SLSQP's statuses for a subproblem that it cannot solve
_PENALTY = 1e3  # what a protocol that diverges is worth, where a first step gains about 1


class Candidate(NamedTuple):
    """``excesses`` has the largest of each term of a constraint, and ``violation`` the worst.

    ``ending`` says if the optimiser found nothing better, ran out of iterations, or broke down.
    """

    edges: np.ndarray
    protocol: np.ndarray
    value: float
    excesses: np.ndarray
    violation: float
    ending: Literal["stopped", "tired", "broken"] = "broken"

    @property
    def rank(self) -> tuple[float, float]:
        """The lower the better."""
        return self.violation if self.violation > FEASIBLE else 0.0, self.value


@dataclass(frozen=True)
class Yardsticks:
    """The usual ``sizes`` of the constraints' terms, and the controls' ``means`` by position.

    If the objective ``spans_decades``, its logarithm is made least.
    """

    sizes: np.ndarray
    means: Mapping[int, float]
    spans_decades: bool = False


class Effort(NamedTuple):
    """A descent ends after so many ``iterations``, or at gains of ``precision`` of the objective.

    ``boldness`` is the length of its first step, in widths of the bounds. The optimisers soon learn
    that it was too long, but only slowly that it was too short, as on a singular arc.
    """

    iterations: int
    precision: float
    boldness: float


def judge_shot(shooter: Shooter, shot: Shot, results: np.ndarray, sticks: Yardsticks) -> Candidate:
    goals, shares = shooter.functions.goals, np.diff(shooter.edges) / shooter.edges[-1]
    terms, ends = goals.count_terms(), len(goals.final)
    final = np.where(goals.mark_equations(), np.abs(results[terms:ends]), results[terms:ends])
    path = results[ends:].reshape(-1, len(goals.path)).max(axis=0) if goals.path else []
    excesses, controls = np.concatenate([final, path]), shooter.functions.controls
    misses = [
        abs(shares @ shot.protocol[:, k] - mean) / (controls.highs[k] - controls.lows[k])
        for k, mean in sticks.means.items()
    ]
    violation = max([0.0, *(excesses / sticks.sizes), *misses])
    return Candidate(shooter.edges, shot.protocol, results[:terms].max(), excesses, violation)


class Descent:
    """A variable is a control's share of its range, times the root of its piece's share of time.

    Lengths are then those of functions of time, whatever the mesh.
    """

    def __init__(
        self, shooter: Shooter, start: np.ndarray, sticks: Yardsticks, effort: Effort
    ) -> None:
        self.shooter, self.sticks, self.effort = shooter, sticks, effort
        controls, self.goals = shooter.functions.controls, shooter.functions.goals
        self.shares = np.diff(shooter.edges) / shooter.edges[-1]
        self.units = (controls.highs - controls.lows) / np.sqrt(self.shares)[:, None]
        self.start = ((start - controls.lows) / self.units).ravel()
        self.terms = self.goals.count_terms()
        self.best: Candidate | None = None
        self._at, self._shot = np.zeros(0), shooter.shoot(start)
        self._results: np.ndarray | None = None
        self._gradients: np.ndarray | None = None

    def _move_to(self, x: np.ndarray) -> np.ndarray | None:
        """The raw results there. None if the run diverges."""
        x, controls = x[: self.start.size], self.shooter.functions.controls
        if not np.array_equal(x, self._at):
            shares = x.reshape(self.units.shape) / np.sqrt(self.shares)[:, None]
            protocol = controls.lows + (controls.highs - controls.lows) * shares
            protocol = np.where(shares < _AT_BOUND, controls.lows, protocol)
            protocol = np.where(shares > 1 - _AT_BOUND, controls.highs, protocol)
            self._at, self._results, self._gradients = x.copy(), None, None
            self._shot = self.shooter.shoot(protocol)
            if self._shot.is_complete:
                self._keep_results(self.shooter.measure_results(self._shot))
        return self._results

    def _keep_results(self, results: np.ndarray) -> None:
        if np.isfinite(results).all():
            self._results, found = (
                results,
                judge_shot(self.shooter, self._shot, results, self.sticks),
            )
            self.best = found if self.best is None or found.rank < self.best.rank else self.best

    def _differentiate(self, x: np.ndarray) -> np.ndarray | None:
        if self._move_to(x) is not None and self._gradients is None:
            gradients = self.shooter.compute_gradients(self._shot) * self.units
            self._gradients = np.nan_to_num(gradients, posinf=0, neginf=0).reshape(
                len(gradients), -1
            )
        return self._gradients

    def _choose_scales(self, results: np.ndarray, gradients: np.ndarray) -> None:
        """Each result is divided by its gradient's length, so that a step of 1 is a long one."""
        lengths, value = np.linalg.norm(gradients, axis=1), results[: self.terms].max()
        self._scales = np.where(lengths > 0, lengths, 1.0)
        own = max(lengths[: self.terms].max(), 1e-4 * abs(value)) or 1.0
        self._origin, self._softness = value, 10 * own
        if self.sticks.spans_decades and value > 0:
            self._origin, self._softness, own = 0.0, 1e-12 * value, own / value * 1e-12 * value
        self._scales[: self.terms] = own / self.effort.boldness
        self._first = self._soften(np.array(value))
        self._count = len(results)

    def _soften(self, values: np.ndarray) -> np.ndarray:
        """Far from where it began, the objective counts by its logarithm."""
        return self._softness * np.arcsinh((values - self._origin) / self._softness)

    def _compute_scaled(self, x: np.ndarray) -> np.ndarray:
        if (results := self._move_to(x)) is None:
            return np.full(self._count, _PENALTY * self.effort.boldness)
        terms = self._soften(results[: self.terms]) - self._first
        return np.concatenate([terms, results[self.terms :]]) / self._scales

    def _differentiate_scaled(self, x: np.ndarray) -> np.ndarray:
        results, gradients = self._move_to(x), self._differentiate(x)
        if results is None or gradients is None:
            return np.zeros((self._count, self.start.size))
        factors = 1 / self._scales
        factors[: self.terms] /= np.hypot(
            1, (results[: self.terms] - self._origin) / self._softness
        )
        return gradients * factors[:, None]

    def run(self) -> Candidate | None:
        """The best protocol that was met."""
        iterations, precision, boldness = self.effort
        results, gradients = self._move_to(self.start), self._differentiate(self.start)
        if results is None or gradients is None:
            return None
        self._choose_scales(results, gradients)
        value = results[: self.terms].max()
        least = abs(self._soften(value + precision * abs(value)) - self._first) / self._scales[0]
        tops = np.repeat(np.sqrt(self.shares), self.units.shape[1])
        is_free = self._count == 1 and not self.sticks.means
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            descend = self._descend_freely if is_free else self._descend_with_constraints
            found = descend(tops, iterations, float(np.clip(least, 1e-15, 1e-6 * boldness)))
        assert self.best
        if not is_free and found.status in _BREAKDOWNS:
            return self.best
        return self.best._replace(ending="stopped" if found.nit < iterations else "tired")

    def _descend_freely(self, tops: np.ndarray, iterations: int, least: float) -> Any:
        return minimize(
            lambda x: self._compute_scaled(x)[0],
            self.start,
            jac=lambda x: self._differentiate_scaled(x)[0],
            method="L-BFGS-B",
            bounds=Bounds(0 * tops, tops),
            options={"maxiter": iterations, "ftol": least, "gtol": 0.0, "maxcor": 30},
        )

    def _descend_with_constraints(self, tops: np.ndarray, iterations: int, least: float) -> Any:
        size, has_ceiling = self.start.size, self.terms > 1
        ceilings = np.zeros((self._count, int(has_ceiling)))
        ceilings[: self.terms] = 1
        is_equation = np.zeros(self._count, bool)
        is_equation[self.terms : len(self.goals.final)] = self.goals.mark_equations()
        is_bound = ~is_equation
        is_bound[0] = has_ceiling

        def constrain(kind: str, rows: np.ndarray) -> dict[str, Any]:
            return {
                "type": kind,
                "fun": lambda x: (ceilings @ x[size:] - self._compute_scaled(x))[rows],
                "jac": lambda x: np.hstack([-self._differentiate_scaled(x), ceilings])[rows],
            }

        kinds = (("ineq", is_bound), ("eq", is_equation))
        constraints = [constrain(kind, rows) for kind, rows in kinds if rows.any()]
        constraints += [self._hold_mean(k, size + has_ceiling) for k in self.sticks.means]
        last = np.eye(1, size + 1, size)[0]
        return minimize(
            (lambda x: x[-1]) if has_ceiling else lambda x: self._compute_scaled(x)[0],
            np.append(self.start, [0.0] * has_ceiling),
            jac=(lambda x: last) if has_ceiling else lambda x: self._differentiate_scaled(x)[0],
            method="SLSQP",
            bounds=[*((0, top) for top in tops), *[(-math.inf, math.inf)] * has_ceiling],
            constraints=constraints,
            options={"maxiter": iterations, "ftol": least},
        )

    def _hold_mean(self, control: int, size: int) -> dict[str, Any]:
        controls, weights = self.shooter.functions.controls, np.zeros(size)
        weights[control : self.start.size : self.units.shape[1]] = np.sqrt(self.shares)
        low, high = controls.lows[control], controls.highs[control]
        wanted = (self.sticks.means[control] - low) / (high - low)
        return {"type": "eq", "fun": lambda x: weights @ x - wanted, "jac": lambda x: weights}
