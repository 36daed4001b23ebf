"""Clipped and normalised rules, written so that nothing is divided by a magnitude.

Multiplied out, g min(1, k/|g|) falls into terms that are singular at g = 0, and that no exact rule
takes. As "k sign(g) if |g| > k else g" it is made of steps and polynomials.
"""

import sympy as sp

from symdyn.model.functions import absolute, sign, where


def cancel_magnitudes(formula: sp.Expr) -> sp.Expr:
    """The same function, except where a magnitude that divides is zero."""
    if not formula.args or not formula.has(absolute):
        return formula
    if isinstance(formula, where):
        test, *cases = formula.args
        return where(_clear_magnitudes(test), *map(cancel_magnitudes, cases))
    if not formula.is_Mul:
        return formula.func(*map(cancel_magnitudes, formula.args))
    for factor in formula.args:
        choice, power = factor.as_base_exp()
        if isinstance(choice, where):
            test, *cases = choice.args
            if any(_list_divisors(case**power) for case in cases if case != 0):
                rest = formula / factor
                return cancel_magnitudes(where(test, *(rest * case**power for case in cases)))
    return _replace_by_signs(sp.Mul(*map(cancel_magnitudes, formula.args)))


def _list_divisors(product: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
    """The magnitudes that divide a product, each with its whole power."""
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(product))
    return [(x, -n) for x, n in powers if isinstance(x, absolute) and n.is_Integer and n < 0]


def _clear_magnitudes(test: sp.Expr) -> sp.Expr:
    """A sum of the same sign, in which no magnitude divides."""
    terms = sp.Add.make_args(test)
    divisors = dict(sorted((x for term in terms for x in _list_divisors(term)), key=lambda x: x[1]))
    common = sp.Mul(*(magnitude**power for magnitude, power in divisors.items()))
    return sp.Add(*(term * common for term in terms))


def _replace_by_signs(product: sp.Expr) -> sp.Expr:
    for magnitude, power in _list_divisors(product):
        (inside,) = magnitude.args
        for base, own in (factor.as_base_exp() for factor in sp.Mul.make_args(product)):
            ratio = base.as_content_primitive()[0] / inside.as_content_primitive()[0]
            multiples = [k for k in (ratio, -ratio) if base == k * inside]
            if multiples and (own - power).is_nonnegative:
                product *= (multiples[0] * magnitude * sign(inside) / base) ** power
                break
    return product
