"""A scalar system's formulas as functions of its unknowns, with many digits where that can be."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.precision import get_context
from symdyn.formulas.series.integrals import GaussianMean, list_parts
from symdyn.formulas.system import Formulas, ScalarSystem
from symdyn.gaussian.orthants import Orthant
from symdyn.model.declaration import TIME
from symdyn.model.functions import FUNCTIONS
from symdyn.solve.dynamics import Dynamics

Function = Callable[[Any, np.ndarray], np.ndarray]
"""Of the time and the unknowns. All numbers are mpmath's."""


def is_elementary(formulas: Sequence[sp.Expr]) -> bool:
    """Whether they can be evaluated to many digits at a moderate cost."""
    return not any(isinstance(part, GaussianMean | Orthant) for part in list_parts(formulas))


def make_precise_function(
    formulas: Sequence[sp.Expr], arguments: Sequence[sp.Symbol], values: Formulas
) -> Function:
    """A function of the first of the ``arguments``, and of the others as an array.

    Just outside a function's domain, where rounding may lead, its real part is taken.
    """
    mp, constants = get_context(), set[int]()
    places = {symbol: k for k, symbol in enumerate(arguments)}
    known, steps = [mp.zero] * len(arguments), []
    for part in list_parts(formulas):
        if part in places:
            continue
        places[part], inputs = len(known), [places[argument] for argument in part.args]
        if not constants.issuperset(inputs):
            steps.append((len(known), _choose_operation(part), inputs))
            known.append(mp.zero)
            continue
        constants.add(len(known))
        if part.is_Atom:
            known.append(mp.convert(values.get(part, part)._to_mpmath(mp.prec)))
        else:
            known.append(_choose_operation(part)([known[k] for k in inputs]))
    results = [places[formula] for formula in formulas]

    def call(first: Any, others: np.ndarray) -> np.ndarray:
        numbers = [first, *others, *known[len(arguments) :]]
        for place, operation, parts in steps:
            numbers[place] = operation([numbers[k] for k in parts])
        return np.array([numbers[k] for k in results], object)

    return call


def _choose_operation(node: sp.Basic) -> Callable[[list[Any]], Any]:
    mp = get_context()
    if node.is_Add:
        return mp.fsum
    if node.is_Mul:
        return partial(reduce, operator.mul)
    if node.is_Pow and node.exp.is_Integer:
        power = int(node.exp)
        return lambda x: x[0] ** power
    if node.is_Pow and abs(node.exp) == sp.S.Half:
        return (
            (lambda x: mp.sqrt(x[0]).real) if node.exp > 0 else lambda x: (1 / mp.sqrt(x[0])).real
        )
    if node.is_Pow:
        return lambda x: (x[0] ** x[1]).real
    function = FUNCTIONS[type(node).__name__].mpmath
    return lambda x: mp.convert(function(*x)).real


class CompiledRoute:
    """The same functions through the model's own compiled code, with a float's digits."""

    def __init__(
        self, system: ScalarSystem, places: dict[sp.Symbol, int], dynamics: Dynamics
    ) -> None:
        """``system`` must have all its unknowns, and only those of a change of the model's own."""
        self.dynamics, self.unknowns = dynamics, list(system.rates)
        states = sorted(places, key=places.__getitem__)
        formulas = [system.definitions.get(y, y) for y in self.unknowns]
        slopes = [formula.diff(x) for formula in formulas for x in states]
        own, flat = [TIME, *self.unknowns], [TIME, *states]
        values = system.parameters
        self._to_flat = make_precise_function([system.states[x] for x in states], own, values)
        self._from_flat = make_precise_function(formulas, flat, values)
        self._slopes = make_precise_function(slopes, flat, values)

    def read_unknowns(self, flat: np.ndarray) -> np.ndarray:
        return self._from_flat(0, flat + get_context().zero)

    def write_flat(self, y: np.ndarray) -> np.ndarray:
        return self._to_flat(0, y).astype(float)

    def compute_rates(self, t: Any, y: np.ndarray) -> np.ndarray:
        flat = self._to_flat(0, y)
        slopes = self._slopes(0, flat).reshape(len(y), -1)
        return slopes @ self.dynamics.rhs(float(t), flat.astype(float))

    def bind_observable(self, name: str) -> Function:
        column, zero = self.dynamics.observable_names.index(name), get_context().zero
        return lambda t, y: self.dynamics.observables(float(t), self.write_flat(y))[[column]] + zero
