"""What every kind of table looks like to the reader, and how its columns are found."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from symdyn.core.errors import ArgumentError, quote, suggest_name

BATCH_CELLS = 2_000_000

Column: TypeAlias = pa.Array | np.ndarray
"""Cells of any type, or a matrix of numbers that stands for several columns."""


@dataclass(frozen=True)
class Batch:
    """Some rows. A text file also says which line each is on. ``numbers`` count them from 1."""

    columns: list[Column]
    lines: np.ndarray | None = None
    numbers: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def select(self, rows: slice | np.ndarray) -> "Batch":
        def take(column: Column) -> Column:
            if isinstance(column, np.ndarray) or isinstance(rows, slice):
                return column[rows]
            return column.take(rows)

        lines, numbers = (None if own is None else own[rows] for own in (self.lines, self.numbers))
        return Batch([take(column) for column in self.columns], lines, numbers)


@dataclass(frozen=True)
class TableSource:
    """``batches`` reads the columns at the given positions, as often as it is called.

    ``index`` lists the columns that the file itself marks as naming its rows.
    """

    title: str
    names: list[str]
    batches: Callable[[list[int]], Iterator[Batch]]
    delimiter: str | None = None
    index: Sequence[str] = ()

    def position(self, name: str) -> int:
        """The column of that name or, failing that, of the same name spelled loosely."""
        found = [i for i, own in enumerate(self.names) if own == name]
        found = found or [
            i for i, own in enumerate(self.names) if normalise_name(own) == normalise_name(name)
        ]
        if len(found) > 1:
            numbers = " and ".join(str(i + 1) for i in found[:5])
            raise ArgumentError(
                f"{self.title}: columns {numbers} all match the name {quote(name)}; rename them"
            )
        if not found:
            raise report_missing_column(self.title, name, self.names)
        return found[0]

    def find_positions(self, items: Sequence[str]) -> list[int]:
        """An item is a column's name or, if no column has that name, a comma list of names."""
        known = set(map(normalise_name, self.names))
        return [
            self.position(name)
            for item in map(str, [items] if isinstance(items, str) else items)
            for name in ([item] if normalise_name(item) in known else item.split(","))
        ]


def merge_copies(source: TableSource, apart: int) -> TableSource:
    """Columns of one name become one, whose copies must be equal if it is read.

    The last ``apart`` columns were given beside the table, and are never merged.
    """
    own_count = len(source.names) - apart
    by_name: dict[str, list[int]] = {}
    for position, name in enumerate(source.names[:own_count]):
        by_name.setdefault(name, []).append(position)
    places = [*by_name.values(), *([own_count + index] for index in range(apart))]
    names = [source.names[own[0]] for own in places]

    def batches(positions: list[int]) -> Iterator[Batch]:
        chosen = [places[position] for position in positions]
        copies = [(index, place) for index, own in enumerate(chosen) for place in own[1:]]
        for batch in source.batches([own[0] for own in chosen] + [place for _, place in copies]):
            for (index, _), copy in zip(copies, batch.columns[len(chosen) :], strict=True):
                if isinstance(copy, np.ndarray) or not copy.equals(batch.columns[index]):
                    raise ArgumentError(
                        f"{source.title} has {len(chosen[index])} columns named "
                        f"{quote(names[positions[index]])}, which differ; rename one"
                    )
            yield Batch(batch.columns[: len(chosen)], batch.lines)

    return replace(source, names=names, batches=batches)


def normalise_name(name: str) -> str:
    """A name without its letter case, spaces, hyphens, underscores and comment sign."""
    return re.sub(r"^# |[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def report_missing_column(title: str, name: str, names: Sequence[str]) -> ArgumentError:
    known = [own[:40] for own in names if own.isprintable()]
    return ArgumentError(f"{title} has no column {quote(name)}{suggest_name(name, known)}")


def count_batch_rows(width: int) -> int:
    return max(1, min(BATCH_CELLS // max(width, 1), 65_536))
