"""Which quantities of a result share a panel, and how that panel's axes and legend are set."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.notation.width import measure_width
from symdyn.plots.style import make_panels

MAX_PANELS = 36
DECADES = 2
"""A curve that spans more gets a logarithmic axis. Half as many do if the other axis is one."""
ROUNDING = 1e-13
"""Of a curve's largest value."""
_LEGEND_WIDTH, _KEY_WIDTH, _LABEL_SIZE = 200.0, 30.0, 11.0  # points

Names = str | Sequence[str | Sequence[str]] | None


@dataclass(frozen=True)
class Panel:
    """``stem`` names what the members have in common, if anything."""

    members: list[str]
    stem: str | None


def group_names(names: list[str]) -> dict[str, list[str]]:
    """An observable's clusters go together, as do R_plus and R_minus."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(re.sub(r"(?<=[^_])_[^'/]+", "", name, count=1), []).append(name)
    return {stem if len(own) > 1 else own[0]: own for stem, own in groups.items()}


def list_drawable(result: xr.Dataset, across: Sequence[str]) -> list[str]:
    """The numbers that vary along the given axes, apart from spreads and bookkeeping."""
    names = [
        str(name)
        for name, values in result.items()
        if values.dtype.kind in "fiu" and set(across) <= set(values.dims)
    ]
    hidden = {f"{name}_std" for name in names} | {"steps", "diverged_at"}
    return [name for name in names if name not in hidden]


def is_constant(values: xr.DataArray, across: Sequence[str]) -> bool:
    change = values.max(across) - values.min(across)
    return not bool((change > 100 * ROUNDING * abs(values).max()).any())


def _without_repeats(result: xr.Dataset, names: list[str]) -> list[str]:
    """Of two panels that would look the same, as a loss and an error without noise, the last."""
    alone = [own[0] for own in group_names(names).values() if len(own) == 1][:MAX_PANELS]
    pairs = itertools.combinations(alone, 2)
    repeated = {first for first, second in pairs if result[first].equals(result[second])}
    return [name for name in names if name not in repeated]


def choose_panels(
    result: xr.Dataset, names: Names, across: Sequence[str], is_grouped: bool
) -> list[Panel]:
    """A list within ``names`` shares a panel. With no names, all that is not constant is drawn."""
    if not names:
        drawable = list_drawable(result, across)
        names = [name for name in drawable if not is_constant(result[name], across)] or drawable
        names = _without_repeats(result, names)
    items = [names] if isinstance(names, str) else list(names)
    known = [str(name) for name, values in result.items() if set(across) <= set(values.dims)]
    for item in items:
        if not isinstance(item, str | list | tuple) or not item:
            raise ArgumentError(f"names holds names or lists of them, and not {quote(item)}")
        for name in [item] if isinstance(item, str) else item:
            if name not in known or result[name].dtype.kind not in "fiu":
                hint = suggest_name(str(name), list_drawable(result, across))
                raise ArgumentError(f"there is no result named {name!r}{hint}")
    singles = list(dict.fromkeys(item for item in items if isinstance(item, str)))
    groups = group_names(singles) if is_grouped else {name: [name] for name in singles}
    panels = []
    for item in items:
        if not isinstance(item, str):
            stems = list(group_names(list(item)))
            panels.append(Panel(list(item), stems[0] if len(stems) == 1 else None))
        else:
            panels += [Panel(own, stem) for stem, own in groups.items() if own[0] == item]
    return panels


@contextmanager
def arrange_axes(count: int, given: Any, **options: Any) -> Iterator[tuple[Figure, list[Axes]]]:
    """The user's own axes, one for each panel, or else a new figure."""
    if count > MAX_PANELS:
        raise ArgumentError(f"a figure has at most {MAX_PANELS} panels; choose some with names")
    if given is not None:
        own = list(np.ravel(np.array(given, dtype=object)))
        if not all(isinstance(each, Axes) for each in own):
            raise ArgumentError("ax must be matplotlib axes, or a list of them")
        if len(own) != count:
            raise ArgumentError(
                f"there are {count} panels to draw and {len(own)} axes; choose some with names"
            )
        figure = own[0].figure
        yield figure.figure, own  # a subfigure's is the whole
        return
    columns = min(count, 2 if count == 4 else 3)
    with make_panels(math.ceil(count / columns), columns, **options) as (figure, grid):
        for spare in grid.flat[count:]:
            spare.remove()
        for axes in grid.flat[:count]:  # mathematics looks smaller than text of its size
            axes.xaxis.label.set_fontsize(_LABEL_SIZE)
            axes.yaxis.label.set_fontsize(_LABEL_SIZE)
        yield figure, list(grid.flat[:count])


def find_log_range(
    curves: Sequence[np.ndarray], decades: float = DECADES
) -> tuple[float, float] | None:
    """The range for a logarithmic axis, if all curves are positive and a large one spans decades.

    A curve may sink into rounding error, but may not start at zero.
    """
    ranges = []
    for curve in curves:
        if len(finite := curve[np.isfinite(curve)]):
            floor = ROUNDING * finite.max()
            if finite[0] <= 0 or finite.min() < -floor:
                return None
            is_noisy = (
                finite.min() <= 0 or (np.diff(np.sign(np.diff(finite[finite < floor])))).any()
            )
            ranges.append((finite[finite > (floor if is_noisy else 0)].min(), finite.max()))
    highest = max((high for _, high in ranges), default=0)
    if not any(high > max(10**decades * low, highest / 3) for low, high in ranges):
        return None
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def set_value_scale(axes: Axes, curves: Sequence[np.ndarray], scale: str | None) -> None:
    """Before the curves are drawn. Rounding noise near zero does not stretch a logarithmic axis."""
    span = find_log_range(curves, DECADES / 2 if axes.get_xscale() == "log" else DECADES)
    if scale or span:
        axes.set_yscale(scale or "log")
    if span and axes.get_yscale() == "log" and any((curve < span[0]).any() for curve in curves):
        axes.set_ylim(span[0], span[1] * (span[1] / span[0]) ** 0.05)
    if span and axes.get_yscale() == "log" and span[1] < min(50 * span[0], 1e4) and span[0] > 1e-3:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))  # too few powers of ten to read by
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())


def add_legend_above(axes: Axes) -> None:
    """Outside the axes, where it can cover no curve."""
    handles, labels = axes.get_legend_handles_labels()
    keys = dict(zip(labels, handles, strict=True))
    widest = max(measure_width(label.strip("$")) for label in keys)
    most = max(1, int(_LEGEND_WIDTH // (0.8 * widest + _KEY_WIDTH)))
    columns = math.ceil(len(keys) / math.ceil(len(keys) / most))
    axes.legend(
        keys.values(),
        keys,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        borderaxespad=0.2,
        borderpad=0,
        handlelength=1.4,
        handletextpad=0.4,
        columnspacing=1.0,
    )
