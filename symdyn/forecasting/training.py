"""Real online SGD on a linear head. It shares nothing with the forecast but the rows."""

import numba
import numpy as np

from symdyn.forecasting.checks import MAX_BATCH, HeadTraining
from symdyn.forecasting.rows import Sampler


@numba.njit(fastmath={"reassoc", "contract"}, nogil=True)
def _descend(
    w: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    visits: np.ndarray,
    rate: float,
    decay: float,
    logistic: bool,
) -> None:
    """``visits`` has a row for each step, which lists the samples of its batch."""
    steps, batch = visits.shape
    pushes = np.empty(batch)
    for step in range(steps):
        for sample in range(batch):
            row, output = visits[step, sample], 0.0
            for i in range(len(w)):
                output += w[i] * x[row, i]
            residual = y[row] / (1.0 + np.exp(y[row] * output)) if logistic else y[row] - output
            pushes[sample] = rate * residual / batch
        for sample in range(batch):
            row, push = visits[step, sample], pushes[sample]
            kept = 1.0 - rate * decay if sample == 0 else 1.0
            for i in range(len(w)):
                w[i] = kept * w[i] + push * x[row, i]


def train_once(
    sampler: Sampler, width: int, steps: np.ndarray, sgd: HeadTraining, rng: np.random.Generator
) -> np.ndarray:
    """One run from w = 0. Returns the weights after each of the increasing ``steps``."""
    w, done, logistic = np.zeros(width), 0, sgd.loss == "logistic"
    weights = np.empty((len(steps), width))
    for index, step in enumerate(steps):
        while done < step:
            x, y, visits = sampler(rng, int(min(step - done, MAX_BATCH // sgd.batch)) * sgd.batch)
            _descend(w, x, y, visits.reshape(-1, sgd.batch), sgd.rate, sgd.decay, logistic)
            done += len(visits) // sgd.batch
        weights[index] = w
    return weights
