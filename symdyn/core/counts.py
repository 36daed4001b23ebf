"""The counts of steps and runs that forecasts and trained networks accept."""

import numpy as np

from symdyn.core.errors import ArgumentError

MAX_STEP = 10**15
MAX_RUNS = 100_000


def whole_steps(steps: object) -> np.ndarray:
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
