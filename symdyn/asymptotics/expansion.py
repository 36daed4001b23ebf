"""The finished expansion: its layers, what they have in common, and where it holds."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.asymptotics.balance import is_negligible
from symdyn.asymptotics.bridge import Bridge, build_bridge, can_bridge
from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.engine import Chain, with_corrections
from symdyn.asymptotics.plateau import list_omitted_times
from symdyn.asymptotics.problem import Problem
from symdyn.asymptotics.records import Tail, TimeLayer
from symdyn.asymptotics.reduction import (
    collect_orders,
    find_common_step,
    make_expander,
    tidy_formula,
)
from symdyn.asymptotics.tails import LayerTails
from symdyn.asymptotics.terms import as_rational
from symdyn.model.functions import where

WINDOW = 30
"""For how many units of its time a layer is trusted if nothing is known of what follows it."""
FOLDINGS = 64
"""For how many factors of e an exponential growth is followed, which keeps it below 1e30."""
FIRST_FOLDINGS = 2
"""For how many of them it is trusted if nothing is known of what follows it."""

Series = dict[sp.Symbol, sp.Expr]


@dataclass(frozen=True)
class CommonPart:
    """What an output has in common in two layers, in the time of the ``earlier`` one.

    At the leading order it is ``eps**size`` times a ``tail`` in the time of the later one.
    """

    earlier: sp.Expr
    tail: Tail | None = None
    size: Fraction = Fraction()


@dataclass(frozen=True, eq=False)
class Expansion:
    """Matched layers with ``order`` corrections.

    For each output, ``series`` has its expansion in every layer, and ``commons`` its common part
    between each layer and the next. The composite is the sum of the one less the sum of the other.
    """

    chain: Chain
    order: int
    series: tuple[Series, ...]
    commons: tuple[Mapping[sp.Symbol, CommonPart], ...]
    sizes: tuple[Mapping[sp.Symbol, Fraction], ...]
    error_order: Fraction | None
    """The error, relative to an output's largest size, is of this order, up to logarithms."""
    errors: Mapping[float, float] = field(default_factory=dict)
    """The error that was measured at some values of the small parameter."""
    order_between_kinks: Fraction | None = None
    """The order away from the times at which the path crosses a kink, if that is higher."""
    bridge: Bridge | None = None
    """What stands in the composite for the last two layers, less their common part."""

    @property
    def observables(self) -> dict[str, sp.Symbol]:
        """Those that are expanded layer by layer. The others are functions of the composite."""
        return {n: key for n, key in self.problem.observables.items() if key in self.series[0]}

    @property
    def problem(self) -> Problem:
        return self.chain.problem

    @property
    def context(self) -> Context:
        return self.problem.context

    @property
    def layers(self) -> tuple[TimeLayer, ...]:
        return self.chain.layers

    def local_time(self, layer: TimeLayer, time: sp.Expr) -> sp.Expr:
        return (time - layer.entry.shift) / self.context.small ** as_rational(layer.time_exponent)

    def global_time(self, layer: TimeLayer, time: sp.Expr) -> sp.Expr:
        return layer.entry.shift + time * self.context.small ** as_rational(layer.time_exponent)

    @cached_property
    def reach(self) -> sp.Expr:
        """The last layer's own time up to which the composite holds."""
        layer, beyond, small = self.layers[-1], self.chain.beyond, self.context.small
        if layer.pole is not None:
            gap = beyond.theta if beyond else self.error_order
            margin = small ** as_rational(gap / 2) if gap else sp.Float(1e-4)
            return layer.pole * (1 - margin) if layer.entry.first >= 0 else layer.pole - margin
        if self.chain.obstacle is None:
            ending = LayerTails(layer)
            growths = [ending.growth(x) for x in layer.reduced.orders]
            rests = all(not growth or (growth.power <= 0 and not growth.rate) for growth in growths)
            if rests:
                return sp.oo
            if layer.orbit.end == "exponential":
                return FOLDINGS / ending.fastest.rate
            return sp.Integer(10) ** math.floor(math.log10(layer.orbit.last))
        if beyond and layer.orbit.end == "power":
            # Up to the second bound, what is left out stays below the error.
            within_error = beyond.theta - (self.error_order or beyond.theta)
            return small ** -as_rational(max(beyond.theta / 2, within_error))
        if beyond and layer.orbit.end == "exponential":
            return (
                as_rational(beyond.theta / 2) * sp.log(1 / small) / LayerTails(layer).fastest.rate
            )
        if layer.orbit.end == "exponential":
            return FIRST_FOLDINGS / LayerTails(layer).fastest.rate
        return sp.Integer(min(WINDOW, int(layer.orbit.last)))

    @property
    def sizing_time(self) -> sp.Expr:
        """Errors are relative to the largest size up to this time, or up to their own if later.

        It is finite if the last layer grows without bound, which would hide every early error.
        """
        layer = self.layers[-1]
        if self.chain.obstacle is None and layer.pole is None and self.reach != sp.oo:
            return self.global_time(layer, sp.Integer(WINDOW))
        return sp.oo

    @property
    def finite_reach(self) -> sp.Expr:
        """`reach`; or if that has no end, a time by which all has happened that is going to."""
        if self.reach != sp.oo:
            return self.reach
        layer = self.layers[-1]
        slow = WINDOW * self.context.small ** -as_rational(
            min(layer.reduced.gaps, default=Fraction())
        )
        moving = sp.Float(layer.orbit.last_moving)
        return where(slow - moving, slow, moving)

    @property
    def uniform_reach(self) -> sp.Expr:
        """The last layer's time up to which the error has its order.

        Towards a blow-up, or after long exponential growth, a small shift in time is a large error.
        """
        orbit, reach = self.layers[-1].orbit, self.finite_reach
        if orbit.end == "blow-up":
            return sp.Float(orbit.last - orbit.approach / 2)
        if self.bridge and self.chain.obstacle:  # the drift along its plateau is left out
            return sp.Float(min(orbit.quiet, WINDOW))
        last = sp.Float(orbit.last / 10 if orbit.end == "exponential" else orbit.last)
        return where(reach - last, last, reach)

    @property
    def checked_until(self) -> sp.Expr:
        """`finite_reach` as a time of the model."""
        return self.global_time(self.layers[-1], self.finite_reach)

    @property
    def first_scale(self) -> sp.Expr:
        """The unit of the first layer's time."""
        return self.global_time(self.layers[0], sp.S.One)

    @property
    def valid_until(self) -> sp.Expr:
        """The time, as a formula in the small parameter, up to which the composite holds."""
        return sp.oo if self.reach == sp.oo else self.global_time(self.layers[-1], self.reach)

    @property
    def meaningless_after(self) -> sp.Expr:
        """The time past which no value is given. A network is left on its last plateau."""
        layer = self.layers[-1]
        if self.reach == sp.oo or self.problem.series_in is not None:
            return sp.oo
        grace = 2 * self.reach if self.chain.obstacle else self.reach
        return self.global_time(layer, grace if layer.pole is None else layer.pole)


