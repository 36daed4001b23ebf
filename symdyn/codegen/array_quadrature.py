"""Quadrature by NumPy, for code that is not compiled yet, where a loop over nodes would be slow.

All nodes are laid out at once, ever more finely and widely, until two sums agree. If none do, or
there would be too many nodes, the adaptive routine of `runtime.quadrature` decides.
"""

import ast
import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from symdyn.codegen.interpreter import MATH_FUNCTIONS, check_deadline

Quadrature = Callable[[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int], float]

_MOST_NODES = 400_000
_KINKED, _BENDING = -1, -2
_AROUND_FEATURE = np.array([-30.0, -12, -5, -2, 0, 2, 5, 12, 30])  # edges, in units of its width


class _Resolution(NamedTuple):
    """``step`` is the trapezoid rule's at a slope of 1, and ``order`` that of a panel."""

    reach: float
    step: float
    order: int


_RESOLUTIONS = _Resolution(7.6, 0.31, 12), _Resolution(8.6, 0.26, 15), _Resolution(9.6, 0.2, 20)


class Branchless(ast.NodeTransformer):
    """Makes `np.where` of each conditional expression."""

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(ast.Name("_where", ast.Load()), [node.test, node.body, node.orelse], [])


class _ArrayMath:
    pi, inf, nan = math.pi, math.inf, math.nan

    def __getattr__(self, name: str) -> Any:
        assert name in MATH_FUNCTIONS
        if hasattr(np, name):
            return getattr(np, name)
        from scipy import special

        return getattr(special, name)


ARRAY_NAMES = {"math": _ArrayMath(), "_where": np.where, "max": np.maximum, "float": np.float64}
"""What an integrand finds under these names when its fields are arrays."""


def vectorise_quadrature(
    integrand: Callable[..., np.ndarray], runtime: dict[str, Any], adaptive: Quadrature
) -> Quadrature:
    """``runtime`` holds the plain routines that ``adaptive`` uses."""

    def quadrature(
        which: int,
        mean: np.ndarray,
        cov: np.ndarray,
        kinds: np.ndarray,
        extra: np.ndarray,
        kinks: int,
    ) -> float:
        check_deadline()
        if not kinks and len(mean) <= 8 and math.isfinite(mean.sum() + cov.sum()):
            lines = np.empty(len(mean) + 1, runtime["LINE_RECORD"])
            count, _ = runtime["find_directions"](lines, cov, kinds, False)
            function = partial(integrand, which, extra=extra)
            sums = (_sum_nodes(function, mean, lines[:count], kinds, x) for x in _RESOLUTIONS)
            for (coarse, _), (fine, size) in itertools.pairwise(sums):
                if abs(fine - coarse) <= 1e-9 * size:
                    return fine
        return adaptive(which, mean, cov, kinds, extra, kinks)

    return quadrature


def _sum_nodes(
    integrand: Callable[[np.ndarray], np.ndarray],
    mean: np.ndarray,
    lines: np.ndarray,
    kinds: np.ndarray,
    resolution: _Resolution,
) -> tuple[float, float]:
    """The mean of the integrand and of its size; NaN if that takes too many nodes."""
    z, weights = mean[:, None], np.ones(1)
    for line in lines:
        slope = line["slope"][: len(mean)]
        if len(weights) * 20 > _MOST_NODES and line["bend"]:
            return math.nan, math.nan
        x, own = _place_nodes(line, z, kinds, resolution)
        if len(weights) * x.shape[-1] > _MOST_NODES:
            return math.nan, math.nan
        z = (z[:, :, None] + slope[:, None, None] * x).reshape(len(mean), -1)
        weights = (weights[:, None] * own).ravel()
    values = integrand(z) * weights
    return values.sum(), np.abs(values).sum()


def _place_nodes(
    line: np.void, origins: np.ndarray, kinds: np.ndarray, resolution: _Resolution
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights along one direction: the same for all ``origins``, or a row for each."""
    if not line["bend"]:
        return _make_hermite_rule(int(line["degree"]) // 2 + 1)
    reach, slope, blur = resolution.reach, line["slope"], line["blur"]
    if line["bend"] < 3:
        half = math.ceil(reach / resolution.step * math.hypot(line["bend"], 0.4))
        return _make_trapezoid_rule(reach, half)
    edges = [np.tile(np.linspace(-reach, reach, 7), (origins.shape[1], 1))]
    for k in np.flatnonzero((kinds < 0) & (slope[: len(kinds)] != 0)):
        softness = (0.0, 1.0) if kinds[k] == _KINKED else (1.0,)
        for width in (math.hypot(blur[k], each) / abs(slope[k]) for each in softness):
            if width < 1.5 or kinds[k] != _BENDING:
                offsets = width * _AROUND_FEATURE[np.abs(width * _AROUND_FEATURE) < reach]
                edges.append(np.unique(offsets) - origins[k][:, None] / slope[k])
    ends = np.sort(np.hstack(edges).clip(-reach, reach))
    nodes, shares = _make_legendre_rule(resolution.order)
    lengths = np.diff(ends)[:, :, None]
    x = (ends[:, :-1, None] + lengths * nodes).reshape(len(ends), -1)
    weights = (lengths * shares).reshape(len(ends), -1)
    return x, weights * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


@cache
def _make_trapezoid_rule(reach: float, half: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(-reach, reach, 2 * half + 1)
    return x, reach / half * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


@cache
def _make_hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


@cache
def _make_legendre_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2
