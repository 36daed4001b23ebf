"""The leading order of a solution for large X: each unknown is a multiple of a power of X.

In a row where the rate is as large as the derivative, the two are matched. Where the rate is
larger, the unknown is slaved, and the rate's leading term must vanish.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.elimination import Assignment
from symdyn.formulas.polynomials import differentiate_polynomial, extract_polynomials
from symdyn.formulas.roots import Guess, make_generic, solve_near
from symdyn.formulas.series.coefficient import Coefficient, as_coefficient
from symdyn.formulas.series.expander import LOGARITHMIC, SeriesExpander
from symdyn.formulas.series.linear import Matrix, eliminate_unknowns, pick_block
from symdyn.formulas.series.point import TrialPoint
from symdyn.formulas.series.series import CutSeries, Order, SeriesAlgebra, TooFewTerms
from symdyn.formulas.system import ScalarSystem
from symdyn.model.limits import count_nodes

T = TypeVar("T")

LENGTHS = (3, 6, 12, 20)
"""The numbers of terms with which an expansion is tried."""
_FINE_LENGTHS = (2, 3, 4, 6, 9, 12, 20)
_NUDGE = Fraction(1, 997)  # a power of X that no term has, and that marks a small change
_INSIDE = _NUDGE * Fraction(7, 10)  # the same, for stepping off a singular point
_LARGE = 3000  # nodes


@dataclass(frozen=True)
class Clock:
    """How the time, or a small parameter, depends on the large variable X.

    ``speed`` is dt/d log X, and is None if the state is at rest. ``find_place`` gives log X.
    """

    variable: sp.Symbol
    order: Order
    speed: sp.Expr | None
    find_place: Callable[[Any], float]
    factor: Fraction = Fraction(1)

    @property
    def is_exponential(self) -> bool:
        return bool(self.order.logs)

    @property
    def formula(self) -> sp.Expr:
        """X in terms of the variable."""
        scaled = self.variable / sp.Rational(self.factor)
        if self.is_exponential:
            return sp.exp(scaled)
        return (
            sp.log(scaled)
            if self.order.rank == LOGARITHMIC
            else scaled ** round(self.order.rank.real)
        )

    def write_power(self, exponent: Fraction) -> sp.Expr:
        """A power of X, if X is a power of the variable."""
        power = sp.Rational(exponent) * round(self.order.rank.real)
        return (self.variable / sp.Rational(self.factor)) ** power

    @property
    def series(self) -> CutSeries:
        return CutSeries.of(self.factor, self.order)


class Scale(NamedTuple):
    """An unknown is about X^power times a ``guess``, or less if that is None.

    ``side`` is the sign of its distance from that.
    """

    power: Fraction
    guess: Guess | None
    side: int


def lengthen(work: Callable[[int], T], lengths: Sequence[int] = LENGTHS) -> T:
    """The result of some work with series, with as many terms as it needs."""
    for length in lengths[:-1]:
        try:
            return work(length)
        except TooFewTerms:
            continue
    return work(lengths[-1])


@dataclass(frozen=True, eq=False)
class Ansatz:
    system: ScalarSystem
    clock: Clock
    scales: Mapping[sp.Symbol, Scale]
    point: TrialPoint
    lengths: dict[tuple[str, bool], int] = field(default_factory=dict)

    def make_expander(self, unknowns: Mapping[sp.Symbol, CutSeries], length: int) -> SeriesExpander:
        algebra = SeriesAlgebra(self.point, length)
        return SeriesExpander(algebra, {**unknowns, self.clock.variable: self.clock.series})

    def expand_rate(self, expander: SeriesExpander, y: sp.Symbol) -> CutSeries:
        speed = expander.expand(self.clock.speed or sp.S.One)
        return expander.algebra.multiply(expander.expand(self.system.rates[y]), speed)

    def expand_residual(self, expander: SeriesExpander, y: sp.Symbol) -> CutSeries:
        """The rate less the derivative, both by log X."""
        rate, algebra = self.expand_rate(expander, y), expander.algebra
        if self.clock.speed is None:
            return rate
        return algebra.add([rate, algebra.differentiate(expander.expand(y)).scale(-1)])

    def make_term(
        self, y: sp.Symbol, factor: Coefficient, less: Fraction = Fraction()
    ) -> CutSeries:
        return CutSeries.of(factor, Order.of(self.scales[y].power - less))

    def make_variation(self, y: sp.Symbol, factor: Coefficient, weight: float) -> CutSeries:
        """A change of an unknown that is barely smaller than its leading order."""
        return CutSeries.of(factor, Order.of(self.scales[y].power - _NUDGE, weight=weight))

    @cached_property
    def inward(self) -> dict[sp.Symbol, Coefficient]:
        """A direction from the leading order that is in no way special, and keeps W positive."""
        squares, sizes = self.system.squares, {}
        for k, (y, scale) in enumerate(self.scales.items()):
            size = 1 if y in squares else scale.side / (40 if squares else 1)
            self.point.place(mark := sp.Dummy(), size * make_generic(k + 20))
            sizes[y] = self.point.evaluate(mark)
        return sizes

    @cached_property
    def rows(self) -> dict[sp.Symbol, Order]:
        """The leading order of each equation, whatever the factors of the unknowns."""

        def find_orders(length: int) -> dict[sp.Symbol, Order]:
            terms = {}
            for y, (_, guess, _) in self.scales.items():
                self.point.place(mark := sp.Dummy(), guess.value if guess else 0)
                size = Fraction(float(abs(guess.value)) if guess else 1.0) / 10**4
                terms[y] = self.make_term(y, self.point.evaluate(mark) + self.inward[y] * size)
            expander = self.make_expander(terms, length)
            return {y: self._find_row_order(expander, y) for y in terms}

        return lengthen(find_orders, _FINE_LENGTHS)

    def _find_row_order(self, expander: SeriesExpander, y: sp.Symbol) -> Order:
        rate, own = self.expand_rate(expander, y), Order.of(self.scales[y].power)
        if rate.is_zero or (self.clock.speed is not None and rate.level <= own.level):
            expander.algebra.require_smaller(rate, own)
            return own
        if (order := rate.leading.order).logs:
            raise UnsupportedError(f"a logarithm enters the leading order of the rate of {y}")
        expander.algebra.require_smaller(rate, order)
        if self.clock.speed is not None:
            self.point.require_sign(order.exponent - own.exponent)
        return order

    @property
    def slaved(self) -> list[int]:
        return [
            k
            for k, (y, order) in enumerate(self.rows.items())
            if self.clock.speed is None or order.level > Order.of(self.scales[y].power).level
        ]

    def read_rows(
        self, factors: Mapping[sp.Symbol, Coefficient], nudged: sp.Symbol | None = None
    ) -> list[Coefficient]:
        """Each equation's leading coefficient, or its derivative by one factor."""
        less = _NUDGE if nudged else Fraction()

        def read(is_inside: bool, length: int) -> list[Coefficient]:
            algebra, terms = SeriesAlgebra(self.point, 3), {}
            for y, factor in factors.items():
                inward = self.make_term(y, self.inward[y] * is_inside, _INSIDE)
                nudge = self.make_variation(y, as_coefficient(y == nudged), 1.0)
                terms[y] = algebra.add([self.make_term(y, factor), inward, nudge])
            expander, found = self.make_expander(terms, length), []
            for y, order in self.rows.items():
                if (residual := self.expand_residual(expander, y)).level > order.level:
                    raise ZeroDivisionError if residual.terms else TooFewTerms
                found.append(residual.find_coefficient(order.multiply(Order.of(-less))))
            if nudged and self.clock.speed is not None:  # the mark itself is not differentiated
                k = list(factors).index(nudged)
                found[k] = found[k] if k in self.slaved else found[k] - _NUDGE
            return found

        with suppress(ArithmeticError, TooFewTerms):
            return self._lengthen(partial(read, False), ("at", bool(nudged)), LENGTHS[-2])
        return self._lengthen(partial(read, True), ("inside", bool(nudged)), LENGTHS[-1])

    def read_general_rows(
        self, factors: Mapping[sp.Symbol, Coefficient], varied: Sequence[sp.Symbol]
    ) -> tuple[dict[sp.Symbol, sp.Dummy], list[Coefficient]]:
        """A symbol for each ``varied`` factor, with a value near it, and the rows in those."""
        marks = {y: sp.Dummy() for y in varied}
        for y, mark in marks.items():
            value, inward = factors[y].value, self.inward[y].value
            self.point.place(mark, value * (1 + inward / 1e3) or inward)
        values = {y: self.point.evaluate(mark) for y, mark in marks.items()}
        return marks, self.read_rows({**factors, **values})

    def read_slopes(self, factors: Mapping[sp.Symbol, Coefficient]) -> Matrix:
        """The derivatives of the rows by the factors. A polynomial gives many at once."""
        columns, amplitudes = {}, [y for y, x in factors.items() if x and self.scales[y].power]
        with suppress(ArithmeticError):
            if len(amplitudes) > 1:
                marks, rows = self.read_general_rows(factors, amplitudes)
                polynomials = extract_polynomials(rows, list(marks.values()), self.point)
                values = [factors[y] for y in amplitudes]
                for k, y in enumerate(amplitudes):
                    columns[y] = [differentiate_polynomial(x, k, values) for x in polynomials]
        ordered = [columns.get(y) or self.read_rows(factors, y) for y in factors]
        return [list(row) for row in zip(*ordered, strict=True)]

    def _lengthen(self, work: Callable[[int], T], kind: tuple[str, bool], most: int) -> T:
        """`lengthen`, from the length that this kind of work needed before."""
        lengths = [n for n in _FINE_LENGTHS if self.lengths.get(kind, 0) <= n <= most]
        result, self.lengths[kind] = lengthen(lambda n: (work(n), n), lengths)
        return result


