"""A table of features, labels and groups, read a batch at a time."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.forecasting.tables import cells, formats
from symdyn.forecasting.tables.source import Batch, Column, TableSource

MAX_FEATURES = 4096
ONLY_GROUP = "all"
LEAST_COUNTED_ROWS = 20
LISTED_FAULTS = 5
_SAVED_INDEX = re.compile(r"(Unnamed: 0(\.\d+)?)?")
"""The header that pandas and R give the row names: none, or this after reading the file back."""

Locate = Callable[[str, int], str]


@dataclass(frozen=True)
class Rows:
    """``targets`` holds both readings of the labels; see `cells.Labels`."""

    x: np.ndarray
    targets: np.ndarray
    groups: np.ndarray


class DataTable:
    """``label`` and ``group`` are names of columns or, beside data in memory, arrays.

    A held-out table is opened ``like`` the training table: it gives the same features in the same
    order, and codes its labels in the same way.
    """

    def __init__(
        self,
        data: Any,
        label: Any,
        group: Any = None,
        *,
        features: Sequence[str] | None = None,
        ignore: Sequence[str] = (),
        decimal: str | None = None,
        numeric_labels: bool = False,
        like: "DataTable | None" = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ArgumentError(f"the decimal mark must be . or , and not {quote(decimal)}")
        roles = {"label": label} if group is None else {"label": label, "group": group}
        with _translate_read_errors(data):
            self._source, self._roles = _open_source(
                data, roles, "held-out data" if like else "data"
            )
        self.title = self._source.title
        self.labels: cells.Labels = like.labels if like else cells.Labels(numeric_labels)
        self.groups = cells.Groups()
        self._numbers = cells.Numbers(decimal, self._source.delimiter)
        self._widths: list[int] = like._widths if like else []  # filled by the first batch
        self._features = self._choose(like.feature_columns if like else features, ignore)
        self.feature_columns: list[str] = [self._source.names[i] for i in self._features]

    def _choose(self, features: Sequence[str] | None, ignore: Sequence[str]) -> list[int]:
        source = self._source
        if len(set(self._roles)) < len(self._roles):
            raise ArgumentError("the label and the group must be different columns")
        ignored = set(self._positions(ignore))
        if features is None:
            taken = ignored | set(self._roles)
            chosen = self._without_index([i for i in range(len(source.names)) if i not in taken])
        else:
            chosen = [i for i in self._positions(features) if i not in ignored]
        self._check_width(len(chosen))
        names = Counter(source.names[i] for i in chosen)
        if self._roles[0] in chosen:
            raise ArgumentError("the label cannot also be a feature")
        name, count = names.most_common(1)[0]
        if count > 1:
            raise ArgumentError(f"{self.title} has {count} columns named {quote(name)}")
        return chosen

    def _without_index(self, positions: list[int]) -> list[int]:
        kept = []
        for position in positions:
            name = self._source.names[position]
            if _SAVED_INDEX.fullmatch(name) or name in self._source.index:
                _warn(
                    f"{self.title}: column {position + 1} ({quote(name) if name else 'no name'}) "
                    "is a saved row index, and is left out; --features can include it"
                )
            else:
                kept.append(position)
        return kept

    def _positions(self, items: Sequence[str]) -> list[int]:
        """An item is a column's name or, if no column has that name, a comma list of names."""
        known = set(self._source.names)
        return [
            self._source.position(name)
            for item in map(str, [items] if isinstance(items, str) else items)
            for name in ([item] if item in known else item.split(","))
        ]

    def _check_width(self, width: int) -> None:
        if not width:
            raise ArgumentError(f"{self.title} has no feature columns")
        if width > MAX_FEATURES:
            raise UnsupportedError(
                f"{self.title} has {width:,} features and the limit is {MAX_FEATURES:,}; "
                "choose some with --features, or project onto leading principal components"
            )

    def __iter__(self) -> Iterator[Rows]:
        done = 0
        with _translate_read_errors(self.title):
            for batch in self._source.batches([*self._roles, *self._features]):
                yield self._rows(batch, partial(self._place, done, batch.lines))
                done += len(batch.columns[0])
        if not done:
            raise ArgumentError(f"{self.title} has no rows")
        self.labels.settle()

    def _place(self, done: int, lines: np.ndarray | None, column: str, row: int) -> str:
        line = "" if lines is None else f" (line {lines[row]})"
        return f"{self.title}, row {done + row + 1}{line}, column {quote(column)}"

    def _rows(self, batch: Batch, locate: Locate) -> Rows:
        roles: list[tuple[pa.Array, cells.Place]] = []
        for position, column in zip(self._roles, batch.columns, strict=False):
            name = self._source.names[position]
            if isinstance(column, np.ndarray) or pa.types.is_nested(column.type):
                raise ArgumentError(f"{self.title}: {quote(name)} must have one value a row")
            roles.append((column, partial(locate, name)))
        x = self._matrix(batch.columns[len(roles) :], locate)
        if len(roles) == 1:
            roles.append((pa.repeat(ONLY_GROUP, len(x)), str))
        (labels, label_place), (groups, group_place) = roles
        targets = self.labels(labels, self._numbers, label_place)
        return Rows(x, targets, self.groups(groups, group_place))

    def _matrix(self, columns: list[Column], locate: Locate) -> np.ndarray:
        """The features as numbers. Columns of text are read together, to share a decimal mark."""
        count = len(columns[0])
        pairs = list(zip(self.feature_columns, columns, strict=True))
        flat = [_flatten_cells(column, partial(locate, name)) for name, column in pairs]
        widths = [len(values) // count for values in flat]
        self._check_width(sum(widths))
        first_batch = not self._widths
        self._widths[:] = self._widths or widths
        for name, width, usual in zip(self.feature_columns, widths, self._widths, strict=True):
            if width != usual:
                raise ArgumentError(f"{locate(name, 0)}: {width} values, after rows of {usual}")

        def place(column: int, cell: int) -> str:
            row, part = divmod(cell, widths[column])
            suffix = f"[{part}]" if widths[column] > 1 else ""
            return locate(self.feature_columns[column] + suffix, row)

        text = [i for i, values in enumerate(flat) if not cells.is_numeric(values)]
        starts = np.cumsum([0, *(len(flat[i]) for i in text)])

        def text_place(cell: int) -> str:
            index = int(np.searchsorted(starts, cell, side="right")) - 1
            return place(text[index], cell - starts[index])

        read = {}
        if text:
            joined = pa.concat_arrays([cells.as_strings(flat[i]) for i in text])
            values = self._numbers(joined, text_place)
            read = dict(zip(text, np.split(values, starts[1:-1]), strict=True))
        blocks = [
            (read[i] if i in read else self._numbers(values, str)).reshape(count, -1)
            for i, values in enumerate(flat)
        ]
        x = np.concatenate([block.T for block in blocks]).T
        if not max(x.max(), -x.min()) <= cells.MAX_MAGNITUDE:
            raise self._bad_cells(blocks, flat, place)
        if first_batch and count >= LEAST_COUNTED_ROWS:
            self._warn_of_counters(blocks)
        return x

    def _warn_of_counters(self, blocks: list[np.ndarray]) -> None:
        for name, block in zip(self.feature_columns, blocks, strict=True):
            if block.shape[1] == 1 and (np.diff(block[:, 0]) == 1).all():
                _warn(
                    f"{self.title}: column {quote(name)} counts the rows, and is used as a "
                    "feature; --ignore leaves it out"
                )

    def _bad_cells(
        self, blocks: list[np.ndarray], flat: list[pa.Array], place: Callable[[int, int], str]
    ) -> ArgumentError:
        """Name the first bad cell of each of the first few columns that have one."""
        bad = [np.flatnonzero(~(np.abs(block) <= cells.MAX_MAGNITUDE)) for block in blocks]
        faulty = [column for column, found in enumerate(bad) if len(found)]
        lines = []
        for column in faulty[:LISTED_FAULTS]:
            cell = cells.as_strings(flat[column].take(bad[column][:1]))[0].as_py()
            advice = self._numbers.advice if "." in (cell or "") else ""
            lines.append(f"{place(column, bad[column][0])}: {cells.explain_bad_cell(cell)}{advice}")
        if rest := [quote(self.feature_columns[column]) for column in faulty[LISTED_FAULTS:]]:
            lines.append(f"and likewise {', '.join(rest[:20])}{', ...' if len(rest) > 20 else ''}")
        remedy = "Correct the cells, or leave columns out with --ignore A,B"
        if any(len(bad[column]) == blocks[column].size > 1 for column in faulty):
            remedy += ". A category must be coded as columns of 0 and 1, as pandas.get_dummies does"
        return ArgumentError("\n".join([*lines, remedy]))


def _open_source(data: Any, roles: dict[str, Any], title: str) -> tuple[TableSource, list[int]]:
    """The source, and the positions of the label and the group in it."""
    named = {role: str(value) for role, value in roles.items() if isinstance(value, str | int)}
    given = {}
    if isinstance(data, str | os.PathLike):
        if len(named) < len(roles):
            raise ArgumentError("with a file, the label and the group must be names of columns")
        source = formats.open_file(data, list(named.values()))
    else:
        arrays = formats.list_columns(data)
        for role in (role for role in roles if role not in named):
            given[role] = formats.as_array(roles[role])
            _warn_of_order(data, roles[role], role)
            if (own := getattr(roles[role], "name", None)) is not None:
                arrays = _without_column(arrays, str(own), given[role], role)
        arrays += given.items()
        source = formats.open_arrays(title, arrays)
    appended = {role: len(source.names) - len(given) + i for i, role in enumerate(given)}
    return source, [appended[r] if r in given else source.position(named[r]) for r in roles]


def _warn_of_order(data: Any, values: Any, role: str) -> None:
    if isinstance(data, pd.DataFrame) and isinstance(values, pd.Series):
        ours, theirs = data.index, values.index
        if len(ours) == len(theirs) and not ours.equals(theirs) and theirs.isin(ours).all():
            _warn(f"the {role}'s index is in another order than the data's; rows pair by position")


def _without_column(
    arrays: list[tuple[str, Any]], name: str, values: np.ndarray, role: str
) -> list[tuple[str, Any]]:
    """frame["y"] beside the frame means that column. frame["age"] > 40 only has its name."""
    column = dict(arrays).get(name)
    if column is None:
        return arrays
    if column.shape == values.shape and cells.as_strings(column) == cells.as_strings(values):
        return [pair for pair in arrays if pair[0] != name]
    _warn(
        f"the {role} is named {quote(name)} but differs from that column, "
        "which stays a feature unless it is ignored"
    )
    return arrays


def _warn(message: str) -> None:
    warn(message)


def _flatten_cells(column: Column, place: cells.Place) -> pa.Array:
    """A column's cells row by row. A matrix, or a column of lists, has several in each row."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biuf":
            return pa.array(np.ascontiguousarray(column, dtype=float).ravel())
        return cells.as_strings(column)
    if not hasattr(column, "value_lengths"):
        return column
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    usual = int(np.median(lengths))
    if (odd := np.flatnonzero(lengths != usual)).size:
        raise ArgumentError(f"{place(odd[0])}: {lengths[odd[0]]} values, where most have {usual}")
    return column.flatten()


@contextmanager
def _translate_read_errors(data: Any) -> Iterator[None]:
    try:
        yield
    except formats.READ_ERRORS as error:
        title = data if isinstance(data, str | os.PathLike) else "the data"
        raise ArgumentError(f"cannot read {title}: {str(error)[:200]}") from error
