"""A network's first time scale, on which the readout moves and the overlaps stand still.

The residual's Hermite coefficients then decay linearly, each coupled to all others through the
moments of the overlaps. So a degree can be learnt at once, with no help from the lower ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.core.roots import find_root
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import TIME
from symdyn.networks.units import Units

DEGREES = 64
"""How many degrees are followed. Higher ones matter only for overlaps that are all but 1."""
RESOLVED = 1e-10
"""A mode with less than this share of the strongest one's singular value does not decay."""
AGREEMENT = 0.05
"""The motion of the overlaps may change a time by this share, if that time is to be reported."""
LARGEST_MOTION = 0.1
"""Overlaps that move further than this do not stand still."""
SAMPLES = 400


def describe_readout_obstacle(units: Units) -> str | None:
    """Why the readout is not one that follows the residual alone, linearly and at a fixed rate."""
    network = units.network
    updates, moving = network.problem.step.updates, units.start.keys()
    if find_atoms_named(network.penalty, moving) or any(u.decay != 0 for u in updates[1:]):
        return "a penalty or a weight decay holds the weights back"
    weights = sp.Tuple(network.readout, network.offset)
    rates = sp.Tuple(network.curvature, *(update.rate for update in updates))
    if weights.has(TIME) or rates.has(TIME) or find_atoms_named(rates, moving):
        return "the training changes with time"
    slopes = (each.diff(update.layer.unit()) for each in weights for update in updates[1:])
    if find_atoms_named(sp.Tuple(*slopes), moving):
        return "the output is not linear in the trained scalars"
    if not units.mobility:
        return "the readout is not trained"
    return None


@dataclass(frozen=True)
class _ReadoutFlow:
    """The flow of the residual from the model's first readout, with these ``overlaps`` held."""

    units: Units
    overlaps: np.ndarray
    degrees: np.ndarray

    @cached_property
    def _features(self) -> np.ndarray:
        """Each unit's (row) Hermite coefficients along the target."""
        return self.units.sigma.first(len(self.degrees)) * self.overlaps[:, None] ** self.degrees

    def _measure_mobilities(self, formula: sp.Expr, per_unit: bool) -> np.ndarray:
        updates = self.units.network.problem.step.updates[1:]
        parts = (
            update.rate * formula.diff(update.layer.unit()) ** 2
            for update in updates
            if bool(update.layer.shape) == per_unit
        )
        return 2 * self.units.scale * self.units.each(sp.Add(*parts))

    @cached_property
    def _mobilities(self) -> np.ndarray:
        return self._measure_mobilities(self.units.network.readout, True)

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rates of decay, and the direction (row) of each."""
        bias = np.sqrt(self._measure_mobilities(self.units.network.offset, False)[0])
        rows = np.sqrt(self.units.shares * self._mobilities)[:, None] * self._features
        rows = np.vstack([rows, bias * (self.degrees == 0)])
        _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
        kept = sizes > RESOLVED * sizes[0]
        return sizes[kept] ** 2, directions[kept]

    @cached_property
    def start(self) -> np.ndarray:
        state = self.units.start | {self.units.network.alignment.name: self.overlaps}
        return self.units.residuals(self.degrees, 0.0, **state)

    def compute_residuals(self, times: np.ndarray) -> np.ndarray:
        """Time first."""
        rates, directions = self._modes
        fitted = -np.expm1(-np.multiply.outer(times, rates)) * (directions @ self.start)
        return self.start - fitted @ directions

    def find_drop(self, degree: int, level: float) -> float | None:
        """When the square of a degree's residual first falls to ``level``, if it does."""
        rates, _ = self._modes
        if not len(rates) or self.start[degree] ** 2 <= level:
            return None
        times = np.append(0, np.geomspace(1e-3 / rates[0], 40 / rates[-1], 5 * SAMPLES))

        def excess(time: np.ndarray | float) -> np.ndarray:
            residual = self.compute_residuals(np.asarray(time))[..., degree]
            return residual * np.sign(self.start[degree]) - np.sqrt(level)

        below = np.flatnonzero(excess(times) <= 0)
        if not len(below):
            return None
        return find_root(lambda t: float(excess(t)), times[below[0] - 1], times[below[0]])

    def estimate_motion(self, until: float) -> np.ndarray:
        """How far this flow would have pushed each overlap by ``until``."""
        units, (rates, directions) = self.units, self._modes
        times = np.append(0, np.geomspace(1e-3 * min(until, 1 / rates[0]), until, SAMPLES))
        # What does not decay is orthogonal to every unit's features, and moves no weight.
        spent = -np.expm1(-np.multiply.outer(times, rates)) / rates * (directions @ self.start)
        weights = units.each(units.network.readout) + self._mobilities * (
            spent @ (directions @ self._features.T)
        )
        powers = self.overlaps[:, None] ** np.maximum(self.degrees - 1, 0)
        slopes = self.degrees * units.sigma.first(len(self.degrees)) * powers
        push = np.trapezoid(weights * (self.compute_residuals(times) @ slopes.T), times, axis=0)
        rate = units.each(units.network.layer_update.rate)
        return 2 * units.scale * rate * (1 - self.overlaps**2) * push


def predict_readout_times(units: Units, degrees: Iterable[int]) -> dict[int, float]:
    """The half-drop time of each of ``degrees`` that the readout learns before the overlaps move.

    A time is given only if it is much the same with the overlaps where it would have left them.
    """
    if not units.network.problem.mean_field or describe_readout_obstacle(units):
        return {}
    followed = np.arange(max(DEGREES, units.last_degree + 1))
    flow = _ReadoutFlow(units, units.start[units.network.alignment.name], followed)
    times = {}
    for degree in degrees:
        level = flow.start[degree] ** 2 / 2
        if (time := flow.find_drop(degree, level)) is None:
            continue
        motion = flow.estimate_motion(time)
        if np.abs(motion).max() > LARGEST_MOTION:
            continue
        again = _ReadoutFlow(units, flow.overlaps + motion, followed).find_drop(degree, level)
        if again is not None and abs(again / time - 1) < AGREEMENT:
            times[degree] = time
    return times
