"""Checks on arguments. Each returns the value in its plain type, or raises `ArgumentError`."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from symdyn.core.errors import ArgumentError, quote, suggest_name

_NUMBERS = (int, float, np.integer, np.floating)
MAX_JOBS = 1024
MAX_STEP = 10**15
MAX_TRAINING_RUNS = 100_000
"""The most runs of a forecast's verification, or of a trained network."""


def check_whole_number(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, _NUMBERS) or not least <= value <= most or value % 1:
        raise ArgumentError(
            f"{name} must be a whole number from {least} to {most:.8g}, not {quote(value)}"
        )
    return int(value)


def check_number(value: Any, name: str, least: float, most: float) -> float:
    number = _as_float(value)
    if not least <= number <= most:
        raise ArgumentError(f"{name} must be from {least:g} to {most:g}, not {quote(value)}")
    return number


def check_positive_number(value: Any, name: str) -> float:
    number = _as_float(value)
    if not 0 < number < math.inf:
        raise ArgumentError(f"{name} must be a positive number, not {quote(value)}")
    return number


def _as_float(value: Any) -> float:
    """NaN, which lies in no range, for whatever is not a number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def check_choice(value: Any, name: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ArgumentError(f"unknown {name} {quote(value)}{suggest_name(str(value), choices)}")
    return str(value)


def check_seed(seed: Any) -> int:
    return check_whole_number(seed, "seed", 0, 2**128)


def count_threads(jobs: Any) -> int:
    """``jobs``, or by default the number of cores that this process may use."""
    if jobs is not None:
        return check_whole_number(jobs, "jobs", 1, MAX_JOBS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_times(times: Any) -> np.ndarray:
    """One time or a list of them, as an array."""
    try:
        array = np.atleast_1d(np.array(times, dtype=float))
    except (TypeError, ValueError):
        raise ArgumentError(f"times: expected a list of numbers, not {quote(times)}") from None
    if array.ndim != 1 or not len(array) or not (np.isfinite(array) & (array >= 0)).all():
        raise ArgumentError("times: expected a list of finite numbers, none of them negative")
    return array


def check_steps(steps: object) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(steps, dtype=float))
    except (TypeError, ValueError, OverflowError):
        values = np.array([])
    if values.ndim > 1 or not len(values):
        raise ArgumentError("the steps must be a list of whole numbers")
    bad = ~((values >= 0) & (values <= MAX_STEP) & (values == np.floor(values)))
    if bad.any():
        raise ArgumentError(f"step {values[bad][0]:g} is not a whole number from 0 to {MAX_STEP:g}")
    return values.astype(np.int64)
