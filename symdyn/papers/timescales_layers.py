"""The network's risk against its derived layers, and its drop times against the small parameter."""

import numpy as np
import sympy as sp
import xarray as xr
from matplotlib.figure import Figure

from symdyn.asymptotics.code import CompiledComposite, evaluate_composite, load_composite
from symdyn.asymptotics.composite import derive_expansion
from symdyn.asymptotics.expansion import Expansion
from symdyn.core.caveats import collect_caveats
from symdyn.core.roots import find_root
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.networks.degrees import find_drop_times
from symdyn.papers.recipe import Recipe, Setting
from symdyn.pipeline import Pipeline, solve_model
from symdyn.plots import style


def _load_network(eps: float) -> Pipeline:
    return Pipeline(instantiate(read_model("single_index_mean_field"), {"eps": eps}))


def _predict_risk_in_layer(
    expansion: Expansion, k: int, eps: float, times: np.ndarray
) -> np.ndarray:
    """The risk that one layer alone predicts, where its own time is in range."""
    layer, context = expansion.layers[k], expansion.context
    local = context.numbers.evaluate(
        expansion.local_time(layer, sp.Symbol("t")), {context.small: eps, sp.Symbol("t"): times}
    )
    risk = expansion.series[k][expansion.observables["risk"]].xreplace({context.small: eps})
    values = layer.orbit.sample(risk.xreplace(layer.reduced.slaved), local)
    has_begun = (local >= 0) | (layer.entry.first < 0)
    return np.where(has_begun & (local <= layer.orbit.last), values, np.nan)


def _predict_risk(composite: CompiledComposite, eps: float, times: np.ndarray) -> np.ndarray:
    (place,) = (place for name, _, place in composite.places if name == "risk")
    return evaluate_composite(composite, times, eps)[:, place]


def _compute_layers(setting: Setting) -> xr.Dataset:
    expansion, scales = derive_expansion(_load_network(1e-3).formulation), [1e-3, 1e-6, 1e-9]
    composite, times = load_composite(expansion), np.geomspace(1e-10, 1, 900)
    numerical, joined, parts = [], [], []
    for eps in scales:
        with collect_caveats():  # the figure is of mean field
            numerical.append(solve_model(_load_network(eps), times)["risk"].values)
        joined.append(_predict_risk(composite, eps, times))
        parts.append(
            [_predict_risk_in_layer(expansion, k, eps, times) for k in range(len(expansion.layers))]
        )
    return xr.Dataset(
        {
            "numerical": (("eps", "t"), numerical),
            "composite": (("eps", "t"), joined),
            "in_layer": (("eps", "layer", "t"), parts),
        },
        {"eps": scales, "t": times, "layer": np.arange(1, len(expansion.layers) + 1)},
    )


def _draw_layers(data: xr.Dataset) -> Figure:
    with style.make_panels(2, len(data.eps), sharex="col", sharey="row") as (figure, axes):
        for (top, bottom), eps in zip(axes.T, data.eps.values, strict=True):
            run = data.sel(eps=eps).sel(t=slice(eps / 10, None))
            for number in run.layer.values:
                top.semilogx(run.t, run.in_layer.sel(layer=number), "--", label=f"layer {number}")
            for panel in (top, bottom):
                panel.semilogx(
                    run.t, run.numerical, color="0.7", lw=3.5, zorder=0, label="numerical"
                )
            bottom.semilogx(run.t, run.composite, color=style.BLACK, label="composite")
            top.set_title(rf"$\varepsilon = 10^{{{np.log10(eps):.0f}}}$")
            bottom.set_xlabel("$t$")
        for panel in axes[:, 0]:
            panel.set_ylabel("risk")
        for panel in axes[:, -1]:
            panel.legend(loc="upper right", ncols=2, columnspacing=0.8, fontsize="small")
    return figure


def _find_half_drop(expansion: Expansion, k: int) -> float | None:
    """A layer's own time at which the risk is halfway down, if it falls in that layer."""
    layer = expansion.layers[k]
    risk = expansion.series[k][expansion.observables["risk"]]
    first, last = layer.orbit.sample(risk, np.array([layer.orbit.first, layer.orbit.last]))
    if np.isclose(first, last):
        return None

    def excess(time: float) -> float:
        return float(layer.orbit.sample(risk, np.array([time]))[0] - (first + last) / 2)

    return find_root(excess, layer.orbit.first, layer.orbit.last, 1e-20)


def _compute_drops(setting: Setting) -> xr.Dataset:
    expansion = derive_expansion(_load_network(1e-3).formulation)
    scales = 10.0 ** -np.arange(3, 29 if setting.paper_size else 21, 1 if setting.paper_size else 2)
    context, derived, measured = expansion.context, [], []
    for k, layer in enumerate(expansion.layers):
        if (time := _find_half_drop(expansion, k)) is not None:
            formula = expansion.global_time(layer, sp.Float(time))
            derived.append(context.numbers.evaluate(formula, {context.small: scales}))
    for done, eps in enumerate(scales, 1):
        measured.append(
            find_drop_times(_load_network(float(eps)).dynamics, degree=len(derived) - 1)
        )
        if setting.progress:
            setting.progress(done / len(scales))
    blow_up = context.numbers.evaluate(expansion.layers[-1].entry.shift, {context.small: scales})
    return xr.Dataset(
        {
            "measured": (("eps", "degree"), measured),
            "derived": (("degree", "eps"), derived),
            "blow_up": ("eps", blow_up),
        },
        {"eps": scales, "degree": np.arange(len(derived))},
    )


def _draw_drops(data: xr.Dataset) -> Figure:
    with style.make_panels(1, 2) as (figure, ((left, right),)):
        for degree, colour in zip(data.degree.values, style.COLOURS, strict=False):
            run = data.sel(degree=degree)
            left.loglog(run.eps, run.derived, color=colour)
            left.loglog(run.eps, run.measured, "o", ms=3.5, color=colour, label=f"degree {degree}")
            right.semilogx(run.eps, run.measured / run.derived, "o-", ms=3.5, color=colour)
        ratio = data.measured.isel(degree=-1) / data.blow_up
        right.semilogx(data.eps, ratio, "--", color=colour, label="against the blow-up alone")
        right.legend()
        right.axhline(1, color="0.7", lw=0.8, zorder=0)
        left.set(
            xlabel=r"$\varepsilon$", ylabel="half-drop time", title="measured, and derived (lines)"
        )
        right.set(xlabel=r"$\varepsilon$", ylabel="measured / derived")
        left.legend()
    return figure


RECIPES = (
    Recipe(
        "timescales-layers",
        "The network's risk, its layers and their composite.",
        _compute_layers,
        _draw_layers,
    ),
    Recipe(
        "timescales-drop-times",
        "When each degree is learnt, measured and derived.",
        _compute_drops,
        _draw_drops,
    ),
)
