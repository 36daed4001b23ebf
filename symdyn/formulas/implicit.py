"""Constants that are defined as the root of some equations, and found by Newton's method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from scipy.linalg import qr

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.series.coefficient import Coefficient
from symdyn.formulas.series.point import ImplicitRoot, TrialPoint

_NUDGE = 2.0**-23
_ENOUGH = 1e-30  # the relative error of a root


def bind_equations(equations: Sequence[sp.Expr]) -> Callable[[TrialPoint], list[Coefficient]]:
    return lambda point: [point.evaluate(each) for each in equations]


def define_root(
    symbols: Sequence[sp.Symbol],
    equations: tuple[sp.Expr, ...] | None,
    find_residuals: Callable[[TrialPoint], list[Coefficient]],
    point: TrialPoint,
) -> None:
    """Make implicit constants of as many ``symbols`` as the equations decide."""
    residuals = find_residuals(point.move({}))
    slopes, rounding = _differentiate_residuals(symbols, find_residuals, residuals, point)
    _, triangle, order = qr(_normalise_rows(slopes), pivoting=True)
    if not (decided := sorted(order[: (np.abs(triangle.diagonal()) > 1e-5).sum()])):
        raise ArithmeticError("the equations do not depend on their unknowns")
    root = ImplicitRoot(tuple(symbols[k] for k in decided), equations, find_residuals)
    point.measured -= set(root.symbols)
    point.implicit.append(root)
    point.replace_values(_polish_root(root, point, residuals, slopes[:, decided], rounding))


def move_point(
    point: TrialPoint, values: Mapping[sp.Symbol, Any], error: float, needed: Iterable[sp.Expr]
) -> TrialPoint:
    """The point at other parameters, where the implicit constants in ``needed`` are found again."""
    moved, symbols = point.move(values, error), sp.Tuple(*needed).free_symbols
    roots: list[ImplicitRoot] = []
    for root in reversed(point.implicit):
        if symbols.intersection(root.symbols) or any(each.equations is None for each in roots):
            roots.insert(0, root)
            symbols |= sp.Tuple(*root.equations or ()).free_symbols
    for root in roots:
        try:
            residuals = root.find_residuals(moved)
            slopes = _differentiate_residuals(root.symbols, root.find_residuals, residuals, moved)
            moved.replace_values(_polish_root(root, moved, residuals, *slopes))
        except ArithmeticError:
            raise UnsupportedError("a constant that is defined by an equation was lost") from None
    return moved


def _normalise_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / (np.abs(matrix).max(axis=1, keepdims=True) + 1e-300)


def _list_values(coefficients: list[Coefficient]) -> np.ndarray:
    return np.array([each.value for each in coefficients])


def _differentiate_residuals(
    symbols: Sequence[sp.Symbol],
    find_residuals: Callable[[TrialPoint], list[Coefficient]],
    residuals: list[Coefficient],
    point: TrialPoint,
) -> tuple[np.ndarray, float]:
    """Their derivatives by the logarithm of each symbol, and how finely they fix a root."""
    nudged = [
        find_residuals(point.move({x: point.evaluate(x).value * (1 + _NUDGE)})) for x in symbols
    ]
    slopes = np.array([_list_values(each) - _list_values(residuals) for each in nudged], float).T
    errors = np.array([[x.error * float(abs(x.value)) for x in each] for each in nudged]).max(
        axis=0
    )
    return slopes / _NUDGE, float((errors * _NUDGE / (np.abs(slopes).max(axis=1) + 1e-300)).max())


def _polish_root(
    root: ImplicitRoot,
    point: TrialPoint,
    residuals: list[Coefficient],
    slopes: np.ndarray,
    rounding: float,
) -> dict[sp.Symbol, Coefficient]:
    """Broyden's method, from the values that the constants have."""
    values, error = (
        _list_values([point.evaluate(x) for x in root.symbols]),
        max(100 * rounding, _ENOUGH),
    )
    norms = np.abs(slopes).max(axis=1) + 1e-300
    slopes, before = slopes / norms[:, None], _list_values(residuals).astype(float) / norms
    for _ in range(30):
        step = -np.linalg.lstsq(slopes, before)[0]
        values = values + values * step
        if (size := np.abs(step).max()) < error:
            return {
                x: Coefficient(value, error, formula=x)
                for x, value in zip(root.symbols, values, strict=True)
            }
        if not size < 0.5:
            break
        moved = point.move(dict(zip(root.symbols, values, strict=True)))
        after = _list_values(root.find_residuals(moved)).astype(float) / norms
        slopes = slopes + np.outer(after - before - slopes @ step, step) / (step @ step)
        before = after
    raise ArithmeticError("Newton's method finds no root nearby")
