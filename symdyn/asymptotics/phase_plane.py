"""What becomes of each start of two equations, from the levels of their first integral.

On a level, a power of one unknown is a polynomial in the other, whose rate is then a power of that
polynomial. So the flow runs one way until it meets a zero. The order of the rate's zero says
whether it rests there or arrives in a finite time, and then it passes on or turns back. The order
in which zeros are met changes only at the levels that have a multiple one, the separatrices.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
import sympy as sp
from scipy.integrate import quad

from symdyn.asymptotics.first_integral import Levels, Signs, find_first_integral, refuse_plane
from symdyn.asymptotics.records import Formulas
from symdyn.asymptotics.units import make_symbol_like
from symdyn.core.errors import quote
from symdyn.core.names import choose_name
from symdyn.model.evaluate import make_function

MAX_DEGREE = 8
"""That of the polynomial. Past it there are too many regions to read."""

Outcome = Literal[
    "grows",
    "crosses zero, then grows",
    "turns back, then grows",
    "comes to rest",
    "turns back, then comes to rest",
    "circles",
]


class Fate(NamedTuple):
    """What becomes of the starts for which ``condition`` holds.

    ``value`` is the time of their blow-up, which may be infinite; or their period; or the progress
    at which they rest. There the rate has a zero of the given ``multiplicity``; if that is 1, the
    approach is exponential.
    """

    condition: sp.Basic
    outcome: Outcome
    value: sp.Expr
    multiplicity: sp.Expr | None = None

    @property
    def blows_up(self) -> bool:
        return self.outcome.endswith("grows") and self.value != sp.oo


@dataclass(frozen=True)
class PhasePlane:
    """The ``fates`` are stated in the symbols that ``definitions`` writes in terms of the start.

    Those are the level, and the progress: one unknown, with the sign that makes it rise at first.
    """

    rates: Formulas
    first_integral: sp.Expr
    level_curve: sp.Eq
    """A power of one unknown in terms of the other, on a level."""
    speed: sp.Expr
    """The modulus of the other's rate, on a level."""
    separatrices: tuple[sp.Eq, ...]
    """The levels on which that has a multiple zero."""
    definitions: Formulas
    fates: tuple[Fate, ...]

    def find_fate(self, values: Mapping[str, float]) -> Fate | None:
        """The fate of one start, in numbers; None if it is at rest.

        ``values`` has the parameters, and ``x_0`` for each unknown x.
        """
        named = {name: sp.Rational(repr(float(x))) for name, x in values.items()}
        named |= {x.name: named[_name_start(x).name] for x in self.rates}

        def put_in(expr: sp.Basic) -> Any:
            expr = expr.xreplace(self.definitions)
            return expr.xreplace({x: named[x.name] for x in expr.free_symbols})

        if all(put_in(rate) == 0 for rate in self.rates.values()):
            return None
        for condition, outcome, value, multiplicity in self.fates:
            if put_in(condition):
                number = put_in(value).replace(sp.Integral, _integrate_numerically)
                return Fate(sp.true, outcome, number.evalf(), multiplicity and put_in(multiplicity))
        refuse_plane("this start is on an axis, where the direction of the flow changes")


def _integrate_numerically(integrand: sp.Expr, limits: sp.Tuple) -> sp.Float:
    x, low, high = limits
    function = make_function([x], integrand)
    with np.errstate(all="ignore"):
        return sp.Float(quad(function, float(low), float(high), limit=200)[0])


def _name_start(x: sp.Symbol) -> sp.Symbol:
    return make_symbol_like(x, f"{x}_0")


class _Form(NamedTuple):
    """``x' = gain * y**power``, and ``y**order - polynomial`` is conserved."""

    x: sp.Symbol
    y: sp.Symbol
    gain: sp.Expr
    power: sp.Expr
    order: int
    polynomial: sp.Expr


