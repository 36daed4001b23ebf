"""Formulas, and their derivatives by reverse accumulation, as statements on lanes.

A sum or a function's value is computed once: into a variable, or into a row of ``tables`` if it
depends on one index. So a network's loss and all its derivatives cost one pass over the units.
"""

from collections.abc import Callable, Collection, Mapping

import sympy as sp

from symdyn.codegen.lower import Body
from symdyn.codegen.printer import CodePrinter, Names
from symdyn.codegen.statements import snippet
from symdyn.model.axes import Axes, axes_of, find_atoms_named, find_free_indices
from symdyn.model.functions import FUNCTIONS
from symdyn.model.limits import count_nodes
from symdyn.model.stable.rewriting import differentiate_stably, stabilize
from symdyn.simulator.code import maths

_CALLS = {name: f"maths.{name}" for name in FUNCTIONS if hasattr(maths, name)}
_CALLS["Abs"] = "maths.absolute"


class LanePrinter(CodePrinter):
    def __init__(self, names: Names) -> None:
        super().__init__(names, calls=_CALLS)

    def power(self, base: sp.Expr, exponent: sp.Expr, divisor: bool = False) -> str:
        if not (exponent.is_Rational and exponent.q <= 2):
            return f"maths.power({self(base)}, {self(exponent)})"
        text = self.operand(base) if exponent.q == 1 else f"maths.sqrt({self(base)})"
        return text if exponent.p == 1 else f"maths.whole_power({text}, {exponent.p})"


class LaneBody(Body):
    """The body of one routine. It allocates nothing: it counts the scratch tables it needs."""

    def __init__(self, names: Names) -> None:
        super().__init__(LanePrinter(names))
        self.tables = self.squares = 0
        self._widths: dict[sp.Expr, sp.Symbol] = {}

    def is_costly(self, node: sp.Basic) -> bool:
        is_function = type(node).__name__ in FUNCTIONS
        return (is_function or (node.is_Pow and not node.exp.is_Integer)) and not node.is_number

    def is_worth_a_table(self, axes: Axes) -> bool:
        return len(axes) == 1

    def allocate_table(self, table: sp.Symbol, axes: Axes) -> None:
        before = f"({self.tables} + {self.squares} * widest)" if self.squares else self.tables
        self.assign(table, snippet(f"{before} * widest"))
        place = "{} * widest + {}" if len(axes) == 2 else "{}"
        self.names.arrays[table] = f"tables[{self.names[table]} + {place}]"
        self.tables, self.squares = self.tables + (len(axes) == 1), self.squares + (len(axes) == 2)

    def count(self, size: sp.Expr) -> sp.Expr:
        if size.is_Integer:
            return size
        if size not in self._widths:
            template = "int({})" if size.is_Symbol else "int(lanes.lane({}, 0) + 0.5)"
            with self.hoist():
                self._widths[size] = self.name_value("width", snippet(template, size))
        return self._widths[size]

    def differentiate(
        self, expr: sp.Expr, names: Collection[str], target: Callable[[sp.Expr], sp.Expr]
    ) -> None:
        """Add the derivative of ``expr`` by each unit of ``names`` to the unit's ``target``."""
        pending: dict[sp.Expr, sp.Symbol] = {}

        def spread(expr: sp.Expr, seed: sp.Expr) -> None:
            for part, slope in _find_partials(stabilize(expr), names).items():
                if not isinstance(part, sp.Sum):
                    self.accumulate(target(part), seed * slope)
                elif find_free_indices(part):
                    spread_through(part, self.name_value("slope", seed * slope))
                else:
                    if part not in pending:
                        with self.hoist():
                            pending[part] = self.name_value("slope", snippet("0.0"))
                    self.accumulate(pending[part], seed * slope)

        def spread_through(total: sp.Sum, seed: sp.Symbol) -> None:
            total = self.avoid_open_indices(total)
            with self.loop(axes_of(total)):
                spread(total.function, seed)

        spread(expr, sp.S.One)
        while pending:  # a sum is done after all that hold it, which are larger
            total = max(pending, key=count_nodes)
            spread_through(total, pending.pop(total))


def _find_partials(expr: sp.Expr, names: Collection[str]) -> Mapping[sp.Expr, sp.Expr]:
    """The derivatives of ``expr`` by the named units in it and by the sums that hold such."""
    variables: dict[sp.Expr, sp.Symbol] = {}
    walk = sp.preorder_traversal(expr)
    for part in walk:
        if isinstance(part, sp.Sum | sp.Indexed) or find_atoms_named(part, names) == {part}:
            variables.setdefault(part, sp.Symbol(f"#part{len(variables)}"))
            walk.skip()
    flat, back = expr.xreplace(variables), {symbol: part for part, symbol in variables.items()}
    wanted = {part: x for part, x in variables.items() if find_atoms_named(part, names)}
    slopes = {part: differentiate_stably(flat, x) for part, x in wanted.items()}
    return {part: slope.xreplace(back) for part, slope in slopes.items() if slope != 0}
