"""A declared problem, as an immutable value.

Every name is a plain SymPy symbol. A vector's symbol stands for its field; whatever has a width
is an `Indexed`. See `symdyn.model.axes` for their indices.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model.axes import (
    I,
    J,
    NamedArray,
    find_atoms_named,
    indices_of,
    list_indices,
    make_entry,
    move_to_indices,
    name_of,
)
from symdyn.model.formula import Use
from symdyn.model.inputs import BLOCK, Blocks, Cluster, InputLaw
from symdyn.model.staircase import Staircases
from symdyn.model.step import Gradient, Layer, Step

TIME = sp.Symbol("t")
NOISE = sp.Symbol("xi")
LABEL = sp.Symbol("y")

Value: TypeAlias = sp.Expr | np.ndarray


@dataclass(frozen=True)
class Variable(NamedArray):
    """One named part of the state. For an overlap, ``pair`` names its two vectors.

    If it is a block's part of a ``whole``, its first axis runs over the blocks.
    """

    name: str
    shape: tuple[sp.Expr, ...]
    start: sp.Expr
    pair: tuple[str, str] | None = None
    whole: str | None = None

    @property
    def symmetric(self) -> bool:
        is_matrix = len(self.shape) == (3 if self.whole else 2)
        return is_matrix and self.pair is not None and self.pair[0] == self.pair[1]

    @property
    def holds_lengths(self) -> bool:
        """Whether it is a vector's squared length, or has those of a layer on its diagonal."""
        return self.pair is not None and self.pair[0] == self.pair[1]


class BlockOverlap(NamedTuple):
    """The ``name`` of the blocks' parts of an overlap, and their constant or first ``value``.

    ``covariances`` names, for each cluster, the covariance of the two fields.
    """

    name: str
    value: sp.Expr
    covariances: tuple[str, ...]


class Readout(NamedTuple):
    """What a result reports as ``name``: the blocks' parts of a variable, summed with a weight."""

    name: str
    variable: str
    weight: sp.Expr


def put_block_first(formula: sp.Expr) -> sp.Expr:
    """A formula in `BLOCK` and the units' indices, in the standard indices of its array."""
    return formula.xreplace(dict(zip((BLOCK, I, J), list_indices(3), strict=True)))


def name_block_index(formula: sp.Expr) -> sp.Expr:
    """The reverse of `put_block_first`, which is easier to read."""
    return formula.xreplace(dict(zip(list_indices(3), (BLOCK, I, J), strict=True)))


@dataclass(frozen=True)
class Table:
    """An array that formulas index, made from ``value`` and stretched to ``shape``.

    A single number fills it, or only its diagonal if ``diagonal`` is set.
    """

    entry: str
    value: Value
    shape: tuple[sp.Expr, ...]
    diagonal: bool

    def report_shape(self, given: tuple[int, ...], wanted: tuple[int, ...]) -> ModelError:
        named = self.value if isinstance(self.value, sp.Symbol) else "the value"
        return ModelError(
            f"{self.entry}: {named} has shape {given}, but must have shape {wanted}, "
            f"which is ({', '.join(map(str, self.shape))})"
        )


@dataclass(frozen=True)
class NamedConstant:
    """The mean of ``formula`` in one cluster. Setting it solves for the parameter ``sets``."""

    formula: sp.Expr
    cluster: Cluster
    sets: str


@dataclass(frozen=True)
class ParameterLayout:
    """The flat vector ``p`` in which compiled code receives the parameters.

    ``ranks`` has the number of axes of each, in order: the numbers, then the arrays. ``shapes``
    has the sizes of those arrays whose every size is a number or a parameter.
    """

    ranks: Mapping[str, int]
    shapes: Mapping[str, tuple[sp.Expr, ...]]


_add_up = lru_cache(maxsize=4096)(Blocks.add_up)


def _is_brief(formula: sp.Expr) -> bool:
    return not formula.has(sp.Add, sp.Sum)


