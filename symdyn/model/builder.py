"""What reading the two kinds of model has in common: names, parameters, functions, starts."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ModelError, quote, suggest_name
from symdyn.core.names import choose_name
from symdyn.model import limits, schema
from symdyn.model.axes import (
    I,
    J,
    NamedArray,
    find_atoms_named,
    list_indices,
    make_axes,
    make_entry,
)
from symdyn.model.declaration import TIME, Declaration, Table, Value, Variable
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.staircase import Staircases
from symdyn.model.symmetric.arrays import ArrayFormulas
from symdyn.model.values import convert_to_number, decode_array, read_value, resolve_parameters

AVERAGE_NAME = re.compile(r"[A-Z]_\d+(_\d+)?")
"""As the LaTeX names them. Which ones a model has is known only once it is derived."""
_BRACKETED = re.compile(r"([^\[\]]*)(?:\[(.*)\])?", re.DOTALL)


def split_bracket(text: str, where: str) -> tuple[str, str | None]:
    """``"w[K]"`` as ``("w", "K")``."""
    match = _BRACKETED.fullmatch(text.strip())
    if not match:
        raise ModelError(f"{where}: {quote(text)} should read like w or w[K]")
    return match[1].strip(), match[2]


def write_function_text(value: Any, scope: Scope, where: str) -> str:
    """A function's formula. A list holds its coefficients in the orthonormal Hermite basis."""
    value = decode_array(value)
    if not isinstance(value, list):
        return str(value)
    if not value or any(type(item) not in (int, float, str) for item in value):
        raise ModelError(f"{where}: expected a formula in z, or a list of Hermite coefficients")
    if len(value) > limits.MAX_EXPONENT + 1:
        raise ModelError(f"{where}: the degree is at most {limits.MAX_EXPONENT}")
    for item in value:
        parse_formula(str(item), scope, where)  # each is a formula by itself, without z
    terms = (f"({item})*He({k}, z)/{math.factorial(k)}^0.5" for k, item in enumerate(value))
    return " + ".join(terms)


