"""Named random variables, which are drawn afresh with each input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import sympy as sp

from symdyn.model.axes import Axis, NamedArray, sum_over
from symdyn.model.evaluate import Environment, evaluate
from symdyn.model.functions import Phi, where

OUTCOME = sp.Symbol("outcome", integer=True)
_EARLIER = sp.Symbol("earlier", integer=True)


@dataclass(frozen=True)
class RandomVariable(NamedArray):
    """One variable, or a row of independent ones.

    A uniform one lies between its ``bounds``. A choice has ``count`` outcomes, whose ``value`` and
    ``weight`` are formulas in the index `OUTCOME`.
    """

    name: str
    shape: tuple[sp.Expr, ...]
    law: Literal["normal", "uniform", "choice"]
    bounds: tuple[sp.Expr, ...] = ()
    count: sp.Expr = sp.S.One
    value: sp.Expr = sp.S.Zero
    weight: sp.Expr = sp.S.One

    def find_outcome(self, number: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """A value of a choice, and its probability."""
        place = {OUTCOME: sp.sympify(number)}
        return self.value.xreplace(place), self.weight.xreplace(place)

    def list_outcomes(self) -> list[tuple[sp.Expr, sp.Expr]]:
        """All of them, or none if their number is a parameter."""
        return [self.find_outcome(k) for k in range(self.count if self.count.is_Integer else 0)]

    def transform_normal(self, normal: sp.Expr) -> sp.Expr:
        """The variable as a function of a standard normal one."""
        if self.law == "normal":
            return normal
        share = Phi(normal)
        if self.law == "uniform":
            return self.bounds[0] + (self.bounds[1] - self.bounds[0]) * share
        if self.value != OUTCOME:
            (formula, passed), *others = self.list_outcomes()
            for value, weight in others:
                formula, passed = where(share - passed, value, formula), passed + weight
            return formula
        passed = OUTCOME * self.weight
        if self.weight.has(OUTCOME):
            earlier = where(OUTCOME - _EARLIER, self.find_outcome(_EARLIER)[1], 0)
            passed = sum_over(earlier, [Axis(_EARLIER, self.count)])
        is_reached = where(OUTCOME, where(share - passed, 1, 0), 0)
        return sum_over(is_reached, [Axis(OUTCOME, self.count)])

    def draw(self, normals: np.ndarray, numbers: Environment) -> np.ndarray:
        """Its values where the standard normal variable has these."""
        normal = sp.Dummy()
        values = evaluate(self.transform_normal(normal), {**numbers, normal: normals}, self.name)
        return np.broadcast_to(values, normals.shape)

    def formulas(self) -> Iterator[sp.Expr]:
        yield from self.bounds
        if self.value == OUTCOME:
            yield sum_over(self.weight, [Axis(OUTCOME, self.count)])
        elif self.law == "choice":
            yield from (part for outcome in self.list_outcomes() for part in outcome)
