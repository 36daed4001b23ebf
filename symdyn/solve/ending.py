"""How a solution ends: at rest, as a power of time, exponentially, in a blow-up, or not at all."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

Ending = Literal["rest", "power", "drift", "exponential", "blow-up", "stall", "oscillation"]
"""A path that ``drift``s reached its horizon with no sign of rest or of growth. One that
``stall``s met a singularity while still finite."""


class SampledPath(NamedTuple):
    """``states`` at ``times`` resolve the path, and ``state_at`` gives it in between.

    ``stopped`` is why it was left before its horizon: it became too ``large``, the solver got
    ``stuck``, or it ran out of ``steps``.
    """

    times: np.ndarray
    states: np.ndarray
    state_at: Callable[[Any], np.ndarray]
    stopped: Literal["large", "stuck", "steps"] | None


def classify_ending(
    path: SampledPath, has_converged: Callable[[], bool] | None = None, timescale: float = 0.0
) -> Ending:
    """Tell how ``path`` ends, whose first changes take about ``timescale``.

    Samples alone cannot show rest, so ``has_converged`` must confirm it from the equations.
    """
    if path.stopped in ("large", "stuck"):
        return _classify_escape(path)
    if has_converged and has_converged() and not keeps_swelling(path.times, path.states):
        return "rest"
    if path.stopped == "steps" and _changes_sign_often(path):
        return "oscillation"
    if path.times[-1] > 1e3 * timescale and _gains_every_decade(path):
        return "power"
    return "drift" if path.stopped is None else "oscillation"


def _measure_size(path: SampledPath, time: float) -> float:
    return np.abs(path.state_at(time)).max()


def _classify_escape(path: SampledPath) -> Ending:
    """Compare the last size with that halfway, and with that just before the end."""
    first, last, size = path.times[0], path.times[-1], np.abs(path.states[-1]).max()
    just_before = _measure_size(path, last - 1e-3 * (last - first))
    if path.stopped == "large" and size < 1e5 * _measure_size(path, (first + last) / 2):
        return "power"
    if path.stopped == "large" and size < 10 * just_before:
        return "oscillation" if _changes_sign_often(path) else "exponential"
    return "blow-up" if size > 3 * just_before else "stall"


def _changes_sign_often(path: SampledPath) -> bool:
    """Whether some part of the state does, and is not by then down to rounding."""
    late = path.states[len(path.states) // 2 :]
    is_alive = np.abs(late).max(axis=0) > 1e-6 * np.abs(path.states).max(axis=0)
    is_alive &= np.abs(late).max(axis=0) > 1e-9 * np.abs(late).max()
    changes = np.count_nonzero(np.diff(path.states > 0, axis=0), axis=0)
    return bool((changes[is_alive] > 8).any())


def _gains_every_decade(path: SampledPath) -> bool:
    """Whether the state gained in each of the last decades at least about as much as before."""
    sizes = [_measure_size(path, path.times[-1] / 10**k) for k in (3, 2, 1, 0)]
    gains = np.diff(sizes)
    steadily = gains[0] > 0 and (gains[1:] > 0.7 * gains[:-1]).all()
    return bool(steadily and sizes[-1] >= 0.999 * np.abs(path.states).max())


def keeps_swelling(times: Any, states: Any) -> bool:
    """Whether the state's size keeps up a power of time to the last.

    Where rates differ widely, such a drift is so slow that every state passes for a fixed point.
    """
    shares = np.array([0.5, 0.95, 1])
    sizes = np.interp(shares * times[-1], times, np.abs(states).max(axis=1))
    if not sizes.all():
        return False
    long, short = np.log(sizes[:2] / sizes[2]) / np.log(shares[:2])
    return bool(long > 0.01 and short > long / 2)
