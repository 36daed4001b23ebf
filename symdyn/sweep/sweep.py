"""A grid of parameters as one labelled Dataset."""

import itertools
import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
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
from symdyn.core.dataset import check_suffix, record_provenance, save_dataset
from symdyn.core.errors import (
    ArgumentError,
    ModelError,
    check_known,
    quote,
)
from symdyn.core.files import check_writable
from symdyn.core.progress import Progress
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration
from symdyn.model.instance import instantiate
from symdyn.model.spelling import as_data
from symdyn.model.values import read_value
from symdyn.notation.names import choose_display_names
from symdyn.solve.solution import METHODS
from symdyn.sweep.blocks import Block, BlockSolver, BlockTask, plan_blocks
from symdyn.sweep.cluster import run_on_cluster
from symdyn.sweep.journal import Journal
from symdyn.sweep.point import Job, Outcome
from symdyn.sweep.table import SweepTable, check_size
from symdyn.sweep.workers import Answer, Piece, PieceSolver, run_on_threads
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
    table = SweepTable(axes, times)
    check_size(
        len(table.is_done) * len(times) * (len(declaration.variables) + len(declaration.outputs))
    )
    with closing(_open_journal(out, job.key(axes))) as journal:
        filling = _Filling(job, axes, table, journal, jobs, scheduler, progress)
        filling.resume_points()
        if solver := plan_blocks(job, axes):
            filling.solve_blocks(solver)
        filling.solve_points()
        source = declaration.source
        given = {**source.get("parameters", {}), **source.get("functions", {})} | settings
        data = record_provenance(
            table.label(),
            "sweep",
            model=declaration.name,
            parameters={name: value for name, value in given.items() if name not in axes},
            symbols=choose_display_names(declaration),
            of="simulation" if simulate else "theory",
            **options,
            resumed=filling.resumed,
        )
        if out is not None:
            save_dataset(data, out)
        journal.release(filling.keys)
    table.mention_troubles()
    return data


@dataclass
class _Filling:
    """Fills a table. All that is finished also goes into the journal, under one of ``keys``."""

    job: Job
    axes: Mapping[str, list[Any]]
    table: SweepTable
    journal: Journal
    jobs: int
    scheduler: Any
    progress: Progress | None
    resumed: int = 0
    keys: list[bytes] = field(default_factory=list)

    def resume_points(self) -> None:
        points = () if self.journal.is_empty() else itertools.product(*self.axes.values())
        for place, values in enumerate(points):
            key = self.job.key(dict(zip(self.axes, values, strict=True)))
            if outcome := self.journal.get(key):
                self.table.add_outcome(place, outcome)
                self.keys.append(key)
                self.resumed += 1

    def solve_blocks(self, solver: BlockSolver) -> None:
        grid, waiting = self.job.key(self.axes).hex(), {}
        for span in solver.split_grid():
            self.keys.append(key := self.job.key({"": [grid, span.start, span.stop]}))
            if stored := self.journal.get(key):
                places, *arrays = (array for _, array in stored.values.values())
                self._add_block(solver, Block(places.astype(int), *arrays))
                self.resumed += len(places)
            elif len(places := np.array(span)[~self.table.is_done[span]]):
                waiting[key] = places
        if not waiting:
            return
        keys, count = list(waiting), sum(map(len, waiting.values()))
        task = BlockTask(self.job, self.axes, count)
        with self._hand_out(task.solve, list(waiting.values())) as work:
            for k, block in itertools.chain.from_iterable(work):
                fields = {name: ((), array) for name, array in block._asdict().items()}
                self.journal.add([(keys[k], Outcome("block", values=fields))])
                self._add_block(solver, block)

    def _hand_out(
        self, solve: PieceSolver[Piece, Answer], pieces: list[Piece]
    ) -> AbstractContextManager[Iterator[list[tuple[int, Answer]]]]:
        if self.scheduler is None:
            return closing(run_on_threads(solve, pieces, self.jobs))
        return closing(run_on_cluster(solve, pieces, self.scheduler))

    def _add_block(self, solver: BlockSolver, block: Block) -> None:
        self.table.add_block(block, solver.split_columns(block))
        self._report_progress()

    def solve_points(self) -> None:
        if not len(missing := np.flatnonzero(~self.table.is_done)):
            return
        points = list(map(self.table.look_up_point, missing.tolist()))
        keys = list(map(self.job.key, points))
        self.keys += keys
        with self._hand_out(self.job.outcome, points) as work:
            for finished in work:
                self.journal.add((keys[k], outcome) for k, outcome in finished)
                for k, outcome in finished:
                    self.table.add_outcome(missing[k], outcome)
                self._report_progress()

    def _report_progress(self) -> None:
        if self.progress:
            self.progress(float(self.table.is_done.mean()))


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
    if not (simulate or dim is not None or runs is not None or random_start):
        return {"method": method}
    from symdyn.simulator import simulate as simulator  # which starts numba

    if simulate:
        simulator.require_learning_problem(declaration)
        return {
            "dim": check_whole_number(1000 if dim is None else dim, "dim", 1, simulator.MAX_DIM),
            "runs": check_whole_number(32 if runs is None else runs, "runs", 1, simulator.MAX_RUNS),
            "seed": check_seed(seed),
            "random_start": bool(random_start),
        }
    if runs is not None or random_start:
        raise ArgumentError("runs and a random start belong to a simulation; add simulate")
    require_stochastic(declaration)
    return {"method": method, "dim": check_whole_number(dim, "dim", 1, simulator.MAX_DIM)}


def _open_journal(out: str | os.PathLike[str] | None, key: bytes) -> Journal:
    if out is not None:
        return Journal(Path(f"{os.path.expanduser(out)}.partial"))
    try:
        return Journal(cache.find_cache_folder() / "sweeps" / f"{key.hex()[:24]}.partial")
    except ArgumentError:  # with no cache there is no resuming, but the sweep can still run
        return Journal(Path(":memory:"))
