"""From a learning problem and its values to the same under the symmetric ansatz."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import ModelError, UnsupportedError
from symdyn.model import limits
from symdyn.model.axes import Axes, axes_of
from symdyn.model.declaration import LearningProblem, Readout, Value, Variable, name_block_index
from symdyn.model.formula import Use
from symdyn.model.inputs import BLOCK
from symdyn.model.symmetric.arrays import ArrayFormulas
from symdyn.model.symmetric.declaration import (
    ClassReadout,
    ClassVariable,
    SymmetricProblem,
    list_named_axes,
)
from symdyn.model.symmetric.entries import list_entries
from symdyn.model.symmetric.formulas import check_formulas, locate_all_formulas
from symdyn.model.symmetric.splitting import IndexSets, Place, Splitter
from symdyn.model.values import Numbers, convert_to_number


def reduce_problem(
    problem: LearningProblem, parameters: Mapping[str, Value]
) -> tuple[SymmetricProblem, Numbers]:
    """The reduced problem, and the single numbers. Whatever breaks the symmetry is refused."""
    arrays = ArrayFormulas(parameters)
    sets = _group_widths(problem, arrays)
    check_formulas(problem, sets)
    entries = tuple(dict(list_entries(problem, arrays, sets)).items())
    names = (name for name in (*parameters, *problem.tables) if name not in arrays.shapes)
    numbers = {name: arrays.numbers[name] for name in names}
    for name in problem.staircase_names:
        numbers[name] = convert_to_number(parameters[name], numbers, name, limits.FormulaBudget())
    return _build_declaration(problem, sets, entries, tuple(numbers)), numbers


@lru_cache(maxsize=64)
def _list_sizes(problem: LearningProblem) -> tuple[list[sp.Expr], dict[sp.Expr, str]]:
    """Those of the layers, and then all others, each with an entry that has it."""
    layers = (*problem.vectors, *problem.scalars, *problem.inputs.randoms)
    widths = list(dict.fromkeys(size for layer in layers for size in layer.shape))
    others = {each.count: f"random.{each.name}" for each in problem.inputs.randoms}
    for entry, formula, _ in locate_all_formulas(problem):
        totals = sp.ordered(formula.atoms(sp.Sum))
        others = {size: entry for total in totals for _, size in axes_of(total)} | others
    others |= {x: use.entry for use in problem.uses for x in use.extents if isinstance(x, sp.Basic)}
    known = [*widths, *map(sp.Symbol, problem.staircase_names)]
    return widths, {size: entry for size, entry in others.items() if size not in known}


def _group_widths(problem: LearningProblem, arrays: ArrayFormulas) -> IndexSets:
    """Layers of equal width are exchanged together. Their set goes by the first one's name."""

    def resolve(size: sp.Expr) -> int:
        if any(str(symbol) in arrays.shapes for symbol in size.free_symbols):
            raise ModelError(f"{size}: a width is one whole number, not an array")
        try:
            return arrays.resolve((size,))[0]
        except ValueError as error:
            raise ModelError(f"{size}: {error}") from None

    sizes, others = _list_sizes(problem)
    values = {size: resolve(size) for size in (*sizes, *others)}
    for size, entry in others.items():
        if values[size] > limits.MAX_WRITTEN_OUT:
            raise UnsupportedError(
                f"{entry}: range({size}) is the width of no layer, so reduction.symmetric writes "
                f"out its terms, and takes at most {limits.MAX_WRITTEN_OUT}"
            )
    names: dict[int, sp.Expr] = {}
    for size in sorted(sizes, key=lambda size: not size.is_Symbol):
        names.setdefault(values[size], size)
    widths = {size: names[values[size]] for size in sizes if values[size] > 1}
    counts = ((size, n) for size, n in values.items() if not (size in widths or size.is_Integer))
    return IndexSets(tuple(widths.items()), tuple(counts))


def _is_square(sets: IndexSets, axes: Axes) -> bool:
    widths = [width for axis in axes if (width := sets.find_width(axis)) is not None]
    return len(widths) == 2 and widths[0] == widths[1]


def _name_class(problem: LearningProblem, variable: str, name: str, is_other: bool) -> str:
    """``name`` is the variable's, or begins with it."""
    if not is_other:
        return name
    return problem.other_names.get(variable, f"{variable}_other") + name.removeprefix(variable)


def _list_class_variables(
    problem: LearningProblem, splitter: Splitter, array: Variable
) -> Iterator[ClassVariable]:
    axes, whole = list_named_axes(array.shape, bool(array.whole)), array.whole or array.name
    start = name_block_index(array.start) if array.whole else array.start
    for labels in splitter.list_cases(axes):
        place, name = splitter.find_place(tuple(labels.values())), whole
        if problem.inputs.blocks and array.whole:
            name = f"{whole}_{problem.inputs.blocks.names[labels[BLOCK]]}"
        is_other = _is_square(splitter.sets, axes) and place[-1] == 1
        yield ClassVariable(
            _name_class(problem, whole, name, is_other),
            (),
            splitter.split(start, labels),
            array.pair,
            source=array.name,
            place=place,
            is_other=is_other,
        )


def _list_readouts(problem: LearningProblem, sets: IndexSets) -> Iterator[ClassReadout]:
    variables = {variable.name: variable for variable in problem.variables}
    for array in problem.readouts or [Readout(name, name, sp.S.One) for name in variables]:
        is_square = _is_square(sets, variables[array.variable].axes)
        for is_other in (False, True)[: 1 + is_square]:
            name = _name_class(problem, array.variable, array.name, is_other)
            yield ClassReadout(name, array, is_square, is_other)


@lru_cache(maxsize=128)
def _build_declaration(
    problem: LearningProblem,
    sets: IndexSets,
    constants: tuple[tuple[tuple[str, Place], sp.Expr], ...],
    numbers: tuple[str, ...],
) -> SymmetricProblem:
    entries = dict(constants)
    splitter = Splitter(sets, lambda name, place: entries[name, place])
    variables = [
        x for array in problem.state for x in _list_class_variables(problem, splitter, array)
    ]
    reported = tuple(_list_readouts(problem, sets))
    names = [each.name for each in reported]
    for each in (each for each in reported if each.is_other):
        if each.name in problem.taken_names or names.count(each.name) > 1:
            raise ModelError(
                f"reduction.others: {each.name!r} is already used, so the entries of "
                f"{each.array.variable} with unequal indices need another name"
            )
    read = sp.Tuple(*entries.values())
    used = (x for x in numbers if problem.layout.ranks.get(x) == 0 or read.has(sp.Symbol(x)))
    uses = tuple(Use("reduction.symmetric", name, ()) for name in used)
    uses += tuple(use for use in problem.uses if use.name in problem.staircase_names)
    entries |= {(each.source, each.place): each.symbol for each in variables}
    return SymmetricProblem(
        source=problem.source,
        name=problem.name,
        description=problem.description,
        small=problem.small,
        parameters={name: x for name, x in problem.parameters.items() if name in numbers},
        functions=problem.functions,
        tables={},
        uses=uses,
        symbols=problem.symbols,
        variables=tuple(variables),
        observables=problem.observables,
        staircases=problem.staircases,
        problem=problem,
        sets=sets,
        entries=entries,
        reported=reported,
    )
