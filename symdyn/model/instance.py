"""A declaration together with numbers for its parameters, checked to be possible."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, UnsupportedError, check_known, quote
from symdyn.model import limits
from symdyn.model.axes import I, J, NamedArray, find_atoms_named
from symdyn.model.build import declare
from symdyn.model.declaration import Declaration, LearningProblem, Value, put_block_first
from symdyn.model.evaluate import Environment, count_passes, evaluate
from symdyn.model.feasibility import TOLERANCE, check_overlaps, check_schedules
from symdyn.model.formula import Use
from symdyn.model.inputs import BLOCK
from symdyn.model.parts import find_guarded_parts, locate_formulas
from symdyn.model.spelling import as_data, spell_formula
from symdyn.model.staircase import Staircase
from symdyn.model.step import Layer
from symdyn.model.symmetric.arrays import ArrayFormulas
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.symmetric.reduction import reduce_problem
from symdyn.model.symmetric.sectors import check_sectors
from symdyn.model.values import (
    Numbers,
    check_extents,
    evaluate_entries,
    list_followers,
    read_value,
    resolve_parameters,
    resolve_shape,
    stretch_tables,
)


@dataclass(frozen=True, eq=False)
class Instance:
    """``numbers`` holds every parameter and table; ``settings`` what the user changed."""

    declaration: Declaration
    numbers: Numbers
    settings: Mapping[str, Any]

    @property
    def parameters(self) -> Numbers:
        """What a result records of its model: each parameter's value and function's formula.

        An array that a symmetric problem never makes is recorded as it was given.
        """
        source = self.declaration.source
        given = {**source.get("parameters", {}), **self.settings}
        names = (self.declaration.learning or self.declaration).parameters
        values = {name: self.numbers.get(name, given.get(name)) for name in names}
        if staircases := self.declaration.staircases:
            values = {name: x for name, x in values.items() if name not in staircases.names}
            values |= {name: given[name] for name in staircases.values}
        return values | dict(source.get("functions", {}))

    def list_given_parameters(self) -> dict[str, Any]:
        """Each as a model file would give it: a formula stays one, unless it was solved for."""
        declaration, given = self.declaration.learning or self.declaration, {}
        is_solved_for = self.settings.keys() - declaration.parameters.keys()
        for name, default in declaration.source.get("parameters", {}).items():
            given[name] = self.settings.get(name, default)
            if is_solved_for and isinstance(given[name], int | float):
                number = self.numbers.get(name, given[name])
                if np.ndim(number) == 0 and number != given[name]:
                    given[name] = float(number)
        return given

    def restore_units(self) -> "Instance":
        """The same with every unit in its own right, if it is symmetric."""
        if not isinstance(self.declaration, SymmetricProblem):
            return self
        problem = self.declaration.problem
        try:
            return _bind_values(problem, _read_values(problem, self.settings), self.settings)
        except ModelError as error:
            raise UnsupportedError(f"SGD needs every unit, and cannot have them: {error}") from None

    def shape(self, part: NamedArray) -> tuple[int, ...]:
        return resolve_shape(part.shape, self.numbers)

    def value(self, expr: sp.Expr, entry: str = "a formula", /, **extra: Any) -> Any:
        return evaluate(expr, self.numbers | extra, entry)

    def grid(self, expr: sp.Expr, shape: tuple[int, ...], entry: str) -> np.ndarray:
        """A formula in the standard indices, at all of them."""
        return evaluate_entries(expr, shape, self.numbers, entry).copy()

    def start(self) -> dict[str, np.ndarray]:
        return {
            variable.name: self.grid(variable.start, self.shape(variable), variable.name)
            for variable in self.declaration.variables
        }

    def with_nodes(self, size: int) -> "Instance":
        """The same, with its spectrum on a Gauss rule of another size."""
        assert isinstance(self.declaration, LearningProblem) and self.declaration.inputs.spectrum
        nodes = self.declaration.inputs.spectrum.place_nodes(self.numbers, size)
        return replace(self, numbers=self.numbers | nodes)

    def count_blocks(self) -> int:
        """One, if none are declared."""
        problem = self.declaration
        sizes = problem.inputs.block_shape if isinstance(problem, LearningProblem) else ()
        return math.prod(resolve_shape(sizes, self.numbers))

    def evaluate_by_block(self, formula: sp.Expr, **extra: Any) -> np.ndarray:
        """The blocks are the last axis, against which the arrays in ``extra`` broadcast."""
        blocks = np.arange(self.count_blocks())
        return evaluate(formula, {**self.numbers, **extra, BLOCK: blocks}, "blocks") + 0 * blocks

    def gram(self) -> np.ndarray:
        """The overlaps of all units at the start, in the order of the declared vectors."""
        return self.block_grams.sum(axis=0)

    @cached_property
    def block_grams(self) -> np.ndarray:
        """Each block's part of `gram`."""
        assert isinstance(self.declaration, LearningProblem)
        return evaluate_block_grams(self.declaration, self.numbers, self.count_blocks())


