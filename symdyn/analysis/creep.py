"""An end that is neared as a power of time, and that the equations cannot confirm.

Such a path runs into rounding before it arrives, and then looks as if it were at rest. Its limit is
read off the decades before that, by Aitken's extrapolation.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symdyn.analysis.landscape import make_generic_direction
from symdyn.analysis.points import FixedPoint
from symdyn.analysis.trajectory import Trajectory

_FACTOR = 3.0  # between the times that are compared
_SAMPLES = 40
_STEADY = 0.05  # the change in an exponent, over two such factors, that a power law allows
_RESOLVED = 30  # the least change that is trusted, in units of its own error


class _PowerLaw(NamedTuple):
    exponent: float
    limit: float
    error: float
    last: int
    """The position of the last value that shows it."""


@dataclass(frozen=True)
class Creep:
    """``end`` has the limits of whatever creeps."""

    end: FixedPoint
    note: str


def find_creep(path: Trajectory, end: FixedPoint) -> Creep | None:
    """None if nothing creeps, or if ``end`` is a zero of the rates that has the same limits."""
    if math.isinf(path.steady) or (end.eigenvalues is not None and end.eigenvalues.real.all()):
        return None
    dynamics, here = path.dynamics, path.landscape()
    times = path.times[-1] / _FACTOR ** np.arange(_SAMPLES)[::-1]
    times = times[times > 2 * path.steady]
    if len(times) < 6:
        return None
    states = np.array([path.state(t) for t in times])
    nudge = path.accuracy * here.size(states[-1]) * make_generic_direction(states.shape[1])
    readings, *shaken = (
        np.hstack(
            [dynamics.read_entries(times, each), list(map(dynamics.observables, times, each))]
        )
        for each in (states, states + nudge, states - nudge)
    )
    errors = np.maximum.accumulate(np.nan_to_num(np.abs(shaken - readings)).max(axis=0))
    entries, size = dynamics.entries, len(dynamics.entries)
    names = [*(name for name, _ in entries), *dynamics.observable_names]
    reached = (np.asarray(end.state[name])[index] for name, index in entries)
    limits = np.array([*reached, *end.observables.values()])
    fits = map(_fit_power_law, readings.T, errors.T)
    if not (laws := {k: law for k, law in enumerate(fits) if law}):
        return None
    missed = [k for k, law in laws.items() if abs(limits[k] - law.limit) > 3 * law.error]
    if dynamics.interior:  # on the edge of the possible overlaps, later changes are rounding
        limits, missed = readings[max(law.last for law in laws.values())], list(laws)
    if end.eigenvalues is not None and not missed:
        return None
    limits[missed] = [laws[k].limit for k in missed]
    slowest = min(laws, key=lambda k: laws[k].exponent)
    note = (
        f"Training never comes to rest: {names[slowest]} nears {limits[slowest]:.6g} like "
        f"t^-{laws[slowest].exponent:.2f}. The end is extrapolated from that."
    )
    observables = dict(zip(end.observables, limits[size:].tolist(), strict=True))
    end = replace(end, state=_label_entries(end, entries, limits), observables=observables)
    return Creep(replace(end, stability="stable", eigenvalues=None, timescales=[]), note)


def _label_entries(
    end: FixedPoint, entries: list[tuple[str, tuple[int, ...]]], values: np.ndarray
) -> dict[str, Any]:
    """The state in the shapes of ``end``'s. Of a symmetric matrix, ``entries`` has one half."""
    state = {name: np.full(np.shape(x), np.nan) for name, x in end.state.items()}
    for (name, index), value in zip(entries, values, strict=False):
        state[name][index] = value
    filled = {
        name: np.where(np.isnan(x), x.T, x) if np.isnan(x).any() else x for name, x in state.items()
    }
    return {name: x if x.ndim else float(x) for name, x in filled.items()}


def _fit_power_law(values: np.ndarray, errors: np.ndarray) -> _PowerLaw | None:
    """From the last five values whose changes stand out of their errors."""
    changes = np.diff(values)
    resolved = np.flatnonzero(np.abs(changes) > _RESOLVED * errors[1:])
    if not len(resolved) or (last := resolved[-1]) < 3:
        return None
    changes, values = changes[last - 3 : last + 1], values[last - 1 : last + 2]
    with np.errstate(all="ignore"):
        ratios = changes[1:] / changes[:-1]
        exponents = -np.log(ratios) / math.log(_FACTOR)
    if not (exponents.min() > 0.02 and np.ptp(exponents) < _STEADY * exponents.max()):
        return None
    limits = values + changes[1:] * ratios / (1 - ratios)
    error = abs(limits[-1] - limits[-2]) + errors[last + 1] / (1 - ratios[-1]) ** 2
    limit = limits[-1] if abs(limits[-1]) > 3 * error else 0.0
    return _PowerLaw(float(exponents[-1]), float(limit), float(error) if limit else 0.0, last + 1)
