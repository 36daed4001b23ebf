"""From the tables of a model file to a `LearningProblem`."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sympy as sp

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import limits, schema
from symdyn.model.axes import I, J, find_atoms_named, is_linear, name_of
from symdyn.model.builder import Builder, split_bracket
from symdyn.model.declaration import (
    LABEL,
    NOISE,
    Declaration,
    LearningProblem,
    NamedConstant,
    Variable,
)
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.inputs import Cluster, InputLaw
from symdyn.model.step import Layer, Step, Update, make_sgd_update


class LearningBuilder(Builder):
    reserved = ("t", "y", "yhat", "xi")

    def __init__(self, data: dict[str, Any], file: schema.LearningFile) -> None:
        super().__init__(data, file)
        self.file = file

    def build(self) -> Declaration:
        file = self.file
        if not 1 <= len(file.vectors.trained) <= limits.MAX_VECTORS - len(file.vectors.fixed):
            raise ModelError(
                f"vectors: train at least one, and declare at most {limits.MAX_VECTORS}"
            )
        trained = [
            self.vector(text, "vectors.trained", trained=True) for text in file.vectors.trained
        ]
        fixed = [self.vector(text, "vectors.fixed", trained=False) for text in file.vectors.fixed]
        scalars = []
        for name, scalar in file.scalars.items():
            self.claim(name, "scalars")
            scalars.append(Layer(name, self.shape(scalar.size, f"scalars.{name}.size"), True))
        variables, constants = self.overlaps(trained, fixed)
        for layer in scalars:
            name = layer.name
            where = f"scalars.{name}.start"
            start = self.read_entry(file.scalars[name].start, layer.shape, where, f"{name}_start")
            variables.append(Variable(name, layer.shape, start))

        geometry = self.with_state(self.timed, fixed)
        clusters = [self.cluster(name, geometry, fixed) for name in file.clusters]
        scope = self.with_state(self.with_state(geometry, variables), trained + scalars)
        scope = scope.plus({"xi": NOISE})
        output = None
        if file.student.output is not None:
            output = parse_formula(file.student.output, scope, "student.output")
            scope = scope.plus({"yhat": output})
        self.check_training(trained, scalars)
        loss, step, observables = self.substitute_label(LABEL, scope, trained + scalars)
        for label in dict.fromkeys(cluster.label for cluster in clusters):
            if not (label.is_number and abs(label) <= 1):  # the limits hold with y written out too
                self.substitute_label(label, scope, trained + scalars)

        weight = None
        if file.reduction.mass is not None:
            if not (file.reduction.mean_field and trained[0].shape):
                raise ModelError("reduction.mass: it needs mean_field = true and a width")
            where, shape = "reduction.mass", trained[0].shape
            weight = self.read_entry(file.reduction.mass, shape, where, "mass")
        problem = LearningProblem(
            **self.collect_common_fields(variables, observables),
            vectors=(*trained, *fixed),
            scalars=tuple(scalars),
            fixed_overlaps=constants,
            inputs=InputLaw(tuple(clusters)),
            output=output,
            loss=loss,
            step=step,
            constants=self.read_constants(clusters, geometry),
            mean_field=file.reduction.mean_field,
            particle_weight=weight,
        )
        if any(formula.has(LABEL) for formula in (*problem.formulas(), *observables.values())):
            for name, cluster in file.clusters.items():
                if cluster.label is None:
                    raise ModelError(f"clusters.{name}.label: this entry is missing, and y is used")
        overlaps = [variable.name for variable in variables if variable.pair]
        if read := find_atoms_named(sp.Tuple(*problem.formulas(), output or 0), overlaps):
            raise ModelError(
                f"the overlap {min(map(name_of, read))} stands in the student or in an update, "
                "which see only fields, scalars and parameters; "
                "overlaps may be used in [observables]"
            )
        return self.check_declaration(problem)

    def substitute_label(
        self, label: sp.Expr, scope: Scope, layers: list[Layer]
    ) -> tuple[sp.Expr | None, Step, dict[str, sp.Expr]]:
        """The loss, the step and the observables, with ``label`` for y."""
        file, scope = self.file, scope.plus({"y": label})
        text = file.student.loss
        loss = None if text is None else parse_formula(text, scope, "student.loss")
        updates = tuple(self.read_update(layer, scope) for layer in layers)
        observables = {} if loss is None else {"loss": loss}
        observables |= {
            n: parse_formula(f, scope, f"observables.{n}") for n, f in file.observables.items()
        }
        return loss, Step(updates, file.training.gradient_flow), observables

    def vector(self, text: str, where: str, trained: bool) -> Layer:
        name, size = split_bracket(text, where)
        self.claim(name, where)
        return Layer(name, self.shape(size, where), trained)

    def overlaps(
        self, trained: list[Layer], fixed: list[Layer]
    ) -> tuple[list[Variable], dict[tuple[str, str], sp.Expr]]:
        layers = {layer.name: layer for layer in (*trained, *fixed)}
        moving = {layer.name for layer in trained}

        def pair_of(text: str, where: str, seen: Mapping[Any, Any]) -> tuple[str, str]:
            left, _, right = (part.strip() for part in text.partition("."))
            for name in (left, right):
                if name not in layers:
                    hint = suggest_name(name, layers) if name else '; write a pair such as "w.u"'
                    raise ModelError(f"{where}: unknown vector {quote(name)}{hint}")
            if (left, right) in seen or (right, left) in seen:
                raise ModelError(f"{where}: the pair {left}.{right} is given twice")
            return left, right

        given: dict[tuple[str, str], str] = {}
        for key in self.file.overlaps:
            given[pair_of(key, f'overlaps."{key}"', given)] = key
        names: dict[tuple[str, str], str] = {}
        for name, text in self.file.names.items():
            pair = pair_of(text, f"names.{name}", names)
            if not moving & set(pair):
                raise ModelError(f"names.{name}: {text} is constant, so it is no part of the state")
            self.claim(name, "names")
            names[pair] = name

        def value(pair: tuple[str, str]) -> sp.Expr:
            left, right = (layers[name] for name in pair)
            shape = (*left.shape, *right.shape)
            if pair not in given and pair[::-1] in given:
                mirrored = value((pair[1], pair[0]))
                return mirrored.xreplace({I: J, J: I}) if len(shape) == 2 else mirrored
            unit_norm = left.name not in moving or left.name in self.file.training.spherical
            raw = (
                self.file.overlaps[given[pair]]
                if pair in given
                else int(left is right and unit_norm)
            )
            where = f'overlaps."{given.get(pair, ".".join(pair))}"'
            stem = "_".join(pair) + ("_start" if moving & set(pair) else "")
            return self.read_entry(raw, shape, where, stem, diagonal=left is right and bool(shape))

        constants = {}
        for pair in itertools.combinations_with_replacement(layers, 2):
            if not moving & set(pair):
                constants[pair] = value(pair)
            elif pair not in names and pair[::-1] not in names:
                names[pair] = self.fresh("_".join(pair))
        variables = [
            Variable(name, (*layers[pair[0]].shape, *layers[pair[1]].shape), value(pair), pair)
            for pair, name in names.items()
        ]
        return variables, constants

    def cluster(self, name: str, geometry: Scope, fixed: list[Layer]) -> Cluster:
        given, where = self.file.clusters[name], f"clusters.{name}"
        mean = parse_formula(given.mean, geometry, f"{where}.mean")
        if mean != 0 and not is_linear(mean, {layer.name for layer in fixed}):
            raise ModelError(
                f"{where}.mean: {quote(given.mean)} is not a linear combination of fixed vectors"
            )
        return Cluster(
            name,
            weight=parse_formula(given.weight, self.timed, f"{where}.weight"),
            mean=mean,
            variance=parse_formula(given.variance, self.timed, f"{where}.variance"),
            label=parse_formula(given.label or "0", geometry.plus({"xi": NOISE}), f"{where}.label"),
        )

    def read_constants(self, clusters: list[Cluster], geometry: Scope) -> dict[str, NamedConstant]:
        """A parameter, a function or a variable wins over an inherited constant of its name."""
        by_name, constants = {cluster.name: cluster for cluster in clusters}, {}
        scope = replace(geometry, uses=[]).plus({"xi": NOISE, "y": LABEL})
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

    def check_training(self, trained: list[Layer], scalars: list[Layer]) -> None:
        training = self.file.training
        vectors = [layer.name for layer in trained]
        updated = [split_bracket(key, "training.update")[0] for key in training.update]
        for key, given, known in (
            ("spherical", training.spherical, vectors),
            ("learning_rate", training.learning_rate, vectors),
            ("weight_decay", training.weight_decay, vectors),
            ("update", updated, vectors + [layer.name for layer in scalars]),
        ):
            for name in () if isinstance(given, str) else given:
                if name not in known:
                    hint = suggest_name(name, known)
                    raise ModelError(f"training.{key}: {quote(name)} is not trained here{hint}")

    def read_update(self, layer: Layer, scope: Scope) -> Update:
        training, name = self.file.training, layer.name

        def setting(key: str, default: str | None) -> sp.Expr:
            text, where = getattr(training, key), f"training.{key}"
            if name in self.file.scalars and getattr(self.file.scalars[name], key) is not None:
                text, where = getattr(self.file.scalars[name], key), f"scalars.{name}.{key}"
            text = text.get(name, default) if isinstance(text, dict) else text
            if text is None:
                raise ModelError(f"{where}: there is none for {name}")
            return parse_formula(text, self.timed, where)

        update = None
        for key, text in training.update.items():
            if split_bracket(key, "training.update")[0] == name:
                update = self.per_unit(key, text, layer.shape, scope, f"training.update.{key}")
        if update is None and self.file.student.loss is None:
            raise ModelError(f"student.loss: this entry is missing, and {name} has no update rule")
        rate, decay = setting("learning_rate", None), setting("weight_decay", "0")
        return make_sgd_update(layer, rate, decay, update, name in training.spherical)
