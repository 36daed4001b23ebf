"""The theory's prediction at given times."""

import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from symdyn.core.dataset import make_time_series, record_provenance
from symdyn.core.errors import (
    ArgumentError,
    RunError,
    SymdynWarning,
    UnsupportedError,
)
from symdyn.core.roots import bisect
from symdyn.core.workers import Progress
from symdyn.model.schedule import find_breaks
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.formulation import Formulation
from symdyn.solve.integrate import HUGE, integrate, report_divergence

METHODS = ("auto", "closed-form", "ode", "composite")
MAX_VALUES = 200_000_000


class Prediction(NamedTuple):
    """Each variable and observable, time first, and the attributes that say how they were found."""

    values: dict[str, np.ndarray]
    details: dict[str, Any]


def solve_dynamics(
    dynamics: Dynamics,
    times: np.ndarray,
    method: str,
    rates: bool,
    tolerance: float | None,
    progress: Progress | None,
) -> Prediction:
    """By the closed form or by integration. ``rates`` adds the time derivatives."""
    size = len(dynamics.start())
    if len(times) * size > MAX_VALUES:
        raise ArgumentError(f"a result holds at most {MAX_VALUES:,} numbers; ask for fewer times")
    if method == "auto":
        method = "closed-form" if dynamics.has_closed_form else "ode"
    if method == "closed-form":
        states = _evaluate_closed_form(dynamics, times)
    else:
        if not dynamics.is_exact and times.max() > 0:
            _warn_if_slow(dynamics)
        states = integrate(dynamics.ode(times.max(), tolerance), times, progress)
        if interior := dynamics.interior:
            states[times > 0] = np.reshape([interior(y, 0) for y in states[times > 0]], (-1, size))
    values = dynamics.observe_path(times, states)
    if rates:
        slopes = np.array([dynamics.rhs(t, y) for t, y in zip(times, states, strict=True)])
        values |= {f"{name}'": slope for name, slope in dynamics.split_state(slopes).items()}
    for caveat in dynamics.formulation.list_caveats(values):
        warnings.warn(caveat, SymdynWarning, stacklevel=4)
    return Prediction(values, {"method": method, "averages": dynamics.code.averages})


def label_solution(formulation: Formulation, times: np.ndarray, solved: Prediction) -> xr.Dataset:
    """The solution as a Dataset, unless it holds a value that is not finite."""
    for name, array in solved.values.items():
        if (wrong := ~np.isfinite(array).reshape(len(times), -1).all(axis=1)).any():
            raise RunError(f"{name} is not a finite number at t = {times[wrong].min():.6g}")
    instance = formulation.instance
    unread = instance.declaration.tables.keys() - formulation.signature.parameters.ranks.keys()
    parameters = {name: v for name, v in instance.parameters.items() if name not in unread}
    model = {"model": instance.declaration.name, "parameters": parameters}
    return record_provenance(
        make_time_series(times, solved.values), "theory", **model, **solved.details
    )


def _warn_if_slow(dynamics: Dynamics) -> None:
    """Quadrature over three or four fields can be slow enough to look like a hang."""
    start = dynamics.start()
    dynamics.code.compile_rates()
    before = time.thread_time()
    dynamics.rhs(0, start)
    if (cost := time.thread_time() - before) > 0.1:
        message = (
            f"the quadrature takes {cost:.2g} s each time that the rates are needed, which may be "
            "a thousand times; a looser tolerance, fewer units or `simulate` would be faster"
        )
        warnings.warn(message, SymdynWarning, stacklevel=5)


def _evaluate_closed_form(dynamics: Dynamics, times: np.ndarray) -> np.ndarray:
    if not dynamics.has_closed_form:
        raise UnsupportedError(
            "these equations are not linear, even block by block or after lifting, or are too "
            "large for a closed form; use the method ode"
        )
    find_breaks(dynamics.instance, times.max())

    state = dynamics.closed_form

    states = np.array([state(t) for t in times])
    wild = ~(np.abs(states) <= HUGE).all(axis=1)
    if wild.any():
        if not np.isfinite(dynamics.rhs(0, dynamics.start())).all():
            raise RunError("the rates are not finite numbers at t = 0")
        _, late = bisect(lambda t: not np.abs(state(t)).max() <= HUGE, 0.0, times[wild].min(), 100)
        raise report_divergence(float(late))
    growth = -dynamics.decay_rates().real.min(initial=0)
    if growth * times.max() > 1 and np.abs(states).max() > 2 * np.abs(dynamics.start()).max():
        message = f"the solution is diverging: it grows like exp({growth:.6g} t)"
        warnings.warn(message, SymdynWarning, stacklevel=5)
    return states
