"""Gaussian conditioning that stays consistent when the covariance is singular.

Formulas with several hard steps are 0/0 at a singular covariance. They reach the right limit only
if every conditional moment belongs to one positive definite matrix, so the diagonal gets a jitter
far below rounding and the arithmetic is double-double: a number is a pair (high, low).
"""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

LEAST_JITTER = 1e-23  # relative; it moves an average by about its square root
LEAST_VARIANCE = 1e-150


@compiled
def double_sum(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    """a + b in double-double (Knuth's two-sum)."""
    high = a + b
    part = high - a
    low = (a - (high - part)) + (b - part) + (a_low + b_low)
    return high + low, low - ((high + low) - high)


@compiled
def double_product(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    """a * b in double-double (Dekker's splitting into halves of 26 bits)."""
    a1, b1 = 134217729.0 * a, 134217729.0 * b
    a1, b1 = a1 - (a1 - a), b1 - (b1 - b)
    a2, b2 = a - a1, b - b1
    high = a * b
    return high, ((a1 * b1 - high) + a1 * b2 + a2 * b1) + a2 * b2 + (a * b_low + a_low * b)


@compiled
def condition_on_field(moments: np.ndarray, known: int, k: int, width: float) -> float:
    """Fill the moments of the subset `known` plus field k; returns the variance divided by.

    moments[0 or 1, subset] is the high or low part of the covariance, with the mean as last row.
    """
    n, subset = moments.shape[3], known | (1 << k)
    pivot, pivot_low = double_sum(moments[0, known, k, k], moments[1, known, k, k], width, 0.0)
    for i in range(n + 1):
        c, c_low = moments[0, known, i, k], moments[1, known, i, k]
        gain = c / pivot
        x, x_low = double_product(gain, 0.0, pivot, pivot_low)
        gain_low = ((c - x) + (c_low - x_low)) / pivot
        for j in range(i + 1 if i < n else n):
            if j == k:  # these two vanish exactly for a hard step
                x, x_low = double_product(gain, gain_low, width, 0.0)
            elif i == k:
                x, x_low = double_sum(1.0, 0.0, -gain, -gain_low) if width else (0.0, 0.0)
                x, x_low = double_product(
                    x, x_low, moments[0, known, k, j], moments[1, known, k, j]
                )
            else:
                c, c_low = moments[0, known, j, k], moments[1, known, j, k]
                x, x_low = double_product(gain, gain_low, c, c_low)
                x, x_low = double_sum(moments[0, known, i, j], moments[1, known, i, j], -x, -x_low)
            moments[0, subset, i, j], moments[1, subset, i, j] = x, x_low
            if i < n:
                moments[0, subset, j, i], moments[1, subset, j, i] = x, x_low
    return pivot


@compiled
def repeat_sign(cov: np.ndarray, m: int, i: int, j: int) -> float:
    """+-1 if fields i and j are exact repeats or opposites among the first m, else 0."""
    sign = -1.0 if cov[i, j] * cov[i, i] < 0.0 else 1.0
    for k in range(m):
        if cov[i, k] != sign * cov[j, k]:
            return 0.0
    return sign


@compiled
def conditioned(
    mean: np.ndarray, cov: np.ndarray, widths: np.ndarray, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """(means[S, i], covs[S, i, j]) given z_k + sqrt(widths[k]) xi_k = 0 for k in the bit mask S.

    Only subsets of at most `depth` fields are filled. All is NaN if cov is far from definite.
    """
    n, m = len(mean), len(widths)
    moments = np.empty((2, 1 << m, n + 1, n))
    scale = 0.0
    for i in range(n):
        moments[0, 0, n, i], moments[1, 0, n, i] = mean[i], 0.0
        if i < m and abs(cov[i, i]) > scale:
            scale = abs(cov[i, i])
        for j in range(n):
            moments[0, 0, i, j], moments[1, 0, i, j] = cov[i, j], 0.0
    repair, definite = 0.0, m == 0
    while not definite and repair < 2.0:
        # A repair leaves exact repeats exact. A large one also lifts variances that are near zero.
        lift = scale * repair * (1e8 * repair if repair < 1e-8 else 1.0)
        for i in range(m):
            for j in range(m):
                jitter = LEAST_JITTER * abs(cov[i, i]) + LEAST_VARIANCE if i == j else 0.0
                shift = repair * abs(cov[i, i]) + lift
                shift *= repeat_sign(cov, m, i, j) if repair > 0.0 else 0.0
                x, x_low = double_sum(cov[i, j], 0.0, shift, jitter)
                moments[0, 0, i, j], moments[1, 0, i, j] = x, x_low
        definite = True
        for k in range(m):
            pivot = condition_on_field(moments, (1 << k) - 1, k, widths[k])
            if not pivot > 0.25 * LEAST_JITTER * abs(cov[k, k]):
                definite = False
                break
        repair = 10.0 * repair if repair > 0.0 else 1e-17
    for k in range(m):
        for known in range((1 << k) - 1):  # the test above has filled known = 2^k - 1
            size = 1
            for i in range(k):
                size += (known >> i) & 1
            if size <= depth:
                condition_on_field(moments, known, k, widths[k])
    if not definite:
        moments.fill(math.nan)
    return moments[0, :, n], moments[0, :, :n]
