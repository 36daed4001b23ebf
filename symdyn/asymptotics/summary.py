"""An expansion step by step, as formulas for people to read.

In a layer, ``x^(k)`` is the coefficient of order k of the scaled unknown x.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from symdyn.asymptotics.balance import Balance, is_negligible
from symdyn.asymptotics.blow_up_summary import (
    ProfileSummary,
    name_bridged_unknowns,
    summarise_profile,
)
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.problem import ModelPart
from symdyn.asymptotics.records import Formulas, TimeLayer
from symdyn.asymptotics.reduction import tidy_formula
from symdyn.asymptotics.terms import as_rational
from symdyn.asymptotics.units import Mean, average_over_units, make_symbol_like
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
    profile: ProfileSummary | None = None
    """That of the blow-up with which the layer begins, if it does."""


def describe_scaling(balance: Balance) -> Scaling:
    sizes = balance.sizes.items()
    return Scaling(
        as_rational(balance.time),
        {x.name: sp.oo if is_negligible(n) else as_rational(n) for x, n in sizes},
    )


def _name_leading_terms(layer: TimeLayer) -> dict[sp.Symbol, sp.Symbol]:
    return {x: make_symbol_like(x, f"{x}^(0)") for x in layer.reduced.orders}


def _pull_out_of_means(expr: sp.Expr) -> sp.Expr:
    """``expr`` with whatever is the same for all units taken out of its averages."""
    return expr.replace(Mean, average_over_units)


def _list_closed_forms(layer: TimeLayer) -> dict[sp.Symbol, sp.Expr]:
    """The closed forms, with a shared amplitude left as a name."""
    shared = {x: s.amplitude.multiples[x] for x, s in layer.solved.items() if s.amplitude}
    return layer.explicit | shared


def summarise_layer(expansion: Expansion, k: int) -> LayerSummary:
    layer, small = expansion.layers[k], expansion.context.small
    reduced, entry, names = layer.reduced, layer.entry, _name_leading_terms(layer)
    following = expansion.layers[k + 1] if k + 1 < len(expansion.layers) else None

    def shown(formulas: Formulas) -> dict[sp.Symbol, sp.Expr]:
        return {names.get(x, x): formula.xreplace(names) for x, formula in formulas.items()}

    scaling = {
        x: small ** as_rational(size)
        * sp.Add(
            *(
                small ** as_rational(n * reduced.step) * names.get(y, y)
                for n, y in enumerate(reduced.orders[x])
            )
        )
        for x, size in layer.balance.sizes.items()
        if not is_negligible(size)
    }
    equations = {x: tidy_formula(rate) for x, rate in reduced.equations.items()}
    matching = {x: entry.starts.get(x, sp.S.Zero) for x in reduced.rates}
    if not entry.is_regular:
        clock = -layer.time if entry.passage == "blow-up" else layer.time
        matching = {x: tail.at(clock) + entry.offsets.get(x, 0) for x, tail in entry.tails.items()}
    solution = {
        x: formula + entry.offsets.get(x, 0) for x, formula in _list_closed_forms(layer).items()
    }
    methods = {
        x: layer.solved[x].method if x in layer.solved else "numerical" for x in reduced.rates
    }
    for amplitude in (found.amplitude for found in layer.solved.values() if found.amplitude):
        equations[amplitude.symbol], matching[amplitude.symbol] = amplitude.rate, amplitude.tail
        solution[amplitude.symbol] = amplitude.formula
    observables = {
        name: _complete_square(_substitute_layer(expansion.series[k][key], layer), layer).xreplace(
            names
        )
        for name, key in expansion.observables.items()
    }
    chosen = describe_scaling(layer.balance)
    return LayerSummary(
        layer.time,
        chosen.time_exponent,
        entry.shift,
        chosen.exponents,
        tuple(map(describe_scaling, layer.alternatives)),
        entry.passage,
        layer.chart.residuals,
        scaling,
        shown(equations),
        shown({x: tidy_formula(constraint) for x, constraint in reduced.constraints.items()}),
        shown(reduced.slaved),
        shown(matching),
        shown(solution),
        shown({x: found.formula for x, found in layer.solved.items() if found.implicit}),
        {names.get(x, x): method for x, method in methods.items()},
        observables,
        layer.pole,
        _ENDS[following.entry.passage] if following else _describe_last_ending(expansion),
        summarise_profile(expansion.layers[k - 1], layer) if k else None,
    )


def _describe_last_ending(expansion: Expansion) -> str:
    obstacle, blows_up = expansion.chain.obstacle, expansion.layers[-1].pole is not None
    if obstacle is None:
        return "it becomes singular" if blows_up else "nothing that was neglected catches up"
    return ("it blows up, and " if blows_up else "") + f"it is not continued: {obstacle}"


def _substitute_layer(formula: sp.Expr, layer: TimeLayer) -> sp.Expr:
    """``formula`` with what is known of the layer's unknowns put in."""
    short = {x: f for x, f in layer.reduced.slaved.items() if sp.count_ops(f) < 60}
    offsets = {x: x + offset for x, offset in layer.entry.offsets.items()}
    return _pull_out_of_means(
        formula.xreplace(short).xreplace(offsets).xreplace(_list_closed_forms(layer))
    )


