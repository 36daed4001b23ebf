"""Generated code as plain Python, which starts at once and gives the digits that numba does."""

import ast
import math
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

_LONG_LOOP = 1000  # passes between two looks at the clock


class OutOfTime(Exception):
    """A plain call has taken longer than it was given."""


class _Deadline(threading.local):
    time = math.inf


deadline = _Deadline()


def check_deadline() -> None:
    if time.perf_counter() > deadline.time:
        raise OutOfTime


def _watch_range(*limits: int) -> Any:
    """Every loop looks at the clock, so no call can run for long in this slow way."""
    if time.perf_counter() > deadline.time:
        raise OutOfTime
    passes = range(*limits)
    if len(passes) < _LONG_LOOP:
        return passes
    return (
        k for first in _watch_range(0, len(passes), _LONG_LOOP) for k in _take_passes(passes, first)
    )


def _take_passes(passes: range, first: int) -> range:
    check_deadline()
    return passes[first : first + _LONG_LOOP]


def _follow_ieee(name: str) -> Callable[..., float]:
    """The C library's function, with an infinity or NaN where Python would raise."""
    function = getattr(math, name)

    def call(*arguments: float) -> float:
        try:
            return function(*arguments)
        except (OverflowError, ValueError):
            return getattr(np, name)(*arguments)

    return call


MATH_FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc", "copysign", "atan2"),
    *(f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")),
)
_MATH = SimpleNamespace(**vars(math) | {name: _follow_ieee(name) for name in MATH_FUNCTIONS})


def _raise_power(base: Any, exponent: int) -> Any:
    """By squaring, in the order in which numba multiplies."""
    result = 1
    while exponent > 1:
        result, base, exponent = (
            result * base if exponent & 1 else result,
            base * base,
            exponent >> 1,
        )
    return result * base


PLAIN_NAMES = {"math": _MATH, "range": _watch_range, "float": np.float64, "_power": _raise_power}
"""What generated code finds under these names when it is not compiled."""


def _guard_divisor(divisor: ast.expr) -> ast.expr:
    """``(_d := divisor) or float(_d)``: NumPy's zero gives an infinity where Python's raises."""
    if isinstance(divisor, ast.Constant):
        return divisor
    zero = ast.Call(ast.Name("float", ast.Load()), [ast.Name("_d", ast.Load())], [])
    return ast.BoolOp(ast.Or(), [ast.NamedExpr(ast.Name("_d", ast.Store()), divisor), zero])


class _PlainFloats(ast.NodeTransformer):
    """Arithmetic in Python's own floats, which are three times as quick as NumPy's scalars."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._reads_numbers = node.returns is None  # only the runtime is annotated, and takes rows
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """One index may pick a row, except of the vectors p and y, or in arithmetic."""
        self.generic_visit(node)
        is_vector = isinstance(node.value, ast.Name) and node.value.id in ("p", "y")
        return self._read_number(node) if is_vector or isinstance(node.slice, ast.Tuple) else node

    def _read_number(self, node: ast.expr) -> ast.expr:
        if not (self._reads_numbers and isinstance(node, ast.Subscript)):
            return node
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if isinstance(node.ctx, ast.Store) or any(isinstance(x, ast.Slice) for x in indices):
            return node
        return ast.Call(ast.Attribute(node.value, "item", ast.Load()), indices, [])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        node.operand = self._read_number(self.visit(node.operand))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div):
            node.value = _guard_divisor(node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        node.left, node.right = (self._read_number(self.visit(x)) for x in (node.left, node.right))
        if isinstance(node.op, ast.Div):
            node.right = _guard_divisor(node.right)
        exponent = node.right.value if isinstance(node.right, ast.Constant) else None
        if not (isinstance(node.op, ast.Pow) and type(exponent) is int and exponent > 1):
            return node
        if isinstance(node.left, ast.Name) and exponent <= 3:
            square = ast.BinOp(node.left, ast.Mult(), node.left)
            return square if exponent == 2 else ast.BinOp(node.left, ast.Mult(), square)
        return ast.Call(ast.Name("_power", ast.Load()), [node.left, node.right], [])


def define_function(
    node: ast.FunctionDef,
    namespace: dict[str, Any],
    rewriter: type[ast.NodeTransformer] = _PlainFloats,
) -> None:
    """Put a generated function into ``namespace``, without its decorator. ``node`` is used up."""
    node.decorator_list = []
    module = ast.fix_missing_locations(ast.Module([rewriter().visit(node)], []))
    exec(compile(module, f"<generated {node.name}>", "exec"), namespace)
