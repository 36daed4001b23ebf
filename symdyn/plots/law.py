"""A late-time law over the integrated curve."""

import numpy as np
from matplotlib.figure import Figure

from symdyn.plots.panels import add_legend_above
from symdyn.plots.style import BLUE, GREY, RED, make_panels

_DECADES = 12  # of time that are shown, unless the law is not yet near by then


def draw_law(
    times: np.ndarray, integrated: np.ndarray, law: np.ndarray, label: str, is_exponential: bool
) -> Figure:
    """The distance from the limit, and beside it how far the law is off."""
    with np.errstate(all="ignore"):
        misses = np.abs(integrated / law - 1)
    is_shown = np.isfinite(misses) & (times >= min(1.0, times[-1] / 1e3))
    if not is_exponential and (misses[times < 10.0**_DECADES][-1:] < 0.01).all():
        is_shown &= times <= 10.0**_DECADES
    times, integrated, law, misses = (x[is_shown] for x in (times, integrated, law, misses))
    with make_panels(1, 2, sharex=True) as (figure, ((curves, errors),)):
        curves.plot(times, np.abs(integrated), color=BLUE, marker=".", label="integrated")
        curves.plot(times, np.abs(law), color=RED, linestyle="--", label="law")
        curves.set(ylabel=label, yscale="log")
        add_legend_above(curves)
        errors.plot(times, misses, color=GREY, marker=".")
        errors.set(ylabel="|integrated / law − 1|", yscale="log")
        for axes in (curves, errors):
            axes.set(xlabel="$t$", xscale="linear" if is_exponential else "log")
    return figure
