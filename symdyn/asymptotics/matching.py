"""Matching: a layer begins as the one before it ends."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np
import sympy as sp
from scipy.optimize import root

from symdyn.asymptotics.balance import Balance, is_negligible
from symdyn.asymptotics.closed import integrate_rational
from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.passage import Handover
from symdyn.asymptotics.records import Entry, Formulas, LayerEquations, Tail, TimeLayer
from symdyn.asymptotics.reduction import make_expander
from symdyn.asymptotics.similarity import Similarity
from symdyn.asymptotics.tails import LayerTails
from symdyn.asymptotics.terms import NEGLIGIBLE, Expander, as_rational
from symdyn.model.functions import absolute

FAINT = 1e-11
"""The amplitude with which a growing mode is started."""
SOON = 1e-7
"""The time at which a layer is started if it is singular at zero."""
LONG_BEFORE = -1e4
"""The time at which the layer that resolves a blow-up is started."""


def match_layers(
    handover: Handover, balance: Balance, reduced: LayerEquations, start: Formulas
) -> Entry:
    """The entry into the next layer. ``start`` is that of the whole problem."""
    ending, context = handover.ending, handover.ending.context
    layer = ending.layer
    pole = layer.pole  # named before the amplitudes are
    tails = {
        x: tail
        for x, line in handover.lines.items()
        if x in reduced.rates and not is_negligible(line.start)
        if line.at(balance.theta) == balance.sizes[x] and (tail := ending.tail(handover.formula(x)))
    }
    if any(x in layer.entry.offsets and tail.is_constant for x, tail in tails.items()):
        raise OutOfReach("the next layer would start from a multiple of log(1/eps)")
    unit = context.small ** as_rational(layer.time_exponent)
    if layer.orbit.end == "exponential":
        entry = _match_after_growth(ending, balance, reduced, tails)
    elif pole is not None:
        entry = _match_after_blow_up(ending, balance, reduced, tails, start)
    elif all(tail.power >= 0 and tail.power.denominator == 1 for tail in tails.values()):
        starts = {x: tail.amplitude for x, tail in tails.items() if tail.is_constant}
        entry = Entry("settling", layer.entry.shift, tails, 0.0, starts)
    else:
        starts = {x: tail.at(sp.Float(SOON)) for x, tail in tails.items()}
        entry = Entry("power law", layer.entry.shift - unit, tails, SOON, starts)
    return start_on_manifold(entry, reduced, context)


def start_on_manifold(entry: Entry, reduced: LayerEquations, context: Context) -> Entry:
    """Start the unknowns that constraints define implicitly on those constraints."""
    implicit = [x for x in reduced.constraints if x in reduced.rates]
    if not implicit:
        return entry
    point = {x: context.numbers.evaluate(entry.starts.get(x, sp.S.Zero)) for x in reduced.rates}
    places = context.numbers.find_places(implicit)

    def residuals(flat: np.ndarray) -> np.ndarray:
        moved = point | {x: flat[place] for x, place in zip(implicit, places, strict=True)}
        return context.numbers.flatten(
            implicit, (context.numbers.evaluate(reduced.constraints[x], moved) for x in implicit)
        )

    guess = context.numbers.flatten(implicit, (point[x] for x in implicit))
    if np.abs(residuals(guess)).max() < 1e-13:
        return entry
    found = root(residuals, guess, tol=1e-14).x
    if not np.abs(residuals(found)).max() < 1e-10:
        raise OutOfReach("the next layer's constraints have no solution where it should begin")
    starts = {
        x: context.name_number(found[at], 1e-13) for x, at in zip(implicit, places, strict=True)
    }
    return replace(entry, starts={**entry.starts, **starts})


def _match_after_growth(
    ending: LayerTails, balance: Balance, reduced: LayerEquations, tails: Mapping[sp.Symbol, Tail]
) -> Entry:
    context, rate = ending.context, ending.fastest.rate
    delay = as_rational(balance.theta) * sp.log(1 / context.small) / rate
    shift = ending.layer.entry.shift + context.small ** as_rational(balance.time) * delay
    firsts = [
        np.log(FAINT / np.abs(context.numbers.evaluate(tail.amplitude)).max())
        / context.numbers.evaluate(tail.rate)
        for tail in tails.values()
        if tail.rate != 0
    ]
    if not firsts:
        raise OutOfReach("its growing mode does not reach the next layer")
    first = float(min(firsts))
    offsets = {x: tail.amplitude * delay for x, tail in tails.items() if tail.power}
    if any(tail.power not in (0, 1) for tail in tails.values()) or any(
        formula.has(*offsets) for formula in reduced.rates.values()
    ):
        raise OutOfReach("log(1/eps) would enter the next layer's equations")
    starts = {x: tail.at(sp.Float(first)) for x, tail in tails.items()}
    return Entry("exponential growth", shift, tails, first, starts, rate, offsets)


def _match_after_blow_up(
    ending: LayerTails,
    balance: Balance,
    reduced: LayerEquations,
    tails: Mapping[sp.Symbol, Tail],
    start: Formulas,
) -> Entry:
    """The next layer is so short that corrections to the time of the blow-up may matter."""
    layer, context = ending.layer, ending.context
    if len(layer.chart.rates) == len(tails) == 1 and layer.entry.passage == "start":
        ((x, tail),) = tails.items()
        value = tail.amplitude * as_rational(Fraction((-LONG_BEFORE) ** tail.power))
        shift = (
            _expand_time_to_escape(layer, x, start[x], balance) if x in layer.chart.rates else None
        )
        if shift is not None:
            first = _expand_time_at(reduced.rates[x], x, value, context)
            return Entry("blow-up", shift, tails, first, {x: value})
    if min(layer.reduced.gaps, default=np.inf) <= balance.theta:
        raise OutOfReach(
            "the time of its blow-up has corrections that are longer than the layer that follows"
        )
    shift = layer.entry.shift + layer.pole * context.small ** as_rational(layer.time_exponent)
    ratio = min(min(layer.reduced.gaps, default=np.inf) / balance.theta, 4)
    first = -(1e12 ** float(1 / ratio))  # rounding and the neglected terms then err alike
    similarity = Similarity(layer.orbit, _list_powers(ending, balance))
    tails = _refine_tails(tails, similarity)
    starts = {x: tail.at(sp.Float(-first)) for x, tail in tails.items()}
    return Entry("blow-up", shift, tails, first, starts, similarity=similarity)


def _list_powers(ending: LayerTails, following: Balance) -> dict[sp.Symbol, Fraction]:
    """The power of the time left that takes each unknown to its size in the next layer."""
    sizes, powers = ending.layer.balance.sizes, {}
    for x in ending.layer.orbit.rates:
        if is_negligible(sizes[x]) or is_negligible(following.sizes.get(x, NEGLIGIBLE)):
            powers[x] = growth.power if (growth := ending.growth(x)) else Fraction()
        else:
            powers[x] = (following.sizes[x] - sizes[x]) / following.theta
    return powers


def _refine_tails(tails: Mapping[sp.Symbol, Tail], similarity: Similarity) -> dict[sp.Symbol, Tail]:
    """The tails with the profile's amplitudes, where they have only those read off the orbit."""
    context, refined = similarity.orbit.context, dict(tails)
    if similarity.profile is None:
        return refined
    unknowns = similarity.orbit.rates
    for x, place in zip(unknowns, context.numbers.find_places(unknowns), strict=True):
        if x in tails and tails[x].power < 0:
            amplitude = context.refine_number(tails[x].amplitude, similarity.profile[place])
            refined[x] = tails[x]._replace(amplitude=amplitude)
    return refined