def evaluate_block_grams(problem: LearningProblem, numbers: Numbers, count: int) -> np.ndarray:
    def evaluate_pair(left: Layer, right: Layer) -> np.ndarray:
        widths = (math.prod(resolve_shape(layer.shape, numbers)) for layer in (left, right))
        formula = put_block_first(problem.block_overlap(left.unit(I), right.unit(J), start=True))
        entry = f'overlaps."{left.name}.{right.name}"'
        return evaluate_entries(formula, (count, *widths), numbers, entry)

    return np.block([[evaluate_pair(a, b) for b in problem.vectors] for a in problem.vectors])


def instantiate(declaration: Declaration, settings: Mapping[str, Any] | None = None) -> Instance:
    """Apply ``settings``. One that replaces a function gives a new declaration.

    So do a staircase in time, and a problem that asks for the symmetric reduction.
    """
    declaration = declaration.learning or declaration
    if declaration.staircases:
        declaration = declare(declaration.source)
    settings = as_data(dict(settings or {}))
    known = [*declaration.parameters, *declaration.functions]
    check_known(settings, known, "parameter", ModelError)
    if functions := {n: v for n, v in settings.items() if n in declaration.functions}:
        source = declaration.source
        declaration = declare({**source, "functions": {**source["functions"], **functions}})
    settings = {name: value for name, value in settings.items() if name not in functions}
    if leaders := [name for name, value in settings.items() if isinstance(value, dict)]:
        declaration = _let_parameters_move(declaration, leaders, settings)
    values = _read_values(declaration, settings)
    if isinstance(declaration, LearningProblem) and declaration.is_symmetric:
        return _bind_symmetric(declaration, values, settings)
    return _bind_values(declaration, values, settings)


def _let_parameters_move(
    declaration: Declaration, leaders: list[str], settings: Mapping[str, Any]
) -> Declaration:
    """The declaration in which the ``leaders``, and all that follow them, change in time."""
    moved = declare(declaration.source, sorted(leaders))
    values = _read_values(declaration, settings)
    moving, shapes = list_followers(values, leaders), ArrayFormulas(values).shapes
    fixed = {table.entry: table.value for table in declaration.tables.values()}
    if isinstance(declaration, LearningProblem) and (spectrum := declaration.inputs.spectrum):
        fixed[f"spectrum.{spectrum.name}"] = sp.Tuple(*map(sp.Symbol, spectrum.parameter_names))
    for name in moving:
        follows = "" if name in leaders else f", as it would with {', '.join(leaders)}"
        for entry, value in fixed.items():
            if isinstance(value, sp.Basic) and find_atoms_named(value, [name]):
                raise ModelError(
                    f"{entry}: this is fixed from the start, so {name} cannot change in time"
                    + follows
                )
        if name in shapes or declaration.layout.ranks.get(name):
            raise ModelError(f"{name} is an array, so it cannot change in time{follows}")
    return declare(declaration.source, sorted(moving)) if len(moving) > len(leaders) else moved


def _read_values(declaration: Declaration, settings: Mapping[str, Any]) -> dict[str, Value]:
    changed = {
        name: np.array(value)  # a plain number needs no parser
        if type(value) is float and abs(value) <= limits.MAX_NUMBER
        else read_value(value, declaration.parameters, f"parameters.{name}")
        for name, value in settings.items()
    }
    return add_staircases(declaration, settings, {**declaration.parameters, **changed})


def add_staircases(
    declaration: Declaration, settings: Mapping[str, Any], values: Mapping[str, Value]
) -> dict[str, Value]:
    """``values``, with the arrays for the ``settings`` that change in time."""
    if not (staircases := declaration.staircases):
        return dict(values)
    given = {name: Staircase.read(x, name) for name, x in settings.items() if isinstance(x, dict)}
    return {**values, **staircases.fill_arrays(given, values)}


def _bind_symmetric(
    problem: LearningProblem, values: Mapping[str, Value], settings: Mapping[str, Any]
) -> Instance:
    declaration, numbers = reduce_problem(problem, values)
    instance = Instance(declaration, numbers, settings)
    known = numbers | _check_start(instance)
    check_schedules(declaration, known, np.zeros(1))
    check_sectors(declaration, known, TOLERANCE)
    for entry, part, ranges in find_guarded_parts(problem):
        cases = declaration.list_cases(part, ranges)
        if not all(np.isfinite(evaluate(case, known | {"t": 0.0}, entry)) for case in cases):
            raise ModelError(
                f"{entry}: {quote(spell_formula(part))} is not a finite real number at the start"
            )
    return instance


