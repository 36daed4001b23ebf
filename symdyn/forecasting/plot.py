"""A forecast's curves, with the real runs, crossings and best stop where it has them."""

from itertools import combinations

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symdyn.forecasting.landmarks import FIRST_RATE_STEP
from symdyn.forecasting.metrics import METRICS, RATES
from symdyn.forecasting.report import Forecast
from symdyn.notation.labels import escape_label
from symdyn.plots.style import BLACK, COLOURS, GREY, make_panels

MAX_LEGEND_GROUPS = 14
LOSS_LABELS = {"squared": "mean squared error", "logistic": "logistic loss"}
_GROUP_COLOURS = [colour for colour in COLOURS if colour != BLACK]


def draw_forecast(forecast: Forecast) -> Figure:
    """One panel for the loss and, for two classes, one for each rate of error."""
    shape, size = ((2, 2), (8.2, 5.0)) if forecast.classes else ((1, 1), (6.4, 3.4))
    with make_panels(*shape, size=size, sharex=True) as (figure, grid):
        for axes, metric in zip(grid.flat, METRICS, strict=False):
            _draw_metric(axes, forecast, metric)
            _draw_landmarks(axes, forecast, metric)
        for axes in grid[-1]:
            axes.set_xlabel("steps")
        loss, axes = forecast.curve["loss"].values, grid[0, 0]
        axes.set_xscale("symlog", linthresh=1, linscale=0.7)
        axes.set_xlim(0, 1.15 * max(forecast.curve["steps"].values[-1], 1))
        if loss.min() < loss.max() / 30:
            axes.set_yscale("log")
            axes.set_ylim(bottom=max(axes.get_ylim()[0], 1e-9 * loss.max()), top=3 * loss.max())
        figure.align_ylabels()
        _add_legend(figure, forecast)
    return figure


def _draw_metric(axes: Axes, forecast: Forecast, metric: str) -> None:
    groups = forecast.groups
    _draw_curve(axes, forecast, metric, "overall" if groups else "theory", BLACK, "-")
    for index, name in enumerate(groups if len(groups) > 1 else ()):
        turn, colour = divmod(index, len(_GROUP_COLOURS))
        shown = name if len(name) <= 28 else name[:27] + "…"
        label = escape_label(shown) if len(groups) <= MAX_LEGEND_GROUPS else ""
        style = "-." if turn % 2 else "-"
        _draw_curve(axes, forecast, f"{metric}_{name}", label, _GROUP_COLOURS[colour], style)
    axes.set_ylabel(RATES.get(metric, LOSS_LABELS[forecast.sgd.loss]))
    if metric in RATES:
        axes.axvspan(0, FIRST_RATE_STEP, color="0.93", zorder=0, label="rates are rough")
        axes.set_ylim(bottom=0)


def _draw_curve(
    axes: Axes, forecast: Forecast, name: str, label: str, colour: str, style: str
) -> None:
    curve, data = forecast.curve, forecast.data
    axes.plot(curve["steps"], curve[name], style, color=colour, label=label)
    if f"mixture_{name}" in curve:
        axes.plot(curve["steps"], curve[f"mixture_{name}"], "--", color=colour, linewidth=0.9)
    if f"real_{name}" in data:
        real, error = data[f"real_{name}"], data[f"standard_error_{name}"]
        axes.errorbar(data["steps"], real, 2 * error, fmt="o", color=colour, ms=3, elinewidth=0.8)


def _draw_landmarks(axes: Axes, forecast: Forecast, metric: str) -> None:
    if forecast.verification:
        axes.plot([], [], "o", color=GREY, ms=3, label="real runs ± 2 s.e.")
    if "mixture_loss" in forecast.curve:
        axes.plot([], [], "--", color=GREY, linewidth=0.9, label="nearest mixture")
    if forecast.crossings and len(forecast.groups) <= 3:
        for pair in combinations(forecast.name_columns(metric)[1:], 2):
            for step in forecast.crossings.get("-".join(pair), ()):
                axes.axvline(step, color=GREY, linestyle=":", linewidth=0.9, label="crossing")
    if (stop := forecast.best_stop) and metric == forecast.metric:
        height = np.interp(stop.step, forecast.curve["steps"], forecast.curve[metric])
        label = "first stop allowed" if stop.at_threshold else "smallest gap"
        axes.plot(stop.step, height, "*", color=BLACK, ms=9, label=label)


def _add_legend(figure: Figure, forecast: Forecast) -> None:
    """The groups come from the first panel, where two may share a shortened name."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    shown = len(forecast.groups) + 1 if 1 < len(forecast.groups) <= MAX_LEGEND_GROUPS else 1
    marks: dict[str, Artist] = {}
    for axes in figure.axes:
        own_handles, own_labels = axes.get_legend_handles_labels()
        marks |= dict(zip(own_labels[shown:], own_handles[shown:], strict=True))
    handles, labels = [*handles[:shown], *marks.values()], [*labels[:shown], *marks]
    figure.legend(handles, labels, loc="outside right upper")
