"""From the end of one layer to the ray of scalings on which the next one lies.

A sum that cancels at the end of a layer is smaller than its monomials say. It either pins fast
unknowns to a slow manifold, or becomes an unknown with an exponent of its own: a residual.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symdyn.asymptotics.balance import AffineExponent, Ray
from symdyn.asymptotics.context import OutOfReach
from symdyn.asymptotics.records import Chart, Formulas
from symdyn.asymptotics.reduction import list_factors
from symdyn.asymptotics.tails import LayerTails, is_stable
from symdyn.asymptotics.terms import NEGLIGIBLE, Expander, ExpansionTerm, as_rational
from symdyn.asymptotics.units import Mean, differentiate_along, varies_by_unit

MAX_RESIDUALS = 8


@dataclass(eq=False)
class Handover:
    """The end of a layer, in the unknowns of ``chart``, which the next layer will use."""

    ending: LayerTails
    chart: Chart

    @cached_property
    def _leading(self) -> dict[sp.Symbol, tuple[Fraction, sp.Expr]]:
        """The order of each unknown in the layer, and what it is in the layer's unknowns."""
        sizes, residuals = self.ending.layer.balance.sizes, self.chart.residuals
        return {
            x: self.ending.leading(residuals[x]) if x in residuals else (sizes[x], x)
            for x in self.chart.rates
        }

    def formula(self, x: sp.Symbol) -> sp.Expr:
        return self._leading[x][1]

    @cached_property
    def lines(self) -> dict[sp.Symbol, AffineExponent]:
        return {x: self.ending.line(*leading) for x, leading in self._leading.items()}

    @cached_property
    def expander(self) -> Expander:
        sizes = {x: order for x, (order, _) in self._leading.items()}
        return Expander(self.ending.context, sizes | {self.ending.context.small: Fraction(1)})

    @cached_property
    def _terms(self) -> dict[sp.Symbol, list[ExpansionTerm]]:
        """The monomials of each rate that matter in the layer."""
        sizes, kept = self.expander.sizes, {}
        for x, rate in self.chart.rates.items():
            terms = [(term.order(sizes), term) for term in self.expander.terms(rate)]
            least = min([sizes[x] - self.ending.time.start, *(order for order, _ in terms)])
            kept[x] = [term for order, term in terms if order == least]
        return {x: terms for x, terms in kept.items() if terms}

    @cached_property
    def sides(self) -> Formulas:
        """The leading part of each rate, for the unknowns that are not frozen."""
        return {x: sp.Add(*(t.coefficient * t.body for t in ts)) for x, ts in self._terms.items()}

    @cached_property
    def speeds(self) -> dict[sp.Symbol, Fraction]:
        sizes = self.expander.sizes
        return {x: sizes[x] - terms[0].order(sizes) for x, terms in self._terms.items()}

    @cached_property
    def point(self) -> dict[sp.Symbol, Any]:
        context, point = self.ending.context, self.ending.point(self.ending.layer.orbit.late)
        return {x: context.numbers.evaluate(self.formula(x), point) for x in self.chart.rates}

    def _find_slope(self, term: ExpansionTerm, without: sp.Symbol | None = None) -> Fraction | None:
        """How a monomial's exponent changes along the ray; None if it has died out."""
        degrees = {x: n - (x == without) for x, n in term.degrees if x in self.lines}
        if any(n and self.lines[x].start == NEGLIGIBLE for x, n in degrees.items()):
            return None
        return sum((n * self.lines[x].slope for x, n in degrees.items()), Fraction())

    def _drives(self, x: sp.Symbol, driven: Iterable[sp.Symbol]) -> bool:
        slopes = (
            self.ending.context.numbers.evaluate(self.sides[y].diff(x), self.point) for y in driven
        )
        return any(np.abs(slope).max() > 1e-6 for slope in slopes)

    @cached_property
    def _followers(self) -> list[sp.Symbol]:
        """The unknowns that were slaved already, and those that have decayed on their own."""
        return [
            x
            for x in self.sides
            if self.speeds[x] > self.ending.time.start
            or (self.lines[x].start == NEGLIGIBLE and self._drives(x, self.sides))
        ]

    @cached_property
    def cancelling(self) -> list[sp.Symbol]:
        """The other unknowns that change more slowly than their monomials would have them."""

        def cancels(x: sp.Symbol) -> bool:
            slopes = [slope for t in self._terms[x] if (slope := self._find_slope(t)) is not None]
            if self.lines[x].start == NEGLIGIBLE:
                return bool(slopes)
            return bool(slopes) and min(slopes) + self.ending.time.slope < self.lines[x].slope

        others = [x for x in self.sides if x not in self._followers]
        fast = [*self._followers, *filter(cancels, others)]
        if self.ending.time.slope < 0:  # what has settled and acts on fast unknowns is one of them
            settled = [x for x in others if self.lines[x].slope == 0 and not varies_by_unit(x)]
            while more := [x for x in settled if x not in fast and self._drives(x, fast)]:
                fast += more
        return [x for x in others if x in fast]

    @cached_property
    def is_attracted(self) -> bool:
        """Whether the fast unknowns, taken together, are held on a slow manifold."""
        sides = {x: self.sides[x] for x in (*self._followers, *self.cancelling)}
        if any(
            mean.has(*self.cancelling) for x in self.cancelling for mean in sides[x].atoms(Mean)
        ):
            return False
        return is_stable(sides, self.speeds, self.ending.context, [self.point])[0]

    @cached_property
    def ray(self) -> Ray:
        response = {}
        for x in (*self._followers, *self.cancelling):
            own = (self._find_slope(term, x) for term in self._terms[x] if term.body.has(x))
            slope = min((slope for slope in own if slope is not None), default=Fraction())
            response[x] = AffineExponent(self.speeds[x], -slope)
        return Ray(self.ending.time, self.lines, response)

    def find_vanishing_factor(self, x: sp.Symbol) -> sp.Expr:
        """The factor of the leading rate of ``x`` whose terms cancel most nearly."""
        evaluate = self.ending.context.numbers.evaluate

        def measure_remainder(factor: sp.Expr) -> float:
            terms = np.broadcast_arrays(*(evaluate(term, self.point) for term in factor.args))
            return float(np.abs(np.sum(terms, axis=0)).max() / (np.abs(terms).max() + 1e-300))

        sums = [factor for factor in list_factors(self.sides[x]) if factor.is_Add]
        return min(sums, key=measure_remainder, default=self.sides[x])


