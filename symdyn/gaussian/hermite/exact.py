"""Exact Hermite coefficients, read off the smoothed function G(mu) = E f(z + mu).

The k-th derivative of G at 0 is sqrt(k!) f_k. So one Gaussian average gives every coefficient,
and the general term too if some derivative of G is a sum of polynomials times exponentials.
"""

from collections.abc import Iterator

import sympy as sp

from symdyn.gaussian.hermite.panels import Z
from symdyn.gaussian.methods import derive_expectation
from symdyn.gaussian.piecewise import bound_degree

K = sp.Symbol("k", integer=True, nonnegative=True)
_MU = sp.Symbol("mu")
_MOST_SPECIAL = 12  # coefficients that may come before the general term holds


def _list_derivatives(formula: sp.Expr) -> Iterator[sp.Expr]:
    current = derive_expectation(formula, [Z], [_MU], sp.eye(1))
    while True:
        current = sp.expand(current, power_exp=False)
        yield current
        current = current.diff(_MU)


def _compute_coefficient(derivative: sp.Expr, k: int) -> sp.Expr:
    return sp.factor_terms(sp.expand(derivative.xreplace({_MU: 0}) / sp.sqrt(sp.factorial(k))))


def compute_exact_coefficients(formula: sp.Expr, count: int) -> list[sp.Expr]:
    """Raises `UnsupportedError` where no rule gives the average."""
    return [
        _compute_coefficient(d, k)
        for k, d in zip(range(count), _list_derivatives(formula), strict=False)
    ]


def find_general_term(formula: sp.Expr) -> tuple[int, sp.Expr] | None:
    """The first degree from which one formula in `K` gives the coefficients, and that formula."""
    for order, derivative in zip(range(_MOST_SPECIAL), _list_derivatives(formula), strict=False):
        terms = [
            _find_taylor_term(term, K - order) for term in sp.Add.make_args(derivative) if term != 0
        ]
        if None not in terms:
            known = [term for term in terms if term]
            first = order + max((power for power, _ in known), default=0)
            total = sp.Add(*(value for _, value in known))
            return first, sp.factor_terms(total) / sp.sqrt(sp.factorial(K))
    return None


def _find_taylor_term(term: sp.Expr, n: sp.Expr) -> tuple[int, sp.Expr] | None:
    """For c mu^p g(mu): p, and the n-th derivative at 0, valid from n = p on."""
    constant, moving = term.as_independent(_MU, as_Add=False)
    power = int(moving.as_powers_dict().get(_MU, 0))
    shape, left = sp.powsimp(moving / _MU**power), n - power
    if not isinstance(shape, sp.exp) or bound_degree(shape.args[0], [_MU]) not in (1, 2):
        return None
    c, b, a = (sp.expand(shape.args[0]).coeff(_MU, j) for j in range(3))
    width = sp.sqrt(-2 * a)
    if a == 0:
        value = b**left
    elif not width.is_positive:
        return None
    elif b == 0:  # the value of He at 0
        value = width**left * sp.cos(sp.pi * left / 2) * sp.factorial2(left - 1)
    else:  # the generating function of He
        value = width**left * sp.hermite_prob(left, b / width)
    return power, constant * sp.exp(c) * sp.ff(n, power) * value
