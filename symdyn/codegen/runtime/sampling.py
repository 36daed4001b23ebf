"""Moments over a fixed rule, whose rows hold a weight and then standard normal variables."""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

LEAST_EIGENVALUE = 1e-13  # of a matrix of correlations, below which a direction has no slope


@compiled
def take_root(cov: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A factor of cov that is continuous in it, even where it is singular, and its inverse."""
    n = len(cov)
    root, inverse, scaled = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for i in range(n):
        for j in range(n):
            if not math.isfinite(cov[i, j]):
                root[0, 0] = math.nan
                return root, inverse
            if lengths[i] > 0.0 and lengths[j] > 0.0:
                scaled[i, j] = cov[i, j] / lengths[i] / lengths[j]
    if n == 0:
        return root, inverse
    squares, axes = np.linalg.eigh(scaled)
    for k in range(n):
        if squares[k] > LEAST_EIGENVALUE:
            size = math.sqrt(squares[k])
            for i in range(n):
                for j in range(n):
                    root[i, j] += lengths[i] * axes[i, k] * size * axes[j, k]
                    if lengths[j] > 0.0:
                        inverse[i, j] += axes[i, k] / size * axes[j, k] / lengths[j]
    return root, inverse


@compiled
def place_fields(rule: np.ndarray, cov: np.ndarray, fixed: int) -> tuple[np.ndarray, np.ndarray]:
    """Fields of mean 0 at each point, and the matrix that takes them back to its variables.

    The first ``fixed`` fields depend on the first variables alone. So a teacher's kink stays where
    it is among the points, however the students move.
    """
    n = len(cov)
    lengths, left = np.empty(n), cov.copy()
    for i in range(n):
        lengths[i] = math.sqrt(abs(cov[i, i]))
    factor, inverse = np.zeros((rule.shape[1], n)), np.zeros((n, n))  # the factor is transposed
    for first, last in ((0, fixed), (fixed, n)):
        root, back = take_root(left[first:last, first:last].copy(), lengths[first:last])
        for k in range(first, last):
            for i in range(first, last):
                factor[1 + k, i], inverse[k, i] = (
                    root[i - first, k - first],
                    back[k - first, i - first],
                )
                for j in range(last, n):
                    factor[1 + k, j] += back[k - first, i - first] * cov[i, j]
                for j in range(first):
                    for m in range(first):
                        inverse[k, j] -= inverse[k, i] * factor[1 + m, i] * inverse[m, j]
            for i in range(last, n):
                for j in range(last, n):
                    left[i, j] -= factor[1 + k, i] * factor[1 + k, j]
    return np.dot(rule, factor), inverse


@compiled
def add_moments(
    chance: float,
    rule: np.ndarray,
    values: np.ndarray,
    inverse: np.ndarray,
    means: np.ndarray,
    products: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Add ``chance`` times the moments of ``values``, which has a row for each point.

    A slope is read off the covariance with the rule's variables, so that jumps count too.
    """
    paired, fields = slopes.shape
    weighted = np.empty((len(rule), paired))
    for point in range(len(rule)):
        weight = chance * rule[point, 0]
        for k in range(len(means)):
            means[k] += weight * values[point, k]
        for k in range(paired):
            weighted[point, k] = weight * values[point, k]
    if paired == 0 or len(rule) == 0:
        return
    second, along = np.dot(weighted.T, values), np.dot(weighted.T, rule)
    for k in range(paired):
        for j in range(len(means)):
            products[k, j] += second[k, j]
        for i in range(fields):
            for j in range(fields):
                slopes[k, j] += along[k, 1 + i] * inverse[i, j]
