"""Reading [training], and the rates of the scalars, into a `Step`."""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.model import schema
from symdyn.model.axes import Axis, I, find_atoms_named, make_entry, name_of
from symdyn.model.builder import Builder, split_bracket
from symdyn.model.declaration import Variable
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.step import ALONG, Along, Gradient, Layer, Step, Update

_ADAPTIVE = ("rmsprop", "adam")
_ADAM_MOMENTUM = "0.9"


class TrainingTables:
    """``variables`` are the declared state. ``moments`` are those that the optimiser adds."""

    def __init__(
        self,
        builder: Builder,
        file: schema.LearningFile,
        vectors: list[Layer],
        scalars: list[Layer],
        variables: list[Variable],
    ) -> None:
        self._builder, self._file, self._training = builder, file, file.training
        self._vectors, self._variables = {layer.name: layer for layer in vectors}, variables
        self._trained = [layer for layer in (*vectors, *scalars) if layer.trained]
        self._state = builder.with_state(builder.timed, variables)
        self._check_names()
        self._check_optimizer()
        self.moments: dict[str, Variable] = {}
        """By the name of their layer."""
        if self._training.optimizer in _ADAPTIVE:
            default = "0" if self._training.optimizer == "adam" else "1"
            start = self._read_option("moment_start", default, builder.constant)
            for layer in filter(self._has_drive, self._trained):
                name = builder.fresh(f"{layer.name}_moment")
                self.moments[layer.name] = Variable(name, layer.shape, start)

    def _check_names(self) -> None:
        training, layers = self._training, [layer.name for layer in self._trained]
        vectors = [name for name in layers if name in self._vectors]
        for key, known in (
            ("spherical", vectors),
            ("learning_rate", vectors),
            ("weight_decay", vectors),
            ("update", layers),
        ):
            given = getattr(training, key)
            for text in () if isinstance(given, str) else given:
                name = text if key == "spherical" else split_bracket(text, f"training.{key}")[0]
                if name not in known:
                    hint = suggest_name(name, known)
                    raise ModelError(f"training.{key}: {quote(name)} is not trained here{hint}")

    def _check_optimizer(self) -> None:
        training = self._training
        for key, users in (
            ("moment_rate", _ADAPTIVE),
            ("epsilon", _ADAPTIVE),
            ("moment_start", ("rmsprop",)),
        ):
            if getattr(training, key) is not None and training.optimizer not in users:
                raise ModelError(f"training.{key}: it is for optimizer = {' or '.join(users)}")

    def _read_option(self, key: str, default: str, scope: Scope) -> sp.Expr:
        text = getattr(self._training, key)
        return parse_formula(default if text is None else text, scope, f"training.{key}")

    def _find_rule(self, layer: Layer) -> tuple[str, str | dict[str, str]] | None:
        """The key of a layer's declared update, and its entry."""
        rules = self._training.update.items()
        own = [x for x in rules if split_bracket(x[0], "training.update")[0] == layer.name]
        return own[-1] if own else None

    def _has_drive(self, layer: Layer) -> bool:
        rule = self._find_rule(layer)
        return not (rule and isinstance(rule[1], dict) and "input" not in rule[1])

    def read_step(self, scope: Scope, loss: sp.Expr | None) -> Step:
        """``scope`` has all that the student may read."""
        training, builder = self._training, self._builder
        if loss is not None:
            scope = replace(scope, trained=frozenset(layer.name for layer in self._trained))
        momentum = _ADAM_MOMENTUM if training.optimizer == "adam" else "0"
        return Step(
            tuple(self._read_update(layer, scope, loss) for layer in self._trained),
            training.gradient_flow,
            batch=self._read_option("batch", "1", builder.constant),
            momentum=self._read_option("momentum", momentum, builder.timed),
            optimizer=training.optimizer,
            moment_rate=self._read_option("moment_rate", "1", builder.constant),
            epsilon=self._read_option("epsilon", "0", builder.constant),
        )

    def _read_setting(self, layer: Layer, key: str, default: str | None) -> sp.Expr:
        """A rate or a decay. In a table, a key such as ``w[i]`` lets it differ between units."""
        text, where, scope = getattr(self._training, key), f"training.{key}", self._state
        own = self._file.scalars.get(layer.name)
        if own and getattr(own, key) is not None:
            text, where = getattr(own, key), f"scalars.{layer.name}.{key}"
        if isinstance(text, dict):
            keys = [each for each in text if split_bracket(each, where)[0] == layer.name]
            if keys and keys[-1] != layer.name:
                scope = self._builder.bind_indices(keys[-1], layer.shape, scope, where)
            text = text[keys[-1]] if keys else default
        if text is None:
            raise ModelError(f"{where}: there is none for {layer.name}")
        return parse_formula(text, scope, where)

    def _read_update(self, layer: Layer, scope: Scope, loss: sp.Expr | None) -> Update:
        name = layer.name
        if rule := self._find_rule(layer):
            drive, along = self._read_rule(layer, *rule, scope)
            formulas = sp.Tuple(drive, *(each.coefficient for each in along))
            for unit in sorted(name_of(each.args[0]) for each in formulas.atoms(Gradient)):
                if loss is not None and not find_atoms_named(loss, [unit]):
                    raise ModelError(
                        f"training.update.{rule[0]}: grad({unit}) is always 0, since {unit} is "
                        "not in the loss"
                    )
        elif loss is None:
            raise ModelError(f"student.loss: this entry is missing, and {name} has no update rule")
        else:
            drive, along = -Gradient(layer.unit()), tuple(self._follow_overlaps(layer, loss))
            if along and self._training.optimizer != "sgd":
                raise ModelError(
                    "training.optimizer: a loss that reads overlaps has a gradient along the "
                    "vectors too, for which a coordinate-wise rule has no closed equations here; "
                    "give that part as weight_decay, or in [training.update]"
                )
        return Update(
            layer,
            self._read_setting(layer, "learning_rate", None),
            drive,
            self._read_setting(layer, "weight_decay", "0"),
            _merge_moves(along),
            keeps_length=name in self._training.spherical,
            moment=self.moments[name].name if name in self.moments else None,
        )

    def _read_rule(
        self, layer: Layer, key: str, rule: str | dict[str, str], scope: Scope
    ) -> tuple[sp.Expr, tuple[Along, ...]]:
        where = f"training.update.{key}"
        scope = self._builder.bind_indices(key, layer.shape, scope, where)
        if isinstance(rule, str):
            return parse_formula(rule, scope, where), ()
        if layer.name not in self._vectors:
            raise ModelError(f"{where}: a scalar moves along no vector, so give it one formula")
        along = (
            self._read_along(unit, text, scope, f"{where}.{unit}")
            for unit, text in rule.items()
            if unit != "input"
        )
        drive = parse_formula(rule.get("input", "0"), scope, f"{where}.input")
        return drive, tuple(each for each in along if each.coefficient != 0)

    def _read_along(self, key: str, text: str, scope: Scope, where: str) -> Along:
        """An index in ``key`` that is neither the unit's own nor a number is summed over."""
        name, index = split_bracket(key, where)
        if name not in self._vectors:
            hint = suggest_name(name, ["input", *self._vectors])
            raise ModelError(f"{where}: {quote(name)} is neither input nor a vector{hint}")
        index, axes = (
            (index or "").strip(),
            tuple(Axis(ALONG, n) for n in self._vectors[name].shape),
        )
        if axes and index.isidentifier() and scope.values.get(index) != I:
            scope = scope.with_index(index, *axes[0])
        else:
            axes = ()
        return Along(parse_formula(key, scope, where), parse_formula(text, scope, where), axes)

    def _follow_overlaps(self, layer: Layer, loss: sp.Expr) -> Iterator[Along]:
        """The part of the gradient that comes through the overlaps which the loss reads."""
        for variable in self._variables:
            if not (variable.pair and find_atoms_named(loss, [variable.name])):
                continue
            for side in (side for side in (0, 1) if variable.pair[side] == layer.name):
                other = self._vectors[variable.pair[1 - side]]
                own = [I] if layer.shape else []
                theirs = [ALONG] if other.shape else []
                entry = make_entry(variable.name, *(theirs + own if side else own + theirs))
                axes = tuple(Axis(ALONG, size) for size in other.shape)
                yield Along(other.unit(ALONG), -Gradient(entry), axes)


def _merge_moves(moves: tuple[Along, ...]) -> tuple[Along, ...]:
    """Those along the same vector become one."""
    merged: dict[sp.Expr, Along] = {}
    for move in moves:
        earlier = merged[move.unit].coefficient if move.unit in merged else 0
        merged[move.unit] = move._replace(coefficient=earlier + move.coefficient)
    return tuple(merged.values())
