"""Weighted particles for a law on the line: the nodes and weights of its Gauss quadrature."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.linalg on first use
import sympy as sp

from symdyn.core.arguments import check_whole_number
from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.gaussian.hermite.expansion import read_function
from symdyn.gaussian.hermite.panels import find_kinks, make_sampler, place_gauss_rule, refine_panels
from symdyn.model.axes import name_of
from symdyn.networks.structure import Network

COUNT = 64
MAX_PARTICLES = 1024
_REACH = 1e4
_NAMED = {
    "uniform": "step(z - ({0})) * step(({1}) - z)",
    "normal": "exp(-(z - ({0}))**2 / (2 * ({1})**2))",
}


class Particles(NamedTuple):
    """Weighted points that stand for a law."""

    points: np.ndarray
    weights: np.ndarray


def particles(law: Any, count: int = COUNT) -> Particles:
    """Stand for a law by weighted points that have its first 2 ``count`` - 1 moments.

    Parameters
    ----------
    law : str
        ``"uniform(low, high)"``, ``"normal(mean, deviation)"``, or a formula in z that is
        proportional to the density.
    count : int
        The number of points.

    Returns
    -------
    Particles
        The points and their weights.

    Examples
    --------
    >>> points, weights = symdyn.single_index.particles("normal(0, 1)", 2)
    >>> points.round(6), weights.round(6)
    (array([-1.,  1.]), array([0.5, 0.5]))
    """
    count = check_whole_number(count, "the number of particles", 1, MAX_PARTICLES)
    if named := isinstance(law, str) and re.fullmatch(r"\s*(uniform|normal)\((.*),(.*)\)\s*", law):
        law = _NAMED[named[1]].format(named[2], named[3])
    nodes, weights = _discretise_law(read_function(law), count)
    # Lanczos on multiplication by z gives the matrix whose eigenvalues are the nodes.
    basis, diagonal, beside = np.zeros((count + 1, len(nodes))), np.zeros(count), np.zeros(count)
    basis[0] = np.sqrt(weights / weights.sum())
    for k in range(count):
        vector = nodes * basis[k]
        diagonal[k] = vector @ basis[k]
        for _ in range(2):
            vector -= (basis[: k + 1] @ vector) @ basis[: k + 1]
        beside[k] = np.linalg.norm(vector)
        basis[k + 1] = vector / beside[k]
    points, vectors = scipy.linalg.eigh_tridiagonal(diagonal, beside[:-1])
    return Particles(points, vectors[0] ** 2)


def make_settings(network: Network, cloud: Particles) -> dict[str, np.ndarray]:
    """The parameters that hold the start of the readout and the weights, set to ``cloud``."""
    problem = network.problem
    starts = [v.start for v in problem.variables if network.weight.has(v.symbol) and v.shape]
    names = [name_of(each) for each in (*starts, problem.particle_weight) if each]
    if len(names) != 2 or not set(names) <= problem.parameters.keys():
        raise UnsupportedError(
            "a law needs a mean-field model in which reduction.mass, and the start of the one "
            "readout, are each the name of a parameter"
        )
    return dict(zip(names, cloud, strict=True))


def _discretise_law(density: sp.Expr, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A fine quadrature of the law, over all of it that is not negligible."""
    refusal, sample = f"{quote(density)} is no density", make_sampler(density)
    half = np.geomspace(1e-9, _REACH, 60_000)
    grid = np.r_[-half[::-1], half]
    values = np.nan_to_num(sample(grid), nan=0.0)  # as where a step multiplies a root
    if values.min() < 0 or not values.any():
        raise ArgumentError(f"{refusal}: it is negative somewhere, or zero everywhere")
    alive = np.flatnonzero(values > 1e-100 * values.max())
    if alive[0] == 0 or alive[-1] == len(grid) - 1:
        raise ArgumentError(
            f"{refusal} that particles can stand for: it must all but vanish beyond |z| = "
            f"{_REACH:g}; cut heavy tails off with step(...)"
        )
    low, high = grid[alive[0] - 1], grid[alive[-1] + 1]
    corners = np.union1d([low, high], list(find_kinks(density, low, high)))
    spread = (1 - np.cos(np.linspace(0, np.pi, count // 2 + 40))) / 2
    edges = np.unique([a + (b - a) * spread for a, b in pairwise(corners)])

    def amplitude(z: np.ndarray) -> np.ndarray:
        return np.sqrt(np.nan_to_num(sample(z), nan=0.0, posinf=0.0))

    nodes, weights = (
        part.ravel() for part in place_gauss_rule(*refine_panels(amplitude, edges, refusal))
    )
    return nodes, weights * amplitude(nodes) ** 2
