"""Step the equations of `row_moments` over many SGD steps at a time.

They are stiff, so the linear relaxation is summed exactly and only the rest is interpolated: the
second-order exponential integrator of Cox and Matthews (J. Comput. Phys. 176, 2002), with sums over
whole steps in place of its integrals. A stride of one step is the equations' own map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from symdyn.core.progress import Progress
from symdyn.forecasting import moments
from symdyn.forecasting.checks import HeadTraining
from symdyn.forecasting.margins import NODES, WeightMoments, average_over_outputs
from symdyn.forecasting.row_moments import RowEquations, c_i
from symdyn.forecasting.rows import LabelledRows
from symdyn.model.evaluate import make_function

STALE_CURVATURE = 0.15
"""The Hessian is found anew when some row's curvature has changed by this fraction."""
CHUNK_ROWS = 2048


@dataclass(frozen=True)
class Resolution:
    strides_per_decade: int
    nodes: int


FINE, COARSE = Resolution(8, NODES), Resolution(4, 4)


@dataclass(frozen=True)
class _Change:
    """What one step does to the means and the variances, and how fast they relax."""

    mean: np.ndarray
    variance: np.ndarray
    variance_rate: np.ndarray
    curvatures: np.ndarray  # (rows,)


class _RowSystem:
    def __init__(
        self,
        equations: RowEquations,
        rows: LabelledRows,
        chances: np.ndarray,
        sgd: HeadTraining,
        nodes: int,
    ) -> None:
        """``rows`` are in the eigenbasis, and are drawn with the given ``chances``."""
        self._equations, self._rows, self._chances = equations, rows, chances
        self._parameters, self._nodes = (sgd.rate, sgd.decay), nodes
        self._chunks = [slice(at, at + CHUNK_ROWS) for at in range(0, len(chances), CHUNK_ROWS)]

    def compute_change(self, mean: np.ndarray, variance: np.ndarray) -> _Change:
        averages = self._equations.averages
        factors = tuple(average.factor for average in averages)
        totals, curvatures = np.zeros((len(averages), len(mean))), np.empty(len(self._chances))
        for chunk in self._chunks:
            z = self._rows.x[chunk]
            powers = {1: z, 2: z * z}
            deviations = np.sqrt(powers[2] @ variance)
            y = self._rows.y[chunk]
            values = average_over_outputs(factors, y, z @ mean, deviations, self._nodes)
            values *= self._chances[chunk]
            for total, own, average in zip(totals, values, averages, strict=True):
                total += own @ powers[average.power]
            curvatures[chunk] = values[averages.index(self._equations.curvature)]
        compute = _compile_steps(self._equations)
        of_mean, of_variance, variance_rate = compute(mean, variance, *self._parameters, *totals)
        return _Change(of_mean, of_variance, variance_rate, curvatures)

    def find_relaxation(self, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fractions by which the mean relaxes in a step, and the directions of each."""
        hessian = np.zeros((self._rows.x.shape[1],) * 2)
        for chunk in self._chunks:
            scaled = self._rows.x[chunk] * np.sqrt(curvatures[chunk, None])
            hessian += scaled.T @ scaled
        values, directions = np.linalg.eigh(hessian)
        scale, shrinkage = _compile_relaxation(self._equations)(*self._parameters)
        return scale * values + shrinkage, directions


@cache
def _compile_steps(equations: RowEquations) -> Callable[..., tuple[np.ndarray, ...]]:
    averages = [average.symbol for average in equations.averages]
    formulas = [equations.mean_step, equations.variance_step, equations.variance_rate]
    return make_function((moments.m_i, c_i, moments.rate, moments.decay, *averages), formulas)


@cache
def _compile_relaxation(equations: RowEquations) -> Callable[..., list[float]]:
    formulas = [equations.curvature_scale, equations.shrinkage]
    return make_function((moments.rate, moments.decay), formulas)


def list_stride_ends(last: int, resolution: Resolution) -> np.ndarray:
    """Single steps at first, then strides that grow, until two have passed ``last``.

    So a step's values hardly depend on how far the forecast goes.
    """
    ends = [0, 1, 2]
    while ends[-3] < last:
        ends.append(max(ends[-1] + 1, int(ends[-1] * 10 ** (1 / resolution.strides_per_decade))))
    return np.array(ends)


def solve_row_equations(
    equations: RowEquations,
    rows: LabelledRows,
    shares: np.ndarray,
    basis: np.ndarray,
    sgd: HeadTraining,
    last: int,
    resolution: Resolution,
    progress: Progress | None,
) -> WeightMoments:
    """From w = 0 to step ``last``. A step draws a group by its share, and then one of its rows."""
    chances = (shares / np.bincount(rows.groups))[rows.groups]
    rotated = LabelledRows(rows.x @ basis, rows.y, rows.groups)
    system = _RowSystem(equations, rotated, chances, sgd, resolution.nodes)
    ends = list_stride_ends(last, resolution)
    states = np.zeros((len(ends), 2, basis.shape[1]))
    known = None
    for index, stride in enumerate(np.diff(ends)):
        change = system.compute_change(*states[index])
        if stride == 1:
            states[index + 1] = states[index] + (change.mean, change.variance)
        else:
            if known is None or not np.allclose(change.curvatures, known, STALE_CURVATURE, 0):
                known, relaxation = change.curvatures, system.find_relaxation(change.curvatures)
            states[index + 1] = _take_stride(system, states[index], change, relaxation, stride)
        states[index + 1, 1] = states[index + 1, 1].clip(min=0)
        if progress:
            progress((index + 1) / len(ends))
    spline = scipy.interpolate.CubicSpline(np.log1p(ends), states)

    def evaluate(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = spline(np.log1p(steps))
        return values[:, 0], values[:, 1].clip(min=0)

    return WeightMoments(basis, evaluate)


def _take_stride(
    system: _RowSystem,
    state: np.ndarray,
    change: _Change,
    relaxation: tuple[np.ndarray, np.ndarray],
    stride: int,
) -> np.ndarray:
    mean_rates, directions = relaxation
    rates = np.array([mean_rates, change.variance_rate])
    steady, rising = _sum_relaxation(rates, stride)

    def rotate(change: _Change) -> np.ndarray:
        return np.array([change.mean @ directions, change.variance])

    def move(by: np.ndarray) -> np.ndarray:
        return np.array([state[0] + directions @ by[0], (state[1] + by[1]).clip(min=0)])

    predicted = steady * rotate(change)
    surprise = rotate(system.compute_change(*move(predicted))) - rotate(change) + rates * predicted
    return move(predicted + rising * surprise)


def _sum_relaxation(rates: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """What is left, after ``stride`` steps, of a steady push and of one that rises from 0 to 1."""
    rates = rates.clip(min=1e-6 / stride)
    with np.errstate(divide="ignore"):
        steady = -np.expm1(stride * np.log1p(-rates.clip(max=1))) / rates
    return steady, (stride - steady) / (stride * rates)
