"""The derivation of a matched expansion, step by step."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.asymptotics.blow_up_summary import BridgeSummary, ProfileSummary, summarise_bridge
from symdyn.asymptotics.comparison import RangeCheck
from symdyn.asymptotics.escape import Escape
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.phase_plane import PhasePlane
from symdyn.asymptotics.summary import (
    LayerSummary,
    describe_scaling,
    qualify_error_order,
    summarise_layer,
    write_composite_formulas,
    write_local_times,
)
from symdyn.asymptotics.terms import as_rational
from symdyn.asymptotics.units import Mean
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.model import make_printer
from symdyn.latex.printer import mean, round_number
from symdyn.model.declaration import TIME, Declaration
from symdyn.notation.names import Glyph
from symdyn.notation.text import escape_text

LONGEST = 250
"""A formula with more operations is computed, but not printed."""

_ENTRIES = {
    "start": "From the start, the fastest balance is",
    "settling": "As the last layer settles, a neglected term first catches up at",
    "power law": "As the last layer follows its power law, a neglected term first catches up at",
    "exponential growth": "The last layer grows exponentially, so this one keeps its time scale "
    "and is shifted by a logarithm. A neglected term first catches up at",
    "blow-up": "Just before the last layer blows up, a neglected term catches up at",
}


class _Page(Document):
    """A document that knows the engine's names for orders, means and averages."""

    def glyph(self, name: str) -> Glyph:
        if match := re.fullmatch(r"(.+)\^(\((?:\d+|b|\*)\))", name):
            stem = self.glyph(match[1])
            return replace(stem, above=(*stem.above, match[2]))
        if match := re.fullmatch(r"(.+)_(mean|perp)", name):
            stem = self.glyph(match[1])
            if match[2] == "perp":
                return replace(stem, below=(*stem.below, r"\perp"))
            return replace(stem, base=rf"\bar{{{stem.base}}}")
        return self.printer.notation(name)

    def shown(self, expr: sp.Expr) -> sp.Expr:
        expr = sp.sympify(expr).replace(Mean, mean)
        for part in sorted(expr.atoms(sp.Symbol, AppliedUndef), key=sp.default_sort_key):
            if part.func != mean:
                self.printer.notation.alias(part.name, self.glyph(part.name))
        return expr.xreplace({x: sp.Symbol(x.name) for x in expr.atoms(sp.Symbol)})

    def math(self, expr: object) -> str:
        return super().math(self.shown(sp.sympify(expr)))

    def _shorten(self, side: sp.Expr | str) -> sp.Expr | str:
        if isinstance(side, str):
            return side
        return self.shown(side) if sp.count_ops(side) <= LONGEST else r"\text{(a long formula)}"

    def step(self, words: str, rows: Iterable[Row]) -> None:
        rows = [
            (self.shown(left), *relation, self._shorten(right)) for left, *relation, right in rows
        ]
        if rows:
            self.text(words)
            self.equations(rows)


def _make_derivative(x: sp.Symbol, time: sp.Symbol) -> sp.Expr:
    return sp.Derivative(x, time, evaluate=False)


def write_asymptotics_document(
    expansion: Expansion,
    declaration: Declaration,
    single: Escape | None,
    constants_hold_at: Sequence[sp.Rel],
    check: RangeCheck | None,
) -> str:
    """A document for pdflatex: scaling, reduced equations, matching, solution and composite."""
    problem, small = expansion.problem, expansion.context.small
    page = _Page(
        f"{declaration.name}: matched expansion", declaration.description, make_printer(declaration)
    )
    page.section("Problem")
    original = problem.original or problem
    rates = [(_make_derivative(x, TIME), rate) for x, rate in original.chart.rates.items()]
    averages = (
        " Angle brackets are averages over units." if expansion.context.numbers.width > 1 else ""
    )
    page.step(f"We let ${page.printer(small)} \\to 0$.{averages} The equations are", rates)
    page.step("At $t = 0$,", original.start.items())
    page.step("We write", problem.definitions.items())
    times = write_local_times(expansion)
    for k in range(len(expansion.layers)):
        layer = summarise_layer(expansion, k)
        page.section(f"Layer {k + 1}: $t \\sim {page.printer(small**layer.time_exponent)}$")
        _write_layer(page, layer, times[layer.time], small)
    if bridge := summarise_bridge(expansion):
        _write_bridge(page, bridge, expansion)
    _write_composite(page, expansion, check)
    _write_assumptions(page, expansion, constants_hold_at)
    if single:
        _write_single_degree(page, single, small)
    return str(page)


def _write_single_degree(page: _Page, found: Escape, small: sp.Symbol) -> None:
    page.section("One degree alone")
    page.step(
        "Keep only the term of one degree, at least 2. Its neglected terms catch up where",
        [(x, r"\sim", small**size) for x, size in found.sizes.items()],
    )
    tau = sp.Symbol("tau")
    page.step(
        f"In those units, and with time in units of {page.math(small**found.width)},",
        [(_make_derivative(x, tau), rate) for x, rate in found.equations.items()],
    )
    page.text(f"Before scaling, each unit conserves {page.math(found.conserved)}.")
    page.text(
        "Starting at the sizes where the degree below ends, the escape takes a time of order "
        f"{page.math(small**found.delay)}.",
        False,
    )
    _write_phase_plane(page, found.plane)


