"""The figures of "Learning time-scales in two-layers neural networks", and flow against SGD."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symdyn.core.caveats import collect_caveats
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.networks.degrees import solve_by_degree
from symdyn.papers.recipe import Recipe, Setting
from symdyn.pipeline import Pipeline, solve_model
from symdyn.plots.style import BLACK, COLOURS, GREY, make_panels, set_time_scale
from symdyn.simulator.simulate import sample_runs


def _load_model(name: str, **settings: Any) -> Pipeline:
    return Pipeline(instantiate(read_model(name), settings))


def _split_by_degree(epsilons: Sequence[float], times: np.ndarray, setting: Setting) -> xr.Dataset:
    """The built-in mean-field model at each of ``epsilons``."""
    parts = []
    for done, eps in enumerate(epsilons, 1):
        with collect_caveats():  # the particles stand for a wide network, not for their own
            parts.append(
                solve_by_degree(_load_model("single_index_mean_field", eps=eps).dynamics, times)
            )
        if setting.progress:
            setting.progress(done / len(epsilons))
    return xr.concat(parts, xr.Variable("eps", list(epsilons)), combine_attrs="drop_conflicts")


def _format_title(eps: float) -> str:
    return rf"$\varepsilon = 10^{{{np.log10(eps):.0f}}}$"


def _draw_parts(axes: Axes, data: xr.Dataset) -> None:
    for k in data.degree.values:
        if data.part.sel(degree=k).max() > 0:
            colour = COLOURS[k % len(COLOURS)]
            axes.plot(data.t, data.part.sel(degree=k), color=colour, label=f"degree {k}")
            if np.isfinite(drop := float(data.half_drop_time.sel(degree=k))):
                axes.axvline(drop, color=colour, linewidth=0.7, linestyle=":")
    axes.plot(data.t, data["other"], color=GREY, linestyle="--", label="the rest")


def draw_degrees(data: xr.Dataset) -> Figure:
    """One result of `solve_by_degree`. Dotted lines mark the half-drop times."""
    data = data.sortby("t")
    with make_panels(size=(4.6, 3.1)) as (figure, ((axes,),)):
        axes.plot(data.t, data.loss, color=BLACK, label="loss")
        _draw_parts(axes, data)
        axes.set(xlabel="$t$", xscale=set_time_scale(data.t.values))
        axes.legend()
    return figure


def _compute_scenario(setting: Setting) -> xr.Dataset:
    return _split_by_degree([1e-12], np.geomspace(1e-14, 1e-1, 900), setting).squeeze("eps")


def _draw_scenario(data: xr.Dataset) -> Figure:
    with make_panels(size=(5.4, 3.1)) as (figure, ((axes,),)):
        axes.plot(data.t, data.risk, color=BLACK)
        for k, drop in enumerate(data.half_drop_time.values):
            axes.axvline(drop, color=COLOURS[k], linewidth=0.8, linestyle=":")
            axes.annotate(f" degree {k}", (drop, float(data.risk[0])), color=COLOURS[k])
        title = f"One degree after another, {_format_title(float(data.eps))}"
        axes.set(xscale="log", xlabel="$t$", ylabel="risk", title=title)
    return figure


def _compute_risks(setting: Setting) -> xr.Dataset:
    times = np.union1d(np.geomspace(1e-10, 1, 700), np.linspace(0, 1, 401))
    return _split_by_degree([1e-3, 1e-6, 1e-9], times, setting)


def _draw_risks(data: xr.Dataset) -> Figure:
    with make_panels(3, data.sizes["eps"], size=(8.4, 6.4), sharey="row") as (figure, axes):
        for eps, (linear, logarithmic, parts) in zip(data.eps.values, axes.T, strict=True):
            one = data.sel(eps=eps)
            linear.plot(one.t, one.risk, color=BLACK)
            linear.set(title=_format_title(eps), xlabel="$t$")
            one = one.sel(t=slice(eps / 10, None))
            logarithmic.plot(one.t, one.risk, color=BLACK)
            _draw_parts(parts, one)
            for each in (logarithmic, parts):
                each.set(xscale="log", xlabel="$t$")
        for first, label in zip(axes[:, 0], ("risk", "risk", "risk by degree"), strict=True):
            first.set_ylabel(label)
        figure.legend(*axes[2, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _draw_paths(data: xr.Dataset) -> Figure:
    shades = colormaps["viridis"](np.linspace(0, 0.9, data.sizes["a_i"]))
    with make_panels(2, data.sizes["eps"], size=(8.4, 5.0), sharex="col") as (figure, axes):
        for eps, column in zip(data.eps.values, axes.T, strict=True):
            one = data.sel(eps=eps, t=slice(eps / 10, None))
            for each, name, linear in zip(column, "as", (10.0, 10 * np.sqrt(eps)), strict=True):
                for path, shade in zip(one[name].values.T, shades, strict=True):
                    each.plot(one.t, path, color=shade, linewidth=1)
                for k, drop in enumerate(one.half_drop_time.values):
                    each.axvline(drop, color=COLOURS[k], linewidth=0.7, linestyle=":")
                if np.abs(one[name]).max() > 10 * linear:
                    each.set_yscale("symlog", linthresh=10 ** np.round(np.log10(linear)))
                each.set_xscale("log")
            column[0].set_title(_format_title(eps))
            column[1].set_xlabel("$t$")
        axes[0, 0].set_ylabel("$a_i$")
        axes[1, 0].set_ylabel("$s_i$")
        figure.suptitle("Dotted lines: the half-drop times of degrees 0, 1 and 2", fontsize=9)
    return figure


def _compare_with_sgd(setting: Setting) -> xr.Dataset:
    width, dim, eps = (100, 200, 1e-3) if setting.paper_size else (20, 100, 1e-3)
    settings = {"a0": np.linspace(-1, 1, width), "eps": eps}
    network = _load_model("single_index", **settings)
    times = np.r_[0, np.geomspace(eps / 10, 2, 90)]
    run = sample_runs(
        network.instance,
        times,
        dim=dim,
        runs=1,
        seed=setting.seed,
        random_start=True,
        progress=setting.progress,
    ).values
    realised = _load_model("single_index", s0=run["s"][0, 0], R0=run["R"][0, 0], **settings)
    with collect_caveats():  # how far mean field is off is what the figure shows
        flows = {
            "exact flow, from the run's start": solve_model(realised, times),
            "exact flow, from $s = 0$": solve_model(network, times),
            "mean field": solve_model(_load_model("single_index_mean_field", **settings), times),
        }
    variables = {
        "risk": (("flow", "t"), [flow.risk.values for flow in flows.values()]),
        "s": (("t", "unit"), next(iter(flows.values())).s.values),
        "sgd_risk": ("t", run["risk"][0]),
        "sgd_s": (("t", "unit"), run["s"][0]),
    }
    attrs = {"dim": dim, "eps": eps}
    return xr.Dataset(variables, coords={"flow": list(flows), "t": times}, attrs=attrs)


def _draw_against_sgd(data: xr.Dataset) -> Figure:
    data = data.isel(t=slice(1, None))
    with make_panels(1, 2, size=(8.0, 3.2)) as (figure, ((risk, overlaps),)):
        risk.plot(data.t, data.sgd_risk, "o", color=BLACK, markersize=2.2, label="one run of SGD")
        for name, dashes in zip(data.flow.values, ("-", "--", ":"), strict=True):
            risk.plot(data.t, data.risk.sel(flow=name), dashes, label=name)
        risk.set(xscale="log", xlabel="$t$", ylabel="risk")
        risk.legend(loc="lower left")
        for colour, unit in zip(
            COLOURS[:6], np.linspace(0, data.sizes["unit"] - 1, 6, dtype=int), strict=True
        ):
            overlaps.plot(data.t, data.s[:, unit], color=colour)
            overlaps.plot(data.t, data.sgd_s[:, unit], "o", color=colour, markersize=2.2)
        overlaps.set(xscale="log", xlabel="$t$", ylabel="$s_i$ of six units")
        sizes = f"$d = {data.attrs['dim']}$, $m = {data.sizes['unit']}$"
        figure.suptitle(f"{sizes}, {_format_title(data.attrs['eps'])}")
    return figure


RECIPES = (
    Recipe(
        "timescales-1",
        "The standard scenario: a plateau for each degree",
        _compute_scenario,
        _draw_scenario,
    ),
    Recipe(
        "timescales-2",
        "The mean-field risk and its parts, for three ε",
        _compute_risks,
        _draw_risks,
    ),
    Recipe(
        "timescales-3", "The paths of the readout a and the overlaps s", _compute_risks, _draw_paths
    ),
    Recipe(
        "timescales-sgd", "Projected SGD against the flows", _compare_with_sgd, _draw_against_sgd
    ),
)
