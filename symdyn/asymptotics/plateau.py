"""How long a layer that has come to rest stays so at least, without deriving the next one.

The sums that the layer has brought to zero stay as small as whatever else still pushes the
unknowns. So the largest of the remaining terms says how soon anything can change.
"""

from collections.abc import Iterator
from fractions import Fraction

import sympy as sp

from symdyn.asymptotics.balance import Balance, is_negligible
from symdyn.asymptotics.problem import Problem
from symdyn.asymptotics.tails import LayerTails
from symdyn.asymptotics.terms import Expander
from symdyn.asymptotics.units import varies_by_unit


def find_end_of_plateau(problem: Problem, ending: LayerTails) -> Balance | None:
    """The earliest scaling at which the state may move again; None if that is not known."""
    layer = ending.layer
    zeros = dict.fromkeys(_list_spent_terms(ending), sp.S.Zero)
    sizes = {x: size for x, size in layer.balance.sizes.items() if x in layer.reduced.rates}
    times = [sizes[x] - ending.leading(layer.chart.rates[x].xreplace(zeros))[0] for x in sizes]
    times += list_omitted_times(problem, ending)
    time = max(times)
    if time >= layer.time_exponent or is_negligible(-time):
        return None
    return Balance(layer.time_exponent - time, time, sizes)


def _list_spent_terms(ending: LayerTails) -> Iterator[sp.Expr]:
    """The sums common to all units that the layer brings to zero, and what is slaved to them."""
    layer, numbers = ending.layer, ending.context.numbers
    first, last = (ending.point(time) for time in (layer.orbit.first, layer.orbit.quiet))
    sums = sp.Tuple(*(layer.chart.rates[x] for x in layer.reduced.rates)).atoms(sp.Add)
    leads = {total: ending.leading(total)[1] for total in sums if not varies_by_unit(total)}
    for total, lead in leads.items():
        if numbers.vanishes(lead, last) and not numbers.vanishes(lead, first):
            yield total
    at_rest = last | dict.fromkeys(layer.reduced.slaved, 0.0)
    if all(numbers.vanishes(side, at_rest) for side in layer.reduced.constraints.values()):
        yield from layer.reduced.slaved


def list_omitted_times(problem: Problem, ending: LayerTails) -> list[Fraction]:
    """The exponents of the times in which the terms that a series lacks would move the state."""
    if not problem.is_cut_off:
        return []
    original, outputs = problem.original or problem, ending.layer.chart.outputs
    sizes = {
        original.states[part]: ending.leading(formula.xreplace(outputs))[0]
        for part, formula in problem.states.items()
    }
    expander = Expander(ending.context, sizes | {ending.context.small: Fraction(1)})
    return [
        sizes[x] - order for x, rate in problem.omitted.items() for order in expander.series(rate)
    ]
