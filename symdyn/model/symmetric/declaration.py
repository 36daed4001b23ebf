"""A learning problem under the symmetric ansatz, in which every unknown is one number."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sympy as sp

from symdyn.model.axes import Axes, Axis, I, J, NamedArray, make_axes
from symdyn.model.declaration import (
    Declaration,
    LearningProblem,
    ParameterLayout,
    Readout,
    Variable,
    compute_fingerprint,
    lay_out_parameters,
)
from symdyn.model.inputs import BLOCK
from symdyn.model.parts import Ranges, select_used_ranges
from symdyn.model.step import Layer
from symdyn.model.symmetric.splitting import IndexSets, Place, Splitter, keep_real


@dataclass(frozen=True)
class ClassVariable(Variable):
    """The value of the entries of the array ``source`` that are in the class of ``place``.

    If it ``is_other``, their two indices differ.
    """

    source: str = ""
    place: Place = ()
    is_other: bool = False

    @property
    def holds_lengths(self) -> bool:
        return super().holds_lengths and not self.is_other


class ClassReadout(NamedTuple):
    """What a result reports as ``name``: the mean of a class of the entries of ``array``.

    If that ``is_square``, the class is its diagonal, or all the rest if it ``is_other``.
    """

    name: str
    array: Readout
    is_square: bool
    is_other: bool


def list_named_axes(shape: tuple[sp.Expr, ...], is_by_block: bool) -> Axes:
    """The axes of an array, in the indices of `name_block_index`."""
    return (Axis(BLOCK, shape[0]), *make_axes(shape[1:])) if is_by_block else make_axes(shape)


@dataclass(frozen=True, eq=False)
class SymmetricProblem(Declaration):
    """``problem`` at any widths that form these ``sets``, and with these ``entries`` of its arrays.

    Its own ``parameters`` are the single numbers.
    """

    problem: LearningProblem
    sets: IndexSets
    entries: Mapping[tuple[str, Place], sp.Expr]
    """Of the parameters, the tables and the state."""
    reported: tuple[ClassReadout, ...]

    @property
    def learning(self) -> LearningProblem:
        return self.problem

    @cached_property
    def fingerprint(self) -> str:
        structure = self.sets, list(self.parameters), list(self.entries.items())
        return compute_fingerprint([self.source, str(structure)])

    @cached_property
    def layout(self) -> ParameterLayout:
        return lay_out_parameters([use.name for use in self.uses], self.uses, {})

    @property
    def taken_names(self) -> set[str]:
        return super().taken_names | self.problem.taken_names

    @property
    def outputs(self) -> list[str]:
        """With blocks, the whole overlaps and the covariances come first."""
        state = {variable.name for variable in self.variables}
        return [*(x.name for x in self.reported if x.name not in state), *self.problem.outputs]

    def formulas(self) -> Iterator[sp.Expr]:
        """Those of the whole problem, with their indices."""
        return self.problem.formulas()

    @property
    def class_variables(self) -> list[ClassVariable]:
        """The same as ``variables``."""
        return [variable for variable in self.variables if isinstance(variable, ClassVariable)]

    def find_diagonal(self, variable: ClassVariable) -> ClassVariable:
        """The variable that has equal indices where this one may have unequal ones."""
        return self.class_variables[self.variables.index(variable) - variable.is_other]

    def make_splitter(self) -> Splitter:
        return Splitter(self.sets, lambda name, place: self.entries[name, place])

    def list_cases(self, formula: sp.Expr, ranges: Ranges) -> list[sp.Expr]:
        """A formula that holds no field, at each class of the values of its indices."""
        splitter = self.make_splitter()
        axes = tuple(Axis(*each) for each in select_used_ranges(formula, ranges).items())
        return [keep_real(splitter.split(formula, each)) for each in splitter.list_cases(axes)]

    def find_width(self, layer: NamedArray) -> sp.Expr | None:
        """That of a layer's set, or None if it is a single unit."""
        return self.sets.find_width(layer.axes[0]) if layer.shape else None

    def list_overlaps(self, left: Layer, right: Layer, block: int = 0) -> list[sp.Expr]:
        """Of a unit of each: with equal indices, and then with unequal ones if that differs."""
        is_fixed = not (left.trained or right.trained)
        formula = self.problem.block_overlap(left.unit(I), right.unit(J), start=is_fixed)
        splitter, axes = self.make_splitter(), (*left.axes, *(Axis(J, n) for n in right.shape))
        cases = splitter.list_cases(axes, {BLOCK: sp.Integer(block)})
        return [splitter.split(formula, labels) for labels in cases]

    @cached_property
    def overlap_tables(self) -> list[list[list[list[sp.Expr]]]]:
        """`list_overlaps` for each block and each pair of vectors."""
        vectors, blocks = self.problem.vectors, self.problem.inputs.blocks
        return [
            [[self.list_overlaps(left, right, block) for right in vectors] for left in vectors]
            for block in range(len(blocks.names) if blocks else 1)
        ]

    def gram_sectors(self) -> list[tuple[sp.ImmutableMatrix, int]]:
        """Matrices with the eigenvalues of the Gram matrix, and their numbers of trained rows.

        The first is that of each layer's sum over the root of its width. Then comes, for each set,
        that of the differences between two units, over the root of 2. With blocks, each has these
        in turn. Trained vectors come first.
        """
        vectors, sectors = self.problem.vectors, []
        widths = [self.find_width(vector) or sp.S.One for vector in vectors]

        def add_units(overlaps: list[sp.Expr], left: sp.Expr, right: sp.Expr) -> sp.Expr:
            if len(overlaps) == 2:
                return overlaps[0] + (left - 1) * overlaps[1]
            return sp.sqrt(left) * sp.sqrt(right) * overlaps[0]

        for table in self.overlap_tables:
            sums = [
                [add_units(table[a][b], left, right) for b, right in enumerate(widths)]
                for a, left in enumerate(widths)
            ]
            sectors.append((sp.ImmutableMatrix(sums), sum(vector.trained for vector in vectors)))
            for width in dict.fromkeys(width for width in widths if width != 1):
                own = [k for k, each in enumerate(widths) if each == width]
                gaps = [[table[a][b][0] - table[a][b][1] for b in own] for a in own]
                sectors.append((sp.ImmutableMatrix(gaps), sum(vectors[k].trained for k in own)))
        return sectors
