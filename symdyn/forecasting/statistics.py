"""Each group's moments, gathered a batch at a time so that memory does not grow with the rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symdyn.core.errors import UnsupportedError
from symdyn.forecasting.tables.table import DataTable, Rows

MAX_MATRIX_ENTRIES = 2**27
"""Of the groups' matrices together: 1 GiB."""
LONGEST_KEPT = 64


@dataclass(frozen=True)
class Preparation:
    """What is done to the features before the head sees them."""

    intercept: bool = False
    centre: np.ndarray | None = None
    factor: np.ndarray | None = None

    def rows(self, table: DataTable) -> Iterator[Rows]:
        for rows in table:
            x = rows.x if self.centre is None else (rows.x - self.centre) * self.factor
            if self.intercept:
                x = np.column_stack([x, np.ones(len(x))])
            yield Rows(x, rows.targets, rows.groups)


def fit_standardisation(table: DataTable, intercept: bool) -> Preparation:
    """One pass for each column's mean and deviation. A constant column becomes zero.

    A category's columns stay 0 and 1: scaled, a rare value would make a few rows very long.
    """
    count, origin = 0, np.zeros(0)
    for rows in table:
        if not count:  # sums about the first row do not cancel, whatever the offset
            origin, (total, squares) = rows.x[0].copy(), np.zeros((2, rows.x.shape[1]))
        shifted = rows.x - origin
        count += len(shifted)
        total += shifted.sum(axis=0)
        squares += np.einsum("ni,ni->i", shifted, shifted)
    deviation = np.sqrt((squares / count - (total / count) ** 2).clip(min=0))
    centre = origin + total / count
    varies = deviation > 1e-14 * np.abs(centre)
    factor, encoded = varies / np.where(varies, deviation, 1), table.layout.find_indicators()
    return Preparation(intercept, np.where(encoded, 0, centre), np.where(encoded, 1, factor))


@dataclass(frozen=True)
class GroupMoments:
    """Averages over each group's rows. Groups are in the order of their names."""

    names: list[str]
    counts: np.ndarray
    x: np.ndarray
    y: np.ndarray
    xx: list[np.ndarray]
    xy: np.ndarray
    yy: np.ndarray
    length4: np.ndarray
    """E |x|⁴."""
    longest: np.ndarray
    """The rows of largest |x|, which decide whether real runs are stable."""
    longest_groups: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    @property
    def length2(self) -> np.ndarray:
        """E |x|²."""
        return np.array([np.trace(matrix) for matrix in self.xx])


class _Sums:
    def __init__(self, width: int) -> None:
        self.xx = np.zeros((width, width))
        self.xt = np.zeros((3, width))  # against 1 and the two readings of the labels
        self.tt = np.zeros((3, 3))
        self.length4 = 0.0

    def add(self, x: np.ndarray, targets: np.ndarray, length2: np.ndarray) -> None:
        t = np.column_stack([np.ones(len(x)), targets])
        self.xx += x.T @ x
        self.xt += t.T @ x
        self.tt += t.T @ t
        self.length4 += length2 @ length2


def gather_moments(table: DataTable, preparation: Preparation) -> GroupMoments:
    sums: list[_Sums] = []
    longest: list[tuple[float, int, np.ndarray]] = []
    for rows in preparation.rows(table):
        x, width, groups = np.ascontiguousarray(rows.x), rows.x.shape[1], len(table.groups.codes)
        if groups * width**2 > MAX_MATRIX_ENTRIES:
            raise UnsupportedError(
                f"{table.title}: {groups} groups are too many for {width:,} features; "
                f"the limit is {MAX_MATRIX_ENTRIES // width**2}"
            )
        sums += [_Sums(width) for _ in range(groups - len(sums))]
        length2 = np.einsum("ni,ni->n", x, x)
        for group in np.unique(rows.groups):
            own = rows.groups == group
            sums[group].add(x[own], rows.targets[own], length2[own])
        top = np.argsort(length2)[-LONGEST_KEPT:]
        longest += [(length2[row], rows.groups[row], x[row].copy()) for row in top]
        longest = sorted(longest, key=lambda entry: entry[0])[-LONGEST_KEPT:]

    names = table.groups.names
    ordered = [sums[table.groups.codes[name]] for name in names]
    coding = np.array([0, *table.labels.coding])
    counts = np.array([own.tt[0, 0] for own in ordered])
    for own, count in zip(ordered, counts, strict=True):
        own.xx /= count
    return GroupMoments(
        names,
        counts.astype(int),
        x=np.array([own.xt[0] for own in ordered]) / counts[:, None],
        y=np.array([own.tt[0] @ coding for own in ordered]) / counts,
        xx=[own.xx for own in ordered],
        xy=np.array([coding @ own.xt for own in ordered]) / counts[:, None],
        yy=np.array([coding @ own.tt @ coding for own in ordered]) / counts,
        length4=np.array([own.length4 for own in ordered]) / counts,
        longest=np.array([row for _, _, row in longest]),
        longest_groups=table.groups.ranks[[group for _, group, _ in longest]],
    )
