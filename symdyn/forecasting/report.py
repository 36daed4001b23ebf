"""What a forecast found, as data and in words."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from symdyn.core import dataset
from symdyn.core.dataset import record_provenance
from symdyn.core.report import Report
from symdyn.forecasting.checks import HeadTraining
from symdyn.forecasting.landmarks import Stop
from symdyn.forecasting.metrics import RATES
from symdyn.forecasting.mixture import Mixture
from symdyn.forecasting.moments import MomentEquations
from symdyn.forecasting.row_moments import RowEquations
from symdyn.forecasting.shares import BestShares
from symdyn.forecasting.summary import write_summary
from symdyn.forecasting.verify import Gap, find_worst_gap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from symdyn.forecasting.phases import Explanation


def label_by_step(steps: np.ndarray, values: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Make a Dataset of arrays that run over ``steps``."""
    return xr.Dataset({name: ("steps", v) for name, v in values.items()}, coords={"steps": steps})


@dataclass(frozen=True, repr=False)
class Forecast(Report):
    """Expected learning curves, as `forecast` and `forecast_spectrum` give them.

    Attributes
    ----------
    data : xarray.Dataset
        The losses and error rates at the steps asked for. ``forecast["loss"]`` reads it.
    critical_learning_rate : float
        The largest stable ``lr``.
    verification : dict or None
        How far each curve is from the real runs, if any were made.
    groups : list of str
        The names of the groups.
    classes : list of str
        The labels that became -1 and +1. There are none for numeric targets.
    crossings : dict or None
        For each pair of groups, the steps at which their curves change order.
    best_stop : Stop or None
        The step with the smallest gap between the worst group and the best.
    mixture : Mixture or None
        The nearest teacher mixture, for two groups and two classes.
    explanation : Explanation or None
        That mixture's phases, if they were asked for.
    lr : float
        The learning rate that was used.
    metric : str
        What ``best_stop`` and ``best_shares`` compare between the groups.
    best_shares : BestShares or None
        The sampling shares under which the worst group ends best.
    limiting_columns : list of str
        The features that make the stable rate small, if a few do.
    encoded : dict
        The values of each column that was encoded as a category.
    dropped_rows : list of int
        How many rows lacked a value: in the training table, and then in the held-out one.

    Examples
    --------
    >>> spectrum = symdyn.Spectrum.power_law(10, exponent=1)
    >>> found = symdyn.forecast_spectrum(spectrum, lr=0.1, steps=[0, 99])
    >>> found["loss"].values.round(3)
    array([1.   , 0.028])
    """

    data: xr.Dataset
    curve: xr.Dataset
    equations: MomentEquations | RowEquations
    critical_learning_rate: float
    verification: dict[str, Gap] | None = None
    groups: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    crossings: dict[str, list[float]] | None = None
    best_stop: Stop | None = None
    mixture: Mixture | None = None
    explanation: "Explanation | None" = None
    sgd: HeadTraining = field(kw_only=True)
    metric: str = "loss"
    best_shares: BestShares | None = None
    limiting_columns: list[str] = field(default_factory=list)
    limit_cause: str = ""
    encoded: dict[str, list[str]] = field(default_factory=dict)
    dropped_rows: list[int] = field(default_factory=list)

    @property
    def lr(self) -> float:
        """The learning rate that was used."""
        return self.sgd.rate

    def __getitem__(self, name: str) -> xr.DataArray:
        return self.data[name]

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the curves.

        Parameters
        ----------
        path : path, optional
            Where to save the figure.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> spectrum = symdyn.Spectrum.power_law(10, exponent=1)
        >>> found = symdyn.forecast_spectrum(spectrum, lr=0.1, steps=[0, 99])
        >>> figure = found.plot("forecast.pdf")
        """
        from symdyn.forecasting import plot
        from symdyn.plots import style

        figure = plot.draw_forecast(self)
        if path:
            style.save_figure(figure, path)
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the curves to a file.

        Parameters
        ----------
        path : path
            A name that ends in .csv or .nc (NetCDF).

        Examples
        --------
        >>> spectrum = symdyn.Spectrum.power_law(10, exponent=1)
        >>> found = symdyn.forecast_spectrum(spectrum, lr=0.1, steps=[0, 99])
        >>> found.save("forecast.csv")
        """
        data = self.data
        if str(path).lower().endswith(".nc"):
            # NetCDF reads a slash in a name as a folder. The attribute `groups` has the true names.
            data = data.rename({name: str(name).replace("/", "∕") for name in data})
        dataset.save_dataset(data, path)

    def latex(self) -> str:
        r"""Typeset the derivation and this forecast's figures as a document.

        Returns
        -------
        str

        Examples
        --------
        >>> spectrum = symdyn.Spectrum.power_law(10, exponent=1)
        >>> found = symdyn.forecast_spectrum(spectrum, lr=0.1, steps=[0, 99])
        >>> "\\begin{document}" in found.latex()
        True
        """
        from symdyn.forecasting.latex import write_forecast_document

        return write_forecast_document(
            self.equations, dataset.list_columns(self.select_shown()), self.summary()
        )

    def _collect_content(self) -> dict[str, Any]:
        return dataset.list_arrays(self.data) | self.findings()

    def _write_lines(self) -> list[str]:
        return [self.select_shown().to_dataframe().to_string(max_rows=20), *self.summary()]

    def with_verification(
        self, names: dict[str, list[str]], real: tuple[np.ndarray, np.ndarray], compared: list[str]
    ) -> Self:
        """Add the real runs' mean and standard error, which have a column for each name."""
        values: dict[str, tuple[str, np.ndarray]] = {}
        gaps, steps = {}, self.data["steps"].values
        columns = [(metric, name) for metric, own in names.items() for name in own]
        for (metric, name), mean, error in zip(columns, real[0].T, real[1].T, strict=True):
            values |= {f"real_{name}": ("steps", mean), f"standard_error_{name}": ("steps", error)}
            if metric in compared and not np.isnan(forecast := self.data[name].values).all():
                gaps[name] = find_worst_gap(steps, forecast, mean, error, metric in RATES)
        return replace(self, data=self.data.assign(values), verification=gaps)

    def with_provenance(self, kind: str, **details: Any) -> Self:
        """Record in ``data`` how the forecast was made, and what it found."""
        return replace(self, data=record_provenance(self.data, kind, **details, **self.findings()))

    def findings(self) -> dict[str, Any]:
        """Give everything but the curves, in plain types."""
        gaps = self.verification
        return {
            "groups": self.groups,
            "classes": self.classes,
            "critical_learning_rate": self.critical_learning_rate,
            "crossings": self.crossings,
            "best_stop": self.best_stop and asdict(self.best_stop),
            "mixture": self.mixture and asdict(self.mixture),
            "explanation": self.explanation and asdict(self.explanation),
            "verification": gaps and {name: asdict(gap) for name, gap in gaps.items()},
            "lr": self.lr,
            "training_loss": self.sgd.loss,
            "batch": self.sgd.batch,
            "metric": self.metric,
            "best_shares": self.best_shares and asdict(self.best_shares),
            "limiting_columns": self.limiting_columns,
            "encoded": self.encoded,
            "dropped_rows": self.dropped_rows,
        }

    def summary(self) -> list[str]:
        """State the findings, a line each."""
        return write_summary(self)

    def name_columns(self, metric: str) -> list[str]:
        """Name the variables of ``metric``: for all rows, and then for each group."""
        return [metric, *(f"{metric}_{group}" for group in self.groups)]

    def select_shown(self) -> xr.Dataset:
        """Give the losses and the chosen metric, which is what is printed step by step."""
        hidden = {
            prefix + name
            for metric in RATES
            if metric != self.metric
            for prefix in ("", "real_", "standard_error_")
            for name in self.name_columns(metric)
        }
        trained = tuple(f"train_{metric}" for metric in RATES)
        return self.data[
            [n for n in self.data if n not in hidden and not str(n).startswith(trained)]
        ]
