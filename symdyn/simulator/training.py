"""Taking groups of runs through time, and recording their states."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from symdyn.core.errors import DivergenceError
from symdyn.core.workers import WorkerPool
from symdyn.model.declaration import Variable
from symdyn.simulator.code.kernels import DIVERGED
from symdyn.simulator.engines import Engine

STRETCH = 5e7
"""The nanoseconds of work that a task should do between two looks at `WorkerPool.stopped`."""

TASK_BYTES = 2**24
GROUP_RUNS = 2048


class Training:
    """The records of ``runs`` runs after each of the rising ``steps``, which `fill` makes.

    ``overlaps`` are those of each trained unit with all units. ``cost`` is in rough nanoseconds.
    """

    def __init__(self, engine: Engine, steps: np.ndarray, runs: int) -> None:
        self.engine, self.steps, self.runs = engine, steps, runs
        setup = self.setup = engine.setup
        self.overlaps = np.empty((runs, len(steps), setup.trained_count, setup.unit_count))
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
            raise DivergenceError(
                f"SGD diverges at t = {time:.6g}: by step {self._end:,}, a run has grown past "
                f"{DIVERGED:g} or is not a number. A smaller learning rate may keep it finite",
                time,
            )

    def state(self, variable: Variable) -> np.ndarray:
        """A variable by run and time."""
        setup = self.setup
        if variable.pair:
            left, right = (setup.units[name] for name in variable.pair)
            if left.start < setup.trained_count:
                values = self.overlaps[..., left, right]
            else:
                values = self.overlaps[..., right, left].mT
        else:
            values = self.scalars[..., setup.scalars[variable.name]]
        return values.reshape(*values.shape[:2], *setup.instance.shape(variable))

    def grams(self, runs: range, moment: int) -> np.ndarray:
        """The overlaps of all units with one another."""
        trained = self.setup.trained_count
        grams = np.repeat(self.setup.gram[None], len(runs), axis=0)
        grams[:, :trained] = self.overlaps[runs.start : runs.stop, moment]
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
            overlaps, scalars = engine.read(state, len(runs))
            if not (
                healthy and (abs(overlaps) < DIVERGED**2).all() and (abs(scalars) < DIVERGED).all()
            ):
                with pool.lock:
                    self._end = min(self._end, now)
                return
            if now == 0 and not setup.random_start:
                overlaps = setup.gram[: setup.trained_count]  # the same, but for rounding
            self.overlaps[runs.start : runs.stop, moment] = overlaps
            self.scalars[runs.start : runs.stop, moment] = scalars
            pool.record_work(len(runs) * self._look_cost)
