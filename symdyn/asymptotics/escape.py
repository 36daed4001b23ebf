"""How units with two unknowns escape from a small start, for a symbolic degree.

The engine needs numbers for exponents. For a ladder of such systems, each starting where the one
of the degree below has ended, the same balance can be made with the degree left as a symbol.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import sympy as sp
from scipy.integrate import quad

from symdyn.asymptotics.closed import integrate_rational
from symdyn.asymptotics.records import Formulas
from symdyn.asymptotics.units import Mean, make_symbol_like
from symdyn.core.errors import UnsupportedError
from symdyn.model.evaluate import make_function
from symdyn.model.functions import absolute

Outcome = Literal["grows", "crosses zero, then grows", "comes to rest"]


class Fate(NamedTuple):
    """What becomes of the units for which ``condition`` holds.

    ``value`` is the time of their blow-up, or the progress at which they rest. There the rate
    has a zero of the given ``multiplicity``; if that is 1, the approach is exponential.
    """

    condition: sp.Basic
    outcome: Outcome
    value: sp.Expr
    multiplicity: sp.Expr | None = None


@dataclass(frozen=True)
class Escape:
    """The escape ends, within a time ``eps**width``, when each unknown is ``eps**sizes[x]``.

    It begins with unknowns that are smaller by ``eps**handicap[x]``, and takes a time of
    ``eps**delay`` times the earliest blow-up among the ``fates``. These are stated in the
    symbols that ``definitions`` writes in terms of the scaled start.
    """

    sizes: Formulas
    width: sp.Expr
    handicap: Formulas
    delay: sp.Expr
    equations: Formulas
    """The exact rates, in the scaling of the end."""
    conserved: sp.Expr
    definitions: Formulas
    fates: tuple[Fate, ...]

    def blow_up_time(self, values: Mapping[str, Any]) -> float:
        """The earliest blow-up, or infinity. ``values`` has the parameters and the starts."""
        arrays = dict(
            zip(values, np.broadcast_arrays(*map(np.atleast_1d, values.values())), strict=True)
        )
        times = [np.inf]
        for row in zip(*arrays.values(), strict=True):
            named = {name: sp.Rational(repr(float(x))) for name, x in zip(arrays, row, strict=True)}

            def number(expr: sp.Basic, named: Mapping[str, sp.Expr] = named) -> Any:
                expr = expr.xreplace(self.definitions)
                return expr.xreplace(
                    {x: named[x.name] for x in expr.free_symbols if x.name in named}
                )

            for fate in self.fates:
                if isinstance(fate.value, sp.Integral) and number(fate.condition):
                    ((x, low, high),) = fate.value.limits
                    integrand = make_function([x], number(fate.value.function))
                    times.append(quad(integrand, float(number(low)), float(high))[0])
        return min(times)


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"no escape can be derived for a symbolic degree: {reason}")


@dataclass(frozen=True)
class _Ladder:
    small: sp.Symbol
    degree: sp.Symbol
    lowest: int

    def least(self, items: list[sp.Expr], key: Any) -> sp.Expr:
        """The item whose ``key`` is the least at every degree."""
        above = {self.degree: self.lowest + sp.Dummy(nonnegative=True)}
        for item in items:
            if all(
                sp.factor((key(other) - key(item)).xreplace(above)).is_nonnegative
                for other in items
            ):
                return item
        _refuse("which term dominates depends on the degree")

    def order(self, term: sp.Expr, sizes: Formulas) -> sp.Expr:
        powers = sp.powsimp(term.replace(Mean, lambda inside: inside)).as_powers_dict()
        return sp.Add(*(powers.get(x, 0) * size for x, size in sizes.items()))


def derive_escape(rates: Formulas, small: sp.Symbol, degree: sp.Symbol, lowest: int = 2) -> Escape:
    """Derive the escape of ``x' = rates[x]``, for every ``degree`` from ``lowest`` on."""
    if len(rates) != 2:
        _refuse("each unit must have two unknowns")
    ladder = _Ladder(small, degree, lowest)
    terms = {x: [sp.powsimp(t) for t in sp.Add.make_args(sp.expand(f))] for x, f in rates.items()}
    ones = dict.fromkeys(rates, sp.S.One)
    driving = {x: ladder.least(terms[x], lambda term: ladder.order(term, ones)) for x in rates}

    time, exponents = sp.Dummy(), {x: sp.Dummy() for x in rates}
    balance = [
        ladder.order(driving[x], {**exponents, small: 1}) + time - exponents[x] for x in rates
    ]
    solution = sp.solve(balance, list(exponents.values()), dict=True)
    if len(solution) != 1 or len(solution[0]) != 2:
        _refuse("the dominant terms leave no family of scalings")
    family = {x: solution[0][exponent] for x, exponent in exponents.items()}
    gaps = [
        ladder.order(term / driving[x], {**family, small: 1})
        for x in rates
        for term in terms[x]
        if term != driving[x]
    ]
    catching = [root for gap in gaps for root in sp.solve(gap, time)]
    if not catching:
        _refuse("no neglected term ever catches up")
    width = sp.factor(ladder.least(catching, lambda root: root))
    sizes = {x: sp.factor(size.xreplace({time: width})) for x, size in family.items()}

    before = {x: size.xreplace({degree: degree - 1}) for x, size in sizes.items()}
    delays = {sp.factor(root) for x in rates for root in sp.solve(family[x] - before[x], time)}
    if len(delays) != 1:
        _refuse("one degree does not end on the family of scalings of the next")

    equations = {
        x: _rescale_rate(rate, sizes, small, width - sizes[x]) for x, rate in rates.items()
    }
    unit_free = {x: term.xreplace({small: 1}) for x, term in driving.items()}
    handicap = {x: sp.factor(before[x] - sizes[x]) for x in rates}
    return Escape(
        sizes,
        width,
        handicap,
        delays.pop(),
        equations,
        find_first_integral(rates),
        *_find_fates(unit_free),
    )


