"""The costliest sums, laid out for vector instructions.

A sum of smooth averages that is wanted for every pair of units dominates a right-hand side. Its
average is written out, the pairs become the innermost loop, and each part of the formula is
tabulated over just the indices that it depends on.
"""

from collections import defaultdict
from typing import TYPE_CHECKING

import sympy as sp

from symdyn.gaussian.orthants import Orthant
from symdyn.model.functions import Kinked
from symdyn.theory.sums import Loop, free_indices, loops_of

if TYPE_CHECKING:
    from symdyn.theory.code.statements import Statements

_LONGEST = 25  # steps of an average that is still written out
_PAIR = sp.Symbol("pair", integer=True)


class Lanes:
    def __init__(self, body: "Statements") -> None:
        self.body = body
        self._pairs: dict[tuple[tuple[Loop, ...], bool], str] = {}
        self._parts: dict[tuple[str, sp.Expr, tuple[sp.Expr, ...]], sp.Symbol] = {}

    def suit(self, total: sp.Expr, pair: tuple[Loop, ...]) -> bool:
        if not isinstance(total, sp.Sum) or len(pair) != 2 or total.function.has(sp.Sum):
            return False
        equations = self.body.equations
        calls = {call: equations.average_of(call) for call in total.atoms(sp.Function)}
        averages = [average for average in calls.values() if average]
        everywhere = (
            free_indices(call) == free_indices(total.function) for call in calls if calls[call]
        )
        return (
            any(everywhere)
            and all(
                average.exact
                and len(average.steps) <= _LONGEST
                and not average.integrand.has(Kinked)
                and not average.formula.has(Orthant)
                for average in averages
            )
            and not equations.explicit(total.function).has(sp.Sum)
        )

    def tabulate(self, total: sp.Sum, pair: tuple[Loop, ...]) -> sp.Symbol:
        """Emit the sum for every pair, and return the matrix that holds it."""
        body, loops = self.body, loops_of(total)
        symmetric = body.is_symmetric(total, pair)
        sizes = ", ".join(body.count(size) for _, size in pair)
        if (pair, symmetric) not in self._pairs:
            self._pairs[pair, symmetric] = body.printer.names.fresh("pairs")
            body.lines.add(f"{self._pairs[pair, symmetric]} = index_pairs({sizes}, {symmetric})")
        layout = _Layout(self, pair, self._pairs[pair, symmetric])
        formula = body.equations.explicit(total.function).replace(
            lambda node: node.is_Pow and node.base.is_Mul and node.exp == -sp.S.Half,
            lambda node: sp.Mul(*(variance**node.exp for variance in node.base.args)),
        )
        value = body.code(layout.staged(formula, loops))
        triangular = body.is_symmetric(total.function, loops)
        sums, table = (body.local(stem) for stem in ("sums", "table"))
        running = body.printer(sp.IndexedBase(sums)[_PAIR])
        body.lines.add(f"{body.printer(sums)} = np.zeros(len({layout.pairs}))")
        with body.nest(loops, triangular) as out, out.block(layout.header):
            out.add(f"{running} += {body.counted(value, loops) if triangular else value}")
        body.lines.add(f"{body.printer(table)} = np.empty(({sizes}))")
        with body.lines.block(layout.header):
            orders = [layout.indices, layout.indices[::-1]][: 1 + symmetric]
            targets = (body.printer(sp.IndexedBase(table)[order]) for order in orders)
            body.lines.add(layout.unpacking, f"{' = '.join(targets)} = {running}")
        return table


class _Layout:
    """The tables of parts for one list of pairs."""

    def __init__(self, lanes: Lanes, pair: tuple[Loop, ...], pairs: str) -> None:
        self.body, self.parts, self.pairs = lanes.body, lanes._parts, pairs
        self.indices = tuple(index for index, _ in pair)
        printer, at = self.body.printer, self.body.printer(_PAIR)
        self.header = f"for {at} in range(len({pairs}))"
        self.unpacking = (
            f"{', '.join(map(printer, self.indices))} = {pairs}[{at}, 0], {pairs}[{at}, 1]"
        )

    def _reach(self, expr: sp.Expr, loops: tuple[Loop, ...]) -> tuple[Loop, ...] | None:
        """The loops that ``expr`` depends on, or None if it is the same for every pair."""
        indices = free_indices(expr)
        return tuple(x for x in loops if x[0] in indices) if indices & {*self.indices} else None

    def staged(self, expr: sp.Expr, loops: tuple[Loop, ...]) -> sp.Expr:
        """``expr`` for use inside ``loops``, with its lesser parts looked up in tables."""
        reach = self._reach(expr, loops)
        if reach is None:
            return expr
        if reach != loops or isinstance(expr, sp.Indexed | sp.Symbol | sp.KroneckerDelta):
            return self._table(expr, reach)
        arguments = list(expr.args)
        if expr.is_Add or expr.is_Mul:
            alike = defaultdict(list)
            for argument in arguments:
                alike[self._reach(argument, loops)].append(argument)
            arguments = alike.pop(loops, []) + [expr.func(*group) for group in alike.values()]
        return expr.func(*(self.staged(argument, loops) for argument in arguments))

    def _table(self, expr: sp.Expr, loops: tuple[Loop, ...]) -> sp.Expr:
        body, indices = self.body, [index for index, _ in loops]
        slots = {index: sp.Symbol(f"i_{k}", integer=True) for k, index in enumerate(indices)}
        pattern = body.equations.tidy(expr.xreplace(slots))
        key = self.pairs, pattern, tuple(size for _, size in loops)
        if key not in self.parts:
            gathered = isinstance(expr, sp.Indexed | sp.Symbol | sp.KroneckerDelta)
            value = body.code(expr if gathered else self.staged(expr, loops))
            self.parts[key] = name = body.local("part")
            shape = ", ".join([*(body.count(size) for _, size in loops), f"len({self.pairs})"])
            body.lines.add(f"{body.printer(name)} = np.empty({f'({shape})' if loops else shape})")
            with body.nest(loops, False) as out, out.block(self.header):
                target = body.printer(sp.IndexedBase(name)[*indices, _PAIR])
                out.add(*[self.unpacking] * gathered, f"{target} = {value}")
        return sp.IndexedBase(self.parts[key])[*indices, _PAIR]
