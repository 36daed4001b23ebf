"""The numeric value of a parsed formula, by walking its tree."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, Literal

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, UnsupportedError
from symdyn.model import functions, limits
from symdyn.model.stable.identities import apply_identities
from symdyn.model.stable.nodes import peak_index, peak_term
from symdyn.model.stable.rewriting import stabilize
from symdyn.model.staircase import is_staircase

Environment = Mapping[Any, Any]
"""Values by name; an index, whose name may be a parameter's too, by its symbol."""

Calls = Mapping[str, Callable[..., Any]]
"""Numeric functions by the name of a SymPy class. They come before the listed ones."""

_LEAST_ENTRIES = 200  # an operation on fewer takes as long


def as_width(value: Any, most: int = limits.MAX_WIDTH) -> int:
    if np.ndim(value) or not 1 <= value <= most or value != int(value):
        shown = "an array" if np.ndim(value) else f"{value:g}"
        raise ValueError(f"a width is a whole number from 1 to {most}, not {shown}")
    return int(value)


def _stack_entries(*items: Any) -> np.ndarray:
    if len(items) * np.size(items[0]) > limits.MAX_ENTRIES or np.ndim(items[0]) > 1:
        raise ValueError(f"an array has at most two axes and {limits.MAX_ENTRIES:,} entries")
    return np.stack(items)


def _make_diagonal(entries: np.ndarray) -> np.ndarray:
    if np.ndim(entries) != 1:
        raise ValueError("diag takes a list of entries")
    as_width(len(entries))
    return np.diag(entries)


_ARRAY_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Pow": np.float_power,
    "KroneckerDelta": lambda i, j: np.where(i == j, 1.0, 0.0),
    "array": _stack_entries,
    "diag": _make_diagonal,
    "eye": lambda *shape: np.eye(as_width(shape[0]), as_width(shape[-1])),
    "ones": lambda *shape: np.ones(tuple(map(as_width, shape))),
    "zeros": lambda *shape: np.zeros(tuple(map(as_width, shape))),
    "len": lambda values: float(len(values)),
    "linspace": lambda start, stop, count: np.linspace(float(start), float(stop), as_width(count)),
}


def evaluate(
    expr: sp.Expr,
    environment: Environment,
    entry: str,
    budget: limits.FormulaBudget | None = None,
    calls: Calls | None = None,
) -> Any:
    """A float or an array. Arrays in ``environment`` broadcast. ``entry`` is for messages."""
    if expr.is_Rational and expr.q == 1 and abs(expr.p) < 2**53:
        return float(expr.p)
    if expr.is_Symbol and expr.name in environment and expr not in environment:
        return environment[expr.name]
    if count_passes(expr, environment, entry) > limits.MAX_PASSES:
        raise ModelError(f"{entry}: the loops of a value make at most {limits.MAX_PASSES:,} passes")
    try:
        with np.errstate(all="ignore"):
            return Evaluator(calls or {}, budget, entry).evaluate(stabilize(expr), environment)
    except ModelError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"{entry}: cannot evaluate this: {error}") from error


