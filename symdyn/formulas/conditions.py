"""Formulas that hold for a range of the parameters, and the conditions that bound that range.

A derivation runs at a point just beside the user's, where only identities cancel. If the user's
own values lie on the edge of a condition, that is put in as an equality, and it runs again.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.eigenvalues import expand_determinant, find_eigenvalues
from symdyn.formulas.implicit import move_point
from symdyn.formulas.intervals import reduce_to_interval
from symdyn.formulas.roots import make_generic
from symdyn.formulas.series.coefficient import BITS, ROUNDING, Coefficient
from symdyn.formulas.series.integrals import GaussianMean, TailIntegral, list_parts
from symdyn.formulas.series.linear import Matrix, split_blocks
from symdyn.formulas.series.point import WRITING, OutOfWork, TrialPoint, WorkBudget
from symdyn.formulas.series.tidy import FormulaTooLong
from symdyn.formulas.system import Formulas, ScalarSystem
from symdyn.model.limits import count_nodes

T = TypeVar("T")

BESIDE = 5e-5
"""How far, relatively, each parameter is moved."""
_LONGEST_CONDITION = 100
_TYPED = 1e-14  # the error of a value that a user gives


class Coincidence(Exception):
    """The user's values make a formula zero that is not zero nearby."""

    def __init__(self, factor: sp.Expr) -> None:
        self.factor = factor


class Validity(NamedTuple):
    """If not ``is_complete``, further conditions could not be written, but hold nearby."""

    conditions: list[sp.Rel]
    is_complete: bool


def derive_generically(
    system: ScalarSystem,
    derive: Callable[[ScalarSystem, TrialPoint], T],
    work: WorkBudget,
    may_fix_all: bool = True,
) -> T:
    """``derive`` with as many parameters left as symbols as it allows.

    If it fails, it ``may_fix_all`` parameters at their values, and try again.
    """
    beside = BESIDE
    while True:
        values = {
            x: value._to_mpmath(BITS) * (1 + beside * make_generic(40 + k))
            for k, (x, value) in enumerate(sorted(system.parameters.items(), key=str))
        }
        point = TrialPoint(values, set(system.taken), work)
        try:
            try:
                return derive(system, point)
            except (UnsupportedError, ArithmeticError) as failure:
                if not system.parameters or isinstance(failure, OutOfWork):
                    raise
                with suppress(UnsupportedError, ArithmeticError):
                    if not isinstance(failure, FormulaTooLong):
                        state_conditions(system, point)  # which may find the cause
                if not may_fix_all:
                    raise
                fixed = _choose_fallback(system)
        except Coincidence as found:
            fixed = _solve_coincidence(found.factor, system)
            if not fixed and beside == BESIDE:  # an edge lies between the two points
                beside = -BESIDE
                continue
        chosen = (fixed or system.parameters).items()
        system = system.fix_parameters({x: _round_if_long(value) for x, value in chosen})


def _round_if_long(value: sp.Expr) -> sp.Expr:
    """Roots of a long fraction would be slow to simplify, and no easier to read."""
    return sp.Float(value, 60) if value.is_Rational and value.q > 10**4 else value


def _choose_fallback(system: ScalarSystem) -> Formulas:
    """Parameters in exponents and entries of arrays are given up first."""
    parts = list_parts(list(system.rates.values()))
    exponents = sp.Tuple(*{part.exp for part in parts if isinstance(part, sp.Pow | sp.exp)})
    chosen = {
        x: value for x, value in system.parameters.items() if exponents.has(x) or "[" in x.name
    }
    return chosen or system.parameters


def _solve_coincidence(factor: sp.Expr, system: ScalarSystem) -> Formulas:
    if factor == 0:
        return {}
    symbols = [x for x in system.parameters if factor.has(x)]
    if factor.free_symbols <= system.parameters.keys():
        for x in symbols:
            if not (slope := factor.diff(x)).has(x):
                return {x: sp.factor(-factor.xreplace({x: 0}) / slope)}
    return {x: system.parameters[x] for x in symbols} or system.parameters


