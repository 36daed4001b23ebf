"""The symbolic comparison of two formulas: what is left once their common terms are gone."""

from collections import defaultdict
from collections.abc import Sequence

import sympy as sp

from symdyn.check.claims import MAX_MONOMIALS, list_monomials
from symdyn.model.limits import count_nodes
from symdyn.theory.equations import Quantity, write_out_definition

_LARGEST = 5000  # nodes of a formula with its definitions written out
_LARGEST_FRACTION = 150  # nodes of a remainder that is put over one denominator


def write_out(formula: sp.Expr, definitions: Sequence[Quantity]) -> sp.Expr | None:
    """None if that would be too long."""
    for definition in reversed(definitions):
        formula = write_out_definition(formula, definition)
        if count_nodes(formula) > _LARGEST:
            return None
    return formula


def cancel_common_terms(
    given: sp.Expr, derived: sp.Expr, tolerance: float
) -> tuple[sp.Expr, sp.Expr]:
    """Both are 0 if the formulas are the same. Numbers within ``tolerance`` count as equal."""
    ours, theirs = _collect_terms(given), _collect_terms(derived)
    for term in ours.keys() & theirs.keys():
        if abs(ours[term] - theirs[term]).evalf() <= tolerance * abs(theirs[term]).evalf():
            del ours[term], theirs[term]
    given, derived = (sp.Add(*(c * term for term, c in side.items())) for side in (ours, theirs))
    if _is_small_fraction(given - derived) and sp.cancel(given - derived) == 0:
        return sp.S.Zero, sp.S.Zero
    return given, derived


def _collect_terms(formula: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """The number before each term. A term that has too many is not multiplied out."""
    numbers: dict[sp.Expr, sp.Expr] = defaultdict(int)
    for summand in sp.Add.make_args(formula):
        is_short = _count_monomials(summand) <= MAX_MONOMIALS
        for term in list_monomials(summand) if is_short else [summand]:
            number, rest = sp.sift(sp.Mul.make_args(term), lambda x: x.is_comparable, binary=True)
            numbers[sp.Mul(*rest)] += sp.Mul(*number)
    return numbers


def _count_monomials(expr: sp.Expr) -> int:
    """At least as many as `list_monomials` gives."""
    if isinstance(expr, sp.Sum):
        return _count_monomials(expr.function)
    if expr.is_Pow and expr.exp.is_Integer:
        return _count_monomials(expr.base) ** abs(int(expr.exp))
    if expr.is_Add or expr.is_Mul:
        counts = [_count_monomials(argument) for argument in expr.args]
        return sum(counts) if expr.is_Add else int(sp.prod(counts))
    return 1


def _is_small_fraction(expr: sp.Expr) -> bool:
    if count_nodes(expr) > _LARGEST_FRACTION or expr.has(sp.Sum, sp.Indexed, sp.Function):
        return False
    powers = expr.atoms(sp.Pow)
    is_rational = all(power.exp.is_Integer for power in powers)
    return is_rational and sp.prod(map(_count_monomials, powers)) <= MAX_MONOMIALS
