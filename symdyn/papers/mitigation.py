"""Bias mitigation at Figures 4 and 7 of "Bias in Motion": the groups' shares, and their losses."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from symdyn.papers import mixture_data
from symdyn.papers.mitigation_data import compute_mitigation
from symdyn.papers.mixture import TIME_LABEL, add_caption
from symdyn.papers.recipe import Recipe
from symdyn.plots.style import BLACK, GREEN, GREY, ORANGE, make_panels, set_title

# Label, colour, dashes and marker: no two curves of a panel differ by colour alone.
_LOOKS: dict[str, tuple[str, str, Any, str]] = {
    "plain": ("plain run", BLACK, ":", "s"),
    "constant": ("best constant share", ORANGE, "--", "^"),
    "optimal": ("optimal protocol", GREEN, "-", "o"),
}
# Each one's title, and the variable that it makes least.
_OBJECTIVES = {
    "worst": ("final worst loss", "worst_loss"),
    "budget": ("the same, at a fixed budget", "worst_loss"),
    "gap": ("integrated squared gap", "squared_gap"),
}
_ROWS = {
    "loss_plus": "loss of group +, $L_+$",
    "loss_minus": "loss of group −, $L_-$",
    "gap": "gap, $L_+ - L_-$",
}
_NOTE = (
    "Titles: best constant → optimal protocol. No weight vector has both losses below the floor."
)
_MARKS: dict[str, Any] = {"markersize": 2.4, "markerfacecolor": "white", "markeredgewidth": 0.7}
_FLOOR: dict[str, Any] = {"color": GREY, "linewidth": 0.5, "zorder": 0}


def _draw_training(column: list[Axes], run: xr.Dataset) -> None:
    _, colour, dashes, marker = _LOOKS[run["training"].item()]
    line: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 1.1}
    column[0].stairs(run["rho"], run["edge"], baseline=None, **line)
    for axes, name in zip(column[1:], _ROWS, strict=True):
        axes.plot(run["t"], run[name], **line)
        points = run["t_sgd"], run[f"{name}_sgd"], run[f"{name}_sgd_std"]
        axes.errorbar(*points, fmt=marker, color=colour, elinewidth=0.6, **_MARKS)


def _draw_objective(column: list[Axes], panel: xr.Dataset) -> None:
    """With the data fixed the only constant is the plain run's, which is drawn once."""
    is_plain = np.allclose(*panel["rho"].sel(training=["plain", "constant"]))
    for training in _LOOKS:
        if not (is_plain and training == "constant"):
            _draw_training(column, panel.sel(training=training))
    for axes in column[1:3]:
        axes.axhline(panel["floor"].item(), **_FLOOR)
    column[3].axhline(0, color="0.85", linewidth=0.5, zorder=0)
    column[3].set(xlabel=TIME_LABEL, xlim=np.array([-0.02, 1.03]) * panel["t"].values[-1])


def _describe_gain(panel: xr.Dataset) -> str:
    title, name = _OBJECTIVES[panel["objective"].item()]
    constant, optimal = panel[name].sel(training=["constant", "optimal"]).values
    return f"{title}\n{constant:.4f} → {optimal:.4f} (−{1 - optimal / constant:.1%})"


def draw_mitigation(data: xr.Dataset) -> Figure:
    with make_panels(4, 3, size=(7.2, 7.2), sharex=True, sharey="row") as (figure, grid):
        for index, column in enumerate(grid.T):
            panel = data.isel(objective=index)
            _draw_objective(list(column), panel)
            set_title(column[0], index, _describe_gain(panel))
            column[0].set_yticks([0, 0.5, 1])
        labels = (r"share of group +, $\rho(t)$", *_ROWS.values())
        for axes, label in zip(grid[:, 0], labels, strict=True):
            axes.set_ylabel(label)
        keys = [
            Line2D([], [], label=label, color=colour, linestyle=dashes, marker=marker, **_MARKS)
            for label, colour, dashes, marker in _LOOKS.values()
        ]
        keys.append(Line2D([], [], label=f"floor, {data['floor'].item():.4f}", **_FLOOR))
        figure.legend(handles=keys, loc="outside upper center", ncols=len(keys))
        figure.align_ylabels()
        add_caption(figure, data, note=_NOTE)
    return figure


RECIPES = (
    Recipe(
        "bias-4-mitigation",
        "The best shares of the groups over time, with a shift",
        partial(compute_mitigation, mixture_data.DOUBLE, 300, "cosine", 2000),
        draw_mitigation,
    ),
    Recipe(
        "bias-7-mitigation",
        "The best shares of the groups over time, without a shift",
        partial(compute_mitigation, mixture_data.MAGNITUDE, 100, "uniform", 1000),
        draw_mitigation,
    ),
)
