"""Integration where the rates are smooth: which of SciPy's solvers takes each step.

LSODA does most of the work, and turns to a stiff method by itself. On a plateau at an unstable
point Radau takes over, with steps that are short against the growth rate there.
"""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy  # which loads scipy.integrate on first use, and a closed form has none

from symdyn.solve.instability import PlateauWatch
from symdyn.solve.ode import Field, Interpolant, Ode, SolverStep
from symdyn.solve.tolerances import Floors, find_uneventful_time

Method = Literal["LSODA", "Adams", "BDF", "DOP853", "Radau"]
_LARGEST_DENSE = 5000  # unknowns whose Jacobian is still worth storing
_LARGEST_CHEAP = 80  # unknowns whose Jacobian by differences is no burden
_GROWTH_PER_STEP = 0.25
_RESCUE_STEPS = 200  # by another solver after a failure, before LSODA is tried again
_SHORTEST = 256  # roundings of the clock in a step
_EARLY = 1e-5  # of the first time that is wanted: the most that counts as uneventful


def follow_smoothly(
    ode: Ode, first: float, y: np.ndarray, last: float, floors: Floors, earliest: float
) -> Iterator[SolverStep]:
    """Steps towards ``last``. They end early if no solver can go on, or the clock is too coarse.

    The clock starts from 0 at ``first``, so that a late transient is resolved as an early one is.
    """
    length, origin = last - first, first

    def from_origin(function: Field) -> Field:
        return (lambda t, y: function(origin + t, y)) if origin and ode.is_timed else function

    jacobian = ode.jacobian and from_origin(ode.jacobian)
    local = replace(ode, rhs=from_origin(ode.rhs), jacobian=jacobian, start=y)
    longest = _EARLY * min(length, earliest - first if earliest > first else math.inf)
    # The first step is of first order, so its error is as the square of this share.
    share = min(30 * math.sqrt(ode.rtol), 1)
    smooth_step = share * find_uneventful_time(ode.rhs, first, y, longest)
    step = smooth_step or min(1e-280, length)
    floors.begin(ode, first, y, step, bool(smooth_step))
    watch = PlateauWatch(local, length, floors.values)

    def estimate_jacobian(t: float, y: np.ndarray) -> np.ndarray:
        exact = ode.late_jacobian(origin + t, y) if ode.late_jacobian else None
        return floors.difference_rates(local.rhs, t, y) if exact is None else exact

    stepped = replace(local, jacobian=jacobian or estimate_jacobian)
    clock, failures = 0.0, 0
    # LSODA is quick to ask for Jacobians, each of which costs a call of the rates for each unknown.
    is_wide = len(y) > _LARGEST_CHEAP and not (ode.jacobian or ode.sparse or ode.is_stiff)
    adams_steps = max(5 * len(y), 2000) if is_wide else 0
    while clock < length and failures <= 2:
        growth = watch.growth
        options = {"rtol": ode.rtol, "atol": floors.values, "first_step": min(step, length - clock)}
        method = _choose_method(stepped, growth, failures, adams_steps > 0)
        solver = _start_solver(method, stepped, clock, y, length, growth, options)
        for taken in itertools.count():
            if solver.status != "running" or watch.growth != growth:
                break
            if method == "Adams" and (adams_steps := adams_steps - 1) < 0:
                break
            if failures and taken == _RESCUE_STEPS:
                failures = 0
                break
            if not _advance_solver(solver):
                failures += 1
                floors.relieve(clock, y, step)
                break
            before, previous, clock, y = clock, y, solver.t, solver.y
            end = last if clock >= length else min(origin + clock, last)
            interpolant = partial(_make_interpolant, solver, origin)
            yield SolverStep(first, end, y, interpolant, ode, floors.values)
            first = end
            if clock - before < _SHORTEST * math.ulp(clock):
                return
            step = clock - before
            floors.observe(clock, y)
            watch.observe(before, previous, clock, y)
        if not failures:  # a new solver starts at its lowest order
            step = find_uneventful_time(local.rhs, clock, y, step) or step


def _make_interpolant(solver: "scipy.integrate.OdeSolver", origin: float) -> Interpolant:
    path, before, after = solver.dense_output(), solver.t_old, solver.t
    if not origin:
        return path
    return lambda t: path(np.minimum(np.maximum(t - origin, before), after))


def _choose_method(ode: Ode, growth: float, failures: int, spares_jacobian: bool) -> Method:
    """LSODA does not back away from a trial step that gives NaN. DOP853 and Radau do."""
    if ode.sparse and not failures:
        return "BDF"
    if spares_jacobian and not (failures or growth):
        return "Adams"
    if failures == 1 or len(ode.start) > _LARGEST_DENSE:
        return "DOP853"
    return "Radau" if failures or growth else "LSODA"


def _start_solver(
    method: Method, ode: Ode, t: float, y: np.ndarray, last: float, growth: float, options: Any
) -> "scipy.integrate.OdeSolver":
    if method == "Adams":  # LSODA, told that the Jacobian is zero, iterates without one
        options = options | {"jac": lambda t, y: np.zeros((1, len(y))), "lband": 0, "uband": 0}
    elif method != "DOP853":
        options = options | {"jac": ode.jacobian}
    if method == "Radau" and growth:
        options = options | {"max_step": _GROWTH_PER_STEP / growth}
    # SciPy both returns and warns of a failed step, and the caller recovers from it.
    warnings.filterwarnings("ignore", "lsoda: ", UserWarning, "scipy.integrate._ivp.lsoda")
    with np.errstate(all="ignore"):
        solver = getattr(scipy.integrate, "LSODA" if method == "Adams" else method)
        return solver(ode.rhs, t, y, last, **options)


def _advance_solver(solver: "scipy.integrate.OdeSolver") -> bool:
    """Take one step, and say whether that worked."""
    try:
        with np.errstate(all="ignore"):
            return solver.step() is None and bool(np.abs(solver.y).max() < math.inf)
    except ValueError:  # Radau's linear algebra refuses NaN
        return False
