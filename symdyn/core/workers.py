"""Threads that share out tasks, report progress, and stop when the caller is interrupted."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import numpy as np

from symdyn.core.errors import RunError
from symdyn.core.progress import Progress


class _Threads(ThreadPoolExecutor):
    """A task is part of its caller's call, with the same settings and the same caveats."""

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        try:
            return super().submit(copy_context().run, task, *arguments, **options)
        except RuntimeError as error:
            raise RunError(f"the system refused a thread ({error}); ask for fewer jobs") from error


class WorkerPool:
    """Up to ``jobs`` threads. Tasks call `record_work` until they have done ``whole`` together.

    A long task looks at ``stopped`` now and then, and returns early if it is set.
    """

    def __init__(self, jobs: int, whole: float = 1.0, progress: Progress | None = None) -> None:
        self.jobs, self._whole, self._progress = jobs, whole, progress
        self.stopped = False
        self._done = 0.0
        self.lock = threading.Lock()

    def record_work(self, work: float) -> None:
        with self.lock:
            self._done += work

    @contextmanager
    def open_threads(self) -> Iterator[Executor]:
        """The threads. An error or an interruption in the caller stops their tasks."""
        with _Threads(self.jobs, thread_name_prefix="symdyn") as threads:
            try:
                yield threads
            except BaseException:
                self.stopped = True
                raise

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Do all ``tasks``. The calling thread only waits, so that it is free to take Ctrl-C."""
        queue = iter(tasks)

        def take_task() -> Callable[[], None] | None:
            with self.lock:
                return None if self.stopped else next(queue, None)

        def work() -> None:
            with np.errstate(all="ignore"):
                while task := take_task():
                    task()

        with self.open_threads() as threads:
            waiting = {threads.submit(work) for _ in range(self.jobs)}
            while waiting:
                ended, waiting = wait(waiting, 0.1, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                if self._progress and self._whole:
                    self._progress(min(self._done / self._whole, 1.0))
