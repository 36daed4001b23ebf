"""How the values of formulas, parameters and tables change as some numbers do: the chain rule.

A tangent is the derivative of a number or an array along one direction of the parameters.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.model import functions
from symdyn.model.axes import find_atoms_named, indices_of, make_entry, name_of
from symdyn.model.declaration import Table, Value
from symdyn.model.evaluate import Environment, evaluate
from symdyn.model.stable.rewriting import differentiate_stably
from symdyn.model.values import Numbers, list_followers, stretch_value

_ZERO = sp.Symbol("'")  # times a formula, it is a zero of that formula's shape
_LINEAR_ARGUMENTS = {"array": None, "diag": 1, "each": 1, "linspace": 2}
"""The builders of arrays that are linear in their first so many arguments. Others are constant."""


def evaluate_tangent(formula: sp.Expr, known: Environment, tangents: Numbers, entry: str) -> Any:
    """``tangents`` are those of the numbers that change. The result broadcasts to the formula's."""
    marked = {f"{name}'": tangent for name, tangent in tangents.items()}
    tangent = _write_tangent(formula, frozenset(tangents))
    return evaluate(tangent, {**known, **marked, _ZERO.name: 0.0}, entry)


@lru_cache(maxsize=4096)
def _write_tangent(expr: sp.Expr, changing: frozenset[str]) -> sp.Expr:
    if not find_atoms_named(expr, changing):
        return sp.S.Zero
    if isinstance(expr, sp.Symbol | sp.Indexed):
        return make_entry(f"{name_of(expr)}'", *indices_of(expr))
    if isinstance(expr, sp.Sum):
        return sp.Sum(_write_tangent(expr.function, changing), *expr.limits)
    if isinstance(expr, AppliedUndef):
        if expr.name not in _LINEAR_ARGUMENTS:
            return sp.S.Zero
        linear = expr.args[: _LINEAR_ARGUMENTS[expr.name]]
        parts = (_write_tangent(x, changing) + _ZERO * x for x in linear)
        return expr.func(*parts, *expr.args[len(linear) :])
    if isinstance(expr, functions.where):
        return expr.func(expr.kink, *(_write_tangent(x, changing) for x in expr.args[1:]))
    if (
        not (expr.is_Add or expr.is_Mul or expr.is_Pow)
        and expr.func.__name__ not in functions.FUNCTIONS
    ):
        return sp.S.Zero  # an index, such as that of the largest term
    marks = {x: sp.Dummy() for x in expr.args if not x.is_number}
    flat, back = expr.func(*(marks.get(x, x) for x in expr.args)), {m: x for x, m in marks.items()}
    slopes = ((mark, _write_tangent(x, changing)) for x, mark in marks.items())
    return sp.Add(*(differentiate_stably(flat, m).xreplace(back) * x for m, x in slopes if x != 0))


def spread_tangents(values: Mapping[str, Value], numbers: Numbers, seeds: Numbers) -> Numbers:
    """The ``seeds``, and the tangents of the parameters whose ``values`` are formulas in those."""
    tangents = dict(seeds)
    for name in list_followers(values, seeds):
        if name not in seeds and name in numbers:
            tangent = evaluate_tangent(values[name], numbers, tangents, f"parameters.{name}")
            tangents[name] = tangent + np.zeros(np.shape(numbers[name]))
    return tangents


def add_table_tangents(tables: Mapping[str, Table], numbers: Numbers, tangents: Numbers) -> Numbers:
    """``numbers`` are the parameters' own, before any was stretched into a table of its name."""
    found = dict(tangents)
    for name, table in tables.items():
        if isinstance(table.value, sp.Basic) and find_atoms_named(table.value, tangents):
            shape = np.shape(evaluate(table.value, numbers, table.entry))
            tangent = evaluate_tangent(table.value, numbers, tangents, table.entry)
            found[name] = stretch_value(table, tangent + np.zeros(shape), numbers)
    return found
