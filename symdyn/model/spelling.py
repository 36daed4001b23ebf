"""SymPy expressions as formulas, so that a model built in Python takes a file's path."""

import math
from typing import Any

import numpy as np
import sympy as sp
from sympy.printing.str import StrPrinter

from symdyn.core.errors import ModelError, quote
from symdyn.model import limits

_RENAMED = {"Abs": "abs", "absolute": "abs", "hermite_prob": "He"}


class _FormulaPrinter(StrPrinter):
    def _print_Float(self, expr: sp.Float) -> str:
        return repr(float(expr))

    def _print_Exp1(self, expr: sp.Expr) -> str:
        return "exp(1)"

    def _print_ImaginaryUnit(self, expr: sp.Expr) -> str:
        return "sqrt(-1)"

    def _print_Function(self, expr: sp.Function) -> str:
        name = type(expr).__name__
        if name == "where":
            return "({1} if {0} > 0 else {2})".format(*map(self._print, expr.args))
        if name == "each":
            return "[{} for {} in range({})]".format(*map(self._print, expr.args))
        if name == "array":
            return f"[{self.stringify(expr.args, ', ')}]"
        return f"{_RENAMED.get(name, name)}({self.stringify(expr.args, ', ')})"

    def _print_Heaviside(self, expr: sp.Heaviside) -> str:
        return f"step({self._print(expr.args[0])})"

    def _print_LatticeOp(self, expr: sp.Expr) -> str:
        first, *rest = expr.args
        name = type(expr).__name__.lower()
        return f"{name}({self._print(first)}, {self._print(expr.func(*rest))})"

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        parts = [
            f"({self._print(value)})" + ("" if test == sp.true else f" if {self._print(test)}")
            for value, test in expr.args
        ]
        return f"({' else '.join(parts)})"

    def _print_Sum(self, expr: sp.Sum) -> str:
        loops = (
            f"for {index} in range({'' if low == 0 else str(low) + ', '}{self._print(high + 1)})"
            for index, low, high in reversed(expr.limits)
        )
        return f"sum({self._print(expr.function)} {' '.join(loops)})"

    def _print_Lambda(self, expr: sp.Lambda) -> str:
        return str(self._print(expr(sp.Symbol("z"))))


def spell_formula(expr: sp.Basic) -> str:
    """Text that the parser reads back as ``expr``."""
    return str(_FormulaPrinter().doprint(expr))


def _check_key(key: object) -> str:
    """Keys are quoted as they are in messages, comments and tables."""
    text = str(key)
    if not text.isprintable() or len(text) > limits.MAX_KEY:
        raise ModelError(f"{quote(text)}: a key is at most {limits.MAX_KEY} printable characters")
    return text


def as_data(value: Any, depth: int = 0) -> Any:
    """Python objects in the types that a model file can hold."""
    if depth > limits.MAX_DEPTH:
        raise ModelError(limits.TABLES_TOO_DEEP)
    if isinstance(value, int) and value.bit_length() > limits.MAX_BITS:
        return math.inf  # Python would refuse to print it; its entry refuses this by name
    if isinstance(value, np.ndarray | np.generic | sp.MatrixBase):
        value = value.tolist()
    if isinstance(value, sp.Basic):
        return spell_formula(value)
    if isinstance(value, dict):
        return {_check_key(key): as_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_data(item, depth + 1) for item in value]
    if callable(value):
        try:
            return as_data(value(sp.Symbol("z")), depth + 1)
        except (TypeError, AttributeError) as error:
            raise ModelError(
                f"the function {quote(value)} must take and return a SymPy expression: {error}"
            ) from error
    return value
