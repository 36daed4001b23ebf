"""Real online SGD on a linear head. It shares nothing with the forecast but the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np

from symdyn.forecasting.statistics import Preparation
from symdyn.forecasting.tables.table import DataTable

Sampler = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Features, labels and the rows of them to visit, for at most the given number of steps."""


@numba.njit(fastmath={"reassoc", "contract"}, nogil=True)
def _descend(
    w: np.ndarray, x: np.ndarray, y: np.ndarray, visits: np.ndarray, rate: float, decay: float
) -> None:
    kept = 1.0 - rate * decay
    for row in visits:
        output = 0.0
        for i in range(len(w)):
            output += w[i] * x[row, i]
        push = rate * (y[row] - output)
        for i in range(len(w)):
            w[i] = kept * w[i] + push * x[row, i]


def train_once(
    sampler: Sampler,
    width: int,
    steps: np.ndarray,
    rate: float,
    decay: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """One run from w = 0. Returns the weights after each of the increasing ``steps``."""
    w, done = np.zeros(width), 0
    weights = np.empty((len(steps), width))
    for index, step in enumerate(steps):
        while done < step:
            x, y, visits = sampler(rng, int(step - done))
            _descend(w, x, y, visits, rate, decay)
            done += len(visits)
        weights[index] = w
    return weights


@dataclass(frozen=True)
class LoadedRows:
    """A whole table in memory, one group after another."""

    x: np.ndarray
    y: np.ndarray
    counts: np.ndarray

    @classmethod
    def load(cls, table: DataTable, preparation: Preparation, counts: np.ndarray) -> "LoadedRows":
        """The table must have been read before, which gave the groups' ``counts``."""
        x, y, free = None, np.empty(counts.sum()), np.cumsum(counts) - counts
        for rows in preparation.rows(table):
            x = np.empty((len(y), rows.x.shape[1])) if x is None else x
            groups = table.groups.ranks[rows.groups]
            for group in np.unique(groups):
                own = groups == group
                place = slice(free[group], free[group] + own.sum())
                x[place], y[place] = rows.x[own], rows.targets[own] @ table.labels.coding
                free[group] = place.stop
        assert x is not None
        return cls(x, y, counts)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    def sampler(self, shares: np.ndarray) -> Sampler:
        """A group by its share, then one of its rows, with replacement."""

        def draw(rng: np.random.Generator, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            groups = rng.choice(len(shares), min(steps, 65_536), p=shares)
            within = (rng.random(len(groups)) * self.counts[groups]).astype(np.int64)
            return self.x, self.y, self.starts[groups] + within

        return draw

    def losses(self, weights: np.ndarray) -> np.ndarray:
        """Each group's mean squared error, as (weight vectors, groups)."""
        parts = np.array_split(weights, -(-len(weights) // 32))
        sums = [np.add.reduceat((w @ self.x.T - self.y) ** 2, self.starts, axis=1) for w in parts]
        return np.concatenate(sums) / self.counts
