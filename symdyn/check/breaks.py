"""Points on both sides of every jump, kink and narrow pulse of some formulas.

Two points on opposite sides are joined by a line, which is bisected. Every state on it is possible,
since the possible overlaps are a convex set.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sympy as sp
from scipy.special import expit

from symdyn.check.batch import PointBatch, Side, select_definitions
from symdyn.check.points import Point
from symdyn.model.functions import Kinked
from symdyn.model.parts import select_used_ranges
from symdyn.solve.pulses import list_pulse_levels

MAX_BREAKS = 200
_CORNERS = 200
_OFFSETS = np.outer([-1, 1], [1e-7, 1e-5, 1e-3, 0.1, 1]).ravel()


def list_levels(side: Side) -> Iterator[Side]:
    """What changes sign at a break. Two close zeros of a polynomial enclose one of its slope."""
    definitions = select_definitions(side)
    formulas = [(side.formula, side.ranges), *((q.formula, dict(q.axes)) for q in definitions)]
    for formula, ranges in formulas:
        loops = {k: last + 1 for total in formula.atoms(sp.Sum) for k, _, last in total.limits}
        levels = {call.kink for call in formula.atoms(Kinked)} | set(list_pulse_levels(formula))
        for level in [x for x in levels if x.is_Add and not x.has(sp.Function, sp.Indexed, sp.Sum)]:
            levels |= {level.diff(x) for x in level.free_symbols if level.diff(x).has(x)}
        for level in sp.ordered(levels):
            used = select_used_ranges(level, {**ranges, **loops})
            yield Side(
                level, {k: n for k, n in used.items() if k in level.free_symbols}, definitions
            )


def surround_breaks(levels: Sequence[Side], points: Sequence[Point]) -> list[Point]:
    """``points`` share their parameters. The earliest ones on each side of a level are used."""
    batch, found = PointBatch(points), dict[frozenset[str], list[Point]]()
    for level in levels:
        signs = np.sign(batch.evaluate(level))
        rows = np.flatnonzero((signs > 0).any(axis=1) & (signs < 0).any(axis=1))
        rows = rows[: math.ceil(MAX_BREAKS / len(levels))]
        firsts = ((signs[rows] == side).argmax(axis=1).tolist() for side in (-1, 1))
        ends = [(points[below], points[above]) for below, above in zip(*firsts, strict=True)]
        low, high = np.full(len(rows), -600.0), np.full(len(rows), 600.0)
        for _ in range(45 if ends else 0):
            middle = (low + high) / 2
            values = PointBatch(list(map(_mix_points, ends, middle))).evaluate(level)
            is_past = values[rows, np.arange(len(rows))] > 0
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        beside = [_mix_points(*pair) for x in _OFFSETS for pair in zip(ends, low + x, strict=True)]
        if beside:
            found.setdefault(_list_coordinates(level, points[0]), []).extend(beside)
    return [*(point for each in found.values() for point in each), *_combine_breaks(found)]


def _list_coordinates(level: Side, point: Point) -> frozenset[str]:
    """The time and the variables that a level reads. Overlaps can be moved only together."""
    variables = point.dynamics.variables
    formulas = sp.Tuple(level.formula, *(each.formula for each in select_definitions(level)))
    names = set(map(str, formulas.atoms(sp.Symbol))) & {"t", *(x.name for x in variables)}
    overlaps = {variable.name for variable in variables if variable.pair}
    return frozenset(names | overlaps if names & overlaps else names)


def _combine_breaks(found: Mapping[frozenset[str], Sequence[Point]]) -> Iterator[Point]:
    """Points that are beside several breaks at once, as in the corners of a box."""
    groups, source = list(found), np.random.default_rng(0)
    for _ in range(_CORNERS if len(groups) > 1 else 0):
        chosen = [groups[k] for k in source.permutation(len(groups))]
        first, *others = (found[x][int(source.integers(len(found[x])))] for x in chosen)
        t, y = first.t, first.y.copy()
        for names, other in zip(chosen[1:], others, strict=True):
            t = other.t if "t" in names else t
            for places in (first.dynamics.positions[name] for name in names - {"t"}):
                y[places] = other.y[places]
        yield Point(first.dynamics, t, y, "break")


def _mix_points(ends: tuple[Point, Point], odds: float) -> Point:
    """By the logarithm of the ratio of their shares, which resolves any scale at either end."""
    (a, b), first, second = ends, expit(-odds), expit(odds)
    return Point(a.dynamics, first * a.t + second * b.t, first * a.y + second * b.y, "break")
