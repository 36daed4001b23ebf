"""From a request to an optimum: its checks, the search, and a fresh run of what that has found."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.control.controls import read_controls
from symdyn.control.descent import FEASIBLE, Candidate
from symdyn.control.functions import ControlFunctions
from symdyn.control.goals import read_goals
from symdyn.control.optimum import ConstraintCheck, Optimum
from symdyn.control.request import ControlRequest
from symdyn.control.search import ProtocolSearch, SearchPlan, estimate_change
from symdyn.control.trace import Trace, trace_protocol
from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.core.progress import Progress
from symdyn.model.axes import find_atoms_named
from symdyn.solve.dynamics import Dynamics

MAX_STATE = 600
_SHARE_OF_GAIN, _SHARE_OF_VALUE = 1e-3, 1e-2  # a change below both counts as converged
_DIGITS = 1e-6
_ROUNDING = 1e-14  # of the objective's usual size, for a least value of 0
_LEAK = 1e-2  # of a constraint's size, which is worth a warning


class _Outcome(NamedTuple):
    value: float
    checks: list[ConstraintCheck]
    leaks: list[float]
    """Of each constraint on the state: its maximum over its size."""


def prepare_functions(dynamics: Dynamics, request: ControlRequest) -> ControlFunctions:
    if dynamics.size > MAX_STATE:
        raise UnsupportedError(
            f"the state has {dynamics.size:,} entries, and a protocol is sought for at most "
            f"{MAX_STATE}; choose smaller widths, or [reduction] symmetric = true"
        )
    controls = read_controls(dynamics.formulation, request.bounds)
    goals = read_goals(dynamics, request, list(controls.list_implied_constraints()))
    return ControlFunctions(dynamics, controls, goals)


def optimize_protocol(
    dynamics: Dynamics, request: ControlRequest, plan: SearchPlan, progress: Progress | None = None
) -> Optimum:
    functions = prepare_functions(dynamics, request)
    _check_controls_act(functions, request.until)
    _check_start(functions)
    caveats = list(_list_moving_tests(functions))
    search = ProtocolSearch(functions, request, plan)
    constant = search.find_best_constants()
    levels = search.refine(constant, progress)
    best = min(reversed(levels), key=lambda each: each.rank[0])
    if best.violation > FEASIBLE:
        raise ArgumentError(_describe_violations(search, best))
    found = _run_afresh(search, best)
    steady = _run_afresh(search, constant) if constant.violation <= FEASIBLE else None
    baseline = steady.value if steady else None
    if steady and steady.value <= found.value:
        protocol = np.repeat(constant.protocol, len(best.protocol), axis=0)
        best, found = best._replace(protocol=protocol, value=constant.value), steady
    allowed = _choose_tolerance(found.value, baseline) + _ROUNDING * search.measure_usual_value()
    failures = list(_list_failures(search, best, found, allowed))
    caveats += [*failures, *_list_doubts(search, found)]
    for caveat in caveats:
        warn(caveat)
    values = {
        len(each.edges) - 1: float(each.value) for each in levels if each.violation <= FEASIBLE
    }
    has_settled = estimate_change(levels) <= allowed or (plan.pieces and best.ending == "stopped")
    return Optimum(
        request,
        found.value,
        baseline,
        None
        if baseline is None
        else dict(zip(request.bounds, constant.protocol[0].tolist(), strict=True)),
        best.edges,
        dict(zip(request.bounds, best.protocol.T.copy(), strict=True)),
        found.checks,
        bool(has_settled and not failures),
        values,
        caveats,
    )


def _choose_tolerance(value: float, baseline: float | None) -> float:
    gain = abs(value if baseline is None else baseline - value)
    return max(_DIGITS * abs(value), min(_SHARE_OF_GAIN * gain, _SHARE_OF_VALUE * abs(value)))


def _list_trial_points(
    functions: ControlFunctions, until: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Times all along the run, with states that are in no way special."""
    start, interior = functions.start, functions.dynamics.interior
    for k, t in enumerate(np.linspace(0, until, 41)):
        y = start + 0.01 * np.cos(k + np.arange(len(start)) ** 2) ** 2
        yield float(t), interior(y) if interior else y


def _vary_control(functions: ControlFunctions, k: int) -> np.ndarray:
    """Vectors p in which only one control differs."""
    controls = functions.controls
    protocol = np.tile(controls.lows + 0.37 * (controls.highs - controls.lows), (3, 1))
    protocol[1:, k] = controls.lows[k], controls.highs[k]
    return functions.pack_rows(protocol)


def _check_controls_act(functions: ControlFunctions, until: float) -> None:
    rhs = functions.dynamics.code.rhs
    for k, name in enumerate(functions.controls.bounds):
        rows = _vary_control(functions, k)
        rates = ([rhs(t, y, p) for p in rows] for t, y in _list_trial_points(functions, until))
        if not any(np.ptp(each, axis=0).any() for each in rates):
            raise ArgumentError(
                f"control {name}: the equations do not read it before t = {until:g}, at least with "
                "the other parameters as they are, so it can change nothing"
            )


def _check_start(functions: ControlFunctions) -> None:
    if not functions.goals.path:
        return
    excesses = functions.evaluate_path_at_corners(functions.start)
    for branch, column in zip(functions.goals.path, excesses.T, strict=True):
        if branch.constraint and column[0] > 1e-12 and not np.ptp(column):
            raise ArgumentError(
                f"throughout: {quote(branch.constraint.text, 200)} cannot be met, since the start "
                f"already exceeds it by {column[0]:.3g}"
            )


