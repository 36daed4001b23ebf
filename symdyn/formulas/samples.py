"""A numerical solution at some values of its variable, and quantities read off it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.precision import get_context
from symdyn.formulas.evaluation import Function, make_precise_function
from symdyn.formulas.system import Formulas
from symdyn.formulas.trend import PathReading


@dataclass(frozen=True)
class SampledSolution:
    """The ``unknowns`` at some values of a ``variable``: the time, or a small parameter."""

    variable: sp.Symbol
    unknowns: tuple[sp.Symbol, ...]
    moments: list[Any] = field(default_factory=list)
    states: list[np.ndarray] = field(default_factory=list)
    errors: list[np.ndarray] = field(default_factory=list)

    def read_formula(self, formula: sp.Expr, values: Formulas) -> PathReading:
        if formula in self.unknowns:
            column = self.unknowns.index(formula)
            return PathReading(np.array(self.states)[:, column], np.array(self.errors)[:, column])
        function = make_precise_function([formula], [self.variable, *self.unknowns], values)
        pairs = [self.read_sample(function, k) for k in range(len(self.moments))]
        return PathReading(np.array([x for x, _ in pairs]), np.array([error for _, error in pairs]))

    def read_sample(self, function: Function, k: int, rounding: float = 0.0) -> tuple[Any, float]:
        """A function's value, and how far the errors of the unknowns move it."""
        moment, y, errors = self.moments[k], self.states[k], self.errors[k]
        try:
            (value,) = function(moment, y)
            # In both senses, since one may be out of bounds, and in two unrelated directions.
            uneven = errors * np.cos(np.arange(len(y)) * 2.4)
            moved = [function(moment, y + step)[0] - value for step in (errors, -errors, uneven)]
        except ArithmeticError:
            return get_context().nan, math.inf
        return value, float(sum(map(abs, moved)) + 1e-50 * abs(value)) + rounding
