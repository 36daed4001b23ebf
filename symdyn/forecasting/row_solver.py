"""Step the equations of `row_moments` over many SGD steps at a time.

They are stiff, so the linear relaxation is summed exactly and only the rest is interpolated: the
second-order exponential integrator of Cox and Matthews (J. Comput. Phys. 176, 2002), with sums over
whole steps in place of its integrals. A stride of one step is the equations' own map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from symdyn.core.progress import Progress
from symdyn.forecasting import moments
from symdyn.forecasting.checks import HeadTraining
from symdyn.forecasting.margins import (
    NODES,
    WeightMoments,
    average_over_outputs,
    compute_deviations,
)
from symdyn.forecasting.row_moments import C_ij, RowEquations, h_i, h_j
from symdyn.forecasting.rows import LabelledRows
from symdyn.model.evaluate import make_function

STALE_CURVATURE = 0.15
"""The Hessian is found anew when some row's curvature has changed by this fraction."""
PROBE = 2 / 3
"""Where in a stride the rest is sampled. A line through there sums a parabola correctly too."""
CHUNK_ROWS = 2048
MAX_CORRELATED = 200
"""Of more weights only the variances are kept. That is much faster, and usually as good."""
ALWAYS_CORRELATED = 64
"""Between the two, the correlations are kept if the resolution affords them."""


@dataclass(frozen=True)
class Resolution:
    """``correlation_work`` is the most rows × weights² that a whole covariance may take."""

    strides_per_decade: int
    nodes: int
    correlation_work: float


FINE, COARSE = Resolution(8, NODES, 2**26), Resolution(4, 4, 0)


class _State(NamedTuple):
    """The weights' moments, or a change of them. The covariance may be its diagonal alone."""

    mean: np.ndarray
    covariance: np.ndarray


class _Curvature(NamedTuple):
    """Of each row, and their average as the covariance is kept: whole, or its diagonal."""

    by_row: np.ndarray
    matrix: np.ndarray


