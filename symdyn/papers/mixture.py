"""The theory figures of "Bias in Motion": 1a, 2, 3a, 3b, 4, 7 and 8."""

import itertools
import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from symdyn.papers import mixture_data
from symdyn.papers.recipe import Recipe
from symdyn.plots import diagram
from symdyn.plots.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, make_panels, set_title

# Label, colour, dashes and marker: no two curves of a panel differ by colour alone.
_LOOKS = {
    "loss_plus": ("group +", BLUE, "-", "o"),
    "loss_minus": ("group −", RED, "--", "s"),
    "loss": ("overall", PURPLE, ":", "^"),
    "R_plus": ("$R_+$", BLUE, "-", "o"),
    "R_minus": ("$R_-$", RED, "--", "s"),
    "M": ("$M$", GREEN, ":", "^"),
    "Q": ("$Q$", ORANGE, "-.", "D"),
    "cosine_teacher": ("cosine with the teacher", RED, "-", "o"),
    "cosine_shift": ("cosine with the shift", GREEN, "--", "s"),
}
_SYMBOLS = {
    "rho": r"\rho",
    "delta_plus": r"\Delta_+",
    "delta_minus": r"\Delta_-",
    "v": "v",
    "m_star_plus": "M^*_+",
    "m_star_minus": "M^*_-",
    "teacher_overlap": "T",
    "eta": r"\eta",
}
_SIGNS = {"plus": "+", "minus": "−"}
_LOSSES = ("loss_plus", "loss_minus", "loss")
TIME_LABEL = "$t$ (steps / $d$)"


def _draw_lines(axes: Axes, data: xr.Dataset, names: Iterable[str]) -> None:
    for name in names:
        label, colour, dashes, marker = _LOOKS[name]
        axes.plot(data["t"], data[name], dashes, color=colour, label=label)
        marks: dict[str, Any] = {"markersize": 2.8, "markerfacecolor": "white", "elinewidth": 0.6}
        mean, spread = data[f"{name}_sgd"], data[f"{name}_sgd_std"]
        axes.errorbar(data["t_sgd"], mean, spread, fmt=marker, color=colour, mew=0.7, **marks)
    axes.set(xscale="log", xlabel=TIME_LABEL, xlim=data["t"].values[[0, -1]])


def _shade_phases(axes: Axes, changes: Sequence[float], stages: Sequence[tuple[str, str]]) -> None:
    """Tint the background between ``changes``, and name each stretch above the frame."""
    low, high = axes.get_xlim()
    spans = itertools.pairwise([low, *changes, high])
    for (start, end), (label, colour) in zip(spans, stages, strict=True):
        axes.axvspan(start, end, color=diagram.tint_colour(colour, 0.09), linewidth=0, zorder=0)
        place = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "bottom"}
        is_narrow = np.log(end / start) < 0.15 * np.log(high / low)
        axes.text(
            np.sqrt(start * end),
            1.01,
            label.split()[0] if is_narrow else label,
            place,
            fontsize="small",
        )
    for change in changes:
        axes.axvline(change, color=GREY, linewidth=0.5)


def add_caption(figure: Figure, data: xr.Dataset, omit: Sequence[str] = (), note: str = "") -> None:
    values = json.loads(data.attrs["parameters"])
    shown = (k for k in _SYMBOLS if k in values and k not in omit and (values[k] or k == "v"))
    text = ",  ".join(f"${_SYMBOLS[name]} = {values[name]:.3g}$" for name in shown)
    if "runs" in data.attrs:
        text += (
            f"\nLines: theory. Points: mean ± standard deviation of {data.attrs['runs']} runs "
            f"of SGD at $d = {data.attrs['dim']}$."
        )
    if note:
        text += f"\n{note}"
    figure.supxlabel(text, fontsize="small", color="0.25")


def _draw_losses_and_state(data: xr.Dataset, shaded: bool = True, marked: bool = False) -> Figure:
    with make_panels(1, 2, size=(7.0, 3.3)) as (figure, ((left, right),)):
        _draw_lines(left, data, _LOSSES)
        names = ["R_plus", "R_minus", "M", "Q"] if data["M"].any() else ["R_plus", "R_minus", "Q"]
        _draw_lines(right, data, names)
        left.set_ylabel("generalisation error (squared loss)")
        right.set_ylabel("order parameter")
        if shaded:
            colours = {"plus": BLUE, "minus": RED}
            stages = [(f"{_SIGNS[g]} ahead", colours[g]) for g in data["favoured"].values]
            for axes in (left, right):
                _shade_phases(axes, data["crossings"].values.tolist(), stages)
        if marked:
            _mark_magnitudes(left, right, data)
        left.legend(loc="lower left")
        tight = {"labelspacing": 0.1, "bbox_to_anchor": (0, 0.9)} if marked else {}
        right.legend(loc="upper left", **tight)
        add_caption(figure, data)
    return figure


