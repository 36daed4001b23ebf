"""Sums of terms c X^e log(X)^k for large X, cut off after so many terms."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.series.coefficient import Coefficient, Operand, add_up, as_coefficient
from symdyn.formulas.series.point import TrialPoint

Logs = Fraction | int
Key = tuple[float, Logs, float]
"""A term's level, and then the imaginary part of its rank."""

_DIGITS = 8  # ranks that agree to so many are equal
_CONSTANT_KEY: Key = (0.0, 0, 0.0)


class TermLevel(tuple[float, Logs]):
    """The size of a term: the real part of its rank, and then its power of the logarithm."""

    rank: float

    @classmethod
    def of(cls, rank: float, logs: Logs = 0) -> "TermLevel":
        level = cls((round(rank, _DIGITS), logs if rank > -math.inf else 0))
        level.rank = rank
        return level

    @property
    def is_logarithmic(self) -> bool:
        """Whether it holds no power of X."""
        return self[0] == 0

    def multiply(self, other: "TermLevel") -> "TermLevel":
        return TermLevel.of(self.rank + other.rank, self[1] + other[1])

    def raise_to(self, power: Fraction | int) -> "TermLevel":
        """The level of nothing stays that, whatever the power."""
        return self if self == NOTHING else TermLevel.of(self.rank * power, self[1] * power)


CONSTANT, NOTHING = TermLevel.of(0.0), TermLevel.of(-math.inf)


class TooFewTerms(UnsupportedError):
    def __init__(self) -> None:
        super().__init__("too many terms of a series cancel")


class Order:
    """X^exponent log(X)^logs. Terms are sorted by ``rank``, which is usually the exponent.

    A variation has a ``weight``, and a product that weighs more than 1 is left out.
    """

    __slots__ = ("exponent", "key", "logs", "rank", "weight")

    def __init__(
        self, exponent: Coefficient, rank: complex, logs: Logs = 0, weight: float = 0.0
    ) -> None:
        self.exponent, self.rank, self.logs, self.weight = exponent, rank, logs, weight
        self.key = _make_key(rank, logs)

    @classmethod
    def of(cls, exponent: Operand, logs: Logs = 0, weight: float = 0.0) -> "Order":
        exponent = as_coefficient(exponent)
        return cls(exponent, complex(exponent.value), logs, weight)

    @property
    def level(self) -> TermLevel:
        return TermLevel.of(self.rank.real, self.logs)

    @property
    def oscillates(self) -> bool:
        return self.key[2] != 0

    def with_logs(self, logs: Logs) -> "Order":
        return Order(self.exponent, self.rank, logs, self.weight)

    def multiply(self, other: "Order") -> "Order":
        if _CONSTANT_KEY in (self.key, other.key) and not self.weight + other.weight:
            return self if other.key == _CONSTANT_KEY else other
        exponent, rank = self.exponent + other.exponent, self.rank + other.rank
        return Order(exponent, rank, self.logs + other.logs, self.weight + other.weight)

    def raise_to(self, power: Coefficient) -> "Order":
        if self.logs and power.fraction is None:
            raise UnsupportedError("a logarithm is raised to a power that is not a fraction")
        logs = self.logs * (power.fraction or 0) if self.logs else 0
        return Order(self.exponent * power, self.rank * complex(power.value), logs)


class SeriesTerm(NamedTuple):
    order: Order
    coefficient: Coefficient


