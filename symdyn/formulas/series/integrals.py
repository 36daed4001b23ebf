"""The two kinds of integral that a formula may hold, and their values."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.gaussian.piecewise import bound_degree
from symdyn.model.evaluate import make_function
from symdyn.model.functions import Kinked

MAX_DIRECTIONS = 2
FIELDS = tuple(sp.Dummy(f"z_{k + 1}", real=True) for k in range(12))
DISTANCE = sp.Dummy("m", real=True)

_NODES = (14, 18)  # in a panel, for a value and for its error
_RANGE = np.linspace(-12, 12, 13)  # standard deviations
_AROUND_ZERO = np.array([-36, -15, -6, -2.5, -1, 0, 1, 2.5, 6, 15, 36])
_HALF_LINE = np.append(0, 1.5 ** np.arange(-17.0, 18.0))


class GaussianMean(sp.Expr):
    """The mean of a function of normal `FIELDS`.

    Its arguments are a Lambda, the fields' means, and their covariances row by row.
    """

    is_commutative = True

    @classmethod
    def of(
        cls, integrand: sp.Expr, means: Sequence[sp.Expr], covariances: Sequence[sp.Expr]
    ) -> sp.Expr:
        fields = FIELDS[: len(means)]
        if not integrand.has(*fields):
            return integrand
        return cls(sp.Lambda(fields, integrand), *map(sp.sympify, (*means, *covariances)))

    @property
    def integrand(self) -> sp.Expr:
        return self.args[0].expr

    @property
    def fields(self) -> tuple[sp.Symbol, ...]:
        return tuple(self.args[0].variables)

    @property
    def moments(self) -> tuple[sp.Expr, ...]:
        return tuple(self.args[1:])

    def list_kinked(self) -> list[int]:
        """The positions of the fields in which the integrand is not smooth."""
        kinks = sp.Tuple(*(call.kink for call in self.integrand.atoms(Kinked)))
        return [k for k, field in enumerate(self.fields) if kinks.has(field)]

    def list_polynomial(self) -> list[int]:
        degrees = (bound_degree(self.integrand, [field]) for field in self.fields)
        return [k for k, degree in enumerate(degrees) if degree is not None]

    def order_fields(self) -> list[int]:
        """Their positions, with the kinked ones first and the polynomial ones last."""
        kinked, polynomial = self.list_kinked(), self.list_polynomial()
        return sorted(range(len(self.fields)), key=lambda k: (k not in kinked, k in polynomial))


class TailIntegral(sp.Expr):
    """The integral of a Lambda over `DISTANCE` from 0 to infinity. It decays exponentially."""

    is_commutative = True

    @classmethod
    def of(cls, integrand: sp.Expr) -> sp.Expr:
        return cls(sp.Lambda(DISTANCE, integrand)) if integrand != 0 else sp.S.Zero

    @property
    def integrand(self) -> sp.Expr:
        return self.args[0].expr


def list_parts(formulas: Sequence[sp.Expr]) -> Iterator[sp.Basic]:
    """Each distinct part once, after its own parts. An average by quadrature counts as one."""
    seen: set[sp.Basic] = set()

    def visit(node: sp.Basic) -> Iterator[sp.Basic]:
        if node not in seen:
            seen.add(node)
            for part in () if isinstance(node, GaussianMean) else node.args:
                yield from visit(part)
            yield node

    return (part for formula in formulas for part in visit(formula))


@lru_cache(maxsize=1024)
def _compile_integrand(function: sp.Lambda) -> tuple[Callable[..., Any], list[sp.Symbol]]:
    constants = sorted(function.free_symbols, key=sp.default_sort_key)
    return make_function([*function.variables, *constants], function.expr), constants


def _bind_integrand(
    function: sp.Lambda, find_value: Callable[[sp.Expr], float]
) -> Callable[..., Any]:
    compiled, constants = _compile_integrand(function)
    values = [find_value(constant) for constant in constants]
    return lambda *points: compiled(*points, *values)


def _place_nodes(edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights between the edges along the last axis."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    halves = np.diff(edges)[..., None] / 2
    shape = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + halves * (1 + nodes)).reshape(shape), (
        halves * weights
    ).reshape(shape)


def _compare_rules(coarse: np.ndarray, fine: np.ndarray) -> tuple[float, float]:
    """The sum of the finer rule's terms, and its error."""
    value = float(fine.sum())
    if not math.isfinite(value):
        raise UnsupportedError("an integral has no finite value")
    return value, abs(value - float(coarse.sum())) + 1e-15 * float(np.abs(fine).sum())


def integrate_tail(
    integral: TailIntegral, find_value: Callable[[sp.Expr], float]
) -> tuple[float, float]:
    """Its value and the error of that."""
    function = _bind_integrand(integral.args[0], find_value)
    kinks = (call.kink for call in integral.integrand.atoms(Kinked))
    zeros = [-kink.xreplace({DISTANCE: 0}) / kink.diff(DISTANCE) for kink in kinks]
    if any(zero.has(DISTANCE) for zero in zeros):
        raise UnsupportedError("an average has a kink on a curved surface")
    edges = np.union1d(_HALF_LINE, np.clip(list(map(find_value, zeros)), 0, _HALF_LINE[-1]))
    with np.errstate(all="ignore"):
        coarse, fine = (w * function(x) for x, w in (_place_nodes(edges, n) for n in _NODES))
    value, error = _compare_rules(np.nan_to_num(coarse), np.nan_to_num(fine))
    if np.nansum(np.abs(fine[-_NODES[1] :])) > 1e-12 * np.nansum(np.abs(fine)):
        raise UnsupportedError("an integrand decays too slowly away from the boundary")
    return value, error


def integrate_normal(
    mean: GaussianMean,
    centre: np.ndarray,
    directions: dict[int, np.ndarray],
    find_value: Callable[[sp.Expr], float],
) -> tuple[float, float]:
    """Its value and the error of that.

    The fields are ``centre`` plus standard normal multiples of ``directions``. Each of those is
    listed under the field that it is the last to move, and panels meet where that field is zero.
    """
    polynomial = mean.list_polynomial()
    if len(directions.keys() - polynomial) > MAX_DIRECTIONS:
        raise UnsupportedError(
            f"an average by quadrature has more than {MAX_DIRECTIONS} independent fields"
        )
    function = _bind_integrand(mean.args[0], find_value)

    def list_terms(count: int) -> np.ndarray:
        points, weights = centre[None], np.ones(1)
        for field, direction in directions.items():
            if field in polynomial:
                degree = sum(
                    bound_degree(mean.integrand, [mean.fields[k]]) or 0 for k in polynomial
                )
                z, own = np.polynomial.hermite_e.hermegauss(degree // 2 + 1)
            else:
                near = (_AROUND_ZERO - points[:, [field]]) / direction[field]
                edges = np.hstack([near.clip(*_RANGE[[0, -1]]), np.tile(_RANGE, (len(points), 1))])
                z, own = _place_nodes(np.sort(edges), count)
                own = own * np.exp(-(z**2) / 2)
            weights = (weights[:, None] * own).ravel() / math.sqrt(math.tau)
            points = (points[:, None] + z[..., None] * direction).reshape(-1, len(centre))
            points, weights = points[weights > 1e-40], weights[weights > 1e-40]
        with np.errstate(all="ignore"):
            return weights * function(*points.T)

    return _compare_rules(*map(list_terms, _NODES))
