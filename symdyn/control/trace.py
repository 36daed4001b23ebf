"""A protocol's run by the adaptive integrator, which shares no step with the search."""

import bisect
from typing import NamedTuple

import numpy as np

from symdyn.control.functions import ControlFunctions
from symdyn.model.schedule import find_breaks
from symdyn.solve.integrate import take_steps
from symdyn.solve.ode import Field, Ode
from symdyn.theory.code.loading import Compiled

_POINTS, _WEIGHTS = (np.array(np.polynomial.legendre.leggauss(5)) + np.array([[1], [0]])) / 2


class Trace(NamedTuple):
    """The run at many ``times``, with the vector p of each in ``rows``.

    They are the Gauss points and both ends of every step, and ``weights`` integrate over them.
    """

    times: np.ndarray
    states: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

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
    shares, times, states, pieces, weights = np.r_[0, _POINTS, 1], [], [], [], []
    for step in take_steps(ode, edges[-1]):
        times.append(step.start + (step.end - step.start) * shares)
        states.append(step.interpolant()(times[-1]).T)
        pieces.append(bisect.bisect(inner, (step.start + step.end) / 2))
        weights.append((step.end - step.start) * np.r_[0, _WEIGHTS, 0])
    states[0][0] = functions.start
    joined = np.concatenate(times), np.ascontiguousarray(np.vstack(states))
    return Trace(*joined, rows[np.repeat(pieces, len(shares))], np.concatenate(weights))
