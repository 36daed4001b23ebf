"""Handing out points to threads or to any other executor, and collecting them as they finish."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    as_completed,
    wait,
)
from functools import partial

import numpy as np

from symdyn.core.progress import Progress
from symdyn.core.workers import WorkerPool
from symdyn.sweep.blocks import Block
from symdyn.sweep.point import Job, Outcome, Point

Finished = list[tuple[int, Outcome]]
_Task = Callable[[list[Point]], tuple[list[Outcome], float]]

_BATCH_SECONDS, _LARGEST_BATCH = 0.1, 200
"""Points that are quicker than this are handed out together, to outweigh a task's overhead."""


def run_batch(
    job: Job, jobs: int, progress: Progress | None, points: list[Point]
) -> tuple[list[Outcome], float]:
    """The outcomes of as many of ``points`` as fit in the time, and the seconds that one took."""
    begun, outcomes = time.monotonic(), []
    for point in points:
        outcomes.append(job.outcome(point, jobs, progress))
        if (spent := time.monotonic() - begun) > 2 * _BATCH_SECONDS:
            break
    return outcomes, spent / len(outcomes)


def run_on_threads(job: Job, points: Sequence[Point], jobs: int) -> Generator[Finished]:
    """Closing this stops the points that are under way."""
    pool = WorkerPool(min(jobs, len(points)))

    def cancel_if_stopped(_: float) -> None:
        if pool.stopped:
            raise CancelledError

    with pool.open_threads() as threads:
        task = partial(run_batch, job, jobs // pool.jobs, cancel_if_stopped)
        yield from collect_outcomes(threads, task, points, lambda: pool.jobs)


def run_blocks(
    solve: Callable[[np.ndarray], Block], waiting: Mapping[bytes, np.ndarray], jobs: int
) -> Generator[tuple[bytes, Block]]:
    """Each key with its solved block, as they finish. Closing this drops those not yet begun."""
    with WorkerPool(jobs).open_threads() as threads:
        keys = {threads.submit(solve, places): key for key, places in waiting.items()}
        try:
            for future in as_completed(keys):
                yield keys[future], future.result()
        finally:
            threads.shutdown(cancel_futures=True)


def collect_outcomes(
    executor: Executor, task: _Task, points: Sequence[Point], room: Callable[[], int]
) -> Iterator[Finished]:
    """Keep ``room()`` tasks under way."""
    waiting, size = deque(range(len(points))), 1
    running: dict[Future, list[int]] = {}
    try:
        while waiting or running:
            for _ in range(room() - len(running)):
                if places := [waiting.popleft() for _ in range(min(size, len(waiting)))]:
                    running[executor.submit(task, [points[place] for place in places])] = places
            finished: Finished = []
            for future in wait(running, 1, FIRST_COMPLETED).done:
                places, (outcomes, seconds) = running.pop(future), future.result()
                finished += zip(places, outcomes, strict=False)
                waiting.extend(places[len(outcomes) :])
                size = int(min(max(_BATCH_SECONDS / (seconds or 1), 1), _LARGEST_BATCH))
            yield finished
    finally:
        for future in running:
            future.cancel()