def compute_fingerprint(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def lay_out_parameters(
    names: Iterable[str], uses: Iterable[Use], tables: Mapping[str, Table]
) -> ParameterLayout:
    """The layout of the tables, and of those of ``names`` that formulas read."""
    used = {use.name: use.extents for use in uses}
    extents = {name: used[name] for name in names if name in used}
    extents |= {name: table.shape for name, table in tables.items()}
    ranks = sorted(((name, len(sizes)) for name, sizes in extents.items()), key=lambda x: x[1] > 0)
    shapes = {
        name: tuple(sizes)
        for name, sizes in extents.items()
        if sizes and all(isinstance(size, sp.Symbol | sp.Integer) for size in sizes)
    }
    return ParameterLayout(dict(ranks), shapes)


@dataclass(frozen=True, eq=False)
class Declaration:
    """What both kinds of model have."""

    source: Mapping[str, Any]
    name: str
    description: str
    small: str | None
    parameters: Mapping[str, Value]
    functions: Mapping[str, sp.Expr]
    tables: Mapping[str, Table]
    uses: tuple[Use, ...]
    symbols: Mapping[str, str]
    variables: tuple[Variable, ...]
    observables: Mapping[str, sp.Expr]
    staircases: Staircases | None

    @cached_property
    def fingerprint(self) -> str:
        moving = list(self.staircases.values) if self.staircases else None
        return compute_fingerprint([self.source, moving] if moving else self.source)

    @cached_property
    def layout(self) -> ParameterLayout:
        return lay_out_parameters(self.parameters, self.uses, self.tables)

    @property
    def staircase_names(self) -> list[str]:
        """Those of the parameters that hold the staircases' pieces, and that no user has named."""
        return self.staircases.names if self.staircases else []

    @property
    def learning(self) -> "LearningProblem | None":
        """The learning problem that this is, or is a reduction of."""
        return None

    @property
    def state(self) -> tuple[Variable, ...]:
        """The unknowns of the equations: the variables, or with blocks their parts."""
        return self.variables

    @property
    def readouts(self) -> tuple[Readout, ...]:
        """What a result reports of the state, if that is not the state itself."""
        return ()

    @property
    def taken_names(self) -> set[str]:
        """The names that nothing derived may have."""
        names = {x.name for x in (*self.variables, *self.state)} | {x.name for x in self.readouts}
        return {*self.layout.ranks, *self.parameters, *self.outputs, *names}

    def formulas(self) -> Iterator[sp.Expr]:
        """Every formula that shapes the dynamics."""
        raise NotImplementedError

    @property
    def outputs(self) -> list[str]:
        """The names of the observables in a result."""
        return list(self.observables)


@dataclass(frozen=True, eq=False)
class PlainSystem(Declaration):
    """Equations given directly. ``rates`` are the time derivatives of ``variables``."""

    rates: Mapping[str, sp.Expr]

    def formulas(self) -> Iterator[sp.Expr]:
        yield from self.rates.values()


@dataclass(frozen=True, eq=False)
class LearningProblem(Declaration):
    """Data, a student and a way to train it.

    In ``loss``, the step and the observables the output is written out, and `LABEL` stands for
    the cluster's label.
    """

    vectors: tuple[Layer, ...]
    scalars: tuple[Layer, ...]
    fixed_overlaps: Mapping[tuple[str, str], sp.Expr]
    inputs: InputLaw
    output: sp.Expr | None
    loss: sp.Expr | None
    step: Step
    constants: Mapping[str, NamedConstant]
    mean_field: bool = False
    particle_weight: sp.Expr | None = None
    """In mean field, the share of all units that unit `I` stands for. None means equal shares."""
    block_overlaps: Mapping[tuple[str, str], BlockOverlap] = field(default_factory=dict)
    block_variables: Mapping[str, Variable] = field(default_factory=dict)
    """By the name of their whole. Both are empty without blocks."""
    is_symmetric: bool = False
    """Whether its instances are those of a `SymmetricProblem`."""
    other_names: Mapping[str, str] = field(default_factory=dict)
    """What that calls an overlap's entries with unequal indices, unless it is the usual."""

    @property
    def learning(self) -> "LearningProblem":
        return self

    @cached_property
    def layout(self) -> ParameterLayout:
        layout = lay_out_parameters(self.parameters, self.uses, self.tables)
        if not (spectrum := self.inputs.spectrum):
            return layout
        nodes = {spectrum.name: 1, spectrum.share_name: 1}
        return ParameterLayout({spectrum.count_name: 0, **layout.ranks, **nodes}, layout.shapes)

    @cached_property
    def state(self) -> tuple[Variable, ...]:
        return tuple(self.block_variables.get(each.name, each) for each in self.variables)

    @cached_property
    def readouts(self) -> tuple[Readout, ...]:
        """Each variable whole, then each named block's part, then the fields' covariances."""
        if not (blocks := self.inputs.blocks):
            return ()
        wholes = [Readout(v.name, v.name, sp.S.One) for v in self.variables]
        parts = [
            Readout(f"{name}_{block}", name, sp.KroneckerDelta(BLOCK, position))
            for name in self.block_variables
            for position, block in enumerate(blocks.names)
        ]
        covariances = (
            Readout(name, variable.name, cluster.variance)
            for pair, variable in self._pairs.items()
            for name, cluster in zip(
                self.block_overlaps[pair].covariances, self.inputs.clusters, strict=True
            )
        )
        return (*wholes, *parts, *dict.fromkeys(covariances))

    @cached_property
    def _pairs(self) -> dict[tuple[str, str], Variable]:
        return {variable.pair: variable for variable in self.variables if variable.pair}

    @cached_property
    def field_names(self) -> frozenset[str]:
        """The names of all that is drawn with an input."""
        return frozenset({each.name for each in (*self.vectors, NOISE, *self.inputs.randoms)})

    def fields(self, expr: sp.Expr) -> set[sp.Expr]:
        """The random atoms of ``expr``: fields, the noise and named random variables."""
        return find_atoms_named(expr, self.field_names)

    def overlap(self, left: sp.Expr, right: sp.Expr, *, start: bool = False) -> sp.Expr:
        """The overlap of two units: part of the state (or its ``start``), or a constant."""
        pair, indices = self._order_units(left, right)
        if pair in self.fixed_overlaps:
            return move_to_indices(self.fixed_overlaps[pair], *indices)
        variable = self._pairs[pair]
        return move_to_indices(variable.start if start else variable.symbol, *indices)

    def _order_units(
        self, left: sp.Expr, right: sp.Expr
    ) -> tuple[tuple[str, str], tuple[sp.Expr, ...]]:
        """The pair as it was declared, and the indices in it."""
        pair = name_of(left), name_of(right)
        if pair not in self._pairs and pair not in self.fixed_overlaps:
            return self._order_units(right, left)
        indices = (*indices_of(left), *indices_of(right))
        if pair[0] == pair[1]:
            indices = tuple(sorted(indices, key=sp.default_sort_key))
        return pair, indices

    def block_overlap(self, left: sp.Expr, right: sp.Expr, *, start: bool = False) -> sp.Expr:
        """The part of an overlap in the block `BLOCK`. A long constant one goes by its name."""
        if not self.inputs.blocks:
            return self.overlap(left, right, start=start)
        pair, indices = self._order_units(left, right)
        name, value, _ = self.block_overlaps[pair]
        if start or (pair in self.fixed_overlaps and _is_brief(value)):
            return move_to_indices(value, *indices)
        return make_entry(name, BLOCK, *indices)

    def field_covariance(self, cluster: Cluster, left: sp.Expr, right: sp.Expr) -> sp.Expr:
        """Of two units' fields, if there are blocks. Unless it is brief, it goes by its name."""
        assert self.inputs.blocks
        pair, indices = self._order_units(left, right)
        _, value, names = self.block_overlaps[pair]
        if pair in self.fixed_overlaps and _is_brief(
            total := _add_up(self.inputs.blocks, cluster.variance * value)
        ):
            return move_to_indices(total, *indices)
        return make_entry(names[self.inputs.clusters.index(cluster)], *indices)

    @cached_property
    def reads_state(self) -> bool:
        """Whether a step reads an overlap, or a rate or a decay reads a scalar."""
        overlaps = [variable.name for variable in self.variables if variable.pair]
        settings = [x for update in self.step.updates for x in (update.rate, update.decay)]
        return bool(
            find_atoms_named(sp.Tuple(*self.formulas()), overlaps)
            or find_atoms_named(sp.Tuple(*settings), [layer.name for layer in self.scalars])
        )

    @cached_property
    def has_random_mean(self) -> bool:
        """Whether the noise or a random variable stands in the mean of a cluster."""
        drawn = self.field_names - {vector.name for vector in self.vectors}
        return any(find_atoms_named(cluster.mean, drawn) for cluster in self.inputs.clusters)

    @property
    def is_plain(self) -> bool:
        """Whether it is plain SGD, or a rule in the fields, on isotropic clusters."""
        is_structured = self.inputs.blocks or self.inputs.randoms or self.has_random_mean
        return self.step.is_plain and not (is_structured or self.reads_state)

    @property
    def taken_names(self) -> set[str]:
        named = (x for part in self.block_overlaps.values() for x in (part.name, *part.covariances))
        return super().taken_names | self.field_names | set(named)

    def is_random(self, expr: sp.Expr) -> bool:
        """Whether ``expr`` differs from one input to the next."""
        return bool(expr.has(LABEL, Gradient) or self.fields(expr))

    def formulas(self) -> Iterator[sp.Expr]:
        yield from self.inputs.formulas()
        yield from self.step.formulas()
        yield self.loss or sp.S.Zero
        if self.step.optimizer == "adam":
            yield self.step.moment_rate * TIME  # which its correction of the bias reads

    def by_cluster(self, observable: str) -> dict[str, Cluster]:
        """The names under which an observable is also reported for each cluster."""
        formula = self.observables[observable]
        if len(self.inputs.clusters) == 1 or not self.is_random(formula):
            return {}
        return {f"{observable}_{cluster.name}": cluster for cluster in self.inputs.clusters}

    @property
    def outputs(self) -> list[str]:
        return [each for name in self.observables for each in (name, *self.by_cluster(name))]