def _list_moving_tests(functions: ControlFunctions) -> Iterator[str]:
    """An optimiser gains most by changing the test, and not the training."""
    dynamics, controls = functions.dynamics, functions.controls
    problem, names = dynamics.instance.declaration.learning, dynamics.observable_names
    read = sorted(map(str, find_atoms_named(functions.goals.formulas, names)))
    if not (problem and read):
        return
    weights = sp.Tuple(*(cluster.weight for cluster in problem.inputs.clusters))
    t, y = list(_list_trial_points(functions, 1.0))[-1]
    for k, control in enumerate(controls.bounds):
        rows = _vary_control(functions, k)
        values = np.nan_to_num([dynamics.code.observables(t, y, p) for p in rows])
        has_moved = np.ptp(values, axis=0) > 1e-12 * np.abs(values).max(axis=0)
        for name in read:
            groups = problem.by_cluster(name) if name in problem.observables else {}
            if groups and control in controls.find_controls_in(weights):
                yield (
                    f"the test weights in {name} move with the share {control}, so the protocol "
                    "can gain by changing the test; "
                    f"weigh {' and '.join(groups)} with fixed numbers"
                )
            elif has_moved[names.index(name)]:
                yield (
                    f"{name} is measured with the present value of {control}, so the protocol can "
                    "gain by changing the test; declare an observable that does not read it"
                )


def _describe_violations(search: ProtocolSearch, best: Candidate) -> str:
    goals, misses = search.functions.goals, dict[str, float]()
    branches = [*goals.final[goals.count_terms() :], *goals.path]
    for branch, excess, size in zip(branches, best.excesses, search.sticks.sizes, strict=True):
        if branch.constraint and excess > FEASIBLE * size:
            misses[branch.constraint.text] = max(excess, misses.get(branch.constraint.text, 0))
    parts = [f"{quote(text, 200)} by {excess:.3g}" for text, excess in misses.items()]
    parts += [
        f"the {x.constraint} by {x.maximum:.3g}"
        if x.maximum > FEASIBLE
        else f"keeps the {x.constraint}"
        for x in _check_means(search, best)
    ]
    return (
        "the constraints cannot be met by any protocol that was found; the nearest misses "
        f"{' and '.join(parts)}"
    )


def _run_afresh(search: ProtocolSearch, candidate: Candidate) -> _Outcome:
    functions, goals = search.functions, search.functions.goals
    trace = trace_protocol(functions, candidate.edges, candidate.protocol)
    (final,) = trace.evaluate(functions.final.values, slice(-1, None))
    value = final[: goals.count_terms()].max()
    if goals.running != 0:
        value += trace.integrate(functions.running.values)
    checks, leaks = _check_constraints(search, trace, final[goals.count_terms() :])
    return _Outcome(float(value), [*checks, *_check_means(search, candidate)], leaks)


def _check_means(search: ProtocolSearch, candidate: Candidate) -> Iterator[ConstraintCheck]:
    shares, until = np.diff(candidate.edges) / candidate.edges[-1], search.request.until
    for name, mean in search.request.mean.items():
        miss = abs(shares @ candidate.protocol[:, list(search.request.bounds).index(name)] - mean)
        yield ConstraintCheck(f"mean of {name} = {mean:g}", "mean", round(miss, 13), until)


def _check_constraints(
    search: ProtocolSearch, trace: Trace, final: np.ndarray
) -> tuple[list[ConstraintCheck], list[float]]:
    functions, goals = search.functions, search.functions.goals
    final = np.where(goals.mark_equations(), np.abs(final), final)
    peaks = [(float(excess), search.request.until) for excess in final]
    if goals.path:
        excesses = np.nan_to_num(trace.evaluate(functions.path.values), nan=-np.inf)
        peaks += zip(
            excesses.max(axis=0).tolist(),
            trace.times[excesses.argmax(axis=0)].tolist(),
            strict=True,
        )
    owners = [each.constraint for each in (*goals.final[goals.count_terms() :], *goals.path)]
    checks, leaks = [], []
    for constraint in goals.constraints:
        worst = max((k for k, x in enumerate(owners) if x == constraint), key=peaks.__getitem__)
        checks.append(ConstraintCheck(constraint.text, constraint.kind, *peaks[worst]))
        leaks.append(peaks[worst][0] / search.sticks.sizes[worst])
    return checks, leaks


def _list_failures(
    search: ProtocolSearch, best: Candidate, found: _Outcome, allowed: float
) -> Iterator[str]:
    """Reasons why a value that has settled does not count as converged."""
    if search.borders_on_undefined(best):
        yield "the objective is not finite beside this protocol, so it may have no least value"
    elif best.ending == "broken":
        yield "the optimiser broke down in its last descent, so the protocol may not be an optimum"
    if not abs(found.value - best.value) <= allowed:
        yield (
            f"the search took the value to be {best.value:.9g}, and a fresh integration gives "
            f"{found.value:.9g}, which is reported; the protocol may be some way from an optimum"
        )


def _list_doubts(search: ProtocolSearch, found: _Outcome) -> Iterator[str]:
    for check, leak in zip(found.checks, found.leaks, strict=False):
        if leak > _LEAK:
            yield (
                f"{quote(check.constraint, 200)} holds at the pieces' edges, but is exceeded by "
                f"{check.maximum:.2g} at t = {check.time:.6g}; ask for that much more"
            )
    calls = search.functions.goals.running.atoms(sp.Function)
    kinks = sp.Tuple(*(each.kink for each in calls if hasattr(each, "kink")))
    if names := sorted(search.functions.controls.find_controls_in(kinks)):
        yield (
            f"the running cost has a kink in {names[0]}, on which a descent can stall, so the last "
            "digits are in doubt; give each side of the kink a control of its own"
        )
    if search.functions.dynamics.is_sampled:
        yield "the rates hold sampled averages, so the value has their error, of about 1e-3 of it"
    if search.refusals:
        yield f"some protocols were not tried: {search.refusals[0]}"
