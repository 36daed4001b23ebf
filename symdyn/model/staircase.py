"""Parameters that are set to a staircase in time: a value for each piece between some edges.

In the formulas such a parameter is a sum over the pieces, and so a schedule like any other. Its
edges and values are arrays, so that the code for one staircase serves for all.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model import limits
from symdyn.model.functions import where

_PIECE = sp.Symbol("i_piece", integer=True)


def is_staircase(expr: sp.Basic) -> bool:
    return isinstance(expr, sp.Sum) and expr.variables == [_PIECE]


class Staircase(NamedTuple):
    """``values[k]`` holds from ``edges[k]`` to ``edges[k + 1]``, and the last one from then on."""

    edges: np.ndarray
    values: np.ndarray

    @classmethod
    def read(cls, setting: Mapping[str, Any], entry: str) -> "Staircase":
        try:
            edges, values = (np.array(setting[key], float) for key in cls._fields)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ModelError(f"{entry}: a schedule has two lists, edges and values") from None
        if len(setting) > 2 or values.ndim != 1 or edges.shape != (len(values) + 1,):
            raise ModelError(f"{entry}: a schedule has its values, and one more of edges")
        if not 1 <= len(values) <= limits.MAX_PIECES:
            raise ModelError(f"{entry}: a schedule has from 1 to {limits.MAX_PIECES:,} pieces")
        if not (np.abs([*edges, *values]) < limits.MAX_NUMBER).all():
            raise ModelError(f"{entry}: the edges and values must be finite numbers")
        if edges[0] != 0 or not (np.diff(edges) > 0).all():
            raise ModelError(f"{entry}: the edges must rise from 0")
        return cls(edges, values)

    def sample(self, times: np.ndarray) -> np.ndarray:
        return self.values[np.searchsorted(self.edges[1:-1], times, side="right")]


@dataclass(frozen=True)
class Staircases:
    """The names of what stands for them: the ``count`` of pieces, and the arrays over those."""

    count: str
    starts: str
    ends: str
    values: Mapping[str, str]
    """For each parameter that changes in time."""

    @classmethod
    def name_arrays(cls, moving: Collection[str], claim: Callable[[str], str]) -> "Staircases":
        values = {name: claim(f"{name}_values") for name in moving}
        return cls(claim("pieces"), claim("piece_starts"), claim("piece_ends"), values)

    @property
    def names(self) -> list[str]:
        return [self.count, self.starts, self.ends, *self.values.values()]

    def write_formula(self, name: str) -> sp.Sum:
        arrays = (self.starts, self.ends, self.values[name])
        start, end, value = (sp.IndexedBase(each)[_PIECE] for each in arrays)
        term = where(start - sp.Symbol("t"), 0, where(end - sp.Symbol("t"), value, 0))
        return sp.Sum(term, (_PIECE, 0, sp.Symbol(self.count) - 1))

    def list_extents(self, name: str) -> Iterator[tuple[str, tuple[sp.Expr, ...]]]:
        """What that formula reads."""
        yield self.count, ()
        for array in (self.starts, self.ends, self.values[name]):
            yield array, (sp.Symbol(self.count),)

    def fill_arrays(
        self, given: Mapping[str, Staircase], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A parameter that is not ``given`` follows the others by its formula in ``values``."""
        starts = np.unique(np.concatenate([each.edges[:-1] for each in given.values()]))
        arrays = {sp.Symbol(name): sp.Symbol(array) for name, array in self.values.items()}
        filled = {
            self.count: np.array(float(len(starts))),
            self.starts: starts,
            self.ends: np.append(starts[1:], limits.MAX_NUMBER),
        }
        for name, array in self.values.items():
            own = given.get(name)
            filled[array] = own.sample(starts) if own else values[name].xreplace(arrays)
        return filled
