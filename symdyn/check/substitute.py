"""A model's dynamics with a user's own formulas in the place of some derived ones."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symdyn.check.claims import Claims
from symdyn.model.values import Numbers, evaluate_entries, resolve_shape
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.formulation import Formulation
from symdyn.theory.code.loading import Compiled
from symdyn.theory.equations import Quantity


def evaluate_quantity(quantity: Quantity, numbers: Numbers) -> Any:
    shape = resolve_shape(quantity.shape, numbers)
    return evaluate_entries(quantity.formula, shape, numbers, quantity.name)


def build_environment(
    dynamics: Dynamics,
    t: float,
    y: np.ndarray,
    definitions: Iterable[Quantity],
) -> Numbers:
    """A number or an array for every name that a formula may use."""
    numbers = dynamics.formulation.numbers | dynamics.split_state(y) | {"t": t}
    for definition in definitions:
        numbers[definition.name] = evaluate_quantity(definition, numbers)
    return numbers


def substitute_claims(dynamics: Dynamics, claims: Claims) -> Dynamics:
    """The derived Jacobian, closed form and reduction hold no longer, and are left out."""

    def replace_values(function: Compiled, places: Mapping[str, Any]) -> Compiled:
        def compute(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
            values, numbers = (
                function(t, y, p),
                build_environment(dynamics, t, y, claims.definitions),
            )
            for quantity in claims.quantities:
                if quantity.name in places:
                    values[places[quantity.name]] = evaluate_quantity(quantity, numbers)
            return values

        return compute

    own, columns = (
        dynamics.formulation,
        {name: k for k, name in enumerate(dynamics.observable_names)},
    )
    code = replace(
        dynamics.code,
        rhs=replace_values(dynamics.code.rhs, dynamics.positions),
        observables=replace_values(dynamics.code.observables, columns),
        jacobian=None,
        has_quick_jacobian=False,
        closed_form=None,
    )
    return replace(
        dynamics, formulation=Formulation(own.instance, own.signature, own.numbers), code=code
    )