def _integrate_exactly(integrand: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    terms = [term.as_coeff_exponent(x) for term in sp.Add.make_args(sp.expand(integrand))]
    if any(coefficient.has(x) for coefficient, _ in terms):
        return integrate_rational(integrand, x)
    return sp.Add(
        *(c * (sp.log(absolute(x)) if n == -1 else x ** (n + 1) / (n + 1)) for c, n in terms)
    )


def _expand_time_to_escape(
    layer: TimeLayer, x: sp.Symbol, start: sp.Expr, following: Balance
) -> sp.Expr | None:
    """Expand t = ∫ dx/rate in the layer, and keep what stays finite as x grows without bound.

    Powers of x belong to the next layer. A logarithm does too, but for a multiple of log(1/eps).
    """
    context, size = layer.orbit.context, layer.balance.sizes[x]
    small = context.small
    depth = int(following.theta / min(layer.reduced.gaps)) + 1
    series = make_expander(layer.balance, context, depth).series(1 / layer.chart.rates[x])
    stretch = as_rational(size - following.sizes[x]) * sp.log(1 / small)
    total = sp.S.Zero
    for order, integrand in series.items():
        if size + order > following.time:
            break
        if (integral := _integrate_exactly(integrand, x)) is None:
            return None
        finite = sp.S.Zero
        for term in sp.Add.make_args(integral):
            coefficient, shape = term.as_independent(x, as_Add=False)
            if isinstance(shape, sp.log):
                finite += coefficient * (stretch + sp.log(absolute(shape.args[0].args[0].diff(x))))
        at_start = integral.xreplace({x: start / small ** as_rational(size)})
        total += small ** as_rational(size + order) * (finite - at_start)
    return total


def _expand_time_at(rate: sp.Expr, x: sp.Symbol, value: sp.Expr, context: Context) -> float:
    """The integral of 1/rate up to a small ``value``, with no constant in its series."""
    expander = Expander(context, {x: Fraction(1), context.small: Fraction(1)}, length=8)
    integral = _integrate_exactly(sp.Add(*expander.series(1 / rate).values()), x)
    if integral is None:
        raise OutOfReach("the layer after its blow-up has no power series where it begins")
    return float(context.numbers.evaluate(integral.xreplace({x: value})))