def move_to_users_values(
    system: ScalarSystem, point: TrialPoint, needed: Iterable[sp.Expr], error: float = ROUNDING
) -> TrialPoint:
    """A point at which the ``needed`` formulas can be evaluated."""
    values = {x: value._to_mpmath(BITS) for x, value in system.parameters.items()}
    return move_point(point, values, error, needed) if values else point


def require_stability(matrix: Matrix, point: TrialPoint) -> bool:
    """Whether all modes decay. How many of them do becomes a condition."""
    is_stable = True
    for block in split_blocks(matrix):
        if len(block) == 2:
            trace, determinant = block[0][0] + block[1][1], expand_determinant(block)
            signs = [point.require_sign(trace), -point.require_sign(determinant)]
        else:
            signs = [point.require_sign(each.value) for each in find_eigenvalues(block, point)]
        is_stable &= max(signs) <= 0
    return is_stable


def write_real_part(coefficient: Coefficient, point: TrialPoint) -> sp.Expr:
    formula = point.write(coefficient)
    return point.tidier.tidy(formula.xreplace({sp.I: 0})) if formula.has(sp.I) else formula


def state_conditions(
    system: ScalarSystem, point: TrialPoint, nonzero: Iterable[sp.Expr] = ()
) -> Validity:
    """What has been assumed at the point. No factor of ``nonzero`` may vanish at the user's."""
    if not system.parameters:
        return Validity([], True)
    factors, seen, is_complete = list[sp.Expr](), set(), True
    with point.work.limit_writing(WRITING):
        for coefficient in point.positives:  # which grows as formulas are written
            if (key := f"{float(coefficient.value.real):.12e}") in seen:
                continue
            seen.add(key)
            try:
                factors += _list_signed_factors(write_real_part(coefficient, point), point)
            except FormulaTooLong:
                is_complete = False
    others = [x for formula in nonzero for x in _list_signed_factors(formula, point)]
    written = (x for root in point.implicit if root.equations for x in root.symbols)
    unwieldy = [x for root in point.implicit if _is_long(root.equations) for x in root.symbols]
    known = {*system.parameters, *point.measured, *written}
    needed = [x for x in (*factors, *others) if x.free_symbols <= known]
    here = move_to_users_values(system, point, needed, _TYPED)
    is_complete &= all(root.equations for root in point.implicit)
    crossed, relations = False, []
    for factor in dict.fromkeys(needed):
        try:
            sign = here.evaluate(factor).sign
        except ArithmeticError:
            sign = 0
        if sign == 0:
            raise Coincidence(factor)
        crossed |= sign < 0 and factor in factors
        if factor in factors and not _is_surely_positive(factor, system, point):
            if not _is_long([factor]) and not factor.has(*unwieldy):
                relations.append(_solve_inequality(factor, system, point))
            else:
                is_complete = False
    if crossed:
        raise Coincidence(sp.S.Zero)
    return Validity(_shorten_conditions(relations, system, point), is_complete)


def _shorten_conditions(
    relations: Sequence[sp.Rel], system: ScalarSystem, point: TrialPoint
) -> list[sp.Rel]:
    """Those with roots and powers of one parameter alone become bounds on it."""
    kept = _drop_implied(relations, system, point)
    for x in sorted(system.parameters.keys() - system.widths, key=str):
        own = [each for each in kept if each.free_symbols == {x} and _is_algebraic(each, x)]
        if any(each.lhs != x for each in own):
            bounds = reduce_to_interval(own, x, float(system.parameters[x]))
            kept = [*(each for each in kept if each not in own), *bounds]
    return kept


def _is_algebraic(relation: sp.Rel, x: sp.Symbol) -> bool:
    has_calls = relation.has(sp.Function, GaussianMean, TailIntegral)
    return not has_calls and bool((relation.lhs - relation.rhs).is_algebraic_expr(x))


def _is_long(formulas: Sequence[sp.Expr] | None) -> bool:
    """An integral counts as one part, since it is shown under a name."""
    if formulas is None:
        return True
    whole = sp.Tuple(*formulas)
    named = {x: sp.Dummy() for x in whole.atoms(GaussianMean, TailIntegral)}
    return count_nodes(whole.xreplace(named)) > _LONGEST_CONDITION


