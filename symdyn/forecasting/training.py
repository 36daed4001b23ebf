"""Real online SGD on a linear head. It shares nothing with the forecast but the rows."""

from collections.abc import Callable

import numba
import numpy as np

from symdyn.forecasting.checks import MAX_BATCH, HeadTraining
from symdyn.forecasting.metrics import assign_cells, tabulate_metrics
from symdyn.forecasting.rows import LabelledRows

Sampler = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Features, labels and the rows of them to visit, for at most the given number of samples."""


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


def make_sampler(rows: LabelledRows, shares: np.ndarray) -> Sampler:
    """A group by its share, then one of its rows, with replacement."""
    counts = np.bincount(rows.groups)
    starts = np.cumsum(counts) - counts

    def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups = rng.choice(len(shares), count, p=shares)
        within = (rng.random(count) * counts[groups]).astype(np.int64)
        return rows.x, rows.y, starts[groups] + within

    return draw


def score_weights(
    weights: np.ndarray, rows: LabelledRows, loss: str, classify: bool
) -> dict[str, np.ndarray]:
    """Each metric of each weight vector, as `tabulate_metrics` lays them out."""
    cells = assign_cells(rows, rows.groups.max() + 1)
    losses, mistakes = [], []
    for part in np.array_split(weights, -(-len(weights) // 32)):
        outputs = rows.x @ part.T
        y = rows.y[:, None]
        own = np.logaddexp(0, -y * outputs) if loss == "logistic" else (outputs - y) ** 2
        losses.append(cells @ own)
        mistakes.append(cells @ ((1 - np.sign(y * outputs)) / 2))
    wrong = np.hstack(mistakes) if classify else None
    return tabulate_metrics(cells.sum(axis=1), np.hstack(losses), wrong)