def derive_phase_plane(
    rates: Formulas, lowest: Mapping[sp.Symbol, int] | None = None
) -> PhasePlane:
    """The fates of ``x' = rates[x]``. The symbols in ``lowest`` are whole, and at least that."""
    signs = Signs(lowest or {})
    form = _read_form(rates, signs)
    x, y = form.x, form.y
    taken = {symbol.name for symbol in sp.Tuple(*rates, *rates.values()).free_symbols}
    level, progress, direction = (sp.Symbol(choose_name(name, taken, "'")) for name in "Cbd")
    position = sp.Symbol(choose_name("x", taken, "'"), real=True)
    start, integral = {z: _name_start(z) for z in rates}, y**form.order - form.polynomial
    heading = sp.sign(rates[x]).xreplace(start)

    fates: list[Fate] = []
    for facts, way, sign in _list_halves(form, direction, signs):
        levels = Levels(form.polynomial.xreplace({x: way * position}), position, level, signs)
        fates += _list_fates(_Flow(form, levels), progress, sign, facts)
    definitions = {level: integral.xreplace(start), progress: heading * start[x]}
    if any(fate.condition.has(direction) for fate in fates):
        definitions[direction] = heading
    curve = level + form.polynomial
    height = sp.Abs(curve, evaluate=False) if form.order % 2 else curve
    return PhasePlane(
        dict(rates),
        integral,
        sp.Eq(y**form.order, curve, evaluate=False),
        sp.Abs(form.gain) * height ** (form.power / form.order),
        tuple(sp.Eq(level, value) for value in levels.critical_levels),
        definitions,
        tuple(fates),
    )


def _read_form(rates: Formulas, signs: Signs) -> _Form:
    """Take for x an unknown whose rate is a power of the other."""
    if len(rates) != 2 or 0 in rates.values():
        refuse_plane("it takes two unknowns that both move")
    reason = "neither rate is a power of the other unknown alone"
    for x, y in (tuple(rates), tuple(rates)[::-1]):
        gain, power = rates[x].as_coeff_exponent(y)
        if gain.has(x, y):
            continue
        integral = find_first_integral({x: rates[x], y: rates[y]})
        rest, own = integral.as_independent(y, as_Add=True)
        weight, order = sp.factor(own).as_coeff_exponent(y)
        polynomial = sp.expand(sp.cancel(-rest / weight))
        exponents = [signs.bound(n) for n in (power, order - 1, power + 1 - order)]
        if weight.has(x, y) or not order.is_Integer or not polynomial.is_polynomial(x):
            reason = f"{quote(integral)} is no power of {y} plus a polynomial in {x}"
        elif not all(n.is_integer and n.is_nonnegative for n in exponents):
            reason = f"the rates or the first integral may be singular at {y} = 0"
        elif sp.degree(polynomial, x) > MAX_DEGREE:
            reason = f"the first integral has a degree above {MAX_DEGREE} in {x}"
        else:
            return _Form(x, y, gain, power, int(order), polynomial)
    refuse_plane(reason)


def _list_halves(
    form: _Form, direction: sp.Symbol, signs: Signs
) -> Iterator[tuple[list[sp.Basic], int, int]]:
    """The cases that differ: their conditions, the way that x goes, and the sign of the curve."""
    is_symmetric = sp.expand(form.polynomial - form.polynomial.xreplace({form.x: -form.x})) == 0
    for sides in [(1,), (-1,)] if form.order % 2 else [(1, -1)]:
        facts: list[sp.Basic] = []
        if form.order % 2:
            facts.append((sp.Gt if sides[0] > 0 else sp.Lt)(_name_start(form.y), 0))
        known = {signs.find(form.gain * sp.Integer(side) ** form.power) for side in sides}
        if is_symmetric or known in ({1}, {-1}):
            yield facts, -1 if known == {-1} else 1, sides[0]
        else:
            yield [*facts, direction > 0], 1, sides[0]
            yield [*facts, direction < 0], -1, sides[0]


