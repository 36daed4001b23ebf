"""An initial-value problem with a small parameter, in the form that the engine takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

import sympy as sp

from symdyn.asymptotics.balance import Balance
from symdyn.asymptotics.context import AssumptionLog, Context, OutOfReach, WorkLimit
from symdyn.asymptotics.records import Chart, Formulas
from symdyn.asymptotics.reduction import make_expander
from symdyn.asymptotics.terms import TAYLOR_TERMS, Expander
from symdyn.asymptotics.units import Centred, Mean, PerUnit, average_over_units, make_symbol_like


class ModelPart(NamedTuple):
    """A variable of the model, or one entry of it. With units, ``where`` is empty."""

    name: str
    where: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Problem:
    """``states`` writes the model's variables in the unknowns of ``chart``, linearly."""

    context: Context
    chart: Chart
    start: Formulas
    states: Mapping[ModelPart, sp.Expr]
    observables: Mapping[str, sp.Symbol] = field(default_factory=dict)
    """The key of each observable among the chart's outputs."""
    definitions: Formulas = field(default_factory=dict)
    """What the symbols stand for that the model does not have."""
    clock: sp.Symbol | None = None
    """The unknown that stands for time, if the equations depend on it."""
    series_in: sp.Symbol | None = None
    """The output in whose powers the equations were expanded and cut off, if they were."""
    omitted: Formulas = field(default_factory=dict)
    """Then the first terms that the rates lack, in the unknowns of the ``original`` problem."""
    original: "Problem | None" = None
    """The problem before its unknowns were changed, if they were."""

    def at_values(self, values: Mapping[sp.Symbol, Any], work: WorkLimit) -> "Problem":
        """A copy, with some other ``values``, from which a derivation can start afresh."""
        old = self.context
        numbers = replace(old.numbers, values={**old.numbers.values, **values})
        log = AssumptionLog(set(old.log.taken), list(old.log.assumptions))
        return replace(self, context=Context(old.small, numbers, log, work))

    def expand_constant(self, expr: sp.Expr, depth: int = 0) -> dict[Fraction, sp.Expr]:
        """A formula without unknowns as a series in the small parameter."""
        sizes = {self.context.small: Fraction(1)}
        return Expander(self.context, sizes, TAYLOR_TERMS + depth).series(expr)

    def start_gaps(self, balance: Balance) -> set[Fraction]:
        """By how many orders the terms of the start are smaller than their unknowns."""
        gaps = {
            p - balance.sizes[x]
            for x, first in self.start.items()
            for p in self.expand_constant(first)
        }
        return gaps - {Fraction()}

    @property
    def is_cut_off(self) -> bool:
        """Whether the equations lack terms of a series."""
        return self.series_in is not None and self.chart.outputs[self.series_in] != 0

    def check_reach(
        self, chart: Chart, balance: Balance | None, subject: str = "what follows"
    ) -> None:
        """Refuse a layer, or the claim that there is none, if omitted terms could matter."""
        if not self.is_cut_off:
            return
        if balance and balance.time >= 0:
            orders = make_expander(balance, self.context).series(chart.outputs[self.series_in])
            if min(orders, default=1) > 0:
                return
        raise OutOfReach(f"{subject} depends on every term of the series in {self.series_in}")

    def _substitute(
        self, old: Formulas, new: Formulas, rates: Formulas, start: Formulas
    ) -> "Problem":
        """Put in ``old``, which writes some unknowns in terms of those that ``new`` defines."""

        def rewritten(expr: sp.Expr) -> sp.Expr:
            return expr.xreplace(old)

        rates = {x: rewritten(r) for x, r in {**self.chart.rates, **rates}.items() if x not in old}
        others = {key: f for key, f in self.chart.outputs.items() if key not in self.chart.rates}
        outputs = {x: x for x in rates} | {key: rewritten(f) for key, f in others.items()}
        return replace(
            self,
            chart=Chart(rates, outputs),
            start={x: {**self.start, **start}[x] for x in rates},
            states={part: rewritten(formula) for part, formula in self.states.items()},
            definitions={**self.definitions, **new},
            original=self.original or self,
        )

    def centre_on(self, points: Formulas) -> "Problem":
        """The same problem in the distances of some unknowns from ``points``."""
        names = {x: make_symbol_like(x, self.context.log.claim_name(f"delta_{x}")) for x in points}
        return self._substitute(
            {x: points[x] + y for x, y in names.items()},
            {y: x - points[x] for x, y in names.items()},
            {y: self.chart.rates[x] for x, y in names.items()},
            {y: sp.expand(self.start[x] - points[x]) for x, y in names.items()},
        )

    def split(self) -> "Problem":
        """Each unknown with units as its mean and the rest, which may scale differently."""
        context = self.context
        new, rates, start, old = (dict[sp.Symbol, sp.Expr]() for _ in range(4))
        for x in (x for x in self.chart.rates if isinstance(x, PerUnit)):
            mean, rest = (
                sp.Symbol(context.log.claim_name(f"{x}_mean")),
                Centred(context.log.claim_name(f"{x}_perp")),
            )
            old[x] = mean + rest
            rate, first = self.chart.rates[x], self.start[x]
            new |= {mean: Mean(x), rest: x - Mean(x)}
            rates |= {mean: Mean(rate), rest: rate - Mean(rate)}
            scale, shape = first.as_independent(PerUnit, as_Add=False)
            if first.has(PerUnit) and shape.has(context.small):
                start |= {mean: average_over_units(first), rest: first - average_over_units(first)}
                continue
            start[mean], start[rest] = Mean(first), sp.S.Zero
            if context.numbers.vanishes(Mean(first)):
                context.assume_zero(Mean(first))
                start[mean] = sp.S.Zero
            if context.numbers.vanishes(first - Mean(first), {context.small: 0.5}):
                context.assume_zero(first - Mean(first))
            else:
                data = Centred(context.log.claim_name(f"{shape if shape.is_Symbol else x}_perp"))
                context.numbers.values[data] = context.numbers.evaluate(shape - Mean(shape))
                new[data], start[rest] = shape - Mean(shape), scale * data
        problem = self._substitute(old, new, rates, start)
        inner = {
            mean: average_over_units(mean.args[0])
            for rate in self.chart.rates.values()
            for mean in (whole.xreplace(old) for whole in rate.atoms(Mean))
            if isinstance(mean, Mean) and not mean.args[0].has(Mean)
        }
        chart = Chart(
            *(
                {x: f.xreplace(inner) for x, f in part.items()}
                for part in (problem.chart.rates, problem.chart.outputs)
            )
        )
        return replace(problem, chart=chart)

    def without_constants(self) -> "Problem":
        """Drop the unknowns that nothing ever moves from their start."""
        still = {
            x: first if self.expand_constant(first) else sp.S.Zero
            for x, first in self.start.items()
        }
        while moved := [x for x in still if not self._rests(x, still)]:
            still = {x: first for x, first in still.items() if x not in moved}
        if len(still) == len(self.start):
            raise OutOfReach("every unknown stays at its start; there is nothing to expand")
        for x in still:
            self.context.assume_zero(self.chart.rates[x].xreplace(still))
        return self._substitute(still, still, {}, {})

    def _rests(self, x: sp.Symbol, still: Formulas) -> bool:
        rate = self.chart.rates[x].xreplace(still)
        if rate.has(sp.nan, sp.zoo):
            return False
        return all(
            self.context.numbers.vanishes(rate, {self.context.small: e}) for e in (0.37, 0.81)
        )
