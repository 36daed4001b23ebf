"""Prepared rows with their labels and groups: a batch at a time, or all in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from symdyn.forecasting.statistics import GroupMoments, Preparation
from symdyn.forecasting.tables.table import DataTable

Sampler = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Features, labels and the rows of them to visit, for at most the given number of samples."""


@dataclass(frozen=True)
class LabelledRows:
    """``groups`` are positions among the sorted names."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def split(self, size: int) -> Iterator["LabelledRows"]:
        for start in range(0, len(self.y), size):
            part = slice(start, start + size)
            yield LabelledRows(self.x[part], self.y[part], self.groups[part])


def stream_rows(table: DataTable, preparation: Preparation) -> Iterator[LabelledRows]:
    """The table must have been read before, which settled its labels and groups."""
    for rows in preparation.rows(table):
        y = rows.targets @ table.labels.coding
        yield LabelledRows(rows.x, y, table.groups.ranks[rows.groups])


def load_rows(table: DataTable, preparation: Preparation, moments: GroupMoments) -> LabelledRows:
    """The whole table, one group after another."""
    counts = moments.counts
    x, y = np.empty((counts.sum(), moments.x.shape[1])), np.empty(counts.sum())
    free = np.cumsum(counts) - counts
    for rows in stream_rows(table, preparation):
        for group in np.unique(rows.groups):
            own = rows.groups == group
            place = slice(free[group], free[group] + own.sum())
            x[place], y[place] = rows.x[own], rows.y[own]
            free[group] = place.stop
    return LabelledRows(x, y, np.repeat(np.arange(len(counts)), counts))


def make_sampler(rows: LabelledRows, shares: np.ndarray) -> Sampler:
    """A group by its share, then one of its rows, with replacement."""
    counts = np.bincount(rows.groups)
    starts = np.cumsum(counts) - counts

    def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups = rng.choice(len(shares), count, p=shares)
        within = (rng.random(count) * counts[groups]).astype(np.int64)
        return rows.x, rows.y, starts[groups] + within

    return draw
