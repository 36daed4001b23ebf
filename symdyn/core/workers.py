"""Threads that share out tasks, report progress, and stop when the caller is interrupted."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np

from symdyn.core.dataset import Progress

STRETCH = 5e7
"""The nanoseconds of work that a task should do between two looks at `Crew.stopped`."""

TASK_BYTES = 2**24


class Crew:
    """Tasks add to `finished` until they have done ``whole`` between them."""

    def __init__(self, jobs: int, whole: float, progress: Progress | None) -> None:
        self.jobs, self._whole, self._progress = jobs, whole, progress
        self.stopped = False
        self._done = 0.0
        self.lock = threading.Lock()

    def finished(self, work: float) -> None:
        with self.lock:
            self._done += work

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Do all ``tasks``. The calling thread only waits, so that it is free to take Ctrl-C."""
        queue = iter(tasks)

        def take() -> Callable[[], None] | None:
            with self.lock:
                return None if self.stopped else next(queue, None)

        def work() -> None:
            with np.errstate(all="ignore"):
                while task := take():
                    task()

        with ThreadPoolExecutor(self.jobs, thread_name_prefix="symdyn-sgd") as pool:
            try:
                waiting = {pool.submit(work) for _ in range(self.jobs)}
                while waiting:
                    ended, waiting = wait(waiting, 0.1, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    if self._progress:
                        self._progress(min(self._done / self._whole, 1.0))
            except BaseException:
                self.stopped = True
                raise
