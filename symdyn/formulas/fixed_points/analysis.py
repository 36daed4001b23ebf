"""Formulas for what an analysis found as numbers. Whatever has none gets a note that says why."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import use_precision
from symdyn.formulas.evaluation import CompiledRoute
from symdyn.formulas.fixed_points.critical import derive_critical_rate
from symdyn.formulas.fixed_points.points import (
    NumericalPoint,
    derive_exact_point,
    derive_point_series,
)
from symdyn.formulas.records import CriticalFormula, PointFormulas
from symdyn.formulas.series.coefficient import BITS
from symdyn.formulas.series.point import OutOfWork, WorkBudget
from symdyn.formulas.series.tidy import list_symbols
from symdyn.formulas.system import ScalarSystem, write_scalar_system
from symdyn.model.declaration import TIME
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Equations


class FoundPoint(Protocol):
    @property
    def role(self) -> str: ...
    @property
    def branch(self) -> str | None: ...
    @property
    def state(self) -> dict[str, Any]: ...
    @property
    def eigenvalues(self) -> np.ndarray | None: ...


class CriticalPoint(NamedTuple):
    """The ``state`` at the critical ``value`` of a learning rate, or None if it runs off there."""

    name: str
    value: float
    state: Mapping[str, Any] | None


class AnalysisFormulas(NamedTuple):
    points: list[PointFormulas]
    critical: CriticalFormula | None
    notes: list[str]


def derive_formulas(
    dynamics: Dynamics,
    equations: Equations,
    points: Sequence[FoundPoint],
    critical: CriticalPoint | None,
    small: str | None,
) -> AnalysisFormulas:
    with use_precision(BITS):
        try:
            system, places = write_scalar_system(dynamics.formulation, equations)
            if TIME in list_symbols(sp.Tuple(*system.rates.values(), *system.outputs.values())):
                raise UnsupportedError(
                    "the equations depend on t; `asymptotics --late` takes those"
                )
            if not system.rates:
                raise UnsupportedError("nothing is trained")
        except UnsupportedError as error:
            return AnalysisFormulas([], None, [f"No formulas: {error}."])
        route, work, notes = CompiledRoute(system, places, dynamics), WorkBudget(), []

        def locate(state: Mapping[str, Any]) -> dict[sp.Symbol, float]:
            unknowns = route.read_unknowns(_flatten_state(dynamics, state)).astype(float)
            return dict(zip(system.rates, unknowns.tolist(), strict=True))

        formula = None
        if critical and sp.Symbol(critical.name) in system.parameters:
            try:
                end = next((locate(x.state) for x in points if x.role == "end"), None)
                last = locate(critical.state) if critical.state else None
                formula = _derive_rate(system, critical, last, end, work)
                notes += [_SAME_WAY] if formula.rate.free_symbols else []
            except (UnsupportedError, ArithmeticError) as error:
                notes.append(f"No formula for the critical learning rate: {_explain(error)}.")
        states = [name for name in system.outputs if name not in dynamics.observable_names]
        derived = []
        for number in sorted(range(len(points)), key=lambda k: _ROLES.index(points[k].role)):
            each = points[number]
            found = NumericalPoint(
                number, each.role, each.branch, locate(each.state), each.eigenvalues
            )
            try:
                derived.append(_derive_point(system, found, states, small, work))
            except (UnsupportedError, ArithmeticError) as error:
                notes.append(f"No formula for fixed point {number + 1}: {_explain(error)}.")
    return AnalysisFormulas(sorted(derived, key=lambda point: point.number), formula, notes)


_SAME_WAY = (
    "The critical rate's formula holds as long as the point is lost in the same way. At other "
    "values of the parameters another mode may be lost first; analyse the model there too."
)
_ROLES = ("end", "plateau", "elsewhere")


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, UnsupportedError) else "the equations are singular there"


def _derive_rate(
    system: ScalarSystem,
    critical: CriticalPoint,
    last: Mapping[sp.Symbol, float] | None,
    end: Mapping[sp.Symbol, float] | None,
    work: WorkBudget,
) -> CriticalFormula:
    """From the point as it is at ``last``, or else, as at a fold, from the present ``end``."""
    rate, value = sp.Symbol(critical.name), critical.value
    if last:
        try:
            return derive_critical_rate(system, rate, value, last, "critical", work)
        except (UnsupportedError, ArithmeticError):
            if end is None:
                raise
    if end is None:
        raise UnsupportedError("training has no end at the rate that is set")
    return derive_critical_rate(system, rate, value, end, "set" if last else "escaping", work)


def _derive_point(
    system: ScalarSystem,
    found: NumericalPoint,
    states: list[str],
    small: str | None,
    work: WorkBudget,
) -> PointFormulas:
    if work.left <= 0:
        raise OutOfWork
    try:
        return derive_exact_point(system, found, states, work)
    except UnsupportedError as error:
        if small is None or sp.Symbol(small) not in system.parameters:
            raise UnsupportedError(f"{error}, and no small parameter is named") from None
    return derive_point_series(system, found, states, sp.Symbol(small), work)


def _flatten_state(dynamics: Dynamics, state: Mapping[str, Any]) -> np.ndarray:
    """From the names under which it is reported."""
    flat, readouts = np.zeros(dynamics.size), dynamics.instance.declaration.readouts
    for variable in dynamics.variables:
        parts = [x.name for x in readouts if x.variable == variable.whole][1:]
        where = dynamics.positions[variable.name]
        blocks = [state[name] for name in parts[: len(where)]] if variable.whole else None
        flat[where] = blocks or state[variable.name]
    return flat
