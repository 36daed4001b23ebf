"""Open a file, a frame or arrays as a `TableSource`. Files are never loaded whole."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from symdyn.core.errors import ArgumentError, quote
from symdyn.core.files import decode_text
from symdyn.forecasting.tables.compression import ZIP_MAGIC, read_magic
from symdyn.forecasting.tables.delimited import open_delimited
from symdyn.forecasting.tables.parquet import open_parquet
from symdyn.forecasting.tables.source import Batch, Column, TableSource, count_batch_rows

READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
    pd.errors.ParserError,
)
_SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


def open_file(
    name: str | os.PathLike[str], wanted: list[str], no_header: bool, encoding: str | None
) -> TableSource:
    """The format is told from the first bytes, so a wrong suffix does no harm."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise ArgumentError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if path.suffix.lower() in _SPREADSHEETS:
        raise ArgumentError(f"{path} is a spreadsheet; save it as CSV")
    magic = read_magic(path)
    if magic.startswith(b"PAR1"):
        return open_parquet(path)
    if magic.startswith(ZIP_MAGIC) and (arrays := _list_stored_arrays(path)):
        return _open_npz(path, arrays)
    return open_delimited(path, wanted, no_header, encoding)


def _list_stored_arrays(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _open_npz(path: Path, names: list[str]) -> TableSource:
    def batches(positions: list[int]) -> Iterator[Batch]:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:
            arrays = [
                (name, _StoredArray(stack.enter_context(archive.open(f"{name}.npy")), path, name))
                for name in (names[i] for i in positions)
            ]
            yield from _slice_arrays(str(path), arrays)

    return TableSource(str(path), names, batches)


class _StoredArray:
    """An array in an archive, to be sliced from its first row to its last."""

    def __init__(self, stream: IO[bytes], path: Path, name: str) -> None:
        layout = np.lib.format
        self._stream, self._title = stream, f"{path}: array {name!r}"
        try:
            old = layout.read_magic(stream) == (1, 0)
            header = layout.read_array_header_1_0 if old else layout.read_array_header_2_0
            self.shape, by_column, self._dtype = header(stream)
        except ValueError as error:
            raise ArgumentError(f"{self._title} is damaged: {error}") from error
        if self._dtype.hasobject:
            raise ArgumentError(
                f"{self._title} holds pickled objects, which are not safe to load; "
                "save it with .astype(str) or .astype(float)"
            )
        self._whole = self._read(self.shape[::-1]).T if by_column else None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole[rows]
        return self._read((rows.stop - rows.start, *self.shape[1:]))

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        size = prod(shape) * self._dtype.itemsize
        content = self._stream.read(size)
        if len(content) < size:
            raise ArgumentError(f"{self._title} is cut short")
        return np.frombuffer(content, self._dtype).reshape(shape)


def list_columns(data: Any) -> list[tuple[str, Any]]:
    """The named columns of a frame, a mapping or a record array; else one matrix of features."""
    if isinstance(data, pd.DataFrame):
        return [(str(name), as_array(column)) for name, column in data.items()]
    if isinstance(data, Mapping):
        return [(str(name), as_array(column)) for name, column in data.items()]
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return list_columns(pa.table(data).to_pandas())
    array = as_array(data)
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    return [("features", array)]


def as_array(values: Any) -> np.ndarray:
    if hasattr(values, "toarray"):
        raise ArgumentError("sparse matrices are not read; pass matrix.toarray()")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"cannot make an array of the data: {error}") from error
    # NumPy would turn the NaN in a list of names into the name "nan".
    listed_text = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.array(values, dtype=object) if listed_text else array


def open_arrays(title: str, arrays: list[tuple[str, Any]]) -> TableSource:
    names = [name for name, _ in arrays]
    return TableSource(
        title, names, lambda positions: _slice_arrays(title, [arrays[i] for i in positions])
    )


def _slice_arrays(title: str, arrays: list[tuple[str, Any]]) -> Iterator[Batch]:
    first, leading = arrays[0][0], arrays[0][1].shape[:1]
    remedy = "If it is not part of the table, leave it out with --ignore NAME"
    for name, array in arrays:
        if not array.shape:
            raise ArgumentError(f"{title}: {name!r} is a single value, not a column. {remedy}")
        if array.shape[:1] != leading:
            raise ArgumentError(
                f"{title}: {name!r} has {array.shape[0]} rows, but {first!r} has {leading[0]}. "
                + remedy
            )
    size = count_batch_rows(sum(prod(array.shape[1:]) for _, array in arrays))
    for start in range(0, leading[0], size):
        rows = slice(start, min(start + size, leading[0]))
        yield Batch([_as_column(array[rows]) for _, array in arrays])


def _as_column(array: np.ndarray) -> Column:
    if array.size != len(array):
        return array.reshape(len(array), -1)
    array = array.ravel()
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return pa.array(array.astype(array.dtype.newbyteorder("=")), from_pandas=True)
    if array.dtype.kind == "O" and all(isinstance(cell, np.ndarray | list) for cell in array):
        return pa.array(array)
    return as_text_column(array)


def as_text_column(cells: np.ndarray) -> pa.Array:
    def text(cell: Any) -> str:
        return (
            decode_text(cell, f"the cell {quote(cell)}").content
            if isinstance(cell, bytes)
            else str(cell)
        )

    return pa.array([text(cell) for cell in cells], pa.string(), mask=pd.isna(cells))