@dataclass(frozen=True, eq=False)
class LeadingBalance:
    """The ``factors`` that solve an ansatz.

    ``slopes`` has the derivatives of the equations by the factors. ``reduced`` is what is left of
    it once the slaved unknowns follow the others. It is None if the equations do not decide those.
    """

    ansatz: Ansatz
    factors: Assignment
    slopes: Matrix
    reduced: Matrix | None

    def split_by_speed(self) -> Iterator[tuple[Order, Matrix | None]]:
        """The slopes among the slaved unknowns of each speed, once faster ones have settled."""
        ansatz, speeds = self.ansatz, {}
        for k, (y, order) in enumerate(ansatz.rows.items()):
            if k in ansatz.slaved:
                speeds[k] = order.multiply(Order.of(-ansatz.scales[y].power))
        for key, speed in sorted(
            {each.key: each for each in speeds.values()}.items(), reverse=True
        ):
            among = [k for k, own in speeds.items() if own.key >= key]
            faster = [n for n, k in enumerate(among) if speeds[k].key > key]
            yield speed, eliminate_unknowns(pick_block(self.slopes, among, among), faster)

    @property
    def values(self) -> dict[sp.Symbol, Coefficient]:
        return {y: self.ansatz.point.evaluate(factor) for y, factor in self.factors.items()}

    @property
    def leading(self) -> dict[sp.Symbol, CutSeries]:
        return {y: self.ansatz.make_term(y, value) for y, value in self.values.items()}


def solve_ansatz(ansatz: Ansatz, is_explicit: bool = False) -> LeadingBalance | None:
    """None if no factors near the guessed ones balance the equations, or no explicit ones."""
    point, system, rows = ansatz.point, ansatz.system, ansatz.rows
    zeros = dict.fromkeys(rows, sp.S.Zero)

    def find_residuals(assignment: Assignment) -> list[Coefficient]:
        return ansatz.read_rows({y: point.evaluate(x) for y, x in (zeros | assignment).items()})

    guesses = {y: scale.guess for y, scale in ansatz.scales.items() if scale.guess}
    is_large = sum(map(count_nodes, system.rates.values())) > _LARGE
    assumed = len(point.positives)
    found = solve_near(
        find_residuals, guesses, point, list(system.parameters), is_large, is_explicit
    )
    del point.positives[assumed:]  # they were about the unknown factors
    if found is None:
        return None
    factors = {y: point.evaluate(x) for y, x in (zeros | found).items()}
    for y, factor in factors.items():
        if ansatz.scales[y].power or y in system.squares:
            point.require_sign(factor)
    slopes = ansatz.read_slopes(factors)
    return LeadingBalance(ansatz, zeros | found, slopes, eliminate_unknowns(slopes, ansatz.slaved))
