"""A sweep over two parameters, as a map of each quantity at one time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from symdyn.notation.labels import MathLabels
from symdyn.plots.family import describe_time, format_value
from symdyn.plots.panels import Names, arrange_axes, choose_panels, find_log_range
from symdyn.plots.style import is_spaced_logarithmically

OFF_THE_SCALE = 1e3
"""Values beyond this many times the smaller ones, or than 1, are diverging."""


def place_cells(axes: Axes, along: str, values: np.ndarray) -> np.ndarray:
    """The edges of the cells along ``"x"`` or ``"y"``, whose scale or ticks are set to suit."""
    if values.dtype.kind not in "fiu":
        ticks = {f"{along}ticks": range(len(values))}
        axes.set(**ticks, **{f"{along}ticklabels": list(map(format_value, values))})
        return np.arange(len(values) + 1) - 0.5
    logarithmic = is_spaced_logarithmically(values)
    axes.set(**{f"{along}scale": "log" if logarithmic else "linear"})
    centres = np.log(values) if logarithmic else values
    between = np.concatenate([centres[:1], (centres[1:] + centres[:-1]) / 2, centres[-1:]])
    return np.exp(between) if logarithmic else between


def _choose_norm(values: np.ndarray, scale: str | None) -> tuple[Normalize, Any]:
    """The colour scale, and the ends at which values lie beyond it."""
    finite = np.sort(values[np.isfinite(values)])[::-1]
    if not len(finite):
        return Normalize(), "neither"
    bound = OFF_THE_SCALE * max(1.0, np.quantile(np.abs(finite), 0.25))
    shown = finite[np.abs(finite) <= bound]
    ends = finite[0] > bound, finite[-1] < -bound
    extend = {(True, True): "both", (True, False): "max", (False, True): "min"}.get(ends, "neither")
    span = find_log_range([shown])
    if scale == "log" or (span and not scale):
        return (LogNorm(*span, clip=True) if span else LogNorm()), extend
    return Normalize(shown[-1], shown[0]), extend


def draw_heat_maps(
    result: xr.Dataset, plane: Sequence[str], names: Names, given: Any, scale: str | None
) -> Figure:
    """At the last time. With no names, matrices are left out if there is anything else."""
    data = result.sortby([axis for axis in plane if result[axis].dtype.kind in "fiu"])
    if "t" in data.dims:
        data = data.isel(t=int(data["t"].values.argmax()))
    labels = MathLabels.of(data.attrs, map(str, data.data_vars))
    panels = choose_panels(data, names, plane, is_grouped=False)
    chosen = [name for panel in panels for name in panel.members]
    if not names:
        chosen = [name for name in chosen if data[name].ndim == 2] or chosen
    maps = [
        (labels(name, [str(index + 1) for index in at]), values[..., *at])
        for name in chosen
        for values in [data[name].transpose(*plane[::-1], ...).values]
        for at in np.ndindex(values.shape[2:])
    ]
    with arrange_axes(len(maps), given) as (figure, grid):
        for axes, (label, values) in zip(grid, maps, strict=True):
            x, y = (
                place_cells(axes, own, data[axis].values)
                for own, axis in zip("xy", plane, strict=True)
            )
            norm, extend = _choose_norm(values, scale)
            cells = axes.pcolormesh(x, y, values, norm=norm, rasterized=True)
            figure.colorbar(cells, ax=axes, label=label + describe_time(data), extend=extend)
            axes.set(xlabel=labels(plane[0]), ylabel=labels(plane[1]))
            axes.spines[:].set_visible(True)
    return figure
