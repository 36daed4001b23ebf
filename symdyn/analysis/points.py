"""The fixed points that training passes, the one where it ends, and others that can be found."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdyn.analysis import symmetry
from symdyn.analysis.budget import OUT_OF_STEPS, SearchBudget
from symdyn.analysis.landscape import FixedPointSearch, make_generic_direction
from symdyn.analysis.trajectory import Trajectory
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.preserved import symmetrise_state

NEAR = 0.2
"""A plateau belongs to a fixed point that is within this fraction of the state's size."""
MAX_PLATEAUS = 12
MAX_OTHERS = 12
_FEW_UNKNOWNS = 12


@dataclass(frozen=True)
class FixedPoint:
    """``role`` is "plateau" if training lingers here, "end" if it stays, and else "elsewhere".

    ``stability`` is "stable", "neutral", "saddle", "unstable" or "unknown". ``eigenvalues`` leave
    out constants, and are None where the equations have no derivative. Training comes closest at
    ``time``, to within ``distance`` relative to the state's size, and lingers during ``span``.
    """

    role: str
    stability: str
    branch: str | None
    state: dict[str, Any]
    observables: dict[str, float]
    escape_rate: float | None
    timescales: list[float]
    eigenvalues: np.ndarray | None
    time: float
    distance: float
    span: tuple[float, float] | None


def find_fixed_points(path: Trajectory, budget: SearchBudget) -> tuple[list[FixedPoint], list[str]]:
    """The points in the order in which they are met, and notes on what was not found."""
    here, notes = path.landscape(budget=budget), []
    end = find_end_point(path)
    known = [] if end is None else [end]
    slow = _find_slow_moments(path)

    def add(y: np.ndarray | None) -> None:
        new = y is not None and all(here.distance(y, other) > symmetry.SAME for other in known)
        if y is not None and new and is_possible(here.dynamics, y):
            known.append(y)

    earlier = {}  # plateaus under schedules that have not yet taken their last values
    for index, _ in slow:
        if path.times[index] < path.steady and not _is_level(path, index):
            continue
        if not budget.is_spent and path.times[index] < path.steady:
            earlier[index] = path.landscape(path.times[index], budget).root(path.states[index])
        elif not budget.is_spent:
            add(here.root(path.states[index]))
    for guess, classes in _list_guesses(path, here, [index for index, _ in slow]):
        if budget.is_spent:
            break
        add(here.root(guess, classes))
    if budget.is_spent:
        notes.append(f"The search for fixed points {OUT_OF_STEPS}.")

    points, met = [], [] if end is None else [end]
    for index, depth in slow:
        y, t = path.states[index], path.times[index]
        found = [earlier.get(index)] if t < path.steady else known
        nearest = min(
            (x for x in found if x is not None), key=lambda x: here.distance(y, x), default=None
        )
        if nearest is None or here.distance(y, nearest) > NEAR:
            if depth < 0.05 and path.fate in ("settles", "grows") and t >= path.steady:
                notes.append(f"Training slows down near t = {t:.4g}, at no fixed point found.")
        elif not any(nearest is other for other in met):
            frozen = path.landscape(t) if t < path.steady else here
            point = _describe_point(path, frozen, nearest, "plateau", index)
            there, passing = (np.abs(frozen.rates(x)).max() for x in (nearest, y))
            # In a valley where training creeps on, every state passes for a fixed point.
            if point.stability != "neutral" or there <= 1e-3 * passing:
                met.append(nearest)
                points.append(point)
    if end is not None:
        points.append(_describe_point(path, here, end, "end", len(path.times) - 1))
    others: list[np.ndarray] = []
    for y in sorted(known, key=lambda y: here.distance(path.states, y).min()):
        if not any(symmetry.are_copies(here, y, other) for other in (*met, *others)):
            others.append(y)
    described = (_describe_point(path, here, y, "elsewhere") for y in others[: 2 * MAX_OTHERS])
    # Where a mode is neutral, a guess lands on an arbitrary point of a whole family.
    points += [p for p in described if (p.branch if p.eigenvalues is None else p.eigenvalues.all())]
    return points[: len(met) + MAX_OTHERS], notes


