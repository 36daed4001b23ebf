"""A stiff integrator for a state that has more digits than a float.

Late in training the state changes only in its far digits. A step's increments are floats, found
by Radau collocation with errors relative to themselves, and only the sums carry all digits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

Field = Callable[[float, np.ndarray], np.ndarray]
"""The rates by s. The state and the rates are arrays of mpmath's numbers."""

STAGES = 6
_SMOOTHNESS = 6e-6  # the share of an increment that its highest Chebyshev term may have
_CONVERGED = 1e-10
_SHORT = 1e-3  # in a shorter step, such as one across a kink, errors count as in one of this length

NODES = (np.sort(legendre.legroots([0] * (STAGES - 1) + [-1, 1])) + 1) / 2
_POWERS = NODES[:, None] ** np.arange(1, STAGES + 1)
_SLOPES = np.linalg.solve(_POWERS.T, (_POWERS * np.arange(1, STAGES + 1) / NODES[:, None]).T).T
_HIGHEST = np.linalg.inv(_POWERS)[-1] / 2 ** (2 * STAGES - 1)


class CollocationStep(NamedTuple):
    """``roughness`` is at most 1 if the step is accurate. Each stage has its ``jacobians``."""

    change: np.ndarray
    rates: np.ndarray
    roughness: float
    jacobians: np.ndarray


def predict_increments(rates: np.ndarray, growths: np.ndarray, length: float) -> np.ndarray:
    """Those at each stage, if each rate goes on growing or decaying exponentially."""
    exponents = np.clip(NODES[:, None] * length * growths, -30, 30)
    with np.errstate(invalid="ignore"):
        shapes = np.where(exponents == 0, 1.0, np.expm1(exponents) / exponents)
    return NODES[:, None] * length * rates * shapes


def take_step(
    field: Field,
    start: tuple[float, np.ndarray],
    length: float,
    guess: np.ndarray,
    floors: np.ndarray,
    nudge: float,
    jacobians: np.ndarray | None = None,
) -> CollocationStep | None:
    """None if Newton's method fails. ``nudge`` is the relative step of its differences."""
    (s, y), increments, last = start, guess.copy(), np.inf
    times = s + length * NODES * (1 - 1e-13)  # a step that ends on a jump stays before it
    size, refreshed = len(y), 0
    for _ in range(12):
        values = [field(time, y + z) for time, z in zip(times, increments, strict=True)]
        scales = np.abs(increments).max(axis=0) + floors / _CONVERGED
        if jacobians is None:
            steps = nudge * np.abs(increments).max(axis=0) + 100 * floors
            stages = zip(times, y + increments, values, strict=True)
            jacobians = np.array([_take_differences(field, *each, steps) for each in stages])
            refreshed, last = refreshed + 1, np.inf
        matrix = np.kron(_SLOPES / length, np.eye(size))
        for k, jacobian in enumerate(jacobians):
            matrix[k * size : (k + 1) * size, k * size : (k + 1) * size] -= jacobian
        matrix *= np.tile(scales, STAGES)
        residuals = (np.array(values, float) - _SLOPES @ increments / length).ravel()
        norms = np.abs(matrix).max(axis=1)
        correction = np.linalg.solve(matrix / norms[:, None], residuals / norms)
        increments += correction.reshape(STAGES, size) * scales
        moved = np.abs(correction).max()
        if moved < _CONVERGED or moved**2 < _CONVERGED * last / 10 < np.inf:
            allowed = np.abs(increments).max(axis=0) * max(1, _SHORT / length) * _SMOOTHNESS
            roughness = (np.abs(_HIGHEST @ increments) / (allowed + 10 * floors)).max()
            rates = _SLOPES[-1] @ increments / length
            return CollocationStep(increments[-1], rates, float(roughness), jacobians)
        if not np.isfinite(moved) or (moved > 0.1 * last and refreshed == 3):
            return None
        jacobians, last = None if moved > 0.1 * last else jacobians, moved
    return None


def _take_differences(
    field: Field, time: float, y: np.ndarray, value: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    columns = (field(time, y + step) - value for step in np.diag(steps))
    return np.array(list(columns), float).T / steps
