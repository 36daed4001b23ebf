"""The units of a two-layer network with numbers: their weights, and what they have learnt."""

from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError, quote
from symdyn.gaussian.hermite.panels import Z, has_jump
from symdyn.gaussian.hermite.series import Series, compute_series
from symdyn.gaussian.piecewise import bound_degree
from symdyn.model.axes import I
from symdyn.model.evaluate import evaluate
from symdyn.model.instance import Instance
from symdyn.networks.hermite_form import list_state
from symdyn.networks.structure import Network, recognise_network

WIDE = 10.0
"""Mean field describes a network whose `width_ratio` is at least this."""
_LISTED = 8  # degrees of a target that has no last one


class Units:
    def __init__(self, instance: Instance) -> None:
        self.instance, self.network = instance, recognise_network(instance)
        self.sigma, self.phi = map(compute_series, self.network.functions(instance))
        (self.count,) = instance.shape(self.network.layer)
        self.start = {
            v.name: instance.grid(v.start, instance.shape(v), v.name)
            for v in list_state(self.network)
        }
        mass = self.network.problem.particle_weight
        self.shares = np.ones(self.count) if mass is None else self.count * self.each(mass)

    def each(self, formula: sp.Expr, t: float = 0.0, **state: np.ndarray) -> np.ndarray:
        """A formula for unit `I`, at every unit; in the given state, or else at the start."""
        numbers: dict[Any, Any] = self.instance.numbers | (state or self.start)
        numbers |= {"t": t, I: np.arange(self.count)}
        return np.broadcast_to(evaluate(formula, numbers, "a unit"), (self.count,))

    def residuals(self, degrees: np.ndarray, t: float = 0.0, **state: np.ndarray) -> np.ndarray:
        """The residual's Hermite coefficients along the target's direction."""
        network, count = self.network, degrees.max() + 1
        overlaps = (state or self.start)[network.alignment.name]
        moments = overlaps ** degrees[:, None] @ (
            self.shares * self.each(network.readout, t, **state)
        )
        offset = np.where(degrees == 0, self.each(network.offset, t, **state)[0], 0.0)
        return self.phi.first(count)[degrees] - self.sigma.first(count)[degrees] * moments + offset

    @cached_property
    def has_bias(self) -> bool:
        return any(self.network.offset.has(each.unit()) for each in self.network.problem.scalars)

    @cached_property
    def scale(self) -> float:
        """The loss over the sum of the residual's squared coefficients."""
        return float(self.each(self.network.curvature)[0]) / 2

    @cached_property
    def last_degree(self) -> int:
        """The target's degree if it is a polynomial, and otherwise a few."""
        present = np.flatnonzero(self.phi.coefficients)
        if bound_degree(self.network.target, [Z]) is not None:
            return int(present.max(initial=1))
        return max(_LISTED, int(present[present > 0][:1].sum()))

    @cached_property
    def mobility(self) -> float:
        """How fast a unit's weight in the prediction moves under a unit force."""
        parts = (
            update.rate * self.network.readout.diff(update.layer.unit()) ** 2
            for update in self.network.problem.step.updates[1:]
            if update.layer.shape
        )
        return float(np.mean(self.each(sp.Add(*parts))))

    @cached_property
    def width_ratio(self) -> float:
        """Linearised at s = 0, degree 1 drives a unit's overlap and weight apart; its own output,
        which mean field leaves out, damps the weight in proportion to the activation's variance.
        """
        rate = float(self.each(self.network.layer_update.rate)[0])
        drive = abs(self.sigma.first(2)[1] * self.phi.first(2)[1])
        damping = self.sigma.past(1)[0] * np.sqrt(self.mobility)
        return float(drive * np.sqrt(rate) / damping) if damping else np.inf

    def narrowness(self) -> str | None:
        """Why mean field does not describe a network with these units, if it does not."""
        if not 0 < self.width_ratio < WIDE or np.ptp(self.shares) > 1e-9:
            return None
        small = self.network.problem.small or "eps"
        return (
            f"Mean field describes a wide network, not one of these {self.count} units: "
            f"{self.network.width} sqrt({small}) is not large. The overlaps' growth rate is "
            f"{self.width_ratio:.3g} times the damping from finite width, and should be {WIDE:g} "
            f"times or more, which takes about {self.count * WIDE / self.width_ratio:.3g} units."
        )


def expand_functions(network: Network, instance: Instance) -> tuple[Series, Series]:
    """The series of the activation, which must be continuous, and of the target."""
    activation, target = network.functions(instance)
    found = compute_series(activation), compute_series(target)
    if has_jump(activation):
        raise UnsupportedError(
            f"the activation {quote(activation)} jumps, so training does not follow the gradient "
            "of its kernels; use a continuous one, or solve the exact system"
        )
    return found
