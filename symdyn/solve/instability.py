"""Paths that come close to an unstable state, where their distance from it decides what follows.

Error control cannot see a mode that is tiny against the state. `PlateauWatch` keeps the solver from
stepping over its growth, and `GapWatch` notices when its size has been lost altogether.
"""

import math
from typing import NamedTuple

import numpy as np

from symdyn.solve.ode import Ode, SolverStep

LARGEST_WATCHED = 600  # unknowns whose Jacobian's eigenvalues are still cheap
_LARGEST_CHEAP = 12  # unknowns whose Jacobian by differences may be taken all along the path
_HIDDEN = 1e7  # tolerances within which a mode is too small for the error control
_HARMLESS_GROWTH = math.log(1e4)  # which leaves an error of one tolerance below the sixth digit


class Mode(NamedTuple):
    """The least stable direction. ``reading @ change`` is how much of it a change of state has."""

    growth: float
    direction: np.ndarray
    reading: np.ndarray


def find_leading_mode(ode: Ode, t: float, y: np.ndarray) -> Mode | None:
    """None if there is no Jacobian to be trusted. A stable mode comes without its vectors."""
    if ode.sparse or not np.isfinite(slopes := ode.slopes(t, y)).all():
        return None
    rates = np.linalg.eigvals(slopes)
    if (growth := rates.real.max()) <= 1e-7 * np.abs(
        rates
    ).max():  # or lost in the Jacobian's error
        return Mode(min(growth, 0.0), y[:0], y[:0])
    direction, reading = (
        vectors[:, np.abs(values - rates[rates.real.argmax()]).argmin()]
        for values, vectors in map(np.linalg.eig, (slopes, slopes.T))
    )
    shift = 1e-7 * (np.abs(y).max() or 1.0) * direction.real
    here = ode.rhs(t, y)
    ahead, behind = (ode.rhs(t, y + side) - here for side in (shift, -shift))
    expected = growth * np.linalg.norm(shift)
    is_kink = not np.abs(ahead + behind).max() < 0.1 * expected
    is_spurious = 0 < np.abs(ahead - behind).max() < 1e-6 * expected  # a difference passed a pole
    if is_kink or is_spurious:
        return None
    return Mode(growth, direction, np.where(np.abs(reading) > 1e-7, reading, 0))


def _measure_gap(ode: Ode, mode: Mode, t: float, y: np.ndarray) -> float:
    """How far the state is from where the mode would not grow."""
    return abs(mode.reading @ ode.rhs(t, y)) / mode.growth


def _measure_distance(a: np.ndarray, b: np.ndarray) -> float:
    return np.abs(a - b).max() / (np.abs(b).max() or 1.0)


class PlateauWatch:
    """Notices rest at an unstable point. ``growth`` is then its growth rate, and otherwise 0."""

    def __init__(self, ode: Ode, length: float, floors: np.ndarray) -> None:
        self.growth = 0.0
        self._ode, self._length, self._floors = ode, length, floors
        self._fastest, self._since, self._place = 0.0, 0.0, ode.start
        self._mode: Mode | None = None
        self._examined: np.ndarray | None = None
        if len(ode.start) <= 50:
            self._examine(0.0, ode.start, np.abs(ode.rhs(0.0, ode.start)).max())

    def observe(self, before: float, previous: np.ndarray, t: float, y: np.ndarray) -> None:
        if len(y) > LARGEST_WATCHED or t == before:
            return
        if self.growth:
            is_unexcited = (t - self._since) * self.growth > 750  # past the range of floats
            if is_unexcited or _measure_distance(y, self._place) > 1e-3:
                self.growth, self._mode = 0.0, None
            return
        speed = np.abs(y - previous).max() / (t - before)
        self._fastest = max(self._fastest, speed)
        decay = -self._mode.growth if self._mode else 0.0
        is_shrinking = 0 < 0.1 * decay * np.abs(y).max() < speed  # as a whole, so not at rest
        if speed < 1e-4 * self._fastest and not is_shrinking:
            self._examine(t, y, speed)

    def _examine(self, t: float, y: np.ndarray, speed: float) -> None:
        if self._examined is None or _measure_distance(y, self._examined) > 1e-2:
            self._examined, self._mode = y, find_leading_mode(self._ode, t, y)
        mode = self._mode
        if mode is None or mode.growth * (self._length - t) <= 1:
            return
        if speed < 1e-4 * mode.growth * np.abs(y).max():
            tolerance = np.abs(mode.reading) @ (self._ode.rtol * np.abs(y) + self._floors)
            if 0 < _measure_gap(self._ode, mode, t, y) < _HIDDEN * tolerance:
                self.growth, self._since, self._place = mode.growth, t, y


