"""Solving written equations by algebra, one unknown at a time, for the root near a point."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sympy as sp
from sympy.solvers.solvers import unrad

from symdyn.formulas.series.integrals import GaussianMean, TailIntegral
from symdyn.formulas.series.point import TrialPoint
from symdyn.formulas.series.tidy import FormulaTooLong
from symdyn.model.limits import count_nodes

Assignment = dict[sp.Symbol, sp.Expr]

_VANISHING = 0.05  # of the terms of a sum, at the guess
_LONGEST = 1500  # nodes of an equation that is still solved
_MOST_UNDER_ROOTS = 2  # unknowns of an equation that is freed of its roots
_INVERSES = {sp.exp: sp.log, sp.log: sp.exp, sp.asin: sp.sin, sp.atan: sp.tan, sp.tanh: sp.atanh}


def eliminate_by_algebra(
    equations: list[sp.Expr], unknowns: set[sp.Symbol], point: TrialPoint
) -> tuple[Assignment, list[sp.Expr]]:
    """The unknowns that can be solved for, one after another, and the equations that are left."""
    solved: Assignment = {}
    while equations := list(dict.fromkeys(pick_vanishing_factor(x, point) for x in equations)):
        if not all(each.has(*unknowns) for each in equations):
            raise ArithmeticError("an equation holds only at special values of the parameters")
        options = [(each, x) for each in equations for x in each.free_symbols & unknowns]
        options.sort(key=lambda option: _rate_difficulty(option[0], option[1], unknowns, point))
        roots = (
            (x, root)
            for each, x in options
            if each.is_polynomial(x) or _count_unknowns(each, unknowns) <= _MOST_UNDER_ROOTS
            if (root := solve_for(each, x, point)) is not None
        )
        if (step := next(roots, None)) is None:
            break
        values = dict([step])
        solved = {
            x: point.tidier.tidy(root.xreplace(values)) for x, root in solved.items()
        } | values
        changed = (each.xreplace(values) for each in equations)
        equations = [point.tidier.tidy(each) for each in changed if point.evaluate(each)]
    return solved, equations


def _count_unknowns(equation: sp.Expr, unknowns: set[sp.Symbol]) -> int:
    return len(equation.free_symbols & unknowns)


def _rate_difficulty(
    equation: sp.Expr, x: sp.Symbol, unknowns: set[sp.Symbol], point: TrialPoint
) -> tuple[Any, ...]:
    is_linear = equation.is_polynomial(x) and not equation.diff(x).has(x)
    count = _count_unknowns(equation, unknowns)
    return not is_linear and count > 1, count, count_nodes(equation), point.find_float(x)


def pick_vanishing_factor(expr: sp.Expr, point: TrialPoint) -> sp.Expr:
    """The factor that is nearly zero at the point."""

    def measure_share(total: sp.Expr) -> float:
        terms = [point.evaluate(term).value for term in sp.Add.make_args(total)]
        if isinstance(total, GaussianMean | TailIntegral | sp.Function):
            return min(float(abs(terms[0])), 1.0)
        return float(abs(sum(terms)) / (sum(map(abs, terms)) or 1))

    factors = [base for base, power in point.tidier.list_factors(expr)[1].items() if power > 0]
    best = min(factors, key=measure_share, default=sp.S.One)
    if measure_share(best) > _VANISHING:
        raise ArithmeticError("the equations have no root nearby")
    return best


def solve_for(equation: sp.Expr, x: sp.Symbol, point: TrialPoint) -> sp.Expr | None:
    """The root that is nearest to the value of ``x``, if algebra gives it."""
    if count_nodes(equation) > _LONGEST:
        return None
    roots = []
    for root in _list_roots(equation, x, point):
        with suppress(ArithmeticError):
            roots.append((abs(point.evaluate(root).value - point.evaluate(x).value), root))
    miss, root = min(roots, key=lambda pair: pair[0], default=(math.inf, None))
    return point.tidier.tidy(root) if miss <= 0.2 * abs(point.evaluate(x).value) else None


def _list_roots(equation: sp.Expr, x: sp.Symbol, point: TrialPoint) -> Iterator[sp.Expr]:
    holders = {f for term in sp.Add.make_args(equation) for f in sp.Mul.make_args(term) if f.has(x)}
    powers = [holder.as_base_exp() for holder in holders]
    if all(base == x and power.is_Rational for base, power in powers):
        yield from _solve_polynomial(equation, x, [power for _, power in powers], point)
    elif len(holders) == 1 and ((holder := holders.pop()).is_Pow or holder.func in _INVERSES):
        value = -equation.xreplace({holder: 0}) / equation.coeff(holder)
        if holder.is_Pow and not holder.exp.has(x):
            inner = holder.base - value ** (1 / holder.exp)
        else:
            inner = holder.args[0] - _INVERSES.get(holder.func, sp.Id)(value)
        if not holder.is_Pow or not holder.exp.has(x):
            yield from _list_roots(sp.expand_mul(inner), x, point)
    elif all(power.is_Rational and base.is_polynomial(x) for base, power in powers):
        roots = {base for base, power in powers if not power.is_Integer}
        if len(roots) <= 3 and count_nodes(equation) < _LONGEST / 5:
            with suppress(NotImplementedError, ArithmeticError, FormulaTooLong):
                polynomial, change = unrad(equation, x) or (sp.S.One, True)
                if not change:
                    polynomial = pick_vanishing_factor(point.tidier.tidy(polynomial), point)
                    yield from _list_roots(polynomial, x, point) if polynomial != equation else ()


def _solve_polynomial(
    equation: sp.Expr, x: sp.Symbol, powers: list[sp.Rational], point: TrialPoint
) -> Iterator[sp.Expr]:
    """The roots of one that is linear or quadratic in a power of ``x``."""
    unit = sp.gcd(powers) if len(powers) > 1 else powers[0]
    parts = [sp.S.Zero] * 3
    if max(powers) > 2 * unit or min(powers) < 0:
        return
    for term in sp.Add.make_args(equation):
        factor, power = term.as_coeff_exponent(x)
        parts[int(power / unit)] += factor
    c, b, a = parts
    values = [-c / b] if a == 0 else []
    if a != 0:
        is_real = point.evaluate(square := b**2 - 4 * a * c).sign >= 0
        root = sp.sqrt(square) if is_real else sp.I * sp.sqrt(-square)
        values = [(side * root - b) / (2 * a) for side in (1, -1)]
    for value in values:
        yield from [value] if unit == 1 else [value ** (1 / unit), -((-value) ** (1 / unit))]
        if unit.is_even:
            yield -(value ** (1 / unit))