def _write_phase_plane(page: _Page, plane: PhasePlane) -> None:
    time, level = sp.Symbol("T"), next(iter(plane.definitions))
    page.subsection("Phase plane")
    page.step(
        "In those sizes and on that time scale, the dominant terms are",
        [(_make_derivative(x, time), rate) for x, rate in plane.rates.items()],
    )
    page.step(
        "Their ratio separates, and gives the first integral", [(level, plane.first_integral)]
    )
    (moving,) = (x for x in plane.rates if not plane.level_curve.lhs.has(x))
    speed = sp.Abs(_make_derivative(moving, time), evaluate=False)
    page.step("So on a level,", [plane.level_curve.args, (speed, plane.speed)])
    page.text(
        f"Thus {page.math(moving)} moves one way until it meets a zero of this speed. It rests at "
        "a zero of order at least 1, and reaches any other in a finite time."
    )
    if plane.separatrices:
        levels = " and ".join(map(page.math, plane.separatrices))
        page.text(f"Zeros merge only on a separatrix, {levels}.", False)
    page.step(
        "A start is placed by its level and by its progress in the direction of the flow,",
        plane.definitions.items(),
    )
    page.subsection("Fates")
    for fate in plane.fates:
        facts = fate.condition.args if isinstance(fate.condition, sp.And) else [fate.condition]
        opening = f"A unit with {' and '.join(map(page.math, facts))} {fate.outcome}"
        if fate.multiplicity is not None:
            page.step(
                f"{opening} at a zero of order {page.math(fate.multiplicity)}, so "
                "exponentially if that is 1, and otherwise as a power:",
                [(sp.Symbol("b_inf"), fate.value)],
            )
        elif fate.outcome == "circles":
            page.step(f"{opening}, with the period", [(time, fate.value)])
        elif fate.blows_up:
            page.step(f"{opening}, and blows up at", [(sp.Symbol("T_star"), fate.value)])
        else:
            page.text(f"{opening} for ever.")


def _write_layer(page: _Page, layer: LayerSummary, own_time: sp.Expr, small: sp.Symbol) -> None:
    time = page.printer(layer.time)
    page.subsection("Scaling")
    page.step(
        "These sums cancel at the end of the last layer, and become unknowns:",
        layer.residuals.items(),
    )
    scaled = [(x, r"\approx", formula) for x, formula in layer.scaling.items()]
    page.step(_ENTRIES[layer.passage], [(layer.time, own_time), *scaled])
    if len(layer.balances) > 1:
        scales = (page.math(small**balance.time_exponent) for balance in layer.balances)
        page.text(f"There are consistent balances at times of order {' and '.join(scales)}.")

    page.subsection("Reduced equations")
    page.step(f"Collecting powers of {page.math(small)},", _list_system_rows(layer))
    page.step("The constraints give", layer.slaved.items())

    page.subsection("Start" if layer.passage == "start" else "Matching")
    if layer.passage in ("start", "settling"):
        source = "" if layer.passage == "start" else "the limits of the last layer give, "
        page.step(
            f"At ${time} = 0$, {source}".rstrip(", ") if source else f"At ${time} = 0$,",
            layer.matching.items(),
        )
    else:
        limit = "0" if layer.passage == "power law" else r"-\infty"
        if layer.profile:
            _write_profile(page, layer.profile, small)
        rows = [(x, r"\sim", tail) for x, tail in layer.matching.items()]
        page.step(f"To agree with the end of the last layer, as ${time} \\to {limit}$,", rows)

    page.subsection("Solution")
    kinds = sorted({layer.methods[x] for x in layer.solution if x in layer.methods} - {"constant"})
    page.step(
        f"In closed form ({escape_text(','.join(kinds))})," if kinds else "In closed form,",
        layer.solution.items(),
    )
    page.step("By separation of variables,", [(layer.time, f) for f in layer.implicit.values()])
    if numerical := [page.math(x) for x, method in layer.methods.items() if method == "numerical"]:
        page.text(
            f"No closed form was found for {', '.join(numerical)}. The equations are free of "
            f"{page.math(small)}, and are solved numerically."
        )
    rows = [(sp.Symbol(name), r"\approx", formula) for name, formula in layer.observables.items()]
    page.step("In this layer,", rows)
    if layer.blow_up is not None:
        page.step("The solution blows up at", [(layer.time, layer.blow_up)])


def _list_system_rows(system: LayerSummary | BridgeSummary) -> list[Row]:
    rates = [(_make_derivative(x, system.time), rate) for x, rate in system.equations.items()]
    return [*rates, *((sp.S.Zero, constraint) for constraint in system.constraints.values())]