def _mark_magnitudes(left: Axes, right: Axes, data: xr.Dataset) -> None:
    right.plot(data["t"], data["Q_transient"], color=GREY, linewidth=1, label="transient of $Q$")
    for group, colour in (("plus", BLUE), ("minus", RED)):
        best = data[f"Q_best_{group}"].item()
        right.axhline(best, color=colour, linewidth=0.7, linestyle=(0, (6, 2, 1, 2)))
        place = {"transform": right.get_yaxis_transform(), "va": "bottom", "color": colour}
        right.text(
            0.03, best * 1.03, f"best $Q$ for group {_SIGNS[group]}", place, fontsize="small"
        )
    right.set_yscale("symlog", linthresh=2, linscale=3)
    ticks = [-1, 0, 1, 2, 4, 8]
    right.set_yticks(ticks, [f"{tick}".replace("-", "−") for tick in ticks])
    right.set_ylim(-1, 20)
    right.set_ylabel("order parameter (logarithmic above 2)")
    for name, symbol, dashes, side in (("Q", "Q", ":", "right"), ("R_plus", "R", "--", "left")):
        tau = data[f"tau_{name}"].item()
        left.axvline(tau, color="black", linewidth=0.7, linestyle=dashes)
        place = {"transform": left.get_xaxis_transform(), "ha": side, "va": "top"}
        left.text(tau, 0.98, rf"$\,\tau_{symbol}\,$", place)


def _draw_spurious(data: xr.Dataset) -> Figure:
    lead = (data["cosine_teacher"] - data["cosine_shift"]).values
    overtaken = float(data["t"][np.flatnonzero(lead < 0)[-1] + 1])
    with make_panels(size=(4.8, 3.7)) as (figure, ((axes,),)):
        _draw_lines(axes, data, ("cosine_teacher", "cosine_shift", "loss"))
        _shade_phases(
            axes, [overtaken], [("closer to the shift", GREEN), ("closer to the teacher", RED)]
        )
        axes.set(ylabel="cosine, squared loss", ylim=(0, 1.03))
        lines, labels = axes.get_legend_handles_labels()
        figure.legend(lines, [*labels[:2], "loss"], loc="outside upper center", ncols=3)
        add_caption(figure, data)
    return figure


def _draw_frame(axes: Axes, data: xr.Dataset, parts: Sequence[diagram.Region]) -> list[Patch]:
    keys = diagram.paint_cells(axes, data["rho"].values, data["delta_minus"].values, parts)
    axes.set(xlabel=r"share of group +, $\rho$", ylabel=r"variance of group −, $\Delta_-$")
    axes.set_xticks(np.linspace(0, 1, 5), ["0", "0.25", "0.5", "0.75", "1"])
    return keys


def _draw_phase_map(data: xr.Dataset) -> Figure:
    with make_panels(size=(5.6, 3.6)) as (figure, ((axes,),)):
        keys = _draw_frame(axes, data, diagram.colour_regions(data, _SIGNS))
        figure.legend(handles=keys, title="lower loss", loc="outside right center")
        add_caption(figure, data)
    return figure


def _draw_preferences(data: xr.Dataset) -> Figure:
    with make_panels(1, 2, size=(7.0, 3.9), sharey=True) as (figure, (row,)):
        for index, axes in enumerate(row):
            panel = data.isel(eta=index)
            ends = (panel["fate"] == "settles").values
            aligned = (panel["final_R_plus"] > panel["final_R_minus"]).values
            lower = (panel["final_loss_plus"] < panel["final_loss_minus"]).values
            parts: list[diagram.Region] = []
            for sign, other, colour, wins in (("+", "−", BLUE, lower), ("−", "+", RED, ~lower)):
                agree, wins = aligned == lower, wins & ends
                parts += [
                    (
                        f"{sign} lower, {sign} better aligned",
                        wins & agree,
                        diagram.tint_colour(colour, 1),
                    ),
                    (
                        f"{sign} lower, {other} better aligned",
                        wins & ~agree,
                        diagram.tint_colour(colour, 0.3),
                    ),
                ]
            keys = _draw_frame(axes, panel, [*parts, ("diverges", ~ends, (1.0, 1.0, 1.0))])
            set_title(
                axes, index, rf"$\eta = {panel['eta'].item():g}$" if index else r"$\eta \to 0$"
            )
            axes.label_outer()
        figure.legend(
            handles=keys, title="final loss and overlap", loc="outside upper center", ncols=3
        )
        add_caption(figure, data, omit=["eta"])
    return figure


RECIPES = (
    Recipe(
        "bias-1a",
        "Theory against SGD on the teacher mixture",
        partial(mixture_data.compute_curves, mixture_data.GENERAL, (0.03, 300), 1000),
        partial(_draw_losses_and_state, shaded=False),
    ),
    Recipe(
        "bias-2",
        "A spurious feature is learnt first",
        partial(mixture_data.compute_curves, mixture_data.SPURIOUS, (0.005, 200), 10_000),
        _draw_spurious,
    ),
    Recipe(
        "bias-3a",
        "The groups' losses cross",
        partial(mixture_data.compute_curves, mixture_data.CROSSING, (0.1, 100), 2000),
        _draw_losses_and_state,
    ),
    Recipe(
        "bias-3b", "Phase diagram of the crossing", mixture_data.compute_phases, _draw_phase_map
    ),
    Recipe(
        "bias-4",
        "With a shift, the losses cross twice",
        partial(mixture_data.compute_curves, mixture_data.DOUBLE, (0.02, 2000), 2000),
        _draw_losses_and_state,
    ),
    Recipe(
        "bias-7",
        "The crossing explained by the student's length",
        mixture_data.compute_magnitudes,
        partial(_draw_losses_and_state, marked=True),
    ),
    Recipe(
        "bias-8",
        "Final loss against final alignment",
        mixture_data.compute_preferences,
        _draw_preferences,
    ),
)
