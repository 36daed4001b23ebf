"""The tables and the training of a linear head, and the curves that they lead to."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
import sympy as sp

from symdyn.core.errors import ArgumentError, UnsupportedError
from symdyn.core.progress import Progress
from symdyn.forecasting import moments, volterra
from symdyn.forecasting.checks import HeadTraining
from symdyn.forecasting.landmarks import Curves, make_step_grid
from symdyn.forecasting.margins import WeightMoments, measure_rows
from symdyn.forecasting.row_moments import RowEquations, derive_row_equations
from symdyn.forecasting.row_solver import FINE, Resolution, solve_row_equations
from symdyn.forecasting.rows import LabelledRows, load_rows, stream_rows
from symdyn.forecasting.statistics import GroupMoments, Preparation
from symdyn.forecasting.tables.table import DataTable

TRAINING_LOSSES = {"squared": moments.TRAINING_LOSS, "logistic": moments.LOGISTIC_LOSS}
MAX_LOGISTIC_ROWS, MAX_LOGISTIC_CELLS = 10**6, 2**26
LEAST_LENGTH = 1e-100
"""Of E |x|²."""
MEASURED_PER_DECADE = 16
MAX_MEASURED_STEPS = 300
"""Up to this many steps that were asked for are measured on the rows, and not interpolated."""


@dataclass(frozen=True)
class MeasuredTable:
    """A table on which the head is measured. Its variables' names start with ``prefix``."""

    prefix: str
    table: DataTable
    preparation: Preparation
    moments: GroupMoments

    def name_columns(self, metric: str) -> list[str]:
        """For all rows, and then for each group."""
        name = self.prefix + metric
        return [name, *(f"{name}_{group}" for group in self.moments.names)]

    def with_overall(self, losses: np.ndarray) -> np.ndarray:
        return np.column_stack([losses @ self.moments.shares, losses])

    @cached_property
    def rows(self) -> LabelledRows:
        return load_rows(self.table, self.preparation, self.moments)

    def read_rows(self) -> Iterable[LabelledRows]:
        """From memory if they are there already."""
        return [self.rows] if "rows" in vars(self) else stream_rows(self.table, self.preparation)


def check_logistic_size(rows: int, width: int) -> None:
    if rows > MAX_LOGISTIC_ROWS or rows * width > MAX_LOGISTIC_CELLS:
        most = min(MAX_LOGISTIC_ROWS, MAX_LOGISTIC_CELLS // width)
        raise UnsupportedError(
            f"the logistic forecast holds the training rows in memory, up to {most:,} rows of "
            f"{width:,} features. Give it a sample of the rows, or use --loss squared"
        )


def build_system(
    parts: list[MeasuredTable], shares: np.ndarray, loss: str, batch: int
) -> volterra.Volterra:
    """For the squared loss, or for the one that is nearest to another loss at the start."""
    if shares @ parts[0].moments.length2 < LEAST_LENGTH:
        raise ArgumentError("the features are all zero, or constant and standardised")
    quadratic = moments.approximate_at_start(TRAINING_LOSSES[loss])
    return volterra.build_from_moments(
        moments.derive_moment_equations(training_loss=quadratic, batch=sp.Integer(batch)),
        shares,
        [matrix for part in parts for matrix in part.moments.xx],
        np.concatenate([part.moments.xy for part in parts]),
        np.concatenate([part.moments.yy for part in parts]),
    )


@dataclass(frozen=True)
class HeadProblem:
    """The first of ``parts`` is trained on. The forecast goes as far as the step ``last``."""

    parts: list[MeasuredTable]
    system: volterra.Volterra
    sgd: HeadTraining
    last: int
    progress: Progress | None = None
    resolution: Resolution = FINE

    @property
    def equations(self) -> moments.MomentEquations | RowEquations:
        if self.sgd.loss == "squared":
            return self.system.equations
        return derive_row_equations(TRAINING_LOSSES[self.sgd.loss], sp.Integer(self.sgd.batch))

    @cached_property
    def squared_losses(self) -> Curves:
        """Of every group of every table."""
        return self.system.losses(self.sgd.rate, self.sgd.decay)

    @cached_property
    def weights(self) -> WeightMoments:
        equations = self.equations
        if not isinstance(equations, RowEquations):
            return self.system.weights(self.sgd.rate, self.sgd.decay)
        assert self.system.directions is not None
        rows, shares, basis = self.parts[0].rows, self.system.shares, self.system.directions.basis
        return solve_row_equations(
            equations, rows, shares, basis, self.sgd, self.last, self.resolution, self.progress
        )

    def predict_curves(
        self, part: MeasuredTable, steps: np.ndarray, with_rates: bool
    ) -> dict[str, Curves]:
        """Each metric, as a function from steps to (steps, all rows and then each group)."""
        curves: dict[str, Curves] = {}
        if self.sgd.loss == "squared":
            trained = len(self.system.shares)
            own = slice(trained) if part is self.parts[0] else slice(trained, None)
            curves["loss"] = lambda at: part.with_overall(self.squared_losses(at)[:, own])
        if with_rates:
            grid = make_step_grid(max(self.last, 1), MEASURED_PER_DECADE)
            grid = np.union1d(grid, steps) if len(steps) <= MAX_MEASURED_STEPS else grid
            for metric, values in self.measure(part, grid).items():
                curves[metric] = _interpolate(grid, values)
        return curves

    def measure(self, part: MeasuredTable, steps: np.ndarray) -> dict[str, np.ndarray]:
        """The metrics that need the rows: all but the squared loss."""
        loss = None if self.sgd.loss == "squared" else TRAINING_LOSSES[self.sgd.loss]
        weights = self.weights  # which may load the rows
        return measure_rows(part.read_rows(), len(part.moments.names), weights, steps, loss)


def _interpolate(steps: np.ndarray, values: np.ndarray) -> Curves:
    """Without overshoot, in the logarithm of the step. A column of NaN stays NaN."""
    places, distinct = np.unique(np.log1p(steps), return_index=True)
    with np.errstate(over="ignore"):  # it divides by slopes, which vanish where a rate is 0
        spline = scipy.interpolate.PchipInterpolator(places, np.nan_to_num(values[distinct]))
    return lambda at: np.where(np.isnan(values[0]), np.nan, spline(np.log1p(at)).clip(min=0))