def _list_signed_factors(formula: sp.Expr, point: TrialPoint) -> list[sp.Expr]:
    """The factors that could change sign, each turned so that it is positive."""
    bases = point.tidier.list_factors(formula)[1]
    varying = (x for x in bases if x.free_symbols and not x.is_Symbol and not x.has(sp.I))
    return [
        x for base in varying for x in _square_root_away(base * point.evaluate(base).sign, point)
    ]


def _square_root_away(factor: sp.Expr, point: TrialPoint) -> list[sp.Expr]:
    """a - b is positive where a^2 - b^2 is, if a is a product. That may free them of roots."""
    if factor.is_Add and len(factor.args) == 2:
        b, a = sorted(factor.args, key=point.find_float)
        has_root = any(x.free_symbols and x.exp == sp.S.Half for x in factor.atoms(sp.Pow))
        if has_root and point.find_float(b) < 0 and not a.has(sp.Add):
            squares = point.tidier.tidy(a**2 - b**2)
            if not squares.has(factor):
                return _list_signed_factors(squares, point)
    return [factor]


def _is_surely_positive(expr: sp.Expr, system: ScalarSystem, point: TrialPoint) -> bool:
    """Given that each symbol and each integral keeps its sign."""
    integrals, symbols = expr.atoms(GaussianMean, TailIntegral), list(expr.free_symbols)
    signed = {x: point.evaluate(x).sign * sp.Dummy(positive=True) for x in (*symbols, *integrals)}
    if not symbols:
        return point.evaluate(expr).sign > 0
    if _is_long([expr]):
        return False
    if integrals:
        return bool(expr.xreplace(signed).is_positive)
    if len(symbols) == 1 and expr.is_polynomial(*symbols):
        zeros = np.roots([float(x) for x in sp.Poly(expr, *symbols).all_coeffs()])
        least = 2 if symbols[0] in system.widths and point.find_float(*symbols) > 1.5 else 0
        zeros = zeros[np.abs(zeros.imag) < 1e-7].real * point.evaluate(*symbols).sign
        return point.evaluate(expr).sign > 0 and not (zeros > least * (1 - 1e-9)).any()
    roots = {
        power: sp.Dummy(positive=True)
        for power in expr.atoms(sp.Pow)
        if power.base.is_Add and not power.exp.is_Integer
    }
    collected = sp.collect(expr, sorted(expr.free_symbols, key=str))
    return bool(collected.xreplace(roots).xreplace(signed).is_positive)


def _solve_inequality(factor: sp.Expr, system: ScalarSystem, point: TrialPoint) -> sp.Rel:
    """``factor > 0`` as a bound on one parameter, if it is linear in that."""
    for x in (x for x in system.parameters if factor.has(x)):
        if (slope := factor.diff(x)).has(x):
            continue
        sign = point.evaluate(slope).sign
        if _is_surely_positive(sign * slope, system, point):
            bound = point.tidier.tidy(-factor.xreplace({x: 0}) / slope)
            return (sp.Gt if sign > 0 else sp.Lt)(x, bound, evaluate=False)
    return sp.Gt(factor, 0, evaluate=False)


def _drop_implied(
    relations: Sequence[sp.Rel], system: ScalarSystem, point: TrialPoint
) -> list[sp.Rel]:
    kept = list(dict.fromkeys(relations))
    for strong, weak in itertools.permutations(kept, 2):
        if (strong.func, strong.lhs) == (weak.func, weak.lhs) and {strong, weak} <= set(kept):
            margin = (strong.rhs - weak.rhs) * (1 if strong.func is sp.Gt else -1)
            with suppress(FormulaTooLong):
                if (sign := point.evaluate(margin).sign) >= 0:
                    factors = _list_signed_factors(point.tidier.tidy(margin), point) if sign else []
                    if all(_is_surely_positive(x, system, point) for x in factors):
                        kept.remove(weak)
    return kept
