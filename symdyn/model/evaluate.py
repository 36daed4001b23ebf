"""The numeric value of a parsed formula, by walking its tree."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from scipy import special

from symdyn.core.errors import ModelError
from symdyn.model import functions, limits

Environment = Mapping[Any, Any]
"""Values by name; an index, whose name may be a parameter's too, by its symbol."""

_LEAST_ENTRIES = 200  # an operation on fewer takes as long


def width(value: Any) -> int:
    if np.ndim(value) or not 1 <= value <= limits.MAX_WIDTH or value != int(value):
        shown = "an array" if np.ndim(value) else f"{value:g}"
        raise ValueError(f"a width is a whole number from 1 to {limits.MAX_WIDTH}, not {shown}")
    return int(value)


def _stack(*items: Any) -> np.ndarray:
    if len(items) * np.size(items[0]) > limits.MAX_ENTRIES or np.ndim(items[0]) > 1:
        raise ValueError(f"an array has at most two axes and {limits.MAX_ENTRIES:,} entries")
    return np.stack(items)


def _diagonal(entries: np.ndarray) -> np.ndarray:
    if np.ndim(entries) != 1:
        raise ValueError("diag takes a list of entries")
    width(len(entries))
    return np.diag(entries)


_NUMPY: dict[str, Callable[..., Any]] = {
    "Pow": np.float_power,
    "KroneckerDelta": lambda i, j: 1.0 * (i == j),
    "Abs": np.abs,
    "erf": special.erf,
    "array": _stack,
    "diag": _diagonal,
    "eye": lambda *shape: np.eye(width(shape[0]), width(shape[-1])),
    "ones": lambda *shape: np.ones(tuple(map(width, shape))),
    "zeros": lambda *shape: np.zeros(tuple(map(width, shape))),
    "len": lambda values: float(len(values)),
    "linspace": lambda start, stop, count: np.linspace(float(start), float(stop), width(count)),
}


def evaluate(
    expr: sp.Expr, environment: Environment, entry: str, budget: limits.Budget | None = None
) -> Any:
    """A float or an array. Arrays in ``environment`` broadcast. ``entry`` is for messages."""

    def made(value: Any) -> Any:
        if budget:
            budget.spend(entry, entries=max(np.size(value), _LEAST_ENTRIES))
        return value

    def value_of(expr: sp.Expr, known: Environment) -> Any:
        if expr.is_Number or expr.is_NumberSymbol:
            return float(expr)
        if isinstance(expr, sp.Symbol):
            return known[expr if expr in known else expr.name]
        if isinstance(expr, sp.Indexed):
            where = tuple(np.asarray(value_of(index, known), int) for index in expr.indices)
            return np.asarray(known[expr.base.name])[where]
        if isinstance(expr, sp.Sum):
            *inner, (index, _, last) = expr.limits
            body = sp.Sum(expr.function, *inner) if inner else expr.function
            return reduce(lambda a, b: made(a + b), loop(body, index, last + 1, known))
        if expr.func == functions.each:
            body, index, count = expr.args
            return made(_stack(*loop(body, index, count, known)))
        if expr.is_Add or expr.is_Mul:
            operation = np.add if expr.is_Add else np.multiply
            return reduce(lambda a, b: made(operation(a, b)), each_of(expr.args, known))
        name = type(expr).__name__
        function = _NUMPY.get(name) or getattr(expr, "_imp_", None) or getattr(np, name)
        return made(function(*each_of(expr.args, known)))

    def each_of(parts: tuple[sp.Expr, ...], known: Environment) -> Iterator[Any]:
        return (value_of(part, known) for part in parts)

    def loop(body: sp.Expr, index: sp.Symbol, count: sp.Expr, known: Environment) -> Iterator[Any]:
        inner = dict(known)
        for position in range(width(value_of(count, known))):
            inner[index] = float(position)
            yield value_of(body, inner)

    if passes(expr, environment, entry) > limits.MAX_PASSES:
        raise ModelError(f"{entry}: the loops of a value make at most {limits.MAX_PASSES:,} passes")
    try:
        with np.errstate(all="ignore"):
            return value_of(expr, environment)
    except ModelError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"{entry}: cannot evaluate this: {error}") from error


def passes(expr: sp.Basic, environment: Environment, entry: str) -> int:
    """How often the innermost loop of ``expr`` is run."""
    if isinstance(expr, sp.Sum):
        body, counts = expr.function, [last + 1 for *_, last in expr.limits]
    elif expr.func == functions.each:
        body, counts = expr.args[0], [expr.args[2]]
    else:
        return max((passes(argument, environment, entry) for argument in expr.args), default=1)
    lengths = [evaluate(count, environment, entry, limits.Budget()) for count in counts]
    try:
        own = math.prod(map(width, lengths))
    except ValueError as error:
        raise ModelError(f"{entry}: {error}") from None
    return own * passes(body, environment, entry)
