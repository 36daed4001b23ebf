"""Orthant probabilities P(Z_k + h_k > 0 for all k) of up to four standard normal fields."""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

# Gauss-Legendre rules on [0, 1]: nodes in row 0, weights in row 1.
BIVARIATE_RULE = (np.array(np.polynomial.legendre.leggauss(20)) + np.array([[1.0], [0.0]])) / 2
PLACKETT_RULE = (np.array(np.polynomial.legendre.leggauss(12)) + np.array([[1.0], [0.0]])) / 2
SAME_FIELD = 1.0 - 5e-16  # a correlation beyond this is 1 up to rounding
FARTHEST_THRESHOLD = 37.0  # the normal tail beyond it is under 1e-299


@compiled
def clipped_to(x: float, bound: float) -> float:
    """x limited to [-bound, bound]; NaN stays NaN."""
    return bound if x > bound else -bound if x < -bound else x


@compiled
def orthant1(h: float) -> float:
    """P(Z + h > 0)."""
    return 0.5 * math.erfc(-h * math.sqrt(0.5))


@compiled
def bivariate_orthant(h1: float, h2: float, r: float, s: float) -> float:
    """Genz's (2004) method. s = sqrt(1 - r^2) is passed apart, as r cannot resolve a small s."""
    h1, h2 = clipped_to(h1, FARTHEST_THRESHOLD), clipped_to(h2, FARTHEST_THRESHOLD)
    total = 0.0
    if abs(r) < 0.925:  # integrate the density from correlation 0, in x = tan(asin(r) / 2)
        end = r / (1.0 + s)
        for node in range(BIVARIATE_RULE.shape[1]):
            x = end * BIVARIATE_RULE[0, node]
            p, q = 1.0 + x * x, 1.0 - x * x
            exponent = (2.0 * x * h1 * h2 - 0.5 * p * (h1 * h1 + h2 * h2)) * p / (q * q)
            total += BIVARIATE_RULE[1, node] * math.exp(exponent) / p
        return orthant1(h1) * orthant1(h2) + end * total / math.pi
    if r < 0.0:
        h2 = -h2
    if s != 0.0:  # integrate from correlation 1, with the singular part in closed form
        hh, gap = h1 * h2, (h1 - h2) * (h1 - h2)
        c, d = (4.0 - hh) / 8.0, (12.0 - hh) / 16.0
        e = c * (1.0 - d * gap / 5.0) / 3.0
        total = s * math.exp(-0.5 * (gap / (s * s) + hh))
        total *= 1.0 - e * (gap - s * s) + c * d * s * s * s * s / 5.0
        tail = orthant1(-abs(h1 - h2) / s) * math.exp(-0.5 * hh)
        total -= tail * math.sqrt(2.0 * math.pi * gap) * (1.0 - e * gap)
        for node in range(BIVARIATE_RULE.shape[1]):
            x = s * s * BIVARIATE_RULE[0, node] * BIVARIATE_RULE[0, node]
            q = math.sqrt(1.0 - x)
            rest = math.exp(-0.5 * gap / x - hh / (1.0 + q)) / q
            rest -= math.exp(-0.5 * (gap / x + hh)) * (1.0 + c * x * (1.0 + d * x))
            total += s * BIVARIATE_RULE[1, node] * rest
    lower = orthant1(np.minimum(h1, h2)) - total / (2.0 * math.pi)
    return orthant1(h1) - lower if r < 0.0 else lower


@compiled
def orthant2(h1: float, h2: float, r12: float) -> float:
    """P(Z_1 + h1 > 0 and Z_2 + h2 > 0)."""
    s = 0.0 if abs(r12) > SAME_FIELD else math.sqrt((1.0 - r12) * (1.0 + r12))
    return bivariate_orthant(h1, h2, r12, s)


