"""The derived system: one immutable value that the solvers and both emitters read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.gaussian.average import Average
from symdyn.model.axes import NamedArray, list_indices, move_to_indices
from symdyn.model.declaration import (
    Declaration,
    LearningProblem,
    ParameterLayout,
    Variable,
    name_block_index,
)
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.theory.fields import FieldLaw, sort_indices
from symdyn.theory.sampling import Sampling


@dataclass(frozen=True)
class Quantity(NamedArray):
    """A named formula; with a ``shape``, one for each value of its `axes`.

    If it is ``symmetric``, its last two axes can be exchanged. If it ``is_by_block``, its first
    runs over the blocks.
    """

    name: str
    formula: sp.Expr
    shape: tuple[sp.Expr, ...] = ()
    symmetric: bool = False
    is_by_block: bool = False

    def name_indices(self) -> tuple[sp.Expr, sp.Expr]:
        """Its entry and its formula as they are shown, with b for a block and i, j for units."""
        if self.is_by_block:
            return name_block_index(self.symbol), name_block_index(self.formula)
        letters = sp.symbols("i j k l", integer=True)[: len(self.shape)]
        if len(self.shape) > 2 and not self.formula.has(*letters[2:]):
            return move_to_indices(self.symbol, *letters), move_to_indices(self.formula, *letters)
        return self.symbol, self.formula


@dataclass(frozen=True)
class Signature:
    """What is known of equations before they are derived: their unknowns and their parameters.

    Equal signatures have equal equations. ``widths`` are those that had to be fixed to derive
    them; all others are free. ``declaration`` gives the fields their meaning.
    """

    fingerprint: str
    widths: tuple[tuple[sp.Expr, int], ...]
    declaration: Declaration = field(compare=False)
    variables: tuple[Variable, ...] = field(compare=False)
    parameters: ParameterLayout = field(compare=False)

    @classmethod
    def of(cls, declaration: Declaration, widths: Mapping[sp.Expr, int] | None = None) -> Self:
        """The signature of a declaration's equations, with no reduction."""
        fixed = tuple((widths or {}).items())
        return cls(
            declaration.fingerprint, fixed, declaration, declaration.state, declaration.layout
        )


