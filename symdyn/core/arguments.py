"""Checks on the counts that many functions take."""

import os
from typing import Any

import numpy as np

from symdyn.core.errors import ArgumentError, excerpt

NUMBER = (int, float, np.integer, np.floating)
MAX_JOBS = 1024


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, NUMBER) or not least <= value <= most or value % 1:
        raise ArgumentError(
            f"{name} must be a whole number from {least} to {most:.8g}, not {excerpt(value)}"
        )
    return int(value)


def checked_seed(seed: Any) -> int:
    return whole_number(seed, "seed", 0, 2**128)


def thread_count(jobs: Any) -> int:
    """``jobs``, or by default the number of cores that this process may use."""
    if jobs is not None:
        return whole_number(jobs, "jobs", 1, MAX_JOBS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