def find_end_point(path: Trajectory) -> np.ndarray | None:
    if path.fate != "settles":
        return None
    here, y = path.landscape(), path.states[-1]
    root = None if math.isinf(path.steady) else here.root(y)
    return root if root is not None and here.distance(y, root) < 2e-3 else y


def _find_slow_moments(path: Trajectory) -> list[tuple[int, float]]:
    """Samples at which the speed is least before it picks up again, and by what factor."""
    here, states = path.landscape(), path.states
    # Rates by differences would be rounding noise on the finest part of a closed form's grid.
    kept = np.flatnonzero((path.times == 0) | (path.times * path.pace > 1e-3))
    if len(kept) < 3:
        return []
    moves = np.abs(np.diff(states[kept], axis=0) / here.size(states[kept[1:]])).max(axis=1)
    speeds = moves / np.diff(path.times[kept])
    ahead = np.maximum.accumulate(speeds[::-1])[::-1]
    to_go = np.cumsum(moves[::-1])[::-1]
    dips = (speeds <= np.append(np.inf, speeds[:-1])) & (speeds < np.append(speeds[1:], 0))
    candidates = np.flatnonzero(dips & (speeds < 0.7 * ahead) & (to_go > 0.01))
    chosen: list[int] = []
    for k in sorted(candidates, key=lambda k: speeds[k]):
        if (
            len(chosen) < MAX_PLATEAUS
            and (here.distance(states[kept[chosen]], states[kept[k]]) > 0.02).all()
        ):
            chosen.append(int(k))
    slow = [(int(kept[k]), speeds[k] / ahead[k]) for k in sorted(chosen)]
    lingers = path.fate == "unsettled" and speeds[-1] < 0.01 * ahead[0]
    if lingers:
        slow.append((len(states) - 1, 1.0))
    return slow


def _is_level(path: Trajectory, index: int) -> bool:
    """Whether the schedules stand still around a sample."""
    y, moments = path.states[index] + 1e-3, path.times[max(index - 1, 0) :][:2]
    before, now = (path.dynamics.rhs(t, y) for t in moments)
    return np.array_equal(before, now) and bool(now.any())


