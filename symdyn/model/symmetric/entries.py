"""One formula for each class of an array's entries, or the refusal of an array that has none."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model import limits
from symdyn.model.axes import I, J, find_free_indices, list_indices, make_axes
from symdyn.model.declaration import LearningProblem, Table
from symdyn.model.evaluate import evaluate
from symdyn.model.formula import Use
from symdyn.model.symmetric.arrays import ArrayFormulas
from symdyn.model.symmetric.splitting import IndexSets, Place, find_compared_indices, keep_real
from symdyn.model.values import check_extents, evaluate_entries

BREAKS = "breaks the symmetry that reduction.symmetric asks for"
_SAME = 1e-12  # of the largest entry
_FIRST_LOOK = 4  # units


def list_entries(
    problem: LearningProblem, arrays: ArrayFormulas, sets: IndexSets
) -> Iterator[tuple[tuple[str, Place], sp.Expr]]:
    """For every array that the problem reads. Tables without axes join the single numbers."""
    formulas = {}
    for name, table in problem.tables.items():
        if table.shape:
            formulas[name] = _write_table_entry(name, table, arrays)
        else:
            arrays.add(name, table.value, table.entry)
    tables = (Use(table.entry, name, table.shape) for name, table in problem.tables.items())
    for use in (*tables, *problem.uses):
        if use.name not in problem.layout.ranks or use.name in problem.staircase_names:
            continue
        owner = problem.tables.get(use.name)
        shape = arrays.resolve(owner.shape if owner else arrays.shapes.get(use.name, ()))
        check_extents(use, shape, lambda extent: arrays.resolve((extent,))[0])
        if shape:
            if use.name not in formulas:
                formulas[use.name] = arrays.write_entry(use.name, list_indices(len(shape)))
            shown = use.name if use.name in problem.parameters else "the value"
            for place, value in _classify(use, shown, formulas[use.name], arrays, sets):
                yield (use.name, place), value.xreplace(sets.aliases)


def _write_table_entry(name: str, table: Table, arrays: ArrayFormulas) -> sp.Expr:
    """As `stretch_tables` has it: a number fills the array, and axes of size 1 do not count."""
    if not (isinstance(table.value, sp.Symbol) and table.value.name == name):
        arrays.add(name, table.value, table.entry)
    given, wanted = arrays.resolve(arrays.shapes.get(name, ())), arrays.resolve(table.shape)
    if not given:
        return sp.Symbol(name) * (sp.KroneckerDelta(I, J) if table.diagonal else 1)
    if [size for size in given if size > 1] != [size for size in wanted if size > 1]:
        raise table.report_shape(given, wanted)
    indices = (k for k, size in zip(list_indices(len(wanted)), wanted, strict=True) if size > 1)
    return arrays.write_entry(name, tuple(next(indices) if n > 1 else sp.S.Zero for n in given))


def _classify(
    use: Use, shown: str, formula: sp.Expr, arrays: ArrayFormulas, sets: IndexSets
) -> Iterator[tuple[Place, sp.Expr]]:
    """Axes that do not run over units are taken entry by entry."""
    axes = make_axes(use.extents)
    widths = {x.name: width for x in axes if (width := sets.find_width(x)) is not None}
    is_square = len(widths) == 2 and widths[I] == widths[J]
    positions = (
        size if isinstance(size, tuple) else range(1 if k in widths else sets.count_values(size))
        for k, size in axes
    )
    for first in itertools.product(*positions):
        held = {k: sp.Integer(n) for (k, _), n in zip(axes, first, strict=True) if k not in widths}
        own = formula.xreplace(held)
        classes = {first: own}
        if is_square:
            classes = {first: own.xreplace({J: I}), (0, 1): _set_apart(own)}
        if any(find_free_indices(each) for each in classes.values()):
            sizes = tuple(arrays.resolve((widths[k],))[0] if k in widths else 1 for k, _ in axes)
            _compare_entries(use.entry, shown, own, first, sizes, is_square, arrays)
        for place, value in classes.items():
            at = dict(zip(list_indices(len(place)), map(sp.Integer, place), strict=True))
            yield place, _write_in_numbers(use.entry, value.xreplace(at), arrays)


def _set_apart(formula: sp.Expr) -> sp.Expr:
    """``formula`` where i and j differ."""
    if (compared := find_compared_indices(formula)) and set(compared[:2]) == {I, J}:
        return _set_apart(compared[3])
    return (
        formula.func(*map(_set_apart, formula.args)) if formula.has(J) and formula.args else formula
    )


def _write_in_numbers(entry: str, formula: sp.Expr, arrays: ArrayFormulas) -> sp.Expr:
    """An entry of a listed array, or a sum, is replaced by its value."""

    def work_out(part: sp.Expr) -> sp.Expr:
        if not np.isfinite(value := evaluate(keep_real(part), arrays.numbers, entry)):
            raise ModelError(f"{entry}: the value is not a finite number (NaN or infinity)")
        return sp.Rational(repr(float(value)))

    value = work_out(formula)
    if formula.has(sp.Sum):
        return value
    return formula.xreplace({part: work_out(part) for part in formula.atoms(sp.Indexed)})


def _compare_entries(
    entry: str,
    shown: str,
    formula: sp.Expr,
    first: Place,
    sizes: tuple[int, ...],
    is_square: bool,
    arrays: ArrayFormulas,
) -> None:
    """A look at the first few units finds most faults, whatever the width."""
    for shape in (tuple(min(size, _FIRST_LOOK) for size in sizes), sizes):
        if math.prod(shape) > limits.MAX_ENTRIES:
            raise ModelError(
                f"{entry}: {shown} reads the index of a unit, and has too many entries to see "
                "whether that breaks the symmetry; write it with ones and eye"
            )
        values = evaluate_entries(formula, shape, arrays.numbers, entry)
        expected = np.full(shape, values.flat[0])
        if is_square:
            expected[~np.eye(shape[0], dtype=bool)] = values[0, 1]
        is_alike = np.abs(values - expected) <= _SAME * np.abs(values[np.isfinite(values)]).max(
            initial=0
        )
        if not is_alike.all():
            odd = np.argwhere(~is_alike)[0]
            usual = np.array([0, 1]) if is_square and odd[0] != odd[1] else 0 * odd
            one, other = (
                f"{values[tuple(k)]:.12g} at {(k + first).tolist()}" for k in (usual, odd)
            )
            raise ModelError(f"{entry}: {shown} {BREAKS}, since it is {one} but {other}")
