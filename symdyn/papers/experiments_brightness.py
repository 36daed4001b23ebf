"""Figure 6 of "Bias in Motion": classes of images, dealt to two groups by their brightness.

The paper gives no learning rate, initial scale or length of training for it.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symdyn.core.caveats import warn
from symdyn.core.dataset import record_provenance
from symdyn.papers import experiments_panels as common
from symdyn.papers.images import readers
from symdyn.papers.images.sets import ImageSet
from symdyn.papers.images.sources import Folder
from symdyn.papers.perceptron import tasks
from symdyn.papers.perceptron.balance import CONFIDENCE, estimate_balance, mirror_runs
from symdyn.papers.perceptron.network import Learner
from symdyn.papers.perceptron.training import choose_log_steps, spawn_generators, train
from symdyn.papers.recipe import Recipe, Setting
from symdyn.plots.style import GREY, make_panels, set_title

CLASS_LEARNER = Learner((200,), "squared", lr=0.003)
PARTITIONS = {
    "random": "random groups",
    "brighter": "brighter group is −",
    "brightest": "brightest classes in −",
}


def compute_classes(
    read: Callable[[Folder, bool], ImageSet], quick_runs: int, setting: Setting
) -> xr.Dataset:
    pictures = read(setting.data, setting.download)
    if setting.paper_size:
        runs, last, test_size, shares = 100, 50_000, 1000, np.arange(1, 10) / 10
    else:
        runs, last, test_size, shares = quick_runs, 5000, 150, np.array([0.1, 0.2, 0.5, 0.8, 0.9])
    groups = tasks.BrightnessGroups(pictures, test_size)
    random, brightest = _sweep_shares(groups, shares, last, runs, setting)
    data = common.with_crossings(brightest, "rho").assign_coords(partition=list(PARTITIONS))

    # To call the brighter of two random groups − only renames them, so it needs no new training.
    plus_is_brighter = _find_brighter_plus(groups, random.sizes["run"], setting.seed)
    for name in ("loss", "accuracy"):
        dealt, ranked = (sweep[name].isel(steps=-1, drop=True) for sweep in (random, brightest))
        renamed = dealt.where(~plus_is_brighter, mirror_runs(dealt))
        data[f"final_{name}"] = xr.concat([dealt, renamed, ranked], "partition")
    data["brightness"] = "class", groups.brightness
    if pictures.class_names:
        data = data.assign_coords(class_name=("class", np.array(pictures.class_names, object)))
    data = _add_balances(data)
    return record_provenance(
        data, "figure", source=str(pictures), confidence=CONFIDENCE, findings=_list_findings(data)
    )


def _sweep_shares(
    groups: tasks.BrightnessGroups, shares: np.ndarray, last: int, runs: int, setting: Setting
) -> list[xr.Dataset]:
    """Train on each of `tasks.DEALS`. A run keeps its classes and its start at every share."""
    cases = list(product(tasks.DEALS, shares))
    results = {}
    for index, (deal, rho) in enumerate(cases):
        results[deal, rho] = train(
            partial(groups.task, rho=rho, deal=deal),
            CLASS_LEARNER,
            choose_log_steps(last, 20, first=3) if deal == "brightest" else [last],
            runs=runs,
            seed=setting.seed,
            progress=common.scale_progress(
                setting.progress, index / len(cases), (index + 1) / len(cases)
            ),
        )
    return [
        xr.concat([results[deal, rho] for rho in shares], "rho").assign_coords(rho=shares)
        for deal in tasks.DEALS
    ]


def _find_brighter_plus(groups: tasks.BrightnessGroups, runs: int, seed: int) -> xr.DataArray:
    """Whether each run of the random deal gave the brighter classes to group +."""
    hands = [groups.classes(spawn_generators(seed, run).task, "random") for run in range(runs)]
    plus, minus = groups.brightness[np.array(hands)].mean(axis=(2, 3)).T
    return xr.DataArray(plus > minus, dims="run")


def _add_balances(data: xr.Dataset) -> xr.Dataset:
    random, *others = data.final_loss
    # A random deal and its mirror are equally likely. Their mean counts as one run.
    balances = [estimate_balance(loss) for loss in ((random + mirror_runs(random)) / 2, *others)]
    for title, balance in zip(PARTITIONS.values(), balances, strict=True):
        if not balance.shares:
            warn(f"{title}: the runs do not bound the balancing share within the shares tried")
    return data.assign(
        balancing_rho=(("partition", "balance"), common.pad_rows([b.shares for b in balances])),
        balancing_rho_low=("partition", [balance.low for balance in balances]),
        balancing_rho_high=("partition", [balance.high for balance in balances]),
    )


def _describe_balance(panel: xr.Dataset) -> str:
    low, high = panel.balancing_rho_low.item(), panel.balancing_rho_high.item()
    if math.isnan(low) and math.isnan(high):
        return "not bounded on either side"
    if math.isnan(high):
        return f"not bounded; above {low:.2f} if any"
    if math.isnan(low):
        return f"not bounded; below {high:.2f} if any"
    shares = ", ".join(f"{share:.3f}" for share in panel.balancing_rho.dropna("balance").values)
    if panel.partition == "random":
        return f"{shares} by construction"
    return f"{shares} ({low:.3f} to {high:.3f})"


def _list_findings(data: xr.Dataset) -> str:
    lines = [
        f"Share of group + for equal losses after {data.steps.values[-1]:,} steps "
        f"({CONFIDENCE:.0%} interval over {data.sizes['run']} runs):"
    ]
    for name, title in PARTITIONS.items():
        lines.append(f"  {title}: {_describe_balance(data.sel(partition=name))}")
    return "\n".join(lines)


def draw_classes(data: xr.Dataset) -> Figure:
    with make_panels(2, 3, size=(7.8, 5.2)) as (figure, axes):
        for index, (final, (name, title)) in enumerate(
            zip(axes[0], PARTITIONS.items(), strict=True)
        ):
            set_title(final, index, title)
            _draw_final_loss(final, data.sel(partition=name))
            final.set(xlabel=r"share $\rho$ of group +", ylim=(0, 1.15 * data.final_loss.max()))
        axes[0, 0].set_ylabel(f"test loss after {data.steps.values[-1]:,} steps")
        common.draw_family(figure, axes[1], data.isel(steps=slice(1, None)), "rho", r"$\rho$")
        labels = "test loss", common.GAP.format("loss"), "test accuracy"
        for index, (curves, label) in enumerate(zip(axes[1], labels, strict=True)):
            set_title(curves, 3 + index, "the runs of (c)")
            curves.set(xscale="log", xlabel="steps", ylabel=label)
        marks = (
            f"equal mean losses; grey: {CONFIDENCE:.0%} interval; (a) includes each run's mirror"
        )
        common.annotate_figure(figure, data, dotted=marks)
    return figure


def _draw_final_loss(axes: Axes, panel: xr.Dataset) -> None:
    loss = panel.final_loss
    if panel.partition == "random":
        loss = xr.concat([loss, mirror_runs(loss)], "run")
    common.draw_both_groups(axes, loss)
    common.mark_places(axes, panel.balancing_rho)
    if panel.balancing_rho.notnull().any():
        ends = panel.balancing_rho_low.item(), panel.balancing_rho_high.item()
        axes.axvspan(*ends, color=GREY, alpha=0.15, linewidth=0)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
    text = _describe_balance(panel)
    axes.text(0.5, 0.93, text, transform=axes.transAxes, ha="center", fontsize="small", bbox=box)


RECIPES = (
    Recipe(
        "bias-6",
        "CIFAR-10 in groups by brightness",
        partial(compute_classes, readers.read_cifar10, 50),
        draw_classes,
        needs_data=True,
    ),
    Recipe(
        "bias-6-fashion",
        "The protocol of bias-6 on Fashion-MNIST",
        partial(compute_classes, readers.read_fashion_mnist, 100),
        draw_classes,
        needs_data=True,
    ),
)
