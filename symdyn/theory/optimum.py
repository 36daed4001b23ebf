"""The best length for a student that points along a given vector."""

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.declaration import LearningProblem
from symdyn.theory.equations import Equations


def find_aligned_optimum(
    equations: Equations, observable: str, direction: str
) -> dict[str, sp.Expr]:
    """The state at the multiple of the fixed vector ``direction`` that makes ``observable`` least,
    and the observable there. It must be a quadratic along that line, as a squared loss is.
    """
    problem, scale = equations.declaration, sp.Dummy("scale")
    assert isinstance(problem, LearningProblem)
    trained = {vector.name for vector in problem.vectors if vector.trained}
    if len(trained) > 1 or problem.scalars or equations.has_layers:
        raise UnsupportedError("an aligned optimum needs a student with one vector")
    state = {}
    for variable in equations.variables:
        pair = variable.pair or ()
        along = (sp.Symbol(direction if name in trained else name) for name in pair)
        power = sum(name in trained for name in pair)
        state[variable.symbol] = scale**power * problem.overlap(*along)
    (formula,) = (each.formula for each in equations.observables if each.name == observable)
    value = equations.written_out(formula).xreplace(state)
    polynomial = value.as_poly(scale)
    if polynomial is None or polynomial.degree() != 2:
        raise UnsupportedError(f"{observable} is not a quadratic in the student's length")
    (best,) = sp.solve(value.diff(scale), scale, simplify=False, check=False)
    found = {str(symbol): x for symbol, x in state.items()} | {observable: value}
    return {name: x.xreplace({scale: best}) for name, x in found.items()}
