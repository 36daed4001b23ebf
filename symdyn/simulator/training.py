"""Taking groups of runs through time, and recording their states."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sympy as sp

from symdyn.core.errors import DivergenceError
from symdyn.core.workers import WorkerPool
from symdyn.model.declaration import Readout, Variable
from symdyn.simulator.code.kernels import DIVERGED
from symdyn.simulator.engines import Engine

STRETCH = 5e7
"""The nanoseconds of work that a task should do between two looks at `WorkerPool.stopped`."""

TASK_BYTES = 2**24
GROUP_RUNS = 2048


class Training:
    """The records of ``runs`` runs after each of the rising ``steps``, which `fill` makes.

    They are those of a `Reading`, by run and time. ``cost`` is in rough nanoseconds.
    """

    def __init__(self, engine: Engine, steps: np.ndarray, runs: int) -> None:
        self.engine, self.steps, self.runs = engine, steps, runs
        setup = self.setup = engine.setup
        leading = runs, len(steps), len(setup.weightings)
        self.overlaps = np.empty((*leading, setup.trained_count, setup.unit_count))
        has_moments = any(update.moment for update in setup.problem.step.updates)
        parts = setup.trained_count + len(setup.scalar_start)
        self.moments = np.empty((*leading, parts if has_moments else 0))
        self.scalars = np.empty((runs, len(steps), len(setup.scalar_start)))
        self._step_cost = engine.step_cost / engine.batch
        self._look_cost = 100 + engine.batch_bytes / engine.batch
        self.cost = runs * (steps[-1] * self._step_cost + len(steps) * self._look_cost)
        self._end = int(steps[-1]) + 1
        """The earliest step at which a run is known to diverge, or one past the last."""

    def fill(self, pool: WorkerPool) -> None:
        """If a run diverges, only the records from before that are kept."""
        pool.run(partial(self._follow, pool, group) for group in self._groups(pool.jobs))
        if self._end <= self.steps[-1]:
            time, kept = self._end / self.setup.pace, self.steps < self._end
            self.steps = self.steps[kept]
            self.overlaps, self.scalars = self.overlaps[:, kept], self.scalars[:, kept]
            self.moments = self.moments[:, kept]
            raise DivergenceError(
                f"SGD diverges at t = {time:.6g}: by step {self._end:,}, a run has grown past "
                f"{DIVERGED:g} or is not a number. A smaller learning rate may keep it finite",
                time,
            )

    def report(self) -> dict[str, np.ndarray]:
        """The state as a result has it, by run and time."""
        problem = self.setup.problem
        variables = {variable.name: variable for variable in problem.variables}
        readouts = problem.readouts or [Readout(name, name, sp.S.One) for name in variables]
        return {name: self._read(variables[each], weight) for name, each, weight in readouts}

    def _read(self, variable: Variable, weight: sp.Expr) -> np.ndarray:
        setup, weighting = self.setup, self.setup.weightings.index(weight)
        owners = {update.moment: update.layer.name for update in setup.problem.step.updates}
        if (owner := owners.get(variable.name)) in setup.units:
            values = self.moments[:, :, weighting, setup.units[owner]]
        elif owner:
            values = self.moments[:, :, 0, setup.trained_count :][..., setup.scalars[owner]]
        elif variable.pair:
            left, right = (setup.units[name] for name in variable.pair)
            if left.start < setup.trained_count:
                values = self.overlaps[:, :, weighting, left, right]
            else:
                values = self.overlaps[:, :, weighting, right, left].mT
        else:
            values = self.scalars[..., setup.scalars[variable.name]]
        return values.reshape(*values.shape[:2], *setup.instance.shape(variable))

    def grams(self, runs: range, moment: int, weight: sp.Expr = sp.S.One) -> np.ndarray:
        """The overlaps of all units with one another, with the blocks given this ``weight``."""
        setup, weighting = self.setup, self.setup.weightings.index(weight)
        trained, grams = setup.trained_count, np.empty((len(runs), *setup.gram.shape))
        grams[:, trained:, trained:] = self.engine.weigh_fixed(self.steps[moment] / setup.pace)[
            weighting
        ]
        grams[:, :trained] = self.overlaps[runs.start : runs.stop, moment, weighting]
        grams[:, trained:, :trained] = grams[:, :trained, trained:].mT
        return grams

    def _groups(self, jobs: int) -> Iterator[range]:
        """Equal groups, as many for each thread, that are small in memory and quick to look at."""
        engine, batch = self.engine, self.engine.batch
        batches = -(-self.runs // batch)
        slowest = batch * max(self._step_cost, self._look_cost)
        most = min(TASK_BYTES // engine.batch_bytes, GROUP_RUNS // batch, int(STRETCH / slowest))
        count = min(-(-batches // (max(most, 1) * jobs)) * jobs, batches)
        for k in range(count):
            first, last = (batches * edge // count * batch for edge in (k, k + 1))
            yield range(first, min(last, self.runs))

    def _follow(self, pool: WorkerPool, runs: range) -> None:
        """Groups go on up to a known divergence, so that the time reported is the earliest."""
        engine, setup, now = self.engine, self.setup, 0
        state, work = engine.start(runs), engine.work()
        stretch = max(1, int(STRETCH / (engine.step_cost * -(-len(runs) // engine.batch))))
        for moment, target in enumerate(self.steps.tolist()):
            healthy = True
            while healthy and now < min(target, self._end) and not pool.stopped:
                before, goal = now, min(now + stretch, target)
                now = engine.advance(state, work, now, goal)
                healthy = now == goal
                pool.record_work(len(runs) * (now - before) * self._step_cost)
            if pool.stopped or now >= self._end:
                return
            overlaps, scalars, moments = engine.read(state, len(runs), now / setup.pace)
            if not (
                healthy and (abs(overlaps) < DIVERGED**2).all() and (abs(scalars) < DIVERGED).all()
            ):
                with pool.lock:
                    self._end = min(self._end, now)
                return
            if now == 0 and not (setup.random_start or setup.problem.inputs.blocks):
                overlaps = setup.gram[: setup.trained_count]  # the same, but for rounding
            self.overlaps[runs.start : runs.stop, moment] = overlaps
            self.scalars[runs.start : runs.stop, moment] = scalars
            self.moments[runs.start : runs.stop, moment] = moments[..., : self.moments.shape[-1]]
            pool.record_work(len(runs) * self._look_cost)
