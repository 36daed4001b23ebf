"""Cells without a value."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from symdyn.forecasting.tables import cells
from symdyn.forecasting.tables.source import Column


def find_missing_rows(column: Column, spellings: Collection[str]) -> np.ndarray:
    """The rows in which ``column`` has a null, a number that is not finite, or such a spelling."""
    if isinstance(column, np.ndarray):
        found = find_missing_rows(cells.flatten_cells(column, str), spellings)
        return found.reshape(len(column), -1).max(axis=1)
    if hasattr(column, "value_lengths"):
        rows = np.array(column.is_null())
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        owners = np.repeat(np.arange(len(column)), lengths)
        rows[owners[find_missing_rows(column.flatten(), spellings)]] = True
        return rows
    if cells.is_numeric(column):
        return ~np.isfinite(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    text = pc.utf8_trim(pc.utf8_lower(cells.as_strings(column).fill_null("")), ' "\t\u00a0')
    return np.array(pc.is_in(text, pa.array(list(spellings))))
