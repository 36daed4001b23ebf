"""Handing out pieces of work to threads or any other executor, and collecting them as they end.

A piece is a point, or a block of points.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from functools import partial
from typing import TypeVar

from symdyn.core.progress import Progress
from symdyn.core.workers import WorkerPool

Piece = TypeVar("Piece")
Answer = TypeVar("Answer")
PieceSolver = Callable[[Piece, int, Progress | None], Answer]
"""Takes a piece, the number of threads that it may use, and what to tell of its progress."""

_BATCH_SECONDS, _LARGEST_BATCH = 0.1, 200
"""Pieces that are quicker than this are handed out together, to outweigh a task's overhead."""


def run_batch(
    solve: PieceSolver[Piece, Answer], jobs: int, progress: Progress | None, pieces: list[Piece]
) -> tuple[list[Answer], float]:
    """The answers to as many of ``pieces`` as fit in the time, and the seconds that one took."""
    begun, answers = time.monotonic(), []
    for piece in pieces:
        answers.append(solve(piece, jobs, progress))
        if (spent := time.monotonic() - begun) > 2 * _BATCH_SECONDS:
            break
    return answers, spent / len(answers)


def run_on_threads(
    solve: PieceSolver[Piece, Answer], pieces: Sequence[Piece], jobs: int
) -> Generator[list[tuple[int, Answer]]]:
    """Closing this stops the pieces that are under way."""
    pool = WorkerPool(min(jobs, len(pieces)))

    def cancel_if_stopped(_: float) -> None:
        if pool.stopped:
            raise CancelledError

    with pool.open_threads() as threads:
        task = partial(run_batch, solve, jobs // pool.jobs, cancel_if_stopped)
        yield from collect_answers(threads, task, pieces, lambda: pool.jobs)


def collect_answers(
    executor: Executor,
    task: Callable[[list[Piece]], tuple[list[Answer], float]],
    pieces: Sequence[Piece],
    room: Callable[[], int],
) -> Iterator[list[tuple[int, Answer]]]:
    """Keep ``room()`` tasks under way. Each answer comes with the position of its piece."""
    waiting, size = deque(range(len(pieces))), 1
    running: dict[Future, list[int]] = {}
    try:
        while waiting or running:
            for _ in range(room() - len(running)):
                if places := [waiting.popleft() for _ in range(min(size, len(waiting)))]:
                    running[executor.submit(task, [pieces[place] for place in places])] = places
            finished: list[tuple[int, Answer]] = []
            for future in wait(running, 1, FIRST_COMPLETED).done:
                places, (answers, seconds) = running.pop(future), future.result()
                finished += zip(places, answers, strict=False)
                waiting.extend(places[len(answers) :])
                size = int(min(max(_BATCH_SECONDS / (seconds or 1), 1), _LARGEST_BATCH))
            yield finished
    finally:
        for future in running:
            future.cancel()
