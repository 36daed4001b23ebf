"""One call that says how training goes: where it lingers and ends, and whom it favours when."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symdyn.analysis import groups, rates
from symdyn.analysis.budget import SearchBudget
from symdyn.analysis.creep import Creep, find_creep
from symdyn.analysis.critical import (
    CriticalRate,
    confirm_critical_rate,
    find_critical_rate,
    report_absence,
)
from symdyn.analysis.points import FixedPoint, find_fixed_points
from symdyn.analysis.report import Analysis, Formulas
from symdyn.analysis.trajectory import NEVER_STEADY, Trajectory, follow_path
from symdyn.closed_form.solution import ClosedForm
from symdyn.core.arguments import check_positive_number
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.model.instance import Instance
from symdyn.solve.dynamics import Dynamics

MAX_UNKNOWNS = 1000
SECONDS = 10.0


def analyze_dynamics(
    dynamics: Dynamics,
    solution: ClosedForm | None,
    *,
    compare: Sequence[Sequence[str]] = (),
    minimize: str | None = None,
    at: float | None = None,
    learning_rate_name: str | None = None,
    until: float | None = None,
    seconds: float = SECONDS,
) -> Analysis:
    """Fixed points, timescales, the critical learning rate and crossings.

    ``compare`` adds pairs of observables or states whose crossings are wanted. With ``minimize``
    and ``at``, the learning rate is sought that makes that observable least at that time.
    ``until`` stops following training early, and ``seconds`` sets the number of steps after which
    each search gives up and says so.
    """
    instance = dynamics.instance
    for label, number in (("at", at), ("until", until), ("seconds", seconds)):
        if number is not None:
            check_positive_number(number, label)
    if (minimize is None) != (at is None):
        raise ArgumentError("minimize and at go together: the observable, and the time")
    rate = rates.find_rate_parameter(instance, learning_rate_name)
    if minimize and not rate:
        raise ArgumentError("no parameter is plainly the learning rate; give its name")
    if (size := dynamics.size) > MAX_UNKNOWNS:
        raise UnsupportedError(
            f"the state has {size:,} entries, and analysis takes at most {MAX_UNKNOWNS:,}; "
            "choose smaller widths"
        )
    compared = groups.list_families(instance.declaration) | _list_pairs(dynamics, compare)
    if minimize is not None:
        groups.find_column(dynamics, minimize)

    path = follow_path(dynamics, SearchBudget(dynamics, seconds), until)
    points, notes = find_fixed_points(path, SearchBudget(dynamics, seconds))
    if creep := _find_creep(path, points):
        points = [creep.end if point.role == "end" else point for point in points]
        notes.insert(0, creep.note)
    crossings, phases = groups.compare_groups(path, compared)
    formulas = _collect_formulas(instance, solution, rate)
    found = _find_critical_rate(path, solution, formulas, rate, seconds)
    critical = found.rate
    notes = [*_list_caveats(path, [] if creep else points, bool(compared)), *notes, *found.notes]
    best = None
    if minimize is not None and at and rate:
        centre = critical if critical and critical < math.inf else instance.numbers[rate]
        best, more = rates.find_best_rate(
            dynamics, rate, minimize, float(at), abs(centre) or 1.0, seconds
        )
        notes += more
    return Analysis(
        model=instance.declaration.name,
        parameters=instance.parameters,
        fate="creeps" if creep else path.fate,
        horizon=math.inf if path.fate == "settles" and not creep else float(path.times[-1]),
        fixed_points=points,
        timescales=_find_timescales(instance, solution, formulas, points),
        learning_rate_name=rate,
        critical_learning_rate=critical,
        bifurcation=found.bifurcation,
        best_learning_rate=best,
        crossings=crossings,
        phases=phases,
        initial_slopes=groups.compute_initial_slopes(path),
        formulas=formulas,
        notes=notes,
    )


def _find_creep(path: Trajectory, points: list[FixedPoint]) -> Creep | None:
    end = next((point for point in points if point.role == "end"), None)
    return find_creep(path, end) if end else None


def _find_critical_rate(
    path: Trajectory,
    solution: ClosedForm | None,
    formulas: Formulas,
    name: str | None,
    seconds: float,
) -> CriticalRate:
    """By the closed form's formula if there is one, and otherwise by continuation."""
    if name is None:
        return report_absence("no parameter is plainly the learning rate")
    if path.dynamics.is_rough:
        return report_absence("sampled rates with kinks have no Jacobian; sweep the rate instead")
    if solution and formulas.critical_learning_rate is not None:
        rate = _evaluate_formula(solution, formulas.critical_learning_rate, path.dynamics.instance)
        if math.isinf(rate):
            return CriticalRate(rate, None, report_absence("every rate is stable").notes)
        if rate > 0:
            return confirm_critical_rate(path, name, rate, seconds)
    return find_critical_rate(path, name, seconds)


