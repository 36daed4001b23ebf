"""A grid of parameters as one labelled Dataset."""

import hashlib
import itertools
import json
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from symdyn.codegen import cache
from symdyn.core.arguments import (
    check_choice,
    check_seed,
    check_times,
    check_whole_number,
    count_threads,
)
from symdyn.core.caveats import warn
from symdyn.core.dataset import check_suffix, record_provenance, save_dataset
from symdyn.core.errors import (
    ArgumentError,
    ModelError,
    check_known,
    quote,
)
from symdyn.core.files import check_writable
from symdyn.core.names import choose_name
from symdyn.core.workers import Progress
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration
from symdyn.model.instance import instantiate
from symdyn.model.spelling import as_data
from symdyn.model.values import read_value
from symdyn.simulator import simulate as simulator
from symdyn.solve.solution import MAX_VALUES, METHODS
from symdyn.sweep.cluster import run_on_cluster
from symdyn.sweep.journal import Journal
from symdyn.sweep.point import Job, Outcome
from symdyn.sweep.workers import run_on_threads
from symdyn.theory.constants import list_settable_constants
from symdyn.theory.diffusion import require_stochastic

MAX_POINTS = 1_000_000
MAX_AXES = 16


def run_sweep(
    declaration: Declaration,
    settings: Mapping[str, Any],
    grid: Mapping[str, Any],
    times: Any,
    *,
    simulate: bool = False,
    method: str = "auto",
    dim: int | None = None,
    runs: int | None = None,
    seed: int = 0,
    random_start: bool = False,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Each point is what `solve` or `simulate` gives alone; every point has the same ``seed``.

    Finished points wait beside ``out``, or else in the cache, until the sweep is complete.
    """
    times, settings, axes = check_times(times), as_data(dict(settings)), _read_axes(grid)
    settings = {name: value for name, value in settings.items() if name not in axes}
    _check_values(declaration, settings, axes)
    jobs = count_threads(jobs)
    if out is not None:
        check_suffix(out)
        check_writable(out)
    options = _check_options(declaration, simulate, method, dim, runs, seed, random_start)
    job = Job(json.dumps(declaration.source), settings, times, bool(simulate), options)
    points = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
    _check_size(len(points) * len(times) * (len(declaration.variables) + len(declaration.outputs)))
    keys = [job.key(point) for point in points]
    with closing(_open_journal(out, keys)) as journal:
        found = {place: each for place, key in enumerate(keys) if (each := journal.get(key))}
        resumed, missing = len(found), [place for place in range(len(keys)) if place not in found]
        wanted = [points[place] for place in missing]
        work = (
            run_on_threads(job, wanted, jobs)
            if scheduler is None
            else run_on_cluster(job, wanted, scheduler)
        )
        with closing(work):
            for finished in work if missing else ():
                journal.add((keys[missing[k]], outcome) for k, outcome in finished)
                for k, outcome in finished:
                    found[missing[k]] = outcome
                    _check_size(len(keys) * sum(x.size for _, x in outcome.values.values()))
                if progress:
                    progress(len(found) / len(keys))
        outcomes = [found[place] for place in range(len(keys))]
        source = declaration.source
        given = {**source.get("parameters", {}), **source.get("functions", {})} | settings
        data = record_provenance(
            _assemble_outcomes(axes, times, outcomes),
            "sweep",
            model=declaration.name,
            parameters={name: value for name, value in given.items() if name not in axes},
            of="simulation" if simulate else "theory",
            **options,
            resumed=resumed,
        )
        if out is not None:
            save_dataset(data, out)
        journal.release(keys)
    _mention_troubles(points, outcomes)
    return data


def _read_axes(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping) or not 1 <= len(grid) <= MAX_AXES:
        raise ArgumentError(f"grid: expected values for each of 1 to {MAX_AXES} parameters")
    for name, values in grid.items():
        listed = np.iterable(values) and isinstance(values, Sized) and len(values)
        if not listed or isinstance(values, str | Mapping):
            raise ArgumentError(f"grid: {name} needs a list of values, not {quote(values)}")
    if (count := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise ArgumentError(f"the grid has {count:,} points; the limit is {MAX_POINTS:,}")
    axes = {str(name): as_data(list(values)) for name, values in grid.items()}
    for name, values in axes.items():
        values[:] = [float(x) if type(x) is int and abs(x) < 2**53 else x for x in values]
        label, repeats = Counter(map(str, values)).most_common(1)[0]
        if repeats > 1:
            raise ArgumentError(f"grid: {name} has the value {quote(label)} more than once")
    return axes


def _check_values(
    declaration: Declaration, settings: Mapping[str, Any], axes: Mapping[str, list[Any]]
) -> None:
    """A misspelling is an error, unlike a point that is merely impossible."""
    known = [*declaration.parameters, *declaration.functions]
    given = {name: [value] for name, value in settings.items()} | dict(axes)
    if not given.keys() <= set(known):
        known += list_settable_constants(instantiate(declaration))
    for name, values in given.items():
        check_known([name], known, "parameter", ModelError)
        if name in axes and name in declaration.outputs:
            raise ArgumentError(f"grid: {name} is also the name of an observable; rename one")
        for value in values:
            if name in declaration.functions:
                source = declaration.source
                declare({**source, "functions": {**source["functions"], name: value}})
            elif not (type(value) is float and math.isfinite(value)):
                read_value(value, declaration.parameters, name)


def _check_options(
    declaration: Declaration,
    simulate: bool,
    method: str,
    dim: int | None,
    runs: int | None,
    seed: int,
    random_start: bool,
) -> dict[str, Any]:
    check_choice(method, "method", METHODS)
    if simulate:
        simulator.require_learning_problem(instantiate(declaration))
        return {
            "dim": check_whole_number(1000 if dim is None else dim, "dim", 1, simulator.MAX_DIM),
            "runs": check_whole_number(32 if runs is None else runs, "runs", 1, simulator.MAX_RUNS),
            "seed": check_seed(seed),
            "random_start": bool(random_start),
        }
    if runs is not None or random_start:
        raise ArgumentError("runs and a random start belong to a simulation; add simulate")
    if dim is None:
        return {"method": method}
    require_stochastic(declaration)
    return {"method": method, "dim": check_whole_number(dim, "dim", 1, simulator.MAX_DIM)}


def _check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise ArgumentError(
            f"a result holds at most {MAX_VALUES:,} numbers; ask for fewer points or times"
        )


def _open_journal(out: str | os.PathLike[str] | None, keys: list[bytes]) -> Journal:
    if out is not None:
        return Journal(Path(f"{os.path.expanduser(out)}.partial"))
    name = hashlib.sha256(b"".join(keys)).hexdigest()[:24]
    try:
        return Journal(cache.find_cache_folder() / "sweeps" / f"{name}.partial")
    except ArgumentError:  # with no cache there is no resuming, but the sweep can still run
        return Journal(Path(":memory:"))


def _assemble_outcomes(
    axes: Mapping[str, list[Any]], times: np.ndarray, outcomes: Sequence[Outcome]
) -> xr.Dataset:
    """Where widths differ between points, arrays are filled up with NaN."""
    grid = tuple(map(len, axes.values()))
    layouts = {
        (name, own, array.shape): None
        for outcome in outcomes
        for name, (own, array) in outcome.values.items()
    }
    sizes: dict[str, int] = {}
    for _, own, shape in layouts:
        sizes |= {axis: max(n, sizes.get(axis, 0)) for axis, n in zip(own, shape, strict=True)}
    variables: dict[str, Any] = {}
    for name, own in dict.fromkeys((name, own) for name, own, _ in layouts):
        whole = np.full((len(outcomes), *(sizes[axis] for axis in own)), np.nan)
        for row, outcome in zip(whole, outcomes, strict=True):
            if name in outcome.values:
                array = outcome.values[name][1]
                row[tuple(map(slice, array.shape))] = array
        variables[name] = (*axes, *own), whole.reshape(*grid, *whole.shape[1:])
    for key, kind in (("status", object), ("diverged_at", float), ("message", object)):
        name = choose_name(key, {*variables, *axes})
        column = np.array([getattr(outcome, key) for outcome in outcomes], kind)
        variables[name] = tuple(axes), column.reshape(grid)
    labels = {
        name: values
        if all(type(x) is float for x in values)
        else np.array([str(x) for x in values], object)
        for name, values in axes.items()
    }
    return xr.Dataset(coords={**labels, "t": times}).assign(variables)


def _mention_troubles(points: Sequence[Mapping[str, Any]], outcomes: Sequence[Outcome]) -> None:
    troubled: dict[str, list[int]] = {}
    for place, outcome in enumerate(outcomes):
        if outcome.message:
            kind = "ok, with a caveat" if outcome.status == "ok" else outcome.status
            troubled.setdefault(kind, []).append(place)
    for kind, places in troubled.items():
        first = ", ".join(f"{name}={value}" for name, value in points[places[0]].items())
        warn(
            f"{len(places)} of {len(points)} points: {kind}. At the first, {first}: "
            f"{outcomes[places[0]].message}"
        )
