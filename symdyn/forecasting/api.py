"""The Python door to forecasts: results that can draw, store and typeset themselves."""

import os
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec

from symdyn.core import dataset
from symdyn.forecasting import forecast as from_data
from symdyn.forecasting import spectrum as from_spectrum
from symdyn.forecasting.outcome import Outcome
from symdyn.forecasting.spectrum import Spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Forecast", "Spectrum", "forecast", "forecast_spectrum"]

P = ParamSpec("P")


class Forecast(Outcome):
    """Learning curves and what follows from them. ``result["loss"]`` is ``result.data["loss"]``."""

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        from symdyn.forecasting import plot
        from symdyn.plots import style

        figure = plot.draw(self)
        if path:
            style.save_figure(figure, path)
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .csv or a .nc (NetCDF) file."""
        data = self.data
        if str(path).lower().endswith(".nc"):
            # NetCDF reads a slash in a name as a folder. The attribute `groups` has the true names.
            data = data.rename({name: str(name).replace("/", "∕") for name in data})
        dataset.save(data, path)

    def to_dict(self) -> dict[str, Any]:
        """The curves and the findings in JSON's types."""
        return dataset.plain(dataset.arrays(self.data) | self.findings())

    def latex(self) -> str:
        """A document with the derivation and this forecast's figures."""
        from symdyn.forecasting.latex import document

        return document(self.equations, dataset.columns(self.data), self.summary())


def _public(compute: Callable[P, Outcome]) -> Callable[P, Forecast]:
    @wraps(compute)
    def call(*arguments: P.args, **options: P.kwargs) -> Forecast:
        return Forecast(**vars(compute(*arguments, **options)))

    return call


forecast = _public(from_data.forecast)
forecast_spectrum = _public(from_spectrum.forecast_spectrum)
