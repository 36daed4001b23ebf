"""Formulas as sums of monomials, the order of each being linear in the unknowns' exponents."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from itertools import product

import sympy as sp

from symdyn.asymptotics.context import PRODUCT, Context, OutOfReach
from symdyn.asymptotics.units import Mean, varies_by_unit
from symdyn.core.errors import quote
from symdyn.model.functions import Kinked

Sizes = Mapping[sp.Symbol, Fraction]
"""The exponent of each unknown, and of the small parameter itself, which is 1."""

Degrees = frozenset[tuple[sp.Symbol, Fraction]]
"""The power of each unknown, and of the small parameter, with which a monomial scales."""

NEGLIGIBLE = Fraction(1000)
"""The exponent that stands for being smaller than every power."""

MAX_TERMS = 20_000
"""The most products of two terms that are formed for one scaling, in all equations together."""
TAYLOR_TERMS = 3
"""How many terms that are not zero are kept of a function's series."""

Monomial = tuple[sp.Expr, Degrees]
Polynomial = dict[Monomial, sp.Expr]
_ONE: Monomial = (sp.S.One, frozenset())


def compute_order(degrees: Degrees, sizes: Sizes) -> Fraction:
    return sum((power * sizes[symbol] for symbol, power in degrees), Fraction())


def as_rational(number: Fraction) -> sp.Rational:
    return sp.Rational(number.numerator, number.denominator)


def combine_degrees(left: Degrees, right: Degrees, times: Fraction | int = 1) -> Degrees:
    """The degrees of one monomial times a power of another."""
    total = dict(left)
    for symbol, power in right:
        total[symbol] = total.get(symbol, 0) + times * power
    return frozenset(item for item in total.items() if item[1])


@dataclass(frozen=True)
class ExpansionTerm:
    """``coefficient * body``, times the power of the small parameter that is in ``degrees``."""

    coefficient: sp.Expr
    body: sp.Expr
    degrees: Degrees

    def order(self, sizes: Sizes) -> Fraction:
        return compute_order(self.degrees, sizes)


