"""Hermite coefficients to any number of digits, by tanh-sinh quadrature between the kinks."""

import itertools
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath.calculus.quadrature import TanhSinh

from symdyn.core.errors import RunError
from symdyn.core.roots import bisect
from symdyn.gaussian.hermite.panels import Z, choose_panels, find_kinks
from symdyn.model.evaluate import make_function

_GUARD_DIGITS = 10
_LEVELS = 6
_MOST_PANELS = 300

Function = Callable[[Any], Any]


def _make_precise_function(formula: sp.Expr) -> Function:
    return make_function([Z], formula, "mpmath")


def _refine_root(function: Function, near: float) -> Any:
    """Refine a change of sign that is known in double precision."""
    if function(mpmath.mpf(near)) == 0:
        return mpmath.mpf(near)
    left, right = mpmath.mpf(near) - 1e-9, mpmath.mpf(near) + 1e-9
    side = function(left) > 0
    return bisect(lambda z: (function(z) > 0) != side, left, right, mpmath.mp.prec)[0]


def _find_edges(formula: sp.Expr, function: Function) -> list[Any]:
    left, right = choose_panels(formula)
    reach = int(max(-left[0], right[-1]))
    while reach < 200 and any(
        abs(function(z)) * mpmath.exp(-(z**2) / 4) > mpmath.eps
        for z in (mpmath.mpf(reach) + 0.1, -mpmath.mpf(reach) - 0.1)
    ):
        reach += 1
    places = find_kinks(formula, -reach, reach)
    corners = [_refine_root(_make_precise_function(kink), place) for place, kink in places.items()]
    # Nodes crowd at the edges, so a narrow feature gets one: the finest panel in each unit length.
    order = np.argsort(left - right)
    finest = {int(np.floor(left[k])): k for k in order}.values()
    sharp = [float(left[k]) for k in finest if 1e-9 < right[k] - left[k] < 0.05]
    sharp = [z for z in sharp if all(abs(z - place) > 1e-9 for place in places)]
    return sorted({-reach, -8, -3, 0, 3, 8, reach, *corners, *map(mpmath.mpf, sharp)})


def compute_precise_coefficients(
    formula: sp.Expr, count: int, digits: int
) -> tuple[list[sp.Expr], sp.Expr]:
    """The first coefficients and the mean square, each within 10^-digits of the function's size."""
    with mpmath.workdps(digits + _GUARD_DIGITS):
        function, rule = _make_precise_function(formula), TanhSinh(mpmath.mp)
        roots = [mpmath.sqrt(k) for k in range(count + 1)]

        def row(z: Any) -> list[Any]:
            try:
                value = function(z)
            except ZeroDivisionError:
                value = mpmath.inf
            if not mpmath.isfinite(value):  # a node has been rounded onto an integrable singularity
                value = 0
            terms = [0, value * mpmath.npdf(z)]
            for k in range(count - 1):
                terms.append((z * terms[-1] - roots[k] * terms[-2]) / roots[k + 1])
            return [*terms[1:], value * terms[1]]

        def integrals(low: Any, high: Any, allowed: list[Any]) -> list[Any] | None:
            sums = estimate = [mpmath.mpf(0)] * (count + 1)
            for level in range(1, _LEVELS + digits // 50 + 1):
                nodes, weights = zip(*rule.get_nodes(low, high, level, mpmath.mp.prec), strict=True)
                columns = zip(*map(row, nodes), strict=True)
                sums = [old + mpmath.fdot(weights, c) for old, c in zip(sums, columns, strict=True)]
                before, estimate = estimate, [each / 2**level for each in sums]
                changes = zip(estimate, before, allowed, strict=True)
                if level > 2 and all(abs(new - old) <= limit for new, old, limit in changes):
                    return estimate
            return None

        waiting = list(itertools.pairwise(_find_edges(formula, function)))
        square = sum(integrals(*ends, [mpmath.inf] * (count + 1))[-1] for ends in waiting)  # type: ignore[index]
        unit = mpmath.mpf(10) ** (-digits - 2)
        allowed, parts = [unit * mpmath.sqrt(square)] * count + [unit * square], []
        for _ in range(_MOST_PANELS):
            low, high = waiting.pop()
            if part := integrals(low, high, allowed):
                parts.append(part)
            else:
                waiting += [(low, mpmath.mpf(low + high) / 2), (mpmath.mpf(low + high) / 2, high)]
            if not waiting:
                totals = (mpmath.fsum(column) for column in zip(*parts, strict=True))
                *found, mean_square = (
                    sp.Float(total, digits) if abs(total) > limit else sp.S.Zero
                    for total, limit in zip(totals, allowed, strict=True)
                )
                return found, mean_square
    raise RunError(f"the quadrature did not reach {digits} digits; ask for fewer")
