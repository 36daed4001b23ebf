"""The series of a formula, from those of its symbols. There is one rule for each kind of node."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.series.averages import expand_average
from symdyn.formulas.series.coefficient import Coefficient, as_coefficient
from symdyn.formulas.series.integrals import GaussianMean
from symdyn.formulas.series.point import choose_branch
from symdyn.formulas.series.series import CONSTANT, CutSeries, Order, SeriesAlgebra, TooFewTerms
from symdyn.formulas.series.tidy import list_symbols
from symdyn.gaussian.orthants import Orthant, list_pairs, make_orthant
from symdyn.model.functions import (
    Kinked,
    Phi,
    erfc,
    expm1,
    log1p,
    sigmoid,
    softplus,
)

LOGARITHMIC = 1000
"""If X is log(t), then t counts as this power of X, which outranks all others that are met."""

_SLOTS = tuple(sp.Dummy() for _ in range(10))
_X = _SLOTS[0]
_OTHER_SPELLINGS = {log1p: sp.log(1 + _X), expm1: sp.exp(_X) - 1, Phi: Phi.standard(_X)}
_WHEN_LARGE = {
    sp.erf: (1 - erfc(_X), erfc(-_X) - 1),
    erfc: (erfc(_X), 2 - erfc(-_X)),
    sigmoid: (1 / (1 + sp.exp(-_X)), sp.exp(_X) / (1 + sp.exp(_X))),
    softplus: (_X + sp.log(1 + sp.exp(-_X)), sp.log(1 + sp.exp(_X))),
    sp.tanh: (2 * sigmoid(2 * _X) - 1,) * 2,
    sp.sech: (2 * sp.exp(-_X) * sigmoid(2 * _X), 2 * sp.exp(_X) * sigmoid(-2 * _X)),
    sp.cosh: (sp.cosh(_X).rewrite(sp.exp),) * 2,
    sp.sinh: (sp.sinh(_X).rewrite(sp.exp),) * 2,
    sp.atan: (sp.pi / 2 - sp.atan(1 / _X), -sp.pi / 2 - sp.atan(1 / _X)),
    sp.asinh: (sp.log(_X + sp.sqrt(_X**2 + 1)), -sp.log(sp.sqrt(_X**2 + 1) - _X)),
}
"""Spellings for an argument that tends to plus infinity, and to minus infinity."""
_BRANCHING = (sp.asin, sp.acos, sp.acosh)  # at 1 and -1


class Remainder(sp.Function):
    """``Remainder(x, p)`` stands for terms that are not known, and no larger than x^p."""


@lru_cache(maxsize=1024)
def _take_derivative(function: Any, order: int) -> sp.Expr:
    return sp.expand(_take_derivative(function, order - 1).diff(_X)) if order else function(_X)


class SeriesExpander:
    """Symbols without a series among the ``values`` are constants of the algebra's point."""

    def __init__(self, algebra: SeriesAlgebra, values: Mapping[sp.Symbol, CutSeries]) -> None:
        self.algebra, self.point = algebra, algebra.point
        self.moving = frozenset(values)
        self._known: dict[sp.Basic, CutSeries] = dict(values)
        self._slopes: dict[tuple[Any, Any], CutSeries] = {}

    def with_values(self, values: Mapping[sp.Symbol, CutSeries]) -> "SeriesExpander":
        """An expander in which only these symbols move."""
        return SeriesExpander(self.algebra, values)

    def expand(self, expr: sp.Expr) -> CutSeries:
        if expr not in self._known:
            self._known[expr] = self._apply_rule(expr)
        return self._known[expr]

    def _apply_rule(self, expr: sp.Expr) -> CutSeries:
        algebra = self.algebra
        if self.moving.isdisjoint(list_symbols(expr)):
            return CutSeries.of(self.point.evaluate(expr))
        if expr.is_Add:
            return algebra.add(map(self.expand, expr.args))
        if expr.is_Mul or isinstance(expr, sp.exp):
            return self._expand_product(sp.Mul.make_args(expr))
        if expr.is_Pow and self.moving.isdisjoint(list_symbols(expr.exp)):
            return algebra.raise_to(self.expand(expr.base), self.point.evaluate(expr.exp))
        if expr.is_Pow:
            logarithm = self._take_logarithm(self.expand(expr.base))
            return self._exponentiate(algebra.multiply(self.expand(expr.exp), logarithm))
        if isinstance(expr, GaussianMean):
            return expand_average(self, expr)
        if isinstance(expr, Kinked):
            return self.expand(choose_branch(expr, self.find_sign(self.expand(expr.kink))))
        if isinstance(expr, Remainder):
            small, power = expr.args
            return CutSeries((), self.expand(small).level.raise_to(Fraction(power.p, power.q)))
        if isinstance(expr, Orthant):
            return self._expand_orthant(expr)
        if len(expr.args) != 1 or not expr.is_Function:
            raise UnsupportedError(f"no series is known for {expr.func.__name__}")
        return self._expand_function(expr.func, self.expand(expr.args[0]))

    def find_sign(self, series: CutSeries) -> int:
        """That of its leading term, which becomes a condition."""
        if series.is_zero:
            return 0
        return self.point.require_sign(self.algebra.split_leading(series)[0].coefficient)

    def find_limit(self, series: CutSeries) -> Coefficient | None:
        """None if it is infinite."""
        if series.terms and series.level > CONSTANT:
            self.point.require_sign(series.leading.order.exponent)
            return None
        return series.find_coefficient(Order.of(0))

    def _expand_product(self, factors: Sequence[sp.Expr]) -> CutSeries:
        """Exponentials are joined first, since a huge one may stand beside a tiny one."""
        algebra, exponents, others = self.algebra, [], []
        for factor in factors:
            base, power = factor.as_base_exp()
            if base == sp.E:
                exponents.append(self.expand(power))
            elif isinstance(base, erfc) and self._tends_to_infinity(x := self.expand(*base.args)):
                exponents.append(self.expand(-power * base.args[0] ** 2))
                others.append(algebra.raise_to(self._scale_erfc(x), self.point.evaluate(power)))
            else:
                others.append(self.expand(factor))
        if exponents:
            others.append(self._exponentiate(algebra.add(exponents)))
        return reduce(algebra.multiply, others)

    def _tends_to_infinity(self, series: CutSeries) -> bool:
        return self.find_limit(series) is None and self.find_sign(series) > 0

    def _scale_erfc(self, x: CutSeries) -> CutSeries:
        """exp(x^2) erfc(x), for large x."""
        inverse = self.algebra.raise_to(x, as_coefficient(-1))
        total = self.algebra.sum_powers(
            self.algebra.multiply(inverse, inverse),
            lambda n: as_coefficient(Fraction(math.prod(range(1, 2 * n, 2)), (-2) ** n)),
        )
        return self.algebra.multiply(total, inverse).scale(self.point.evaluate(sp.pi**-sp.S.Half))

    def _exponentiate(self, exponent: CutSeries) -> CutSeries:
        """What is smaller than every power of X is zero."""
        logarithm = Order.of(0, 1)
        if exponent.terms and exponent.level > logarithm.level:
            if self.find_limit(exponent) is None and self.find_sign(exponent) < 0:
                return CutSeries()
            raise UnsupportedError("a term grows faster than every power")
        power, constant = map(exponent.find_coefficient, (logarithm, Order.of(0)))
        terms = tuple(term for term in exponent.terms if term.order.key != logarithm.key)
        if (small := CutSeries(terms, exponent.bound).drop_constant()).level >= CONSTANT:
            raise UnsupportedError("an exponent grows more slowly than a logarithm, or oscillates")
        total = self.algebra.sum_powers(
            small, lambda n: as_coefficient(Fraction(1, math.factorial(n)))
        )
        return total.scale(self.point.apply(sp.exp, [constant]), Order.of(power))

    def _take_logarithm(self, series: CutSeries) -> CutSeries:
        (order, coefficient), small = self.algebra.split_leading(series)
        if order.logs:
            raise UnsupportedError("the logarithm of a logarithm enters")
        constant = self.point.apply(sp.log, [coefficient])
        total = self.algebra.sum_powers(
            small, lambda n: as_coefficient(Fraction(-((-1) ** n), n)) if n else constant
        )
        if order.rank.real > LOGARITHMIC / 10:
            return self.algebra.add(
                [CutSeries.of(order.exponent / LOGARITHMIC, Order.of(1)), total]
            )
        return self.algebra.add([CutSeries.of(order.exponent, Order.of(0, 1)), total])

    def _expand_function(self, function: Any, argument: CutSeries) -> CutSeries:
        inner = self.with_values({_X: argument})
        if function is sp.log:
            return self._take_logarithm(argument)
        if function in _OTHER_SPELLINGS:
            return inner.expand(_OTHER_SPELLINGS[function])
        if (limit := self.find_limit(argument)) is None:
            if function not in _WHEN_LARGE:
                raise UnsupportedError(f"{function.__name__} of a growing argument has no series")
            side = self.find_sign(argument)
            if function is erfc and side > 0:
                return inner._expand_product([erfc(_X)])
            return inner.expand(_WHEN_LARGE[function][side < 0])
        if function in _BRANCHING and not limit * limit - 1:
            value = self.point.apply(function, [limit])
            if not argument.drop_constant().terms:
                return CutSeries.of(value).cut_at(argument.bound.raise_to(Fraction(1, 2)))
            return inner._integrate_slope(function(_X), value)
        if (small := argument.drop_constant()).terms and small.level == CONSTANT:
            raise UnsupportedError(f"the argument of {function.__name__} keeps oscillating")
        return self.algebra.sum_powers(small, partial(self._find_taylor_term, function, limit))

    def _find_taylor_term(self, function: Any, centre: Coefficient, n: int) -> Coefficient:
        """From the series of the slope, or from the n-th derivative if the slope needs itself."""
        if n == 0:
            return self.point.apply(function, [centre])
        slope = _take_derivative(function, 1)
        if {call.func for call in slope.atoms(sp.Function)} - {sp.exp}:
            derivative = self.with_values({_X: CutSeries.of(centre)}).expand(
                _take_derivative(function, n)
            )
            return derivative.find_coefficient(Order.of(0)) / math.factorial(n)
        key, order = (function, centre.value), Order.of(1 - n)
        if key not in self._slopes or self._slopes[key].bound >= order.level:
            algebra = SeriesAlgebra(self.point, 2 * n + 1)
            argument = algebra.add([CutSeries.of(centre), CutSeries.of(1, Order.of(-1))])
            self._slopes[key] = SeriesExpander(algebra, {_X: argument}).expand(slope)
        return self._slopes[key].find_coefficient(order) / n

    def _integrate_slope(self, call: sp.Function, limit: Coefficient) -> CutSeries:
        """A continuous function of symbols is its limit, plus the integral of its slope."""
        algebra, slopes = self.algebra, []
        for position, symbol in enumerate(call.args, 1):
            if not (change := algebra.differentiate(self.expand(symbol))).is_zero:
                slopes.append(algebra.multiply(self.expand(call.fdiff(position)), change))
        rest = algebra.integrate(algebra.add(slopes))
        if rest.level >= CONSTANT:
            raise TooFewTerms
        return algebra.add([CutSeries.of(limit), rest])

    def _expand_orthant(self, call: Orthant) -> CutSeries:
        thresholds, correlations = call.thresholds_and_correlations
        levels = [self.expand(h) for h in thresholds]
        kept = [k for k, h in enumerate(levels) if self.find_limit(h) is not None]
        if any(self.find_sign(h) < 0 for k, h in enumerate(levels) if k not in kept):
            return CutSeries()
        if len(kept) < len(thresholds):  # the other variables are surely positive
            pairs = dict(zip(list_pairs(range(len(thresholds))), correlations, strict=True))
            fewer = make_orthant(
                [thresholds[k] for k in kept], [pairs[x] for x in list_pairs(kept)]
            )
            return self.expand(fewer)
        values = dict(zip(_SLOTS, map(self.expand, call.args), strict=False))
        limits = [series.find_coefficient(Order.of(0)) for series in values.values()]
        limit = self.point.apply(call.func, limits)
        return self.with_values(values)._integrate_slope(call.func(*values), limit)
