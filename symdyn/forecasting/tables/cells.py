"""Cells to numbers, labels and group names."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.forecasting.tables.formats import as_text_column
from symdyn.forecasting.tables.header import unquote_cell
from symdyn.forecasting.tables.source import Column

MAX_GROUPS = 1000
MAX_MAGNITUDE = 1e50
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "inf", "-inf"})
MISSING_NUMBER = MISSING | {"none", ".", "-"}
"""Among names these three may be values."""
FEW_TARGETS = 10
GROUP_JOINT = " & "
DROP_ADVICE = "--drop-missing leaves out the rows that lack a value"

Place = Callable[[int], str]
"""Names the file, row and column of a cell, from its position."""

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{2,3}})*[{0}]\d{{3}}(?:[{1}]\d*)?$"
_SPACERS = "'’ \u00a0\u202f\u2009"


def _as_mask(condition: pa.Array) -> np.ndarray:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def is_numeric(column: pa.Array) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(kind(column.type) for kind in kinds)


def as_strings(column: Column) -> pa.Array:
    if isinstance(column, np.ndarray):
        return as_text_column(column.ravel())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):  # Python's float would spell a float32 in 17 digits
        return as_text_column(column.to_numpy(zero_copy_only=False))
    return as_text_column(np.fromiter(column.to_pylist(), dtype=object))


def flatten_cells(column: Column, place: Place) -> pa.Array:
    """A column's cells row by row. A matrix, or a column of lists, has several in each row."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biuf":
            return pa.array(np.ascontiguousarray(column, dtype=float).ravel())
        return as_strings(column)
    if not hasattr(column, "value_lengths"):
        return column
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    usual = int(np.median(lengths))
    if (odd := np.flatnonzero(lengths != usual)).size:
        raise ArgumentError(f"{place(odd[0])}: {lengths[odd[0]]} values, where most have {usual}")
    return column.flatten()


def tidy_name(cell: str) -> str:
    """Without the differences that cannot be seen: padding, kinds of space, composed accents."""
    return unicodedata.normalize("NFC", unquote_cell(cell)).replace("\u00a0", " ")


def _simplify_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def warn_of_lookalikes(names: Iterable[str], kind: str) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(_simplify_name(name), name)) != name:
            message = f"{quote(other)} and {quote(name)} count as two {kind}; spell them alike"
            warn(f"{message} if they are one")
            return


def explain_bad_cell(cell: str | None) -> str:
    """Why a cell is not a usable number."""
    text = (cell or "").strip()
    if text.casefold() in MISSING_NUMBER:
        return f"the value is missing or not finite ({quote(text)})" if text else "no value"
    try:
        too_large = abs(float(text)) > MAX_MAGNITUDE
    except ValueError:
        too_large = False
    return f"{quote(text)} is " + (f"beyond ±{MAX_MAGNITUDE:g}" if too_large else "not a number")


