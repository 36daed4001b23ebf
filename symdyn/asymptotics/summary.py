"""An expansion step by step, as formulas for people to read.

In a layer, ``x^(k)`` is the coefficient of order k of the scaled unknown x.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from symdyn.asymptotics.balance import Balance, is_negligible
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.problem import Part
from symdyn.asymptotics.records import Formulas, Layer
from symdyn.asymptotics.reduction import tidy
from symdyn.asymptotics.terms import rational
from symdyn.asymptotics.units import Mean, averaged, like
from symdyn.model.declaration import TIME

_ENDS = {
    "settling": "it settles",
    "power law": "it follows a power law",
    "exponential growth": "it grows exponentially",
    "blow-up": "it blows up",
}


class Scaling(NamedTuple):
    """t ~ eps**time_exponent, and each unknown ~ eps**exponents[name]."""

    time_exponent: sp.Rational
    exponents: dict[str, sp.Expr]


@dataclass(frozen=True)
class LayerSummary:
    """``time`` is ``(t - shift) / eps**time_exponent``; ``passage`` is how the layer begins."""

    time: sp.Symbol
    time_exponent: sp.Rational
    shift: sp.Expr
    exponents: dict[str, sp.Expr]
    balances: tuple[Scaling, ...]
    """All the consistent scalings, the chosen one among them."""
    passage: str
    residuals: Formulas
    scaling: Formulas
    equations: Formulas
    """The derivative with respect to ``time`` of each unknown that has one."""
    constraints: Formulas
    """What must vanish, for each unknown that is slaved."""
    slaved: Formulas
    matching: Formulas
    """What each unknown is, or tends to, where the layer begins."""
    solution: Formulas
    implicit: Formulas
    """The time in terms of an unknown."""
    methods: dict[sp.Symbol, str]
    observables: dict[str, sp.Expr]
    blow_up: sp.Expr | None
    ending: str


def scaling_of(balance: Balance) -> Scaling:
    sizes = balance.sizes.items()
    return Scaling(
        rational(balance.time),
        {x.name: sp.oo if is_negligible(n) else rational(n) for x, n in sizes},
    )


def _leading_names(layer: Layer) -> dict[sp.Symbol, sp.Symbol]:
    return {x: like(x, f"{x}^(0)") for x in layer.reduced.orders}


def _plain(expr: sp.Expr) -> sp.Expr:
    """``expr`` with whatever is the same for all units taken out of its averages."""
    return expr.replace(Mean, averaged)


def _closed(layer: Layer) -> dict[sp.Symbol, sp.Expr]:
    """The closed forms, with a shared amplitude left as a name."""
    shared = {x: s.amplitude.multiples[x] for x, s in layer.solved.items() if s.amplitude}
    return layer.explicit | shared


def summarise(expansion: Expansion, k: int) -> LayerSummary:
    layer, small = expansion.layers[k], expansion.context.small
    reduced, entry, names = layer.reduced, layer.entry, _leading_names(layer)
    following = expansion.layers[k + 1] if k + 1 < len(expansion.layers) else None

    def shown(formulas: Formulas) -> dict[sp.Symbol, sp.Expr]:
        return {names.get(x, x): formula.xreplace(names) for x, formula in formulas.items()}

    scaling = {
        x: small ** rational(size)
        * sp.Add(
            *(
                small ** rational(n * reduced.step) * names.get(y, y)
                for n, y in enumerate(reduced.orders[x])
            )
        )
        for x, size in layer.balance.sizes.items()
        if not is_negligible(size)
    }
    equations = {x: tidy(rate) for x, rate in reduced.equations.items()}
    matching = {x: entry.starts.get(x, sp.S.Zero) for x in reduced.rates}
    if not entry.is_regular:
        clock = -layer.time if entry.passage == "blow-up" else layer.time
        matching = {x: tail.at(clock) + entry.offsets.get(x, 0) for x, tail in entry.tails.items()}
    solution = {x: formula + entry.offsets.get(x, 0) for x, formula in _closed(layer).items()}
    methods = {
        x: layer.solved[x].method if x in layer.solved else "numerical" for x in reduced.rates
    }
    for amplitude in (found.amplitude for found in layer.solved.values() if found.amplitude):
        equations[amplitude.symbol], matching[amplitude.symbol] = amplitude.rate, amplitude.tail
        solution[amplitude.symbol] = amplitude.formula
    observables = {
        name: _completed(_in_layer(expansion.series[k][key], layer), layer).xreplace(names)
        for name, key in expansion.observables.items()
    }
    chosen = scaling_of(layer.balance)
    return LayerSummary(
        layer.time,
        chosen.time_exponent,
        entry.shift,
        chosen.exponents,
        tuple(map(scaling_of, layer.alternatives)),
        entry.passage,
        layer.chart.residuals,
        scaling,
        shown(equations),
        shown({x: tidy(constraint) for x, constraint in reduced.constraints.items()}),
        shown(reduced.slaved),
        shown(matching),
        shown(solution),
        shown({x: found.formula for x, found in layer.solved.items() if found.implicit}),
        {names.get(x, x): method for x, method in methods.items()},
        observables,
        layer.pole,
        _ENDS[following.entry.passage] if following else _last_ending(expansion),
    )


def _last_ending(expansion: Expansion) -> str:
    obstacle, blows_up = expansion.chain.obstacle, expansion.layers[-1].pole is not None
    if obstacle is None:
        return "it becomes singular" if blows_up else "nothing that was neglected catches up"
    return "it blows up, and " * blows_up + f"it is not continued: {obstacle}"


def _in_layer(formula: sp.Expr, layer: Layer) -> sp.Expr:
    """``formula`` with what is known of the layer's unknowns put in."""
    short = {x: f for x, f in layer.reduced.slaved.items() if sp.count_ops(f) < 60}
    offsets = {x: x + offset for x, offset in layer.entry.offsets.items()}
    return _plain(formula.xreplace(short).xreplace(offsets).xreplace(_closed(layer)))


