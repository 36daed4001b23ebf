"""Leaving out the averages over more exchangeable units than there are.

Such a term has the factor zero. But no fields have its covariances, so it may be slow, or NaN.
"""

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.theory.equations import Equations


class IfPositive(sp.Function):
    """``IfPositive(count, call)`` is zero, with no call made, unless ``count`` is positive."""


def guard_averages(equations: Equations, formula: sp.Expr) -> sp.Expr:
    """Wrap each call whose weight vanishes at the smallest widths."""
    if not (isinstance(equations.declaration, SymmetricProblem) and formula.has(AppliedUndef)):
        return formula
    widths = dict.fromkeys(width for _, width in equations.declaration.sets.widths)

    def guard_call(call: sp.Expr, weight: sp.Expr) -> sp.Expr:
        for width in (width for width in widths if weight.has(*width.free_symbols)):
            most = 1
            while _vanishes_at(weight, width, most + 1):
                most += 1
            if most > 1:
                call = IfPositive(width - most, call)
        return call

    def guard(expr: sp.Expr, weight: sp.Expr) -> sp.Expr:
        if equations.average_of(expr):
            return guard_call(expr, weight)
        if isinstance(expr, IfPositive) or not expr.has(AppliedUndef):
            return expr
        if expr.is_Mul:
            weight = sp.Mul(weight, *(x for x in expr.args if not x.has(AppliedUndef)))
        elif not expr.is_Add:
            weight = sp.S.One
        return expr.func(*(guard(argument, weight) for argument in expr.args))

    return guard(formula, sp.S.One)


def _vanishes_at(weight: sp.Expr, width: sp.Expr, count: int) -> bool:
    """A width may be a formula, such as 2*M."""
    if len(width.free_symbols) != 1 or (slope := width.diff(*width.free_symbols)).free_symbols:
        return False
    (symbol,) = width.free_symbols
    value = (count - width.xreplace({symbol: 0})) / slope
    return bool(weight != 0 and weight.xreplace({symbol: value}) == 0)
