"""The composite as a sum of pieces, one a layer, that can be evaluated at any time.

A piece is a layer's expansion less its common part with the next layer. Its own time is held
between two bounds, outside which it is given by its tails, so nothing overflows or cancels.
"""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from symdyn.asymptotics.bridge import Bridge
from symdyn.asymptotics.expansion import CommonPart, Expansion
from symdyn.asymptotics.records import Formulas, TimeLayer
from symdyn.asymptotics.tails import LayerTails
from symdyn.asymptotics.terms import as_rational
from symdyn.model.declaration import TIME
from symdyn.model.functions import where

GROWTH = 1e6
"""A growing mode is subtracted from its layer only until it is this large."""
SETTLING = 10
"""How many times longer than its last layer a bridge may take to come to rest."""


@dataclass(frozen=True)
class CompositePiece:
    """``clocks`` are formulas in `TIME` and in earlier ones; the last is the layer's time, clamped.

    The unknowns of ``rates`` have no closed form; they are ``start`` at the time ``first``.
    """

    clocks: Formulas
    first: float
    rates: Formulas
    start: np.ndarray
    outputs: Formulas


def _take_least(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return where(a - b, b, a)


def _take_greatest(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return where(a - b, a, b)


def list_pieces(expansion: Expansion) -> list[CompositePiece]:
    if not expansion.bridge:
        return [_make_piece(expansion, k) for k in range(len(expansion.layers))]
    earlier = [_make_piece(expansion, k) for k in range(len(expansion.layers) - 2)]
    return [*earlier, _make_bridge_piece(expansion, expansion.bridge)]


def _make_bridge_piece(expansion: Expansion, bridge: Bridge) -> CompositePiece:
    *before, layer, following = expansion.layers
    small, k = expansion.context.small, len(before)
    own, first = sp.Dummy("own"), sp.Float(layer.entry.first)
    starts = {x: layer.entry.starts.get(x, sp.S.Zero) for x in bridge.rates}
    outputs = {}
    for key, output in bridge.outputs.items():
        formula = output.xreplace(bridge.slaved)
        excess = formula - expansion.series[k][key].xreplace(layer.reduced.slaved)
        formula = formula.xreplace({x: x + offset for x, offset in layer.entry.offsets.items()})
        if k and not layer.entry.is_regular:
            common = expansion.commons[k - 1][key]
            formula = _extend_by_tail(formula, common, layer, _take_least(own, first))
        elif k:  # the terms that catch up are in no earlier layer, so they must not move the start
            fade = _make_fade(layer, own / small ** as_rational(layer.balance.theta))
            formula -= excess.xreplace(starts) * fade
        outputs[key] = formula
    orbit = following.orbit
    last = min(orbit.last, SETTLING * max(abs(orbit.quiet), 1))
    bound = layer.orbit.pole + last * small ** as_rational(following.balance.theta)
    clocks = {own: expansion.local_time(layer, TIME)}
    clocks[layer.time] = _take_least(_take_greatest(own, first), bound)
    return CompositePiece(clocks, layer.entry.first, bridge.rates, layer.orbit.start, outputs)


def _make_piece(expansion: Expansion, k: int) -> CompositePiece:
    layer, context = expansion.layers[k], expansion.context
    following = expansion.layers[k + 1] if k + 1 < len(expansion.layers) else None
    own, later, first = sp.Dummy("own"), sp.Dummy("later"), sp.Float(layer.entry.first)
    clocks = {own: expansion.local_time(layer, TIME)}
    clocks |= {later: expansion.local_time(following, TIME)} if following else {}
    last, bound = _find_last_time(expansion, layer, following)
    outputs = {}
    for key, series in expansion.series[k].items():
        formula = series.xreplace(layer.reduced.slaved)
        formula = formula.xreplace({x: x + offset for x, offset in layer.entry.offsets.items()})
        formula = formula.xreplace(layer.explicit)
        if k and not layer.entry.is_regular:
            formula = _extend_by_tail(
                formula, expansion.commons[k - 1][key], layer, _take_least(own, first)
            )
        if following:
            common = expansion.commons[k][key]
            time = (
                _take_greatest(layer.time, sp.S.Zero) if layer.orbit.end == "power" else layer.time
            )
            formula -= common.earlier.xreplace({layer.time: time} if first < 0 else {})
            if expansion.order:
                formula = where(own - last, 0, formula)
            elif not _dies_out(expansion, k, key):
                formula *= _make_fade(following, later)
        outputs[key] = formula
    rates = {x: rate.xreplace(layer.explicit) for x, rate in layer.orbit.rates.items()}
    rates = {x: rate for x, rate in rates.items() if x not in layer.explicit}
    point = layer.orbit.point(layer.entry.first)
    start = context.numbers.flatten(rates, (point[x] for x in rates))
    clocks[layer.time] = _take_least(_take_greatest(own, first), bound)
    return CompositePiece(clocks, layer.entry.first, rates, start, outputs)


def _find_last_time(
    expansion: Expansion, layer: TimeLayer, following: TimeLayer | None
) -> tuple[float, sp.Expr]:
    """The latest time at which a layer is evaluated: for any small parameter, and for one."""
    orbit = layer.orbit
    if orbit.end == "blow-up":
        last = orbit.late
        beyond = following.balance if following else expansion.chain.beyond
        if not (gap := beyond.theta if beyond else expansion.error_order):
            return last, sp.Float(last)
        margin = 1 / (2 + expansion.context.small ** -as_rational(gap))
        return last, _take_least(orbit.pole - orbit.approach * margin, sp.Float(last))
    last = orbit.last
    if following and orbit.end == "exponential":
        last += np.log(GROWTH / 1e30) / orbit.context.numbers.evaluate(following.entry.rate)
    elif orbit.end == "power" and not following:
        last = orbit.last_moving
    elif orbit.end == "oscillation":
        last = min(last, 10 * float(expansion.reach))
    return last, sp.Float(last)


def _extend_by_tail(
    formula: sp.Expr, common: CommonPart, layer: TimeLayer, early: sp.Expr
) -> sp.Expr:
    """``formula``, carried on by its tail to the times before the layer's first."""
    if not common.tail or common.tail.is_constant:
        return formula
    if layer.entry.passage != "exponential growth":
        return formula * (early / layer.entry.first) ** as_rational(common.tail.power)
    if common.tail.rate != 0:
        return formula * sp.exp(common.tail.rate * (early - layer.entry.first), evaluate=False)
    change = common.tail.at(early) - common.tail.at(sp.Float(layer.entry.first))
    return formula + layer.orbit.context.small ** as_rational(common.size) * change


def _dies_out(expansion: Expansion, k: int, key: sp.Symbol) -> bool:
    """Whether nothing is left of an output at the end of a layer, once its tail is taken off."""
    layer, tail = expansion.layers[k], expansion.commons[k][key].tail
    if layer.entry.offsets.keys() & expansion.series[k][key].free_symbols:
        return False
    if tail:
        return tail.is_constant
    return (
        LayerTails(layer).growth(expansion.series[k][key].xreplace({expansion.context.small: 1}))
        is None
    )


def _make_fade(following: TimeLayer, time: sp.Expr) -> sp.Expr:
    """One until the next layer begins, and then zero. What it removes is below the error."""
    if following.entry.passage == "blow-up":
        progress = sp.exp(_take_least(time, sp.Integer(5)))
    elif following.entry.passage == "exponential growth":
        progress = sp.exp(_take_least(following.entry.rate * time, sp.Integer(5)))
    else:
        progress = _take_least(_take_greatest(time, sp.S.Zero), sp.Integer(100))
    return sp.exp(-(progress**2))
