"""The times at which formulas in t jump, bend sharply or peak, found from their structure.

A formula is read from the inside out. Each part is sampled closely around the zeros and turning
points of the parts within it, so a pulse is found however narrow it is and however long the run.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.roots import bracket_switches
from symdyn.model.declaration import TIME
from symdyn.model.functions import Kinked
from symdyn.model.staircase import is_staircase

MAX_PERIODS = 20_000
_PLAIN_PERIODS = 50  # of a wave that nothing sharpens, whose later periods hold nothing new
_HIGHEST_PLAIN_POWER = 4
_POINTS_PER_PERIOD = 16
_POINTS_PER_OCTAVE = 8
_FIRST_OCTAVE = -330
_OFFSETS = np.outer([-1, 1], 2.0 ** -np.arange(1, 52, 2)).ravel()
_PERIODIC = (sp.sin, sp.cos, sp.tan)
_NO_TIMES = np.zeros(0)

Curve = Callable[[np.ndarray], np.ndarray]


class _Trace(NamedTuple):
    """``grid`` resolves a formula, and ``marks`` are zeros and turning points of it or its parts.

    The grid ends before the horizon if there are too many periods to resolve.
    """

    grid: np.ndarray
    marks: np.ndarray
    is_periodic: bool = False


class Timeline:
    """Gathers ``breaks`` and a resolving ``grid`` for the formulas that are added."""

    def __init__(self, sample: Callable[[sp.Expr, np.ndarray], np.ndarray], horizon: float) -> None:
        self._sample, self._horizon = sample, horizon
        octaves = np.arange(_FIRST_OCTAVE, math.log2(horizon), 1 / _POINTS_PER_OCTAVE)
        self.grid = self._first_grid = np.unique([0.0, *2.0**octaves, horizon])
        self.breaks = _NO_TIMES
        self._traces: dict[tuple[sp.Expr, bool], _Trace] = {}

    def add(self, formula: sp.Expr) -> None:
        self.grid = np.union1d(self.grid, self._trace(formula, False).grid)

    def _trace(self, expr: sp.Expr, is_sharpened: bool) -> _Trace:
        """``is_sharpened`` says whether something around ``expr`` may turn a wave into pulses."""
        if expr == TIME or not expr.has(TIME) or is_staircase(expr):  # whose edges are known
            return _Trace(self._first_grid, _NO_TIMES)
        if (expr, is_sharpened) not in self._traces:
            self._traces[expr, is_sharpened] = self._trace_anew(expr, is_sharpened)
        return self._traces[expr, is_sharpened]

    def _trace_anew(self, expr: sp.Expr, is_sharpened: bool) -> _Trace:
        inner = [
            self._trace(argument, is_sharpened or _may_sharpen(expr, argument))
            for argument in expr.args
        ]
        grid, marks = (np.unique(np.concatenate([each[k] for each in inner])) for k in (0, 1))
        is_periodic = any(each.is_periodic for each in inner)
        end = min(each.grid[-1] for each in inner)
        grid = grid[grid <= end]
        if isinstance(expr, _PERIODIC):
            periods = MAX_PERIODS if is_sharpened else _PLAIN_PERIODS
            grid = _resolve_periods(grid, self._sample(expr.args[0], grid), periods)
            is_periodic = True
        own = _NO_TIMES
        if isinstance(expr, Kinked) and expr.kink.has(TIME):
            own = self._add_switches(expr.kink)
        curve = partial(self._sample, expr)
        found = [own, _find_turning_points(curve, grid, self._measure_terms(expr, grid))]
        if is_sharpened and not expr.is_Mul:  # a product's zeros are those of its factors
            found.append(_find_switches(curve, grid))
        own = _select_new(np.concatenate(found), marks)
        marks = np.union1d(marks[marks < grid[-1]], own)
        if not isinstance(expr, Kinked) and not _is_linear(expr):
            self._add_breaks(_select_sharp(curve, marks) if is_periodic else marks)
        around = np.outer(own, 1 + _OFFSETS).ravel()
        grid = np.unique(np.concatenate([grid, own, around[around < grid[-1]]]))
        return _Trace(grid, marks, is_periodic)

    def _add_switches(self, kink: sp.Expr) -> np.ndarray:
        trace = self._trace(kink, True)
        if trace.grid[-1] < self._horizon:
            raise UnsupportedError(
                f"a condition on t is followed for at most {MAX_PERIODS:,} periods; end sooner"
            )
        switches = _find_switches(partial(self._sample, kink), trace.grid)
        self._add_breaks(switches)
        return switches

    def _add_breaks(self, times: np.ndarray) -> None:
        self.breaks = np.union1d(self.breaks, times[(times > 0) & (times < self._horizon)])

    def _measure_terms(self, expr: sp.Expr, grid: np.ndarray) -> np.ndarray:
        """The size that the rounding of ``expr`` is in proportion to."""
        if expr.is_Add or expr.is_Mul:
            sizes = [self._measure_terms(argument, grid) for argument in expr.args]
            with np.errstate(all="ignore"):
                return np.sum(sizes, axis=0) if expr.is_Add else np.prod(sizes, axis=0)
        return np.abs(self._sample(expr, grid))


def _may_sharpen(expr: sp.Expr, argument: sp.Expr) -> bool:
    if isinstance(expr, Kinked):
        return bool(argument == expr.kink)
    if expr.is_Pow:
        return not (expr.exp.is_Integer and 0 < expr.exp <= _HIGHEST_PLAIN_POWER)
    return not (expr.is_Add or expr.is_Mul)


def _is_linear(expr: sp.Expr) -> bool:
    timed = [argument for argument in expr.args if argument.has(TIME)]
    is_plain = expr.is_Add or (expr.is_Mul and len(timed) == 1)
    return bool(expr == TIME or (is_plain and all(map(_is_linear, timed))))


def _resolve_periods(grid: np.ndarray, phase: np.ndarray, most: int) -> np.ndarray:
    """``grid`` with points all through each period, cut off after the first ``most``."""
    with np.errstate(invalid="ignore"):
        turns = np.nan_to_num(np.abs(np.diff(phase)), posinf=most * 10) / (2 * math.pi)
    periods = np.concatenate([[0], np.cumsum(np.minimum(turns, 1e290))])
    wanted = np.arange(0, min(periods[-1], most), 1 / _POINTS_PER_PERIOD)
    return np.union1d(grid[periods <= most], np.interp(wanted, periods, grid))


def _find_switches(curve: Curve, grid: np.ndarray) -> np.ndarray:
    """Where ``curve > 0`` changes."""
    if not np.diff(curve(grid) > 0).any():
        return _NO_TIMES
    low, high = bracket_switches(curve, grid)
    return np.where(low < grid[1], 0.0, np.where(curve(low) == 0, low, high))


def _find_turning_points(curve: Curve, grid: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        changes = np.diff(curve(grid))
        moving = np.flatnonzero(np.abs(changes) > 1e-11 * np.maximum(sizes[1:], sizes[:-1]))
    turns = np.flatnonzero(np.diff(np.sign(changes[moving])))
    if not len(turns):
        return _NO_TIMES
    before, after = moving[turns], moving[turns + 1]
    low, best, high = grid[before], grid[before + 1], grid[after + 1]
    upward, height = np.sign(changes[before]), curve(best)
    for _ in range(75):  # a golden-section search
        is_left = best - low > high - best
        trial = best + 0.382 * np.where(is_left, low - best, high - best)
        value = curve(trial)
        is_better = upward * value > upward * height
        dropped, best = np.where(is_better, best, trial), np.where(is_better, trial, best)
        height = np.where(is_better, value, height)
        low, high = np.where(dropped < best, dropped, low), np.where(dropped > best, dropped, high)
    return best


def _select_new(times: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A turning point is located to only half the digits, so one near a known mark is that mark."""
    low, high = np.searchsorted(known, np.outer([1 - 1e-7, 1 + 1e-7], times))
    return times[(low == high) & (times > 0)]


def _select_sharp(curve: Curve, marks: np.ndarray) -> np.ndarray:
    """Those marks near which the curve does much of its changing. An integrator sees the rest."""
    if not len(marks):
        return marks
    gaps = np.diff(marks, prepend=0)
    here, is_sharp = curve(marks), np.zeros(len(marks), bool)
    for gap in (-gaps, np.append(gaps[1:], gaps[-1])):
        with np.errstate(all="ignore"):
            near, far = (np.abs(curve(marks + share * gap) - here) for share in (0.1, 0.5))
            is_sharp |= (near > far / 2) & (near > 1e-11 * np.abs(here))
    return marks[is_sharp]
