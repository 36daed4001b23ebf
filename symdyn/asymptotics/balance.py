"""Dominant balance as a linear program.

A layer hands over a ray of scalings: as its own time runs on, each unknown's exponent and that
of time change linearly with a distance ``theta``. No monomial of a rate may outgrow the
derivative that it drives. The next layer lies where one of them is about to.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize import linprog

from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.terms import NEGLIGIBLE, Degrees, Expander, Sizes

FAR = 100
"""A distance along a ray that stands for infinity."""

NUDGE = Fraction(1, 10_000)
"""A distance at which nothing has caught up yet."""

Rates = Mapping[sp.Symbol, sp.Expr]


def is_negligible(exponent: Fraction) -> bool:
    return exponent > NEGLIGIBLE / 2


class AffineExponent(NamedTuple):
    """An exponent along a ray."""

    start: Fraction
    slope: Fraction = Fraction()

    def at(self, theta: Fraction) -> Fraction:
        return self.start + theta * self.slope


@dataclass(frozen=True)
class Ray:
    """``sizes`` are what the unknowns would be if nothing new drove them.

    A damped unknown follows what drives it within its time of ``response``.
    """

    time: AffineExponent
    sizes: Mapping[sp.Symbol, AffineExponent]
    response: Mapping[sp.Symbol, AffineExponent]

    def sizes_at(self, theta: Fraction, small: sp.Symbol) -> Sizes:
        return {x: line.at(theta) for x, line in self.sizes.items()} | {small: Fraction(1)}


@dataclass(frozen=True)
class Balance:
    """A scaling: time is of order ``eps**time``, and each unknown of order ``eps**sizes[x]``."""

    theta: Fraction
    time: Fraction
    sizes: Mapping[sp.Symbol, Fraction]


class _Row(NamedTuple):
    """``constant + slope*theta + sum(weight * exponent)`` is not negative."""

    constant: Fraction
    slope: Fraction
    weights: Degrees


def find_balances(rates: Rates, ray: Ray, context: Context) -> list[Balance]:
    """The consistent scalings on ``ray``, the furthest first. There are none if it never ends.

    At the furthest, some unknowns act back on themselves. A nearer one is where an unknown is
    first driven off its course, which changes nothing else yet.
    """
    rows, found = _list_rows(rates, ray, context), []
    for held in (rows, rows | _keep_on_course(rates, ray)):
        balance = _find_furthest(held, ray, FAR)
        if 0 < balance.theta < FAR and balance not in found:
            found.append(balance)
        elif balance.theta == 0 and not found:
            raise OutOfReach("no scaling continues it: sums cancel in a way that was not resolved")
    return found


def find_resting_balance(rates: Rates, ray: Ray, context: Context) -> Balance:
    """The scaling at times of order one, for a problem that singles out none."""
    return _find_furthest(_list_rows(rates, ray, context), ray, float(ray.time.start))


def _list_rows(rates: Rates, ray: Ray, context: Context) -> set[_Row]:
    small = context.small
    expander = Expander(context, ray.sizes_at(NUDGE, small))
    rows, divisors = set(), set()

    def row(degrees: Degrees, line: AffineExponent, minus: sp.Symbol | None = None) -> _Row:
        weights = dict(degrees)
        constant = line.start + weights.pop(small, 0)
        if minus is not None:
            weights[minus] = weights.get(minus, Fraction()) - 1
        return _Row(constant, line.slope, frozenset(weights.items()))

    for x, rate in rates.items():
        for term in expander.terms(rate):
            rows.add(row(term.degrees, ray.response.get(x, ray.time), x))
            divisors |= {y for y, power in term.degrees if power < 0 and y != small}
    level = expander.level | {frozenset((x, -n) for x, n in each) for each in expander.level}
    rows |= {row(degrees, AffineExponent(Fraction())) for degrees in expander.small | level}
    rows |= {row(frozenset(), line, x) for x, line in ray.sizes.items()}
    for line in ray.response.values():
        rows.add(_Row(line.start - ray.time.start, line.slope - ray.time.slope, frozenset()))
    return rows | _keep_on_course(divisors, ray)


def _keep_on_course(unknowns: Iterable[sp.Symbol], ray: Ray) -> set[_Row]:
    """Keep ``unknowns`` from being larger than the ray has them."""
    lines = ((x, ray.sizes[x]) for x in unknowns if not is_negligible(ray.sizes[x].start))
    return {_Row(-a, -b, frozenset({(x, Fraction(1))})) for x, (a, b) in lines}


def _find_furthest(rows: set[_Row], ray: Ray, reach: float) -> Balance:
    """The largest distance, and there the smallest unknowns. The vertex is solved exactly."""
    unknowns = list(ray.sizes)
    table = sorted(
        (row.constant, row.slope, *(dict(row.weights).get(x, 0) for x in unknowns)) for row in rows
    )
    numbers = np.array(table, dtype=float)

    def optimum(goal: list[int], distance: tuple[float, float]) -> np.ndarray:
        bounds = [distance, *[(None, None)] * len(unknowns)]
        result = linprog(goal, -numbers[:, 1:], numbers[:, 0], bounds=bounds)
        if not result.success:
            raise OutOfReach("no scaling of the unknowns is consistent with the equations")
        return result.x

    distance = optimum([-1] + [0] * len(unknowns), (0, reach))[0]
    slack = numbers @ [1, *optimum([0] + [-1] * len(unknowns), (distance, distance))]
    tight = [row for row, left in zip(table, slack, strict=True) if left < 1e-8]
    if not 1e-9 < distance < reach - 1e-9:
        tight.append((Fraction(-round(distance)), 1, *[0] * len(unknowns)))
    solved, pivots = sp.Matrix([[*row[1:], -row[0]] for row in tight]).rref()
    point = [Fraction(x.p, x.q) for x in solved[: len(pivots), -1]]
    if pivots != tuple(range(len(unknowns) + 1)) or any(
        row[0] + sum(a * b for a, b in zip(row[1:], point, strict=True)) < 0 for row in table
    ):
        raise OutOfReach("the exponents are too close together to be told apart")
    return Balance(point[0], ray.time.at(point[0]), dict(zip(unknowns, point[1:], strict=True)))
