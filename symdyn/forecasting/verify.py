"""Set the mean of real runs beside a forecast."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symdyn.core.caveats import warn
from symdyn.core.errors import UnsupportedError
from symdyn.core.progress import Progress

MAX_WORK = 2e11
"""Multiplications in all the real runs together: a few minutes."""

Run = Callable[[np.random.Generator], np.ndarray]
"""One real run's losses, as (steps reached, losses)."""


@dataclass(frozen=True)
class Gap:
    """A forecast's largest distance from the real runs, and the standard error at that step.

    Both are relative to the mean of the runs. For an error rate the worst step is that of the
    largest ``difference``, which is the forecast less that mean.
    """

    relative_gap: float
    standard_error: float
    step: int
    difference: float


def list_affordable_steps(
    steps: np.ndarray, runs: int, step_work: float, loss_work: float
) -> np.ndarray:
    """The distinct steps, in order, that real runs reach within `MAX_WORK`."""
    ordered = np.unique(steps)
    work = runs * (ordered * (step_work + 50.0) + np.arange(1, len(ordered) + 1) * loss_work)
    reached = ordered[work <= MAX_WORK]
    if not reached.any() and ordered.any():
        raise UnsupportedError(
            f"{runs} real runs of {ordered[ordered > 0][0]:,} steps would take too long; "
            "ask for earlier steps or fewer runs"
        )
    if len(reached) < len(ordered):
        message = f"the real runs stop at step {reached[-1]:,}: going on would take too long"
        warn(message)
    return reached


def average_runs(
    run: Run,
    reached: np.ndarray,
    steps: np.ndarray,
    runs: int,
    seed: int,
    progress: Progress | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of ``run``, a table over ``reached``, and its standard error, at ``steps``."""
    mean = squares = np.zeros(())
    with np.errstate(over="ignore", invalid="ignore"):
        for count, rng in enumerate(np.random.default_rng(seed).spawn(runs), 1):
            surprise = run(rng) - mean
            mean, squares = mean + surprise / count, squares + surprise**2 * (1 - 1 / count)
            if progress:
                progress(count / runs)
    both = np.array([mean, np.sqrt(squares / (runs * (runs - 1)))])
    if not np.isfinite(both[..., 0]).all():  # the overall loss. A group may lack a rate
        warn("real runs diverged, against the forecast")
    both = np.concatenate([both, np.full_like(both[:, :1], np.nan)], axis=1)
    mean_at, error_at = both[:, np.searchsorted(reached, steps)]
    return mean_at, error_at


def find_worst_gap(
    steps: np.ndarray, forecast: np.ndarray, real: np.ndarray, error: np.ndarray, is_rate: bool
) -> Gap:
    # Below this floor a forecast is rounding error, and a ratio of it would mean nothing.
    size = np.maximum(real, max(1e-7 * forecast.max(), np.finfo(float).tiny))
    with np.errstate(invalid="ignore"):
        gaps = np.abs(forecast - real) / size
        worst = np.argmax(np.nan_to_num(np.abs(forecast - real) if is_rate else gaps, nan=-1))
        return Gap(
            float(gaps[worst]),
            float(error[worst] / size[worst]),
            int(steps[worst]),
            float(forecast[worst] - real[worst]),
        )