class Numbers:
    """Reads one table's numbers. The decimal mark is settled by the first cells that show it."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        self._decimal = decimal
        self._point_by_default = delimiter != ";"

    def __call__(self, cells: pa.Array, place: Place) -> np.ndarray:
        """The values, with NaN for what is not a number."""
        if is_numeric(cells):
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells = as_strings(cells)
        self._decimal = self._decimal or self._find_decimal(cells, place)
        if self._decimal != ",":
            try:
                return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                pass
        text = self._tidy(cells)
        mark, other = (",", ".") if self._decimal == "," else (".", ",")
        grouped = pc.match_substring_regex(text, _GROUPED.format(other + _SPACERS, mark))
        if pc.any(grouped).as_py():
            joined = pc.replace_substring_regex(text, f"[{other}{_SPACERS}]", "")
            text = pc.if_else(grouped, joined, text)
        text = pc.replace_substring(pc.replace_substring(text, other, "!"), mark, ".")
        text = pc.replace_substring(pc.replace_substring(text, "true", "+1"), "false", "+0")
        text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)

    @property
    def advice(self) -> str:
        return " (this table's numbers have decimal commas)" if self._decimal == "," else ""

    @staticmethod
    def _tidy(cells: pa.Array) -> pa.Array:
        text = pc.utf8_trim(pc.ascii_lower(cells), ' "\t\u00a0\u202f')
        return pc.replace_substring(text, "−", "-")

    def _find_decimal(self, cells: pa.Array, place: Place) -> str | None:
        marked = np.flatnonzero(_as_mask(pc.match_substring_regex(cells, r"[.,]\d")))
        text = self._tidy(cells.take(marked))
        # 1,234 and 1.234 can be read both ways. Any other number with a mark cannot.
        unclear = _as_mask(pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"))
        votes = {}
        for mark, other in (".,", ",."):
            decimal = rf"^[+-]?[\d{other}{_SPACERS}]*[{mark}]\d+(e[+-]?\d+)?$"
            votes[mark] = (_as_mask(pc.match_substring_regex(text, decimal)) & ~unclear).sum()
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if self._point_by_default:
            unclear &= _as_mask(pc.match_substring(text, ","))
        if unclear.any():
            first = int(marked[unclear][0])
            raise ArgumentError(
                f"{place(first)}: {quote(cells[first])} may have a decimal mark or a thousands "
                "separator; name the decimal mark with --decimal . or --decimal ,"
            )
        return None


class Labels:
    """Reads labels before it is known whether they are two classes or numeric targets.

    Each row gets both readings. ``coding`` picks one, once the training rows have all been seen.
    """

    def __init__(self, numeric: bool = False) -> None:
        self._numeric = numeric
        self._seen: dict[float | str, tuple[str, str]] = {}
        self._settled = False
        self._targets: Counter[float] | None = None if numeric else Counter()
        self._respelled: set[str] = set()

    def __call__(self, cells: pa.Array, numbers: Numbers, place: Place) -> np.ndarray:
        values = numbers(cells, place)
        keys = values.astype(object)
        unread = np.flatnonzero(~(np.abs(values) <= MAX_MAGNITUDE))
        texts = as_strings(cells.take(unread)).to_pylist()
        for row, cell in zip(unread.tolist(), texts, strict=True):
            keys[row] = self._respell(tidy_name(cell or "").casefold())
            if keys[row] in MISSING:
                raise ArgumentError(f"{place(row)}: {explain_bad_cell(cell)}. {DROP_ADVICE}")
            if self._numeric or not np.isnan(values[row]):
                raise ArgumentError(f"{place(row)}: {explain_bad_cell(cell)}")
        fresh = np.ones(len(keys), dtype=bool)
        for key in self._seen:
            fresh &= keys != key
        while fresh.any() and not self._numeric:
            row = int(np.argmax(fresh))
            self._add(keys[row], unquote_cell(str(cells[row].as_py())), place(row))
            fresh &= keys != keys[row]
        if self._numeric and len(unread):
            raise ArgumentError(f"{place(unread[0])}: {explain_bad_cell(cells[unread[0]].as_py())}")
        self._count_targets(values)
        first = next(iter(self._seen), None)
        return np.column_stack([np.nan_to_num(values), np.where(keys == first, 1.0, -1.0)])

    def _respell(self, key: str) -> str:
        """A held-out table may end its labels with a full stop, as that of the Adult data does."""
        bare = key.removesuffix(".")
        if not self._settled or key in self._seen or bare not in self._seen:
            return key
        if key not in self._respelled:
            self._respelled.add(key)
            spelling = self._seen[bare][0]
            warn(f"the label {quote(spelling + '.')} is read as {quote(spelling)}")
        return bare

    def _count_targets(self, values: np.ndarray) -> None:
        if self._targets is not None:
            distinct, counts = np.unique(values, return_counts=True)
            self._targets.update(dict(zip(distinct[: FEW_TARGETS + 1], counts, strict=False)))
            if len(self._targets) > FEW_TARGETS or (distinct % 1).any():
                self._targets = None

    def _add(self, key: float | str, spelling: str, place: str) -> None:
        if len(self._seen) < 2:
            self._seen[key] = spelling, place
        elif self._settled or any(isinstance(label, str) for label in (*self._seen, key)):
            (one, here), (two, there) = self._seen.values()
            raise ArgumentError(
                f"{place}: {quote(spelling)} is a third label, after {quote(one)} ({here}) "
                f"and {quote(two)} ({there}). Labels must be two classes, or all numbers"
            )
        else:
            self._numeric = True

    def settle(self) -> None:
        """Fix the coding, so that later tables are held to it."""
        if len(self._seen) == 1:
            ((key, (spelling, place)),) = self._seen.items()
            if isinstance(key, str):
                raise ArgumentError(f"{place}: every label is {quote(spelling)}")
            self._numeric = True
        if self._numeric and self._targets:
            listed = ", ".join(f"{y:g} (×{n:,})" for y, n in sorted(self._targets.items()))
            warn(
                f"the labels are {listed}, and are taken as numbers to regress on. If they are "
                "classes, or one marks a missing label, keep two; otherwise pass --numeric-labels"
            )
        self._settled, self._targets = True, None

    @property
    def classes(self) -> list[str]:
        """The labels that become -1 and +1: in numeric order, or else in alphabetical order."""
        order = sorted(self._seen, key=lambda key: (isinstance(key, str), key))
        return [] if self._numeric else [self._seen[key][0] for key in order]

    @property
    def coding(self) -> np.ndarray:
        if self._numeric:
            return np.array([1.0, 0.0])
        first = next(iter(self._seen.values()))[0]
        return np.array([0.0, 1.0 if first == self.classes[1] else -1.0])


class Groups:
    """Numbers the groups in order of appearance. A name is text, whatever it looks like."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self._parts: dict[str, tuple[str, ...]] = {}

    @property
    def names(self) -> list[str]:
        """Sorted, so that results do not depend on the order of the rows."""
        return sorted(self.codes)

    @property
    def ranks(self) -> np.ndarray:
        """Each code's position in ``names``."""
        return np.argsort([self.codes[name] for name in self.names])

    def __call__(self, columns: Sequence[tuple[pa.Array, Place]]) -> np.ndarray:
        """Several columns make a group of each combination of their values."""
        indices, names = zip(*(_number_names(*column) for column in columns), strict=True)
        combined = np.zeros(len(indices[0]), int)
        for own, known in zip(indices, names, strict=True):
            _, firsts, combined = np.unique(
                combined * len(known) + own, return_index=True, return_inverse=True
            )
        codes = np.empty(len(firsts), int)
        for row in np.sort(firsts).tolist():
            parts = tuple(known[own[row]] for own, known in zip(indices, names, strict=True))
            codes[combined[row]] = self._add(parts, columns[0][1], row)
        return codes[combined]

    def _add(self, parts: tuple[str, ...], place: Place, row: int) -> int:
        name = GROUP_JOINT.join(parts)
        if self._parts.setdefault(name, parts) != parts:
            raise ArgumentError(f"{place(row)}: two groups would both be named {quote(name)}")
        if len(self._parts) > MAX_GROUPS:
            raise UnsupportedError(
                f"{place(row)}: more than {MAX_GROUPS:,} groups; "
                "merge the small ones, or bin a continuous column"
            )
        return self.codes.setdefault(name, len(self.codes))


def _number_names(cells: pa.Array, place: Place) -> tuple[np.ndarray, list[str]]:
    encoded = pc.dictionary_encode(as_strings(cells).fill_null(""))
    indices = encoded.indices.to_numpy()
    names = [tidy_name(cell) for cell in encoded.dictionary.to_pylist()]
    if "" in names:
        row = int(np.argmax(indices == names.index("")))
        raise ArgumentError(f"{place(row)}: no value. {DROP_ADVICE}")
    return indices, names
