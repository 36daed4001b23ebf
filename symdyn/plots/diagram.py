"""Maps of two parameters, coloured by which group is favoured."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from symdyn.core.errors import ArgumentError
from symdyn.notation.labels import MathLabels, escape_label
from symdyn.plots.heat_map import place_cells
from symdyn.plots.panels import arrange_axes
from symdyn.plots.style import COLOURS

Colour = tuple[float, float, float]
Region = tuple[str, np.ndarray, Colour]
"""A label, where it holds, and its colour."""

_OTHERS = {"diverges": 1.0, "infeasible": 0.75, "fails": 0.25}


def tint_colour(colour: str, strength: float) -> Colour:
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return red, green, blue


def colour_regions(data: xr.Dataset, names: Mapping[str, str] | None = None) -> list[Region]:
    """The hue is the group favoured last; it is light if another was favoured first."""
    fate, first, last, changes = (data[k].values for k in ("fate", "first", "last", "changes"))
    ends = ~np.isin(fate, list(_OTHERS))
    found: list[Region] = []
    for k, group in enumerate(json.loads(data.attrs["groups"])):
        name, colour = (names or {}).get(group, escape_label(group)), COLOURS[k % len(COLOURS)]
        wins = ends & (last == group)
        returns = wins & (first == group) & (changes > 0)
        found += [
            (f"{name} throughout", wins & (changes == 0), tint_colour(colour, 1)),
            (f"{name} first and last, but not between", returns, tint_colour(colour, 0.65)),
            (f"{name} last, after a crossing", wins & (first != group), tint_colour(colour, 0.3)),
        ]
    found.append(("a tie", ends & (last == ""), (0.5, 0.5, 0.5)))
    return found + [(name, fate == name, (grey, grey, grey)) for name, grey in _OTHERS.items()]


def paint_cells(axes: Axes, x: np.ndarray, y: np.ndarray, parts: Sequence[Region]) -> list[Patch]:
    """Colour the cells of a grid. Returns the legend's keys for the regions that occur."""
    image = np.ones((len(x), len(y), 3))
    for _, where, colour in parts:
        image[where] = colour
    edges = place_cells(axes, "x", x), place_cells(axes, "y", y)
    axes.pcolormesh(*edges, image.swapaxes(0, 1), rasterized=True)
    axes.spines[:].set_visible(True)
    return [
        Patch(facecolor=colour, edgecolor="0.3", linewidth=0.5, label=textwrap.fill(label, 28))
        for label, where, colour in parts
        if where.any()
    ]


def check_axes(sizes: Sequence[int]) -> None:
    if len(sizes) != 2 or min(sizes) < 2:
        raise ArgumentError("to draw a phase diagram, vary two parameters over several values each")


def draw_diagram(data: xr.Dataset, given: Any = None) -> Figure:
    """A result of `phase_diagram` over two parameters."""
    check_axes(data["fate"].shape)
    across, up = map(str, data["fate"].dims)
    data, labels = data.sortby([across, up]), MathLabels.of(data.attrs)
    with arrange_axes(1, given, size=(5.8, 3.4)) as (figure, (axes,)):
        keys = paint_cells(axes, data[across].values, data[up].values, colour_regions(data))
        axes.set(xlabel=labels(across), ylabel=labels(up))
        title = f"lowest {labels(data.attrs['observable'])}"
        axes.legend(handles=keys, title=title, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
