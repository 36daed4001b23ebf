"""The costliest sums, laid out for vector instructions.

A sum of smooth averages that is wanted for every pair of units dominates a right-hand side. Its
average is written out, the pairs become the innermost loop, and each part of the formula is
tabulated over just the indices that it depends on.
"""

from collections import defaultdict
from contextlib import AbstractContextManager

import sympy as sp

from symdyn.codegen.lower import Body, count_mirror_image, look_up, rename_to_slots
from symdyn.codegen.statements import Accumulate, Assign, join_snippets, snippet
from symdyn.gaussian.orthants import Orthant
from symdyn.model.axes import Axes, axes_of, find_free_indices
from symdyn.model.functions import Kinked
from symdyn.theory.equations import Equations

_LONGEST = 25  # steps of an average that is still written out
_PAIR = sp.Symbol("pair", integer=True)


class PairSums:
    def __init__(self, body: Body, equations: Equations) -> None:
        self.body, self.equations = body, equations
        self._layouts: dict[tuple[Axes, bool], _PairLayout] = {}

    def suit(self, total: sp.Expr, pair: Axes) -> bool:
        if not isinstance(total, sp.Sum) or len(pair) != 2 or total.function.has(sp.Sum):
            return False
        equations = self.equations
        calls = {call: equations.average_of(call) for call in total.atoms(sp.Function)}
        averages = [average for average in calls.values() if average]
        everywhere = (
            find_free_indices(call) == find_free_indices(total.function)
            for call in calls
            if calls[call]
        )
        return (
            any(everywhere)
            and all(
                average.exact
                and len(average.steps) <= _LONGEST
                and not average.integrand.has(Kinked)
                and not (average.conditionings or average.margins)
                and not average.formula.has(Orthant)
                for average in averages
            )
            and not equations.explicit(total.function).has(sp.Sum)
        )

    def tabulate(self, total: sp.Sum, pair: Axes) -> sp.Symbol:
        """Emit the sum for every pair, and return the matrix that holds it."""
        body, axes = self.body, axes_of(total)
        symmetric = body.is_symmetric(total, pair)
        triangular = body.is_symmetric(total.function, axes)
        formula = self.equations.explicit(total.function).replace(
            lambda node: node.is_Pow and node.base.is_Mul and node.exp == -sp.S.Half,
            lambda node: sp.Mul(*(variance**node.exp for variance in node.base.args)),
        )
        with body.hoist():
            if (pair, symmetric) not in self._layouts:
                self._layouts[pair, symmetric] = _PairLayout(body, pair, symmetric)
            layout = self._layouts[pair, symmetric]
            term = body.lower(layout.look_up_parts(formula, axes))
            sums = look_up(body.name_value("sums", snippet("np.zeros({})", layout.count)), [_PAIR])
            with body.loop(axes, triangular), layout.loop():
                body.add(Accumulate(sums, count_mirror_image(term, axes) if triangular else term))
            body.allocate_table(table := body.make_local("table"), pair)
            orders = [layout.indices, layout.indices[::-1]] if symmetric else [layout.indices]
            with layout.loop():
                layout.read_indices()
                body.add(Assign(tuple(look_up(table, order) for order in orders), sums))
        return table


class _PairLayout:
    """One list of pairs, and the tables of parts along it."""

    def __init__(self, body: Body, pair: Axes, symmetric: bool) -> None:
        self.body, self.indices = body, [axis.name for axis in pair]
        counts = (body.count(axis.size) for axis in pair)
        self.pairs = body.name_value(
            "pairs", snippet(f"index_pairs({{}}, {{}}, {symmetric})", *counts)
        )
        self.count = snippet("len({})", self.pairs)
        self._parts: dict[tuple[sp.Expr, tuple[sp.Expr, ...]], sp.Symbol] = {}

    def loop(self) -> AbstractContextManager[None]:
        return self.body.open_block(snippet("for {} in range({})", _PAIR, self.count))

    def read_indices(self) -> None:
        both = snippet("{0}[{1}, 0], {0}[{1}, 1]", self.pairs, _PAIR)
        self.body.assign(snippet("{}, {}", *self.indices), both)

    def _find_axes(self, expr: sp.Expr, axes: Axes) -> Axes | None:
        """Those of ``axes`` that ``expr`` depends on, or None if it is the same for every pair."""
        indices = find_free_indices(expr)
        if indices.isdisjoint(self.indices):
            return None
        return tuple(axis for axis in axes if axis.name in indices)

    def look_up_parts(self, expr: sp.Expr, axes: Axes) -> sp.Expr:
        """``expr`` for use inside loops over ``axes``, with its lesser parts read from tables."""
        own_axes = self._find_axes(expr, axes)
        if own_axes is None:
            return expr
        if own_axes != axes or _is_entry(expr):
            return self._tabulate_part(expr, own_axes)
        arguments = list(expr.args)
        if expr.is_Add or expr.is_Mul:
            alike = defaultdict(list)
            for argument in arguments:
                alike[self._find_axes(argument, axes)].append(argument)
            arguments = alike.pop(axes, []) + [expr.func(*group) for group in alike.values()]
        return expr.func(*(self.look_up_parts(argument, axes) for argument in arguments))

    def _tabulate_part(self, expr: sp.Expr, axes: Axes) -> sp.Expr:
        body, indices = self.body, [*(axis.name for axis in axes), _PAIR]
        key = body.tidy(rename_to_slots(expr, axes)), tuple(axis.size for axis in axes)
        if key not in self._parts:
            value = body.lower(expr if _is_entry(expr) else self.look_up_parts(expr, axes))
            counts = [*(body.count(axis.size) for axis in axes), self.count]
            room = join_snippets("np.empty(({}))" if axes else "np.empty({})", counts)
            self._parts[key] = body.name_value("part", room)
            with body.loop(axes), self.loop():
                if _is_entry(expr):
                    self.read_indices()
                body.add(Assign((look_up(self._parts[key], indices),), value))
        return look_up(self._parts[key], indices)


def _is_entry(expr: sp.Expr) -> bool:
    return isinstance(expr, sp.Indexed | sp.Symbol | sp.KroneckerDelta)