@dataclass(frozen=True, eq=False)
class Equations:
    """``rates`` are the time derivatives of ``variables``, in the same order.

    Formulas are written in the state, the parameters, `TIME`, ``definitions`` (each of which
    may use earlier ones), sums over units, and calls of ``averages``.
    """

    signature: Signature
    rates: tuple[Quantity, ...]
    observables: tuple[Quantity, ...]
    definitions: tuple[Quantity, ...] = ()
    averages: tuple[Average, ...] = ()
    outputs: Mapping[str, tuple[Quantity, ...]] = field(default_factory=dict)
    """Further groups of quantities. Each is compiled to a function of its name."""
    kinked: bool = False
    """Whether a kink in a trained field makes the formulas singular where a vector is zero."""
    samplings: tuple[Sampling, ...] = ()
    """The rules behind any `Sampled` moments in the formulas."""

    @property
    def declaration(self) -> Declaration:
        return self.signature.declaration

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.signature.variables

    @property
    def holds_variances(self) -> bool:
        """Whether roots and divisors are variances, which rounding may leave at or below zero."""
        return self.declaration.learning is not None

    @property
    def calls_by_moments(self) -> bool:
        """Whether an average is called on its moments, since no symbol stands for a field."""
        return isinstance(self.declaration, SymmetricProblem)

    @property
    def starts(self) -> tuple[Quantity, ...]:
        return tuple(
            Quantity(v.name, v.start, v.shape, v.symmetric, bool(v.whole)) for v in self.variables
        )

    def average_of(self, expr: sp.Basic) -> Average | None:
        """The average that ``expr`` calls, if it is such a call."""
        named = isinstance(expr, AppliedUndef)
        return next((a for a in self.averages if named and a.name == expr.name), None)

    def arguments(self, call: sp.Expr) -> list[sp.Expr]:
        """The values of an average's ``moments`` and ``extras`` in one call of it."""
        if self.calls_by_moments:
            return list(call.args)
        problem, average = self.declaration, self.average_of(call)
        assert isinstance(problem, LearningProblem) and average
        clusters = problem.inputs.clusters
        position, *rest = call.args if len(clusters) > 1 else (0, *call.args)
        law, count = FieldLaw(problem, clusters[position]), len(average.fields)
        return [*law.moments(rest[:count], average.centred), *rest[count:]]

    def select_definitions(self, formulas: Iterable[sp.Expr]) -> tuple[Quantity, ...]:
        """Those on which ``formulas`` depend, also through the moments of named averages."""

        def list_names(expr: sp.Basic) -> set[sp.Symbol]:
            calls = filter(self.average_of, expr.atoms(AppliedUndef))
            return sp.Tuple(expr, *(x for call in calls for x in self.arguments(call))).atoms(
                sp.Symbol
            )

        read, needed = list_names(sp.Tuple(*formulas)), []
        for definition in reversed(self.definitions):
            if sp.Symbol(definition.name) in read:
                needed.append(definition)
                read |= list_names(definition.formula)
        return tuple(reversed(needed))

    def explicit(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with its definitions and its exact averages written out."""
        expr, values = self.written_out(expr), {}
        for call in expr.atoms(AppliedUndef):
            if (average := self.average_of(call)) and average.exact:
                slots = zip((*average.moments, *average.extras), self.arguments(call), strict=True)
                values[call] = average.formula.xreplace(dict(slots))
        return self.written_out(expr.xreplace(values))

    def tidy(self, expr: sp.Expr) -> sp.Expr:
        """Sort what can be swapped, so that equal formulas look equal."""
        if self.calls_by_moments:
            return expr
        values = {}
        for call in expr.atoms(AppliedUndef):
            if average := self.average_of(call):
                arguments = list(call.args)
                first = len(arguments) - len(average.fields) - len(average.extras)
                for group in average.groups:
                    ordered = sorted((arguments[first + k] for k in group), key=sp.default_sort_key)
                    for k, argument in zip(group, ordered, strict=True):
                        arguments[first + k] = argument
                values[call] = call.func(*arguments)
        return sort_indices(self.declaration, expr.xreplace(values))

    @cached_property
    def has_layers(self) -> bool:
        formulas = (quantity.formula for quantity in (*self.rates, *self.definitions))
        return any(v.shape for v in self.variables) or any(f.has(sp.Sum) for f in formulas)

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with every definition replaced by its formula."""
        for definition in reversed(self.definitions):
            expr = write_out_definition(expr, definition)
        return expr


def rewrite_quantities(
    quantities: Iterable[Quantity], change: Callable[[sp.Expr], sp.Expr]
) -> tuple[Quantity, ...]:
    return tuple(replace(each, formula=change(each.formula)) for each in quantities)


def write_out_definition(expr: sp.Expr, definition: Quantity) -> sp.Expr:
    if not definition.shape:
        return expr.xreplace({definition.symbol: write_at_indices(definition)})
    uses = [e for e in expr.atoms(sp.Indexed) if str(e.base) == definition.name]
    return expr.xreplace({e: write_at_indices(definition, *e.indices) for e in uses})


def write_at_indices(quantity: Quantity, *indices: sp.Expr) -> sp.Expr:
    """A quantity's formula at other indices, its sums renamed so that they capture none."""
    bound = sorted({v for s in quantity.formula.atoms(sp.Sum) for v in s.variables}, key=str)
    renaming = {index: sp.Dummy(index.name, integer=True) for index in bound}
    return quantity.formula.xreplace(
        renaming | dict(zip(list_indices(len(indices)), indices, strict=True))
    )
