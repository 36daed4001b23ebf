"""The absolute tolerances, or floors, below which an unknown is not followed.

Errors are relative, so that 1e-20 is as accurate as 1. A floor is raised only where that cannot be
had: in the first steps away from zero, and where rounding in a rate is seen to hold the solver up.
"""

import math
from functools import partial

import numpy as np

from symdyn.solve.ode import EPSILON, Field, Ode

LOWEST = 1e-290
_LARGEST_DEEP = 50  # unknowns that are each followed down to LOWEST
_DEEP_STEPS = 60_000  # after which none is, since every factor e takes up to 50 steps
_DEPTH = 1e-30  # how far below its own peak an unknown is followed otherwise
_WINDOW = 40  # steps between reviews
_PROGRESS = 0.2  # the relative change, of the time or of an unknown, that a healthy window brings
_LARGEST_DAMPED = 200  # unknowns whose Jacobian by differences is affordable at a review
_ROOM = 30  # between a raised floor and the rounding in one step
_PATIENCE = 200  # steps without progress, after which rough rates get higher floors
_HIGHEST = 1e-7  # of the largest unknown
_UNCHANGED = 1e-5  # the relative change of a rate in the first step
_MOST_ROUNDS = 30
_SHIFT = math.sqrt(EPSILON)
_TRIAL_STEPS = np.concatenate([10.0 ** np.arange(-280, -39, 40), 10.0 ** np.arange(-36, 300, 3)])
_NODES = np.array([0.0, 0.3819, 0.7236, 1.0])  # uneven, or their rounding would cancel
_THIRD_DIFFERENCE = 1 / np.prod(_NODES[:, None] - _NODES + np.eye(4), axis=1)


