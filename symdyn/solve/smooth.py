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
from typing import Any

import numpy as np
import scipy  # which loads scipy.integrate on first use, and a closed form has none

from symdyn.solve.instability import PlateauWatch
from symdyn.solve.ode import Field, Interpolant, Ode, SolverStep
from symdyn.solve.tolerances import Floors, find_uneventful_time

_LARGEST_DENSE = 5000  # unknowns whose Jacobian is still worth storing
_LARGEST_CHEAP = 150  # unknowns whose Jacobian by differences is no burden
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
    stepped = replace(local, jacobian=jacobian or partial(floors.difference_rates, local.rhs))
    clock, failures = 0.0, 0
    # LSODA is quick to ask for Jacobians, each of which costs a call of the rates for each unknown.
    explicit_steps = 2 * len(y) if len(y) > _LARGEST_CHEAP and not ode.jacobian else 0
    while clock < length and failures <= 2:
        growth = watch.growth
        options = {"rtol": ode.rtol, "atol": floors.values, "first_step": min(step, length - clock)}
        if is_explicit := explicit_steps > 0 and not (growth or failures or ode.sparse):
            solver = _choose_solver(stepped, clock, y, length, 0.0, 1, options)
        else:
            solver = _choose_solver(stepped, clock, y, length, growth, failures, options)
        for taken in itertools.count():
            if solver.status != "running" or watch.growth != growth:
                break
            if is_explicit and (explicit_steps := explicit_steps - 1) < 0:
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


def _choose_solver(
    ode: Ode, t: float, y: np.ndarray, last: float, growth: float, failures: int, options: Any
) -> "scipy.integrate.OdeSolver":
    """LSODA does not back away from a trial step that gives NaN. The other two do."""
    with np.errstate(all="ignore"):
        if ode.sparse and not failures:
            return scipy.integrate.BDF(ode.rhs, t, y, last, jac=ode.jacobian, **options)
        if failures == 1 or len(y) > _LARGEST_DENSE:
            return scipy.integrate.DOP853(ode.rhs, t, y, last, **options)
        if failures or growth:
            limit = _GROWTH_PER_STEP / growth if growth else math.inf
            return scipy.integrate.Radau(
                ode.rhs, t, y, last, jac=ode.jacobian, max_step=limit, **options
            )
        # SciPy both returns and warns of a failed step, and the caller recovers from it.
        warnings.filterwarnings("ignore", "lsoda: ", UserWarning, "scipy.integrate._ivp.lsoda")
        return scipy.integrate.LSODA(ode.rhs, t, y, last, jac=ode.jacobian, **options)


def _advance_solver(solver: "scipy.integrate.OdeSolver") -> bool:
    """Take one step, and say whether that worked."""
    try:
        with np.errstate(all="ignore"):
            return solver.step() is None and bool(np.abs(solver.y).max() < math.inf)
    except ValueError:  # Radau's linear algebra refuses NaN
        return False
