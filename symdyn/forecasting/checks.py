"""Checks on the arguments that forecasts from data and from a spectrum share."""

import numpy as np

from symdyn.core.arguments import checked_seed, whole_number
from symdyn.core.counts import MAX_RUNS, whole_steps
from symdyn.core.errors import ArgumentError, DivergenceError, excerpt
from symdyn.forecasting.landmarks import step_grid

DEFAULT_LAST_STEP = 10**6


def steps_or_default(steps: object) -> np.ndarray:
    return step_grid(DEFAULT_LAST_STEP, per_decade=2) if steps is None else whole_steps(steps)


def number(value: object, name: str, low: float, high: float) -> float:
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        result = np.nan
    if not low <= result <= high:
        raise ArgumentError(f"{name} must be from {low:g} to {high:g}, not {excerpt(value)}")
    return result


def rate_and_decay(rate: float, decay: float) -> tuple[float, float]:
    rate = number(rate, "the learning rate", 1e-120, 1e120)
    return rate, number(decay, "the weight decay", 0, 1e100)


def check_stable(rate: float, decay: float, limit: float, cause: str = "") -> None:
    if rate >= limit:
        raise DivergenceError(
            f"SGD diverges at the learning rate {rate:g}: the largest stable rate is "
            f"{limit:.4g}{cause}",
            time=np.inf,
        )
    if rate * decay >= 1:
        raise ArgumentError("learning rate × weight decay must be below 1, or each step flips w")


def runs_and_seed(runs: int, seed: int) -> tuple[int, int]:
    return whole_number(runs, "runs", 2, MAX_RUNS), checked_seed(seed)
