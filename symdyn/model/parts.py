"""Walking a model's formulas with the range of each index at hand."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import sympy as sp

from symdyn.model.axes import find_atoms_named, make_axes
from symdyn.model.declaration import LABEL, TIME, Declaration, LearningProblem, PlainSystem
from symdyn.model.functions import log1p, where
from symdyn.model.step import Gradient

_GUARDED = (sp.Pow, sp.log, log1p, sp.asin, sp.acos, sp.acosh, sp.atanh)

Ranges = Mapping[sp.Symbol, sp.Expr]
"""The number of values that each index takes."""

Located = tuple[str, sp.Expr, Ranges]
"""Where a formula was declared, the formula, and its free indices."""


def locate_formulas(declaration: Declaration) -> Iterator[Located]:
    """The formulas of the rates or of one step of training, without its schedules."""
    if isinstance(declaration, PlainSystem):
        shapes = {variable.name: variable.shape for variable in declaration.variables}
        for name, rate in declaration.rates.items():
            yield f"equations.{name}", rate, dict(make_axes(shapes[name]))
        return
    assert isinstance(declaration, LearningProblem)
    for cluster in declaration.inputs.clusters:
        yield f"clusters.{cluster.name}.mean", cluster.mean, {}
        yield f"clusters.{cluster.name}.label", cluster.label, {}
    for update in declaration.step.updates:
        if not update.follows_gradient:
            yield f"training.update.{update.layer.name}", update.drive, dict(update.layer.axes)
        for _, coefficient, axes in update.along:
            ranges = dict((*update.layer.axes, *axes))
            yield f"training.update.{update.layer.name}", coefficient, ranges
    if declaration.loss is not None:
        yield "student", declaration.loss, {}


def narrow_ranges(expr: sp.Basic, ranges: Ranges) -> Ranges:
    """The ranges that hold in the arguments of ``expr``."""
    loops = expr.limits if isinstance(expr, sp.Sum) else ()
    return {**ranges, **{index: last + 1 for index, _, last in loops}}


def select_used_ranges(expr: sp.Basic, ranges: Ranges) -> Ranges:
    return {index: size for index, size in ranges.items() if expr.has(index)}


@lru_cache(maxsize=64)
def find_guarded_parts(problem: LearningProblem) -> list[Located]:
    """Roots, divisors and the like that must be numbers at the start.

    Compiled code keeps them finite, as is right for a variance, and so would hide a wrong value.
    """
    random = problem.field_names | {LABEL.name}
    later = random | {TIME.name, *(variable.name for variable in problem.variables)}

    def is_known(expr: sp.Expr, unknown: frozenset[str]) -> bool:
        return not (expr.has(sp.Sum, Gradient) or find_atoms_named(expr, unknown))

    def parts(entry: str, expr: sp.Expr, ranges: Ranges, unknown: frozenset[str]) -> list[Located]:
        if expr.is_number or not expr.has(*_GUARDED):
            return []
        if is_known(expr, unknown):
            return [(entry, expr, select_used_ranges(expr, ranges))]
        optional = isinstance(expr, where) and not find_atoms_named(expr.kink, random)
        arguments = expr.args[:1] if optional or isinstance(expr, sp.Sum) else expr.args
        if expr.is_Add or expr.is_Mul:  # together, since a pole of one may cancel against another
            known, others = sp.sift(arguments, lambda x: is_known(x, unknown), binary=True)
            arguments = (expr.func(*known), *others)
        inner = narrow_ranges(expr, ranges)
        return [part for each in arguments for part in parts(entry, each, inner, unknown)]

    found = [part for located in locate_formulas(problem) for part in parts(*located, random)]
    for name, formula in problem.observables.items():
        found += parts(f"observables.{name}", formula, {}, later)
    return found
