"""From the tables of a model file to a `LearningProblem`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy as sp

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import input_tables, limits, schema
from symdyn.model.builder import Builder, split_bracket
from symdyn.model.declaration import (
    LABEL,
    NOISE,
    BlockOverlap,
    Declaration,
    LearningProblem,
    NamedConstant,
    Variable,
    put_block_first,
)
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.inputs import Cluster, InputLaw
from symdyn.model.overlap_tables import OverlapTables, Pair
from symdyn.model.randomness import RandomVariable
from symdyn.model.step import Layer, Step
from symdyn.model.training_tables import TrainingTables


class LearningBuilder(Builder):
    reserved = ("t", "y", "yhat", "xi")

    def __init__(
        self,
        data: dict[str, Any],
        file: schema.LearningFile,
        moving: Sequence[str],
        named: Sequence[str],
    ) -> None:
        super().__init__(data, file, moving, named)
        self.file = file

    def build(self) -> Declaration:
        file = self.file
        trained, fixed, scalars = self.read_layers()
        blocks = input_tables.read_blocks(self, file)
        randoms = tuple(input_tables.read_random_variable(self, *x) for x in file.random.items())
        overlaps = OverlapTables(self, file, trained + fixed, blocks)
        variables = [*overlaps.variables, *map(self.read_scalar, scalars)]

        drawn = self.with_randoms(self.with_state(self.timed, fixed), randoms)
        clusters = [
            input_tables.read_cluster(self, name, given, drawn, fixed, blocks)
            for name, given in file.clusters.items()
        ]
        input_tables.check_spectrum_is_used(blocks, clusters)
        by_block = [*overlaps.parts.values(), *(cluster.variance for cluster in clusters)]
        inputs = InputLaw(tuple(clusters), input_tables.note_cuts(blocks, by_block), randoms)
        scope = self.with_state(self.with_state(drawn, variables), trained + scalars)
        output = None
        if file.student.output is not None:
            output = parse_formula(file.student.output, scope, "student.output")
            scope = scope.plus({"yhat": output})
        labels = list(dict.fromkeys(cluster.label for cluster in clusters))
        if extent := input_tables.find_class_extent(labels, randoms):
            scope = replace(scope, classes={**scope.classes, "y": extent})
        training = TrainingTables(self, file, trained + fixed, scalars, variables)
        loss, step, observables = self.substitute_label(LABEL, scope, training)
        for label in labels:
            if not (label.is_number and abs(label) <= 1):  # the limits hold with y written out too
                self.substitute_label(label, scope, training)

        weight, parts = self.read_particle_weight(trained[0]), overlaps.name_parts(clusters)
        moments = [training.moments[x.name] for x in trained if x.name in training.moments]
        problem = LearningProblem(
            **self.collect_common_fields([*variables, *training.moments.values()], observables),
            vectors=(*trained, *fixed),
            scalars=tuple(scalars),
            fixed_overlaps=overlaps.constants,
            inputs=inputs,
            output=output,
            loss=loss,
            step=step,
            constants=self.read_constants(clusters, drawn),
            mean_field=file.reduction.mean_field,
            particle_weight=weight,
            block_overlaps=parts,
            block_variables=self.split_variables([*overlaps.variables, *moments], inputs, parts),
            is_symmetric=self.read_symmetric([*trained, *fixed, *scalars], inputs),
            other_names=self.read_other_names(overlaps.variables),
        )
        if any(formula.has(LABEL) for formula in (*problem.formulas(), *observables.values())):
            for name, cluster in file.clusters.items():
                if cluster.label is None:
                    raise ModelError(f"clusters.{name}.label: this entry is missing, and y is used")
        return self.check_declaration(problem)

    def read_layers(self) -> tuple[list[Layer], list[Layer], list[Layer]]:
        """The trained vectors, the fixed ones and the scalars."""
        vectors = self.file.vectors
        if not 1 <= len(vectors.trained) <= limits.MAX_VECTORS - len(vectors.fixed):
            raise ModelError(
                f"vectors: train at least one, and declare at most {limits.MAX_VECTORS}"
            )
        trained = [self.vector(text, "vectors.trained", trained=True) for text in vectors.trained]
        fixed = [self.vector(text, "vectors.fixed", trained=False) for text in vectors.fixed]
        scalars = []
        for name, scalar in self.file.scalars.items():
            self.claim(name, "scalars")
            scalars.append(Layer(name, self.shape(scalar.size, f"scalars.{name}.size"), True))
        return trained, fixed, scalars

    def vector(self, text: str, where: str, trained: bool) -> Layer:
        name, size = split_bracket(text, where)
        self.claim(name, where)
        return Layer(name, self.shape(size, where), trained)

    def read_scalar(self, layer: Layer) -> Variable:
        name, given = layer.name, self.file.scalars[layer.name].start
        start = self.read_entry(given, layer.shape, f"scalars.{name}.start", f"{name}_start")
        return Variable(name, layer.shape, start)

    def with_randoms(self, scope: Scope, randoms: tuple[RandomVariable, ...]) -> Scope:
        extents = {x.name: input_tables.find_class_extent([x.symbol], randoms) for x in randoms}
        classes = {name: extent for name, extent in extents.items() if extent}
        return replace(self.with_state(scope, randoms), classes=classes).plus({"xi": NOISE})

    def substitute_label(
        self, label: sp.Expr, scope: Scope, training: TrainingTables
    ) -> tuple[sp.Expr | None, Step, dict[str, sp.Expr]]:
        """The loss, the step and the observables, with ``label`` for y."""
        file, scope = self.file, scope.plus({"y": label})
        text = file.student.loss
        loss = None if text is None else parse_formula(text, scope, "student.loss")
        step = training.read_step(scope, loss)
        observables = {} if loss is None else {"loss": loss}
        observables |= {
            n: parse_formula(f, scope, f"observables.{n}") for n, f in file.observables.items()
        }
        return loss, step, observables

    def read_particle_weight(self, layer: Layer) -> sp.Expr | None:
        reduction = self.file.reduction
        if reduction.mass is None:
            return None
        if not (reduction.mean_field and layer.shape):
            raise ModelError("reduction.mass: it needs mean_field = true and a width")
        return self.read_entry(reduction.mass, layer.shape, "reduction.mass", "mass")

    def read_symmetric(self, layers: list[Layer], inputs: InputLaw) -> bool:
        reduction = self.file.reduction
        if not reduction.symmetric:
            return False
        if reduction.mean_field:
            raise ModelError("reduction.symmetric: choose either this or mean_field")
        if not any(layer.shape for layer in layers):
            raise ModelError(
                "reduction.symmetric: nothing has a width, so no units can be exchanged"
            )
        if inputs.spectrum:
            raise ModelError(
                f"spectrum.{inputs.spectrum.name}: a spectrum has overlaps at each of its nodes, "
                "and reduction.symmetric needs a fixed number of them; use [blocks]"
            )
        return True

    def read_other_names(self, overlaps: list[Variable]) -> dict[str, str]:
        """Without the reduction they mean nothing, so that a file can turn it off."""
        reduction = self.file.reduction
        matrices = [variable.name for variable in overlaps if len(variable.shape) == 2]
        for name, other in reduction.others.items():
            if name not in matrices:
                hint = suggest_name(name, matrices)
                raise ModelError(f"reduction.others.{name}: it is no overlap of two layers{hint}")
            self.claim(other, f"reduction.others.{name}")
        return reduction.others

    def split_variables(
        self, variables: list[Variable], inputs: InputLaw, parts: dict[Pair, BlockOverlap]
    ) -> dict[str, Variable]:
        """The blocks' parts of those variables that are sums over the coordinates."""
        split = {}
        for whole in variables if inputs.blocks else ():
            if whole.pair:
                name, start, _ = parts[whole.pair]
            else:
                name, start = self.fresh(f"{whole.name}_block"), inputs.share * whole.start
            shape = (*inputs.block_shape, *whole.shape)
            split[whole.name] = Variable(
                name, shape, put_block_first(start), whole.pair, whole.name
            )
        return split

    def read_constants(self, clusters: list[Cluster], drawn: Scope) -> dict[str, NamedConstant]:
        """A parameter, a function or a variable wins over an inherited constant of its name."""
        by_name, constants = {cluster.name: cluster for cluster in clusters}, {}
        scope = replace(drawn, uses=[]).plus({"y": LABEL})
        for name, given in self.file.constants.items():
            where = f"constants.{name}"
            if name in self.taken or name in self.file.observables:
                continue
            self.claim(name, "constants")
            for key, known in (("cluster", by_name), ("sets", self.parameters)):
                if (value := getattr(given, key)) not in known:
                    hint = suggest_name(value, known)
                    raise ModelError(f"{where}.{key}: unknown name {quote(value)}{hint}")
            formula = parse_formula(given.mean, scope, f"{where}.mean")
            constants[name] = NamedConstant(formula, by_name[given.cluster], given.sets)
        return constants