@dataclass(frozen=True)
class CutSeries:
    """``terms`` are the largest first. What they leave out is at most of the level ``bound``."""

    terms: tuple[SeriesTerm, ...] = ()
    bound: TermLevel = NOTHING

    @classmethod
    def of(cls, coefficient: Operand, order: Order | None = None) -> "CutSeries":
        coefficient = as_coefficient(coefficient)
        return cls((SeriesTerm(order or Order.of(0), coefficient),) if coefficient else ())

    @property
    def level(self) -> TermLevel:
        return self.terms[0].order.level if self.terms else self.bound

    @property
    def is_zero(self) -> bool:
        return self.level == NOTHING

    @property
    def is_constant(self) -> bool:
        is_single = len(self.terms) == 1 and self.bound == NOTHING
        return is_single and self.terms[0].order.key == _CONSTANT_KEY

    @property
    def leading(self) -> SeriesTerm:
        if not self.terms:
            raise ZeroDivisionError("a formula is singular") if self.is_zero else TooFewTerms()
        return self.terms[0]

    def bound_power(self, power: int) -> TermLevel:
        """The level of a power of it."""
        plain = next((own.level for own, _ in self.terms if not own.weight), self.bound)
        varied = int(1 / self.terms[0].order.weight) if self.level > plain else 0
        if power <= varied:
            return self.level.raise_to(power)
        rest = plain.raise_to(power - varied)
        return rest.multiply(self.level.raise_to(varied)) if varied else rest

    def find_coefficient(self, order: Order) -> Coefficient:
        if order.level <= self.bound:
            raise TooFewTerms
        key = order.key
        return next((c for own, c in self.terms if own.key == key), as_coefficient(0))

    def drop_constant(self) -> "CutSeries":
        terms = tuple(term for term in self.terms if term.order.key != _CONSTANT_KEY)
        return CutSeries(terms, self.bound)

    def cut_at(self, bound: TermLevel) -> "CutSeries":
        bound = max(bound, self.bound)
        return CutSeries(tuple(term for term in self.terms if term.order.level > bound), bound)

    def scale(self, factor: Operand, order: Order | None = None) -> "CutSeries":
        if not factor:
            return CutSeries()
        if order is None:
            return CutSeries(
                tuple(SeriesTerm(own, c * factor) for own, c in self.terms), self.bound
            )
        terms = tuple(SeriesTerm(own.multiply(order), c * factor) for own, c in self.terms)
        return CutSeries(terms, self.bound.multiply(order.level))


def _make_key(rank: complex, logs: Logs) -> Key:
    return round(rank.real, _DIGITS), logs, rank.imag and round(rank.imag, _DIGITS)


