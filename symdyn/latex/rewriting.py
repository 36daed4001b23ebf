"""Change every formula in a record, however deep it lies."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import sympy as sp

from symdyn.gaussian.average import Average

T = TypeVar("T")


def rewrite_formulas(
    record: T,
    change: Callable[[sp.Expr], sp.Expr],
    change_average: Callable[[Average], Average] = lambda average: average,
) -> T:
    """A copy of frozen dataclasses, tuples and mappings. What was shared stays shared.

    An average is written in letters of its own, so ``change`` is not applied to it.
    """
    done: dict[int, tuple[Any, Any]] = {}

    def visit(part: Any) -> Any:
        if id(part) not in done:
            done[id(part)] = part, copy(part)  # keeping the original keeps its identity unique
        return done[id(part)][1]

    def copy(part: Any) -> Any:
        if isinstance(part, sp.Expr):
            return change(part)
        if isinstance(part, Average):
            return change_average(part)
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            names = [field.name for field in dataclasses.fields(part) if field.init]
            return dataclasses.replace(part, **{name: visit(getattr(part, name)) for name in names})
        if isinstance(part, tuple):
            items = list(map(visit, part))
            return type(part)(*items) if hasattr(part, "_fields") else tuple(items)
        if isinstance(part, Mapping):
            return {key: visit(value) for key, value in part.items()}
        return part

    return visit(record)
