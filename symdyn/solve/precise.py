"""A plain system's formulas in arithmetic of many digits, for where sixteen are too few.

Two integrations round a formula such as (1 + x)^3 - 1 in the same way, so they agree on a wrong
answer. Only other arithmetic shows that. It is a hundred times slower, and is used where needed.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp
from mpmath import MPContext

from symdyn.core.precision import use_precision
from symdyn.model.axes import list_indices
from symdyn.model.declaration import TIME, PlainSystem
from symdyn.model.evaluate import Environment, Evaluator, count_passes
from symdyn.model.functions import FUNCTIONS
from symdyn.model.shaking import ShakingEvaluator
from symdyn.model.stable.identities import apply_identities
from symdyn.model.stable.rewriting import stabilize
from symdyn.model.values import Numbers
from symdyn.solve.accuracy import shake_numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.ode import EPSILON, Field
from symdyn.solve.tolerances import LOWEST
from symdyn.theory.code.loading import Compiled

_BITS = 1100  # enough to add the smallest float to 1
_MAX_TERMS = 2000  # in all formulas, with their loops written out
_HARMLESS = 1e-9  # a relative error of a formula


def make_precise_dynamics(dynamics: Dynamics) -> Dynamics | None:
    """The same dynamics with correctly rounded rates and observables, if they are affordable."""
    instance = dynamics.instance
    system = instance.declaration
    if not isinstance(system, PlainSystem):
        return None
    rates = [(system.rates[name], places.shape) for name, places in dynamics.positions.items()]
    observables = [(system.observables[name], ()) for name in dynamics.observable_names]
    passes = (
        math.prod(shape) * count_passes(formula, instance.numbers, "equations")
        for formula, shape in rates + observables
    )
    if sum(passes) > _MAX_TERMS:
        return None
    code = replace(
        dynamics.code,
        rhs=_bind_formulas(dynamics, rates, dynamics.code.rhs),
        observables=_bind_formulas(dynamics, observables, dynamics.code.observables),
    )
    return replace(dynamics, code=code)


def _bind_formulas(
    dynamics: Dynamics, formulas: Sequence[tuple[sp.Expr, tuple[int, ...]]], compiled: Compiled
) -> Compiled:
    """Where a formula has no real value, as at 0/0, the ``compiled`` one decides.

    The identities are exact, and no number of digits would do for the tail of 1 - erf(x).
    """
    entries = [
        (apply_identities(formula), dict(zip(list_indices(len(shape)), index, strict=True)))
        for formula, shape in formulas
        for index in np.ndindex(shape)
    ]

    def call(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
        values = compiled(t, y, p)
        with use_precision(_BITS) as mp:
            numbers = {**dynamics.instance.numbers, **dynamics.split_state(y), TIME.name: t}
            convert = np.frompyfunc(mp.mpf, 1, 1)
            known = {name: convert(value) for name, value in numbers.items()}
            calls = {name: row.mpmath for name, row in FUNCTIONS.items()}
            evaluator = _PreciseEvaluator(calls | {"Pow": mp.power}, mp=mp)
            for k, (formula, indices) in enumerate(entries):
                try:
                    values[k] = float(evaluator.evaluate(formula, known | indices))
                except (ArithmeticError, TypeError, ValueError):
                    continue
        return values

    return call


@dataclass(frozen=True)
class _PreciseEvaluator(Evaluator):
    mp: MPContext = field(kw_only=True)

    def evaluate(self, expr: sp.Expr, known: Environment) -> Any:
        if isinstance(expr, sp.Rational | sp.NumberSymbol):
            return self.mp.convert(expr._to_mpmath(_BITS))
        return super().evaluate(expr, known)


def find_cancellation(
    rounded: Field, precise: Field, points: Iterable[tuple[float, np.ndarray]]
) -> tuple[float, int] | None:
    """A time and an entry at which a formula is further off than rounding its input explains."""
    for t, y in points:
        with np.errstate(all="ignore"):
            value = precise(t, y)
            error = np.abs(rounded(t, y) - value) - _HARMLESS * np.abs(value) - LOWEST
            if not (error > 0).any():
                continue
            for shaken in shake_numbers(np.append(t, y), 8 * EPSILON):
                error -= 1e3 * np.abs(precise(shaken[0], shaken[1:]) - value)
        if (error > 0).any():
            return t, int((error > 0).argmax())
    return None


def find_cancelling_points(
    dynamics: Dynamics, numbers: Numbers, times: np.ndarray, states: np.ndarray, with_rates: bool
) -> np.ndarray:
    """The points of a grid at which `find_cancellation` may find something, told by a quicker way.

    A formula is suspect if errors within it move it far more than the same errors in its input do.
    """
    system = dynamics.instance.declaration
    is_suspect = np.zeros(len(states), bool)
    if not isinstance(system, PlainSystem):
        return is_suspect
    if any(variable.shape for variable in system.variables):
        return ~is_suspect
    rows = slice(0, None, len(times) // 8 + 1)
    moving = {name: x.T for name, x in dynamics.split_state(states[:, rows]).items()}
    moving[TIME.name] = times[rows, None]
    exact = Evaluator({})
    shaking = ShakingEvaluator({}, tolerance=4 * EPSILON, moving=frozenset(moving))
    formulas = [*system.observables.values(), *(system.rates.values() if with_rates else ())]
    with np.errstate(all="ignore"):
        for formula in map(stabilize, formulas):
            value = exact.evaluate(formula, numbers | moving)
            inner = outer = np.zeros(states[:, rows, 0].T.shape)
            for _ in range(3):
                inner = np.fmax(inner, np.abs(shaking.evaluate(formula, numbers | moving) - value))
                shaken = {name: shaking.shake(x) for name, x in moving.items()}
                outer = np.fmax(outer, np.abs(exact.evaluate(formula, numbers | shaken) - value))
            is_suspect |= (inner > _HARMLESS * np.abs(value) + 1e3 * outer + LOWEST).any(axis=0)
    return is_suspect
