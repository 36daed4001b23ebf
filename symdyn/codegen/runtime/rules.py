"""The fixed rules of points for sampled averages. They are made once, in plain Python."""

import math
from typing import Any

import numpy as np

USUAL_POINTS, LEAST_POINTS = 2**15, 2**12  # over all clusters and outcomes, and for one of them
MOST_GRID_AXES = 4
GRID_RADIUS = 6.3  # beyond which a normal variable has a weight under 1e-8


def make_grid_rule(axes: int, points: int, variant: int) -> np.ndarray:
    """The trapezoid rule in a ball. For a smooth function its error falls exponentially."""
    volume = (math.sqrt(math.pi) * GRID_RADIUS) ** axes / math.gamma(axes / 2 + 1)
    step = (volume / points) ** (1 / axes)
    half = int(GRID_RADIUS / step) + 1
    line = step * (np.arange(-half, half + 1 - variant % 2) + variant % 2 / 2)
    nodes = np.stack(np.meshgrid(*[line] * axes), axis=-1).reshape(-1, axes)
    nodes = nodes[(nodes**2).sum(axis=1) < GRID_RADIUS**2]
    return np.column_stack([np.exp(-(nodes**2).sum(axis=1) / 2), nodes])


def make_sobol_rule(fixed: int, others: int, points: int, variant: int) -> np.ndarray:
    """Scrambled Sobol' points, each with its mirror image in all but the fixed fields."""
    from scipy import special, stats

    uniform = stats.qmc.Sobol(fixed + others, seed=variant).random(points // 2) + 2.0**-31
    nodes = np.tile(special.ndtri(uniform), (2, 1))
    nodes[points // 2 :, fixed if others else 0 :] *= -1
    return np.column_stack([np.ones(points), nodes])


def make_rule(fixed: int, others: int, points: int, is_smooth: bool, variant: int) -> np.ndarray:
    """A row for each point: its weight, then its variables, of exact mean and covariance."""
    if not points:
        return np.zeros((0, 1 + fixed + others))
    if not fixed + others:
        return np.ones((1, 1))
    if is_smooth and fixed + others <= MOST_GRID_AXES:
        rule = make_grid_rule(fixed + others, points, variant)
    else:
        rule = make_sobol_rule(fixed, others, points, variant)
    weights = rule[:, 0] / rule[:, 0].sum()
    nodes = rule[:, 1:] - weights @ rule[:, 1:]
    nodes = np.linalg.solve(np.linalg.cholesky(nodes.T * weights @ nodes), nodes.T).T
    return np.column_stack([weights, nodes])


def count_points(group: str, strata: float, is_smooth: bool) -> int:
    """The usual size of a rule. Observables are wanted seldom, and so can have more."""
    points = max(USUAL_POINTS >> math.ceil(math.log2(strata)), LEAST_POINTS)
    return 4 * points if group == "observables" and not is_smooth else points


def append_rules(p: np.ndarray, count_sampled: Any, sampled: dict[str, Any]) -> np.ndarray:
    """``p`` with the usual rule for each sampled function."""
    counts = count_sampled(p).reshape(-1, 3)
    for (group, (is_smooth, _)), (fixed, others, strata) in zip(
        sampled.items(), counts, strict=True
    ):
        points = count_points(group, strata, is_smooth)
        rule = make_rule(int(fixed), int(others), points, is_smooth, 0)
        p = np.concatenate([p, rule.shape, rule.ravel()])
    return p
