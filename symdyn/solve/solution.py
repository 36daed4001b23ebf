"""The theory's prediction at given times."""

import time
import warnings
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numba import float64, typeof

from symdyn.core.dataset import Progress, checked_times, stamped, time_series
from symdyn.core.errors import (
    ArgumentError,
    RunError,
    SymdynWarning,
    UnsupportedError,
    excerpt,
    suggestion,
)
from symdyn.model.instance import Instance
from symdyn.model.schedule import breaks
from symdyn.networks.mean_field import carried, caveats
from symdyn.networks.readout import with_readout_jacobian
from symdyn.networks.reduction import as_solved
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import HUGE, Field, Ode, diverged, integrate
from symdyn.solve.interior import Interior

METHODS = ("auto", "closed-form", "ode", "composite")
MAX_VALUES = 200_000_000

_Solved = tuple[dict[str, np.ndarray], dict[str, Any]]


def ode_of(dynamics: Dynamics, horizon: float, tolerance: float | None = None) -> Ode:
    """``tolerance`` is the relative error of a step, by default finer where steps are cheap."""
    if tolerance is None:
        tolerance = (
            1e-11 if dynamics.module.EXACT_JACOBIAN else 1e-10 if dynamics.is_exact else 1e-8
        )
    elif not isinstance(tolerance, Real) or not 1e-13 <= tolerance <= 1e-2:
        raise ArgumentError(f"tolerance must be from 1e-13 to 0.01, not {excerpt(tolerance)}")
    inside = Interior(dynamics) if dynamics.module.KINKED else None

    def guarded(function: Field) -> Field:
        return (lambda t, y: function(t, inside(y))) if inside else function

    ode = Ode(
        guarded(dynamics.rhs),
        dynamics.start(),
        guarded(dynamics.jacobian) if dynamics.module.EXACT_JACOBIAN else None,
        breaks(dynamics.instance, horizon),
        rtol=tolerance,
    )
    return with_readout_jacobian(dynamics, ode, horizon)


def solve(
    instance: Instance,
    times: Any,
    *,
    method: str = "auto",
    rates: bool = False,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    times = checked_times(times)
    if method not in METHODS:
        raise ArgumentError(f"unknown method {method!r}{suggestion(method, METHODS)}")
    if method == "composite":
        values, details = _composite(instance, times, rates, progress)
    else:
        values, details = _exact(Dynamics.of(instance), times, method, rates, tolerance, progress)
    for name, array in values.items():
        if (wrong := ~np.isfinite(array).reshape(len(times), -1).all(axis=1)).any():
            raise RunError(f"{name} is not a finite number at t = {times[wrong].min():.6g}")
    unread = instance.declaration.tables.keys() - as_solved(instance).declaration.tables.keys()
    parameters = {name: v for name, v in instance.parameters.items() if name not in unread}
    model = {"model": instance.declaration.name, "parameters": parameters}
    return stamped(time_series(times, values), "theory", **model, **details)


def _exact(
    dynamics: Dynamics,
    times: np.ndarray,
    method: str,
    rates: bool,
    tolerance: float | None,
    progress: Progress | None,
) -> _Solved:
    size = len(dynamics.start())
    if len(times) * size > MAX_VALUES:
        raise ArgumentError(f"a result holds at most {MAX_VALUES:,} numbers; ask for fewer times")
    if method == "auto":
        method = "closed-form" if dynamics.has_closed_form else "ode"
    if method == "closed-form":
        states = _closed_form(dynamics, times)
    else:
        if not dynamics.is_exact and times.max() > 0:
            _warn_if_slow(dynamics)
        ode, places = carried(dynamics.instance, ode_of(dynamics, times.max(), tolerance))
        states = integrate(ode, times, progress)[:, places]
        if dynamics.module.KINKED:
            inside = Interior(dynamics)
            states[times > 0] = np.reshape([inside(y, 0) for y in states[times > 0]], (-1, size))
    values = dynamics.observed(times, states)
    if rates:
        slopes = np.array([dynamics.rhs(t, y) for t, y in zip(times, states, strict=True)])
        values |= {f"{name}'": slope for name, slope in dynamics.named(slopes).items()}
    for caveat in caveats(dynamics.instance, values):
        warnings.warn(caveat, SymdynWarning, stacklevel=4)
    return values, {"method": method, "averages": dynamics.module.AVERAGES}


def _warn_if_slow(dynamics: Dynamics) -> None:
    """Quadrature over three or four fields can be slow enough to look like a hang."""
    start = dynamics.start()
    dynamics.module.rhs.compile((float64, typeof(start), typeof(dynamics.p)))
    before = time.thread_time()
    dynamics.rhs(0, start)
    if (cost := time.thread_time() - before) > 0.1:
        message = (
            f"the quadrature takes {cost:.2g} s each time that the rates are needed, which may be "
            "a thousand times; a looser tolerance, fewer units or `simulate` would be faster"
        )
        warnings.warn(message, SymdynWarning, stacklevel=5)


def _composite(
    instance: Instance, times: np.ndarray, rates: bool, progress: Progress | None
) -> _Solved:
    from symdyn.asymptotics.composite import composite  # the engine is slow to import

    if rates:
        raise ArgumentError("a composite expansion gives no rates; use the method ode")
    found = composite(instance, times, progress)
    validity = {"valid_until": found.valid_until, "validity": found.validity}
    return found.values, {"method": "composite", **validity}


def _closed_form(dynamics: Dynamics, times: np.ndarray) -> np.ndarray:
    if not dynamics.has_closed_form:
        raise UnsupportedError(
            "these equations are not linear, even block by block or after lifting, or are too "
            "large for a closed form; use the method ode"
        )
    breaks(dynamics.instance, times.max())

    def state(t: float) -> np.ndarray:
        return dynamics.module.closed_form(float(t), dynamics.p)

    states = np.array([state(t) for t in times])
    wild = ~(np.abs(states) <= HUGE).all(axis=1)
    if wild.any():
        if not np.isfinite(dynamics.rhs(0, dynamics.start())).all():
            raise RunError("the rates are not finite numbers at t = 0")
        early, late = 0.0, times[wild].min()
        while late - early > 1e-9 * late:
            middle = (early + late) / 2
            early, late = (middle, late) if np.abs(state(middle)).max() <= HUGE else (early, middle)
        raise diverged(late)
    growth = -dynamics.module.decay_rates(dynamics.p).real.min(initial=0)
    if growth * times.max() > 1 and np.abs(states).max() > 2 * np.abs(dynamics.start()).max():
        message = f"the solution is diverging: it grows like exp({growth:.6g} t)"
        warnings.warn(message, SymdynWarning, stacklevel=5)
    return states