@compiled
def orthant_table(h: tuple[float, ...], r: tuple[float, ...]) -> np.ndarray:
    """Four fields as rows: their correlations, then the threshold, then room for a unit vector."""
    table = np.empty((4, 9))
    pair = 0
    for i in range(4):
        table[i, i], table[i, 4] = 1.0, clipped_to(h[i], FARTHEST_THRESHOLD)
        for j in range(i + 1, 4):
            table[i, j] = table[j, i] = r[pair]
            pair += 1
    return table


@compiled
def exchange_fields(table: np.ndarray, i: int, j: int) -> None:
    """Swap two fields of an orthant_table."""
    for k in range(9):
        table[i, k], table[j, k] = table[j, k], table[i, k]
    for k in range(4):
        table[k, i], table[k, j] = table[k, j], table[k, i]


@compiled
def factor_fields(table: np.ndarray) -> None:
    """Order the fields by pivoted Cholesky and write each one's unit vector in columns 5 to 8.

    Geometry taken from the vectors is consistent even if the correlations are slightly indefinite.
    """
    for i in range(4):
        table[i, 8] = 1.0  # the length not yet given to a coordinate
    for k in range(3):
        pivot = k
        for i in range(k + 1, 4):
            if table[i, 8] > table[pivot, 8]:
                pivot = i
        exchange_fields(table, k, pivot)
        length = table[k, 8]
        for i in range(4):
            x, rest = table[i, k], table[i, 8]
            for j in range(k):
                x -= table[i, 5 + j] * table[k, 5 + j]
            x = rest if i == k or length == 0.0 else clipped_to(x / length, rest)
            table[i, 5 + k], table[i, 8] = x, math.sqrt((rest - x) * (rest + x))


@compiled
def plackett_term(table: np.ndarray, j: int, k: int, m: int) -> float:
    """What the correlation r of fields 3 and j adds as all those of field 3 grow from t = 0 to 1.

    Plackett (1954): dP/dr is the density of the two at their thresholds, times the conditional
    orthant probability of k and m. With t = 1 - u^2, panels shrink towards u = 0 as far as needed.
    """
    r, free = table[3, j], table[3, 8] * table[3, 8]
    # The cross products of j's vector with those of k, m and 3 hold the geometry given field j.
    kk = mm = km = kw = mw = ww = volume_k = volume_m = 0.0
    for axis in range(3):
        p, q = 5 + (axis + 1) % 3, 5 + (axis + 2) % 3
        a = table[j, p] * table[k, q] - table[j, q] * table[k, p]
        b = table[j, p] * table[m, q] - table[j, q] * table[m, p]
        w = table[j, p] * table[3, q] - table[j, q] * table[3, p]
        kk, mm, km = kk + a * a, mm + b * b, km + a * b
        kw, mw, ww = kw + a * w, mw + b * w, ww + w * w
        volume_k += a * table[3, 5 + axis]
        volume_m += b * table[3, 5 + axis]
    volume = table[1, 6] * table[2, 7]
    hj, h3 = table[j, 4], table[3, 4]
    hk, hm = table[k, 4] - table[j, k] * hj, table[m, 4] - table[j, m] * hj
    centred = hj == 0.0 and h3 == 0.0 and hk == 0.0 and hm == 0.0
    finest = free + 1e-9 * math.sqrt(ww + free) + 1e-18
    shrink, finest = (0.25, 1.5 * finest) if centred else (0.4, 0.3 * finest)
    total, upper = 0.0, 1.0
    while upper > 0.0 and r != 0.0:
        lower = shrink * upper if upper * upper > finest else 0.0
        for node in range(PLACKETT_RULE.shape[1]):
            u = lower + (upper - lower) * PLACKETT_RULE[0, node]
            t = 1.0 - u * u
            noise = u * u * (1.0 + t) + t * t * free
            spread = noise + t * t * ww  # 1 - (t r)^2
            cosine = noise * km + t * t * volume_k * volume_m
            sine = volume * math.sqrt(noise * spread)
            if centred:
                value = math.atan2(sine, -cosine) / (2.0 * math.pi)
            else:
                miss = t * r * hj - h3
                sk = math.sqrt(noise * kk + t * t * volume_k * volume_k)
                sm = math.sqrt(noise * mm + t * t * volume_m * volume_m)
                value = math.exp(-0.5 * (hj * hj + miss * miss / spread))
                gk = (hk * spread + t * kw * miss) / (sk * math.sqrt(spread))
                gm = (hm * spread + t * mw * miss) / (sm * math.sqrt(spread))
                if gk > 9.0 or gm > 9.0:
                    value *= orthant1(gk if gk < gm else gm)
                elif value > 1e-20:
                    value *= bivariate_orthant(gk, gm, cosine / (sk * sm), sine / (sk * sm))
            total += (upper - lower) * PLACKETT_RULE[1, node] * u * value / math.sqrt(spread)
        upper = lower
    return r * total / math.pi