class _RowSystem:
    def __init__(
        self,
        equations: RowEquations,
        rows: LabelledRows,
        chances: np.ndarray,
        sgd: HeadTraining,
        resolution: Resolution,
    ) -> None:
        """``rows`` are in the eigenbasis, and are drawn with the given ``chances``."""
        self._equations, self._rows, self._chances = equations, rows, chances
        self._parameters, self._nodes = (sgd.rate, sgd.decay), resolution.nodes
        self._chunks = [slice(at, at + CHUNK_ROWS) for at in range(0, len(chances), CHUNK_ROWS)]
        affordable = max(np.sqrt(resolution.correlation_work / len(chances)), ALWAYS_CORRELATED)
        self.is_whole = rows.x.shape[1] <= min(affordable, MAX_CORRELATED)
        self._known_curvatures = np.full(len(chances), np.nan)
        self._hessian = np.zeros(0), np.zeros((0, 0))

    def _pair(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its components i and j, at each entry of the covariance that is kept."""
        return (vector[:, None], vector[None, :]) if self.is_whole else (vector, vector)

    def _average_rows(self, state: _State) -> tuple[list[np.ndarray], np.ndarray]:
        averages = self._equations.averages
        factors = tuple(average.factor for average in averages)
        totals = [np.zeros_like(state[average.is_matrix]) for average in averages]
        curvatures = np.empty(len(self._chances))
        for chunk in self._chunks:
            z, y = self._rows.x[chunk], self._rows.y[chunk]
            deviations = compute_deviations(z, state.covariance[None])[:, 0]
            values = average_over_outputs(factors, y, z @ state.mean, deviations, self._nodes)
            values *= self._chances[chunk]
            for total, own, average in zip(totals, values, averages, strict=True):
                if not average.is_matrix:
                    total += own @ z
                else:
                    total += (
                        (z.T * own) @ z if self.is_whole else np.einsum("n,ni,ni->i", own, z, z)
                    )
            curvatures[chunk] = values[averages.index(self._equations.curvature)]
        return totals, curvatures

    def compute_change(self, state: _State) -> tuple[_State, _Curvature]:
        equations, multiply = self._equations, np.matmul if self.is_whole else np.multiply
        totals, curvatures = self._average_rows(state)
        arguments = [*self._parameters, *self._pair(state.mean), state.covariance]
        for total, average in zip(totals, equations.averages, strict=True):
            if average.is_matrix:
                right = multiply(total, state.covariance)
                arguments += [total, right.T, right, multiply(right, total)]
            else:
                arguments += self._pair(total)
        of_mean, of_covariance = _compile_steps(equations)(*arguments)
        matrix = totals[equations.averages.index(equations.curvature)]
        return _State(of_mean.ravel(), of_covariance), _Curvature(curvatures, matrix)

    def find_relaxation(self, curvature: _Curvature) -> tuple[_State, np.ndarray]:
        """The fractions by which the moments relax in a step, and the directions of each."""
        if self.is_whole:
            self._hessian = np.linalg.eigh(curvature.matrix)
        elif not np.allclose(curvature.by_row, self._known_curvatures, STALE_CURVATURE, 0):
            self._known_curvatures, matrix = (
                curvature.by_row,
                np.zeros((len(curvature.matrix),) * 2),
            )
            for chunk in self._chunks:
                scaled = self._rows.x[chunk] * np.sqrt(curvature.by_row[chunk, None])
                matrix += scaled.T @ scaled
            self._hessian = np.linalg.eigh(matrix)
        values, directions = self._hessian
        compute = _compile_relaxation(self._equations)
        paired = self._pair(values if self.is_whole else curvature.matrix)
        of_mean, _ = compute(*self._parameters, values, values)
        return _State(of_mean, compute(*self._parameters, *paired)[1]), directions

    def rotate(self, state: _State, directions: np.ndarray) -> _State:
        """A diagonal covariance stays in the rows' own basis."""
        turned = directions.T @ state.covariance @ directions if self.is_whole else state.covariance
        return _State(state.mean @ directions, turned)


@cache
def _compile_steps(equations: RowEquations) -> Callable[..., list[np.ndarray]]:
    averages = [symbol for average in equations.averages for symbol in average.symbols.values()]
    arguments = (moments.rate, moments.decay, moments.m_i, moments.m_j, C_ij, *averages)
    return make_function(arguments, [equations.mean_step, equations.covariance_step])


@cache
def _compile_relaxation(equations: RowEquations) -> Callable[..., list[np.ndarray]]:
    formulas = [equations.mean_rate, equations.covariance_rate]
    return make_function((moments.rate, moments.decay, h_i, h_j), formulas)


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
    system = _RowSystem(equations, rotated, chances, sgd, resolution)
    ends = list_stride_ends(last, resolution)
    width = basis.shape[1]
    states = [_State(np.zeros(width), np.zeros((width, width) if system.is_whole else width))]
    for stride in np.diff(ends):
        states.append(_take_stride(system, states[-1], stride))
        if progress:
            progress(len(states) / len(ends))
    means, covariances = (
        scipy.interpolate.CubicSpline(np.log1p(ends), part) for part in zip(*states, strict=True)
    )
    return WeightMoments(
        basis, lambda steps: (means(np.log1p(steps)), covariances(np.log1p(steps)))
    )


def _take_stride(system: _RowSystem, state: _State, stride: int) -> _State:
    change, curvature = system.compute_change(state)
    if stride == 1:
        return _State(*map(np.add, state, change))
    rates, directions = system.find_relaxation(curvature)
    probe = round(PROBE * stride)
    steady, rising = zip(*(_sum_relaxation(own, stride) for own in rates), strict=True)

    def move(by: _State) -> _State:
        return _State(*map(np.add, state, system.rotate(by, directions.T)))

    first = system.rotate(change, directions)
    predicted = _State(*map(np.multiply, (_sum_relaxation(own, probe)[0] for own in rates), first))
    second = system.rotate(system.compute_change(move(predicted))[0], directions)
    parts = zip(predicted, second, first, rates, strict=True)
    rises = [(new - old + rate * x) * stride / probe for x, new, old, rate in parts]
    pushes = zip(steady, first, rising, rises, strict=True)
    return move(_State(*(kept * push + weight * rise for kept, push, weight, rise in pushes)))


def _sum_relaxation(rates: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """What is left, after ``stride`` steps, of a steady push and of one that rises from 0 to 1."""
    rates = rates.clip(min=1e-6 / stride)
    with np.errstate(divide="ignore"):
        steady = -np.expm1(stride * np.log1p(-rates.clip(max=1))) / rates
    return steady, (stride - steady) / (stride * rates)