def _list_guesses(
    path: Trajectory, here: FixedPointSearch, slow: list[int]
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Where to look for more points: along the path, made symmetric, and around it."""
    if math.isinf(path.steady):
        return
    tame = path.states[np.abs(path.states).max(axis=1) <= 1e3 * max(here.reach.max(), 1)]
    walked = np.cumsum(np.abs(np.diff(tame, axis=0, prepend=tame[:1]) / here.size(tame)).max(1))
    spaced = tame[np.unique(np.searchsorted(walked, np.linspace(0, walked[-1], 5)))]
    for classes in symmetry.list_symmetric_subspaces(here.dynamics):
        for y in (*path.states[slow], *spaced):
            yield symmetrise_state(y, classes, here.moving), classes
    if here.moving.sum() <= _FEW_UNKNOWNS:
        yield from ((y, None) for y in spaced)
        size = here.size(spaced[-1] if path.fate != "diverges" else spaced[0])
        for pattern in range(30 * here.dynamics.is_exact):
            y = size * make_generic_direction(len(size), pattern) * (0.3, 1.5, 5)[pattern % 3]
            yield np.where(here.moving, y, here.start), None


def is_possible(dynamics: Dynamics, y: np.ndarray) -> bool:
    """Whether there are vectors with these overlaps."""
    if not (problem := dynamics.instance.declaration.learning):
        return True
    grams = dynamics.geometry.grams(y)
    if len(dynamics.variables) < len(problem.variables):
        # A reduction has dropped some overlaps, so only those in the state can be judged.
        (gram,), (*_, rows, columns) = grams, dynamics.geometry.overlaps
        bounds = gram[rows, rows] * gram[columns, columns]
        return not (gram[rows, columns] ** 2 > bounds * (1 + 1e-7)).any()
    lengths, first = (each.sum(axis=0).diagonal() for each in (grams, dynamics.geometry.starts))
    for name, units in dynamics.geometry.units.items():
        if problem.step.keeps_length(name) and not np.allclose(lengths[units], first[units], 1e-4):
            return False
    rounding = 1e-7 * np.abs(grams).max(axis=(1, 2)) + 1e-14 * np.abs(lengths).max()
    return bool((np.linalg.eigvalsh(grams)[:, 0] >= -rounding).all())


def label_state(here: FixedPointSearch, y: np.ndarray, error: float = 0.0) -> dict[str, Any]:
    """The variables by name. An entry within the relative ``error`` of zero is zero."""
    y = np.where(np.abs(y) > error * here.size(y), y, 0.0)
    reported = here.dynamics.report_state(here.time, y[None])
    return {name: x[0] if x.ndim > 1 else float(x[0]) for name, x in reported.items()}


def _classify_stability(values: np.ndarray | None, attracts: bool) -> str:
    if values is None:
        return "stable" if attracts else "unknown"
    if (values.real > 0).any():
        return "saddle" if (values.real < 0).any() else "unstable"
    return "stable" if len(values) and (values.real < 0).all() else "neutral"


def _describe_point(
    path: Trajectory, here: FixedPointSearch, y: np.ndarray, role: str, index: int | None = None
) -> FixedPoint:
    frozen = role == "end" and math.isinf(path.steady)
    modes = None if frozen else here.modes(y)
    values = None if modes is None else modes[0]
    distances = here.distance(path.states, y)
    if index is None:
        index, span = int(distances.argmin()), None
    else:
        for _ in range(2):  # from the slowest moment to the closest one
            far = np.flatnonzero(distances > distances[index] + 0.05)
            first = far[far < index].max(initial=-1) + 1
            last = far[far > index].min(initial=len(distances)) - 1
            index = first + int(distances[first : last + 1].argmin())
        span = float(path.times[first]), math.inf if role == "end" else float(path.times[last])
    if values is None:
        timescales = (
            _measure_last_timescale(path.times, distances) if role == "end" and not frozen else []
        )
    else:
        decays = np.sort(-values.real[values.real < 0])
        timescales = (1 / decays[np.diff(decays, prepend=0) > 1e-3 * decays]).tolist()
    y = np.where(np.abs(y) > 1e-12 * here.size(y), y, 0.0)
    seen, *typical = (
        here.dynamics.observables(here.time, x) for x in (y, here.start, here.start / 2)
    )
    rounding = 1e-13 * np.nan_to_num(np.abs(typical), posinf=0).max(axis=0)
    seen = np.where(np.abs(seen) < rounding, 0.0, seen)
    growth = 0.0 if values is None else float(values.real.max(initial=0))
    return FixedPoint(
        role=role,
        stability=_classify_stability(
            values, role == "end" and not frozen and distances.max() > 1e-4
        ),
        branch=symmetry.name_branch(here, y),
        state=label_state(here, y),
        observables=dict(zip(here.dynamics.observable_names, seen.tolist(), strict=True)),
        escape_rate=growth or None,
        timescales=timescales,
        eigenvalues=values,
        time=math.inf if role == "end" else float(path.times[index]),
        distance=0.0 if role == "end" else float(distances[index]),
        span=span,
    )


def _measure_last_timescale(times: np.ndarray, distances: np.ndarray) -> list[float]:
    """The timescale of the last approach, read off the path if that is exponential."""
    lasts = [np.flatnonzero(distances > level) for level in (1e-4, 1e-5, 1e-6)]
    if not len(lasts[0]):
        return []
    marks = [last[-1] for last in lasts]
    with np.errstate(all="ignore"):
        early, late = -np.diff(times[marks]) / np.diff(np.log(distances[marks]))
    return [float(late)] if abs(late - early) < 0.1 * late else []
