"""A user's own equations for a declared model: reading them, and taking formulas apart."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ModelError, check_known, quote, suggest_name
from symdyn.model import limits
from symdyn.model.axes import I, find_free_indices, list_indices, make_axes, make_entry
from symdyn.model.builder import split_bracket, write_function_text
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.inputs import BLOCK, choose_by_block
from symdyn.model.instance import Instance, check_use
from symdyn.model.reader import read_tables
from symdyn.model.spelling import as_data
from symdyn.theory.equations import Equations, Quantity

Source = Mapping[Any, Any] | str | os.PathLike[str]
"""A TOML file, its tables, or just ``{name: formula}``."""

MAX_MONOMIALS = 300
_READ = ("equations", "observables", "definitions", "functions", "parameters")
_IGNORED = ("name", "description", "initial", "sizes", "small", "symbols")


@dataclass(frozen=True, eq=False)
class Claims:
    """``quantities`` are rates of the state and observables, under the model's names for them.

    They may use ``definitions``, each of which may use earlier ones.
    """

    quantities: tuple[Quantity, ...]
    definitions: tuple[Quantity, ...]

    def find_mentioned(self) -> set[str]:
        """The names that the quantities depend on, directly or through definitions."""
        names = {str(s) for each in self.quantities for s in each.formula.atoms(sp.Symbol)}
        for definition in reversed(self.definitions):
            if definition.name in names:
                names |= set(map(str, definition.formula.atoms(sp.Symbol)))
        return names


def read_claims(source: Source, instance: Instance, derived: Equations) -> Claims:
    if isinstance(source, Mapping):
        tables = as_data(dict(source))
        flat = not any(isinstance(value, dict) for value in tables.values())
        return _ClaimReader(instance, derived).read({"equations": tables} if flat else tables)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"equations: expected a file or a dict of formulas, not {quote(source)}")
    try:
        return _ClaimReader(instance, derived).read(read_tables(Path(source)))
    except OSError as error:
        raise ModelError(f"cannot read {quote(source, 200)}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{Path(source).name}: {error}") from None


class _ClaimReader:
    def __init__(self, instance: Instance, derived: Equations) -> None:
        self.instance, self.derived = instance, derived
        declaration = instance.declaration
        functions = declaration.source.get("functions", {})
        plain = Scope(frozenset(instance.numbers))
        texts = {name: write_function_text(value, plain, name) for name, value in functions.items()}
        self.scope = Scope(frozenset(instance.numbers), {"t": TIME}, functions=texts)
        for variable in derived.variables:
            self.introduce(variable.name, variable.shape)
        blocks = declaration.inputs.blocks if isinstance(declaration, LearningProblem) else None
        self.parts = {
            variable.name: [f"{variable.whole}_{block}" for block in blocks.names]
            for variable in derived.variables
            if variable.whole and blocks
        }
        """The names by which a result gives each block's part of a variable."""

    def introduce(self, name: str, shape: tuple[sp.Expr, ...]) -> None:
        if shape:
            self.scope = replace(self.scope, layers={**self.scope.layers, name: shape})
        else:
            self.scope = self.scope.plus({name: sp.Symbol(name)})

    def read(self, tables: dict[str, Any]) -> Claims:
        check_known([name for name in tables if name not in _IGNORED], _READ, "table", ModelError)
        rates, observables, defined, functions, numbers = (
            _read_table(tables, name) for name in _READ
        )
        if not rates and not observables:
            raise ModelError("equations: this table is missing or empty")
        own = {name: _read_text(text, f"functions.{name}") for name, text in functions.items()}
        self.scope = replace(self.scope, functions={**self.scope.functions, **own})
        defined = {n: v for n, v in numbers.items() if n not in self.instance.numbers} | defined
        shadowed = {split_bracket(key, "definitions")[0] for key in defined}
        definitions = [
            replace(each, formula=self.derived.written_out(each.formula))
            for each in self.derived.definitions
            if each.name not in shadowed and not each.formula.atoms(AppliedUndef)
        ]
        definitions += (each for each in self.define_parts() if each.name not in shadowed)
        for each in definitions:
            self.introduce(each.name, each.shape)
        definitions += itertools.starmap(self.definition, defined.items())
        quantities = self.claim_rates(rates)
        quantities += [self.claim("observables", *item) for item in observables.items()]
        names = [quantity.name for quantity in quantities]
        for name in names:
            if names.count(name) > 1:
                raise ModelError(f"equations: {name} is given twice")
        return Claims(tuple(quantities), tuple(definitions))

    def define_parts(self) -> Iterator[Quantity]:
        for variable in self.derived.variables:
            shape = variable.shape[1:]
            for block, name in enumerate(self.parts.get(variable.name, [])):
                entry = make_entry(variable.name, sp.Integer(block), *list_indices(len(shape)))
                yield Quantity(name, entry, shape)

    def claim_rates(self, rates: Mapping[str, Any]) -> list[Quantity]:
        """Those of single blocks are joined into one for their variable."""
        left, quantities = dict(rates), []
        keys = {split_bracket(key.replace("'", ""), f"equations.{key}")[0]: key for key in rates}
        for rate in self.derived.rates:
            names = self.parts.get(rate.name, [])
            if keys.keys().isdisjoint(names):
                continue
            if missing := [name for name in names if name not in keys]:
                raise ModelError(f"equations.{missing[0]}: it is missing; give every block or none")
            formulas = [self.claim_part(rate, keys[name], left.pop(keys[name])) for name in names]
            quantities.append(replace(rate, formula=choose_by_block(formulas).xreplace({BLOCK: I})))
        return quantities + [self.claim("equations", *item) for item in left.items()]

    def claim_part(self, rate: Quantity, key: str, text: Any) -> sp.Expr:
        """One block's formula. The block's own axis comes first, and has no name."""
        where = f"equations.{key}"
        name, indices = _split_key(key.replace("'", ""), where)
        _check_rank(name, indices, rate.shape[1:], where)
        return self.formula(text, ["", *indices], rate.shape, where)

    def claim(self, table: str, key: str, text: Any) -> Quantity:
        where = f"{table}.{key}"
        known = {each.name: each for each in self.derived.observables}
        if key in known:
            return Quantity(key, self.formula(text, [], (), where))
        known |= {each.name: each for each in self.derived.rates if table == "equations"}
        name, indices = _split_key(key.replace("'", ""), where)
        if name not in known:
            raise ModelError(f"{where}: the model has no such quantity{suggest_name(name, known)}")
        shape = known[name].shape
        _check_rank(name, indices, shape, where)
        return replace(known[name], formula=self.formula(text, indices, shape, where))

    def definition(self, key: str, text: Any) -> Quantity:
        """The range of each index is whichever of the model's widths the formula allows."""
        where = f"definitions.{key}"
        name, indices = _split_key(key, where)
        if name in self.scope.names or not name.isidentifier():
            raise ModelError(f"{where}: {quote(name)} is already used, or is not a name")
        layers = (*self.derived.variables, *getattr(self.instance.declaration, "vectors", ()))
        widths = dict.fromkeys(size for layer in layers for size in layer.shape)
        failures = []
        for shape in itertools.product(widths, repeat=len(indices)):
            try:
                formula = self.formula(text, indices, shape, where)
            except ModelError as error:
                failures.append(error)
            else:
                self.introduce(name, shape)
                return Quantity(name, formula, shape)
        raise failures[0] if failures else ModelError(f"{where}: this model has no indices")

    def formula(
        self, text: Any, indices: list[str], shape: tuple[sp.Expr, ...], where: str
    ) -> sp.Expr:
        scope = replace(self.scope, uses=[])
        for name, axis in zip(indices, make_axes(shape), strict=True):
            scope = scope.with_index(name, *axis)
        formula = parse_formula(_read_text(text, where), scope, where)
        for use in (use for use in scope.uses if use.name in self.instance.numbers):
            check_use(self.instance, use)
        return formula


