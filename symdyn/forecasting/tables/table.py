"""A table of features, labels and groups, read a batch at a time."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, quote
from symdyn.forecasting.tables import categories, cells, formats
from symdyn.forecasting.tables.columns import choose_features, open_source
from symdyn.forecasting.tables.features import (
    MAX_FEATURES,
    FeatureLayout,
    FeatureReader,
    report_columns,
)
from symdyn.forecasting.tables.missing import find_missing_rows
from symdyn.forecasting.tables.source import Batch, count_batch_rows

ONLY_GROUP = "all"
LISTED_VALUES = 5


@dataclass(frozen=True)
class Rows:
    """``targets`` holds both readings of the labels; see `cells.Labels`."""

    x: np.ndarray
    targets: np.ndarray
    groups: np.ndarray


class DataTable:
    """``label`` and ``group`` are names of columns or, beside data in memory, arrays.

    A held-out table is opened ``like`` the training table: it gives the same features in the same
    order, and codes its labels and categories in the same way. ``check_size`` is told the numbers
    of rows and of features as they become known.
    """

    def __init__(
        self,
        data: Any,
        label: Any,
        group: Any = None,
        *,
        features: Sequence[str] | None = None,
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        decimal: str | None = None,
        numeric_labels: bool = False,
        drop_missing: bool = False,
        no_header: bool = False,
        encoding: str | None = None,
        like: "DataTable | None" = None,
        check_size: Callable[[int, int], None] | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ArgumentError(f"the decimal mark must be . or , and not {quote(decimal)}")
        with _translate_read_errors(data):
            title = "held-out data" if like else "data"
            source, roles = open_source(data, label, group, title, no_header, encoding)
        chosen = choose_features(source, roles, like.layout.columns if like else features, ignore)
        self.title = source.title
        self.labels: cells.Labels = like.labels if like else cells.Labels(numeric_labels)
        self.groups = cells.Groups()
        self.layout: FeatureLayout = (
            like.layout if like else FeatureLayout([source.names[i] for i in chosen])
        )
        self.layout.check_width(self.title)
        self.dropped_rows = 0
        self._source, self._positions = source, [*roles.positions, *chosen]
        self._roles = [source.names[i] for i in roles.positions]
        self._numbers = cells.Numbers(decimal, source.delimiter)
        self._features = FeatureReader(self.title, self.layout, self._numbers)
        self._drop_missing, self._check_size = drop_missing, check_size
        self._lacking: Counter[str] = Counter()
        self._has_been_read = False
        self._declared = set()
        for position in source.find_positions(categorical):
            if position not in chosen:
                raise ArgumentError(f"the category {quote(source.names[position])} is no feature")
            self._declared.add(chosen.index(position))
        # The features that hold text. The first batch of the training table shows which.
        self._text: set[int] | None = set(self.layout.categories) if like else None

    def __iter__(self) -> Iterator[Rows]:
        for batch in self._read_kept_batches():
            size = count_batch_rows(int(self.layout.count_features().sum()))
            for start in range(0, len(batch), size):
                yield self._read_rows(batch.select(slice(start, start + size)))
        if not self._has_been_read:
            self._has_been_read = True
            self.labels.settle()
            self._report_changes()

    def _read_kept_batches(self) -> Iterator[Batch]:
        done, self.dropped_rows, self._lacking = 0, 0, Counter()
        with _translate_read_errors(self.title):
            for read in self._source.batches(self._positions):
                batch = Batch(read.columns, read.lines, done + 1 + np.arange(len(read)))
                done += len(batch)
                if self._text is None:
                    self._survey_categories(batch)
                if self._drop_missing:
                    batch = self._without_missing(batch)
                if self._check_size:
                    kept = done - self.dropped_rows
                    self._check_size(kept, int(self.layout.count_features().sum()))
                if len(batch):
                    yield batch
        if not done:
            raise ArgumentError(f"{self.title} has no rows")
        if done == self.dropped_rows:
            raise ArgumentError(
                f"{self.title}: every row lacks a value ({_list_counts(self._lacking)}); "
                "leave columns out with --ignore A,B"
            )

    def _without_missing(self, batch: Batch) -> Batch:
        """Any text is the name of a group, so only an empty one is missing."""
        spellings = [cells.MISSING, *[frozenset({""})] * (len(self._roles) - 1)]
        for index in range(len(self.layout.columns)):
            spellings.append(cells.MISSING if index in (self._text or ()) else cells.MISSING_NUMBER)
        dropped = np.zeros(len(batch), bool)
        names = [*self._roles, *self.layout.columns]
        by_column = {}
        for name, column, own in zip(names, batch.columns, spellings, strict=True):
            by_column[name] = find_missing_rows(column, own)
            dropped |= by_column[name]
        self._lacking += {name: int(rows.sum()) for name, rows in by_column.items()}
        self.dropped_rows += int(dropped.sum())
        return batch.select(np.flatnonzero(~dropped))

    def _survey_categories(self, first: Batch) -> None:
        """If any feature holds text, a pass over the table finds its values."""
        columns = first.columns[len(self._roles) :]
        for index in self._declared:
            self._check_single(self.layout.columns[index], columns[index])
        found = {i for i, own in enumerate(columns) if categories.holds_text(own)} - self._declared
        self._text = found | self._declared
        if not self._text:
            return
        dates = {index for index in found if categories.holds_dates(columns[index])}
        levels: dict[int, set[str]] = {index: set() for index in sorted(self._text)}
        most = dict.fromkeys(found, categories.MAX_LEVELS)
        most |= dict.fromkeys(self._declared, MAX_FEATURES)
        count = 0
        for batch in self._read_kept_batches():
            count += len(batch)
            for index, own in levels.items():
                own |= categories.list_levels(batch.columns[len(self._roles) + index])
            if dates or any(len(levels[index]) > most[index] for index in levels):
                break
        most |= dict.fromkeys(found, min(categories.MAX_LEVELS, max(count // 2, 1)))
        faults = {}
        for index, own in levels.items():
            name = self.layout.columns[index]
            if index in dates or len(own) > most[index]:
                kind = "dates or times" if index in dates else "names or identifiers"
                faults[name] = (
                    f"{self._locate(first, name, 0)}: the column holds {kind} "
                    f"({len(own):,} values in {count:,} rows)"
                )
        if faults:
            remedy = "Leave these out with --ignore A,B, or choose columns with --features A,B"
            raise report_columns(faults, f"{remedy}. --categorical A,B encodes them all the same")
        for index, own in levels.items():
            self.layout.categories[index] = categories.Category(sorted(own))
            cells.warn_of_lookalikes(sorted(own), f"values of {quote(self.layout.columns[index])}")
        self.dropped_rows, self._lacking = 0, Counter()

    def _locate(self, batch: Batch, column: str, row: int) -> str:
        assert batch.numbers is not None
        line = "" if batch.lines is None else f" (line {batch.lines[row]})"
        return f"{self.title}, row {batch.numbers[row]}{line}, column {quote(column)}"

    def _check_single(self, name: str, column: Any) -> None:
        if not categories.has_one_cell_a_row(column):
            raise ArgumentError(f"{self.title}: {quote(name)} must have one value a row")

    def _read_rows(self, batch: Batch) -> Rows:
        locate = partial(self._locate, batch)
        roles: list[tuple[pa.Array, cells.Place]] = []
        for name, column in zip(self._roles, batch.columns, strict=False):
            self._check_single(name, column)
            roles.append((column, partial(locate, name)))
        x = self._features(batch.columns[len(roles) :], locate)
        (labels, label_place), *groups = roles
        targets = self.labels(labels, self._numbers, label_place)
        return Rows(x, targets, self.groups(groups or [(pa.repeat(ONLY_GROUP, len(x)), str)]))

    def _report_changes(self) -> None:
        if self.dropped_rows:
            warn(
                f"{self.title}: dropped {_count_rows(self.dropped_rows)} with missing values: "
                + _list_counts(self._lacking)
            )
        for name, values in self._features.unseen.items():
            warn(
                f"{self.title}: column {quote(name)} has values that no training row has, "
                f"which get 0 in all its columns: {_list_counts(values)}"
            )
        cells.warn_of_lookalikes(self.groups.names, "groups")
        parts = {part for name in self.groups.names for part in name.split(cells.GROUP_JOINT)}
        doubtful = sorted(part for part in parts if part.casefold() in cells.MISSING)
        if doubtful and self._drop_missing:
            warn(f"{self.title}: {quote(doubtful[0])} is kept as a group; an empty cell is dropped")


def _count_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _list_counts(counts: Counter[str]) -> str:
    listed = [f"{quote(key)} in {_count_rows(n)}" for key, n in counts.most_common(LISTED_VALUES)]
    return ", ".join(listed) + (", ..." if len(counts) > LISTED_VALUES else "")


@contextmanager
def _translate_read_errors(data: Any) -> Iterator[None]:
    try:
        yield
    except formats.READ_ERRORS as error:
        title = data if isinstance(data, str | os.PathLike) else "the data"
        advice = ". --encoding names another encoding" if isinstance(error, UnicodeError) else ""
        raise ArgumentError(f"cannot read {title}: {str(error)[:200]}{advice}") from error
