"""Formulas with sums over units, as loops.

A sum or an average that does not depend on every enclosing index is tabulated once, before the
loops, and shared by all that need it. Symmetric double sums and tables run over a triangle.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sympy as sp

from symdyn.codegen.printer import CodePrinter
from symdyn.codegen.source import Lines
from symdyn.gaussian.orthants import Orthant
from symdyn.model.declaration import I, J
from symdyn.theory.code.pair_sums import Lanes
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.sums import Loop, free_indices, loops_of

_Known = dict[sp.Expr, sp.Expr]
_LONGEST = 200  # operations in a formula that is still printed whole


class Statements:
    """The body of one function. ``used`` collects the symbols that it reads."""

    def __init__(self, equations: Equations, printer: CodePrinter) -> None:
        self.equations, self.printer = equations, printer
        self.lines = Lines(depth=1)
        self.used: set[sp.Basic] = set()
        self._tables: dict[tuple[sp.Expr, tuple[sp.Expr, ...]], sp.Symbol] = {}
        self._pending = {sp.Symbol(d.name): d for d in equations.definitions}
        self._counts: Counter[str] = Counter()
        self._lanes = Lanes(self)

    def code(self, expr: sp.Expr) -> str:
        """Source for a formula with no sums, after any definitions that it needs."""
        symbols = expr.atoms(sp.Symbol)
        for symbol in [symbol for symbol in self._pending if symbol in symbols]:
            if definition := self._pending.pop(symbol, None):
                self._define(symbol, definition)
        self.used |= symbols
        return self.printer(expr)

    def count(self, size: sp.Expr) -> str:
        return self.code(size) if size.is_Integer else f"int({self.code(size)})"

    def scalar(self, formula: sp.Expr) -> str:
        """Source for a formula with no free index."""
        return self._shortened(self._lowered(formula, (), self.lines, {}), self.lines)

    def store(self, quantity: Quantity, target: str) -> None:
        """Write the entries of ``quantity`` to ``target``, from position ``at`` on."""
        loops = tuple(zip((I, J), quantity.shape, strict=False))
        with self.nest(loops, quantity.symmetric) as out:
            value = self._shortened(self._lowered(quantity.formula, loops, out, {}), out)
            out.add(f"{target}[at] = {value}", "at += 1")

    def _shortened(self, formula: sp.Expr, out: Lines) -> str:
        """Source for a formula. A long one has its repeated parts named, or compiling is slow."""
        if sp.count_ops(formula) > _LONGEST:
            shared, (formula,) = sp.cse(formula, iter(lambda: self.local("common"), None))
            for name, part in shared:
                out.add(f"{self.printer(name)} = {self.code(part)}")
        return self.code(formula)

    def _define(self, symbol: sp.Symbol, definition: Quantity) -> None:
        loops = tuple(zip((I, J), definition.shape, strict=False))
        self._tabulate(symbol, definition.formula, loops, definition.symmetric)

    def _tabulate(
        self, symbol: sp.Symbol, formula: sp.Expr, loops: tuple[Loop, ...], symmetric: bool
    ) -> None:
        name = self.printer.names[symbol]
        indices = [self.printer(index) for index, _ in loops]
        targets = [indices, indices[::-1]][: 1 + symmetric]
        target = " = ".join(f"{name}[{', '.join(each)}]" for each in targets) if loops else name
        if loops:
            sizes = ", ".join(self.count(size) for _, size in loops)
            self.lines.add(f"{name} = np.empty({f'({sizes})' if len(loops) > 1 else sizes})")
        with self.nest(loops, symmetric) as out:
            whole = isinstance(formula, sp.Sum) or self._is_call(formula)
            lower = self._computed if whole else self._lowered
            out.add(f"{target} = {self.code(lower(formula, loops, out, {}))}")

    @contextmanager
    def nest(self, loops: tuple[Loop, ...], triangular: bool) -> Iterator[Lines]:
        """Top-level loops. They are appended only at the end, after the tables that they need."""
        out = Lines(depth=1)
        with self.loops(out, loops, triangular):
            yield out
        self.lines.lines += out.lines

    @contextmanager
    def loops(self, out: Lines, loops: tuple[Loop, ...], triangular: bool) -> Iterator[None]:
        with ExitStack() as stack:
            for position, (index, size) in enumerate(loops):
                first = f"{self.printer(loops[0][0])}, " if triangular and position else ""
                header = f"for {self.printer(index)} in range({first}{self.count(size)})"
                stack.enter_context(out.block(header))
            yield

    def _is_call(self, expr: sp.Basic) -> bool:
        return isinstance(expr, Orthant) or self.equations.average_of(expr) is not None

    def _lowered(
        self, expr: sp.Expr, scope: tuple[Loop, ...], out: Lines, known: _Known
    ) -> sp.Expr:
        """``expr`` with each sum and average replaced by a variable that holds it."""
        values: _Known = {}
        walk = sp.preorder_traversal(expr, keys=sp.default_sort_key)
        for node in walk:
            if isinstance(node, sp.Sum) or self._is_call(node):
                walk.skip()
                if node not in known:
                    known[node] = self._variable(node, scope, out)
                values[node] = known[node]
        return expr.xreplace(values)

    def _variable(self, node: sp.Expr, scope: tuple[Loop, ...], out: Lines) -> sp.Expr:
        own = tuple(loop for loop in scope if loop[0] in free_indices(node))
        slots = [sp.Symbol(f"i_{k}", integer=True) for k in range(len(own))]
        pattern = node.xreplace({index: slot for (index, _), slot in zip(own, slots, strict=True)})
        key = self.equations.tidy(pattern), tuple(size for _, size in own)
        if key not in self._tables and self._lanes.suit(node, own):
            self._tables[key] = self._lanes.tabulate(node, own)
        if key not in self._tables and own and own == scope:
            return self._in_place(node, scope, out)
        if key not in self._tables and not own:
            with self.nest((), False) as top:
                self._tables[key] = self._in_place(node, (), top)
        if key not in self._tables:
            self._tables[key] = self.local("table")
            self._tabulate(self._tables[key], node, own, self.is_symmetric(node, own))
        table = self._tables[key]
        return sp.IndexedBase(table)[tuple(index for index, _ in own)] if own else table

    def _in_place(self, node: sp.Expr, scope: tuple[Loop, ...], out: Lines) -> sp.Symbol:
        value = self._computed(node, scope, out, {})
        if not value.is_Symbol:
            value, formula = self.local("average"), value
            out.add(f"{self.printer(value)} = {self.code(formula)}")
        return value

    def local(self, stem: str) -> sp.Symbol:
        self._counts[stem] += 1
        name = self.printer.names.fresh(f"{stem}_{self._counts[stem]}")
        symbol = sp.Symbol(f"{name}'")  # no declared name has a prime
        self.printer.names.bind(symbol, name)
        return symbol

    def is_symmetric(self, expr: sp.Expr, loops: tuple[Loop, ...]) -> bool:
        if len(loops) != 2 or loops[0][1] != loops[1][1]:
            return False
        (a, _), (b, _) = loops
        return bool(self.equations.tidy(expr.xreplace({a: b, b: a})) == self.equations.tidy(expr))

    def _computed(
        self, node: sp.Expr, scope: tuple[Loop, ...], out: Lines, known: _Known
    ) -> sp.Expr:
        """One sum or call, worked out in place."""
        if not isinstance(node, sp.Sum):
            arguments = node.args if isinstance(node, Orthant) else self.equations.arguments(node)
            lowered = (self._lowered(argument, scope, out, known) for argument in arguments)
            return node.func(*map(floating, lowered), evaluate=False)
        total = self.local("total")
        out.add(f"{self.printer(total)} = 0.0")
        inner = {index for index, _ in scope}
        renaming = {k: sp.Symbol(f"{k.name}_{len(scope)}", integer=True) for k in inner}
        node = node.xreplace({k: renaming[k] for k in node.variables if k in inner})
        loops = loops_of(node)
        triangular = self.is_symmetric(node.function, loops)
        with self.loops(out, loops, triangular):
            value = self._shortened(self._lowered(node.function, scope + loops, out, {}), out)
            out.add(
                f"{self.printer(total)} += {self.counted(value, loops) if triangular else value}"
            )
        return total

    def counted(self, value: str, loops: tuple[Loop, ...]) -> str:
        """A term of a symmetric sum over a triangle, which stands for its mirror image too."""
        first, second = (self.printer(index) for index, _ in loops)
        return f"(1.0 if {first} == {second} else 2.0) * ({value})"


def floating(expr: sp.Expr) -> sp.Expr:
    """A whole number as a float, so that numba compiles one version of what receives it."""
    return sp.Float(expr) if expr.is_Integer else expr
