"""How many digits of a solution hold, and what its user is told when too few do."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from symdyn.solve.ode import EPSILON

SIX_DIGITS = 5e-7
"""The largest relative error that goes without a warning."""
_NEGLIGIBLE = 1e-9  # of its natural size: the error of a quantity that has at most two digits
_ROUNDING = 1e-11  # the same, of one that keeps the few digits that it has
_SWELLING = 10  # of the terms within a quantity, up to which their rounding is excused
_BLUR = 1e-13  # of the largest unknown: a change of the state that a sure value withstands
_TURNS = 1.0, 2.3
_MAX_NAMED = 3  # further quantities in a warning

Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From times and states to a row for each time: the state, and then what is computed from it."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays with a row for each time and a column for each number that is reported.

    The error has two parts: ``disagreement`` between two routes, which a finer tolerance may
    lessen, and ``rounding``. ``sizes`` is what it is relative to: the value, or at a zero its
    neighbourhood.
    """

    values: np.ndarray
    disagreement: np.ndarray
    rounding: np.ndarray
    sizes: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return np.maximum(self.disagreement, self.rounding)

    @cached_property
    def is_excused(self) -> np.ndarray:
        """Where few digits hold and none are missed. `settle_small_values` fills it in."""
        return np.zeros(self.values.shape, bool)

    @property
    def is_doubtful(self) -> np.ndarray:
        return (self.errors > SIX_DIGITS * self.sizes) & ~self.is_excused

    def select(self, where: Any) -> "Estimate":
        arrays = (self.values, self.disagreement, self.rounding, self.sizes)
        part = Estimate(*(array[where] for array in arrays))
        part.is_excused[:] = self.is_excused[where]
        return part

    def score_rows(self) -> np.ndarray:
        """The digits that each row lacks, in all."""
        with np.errstate(all="ignore"):
            lacking = np.log10(self.errors / self.sizes / SIX_DIGITS).clip(0, 6)
        return np.where(self.is_doubtful, lacking, 0).sum(axis=1)

    def improve(self, rows: np.ndarray, other: "Estimate") -> bool:
        """Take over each row of ``other`` that is better. Says whether any gained half a digit."""
        rows, score = rows[: len(other.values)], other.score_rows()
        gain = self.score_rows()[rows] - score
        is_better = gain > 0
        for name in ("values", "disagreement", "rounding", "sizes"):
            getattr(self, name)[rows[is_better]] = getattr(other, name)[is_better]
        return bool((gain > 0.5).any() or (score >= 6).all())


@lru_cache(maxsize=64)
def _make_pattern(count: int, turn: float) -> np.ndarray:
    """Numbers of size 1/2 to 1, whose signs and sizes follow no symmetry of a model."""
    angles = turn * np.arange(1, count + 1) ** 2
    return np.sign(np.cos(angles)) * (1.5 + np.sin(7 * angles) / 2) / 2


def shake_numbers(numbers: np.ndarray, amount: float) -> Iterator[np.ndarray]:
    """Two copies, with each number along the last axis changed by up to ``amount`` of itself."""
    for turn in _TURNS:
        yield numbers * (1 + amount * _make_pattern(numbers.shape[-1], turn))


class PathSizes(NamedTuple):
    """For each column, along a path: the size of the terms within it, and its largest value.

    ``sure_peaks`` counts only the values that stand out of rounding, and is 0 if none does.
    """

    natural: np.ndarray
    peaks: np.ndarray
    sure_peaks: np.ndarray


@np.errstate(all="ignore")
def measure_path_sizes(read: Reader, times: np.ndarray, states: np.ndarray) -> PathSizes:
    """From some points of a path, the first of which is its start.

    Terms that swell far beyond their start and beyond the quantity itself only drown it in
    rounding. So they do not set its natural size, which would excuse any error.
    """
    values = read(times, states)
    sizes = np.nan_to_num(np.abs(values), posinf=0)
    changes = [100 * np.abs(read(times, each) - values) for each in shake_numbers(states, -0.01)]
    terms = np.nan_to_num([sizes, *changes], posinf=0).max(axis=0)
    blur = _BLUR * np.abs(states).max(axis=1, keepdims=True) * _make_pattern(states.shape[1], 1.0)
    is_sure = np.abs(read(times, states + blur) - values) < 1e-3 * sizes
    sure_peaks = np.where(is_sure, sizes, 0).max(axis=0)
    most = np.where(sure_peaks > 0, _SWELLING * np.maximum(sure_peaks, terms[0]), np.inf)
    return PathSizes(np.minimum(terms.max(axis=0), most), sizes.max(axis=0), sure_peaks)