def _write_profile(page: _Page, profile: ProfileSummary, small: sp.Symbol) -> None:
    tau = sp.Symbol("tau")
    page.step(
        f"With a time {page.math(tau)} left to the blow-up, the last layer's unknowns tend to",
        [
            (sp.Symbol(x.name.replace("^(*)", "^(0)")), r"\sim", x * tau**power)
            for x, power in profile.powers.items()
        ],
    )
    page.step(
        "The dominant terms of its equations then ask that",
        [(sp.S.Zero, equation) for equation in profile.equations.values()],
    )
    if not profile.is_reached:
        page.text(
            "Its numerical solution comes near no root of these before rounding hides it, so the "
            "amplitudes below are only the last that were seen."
        )
    if profile.groups:
        groups = []
        for share, amplitudes in profile.groups:
            values = " and ".join(f"{page.math(x)} $= {a:.5g}$" for x, a in amplitudes.items())
            groups.append(f"a share ${share:.3g}$ of the units has {values}")
        page.text(f"In the root that its numerical solution approaches, {'; '.join(groups)}.")
    if profile.departure is not None:
        page.text(
            f"Linearised about the root, the relative departure from it falls as "
            f"{page.math(tau**profile.approach)}, so in this layer it is still of order "
            f"{page.math(small**profile.departure)}."
        )


def _write_bridge(page: _Page, bridge: BridgeSummary, expansion: Expansion) -> None:
    number, small = len(expansion.layers), expansion.context.small
    page.section(f"Layers {number - 1} and {number} together")
    page.text(
        f"The departure from the profile is a second small quantity, which layer {number} lacks. "
        f"To carry it, we keep each term that leads in either layer, use the scaling of layer "
        f"{number - 1}, and start where that does. For a fixed {page.math(bridge.time)} the "
        f"solution tends to that of layer {number - 1}, and near the blow-up to that of layer "
        f"{number}."
    )
    page.step("The terms that catch up stand in", bridge.definitions.items())
    page.step("The equations are", _list_system_rows(bridge))
    rows = [(sp.Symbol(name), r"\approx", formula) for name, formula in bridge.observables.items()]
    page.step("Through both layers,", rows)
    if bridge.timing_error is not None:
        width = small ** as_rational(expansion.layers[-1].time_exponent)
        page.text(
            "What is still neglected moves the blow-up by a time of order at most "
            f"{page.math(small**bridge.timing_error)}, while layer {number} lasts "
            f"{page.math(width)}. Their ratio is the order of the error."
        )


def _write_composite(page: _Page, expansion: Expansion, check: RangeCheck | None) -> None:
    context, chain = expansion.context, expansion.chain
    page.section("Composite")
    rows = [(sp.Symbol(n), r"\approx", f) for n, f in write_composite_formulas(expansion).items()]
    page.step("The sum of the layers, less what each has in common with the next, is", rows)
    limit = f"As ${page.printer(context.small)} \\to 0$"
    if expansion.valid_until == sp.oo:
        page.text(f"{limit}, it holds at all times.")
    else:
        page.step(f"{limit}, it holds while", [(TIME, r"\lesssim", expansion.valid_until)])
    if chain.obstacle:
        sentences = f"The last layer is not continued: {escape_text(chain.obstacle)}."
        if chain.beyond:
            scale = context.small ** describe_scaling(chain.beyond).time_exponent
            if (named := escape_text(f"t ~ {scale}")) in sentences:
                sentences = sentences.replace(named, f"$t \\sim {page.printer(scale)}$")
            else:
                sentences += f" The next one would last a time of order {page.math(scale)}."
        page.text(sentences)
    if expansion.error_order:
        order = page.math(context.small ** as_rational(expansion.error_order))
        page.text(f"Up to logarithms, the composite's relative error is of order {order}.", False)
    for remark in qualify_error_order(expansion):
        page.text(f"{escape_text(remark.capitalize())}.", False)
    measured = (
        f"{page.math(sp.Float(format(error, '.2g')))} at ${page.printer(context.small)} = "
        f"{page.printer(sp.Float(format(small, '.2g')))}$"
        for small, error in list(expansion.errors.items())[-3:]
    )
    page.text(f"Against a numerical solution it is {' and '.join(measured)}.", False)
    if check:
        value = page.printer(sp.Float(format(check.small, "g")))
        page.text(f"At ${page.printer(context.small)} = {value}$, {escape_text(check.describe())}.")


def _write_assumptions(
    page: _Page, expansion: Expansion, constants_hold_at: Sequence[sp.Rel]
) -> None:
    log = expansion.context.log
    scalars = [
        (x, r"\approx", round_number(v, 8)) for x, v in log.constants.items() if not np.ndim(v)
    ]
    page.step("The constants that were found numerically are", scalars)
    page.step("The constants have their values for", map(_make_fact_row, constants_hold_at))
    page.step(
        "The layers are those for the model's parameters. The formulas assume that",
        map(_make_fact_row, log.assumptions),
    )


def _make_fact_row(fact: sp.Rel) -> Row:
    value = r"\text{(as given)}" if isinstance(fact.rhs, sp.Tuple) else fact.rhs
    return fact.lhs, {"==": "=", ">": ">", "<": "<"}[fact.rel_op], value