@dataclass
class Expander:
    """Expands formulas for unknowns of the given ``sizes``.

    A function is replaced by its series about the dominant part of its argument. That holds
    while the order of each of ``small`` is not negative and that of each of ``level`` is zero.
    """

    context: Context
    sizes: Sizes
    length: int = TAYLOR_TERMS
    small: set[Degrees] = field(default_factory=set)
    level: set[Degrees] = field(default_factory=set)
    _known: dict[sp.Expr, Polynomial] = field(default_factory=dict)
    _orders: dict[sp.Expr, Fraction] = field(default_factory=dict)
    _products: int = 0

    def terms(self, expr: sp.Expr) -> list[ExpansionTerm]:
        key = expr, frozenset(self.sizes), frozenset(self.context.log.identities.items())
        if (terms := self.context.expansions.get(key)) is None:
            found = self._drop_zeros(self._expand(expr)).items()
            terms = [ExpansionTerm(coefficient, *monomial) for monomial, coefficient in found]
            if self._is_polynomial(expr):
                self.context.expansions[key] = terms
        return terms

    def _is_polynomial(self, expr: sp.Expr) -> bool:
        parts = [call for call in expr.atoms(sp.Function) if not isinstance(call, Mean)]
        for power in expr.atoms(sp.Pow):
            natural = power.exp.is_Integer and power.exp > 0
            parts += [power] if not natural and power.base != self.context.small else []
        return not any(part.has(*self.sizes) for part in parts)

    def series(self, expr: sp.Expr) -> dict[Fraction, sp.Expr]:
        """The coefficient of each power of the small parameter, in the scaled unknowns."""
        groups = defaultdict(list)
        for term in self.terms(expr):
            groups[term.order(self.sizes)].append(term.coefficient * term.body)
        return {order: sp.Add(*groups[order]) for order in sorted(groups)}

    def find_order(self, expr: sp.Expr) -> Fraction:
        """The least order in the `series` of ``expr``."""
        if expr not in self._orders:
            self._orders[expr] = self._find_order_by_parts(expr)
        return self._orders[expr]

    def _find_order_by_parts(self, expr: sp.Expr) -> Fraction:
        """Only what can cancel is expanded: an average, and a sum with several leading terms."""
        if expr.is_Mul:
            return sum(map(self.find_order, expr.args), Fraction())
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return int(expr.exp) * self.find_order(expr.base)
        if expr.is_Add:
            least, second, *_ = sorted(map(self.find_order, expr.args))
            if least < second:
                return least
        return min((term.order(self.sizes) for term in self.terms(expr)), default=NEGLIGIBLE)

    def _drop_zeros(self, polynomial: Polynomial) -> Polynomial:
        kept = {}
        for key, coefficient in polynomial.items():
            if not self.context.numbers.vanishes(coefficient):
                kept[key] = coefficient
            elif sp.expand(coefficient) != 0 and sp.cancel(coefficient) != 0:
                self.context.assume_sign(coefficient)
        return kept

    def _expand(self, expr: sp.Expr) -> Polynomial:
        if expr not in self._known:
            self.context.work.spend()
            self._known[expr] = self._take_apart(expr)
        return self._known[expr]

    def _take_apart(self, expr: sp.Expr) -> Polynomial:
        if expr in self.sizes:
            body = sp.S.One if expr == self.context.small else expr
            return {(body, frozenset({(expr, Fraction(1))})): sp.S.One}
        if not expr.free_symbols & self.sizes.keys():
            if not varies_by_unit(expr):
                return {_ONE: expr}
            if not (expr.is_Add or expr.is_Mul):
                return {(expr, _ONE[1]): sp.S.One}
        if expr.is_Add:
            return _add_polynomials([self._expand(term) for term in expr.args])
        if expr.is_Mul:
            total = {_ONE: sp.S.One}
            for factor in expr.args:
                total = self._multiply(total, self._expand(factor))
            return total
        if isinstance(expr, Mean):
            return self._average(self._expand(expr.args[0]))
        if expr.is_Pow and not expr.exp.free_symbols & self.sizes.keys():
            return self._power(expr.base, expr.exp)
        if expr.is_Pow:
            return self._function(sp.exp(expr.exp * sp.log(expr.base), evaluate=False))
        return self._function(expr)

    def _multiply(self, left: Polynomial, right: Polynomial) -> Polynomial:
        count = len(left) * len(right)
        self._products += count
        if self._products > MAX_TERMS:
            raise OutOfReach(f"the equations have more than {MAX_TERMS:,} terms once expanded")
        self.context.work.spend(PRODUCT * count)
        return _multiply_polynomials(left, right)

    def _average(self, inside: Polynomial) -> Polynomial:
        parts = []
        for (body, degrees), coefficient in inside.items():
            mean = Mean(body)
            if mean != 0:
                constant, mean = mean.as_independent(*self.sizes, as_Add=False)
                part = {(mean, degrees): coefficient * constant}
                same = self.context.log.identities.get(mean)
                if same and same.free_symbols <= {*self.sizes, *self.context.numbers.values}:
                    (own,) = self._expand(mean.args[0])
                    others = {
                        (sp.S.One, combine_degrees(degrees, own[1], -1)): coefficient * constant
                    }
                    part = self._multiply(others, self._expand(same))
                parts.append(part)
        return _add_polynomials(parts)

    def _split(self, expr: sp.Expr) -> tuple[sp.Expr, Degrees, Polynomial]:
        """The dominant part of ``expr``, its degrees, and the rest divided by its scale."""
        polynomial = self._drop_zeros(self._expand(expr))
        if not polynomial:
            return sp.S.Zero, _ONE[1], {}
        least = min(compute_order(degrees, self.sizes) for _, degrees in polynomial)
        leading = [key for key in polynomial if compute_order(key[1], self.sizes) == least]
        scale = min((degrees for _, degrees in leading), key=len)
        self.level |= {combine_degrees(degrees, scale, -1) for _, degrees in leading}
        rest = {
            (body, combine_degrees(degrees, scale, -1)): coefficient
            for (body, degrees), coefficient in polynomial.items()
            if (body, degrees) not in leading
        }
        self.small |= {degrees for _, degrees in rest}
        return sp.Add(*(polynomial[key] * key[0] for key in leading)), scale, rest

    def _single(self, expr: sp.Expr, degrees: Degrees = _ONE[1]) -> Polynomial:
        constant, body = expr.as_independent(*self.sizes, as_Add=False)
        if varies_by_unit(constant):
            constant, body = sp.S.One, expr
        return {(body, degrees): constant} if expr != 0 else {}

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Polynomial:
        if not exponent.is_Rational:
            value = Fraction(float(self.context.numbers.evaluate(exponent))).limit_denominator(1000)
            if self.context.assume_sign(exponent - as_rational(value)):
                raise OutOfReach(f"the exponent {quote(exponent)} is no simple fraction")
            exponent = as_rational(value)
        if exponent.is_Integer and exponent >= 0:
            total = {_ONE: sp.S.One}
            for _ in range(exponent):
                self.context.work.spend()
                total = self._multiply(total, self._expand(base))
            return total
        lead, scale, rest = self._split(base)
        if lead == 0 and exponent < 0:
            raise OutOfReach(f"{quote(base)} is zero, and the equations divide by it")
        degrees = combine_degrees(_ONE[1], scale, Fraction(exponent.p, exponent.q))
        weights = [
            self._single(sp.binomial(exponent, n) * lead ** (exponent - n), degrees)
            for n in range(self.length if rest else 1)
        ]
        return self._horner(weights, rest)

    def _function(self, call: sp.Expr) -> Polynomial:
        if len(call.args) > 1 and isinstance(call, Kinked):
            return self._expand(call.in_steps())
        if len(call.args) != 1:
            raise OutOfReach(f"{quote(call)} cannot be expanded")
        lead, scale, rest = self._split(call.args[0])
        order = compute_order(scale, self.sizes)
        if order and isinstance(call, Kinked):
            jumps = call.in_steps()
            if jumps != call:
                return self._expand(jumps)
            return self._single(call.func(lead))
        if order < 0:
            raise OutOfReach(f"{quote(call)} cannot be expanded once its argument is large")
        if order > 0:
            lead, rest = sp.S.Zero, self._expand(call.args[0])
            self.small.add(scale)
        else:
            self.level.add(scale)
        weights: list[Polynomial] = []
        while sum(map(bool, weights)) < (self.length if rest else 1) and len(weights) < 12:
            weight = _expand_taylor(call.func, len(weights)).xreplace({_POINT: lead})
            if weight.has(sp.zoo, sp.nan, sp.oo, -sp.oo):
                raise OutOfReach(f"{quote(call)} has no power series where it is needed")
            weights.append(self._single(weight))
        return self._horner(weights, rest)

    def _horner(self, weights: list[Polynomial], variable: Polynomial) -> Polynomial:
        total: Polynomial = {}
        for weight in reversed(weights):
            self.context.work.spend()
            total = _add_polynomials([self._multiply(total, variable), weight])
        return total


_POINT = sp.Dummy("point")


@lru_cache(maxsize=256)
def _expand_taylor(function: type, degree: int) -> sp.Expr:
    return function(_POINT).diff(_POINT, degree) / sp.factorial(degree)


def _add_polynomials(parts: list[Polynomial]) -> Polynomial:
    groups = defaultdict(list)
    for part in parts:
        for key, coefficient in part.items():
            groups[key].append(coefficient)
    sums = {key: sp.Add(*group) for key, group in groups.items()}
    return {key: total for key, total in sums.items() if total != 0}


@lru_cache(maxsize=MAX_TERMS)
def _multiply_monomials(left: Monomial, right: Monomial) -> Monomial:
    """Remembered, since a derivation is repeated at other values with the same products."""
    return left[0] * right[0], combine_degrees(left[1], right[1])


@lru_cache(maxsize=MAX_TERMS)
def _multiply_coefficients(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    return left * right


def _multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    return _add_polynomials(
        [
            {_multiply_monomials(a, b): _multiply_coefficients(c, d)}
            for (a, c), (b, d) in product(left.items(), right.items())
        ]
    )
