"""Checks on the arguments that forecasts from data and from a spectrum share."""

from dataclasses import dataclass

import numpy as np

from symdyn.core.arguments import (
    MAX_TRAINING_RUNS,
    check_number,
    check_seed,
    check_steps,
    check_whole_number,
)
from symdyn.core.errors import ArgumentError, DivergenceError
from symdyn.forecasting.landmarks import make_step_grid

DEFAULT_LAST_STEP = 10**6
MAX_BATCH = 65_536


@dataclass(frozen=True)
class HeadTraining:
    """How the head is trained."""

    rate: float
    decay: float
    loss: str = "squared"
    batch: int = 1


def choose_steps(steps: object) -> np.ndarray:
    return make_step_grid(DEFAULT_LAST_STEP, per_decade=2) if steps is None else check_steps(steps)


def check_rate(rate: float) -> float:
    return check_number(rate, "the learning rate", 1e-120, 1e120)


def check_decay(decay: float) -> float:
    return check_number(decay, "the weight decay", 0, 1e100)


def check_stable(rate: float, decay: float, limit: float, cause: str = "") -> None:
    if rate >= limit:
        raise DivergenceError(
            f"SGD diverges at the learning rate {rate:g}: the largest stable rate is "
            f"{limit:.4g}{cause}",
            time=np.inf,
        )
    check_shrinking(rate, decay)


def check_shrinking(rate: float, decay: float) -> None:
    if rate * decay >= 1:
        raise ArgumentError("learning rate × weight decay must be below 1, or each step flips w")


def check_runs_and_seed(runs: int, seed: int) -> tuple[int, int]:
    return check_whole_number(runs, "runs", 2, MAX_TRAINING_RUNS), check_seed(seed)