def assemble_expansion(chain: Chain, order: int) -> Expansion:
    """Join the layers. Raises `OutOfReach` if corrections are asked for and cannot be had."""
    return _assemble_corrected(chain, order) if order else _assemble_leading(chain)


def _assemble_corrected(chain: Chain, order: int) -> Expansion:
    chain, polynomials = with_corrections(chain, order)
    context, keys = chain.problem.context, chain.problem.chart.rates
    series, sizes = [], []
    for layer in chain.layers:
        step, orders = layer.reduced.step, layer.reduced.orders
        depth = len(next(iter(orders.values()))) - 1
        expander = make_expander(layer.balance, context, depth)
        terms = {key: expander.series(layer.chart.outputs[key]) for key in keys}
        bases = {key: min(each) for key, each in terms.items() if not is_negligible(min(each))}
        sizes.append(bases)
        series.append(dict.fromkeys(keys, sp.S.Zero))
        for key, base in bases.items():
            series[-1][key] = sum(
                context.small ** as_rational(base + k * step)
                * collect_orders(terms[key], base, step, orders, k)
                for k in range(depth + 1)
            )
    commons = [
        {key: CommonPart(formula.xreplace(tails)) for key, formula in each.items()}
        for each, tails in zip(series, polynomials, strict=False)
    ]
    return Expansion(chain, order, tuple(series), tuple(commons), tuple(sizes), step * (depth + 1))


