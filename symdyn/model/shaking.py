"""An evaluator whose every operation is a little off, to see what that does to a formula."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from symdyn.model.axes import find_atoms_named
from symdyn.model.evaluate import Environment, Evaluator


@dataclass(frozen=True)
class ShakingEvaluator(Evaluator):
    """Whole numbers that do not depend on what is ``moving`` are spared: they may be indices."""

    tolerance: float = field(kw_only=True)
    moving: frozenset[str] = field(kw_only=True)
    source: np.random.Generator = field(default_factory=partial(np.random.default_rng, 0))

    def evaluate(self, expr: sp.Expr, known: Environment) -> Any:
        value = super().evaluate(expr, known)
        if expr.is_Atom or (not find_atoms_named(expr, self.moving) and np.all(value % 1 == 0)):
            return value
        return self.shake(value)

    def shake(self, value: Any) -> Any:
        shares = self.source.uniform(-0.5, 0.5, np.shape(value))
        return value * (1 + self.tolerance * (shares + np.sign(shares) / 2))
