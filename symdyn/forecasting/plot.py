"""A forecast's curves, with the real runs, crossings and best stop where it has them."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symdyn.forecasting.report import Forecast
from symdyn.plots.style import BLACK, COLOURS, GREY, escape_label, make_panels

MAX_LEGEND_GROUPS = 14
_GROUP_COLOURS = [colour for colour in COLOURS if colour != BLACK]


def draw_forecast(forecast: Forecast) -> Figure:
    with make_panels(size=(6.4, 3.4)) as (figure, grid):
        axes, groups = grid[0, 0], forecast.groups
        _draw_loss(axes, forecast, "loss", "overall" if groups else "theory", BLACK, "-")
        for index, name in enumerate(groups if len(groups) > 1 else ()):
            turn, colour = divmod(index, len(_GROUP_COLOURS))
            shown = name if len(name) <= 28 else name[:27] + "…"
            label = escape_label(shown) if len(groups) <= MAX_LEGEND_GROUPS else ""
            style = "-." if turn % 2 else "-"
            _draw_loss(axes, forecast, f"loss_{name}", label, _GROUP_COLOURS[colour], style)
        _draw_landmarks(axes, forecast)
        axes.set_xscale("symlog", linthresh=1, linscale=0.7)
        axes.set(xlabel="steps", ylabel="mean squared error")
        axes.set_xlim(0, 1.15 * max(forecast.curve["steps"].values[-1], 1))
        loss = forecast.curve["loss"].values
        if loss.min() < loss.max() / 30:
            axes.set_yscale("log")
            axes.set_ylim(bottom=max(axes.get_ylim()[0], 1e-9 * loss.max()), top=3 * loss.max())
        figure.legend(loc="outside right upper")
    return figure


def _draw_loss(
    axes: Axes, forecast: Forecast, name: str, label: str, colour: str, style: str
) -> None:
    curve, data = forecast.curve, forecast.data
    axes.plot(curve["steps"], curve[name], style, color=colour, label=label)
    if f"mixture_{name}" in curve:
        axes.plot(curve["steps"], curve[f"mixture_{name}"], "--", color=colour, linewidth=0.9)
    if f"real_{name}" in data:
        real, error = data[f"real_{name}"], data[f"standard_error_{name}"]
        axes.errorbar(data["steps"], real, 2 * error, fmt="o", color=colour, ms=3, elinewidth=0.8)


def _draw_landmarks(axes: Axes, forecast: Forecast) -> None:
    if forecast.verification:
        axes.plot([], [], "o", color=GREY, ms=3, label="real runs ± 2 s.e.")
    if "mixture_loss" in forecast.curve:
        axes.plot([], [], "--", color=GREY, linewidth=0.9, label="nearest mixture")
    if forecast.crossings and len(forecast.groups) <= 3:
        steps = [step for pair in forecast.crossings.values() for step in pair]
        for index, step in enumerate(steps):
            label = "" if index else "crossing"
            axes.axvline(step, color=GREY, linestyle=":", linewidth=0.9, label=label)
    if stop := forecast.best_stop:
        axes.plot(stop.step, stop.loss, "*", color=BLACK, ms=9, label="smallest gap")
