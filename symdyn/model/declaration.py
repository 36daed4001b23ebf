"""A declared problem, as an immutable value.

Every name is a plain SymPy symbol. A vector's symbol stands for its field; whatever has a width
is an `Indexed`. See `symdyn.model.axes` for their indices.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from symdyn.model.axes import NamedArray, find_atoms_named, indices_of, move_to_indices, name_of
from symdyn.model.formula import Use
from symdyn.model.inputs import Cluster, InputLaw
from symdyn.model.step import Gradient, Layer, Step

TIME = sp.Symbol("t")
NOISE = sp.Symbol("xi")
LABEL = sp.Symbol("y")

Value: TypeAlias = sp.Expr | np.ndarray


@dataclass(frozen=True)
class Variable(NamedArray):
    """One named part of the state. For an overlap, ``pair`` names its two vectors."""

    name: str
    shape: tuple[sp.Expr, ...]
    start: sp.Expr
    pair: tuple[str, str] | None = None

    @property
    def symmetric(self) -> bool:
        return len(self.shape) == 2 and self.pair is not None and self.pair[0] == self.pair[1]


@dataclass(frozen=True)
class Table:
    """An array that formulas index, made from ``value`` and stretched to ``shape``.

    A single number fills it, or only its diagonal if ``diagonal`` is set.
    """

    entry: str
    value: Value
    shape: tuple[sp.Expr, ...]
    diagonal: bool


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

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.source)

    @cached_property
    def layout(self) -> ParameterLayout:
        return lay_out_parameters(self.parameters, self.uses, self.tables)

    @property
    def taken_names(self) -> set[str]:
        """The names that nothing derived may have."""
        return {*self.parameters, *self.tables, *self.outputs, *(v.name for v in self.variables)}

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

    @cached_property
    def _pairs(self) -> dict[tuple[str, str], Variable]:
        return {variable.pair: variable for variable in self.variables if variable.pair}

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset({vector.name for vector in self.vectors} | {str(NOISE)})

    def fields(self, expr: sp.Expr) -> set[sp.Expr]:
        """The random atoms of ``expr``: fields and the noise."""
        return find_atoms_named(expr, self.field_names)

    def overlap(self, left: sp.Expr, right: sp.Expr, *, start: bool = False) -> sp.Expr:
        """The overlap of two units: part of the state (or its ``start``), or a constant."""
        pair = name_of(left), name_of(right)
        indices = (*indices_of(left), *indices_of(right))
        if pair not in self._pairs and pair not in self.fixed_overlaps:
            return self.overlap(right, left, start=start)
        if pair[0] == pair[1]:
            indices = tuple(sorted(indices, key=sp.default_sort_key))
        if pair in self.fixed_overlaps:
            return move_to_indices(self.fixed_overlaps[pair], *indices)
        variable = self._pairs[pair]
        return move_to_indices(variable.start if start else variable.symbol, *indices)

    @property
    def taken_names(self) -> set[str]:
        return super().taken_names | self.field_names

    def is_random(self, expr: sp.Expr) -> bool:
        """Whether ``expr`` differs from one input to the next."""
        return bool(expr.has(LABEL, Gradient) or self.fields(expr))

    def formulas(self) -> Iterator[sp.Expr]:
        yield from self.inputs.formulas()
        yield from self.step.formulas()
        yield self.loss or sp.S.Zero

    def by_cluster(self, observable: str) -> dict[str, Cluster]:
        """The names under which an observable is also reported for each cluster."""
        formula = self.observables[observable]
        if len(self.inputs.clusters) == 1 or not self.is_random(formula):
            return {}
        return {f"{observable}_{cluster.name}": cluster for cluster in self.inputs.clusters}

    @property
    def outputs(self) -> list[str]:
        return [each for name in self.observables for each in (name, *self.by_cluster(name))]
