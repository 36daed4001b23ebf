"""A classifier's loss and its three rates of error, from sums over each group's two classes."""

import numpy as np
from scipy import sparse

from symdyn.forecasting.rows import LabelledRows

RATES = {
    "error": "error rate",
    "false_positive": "false-positive rate",
    "false_negative": "false-negative rate",
}
METRICS = ("loss", *RATES)


def assign_cells(rows: LabelledRows, groups: int) -> sparse.csr_array:
    """A matrix that sums over the rows of each cell. A group has two: negatives, then positives."""
    count = len(rows.y)
    where = 2 * rows.groups + (rows.y > 0), np.arange(count)
    return sparse.csr_array((np.ones(count), where), shape=(2 * groups, count))


def tabulate_metrics(
    counts: np.ndarray, losses: np.ndarray | None, mistakes: np.ndarray | None
) -> dict[str, np.ndarray]:
    """From sums as (cells, steps) to means as (steps, all rows and then each group).

    A group without negatives has no false-positive rate, so that is NaN.
    """

    def average(sums: np.ndarray, classes: slice) -> np.ndarray:
        by_group = sums.reshape(len(counts) // 2, 2, -1)[:, classes].sum(axis=1)
        sizes = counts.reshape(-1, 2)[:, classes].sum(axis=1)
        with np.errstate(invalid="ignore"):
            return np.vstack([by_group.sum(axis=0), by_group]).T / np.append(sizes.sum(), sizes)

    both, negatives, positives = slice(2), slice(1), slice(1, 2)
    metrics = {} if losses is None else {"loss": average(losses, both)}
    if mistakes is not None:
        for name, classes in zip(RATES, (both, negatives, positives), strict=True):
            metrics[name] = average(mistakes, classes)
    return metrics


def score_weights(
    weights: np.ndarray, rows: LabelledRows, loss: str, classify: bool
) -> dict[str, np.ndarray]:
    """Each metric of each weight vector, as `tabulate_metrics` lays them out."""
    cells = assign_cells(rows, rows.groups.max() + 1)
    losses, mistakes = [], []
    for part in np.array_split(weights, -(-len(weights) // 32)):
        outputs = rows.x @ part.T
        y = rows.y[:, None]
        own = _softplus(-y * outputs) if loss == "logistic" else (outputs - y) ** 2
        losses.append(cells @ own)
        mistakes.append(cells @ ((1 - np.sign(y * outputs)) / 2))
    wrong = np.hstack(mistakes) if classify else None
    return tabulate_metrics(cells.sum(axis=1), np.hstack(losses), wrong)


def _softplus(x: np.ndarray) -> np.ndarray:
    """Several times faster than `np.logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