class LostGap(NamedTuple):
    """From ``time`` on, the path depends on a distance that was lost, mostly in one unknown."""

    time: float
    position: int


class _Sample(NamedTuple):
    time: float
    growth: float
    is_close: bool


class GapWatch:
    """Finds the first `LostGap` of a path, which two integrations may well lose in the same way.

    While the path keeps close to an unstable state, the error that it had on arrival grows as the
    mode does. If that error overtakes the mode itself, not even its sign is known. A path that has
    never moved along the mode, as from a symmetric start, is exact and is left alone.
    """

    def __init__(self, ode: Ode, times: np.ndarray) -> None:
        self.lost: LostGap | None = None
        self._start, self._times = ode.start, times
        self._is_idle = ode.places is not None or len(ode.start) > LARGEST_WATCHED
        self._is_cheap = bool(ode.jacobian) or len(ode.start) <= _LARGEST_CHEAP
        self._stride = 12 if ode.jacobian else 12 + 6 * len(ode.start)
        self._ode: Ode | None = None
        self._previous = self._examined = ode.start
        self._last, self._skipped = _Sample(0.0, 0.0, False), 0
        self._amplified, self._error, self._harmful_from = 0.0, 0.0, math.inf

    def observe(self, step: SolverStep) -> None:
        previous, self._previous = self._previous, step.y
        if self._is_idle or self.lost:
            return
        self._skipped += 1
        if step.ode is not self._ode:
            self._ode, self._origin = step.ode, step.start
            self._last = _Sample(step.end, 0.0, False)
            self._skipped = 0
        age, last_age = step.end - self._origin, self._last.time - self._origin
        # Steps shorten where something happens, so a long one may hide only a path at rest.
        is_due = self._skipped >= self._stride or step.end >= self._times[-1]
        if not (is_due or age > 1.3 * last_age):
            return
        has_moved = _measure_distance(step.y, previous) > 1e-6
        if not (self._is_cheap or self._last.is_close) and has_moved:
            return
        is_unchanged = _measure_distance(step.y, self._examined) < 1e-9 and not step.ode.is_timed
        if is_unchanged and not (is_due or self._last.is_close):
            self._last = self._last._replace(time=step.end)
            return
        self._skipped, self._examined = 0, step.y
        if step.end - step.start > 0.3 * age and step.ode.is_timed:
            path = step.interpolant()
            for t in np.linspace(step.start, step.end, 9)[1:-1]:
                self._examine(step, t, path(t))
        self._examine(step, step.end, step.y)

    def _examine(self, step: SolverStep, t: float, y: np.ndarray) -> None:
        mode, last = find_leading_mode(step.ode, t, y), self._last
        self._last = _Sample(t, mode.growth if mode else 0.0, False)
        if mode is None or mode.growth <= 0 or self.lost:
            return
        sizes, travelled = np.abs(mode.reading), y - self._start
        gap = _measure_gap(step.ode, mode, t, y)
        tolerance = sizes @ (step.ode.rtol * np.abs(y) + step.floors)
        if gap > 1e-3 * sizes @ np.abs(y) + tolerance:
            return
        self._last = _Sample(t, mode.growth, True)
        if not last.is_close:
            has_come = abs(mode.reading @ travelled) > 1e-6 * sizes @ np.abs(travelled) + tolerance
            self._amplified, self._harmful_from = 0.0, math.inf
            self._error = tolerance if has_come else 0.0
        if last.is_close:
            gain = (last.growth + mode.growth) / 2 * (t - last.time)
        elif last.growth < 0:  # only the part of the interval after the mode turned unstable
            gain = mode.growth**2 / (mode.growth - last.growth) / 2 * (t - last.time)
        else:
            gain = 0.0
        if self._amplified <= _HARMLESS_GROWTH < self._amplified + gain:
            self._harmful_from = t - (self._amplified + gain - _HARMLESS_GROWTH) / mode.growth
        self._amplified += gain
        if self._harmful_from <= t and self._error > gap * math.exp(-min(self._amplified, 700)):
            position = int(np.abs(mode.direction).argmax())
            self.lost = LostGap(max(self._harmful_from, last.time * last.is_close), position)
