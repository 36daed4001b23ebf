"""Blocks of a sweep's points that are checked together, and solved in one compiled loop.

A block delivers only the points about which nothing is in doubt. The others are solved one by one.
"""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symdyn.core.errors import ModelError, SymdynError
from symdyn.core.progress import Progress
from symdyn.model.readouts import report_state
from symdyn.model.schedule import find_breaks
from symdyn.pipeline import Pipeline
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.explicit import find_growing_points, time_divergences
from symdyn.solve.grid import GridPlan, pack_rows, plan_grid
from symdyn.solve.loops import load_loops
from symdyn.solve.precise import find_cancelling_points
from symdyn.solve.quick import can_integrate_quickly, evaluate_quickly, integrate_quickly
from symdyn.sweep.point import Job

_LEAST_POINTS = 16
_MOST_POINTS, _MOST_VALUES = 4096, 500_000  # in a block
_SLOW_POINTS = 16  # in a block, where a point takes milliseconds


class Block(NamedTuple):
    """The solved points: their ``places`` in the grid, and ``values`` by point, time and column.

    For a point that diverges, ``diverged_at`` is the time at which it left the range of numbers,
    or else ``growth`` is its rate. Both are NaN otherwise.
    """

    places: np.ndarray
    values: np.ndarray
    diverged_at: np.ndarray
    growth: np.ndarray


