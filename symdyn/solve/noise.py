"""The diffusion matrix D at a given state, from its formula or from a fixed set of inputs."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from symdyn.model.evaluate import evaluate
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.geometry import factor_gram_matrix
from symdyn.theory.code.diffusion import load_diffusion

SAMPLES = 8192


@lru_cache(maxsize=4)
def _place_normals(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Quasi-random points with weights that make them standard normal.

    They are drawn too wide, because the tails carry much of a high moment such as g gᵀ.
    """
    from scipy.stats import qmc  # slow to import

    width = 1 + 1.4 / np.sqrt(count)
    uniform = qmc.Sobol(count, seed=0).random(SAMPLES) + 2.0**-31  # a point may be exactly 0
    points = np.sqrt(width) * ndtri(uniform)
    weights = np.exp((1 / width - 1) / 2 * ((points**2).sum(axis=1) - count))
    return points, weights / weights.sum()


class Noise:
    """``noise(t, y)`` is D."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.geometry, self.dynamics = dynamics.geometry, dynamics
        self.code = load_diffusion(self.geometry.problem)
        self.exact = self.code.exact

    def __call__(self, t: float, y: np.ndarray) -> np.ndarray:
        t, y = float(t), np.ascontiguousarray(y)
        if not self.exact:
            return self._sample(t, y)
        matrix, upper = np.empty((len(y), len(y))), np.triu_indices(len(y))
        matrix[upper] = matrix.T[upper] = self.code.function(t, y, self.dynamics.p)
        return matrix

    def _sample(self, t: float, y: np.ndarray) -> np.ndarray:
        instance, gram = self.dynamics.instance, self.geometry.gram(y)
        normals, weights = _place_normals(len(gram) + 1)
        root = factor_gram_matrix(gram)
        # A mean is linear in the vectors, so on their rows of overlaps it gives the fields' means.
        numbers = instance.numbers | {"t": t}
        numbers |= {name: gram[units] for name, units in self.geometry.units.items()}
        first, second = np.zeros(len(y)), np.zeros((len(y), len(y)))
        inputs = self.geometry.problem.inputs
        for position, cluster in enumerate(inputs.clusters):
            weight, mean, variance = (
                evaluate(formula, numbers, f"clusters.{cluster.name}")
                for formula in (cluster.weight, cluster.mean, inputs.coordinate_variance(cluster))
            )
            if weight > 0:
                mixing = np.eye(len(gram) + 1)
                mixing[:-1, :-1] = np.sqrt(variance) * root.T
                fields = normals @ mixing
                fields[:, :-1] += mean
                g = self.code.function(t, y, self.dynamics.p, position, fields)
                first += weight * weights @ g
                g *= np.sqrt(weight * weights)[:, None]
                second += g.T @ g
        return second - np.outer(first, first)
