"""Exact solutions of linear systems, with no loss of accuracy where their rates coincide."""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

TAYLOR_ORDER = 22  # the last factorial that a float holds exactly


@compiled
def clustered_difference(
    t: float, rates: np.ndarray, first: int, last: int, work: np.ndarray
) -> float:
    """E of the sorted ``rates[first:last + 1]`` over the last one's decay, by a positive series."""
    order = last - first
    weight = 1.0
    for k in range(order):
        weight *= t / (k + 1)
        work[k] = 1.0
    total = weight
    for power in range(order + 1, order + 200):
        weight /= power
        partial = 0.0
        for k in range(order):
            partial += (rates[last] - rates[first + k]) * t * work[k]
            work[k] = partial
        total += weight * partial
        if abs(weight * partial) <= 1e-17 * abs(total):
            break
    return total


@compiled
def divided_differences(t: float, rates: tuple[float, ...], members: np.ndarray) -> np.ndarray:
    """E(p, q, ...), the inverse Laplace transform of 1/((s + p)(s + q)...), for many sets of rates.

    Each row of ``members`` holds positions in ``rates``, and is padded with -1.
    """
    count, width = members.shape
    space = np.empty(count + len(rates) + 4 * width)
    decays, rest = space[count:], space[count + len(rates) :]
    nodes, ends, table, work = rest, rest[width:], rest[2 * width :], rest[3 * width :]
    for i in range(len(rates)):
        decays[i] = math.exp(-rates[i] * t)
    for row in range(count):
        size = 0
        while size < width and members[row, size] >= 0:
            member, at = members[row, size], size
            while at and nodes[at - 1] > rates[member]:
                nodes[at], ends[at] = nodes[at - 1], ends[at - 1]
                at -= 1
            nodes[at], ends[at] = rates[member], decays[member]
            size += 1
        for i in range(size):
            table[i] = ends[i]
        # Subtracting is safe for rates that are far apart. If none are, the last level is enough.
        close = 4 * (nodes[size - 1] - nodes[0]) * abs(t) <= (size - 1) ** 2
        for order in range(size - 1 if close else 1, size):
            for i in range(size - order):
                gap = nodes[i + order] - nodes[i]
                if 4 * gap * abs(t) > order * order:
                    table[i] = (table[i] - table[i + 1]) / gap
                else:
                    table[i] = ends[i + order] * clustered_difference(t, nodes, i, i + order, work)
        space[row] = table[0]
    return space


@compiled
def exact_product(a: float, b: float) -> tuple[float, float]:
    """``a * b`` and its rounding error (Dekker)."""
    a_wide, b_wide = 134217729.0 * a, 134217729.0 * b
    a_high, b_high = a_wide - (a_wide - a), b_wide - (b_wide - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


@compiled
def doubled_product(a: np.ndarray, b: np.ndarray, diagonal: float) -> np.ndarray:
    """``a @ b + diagonal * I``, at twice the precision: each matrix is ``m[0] + m[1]``."""
    size = a.shape[1]
    out = np.zeros((2, size, size))
    for i in range(size):
        out[0, i, i] = diagonal
        for k in range(size):
            high, low = a[0, i, k], a[1, i, k]
            for j in range(size if high != 0 else 0):
                product, error = exact_product(high, b[0, k, j])
                total = out[0, i, j] + product
                added = total - out[0, i, j]
                error += (out[0, i, j] - (total - added)) + (product - added)
                out[1, i, j] += error + high * b[1, k, j] + low * b[0, k, j]
                out[0, i, j] = total
        for j in range(size):
            total = out[0, i, j] + out[1, i, j]
            out[1, i, j] -= total - out[0, i, j]
            out[0, i, j] = total
    return out


@compiled
def linear_flow(t: float, matrix: np.ndarray, start: np.ndarray, wanted: int) -> np.ndarray:
    """The first ``wanted`` entries of exp(matrix t) start, by scaling and squaring.

    Each squaring doubles the error of a mode that does not decay, hence the doubled precision.
    """
    size, norm = len(start), 0.0
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += abs(matrix[i, j] * t)
        norm = max(norm, total)
    squarings = 0
    while norm > 0.25 and squarings < 1100:
        norm, t, squarings = norm / 2, t / 2, squarings + 1
    small, power, scale = (
        np.zeros((2, size, size)),
        np.zeros((2, size, size)),
        np.zeros((2, size, size)),
    )
    for i in range(size):
        power[0, i, i] = 1.0
        for j in range(size):
            small[0, i, j], small[1, i, j] = exact_product(matrix[i, j], t)
    factorial = 1.0
    for k in range(TAYLOR_ORDER, 0, -1):
        factorial *= k
        power = doubled_product(small, power, factorial)
    one, error = exact_product(1 / factorial, factorial)
    for i in range(size):
        scale[0, i, i], scale[1, i, i] = 1 / factorial, (1 - one - error) / factorial
    power = doubled_product(scale, power, 0.0)
    for _ in range(squarings):
        power = doubled_product(power, power, 0.0)
    state = np.zeros(wanted)
    for i in range(wanted):
        for j in range(size):
            state[i] += power[0, i, j] * start[j]
    return state


@compiled
def block_rates(matrix: np.ndarray, members: tuple[int, ...]) -> np.ndarray:
    """Minus the eigenvalues of one diagonal block; NaN if an entry is not finite."""
    size = len(members)
    block = np.empty((size, size), dtype=np.complex128)
    for i in range(size):
        for j in range(size):
            if not math.isfinite(matrix[members[i], members[j]]):
                return np.full(size, complex(math.nan, 0.0))
            block[i, j] = -matrix[members[i], members[j]]
    return np.linalg.eigvals(block)
