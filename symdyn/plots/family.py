"""The colours of a sweep's curves, and the legend or colour bar that explains them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from symdyn.core.errors import ArgumentError
from symdyn.notation.labels import MathLabels, escape_label
from symdyn.plots.style import SHADES, is_spaced_logarithmically

MAX_KEYS = 6
"""More numbers than this get a colour bar."""
MAX_MEMBERS = 200


def format_value(value: Any) -> str:
    if isinstance(value, int | float | np.number):
        return f"{value:.4g}".replace("-", "−")
    text = str(value)
    return escape_label(text if len(text) <= 30 else text[:29] + "…")


def describe_value(label: str, value: Any) -> str:
    return f"{label} = {format_value(value)}"


def describe_time(data: xr.Dataset) -> str:
    """For a label, if the result is at one time."""
    is_instant = "t" in data.coords and "t" not in data.dims
    return f" at $t$ = {format_value(data['t'].item())}" if is_instant else ""


@dataclass(frozen=True, eq=False)
class Family:
    """A parameter's ``values``. Single runs are a family too, but one that needs no key."""

    axis: str
    values: np.ndarray

    @property
    def is_named(self) -> bool:
        return self.axis != "run"

    @property
    def _has_bar(self) -> bool:
        return self.values.dtype.kind in "fiu" and len(self.values) > MAX_KEYS

    @cached_property
    def _shades(self) -> ScalarMappable:
        scale = LogNorm if is_spaced_logarithmically(np.sort(self.values)) else Normalize
        return ScalarMappable(scale(self.values.min(), self.values.max()), SHADES)

    def _find_colour(self, value: Any) -> Any:
        if not self.is_named:
            return None
        if self._has_bar:
            return self._shades.to_rgba(value)
        if value not in self.values:
            raise ArgumentError(f"the results have different values of {self.axis}")
        return SHADES(list(self.values).index(value) / max(len(self.values) - 1, 1))

    def split(self, data: xr.Dataset) -> Iterator[tuple[Any, xr.Dataset]]:
        """Each member with its colour. A result without the axis is one member, in no colour."""
        if self.axis not in data.dims:
            yield None, data
            return
        every = -(-data.sizes[self.axis] // MAX_MEMBERS)
        for index in range(0, data.sizes[self.axis], every):
            yield self._find_colour(data[self.axis].values[index]), data.isel({self.axis: index})

    def add_key(self, figure: Figure, grid: list[Axes], labels: MathLabels, is_own: bool) -> None:
        """Beside the figure or, if that is the user's, beside its last axes."""
        if self._has_bar:
            figure.colorbar(self._shades, ax=grid, label=labels(self.axis), aspect=25)
            return
        keys = [
            Line2D([], [], color=self._find_colour(x), label=format_value(x)) for x in self.values
        ]
        options: Any = {"handles": keys, "title": labels(self.axis), "frameon": False}
        if is_own:
            figure.set_figwidth(figure.get_figwidth() + 0.8)
            figure.legend(loc="outside right center", **options)
        else:
            if earlier := grid[-1].get_legend():
                grid[-1].add_artist(earlier)
            grid[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), **options)
