"""The amplitudes with which a layer ends, as formulas in the parameters.

Put a power of time for each unknown, and the dominant terms of the equations become algebraic
equations for the amplitudes; for a layer that comes to rest, they are those of its fixed point.
The numerical orbit says which of their roots is meant.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.orbit import Growth
from symdyn.asymptotics.records import Formulas, TimeLayer
from symdyn.asymptotics.reduction import list_factors, tidy_formula
from symdyn.asymptotics.terms import Expander, as_rational
from symdyn.asymptotics.units import PerUnit

MAX_OPERATIONS = 120
"""A longer equation is not factored, and so not solved."""
AGREEMENT = 1e-3
"""How closely a root must agree with the amplitude that was read off the orbit."""


def solve_amplitudes(
    layer: TimeLayer, growths: Mapping[sp.Symbol, Growth | None], known: Formulas
) -> dict[sp.Symbol, sp.Expr]:
    """The amplitudes that follow from the ``known`` ones. An unknown stands for its amplitude.

    Those that the equations leave open, such as that of a conserved sum, remain in the formulas.
    """
    context = layer.orbit.context
    point = {x: growth.amplitude for x, growth in growths.items() if growth}
    equations = [each.xreplace(known) for each in _list_dominant_terms(layer, growths)]
    solved: dict[sp.Symbol, sp.Expr] = {}
    while roots := [root for each in equations for root in _list_roots(each, point, context)]:
        x, root = min(roots, key=lambda pair: (pair[1].has(*point), sp.count_ops(pair[1])))
        solved = {y: tidy_formula(other.xreplace({x: root})) for y, other in solved.items()}
        solved[x] = root
        equations = [each.xreplace({x: root}) for each in equations]
    return solved


def _list_dominant_terms(
    layer: TimeLayer, growths: Mapping[sp.Symbol, Growth | None]
) -> Iterator[sp.Expr]:
    """What must vanish. Orders are counted in 1/t, or in the time that is left to a blow-up."""
    context, direction = layer.orbit.context, 1 if layer.orbit.end == "blow-up" else -1
    dead = {x: sp.S.Zero for x, growth in growths.items() if growth is None}
    powers = {x: growth.power for x, growth in growths.items() if growth and not growth.rate}
    sizes = {x: direction * power for x, power in powers.items()}
    expander = Expander(context, sizes | {context.small: Fraction(1)})
    for x, power in powers.items():
        is_slaved = x in layer.reduced.constraints
        rate = (layer.reduced.constraints if is_slaved else layer.orbit.rates)[x].xreplace(dead)
        if rate.has(PerUnit, sp.nan, sp.zoo, *(growths.keys() - powers.keys())):
            continue
        if sp.count_ops(rate) > MAX_OPERATIONS:
            continue
        with suppress(OutOfReach):
            terms = expander.series(rate)
            if power and not is_slaved:
                order = sizes[x] - direction
                terms[order] = terms.get(order, 0) + direction * as_rational(power) * x
            if terms:
                yield terms[min(terms)]


def _list_roots(
    equation: sp.Expr, point: Mapping[sp.Symbol, Any], context: Context
) -> Iterator[tuple[sp.Symbol, sp.Expr]]:
    """The solutions of ``equation`` for one unknown that agree with ``point``."""
    context.work.spend()
    if sp.count_ops(equation) > MAX_OPERATIONS or context.numbers.vanishes(equation):
        return
    for factor in list_factors(equation):
        for x in (x for x in point if factor.has(x)):
            for root in _solve_for(factor, x):
                error = abs(context.numbers.evaluate(root, point) - point[x])
                if np.all(error <= AGREEMENT * abs(point[x])):
                    yield x, tidy_formula(root)


def _solve_for(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """The roots of a sum of two powers of ``x``, or of a quadratic."""
    parts: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(expr)):
        coefficient, power = term.as_coeff_exponent(x)
        if coefficient.has(x):
            return []
        parts[power] = parts.get(power, 0) + coefficient
    if len(parts) == 2:
        (m, low), (n, high) = parts.items()
        if (m - n).is_positive:
            m, low, n, high = n, high, m, low
        if n - m == 1:
            return [-low / high]
        sizes = [tidy_formula(sign * low / high) ** (1 / (n - m)) for sign in (-1, 1)]
        return [sizes[0], -sizes[0], -sizes[1]]
    if parts.keys() == {0, 1, 2}:
        c, b, a = (parts[sp.Integer(n)] for n in range(3))
        return [(-b + sign * sp.sqrt(b**2 - 4 * a * c)) / (2 * a) for sign in (1, -1)]
    return []