@compiled
def reduce_orthant(table: np.ndarray) -> tuple[float, float]:
    """Take out one field, which moves to row 3. Returns (the integral that couples it, its sign).

    The sign is 0, or the correlation +-1 of a field that only repeats the one moved to row 2.
    """
    for j in range(4):
        for i in range(j):
            if abs(table[i, j]) > SAME_FIELD:
                exchange_fields(table, j, 3)
                exchange_fields(table, i, 2)
                return 0.0, math.copysign(1.0, table[2, 3])
    factor_fields(table)
    total = 0.0
    for j in range(3):
        total += plackett_term(table, j, (j + 1) % 3, (j + 2) % 3)
    return total, 0.0


@compiled
def orthant3(h1: float, h2: float, h3: float, r12: float, r13: float, r23: float) -> float:
    """P(Z_k + h_k > 0 for k = 1, 2, 3)."""
    # Row 0 is an independent field that is always positive; it stays in row 0.
    table = orthant_table((math.inf, h1, h2, h3), (0.0, 0.0, 0.0, r12, r13, r23))
    coupling, sign = reduce_orthant(table)
    a, b, last, r = table[1, 4], table[2, 4], table[3, 4], table[1, 2]
    if sign == 0.0:
        return coupling + orthant1(last) * orthant2(a, b, r)
    shared = orthant2(a, np.minimum(b, sign * last), r)
    return shared if sign > 0.0 else orthant2(a, b, r) - shared


@compiled
def orthant4(
    h1: float,
    h2: float,
    h3: float,
    h4: float,
    r12: float,
    r13: float,
    r14: float,
    r23: float,
    r24: float,
    r34: float,
) -> float:
    """P(Z_k + h_k > 0 for k = 1, 2, 3, 4)."""
    table = orthant_table((h1, h2, h3, h4), (r12, r13, r14, r23, r24, r34))
    coupling, sign = reduce_orthant(table)
    a, b, c, last = table[0, 4], table[1, 4], table[2, 4], table[3, 4]
    ab, ac, bc = table[0, 1], table[0, 2], table[1, 2]
    if sign == 0.0:
        return coupling + orthant1(last) * orthant3(a, b, c, ab, ac, bc)
    shared = orthant3(a, b, np.minimum(c, sign * last), ab, ac, bc)
    return shared if sign > 0.0 else orthant3(a, b, c, ab, ac, bc) - shared


@compiled
def centred_orthant4(
    r12: float, r13: float, r14: float, r23: float, r24: float, r34: float
) -> float:
    """P(Z_k > 0 for k = 1, 2, 3, 4)."""
    table = orthant_table((0.0, 0.0, 0.0, 0.0), (r12, r13, r14, r23, r24, r34))
    coupling, sign = reduce_orthant(table)
    if sign < 0.0:
        return 0.0
    three = 0.125
    for i in range(3):
        r = table[i, (i + 1) % 3]
        three += math.asin(math.copysign(1.0, r) if abs(r) > SAME_FIELD else r) / (4.0 * math.pi)
    return three if sign > 0.0 else coupling + 0.5 * three