def _complete_square(expr: sp.Expr, layer: TimeLayer) -> sp.Expr:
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
    shapes = {shape: c for shape, c in shapes.items() if tidy_formula(c) != 0}
    constant = shapes.pop(sp.S.One, sp.S.Zero)
    for shape, linear in shapes.items():
        if shapes.keys() == {shape, shape**2}:
            square = shapes[shape**2]
            rest = sp.expand(constant - linear**2 / (4 * square))
            return tidy_formula(square * (shape + linear / (2 * square)) ** 2) + rest
    return min(
        constant + sum(tidy_formula(c) * shape for shape, c in shapes.items()),
        expr,
        key=sp.count_ops,
    )


def write_composite_formulas(expansion: Expansion) -> dict[str, sp.Expr]:
    """Each layer's expansion less the common parts, in the layers' own times.

    An unknown that has no closed form appears as a function of its layer's time.
    """
    totals = dict.fromkeys(expansion.series[0], sp.S.Zero)
    separate = list(expansion.layers)
    if bridge := expansion.bridge:
        *separate, layer, _ = expansion.layers
        names = name_bridged_unknowns(layer)
        functions = {x: sp.Function(name.name)(layer.time) for x, name in names.items()}
        totals = {key: _put_in_functions(bridge.outputs[key], functions) for key in totals}
    for k, layer in enumerate(separate):
        names = _name_leading_terms(layer)
        unknowns = (y for ys in layer.reduced.orders.values() for y in ys)
        functions = {y: sp.Function(names.get(y, y).name)(layer.time) for y in unknowns}
        for key, series in expansion.series[k].items():
            formula = _substitute_layer(series, layer)
            if k < len(expansion.commons):
                formula -= _pull_out_of_means(expansion.commons[k][key].earlier)
            is_short = sp.count_ops(formula) < 30 and not formula.has(sp.Function)
            if is_short and sp.cancel(formula) == 0:  # the layer is its own tail
                continue
            totals[key] += _put_in_functions(_complete_square(formula, layer), functions)
    outputs: Mapping[ModelPart, sp.Expr] = expansion.problem.states
    formulas = {_label_part(part): formula.xreplace(totals) for part, formula in outputs.items()}
    return formulas | {name: totals[key] for name, key in expansion.observables.items()}


_kept = sp.Function("kept")


def _put_in_functions(formula: sp.Expr, functions: Formulas) -> sp.Expr:
    return formula.replace(Mean, _kept).xreplace(functions).replace(_kept, _write_whole_mean)


def _write_whole_mean(inside: sp.Expr) -> sp.Expr:
    return Mean(inside, evaluate=False)


def _label_part(part: ModelPart) -> str:
    return f"{part.name}[{','.join(map(str, part.where))}]" if part.where else part.name


def write_local_times(expansion: Expansion) -> dict[sp.Symbol, sp.Expr]:
    """Each layer's own time in terms of t."""
    return {
        layer.time: sp.expand_mul(expansion.local_time(layer, TIME)) for layer in expansion.layers
    }


def qualify_error_order(expansion: Expansion) -> Iterator[str]:
    """Where the error is smaller or larger than its order says."""
    if between := expansion.order_between_kinks:
        if expansion.error_order:
            at_kink = f"the order is {expansion.error_order} where the path crosses a kink"
        else:
            at_kink = "the error does not shrink where the path crosses a jump"
        yield f"{at_kink}; at other times the order is {between}"
    order, beyond = expansion.error_order, expansion.chain.beyond
    if expansion.bridge and order in expansion.layers[-1].reduced.gaps:
        # Such a term moves the blow-up equally in every decade of the time that is left.
        yield (
            "terms that are neglected in the last layer have that order too; if they add up "
            "towards the blow-up, the error has a factor of the small parameter's logarithm"
        )
    drifts = order and expansion.bridge and beyond and beyond.theta < 2 * order
    if drifts or (order and expansion.layers[-1].orbit.end in ("blow-up", "exponential")):
        yield "the order holds at a fixed time of the last layer, and is lost towards its end"
