"""CSV and TSV files as people save them: any delimiter, encoding and lines above the header."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from symdyn.core.errors import ArgumentError, UnsupportedError
from symdyn.core.files import Text, decode_text
from symdyn.forecasting.tables.source import (
    Batch,
    TableSource,
    normalise_name,
    report_missing_column,
)

DELIMITERS = ",;\t|"
HEADER_LINES = 100
BLOCK_BYTES = 4 << 20
_NO_ROWS = ("Empty CSV file", "Could not skip initial")
_NUMERAL = re.compile(r"[-+.,]*\d[-+.,\deE]*")


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]
    width: int
    """Cells in a row: more than the names if every row ends in a delimiter."""


def open_delimited(path: Path, wanted: list[str]) -> TableSource:
    """The header is the first line that has the ``wanted`` names."""
    head, encoding = _read_head(path)
    if "\0" in head:
        raise ArgumentError(f"{path} is not text. Tables may be CSV, TSV, Parquet or NPZ")
    lines = list(islice(io.StringIO(head, newline=None), HEADER_LINES))
    if any(len(line) > BLOCK_BYTES // 4 for line in lines):
        raise UnsupportedError(
            f"{path} has too many features: a line is longer than {BLOCK_BYTES // 4:,} characters"
        )
    header = _find_header(str(path), lines, wanted)
    # A column without a name is an error only if it holds something, which `_read_batches` checks.
    named = [i for i, name in enumerate(header.names) if name or i == 0]

    def batches(positions: list[int]) -> Iterator[Batch]:
        return _read_batches(path, encoding, header, [named[i] for i in positions])

    return TableSource(str(path), [header.names[i] for i in named], batches, header.delimiter)


def _read_block(stream: pa.NativeFile) -> bytes:
    """The next block, continued until it does not end inside a character."""
    block = bytearray(stream.read(BLOCK_BYTES))
    while len(block) < 2 * BLOCK_BYTES and not block[-4:].isascii() and (more := stream.read(4)):
        block += more
    return bytes(block)


def _read_head(path: Path) -> Text:
    """The first block of a file, and the encoding of the first block that is more than ASCII."""
    with pa.input_stream(path) as stream:
        head = block = _read_block(stream)
        while block and block.isascii():
            block = _read_block(stream)
    return Text(decode_text(head, path).content, decode_text(block, path).encoding)


def _split_cells(line: str, delimiter: str) -> list[str]:
    try:
        return [unquote_cell(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
    except csv.Error:
        return []


def unquote_cell(cell: str) -> str:
    """A cell without padding. A quote that follows padding was not seen as one by the parser."""
    text = cell.strip()
    if cell[:1] == " " and len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('""', '"').strip()
    return text


def _find_header(title: str, lines: list[str], wanted: list[str]) -> _Header:
    """A title may hold the wanted names too, so a line as wide as the next one is preferred."""
    keys = {normalise_name(name) for name in wanted}
    best: tuple[int, int, list[str]] = (0, 0, [])
    misfit = None
    for number, line in enumerate(lines):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = _split_cells(line, delimiter)
            filled = [name for name in names if name]
            if _is_data(filled, best[1]):
                break
            found = len(keys & {normalise_name(name) for name in filled})
            if found == len(keys) and len(names) > found:
                rows = (_split_cells(row, delimiter) for row in lines[number + 1 :])
                first = next((row for row in rows if any(row)), names)
                while len(names) > len(first) and not names[-1]:
                    names.pop()
                width = len(names) if any(first[len(names) :]) else max(len(first), len(names))
                header = _Header(number + 1, delimiter, names, width)
                if len(first) == width:
                    return header
                misfit = misfit or header
            if (found, len(filled)) > best[:2]:
                best = (found, len(filled), filled)
    if misfit:
        return misfit
    if not best[2]:
        raise ArgumentError(f"{title} is empty")
    present = {normalise_name(name) for name in best[2]}
    absent = [name for name in wanted if normalise_name(name) not in present]
    if absent:
        raise report_missing_column(title, absent[0], best[2])
    raise ArgumentError(f"{title} has no feature columns")


def _is_data(cells: list[str], width_above: int) -> bool:
    """A row of numbers under a line as wide, whose label may be spelled like the wanted column."""
    numbers = sum(bool(_NUMERAL.fullmatch(cell)) for cell in cells)
    return numbers > 0 and len(cells) <= width_above and numbers >= len(cells) - 2


def _read_batches(
    path: Path, encoding: str, header: _Header, positions: list[int]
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
            path,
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


def _check_quotes(path: Path, header: _Header, batch: pa.RecordBatch, lines: np.ndarray) -> None:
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


def _report_ragged_row(path: Path, header: _Header, row: arrow_csv.InvalidRow) -> ArgumentError:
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