def find_handover(ending: LayerTails, insist: bool = False) -> Handover:
    """Add residuals until nothing cancels, or, unless ``insist``, until a manifold is found."""
    chart = ending.layer.chart
    handover = Handover(ending, Chart(chart.rates, chart.outputs))
    is_among_units = ending.context.numbers.width > 1
    if ending.layer.orbit.end == "blow-up" and is_among_units and handover.cancelling:
        raise OutOfReach("sums over the units cancel in its blow-up")
    for _ in range(MAX_RESIDUALS):
        factors = {
            x: f for x in handover.cancelling if (f := handover.find_vanishing_factor(x)).is_Add
        }
        unknowns = handover.chart.rates.keys()
        alone = [
            x
            for x, f in factors.items()
            if f.free_symbols & unknowns == {x} and not varies_by_unit(x)
        ]
        alone = [x for x in alone if x not in handover.chart.residuals]
        if alone:
            changed = _add_residual(
                handover, _linearise_at_root(handover, alone[0], factors[alone[0]])
            )
        elif factors and (insist or not handover.is_attracted):
            changed = next(
                filter(None, (_add_residual(handover, f) for f in factors.values())), None
            )
        else:
            changed = None
        if not changed:
            break
        handover = Handover(ending, changed)
    if not handover.is_attracted:
        raise OutOfReach("it ends at a state that does not attract its fast unknowns")
    return handover