def compare_routes(
    read: Reader,
    times: np.ndarray,
    states: np.ndarray,
    others: Sequence[np.ndarray],
    natural: np.ndarray,
    find_earlier: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    floors: np.ndarray | float = 0.0,
) -> Estimate:
    """The values at ``states``, with their errors as judged by ``others``, which may end sooner.

    ``find_earlier`` gives, for some rows, times a little before and the states there. ``floors``
    are absolute errors of the states that all routes may share.
    """
    values = read(times, states)
    disagreement, rounding = np.zeros_like(values), EPSILON * np.abs(values)

    def widen(errors: np.ndarray, rows: np.ndarray, changed: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            change = np.abs(read(times[rows], changed) - values[rows])
        errors[rows] = np.fmax(errors[rows], change)

    for other in others:
        widen(disagreement, np.arange(len(other)), other)
        disagreement[len(other) :] = math.inf
    size = states.shape[1]
    blur = np.maximum(6 * EPSILON * np.abs(states), floors)
    is_small = (np.abs(values) < 1e-3 * natural)[:, size:].any(axis=1)
    rows = np.flatnonzero(is_small | (blur > 1e-11 * np.abs(states)).any(axis=1))
    for turn, sign in itertools.product(_TURNS, (1, -1)):
        widen(rounding, rows, states[rows] + sign * blur[rows] * _make_pattern(size, turn))
    estimate = Estimate(values, disagreement, rounding, np.abs(values))
    rows = np.flatnonzero(estimate.is_doubtful.any(axis=1))
    with np.errstate(all="ignore"):
        nearby = np.nan_to_num(np.abs(read(*find_earlier(rows))), posinf=0) / 10
    estimate.sizes[rows] = np.maximum(estimate.sizes[rows], nearby)
    return estimate


def settle_small_values(estimate: Estimate, natural: np.ndarray, may_vanish: np.ndarray) -> None:
    """Make 0 of what cannot be told from it, and excuse rounding in what ``may_vanish``.

    What is excused is cut to the digits that hold.
    """
    errors, values = estimate.errors, estimate.values
    is_zero = (np.abs(values) <= errors) & (errors < SIX_DIGITS * natural)
    values[is_zero] = 0.0
    limit = np.where(np.abs(values) <= 100 * errors, _NEGLIGIBLE, _ROUNDING) * natural
    estimate.is_excused[:] = estimate.is_doubtful & may_vanish & (errors < limit)
    if (is_cut := estimate.is_excused & (values != 0)).any():
        cut = values[is_cut]
        last = np.minimum(np.ceil(np.log10(errors[is_cut])), np.floor(np.log10(np.abs(cut))))
        values[is_cut] = np.round(cut * 10.0**-last) / 10.0**-last


class Column(NamedTuple):
    """The quantity that a column belongs to, and which entry of it that is."""

    quantity: str
    entry: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"{self.quantity}[{','.join(map(str, self.entry))}]" if self.entry else self.quantity


def summarise_errors(estimate: Estimate, columns: Sequence[Column]) -> dict[str, dict[str, float]]:
    """The largest absolute and relative error of each quantity, over its entries and the times."""
    errors = estimate.errors
    with np.errstate(all="ignore"):
        relative = np.where(errors > 0, errors / np.maximum(estimate.sizes, errors), 0)
    largest = np.array([errors, np.nan_to_num(relative, nan=1)]).max(axis=1, initial=0)
    owners = np.array([column.quantity for column in columns])
    summary = {}
    for name in dict.fromkeys(owners):
        pair = (float(f"{x:.2g}") for x in largest[:, owners == name].max(axis=1))
        summary[str(name)] = dict(zip(("absolute", "relative"), pair, strict=True))
    return summary


def describe_rounding(
    is_noted: np.ndarray, times: np.ndarray, columns: Sequence[Column]
) -> str | None:
    """Name the quantities that have come down to the rounding of what they are computed from."""
    if not is_noted.any():
        return None
    return (
        f"{_list_quantities(is_noted, columns)} came down to rounding, first at "
        f"t = {times[is_noted.any(axis=1).argmax()]:.6g}; fewer than six digits hold there, and "
        "only those are given, or 0"
    )


def _list_quantities(is_named: np.ndarray, columns: Sequence[Column]) -> str:
    names = list(
        dict.fromkeys(each.quantity for each in itertools.compress(columns, is_named.sum(axis=0)))
    )
    return ", ".join(names[:_MAX_NAMED]) + (", ..." if len(names) > _MAX_NAMED else "")


def describe_doubt(estimate: Estimate, times: np.ndarray, columns: Sequence[Column]) -> str | None:
    """Name the first time at which fewer than six digits hold, and what else is in doubt."""
    is_doubtful = estimate.is_doubtful
    if not len(rows := np.flatnonzero(is_doubtful.any(axis=1))):
        return None
    row, errors = rows[0], estimate.errors
    with np.errstate(all="ignore"):
        column = int(np.where(is_doubtful[row], errors[row] / estimate.sizes[row], 0).argmax())
    value, error = estimate.values[row, column], errors[row, column]
    spread = f" ± {error:.1g}" if error < math.inf else ", which a second route could not confirm"
    text = (
        f"fewer than six digits of {columns[column].label} hold at t = {times[row]:.6g}: "
        f"it is {value:.6g}{spread}"
    )
    if error < 10 * estimate.rounding[row, column]:
        text += ", because it is tiny against the numbers that it comes from"
    listed = _list_quantities(is_doubtful, columns)
    if len(rows) > 1 or listed != columns[column].quantity:
        when = f"{len(rows)} of the times, up to t = {times[rows[-1]]:.6g}"
        text += f". In doubt: {listed}, at {when if len(rows) > 1 else 'that time'}"
    return text
