"""How fast each observable changes at the start of training."""

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.gaussian.orthants import Orthant
from symdyn.model.declaration import TIME
from symdyn.theory.equations import Equations
from symdyn.theory.sampling import Sampled


def derive_initial_slopes(equations: Equations) -> dict[str, sp.Expr]:
    """d/dt at t = 0 by the chain rule, for each observable that is an elementary formula."""
    if equations.has_layers:
        return {}
    state = [variable.symbol for variable in equations.variables]
    constant = not any(each.formula.has(TIME, *state) for each in equations.definitions)

    def opened(formula: sp.Expr) -> sp.Expr:
        return formula if constant else equations.written_out(formula)

    start = {variable.symbol: variable.start for variable in equations.variables}
    slopes = {}
    for observable in equations.observables:
        formula = opened(observable.formula)
        if formula.has(Orthant, Sampled, AppliedUndef):
            continue
        terms = (formula.diff(rate.symbol) * opened(rate.formula) for rate in equations.rates)
        slope = sp.Add(formula.diff(TIME), *terms).xreplace(start | {TIME: sp.S.Zero})
        if not slope.has(sp.nan, sp.zoo, Orthant, Sampled, AppliedUndef):
            slopes[observable.name] = slope
    return slopes
