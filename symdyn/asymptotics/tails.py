"""How a layer ends: the tails of its unknowns, as formulas wherever they can be had."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symdyn.asymptotics.amplitudes import solve_amplitudes
from symdyn.asymptotics.balance import AffineExponent, is_negligible
from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.orbit import Growth
from symdyn.asymptotics.records import Formulas, Tail, TimeLayer
from symdyn.asymptotics.reduction import make_expander, tidy_formula
from symdyn.asymptotics.terms import NEGLIGIBLE, Expander, as_rational

MAX_DEGREE = 6
"""The highest degree of a polynomial that is fitted to the end of a correction."""


def drop_decaying_terms(expr: sp.Expr, time: sp.Symbol, context: Context) -> sp.Expr:
    """``expr`` without its exponentials that die out."""

    def decays(part: sp.Expr) -> bool:
        if not isinstance(part, sp.exp) or not context.numbers.knows(rate := part.exp.diff(time)):
            return False
        return bool(np.all(np.real(context.numbers.evaluate(rate)) < -1e-12))

    return expr.replace(decays, lambda _: sp.S.Zero)


def is_stable(
    sides: Formulas, speeds: Mapping[sp.Symbol, Fraction], context: Context, points: list[Any]
) -> list[bool]:
    """Whether the unknowns of ``sides`` are attracted, at each of ``points``."""
    if not sides:
        return [True] * len(points)
    levels = sorted({speeds[x] for x in sides})
    weights = np.array([1e3 ** levels.index(speeds[x]) for x in sides])[:, None]
    slopes = [[side.diff(x) for x in sides] for side in sides.values()]
    verdicts = []
    for point in points:
        entries = [[context.numbers.evaluate(slope, point) for slope in row] for row in slopes]
        by_unit = np.array(
            [[np.broadcast_to(x, context.numbers.width) for x in row] for row in entries]
        )
        matrices = np.nan_to_num(np.moveaxis(by_unit, -1, 0) * weights)
        roots = np.linalg.eigvals(matrices)
        verdicts.append(bool(np.all(roots.real < -1e-10 * np.abs(roots).max(axis=1)[:, None])))
    return verdicts


@dataclass(eq=False)
class LayerTails:
    layer: TimeLayer
    _tails: dict[sp.Expr, Tail | None] = field(default_factory=dict)
    _growths: dict[sp.Expr, Growth | None] = field(default_factory=dict)

    @property
    def context(self) -> Context:
        return self.layer.orbit.context

    @cached_property
    def expander(self) -> Expander:
        return make_expander(self.layer.balance, self.context)

    def leading(self, expr: sp.Expr) -> tuple[Fraction, sp.Expr]:
        """The order of a formula in the chart's unknowns, and its leading coefficient."""
        return next(iter(self.expander.series(expr).items()), (NEGLIGIBLE, sp.S.Zero))

    def point(self, time: float) -> dict[sp.Symbol, Any]:
        """Every unknown of the leading order, slaved or not."""
        point = self.layer.orbit.point(time)
        slaved = self.layer.reduced.slaved
        return point | {
            x: self.context.numbers.evaluate(formula, point) for x, formula in slaved.items()
        }

    def growth(self, expr: sp.Expr) -> Growth | None:
        if expr not in self._growths:
            self._growths[expr] = self.layer.orbit.growth(expr.xreplace(self.layer.reduced.slaved))
        return self._growths[expr]

    @cached_property
    def fastest(self) -> Tail:
        """The tail that grows at the largest exponential rate."""
        rates = {x: growth.rate for x in self.layer.orbit.rates if (growth := self.growth(x))}
        tail = self.tail(max(rates, key=rates.__getitem__))
        assert tail
        return tail

    @cached_property
    def time(self) -> AffineExponent:
        slope = {"power": -1, "exponential": 0, "blow-up": 1}[self.layer.orbit.end]
        return AffineExponent(self.layer.time_exponent, Fraction(slope))

    def line(self, order: Fraction, expr: sp.Expr) -> AffineExponent:
        """How the exponent of ``eps**order * expr`` goes on from the end of the layer."""
        if is_negligible(order) or not (growth := self.growth(expr)):
            return AffineExponent(NEGLIGIBLE)
        if not growth.rate:
            return AffineExponent(order, self.time.slope * growth.power)
        tail = self.tail(expr)
        assert tail
        ratio = float(self.context.numbers.evaluate(tail.rate / self.fastest.rate))
        close = (Fraction(ratio).limit_denominator(10**k) for k in range(1, 8))
        share = next(share for share in close if abs(share - ratio) < 2e-9)
        self.context.assume_zero(tail.rate - as_rational(share) * self.fastest.rate)
        return AffineExponent(order, -share)

    def tail(self, expr: sp.Expr) -> Tail | None:
        """The leading behaviour of a formula in the layer's unknowns; None if it dies out."""
        if expr not in self._tails:
            growth = self.growth(expr)
            self._tails[expr] = growth and self._tail(expr, growth)
        return self._tails[expr]

    def _tail(self, expr: sp.Expr, growth: Growth) -> Tail:
        def first_to_match(guesses: Iterator[sp.Expr], value: Any, tolerance: float) -> sp.Expr:
            for guess in guesses:
                if self.context.numbers.knows(guess) and not guess.has(
                    sp.nan, sp.zoo, sp.AccumBounds
                ):
                    error = np.abs(self.context.numbers.evaluate(guess) - value).max()
                    if error <= tolerance * np.abs(value).max():
                        return tidy_formula(guess)
            return self.context.name_number(value)

        rate = sp.S.Zero
        if growth.rate:
            rate = first_to_match(self._rates(expr), growth.rate, 1e-7)
            self.context.assume_sign(rate)
        shape = Tail(sp.S.One, growth.power, rate)
        amplitude = first_to_match(self._amplitudes(expr, shape), growth.amplitude, 1e-4)
        return shape._replace(amplitude=amplitude)

    def _rates(self, expr: sp.Expr) -> Iterator[sp.Expr]:
        """Guesses at the rate of growth. Another unknown's come last: they may agree by chance."""
        explicit = self.layer.explicit
        yield from self._list_exponents(expr.xreplace(self.layer.reduced.slaved).xreplace(explicit))
        if expr in self.layer.orbit.rates:
            slope = self.layer.orbit.rates[expr].diff(expr)
            if not slope.has(expr) and all(
                not (growth := self.growth(x)) or not growth.rate
                for x in slope.free_symbols & self.layer.orbit.rates.keys()
            ):
                yield self._compose_amplitude(slope, Tail(sp.S.One))
        yield from self._list_exponents(sp.Tuple(*explicit.values()))
        yield from (tail.rate for tail in list(self._tails.values()) if tail)

    def _list_exponents(self, expr: sp.Basic) -> Iterator[sp.Expr]:
        time = self.layer.time
        for power in sorted(expr.atoms(sp.exp), key=sp.default_sort_key):
            yield drop_decaying_terms(power.exp.diff(time), time, self.context)

    def _amplitudes(self, expr: sp.Expr, shape: Tail) -> Iterator[sp.Expr]:
        layer = self.layer
        written = expr.xreplace(layer.reduced.slaved)
        if written not in layer.orbit.rates:
            yield self._compose_amplitude(written, shape)
        elif written in layer.explicit and layer.orbit.end != "blow-up":
            yield self._limit(layer.explicit[written] / shape.at(layer.time))
        if written in layer.orbit.rates and shape.power == 1:
            rate = layer.orbit.rates[written]
            if all(self._is_bounded(x) for x in rate.free_symbols & layer.orbit.rates.keys()):
                yield self._compose_amplitude(rate, Tail(sp.S.One))
        if written in layer.explicit and shape.is_constant:
            yield layer.explicit[written]
        if (root := self._balanced_amplitudes.get(written)) is not None:
            left_open = [x for x in layer.orbit.rates if root.has(x)]
            if all((growth := self.growth(x)) and growth.power != 1 for x in left_open):
                yield root.xreplace(
                    {x: tail.amplitude for x in left_open if (tail := self.tail(x))}
                )

    @cached_property
    def _balanced_amplitudes(self) -> dict[sp.Symbol, sp.Expr]:
        """Those that the equations determine, given the limits of the closed forms."""
        layer = self.layer
        try:
            growths = {x: self.growth(x) for x in layer.orbit.rates}
        except OutOfReach:
            return {}
        known = {}
        for x, formula in layer.explicit.items():
            if (growth := growths[x]) and not growth.rate:
                if layer.orbit.end != "blow-up":
                    formula = self._limit(formula / layer.time ** as_rational(growth.power))
                if self.context.numbers.knows(formula) and not formula.has(sp.nan, sp.zoo):
                    known[x] = formula
        return solve_amplitudes(layer, growths, known)

    def _is_bounded(self, x: sp.Symbol) -> bool:
        growth = self.growth(x)
        return not growth or (growth.power <= 0 and not growth.rate)

    def _compose_amplitude(self, expr: sp.Expr, shape: Tail) -> sp.Expr:
        """The amplitude of ``expr`` from the tails of the unknowns in it."""
        time = self.layer.time
        unknowns = [x for x in self.layer.orbit.rates if expr.has(x)]
        tails = {x: tail.at(time) if (tail := self.tail(x)) else sp.S.Zero for x in unknowns}
        if self.layer.orbit.end == "blow-up":
            return self._limit((expr.xreplace(tails) / shape.at(time)).xreplace({time: 1 / time}))
        return self._limit(expr.xreplace(tails) / shape.at(time))

    def _limit(self, expr: sp.Expr) -> sp.Expr:
        """A guess at the limit, cheap where SymPy's own would be open-ended."""
        time = self.layer.time
        if expr.has(time) and sp.count_ops(expr) < 400:
            if (direct := drop_decaying_terms(expr, time, self.context)).has(
                time, sp.nan
            ) or direct == 0:
                direct = drop_decaying_terms(sp.powsimp(sp.expand_mul(expr)), time, self.context)
            expr = direct
            if expr.has(time) and expr.is_rational_function(time):
                expr = sp.cancel(expr.xreplace({time: 1 / time})).xreplace({time: sp.S.Zero})
        return expr

    def polynomial(self, expr: sp.Expr) -> list[sp.Expr]:
        """The coefficients, rising, of the polynomial that ``expr`` settles on."""
        layer, context = self.layer, self.context
        expr = expr.xreplace(layer.reduced.slaved)
        formula = drop_decaying_terms(expr.xreplace(layer.explicit), layer.time, context)
        if not formula.has(*layer.orbit.rates) and formula.is_polynomial(layer.time):
            formula = sp.expand(formula)
            degree = max(sp.degree(formula, layer.time), 0)
            return [tidy_formula(formula.coeff(layer.time, n)) for n in range(degree + 1)]
        times = layer.orbit.last * np.linspace(0.5, 1, 2 * MAX_DEGREE + 4)
        values = layer.orbit.sample(expr, times)
        noise = 1e-8 * max(np.abs(values).max(), 1e-2)
        for used in range(MAX_DEGREE + 1):
            fit = np.polynomial.polynomial.polyfit(times, values, used)
            if np.abs(np.polynomial.polynomial.polyval(times, fit).T - values).max() < noise:
                found = [
                    context.name_number(c) if np.abs(c).max() > noise / 100 else 0 for c in fit
                ]
                return list(map(sp.sympify, found))
        raise OutOfReach("a correction does not settle on a polynomial")
