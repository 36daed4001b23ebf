"""Formulas, and their derivatives by reverse accumulation, as statements on lanes.

A sum or a function's value is computed once: into a variable, or into a row of ``tables`` if it
depends on one index. So a network's loss and all its derivatives cost one pass over the units.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

import sympy as sp

from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.source import Lines
from symdyn.model.declaration import I, atoms_named
from symdyn.model.functions import CALLABLE
from symdyn.simulator.code import maths

_CALLS = {
    name: f"maths.{name}" for name in (*CALLABLE, "absolute", "where") if hasattr(maths, name)
} | {"Abs": "maths.absolute"}


class LanePrinter(CodePrinter):
    def __init__(self, names: Names) -> None:
        super().__init__(names, calls=_CALLS)

    def power(self, base: sp.Expr, exponent: sp.Expr, divisor: bool = False) -> str:
        if not (exponent.is_Rational and exponent.q <= 2):
            return f"maths.power({self(base)}, {self(exponent)})"
        text = self.operand(base) if exponent.q == 1 else f"maths.sqrt({self(base)})"
        return text if exponent.p == 1 else f"maths.whole_power({text}, {exponent.p})"


def free_indices(expr: sp.Basic) -> set[sp.Symbol]:
    if isinstance(expr, sp.Symbol):
        return {expr} if expr.is_integer else set()
    inside = set().union(*map(free_indices, expr.args))
    return inside - set(expr.variables) if isinstance(expr, sp.Sum) else inside


def _peeled(total: sp.Sum) -> tuple[sp.Expr, sp.Symbol, sp.Expr]:
    """The body, the index and the length of a sum's outermost loop."""
    *inner, (index, _, last) = total.limits
    return sp.Sum(total.function, *inner) if inner else total.function, index, last + 1