def measure_rounding(rhs: Field, t: float, y: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The roughness of each rate within ``shift`` of the state and a few roundings of t."""
    weights, found = _THIRD_DIFFERENCE / np.linalg.norm(_THIRD_DIFFERENCE), []
    for turn in (1.0, 2.3):
        direction = shift * np.cos(turn * np.arange(1, len(y) + 1) ** 2)
        rates = np.array([rhs(t + 11 * x * math.ulp(t), y + x * direction) for x in _NODES])
        with np.errstate(invalid="ignore", over="ignore"):
            found.append(np.abs(weights @ (rates - rates[0])))
    return np.nan_to_num(np.fmax(*found), posinf=0)


def _predict_rates(
    rhs: Field, t: float, y: np.ndarray, rates: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """The last two of Picard's estimates of the rates after ``step``.

    Each round reaches the unknowns that are next in line, until all that move have been reached.
    """
    for _ in range(_MOST_ROUNDS):
        earlier, rates = rates, rhs(t + step, y + step * rates)
        if not ((earlier == 0) & (rates != 0)).any():
            break
    return earlier, rates


def find_uneventful_time(rhs: Field, t: float, y: np.ndarray, longest: float) -> float:
    """How long nothing happens after ``t``, whatever the horizon. 0 if something does at once.

    Until then a rate keeps its value, or if that is zero grows as a plain power of time.
    """
    rates = rhs(t, y)
    is_moving, passed = rates != 0, []
    with np.errstate(all="ignore"):
        for step in (*_TRIAL_STEPS[: np.searchsorted(_TRIAL_STEPS, longest)], longest):
            earlier, later = _predict_rates(rhs, t, y, rates, step)
            change = np.abs(later - np.where(is_moving, rates, earlier))
            if not (change <= _UNCHANGED * np.abs(later)).all():
                break
            passed.append((step, later))
        for step, whole in reversed(passed):
            if not (has_begun := ~is_moving & (whole != 0)).any():
                return step
            half, quarter = (_predict_rates(rhs, t, y, rates, step / k)[1] for k in (2, 4))
            bend = np.abs(whole / half * (quarter / half) - 1)[has_begun].max()
            if bend < 0.01 and (np.abs(half) < np.abs(whole))[has_begun].all():
                return step
    return 0.0


class Floors:
    """``values`` is the solvers' own ``atol``, which they read at each step. It changes in place.

    ``stuck`` counts the steps since the solution last made progress.
    """

    def __init__(self, ode: Ode) -> None:
        self._rtol, self._given = ode.rtol, ode.atol
        self._peak, self._raised = np.abs(ode.start), np.zeros(len(ode.start))
        self._taken = self._count = self.stuck = 0
        self._clock_noise, self._forced = np.zeros((2, len(ode.start)))
        self.values = self._find_lowest()

    def begin(self, ode: Ode, t: float, y: np.ndarray, step: float, is_smooth: bool) -> None:
        """Prepare for a solver whose first step is ``step``, and which is of first order there."""
        self._ode, self._origin, rhs = ode, t, ode.rhs
        self._open_window(0.0, y)
        rates = rhs(t, y)
        with np.errstate(all="ignore"):
            later = _predict_rates(rhs, t, y, rates, step)[1]
            change = np.nan_to_num(np.abs(step * later), posinf=0)
        share = np.where(rates == 0, 1.0, 1e-4) if is_smooth else 1.0
        allowed = np.where(np.abs(y) < 1e3 * change, share * change, 0)
        self.values[:] = np.maximum(self._find_lowest(), allowed)

    def observe(self, clock: float, y: np.ndarray) -> None:
        """Note a step. ``clock`` is the time since the solver began."""
        self._count += 1
        if self._count < _WINDOW:
            return
        self._taken += _WINDOW
        self._peak = np.maximum(self._peak, np.abs(y))
        elapsed = clock - self._clock
        is_stuck = elapsed < _PROGRESS * clock
        if is_stuck or self._raised.any():
            noise, change = self._measure_noise(clock, y) * elapsed, np.abs(y - self._y)
            is_moving = (change > _PROGRESS * np.abs(y)) & (change > 1e3 * (noise + self.values))
            is_stuck = is_stuck and not is_moving.any()
            is_harmful = _ROOM * noise > _WINDOW * self._rtol * np.abs(y)
            if (is_harmful & (is_stuck | (self._raised > self._rtol * np.abs(y)))).any():
                noise /= 1 + self._measure_damping(clock, y) * elapsed / _WINDOW
            choose = np.maximum if is_stuck else np.minimum
            self._raised = choose(self._raised, _ROOM * noise / _WINDOW)
            self._note_clock_noise(clock, y, elapsed / _WINDOW)
        self.stuck = self.stuck + _WINDOW if is_stuck else 0
        if self._ode.roughness and self.stuck >= _PATIENCE:
            tolerances = self._rtol * np.abs(y) + self.values
            self._forced = np.minimum(100 * tolerances, self._ode.roughness)
        elif self.stuck >= _PATIENCE and self._ode.surfaces:
            self._pass_on_floors(clock, y, elapsed / _WINDOW)
        self.values[:] = self._find_lowest()
        self._open_window(clock, y)

    def _pass_on_floors(self, clock: float, y: np.ndarray, step: float) -> None:
        """What is driven by an unknown that has a floor, as a position by its speed, needs one."""
        t, has_floor = self._origin + clock, self.values > self._rtol * np.abs(y)
        change = self._ode.rhs(t, y + has_floor * self.values) - self._ode.rhs(t, y)
        memory = 1 / (1 / step + self._measure_damping(clock, y))
        inherited = np.nan_to_num(_ROOM * memory * np.abs(change), posinf=0)
        self._forced = np.where(has_floor, self._forced, np.maximum(self._forced, inherited))

    def relieve(self, clock: float, y: np.ndarray, step: float) -> None:
        """After the solver has failed to take a step of about ``step``."""
        noise = self._measure_noise(clock, y) / (1 / step + self._measure_damping(clock, y))
        self._raised = np.maximum(self._raised, _ROOM * noise)
        self._note_clock_noise(clock, y, step)
        self.values[:] = np.maximum(self.values, self._find_lowest())

    def _open_window(self, clock: float, y: np.ndarray) -> None:
        self._count, self._clock, self._y = 0, clock, y

    def _measure_noise(self, clock: float, y: np.ndarray) -> np.ndarray:
        shift = 100 * (max(min(self._rtol, 1e-11), 100 * EPSILON) * np.abs(y) + self._raised)
        return measure_rounding(self._ode.rhs, self._origin + clock, y, shift)

    def _note_clock_noise(self, clock: float, y: np.ndarray, step: float) -> None:
        """A rate such as t - 700 is a staircase just after t = 700, however small the state."""
        if self._ode.is_timed:
            noise = measure_rounding(self._ode.rhs, self._origin + clock, y, 0 * y)
            self._clock_noise = _ROOM * noise * step

    def _measure_damping(self, clock: float, y: np.ndarray) -> np.ndarray | float:
        """The rate at which each unknown forgets its own rounding."""
        if not self._ode.jacobian and len(y) > _LARGEST_DAMPED:
            return 0.0
        jacobian = self._ode.jacobian or partial(self.difference_rates, self._ode.rhs)
        own = jacobian(self._origin + clock, y).diagonal()
        return np.nan_to_num(-own, posinf=0).clip(0)

    def difference_rates(self, rhs: Field, t: float, y: np.ndarray) -> np.ndarray:
        """The Jacobian by forward differences, whose shifts stand out of the rounding.

        LSODA's own do not, for an unknown that has decayed among large ones.
        """
        sizes, peak = np.abs(y), np.maximum(self._peak, np.abs(y))
        shifts = np.minimum(_SHIFT * np.sqrt(sizes) * np.sqrt(peak), 1e-3 * sizes)
        shifts = np.maximum(shifts, np.minimum(1e5 * self.values, _SHIFT * peak.max()))
        rates, slopes = rhs(t, y), np.empty((len(y), len(y)))
        with np.errstate(over="ignore"):
            for k, shift in enumerate(np.maximum(shifts, LOWEST)):
                moved = y.copy()
                moved[k] += math.copysign(shift, y[k])
                slopes[:, k] = (rhs(t, moved) - rates) / (moved[k] - y[k])
        return slopes

    def _find_lowest(self) -> np.ndarray:
        if self._given is not None:
            lowest = np.maximum(self._given, LOWEST)
        elif len(self._peak) <= _LARGEST_DEEP and self._taken < _DEEP_STEPS:
            lowest = np.array(LOWEST)
        else:
            lowest = np.maximum(_DEPTH * self._peak, LOWEST)
        highest = np.maximum(_HIGHEST * self._peak.max(), self._clock_noise)
        return np.maximum(np.maximum(lowest, self._forced), np.minimum(self._raised, highest))