def _assemble_leading(chain: Chain) -> Expansion:
    problem, layers = chain.problem, chain.layers
    endings = [LayerTails(layer) for layer in layers]
    series: list[Series] = [{} for _ in layers]
    sizes: list[dict[sp.Symbol, Fraction]] = [{} for _ in layers]
    commons: list[dict[sp.Symbol, CommonPart]] = [{} for _ in layers[1:]]
    gaps = [set(layer.reduced.gaps) for layer in layers]
    gaps[0] |= problem.start_gaps(layers[0].balance)
    for own, ending in zip(gaps, endings, strict=True):
        lags = (ending.layer.time_exponent - time for time in list_omitted_times(problem, ending))
        own.update(lag for lag in lags if not is_negligible(lag))
    output_gaps: set[Fraction] = set()

    def add(key: sp.Symbol) -> None:
        leads = [ending.leading(ending.layer.chart.outputs[key]) for ending in endings]
        shared = [
            _find_common_part(ending, *lead, following, size)
            for ending, lead, following, (size, _) in zip(
                endings, leads, layers[1:], leads[1:], strict=False
            )
        ]
        for k, (size, formula) in enumerate(leads):
            series[k][key] = sp.S.Zero
            if not is_negligible(size):
                series[k][key] = problem.context.small ** as_rational(size) * formula
                sizes[k][key] = size
                orders = endings[k].expander.series(layers[k].chart.outputs[key])
                output_gaps.update(o - size for o in orders if o > size and not is_negligible(o))
        for common, part in zip(commons, shared, strict=True):
            common[key] = part

    for key in problem.chart.rates:
        add(key)
    for key in problem.observables.values():
        with suppress(OutOfReach):  # it is then computed from the composite of the state
            add(key)
    bridge = None
    if len(layers) > 1 and can_bridge(*layers[-2:]):
        bridge = build_bridge(layers[-2], layers[-1], list(series[0]))
    for k, following in enumerate(layers[1:], 1):
        if bridge and following is layers[-1]:
            gaps[k] |= _list_timing_gaps(set().union(*gaps[:k]), following)
        else:
            gaps[k] |= _list_passage_gaps(endings[k - 1], following)
    error = min(output_gaps.union(*gaps), default=None)
    return Expansion(chain, 0, tuple(series), tuple(commons), tuple(sizes), error, bridge=bridge)


def _list_timing_gaps(earlier: set[Fraction], following: TimeLayer) -> set[Fraction]:
    """Every error before a blow-up moves its time, which counts against the next layer's width."""
    gaps = {gap - following.balance.theta for gap in earlier}
    if min(gaps, default=1) <= 0:
        raise OutOfReach("the time of the blow-up is in doubt by more than that layer lasts")
    return gaps


def _find_common_part(
    ending: LayerTails, order: Fraction, lead: sp.Expr, following: TimeLayer, size: Fraction
) -> CommonPart:
    """The tail of ``eps**order * lead``, if it grows to the ``size`` of the next layer."""
    if ending.line(order, lead).at(following.balance.theta) != size or is_negligible(size):
        return CommonPart(sp.S.Zero)
    refined = following.entry.tails if following.entry.similarity else {}
    tail, layer = refined.get(lead) or ending.tail(lead), ending.layer
    assert tail
    time = layer.time + int(following.entry.passage == "power law")
    if following.entry.passage == "blow-up":
        time = layer.pole - time
    return CommonPart(
        ending.context.small ** as_rational(order) * tidy_formula(tail.at(time)), tail, size
    )


def _list_passage_gaps(ending: LayerTails, following: TimeLayer) -> set[Fraction]:
    """The orders, relative to the next layer, of what a layer leaves behind at its end."""
    theta, layer, context = following.balance.theta, ending.layer, ending.context
    if following.entry.passage == "blow-up":
        step = find_common_step(layer.reduced.gaps)  # the time of the blow-up is a series in it
        return {theta, step - theta % step}
    if following.entry.passage != "exponential growth":
        return {theta}
    gaps = set()
    fastest = context.numbers.evaluate(ending.fastest.rate)
    for x, size in following.balance.sizes.items():
        if x in layer.orbit.rates and not is_negligible(size) and (growth := ending.growth(x)):
            if x not in following.entry.tails:
                gaps.add(ending.line(layer.balance.sizes[x], x).at(theta) - size)
            elif growth.rate and x not in layer.explicit:
                gaps.add(theta / 2)
            elif growth.rate:
                powers = layer.explicit[x].atoms(sp.exp)
                rates = [
                    np.max(context.numbers.evaluate(p.exp.diff(layer.time), {layer.time: 1e3}))
                    for p in powers
                ]
                lags = [(growth.rate - rate) / fastest for rate in rates]
                gaps |= {theta * Fraction(lag).limit_denominator(50) for lag in lags if lag > 0.02}
    return gaps - {Fraction()}
