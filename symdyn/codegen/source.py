"""Laying out generated source: lines, functions, and the runtime that a module carries along."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from symdyn.core.syntax import parse_python

WIDTH = 100
_RUNTIME = Path(__file__).parent / "runtime"
_RUNTIME_FILES = tuple(path for path in sorted(_RUNTIME.glob("*.py")) if path.stem != "core")

_IMPORTS = (
    "import math",
    "import sys",
    "from typing import Any",
    "",
    "import numpy as np",
    "from numba import njit",
)
_DECORATOR = '''
def compiled(function, **options):
    """Compile with numba, and cache the result where there is a place for it."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return njit(cache=function.__module__ in sys.modules, **options)(function)
    except RuntimeError:
        return njit(**options)(function)
'''
_VARIANTS = {
    "inlined": '''
def inlined(function):
    """For the inside of hot loops."""
    return compiled(function, forceinline=True)
''',
    "embedded": '''
def embedded(function):
    """Part of its callers, since each compiled function optimises all that it calls again."""
    return compiled(function, inline="always")
''',
}


class Lines:
    """Indented statements; one that is too long is broken at its outermost operators."""

    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str] = []
        self.depth = depth

    def add(self, *statements: str) -> None:
        for statement in statements:
            self.lines += _break_statement(statement, "    " * self.depth)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self.depth += 1
        before = len(self.lines)
        yield
        if len(self.lines) == before:
            self.add("pass")
        self.depth -= 1

    def __str__(self) -> str:
        return "\n".join(self.lines)


def _break_statement(statement: str, indent: str) -> list[str]:
    if len(indent + statement) <= WIDTH:
        return [(indent + statement).rstrip()]
    if statement.startswith(("#", '"""')):
        lead = indent + ("# " if statement[0] == "#" else "")
        return textwrap.wrap(statement, WIDTH, initial_indent=indent, subsequent_indent=lead)
    match = re.match(r"(return |.* [-+*]?= )(.*)", statement)
    if match and not statement.endswith(":"):
        return [f"{indent}{match[1]}(", *_fill_lines(match[2], indent + "    "), f"{indent})"]
    opening, closing = statement.find("(") + 1, statement.rfind(")")
    if not opening:
        return [indent + statement]
    inside = _fill_lines(statement[opening:closing], indent + "    ")
    return [indent + statement[:opening], *inside, indent + statement[closing:]]


def _fill_lines(text: str, indent: str) -> list[str]:
    """Fill lines, each ended at the least deeply nested gap in the later two thirds of it."""
    lines, depth, room = [], 0, max(WIDTH - len(indent), 30)
    while len(text) > room:
        gaps, level = [], depth
        for at, char in enumerate(text):
            level += (char in "([") - (char in ")]")
            if char == " " and at and (text[at - 1] == "," or text[at + 1 : at + 3] in _OPERATORS):
                gaps.append((at > room, at < room // 3, level, text[at + 1] in "*/", -at))
            if at > room and gaps:
                break
        if not gaps:
            break
        *_, depth, _, back = min(gaps)
        lines.append(indent + text[:-back])
        text = text[1 - back :]
    return [*lines, indent + text]


_OPERATORS = ("+ ", "- ", "* ", "/ ", "if", "el")


def write_literal(text: str, indent: str = "") -> str:
    """Users' text as an ASCII string literal, in pieces if it is long."""
    pieces = re.findall(r".{1,70}(?: |\Z)|.{1,70}" if text.isascii() else ".{1,8}", text, re.S)
    escaped = (piece.encode("unicode_escape").decode().replace('"', r"\"") for piece in pieces)
    quoted = [f'"{piece}"' for piece in escaped]
    if len(quoted) <= 1:
        return quoted[0] if quoted else '""'
    return "(\n" + "".join(f"{indent}    {piece}\n" for piece in quoted) + f"{indent})"


@cache
def _read_routines(*paths: Path) -> dict[str, tuple[str, set[str]]]:
    """Each top-level definition in these files: its source, and the names it mentions."""
    found: dict[str, tuple[str, set[str]]] = {}
    for path in paths:
        text = path.read_text(encoding="utf-8")
        for node in parse_python(text).body:
            if isinstance(node, ast.FunctionDef):
                names, first = [node.name], node.lineno - len(node.decorator_list)
            elif isinstance(node, ast.Assign):
                names, first = sorted(_find_mentioned_names(node.targets[0])), node.lineno
            else:
                continue
            source = "\n".join(text.split("\n")[first - 1 : node.end_lineno])
            found |= dict.fromkeys(names, (source, _find_mentioned_names(node)))
    return found


def _find_mentioned_names(node: ast.AST) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}


def list_runtime_names() -> Iterable[str]:
    return _read_routines(*_RUNTIME_FILES).keys()


@cache
def read_common_runtime() -> dict[str, str]:
    """The source of each routine that calls back into no generated code."""
    stems = ("conditioning", "exponentials", "orthants", "packing", "sampling", "scalars")
    routines = _read_routines(*(_RUNTIME / f"{stem}.py" for stem in stems))
    return {name: source for name, (source, _) in routines.items()}


@cache
def write_common_module() -> str:
    parts = [*_IMPORTS, _DECORATOR, *_VARIANTS.values()]
    return "\n".join([*parts, *dict.fromkeys(read_common_runtime().values()), ""])


def assemble_module(
    docstring: str,
    constants: str,
    sections: Iterable[str],
    routines: Sequence[Path] = _RUNTIME_FILES,
    wanted: Iterable[str] = (),
    supplied: Iterable[str] = (),
) -> str:
    """A whole module: the given parts, with the imports and the ``routines`` that they need.

    The ``wanted`` routines are carried in any case, and the ``supplied`` ones in none.
    """
    own = [constants.strip(), _DECORATOR.strip(), *(section.strip() for section in sections)]
    tree = parse_python("\n".join(own))
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    defined |= set(supplied)
    runtime = {
        name: entry for name, entry in _read_routines(*routines).items() if name not in defined
    }
    mentioned, needed = _find_mentioned_names(tree) | set(wanted), set[str]()
    while new := (mentioned & runtime.keys()) - needed:
        needed |= new
        mentioned = mentioned.union(*(runtime[name][1] for name in new))
    carried = list(dict.fromkeys(runtime[name][0] for name in runtime if name in needed))
    if carried:
        carried[0] = (
            f"# General routines, the same in every module that needs them.\n\n{carried[0]}"
        )
    own[2:2] = [text.strip() for name, text in _VARIANTS.items() if name in mentioned]
    optional = {"math": "import math", "Any": "from typing import Any", "np": "import numpy as np"}
    unneeded = {line for name, line in optional.items() if name not in mentioned}
    imports = [line for line in _IMPORTS if line not in unneeded]
    head = f'"""{docstring.strip()}\n"""\n\n' + "\n".join(imports)
    return f"{head}\n\n" + "\n\n\n".join(part for part in own + carried if part) + "\n"
