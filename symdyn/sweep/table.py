"""The finished points of a sweep, gathered as they come, and then labelled."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from symdyn.core.caveats import warn
from symdyn.core.dataset import name_axes
from symdyn.core.errors import ArgumentError
from symdyn.core.names import choose_name
from symdyn.solve.explicit import describe_growth_rate
from symdyn.solve.integrate import report_divergence
from symdyn.solve.solution import MAX_VALUES
from symdyn.sweep.blocks import Block
from symdyn.sweep.point import Outcome, Point


def check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise ArgumentError(
            f"a result holds at most {MAX_VALUES:,} numbers; ask for fewer points or times"
        )


class SweepTable:
    """A point's place is its position in the flattened grid."""

    def __init__(self, axes: Mapping[str, list[Any]], times: np.ndarray) -> None:
        self._axes, self._times = axes, times
        self._grid = tuple(map(len, axes.values()))
        self.is_done = np.zeros(math.prod(self._grid), bool)
        self._status, self._message = (np.full(len(self.is_done), x, object) for x in ("ok", ""))
        self._diverged_at = np.full(len(self.is_done), np.nan)
        self._parts: dict[tuple[str, tuple[str, ...]], list[tuple[Any, np.ndarray]]] = {}

    def look_up_point(self, place: int) -> Point:
        where = zip(self._axes.items(), np.unravel_index(place, self._grid), strict=True)
        return {name: values[k] for (name, values), k in where}

    def add_outcome(self, place: int, outcome: Outcome) -> None:
        check_size(len(self.is_done) * sum(x.size for _, x in outcome.values.values()))
        self.is_done[place], self._diverged_at[place] = True, outcome.diverged_at
        self._status[place], self._message[place] = outcome.status, outcome.message
        for name, (own, array) in outcome.values.items():
            self._parts.setdefault((name, own), []).append((place, array[None]))

    def add_block(self, block: Block, arrays: Mapping[str, np.ndarray]) -> None:
        """``arrays`` are the block's values by name."""
        check_size(len(self.is_done) * sum(math.prod(x.shape[1:]) for x in arrays.values()))
        places = block.places
        self.is_done[places], self._diverged_at[places] = True, block.diverged_at
        for k in np.flatnonzero(np.isfinite(block.diverged_at) | np.isfinite(block.growth)):
            has_left = math.isfinite(time := block.diverged_at[k])
            message = report_divergence(time) if has_left else describe_growth_rate(block.growth[k])
            self._status[places[k]], self._message[places[k]] = "diverged", str(message)
        for name, array in arrays.items() if len(places) else ():
            own = ("t", *name_axes(name, array.ndim - 2))
            self._parts.setdefault((name, own), []).append((places, array))

    def label(self) -> xr.Dataset:
        """Where widths differ between points, arrays are filled up with NaN."""
        sizes: dict[str, int] = {}
        for (_, own), parts in self._parts.items():
            for shape in {array.shape[1:] for _, array in parts}:
                sizes |= {
                    axis: max(n, sizes.get(axis, 0)) for axis, n in zip(own, shape, strict=True)
                }
        variables: dict[str, xr.Variable] = {}

        def add(name: str, own: tuple[str, ...], array: np.ndarray) -> None:
            array = array.reshape(*self._grid, *array.shape[1:])
            variables[name] = xr.Variable((*self._axes, *own), array, fastpath=True)

        for (name, own), parts in self._parts.items():
            whole = np.full((len(self.is_done), *(sizes[axis] for axis in own)), np.nan)
            for places, array in parts:
                whole[places, *map(slice, array.shape[1:])] = array
            add(name, own, whole)
        remarks = {
            "status": self._status,
            "diverged_at": self._diverged_at,
            "message": self._message,
        }
        for key, column in remarks.items():
            add(choose_name(key, {*variables, *self._axes}), (), column)
        labels = {
            name: pd.Index(values)
            if all(type(x) is float for x in values)
            else pd.Index(map(str, values), dtype=object)
            for name, values in self._axes.items()
        }
        return xr.Dataset(coords={**labels, "t": pd.Index(self._times)}).assign(variables)

    def mention_troubles(self) -> None:
        troubled = np.flatnonzero(self._message != "")
        for status in dict.fromkeys(self._status[troubled]):
            places = troubled[self._status[troubled] == status]
            first = ", ".join(f"{name}={x}" for name, x in self.look_up_point(places[0]).items())
            warn(
                f"{len(places)} of {len(self.is_done)} points: "
                f"{'ok, with a caveat' if status == 'ok' else status}. At the first, {first}: "
                f"{self._message[places[0]]}"
            )
