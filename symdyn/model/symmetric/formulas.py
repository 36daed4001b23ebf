"""Whether a problem's formulas treat all the units of a layer alike."""

from collections.abc import Iterator
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model.axes import Axis, name_of
from symdyn.model.declaration import LearningProblem
from symdyn.model.parts import Located, Ranges, locate_formulas, narrow_ranges
from symdyn.model.stable.nodes import peak_index
from symdyn.model.symmetric.entries import BREAKS
from symdyn.model.symmetric.splitting import IndexSets, find_compared_indices


def locate_all_formulas(problem: LearningProblem) -> Iterator[Located]:
    """Each comes before any that it is written into, so that a fault is named where it stands."""
    for variable in problem.inputs.randoms:
        yield from ((f"random.{variable.name}", each, {}) for each in variable.formulas())
    for cluster in problem.inputs.clusters:
        for key in ("weight", "mean", "variance", "label"):
            yield f"clusters.{cluster.name}.{key}", getattr(cluster, key), {}
    for key, formula in (("output", problem.output), ("loss", problem.loss)):
        if formula is not None:
            yield f"student.{key}", formula, {}
    yield from locate_formulas(problem)
    step = problem.step
    for update in step.updates:
        table = f"scalars.{update.layer.name}" if update.layer in problem.scalars else "training"
        yield f"{table}.learning_rate", update.rate, dict(update.layer.axes)
        yield f"{table}.weight_decay", update.decay, dict(update.layer.axes)
    for key in ("batch", "momentum", "moment_rate", "epsilon"):
        yield f"training.{key}", getattr(step, key), {}
    for name, formula in problem.observables.items():
        yield f"observables.{name}", formula, {}


@lru_cache(maxsize=64)
def check_formulas(problem: LearningProblem, sets: IndexSets) -> None:
    """An index of a unit may be a subscript, or be tested for equality with another of its set."""
    parts = (*problem.vectors, *problem.variables, *problem.inputs.randoms)
    axes = {part.name: part.axes for part in parts}

    def find_fault(expr: sp.Basic, ranges: Ranges) -> str | None:
        def find_width(index: sp.Basic) -> sp.Expr | None:
            return sets.find_width(Axis(index, ranges[index])) if index in ranges else None

        if isinstance(expr, sp.Indexed):
            own = zip(expr.indices, axes.get(name_of(expr), ()), strict=False)
            is_single = any(k.is_Integer and sets.find_width(axis) for k, axis in own)
            return f"{expr} singles out one unit" if is_single else None
        if isinstance(expr, peak_index):
            return "it picks out the largest or the least of several terms"
        if find_width(expr) is not None:
            return "it reads the index of a unit, other than to ask whether two units are the same"
        arguments = [expr.function] if isinstance(expr, sp.Sum) else expr.args
        compared = find_compared_indices(expr)
        if compared and find_width(compared[0]) == find_width(compared[1]):
            arguments = compared[2:]
        faults = (find_fault(argument, narrow_ranges(expr, ranges)) for argument in arguments)
        return next(filter(None, faults), None)

    for entry, formula, ranges in locate_all_formulas(problem):
        if fault := find_fault(formula, ranges):
            raise ModelError(f"{entry}: the formula {BREAKS}, since {fault}")
