"""A model's dynamics with a user's own formulas in the place of some derived ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdyn.check.claims import Claims
from symdyn.model.declaration import I, J
from symdyn.model.evaluate import evaluate
from symdyn.model.values import Numbers, shape_of
from symdyn.networks.reduction import as_solved
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Quantity


def value_of(quantity: Quantity, numbers: Numbers) -> Any:
    shape = shape_of(quantity.shape, numbers)
    indices = dict(zip((I, J), np.indices(shape, sparse=True), strict=False))
    return np.broadcast_to(evaluate(quantity.formula, {**numbers, **indices}, quantity.name), shape)


def environment(
    dynamics: Dynamics, t: float, y: np.ndarray, definitions: Iterable[Quantity]
) -> Numbers:
    """A number or an array for every name that a formula may use."""
    numbers = as_solved(dynamics.instance).numbers | dynamics.named(y) | {"t": t}
    for definition in definitions:
        numbers[definition.name] = value_of(definition, numbers)
    return numbers


@dataclass(frozen=True, eq=False)
class Substitute(Dynamics):
    claims: Claims

    def rhs(self, t: float, y: np.ndarray) -> np.ndarray:
        return self._replaced(super().rhs(t, y), self.positions, t, y)

    def observables(self, t: float, y: np.ndarray) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.module.OBSERVABLES)}
        return self._replaced(super().observables(t, y), places, t, y)

    def _replaced(
        self, values: np.ndarray, places: dict[str, Any], t: float, y: np.ndarray
    ) -> np.ndarray:
        numbers = environment(self, t, y, self.claims.definitions)
        for quantity in (each for each in self.claims.quantities if each.name in places):
            values[places[quantity.name]] = value_of(quantity, numbers)
        return values