class Program:
    """The body of one routine. ``place`` gives the code that reads a name of the model."""

    def __init__(self, names: Names, place: Callable[[sp.Expr], str]) -> None:
        self.names, self.place, self.printer = names, place, LanePrinter(names)
        self.finished: list[str] = []
        self.tables = 0
        self._lines = Lines(1)
        self._lengths: dict[sp.Symbol, sp.Expr] = {}
        self._known: dict[tuple[sp.Expr, sp.Expr | None], str] = {}

    def add(self, statement: str) -> None:
        self._lines.add(statement)
        if self._lines.depth == 1:
            self._flush()

    def _flush(self) -> None:
        self.finished += self._lines.lines
        self._lines = Lines(1)

    @contextmanager
    def loop(self, index: sp.Symbol, length: sp.Expr) -> Iterator[None]:
        outer, self._lengths = self._lengths, {**self._lengths, index: length}
        with self._lines.block(f"for {self.names[index]} in range({self.count(length)})"):
            yield
        self._lengths = outer
        if self._lines.depth == 1:
            self._flush()

    @contextmanager
    def _hoisted(self) -> Iterator[None]:
        """What is added here comes before the loops that are still open."""
        saved = self._lines, self._lengths
        self._lines, self._lengths = Lines(1), {}
        yield
        self._lines, self._lengths = saved

    def count(self, length: sp.Expr) -> str:
        """A width as an integer."""
        if length.is_Integer:
            return str(length)
        key = (length, sp.S.Zero)
        if key not in self._known:
            with self._hoisted():
                value = self.code(length)
                value = value if length.is_Symbol else f"lanes.lane({value}, 0) + 0.5"
                self._known[key] = self.assign("width", f"int({value})")
        return self._known[key]

    def assign(self, wish: str, code: str) -> str:
        name = self.names.fresh(wish)
        self.add(f"{name} = {code}")
        return name

    def operand(self, code: str) -> sp.Symbol:
        """A symbol that prints as ``code``. No user's name can hold the mark it starts with."""
        symbol = sp.Symbol(f"#{code}")
        self.names.bind(symbol, code)
        return symbol

    def code(self, expr: sp.Expr) -> str:
        """Code for the value of ``expr``, after the statements that it needs."""
        return self.printer(self._lowered(expr))

    def _lowered(self, expr: sp.Expr) -> sp.Expr:
        if isinstance(expr, sp.Symbol) and (expr.is_integer or expr.name.startswith("#")):
            return expr
        if isinstance(expr, sp.Symbol | sp.Indexed):
            return self.operand(self.place(expr))
        if expr.is_Atom or (expr.is_number and not expr.has(sp.Sum)):
            return expr
        if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer):
            return expr.func(*map(self._lowered, expr.args))
        indices = free_indices(expr)
        if len(indices) > 1 or isinstance(expr, sp.KroneckerDelta):
            return self.operand(self._computed(expr))
        return self.operand(self._tabulated(expr, *indices) if indices else self._stored(expr))

    def _computed(self, expr: sp.Expr) -> str:
        if not isinstance(expr, sp.Sum):
            return f"({self.printer(expr.func(*map(self._lowered, expr.args)))})"
        body, index, length = _peeled(expr)
        total = self.assign("total", "0.0")
        with self.loop(index, length):
            self.add(f"{total} += {self.code(body)}")
        return total

    def _stored(self, expr: sp.Expr) -> str:
        if (expr, None) not in self._known:
            with self._hoisted():
                code = self._computed(expr)
                self._known[expr, None] = code if code.isidentifier() else self.assign("term", code)
        return self._known[expr, None]

    def _tabulated(self, expr: sp.Expr, index: sp.Symbol) -> str:
        key = generic, length = expr.xreplace({index: I}), self._lengths[index]
        if key not in self._known:
            with self._hoisted():
                start = self._known[key] = self.assign("table", f"{self.tables} * widest")
                self.tables += 1
                with self.loop(I, length):
                    self.add(f"tables[{start} + {self.names[I]}] = {self._computed(generic)}")
        return f"tables[{self._known[key]} + {self.names[index]}]"

    def differentiate(
        self, expr: sp.Expr, names: Collection[str], target: Callable[[sp.Expr], str]
    ) -> None:
        """Add the derivative of ``expr`` by each unit of ``names`` to the unit's ``target``."""
        pending: dict[sp.Expr, str] = {}

        def spread(expr: sp.Expr, seed: sp.Expr) -> None:
            for part, slope in _partials(expr, names).items():
                code = self.code(seed * slope)
                if not isinstance(part, sp.Sum):
                    self.add(f"{target(part)} += {code}")
                elif free_indices(part):
                    through(part, self.assign("slope", code))
                else:
                    if part not in pending:
                        with self._hoisted():
                            pending[part] = self.assign("slope", "0.0")
                    self.add(f"{pending[part]} += {code}")

        def through(total: sp.Sum, seed: str) -> None:
            body, index, length = _peeled(total)
            with self.loop(index, length):
                spread(body, self.operand(seed))

        spread(expr, sp.S.One)
        while pending:  # a sum is done after all that hold it, which are larger
            total = max(pending, key=lambda part: len(list(sp.preorder_traversal(part))))
            through(total, pending.pop(total))


def _partials(expr: sp.Expr, names: Collection[str]) -> Mapping[sp.Expr, sp.Expr]:
    """The derivatives of ``expr`` by the named units in it and by the sums that hold such."""
    variables: dict[sp.Expr, sp.Symbol] = {}
    walk = sp.preorder_traversal(expr)
    for part in walk:
        if isinstance(part, sp.Sum | sp.Indexed) or atoms_named(part, names) == {part}:
            variables.setdefault(part, sp.Symbol(f"#part{len(variables)}"))
            walk.skip()
    flat, back = expr.xreplace(variables), {symbol: part for part, symbol in variables.items()}
    slopes = {part: flat.diff(x) for part, x in variables.items() if atoms_named(part, names)}
    return {part: slope.xreplace(back) for part, slope in slopes.items() if slope != 0}