@dataclass(frozen=True, eq=False)
class BlockSolver:
    """``times`` are distinct and begin with 0; ``rows`` picks the job's own among them."""

    dynamics: Dynamics
    plan: GridPlan
    axes: Mapping[str, np.ndarray]
    times: np.ndarray
    rows: np.ndarray
    breaks: np.ndarray
    has_closed_form: bool

    def split_grid(self) -> list[range]:
        count = math.prod(map(len, self.axes.values()))
        columns = self.dynamics.size + len(self.dynamics.observable_names)
        is_quick = self.has_closed_form or self.dynamics.has_quick_jacobian
        size = _MOST_POINTS if is_quick else _SLOW_POINTS
        size = max(min(size, _MOST_VALUES // (columns * len(self.times))), 1)
        return [range(first, min(first + size, count)) for first in range(0, count, size)]

    def prepare(self, count: int) -> None:
        """Time one point, so as to compile at once whatever ``count`` of them will pay for."""
        code = self.dynamics.code
        routines = [*code.routines.values(), *load_loops(code, self.dynamics.size).values()]
        before = [routine.spent for routine in routines]
        self.solve(np.array([math.prod(map(len, self.axes.values())) // 2]))
        for routine, earlier in zip(routines, before, strict=True):
            routine.expect_seconds(count * (routine.spent - earlier))

    def _look_up_grid(self, places: np.ndarray) -> dict[str, np.ndarray]:
        where = np.unravel_index(places, [len(axis) for axis in self.axes.values()])
        return {name: axis[k] for (name, axis), k in zip(self.axes.items(), where, strict=True)}

    def solve(self, places: np.ndarray) -> Block:
        try:
            numbers = self.plan.resolve(self._look_up_grid(places))
        except ModelError:  # at some of the points
            if len(places) < _LEAST_POINTS:
                return self._solve_feasible(places[:0], self.plan.instance.numbers)
            return Block(
                *map(np.concatenate, zip(*map(self.solve, np.array_split(places, 2)), strict=True))
            )
        edges = np.concatenate([[0], self.breaks, self.times[-1:]])
        moments = np.union1d(self.times, (edges[1:] + edges[:-1]) / 2)
        moments = moments if self.dynamics.is_timed else moments[:1]
        feasible = self.plan.find_feasible(numbers, places.shape, moments)
        kept = {n: numbers[n][feasible] for n in self.plan.varying if np.ndim(numbers.get(n, 0))}
        return self._solve_feasible(places[feasible], numbers | kept)

    def _solve_feasible(self, places: np.ndarray, numbers: dict[str, Any]) -> Block:
        dynamics, times = self.dynamics, self.times
        diverged_at, growth = np.full((2, len(places)), np.nan)
        if not len(places):
            columns = dynamics.size + len(dynamics.observable_names)
            return Block(places, np.zeros((0, len(self.rows), columns)), diverged_at, growth)
        vectors = pack_rows(dynamics, numbers, places.shape)
        if self.has_closed_form:
            found, is_reached = evaluate_quickly(dynamics, vectors, times, self.breaks)
            states = found.estimate.values[..., : dynamics.size]
            diverged_at = time_divergences(dynamics, vectors, times, is_reached)
            growth = find_growing_points(
                dynamics, vectors, times[-1], states[:, 0], states[:, self.rows]
            )
        else:
            found = integrate_quickly(dynamics, vectors, times, self.breaks, is_thorough=False)
            is_reached = np.ones(found.estimate.values.shape[:2], bool)
        values = found.estimate.values
        cancels = find_cancelling_points(dynamics, numbers, times, values, not self.has_closed_form)
        values = np.where(is_reached[..., None], values, np.nan)[:, self.rows]
        is_kept = found.is_accepted & ~cancels
        return Block(places[is_kept], values[is_kept], diverged_at[is_kept], growth[is_kept])

    def split_columns(self, block: Block) -> dict[str, np.ndarray]:
        dynamics, (points, times, columns) = self.dynamics, block.values.shape
        state = dynamics.split_state(block.values.reshape(-1, columns))
        if dynamics.instance.declaration.readouts and points:
            numbers = self.plan.resolve(self._look_up_grid(np.repeat(block.places, times)))
            numbers |= {
                name: np.reshape(numbers[name], (-1, 1))
                for name in self.plan.varying & numbers.keys()
            }
            moments = np.tile(self.times[self.rows], points)
            state = report_state(replace(dynamics.instance, numbers=numbers), moments, state)
        state = {name: x.reshape(points, times, *x.shape[1:]) for name, x in state.items()}
        observed = np.moveaxis(block.values[..., dynamics.size :], -1, 0)
        return state | dict(zip(dynamics.observable_names, observed, strict=True))


@dataclass(frozen=True, eq=False)
class BlockTask:
    """What a worker is sent, to make its own `BlockSolver`. ``count`` points are waiting."""

    job: Job
    axes: Mapping[str, list[Any]]
    count: int

    @cached_property
    def _solver(self) -> BlockSolver:
        self.job.check_version()
        solver = plan_blocks(self.job, self.axes)
        assert solver
        solver.prepare(self.count)
        return solver

    def solve(self, places: np.ndarray, jobs: int, progress: Progress | None) -> Block:
        return self._solver.solve(places)


def plan_blocks(job: Job, axes: Mapping[str, list[Any]]) -> BlockSolver | None:
    """None unless the points are solutions of one module that differ only in plain numbers."""
    is_plain = all(type(x) is float for values in axes.values() for x in values)
    method = job.options.get("method")
    if not (is_plain and job.times.any()) or job.simulated or "dim" in job.options:
        return None
    if method == "composite" or axes.keys() & job.declare({}).functions.keys():
        return None
    middle = {name: values[len(values) // 2] for name, values in axes.items()}
    corners = itertools.product(*((values[0], values[-1]) for values in axes.values()))
    for point in (
        middle,
        *(dict(zip(axes, x, strict=True)) for x in itertools.islice(corners, 8)),
        {},
    ):
        with suppress(SymdynError):  # each point will give its own reason
            pipeline = Pipeline(job.instantiate(point))
            plan = plan_grid(pipeline.instance, frozenset(axes))
            if plan is None or pipeline.formulation.is_stiff:
                return None
            dynamics = pipeline.dynamics
            if dynamics.code.sampled:
                return None
            has_closed_form = dynamics.has_closed_form and method != "ode"
            if not (
                has_closed_form or (method != "closed-form" and can_integrate_quickly(dynamics))
            ):
                return None
            times, rows = np.unique(np.append(0.0, job.times), return_inverse=True)
            breaks = find_breaks(pipeline.instance, times[-1])
            arrays = {name: np.array(values) for name, values in axes.items()}
            return BlockSolver(dynamics, plan, arrays, times, rows[1:], breaks, has_closed_form)
    return None
