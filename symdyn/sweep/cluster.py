"""Running a sweep's points on a Dask cluster, and saying what is wrong if it cannot."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, RunError, SymdynError, UnsupportedError, quote
from symdyn.sweep.workers import Answer, Piece, PieceSolver, collect_answers, run_batch

CONNECTION_SECONDS = 10
QUIET_SECONDS, WORKER_SECONDS = 2, 30
"""How long a cluster may have no workers before that is said, and before the sweep gives up."""

_TASKS_PER_THREAD = 2  # so that a thread never waits for its next
_RESUMING = "Finished points are kept, so the same command resumes"


def run_on_cluster(
    solve: PieceSolver[Piece, Answer], pieces: Sequence[Piece], scheduler: Any
) -> Generator[list[tuple[int, Answer]]]:
    """``scheduler`` is an address, or a Dask client or cluster."""
    with _connect(scheduler) as client:
        census = _WorkerCensus(client)
        try:
            executor, task = client.get_executor(pure=False), partial(run_batch, solve, 1, None)
            yield from collect_answers(executor, task, pieces, census.count_room)
        except (SymdynError, Warning):
            raise
        except Exception as error:  # Dask passes on whatever ended a worker or a connection
            raise RunError(f"{_explain_failure(client, error)}. {_RESUMING}") from error


@contextmanager
def _connect(scheduler: Any) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UnsupportedError(
            f'a scheduler needs Dask ({error}); in a clone of symdyn, run pip install ".[dask]"'
        ) from error
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise ArgumentError("the Dask client, or its scheduler, is closed; connect a new one")
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(
            f"cannot reach a Dask scheduler at {quote(scheduler)}; it is closed, or the address "
            f"is wrong: {error}"
        ) from None
    try:
        yield client
    finally:
        client.close()


class _WorkerCensus:
    """Counts a cluster's threads, and notices when there are none."""

    def __init__(self, client: Any) -> None:
        self._client, self._last_seen, self._warned = client, time.monotonic(), False

    def count_room(self) -> int:
        """The tasks to keep under way. Never 0, since an adaptive cluster grows only for tasks."""
        if not _is_connected(self._client):
            raise ConnectionError
        threads = sum(self._client.nthreads().values())
        if threads:
            self._last_seen = time.monotonic()
        else:
            self._mention_absence(time.monotonic() - self._last_seen)
        return _TASKS_PER_THREAD * max(threads, 1)

    def _mention_absence(self, seconds: float) -> None:
        are_ordered = bool(getattr(self._client.cluster, "plan", None))  # as from a batch queue
        if seconds > QUIET_SECONDS and not self._warned:
            wait = "those that it has ordered" if are_ordered else f"one for {WORKER_SECONDS} s"
            warn(f"the Dask cluster has no workers; waiting for {wait}")
            self._warned = True
        if seconds > WORKER_SECONDS and not are_ordered:
            raise RunError(
                f"the Dask cluster has had no workers for {WORKER_SECONDS} s; start one with "
                f"`dask worker {self._client.scheduler.address}`. {_RESUMING}"
            )


def _is_connected(client: Any) -> bool:
    return client.status == "running" and not client.scheduler_comm.comm.closed()


def _explain_failure(client: Any, error: Exception) -> str:
    if not _is_connected(client):
        return "the Dask scheduler has closed, or the connection to it is lost"
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError) or "deserializ" in cause:
        return f"the cluster cannot load its tasks ({cause}). Install symdyn on all its machines"
    return f"the cluster failed ({cause})"