class Builder:
    reserved: tuple[str, ...] = ("t",)

    def __init__(
        self,
        data: dict[str, Any],
        file: schema.CommonTables,
        moving: Sequence[str] = (),
        named: Sequence[str] = (),
    ) -> None:
        """The parameters that are ``moving`` are staircases in time."""
        self.data, self.common = data, file
        self.taken = dict.fromkeys(self.reserved, "reserved")
        self.tables: dict[str, Table] = {}
        for name in file.parameters:
            self.claim(name, "parameters")
        budget = limits.FormulaBudget()
        self.parameters = {
            name: read_value(value, file.parameters, f"parameters.{name}", budget)
            for name, value in file.parameters.items()
        }
        # A symmetric problem may be far too wide for its arrays to be made.
        is_symmetric = isinstance(file, schema.LearningFile) and file.reduction.symmetric
        self._arrays = ArrayFormulas(self.parameters) if is_symmetric else None
        self._defaults = {} if is_symmetric else resolve_parameters(self.parameters)
        for name in file.functions:
            self.claim(name, "functions")
        if "He" in file.functions:
            raise ModelError("functions: the name 'He' is reserved")
        self.plain = Scope(frozenset(file.parameters), budget=budget)
        unread = replace(self.plain, uses=[])
        bodies = {
            n: write_function_text(v, unread, f"functions.{n}") for n, v in file.functions.items()
        }
        if moving:
            words = set(re.findall(r"\w+", str(data)))
            staircases = Staircases.name_arrays(moving, lambda x: self.fresh(choose_name(x, words)))
            self.parameters |= dict.fromkeys(staircases.names, np.ones(1))
            self.plain = replace(self.plain, staircases=staircases)
        self.constant = replace(self.plain, functions=bodies, named=frozenset(named))
        self.timed = replace(self.constant, is_timed=True).plus({"t": TIME})

    def claim(self, name: str, where: str) -> None:
        if not re.fullmatch(r"[^\W\d]\w*", name) or len(name) > limits.MAX_NAME:
            raise ModelError(
                f"{where}: {quote(name)} is not a name; use at most {limits.MAX_NAME} letters, "
                "digits and underscores, and no digit first"
            )
        if name in self.taken:
            owner = self.taken[name]
            state = owner if owner == "reserved" else f"already used in {owner}"
            raise ModelError(f"{where}: the name {name!r} is {state}")
        self.taken[name] = where

    def fresh(self, name: str) -> str:
        name = choose_name(name, self.taken)
        self.taken[name] = "a generated name"
        return name

    def shape(self, sizes: str | list[str] | None, where: str) -> tuple[sp.Expr, ...]:
        """None for a number, one size for a row, or a list with the size of each axis."""
        if sizes is None:
            return ()
        listed = [sizes] if isinstance(sizes, str) else sizes
        return tuple(parse_formula(size, self.constant, where) for size in listed)

    def read_entry(
        self, raw: Any, shape: tuple[sp.Expr, ...], where: str, stem: str, diagonal: bool = False
    ) -> sp.Expr:
        """A start or a constant overlap, as a formula for one entry."""
        value = read_value(raw, self.parameters, where, self.plain.budget)
        if self._is_array(value, where) and not shape:
            raise ModelError(f"{where}: expected one number, not an array")
        if isinstance(value, sp.Basic) and not (
            value.atoms(AppliedUndef, sp.Indexed)
            or any(self._is_array(s, where) for s in find_atoms_named(value, self.parameters))
        ):
            number = parse_formula(str(raw), self.plain, where)
            return number * sp.KroneckerDelta(I, J) if diagonal else number
        own = isinstance(value, sp.Symbol) and value.name not in self.tables
        name = str(value) if own else self.fresh(stem)
        self.tables[name] = Table(where, value, shape, diagonal)
        return make_entry(name, *list_indices(len(shape)))

    def _is_array(self, value: Value, where: str) -> bool:
        if self._arrays:
            return bool(self._arrays.measure(value, where))
        return np.ndim(convert_to_number(value, self._defaults, where, self.plain.budget)) > 0

    def with_state(self, scope: Scope, parts: Sequence[NamedArray]) -> Scope:
        scope = scope.plus({part.name: sp.Symbol(part.name) for part in parts if not part.shape})
        layers = {part.name: part.shape for part in parts if part.shape}
        return replace(scope, layers={**scope.layers, **layers})

    def per_unit(
        self, key: str, text: str, shape: tuple[sp.Expr, ...], scope: Scope, where: str
    ) -> sp.Expr:
        """The formula under a key such as ``a[i]``."""
        return parse_formula(text, self.bind_indices(key, shape, scope, where), where)

    def bind_indices(self, key: str, shape: tuple[sp.Expr, ...], scope: Scope, where: str) -> Scope:
        """``scope`` with the indices that a key names, one for each axis."""
        name, inside = split_bracket(key, where)
        indices = [] if inside is None else [index.strip() for index in inside.split(",")]
        if indices and not shape:
            raise ModelError(f"{where}: write the key as {name}: it has no width")
        if not len(indices) == len(set(indices)) == len(shape):
            wanted = ",".join("ijkl"[: len(shape)])
            raise ModelError(f'{where}: write the key as "{name}[{wanted}]", since it has a width')
        for index, axis in zip(indices, make_axes(shape), strict=True):
            scope = scope.with_index(index, *axis)
        return scope

    def collect_common_fields(
        self, variables: list[Variable], observables: dict[str, sp.Expr]
    ) -> dict[str, Any]:
        file = self.common
        if file.small is not None and file.small not in self.parameters:
            hint = suggest_name(file.small, self.parameters)
            raise ModelError(f"small: {quote(file.small)} is not a parameter{hint}")
        for name, shown in file.symbols.items():
            if not (name in self.taken or name in observables or AVERAGE_NAME.fullmatch(name)):
                raise ModelError(f"symbols.{name}: unknown name{suggest_name(name, self.taken)}")
            if not shown.isidentifier() or len(shown) > limits.MAX_NAME:
                raise ModelError(f"symbols.{name}: expected a name such as Delta_plus")
        argument = {"z": sp.Symbol("z")}
        functions = {
            name: parse_formula(f"{name}(z)", self.timed.plus(argument), f"functions.{name}")
            for name in file.functions
        }
        return {
            "source": self.data,
            "name": file.name,
            "description": file.description,
            "small": file.small,
            "parameters": self.parameters,
            "functions": functions,
            "tables": self.tables,
            "uses": tuple(dict.fromkeys(self.constant.uses)),
            "symbols": file.symbols,
            "variables": tuple(variables),
            "observables": observables,
            "staircases": self.plain.staircases,
        }

    def check_declaration(self, declaration: Declaration) -> Declaration:
        """Refuse names that would collide in a result, and arrays that are read in two ways."""
        seen = {"t"}
        reported = declaration.readouts or declaration.variables
        for name in [part.name for part in reported] + declaration.outputs:
            if not name or len(name) > 2 * limits.MAX_NAME or not name.isprintable() or "/" in name:
                raise ModelError(f"{quote(name)} cannot name a result: use short text with no /")
            if name in seen:
                raise ModelError(f"two results would both be named {name!r}; rename one")
            seen.add(name)
        derived = {f"{name}{ending}" for name in seen for ending in ("_std", "'")}
        derived |= {
            f"{v.name}_{axis}" for v in declaration.variables for axis in "ijkl"[: len(v.shape)]
        }
        derived |= {variable.name for variable in declaration.state if variable.whole}
        if clash := sorted(seen & derived):
            raise ModelError(f"{clash[0]!r} is needed for a spread, a rate or an axis; rename it")
        for use in declaration.uses:
            if len(use.extents) != declaration.layout.ranks.get(use.name, len(use.extents)):
                raise ModelError(f"{use.entry}: {use.name} has another number of indices elsewhere")
        return declaration
