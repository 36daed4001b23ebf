"""Formulas at many points at once, and how much of their value the tolerance leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.check.points import Point
from symdyn.gaussian.orthants import Orthant
from symdyn.model.evaluate import Calls, Environment, Evaluator
from symdyn.model.parts import Ranges
from symdyn.model.shaking import ShakingEvaluator
from symdyn.model.stable.rewriting import stabilize
from symdyn.model.values import resolve_shape
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Quantity

_SHAKES = 8


class Side(NamedTuple):
    """One side of a comparison: a formula, the ranges of its indices, and the names it uses."""

    formula: sp.Expr
    ranges: Ranges
    definitions: Sequence[Quantity] = ()


class PointBatch:
    """Every value has the points along its last axis. They share their widths."""

    def __init__(self, points: Sequence[Point]) -> None:
        dynamics = points[0].dynamics
        self._count, self._first = len(points), dynamics.formulation.numbers
        self._calls = _vectorise_routines(dynamics)
        self._numbers = {"t": np.array([point.t for point in points])}
        for name, first in self._first.items():
            values = np.stack([point.dynamics.formulation.numbers[name] for point in points], -1)
            self._numbers[name] = values if np.ndim(first) or np.ptp(values) else first
        states = np.transpose([point.y for point in points])
        self._numbers |= {name: states[places] for name, places in dynamics.positions.items()}
        self._moving = frozenset({"t", *dynamics.positions})

    def evaluate(self, side: Side) -> np.ndarray:
        """A row for each entry."""
        return self._run(_BatchEvaluator(self._calls, count=self._count), side)

    def measure_slack(self, side: Side, tolerance: float) -> np.ndarray:
        """How far each value moves if every operation may be off by ``tolerance`` of its result."""
        moving = self._moving | {each.name for each in side.definitions}
        shaking = _ShakingEvaluator(
            self._calls, count=self._count, tolerance=tolerance, moving=moving
        )
        shaken = np.array([self._run(shaking, side) for _ in range(_SHAKES)])
        with np.errstate(invalid="ignore"):
            changes = np.abs(shaken - self.evaluate(side))
        return np.nan_to_num(changes, nan=np.inf, posinf=np.inf).max(axis=0)

    def _run(self, evaluator: Evaluator, side: Side) -> np.ndarray:
        known: dict[Any, Any] = dict(self._numbers)

        def tabulate(formula: sp.Expr, ranges: Ranges) -> np.ndarray:
            shape = (*resolve_shape(ranges.values(), self._first), self._count)
            indices = dict(zip(ranges, np.indices(shape, sparse=True), strict=False))
            return np.broadcast_to(evaluator.evaluate(stabilize(formula), known | indices), shape)

        with np.errstate(all="ignore"):
            for definition in select_definitions(side):
                known[definition.name] = tabulate(definition.formula, dict(definition.axes))
            return tabulate(side.formula, side.ranges).reshape(-1, self._count)


def select_definitions(side: Side) -> list[Quantity]:
    """Those that the formula depends on, in their order."""
    names, needed = set(map(str, side.formula.atoms(sp.Symbol))), []
    for definition in reversed(side.definitions):
        if definition.name in names:
            needed.append(definition)
            names |= set(map(str, definition.formula.atoms(sp.Symbol)))
    return needed[::-1]


@dataclass(frozen=True)
class _BatchEvaluator(Evaluator):
    count: int = field(kw_only=True)

    def evaluate(self, expr: sp.Expr, known: Environment) -> Any:
        if not isinstance(expr, sp.Indexed):
            return super().evaluate(expr, known)
        where = (np.asarray(self.evaluate(index, known), int) for index in expr.indices)
        return known[expr.base.name][(*where, np.arange(self.count))]


@dataclass(frozen=True)
class _ShakingEvaluator(ShakingEvaluator, _BatchEvaluator):
    pass


def _vectorise_routines(dynamics: Dynamics) -> Calls:
    """The compiled averages and orthant probabilities, for the evaluator."""
    names = [*dynamics.code.averages, *(kind.__name__ for kind in Orthant.__subclasses__())]
    routines = dynamics.code.routines
    return {
        name: np.vectorize(partial(_call_on_floats, routines[name]))
        for name in names
        if name in routines
    }


def _call_on_floats(routine: Any, *arguments: Any) -> float:
    return routine(*map(float, arguments))
