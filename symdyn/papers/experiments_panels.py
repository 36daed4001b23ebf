"""What the figures of trained networks share: running their panels, and drawing the curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from symdyn.core.dataset import record_provenance
from symdyn.core.progress import Progress
from symdyn.notation.labels import escape_label
from symdyn.papers.perceptron.network import Learner
from symdyn.papers.perceptron.tasks import GROUPS, Task
from symdyn.papers.perceptron.training import TaskMaker, crossings, subtract_groups, train
from symdyn.papers.recipe import Setting
from symdyn.plots.style import BLACK, BLUE, GREY, RED, SHADES

LOOKS = dict(zip(GROUPS, (("group +", BLUE, "-"), ("group −", RED, "--")), strict=True))
GAP = "{0} of + minus {0} of −"


def scale_progress(progress: Progress | None, start: float, stop: float) -> Progress | None:
    """Report a piece of work as the stretch from ``start`` to ``stop`` of the whole."""
    if progress is None:
        return None
    return lambda done: progress(start + done * (stop - start))


def pad_rows(lists: Sequence[Sequence[float]]) -> np.ndarray:
    """Lists of unequal length as rows, filled with NaN."""
    table = np.full((len(lists), max(1, *map(len, lists))), np.nan)
    for row, values in zip(table, lists, strict=True):
        row[: len(values)] = values
    return table


def with_crossings(data: xr.Dataset, axis: str) -> xr.Dataset:
    """Add ``loss_crossings`` and ``accuracy_crossings``, in steps, for each point of ``axis``."""
    for name in ("loss", "accuracy"):
        found = [crossings(scores) for scores in data[name].transpose(axis, ...)]
        data[f"{name}_crossings"] = (axis, f"{name}_crossing"), pad_rows(found)
    return data


def run_panels(
    cases: Mapping[str, tuple[Task | TaskMaker, Learner]],
    steps: np.ndarray,
    runs: int,
    setting: Setting,
    **details: object,
) -> xr.Dataset:
    """Train each case with the same seeds, along a new axis ``panel``."""
    results = []
    for index, (task, learner) in enumerate(cases.values()):
        progress = scale_progress(setting.progress, index / len(cases), (index + 1) / len(cases))
        results.append(train(task, learner, steps, runs=runs, seed=setting.seed, progress=progress))
    data = xr.concat(results, "panel", combine_attrs="drop").assign_coords(panel=list(cases))
    learners = {name: vars(learner) for name, (_, learner) in cases.items()}
    return record_provenance(with_crossings(data, "panel"), "figure", learners=learners, **details)


def draw_band(
    axes: Axes, scores: xr.DataArray, colour: object, style: str, label: str = ""
) -> None:
    """The mean over runs as a line, and one standard deviation either side of it."""
    (along,) = set(scores.dims) - {"run"}
    x, values = scores[along].values, scores.transpose("run", along).values
    mean, deviation = values.mean(axis=0), values.std(axis=0, ddof=1)
    (line,) = axes.plot(x, mean, style, color=colour, label=label)
    axes.fill_between(
        x, mean - deviation, mean + deviation, color=line.get_color(), alpha=0.18, linewidth=0
    )


def draw_both_groups(axes: Axes, scores: xr.DataArray) -> None:
    for group, (label, colour, style) in LOOKS.items():
        draw_band(axes, scores.sel(group=group), colour, style, label)


def draw_difference(axes: Axes, scores: xr.DataArray) -> None:
    axes.axhline(0, color=GREY, linewidth=0.6)
    draw_band(axes, subtract_groups(scores), BLACK, "-")


def draw_family(figure: Figure, axes: Any, data: xr.Dataset, axis: str, label: str) -> None:
    """Loss, its gap and accuracy on three axes, in one shade for each value of ``axis``."""
    loss, difference, accuracy = axes
    values = data[axis].values
    shades = ScalarMappable(Normalize(values.min(), values.max()), SHADES)
    difference.axhline(0, color=GREY, linewidth=0.6)
    for value in values:
        point, colour = data.sel({axis: value}), shades.to_rgba(value)
        draw_band(difference, subtract_groups(point.loss), colour, "-")
        for group, (_, _, style) in LOOKS.items():
            mean = point[["loss", "accuracy"]].sel(group=group).mean("run", skipna=False)
            loss.plot(mean.steps, mean.loss, style, color=colour, linewidth=1.1)
            accuracy.plot(mean.steps, mean.accuracy, style, color=colour, linewidth=1.1)
    figure.colorbar(shades, ax=list(axes), label=label, ticks=values, shrink=0.6, aspect=25)


def mark_places(axes: Axes, places: xr.DataArray) -> None:
    for place in places.values[np.isfinite(places.values)]:
        axes.axvline(place, color=GREY, linewidth=0.8, linestyle=":")


def annotate_figure(
    figure: Figure, data: xr.Dataset, dotted: str = "significant crossings"
) -> None:
    """Add the legend, and say on the figure itself what data it shows."""
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside upper center", ncols=len(GROUPS))
    runs = f"Mean ± standard deviation of {data.sizes['run']} runs; dotted: {dotted}."
    figure.supxlabel(
        f"{escape_label(data.attrs['source'])}.\n{runs}", fontsize="small", color="0.25"
    )
