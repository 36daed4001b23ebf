"""A batch's feature columns as one matrix of numbers, or a message that names the bad cells."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.forecasting.tables import cells
from symdyn.forecasting.tables.categories import UNSEEN, Category
from symdyn.forecasting.tables.source import Column

MAX_FEATURES = 4096
LEAST_COUNTED_ROWS = 20
LISTED_FAULTS = 5
_IDENTIFIER = re.compile(r"(?i:(.*[_ .])?id)|.*[a-z]I[Dd]")

Locate = Callable[[str, int], str]
"""Names the file, row and column of a cell, from its column and its row in the batch."""


@dataclass
class FeatureLayout:
    """What the training table's columns are, which a held-out table must follow.

    ``categories`` go by the position in ``columns``. ``widths`` count the cells in a row of each.
    """

    columns: list[str]
    categories: dict[int, Category] = field(default_factory=dict)
    widths: list[int] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """One for each column of the matrix."""
        names = []
        for index, (column, width) in enumerate(zip(self.columns, self.widths, strict=True)):
            if index in self.categories:
                names += [f"{column}={level}" for level in self.categories[index].marked]
            else:
                names += [f"{column}[{k}]" for k in range(width)] if width > 1 else [column]
        return names

    def count_features(self) -> np.ndarray:
        """How many columns of the matrix each column of the table makes, as far as is known."""
        counts = np.array(self.widths or [1] * len(self.columns), int)
        for index, category in self.categories.items():
            counts[index] = len(category.marked)
        return counts

    def find_indicators(self) -> np.ndarray:
        encoded = [index in self.categories for index in range(len(self.columns))]
        return np.repeat(encoded, self.count_features())

    def check_width(self, title: str) -> None:
        width = self.count_features().sum()
        if not width:
            raise ArgumentError(f"{title} has no feature columns")
        if width > MAX_FEATURES:
            raise UnsupportedError(
                f"{title} has {width:,} features and the limit is {MAX_FEATURES:,}; "
                "choose some with --features, or project onto leading principal components"
            )


class FeatureReader:
    """``unseen`` counts the cells of each category whose value no training row has."""

    def __init__(self, title: str, layout: FeatureLayout, numbers: cells.Numbers) -> None:
        self._title, self._layout, self._numbers = title, layout, numbers
        self.unseen: dict[str, Counter[str]] = {}

    def __call__(self, columns: list[Column], locate: Locate) -> np.ndarray:
        layout, count = self._layout, len(columns[0])
        pairs = zip(layout.columns, columns, strict=True)
        flat = [cells.flatten_cells(column, partial(locate, name)) for name, column in pairs]
        widths = [len(values) // count for values in flat]
        first_batch = not layout.widths
        if first_batch:
            layout.widths = widths
            layout.check_width(self._title)
        for name, width, usual in zip(layout.columns, widths, layout.widths, strict=True):
            if width != usual:
                raise ArgumentError(f"{locate(name, 0)}: {width} values, after rows of {usual}")

        def place(column: int, cell: int) -> str:
            row, part = divmod(cell, widths[column])
            suffix = f"[{part}]" if widths[column] > 1 else ""
            return locate(layout.columns[column] + suffix, row)

        blocks = [values.reshape(count, -1) for values in self._read_cells(flat, place)]
        if not all(np.abs(block).max(initial=0) <= cells.MAX_MAGNITUDE for block in blocks):
            raise self._report_bad_cells(blocks, flat, place)
        if first_batch and count >= LEAST_COUNTED_ROWS:
            self._warn_of_identifiers(blocks)
        for index, category in layout.categories.items():
            self._note_unseen(index, blocks[index][:, 0], flat[index], partial(place, index))
            blocks[index] = category.make_indicators(blocks[index])
        return np.concatenate([block.T for block in blocks]).T

    def _read_cells(
        self, flat: list[pa.Array], place: Callable[[int, int], str]
    ) -> list[np.ndarray]:
        """Numbers that are written as text are read together, to share a decimal mark."""
        read = {
            i: category.number_cells(flat[i]) for i, category in self._layout.categories.items()
        }
        text = [i for i, own in enumerate(flat) if i not in read and not cells.is_numeric(own)]
        starts = np.cumsum([0, *(len(flat[i]) for i in text)])

        def text_place(cell: int) -> str:
            index = int(np.searchsorted(starts, cell, side="right")) - 1
            return place(text[index], cell - starts[index])

        if text:
            joined = pa.concat_arrays([cells.as_strings(flat[i]) for i in text])
            values = self._numbers(joined, text_place)
            read |= zip(text, np.split(values, starts[1:-1]), strict=True)
        return [read[i] if i in read else self._numbers(own, str) for i, own in enumerate(flat)]

    def _note_unseen(
        self, index: int, codes: np.ndarray, column: pa.Array, place: cells.Place
    ) -> None:
        rows, levels = np.flatnonzero(codes == UNSEEN), self._layout.categories[index].levels
        if not len(rows):
            return
        values = map(cells.tidy_name, cells.as_strings(column.take(rows)).to_pylist())
        if len(levels) == 2:  # a 0 would mean the first of the two
            raise ArgumentError(
                f"{place(rows[0])}: {quote(next(values))} is neither of the training rows' "
                f"values, {quote(levels[0])} and {quote(levels[1])}"
            )
        self.unseen.setdefault(self._layout.columns[index], Counter()).update(values)

    def _warn_of_identifiers(self, blocks: list[np.ndarray]) -> None:
        for name, block in zip(self._layout.columns, blocks, strict=True):
            values = block[:, 0]
            if block.shape[1] > 1 or (values % 1).any():
                continue
            if (np.diff(values) == 1).all():
                sign = "counts the rows"
            elif _IDENTIFIER.fullmatch(name) and len(np.unique(values)) == len(values):
                sign = "looks like an identifier"
            else:
                continue
            warn(
                f"{self._title}: column {quote(name)} {sign}, and is used as a feature; "
                "--ignore leaves it out"
            )

    def _report_bad_cells(
        self, blocks: list[np.ndarray], flat: list[pa.Array], place: Callable[[int, int], str]
    ) -> ArgumentError:
        """Name the first bad cell of each column that has one."""
        faults, lacking = {}, set()
        for column, block in enumerate(blocks):
            bad = np.flatnonzero(~(np.abs(block) <= cells.MAX_MAGNITUDE))[:1]
            if len(bad):
                cell = cells.as_strings(flat[column].take(bad))[0].as_py() or ""
                advice = self._numbers.advice if "." in cell else ""
                fault = f"{place(column, bad[0])}: {cells.explain_bad_cell(cell)}{advice}"
                faults[self._layout.columns[column]] = fault
                lacking.add(cell.strip().casefold() in cells.MISSING_NUMBER)
        remedies = ["Correct the cells, or leave columns out with --ignore A,B"]
        if True in lacking:
            remedies.append(cells.DROP_ADVICE)
        if False in lacking:
            remedies.append("--categorical A,B encodes columns as categories")
        return report_columns(faults, ". ".join(remedies))


def report_columns(faults: Mapping[str, str], remedy: str) -> ArgumentError:
    """The faults of the first few columns, and the names of the rest."""
    lines = list(faults.values())[:LISTED_FAULTS]
    if rest := [quote(name) for name in faults][LISTED_FAULTS:]:
        lines.append(f"and likewise {', '.join(rest[:20])}{', ...' if len(rest) > 20 else ''}")
    return ArgumentError("\n".join([*lines, remedy]))
