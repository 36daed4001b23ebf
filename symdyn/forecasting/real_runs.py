"""Train a head for real on the rows of a forecast, as `--verify` does."""

import numpy as np

from symdyn.core.errors import UnsupportedError
from symdyn.core.progress import Progress
from symdyn.forecasting import verify
from symdyn.forecasting.checks import HeadTraining
from symdyn.forecasting.metrics import score_weights
from symdyn.forecasting.problem import MeasuredTable
from symdyn.forecasting.rows import make_sampler
from symdyn.forecasting.training import train_once

MAX_VERIFIED_CELLS = 2**28


def average_real_runs(
    parts: list[MeasuredTable],
    shares: np.ndarray,
    sgd: HeadTraining,
    steps: np.ndarray,
    runs: int,
    seed: int,
    progress: Progress | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard errors on the last of ``parts``, with the metrics side by side."""
    width = parts[0].moments.x.shape[1]
    cells = width * sum(int(part.moments.counts.sum()) for part in parts)
    if cells > MAX_VERIFIED_CELLS:
        raise UnsupportedError(
            f"real runs hold the rows in memory, up to {MAX_VERIFIED_CELLS:,} values, and there "
            f"are {cells:,}; verify on a sample of the rows"
        )
    reached = verify.list_affordable_steps(steps, runs, (width + 50) * sgd.batch - 50, cells / 4)
    sampler, classify = make_sampler(parts[0].rows, shares), bool(parts[0].table.labels.classes)

    def run(rng: np.random.Generator) -> np.ndarray:
        weights = train_once(sampler, width, reached, sgd, rng)
        return np.hstack(list(score_weights(weights, parts[-1].rows, sgd.loss, classify).values()))

    return verify.average_runs(run, reached, steps, runs, seed, progress)
