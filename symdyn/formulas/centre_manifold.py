"""The equations on the centre manifold of a fixed point whose Jacobian is singular.

Some unknowns s are kept as its coordinates. The others, f = h(s), are found order by order from
the condition that the manifold is invariant: rate of f = (dh/ds) (rate of s).
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial

import sympy as sp

from symdyn.formulas.balance import LeadingBalance
from symdyn.formulas.conditions import require_stability
from symdyn.formulas.names import claim_symbol
from symdyn.formulas.polynomials import NoPolynomial, Polynomial, Powers, write_polynomial
from symdyn.formulas.series.coefficient import add_up
from symdyn.formulas.series.expander import Remainder, SeriesExpander
from symdyn.formulas.series.linear import Matrix, invert_matrix, pick_block, reduce_rows
from symdyn.formulas.series.series import CutSeries, Order, SeriesAlgebra, TermLevel, TooFewTerms
from symdyn.formulas.system import ScalarSystem
from symdyn.model.declaration import TIME
from symdyn.model.functions import Kinked

DEGREES = (4, 6, 8)
MAX_MONOMIALS = 50


@dataclass(frozen=True)
class _Monomials:
    """Products of the coordinates' distances from the fixed point, as powers of one variable X.

    A coordinate's power is its weight, plus a little that tells all products apart.
    """

    weights: Sequence[int]
    degree: int

    @cached_property
    def exponents(self) -> list[Fraction]:
        return [-weight - Fraction(1, 20 * 9**k) for k, weight in enumerate(self.weights)]

    @cached_property
    def powers(self) -> dict[Fraction | None, Powers]:
        """Those of each product up to the degree, by its exponent of X."""
        ranges = (range(self.degree // weight + 1) for weight in self.weights)
        return {
            sum(map(operator.mul, each, self.exponents), Fraction()): each
            for each in itertools.product(*ranges)
            if sum(map(operator.mul, each, self.weights)) <= self.degree
        }

    def cut(self, series: CutSeries, degree: int) -> CutSeries:
        return series.cut_at(TermLevel.of(-degree - 0.5))

    def read_polynomial(self, series: CutSeries, degree: int) -> Polynomial:
        series = self.cut(series, degree)
        if series.bound.rank > -degree - 0.45:
            raise TooFewTerms
        if any(
            order.logs or order.exponent.fraction not in self.powers for order, _ in series.terms
        ):
            raise NoPolynomial
        return {self.powers[order.exponent.fraction]: x for order, x in series.terms}

    def differentiate(self, series: CutSeries, k: int) -> CutSeries:
        """By the distance of one coordinate."""
        counts = [self.powers[order.exponent.fraction][k] for order, _ in series.terms]
        terms = zip(series.terms, counts, strict=True)
        kept = tuple(x._replace(coefficient=x.coefficient * n) for x, n in terms if n)
        return CutSeries(kept).scale(1, Order.of(-self.exponents[k]))


class _Manifold:
    """``unknowns`` has a polynomial for each, which is right up to the ``degree`` so far."""

    def __init__(self, balance: LeadingBalance) -> None:
        self.balance, self.degree = balance, 1
        self.system, self.point = balance.ansatz.system, balance.ansatz.point
        self.along = {y for y, x in balance.factors.items() if x in self.point.measured}
        self.slow, self.fast, tangents, relaxation = self._split_unknowns()
        self.is_attracting = require_stability(relaxation, self.point)
        self.inverse = invert_matrix(relaxation)
        self.sides = [balance.ansatz.scales[y].side for y in self.slow]
        weights = [2 if y in self.along or y in self.system.squares else 1 for y in self.slow]
        self.monomials = _Monomials(weights, DEGREES[-1])
        pairs = zip(self.sides, self.monomials.exponents, strict=True)
        distances = [CutSeries.of(side, Order.of(exponent)) for side, exponent in pairs]
        moved = dict(zip(self.slow, distances, strict=True))
        for y, row in zip(self.fast, tangents, strict=True):
            moved[y] = self._combine(distances, row)
        self.unknowns = {y: self._add(CutSeries.of(x), moved[y]) for y, x in balance.values.items()}
        self.rates = dict.fromkeys(self.slow, CutSeries())

    def _split_unknowns(self) -> tuple[list[sp.Symbol], list[sp.Symbol], Matrix, Matrix]:
        """The coordinates, the others, dh/ds at the point, and the matrix by which f - h decays."""
        names, slopes = list(self.balance.factors), self.balance.slopes
        order = sorted(
            range(len(names)),
            key=lambda k: (names[k] in self.along, names[k] in self.system.squares),
        )
        pivots, _ = reduce_rows(pick_block(slopes, order, order), len(order))
        free = [k for k in range(len(order)) if k not in pivots]
        slow, fast = [order[k] for k in free], [order[k] for k in pivots]
        tangents = [[-row[k] for k in free] for row in pivots.values()]
        relaxation = [
            [
                slopes[i][j] - add_up(x * slopes[s][j] for x, s in zip(row, slow, strict=True))
                for j in fast
            ]
            for i, row in zip(fast, tangents, strict=True)
        ]
        return [names[k] for k in slow], [names[k] for k in fast], tangents, relaxation

    def _add(self, *parts: CutSeries) -> CutSeries:
        return SeriesAlgebra(self.point, 2 * MAX_MONOMIALS).add(parts)

    def _combine(self, parts: Sequence[CutSeries], factors: Sequence) -> CutSeries:
        return self._add(*(x.scale(factor) for x, factor in zip(parts, factors, strict=True)))

    def count_monomials(self, degree: int) -> int:
        return len(replace(self.monomials, degree=degree).powers)

    def _make_expander(self) -> SeriesExpander:
        algebra = SeriesAlgebra(self.point, self.count_monomials(self.degree) + 1)
        cut = partial(self.monomials.cut, degree=self.degree)
        return SeriesExpander(algebra, {y: cut(x) for y, x in self.unknowns.items()})

    def add_degree(self) -> None:
        self.degree += 1
        expander, monomials = self._make_expander(), self.monomials
        rates = {y: expander.expand(rate) for y, rate in self.system.rates.items()}
        residuals = []
        for y in self.fast:
            drifts = (
                expander.algebra.multiply(monomials.differentiate(self.unknowns[y], k), rates[x])
                for k, x in enumerate(self.slow)
            )
            residual = self._combine([rates[y], *drifts], [-1, *self.sides])
            monomials.read_polynomial(residual, self.degree)
            residuals.append(CutSeries(monomials.cut(residual, self.degree).terms))
        if any(x.level.rank > 0.5 - self.degree for x in residuals):
            raise NoPolynomial
        changes = [self._combine(residuals, row) for row in self.inverse]
        for y, change in zip(self.fast, changes, strict=True):
            self.unknowns[y] = self._add(self.unknowns[y], change)
        names = list(self.system.rates)
        for y in self.slow:
            row = [self.balance.slopes[names.index(y)][names.index(x)] for x in self.fast]
            self.rates[y] = self._add(rates[y], self._combine(changes, row))

    @cached_property
    def _coordinates(self) -> dict[sp.Symbol, sp.Symbol]:
        """Each is measured from its limit, unless it runs along a family of fixed points."""
        kept = self.along | {y for y, limit in self.balance.factors.items() if limit == 0}
        taken = self.point.taken
        return {y: y if y in kept else claim_symbol(f"delta_{y}", taken) for y in self.slow}

    def write_system(self) -> ScalarSystem:
        expander, names, degree = self._make_expander(), self._coordinates, self.degree
        outputs = {name: expander.expand(x) for name, x in self.system.outputs.items()}
        shifts = {x: y - self.balance.factors[y] for y, x in names.items() if x != y}
        return replace(
            self.system,
            rates={names[y]: self._write_formula(x, degree) for y, x in self.rates.items()},
            outputs={name: self._write_formula(x, degree) for name, x in outputs.items()},
            taken=self.system.taken | {x.name for x in shifts},
            definitions={**self.system.definitions, **shifts},
            manifold={y: self._write_formula(self.unknowns[y], 2) for y in self.fast},
        )

    def _write_formula(self, series: CutSeries, degree: int) -> sp.Expr:
        distances, rests = [], []
        for y, side, weight in zip(self.slow, self.sides, self.monomials.weights, strict=True):
            if y in self.along:
                distances.append(side * (y - self.balance.factors[y]))
            else:
                distances.append(side * self._coordinates[y])
                rests.append(Remainder(self._coordinates[y], sp.Rational(degree + 1, weight)))
        polynomial = self.monomials.read_polynomial(series, degree)
        spell = partial(self.point.abbreviate, work=0)
        return sp.Add(write_polynomial(polynomial, distances, spell), *rests)


def reduce_to_centre_manifold(balance: LeadingBalance) -> Iterator[ScalarSystem]:
    """The system on it, to higher and higher degree. ``balance`` has the fixed point."""
    system = balance.ansatz.system
    if system.manifold or sp.Tuple(*system.rates.values()).has(TIME, Kinked):
        return
    with suppress(ArithmeticError, TooFewTerms):
        manifold = _Manifold(balance)
        for degree in DEGREES if manifold.fast and manifold.is_attracting else ():
            if manifold.count_monomials(degree) > MAX_MONOMIALS:
                return
            while manifold.degree < degree:
                manifold.add_degree()
            yield manifold.write_system()
