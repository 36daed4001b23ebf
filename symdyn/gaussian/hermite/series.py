"""Long Hermite series in double precision: the data that compiled equations read."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from symdyn.gaussian.hermite.panels import Z, choose_panels, make_sampler, place_gauss_rule
from symdyn.gaussian.piecewise import bound_degree
from symdyn.model import limits

MAX_TERMS = limits.MAX_WIDTH
_NOISE = 1e-14  # a sum below this share of the size of its terms is rounding error


@dataclass(frozen=True)
class Series:
    """``rest`` is the sum of the squares of the coefficients that are not listed."""

    coefficients: np.ndarray
    rest: float

    @property
    def square(self) -> float:
        return float(self.coefficients @ self.coefficients + self.rest)

    def first(self, count: int) -> np.ndarray:
        return np.pad(self.coefficients[:count], (0, max(count - len(self.coefficients), 0)))

    def past(self, count: int) -> np.ndarray:
        """For each degree below ``count``, the sum of the squares of all higher coefficients."""
        squares = self.first(max(count, len(self.coefficients)) + 1)[1:] ** 2
        return np.cumsum(squares[::-1])[::-1][:count] + self.rest


def convert_polynomial(formula: sp.Expr) -> list[sp.Expr]:
    """Exactly, by Horner's rule with z He_k = He_(k+1) + k He_(k-1)."""
    zero, found = sp.S.Zero, list[sp.Expr]()
    expanded = sp.expand(formula)
    for power in range(bound_degree(expanded, [Z]) or 0, -1, -1):
        lower, upper = [expanded.coeff(Z, power), *found], [*found[1:], zero, zero]
        found = [below + (k + 1) * upper[k] for k, below in enumerate(lower)]
    return [sp.expand(value * sp.sqrt(sp.factorial(k))) for k, value in enumerate(found)]


@lru_cache(maxsize=64)
def compute_series(formula: sp.Expr) -> Series:
    """The coefficients down to rounding error, or the first `MAX_TERMS`. Zeros are exact."""
    if bound_degree(formula, [Z]) is not None:
        exact = np.array([float(value) for value in convert_polynomial(formula)])
        return Series(exact, 0.0)
    nodes, weights = (part.ravel() for part in place_gauss_rule(*choose_panels(formula)))
    # Hermite functions are bounded, so the recurrence neither overflows nor loses digits.
    previous, current = np.zeros_like(nodes), np.exp(-(nodes**2) / 4) / (2 * np.pi) ** 0.25
    values = make_sampler(formula)(nodes) * current
    weighted = weights * values
    square, sizes = float(weighted @ values), np.abs(weighted)
    found = np.zeros(MAX_TERMS)
    for k in range(MAX_TERMS):
        value = weighted @ current
        found[k] = value if abs(value) > _NOISE * (sizes @ np.abs(current)) else 0.0
        if k % 32 == 31 and not found[k - 31 : k].any() and found @ found >= square * (1 - 1e-13):
            return Series(found[: np.flatnonzero(found).max(initial=0) + 1], 0.0)
        previous, current = current, (nodes * current - np.sqrt(k) * previous) / np.sqrt(k + 1)
    return Series(found, max(square - float(found @ found), 0.0))
