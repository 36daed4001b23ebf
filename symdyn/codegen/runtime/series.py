"""Power series in an overlap, cut off where an error estimate allows."""

import numpy as np

from symdyn.codegen.runtime.core import compiled

SERIES_TOLERANCE = 1e-13


@compiled
def terms_needed(s: np.ndarray, sigma: np.ndarray, phi: np.ndarray, envelope: np.ndarray) -> int:
    """How many degrees leave a remainder that is negligible beside the largest term.

    The term of degree k is about k |sigma_k| (|phi_k| + |sigma_k|) s^k, and ``envelope[k]`` bounds
    that factor from k on. The margin s^2 allows for the lowest degrees having been learnt.
    """
    largest = 0.0
    for value in s:
        largest = max(largest, abs(value))
    allowed = SERIES_TOLERANCE * largest**2 * max(1 - largest, 0.0)
    size, leading = 1.0, 0.0
    for k in range(len(envelope)):
        if k > 2 and envelope[k] * size <= allowed * leading:
            return k
        leading = max(leading, abs(sigma[k]) * (abs(phi[k]) + abs(sigma[k])) * size)
        size *= min(largest, 1.0)
    return len(envelope)


@compiled
def at_least(count: int, least: float) -> int:
    return max(count, int(least))


@compiled
def whole_power(base: float, exponent: int) -> float:
    """base^exponent, and 0 for the negative exponents that differentiating a constant leaves."""
    result = 1.0 if exponent >= 0 else 0.0
    while exponent > 0:
        result *= base if exponent & 1 else 1.0
        base *= base
        exponent >>= 1
    return result


@compiled
def carried_or(carried: np.ndarray, k: int, afresh: float) -> float:
    return carried[k] if k < len(carried) else afresh


@compiled
def own_kernel(sigma: np.ndarray, count: float, order: int, r: float) -> float:
    """The sum of sigma_k^2 r^k over ``count`` degrees, differentiated ``order`` times."""
    total, size = 0.0, 1.0
    r = min(max(r, -1.0), 1.0)
    for k in range(order, int(count)):
        falling = 1.0
        for lower in range(order):
            falling *= k - lower
        total += falling * sigma[k] ** 2 * size
        size *= r
        if abs(size) < 1e-30:
            break
    return total
