"""A fixed point followed numerically as a parameter goes to zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import get_context
from symdyn.formulas.evaluation import Function, is_elementary, make_precise_function
from symdyn.formulas.samples import SampledSolution
from symdyn.formulas.series.coefficient import BITS
from symdyn.formulas.series.point import TrialPoint, WorkBudget
from symdyn.formulas.system import ScalarSystem

SAME = 1e-7
"""Entries of a numerical fixed point that agree so well, relative to the largest, are equal."""
_DEPTHS = 1e-4, 1e-9  # how far the parameter falls: with quadrature, and without
_FLOORS = 1e-10, 1e-30
_MOST_STEPS = 60


def restrict_to_symmetry(system: ScalarSystem, y: Mapping[sp.Symbol, float]) -> ScalarSystem:
    """The system among those states in which the same unknowns are zero, or equal, as in ``y``."""
    tolerance, tied = SAME * max(map(abs, y.values())), dict[sp.Symbol, sp.Expr]()
    for x, value in y.items():
        known = {sp.S.Zero: 0.0} | {z: y[z] for z in y if z not in tied}
        same = next(z for z, other in known.items() if abs(other - value) <= tolerance)
        tied |= {x: same} if same != x else {}
    return system.tie_unknowns(tied)


def bind_formulas(
    formulas: list[sp.Expr], system: ScalarSystem, small: sp.Symbol, work: WorkBudget
) -> Function:
    """They are functions of the small parameter and the unknowns, at the user's other values."""
    arguments = [small, *system.rates]
    if is_elementary(formulas):
        return make_precise_function(formulas, arguments, system.parameters)
    values = {x: value._to_mpmath(BITS) for x, value in system.parameters.items()}

    def call(first: Any, others: np.ndarray) -> np.ndarray:
        point = TrialPoint(
            values | dict(zip(arguments, [first, *others], strict=True)), set(), work
        )
        return np.array([point.evaluate(formula).value for formula in formulas])

    return call


def follow_branch(
    system: ScalarSystem, small: sp.Symbol, guess: Mapping[sp.Symbol, float], work: WorkBudget
) -> SampledSolution:
    mp, formulas = get_context(), list(system.rates.values())
    rates, is_precise = bind_formulas(formulas, system, small, work), is_elementary(formulas)
    y = np.array([mp.mpf(guess[x]) for x in system.rates])
    floor = _FLOORS[is_precise] * float(np.abs(y).max())
    path, factor = SampledSolution(small, tuple(system.rates)), 0.8
    first = value = mp.convert(system.parameters[small]._to_mpmath(BITS))
    for _ in range(_MOST_STEPS):
        root = _find_root(rates, value, y, floor)
        is_near = root is not None and (
            len(path.moments) < 2
            or np.abs(root - y).max() <= 0.3 * np.abs(root - path.states[-1]).max() + 100 * floor
        )
        if root is not None and is_near:
            path.moments.append(value)
            path.states.append(root)
            path.errors.append(np.full(len(y), floor))
            if value / first < _DEPTHS[is_precise]:
                return path
            factor = max(factor**2, 0.1 if is_precise else 0.3)
        elif not path.moments or (factor := factor**0.4) > 0.99:
            break
        value = path.moments[-1] * factor
        y = _predict_state(path, value)
    raise UnsupportedError(
        f"the point cannot be followed to {small} = 0; it is lost at {float(value):.3g}"
    )


def _predict_state(path: SampledSolution, value: Any) -> np.ndarray:
    """By a polynomial through the last three samples."""
    moments, total = path.moments[-3:], 0 * path.states[-1]
    for moment, state in zip(moments, path.states[-3:], strict=True):
        weights = ((value - other) / (moment - other) for other in moments if other != moment)
        total = total + state * get_context().fprod(weights)
    return total


def differentiate_rates(rates: Function, value: Any, y: np.ndarray, step: float) -> np.ndarray:
    here = rates(value, y)
    return np.array([rates(value, y + each) - here for each in np.diag([step] * len(y))]).T / step


def _find_root(rates: Function, value: Any, y: np.ndarray, floor: float) -> np.ndarray | None:
    mp, last = get_context(), np.inf
    try:
        slopes = None
        for _ in range(40):
            if slopes is None:
                slopes = mp.matrix(differentiate_rates(rates, value, y, 1e3 * floor).tolist())
            step = np.array(list(mp.lu_solve(slopes, mp.matrix(list(rates(value, y))))))
            y, size = y - step, np.abs(step).max()
            if size < floor:
                return y
            if size > 2 * last:
                return None
            slopes, last = None if size > 1e-3 * last else slopes, size
    except ArithmeticError:
        pass
    return None
