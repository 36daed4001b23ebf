"""Checking a closed form by putting it into the equations that it claims to solve."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Literal

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.closed_form.divided import E, Eigenvalue, Modes, expand_partial_fractions
from symdyn.closed_form.inversion import multiply_modes, sum_by_key
from symdyn.closed_form.lifting import choose_by_key
from symdyn.core.errors import RunError
from symdyn.model.functions import where
from symdyn.model.limits import count_leaves

DIGITS = 40
MAX_ABBREVIATIONS = 120
MAX_SIZE = 3_000
"""Past these, exact algebra is given up."""
_MOMENTS = (sp.Rational(3, 7), sp.Rational(47, 11))

Formulas = Mapping[sp.Symbol, sp.Expr]


def list_unknowns(formulas: Iterable[sp.Expr]) -> set[sp.Expr]:
    """The symbols and array entries in ``formulas``."""
    atoms = {atom for formula in formulas for atom in formula.free_symbols}
    return atoms - {atom.base.label for atom in atoms if isinstance(atom, sp.Indexed)}


def prove_zero(
    gaps: Mapping[str, sp.Expr], time: sp.Symbol, names: Abbreviations
) -> Literal["exact", "numerical"]:
    """Show that each gap vanishes at all times. Its key says what it would mean if it did not."""
    definitions = names.list_needed(gaps.values())
    check_numerically(gaps, time, names)
    if len(definitions) > MAX_ABBREVIATIONS or any(f.has(Eigenvalue) for f in definitions.values()):
        return "numerical"
    coefficients = (c for gap in gaps.values() for c in _sort_by_mode(gap, time, names).values())
    return "exact" if all(_cancels(c, definitions) for c in coefficients) else "numerical"


def check_numerically(gaps: Mapping[str, sp.Expr], time: sp.Symbol, names: Abbreviations) -> None:
    """A gap is zero if it shrinks with the working precision, whatever the size of its terms."""
    definitions = names.list_needed(gaps.values())
    formulas = [*gaps.values(), *definitions.values()]
    calls = {call for formula in formulas for call in formula.atoms(AppliedUndef)}
    point = {
        atom: sp.Rational(200 + names.fingerprint(atom) % 701, 1009)
        for atom in (list_unknowns(formulas) | calls) - {time, *definitions}
    }
    coarse, fine = (names.at(gaps.values(), point, n) for n in (DIGITS, 2 * DIGITS + 20))
    for failure, gap in gaps.items():
        for moment in _MOMENTS if gap.has(time) else _MOMENTS[:1]:
            rough, close = (
                abs(gap.xreplace(known | {time: moment.evalf(n)}).evalf(n))
                for known, n in ((coarse, DIGITS), (fine, 2 * DIGITS + 20))
            )
            if not (close.is_finite and rough.is_finite and close * 10**DIGITS <= rough + 1e-20):
                raise RunError(f"the closed form is wrong: {failure}")


def _sort_by_mode(expr: sp.Expr, time: sp.Symbol, names: Abbreviations) -> Modes:
    """``expr`` sorted by its functions of time, which are independent for generic rates."""
    if not expr.has(time):
        return {(sp.S.Zero, 0): expr}
    if expr == time:
        return {(sp.S.Zero, 1): sp.S.One}
    if isinstance(expr, E):
        return expand_partial_fractions([names.spell_rate(rate) for rate in expr.args[1:]])
    if expr.is_Add:
        return sum_by_key(
            item for term in expr.args for item in _sort_by_mode(term, time, names).items()
        )
    if isinstance(expr, where):
        above, below = (_sort_by_mode(branch, time, names) for branch in expr.args[1:])
        return choose_by_key(expr.kink, above, below)
    base, exponent = expr.as_base_exp()
    if expr.is_Mul or (exponent.is_Integer and exponent > 1):
        factors = expr.args if expr.is_Mul else [base] * exponent
        parts = (_sort_by_mode(factor, time, names) for factor in factors)
        return reduce(lambda left, right: multiply_modes(left, right, names), parts)
    if exponent.has(time):
        return {(names.spell_rate(-sp.log(base) * exponent.diff(time)), 0): expr.subs(time, 0)}
    return _sort_by_mode(expr.rewrite(sp.exp), time, names)


def _cancels(expr: sp.Expr, definitions: Formulas) -> bool:
    """Whether ``expr`` expands to zero, opening no more abbreviations than it takes."""
    pending = dict(definitions)
    while count_leaves(expr, MAX_SIZE) <= MAX_SIZE:
        expr = sp.expand(sp.together(expr).as_numer_denom()[0])
        inside = expr.free_symbols
        opened = [symbol for symbol in pending if symbol in inside]
        if not opened:
            return expr == 0 or sp.expand(expr.rewrite(sp.exp)) == 0
        expr = expr.xreplace({opened[-1]: pending.pop(opened[-1])})
    return False
