"""What every kind of table looks like to the reader, and how its columns are found."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from symdyn.core.errors import ArgumentError, quote, suggest_name

BATCH_CELLS = 2_000_000

Column: TypeAlias = pa.Array | np.ndarray
"""Cells of any type, or a matrix of numbers that stands for several columns."""


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. A text file also says which line each is on."""

    columns: list[Column]
    lines: np.ndarray | None = None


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


def normalise_name(name: str) -> str:
    """A name without its letter case, spaces, hyphens, underscores and comment sign."""
    return re.sub(r"^# |[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def report_missing_column(title: str, name: str, names: Sequence[str]) -> ArgumentError:
    known = [own[:40] for own in names if own.isprintable()]
    return ArgumentError(f"{title} has no column {quote(name)}{suggest_name(name, known)}")


def count_batch_rows(width: int) -> int:
    return max(1, min(BATCH_CELLS // max(width, 1), 65_536))
