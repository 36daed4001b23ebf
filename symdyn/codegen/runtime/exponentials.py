"""Exact solutions of linear systems, with no loss of accuracy where their rates coincide."""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

TAYLOR_ORDER = 22  # the last factorial that a float holds exactly
LARGEST_EXPONENT = 300.0  # exp of twice this is still a float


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
def block_rates(matrix: np.ndarray) -> np.ndarray:
    """Minus the eigenvalues of one diagonal block; NaN if an entry is not finite."""
    size = len(matrix)
    block = np.empty((size, size), dtype=np.complex128)
    for i in range(size):
        for j in range(size):
            if not math.isfinite(matrix[i, j]):
                return np.full(size, complex(math.nan, 0.0))
            block[i, j] = -matrix[i, j]
    return np.linalg.eigvals(block)


@compiled
def add_to_moment(moments: np.ndarray, row: int, term: float) -> None:
    """A moment is a float and its rounding error, so that a late pulse keeps its exact width."""
    total = moments[row, 0] + term
    if math.isfinite(total):
        added = total - moments[row, 0]
        moments[row, 1] += (moments[row, 0] - (total - added)) + (term - added)
    moments[row, 0] = total


@compiled
def time_since(moments: np.ndarray, row: int, before: float) -> np.ndarray:
    """How long ago each moment is, at the time ``before`` the one in ``row``."""
    since = np.empty(len(moments))
    for k in range(len(moments)):
        since[k] = (moments[row, 0] - moments[k, 0]) + (moments[row, 1] - moments[k, 1]) - before
    return since


@compiled
def find_sides(since: np.ndarray) -> np.ndarray:
    """1 for each moment that has come, and -1 for the others."""
    sides = np.empty(len(since))
    for k in range(len(since)):
        sides[k] = 1.0 if since[k] >= 0 else -1.0
    return sides


@compiled
def next_moment(moments: np.ndarray, since: np.ndarray, count: int) -> int:
    """Which of the first ``count`` moments comes next. The first is the end, and not yet past."""
    row = 0
    for k in range(count):
        earlier = moments[k, 0] - moments[row, 0] < moments[row, 1] - moments[k, 1]
        if since[k] < 0 and earlier:
            row = k
    return row


@compiled
def safe_span(matrix: np.ndarray, left: float) -> float:
    """All of the time that is ``left``, or half if a forcing that is still 0 could overflow."""
    for i in range(len(matrix)):
        if LARGEST_EXPONENT < matrix[i, i] * left < math.inf:
            return left / 2
    return left


@compiled
def gated_product(gate: float, value: float) -> float:
    """A term that is switched off is 0, even if the rest of it overflows."""
    return 0.0 if gate == 0 else gate * value
