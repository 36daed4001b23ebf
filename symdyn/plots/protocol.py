"""A protocol's controls, above the curves that they produce."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from symdyn.notation.labels import MathLabels
from symdyn.plots.panels import add_legend_above, set_value_scale
from symdyn.plots.style import BLACK, COLOURS, GREY, make_panels


class CurvePair(NamedTuple):
    """Under the protocol, and under the best constants if there are any."""

    optimal: np.ndarray
    constant: np.ndarray | float | None


def draw_protocol(
    edges: np.ndarray,
    controls: Mapping[str, CurvePair],
    times: np.ndarray,
    panels: Sequence[Mapping[str, CurvePair]],
    labels: MathLabels,
) -> Figure:
    count, heights = len(controls) + len(panels), [1] * len(controls) + [1.7] * len(panels)
    size = 4.6, 0.7 + 1.15 * sum(heights)
    with make_panels(count, size=size, sharex=True, height_ratios=heights) as (figure, axes):
        for axis, (name, (values, constant)) in zip(axes.flat, controls.items(), strict=False):
            axis.stairs(values, edges, baseline=None, color=BLACK, linewidth=1.4)
            if constant is not None:
                axis.axhline(constant, color=GREY, linestyle="--", linewidth=1)
            axis.set_ylabel(labels(name))
        for axis, curves in zip(axes.flat[len(controls) :], panels, strict=True):
            for k, (name, (optimal, constant)) in enumerate(curves.items()):
                colour = COLOURS[k % len(COLOURS)]
                axis.plot(times, optimal, color=colour, label=labels.label_entry(name))
                if constant is not None:
                    axis.plot(times, constant, color=colour, linestyle="--", linewidth=1)
            set_value_scale(axis, [each.optimal for each in curves.values()], None)
            if len(curves) > 1:
                add_legend_above(axis)
            else:
                axis.set_ylabel(labels.label_entry(*curves))
        axes[-1, 0].set(xlabel="$t$", xlim=(0, edges[-1]))
        if any(each.constant is not None for each in controls.values()):
            styles = [Line2D([], [], color=BLACK), Line2D([], [], color=GREY, linestyle="--")]
            figure.legend(
                styles, ["protocol", "best constant"], loc="outside upper center", ncols=2
            )
    return figure
