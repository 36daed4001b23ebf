"""Reading [overlaps] and [names]: which overlaps are the state, and the values of all."""

import itertools
from collections.abc import Mapping
from typing import Any

import sympy as sp

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import schema
from symdyn.model.axes import I, J
from symdyn.model.builder import Builder
from symdyn.model.declaration import BlockOverlap, Variable
from symdyn.model.formula import parse_formula
from symdyn.model.input_tables import check_block_names, with_eigenvalue
from symdyn.model.inputs import Blocks, Cluster, choose_by_block
from symdyn.model.step import Layer
from symdyn.model.values import read_value

Pair = tuple[str, str]


class OverlapTables:
    """``variables`` and ``constants`` are the whole overlaps; ``parts`` has each one's by block."""

    def __init__(
        self,
        builder: Builder,
        file: schema.LearningFile,
        layers: list[Layer],
        blocks: Blocks | None,
    ) -> None:
        self._builder, self._file, self._blocks = builder, file, blocks
        self._layers = {layer.name: layer for layer in layers}
        self._keys: dict[Pair, str] = {}
        for key, value in file.overlaps.items():
            if isinstance(value, dict) and "." not in key:
                raise ModelError(f'overlaps.{key}: write the pair in quotes, as in "w.u" = 0.5')
            self._keys[self._read_pair(key, f'overlaps."{key}"', self._keys)] = key
        self._names: dict[Pair, str] = {}
        for name, text in file.names.items():
            pair = self._read_pair(text, f"names.{name}", self._names)
            if not self._moves(pair):
                raise ModelError(
                    f"names.{name}: {text} is constant, so it is no part of the state. To name it, "
                    f'declare the parameter {name}, and write "{text}" = "{name}" in [overlaps]'
                )
            builder.claim(name, "names")
            self._names[pair] = name
        self.parts: dict[Pair, sp.Expr] = {}
        self.constants: dict[Pair, sp.Expr] = {}
        for pair in itertools.combinations_with_replacement(self._layers, 2):
            if not self._moves(pair):
                self.constants[pair] = self._read_whole(pair)
            elif pair not in self._names and pair[::-1] not in self._names:
                self._names[pair] = builder.fresh("_".join(pair))
        self.variables = [
            Variable(name, self._find_shape(pair), self._read_whole(pair), pair)
            for pair, name in self._names.items()
        ]

    def _moves(self, pair: Pair) -> bool:
        return any(self._layers[name].trained for name in pair)

    def _find_shape(self, pair: Pair) -> tuple[sp.Expr, ...]:
        return (*self._layers[pair[0]].shape, *self._layers[pair[1]].shape)

    def _read_pair(self, text: str, where: str, seen: Mapping[Pair, str]) -> Pair:
        left, _, right = (part.strip() for part in text.partition("."))
        for name in (left, right):
            if name not in self._layers:
                hint = suggest_name(name, self._layers) if name else '; write a pair such as "w.u"'
                raise ModelError(f"{where}: unknown vector {quote(name)}{hint}")
        if (left, right) in seen or (right, left) in seen:
            raise ModelError(f"{where}: the pair {left}.{right} is given twice")
        return left, right

    def _read_whole(self, pair: Pair) -> sp.Expr:
        self.parts[pair] = part = self._read_part(pair)
        return self._blocks.add_up(part) if self._blocks else part

    def _read_part(self, pair: Pair) -> sp.Expr:
        """One block's part of an overlap, or without blocks all of it."""
        builder, blocks, shape = self._builder, self._blocks, self._find_shape(pair)
        if pair not in self._keys and pair[::-1] in self._keys:
            mirrored = self._read_part((pair[1], pair[0]))
            return mirrored.xreplace({I: J, J: I}) if len(shape) == 2 else mirrored
        is_own = pair[0] == pair[1]
        has_unit_norm = not self._moves(pair) or pair[0] in self._file.training.spherical
        key = self._keys.get(pair, ".".join(pair))
        raw = self._file.overlaps[key] if pair in self._keys else int(is_own and has_unit_norm)
        where, diagonal = f'overlaps."{key}"', is_own and bool(shape)
        stem = "_".join(pair) + ("_start" if self._moves(pair) else "")
        if isinstance(raw, dict):
            names = check_block_names(raw, blocks, where).names
            return choose_by_block(
                [
                    builder.read_entry(
                        raw.get(n, 0), shape, f"{where}.{n}", f"{stem}_{n}", diagonal
                    )
                    for n in names
                ]
            )
        if blocks and self._reads_eigenvalue(raw, where):
            if isinstance(raw, list):
                raise ModelError(f"{where}: a formula in the eigenvalue is one number, no array")
            density = parse_formula(str(raw), with_eigenvalue(builder.constant, blocks), where)
            return blocks.share * density * (sp.KroneckerDelta(I, J) if diagonal else 1)
        whole = builder.read_entry(raw, shape, where, stem, diagonal)
        return blocks.share * whole if blocks else whole

    def _reads_eigenvalue(self, raw: Any, where: str) -> bool:
        if not (self._blocks and (spectrum := self._blocks.spectrum)):
            return False
        value = read_value(raw, [*self._builder.parameters, spectrum.name], where)
        return isinstance(value, sp.Basic) and bool(value.has(sp.Symbol(spectrum.name)))

    def name_parts(self, clusters: list[Cluster]) -> dict[Pair, BlockOverlap]:
        """Clusters with the same variances share the name of a covariance."""
        if not self._blocks:
            return {}
        owners = {cluster.variance: cluster.name for cluster in reversed(clusters)}
        found, fresh = {}, self._builder.fresh
        for pair, value in self.parts.items():
            stem = self._names.get(pair, "_".join(pair))
            names = {
                variance: fresh(f"{stem}_cov_{owner}" if len(owners) > 1 else f"{stem}_cov")
                for variance, owner in owners.items()
            }
            covariances = tuple(names[cluster.variance] for cluster in clusters)
            found[pair] = BlockOverlap(fresh(f"{stem}_block"), value, covariances)
        return found