def _completed(expr: sp.Expr, layer: Layer) -> sp.Expr:
    """``expr`` with its square completed, if it is a quadratic in one function of time."""
    if sp.count_ops(expr) > 300:
        return expr
    shared = {found.amplitude.symbol for found in layer.solved.values() if found.amplitude}
    unknowns = [y for ys in layer.reduced.orders.values() for y in ys]
    shapes: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(expr, power_exp=False)):
        coefficient, shape = term.as_independent(layer.time, *shared, *unknowns, as_Add=False)
        shape = sp.powsimp(shape)
        shapes[shape] = shapes.get(shape, 0) + coefficient
    shapes = {shape: c for shape, c in shapes.items() if tidy(c) != 0}
    constant = shapes.pop(sp.S.One, sp.S.Zero)
    for shape, linear in shapes.items():
        if shapes.keys() == {shape, shape**2}:
            square = shapes[shape**2]
            rest = sp.expand(constant - linear**2 / (4 * square))
            return tidy(square * (shape + linear / (2 * square)) ** 2) + rest
    return min(
        constant + sum(tidy(c) * shape for shape, c in shapes.items()), expr, key=sp.count_ops
    )


def composite_formulas(expansion: Expansion) -> dict[str, sp.Expr]:
    """Each layer's expansion less the common parts, in the layers' own times.

    An unknown that has no closed form appears as a function of its layer's time.
    """
    totals = dict.fromkeys(expansion.series[0], sp.S.Zero)
    for k, layer in enumerate(expansion.layers):
        names = _leading_names(layer)
        unknowns = (y for ys in layer.reduced.orders.values() for y in ys)
        functions = {y: sp.Function(names.get(y, y).name)(layer.time) for y in unknowns}
        for key, series in expansion.series[k].items():
            formula = _in_layer(series, layer)
            if k < len(expansion.commons):
                formula -= _plain(expansion.commons[k][key].earlier)
            formula = _completed(formula, layer)
            totals[key] += formula.replace(Mean, _kept).xreplace(functions).replace(_kept, _whole)
    outputs: Mapping[Part, sp.Expr] = expansion.problem.states
    formulas = {_label(part): formula.xreplace(totals) for part, formula in outputs.items()}
    return formulas | {name: totals[key] for name, key in expansion.observables.items()}


_kept = sp.Function("kept")


def _whole(inside: sp.Expr) -> sp.Expr:
    return Mean(inside, evaluate=False)


def _label(part: Part) -> str:
    return f"{part.name}[{','.join(map(str, part.where))}]" if part.where else part.name


def local_times(expansion: Expansion) -> dict[sp.Symbol, sp.Expr]:
    """Each layer's own time in terms of t."""
    return {
        layer.time: sp.expand_mul(expansion.local_time(layer, TIME)) for layer in expansion.layers
    }
