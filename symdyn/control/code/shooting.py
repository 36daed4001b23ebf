"""Runge-Kutta steps under a protocol, and the exact derivatives of those steps.

Step m runs from ``nodes[m]`` to ``nodes[m + 1]``, with the parameters ``rows[pieces[m]]``. The
first names here stand for the model's own. The method is Cash and Karp's, of order 5. None of its
weights is negative, so an optimiser cannot make a positive running cost add up to less than zero.
"""

import numpy as np

from symdyn.codegen.runtime.core import compiled

SIZE = 1
HAS_RUNNING = True
STAGES = 6
INSIDE = 1e-12  # of a step: a schedule has the value that it has within the step
DIVERGED = 1e50
TIMES = np.array([0, 1 / 5, 3 / 10, 3 / 5, 1, 7 / 8])
# The weights of the stages: in each stage's state, in the step, and in a step of order 4.
WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
        [37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771],
        [2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4],
    ]
)


def rates(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def rates_by_state(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def rates_by_parameters(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def running(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def running_by_state(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


def running_by_parameters(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    raise NotImplementedError


@compiled
def shoot_forwards(
    nodes: np.ndarray,
    pieces: np.ndarray,
    rows: np.ndarray,
    states: np.ndarray,
    stages: np.ndarray,
    errors: np.ndarray,
) -> int:
    """Fill in ``states`` from its first row, with the running cost's integral as a last column.

    ``stages`` gets the state at each stage, and ``errors`` those of each step. Returns how many
    steps were taken before the state left the range of numbers.
    """
    slopes, z = np.zeros((STAGES, SIZE + 1)), np.zeros(SIZE)
    for m in range(len(pieces)):
        h, p = nodes[m + 1] - nodes[m], rows[pieces[m]]
        for s in range(STAGES):
            for i in range(SIZE):
                total = 0.0
                for j in range(s):
                    total += WEIGHTS[s, j] * slopes[j, i]
                z[i] = stages[m, s, i] = states[m, i] + h * total
            t = nodes[m] + h * (INSIDE + (1 - 2 * INSIDE) * TIMES[s])
            found = rates(t, z, p)
            for i in range(SIZE):
                slopes[s, i] = found[i]
            if HAS_RUNNING:
                slopes[s, SIZE] = running(t, z, p)[0]
        for i in range(SIZE + 1):
            total = error = 0.0
            for j in range(STAGES):
                total += WEIGHTS[STAGES, j] * slopes[j, i]
                error += (WEIGHTS[STAGES, j] - WEIGHTS[STAGES + 1, j]) * slopes[j, i]
            states[m + 1, i], errors[m, i] = states[m, i] + h * total, h * error
            if not abs(states[m + 1, i]) < DIVERGED:
                return m
    return len(pieces)


@compiled
def shoot_backwards(
    nodes: np.ndarray,
    pieces: np.ndarray,
    rows: np.ndarray,
    stages: np.ndarray,
    columns: np.ndarray,
    places: np.ndarray,
    costates: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Carry the ``costates`` of several results back to the start, and sum up their ``gradients``.

    A costate begins as its result's derivative by the state at the node in ``places``, which fall.
    Its last entry is the weight of the running cost. A gradient has a row for each piece, with the
    derivatives by those ``columns`` of the parameters.
    """
    pulls, weights = np.zeros((len(places), STAGES, SIZE)), np.zeros(SIZE)
    by_state, by_parameters = np.zeros((1, SIZE)), np.zeros((1, rows.shape[1]))
    active = 0
    for m in range(len(pieces) - 1, -1, -1):
        while active < len(places) and places[active] > m:
            active += 1
        h, p = nodes[m + 1] - nodes[m], rows[pieces[m]]
        for s in range(STAGES - 1, -1, -1):
            t, z = nodes[m] + h * (INSIDE + (1 - 2 * INSIDE) * TIMES[s]), stages[m, s]
            jacobian, forcing = rates_by_state(t, z, p), rates_by_parameters(t, z, p)
            if HAS_RUNNING:
                by_state, by_parameters = running_by_state(t, z, p), running_by_parameters(t, z, p)
            for c in range(active):
                for i in range(SIZE):
                    total = WEIGHTS[STAGES, s] * costates[c, i]
                    for j in range(s + 1, STAGES):
                        total += WEIGHTS[j, s] * pulls[c, j, i]
                    weights[i] = h * total
                share = h * WEIGHTS[STAGES, s] * costates[c, SIZE]
                for k in range(SIZE):
                    pulls[c, s, k] = share * by_state[0, k]
                for i in range(SIZE):
                    for k in range(SIZE):
                        pulls[c, s, k] += weights[i] * jacobian[i, k]
                for k in range(len(columns)):
                    total = share * by_parameters[0, columns[k]]
                    for i in range(SIZE):
                        total += weights[i] * forcing[i, columns[k]]
                    gradients[c, pieces[m], k] += total
        for c in range(active):
            for s in range(STAGES):
                for i in range(SIZE):
                    costates[c, i] += pulls[c, s, i]
