"""A protocol's run by the adaptive integrator, which shares no step with the search."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import quad_vec

from symdyn.control.functions import ControlFunctions
from symdyn.model.schedule import find_breaks
from symdyn.solve.integrate import take_steps
from symdyn.solve.ode import Field, Ode
from symdyn.theory.code.loading import Compiled

_TIMES_IN_STEP, _TIMES_IN_RUN = 7, 2048
_FIRST_INTERVALS, _MOST_SPLITS = 64, 2000  # of the quadrature of a running cost


class Trace(NamedTuple):
    """The run at many ``times``, with the vector p of each in ``rows``.

    The steps suit the state. A cost or a constraint may change faster, and is followed within them.
    """

    times: np.ndarray
    states: np.ndarray
    rows: np.ndarray
    step_ends: np.ndarray
    find_point: Callable[[float], tuple[np.ndarray, np.ndarray]]
    """The state and p at any time."""

    def integrate(self, function: Compiled) -> float:
        end = self.step_ends[-1]
        marks = np.union1d(self.step_ends, np.linspace(0, end, _FIRST_INTERVALS + 1))[1:-1]

        def integrand(t: float) -> float:
            return function(t, *self.find_point(t))[0]

        limit = len(marks) + _MOST_SPLITS
        return float(quad_vec(integrand, 0, end, epsrel=1e-9, limit=limit, points=marks)[0])

    def evaluate(self, function: Compiled, where: np.ndarray | slice = slice(None)) -> np.ndarray:
        points = zip(self.times[where], self.states[where], self.rows[where], strict=True)
        return np.array([function(t, y, p) for t, y, p in points])


def trace_protocol(functions: ControlFunctions, edges: np.ndarray, protocol: np.ndarray) -> Trace:
    dynamics, rows, inner = functions.dynamics, functions.pack_rows(protocol), edges[1:-1].tolist()

    def follow(function: Compiled) -> Field:
        def call(t: float, y: np.ndarray) -> np.ndarray:
            inside = dynamics.interior(y) if dynamics.interior else np.ascontiguousarray(y)
            return function(float(t), inside, rows[bisect.bisect(inner, t)])

        return call

    own, code = dynamics.ode(edges[-1]), dynamics.code
    ode = Ode(
        follow(code.rhs),
        functions.start,
        follow(code.jacobian) if code.jacobian and code.has_quick_jacobian else None,
        np.union1d(find_breaks(dynamics.instance, edges[-1]), inner),
        own.rtol,
        roughness=own.roughness,
        measure_sizes=own.measure_sizes,
        is_rough=own.is_rough,
    )
    times, states, pieces, ends, interpolants = [], [], [], [], []
    for step in take_steps(ode, edges[-1]):
        count = _TIMES_IN_STEP + math.floor(_TIMES_IN_RUN * (step.end - step.start) / edges[-1])
        ends.append(step.end)
        interpolants.append(step.interpolant())
        times.append(np.linspace(step.start, step.end, count))
        states.append(interpolants[-1](times[-1]).T)
        pieces.append(bisect.bisect(inner, (step.start + step.end) / 2))
    states[0][0] = functions.start

    def find_point(t: float) -> tuple[np.ndarray, np.ndarray]:
        k = bisect.bisect_left(ends, t, hi=len(ends) - 1)
        return np.ascontiguousarray(interpolants[k](np.array([t]))[:, 0]), rows[pieces[k]]

    joined = np.concatenate(times), np.ascontiguousarray(np.vstack(states))
    return Trace(
        *joined, rows[np.repeat(pieces, list(map(len, times)))], np.array(ends), find_point
    )
