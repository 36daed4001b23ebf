"""Numeric results: xarray Datasets that can draw and store themselves."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.plot.accessor import DatasetPlotAccessor

from symdyn.core import dataset
from symdyn.core.errors import ArgumentError, RunError
from symdyn.core.settings import with_default_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Plotter(DatasetPlotAccessor):
    """xarray's ``plot``, with its ``scatter`` and the rest, which can also be called itself."""

    def __init__(self, result: xr.Dataset, draw: Callable[..., "Figure"]) -> None:
        super().__init__(result)
        self._draw = draw
        update_wrapper(self, draw)  # for `help`

    def __call__(self, *others: xr.Dataset, **options: Any) -> "Figure":  # type: ignore[override]
        return self._draw(*others, **options)


class _PlotMethod:
    """Makes a method of a Dataset into a `_Plotter`."""

    def __init__(self, method: Callable[..., "Figure"]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, result: xr.Dataset | None, owner: type | None = None) -> Any:
        if result is None:
            return self._method
        return _Plotter(result, MethodType(self._method, result))


class Result(xr.Dataset):
    """An xarray Dataset that can draw and store itself.

    Its attributes hold the parameters, the seed and symdyn's version.

    Examples
    --------
    >>> result = symdyn.load("phase_retrieval").solve([0, 10])
    >>> list(result.data_vars)
    ['Q', 'R', 'loss']
    """

    __slots__ = ()

    @_PlotMethod
    @with_default_settings
    def plot(
        self,
        *others: xr.Dataset,
        names: Sequence[str | Sequence[str]] | None = None,
        path: str | os.PathLike[str] | None = None,
        ax: Any = None,
        xscale: str | None = None,
        yscale: str | None = None,
        **style: Any,
    ) -> "Figure":
        """Draw the curves. ``plot.scatter`` and xarray's other plots work as on any Dataset.

        A sweep over one parameter has a curve for each value, and one over two a heat map.

        Parameters
        ----------
        *others : Result
            Further results to draw over these, such as a simulation.
        names : sequence, optional
            The quantities to draw, by default all that change. Those in an inner list share a
            panel, as in ``[["Q", "R"], "loss"]``.
        path : path, optional
            Where to save the figure.
        ax : matplotlib.axes.Axes or sequence of them, optional
            Your own axes: one for all the curves, or one for each panel.
        xscale : {"linear", "log", "symlog"}, optional
            By default logarithmic if the times are spaced that way.
        yscale : {"linear", "log", "symlog"}, optional
            By default logarithmic if a curve spans decades.
        **style
            Passed to matplotlib's lines, such as ``color`` or ``label``.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> result = symdyn.load("phase_retrieval").solve(range(50))
        >>> figure = result.plot(names=["loss"], path="loss.pdf")
        """
        from symdyn.plots.results import draw_results
        from symdyn.plots.style import check_suffix, save_figure

        if path:
            check_suffix(path)
        figure = draw_results([self, *others], names, ax, (xscale, yscale), style)
        if path:
            save_figure(figure, path)
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file.

        Parameters
        ----------
        path : path
            A name that ends in .csv or .nc (NetCDF). `open_result` reads the latter.

        Examples
        --------
        >>> symdyn.load("phase_retrieval").solve([0, 10]).save("curves.csv")
        """
        dataset.save_dataset(self, path)


def as_result(data: xr.Dataset) -> Result:
    """Give a Dataset the methods of a `Result`."""
    if isinstance(data, Result):
        return data
    return Result(data.data_vars, data.coords, data.attrs)


@contextmanager
def convert_partial_result() -> Iterator[None]:
    """Make a `Result` of what a failed run delivers with its error."""
    try:
        yield
    except RunError as error:
        if error.partial is not None:
            error.partial = as_result(error.partial)
        raise


def open_result(path: str | os.PathLike[str]) -> Result:
    """Read a result that any version of symdyn up to this one saved.

    Parameters
    ----------
    path : path
        A .nc (NetCDF) file.

    Returns
    -------
    Result

    Examples
    --------
    >>> symdyn.load("phase_retrieval").solve([0, 10]).save("curves.nc")
    >>> symdyn.open_result("curves.nc").t.values
    array([ 0., 10.])
    """
    if str(path).lower().endswith(".csv"):
        raise ArgumentError(f"only a .nc file opens as a result; read {path} with pandas.read_csv")
    return as_result(dataset.open_stored(path))
