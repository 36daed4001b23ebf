"""Phase diagrams: who is favoured first and last, over a grid of parameters."""

import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from symdyn.analysis import batch, groups
from symdyn.analysis.budget import SearchBudget
from symdyn.analysis.points import find_end_point
from symdyn.analysis.trajectory import follow_path
from symdyn.core.arguments import count_threads
from symdyn.core.dataset import record_provenance
from symdyn.core.errors import (
    ArgumentError,
    ModelError,
    RunError,
    UnsupportedError,
    quote,
    suggest_name,
)
from symdyn.core.progress import Progress
from symdyn.core.workers import WorkerPool
from symdyn.model.instance import Instance
from symdyn.notation.names import choose_display_names
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.grid import pack_rows, plan_grid
from symdyn.theory.constants import list_continuous_parameters, list_settable_constants

MAX_POINTS = 4_000_000
MAX_SINGLE = 10_000
"""The most points that are analysed one by one, as all are where there is no closed form."""
FATES = ("settles", "diverges", "infeasible", "unsettled", "grows", "fails")
_CHUNK = 2000
_SECONDS = 2.0  # worth of steps, for one point that is analysed by itself


def compute_phase_diagram(
    dynamics: Dynamics,
    grid: Mapping[str, Any],
    *,
    observable: str | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """At each point of ``grid``: training's ``fate``, the group whose ``observable`` is lowest
    ``first`` and ``last``, the number of ``changes`` of that group, and each ``final_`` value.
    """
    instance = dynamics.instance
    families = groups.list_families(instance.declaration)
    if not families:
        raise UnsupportedError("a phase diagram compares groups, and this model reports on none")
    observable = observable or next(iter(families))
    if observable not in families:
        hint = suggest_name(observable, families)
        raise ArgumentError(f"no observable {quote(observable)} is reported by group{hint}")
    jobs = count_threads(jobs)
    members, coords = families[observable], _check_grid(instance, grid)
    shape = tuple(map(len, coords.values()))
    names = groups.list_scalar_names(dynamics)
    verdicts = np.tile([batch.UNDECIDED, -1, -1, 0], (math.prod(shape), 1))
    ends = np.full((len(verdicts), len(names)), np.nan)
    report = progress or (lambda _: None)
    if dynamics.has_closed_form:
        columns = np.array([names.index(name) for name in members.values()])
        _classify_in_batches(dynamics, coords, columns, verdicts, ends, jobs, report)
    left = np.flatnonzero(verdicts[:, 0] == batch.UNDECIDED)
    if len(left) > MAX_SINGLE:
        raise UnsupportedError(
            f"{len(left):,} points would have to be analysed one by one, and the limit is "
            f"{MAX_SINGLE:,}; choose a coarser grid"
        )
    for done, row in enumerate(left, 1):
        where = zip(coords.items(), np.unravel_index(row, shape), strict=True)
        point = {name: float(values[k]) for (name, values), k in where}
        verdicts[row] = _classify_point(dynamics, point, members, ends[row])
        report(done / len(left))

    labels = np.array([*members, ""])
    variables = {
        "fate": np.array(FATES)[verdicts[:, 0]],
        "first": labels[verdicts[:, 1]],
        "last": labels[verdicts[:, 2]],
        "changes": verdicts[:, 3],
    }
    variables |= {f"final_{name}": column for name, column in zip(names, ends.T, strict=True)}
    data = xr.Dataset({k: (tuple(coords), x.reshape(shape)) for k, x in variables.items()}, coords)
    return record_provenance(
        data,
        "phase diagram",
        model=instance.declaration.name,
        parameters={k: value for k, value in instance.parameters.items() if k not in coords},
        symbols=choose_display_names(instance.declaration),
        observable=observable,
        groups=list(members),
    )


def _check_grid(instance: Instance, grid: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if not isinstance(grid, Mapping) or not grid:
        raise ArgumentError("a phase diagram needs at least one parameter with a list of values")
    known = set(list_continuous_parameters(instance))
    behind = {} if grid.keys() <= known else list_settable_constants(instance)
    coords = {}
    for name, values in grid.items():
        if name not in known | behind.keys():
            hint = suggest_name(str(name), known | behind.keys())
            raise ArgumentError(f"cannot vary {quote(name)}: it is no real parameter{hint}")
        if name in ("fate", "first", "last", "changes"):
            raise ArgumentError(f"cannot vary {name}: a result has that name")
        if name in behind and behind[name][1] in grid:
            raise ArgumentError(f"{name} is another way to give {behind[name][1]}; vary only one")
        try:
            coords[name] = array = np.array(values, dtype=float, ndmin=1)
        except (TypeError, ValueError):
            array = np.zeros(0)
        if array.ndim != 1 or not len(array) or not np.isfinite(array).all():
            raise ArgumentError(f"{name}: expected a list of finite numbers")
    if math.prod(map(len, coords.values())) > MAX_POINTS:
        raise ArgumentError(f"a phase diagram has at most {MAX_POINTS:,} points")
    return coords


def _classify_in_batches(
    dynamics: Dynamics,
    coords: Mapping[str, np.ndarray],
    columns: np.ndarray,
    verdicts: np.ndarray,
    ends: np.ndarray,
    jobs: int,
    progress: Progress,
) -> None:
    instance, code, shape = dynamics.instance, dynamics.code, tuple(map(len, coords.values()))
    if dynamics.is_timed or (plan := plan_grid(instance, frozenset(coords))) is None:
        return
    numbers = plan.resolve(dict(zip(coords, np.ix_(*coords.values()), strict=True)))
    rows = pack_rows(dynamics, numbers, shape)
    fine = plan.find_feasible(numbers, shape, np.zeros(1)).ravel()
    verdicts[~fine, 0] = batch.INFEASIBLE
    functions = [
        code.routines[name].compiled for name in ("closed_form", "observables", "decay_rates")
    ]

    pool = WorkerPool(jobs, fine.sum(), progress)

    def run(chunk: np.ndarray) -> None:
        found, final = verdicts[chunk], ends[chunk]
        batch.scan_grid(*functions, rows[chunk], columns, found, final)
        verdicts[chunk], ends[chunk] = found, final
        pool.record_work(len(chunk))

    chunks = np.array_split(np.flatnonzero(fine), 1 + len(rows) // _CHUNK)
    pool.run(partial(run, chunk) for chunk in chunks)


def _classify_point(
    base: Dynamics, point: Mapping[str, float], members: Mapping[str, str], end: np.ndarray
) -> tuple[int, int, int, int]:
    try:
        dynamics = base.with_parameters(point)
        path = follow_path(dynamics, SearchBudget(dynamics, _SECONDS))
    except (ModelError, RunError) as error:
        return FATES.index("fails" if isinstance(error, RunError) else "infeasible"), -1, -1, 0
    if (y := find_end_point(path)) is not None:
        end[:] = groups.take_readings(dynamics, path.times[-1], y)
    (phases,) = groups.compare_groups(path, {"": members})[1].values()
    favoured = (list(members).index(phase.favoured) for phase in phases if phase.favoured)
    leaders = [group for group, _ in itertools.groupby(favoured)] or [-1]
    return FATES.index(path.fate), leaders[0], leaders[-1], len(leaders) - 1
