"""Several conditions on one parameter, as the range around its value in which all of them hold."""

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
import sympy as sp
from scipy.optimize import bisect

from symdyn.core.precision import get_context
from symdyn.formulas.evaluation import make_precise_function

_FACTORS = np.exp(np.sinh(np.linspace(0, 3, 600)))  # up to 2e4, in steps of 0.5% near 1


def reduce_to_interval(relations: Sequence[sp.Rel], x: sp.Symbol, value: float) -> list[sp.Rel]:
    """The nearest bound on either side of ``value``. Each relation is ``>`` or ``<``."""
    margins = [(each.lhs - each.rhs) * (1 if each.func is sp.Gt else -1) for each in relations]
    compute_margins = make_precise_function(margins, [x], {})

    def holds(point: float) -> bool:
        try:
            return min(compute_margins(get_context().mpf(point), np.empty(0))) > 0
        except ZeroDivisionError:
            return False

    solved = [each.rhs for each in relations if each.lhs == x]
    bounds = (_find_bound(holds, value * each, solved) for each in (1 / _FACTORS, _FACTORS))
    return [
        (sp.Lt if bound > value else sp.Gt)(x, bound, evaluate=False)
        for bound in bounds
        if bound is not None
    ]


def _find_bound(
    holds: Callable[[float], bool], points: np.ndarray, solved: list[sp.Expr]
) -> sp.Expr | None:
    """One of the ``solved`` bounds or a simple fraction, if it is that, and otherwise a number."""
    steps = (pair for pair in itertools.pairwise(points) if not holds(pair[1]))
    if (bracket := next(steps, None)) is None:
        return None
    edge = bisect(lambda point: holds(point) - 0.5, *bracket, xtol=1e-300)
    known = itertools.chain(solved, [sp.Rational(Fraction(edge).limit_denominator(100))])
    return next((x for x in known if abs(float(x) / edge - 1) < 1e-7), sp.Float(edge, 7))