def _bind_values(
    declaration: Declaration, values: Mapping[str, Value], settings: Mapping[str, Any]
) -> Instance:
    numbers = resolve_parameters(values)
    if isinstance(declaration, LearningProblem) and (spectrum := declaration.inputs.spectrum):
        numbers |= spectrum.place_nodes(numbers, None)
    _check_sizes(declaration, numbers)
    numbers |= stretch_tables(declaration.tables, numbers)
    instance = Instance(declaration, numbers, settings)
    for use in sorted(declaration.uses, key=lambda use: len(use.extents)):
        check_use(instance, use)
    start = _check_start(instance)
    if isinstance(declaration, LearningProblem):
        check_schedules(declaration, numbers | start, np.zeros(1))
        check_overlaps(declaration, numbers, instance.block_grams)
        _check_defined(instance, declaration)
    return instance


def _check_start(instance: Instance) -> dict[str, np.ndarray]:
    for name, value in (start := instance.start()).items():
        if not np.isfinite(value).all():
            raise ModelError(f"the start of {name} is not a finite number")
    return start


def _check_sizes(declaration: Declaration, numbers: Numbers) -> None:
    """Before any array is made, or a compiled loop is entered that nothing could interrupt."""
    if isinstance(declaration, LearningProblem):
        units = sum(
            math.prod(resolve_shape(vector.shape, numbers)) for vector in declaration.vectors
        )
        if units > limits.MAX_UNITS:
            raise ModelError(
                f"vectors: the layers hold {units:,} vectors, and the limit is {limits.MAX_UNITS:,}"
            )
        for each in declaration.inputs.randoms:
            resolve_shape((*each.shape, each.count), numbers)
        blocks = math.prod(resolve_shape(declaration.inputs.block_shape, numbers))
        if blocks > 1 and blocks * units**2 > limits.MAX_ENTRIES:
            raise ModelError(
                f"vectors: {units:,} vectors in {blocks} blocks have more than "
                f"{limits.MAX_ENTRIES:,} overlaps"
            )
    for variable in declaration.variables:
        if math.prod(resolve_shape(variable.shape, numbers)) > limits.MAX_ENTRIES:
            raise ModelError(
                f"{variable.name}: an array has at most {limits.MAX_ENTRIES:,} entries"
            )
    for entry, formula, ranges in locate_formulas(declaration):
        copies = math.prod(resolve_shape(ranges.values(), numbers))
        if copies * count_passes(formula, numbers, entry) > limits.MAX_COMPILED_PASSES:
            raise ModelError(f"{entry}: {limits.TOO_MANY_PASSES}")
    for name, formula in declaration.observables.items():
        if count_passes(formula, numbers, f"observables.{name}") > limits.MAX_COMPILED_PASSES:
            raise ModelError(f"observables.{name}: {limits.TOO_MANY_PASSES}")


def check_use(instance: Instance, use: Use) -> None:
    """Compiled code does not check indices, so every array's shape is checked here."""
    declaration = instance.declaration
    if use.name in instance.numbers:
        shape = np.shape(instance.numbers[use.name])
    else:
        parts: tuple[NamedArray, ...] = declaration.variables
        if isinstance(declaration, LearningProblem):
            parts += (*declaration.vectors, *declaration.inputs.randoms)
        shape = instance.shape(next(part for part in parts if part.name == use.name))
    check_extents(use, shape, lambda extent: resolve_shape([extent], instance.numbers)[0])


def _find_undefined_part(expr: sp.Expr, known: Environment, entry: str) -> sp.Expr | None:
    """If ``expr`` is not finite, the term or factor that is to blame."""
    if np.isfinite(evaluate(expr, known, entry)).all():
        return None
    inner = expr.args if expr.is_Add or expr.is_Mul else ()
    found = (_find_undefined_part(each, known, entry) for each in inner)
    return next((part for part in found if part is not None), expr)


def _check_defined(instance: Instance, problem: LearningProblem) -> None:
    parts = find_guarded_parts(problem)
    known = {**instance.numbers, **instance.start(), "t": 0.0} if parts else {}
    for entry, whole, ranges in parts:
        shape = resolve_shape(ranges.values(), instance.numbers)
        if math.prod(shape) > limits.MAX_ENTRIES:
            continue
        indices = dict(zip(ranges, np.indices(shape, sparse=True), strict=True))
        if (part := _find_undefined_part(whole, known | indices, entry)) is not None:
            names = sorted(str(s) for s in part.atoms(sp.Symbol) if not s.is_integer)
            values = (n if np.ndim(known[n]) else f"{n} = {known[n]:g}" for n in names)
            raise ModelError(
                f"{entry}: {quote(spell_formula(part))} is not a finite real number at the start, "
                f"with {', '.join(values) or 'these indices'}"
            )
