"""Text tables as people save them: any delimiter, encoding and lines above the header."""

import codecs
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.core.files import Text, decode_text
from symdyn.forecasting.tables.compression import open_bytes
from symdyn.forecasting.tables.header import SPACES, Header, find_header, number_columns
from symdyn.forecasting.tables.source import Batch, TableSource, count_batch_rows

HEADER_LINES = 100
BLOCK_BYTES = 4 << 20
_NO_ROWS = ("Empty CSV file", "Could not skip initial")
_OTHER_ENCODINGS = "name its encoding with --encoding, such as cp1250, cp1251 or shift_jis"


def open_delimited(
    path: Path, wanted: list[str], no_header: bool, encoding: str | None
) -> TableSource:
    """The header is the first line that has the ``wanted`` names."""
    head, codec = _read_head_as(path, encoding) if encoding else _read_head(path)
    if "\0" in head:
        raise ArgumentError(f"{path} is not text. Tables may be CSV, TSV, Parquet or NPZ")
    lines = list(islice(io.StringIO(head, newline=None), HEADER_LINES))
    if any(len(line) > BLOCK_BYTES // 4 for line in lines):
        raise UnsupportedError(
            f"{path} has too many features: a line is longer than {BLOCK_BYTES // 4:,} characters"
        )
    title = str(path)
    header = number_columns(title, lines) if no_header else find_header(title, lines, wanted)
    # A column without a name is an error only if it holds something, which `_read_batches` checks.
    named = [i for i, name in enumerate(header.names) if name or i == 0]
    read = _read_spaced_batches if header.delimiter == SPACES else _read_batches

    def batches(positions: list[int]) -> Iterator[Batch]:
        with open_bytes(path) as stream:
            yield from read(path, stream, codec, header, [named[i] for i in positions])

    return TableSource(title, [header.names[i] for i in named], batches, header.delimiter)


def _read_block(stream: IO[bytes]) -> bytes:
    """The next block, continued until it does not end inside a character."""
    block = bytearray(stream.read(BLOCK_BYTES))
    while len(block) < 2 * BLOCK_BYTES and not block[-4:].isascii() and (more := stream.read(4)):
        block += more
    return bytes(block)


def _read_head(path: Path) -> Text:
    """The first block of a file, and the encoding of the first block that is more than ASCII."""
    with open_bytes(path) as stream:
        head = block = _read_block(stream)
        while block and block.isascii():
            block = _read_block(stream)
    try:
        text = Text(decode_text(head, path).content, decode_text(block, path).encoding)
    except ArgumentError as error:
        raise ArgumentError(f"{error}, or {_OTHER_ENCODINGS}") from error
    if text.encoding == "cp1252" and "\0" not in text.content:
        warn(f"{path} is read as Windows-1252 (cp1252). If names look wrong, {_OTHER_ENCODINGS}")
    return text


def _read_head_as(path: Path, encoding: str) -> Text:
    with open_bytes(path) as stream:
        try:
            head = io.TextIOWrapper(stream, encoding).read(BLOCK_BYTES)
        except LookupError as error:
            raise ArgumentError(f"there is no text encoding {quote(encoding)}") from error
    return Text(head.removeprefix("\ufeff"), encoding)


def _read_spaced_batches(
    path: Path, stream: IO[bytes], encoding: str, header: Header, positions: list[int]
) -> Iterator[Batch]:
    """Arrow cannot split at runs of spaces, so pandas does. A spare column shows long rows."""
    for frame in pd.read_csv(
        io.TextIOWrapper(stream, encoding),
        sep=r"\s+",
        skiprows=header.line,
        names=range(header.width + 1),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        chunksize=count_batch_rows(header.width),
    ):
        columns = [pa.array(frame[i].to_numpy(object), pa.string()) for i in frame]
        if not isinstance(frame.index, pd.RangeIndex):  # it made an index of a long row's cells
            raise ArgumentError(f"{path}: a row has more cells than the table's {header.width}")
        lines, kept = header.line + 1 + frame.index.to_numpy(), _find_filled_cells(columns[0])
        ragged = (_find_filled_cells(columns[-1]) | ~_find_filled_cells(columns[-2])) & kept
        if ragged.any():
            raise ArgumentError(
                f"{path}, line {lines[ragged][0]}: the row does not have the table's "
                f"{header.width} cells. Spaces separate them, so an empty value must be written "
                "as NA, and one that holds a space must be quoted"
            )
        if kept.any():
            yield Batch([columns[i].filter(kept) for i in positions], lines[kept])


def _read_batches(
    path: Path, stream: IO[bytes], encoding: str, header: Header, positions: list[int]
) -> Iterator[Batch]:
    names = [str(i) for i in range(header.width)]
    unnamed = [i for i in range(1, header.width) if not any(header.names[i : i + 1])]
    skipped: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def odd_row(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(header.delimiter, "").strip():
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    done = 0
    try:
        for batch in arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=header.line,
                column_names=names,
                encoding=codecs.lookup(encoding).name,
            ),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            lines = header.line + 1 + done + np.arange(len(batch))
            lines += np.searchsorted(np.array(skipped) - np.arange(len(skipped)), lines, "right")
            done += len(batch)
            _check_quotes(path, header, batch, lines)
            filled = np.zeros(len(batch), dtype=bool)
            for column in batch.columns:
                if filled.all():
                    break
                filled |= _find_filled_cells(column)
            for i in unnamed:
                if (stray := _find_filled_cells(batch[i])).any():
                    raise ArgumentError(
                        f"{path}, line {lines[stray][0]}: column {i + 1} has a value but no name"
                    )
            kept = batch if filled.all() else batch.filter(pa.array(filled))
            if len(kept):
                yield Batch([kept[i] for i in positions], lines[filled])
    except pa.ArrowInvalid as error:
        if ragged:
            raise _report_ragged_row(path, header, ragged[0]) from None
        if not str(error).startswith(_NO_ROWS):
            raise ArgumentError(f"cannot read {path}: {str(error)[:200]}") from error


def _check_quotes(path: Path, header: Header, batch: pa.RecordBatch, lines: np.ndarray) -> None:
    """A quote that is never closed takes the rows below it into its cell."""
    for column in batch.columns:
        content = column.buffers()[2].to_pybytes()
        if b"\n" not in content and b"\r" not in content:
            continue
        for row in np.flatnonzero(pc.match_substring_regex(column, r"[\r\n]")):
            below = column[row].as_py().splitlines()[1:]
            if any(line.count(header.delimiter) == header.width - 1 for line in below):
                raise ArgumentError(f"{path}, line {lines[row]}: a quote is not closed")


def _find_filled_cells(column: pa.Array) -> np.ndarray:
    return pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy(zero_copy_only=False)


def _report_ragged_row(path: Path, header: Header, row: arrow_csv.InvalidRow) -> ArgumentError:
    if row.actual_columns < len(header.names):
        cause = f"there is no value in column {header.names[row.actual_columns]!r}"
    else:
        cause = (
            f"every column needs a name, and a value that holds {header.delimiter!r} must be quoted"
        )
    return ArgumentError(
        f"{path}, line {row.number}: {row.actual_columns} cells where the table has "
        f"{row.expected_columns}; {cause}"
    )
