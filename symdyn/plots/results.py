"""Choose the kind of figure from a result's axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from matplotlib.cbook import normalize_kwargs
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from symdyn.core.arguments import check_choice
from symdyn.core.errors import ArgumentError, quote
from symdyn.plots.curves import draw_curves
from symdyn.plots.diagram import draw_diagram
from symdyn.plots.family import Family
from symdyn.plots.heat_map import draw_heat_maps
from symdyn.plots.panels import Names

SCALES = ("linear", "log", "symlog")


def draw_results(
    results: Sequence[xr.Dataset],
    names: Names,
    given: Any,
    scales: tuple[str | None, str | None],
    style: Mapping[str, Any],
) -> Figure:
    """Curves over time, or over the parameter of a sweep at one time, or a map of two."""
    _check_options(results, scales, style)
    if results[0].attrs.get("kind") == "phase diagram":
        return draw_diagram(results[0], given)
    results = [
        own.isel({axis: 0 for axis in _list_parameters(own) if own.sizes[axis] == 1})
        for own in results
    ]
    first = results[0]
    varied = _list_parameters(first)
    if not varied and "t" not in first.dims:
        raise ArgumentError(
            'there is no curve over t to draw; xarray draws other axes, as in result["loss"].plot()'
        )
    if len(varied) == 2 and len(results) == 1 and "run" not in varied:
        return draw_heat_maps(first, varied, names, given, scales[1])
    axes = list(dict.fromkeys(axis for own in results for axis in _list_parameters(own)))
    if len(axes) > 1:
        raise ArgumentError(f"choose one point to draw, as in result.isel({axes[-1]}=0).plot()")
    across, family = "t", None
    if varied and varied != ["run"] and first.sizes.get("t", 1) == 1:
        across = varied[0]
        results = [own.squeeze("t") if own.sizes.get("t") == 1 else own for own in results]
    elif axes:
        family = Family(
            axes[0], next(own[axes[0]].values for own in results if axes[0] in own.dims)
        )
    return draw_curves(
        results, across, family, names, given, scales, normalize_kwargs(dict(style), Line2D)
    )


def check_scale(scale: str | None) -> None:
    if scale is not None:
        check_choice(scale, "scale", SCALES)


def _list_parameters(result: xr.Dataset) -> list[str]:
    return [str(axis) for axis in result.coords if axis != "t" and axis in result.dims]


def _check_options(
    results: Sequence[object], scales: Sequence[str | None], style: Mapping[str, Any]
) -> None:
    for result in results:
        if not isinstance(result, xr.Dataset):
            raise ArgumentError(
                f"plot takes other results, not {quote(result)}; write names=[...] or path=..."
            )
    for scale in scales:
        check_scale(scale)
    try:
        Line2D([], [], **{key: value for key, value in style.items() if value is not None})
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"plot passes further keywords to matplotlib's lines: {error}"
        ) from None
