"""The limits of states that drive each other, from the condition that their rates vanish.

The limits of the transforms are the same numbers, but are written in the roots and the start.
"""

from functools import lru_cache

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from symdyn.closed_form.laplace import Formulas, LaplaceSolution
from symdyn.model.limits import count_leaves

MAX_STATES, MAX_PARAMETERS = 5, 6
LONGEST_SYSTEM, LONGEST_LIMIT = 300, 120
"""In symbols and numbers."""


@lru_cache(maxsize=8)
def solve_steady_state(solution: LaplaceSolution) -> Formulas:
    """The limits that are short rational functions of the parameters, for a small system."""
    states = list(solution.rates)
    if solution.pieces or solution.is_triangular or len(states) > MAX_STATES:
        return {}
    rates = sp.Matrix([solution.written_out(rate) for rate in solution.rates.values()])
    slopes, whole = rates.jacobian(states), sp.Tuple(*rates)
    is_small = len(whole.free_symbols - set(states)) <= MAX_PARAMETERS
    if slopes.has(*states) or whole.has(solution.time) or not is_small:
        return {}
    if count_leaves(whole) > LONGEST_SYSTEM:
        return {}
    system = DomainMatrix.from_Matrix(slopes.row_join(-rates.xreplace(dict.fromkeys(states, 0))))
    if system.domain.is_EX:  # it holds roots, with which elimination is slow
        return {}
    reduced, pivots = system.to_field().rref()
    if pivots != tuple(range(len(states))):  # a rate is zero, and the start decides
        return {}
    limits = zip(states, map(sp.factor, reduced.to_Matrix()[:, -1]), strict=True)
    return {x: limit for x, limit in limits if count_leaves(limit) <= LONGEST_LIMIT}
