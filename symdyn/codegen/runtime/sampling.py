"""Moments over a fixed rule, whose rows hold a weight and then standard normal variables."""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

CHUNK = 256  # points whose values stay in the processor's cache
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
def factor_covariance(cov: np.ndarray, fixed: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that takes a row of variables to the fields, and one that takes a column back.

    The first ``fixed`` fields depend on the first variables alone. So a teacher's kink stays where
    it is among the points, however the students move.
    """
    n = len(cov)
    lengths, left = np.empty(n), cov.copy()
    for i in range(n):
        lengths[i] = math.sqrt(abs(cov[i, i]))
    factor, inverse = np.zeros((n, n)), np.zeros((n, n))
    for first, last in ((0, fixed), (fixed, n)):
        root, back = take_root(left[first:last, first:last].copy(), lengths[first:last])
        for k in range(first, last):
            for i in range(first, last):
                factor[k, i], inverse[k, i] = (
                    root[i - first, k - first],
                    back[k - first, i - first],
                )
                for j in range(last, n):
                    factor[k, j] += back[k - first, i - first] * cov[i, j]
                for j in range(first):
                    for m in range(first):
                        inverse[k, j] -= inverse[k, i] * factor[m, i] * inverse[m, j]
            for i in range(last, n):
                for j in range(last, n):
                    left[i, j] -= factor[k, i] * factor[k, j]
    return factor, inverse


@compiled
def place_fields(
    rule: np.ndarray, factor: np.ndarray, inverse: np.ndarray, turn: int, fields: np.ndarray
) -> np.ndarray:
    """Write the fields, of mean 0, at each point. Returns the inverse that goes with them.

    Each ``turn`` mirrors other axes, so that the errors in different clusters do not add up.
    """
    n, word = len(factor), 12345 + 7919 * turn
    mirrored, back = np.zeros((rule.shape[1], n)), np.empty((n, n))
    for k in range(n):
        word = word * word % 1000003 + k
        sign = -1.0 if word & 16 else 1.0
        for i in range(n):
            mirrored[1 + k, i], back[k, i] = sign * factor[k, i], sign * inverse[k, i]
    if len(rule) > 0 and n > 0:
        np.dot(rule, mirrored, fields)
    return back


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
    weighted, along = np.empty((CHUNK, paired + 1)), np.zeros((paired, fields))
    for first in range(0, len(rule), CHUNK):
        points, own = rule[first : first + CHUNK], values[first : first + CHUNK]
        for point in range(len(points)):
            weight = weighted[point, paired] = chance * points[point, 0]
            for k in range(paired):
                weighted[point, k] = weight * own[point, k]
        left = weighted[: len(points)].T
        second, with_variables = np.dot(left, own), np.dot(left, points)
        for j in range(len(means)):
            means[j] += second[paired, j]
        for k in range(paired):
            for j in range(len(means)):
                products[k, j] += second[k, j]
            for i in range(fields):
                along[k, i] += with_variables[k, 1 + i]
    for k in range(paired):
        for i in range(fields):
            for j in range(fields):
                slopes[k, j] += along[k, i] * inverse[i, j]
