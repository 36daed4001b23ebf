"""Gaussian averages with no closed form, as nested integrals along independent directions.

A generated module defines its own `integrand` and `kink`; the two here only show their shape.
"""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled
from symdyn.codegen.runtime.directions import (
    LINE_RECORD,
    MOST_LINE_NODES,
    PANEL_SIZE,
    add_edge,
    close_fixed_rule,
    close_panel,
    find_directions,
    place_fixed_rule,
    place_panel,
    plan_panels,
)

MOST_EVALUATIONS = 100_000_000


@compiled
def integrand(which: int, z: np.ndarray, extra: np.ndarray) -> float:
    """The function to average; `which` selects one of a module's integrands."""
    return math.tanh(z[0]) if which == 0 else abs(z[0] * z[0] - extra[0])


@compiled
def kink(which: int, k: int, z: np.ndarray, extra: np.ndarray) -> float:
    """Changes sign where the integrand has its k-th curved kink or jump."""
    return z[0] * z[0] - extra[0]


@compiled
def kink_along(
    which: int, k: int, line: np.void, x: float, z: np.ndarray, extra: np.ndarray
) -> float:
    """The kink function at x, with the inner directions at their centre."""
    for i in range(len(z)):
        z[i] = line["origin"][i] + line["slope"][i] * x
    return kink(which, k, z, extra)


@compiled
def first_kink(which: int, k: int, line: np.void, z: np.ndarray, extra: np.ndarray) -> float:
    """The first point inside the current panel where kink k changes sign, or NaN."""
    nodes, g = line["nodes"], line["values"]
    for i in range(PANEL_SIZE):
        g[i] = kink_along(which, k, line, nodes[i], z, extra)
    for i in range(PANEL_SIZE):
        before, after = i - (i > 0), i + (i < PANEL_SIZE - 1)
        a, b, sign = nodes[i], nodes[after], np.sign(g[i])
        if np.sign(g[after]) == sign or math.isnan(g[i] + g[after]):
            # Two roots can hide between nodes, where the function dips towards zero.
            around = g[2] if i == 0 else g[i - 2] if i == after else g[before] + g[after] - g[i]
            lowest = sign * g[before] >= sign * g[i] <= sign * g[after]
            if not (lowest and 0.0 < 2.0 * sign * g[i] < sign * around):
                continue
            a, low, high, b = nodes[before], nodes[before], b, math.nan
            while high - low > 1e-7 and math.isnan(b):
                x, shift = 0.5 * (low + high), 0.01 * (high - low)
                here = sign * kink_along(which, k, line, x, z, extra)
                if here < 0.0:
                    b = x
                elif here < sign * kink_along(which, k, line, x + shift, z, extra):
                    high = x + shift
                else:
                    low = x
        while b - a > 2e-14:
            x = 0.5 * (a + b)
            if np.sign(kink_along(which, k, line, x, z, extra)) == sign:
                a = x
            else:
                b = x
        if nodes[0] + 1e-10 < b < nodes[PANEL_SIZE - 1] - 1e-10:
            return b
    return math.nan


@compiled
def quadrature(
    which: int, mean: np.ndarray, cov: np.ndarray, kinds: np.ndarray, extra: np.ndarray, kinks: int
) -> float:
    """E integrand(which, z, extra) for z ~ N(mean, cov); NaN if the rule does not converge.

    kinds[i] says how the integrand depends on z[i]: -1 a kink or jump at 0, -2 a bend near 0 on
    the scale 1, -3 in any other way, p >= 1 as a polynomial of degree p. `kinks` counts the curved
    kinks. The nesting is a loop over `level`, as numba cannot cache recursion.
    """
    n = len(mean)
    if n > 8:
        return math.nan
    lines, z = np.empty(n + 1, LINE_RECORD), np.empty(n)
    for i in range(n):
        z[i] = lines[0]["origin"][i] = mean[i]
        for j in range(n):
            if not math.isfinite(mean[i] + cov[i, j]):
                return math.nan
    count, fields = find_directions(lines, cov, kinds, kinks > 0)
    if count == 0:
        return integrand(which, z, extra)
    relative = 1e-9 if fields <= 2 else 1e-8 if fields == 3 else 5e-8
    lines[0]["tolerance"] = relative
    level, entering, evaluations, answer = 0, True, 0, math.nan
    while evaluations < MOST_EVALUATIONS:
        line = lines[level]
        if entering:
            line["total"] = line["magnitude"] = 0.0
            line["pending"] = line["size"] = line["filled"] = 0
            line["digits"] = -math.log(line["tolerance"]) if line["tolerance"] < 0.02 else 4.0
            entering = False
        if line["size"] == 0:  # place the next batch of nodes
            fixed = line["bend"] == 0.0 or (fields > 2 and line["bend"] < math.inf)
            if line["pending"] == 0 and not (fixed and place_fixed_rule(line)):
                plan_panels(line, kinds, 32.0 if fields <= 2 else 0.0)
            if line["pending"] > 0:
                place_panel(line)
                for k in range(kinks if level < fields else 0):
                    root = first_kink(which, k, line, z, extra)
                    if not math.isnan(root):
                        add_edge(line, root)
                        place_panel(line)
            if line["pending"] > MOST_LINE_NODES - kinks - 3:
                break
        if level == count - 1:
            for node in range(line["size"]):
                for i in range(n):
                    z[i] = line["origin"][i] + line["slope"][i] * line["nodes"][node]
                value = integrand(which, z, extra)
                line["values"][node], line["magnitudes"][node] = value, abs(value)
            evaluations += line["size"]
        elif line["filled"] < line["size"]:  # go in at the next node
            x, inner = line["nodes"][line["filled"]], lines[level + 1]
            for i in range(n):
                inner["origin"][i] = line["origin"][i] + line["slope"][i] * x
            inner["tolerance"] = 0.5 * line["tolerance"] * math.exp(0.4 * x * x)
            level, entering = level + 1, True
            continue
        if line["pending"] > 0:
            done = close_panel(line, kinds, relative)
        else:
            done = close_fixed_rule(line, relative)
        line["size"] = line["filled"] = 0
        if not done:
            continue
        if not math.isfinite(line["total"]):
            break
        if level > 0:
            level -= 1
            outer = lines[level]
            outer["values"][outer["filled"]] = line["total"]
            outer["magnitudes"][outer["filled"]] = line["magnitude"]
            outer["filled"] += 1
            continue
        # Errors so far are relative to E|integrand|. If most of that cancels, try once more.
        survives = max(1.0, abs(line["total"])) / line["magnitude"]
        if survives > 0.1 or not 0 < fields <= 2 or not math.isnan(answer):
            return line["total"]
        answer, relative, entering = line["total"], max(relative * survives, 1e-14), True
    return answer
