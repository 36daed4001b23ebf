"""Where a text table starts, what separates its cells, and what its columns are called."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError
from symdyn.forecasting.tables.source import normalise_name, report_missing_column

DELIMITERS = ",;\t|"
SPACES = " "
"""As a delimiter, any run of spaces and tabs."""
_NUMERAL = re.compile(r"[-+.,]*\d[-+.,\deE]*")
_SPACED_NUMBERS = re.compile(r"([-+.\d]+ +){2,}[-+.\d]+")
_NO_HEADER = "If the file has no header, --no-header names its columns 1, 2, ..."


@dataclass(frozen=True)
class Header:
    line: int
    """How many lines come before the rows."""
    delimiter: str
    names: list[str]
    width: int
    """Cells in a row: more than the names if every row ends in a delimiter."""


def unquote_cell(cell: str) -> str:
    """A cell without padding. A quote that follows padding was not seen as one by the parser."""
    text = cell.strip()
    if cell[:1] == " " and len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('""', '"').strip()
    return text


def _split_cells(line: str, delimiter: str) -> list[str]:
    spaced = delimiter == SPACES
    text = line.strip().replace("\t", " ") if spaced else line
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=spaced), [])
    except csv.Error:
        return []
    return [unquote_cell(cell) for cell in cells]


def find_header(title: str, lines: list[str], wanted: list[str]) -> Header:
    """The first line that has the ``wanted`` names. Spaces separate only if nothing else does."""
    header, nearest = _search_lines(lines, wanted, DELIMITERS)
    if header is None:
        header, spaced = _search_lines(lines, wanted, SPACES)
        if len(nearest) == 1:
            nearest = spaced
        elif header and not _fits(header, lines):
            header = None
    if header:
        numerals = sum(bool(_NUMERAL.fullmatch(name)) for name in header.names)
        is_doubtful = 2 * numerals >= len(header.names) or all(map(_NUMERAL.fullmatch, wanted))
        if is_doubtful and _looks_like_row(header.names):
            warn(f"{title}: line {header.line} is taken as the header. {_NO_HEADER}")
        elif any(line.strip(DELIMITERS + " \n") for line in lines[: header.line - 1]):
            warn(f"{title}: the header is on line {header.line}; what is above it is left out")
        return header
    if not nearest:
        raise ArgumentError(f"{title} is empty")
    absent = _list_absent(wanted, nearest)
    if not absent:
        raise ArgumentError(f"{title} has no feature columns")
    missing = report_missing_column(title, absent[0], nearest)
    if _looks_like_row(nearest) or absent[0].isdigit():
        raise ArgumentError(f"{missing}\n{_NO_HEADER}")
    raise missing


def _search_lines(
    lines: list[str], wanted: list[str], delimiters: str
) -> tuple[Header | None, list[str]]:
    """The header, and the names on the line that is most like one.

    A title may hold the wanted names too, so a line as wide as the next one is preferred.
    """
    best: tuple[int, int, list[str]] = (0, 0, [])
    misfit = None
    for number, line in enumerate(lines):
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            names = _split_cells(line, delimiter)
            filled = [name for name in names if name]
            if _is_data(filled, best[1]):
                break
            found = len(wanted) - len(_list_absent(wanted, filled))
            if found == len(wanted) and len(names) > found:
                header = _match_rows(number + 1, delimiter, names, lines)
                if _fits(header, lines):
                    return header, filled
                misfit = misfit or header
            if (found, len(filled)) > best[:2]:
                best = (found, len(filled), filled)
    return misfit, best[2]


def _list_absent(wanted: list[str], names: list[str]) -> list[str]:
    """A wanted item may also be a comma list of names."""
    present, absent = {normalise_name(name) for name in names}, []
    for item in wanted:
        parts = [item] if normalise_name(item) in present else item.split(",")
        absent += [part for part in parts if normalise_name(part) not in present][:1]
    return absent


def _find_first_row(lines: Sequence[str], delimiter: str) -> tuple[str, list[str]]:
    rows = ((line, _split_cells(line, delimiter)) for line in lines)
    return next(((line, cells) for line, cells in rows if any(cells)), ("", []))


def _fits(header: Header, lines: list[str]) -> bool:
    return len(_find_first_row(lines[header.line :], header.delimiter)[1]) in (0, header.width)


def _match_rows(line: int, delimiter: str, names: list[str], lines: list[str]) -> Header:
    text, first = _find_first_row(lines[line:], delimiter)
    first = first or names
    while len(names) > len(first) and not names[-1]:
        names.pop()
    if not any(first[len(names) :]):
        return Header(line, delimiter, names, max(len(first), len(names)))
    # R's write.table puts each row's name before it, and none above them.
    second = _find_first_row(lines[lines.index(text, line) + 1 :], delimiter)[1]
    named_rows = text.startswith('"') or [first[0], *second[:1]] == ["1", "2"]
    if len(first) == len(names) + 1 and named_rows:
        names = ["", *names]
    return Header(line, delimiter, names, len(names))


def _is_data(cells: list[str], width_above: int) -> bool:
    """A row of numbers under a line as wide, whose label may be spelled like the wanted column."""
    numbers = sum(bool(_NUMERAL.fullmatch(cell)) for cell in cells)
    return numbers > 0 and len(cells) <= width_above and numbers >= len(cells) - 2


def _looks_like_row(names: list[str]) -> bool:
    """Columns may be numbered, or named after years, but then the numbers count upwards."""
    numerals = [name for name in names if _NUMERAL.fullmatch(name)]
    if not all(numeral.isdecimal() for numeral in numerals):
        return True
    values = list(map(float, numerals))
    return values != sorted(set(values))


def number_columns(title: str, lines: list[str]) -> Header:
    """For a file without a header. The delimiter is the first that splits most lines alike."""
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise ArgumentError(f"{title} is empty")
    for delimiter in "\t;|," + SPACES:
        rows = [_split_cells(line, delimiter) for line in filled]
        width = mode([len(row) for row in reversed(rows)])
        alike = [row for row in rows if len(row) == width]
        split_fully = not any(map(_SPACED_NUMBERS.fullmatch, alike[0]))
        if width > 1 and 2 * len(alike) >= len(rows) and split_fully:
            break
    else:
        raise ArgumentError(f"{title}: no comma, semicolon, tab, bar or space separates its cells")
    start = next(n for n, line in enumerate(lines) if _starts_table(line, delimiter, width))
    if any(line.strip() for line in lines[:start]):
        warn(f"{title}: the rows start on line {start + 1}; what is above them is left out")
    named = width - (not any(row[-1] for row in alike))
    return Header(start, delimiter, [str(column + 1) for column in range(named)], width)


def _starts_table(line: str, delimiter: str, width: int) -> bool:
    cells = _split_cells(line, delimiter)
    return len(cells) == width or (delimiter != SPACES and len(cells) > width / 2 + 1)
