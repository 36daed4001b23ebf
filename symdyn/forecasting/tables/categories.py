"""Columns of text with few values, which become columns of 0 and 1."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from symdyn.forecasting.tables import cells
from symdyn.forecasting.tables.source import Column

MAX_LEVELS = 100
WORDS_PER_NUMBER = 20
UNSEEN = -1.0

_DIGITS = r"[.,]?\d[\d.,'’ \x{a0}\x{202f}\x{2009}]*(e[-+]?\d+)?"
_PADDING = r'[\s"\x{a0}\x{202f}]*'
_QUANTITY = rf"^{_PADDING}(\(?[-+−$€£¥ ]*{_DIGITS}[%$€£)]?|true|false){_PADDING}$"
_DATE = r"^\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d\d+|\d\d?:\d\d)"


@dataclass(frozen=True)
class Category:
    """Each of the sorted ``levels`` gets a column. Of two, only the second does."""

    levels: list[str]

    @property
    def marked(self) -> list[str]:
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    def number_cells(self, column: pa.Array) -> np.ndarray:
        """Each cell's place among the levels: NaN if it is missing, `UNSEEN` if it is new."""
        encoded = pc.dictionary_encode(cells.as_strings(column).fill_null(""))
        places = {level: float(place) for place, level in enumerate(self.levels)}
        codes = [
            np.nan if name.casefold() in cells.MISSING else places.get(name, UNSEEN)
            for name in map(_name_level, encoded.dictionary.to_pylist())
        ]
        return np.array(codes)[encoded.indices.to_numpy()]

    def make_indicators(self, codes: np.ndarray) -> np.ndarray:
        return (codes == np.arange(len(self.levels))[-len(self.marked) :]).astype(float)


def _name_level(cell: str) -> str:
    """One missing value makes pandas write a whole column's 2 as 2.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cells.tidy_name(cell))


def has_one_cell_a_row(column: Column) -> bool:
    return not isinstance(column, np.ndarray) and not pa.types.is_nested(column.type)


def holds_text(column: Column) -> bool:
    """Whether hardly any value is a number. A word among numbers is a fault, and no category."""
    if not has_one_cell_a_row(column) or cells.is_numeric(column):
        return False
    distinct = pc.unique(cells.as_strings(column)).drop_null()
    words = distinct.filter(
        pc.invert(pc.match_substring_regex(distinct, _QUANTITY, ignore_case=True))
    )
    return len(list_levels(words)) > WORDS_PER_NUMBER * (len(distinct) - len(words))


def holds_dates(column: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells.as_strings(column), _DATE)).as_py())


def list_levels(column: pa.Array) -> set[str]:
    distinct: Iterable[str] = pc.unique(cells.as_strings(column)).drop_null().to_pylist()
    names = map(_name_level, distinct)
    return {name for name in names if name.casefold() not in cells.MISSING}
