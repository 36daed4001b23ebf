"""A network's risk split by Hermite degree, and the time at which each degree is learnt."""

from typing import Any

import numpy as np
import xarray as xr

from symdyn.core.arguments import check_times, check_whole_number
from symdyn.core.errors import ArgumentError
from symdyn.core.progress import Progress
from symdyn.core.roots import find_root
from symdyn.gaussian.hermite.expansion import MAX_DEGREE
from symdyn.networks.units import Units
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import take_steps
from symdyn.solve.labelling import collect_series, label_solution
from symdyn.solve.ode import SolverStep
from symdyn.solve.solution import solve_dynamics


def _list_degrees(units: Units, last: int | None) -> np.ndarray:
    if last is None:
        last = units.last_degree
    return np.arange(check_whole_number(last, "degree", 0, MAX_DEGREE) + 1)


def find_drop_times(
    dynamics: Dynamics, until: float = 100.0, degree: int | None = None
) -> np.ndarray:
    """For each degree, the first time at which its part of the risk is half that at the start.

    NaN where that is not reached by ``until``. The last degree is by default the target's.
    """
    until = float(check_times(until).max())
    units = Units(dynamics.instance)
    degrees = _list_degrees(units, degree)
    levels = units.residuals(degrees) ** 2 / 2

    def excess(t: float, y: np.ndarray) -> np.ndarray:
        return units.residuals(degrees, t, **dynamics.split_state(y)) ** 2 - levels

    def crossing(step: SolverStep, k: int) -> float:
        path = step.interpolant()

        def inside(t: float) -> float:
            return float(excess(t, path(t))[k])

        if inside(step.start) <= 0:  # by the interpolant's rounding
            return step.start
        return find_root(inside, step.start, step.end, 1e-10)

    found = np.full(len(degrees), np.nan)
    movable = units.sigma.first(len(degrees)) != 0
    waiting = (levels > 0) & (movable | (degrees == 0) & units.has_bias)
    for step in take_steps(dynamics.ode(until), until if waiting.any() else 0):
        for k in np.flatnonzero(waiting & (excess(step.end, step.y) <= 0)):
            found[k] = crossing(step, int(k))
            waiting[k] = False
        if not waiting.any():
            break
    return found


def solve_by_degree(
    dynamics: Dynamics, times: Any, degree: int | None = None, progress: Progress | None = None
) -> xr.Dataset:
    """The solution, with ``part`` (by time and degree), ``other`` and ``half_drop_time``.

    ``other`` is the rest of the loss: higher degrees, noise, penalties and, at finite width, the
    part of the output that does not lie along the target's direction.
    """
    units, times = Units(dynamics.instance), check_times(times)
    degrees = _list_degrees(units, degree)
    solved = solve_dynamics(dynamics, times, "auto", False, None, progress)
    data = label_solution(*collect_series(dynamics.formulation, times, solved))
    if clash := {"degree", "part", "other", "half_drop_time"} & set(map(str, data)):
        raise ArgumentError(f"the split by degree needs the name {min(clash)!r}; rename yours")
    states = {
        v.name: data[v.name].values for v in units.network.problem.variables if v.name in data
    }
    parts = units.scale * np.square(
        [
            units.residuals(degrees, t, **{name: values[row] for name, values in states.items()})
            for row, t in enumerate(data.t.values)
        ]
    )
    return data.assign_coords(degree=degrees).assign(
        part=(("t", "degree"), parts),
        other=("t", data["loss"].values - parts.sum(axis=1)),
        half_drop_time=("degree", find_drop_times(dynamics, data.t.values.max(), degree)),
    )
