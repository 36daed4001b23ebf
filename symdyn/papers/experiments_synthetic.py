"""Figures 10 to 13 of "Bias in Motion": perceptrons on the teacher mixture."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from symdyn.papers import experiments_panels as common
from symdyn.papers.perceptron.network import Learner
from symdyn.papers.perceptron.tasks import teacher_mixture
from symdyn.papers.perceptron.training import choose_log_steps
from symdyn.papers.recipe import Recipe, Setting
from symdyn.plots.style import make_panels, set_title

MIXTURE: dict[str, Any] = {
    "dim": 100,
    "rho": 0.7,
    "variances": (0.1, 1.0),
    "shift": 4.0,
    "teacher_overlap": 0.9,
    "imbalances": (0.471, -0.188),
}
UNSTABLE_LOSS = 3.0  # a loss that grows without bound leaves its panel here


def compute_synthetic(
    learners: Mapping[str, Learner], runs: int, last: int, setting: Setting
) -> xr.Dataset:
    """``runs`` and ``last``, the number of steps, are those of the quick setting."""
    if setting.paper_size:
        runs, last = 50, 100_000
    task = partial(teacher_mixture, **MIXTURE)
    cases = {name: (task, learner) for name, learner in learners.items()}
    source = f"Teacher mixture in {MIXTURE['dim']} dimensions"
    return common.run_panels(
        cases, choose_log_steps(last), runs, setting, source=source, mixture=MIXTURE
    )


def draw_synthetic(data: xr.Dataset) -> Figure:
    count = data.sizes["panel"]
    with make_panels(3, count, size=(0.4 + 2.3 * count, 5.8), sharex=True) as (figure, axes):
        for index, (loss, gap, error) in enumerate(axes.T):
            panel = data.isel(panel=index, steps=slice(1, None))
            set_title(loss, index, str(panel.panel.item()))
            in_sight = panel.loss.where(panel.loss.mean("run") < 10 * UNSTABLE_LOSS)
            common.draw_both_groups(loss, in_sight)
            common.draw_difference(gap, in_sight)
            common.draw_both_groups(error, 1 - panel.accuracy)
            common.mark_places(loss, panel.loss_crossings)
            common.mark_places(gap, panel.loss_crossings)
            common.mark_places(error, panel.accuracy_crossings)
            error.set(xscale="log", xlabel="steps", ylim=(0, 0.65))
            if panel.loss.mean("run").max() > UNSTABLE_LOSS:
                loss.set_ylim(0, UNSTABLE_LOSS)
                gap.set_ylim(-UNSTABLE_LOSS / 2, UNSTABLE_LOSS / 6)
            else:
                loss.set_ylim(0, 0.9)
        labels = "test loss", "loss of + minus loss of −", "test error"
        for first, label in zip(axes[:, 0], labels, strict=True):
            first.set_ylabel(label)
        figure.align_ylabels()
        common.annotate_figure(figure, data)
    return figure


_PROTOCOLS = {
    "SGD": Learner(),
    "Adam": Learner(optimizer="adam", lr=0.001),
    "SGD, weight decay 0.1": Learner(weight_decay=0.1),
}
_DEPTHS = {f"{depth} layers": Learner((128,) * (depth - 1)) for depth in (2, 3, 4, 5)}
_WIDTHS = {f"{width} hidden units": Learner((width,)) for width in (2, 16, 128, 1024)}
_RATES = {f"learning rate {rate}": Learner(lr=rate) for rate in (0.1, 0.01, 0.001)}

RECIPES = (
    Recipe(
        "bias-10",
        "Double crossing in a two-layer network: SGD, Adam, weight decay",
        partial(compute_synthetic, _PROTOCOLS, 30, 20_000),
        draw_synthetic,
    ),
    Recipe(
        "bias-11",
        "Networks of 2 to 5 layers",
        partial(compute_synthetic, _DEPTHS, 12, 20_000),
        draw_synthetic,
    ),
    Recipe(
        "bias-12",
        "Networks of 2 to 1024 units",
        partial(compute_synthetic, _WIDTHS, 12, 20_000),
        draw_synthetic,
    ),
    Recipe(
        "bias-13",
        "A network at three rates",
        partial(compute_synthetic, _RATES, 16, 100_000),
        draw_synthetic,
    ),
)