def _read_table(tables: dict[str, Any], name: str) -> dict[str, Any]:
    table = tables.get(name, {})
    if not isinstance(table, dict) or len(table) > limits.MAX_TABLE:
        raise ModelError(f"{name}: expected a table of at most {limits.MAX_TABLE} formulas")
    return table


def _read_text(value: Any, where: str) -> str:
    if type(value) not in (str, int, float):
        raise ModelError(f"{where}: expected a formula, not {quote(value)}")
    return str(value)


def _split_key(key: str, where: str) -> tuple[str, list[str]]:
    name, inside = split_bracket(key, where)
    indices = [part.strip() for part in inside.replace("][", ",").split(",")] if inside else []
    if len(set(indices)) != len(indices) or len(indices) > limits.MAX_LOOPS:
        raise ModelError(f"{where}: a key has at most {limits.MAX_LOOPS} indices, and they differ")
    for index in indices:
        if not index.isidentifier():
            raise ModelError(f"{where}: an index of a key is a name such as i, not {quote(index)}")
    return name, indices


def _check_rank(name: str, indices: list[str], shape: tuple[sp.Expr, ...], where: str) -> None:
    if len(indices) != len(shape):
        wanted = f"{name}[{','.join('ijkl'[: len(shape)])}]" if shape else name
        raise ModelError(f'{where}: write the key as "{wanted}"')


def list_terms(formula: sp.Expr) -> list[sp.Expr]:
    """What a slip may have dropped or scaled, each without its numerical coefficient.

    These are the summands at every depth, times all that multiplies them; then the monomials.
    """
    monomials = itertools.islice(list_monomials(formula), MAX_MONOMIALS)
    found = (term.as_coeff_Mul()[1] for term in (*_list_summands(formula), *monomials))
    return list(dict.fromkeys(found))


def _put_under_sum(term: sp.Expr, total: sp.Sum) -> sp.Expr:
    factors, bound = sp.Mul.make_args(term), set(total.variables)
    inside = [factor for factor in factors if find_free_indices(factor) & bound]
    outside = sp.Mul(*(factor for factor in factors if factor not in inside))
    return outside * sp.Sum(sp.Mul(*inside), *total.limits)


def _list_summands(expr: sp.Expr) -> Iterator[sp.Expr]:
    yield expr
    if expr.is_Add:
        yield from itertools.chain.from_iterable(map(_list_summands, expr.args))
    elif isinstance(expr, sp.Sum):
        yield from (_put_under_sum(term, expr) for term in _list_summands(expr.function))
    elif expr.is_Mul:
        for k, factor in enumerate(expr.args):
            rest = sp.Mul(*expr.args[:k], *expr.args[k + 1 :])
            yield from (rest * term for term in itertools.islice(_list_summands(factor), 1, None))


def list_monomials(expr: sp.Expr) -> Iterator[sp.Expr]:
    if expr.is_Add:
        yield from itertools.chain.from_iterable(map(list_monomials, expr.args))
    elif isinstance(expr, sp.Sum):
        yield from (_put_under_sum(term, expr) for term in list_monomials(expr.function))
    elif expr.is_Mul or (expr.is_Pow and expr.exp in (2, 3, 4) and expr.base.is_Add):
        factors = expr.args if expr.is_Mul else [expr.base] * int(expr.exp)
        parts = (itertools.islice(list_monomials(factor), MAX_MONOMIALS) for factor in factors)
        yield from itertools.starmap(sp.Mul, itertools.product(*parts))
    else:
        yield expr
