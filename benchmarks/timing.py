"""The timers that the benchmarks share. Both give CPU seconds."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable


def time_call(call: Callable[[], object], repeats: int = 1) -> float:
    """The least time of so many calls."""
    costs = []
    for _ in range(repeats):
        begun = time.process_time()
        call()
        costs.append(time.process_time() - begun)
    return min(costs)


def time_process(folder: str, *arguments: str) -> float:
    """That of a new Python, with ``folder`` as the working directory and the cache."""

    def count() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, environment = count(), os.environ | {"SYMDYN_CACHE": folder}
    command = [sys.executable, *arguments]
    subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
    return count() - before
