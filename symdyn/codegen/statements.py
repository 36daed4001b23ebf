"""A small tree of statements, and its printing as Python source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symdyn.codegen.printer import SNIPPET_MARK, CodePrinter
from symdyn.codegen.source import Lines


def snippet(template: str, *arguments: Any) -> sp.Expr:
    """Code that is no formula, such as ``np.empty({})``, with formulas in its braces."""
    return sp.Function(SNIPPET_MARK + template)(*arguments)


def join_snippets(template: str, items: Sequence[Any], separator: str = ", ") -> sp.Expr:
    """A snippet whose one pair of braces holds all of ``items``."""
    return snippet(template.format(separator.join(["{}"] * len(items))), *items)


@dataclass(frozen=True)
class Assign:
    targets: tuple[sp.Expr, ...]
    value: sp.Expr


@dataclass(frozen=True)
class Accumulate:
    target: sp.Expr
    value: sp.Expr


@dataclass(frozen=True)
class Line:
    """A call, a return or a comment."""

    value: sp.Expr


@dataclass(frozen=True)
class Compound:
    """A loop or a branch."""

    header: sp.Expr
    body: tuple["Statement", ...]


Statement = Assign | Accumulate | Line | Compound


def _as_code(statement: Statement) -> sp.Expr:
    """The statement's own line, without the body of a block."""
    match statement:
        case Assign(targets, value):
            return join_snippets("{}", [*targets, value], " = ")
        case Accumulate(target, value):
            return snippet("{} += {}", target, value)
        case Line(code) | Compound(code, _):
            return code


def find_symbols(statements: Iterable[Statement]) -> set[sp.Symbol]:
    """Every symbol and array that the statements mention."""
    symbols = set()
    for statement in statements:
        symbols |= _as_code(statement).atoms(sp.Symbol)
        if isinstance(statement, Compound):
            symbols |= find_symbols(statement.body)
    return symbols


def print_statements(statements: Iterable[Statement], printer: CodePrinter, out: Lines) -> None:
    for statement in statements:
        if isinstance(statement, Compound):
            with out.block(printer(statement.header)):
                print_statements(statement.body, printer, out)
        else:
            out.add(printer(_as_code(statement)))


def print_function(
    signature: str,
    statements: Iterable[Statement],
    printer: CodePrinter,
    docstring: str = "",
    decorator: str | None = "compiled",
) -> str:
    out = Lines()
    if decorator:
        out.add(f"@{decorator}")
    with out.block(f"def {signature}"):
        if docstring:
            out.add(f'"""{docstring}"""')
        print_statements(statements, printer, out)
    return str(out)
