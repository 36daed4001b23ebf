"""Reading the factors of a product, whatever their scaling and sign."""

from collections.abc import Callable
from functools import lru_cache

import sympy as sp

from symdyn.model.limits import bound_term_count

LARGE_EXPONENT = 5
"""Below this, neither a power nor its square overflows for a base within 1e±30."""

_MOST_TERMS = 50  # of an exponent that is multiplied out to see what cancels


def map_arguments(expr: sp.Expr, rewrite: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """``expr`` with ``rewrite`` applied to the formulas directly inside it."""
    if isinstance(expr, sp.Sum):
        term = rewrite(expr.function)
        return expr if term == expr.function else sp.Sum(term, *expr.limits)
    if not (expr.is_Add or expr.is_Mul or expr.is_Pow or isinstance(expr, sp.Function)):
        return expr
    arguments = tuple(map(rewrite, expr.args))
    return expr if arguments == expr.args else expr.func(*arguments)


@lru_cache(maxsize=20_000)
def split_number(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A number and the rest of a product. The rest is the same for all multiples of ``expr``."""
    number, rest = sp.S.One, []
    for factor in sp.Mul.make_args(expr):
        base, exponent = factor.args if factor.is_Pow else (factor, sp.S.One)
        if factor.is_number:
            number *= factor
        elif base.is_Add and exponent.is_Rational:
            lead = min(base.args, key=_order_terms)
            content = split_number(lead)[0]
            content = content if exponent.is_Integer else abs(content)
            number *= content**exponent
            rest.append(sp.Add(*(term / content for term in base.args)) ** exponent)
        else:
            rest.append(factor)
    return number, sp.Mul(*rest)


def _order_terms(term: sp.Expr) -> tuple[object, ...]:
    return term.is_number, sp.default_sort_key(split_number(term)[1])


def find_ratio(left: sp.Expr, right: sp.Expr) -> sp.Expr | None:
    """left/right, if that is plainly a number."""
    (a, first), (b, second) = split_number(left), split_number(right)
    return a / b if first == second and b != 0 else None


def add_exponents(*exponents: sp.Expr) -> sp.Expr:
    """Their sum, with what cancels taken out exactly, since large terms would leave rounding."""
    total = sp.Add(*exponents)
    terms = sp.Add.make_args(total)
    if len(terms) == 1:
        return total
    candidates = [total, sp.Add(*(sp.Mul(*split_number(term)) for term in terms))]
    if bound_term_count(total) <= _MOST_TERMS and not total.has(sp.Sum):
        candidates.append(sp.expand_mul(sp.expand_multinomial(total)))
    return min(candidates, key=lambda candidate: sp.count_ops(candidate))


def find_exponent(factor: sp.Expr) -> sp.Expr | None:
    """x, if ``factor`` is exp(x), or a positive number to a power that is no number."""
    if factor.is_number:
        return None
    if isinstance(factor, sp.exp):
        return factor.args[0]
    if factor.is_Pow and factor.base.is_number and factor.base.is_positive:
        return factor.exp * sp.log(factor.base)
    return None


def split_exponential(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """c and x such that ``term`` is c exp(x)."""
    exponents = {factor: find_exponent(factor) for factor in sp.Mul.make_args(term)}
    rest = (factor for factor, exponent in exponents.items() if exponent is None)
    return sp.Mul(*rest), sp.Add(*(x for x in exponents.values() if x is not None))


def is_large_power(expr: sp.Expr) -> bool:
    if not expr.is_Pow or expr.is_number:
        return False
    return not expr.exp.is_number or bool(abs(expr.exp) >= LARGE_EXPONENT)
