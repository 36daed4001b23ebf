"""What two equations conserve, and the shape of its levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, cmp_to_key
from typing import NoReturn

import sympy as sp

from symdyn.asymptotics.closed import integrate_rational
from symdyn.asymptotics.records import Formulas
from symdyn.asymptotics.units import Mean
from symdyn.core.errors import UnsupportedError, quote
from symdyn.model.functions import absolute


def refuse_plane(reason: str) -> NoReturn:
    raise UnsupportedError(f"the phase plane cannot be derived: {reason}")


def find_first_integral(rates: Formulas) -> sp.Expr:
    """The first integral of two equations whose ratio separates."""
    (x, f), (y, g) = rates.items()
    parts = sp.separatevars(sp.powsimp(sp.factor(g / f)), [x, y], dict=True)
    if parts is None or parts["coeff"].has(Mean):
        refuse_plane("the ratio of the two rates does not separate")
    left, right = integrate_rational(1 / parts[y], y), integrate_rational(parts[x], x)
    if left is None or right is None:
        refuse_plane("the separated equation has no elementary integral")
    total = sp.expand(left - parts["coeff"] * right, log=False).replace(absolute, lambda z: z)
    logs = sorted(total.atoms(sp.log), key=sp.default_sort_key)
    if len(weights := {total.coeff(log) for log in logs}) == 1:
        inside = sp.expand(sp.Mul(*(log.args[0] for log in logs)))
        inside *= sp.sign(inside.xreplace({x: 0, y: 0})) or 1  # the units start near zero
        total = sp.expand(total.xreplace(dict.fromkeys(logs, 0)) / weights.pop()) + sp.log(inside)
    if sp.cancel(total.diff(x) + total.diff(y) * sp.Mul(*parts.values())) != 0:
        refuse_plane("no first integral was found")
    return total


@dataclass(frozen=True)
class Signs:
    """Decides signs that hold for all values. Each of ``lowest`` is whole, and at least that."""

    lowest: Mapping[sp.Symbol, int] = field(default_factory=dict)

    def bound(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` in symbols that SymPy knows the range of."""
        above = {x: n + sp.Dummy(integer=True, nonnegative=True) for x, n in self.lowest.items()}
        return sp.factor(sp.sympify(expr).xreplace(above))

    def find(self, expr: sp.Expr) -> int | None:
        if expr.is_number and not expr.is_Rational:  # SymPy cannot see that nested roots cancel
            expr = sp.N(expr, 40, chop=1e-30)
        expr = self.bound(expr)
        return 0 if expr.is_zero else 1 if expr.is_positive else -1 if expr.is_negative else None

    def decide(self, expr: sp.Expr) -> int:
        if (sign := self.find(expr)) is None:
            refuse_plane(f"its regions depend on the sign of {quote(expr)}")
        return sign

    def sort(self, values: list[sp.Expr]) -> list[sp.Expr]:
        """The distinct values, rising."""
        rising = sorted(values, key=cmp_to_key(self._compare))
        return [a for k, a in enumerate(rising) if not k or self._compare(a, rising[k - 1])]

    def _compare(self, a: sp.Expr, b: sp.Expr) -> int:
        return self.decide(a - b)


class root_between(sp.Function):
    """The zero of a polynomial, given as a `Lambda`, that is monotonic between two ends."""

    @classmethod
    def eval(cls, function: sp.Lambda, low: sp.Expr, high: sp.Expr) -> sp.Expr | None:
        if sp.Tuple(function, low, high).free_symbols:
            return None
        roots = sp.Poly(function.expr, *function.variables).nroots(30, maxsteps=500)
        return next((root for root in roots if root.is_real and low < root < high), sp.nan)


@dataclass(frozen=True)
class Levels:
    """The curves ``level + polynomial``, as functions of ``position``.

    The critical points cut the line into stretches, numbered from the left, on each of which a
    curve is monotonic. The levels at which a curve touches zero at one of them cut the levels into
    bands. These are numbered upwards, and an odd one is such a single level.
    """

    polynomial: sp.Expr
    position: sp.Symbol
    level: sp.Symbol
    signs: Signs

    @cached_property
    def _expanded(self) -> sp.Poly:
        return sp.Poly(self.polynomial, self.position)

    @property
    def degree(self) -> int:
        return self._expanded.degree()

    @cached_property
    def _critical_points(self) -> dict[sp.Expr, int]:
        """Each with its multiplicity as a zero of the slope."""
        slope = self._expanded.diff()
        if slope.domain.is_ZZ or slope.domain.is_QQ:
            return dict(slope.real_roots(multiple=False))
        roots = sp.roots(slope, cubics=False, quartics=False)
        is_real = {root: self.signs.bound(root).is_real for root in roots}
        if sum(roots.values()) < slope.degree() or None in is_real.values():
            refuse_plane(f"the real zeros of {quote(slope.as_expr())} are not known")
        return {root: count for root, count in roots.items() if is_real[root]}

    @cached_property
    def ends(self) -> list[sp.Expr]:
        """Stretch k lies between the ends k and k + 1."""
        return [-sp.oo, *self.signs.sort(list(self._critical_points)), sp.oo]

    @cached_property
    def critical_levels(self) -> list[sp.Expr]:
        return self.signs.sort([self._find_touching_level(end) for end in self.ends[1:-1]])

    @property
    def bands(self) -> range:
        return range(2 * len(self.critical_levels) + 1)

    def _find_touching_level(self, point: sp.Expr) -> sp.Expr:
        return sp.expand(-self.polynomial.xreplace({self.position: point}))

    @cached_property
    def _touching_bands(self) -> dict[sp.Expr, int]:
        return {
            end: 2 * k + 1
            for end in self.ends[1:-1]
            for k, level in enumerate(self.critical_levels)
            if not self.signs.decide(self._find_touching_level(end) - level)
        }

    def find_sign(self, end: int, band: int) -> int:
        """The sign of the curves of a band at one of the ends."""
        point = self.ends[end]
        if point.is_infinite:
            return self.signs.decide(self._expanded.LC()) * int(sp.sign(point)) ** self.degree
        return int(sp.sign(band - self._touching_bands[point]))

    def has_zero(self, band: int) -> bool:
        return len({self.find_sign(end, band) for end in range(len(self.ends))}) > 1

    def count_multiplicity(self, end: int) -> int:
        """That of the zero of the curve that touches there."""
        return self._critical_points[self.ends[end]] + 1

    def write_zero(self, stretch: int) -> sp.Expr:
        """Where a curve changes sign within a stretch, if it does."""
        curve, position = self.level + self.polynomial, self.position
        if self.degree == 1:
            return -curve.xreplace({position: 0}) / self._expanded.LC()
        centre = self.ends[1]
        if self._critical_points.get(centre) == self.degree - 1:  # a single power about it
            side, height = 1 if stretch else -1, sp.expand(curve.xreplace({position: centre}))
            power = -height / (self._expanded.LC() * side**self.degree)
            return centre + side * power ** sp.Rational(1, self.degree)
        return root_between(sp.Lambda(position, curve), *self.ends[stretch : stretch + 2])

    def bound_level(self, first: int, last: int) -> list[sp.Basic]:
        """The conditions for being in one of the bands from ``first`` to ``last``."""
        levels = self.critical_levels
        if first == last and first % 2:
            return [sp.Eq(self.level, levels[first // 2])]
        facts = []
        if first:
            facts.append((sp.Ge if first % 2 else sp.Gt)(self.level, levels[(first - 1) // 2]))
        if last < self.bands[-1]:
            facts.append((sp.Le if last % 2 else sp.Lt)(self.level, levels[last // 2]))
        return facts