@dataclass(frozen=True)
class SeriesAlgebra:
    """Arithmetic that keeps at most ``length`` terms."""

    point: TrialPoint
    length: int

    def add(self, parts: Iterable[CutSeries]) -> CutSeries:
        parts = [part for part in parts if not part.is_zero]
        if len(parts) == 1:
            return parts[0]
        groups = defaultdict(list)
        for term in (term for part in parts for term in part.terms):
            groups[term.order.key].append(term)
        bound = max((part.bound for part in parts), default=NOTHING)
        return self._collect(
            groups, bound, lambda own: SeriesTerm(own[0].order, add_up(c for _, c in own))
        )

    def multiply(self, a: CutSeries, b: CutSeries) -> CutSeries:
        if a.is_zero or b.is_zero:
            return CutSeries()
        for constant, other in ((a, b), (b, a)):
            if constant.is_constant:
                self.point.work.spend(len(other.terms))
                return other.scale(constant.leading.coefficient)
        self.point.work.spend(2 + len(a.terms) * len(b.terms) // 3)
        groups = defaultdict(list)
        for x, y in itertools.product(a.terms, b.terms):
            if x.order.weight + y.order.weight <= 1:
                key = _make_key(x.order.rank + y.order.rank, x.order.logs + y.order.logs)
                groups[key].append((x, y))

        def combine(pairs: list[tuple[SeriesTerm, SeriesTerm]]) -> SeriesTerm:
            total = add_up(x.coefficient * y.coefficient for x, y in pairs)
            return SeriesTerm(pairs[0][0].order.multiply(pairs[0][1].order), total)

        bound = max(a.bound.multiply(b.level), b.bound.multiply(a.level))
        return self._collect(groups, bound, combine)

    def _collect(
        self, groups: dict[Key, list], bound: TermLevel, combine: Callable[..., SeriesTerm]
    ) -> CutSeries:
        terms: list[SeriesTerm] = []
        for key in sorted(groups, reverse=True):
            if key[:2] <= bound:
                break
            self.point.work.spend(1 + len(groups[key]))
            if not (term := combine(groups[key])).coefficient:
                continue
            if len(terms) == self.length:
                return CutSeries(tuple(terms)).cut_at(term.order.level)
            terms.append(term)
        return CutSeries(tuple(terms), bound)

    def sum_powers(
        self, small: CutSeries, coefficient_of: Callable[[int], Coefficient]
    ) -> CutSeries:
        """A power series in something that tends to zero. Coefficients are asked for in turn."""
        if small.level >= CONSTANT:
            raise TooFewTerms
        self.require_smaller(small, Order.of(0))
        total, power = CutSeries.of(coefficient_of(0)), CutSeries.of(1)
        inverse = small.level.raise_to(-1)
        for n in range(1, self.length + 1):
            power = self.multiply(power.cut_at(total.bound.multiply(inverse)), small)
            if power.level <= total.bound:
                return total
            if not power.terms:
                return total.cut_at(power.bound)
            total = self.add([total, power.scale(coefficient_of(n))])
        return total.cut_at(small.bound_power(self.length + 1))

    def require_smaller(self, series: CutSeries, order: Order) -> None:
        """Make it a condition that the terms below ``order`` stay there."""
        for own, coefficient in series.terms:
            if own.key[0] < order.key[0] and not coefficient.modes:
                self.point.require_sign(order.exponent - own.exponent)

    def split_leading(self, series: CutSeries) -> tuple[SeriesTerm, CutSeries]:
        """The leading term, and the others divided by it."""
        order, coefficient = leading = series.leading
        if order.weight:
            raise ArithmeticError("a formula has no derivative")
        if order.oscillates or (series.terms[1:] and series.terms[1].order.level == order.level):
            raise UnsupportedError("a quantity under a root or a divisor keeps oscillating")
        rest = CutSeries(series.terms[1:], series.bound)
        return leading, rest.scale(coefficient**-1, order.raise_to(as_coefficient(-1)))

    def raise_to(self, base: CutSeries, power: Coefficient) -> CutSeries:
        whole = power.fraction if power.fraction and power.fraction.denominator == 1 else 0
        if whole > 0:
            half = self.raise_to(base, as_coefficient(whole // 2)) if whole > 1 else CutSeries.of(1)
            square = self.multiply(half, half)
            return self.multiply(square, base) if whole % 2 else square
        if not base.terms and power.sign > 0:
            return CutSeries((), base.bound.raise_to(Fraction(float(power.value))))
        (order, coefficient), small = self.split_leading(base)
        binomials = [as_coefficient(1)]

        def find_binomial(n: int) -> Coefficient:
            if n:
                binomials.append(binomials[-1] * (power - (n - 1)) / n)
            return binomials[n]

        total = self.sum_powers(small, find_binomial)
        return total.scale(coefficient**power, order.raise_to(power))

    def differentiate(self, series: CutSeries) -> CutSeries:
        """By log X."""
        parts = [CutSeries((), series.bound)]
        for order, c in series.terms:
            lower = order.with_logs(order.logs - 1)
            parts += [CutSeries.of(c * order.exponent, order), CutSeries.of(c * order.logs, lower)]
        return self.add(parts)

    def integrate(self, series: CutSeries) -> CutSeries:
        """Over log X, with no constant."""
        parts = [
            CutSeries(
                (), series.bound.multiply(TermLevel.of(0.0, int(series.bound.is_logarithmic)))
            )
        ]
        for order, c in series.terms:
            if not order.exponent:
                parts.append(CutSeries.of(c / (order.logs + 1), Order.of(0, order.logs + 1)))
                continue
            for _ in range(self.length):  # by parts
                parts.append(CutSeries.of(c := c / order.exponent, order))
                c, order = c * -order.logs, order.with_logs(order.logs - 1)
                if not c:
                    break
            else:
                parts.append(CutSeries((), order.level))
        return self.add(parts)
