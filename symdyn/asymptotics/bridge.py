"""Equations that hold both in a layer that blows up and in the one that ends the blow-up.

The later layer starts from the self-similar profile only in the limit. The departure from that
profile is a second small quantity: units that merge are still apart, and near rivals of the first
to blow up have not yet fallen behind. It is carried whole by starting where the earlier layer does,
with every term that leads in either of the two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import sympy as sp

from symdyn.asymptotics.balance import is_negligible
from symdyn.asymptotics.records import Formulas, TimeLayer
from symdyn.asymptotics.reduction import eliminate_constraints, make_expander, tidy_formula
from symdyn.asymptotics.terms import Expander, Sizes, as_rational
from symdyn.asymptotics.units import Mean, varies_by_unit


@dataclass(frozen=True)
class Bridge:
    """In the time and the scaled unknowns of the earlier layer; see `LayerEquations`.

    The small parameter stands before the terms that catch up. ``outputs`` are not scaled.
    """

    equations: Formulas
    constraints: Formulas
    slaved: Formulas
    rates: Formulas
    outputs: Formulas


def can_bridge(earlier: TimeLayer, later: TimeLayer) -> bool:
    """Whether there is a departure to carry, and the two layers have the same unknowns for it."""
    return (
        later.entry.similarity is not None
        and later.orbit.end == "power"
        and len(earlier.orbit.start) > 1
        and not later.chart.residuals
        and earlier.reduced.constraints.keys() == earlier.reduced.slaved.keys()
        and earlier.reduced.slaved.keys() == later.reduced.constraints.keys()
        and not any(map(is_negligible, earlier.balance.sizes.values()))
    )


def build_bridge(earlier: TimeLayer, later: TimeLayer, keys: Sequence[sp.Symbol]) -> Bridge | None:
    """The bridge with these outputs, or None if its constraints are not linear."""
    context, sizes, speeds = earlier.orbit.context, earlier.balance.sizes, earlier.reduced.speeds
    expanders = [make_expander(layer.balance, context) for layer in (earlier, later)]

    def rescale(expr: sp.Expr, order: Fraction) -> sp.Expr:
        kept = _keep_leading_terms(expr, expanders, [Fraction()] * len(expanders))
        power, rest = _pull_out_scale(kept, expanders[0].sizes, context.small)
        return context.small ** as_rational(power - order) * rest

    sides = {
        x: _multiply_out_units(rescale(rate, sizes[x] - speeds.get(x, earlier.time_exponent)))
        for x, rate in earlier.chart.rates.items()
    }
    constraints = {x: sides.pop(x) for x in speeds}
    if any(mean.has(*speeds) for side in constraints.values() for mean in side.atoms(Mean)):
        return None
    slaved, implicit = eliminate_constraints(constraints, context)
    if implicit:
        return None
    rates = {x: rate.xreplace(slaved) for x, rate in sides.items()}
    outputs = {key: rescale(earlier.chart.outputs[key], Fraction()) for key in keys}
    return Bridge(sides, constraints, slaved, rates, outputs)


def _pull_out_scale(expr: sp.Expr, sizes: Sizes, small: sp.Symbol) -> tuple[Fraction, sp.Expr]:
    """A power of ``small``, and what ``expr`` is besides in the scaled unknowns."""
    if expr in sizes:
        return sizes[expr], sp.S.One if expr == small else expr
    if expr.is_Pow and expr.exp.is_Rational:
        power, base = _pull_out_scale(expr.base, sizes, small)
        return power * Fraction(expr.exp.p, expr.exp.q), base**expr.exp
    parts = [_pull_out_scale(part, sizes, small) for part in expr.args]
    if expr.is_Mul or isinstance(expr, Mean):
        return sum((power for power, _ in parts), Fraction()), expr.func(*(x for _, x in parts))
    least = min(power for power, _ in parts) if expr.is_Add else Fraction()
    scaled = [small ** as_rational(power - least) * rest for power, rest in parts]
    return least, expr.func(*scaled) if scaled else expr


def _multiply_out_units(expr: sp.Expr) -> sp.Expr:
    """``expr`` in averages of monomials. Sums that have only such averages stay whole."""
    whole = {
        total: sp.Symbol(f" {k}")
        for k, total in enumerate(sorted(expr.atoms(sp.Add), key=sp.default_sort_key))
        if not varies_by_unit(total)
        if not any(mean.has(sp.Add) for mean in total.atoms(Mean))
    }
    expanded = sp.expand(expr.xreplace(whole))
    return tidy_formula(sp.collect(expanded, list(whole.values()))).xreplace(
        {name: total for total, name in whole.items()}
    )


def _keep_leading_terms(
    expr: sp.Expr, expanders: Sequence[Expander], margins: Sequence[Fraction]
) -> sp.Expr:
    """``expr`` with the terms of each sum that lead, within a margin, in any of the scalings.

    Products stay whole, so a factor that comes to vanish still stops all that it multiplies.
    A term that cancels against others passes on a margin, since its own corrections then count.
    """
    if expr.is_Mul or isinstance(expr, Mean):
        return expr.func(*(_keep_leading_terms(part, expanders, margins) for part in expr.args))
    if expr.is_Pow and not expr.exp.free_symbols:
        return _keep_leading_terms(expr.base, expanders, margins) ** expr.exp
    if not expr.is_Add:
        return expr
    limits = [each.find_order(expr) + m for each, m in zip(expanders, margins, strict=True)]
    kept = []
    for term in expr.args:
        room = [top - each.find_order(term) for each, top in zip(expanders, limits, strict=True)]
        if max(room) >= 0:
            kept.append(_keep_leading_terms(term, expanders, [max(r, Fraction()) for r in room]))
    return sp.Add(*kept)
