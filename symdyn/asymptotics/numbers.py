"""The numbers that the symbols of a derivation stand for, and formulas evaluated at them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from symdyn.asymptotics.units import Mean, PerUnit, varies_by_unit
from symdyn.model.evaluate import Evaluator, make_function

ZERO = 1e-9
"""A sum is zero if it is this much smaller than its terms."""


@dataclass(frozen=True)
class KnownNumbers:
    """``values`` has a number, or one for each of ``width`` units, for every known symbol.

    ``weights`` is the share of each unit in an average.
    """

    values: dict[sp.Symbol, Any]
    weights: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return KnownNumbers, (self.values, self.weights)  # without the evaluator's functions

    @property
    def width(self) -> int:
        return len(self.weights)

    def make_function(self, arguments: Sequence[sp.Symbol], body: Any) -> Callable[..., Any]:
        """``body`` as a NumPy function of ``arguments``, with every known symbol at its value."""
        formulas = body if isinstance(body, list) else [body]
        used = set().union(*(sp.sympify(formula).free_symbols for formula in formulas))
        known = sorted(used - set(arguments), key=str)
        plain = {x: sp.Symbol(f"x{k}_") for k, x in enumerate((*known, *arguments))}
        renamed = [_rename_to_plain_symbols(sp.sympify(formula), plain) for formula in formulas]
        compiled = make_function(
            list(plain.values()),
            renamed if isinstance(body, list) else renamed[0],
            calls={"Mean": self.weights.dot},
        )
        numbers = [np.float64(self.values[symbol]) for symbol in known]
        return lambda *point: compiled(*numbers, *point)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator({"Pow": _raise_to_power, "Mean": lambda x: np.sum(self.weights * x)})

    def evaluate(self, expr: sp.Expr, point: Mapping[sp.Symbol, Any] | None = None) -> Any:
        """The value of ``expr``; it is complex only if it has to be."""
        known = {**self.values, **(point or {})}
        with np.errstate(all="ignore"):
            return np.real_if_close(self._evaluator.evaluate(expr, known))[()]

    def vanishes(self, expr: sp.Expr, point: Mapping[sp.Symbol, Any] | None = None) -> bool:
        """Whether ``expr`` is zero at the known values, and for all values of other symbols."""
        if expr.is_Number:
            return bool(expr == 0)
        known = {**self.values, **(point or {})}
        free = sorted(expr.free_symbols - known.keys(), key=str)
        random = np.random.default_rng(0) if free else None
        for symbol in free:
            assert random is not None
            known[symbol] = random.uniform(0.3, 0.9, self.width if varies_by_unit(symbol) else None)
        with np.errstate(all="ignore"):
            value_of = partial(self._evaluator.evaluate, known=known)
            return bool(
                np.max(np.abs(value_of(expr))) <= ZERO * np.max(_estimate_size(expr, value_of))
            )

    def knows(self, expr: sp.Expr) -> bool:
        return expr.free_symbols <= self.values.keys()

    def flatten(self, unknowns: Iterable[sp.Symbol], values: Iterable[Any]) -> np.ndarray:
        """The values of some unknowns as one vector."""
        parts = (
            np.broadcast_to(value, self.width) if isinstance(x, PerUnit) else [value]
            for x, value in zip(unknowns, values, strict=True)
        )
        return np.concatenate([[], *parts])

    def find_places(self, unknowns: Iterable[sp.Symbol]) -> list[int | slice]:
        """Where each unknown is in a vector made by `flatten`."""
        found: list[int | slice] = []
        at = 0
        for unknown in unknowns:
            many = isinstance(unknown, PerUnit)
            found.append(slice(at, at + self.width) if many else at)
            at += self.width if many else 1
        return found


def _rename_to_plain_symbols(expr: sp.Expr, names: Mapping[sp.Symbol, sp.Symbol]) -> sp.Expr:
    """``expr`` in plain symbols, with averages that no longer simplify."""
    if not expr.args:
        return names.get(expr, expr)
    function = sp.Function("Mean") if isinstance(expr, Mean) else expr.func
    return function(*(_rename_to_plain_symbols(argument, names) for argument in expr.args))


def _raise_to_power(base: Any, exponent: Any) -> Any:
    """A root of a negative number is complex."""
    whole = np.isrealobj(exponent) and np.all(exponent % 1 == 0)
    return np.float_power(base, exponent) if whole else np.emath.power(base, exponent)


def _estimate_size(expr: sp.Expr, value_of: Callable[[sp.Expr], Any]) -> Any:
    """How large ``expr`` would be if nothing in it cancelled."""
    if expr.is_Add:
        return sum(_estimate_size(term, value_of) for term in expr.args)
    if expr.is_Mul:
        return math.prod(_estimate_size(factor, value_of) for factor in expr.args)
    if expr.is_Pow and expr.exp.is_positive:
        return _estimate_size(expr.base, value_of) ** float(expr.exp)
    if isinstance(expr, Mean):
        return np.mean(_estimate_size(expr.args[0], value_of))
    if isinstance(expr, sp.log | sp.sin | sp.cos):
        return 1 + np.abs(value_of(expr))
    return abs(value_of(expr))