def _linearise_at_root(handover: Handover, x: sp.Symbol, factor: sp.Expr) -> sp.Expr:
    """A sum that is linear in ``x`` and vanishes where ``factor`` does."""
    slope, context = factor.diff(x), handover.ending.context
    if not slope.has(x):
        return factor
    root = handover.point[x]
    for _ in range(60):
        if value := context.numbers.evaluate(factor, {x: root}):
            root -= value / context.numbers.evaluate(slope, {x: root})
    tail = handover.ending.tail(x)
    if (
        tail
        and tail.is_constant
        and abs(context.numbers.evaluate(tail.amplitude) - root) < 1e-13 * abs(root)
    ):
        return x - tail.amplitude
    return x - context.name_number(root, 1e-13)


def _add_residual(handover: Handover, factor: sp.Expr) -> Chart | None:
    """The chart in which a sum with the leading part ``factor`` is an unknown.

    It takes the place of an unknown in which it is linear. If there is none it is added, and
    takes the place of an average.
    """
    chart, context = handover.chart, handover.ending.context
    if varies_by_unit(factor):
        return None
    pivots = [x for x in handover.cancelling if not varies_by_unit(x) and x not in chart.residuals]
    pivots += sorted(factor.atoms(Mean), key=sp.default_sort_key)
    slot = sp.Dummy("slot")
    options = []
    for residual in (*_find_written_sums(handover, factor), _remove_scale(handover, factor)):
        for pivot in (
            pivot for pivot in pivots if factor.has(pivot) and not context.numbers.knows(pivot)
        ):
            line = residual.xreplace({pivot: slot})
            if (slope := line.diff(slot)) != 0 and not slope.has(slot):
                options.append((residual, pivot, slope, line.xreplace({slot: sp.S.Zero})))
    if not options:
        return None
    residual, pivot, slope, rest = min(options, key=lambda option: option[2].has(*chart.rates))
    count = 0
    while f"e_{count}" in context.log.taken:
        count += 1
    new = sp.Symbol(context.log.claim_name(f"e_{count}"))

    def rewrite(expr: sp.Expr) -> sp.Expr:
        expr = expr.xreplace({residual: new, pivot: (new - rest) / slope})
        divided = slope.has(*chart.rates) and not expr.has(sp.Function)
        return sp.factor(expr) if divided and sp.count_ops(expr) < 300 else expr

    rates = {x: rewrite(rate) for x, rate in chart.rates.items()}
    rates[new] = rewrite(differentiate_along(residual, dict(chart.rates)))
    if rates.pop(pivot, None) is None:
        context.log.identities[pivot] = (new - rest) / slope
    outputs = {key: rewrite(formula) for key, formula in chart.outputs.items()}
    return Chart(rates, outputs, {**chart.residuals, new: residual.xreplace(chart.residuals)})


def _remove_scale(handover: Handover, factor: sp.Expr) -> sp.Expr:
    small, sizes = handover.ending.context.small, handover.expander.sizes
    return factor.xreplace({x: x / small ** as_rational(sizes[x]) for x in handover.chart.rates})


def _find_written_sums(handover: Handover, factor: sp.Expr) -> list[sp.Expr]:
    """The sums in the equations whose leading part is a multiple of ``factor``, shortest first."""
    context, unknowns = handover.ending.context, handover.chart.rates.keys()
    needed = factor.free_symbols & unknowns
    found = []
    for total in set().union(*(rate.atoms(sp.Add) for rate in handover.chart.rates.values())):
        if needed <= total.free_symbols and not varies_by_unit(total) and sp.count_ops(total) < 40:
            lead = next(iter(handover.expander.series(total).values()), sp.S.Zero)
            alike = (lead if len(needed) > 1 else total).free_symbols & unknowns == needed
            if alike and context.numbers.knows(sp.cancel(lead / factor)):
                found.append(total)
    return sorted(found, key=lambda total: (sp.count_ops(total), sp.default_sort_key(total)))
