"""Curves: theory as lines and bands, simulation as points with error bars, sweeps as families."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from symdyn.core.errors import ArgumentError
from symdyn.notation.labels import MathLabels
from symdyn.notation.width import measure_width
from symdyn.plots.family import Family, describe_time, describe_value
from symdyn.plots.panels import (
    Names,
    Panel,
    add_legend_above,
    arrange_axes,
    choose_panels,
    set_value_scale,
)
from symdyn.plots.style import COLOURS, GREY, set_time_scale

MAX_LABELS = 8
MAX_CURVES = 200
MAX_MARKERS = 40
_WIDEST_LABEL = 100.0  # points
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^v"


@dataclass(frozen=True)
class _Entry:
    """One number of a quantity. Entries with one label look alike."""

    name: str
    at: tuple[int, ...]
    label: str


@dataclass(frozen=True)
class _Overlay:
    """One of the results of a figure. ``rank`` counts the earlier ones of its kind."""

    data: xr.Dataset
    is_simulated: bool
    rank: int


def draw_curves(
    results: Sequence[xr.Dataset],
    across: str,
    family: Family | None,
    names: Names,
    given: Any,
    scales: tuple[str | None, str | None],
    style: Mapping[str, Any],
) -> Figure:
    """Against the axis ``across``, with one curve for each value of the ``family``, if any."""
    first, layers = results[0], _list_layers(results, across)
    labels = MathLabels.of(first.attrs, map(str, first.data_vars))
    panels = choose_panels(first, names, [across], is_grouped=not (family and family.is_named))
    if isinstance(given, Axes) and len(panels) > 1:
        panels = [Panel([name for panel in panels for name in panel.members], None)]
    positions = layers[0].data[across].values
    with arrange_axes(len(panels), given) as (figure, grid):
        for axes, panel in zip(grid, panels, strict=True):
            entries = list(_list_entries(first, panel, {across, family and family.axis}, labels))
            if positions.dtype.kind in "fiu":
                axes.set_xscale(scales[0] or set_time_scale(positions))
            curves = _list_curves(layers[0], across, entries, family)
            set_value_scale(axes, [curve for _, _, curve, _ in curves], scales[1])
            labelled = set(axes.get_legend_handles_labels()[1])
            skipped = len(labelled) if "label" in style and style["label"] not in labelled else 0
            for layer in layers:
                _draw_layer(axes, layer, across, entries, family, style, skipped)
            axes.set(
                xlabel=labels(across),
                ylabel=_label_panel(panel, entries, labels) + describe_time(first),
            )
            if "label" in style or len({entry.label for entry in entries}) > 1:
                add_legend_above(axes)
        if family and family.is_named:
            family.add_key(figure, grid, labels, is_own=given is None)
        if len(layers) > 1 and given is None:
            _add_key_to_layers(figure, layers, labels)
    return figure


def _list_layers(results: Sequence[xr.Dataset], across: str) -> list[_Overlay]:
    layers: list[_Overlay] = []
    for result in results:
        if across not in result.dims:
            raise ArgumentError(f"every result must have the axis {across!r}, as the first does")
        is_simulated = "simulation" in (result.attrs.get("kind"), result.attrs.get("of"))
        is_simulated &= "run" not in result.dims
        data = result.sortby(across) if result[across].dtype.kind in "fiu" else result
        rank = sum(layer.is_simulated == is_simulated for layer in layers)
        layers.append(_Overlay(data, is_simulated, rank))
    return layers


def _list_entries(
    result: xr.Dataset, panel: Panel, outer: set[Any], labels: MathLabels
) -> Iterator[_Entry]:
    """A symmetric matrix gives its triangle. Of many entries only the diagonal is told apart."""
    for name in panel.members:
        values = result[name].transpose(..., *(d for d in result[name].dims if d not in outer))
        shape = [size for dim, size in values.sizes.items() if dim not in outer]
        is_square = len(shape) == 2 and shape[0] == shape[1]
        numbers = values.values
        mirrored = is_square and np.array_equal(numbers, numbers.swapaxes(-1, -2), equal_nan=True)
        places = [at for at in np.ndindex(*shape) if not mirrored or at[0] <= at[1]]
        has_numbers = len(places) <= MAX_LABELS // len(panel.members) or len(places) == 1
        for at in places[:: math.ceil(len(places) / MAX_CURVES)]:
            letters = "ii" if is_square and at[0] == at[1] else "ijkl"[: len(at)]
            indices = [str(index + 1) for index in at] if has_numbers else list(letters)
            yield _Entry(name, at, labels(name, indices))


def _label_panel(panel: Panel, entries: list[_Entry], labels: MathLabels) -> str:
    """The legend tells the members apart, so the axis says only what they share."""
    if len(entries) == 1:
        return entries[0].label
    ranks, letters = {x.name: len(x.at) for x in entries}, labels.list_letters(panel.members)
    if panel.stem and len(ranks) > 1 and labels.list_letters([panel.stem]) == letters[:1]:
        return labels(panel.stem)
    listed = [labels(name, "ijkl"[:rank]) for name, rank in ranks.items()]
    if len(listed) <= 3 and measure_width(", ".join(listed).replace("$", "")) <= _WIDEST_LABEL:
        return ", ".join(listed)
    is_plain = len(letters) <= 3 and all(label.startswith("$") for label in listed)
    return ", ".join(f"${letter}$" for letter in letters).replace(r"\_", r"\ ") if is_plain else ""


def _list_curves(
    layer: _Overlay, across: str, entries: list[_Entry], family: Family | None
) -> Iterator[tuple[_Entry, Any, np.ndarray, np.ndarray | None]]:
    """Each with its colour in the family, if any, and its spread."""
    for colour, data in family.split(layer.data) if family else [(None, layer.data)]:
        for entry in entries:
            if (curve := _take_curve(data, entry, across, "")) is not None:
                yield entry, colour, curve, _take_curve(data, entry, across, "_std")


def _draw_layer(
    axes: Axes,
    layer: _Overlay,
    across: str,
    entries: list[_Entry],
    family: Family | None,
    style: Mapping[str, Any],
    skipped: int,
) -> None:
    """In a family the colour tells the value, and the dashes the entry.

    The first colours are ``skipped``, if curves that the user has labelled have taken them.
    """
    kinds = list(dict.fromkeys(entry.label for entry in entries))
    labelled = set(axes.get_legend_handles_labels()[1])
    if family and family.is_named and len(kinds) > 1:
        for number, kind in enumerate(kinds):
            if kind not in labelled:
                axes.plot([], [], color=GREY, linestyle=_DASHES[number % len(_DASHES)], label=kind)
    for entry, colour, curve, spread in _list_curves(layer, across, entries, family):
        number = kinds.index(entry.label)
        turn = number if colour else layer.rank + number // len(COLOURS)
        look: dict[str, Any] = {"color": colour or COLOURS[(skipped + number) % len(COLOURS)]}
        if family and not family.is_named:
            look |= {"linewidth": 0.6, "alpha": 0.6}
        look |= {key: value for key, value in style.items() if value is not None}
        if len(kinds) > 1 and not colour:
            look["label"] = ", ".join(filter(None, [entry.label, style.get("label")]))
        if look.get("label") in labelled:
            del look["label"]
        labelled.add(look.get("label", ""))
        draw = _draw_points if layer.is_simulated else _draw_line
        draw(axes, layer.data[across].values, curve, spread, turn % len(_DASHES), look)


def _take_curve(data: xr.Dataset, entry: _Entry, across: str, ending: str) -> np.ndarray | None:
    if (name := entry.name + ending) not in data:
        return None
    values = data[name].transpose(across, ...).values
    if values.ndim != 1 + len(entry.at) or any(np.greater_equal(entry.at, values.shape[1:])):
        raise ArgumentError(f"{entry.name} has another shape in another of the results")
    return values.T[entry.at[::-1]]


def _draw_points(
    axes: Axes, x: np.ndarray, y: np.ndarray, spread: np.ndarray | None, turn: int, look: Any
) -> None:
    every = math.ceil(len(x) / MAX_MARKERS)
    bars = None if spread is None else np.nan_to_num(_split_spread(axes, y, spread)[:, ::every])
    marks = {"marker": _MARKERS[turn], "linestyle": "none", "markersize": 2.5, "elinewidth": 0.7}
    axes.errorbar(x[::every], y[::every], bars, **marks | look)


def _draw_line(
    axes: Axes, x: np.ndarray, y: np.ndarray, spread: np.ndarray | None, turn: int, look: Any
) -> None:
    marks = {"linestyle": _DASHES[turn], "marker": "." if len(x) < 3 else None}
    axes.plot(x, y, **marks | look)
    if spread is not None:
        below, above = _split_spread(axes, y, spread)
        axes.fill_between(x, y - below, y + above, color=look["color"], alpha=0.2, linewidth=0)


def _split_spread(axes: Axes, y: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Its parts below and above. One that would leave a logarithmic axis is left out."""
    is_drawn = (spread < y) | (axes.get_yscale() != "log")
    return np.array([np.where(is_drawn, spread, 0), spread])


def _add_key_to_layers(figure: Figure, layers: list[_Overlay], labels: MathLabels) -> None:
    """Each result is named by its kind, and by the parameters in which it differs from another."""
    settings = [json.loads(layer.data.attrs.get("parameters", "{}")) for layer in layers]
    differing = [
        name
        for name, value in settings[0].items()
        if isinstance(value, int | float) and any(own.get(name, value) != value for own in settings)
    ]
    keys = []
    for layer, own in zip(layers, settings, strict=True):
        turn, attrs = layer.rank % len(_DASHES), layer.data.attrs
        words = ["SGD" if layer.is_simulated or "run" in layer.data.dims else "theory"]
        if layer.is_simulated and "dim" in attrs:
            words.append(f"$d = {attrs['dim']}$")
        words += [describe_value(labels(name), own[name]) for name in differing[:2] if name in own]
        marks: Any = {"marker": _MARKERS[turn], "markersize": 3, "linestyle": "none"}
        look = marks if layer.is_simulated else {"linestyle": _DASHES[turn]}
        keys.append(Line2D([], [], color=GREY, label=", ".join(words), **look))
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 2))
