"""Where a model's dependence on time makes an integrator stop and start again."""

import itertools
import math

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.feasibility import check_schedules
from symdyn.model.functions import Kinked, step
from symdyn.model.inputs import BLOCK
from symdyn.model.instance import Instance
from symdyn.model.parts import Ranges, locate_formulas, narrow_ranges, select_used_ranges
from symdyn.model.staircase import is_staircase
from symdyn.model.step import Gradient
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.timeline import Timeline
from symdyn.model.values import resolve_shape

MAX_BREAKS = 10_000
MAX_COPIES = 256


def find_schedules(instance: Instance) -> list[sp.Expr]:
    """The largest parts of the model's formulas that depend on time and parameters alone."""
    reduced = instance.declaration
    declaration = reduced.learning or reduced
    moving = {variable.name for variable in declaration.variables}
    if isinstance(declaration, LearningProblem):
        moving |= declaration.field_names | {"y"}

    def copies(expr: sp.Expr, ranges: Ranges) -> list[sp.Expr]:
        """``expr`` at each value of its indices, or nothing if there are too many."""
        if isinstance(reduced, SymmetricProblem):
            return reduced.list_cases(expr, ranges)
        ranges = select_used_ranges(expr, ranges)
        shape = resolve_shape(ranges.values(), instance.numbers)
        places = np.ndindex(shape) if math.prod(shape) <= MAX_COPIES else ()
        return [expr.xreplace(dict(zip(ranges, map(sp.Integer, at), strict=True))) for at in places]

    def parts(expr: sp.Expr, ranges: Ranges) -> list[sp.Expr]:
        if not expr.has(TIME):
            return []
        if is_staircase(expr):
            return [expr]
        summed = any(total.has(TIME) for total in expr.atoms(sp.Sum)) or expr.has(Gradient)
        if not (summed or find_atoms_named(expr, moving)) and (whole := copies(expr, ranges)):
            return whole
        inner = [
            part for argument in expr.args for part in parts(argument, narrow_ranges(expr, ranges))
        ]
        if (
            isinstance(expr, Kinked)
            and expr.kink.has(TIME)
            and not find_atoms_named(expr.kink, moving)
        ):
            if not (switches := copies(step(expr.kink), ranges)):
                raise UnsupportedError(
                    f"a condition on t can differ among {MAX_COPIES} units at most"
                )
            inner += switches
        return inner

    ranges = {formula: own for _, formula, own in locate_formulas(declaration) if own}
    if isinstance(declaration, LearningProblem):
        for update in declaration.step.updates:
            ranges |= {x: dict(update.layer.axes) for x in (update.rate, update.decay)}
        for count in declaration.inputs.block_shape:
            ranges |= {variance: {BLOCK: count} for variance in declaration.inputs.variances}
    found = (part for each in declaration.formulas() for part in parts(each, ranges.get(each, {})))
    return list(dict.fromkeys(found))


def find_breaks(instance: Instance, horizon: float) -> np.ndarray:
    """The times in (0, horizon) of each jump and kink, and of the peak of each smooth pulse.

    Also refuses schedules that become impossible before ``horizon``.
    """
    parts = find_schedules(instance)
    if not parts or horizon <= 0:
        return np.zeros(0)

    def sample(expr: sp.Expr, times: np.ndarray) -> np.ndarray:
        return np.broadcast_to(instance.value(expr, "a schedule", t=times), times.shape)

    timeline = Timeline(sample, horizon)
    for part in parts:
        timeline.add(part)
    times = timeline.breaks
    if staircases := instance.declaration.staircases:
        edges = instance.numbers[staircases.starts][1:]
        times = np.union1d(times, edges[edges < horizon])
    if len(times) > 2 * MAX_BREAKS:
        raise UnsupportedError(f"the schedules have more than {MAX_BREAKS:,} breaks; end sooner")
    middles = [(a + b) / 2 for a, b in itertools.pairwise([0, *times, horizon])]
    check_schedules(instance.declaration, instance.numbers, np.union1d(timeline.grid, middles))
    return times