@dataclass(frozen=True)
class Evaluator:
    """The walk itself. Each array that it makes is charged to ``budget``, if there is one."""

    calls: Calls
    budget: limits.FormulaBudget | None = None
    entry: str = "a formula"

    def evaluate(self, expr: sp.Expr, known: Environment) -> Any:
        if isinstance(expr, sp.Symbol):
            return known[expr if expr in known else expr.name]
        if isinstance(expr, sp.Indexed):
            where = tuple(np.asarray(self.evaluate(index, known), int) for index in expr.indices)
            return np.asarray(known[expr.base.name])[where]
        if expr.is_Atom:
            return complex(expr) if expr in (sp.I, sp.zoo) else float(expr)
        if isinstance(expr, sp.Sum):
            if is_staircase(expr):
                return self._look_up_piece(expr, known)
            return self._combine(operator.add, self._list_terms(expr, known))
        if isinstance(expr, peak_term):
            return self._combine(np.maximum, self._list_terms(expr.args[0], known, peak_term))
        if isinstance(expr, peak_index):
            terms = np.broadcast_arrays(*self._list_terms(expr.args[0], known))
            return np.argmax(terms, axis=0).astype(float)
        if expr.func == functions.each:
            body, index, count = expr.args
            return self._charge(_stack_entries(*self._run_loop(body, index, count, known)))
        arguments = (self.evaluate(argument, known) for argument in expr.args)
        if expr.is_Add or expr.is_Mul:
            return self._combine(np.add if expr.is_Add else np.multiply, arguments)
        return self._charge(self._find_function(type(expr).__name__)(*arguments))

    def _look_up_piece(self, total: sp.Sum, known: Environment) -> Any:
        """Of a staircase, only one term is not zero."""
        (index,), (starts,) = total.variables, total.function.kink.atoms(sp.Indexed)
        piece = np.searchsorted(known[starts.base.name], known["t"], side="right") - 1
        return self.evaluate(total.function, {**known, index: np.maximum(piece, 0)})

    def _list_terms(
        self, total: sp.Sum, known: Environment, gather: Callable[[sp.Sum], sp.Expr] = sp.sympify
    ) -> Iterator[Any]:
        """The terms of the outermost loop, with any inner loops passed through ``gather``."""
        *inner, (index, _, last) = total.limits
        body = gather(sp.Sum(total.function, *inner)) if inner else total.function
        return self._run_loop(body, index, last + 1, known)

    def _find_function(self, name: str) -> Callable[..., Any]:
        if function := self.calls.get(name) or _ARRAY_OPERATIONS.get(name):
            return function
        if name not in functions.FUNCTIONS:
            raise UnsupportedError(f"{self.entry}: cannot evaluate the function {name}")
        return functions.FUNCTIONS[name].numpy

    def _combine(self, operation: Callable[[Any, Any], Any], values: Iterator[Any]) -> Any:
        return reduce(lambda a, b: self._charge(operation(a, b)), values)

    def _charge(self, value: Any) -> Any:
        if self.budget:
            self.budget.spend(self.entry, entries=max(np.size(value), _LEAST_ENTRIES))
        return value

    def _run_loop(
        self, body: sp.Expr, index: sp.Symbol, count: sp.Expr, known: Environment
    ) -> Iterator[Any]:
        inner = dict(known)
        for position in range(as_width(self.evaluate(count, known))):
            inner[index] = float(position)
            yield self.evaluate(body, inner)


def make_function(
    arguments: Sequence[sp.Symbol],
    formulas: sp.Expr | list[sp.Expr],
    library: Literal["numpy", "mpmath"] = "numpy",
    calls: Calls | None = None,
) -> Callable[..., Any]:
    """Formulas without sums as a Python function, for those that are evaluated very often."""
    listed = {name: getattr(row, library) for name, row in functions.FUNCTIONS.items()}
    namespaces = [{**listed, **(calls or {})}, library]
    # mpmath's numbers do not overflow, and may have more digits than the Taylor patches do.
    rewrite = stabilize if library == "numpy" else apply_identities
    given = sp.sympify(formulas)
    stable = [rewrite(each) for each in given] if isinstance(given, list) else rewrite(given)
    return sp.lambdify(arguments, stable, namespaces, use_imps=False, cse=True, docstring_limit=0)


@lru_cache(maxsize=20_000)
def _has_loops(expr: sp.Basic) -> bool:
    return bool(expr.has(sp.Sum, functions.each))


def count_passes(expr: sp.Basic, environment: Environment, entry: str) -> int:
    """How often the innermost loop of ``expr`` is run."""
    if not _has_loops(expr):
        return 1
    if isinstance(expr, sp.Sum):
        body, counts = expr.function, [last + 1 for *_, last in expr.limits]
    elif expr.func == functions.each:
        body, counts = expr.args[0], [expr.args[2]]
    else:
        return max(
            (count_passes(argument, environment, entry) for argument in expr.args), default=1
        )
    lengths = [evaluate(count, environment, entry, limits.FormulaBudget()) for count in counts]
    try:
        own = math.prod(map(as_width, lengths))
    except ValueError as error:
        raise ModelError(f"{entry}: {error}") from None
    return own * count_passes(body, environment, entry)
