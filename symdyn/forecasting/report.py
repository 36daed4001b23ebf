"""What a forecast found, as data and in words."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from symdyn.core import dataset
from symdyn.core.dataset import record_provenance
from symdyn.core.report import Report
from symdyn.forecasting.landmarks import MAX_CROSSING_GROUPS, Stop
from symdyn.forecasting.mixture import Mixture
from symdyn.forecasting.moments import MomentEquations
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
        The losses at the steps asked for. ``forecast["loss"]`` reads it.
    critical_learning_rate : float
        The largest stable ``lr``.
    verification : dict or None
        How far each loss is from the real runs, if any were made.
    groups : list of str
        The names of the groups.
    classes : list of str
        The labels that became -1 and +1. There are none for numeric targets.
    crossings : dict or None
        For each pair of groups, the steps at which their losses change order.
    best_stop : Stop or None
        The step with the smallest gap between the worst group and the best.
    mixture : Mixture or None
        The nearest teacher mixture, for two groups and two classes.
    explanation : Explanation or None
        That mixture's phases, if they were asked for.

    Examples
    --------
    >>> spectrum = symdyn.Spectrum.power_law(10, exponent=1)
    >>> found = symdyn.forecast_spectrum(spectrum, lr=0.1, steps=[0, 99])
    >>> found["loss"].values.round(3)
    array([1.   , 0.028])
    """

    data: xr.Dataset
    curve: xr.Dataset
    equations: MomentEquations
    critical_learning_rate: float
    verification: dict[str, Gap] | None = None
    groups: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    crossings: dict[str, list[float]] | None = None
    best_stop: Stop | None = None
    mixture: Mixture | None = None
    explanation: "Explanation | None" = None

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
            self.equations, dataset.list_columns(self.data), self.summary()
        )

    def _collect_content(self) -> dict[str, Any]:
        return dataset.list_arrays(self.data) | self.findings()

    def _write_lines(self) -> list[str]:
        return [self.data.to_dataframe().to_string(max_rows=20), *self.summary()]

    def with_verification(self, names: list[str], real: tuple[np.ndarray, np.ndarray]) -> Self:
        """Add the real runs' mean and standard error, which have a column for each name."""
        values: dict[str, tuple[str, np.ndarray]] = {}
        gaps, steps = {}, self.data["steps"].values
        for name, mean, error in zip(names, real[0].T, real[1].T, strict=True):
            values |= {f"real_{name}": ("steps", mean), f"standard_error_{name}": ("steps", error)}
            gaps[name] = find_worst_gap(steps, self.data[name].values, mean, error)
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
        }

    def summary(self) -> list[str]:
        """State the findings, a line each."""
        return [*self._landmarks(), *self._mixture()]

    def _landmarks(self) -> Iterator[str]:
        yield f"largest stable learning rate: {self.critical_learning_rate:.4g}"
        if self.classes:
            yield f"labels: {self.classes[0]!r} is -1 and {self.classes[1]!r} is +1"
        elif self.groups:
            yield "labels: numeric targets"
        if len(self.groups) > MAX_CROSSING_GROUPS:
            yield f"crossings: not listed for more than {MAX_CROSSING_GROUPS} groups"
        elif self.crossings:
            crossed = {pair: steps for pair, steps in self.crossings.items() if steps}
            yield from (
                f"{pair!r} changes sign at {_format_steps(at)}" for pair, at in crossed.items()
            )
            if not crossed:
                yield f"crossings: none up to step {int(self.data['steps'].max())}"
        if stop := self.best_stop:
            yield f"smallest gap: {stop.gap:.3g} at step {stop.step} (loss {stop.loss:.4g})"
        for name, gap in (self.verification or {}).items():
            yield (
                f"{name!r} is off the real runs by at most {gap.relative_gap:.1%} "
                f"(at step {gap.step}; standard error {gap.standard_error:.1%})"
            )

    def _mixture(self) -> Iterator[str]:
        if mixture := self.mixture:
            yield (
                f"nearest teacher_mixture, with plus = {mixture.plus!r}, "
                f"minus = {mixture.minus!r} and t = steps/{mixture.dim}:"
            )
            yield "  " + " ".join(f"{key}={value:.4g}" for key, value in mixture.parameters.items())
            labels = ", ".join(f"{g!r} {mean:.3g}" for g, mean in mixture.label_imbalance.items())
            yield f"  mean labels: {labels}"
            yield (
                f"  left out: an offset of {mixture.offset:.3g}, and anisotropy "
                f"(effective dimension {mixture.effective_dim:.1f} of {mixture.dim})"
            )
        if explanation := self.explanation:
            for phase in explanation.phases:
                there, here = (
                    "neither" if name is None else repr(name)
                    for name in (phase.mixture_favours, phase.forecast_favours)
                )
                yield (
                    f"  {phase.driver} phase, at step {phase.step}: "
                    f"the mixture favours {there}, the forecast {here}"
                )
            yield (
                f"  the mixture's losses cross at {_format_steps(explanation.crossings)}, "
                f"and are within {explanation.misfit:.2g} of the forecast"
            )


def _format_steps(steps: list[float]) -> str:
    return "step " + ", ".join(f"{step:.6g}" for step in steps) if steps else "no step"
