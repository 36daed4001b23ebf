"""The parameters of many points at once: their values, which are possible, and their vectors p."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.model.axes import NamedArray, find_atoms_named
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.evaluate import evaluate
from symdyn.model.feasibility import find_possible_grams, find_possible_schedules
from symdyn.model.instance import Instance
from symdyn.model.parts import find_guarded_parts
from symdyn.model.schedule import find_schedules
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.values import Numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.constants import (
    list_parameter_values,
    list_settable_constants,
    solve_for_numbers,
)


class GridPlan(NamedTuple):
    """``varying`` names what differs between points, and ``targets`` the constants that are set."""

    instance: Instance
    varying: frozenset[str]
    targets: Mapping[str, tuple[sp.Expr, str]]

    def resolve(self, grid: Mapping[str, np.ndarray]) -> Numbers:
        """Every parameter, from arrays that broadcast."""
        values = list_parameter_values(self.instance.declaration, self.instance.settings)
        return self.instance.numbers | solve_for_numbers(values | dict(grid), self.targets)

    def find_feasible(
        self, numbers: Numbers, shape: tuple[int, ...], times: np.ndarray
    ) -> np.ndarray:
        """The tests of `instantiate`, and of the schedules at ``times``."""
        problem, feasible = self.instance.declaration, np.ones(shape, bool)
        known = numbers | self.instance.start() | {"t": 0.0}
        for variable in problem.variables:
            if find_atoms_named(variable.start, self.varying):
                known[variable.name] = evaluate(variable.start, numbers, variable.name)
                feasible &= np.isfinite(known[variable.name])
        if not isinstance(problem, LearningProblem):
            return feasible
        for entry, part, ranges in find_guarded_parts(problem):
            if not ranges:
                feasible &= np.isfinite(evaluate(part, known, entry))
        for t in times:
            feasible &= find_possible_schedules(problem, (numbers if t else known) | {"t": t})
        if any(find_atoms_named(formula, self.varying) for formula in _list_overlaps(problem)):
            feasible &= find_possible_grams(problem, numbers, shape)
        return feasible


def plan_grid(instance: Instance, names: frozenset[str]) -> GridPlan | None:
    """None if the points would differ in an array, a width or the times of their breaks."""
    declaration = instance.declaration
    if isinstance(declaration, SymmetricProblem):  # whose symmetry is checked point by point
        return None
    values = list_parameter_values(declaration, instance.settings) | dict.fromkeys(
        names, np.zeros(0)
    )
    has_constants = values.keys() - declaration.parameters.keys()
    named = list_settable_constants(instance) if has_constants else {}
    targets = {name: x for name, x in named.items() if name in values and x[1] not in names}
    if has_constants & names - targets.keys():
        return None
    varying = {*names, *(parameter for _, parameter in targets.values())}
    formulas = values | {name: table.value for name, table in declaration.tables.items()}
    for _ in formulas:
        symbols = [sp.Symbol(name) for name in varying]
        varying |= {k for k, x in formulas.items() if isinstance(x, sp.Basic) and x.has(*symbols)}
    if any(np.ndim(instance.numbers.get(name, 0)) for name in varying):
        return None
    if any(find_atoms_named(formula, varying) for formula in _list_fixed_formulas(instance)):
        return None
    return GridPlan(instance, frozenset(varying), targets)


def _list_overlaps(problem: LearningProblem) -> list[sp.Expr]:
    units = [vector.unit() for vector in problem.vectors]
    parts = [problem.block_overlap(a, b, start=True) for a in units for b in units]
    return [*parts, problem.inputs.share]


def _list_fixed_formulas(instance: Instance) -> Iterator[sp.Expr]:
    """What all points must share."""
    problem = instance.declaration
    parts: tuple[NamedArray, ...] = problem.variables
    if isinstance(problem, LearningProblem):
        parts += (*problem.vectors, *problem.inputs.randoms)
        yield from (variable.count for variable in problem.inputs.randoms)
    yield from (size for part in parts for size in part.shape)
    yield from (variable.start for variable in problem.variables if variable.shape)
    for formula in (*problem.formulas(), *problem.observables.values()):
        yield from (last for total in formula.atoms(sp.Sum) for *_, last in total.limits)
    yield from (part.as_independent(TIME, as_Add=False)[1] for part in find_schedules(instance))
    if isinstance(problem, LearningProblem):
        yield from (part for _, part, ranges in find_guarded_parts(problem) if ranges)
        if any(vector.shape for vector in problem.vectors):
            yield from _list_overlaps(problem)


def pack_rows(dynamics: Dynamics, numbers: Numbers, shape: tuple[int, ...]) -> np.ndarray:
    """The vector ``p`` of each point."""
    rows = np.tile(dynamics.p, (*shape, 1))
    for column, (name, rank) in enumerate(dynamics.formulation.signature.parameters.ranks.items()):
        if not rank:
            rows[..., column] = numbers[name]
    return rows.reshape(-1, rows.shape[-1])
