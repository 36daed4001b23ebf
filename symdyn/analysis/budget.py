"""How much work a search may do. It is counted, never timed, so no result depends on the clock."""

from dataclasses import replace

import numpy as np

from symdyn.solve.dynamics import Dynamics
from symdyn.solve.ode import Ode

OUT_OF_STEPS = "used up its seconds' worth of steps"

# Nominal seconds for one evaluation of the rates. Four-field averages come once for each pair of
# overlaps, and dominate if they take orthant probabilities or quadrature.
_CALL, _PER_UNKNOWN = 1e-5, 4e-7
_PER_KINKED_PAIR, _PER_NUMERICAL_PAIR = 1e-6, 1e-4
_PER_SAMPLED_FIELD = 2e-8
_MOST_PARTNERS = 50  # larger states come from reductions, which have no such averages


class SearchBudget:
    """The evaluations of the rates that are ``left``. What it cuts short is always reported.

    ``seconds`` is turned into their number by the size and the kind of the equations alone.
    """

    def __init__(self, dynamics: Dynamics, seconds: float) -> None:
        unknowns = dynamics.size
        pairs = unknowns * min(unknowns, _MOST_PARTNERS)
        cost = _CALL + _PER_UNKNOWN * unknowns
        if size := dynamics.rule_sizes.get("rhs"):
            cost += _PER_SAMPLED_FIELD * size.points * size.strata * (size.fixed + size.others)
        elif dynamics.instance.count_blocks() > 1:  # which share their averages
            own = (unknowns / dynamics.instance.count_blocks()) ** 2
            cost += own * (_PER_KINKED_PAIR if dynamics.is_exact else _PER_NUMERICAL_PAIR)
        elif not dynamics.is_exact:
            cost += _PER_NUMERICAL_PAIR * pairs
        elif dynamics.code.kinked:
            cost += _PER_KINKED_PAIR * pairs
        self.left = seconds / cost

    def spend(self) -> None:
        self.left -= 1

    def charge_for(self, ode: Ode) -> Ode:
        """The same problem, with each evaluation of its rates counted."""

        def rhs(t: float, y: np.ndarray) -> np.ndarray:
            self.spend()
            return ode.rhs(t, y)

        return replace(ode, rhs=rhs)

    @property
    def is_spent(self) -> bool:
        return self.left < 0
