"""The diffusion matrix D at a given state, from its formula or from a fixed set of inputs."""

import math
from functools import lru_cache

import numpy as np
import sympy as sp
from scipy.special import ndtri

from symdyn.model.declaration import NOISE
from symdyn.model.inputs import Cluster
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.geometry import factor_gram_matrix
from symdyn.theory.code.diffusion import load_diffusion
from symdyn.theory.named_step import find_gain_of_sign

SAMPLES = 8192


@lru_cache(maxsize=4)
def _place_normals(count: int, linear: int) -> tuple[np.ndarray, np.ndarray]:
    """Quasi-random points with weights that make them standard normal.

    The first ``count`` are drawn too wide, because the tails carry much of a high moment such as
    g gᵀ. In the other variables g is ``linear``.
    """
    from scipy.stats import qmc  # slow to import

    width = 1 + 1.4 / np.sqrt(count)
    uniform = (
        qmc.Sobol(count + linear, seed=0).random(SAMPLES) + 2.0**-31
    )  # a point may be exactly 0
    points = ndtri(uniform)
    points[:, :count] *= np.sqrt(width)
    weights = np.exp((1 / width - 1) / 2 * ((points[:, :count] ** 2).sum(axis=1) - count))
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
        instance, problem = self.dynamics.instance, self.geometry.problem
        grams = self.geometry.grams(y)
        roots = np.array([factor_gram_matrix(gram) for gram in grams])
        first, second = np.zeros(len(y)), np.zeros((len(y), len(y)))
        for position, cluster in enumerate(problem.inputs.clusters):
            if (weight := instance.value(cluster.weight, t=t)) > 0:
                fields, weights = self._draw_fields(t, cluster, grams, roots)
                g = self.code.function(t, y, self.dynamics.p, position, fields)
                first += weight * weights @ g
                g *= np.sqrt(weight * weights)[:, None]
                second += g.T @ g
        return (second - np.outer(first, first)) / instance.value(problem.step.batch)

    def _draw_fields(
        self, t: float, cluster: Cluster, grams: np.ndarray, roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that the generated ``increments`` take, and their weights."""
        instance, problem = self.dynamics.instance, self.geometry.problem
        blocks, units = grams.shape[:2]
        widths = [math.prod(instance.shape(variable)) for variable in problem.inputs.randoms]
        is_sign, leading = problem.step.optimizer == "sign", units + 1 + sum(widths)
        normals, weights = _place_normals(leading, (blocks - 1 + blocks * is_sign) * units)
        whole, noise, *drawn, rest = np.split(normals, np.cumsum([units, 1, *widths]), axis=1)
        randoms = {
            variable.name: variable.draw(x, instance.numbers | {"t": t})
            for variable, x in zip(problem.inputs.randoms, drawn, strict=True)
        }
        deviations = np.sqrt(instance.evaluate_by_block(cluster.variance, t=t))
        factors = deviations[:, None, None] * roots
        own = np.hstack([whole, rest[:, : (blocks - 1) * units]])
        if blocks > 1:  # the first variables, which are the most even, go to the whole fields
            own = own @ np.linalg.qr(np.vstack(factors.mT), mode="complete")[0].T
        parts = own.reshape(-1, blocks, units).swapaxes(0, 1) @ factors.mT
        # A mean is linear in the vectors, so on their rows of overlaps it gives the fields' means.
        known = {"t": t, NOISE.name: noise[:, :, None]}
        for variable in problem.inputs.randoms:
            rows = randoms[variable.name].T[..., None, None]
            known[variable.name] = rows if variable.shape else rows[0]
        known |= {name: grams.swapaxes(0, 1)[x] for name, x in self.geometry.units.items()}
        parts = parts.swapaxes(0, 1) + instance.value(cluster.mean, **known)
        columns = [parts.sum(axis=1), *randoms.values(), noise]
        if is_sign:  # what the signs of the coordinates have besides their regression on them
            extra = rest[:, (blocks - 1) * units :].reshape(-1, blocks, units).swapaxes(0, 1)
            slope = find_gain_of_sign()
            excess = float(sp.sqrt(sp.cancel(slope.length / slope.along) ** 2 - 1))
            parts = parts + excess * (extra @ factors.mT).swapaxes(0, 1)
        if is_sign or problem.inputs.blocks:
            spans = self.geometry.units.values()
            columns += [parts[:, :, span].reshape(len(parts), -1) for span in spans]
        return np.hstack(columns), weights