class _End(NamedTuple):
    """A `Fate` without its condition."""

    outcome: Outcome
    value: sp.Expr
    multiplicity: sp.Expr | None = None


@dataclass(frozen=True)
class _Flow:
    """The motion along the curves of ``levels``, whose position is the progress."""

    form: _Form
    levels: Levels

    def follow(self, progress: sp.Symbol, stretch: int, band: int, sign: int) -> _End:
        """Go from zero to zero, from a start in that stretch where the curve has that sign."""
        levels, form = self.levels, self.form
        is_before_zero = levels.signs.bound(levels.ends[stretch + 1]).is_extended_nonpositive
        here, way, time = progress, 1, sp.S.Zero
        while True:
            end = stretch + (way > 0)
            ahead = sign * levels.find_sign(end, band)
            if ahead > 0 and levels.ends[end].is_infinite:
                time += self._measure_time(here, levels.ends[end], way, sign)
                if self._is_at_least_one(form.order / (form.power * levels.degree)):
                    time = sp.oo
                if way < 0:
                    return _End("turns back, then grows", time)
                return _End("crosses zero, then grows" if is_before_zero else "grows", time)
            if ahead > 0:
                stretch += way
                continue
            zero = levels.write_zero(stretch) if ahead else levels.ends[end]
            count = 1 if ahead else levels.count_multiplicity(end)
            if self._is_at_least_one(multiplicity := count * form.power / form.order):
                outcome: Outcome = "comes to rest" if way > 0 else "turns back, then comes to rest"
                return _End(outcome, zero, multiplicity)
            leg = self._measure_time(here, zero, way, sign)
            if way < 0:
                return _End("circles", 2 * leg)
            here, time = zero, time + leg
            if form.order % 2:  # y changes sign with the curve, and the rate of x does not
                sign, stretch = sign * (-1) ** count, stretch + (not ahead)
            else:
                way = -1

    def _is_at_least_one(self, exponent: sp.Expr) -> bool:
        signs = self.levels.signs
        if exponent.is_infinite or signs.bound(exponent - 1).is_nonnegative:
            return True
        return signs.decide(exponent - 1) >= 0

    def _measure_time(self, first: sp.Expr, last: sp.Expr, way: int, sign: int) -> sp.Expr:
        levels, form = self.levels, self.form
        curve = sign * (levels.level + levels.polynomial)
        slowness = curve ** (-form.power / form.order) / sp.Abs(form.gain)
        return sp.Integral(slowness, (levels.position, *(first, last)[::way]))


def _list_fates(
    flow: _Flow, progress: sp.Symbol, sign: int, facts: list[sp.Basic]
) -> Iterator[Fate]:
    """One fate for each stretch and run of bands that end alike, the furthest stretch first."""
    levels = flow.levels
    for stretch in reversed(range(len(levels.ends) - 1)):
        low, high = levels.ends[stretch : stretch + 2]
        ends = {
            band: flow.follow(progress, stretch, band, sign)
            for band in reversed(levels.bands)
            if sign in (levels.find_sign(stretch, band), levels.find_sign(stretch + 1, band))
        }
        for end, run in groupby(ends, ends.get):
            assert end
            bands = list(run)
            conditions = [*facts, *levels.bound_level(bands[-1], bands[0])]
            reaches_end = any(levels.find_sign(stretch + 1, band) == sign for band in bands)
            limits = [] if low.is_infinite else [progress > low]
            if not high.is_infinite:
                limits.append(progress <= high if reaches_end else progress < high)
            # A start at which x stands still has no direction, and so the progress 0.
            has_no_direction = sp.And(*limits).xreplace({progress: 0}) != sp.false
            if has_no_direction and not facts and any(map(levels.has_zero, bands)):
                conditions.append(sp.Ne(_name_start(flow.form.y), 0))
            yield Fate(sp.And(*conditions, *limits), *end)
