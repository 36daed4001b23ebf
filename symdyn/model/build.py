"""From the tables of a model file to a `Declaration`."""

from collections.abc import Mapping, Sequence
from typing import Any

from symdyn.core.errors import ModelError, suggest_name
from symdyn.model import schema
from symdyn.model.builder import Builder, split_bracket
from symdyn.model.declaration import (
    Declaration,
    PlainSystem,
    Variable,
)
from symdyn.model.formula import parse_formula
from symdyn.model.learning import LearningBuilder
from symdyn.model.spelling import as_data


def declare(
    source: Mapping[str, Any], moving: Sequence[str] = (), named: Sequence[str] = ()
) -> Declaration:
    """Check and parse the content of a model file, or the same given in Python.

    The parameters that are ``moving`` become staircases in time. A learning problem's ``named``
    functions are not written out, which serves only to show it.
    """
    data = as_data(dict(source))
    file = schema.validate_tables(data)
    if isinstance(file, schema.EquationsFile):
        return _PlainBuilder(data, file, moving).build()
    return LearningBuilder(data, file, moving, named).build()


class _PlainBuilder(Builder):
    def __init__(
        self, data: dict[str, Any], file: schema.EquationsFile, moving: Sequence[str]
    ) -> None:
        super().__init__(data, file, moving)
        self.file = file

    def build(self) -> Declaration:
        file = self.file
        keys = {key: split_bracket(key, "equations")[0] for key in file.equations}
        for table, names in (("initial", file.initial), ("sizes", file.sizes)):
            for name in names:
                if name not in keys.values():
                    hint = suggest_name(name, keys.values())
                    raise ModelError(f"{table}.{name}: there is no equation for it{hint}")
        for name in keys.values():
            self.claim(name, "equations")
        variables = []
        for name in keys.values():
            if name not in file.initial:
                raise ModelError(f"initial.{name}: this entry is missing")
            shape = self.shape(file.sizes.get(name), f"sizes.{name}")
            start = self.read_entry(file.initial[name], shape, f"initial.{name}", f"{name}_start")
            variables.append(Variable(name, shape, start))
        scope = self.with_state(self.timed, variables)
        rates = {
            part.name: self.per_unit(
                key, file.equations[key], part.shape, scope, f"equations.{key}"
            )
            for key, part in zip(keys, variables, strict=True)
        }
        observables = {
            n: parse_formula(f, scope, f"observables.{n}") for n, f in file.observables.items()
        }
        return self.check_declaration(
            PlainSystem(**self.collect_common_fields(variables, observables), rates=rates)
        )
