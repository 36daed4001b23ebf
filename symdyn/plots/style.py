"""The look that all figures share, and how they are saved."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from symdyn.core.errors import ArgumentError
from symdyn.core.files import replace_atomically

# The palette of Okabe and Ito, which readers with any common colour blindness can tell apart.
BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, YELLOW = "#CC79A7", "#56B4E9", "#000000", "#F0E442"
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, BLACK, YELLOW)
GREY = "0.45"
SHADES = ListedColormap(mpl.colormaps["viridis"](np.linspace(0, 0.88, 256)))
"""For ordered values. The palest yellow is left out."""
SUFFIXES = (".png", ".pdf", ".svg")

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "mathtext.fontset": "cm",
}


class _NotebookFigure(Figure):
    """Shows itself in a notebook even though pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        with mpl.rc_context(_STYLE):
            self.savefig(image, format="png", dpi=110)
        return image.getvalue()


@contextmanager
def make_panels(rows: int = 1, columns: int = 1, **options: Any) -> Iterator[tuple[Figure, Any]]:
    """A figure and its 2-D array of axes, in the house style, with no global state touched."""
    with mpl.rc_context(_STYLE):
        size = options.pop("size", (3.4 * columns, 2.7 * rows))
        figure = _NotebookFigure(figsize=size, layout="constrained")
        yield figure, figure.subplots(rows, columns, squeeze=False, **options)


def set_title(axes: Axes, index: int, text: str) -> None:
    axes.set_title(f"({chr(ord('a') + index)}) {text}", loc="left", fontsize="medium")


def set_time_scale(times: np.ndarray) -> str:
    """Logarithmic if the times are spaced that way."""
    later = np.sort(times[times > 0])
    spread = len(later) > 2 and later[-1] > 8 * np.median(later) > 30 * later[0]
    return "log" if spread else "linear"


def is_spaced_logarithmically(values: np.ndarray) -> bool:
    """Whether increasing values are more evenly spaced in their logarithms."""
    if len(values) < 3 or values[0] <= 0:
        return False
    unevenness = (np.ptp(np.diff(own)) / np.ptp(own) for own in (np.log(values), values))
    return bool(np.less(*unevenness))


def check_suffix(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise ArgumentError(f"cannot draw {path}: the name must end in {', '.join(SUFFIXES)}")


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    check_suffix(path)
    logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)  # on fonts' dates
    with replace_atomically(path) as temporary, mpl.rc_context({**_STYLE, "pdf.fonttype": 42}):
        figure.savefig(temporary, dpi=200)
