"""One linear system for all the pieces of equations that switch, to be restarted at any moment.

Shifted terms cancel after a narrow pulse or a long decay. So compiled code does not add them up,
but carries the state from each switch to the next.
"""

from dataclasses import dataclass

import sympy as sp

from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.closed_form.lifting import Lifted, lift_to_linear
from symdyn.closed_form.switches import Formulas, SwitchedRates


@dataclass(frozen=True)
class Restart:
    """``system`` counts time from the restart, and its starts are the states' own symbols.

    Its coefficients use ``names``, the sides in ``switches``, and the symbols in ``origins``. Each
    of those stands for the time from its moment to the restart.
    """

    system: Lifted
    names: Abbreviations
    switches: Formulas
    origins: Formulas


def lift_for_restart(switched: SwitchedRates, time: sp.Symbol, names: Abbreviations) -> Restart:
    since: dict[sp.Expr, sp.Symbol] = {}

    def count_from(moment: sp.Expr) -> sp.Expr:
        if moment not in since:
            since[moment] = names.fresh("since", numbered=True)
        return time + since[moment]

    def shift(expr: sp.Expr) -> sp.Expr:
        """A difference such as t - 1e9 is kept whole, since it loses digits if taken apart."""
        if not expr.has(time):
            return expr
        if expr == time:
            return count_from(sp.S.Zero)
        if expr.is_Add and (slope := expr.coeff(time)).is_number and slope != 0:
            offset, rest = (expr - slope * time).as_independent(*moving, as_Add=True)
            return slope * count_from(sp.expand_mul(-offset / slope)) + shift(rest)
        return expr.func(*map(shift, expr.args))

    moving = (time, *switched.rates, *switched.times)
    rates = {x: shift(rate) for x, rate in switched.rates.items()}
    system = lift_to_linear(rates, {x: x for x in rates}, time, names)
    return Restart(system, names, switched.times, {s: moment for moment, s in since.items()})
