"""The derived system: one immutable value that the solvers and both emitters read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.model.declaration import Declaration, I, J, LearningProblem, Variable, entry
from symdyn.theory.fields import FieldLaw, sorted_indices


@dataclass(frozen=True)
class Quantity:
    """A named formula; with a ``shape``, one for each value of the indices `I` and `J`."""

    name: str
    formula: sp.Expr
    shape: tuple[sp.Expr, ...] = ()
    symmetric: bool = False

    @property
    def symbol(self) -> sp.Expr:
        return entry(self.name, *(I, J)[: len(self.shape)])


@dataclass(frozen=True)
class Conditioning:
    """Steps of an average that are 0/0 at a singular covariance if evaluated as written.

    Each of ``entries`` is a mean ``(given, i)`` or a covariance ``(given, i, j)`` of normal
    variables, conditioned on those among the first ``len(widths)`` in the bit mask ``given``.
    """

    means: tuple[sp.Expr, ...]
    covariances: tuple[sp.Expr, ...]
    widths: tuple[sp.Expr, ...]
    entries: Mapping[sp.Symbol, tuple[int, ...]]

    def renamed(self, names: Mapping[sp.Symbol, sp.Expr]) -> "Conditioning":
        return Conditioning(
            tuple(mean.xreplace(names) for mean in self.means),
            tuple(covariance.xreplace(names) for covariance in self.covariances),
            self.widths,
            {names[name]: where for name, where in self.entries.items()},
        )


@dataclass(frozen=True)
class Quadrature:
    """An average left to numerical integration, over normal ``variables``.

    ``kinds`` says how the integrand depends on each (see `symdyn.codegen.runtime.quadrature`), and
    it has further kinks where one of ``kinks`` changes sign.
    """

    variables: tuple[sp.Symbol, ...]
    means: tuple[sp.Expr, ...]
    covariances: tuple[sp.Expr, ...]
    kinds: tuple[int, ...]
    integrand: sp.Expr
    kinks: tuple[sp.Expr, ...]


@dataclass(frozen=True, eq=False)
class Average:
    """A named Gaussian average, ``name(*fields, *extras)`` in the equations.

    It is the mean of ``integrand`` over jointly normal ``fields``, and a function of ``moments``
    (their means, unless ``centred``, and covariances) and ``extras``. If it is exact, assign each
    of ``steps`` in turn, and the last is the value. With several clusters the call's first
    argument is the cluster's position. Fields in the same one of ``groups`` can be swapped.
    """

    name: str
    integrand: sp.Expr
    fields: tuple[sp.Symbol, ...]
    extras: tuple[sp.Symbol, ...]
    centred: bool
    moments: tuple[sp.Symbol, ...]
    groups: tuple[tuple[int, ...], ...]
    steps: tuple[tuple[sp.Symbol, sp.Expr], ...] = ()
    conditionings: tuple[Conditioning, ...] = ()
    quadrature: Quadrature | None = None

    @property
    def exact(self) -> bool:
        return self.quadrature is None

    @cached_property
    def formula(self) -> sp.Expr:
        """An exact average as one expression in ``moments`` and ``extras``."""
        values: dict[sp.Symbol, sp.Expr] = {}
        for name, value in self.steps:
            values[name] = value.xreplace(values)
        return values[self.steps[-1][0]]


@dataclass(frozen=True, eq=False)
class Equations:
    """``rates`` are the time derivatives of ``variables``, in the same order.

    Formulas are written in the state, the parameters, `TIME`, ``definitions`` (each of which
    may use earlier ones), sums over units, and calls of ``averages``.
    """

    declaration: Declaration
    variables: tuple[Variable, ...]
    rates: tuple[Quantity, ...]
    observables: tuple[Quantity, ...]
    definitions: tuple[Quantity, ...] = ()
    averages: tuple[Average, ...] = ()
    widths: Mapping[sp.Expr, int] = field(default_factory=dict)
    """The widths that were fixed to derive these equations; all others are free."""
    kinked: bool = False
    """Whether a kink in a trained field makes the formulas singular where a vector is zero."""

    def average_of(self, expr: sp.Basic) -> Average | None:
        """The average that ``expr`` calls, if it is such a call."""
        named = isinstance(expr, AppliedUndef)
        return next((a for a in self.averages if named and a.name == expr.name), None)

    def arguments(self, call: sp.Expr) -> list[sp.Expr]:
        """The values of an average's ``moments`` and ``extras`` in one call of it."""
        problem, average = self.declaration, self.average_of(call)
        assert isinstance(problem, LearningProblem) and average
        position, *rest = call.args if len(problem.clusters) > 1 else (0, *call.args)
        law, count = FieldLaw(problem, problem.clusters[position]), len(average.fields)
        return [*law.moments(rest[:count], average.centred), *rest[count:]]

    def explicit(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with its definitions and its exact averages written out."""
        expr, values = self.written_out(expr), {}
        for call in expr.atoms(AppliedUndef):
            if (average := self.average_of(call)) and average.exact:
                slots = zip((*average.moments, *average.extras), self.arguments(call), strict=True)
                values[call] = average.formula.xreplace(dict(slots))
        return expr.xreplace(values)

    def tidy(self, expr: sp.Expr) -> sp.Expr:
        """Sort what can be swapped, so that equal formulas look equal."""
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
        return sorted_indices(self.declaration, expr.xreplace(values))

    @cached_property
    def has_layers(self) -> bool:
        formulas = (quantity.formula for quantity in (*self.rates, *self.definitions))
        return any(v.shape for v in self.variables) or any(f.has(sp.Sum) for f in formulas)

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with every definition replaced by its formula."""
        for definition in reversed(self.definitions):
            if definition.shape:
                uses = [e for e in expr.atoms(sp.Indexed) if str(e.base) == definition.name]
                expr = expr.xreplace({e: instance_of(definition, *e.indices) for e in uses})
            else:
                expr = expr.xreplace({definition.symbol: instance_of(definition)})
        return expr


def instance_of(quantity: Quantity, *indices: sp.Expr) -> sp.Expr:
    """A quantity's formula at other indices, its sums renamed so that they capture none."""
    bound = sorted({v for s in quantity.formula.atoms(sp.Sum) for v in s.variables}, key=str)
    renaming = {index: sp.Dummy(index.name, integer=True) for index in bound}
    return quantity.formula.xreplace(renaming | dict(zip((I, J), indices, strict=False)))
