"""Averages over normal weights. Each row's output w·x is then normal too."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy as sp
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from symdyn.forecasting import moments
from symdyn.forecasting.metrics import assign_cells, tabulate_metrics
from symdyn.forecasting.rows import LabelledRows
from symdyn.model.evaluate import make_function

NODES = 12
"""Of the Gauss-Hermite rule for a row's output."""
CHUNK_OUTPUTS = 2**15
LEAST_CHUNK_ROWS = 128


@dataclass(frozen=True)
class WeightMoments:
    """The weights' means and covariances along the columns of ``basis``, with the steps first.

    The covariances are matrices, or else their diagonals.
    """

    basis: np.ndarray
    at: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    def draw(self, step: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Normal weights with the moments of ``step``, as (count, features)."""
        (mean,), (covariance,) = self.at(np.array([step]))
        noise = rng.normal(size=(count, len(mean)))
        if covariance.ndim == 1:
            return (mean + noise * np.sqrt(covariance.clip(min=0))) @ self.basis.T
        variances, directions = np.linalg.eigh(covariance)
        return (mean + noise * np.sqrt(variances.clip(min=0)) @ directions.T) @ self.basis.T


def compute_deviations(z: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Of the outputs of the rows ``z``, as (rows, steps)."""
    if covariances.ndim == 2:
        variances = z**2 @ covariances.T
    else:
        variances = np.column_stack([np.einsum("ni,ni->n", z @ own, z) for own in covariances])
    return np.sqrt(variances.clip(min=0))


def average_over_outputs(
    formulas: tuple[sp.Expr, ...],
    y: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    nodes: int = NODES,
) -> np.ndarray:
    """The mean of each formula in ``y`` and ``yhat``, for a normal ``yhat``."""
    function, totals = compile_formulas(formulas), np.zeros((len(formulas), *means.shape))
    for node, weight in zip(*_make_gauss_rule(nodes), strict=True):
        for total, values in zip(totals, function(y, means + node * deviations), strict=True):
            total += weight * values
    return totals


@cache
def compile_formulas(formulas: tuple[sp.Expr, ...]) -> Callable[..., list[np.ndarray]]:
    return make_function((moments.y, moments.yhat), list(formulas))


@cache
def _make_gauss_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermegauss(size)
    return nodes, weights / weights.sum()


def measure_rows(
    batches: Iterable[LabelledRows],
    groups: int,
    weights: WeightMoments,
    steps: np.ndarray,
    loss: sp.Expr | None,
) -> dict[str, np.ndarray]:
    """The expected error rates, and the ``loss`` if there is one, in one pass over the rows."""
    mean_weights, covariances = weights.at(steps)
    counts, (losses, mistakes) = np.zeros(2 * groups), np.zeros((2, 2 * groups, len(steps)))
    size = max(CHUNK_OUTPUTS // len(steps), LEAST_CHUNK_ROWS)
    for rows in (part for batch in batches for part in batch.split(size)):
        z, y, cells = rows.x @ weights.basis, rows.y[:, None], assign_cells(rows, groups)
        means, deviations = z @ mean_weights.T, compute_deviations(z, covariances)
        counts += cells.sum(axis=1)
        # An output of exactly 0, as at the start, counts as half a mistake.
        with np.errstate(over="ignore"):
            mistakes += cells @ ndtr(-y * means / np.maximum(deviations, np.finfo(float).tiny))
        if loss is not None:
            losses += cells @ average_over_outputs((loss,), y, means, deviations)[0]
    return tabulate_metrics(counts, None if loss is None else losses, mistakes)