def _rescale_rate(rate: sp.Expr, sizes: Formulas, small: sp.Symbol, lead: sp.Expr) -> sp.Expr:
    """``small**lead * rate`` with each unknown multiplied by its size."""
    powers = {
        p: p * small ** (sizes[p.base] * p.exp) for p in rate.atoms(sp.Pow) if p.base in sizes
    }
    scaled = rate.xreplace(powers | {x: x * small**size for x, size in sizes.items()})
    return sp.powsimp(small**lead * scaled, deep=True).replace(
        lambda part: part.is_Pow and part.base == small, lambda part: small ** sp.factor(part.exp)
    )


def find_first_integral(rates: Formulas) -> sp.Expr:
    """The first integral of two equations whose ratio separates."""
    (x, f), (y, g) = rates.items()
    parts = sp.separatevars(sp.powsimp(sp.factor(g / f)), [x, y], dict=True)
    if parts is None or parts["coeff"].has(Mean):
        _refuse("the ratio of the two rates does not separate")
    left, right = integrate_rational(1 / parts[y], y), integrate_rational(parts[x], x)
    if left is None or right is None:
        _refuse("the separated equation has no elementary integral")
    total = sp.expand(left - parts["coeff"] * right, log=False).replace(absolute, lambda z: z)
    logs = sorted(total.atoms(sp.log), key=sp.default_sort_key)
    if len(weights := {total.coeff(log) for log in logs}) == 1:
        inside = sp.expand(sp.Mul(*(log.args[0] for log in logs)))
        inside *= sp.sign(inside.xreplace({x: 0, y: 0})) or 1  # the units start near zero
        total = sp.expand(total.xreplace(dict.fromkeys(logs, 0)) / weights.pop()) + sp.log(inside)
    if sp.cancel(total.diff(x) + total.diff(y) * sp.Mul(*parts.values())) != 0:
        _refuse("no first integral was found")
    return total


def _find_fates(driving: Formulas) -> tuple[Formulas, tuple[Fate, ...]]:
    """Follow the unknown whose rate has one sign along a level of the first integral."""
    pairs = [(x, y) for x in driving for y in driving if x != y and not driving[x].has(x)]
    if not pairs:
        _refuse("neither unknown has a rate that is free of it")
    x, y = pairs[0]
    gain, power = driving[x].as_coeff_exponent(y)
    integral = find_first_integral({x: driving[x], y: driving[y]})
    integral = sp.expand(integral / integral.coeff(y, 2))
    level, progress, position = sp.Symbol("C"), sp.Symbol("b"), sp.Symbol("x", real=True)
    square = (level - integral + y**2).xreplace({x: position})
    curvature = square.coeff(position, 2)
    if square != level + curvature * position**2 or not sp.posify(curvature)[0].is_positive:
        _refuse("the levels of the first integral are no hyperbolas")
    start = {z: make_symbol_like(z, f"{z}_0") for z in driving}
    definitions = {
        level: integral.xreplace(start),
        progress: (sp.sign(driving[x]) * x).xreplace(start),
    }

    # The progress rises at the rate |gain| square**(power/2). It starts where the square is
    # positive, so the zeros of that, if it has any, are all ahead of it or all behind.
    time = sp.Integral(square ** (-power / 2) / sp.Abs(gain), (position, progress, sp.oo))
    rest = -sp.sqrt(-level / curvature)
    return definitions, (
        Fate(progress > 0, "grows", time),
        Fate((progress <= 0) & (level > 0), "crosses zero, then grows", time),
        Fate((progress < 0) & (level <= 0), "comes to rest", rest, power / 2),
    )
