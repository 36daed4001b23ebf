"""Hermite coefficients to any number of digits, by quadrature.

A smooth function takes the trapezoid rule, which converges exponentially on the whole line. Any
other takes the tanh-sinh rule between its kinks.
``mp`` is always the calling thread's own mpmath, set to the working precision.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp
from mpmath import MPContext
from mpmath.calculus.quadrature import TanhSinh
from mpmath.libmp import dps_to_prec
from sympy.codegen.cfunctions import log1p

from symdyn.core.errors import RunError
from symdyn.core.precision import use_precision
from symdyn.core.roots import bisect
from symdyn.gaussian.hermite.panels import Z, choose_panels, find_kinks
from symdyn.model.functions import Kinked, Pointwise

_GUARD_DIGITS = 10
_LEVELS = 6
_MOST_PANELS = 300
_NODES_PER_PANEL = 8  # enough for any wave that a panel's own Gauss rule resolves
_MOST_EVEN_NODES = 20_000
_REFINEMENT = (1 + math.sqrt(5)) / 2
"""Grids with this ratio of steps share no period, so a wave cannot deceive two of them alike."""

Function = Callable[[Any], Any]
Panels = tuple[np.ndarray, np.ndarray]


def _write_logarithm(argument: sp.Expr) -> sp.Expr:
    """Keep log(1 + x) from rounding to 0, as softplus would far to the left."""
    constant, rest = argument.as_coeff_Add()
    return log1p(rest) if constant == 1 else sp.log(argument)


def _make_precise_function(mp: MPContext, formula: sp.Expr) -> Function:
    namespace = {name: getattr(mp, name) for name in dir(mp) if not name.startswith("_")}

    def convert(arguments: Sequence[sp.Symbol], body: sp.Expr) -> Function:
        own = {}
        for call in body.atoms(Pointwise):
            inner = sp.symbols(f"x:{len(call.args)}", real=True)
            own[type(call).__name__] = convert(inner, call.standard(*inner))
        body = body.replace(sp.log, _write_logarithm)
        modules = [namespace | own, "mpmath"]
        return sp.lambdify(arguments, body, modules, use_imps=False, cse=True, docstring_limit=0)

    return convert([Z], formula)


def _refine_root(mp: MPContext, kink: sp.Expr, near: float) -> Any:
    """Refine a change of sign that is known in double precision."""
    function = _make_precise_function(mp, kink)
    if function(mp.mpf(near)) == 0:
        return mp.mpf(near)
    left, right = mp.mpf(near) - 1e-9, mp.mpf(near) + 1e-9
    side = function(left) > 0
    return bisect(lambda z: (function(z) > 0) != side, left, right, mp.prec)[0]


def _find_reach(mp: MPContext, function: Function, panels: Panels) -> int:
    """The |z| beyond which the function adds nothing at this precision."""
    reach = int(max(-panels[0][0], panels[1][-1]))
    while reach < 200 and any(
        abs(function(z)) * mp.exp(-(z**2) / 4) > mp.eps
        for z in (mp.mpf(reach) + 0.1, -mp.mpf(reach) - 0.1)
    ):
        reach += 1
    return reach


def _find_edges(mp: MPContext, formula: sp.Expr, panels: Panels, reach: int) -> list[Any]:
    left, right = panels
    places = find_kinks(formula, -reach, reach)
    corners = [_refine_root(mp, kink, place) for place, kink in places.items()]
    # Nodes crowd at the edges, so a narrow feature gets one: the finest panel in each unit length.
    order = np.argsort(left - right)
    finest = {int(np.floor(left[k])): k for k in order}.values()
    sharp = [float(left[k]) for k in finest if 1e-9 < right[k] - left[k] < 0.05]
    sharp = [z for z in sharp if all(abs(z - place) > 1e-9 for place in places)]
    return sorted({*corners, *map(mp.mpf, (-reach, -8, -3, 0, 3, 8, reach, *sharp))})


def _sum_hermite_polynomials(
    mp: MPContext, nodes: Sequence[Any], weights: Sequence[Any], count: int
) -> list[Any]:
    """The weighted sum of He_k over the nodes, for each k below ``count``.

    The recurrence runs on whole numbers, which is some thirty times faster than mpmath's floats.
    Their last bit is fine enough for the growth of He_k / sqrt(k!), which is at most exp(z^2/4).
    """
    if not any(weights):
        return [mp.zero] * count
    growth = math.ceil(float(max(map(abs, nodes))) ** 2 / (4 * math.log(2)))
    shift = mp.prec + growth - max(map(mp.mag, weights))
    z = np.array([int(mp.ldexp(node, mp.prec)) for node in nodes], object)
    current = np.array([int(mp.ldexp(weight, shift)) for weight in weights], object)
    previous, sums = np.zeros_like(current), []
    for k in range(count):
        sums.append(mp.ldexp(mp.mpf(current.sum()), -shift))
        previous, current = current, (z * current >> mp.prec) - k * previous
    return sums


@dataclass(frozen=True)
class _Quadrature:
    """Normal means: of the function times He_k / sqrt(k!) below ``count``, then of its square."""

    mp: MPContext
    function: Function
    count: int
    digits: int

    def allow_errors(self, square: Any) -> list[Any]:
        """The error that each mean may have, given the mean square."""
        unit = self.mp.mpf(10) ** (-self.digits - 2)
        return [unit * self.mp.sqrt(square)] * self.count + [unit * square]

    def integrate_evenly(self, reach: int, step: float) -> list[Any] | None:
        """The trapezoid rule, from this step down. None if it takes too many nodes."""
        before = None
        while (last := math.ceil(reach / step)) < _MOST_EVEN_NODES / 2:
            nodes = [self.mp.mpf(step) * (k + 0.5) for k in range(-last, last)]
            means = self._sum_terms(nodes, [self.mp.mpf(step)] * len(nodes))
            if before and _agree(means, before, self.allow_errors(means[-1])):
                return means
            before, step = means, step / _REFINEMENT
        return None

    def integrate_between(self, edges: Sequence[Any]) -> list[Any]:
        """The tanh-sinh rule on each panel, which is halved until the rule settles."""
        rule, waiting = TanhSinh(self.mp), list(itertools.pairwise(edges))
        rough = replace(self, count=0)
        squares = (rough._integrate_panel(rule, *ends, [self.mp.inf]) for ends in waiting)
        allowed, parts = self.allow_errors(sum(each[0] for each in squares if each)), []
        for _ in range(len(waiting) + _MOST_PANELS):
            low, high = waiting.pop()
            if part := self._integrate_panel(rule, low, high, allowed):
                parts.append(part)
            else:
                waiting += [(low, (low + high) / 2), ((low + high) / 2, high)]
            if not waiting:
                return [self.mp.fsum(column) for column in zip(*parts, strict=True)]
        raise RunError(f"the quadrature did not reach {self.digits} digits; ask for fewer")

    def _integrate_panel(
        self, rule: TanhSinh, low: Any, high: Any, allowed: Sequence[Any]
    ) -> list[Any] | None:
        means = [self.mp.zero] * len(allowed)
        for level in range(1, _LEVELS + self.digits // 50 + 1):
            nodes, weights = zip(*rule.get_nodes(low, high, level, self.mp.prec), strict=True)
            added = zip(means, self._sum_terms(nodes, weights), strict=True)
            before, means = means, [old / 2 + new / 2**level for old, new in added]
            if level > 2 and _agree(means, before, allowed):
                return means
        return None

    def _sum_terms(self, nodes: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        mp, values = self.mp, [self._evaluate(z) for z in nodes]
        terms = [w * f * mp.exp(-z * z / 2) for z, w, f in zip(nodes, weights, values, strict=True)]
        sums = [*_sum_hermite_polynomials(mp, nodes, terms, self.count), mp.fdot(terms, values)]
        norms = [*map(math.factorial, range(self.count)), 1]
        return [each / mp.sqrt(2 * mp.pi * norm) for each, norm in zip(sums, norms, strict=True)]

    def _evaluate(self, z: Any) -> Any:
        try:
            value = self.function(z)
        except ZeroDivisionError:
            return 0
        # A node may have been rounded onto an integrable singularity.
        return value if self.mp.isfinite(value) else 0


def _agree(first: Sequence[Any], second: Sequence[Any], allowed: Sequence[Any]) -> bool:
    return all(abs(a - b) <= limit for a, b, limit in zip(first, second, allowed, strict=True))


def compute_precise_coefficients(
    formula: sp.Expr, count: int, digits: int
) -> tuple[list[sp.Expr], sp.Expr]:
    """The first coefficients and the mean square, each within 10^-digits of the function's size."""
    left, right = panels = choose_panels(formula)
    with use_precision(dps_to_prec(digits + _GUARD_DIGITS)) as mp:
        function = _make_precise_function(mp, formula)
        quadrature = _Quadrature(mp, function, count, digits)
        reach, means = _find_reach(mp, function, panels), None
        if not formula.has(Kinked):
            means = quadrature.integrate_evenly(reach, float(min(right - left)) / _NODES_PER_PANEL)
        if means is None:
            means = quadrature.integrate_between(_find_edges(mp, formula, panels, reach))
        *found, mean_square = (
            sp.Float(mean, digits) if abs(mean) > limit else sp.S.Zero
            for mean, limit in zip(means, quadrature.allow_errors(means[-1]), strict=True)
        )
    return found, mean_square
