"""The equations of an expansion's layer, integrated over the long spans that show how it ends."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.integrate import OdeSolution

from symdyn.asymptotics.context import OutOfReach
from symdyn.core.errors import RunError
from symdyn.solve.ending import SampledPath
from symdyn.solve.integrate import take_steps
from symdyn.solve.ode import Field, Ode

HUGE = 1e30
MAX_STEPS = 15_000
"""An orbit that takes more never comes to rest."""
TOLERANCE = 1e-11
QUIET = 1e-10
"""The share of its largest speed at which an orbit has come to rest."""
_LOOK = 400  # steps between two looks at whether they are needlessly short

_Piece = Callable[[Any], np.ndarray]


def follow_orbit(
    rates: Field, first: float, start: np.ndarray, last: float, may_rest: bool = False
) -> SampledPath:
    """Go from ``first`` towards ``last``, and keep what there is if the solution ends sooner.

    If it ``may_rest``, it is left where it is once its speed is down to `QUIET`.
    """
    times, states, pieces, fastest = [first], [start], [], 0.0
    stopped: Any = None
    try:
        for time, state, piece in _take_steps(rates, first, start, last):
            times.append(time)
            states.append(state)
            pieces.append(piece)
            if np.abs(state).max() > HUGE * max(1, np.abs(start).max()):
                stopped = "large"
            elif len(times) > 50 and time - times[-50] < 1e-9 * abs(time):
                stopped = "stuck"
            elif len(times) > MAX_STEPS:
                stopped = "steps"
            if stopped:
                break
            if may_rest and time < last:
                fastest = max(fastest, speed := np.abs(rates(time, state)).max())
                if speed < QUIET * fastest:
                    times.append(last)
                    states.append(state)
                    pieces.append(partial(_extrapolate_linearly, time, state, 0 * state))
                    break
    except RunError:
        stopped = "stuck"
    if not pieces:
        raise OutOfReach("its equations are singular where it starts")
    return SampledPath(np.array(times), np.array(states), _join_pieces(times, pieces), stopped)


def sample_orbit(rates: Field, first: float, start: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The orbit at ``times`` that it is known to reach, time first."""
    if not len(start) or times.max() <= first:
        return np.tile(start, (len(times), 1))
    ends, _, pieces = zip(*_take_steps(rates, first, start, times.max()), strict=True)
    return _join_pieces([first, *ends], list(pieces))(times).T


def _join_pieces(times: list[float], pieces: list[_Piece]) -> _Piece:
    solution = OdeSolution(times, pieces)
    return lambda at: solution(np.clip(at, times[0], times[-1]))


def _take_steps(
    rates: Field, first: float, start: np.ndarray, last: float
) -> Iterator[tuple[float, np.ndarray, _Piece]]:
    """The integrator's steps, but for two things that would keep them short for ever.

    A tolerance that suited a faint start is below rounding once that unknown has risen and fallen,
    so it is raised. And a motion that has become uniform is carried on in a straight line.
    """
    peak = np.abs(start)
    scale = np.where(start == 0, 1, np.minimum(peak, 1))
    while first < last:
        origin, floor = first, 1e-14 * scale
        ode = Ode(
            partial(_evaluate_shifted_rates, rates, origin), start, rtol=TOLERANCE, atol=floor
        )
        times, states = [origin], [start]
        for step in take_steps(ode, last - origin):
            if (time := origin + step.end) == times[-1]:
                continue
            yield time, step.y, partial(_evaluate_shifted_piece, step.interpolant(), origin)
            times.append(time)
            states.append(step.y)
            peak = np.maximum(peak, np.abs(step.y))
            if len(times) % _LOOK or time >= last:
                continue
            if np.any((np.minimum(peak, 1) > 1e3 * scale) & (np.abs(step.y) < 1e-3 * peak)):
                first, start, scale = time, step.y, np.maximum(scale, np.minimum(peak, 1))
                break
            noise = 1e3 * (floor + TOLERANCE * np.abs(step.y))
            if _is_held_back(rates, times, states, noise):
                change = states[-1] - states[-40]
                speed = np.where(np.abs(change) > noise, change, 0) / (time - times[-40])
                line = partial(_extrapolate_linearly, time, step.y, speed)
                yield last, line(last), line
                return
        else:
            return


def _evaluate_shifted_rates(
    rates: Field, origin: float, time: float, state: np.ndarray
) -> np.ndarray:
    return rates(origin + time, state)


def _evaluate_shifted_piece(piece: _Piece, origin: float, time: Any) -> np.ndarray:
    return piece(time - origin)


def _extrapolate_linearly(
    first: float, start: np.ndarray, speed: np.ndarray, time: Any
) -> np.ndarray:
    return (start + np.multiply.outer(time - first, speed)).T


def _is_held_back(rates: Field, times: list[float], states: list[np.ndarray], noise: Any) -> bool:
    """With nothing left to resolve, LSODA can fail to notice that its steps could be longer."""
    span = times[-1] - times[-40]
    if span > 2 * (times[-160] - times[-200]):
        return False
    speeds = [rates(t, y) for t, y in zip(times[-40:], states[-40:], strict=True)]
    return bool(np.all(np.ptp(speeds, axis=0) * span <= noise))
