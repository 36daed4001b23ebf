"""Plain formulas with sums over units, as statements. Every generated function is built here.

A sum, or another costly part, that does not depend on every enclosing index is tabulated once,
before the loops, and shared by all that need it. Symmetric sums and tables run over a triangle.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp

from symdyn.codegen.printer import CodePrinter
from symdyn.codegen.statements import (
    Accumulate,
    Assign,
    Compound,
    Line,
    Statement,
    join_snippets,
    print_function,
    snippet,
)
from symdyn.model.axes import Axes, Axis, axes_of, find_free_indices
from symdyn.model.calculus import count_operations
from symdyn.model.functions import where
from symdyn.model.stable.nodes import peak, peak_index, peak_term
from symdyn.model.stable.rewriting import stabilize

_LOOPING = (sp.Sum, peak_term, peak_index)
_LONGEST = 200  # operations in a formula that is still printed whole


class Definition(NamedTuple):
    """A named formula in the standard indices, to be computed before its first use."""

    formula: sp.Expr
    axes: Axes = ()
    symmetric: bool = False


@dataclass
class _OpenBlock:
    """``scope`` is the enclosing loops, and ``known`` what has been computed for their indices."""

    statements: list[Statement]
    scope: Axes = ()
    known: dict[sp.Expr, sp.Expr] = field(default_factory=dict)


class Body:
    """The statements of one function. A subclass says what else is costly to compute."""

    def __init__(
        self, printer: CodePrinter, definitions: Mapping[sp.Symbol, Definition] | None = None
    ) -> None:
        self.printer, self.names = printer, printer.names
        self.statements: list[Statement] = []
        self._block = _OpenBlock(self.statements)
        self._pending = dict(definitions or {})
        self._tables: dict[tuple[sp.Expr, tuple[sp.Expr, ...]], sp.Symbol] = {}
        self._counts: Counter[str] = Counter()
        self._keeps_spelling = False

    def assign(self, target: sp.Expr, formula: sp.Expr) -> None:
        self.add(Assign((self.lower(target),), self._shorten(formula)))

    def accumulate(self, target: sp.Expr, formula: sp.Expr) -> None:
        self.add(Accumulate(self.lower(target), self._shorten(formula)))

    def write(self, template: str, *formulas: sp.Expr) -> None:
        """Add a line that is no assignment of a formula."""
        self.add(Line(snippet(template, *map(self._shorten, formulas))))

    def add(self, statement: Statement) -> None:
        self._block.statements.append(statement)

    def name_value(self, stem: str, formula: sp.Expr) -> sp.Symbol:
        """A new variable that holds ``formula``."""
        name = self.make_local(stem)
        self.assign(name, formula)
        return name

    def make_local(self, stem: str) -> sp.Symbol:
        self._counts[stem] += 1
        name = self.names.fresh(f"{stem}_{self._counts[stem]}")
        symbol = sp.Symbol(f"{name}'")  # no declared name has a prime
        self.names.bind(symbol, name)
        return symbol

    @contextmanager
    def open_block(self, header: sp.Expr, *axes: Axis) -> Iterator[None]:
        """The block is added only when it closes, and so comes after what was hoisted from it."""
        outer = self._block
        inner = self._block = _OpenBlock([], (*outer.scope, *axes))
        yield
        self._block = outer
        self.add(Compound(header, tuple(inner.statements)))

    @contextmanager
    def loop(self, axes: Sequence[Axis], triangular: bool = False) -> Iterator[None]:
        """Loops over ``axes``. If ``triangular``, the last starts at the index before it."""
        with ExitStack() as blocks:
            for position, axis in enumerate(axes):
                bounds = [self.count(axis.size)]
                if triangular and position == len(axes) - 1:
                    bounds.insert(0, axes[-2].name)
                header = snippet("for {} in {}", axis.name, join_snippets("range({})", bounds))
                blocks.enter_context(self.open_block(header, axis))
            yield

    @contextmanager
    def hoist(self) -> Iterator[None]:
        """What is added here comes before all the blocks that are still open."""
        inner, self._block = self._block, _OpenBlock(self.statements)
        yield
        self._block = inner

    def lower(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` made stable, with each costly part replaced by what holds its value."""
        expr = sp.sympify(expr, strict=True)
        stable = expr if self._keeps_spelling else stabilize(expr)
        with self.keep_spelling():
            return self._replace_costly_parts(stable)

    @contextmanager
    def keep_spelling(self) -> Iterator[None]:
        """For the pieces of a stable formula, which out of their context might not look it."""
        before, self._keeps_spelling = self._keeps_spelling, True
        yield
        self._keeps_spelling = before

    def _replace_costly_parts(self, expr: sp.Expr) -> sp.Expr:
        known = self._block.known
        walk = sp.preorder_traversal(expr)
        for node in walk:
            if node in self._pending:
                formula, axes, symmetric = self._pending.pop(node)
                self._tabulate(node, stabilize(formula), axes, symmetric)
            elif isinstance(node, _LOOPING) or self.is_costly(node):
                walk.skip()
                if node not in known:
                    known[node] = self._find_variable(node)
        return expr.xreplace(known)

    def print(self, signature: str, docstring: str = "", decorator: str | None = "compiled") -> str:
        return print_function(signature, self.statements, self.printer, docstring, decorator)

    def is_symmetric(self, expr: sp.Expr, axes: Axes) -> bool:
        if len(axes) != 2 or axes[0].size != axes[1].size:
            return False
        a, b = (axis.name for axis in axes)
        return bool(self.tidy(expr.xreplace({a: b, b: a})) == self.tidy(expr))

    def count(self, size: sp.Expr) -> sp.Expr:
        """A size as an integer."""
        return size if size.is_Integer else snippet("int({})", self.lower(size))

    def is_costly(self, node: sp.Basic) -> bool:
        """Whether a node that is no sum should be computed only once."""
        return False

    def compute_call(self, node: sp.Expr) -> sp.Expr:
        """A costly node that is no sum, with its arguments lowered."""
        return node.func(*map(self.lower, node.args))

    def tidy(self, expr: sp.Expr) -> sp.Expr:
        """One spelling for formulas that are known to be equal."""
        return expr

    def is_worth_a_table(self, axes: Axes) -> bool:
        """Whether to tabulate a costly part that depends on these of the enclosing loops."""
        return axes != self._block.scope

    def tabulate_specially(self, node: sp.Expr, axes: Axes) -> sp.Symbol | None:
        """A table of ``node`` made in some faster way, if there is one."""
        return None

    def allocate_table(self, table: sp.Symbol, axes: Axes) -> None:
        counts = [self.count(axis.size) for axis in axes]
        template = "np.empty(({}))" if len(axes) > 1 else "np.empty({})"
        self.assign(table, join_snippets(template, counts))

    def _shorten(self, formula: sp.Expr) -> sp.Expr:
        """A long formula has its repeated parts named, or compiling is slow."""
        formula = self.lower(formula)
        if count_operations(formula) > _LONGEST:
            shared, (formula,) = sp.cse(formula, iter(lambda: self.make_local("common"), None))
            for name, part in shared:
                self.add(Assign((name,), part))
        return formula

    def _find_variable(self, node: sp.Expr) -> sp.Expr:
        indices = find_free_indices(node)
        axes = tuple(axis for axis in self._block.scope if axis.name in indices)
        key = self.tidy(rename_to_slots(node, axes)), tuple(axis.size for axis in axes)
        if key not in self._tables:
            if not axes:
                with self.hoist():
                    self._tables[key] = self._hold_in_variable(node)
            elif table := self.tabulate_specially(node, axes):
                self._tables[key] = table
            elif self.is_worth_a_table(axes):
                self._tables[key] = table = self.make_local("table")
                self._tabulate(table, node, axes, self.is_symmetric(node, axes))
            else:
                return self._hold_in_variable(node)
        return look_up(self._tables[key], [axis.name for axis in axes])

    def _hold_in_variable(self, node: sp.Expr) -> sp.Symbol:
        value = self._compute(node)
        if value.is_Symbol:
            return value
        self.add(Assign((name := self.make_local("value"),), value))
        return name

    def _tabulate(self, table: sp.Symbol, formula: sp.Expr, axes: Axes, symmetric: bool) -> None:
        indices = [axis.name for axis in axes]
        targets = [look_up(table, indices)]
        if symmetric:
            targets.append(look_up(table, [*indices[:-2], indices[-1], indices[-2]]))
        with self.hoist():
            if axes:
                self.allocate_table(table, axes)
            with self.loop(axes, symmetric):
                is_whole = isinstance(formula, _LOOPING) or self.is_costly(formula)
                value = self._compute(formula) if is_whole else self.lower(formula)
                self.add(Assign(tuple(targets), value))

    def _compute(self, node: sp.Expr) -> sp.Expr:
        """One sum or call, worked out in place."""
        if isinstance(node, peak_term):
            return self._find_largest_term(self.avoid_open_indices(node.args[0]))
        if isinstance(node, peak_index):
            return self._find_largest_index(self.avoid_open_indices(node.args[0]))
        if not isinstance(node, sp.Sum):
            return self.compute_call(node)
        total, node = self.name_value("total", snippet("0.0")), self.avoid_open_indices(node)
        axes = axes_of(node)
        triangular = self.is_symmetric(node.function, axes)
        with self.loop(axes, triangular):
            term = self._shorten(node.function)
            self.add(Accumulate(total, count_mirror_image(term, axes) if triangular else term))
        return total

    def _find_largest_term(self, total: sp.Sum) -> sp.Symbol:
        largest = self.name_value("largest", snippet("-math.inf"))
        with self.loop(axes_of(total)):
            self.add(Assign((largest,), peak(largest, self._shorten(total.function))))
        return largest

    def _find_largest_index(self, total: sp.Sum) -> sp.Symbol:
        largest = self.name_value("largest", snippet("-math.inf"))
        place = self.name_value("place", snippet("0.0"))
        with self.loop(axes_of(total)):
            term, index = self.name_value("term", total.function), total.variables[0]
            self.add(Assign((place,), where(term - largest, snippet("1.0 * {}", index), place)))
            self.add(Assign((largest,), peak(largest, term)))
        return place

    def enclose(self, first: int, header: sp.Expr) -> None:
        """Make a block of the statements from position ``first`` on, hoisted ones included.

        This is for a loop whose variables change in each pass, although they carry no index.
        """
        self.statements[first:] = [Compound(header, tuple(self.statements[first:]))]

    def avoid_open_indices(self, total: sp.Sum) -> sp.Sum:
        """The same sum, in indices that no enclosing loop uses."""
        open_indices = {axis.name for axis in self._block.scope}
        clashing = (index for index in total.variables if index in open_indices)
        depth = len(self._block.scope)
        return total.xreplace({k: sp.Symbol(f"{k.name}_{depth}", integer=True) for k in clashing})


def look_up(table: sp.Symbol, indices: Sequence[sp.Expr]) -> sp.Expr:
    return sp.IndexedBase(table)[tuple(indices)] if indices else table


def rename_to_slots(expr: sp.Expr, axes: Axes) -> sp.Expr:
    """``expr`` in indices that are named by their position alone."""
    return expr.xreplace(
        {axis.name: sp.Symbol(f"slot {k}", integer=True) for k, axis in enumerate(axes)}
    )


def count_mirror_image(term: sp.Expr, axes: Axes) -> sp.Expr:
    """A term of a symmetric sum over a triangle, which stands for its mirror image too."""
    return snippet("(1.0 if {} == {} else 2.0) * ({})", axes[0].name, axes[1].name, term)
