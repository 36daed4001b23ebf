"""Reading the values of parameters, and working them out in order of dependence."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, quote
from symdyn.model import functions
from symdyn.model.axes import find_atoms_named, list_indices
from symdyn.model.declaration import Table, Value
from symdyn.model.evaluate import Calls, as_width, evaluate
from symdyn.model.formula import Scope, Use, parse_formula
from symdyn.model.limits import FormulaBudget
from symdyn.model.staircase import Staircase

Numbers = dict[str, Any]
"""Floats and arrays, by name."""


def decode_array(value: Any) -> Any:
    """A JSON array that was given as text, as a list; anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            return json.loads(value.replace("−", "-"))
        except (ValueError, RecursionError):
            pass  # it may be a formula, and the parser has the better messages
    return value


def read_value(
    value: Any, parameters: Iterable[str], entry: str, budget: FormulaBudget | None = None
) -> Value:
    """A number, an array, or a formula in the other parameters. Of a staircase, its first value."""
    if isinstance(value, dict):
        return np.array(Staircase.read(value, entry).values[0])
    value = decode_array(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float | list):
        raise ModelError(f"{entry}: expected a number, an array or a formula, not {quote(value)}")
    scope = Scope(frozenset(parameters), arrays=True, budget=budget or FormulaBudget())

    def formula(item: Any) -> sp.Expr:
        if isinstance(item, list):
            return functions.array(*map(formula, item))
        return parse_formula(str(item), scope, entry)

    if not isinstance(value, list):
        return formula(value)
    rows = [row if isinstance(row, list) else [row] for row in value]
    kinds = {type(cell) for row in rows for cell in row}
    if not (rows and all(rows) and kinds <= {int, float, str}):
        raise ModelError(f"{entry}: an array has one or two axes, and holds numbers or formulas")
    if str in kinds:
        return formula(value)
    try:
        return np.array(value, dtype=float)
    except (ValueError, OverflowError):
        raise ModelError(f"{entry}: expected rows of finite numbers, equally long") from None


def convert_to_number(value: Value, numbers: Numbers, entry: str, budget: FormulaBudget) -> Any:
    result = evaluate(value, numbers, entry, budget) if isinstance(value, sp.Basic) else value
    budget.spend(entry, entries=np.size(result))
    if not np.isfinite(result).all():
        raise ModelError(f"{entry}: the value is not a finite number (NaN or infinity)")
    return np.array(result, dtype=float) if np.ndim(result) else float(result)


def order_parameters(parameters: Mapping[str, Value]) -> list[str]:
    """Each name comes after those that its value reads."""
    needs = {
        name: sorted({str(s) for s in value.atoms(sp.Symbol) if not s.is_integer})
        if isinstance(value, sp.Basic)
        else []
        for name, value in parameters.items()
    }
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = error.args[1]
        raise ModelError(
            f"parameters.{circle[0]}: it is defined by itself ({' -> '.join(circle)})"
        ) from None


def list_followers(parameters: Mapping[str, Value], leaders: Collection[str]) -> list[str]:
    """The ``leaders`` and whatever is a formula in them, each after those that it reads."""
    found: list[str] = []
    for name in order_parameters(parameters):
        value = parameters[name]
        if name in leaders or (isinstance(value, sp.Basic) and find_atoms_named(value, found)):
            found.append(name)
    return found


def resolve_parameters(parameters: Mapping[str, Value]) -> Numbers:
    numbers: Numbers = {}
    budget = FormulaBudget()
    for name in order_parameters(parameters):
        numbers[name] = convert_to_number(parameters[name], numbers, f"parameters.{name}", budget)
    return {name: numbers[name] for name in parameters}


def evaluate_entries(
    formula: sp.Expr,
    shape: tuple[int, ...],
    numbers: Numbers,
    entry: str,
    calls: Calls | None = None,
) -> np.ndarray:
    """A formula in the standard indices, at all of them."""
    if not shape:
        return np.array(evaluate(formula, numbers, entry, calls=calls))
    indices = dict(zip(list_indices(len(shape)), np.indices(shape, sparse=True), strict=True))
    return np.broadcast_to(evaluate(formula, {**numbers, **indices}, entry, calls=calls), shape)


def resolve_shape(sizes: Iterable[sp.Expr], numbers: Numbers) -> tuple[int, ...]:
    shape = []
    for size in sizes:
        value = evaluate(size, numbers, f"the width {size}")
        try:
            shape.append(as_width(value))
        except ValueError as error:
            raise ModelError(f"{size}: {error}") from None
    return tuple(shape)


def check_extents(use: Use, shape: tuple[int, ...], resolve: Callable[[sp.Expr], int]) -> None:
    """Refuse an array of a ``shape`` that does not fit the indices with which it is read."""
    if len(shape) != len(use.extents):
        wanted = ("one number", "a list", "a matrix")[len(use.extents)]
        raise ModelError(f"{use.entry}: {use.name} must be {wanted}, but has shape {shape}")
    for size, extent in zip(shape, use.extents, strict=True):
        if isinstance(extent, tuple):
            if extent[0] >= size:
                raise ModelError(f"{use.entry}: {use.name} has no entry {extent[0]}, only {size}")
        elif (count := resolve(extent)) != size:
            raise ModelError(
                f"{use.entry}: {use.name} has {size} entries, but its index runs over "
                f"range({extent}), which has {count}"
            )


def stretch_tables(tables: Mapping[str, Table], numbers: Numbers) -> Numbers:
    budget = FormulaBudget()
    return {name: _stretch_table(table, numbers, budget) for name, table in tables.items()}


def _stretch_table(table: Table, numbers: Numbers, budget: FormulaBudget) -> np.ndarray:
    value = convert_to_number(table.value, numbers, table.entry, budget)
    if np.ndim(value) == 0:
        budget.spend(table.entry, entries=math.prod(resolve_shape(table.shape, numbers)))
    return stretch_value(table, value, numbers)


def stretch_value(table: Table, value: Any, numbers: Numbers) -> np.ndarray:
    shape = resolve_shape(table.shape, numbers)
    if np.ndim(value) == 0:
        return value * (np.eye(shape[0]) if table.diagonal else np.ones(shape))
    if np.squeeze(value).shape != tuple(size for size in shape if size != 1):
        raise table.report_shape(value.shape, shape)
    return value.reshape(shape)
