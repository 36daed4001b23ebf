"""Sums over exchangeable units, split by which of their indices are equal.

A label stands for one unit, and different labels for different units. If a term already reads f
of K units, a sum over k is the term at each of those, plus K - f times the term at a new label.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import Axes, Axis, axes_of, find_free_indices, name_of
from symdyn.model.functions import absolute, where
from symdyn.model.inputs import BLOCK, SUMMED_BLOCK
from symdyn.model.stable.nodes import peak_index
from symdyn.model.staircase import is_staircase

MAX_SPLIT_TERMS = 20_000

Labels = Mapping[sp.Symbol, sp.Expr]
"""For each index, the label of a unit, or a whole number if it does not run over units."""

Place = tuple[int, ...]
"""The first entry of an array that is in the same class as a given one."""


@dataclass(frozen=True)
class IndexSets:
    """``widths`` pairs each size of a layer with the width of its set, which equal sizes share.

    ``counts`` pairs every other size with its value. A layer of one unit is among those.
    """

    widths: tuple[tuple[sp.Expr, sp.Expr], ...]
    counts: tuple[tuple[sp.Expr, int], ...]

    def find_width(self, axis: Axis) -> sp.Expr | None:
        """None unless the axis runs over exchangeable units."""
        return None if axis.name in (BLOCK, SUMMED_BLOCK) else dict(self.widths).get(axis.size)

    def count_values(self, size: sp.Expr) -> int:
        return int(size) if size.is_Integer else dict(self.counts)[size]

    @cached_property
    def aliases(self) -> dict[sp.Expr, sp.Expr]:
        """The sizes that go by another's name."""
        return {size: width for size, width in self.widths if size.is_Symbol and size != width}


def find_compared_indices(node: sp.Basic) -> tuple[sp.Expr, sp.Expr, sp.Expr, sp.Expr] | None:
    """If ``node`` asks whether two indices are equal: both, and its values if so and if not."""
    if isinstance(node, sp.KroneckerDelta):
        return *node.args, sp.S.One, sp.S.Zero
    if isinstance(node, where) and (indices := _find_distant_indices(node.kink)):
        return *indices, node.args[2], node.args[1]
    return None


def _find_distant_indices(node: sp.Basic) -> tuple[sp.Expr, sp.Expr] | None:
    """Both, if ``node`` is the distance between two indices."""
    indices = tuple(sp.ordered(find_free_indices(node))) if isinstance(node, absolute) else ()
    is_distance = len(indices) == 2 and node.kink in (x := indices[0] - indices[1], -x)
    return indices if is_distance else None


def keep_real(formula: sp.Expr) -> sp.Expr:
    """Where numbers have been put in, SymPy goes on to complex values, and arithmetic to NaN."""
    return sp.nan if formula.has(sp.I, sp.zoo) else formula


class Splitter:
    """Writes formulas with no sum and no index. ``look_up`` gives an array's entry at a place."""

    def __init__(self, sets: IndexSets, look_up: Callable[[str, Place], sp.Expr]) -> None:
        self.sets, self._look_up = sets, look_up
        self._widths: dict[sp.Expr, sp.Expr] = {}
        self._known: dict[tuple[sp.Expr, frozenset[tuple[sp.Symbol, sp.Expr]]], sp.Expr] = {}
        self._terms = 0

    def list_cases(self, axes: Axes, labels: Labels | None = None) -> Iterator[Labels]:
        """One assignment of the ``axes`` for each class of entries, equal indices first."""
        if not axes:
            yield labels or {}
            return
        for value, _ in self._list_values(axes[0], labels or {}):
            yield from self.list_cases(axes[1:], {**(labels or {}), axes[0].name: value})

    def find_place(self, values: tuple[sp.Expr, ...]) -> Place:
        """The units of each set are numbered in the order in which they come."""
        units = list(dict.fromkeys(value for value in values if value in self._widths))

        def number(unit: sp.Expr) -> int:
            return [x for x in units if self._widths[x] == self._widths[unit]].index(unit)

        return tuple(number(value) if value in units else int(value) for value in values)

    def split(self, expr: sp.Expr, labels: Labels | None = None) -> sp.Expr:
        """``expr`` at these values of its free indices."""
        own = {index: (labels or {}).get(index, index) for index in find_free_indices(expr)}
        key = expr, frozenset(own.items())
        if key not in self._known:
            self._known[key] = self._split_node(expr, own)
        return self._known[key]

    def _split_node(self, expr: sp.Expr, labels: Labels) -> sp.Expr:
        if isinstance(expr, sp.Sum):
            if is_staircase(expr):
                return expr
            return self._split_sum(expr.function, axes_of(expr), labels)
        if isinstance(expr, sp.Indexed):
            values = tuple(labels.get(index, index) for index in expr.indices)
            return self._look_up(name_of(expr), self.find_place(values))
        compared = find_compared_indices(expr)
        if indices := _find_distant_indices(expr):  # which an average takes only to compare with 0
            compared = *indices, sp.S.Zero, sp.S.One
        if compared and (not indices or labels.get(indices[0]) in self._widths):
            left, right = (labels.get(index, index) for index in compared[:2])
            if self._widths.get(left) == self._widths.get(right):
                return self.split(compared[2 if left == right else 3], labels)
        if isinstance(expr, peak_index) or labels.get(expr) in self._widths:
            raise UnsupportedError("it depends on the order of the units")
        if not expr.args:
            return labels.get(expr, self.sets.aliases.get(expr, expr))
        return expr.func(*(self.split(argument, labels) for argument in expr.args))

    def _split_sum(self, term: sp.Expr, axes: Axes, labels: Labels) -> sp.Expr:
        if not axes:
            self._terms += 1
            if self._terms > MAX_SPLIT_TERMS:
                raise UnsupportedError(f"its sums split into more than {MAX_SPLIT_TERMS:,} terms")
            return self.split(term, labels)
        parts = (
            weight * self._split_sum(term, axes[1:], {**labels, axes[0].name: value})
            for value, weight in self._list_values(axes[0], labels)
        )
        return sp.Add(*parts)

    def _list_values(self, axis: Axis, labels: Labels) -> list[tuple[sp.Expr, sp.Expr]]:
        """The values that an index takes next to ``labels``, and how many each stands for."""
        if (width := self.sets.find_width(axis)) is None:
            return [(sp.Integer(k), sp.S.One) for k in range(self.sets.count_values(axis.size))]
        taken = list(sp.ordered({x for x in labels.values() if self._widths.get(x) == width}))
        values = [(label, sp.S.One) for label in taken]
        if width != len(taken):
            names = (sp.Symbol(f"unit {k} of {width}", integer=True) for k in range(len(taken) + 1))
            new = next(label for label in names if label not in taken)
            self._widths[new] = width
            values.append((new, width - len(taken)))
        return values