def _list_pairs(dynamics: Dynamics, compare: Any) -> dict[str, dict[str, str]]:
    pairs = [compare] if compare and isinstance(compare[0], str) else compare
    for pair in pairs:
        if isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]:
            raise ArgumentError(f"compare: expected two different names, not {quote(pair)}")
        for name in pair:
            groups.find_column(dynamics, name)
    return {f"{a}-{b}": {a: a, b: b} for a, b in pairs}


def _evaluate_formula(solution: ClosedForm, formula: sp.Expr, instance: Instance) -> float:
    """The real part of a formula at the model's parameters; infinite at a division by zero."""
    try:
        value = solution.evaluate(formula, instance.numbers)
    except TypeError:  # a condition on a number that is not one
        return math.nan
    return math.inf if value.has(sp.zoo) else complex(value).real


def _collect_formulas(
    instance: Instance, solution: ClosedForm | None, rate: str | None
) -> Formulas:
    if solution is None:
        return Formulas()
    own = rate == str(solution.learning_rate) and not rates.is_tied(instance, str(rate))
    uncoupled = all(len(block) == 1 for block in solution.system.blocks)
    formulas = Formulas(
        fixed_point={str(x): limit for x, limit in solution.limits.items()} if uncoupled else {},
        timescales={str(x): tau for x, tau in solution.timescales.items()} if uncoupled else {},
        critical_learning_rate=solution.critical_learning_rate if own else None,
        initial_slopes=solution.initial_slopes,
    )
    needed = solution.names.list_needed(formula for _, formula in formulas.items())
    formulas.definitions.update({str(symbol): value for symbol, value in needed.items()})
    return formulas


def _find_timescales(
    instance: Instance, solution: ClosedForm | None, formulas: Formulas, points: list[FixedPoint]
) -> dict[str, float]:
    """By unknown where each has a rate of its own, and otherwise by mode, the slowest first."""
    if solution and formulas.timescales:
        return {
            name: _evaluate_formula(solution, tau, instance)
            for name, tau in formulas.timescales.items()
        }
    ends = [point.timescales for point in points if point.role == "end"]
    return {f"mode_{k}": tau for each in ends for k, tau in enumerate(each, 1)}


def _list_caveats(path: Trajectory, points: list[FixedPoint], compared: bool) -> list[str]:
    notes, last = [], f"t = {path.times[-1]:.4g}"
    if path.fate == "diverges":
        notes.append(f"Training diverges; it was followed to {last}.")
    elif path.fate != "settles":
        doing = "is still growing" if path.fate == "grows" else "has not settled"
        if path.fate == "grows":
            sizes = [np.abs(path.state(path.times[-1] / k)).max() for k in (1, 2)]
            doing += f" like t^{math.log2(sizes[0] / sizes[1]):.2f}"
        why = f" ({path.reason})" if path.reason else ""
        later = " Later crossings are not known." if compared else ""
        notes.append(f"The state {doing} at {last}, where it was left{why}.{later}")
    for point in (point for point in points if point.role == "plateau"):
        if point.span and (point.escape_rate or 0) * (point.span[1] - point.span[0]) > 23:
            notes.append(
                f"The plateau from t = {point.span[0]:.4g} lasts long enough to magnify rounding "
                "errors, so they may decide when and how it is left."
            )
    for end in (point for point in points if point.role == "end"):
        if math.isinf(path.steady):
            notes.append(f"The end has no timescales: {NEVER_STEADY}.")
        elif end.eigenvalues is None:
            notes.append(
                "The equations have no derivative at the end, so its stability and timescale are "
                "read off the path."
            )
        elif end.escape_rate:
            notes.append("Training ends at an unstable point; another start would leave it.")
        elif not end.eigenvalues.real.all():
            notes.append(
                "Some modes at the end neither grow nor decay: the point is one of a family, or is "
                "approached more slowly than exponentially."
            )
    if path.dynamics.code.sampled:
        notes.append(
            "Averages are sampled with the usual rule, so expect about three digits, and no "
            "crossing or slope that needs more; `solve` refines the rule, and gives its error."
        )
    formulation, values = path.dynamics.formulation, path.dynamics.split_state(path.states)
    return [*notes, *formulation.list_notes("analysis"), *formulation.list_caveats(values)]
