"""Numeric results: xarray Datasets that can draw and store themselves."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import xarray as xr

from symdyn.core import dataset
from symdyn.core.errors import ArgumentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(xr.Dataset):
    """A Dataset whose attributes hold the parameters, the seed and symdyn's version."""

    __slots__ = ()

    def plot(  # type: ignore[override]
        self,
        *others: xr.Dataset,
        names: Sequence[str] | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> "Figure":
        """Draw the curves, with those of ``others`` over them, and save them if given a path."""
        from symdyn.plots import curves, diagram, style

        if self.attrs.get("kind") == "phase diagram":
            figure = diagram.draw_diagram(self)
        else:
            figure = curves.draw_curves(
                self, *others, names=[names] if isinstance(names, str) else names
            )
        if path:
            style.save_figure(figure, path)
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .csv or a .nc (NetCDF) file. `open_result` reads the latter."""
        dataset.save_dataset(self, path)


def as_result(data: xr.Dataset) -> Result:
    return Result(data.data_vars, data.coords, data.attrs)


def open_result(path: str | os.PathLike[str]) -> Result:
    """Read a NetCDF file that any version of symdyn up to this one wrote."""
    if str(path).lower().endswith(".csv"):
        raise ArgumentError(f"only a .nc file opens as a result; read {path} with pandas.read_csv")
    return as_result(dataset.open_stored(path))
