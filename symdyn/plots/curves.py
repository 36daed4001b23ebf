"""Curves over time: theory as lines and bands, simulation as points with error bars."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.plots.style import COLOURS, escape_label, make_panels, set_time_scale

MAX_LABELS = 8
MAX_CURVES = 200
MAX_MARKERS = 40


def draw_curves(*results: xr.Dataset, names: Sequence[str] | None = None) -> Figure:
    """One panel for each variable or observable, with an observable's clusters together."""
    for result in results:
        _check_curves(result)
    known = [str(name) for name in results[0].data_vars if "t" in results[0][name].dims]
    for name in names or ():
        if name not in known:
            raise ArgumentError(f"there is no result named {name!r}{suggest_name(name, known)}")
    spreads = {f"{name}_std" for name in known}
    groups = group_names(list(names or (name for name in known if name not in spreads | {"steps"})))
    columns = min(len(groups), 2 if len(groups) == 4 else 3)
    with make_panels(math.ceil(len(groups) / columns), columns) as (figure, axes):
        for axis, (title, members) in zip(axes.flat, groups.items(), strict=False):
            for position, result in enumerate(results):
                _draw_panel(axis, result.sortby("t"), members, labelled=position == 0)
            axis.set(
                xlabel="$t$",
                ylabel=escape_label(title),
                xscale=set_time_scale(results[0]["t"].values),
            )
            if 1 < len(axis.get_legend_handles_labels()[1]) <= MAX_LABELS:
                axis.legend()
        for axis in axes.flat[len(groups) :]:
            axis.remove()
    return figure


def _check_curves(result: object) -> None:
    if not isinstance(result, xr.Dataset):
        raise ArgumentError(
            f"plot takes other results, not {quote(result)}; write names=[...] or path=..."
        )
    if not any("t" in variable.dims for variable in result.values()):
        raise ArgumentError(
            'there is no curve over t to draw; xarray draws other axes, as in result["loss"].plot()'
        )
    for axis in result.coords:
        if axis != "t" and axis in result.dims:
            raise ArgumentError(f"choose one point to draw, as in result.isel({axis}=0).plot()")


def group_names(names: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        stem = name.partition("_")[0]
        related = sum(other.partition("_")[0] == stem for other in names) > 1
        title = name
        if related and stem and stem != name[:-1]:
            title = f"{stem}'" if name.endswith("'") else stem
        groups.setdefault(title, []).append(name)
    return groups


def _draw_panel(axis: Any, result: xr.Dataset, names: list[str], labelled: bool) -> None:
    times, count = result["t"].values, 0
    for name in (name for name in names if name in result):
        values = result[name].values
        spread = result[f"{name}_std"].values if f"{name}_std" in result else None
        mirrored = values.ndim == 3 and np.array_equal(values, values.swapaxes(1, 2))
        entries = [at for at in np.ndindex(values.shape[1:]) if not mirrored or at[0] <= at[1]]
        for at in entries[:: math.ceil(len(entries) / MAX_CURVES)]:
            label = f"{name}[{','.join(map(str, at))}]" if at else name
            style = {
                "color": COLOURS[count % len(COLOURS)],
                "label": escape_label(label) if labelled else None,
            }
            curve, error = values[:, *at], None if spread is None else spread[:, *at]
            if result.attrs.get("kind") == "simulation":
                every = math.ceil(len(times) / MAX_MARKERS)
                bars = None if error is None else np.nan_to_num(error[::every])
                marks = {"fmt": "o", "markersize": 2.5, "elinewidth": 0.7}
                axis.errorbar(times[::every], curve[::every], bars, **marks, **style)
            else:
                axis.plot(times, curve, marker="." if len(times) < 3 else None, **style)
                if error is not None:
                    band = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
                    axis.fill_between(times, curve - error, curve + error, **band)
            count += 1
