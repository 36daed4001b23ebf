"""Exact derivatives of equations by the state or by the parameters, with the widths left free.

The chain rule runs backwards through sums, definitions and averages. It ends at single entries,
such as Q[k, l], and notes the sums that it has entered on the way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import UnsupportedError
from symdyn.gaussian.average import Average
from symdyn.gaussian.derivative import (
    differentiate_average,
    find_fields_of,
    find_rough_pairs,
    merge_fields,
)
from symdyn.model.axes import (
    Axes,
    Axis,
    axes_of,
    find_atoms_named,
    find_free_indices,
    indices_of,
    name_of,
)
from symdyn.model.stable.rewriting import differentiate_stably, stabilize
from symdyn.theory.equations import Equations, Quantity, write_at_indices

Group = Literal["rates", "observables", "starts"]
Variables = Literal["state", "parameters"]
Cases = tuple[tuple[sp.Expr, bool], ...]
"""Kronecker deltas in the indices, each with whether it is 1."""


class Partial(NamedTuple):
    """For each value of ``axes`` where ``cases`` hold, ``formula`` adds to the slope in ``entry``.

    Outside its cases the formula may be infinite, so it must not be computed there.
    """

    entry: sp.Expr
    axes: Axes
    cases: Cases
    formula: sp.Expr


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The ``partials`` of each of ``quantities``. ``equations`` has the averages that they call."""

    of: Group
    by: Variables
    equations: Equations
    quantities: tuple[Quantity, ...]
    partials: tuple[tuple[Partial, ...], ...]

    def list_used_averages(self) -> list[Average]:
        formulas = [each.formula for own in self.partials for each in own]
        formulas += [definition.formula for definition in self.equations.definitions]
        called = {call.name for formula in formulas for call in formula.atoms(AppliedUndef)}
        return [average for average in self.equations.averages if average.name in called]


def differentiate_equations(
    equations: Equations, of: Group, by: Variables, names: Collection[str] | None = None
) -> Sensitivity:
    """By all variables or parameters, or only by those with these ``names``.

    Raises `UnsupportedError` if an average has no exact derivative.
    """
    group = {"rates": "rhs"}.get(of, of)
    if any(sampling.group == group for sampling in equations.samplings):
        raise UnsupportedError(f"the {of} hold sampled averages, which have no exact derivative")
    if names is None:
        variables = [variable.name for variable in equations.variables]
        names = equations.declaration.layout.ranks if by == "parameters" else variables
    chain_rule, quantities = _ChainRule(equations, names), getattr(equations, of)
    partials = tuple(chain_rule.list_partials(quantity.formula) for quantity in quantities)
    averages = (*equations.averages, *filter(None, chain_rule.derivatives.values()))
    return Sensitivity(of, by, replace(equations, averages=averages), quantities, partials)


class _Path(NamedTuple):
    """How the whole depends on the part in hand, within ``axes`` and in one case of its indices."""

    slope: sp.Expr = sp.S.One
    axes: Axes = ()
    cases: Cases = ()

    def times(self, factor: sp.Expr) -> "_Path":
        return self._replace(slope=self.slope * factor)


class _ChainRule:
    def __init__(self, equations: Equations, names: Collection[str]) -> None:
        self.equations, self.names = equations, set(names)
        self.definitions: dict[str, Quantity] = {}
        for definition in equations.definitions:
            if self._may_vary(definition.formula):
                self.definitions[definition.name] = definition
        self.derivatives: dict[tuple[str, sp.Symbol], Average | None] = {}
        self._merge_fields = cache(merge_fields)
        self._find_rough_pairs = cache(find_rough_pairs)

    def list_partials(self, formula: sp.Expr) -> tuple[Partial, ...]:
        terms: dict[tuple[sp.Expr, Axes, Cases], list[sp.Expr]] = defaultdict(list)
        for entry, path in self._descend(formula, _Path()):
            terms[entry, path.axes, path.cases].append(path.slope)
        sums = (Partial(*place, sp.Add(*each)) for place, each in terms.items())
        return tuple(each for each in sums if each.formula != 0)

    def _may_vary(self, expr: sp.Expr) -> bool:
        has_average = any(map(self.equations.average_of, expr.atoms(AppliedUndef)))
        return has_average or bool(find_atoms_named(expr, self.names | self.definitions.keys()))

    def _is_leaf(self, node: sp.Basic) -> bool:
        """Whether ``node`` has a rule here, and is not left to SymPy."""
        is_named = isinstance(node, sp.Indexed | sp.Symbol) and not node.is_integer
        return bool(is_named or isinstance(node, sp.Sum) or self.equations.average_of(node))

    def _descend(self, expr: sp.Expr, path: _Path) -> Iterator[tuple[sp.Expr, _Path]]:
        marks: dict[sp.Expr, sp.Dummy] = {}
        expr, guarded = stabilize(expr), self.equations.holds_variances
        walk = sp.preorder_traversal(expr, keys=sp.default_sort_key)
        for node in walk:
            if self._is_leaf(node):
                walk.skip()
                marks.setdefault(node, sp.Dummy())
        flat, back = expr.xreplace(marks), {mark: node for node, mark in marks.items()}
        for node, mark in marks.items():
            if self._may_vary(node) and (slope := differentiate_stably(flat, mark, guarded)) != 0:
                yield from self._enter(node, path.times(slope.xreplace(back)))

    def _enter(self, node: sp.Expr, path: _Path) -> Iterator[tuple[sp.Expr, _Path]]:
        if isinstance(node, sp.Sum):
            axes = tuple(
                Axis(sp.Symbol(f"n_{depth}", integer=True), axis.size)
                for depth, axis in enumerate(axes_of(node), len(path.axes) + 1)
            )
            renaming = {old.name: new.name for old, new in zip(axes_of(node), axes, strict=True)}
            inside = path._replace(axes=(*path.axes, *axes))
            yield from self._descend(node.function.xreplace(renaming), inside)
        elif average := self.equations.average_of(node):
            yield from self._split_cases(node, average, tuple(range(len(average.fields))), path)
        elif definition := self.definitions.get(name_of(node)):
            yield from self._descend(write_at_indices(definition, *indices_of(node)), path)
        else:
            yield node, path

    def _split_cases(
        self, call: sp.Expr, average: Average, leaders: tuple[int, ...], path: _Path
    ) -> Iterator[tuple[sp.Expr, _Path]]:
        """Treat apart the cases in which two rough fields of a call belong to the same unit."""
        is_merged = len(set(leaders)) < len(leaders)
        current = self._merge_fields(average, leaders) if is_merged else average
        forms = _take_fields(call, average)
        # In a call by moments, fields that are one have been merged already.
        for a, b in () if self.equations.calls_by_moments else self._find_rough_pairs(current):
            same = _compare_units(forms[a], forms[b])
            if same != 0 and (same, False) not in path.cases:
                joined = tuple(a if leader == b else leader for leader in leaders)
                for holds, each in ((True, joined), (False, leaders)):
                    case = path._replace(cases=(*path.cases, (same, holds)))
                    yield from self._split_cases(call, average, each, case)
                return
        slots = (*average.moments, *average.extras)
        for variable, argument in zip(slots, self.equations.arguments(call), strict=True):
            if self._may_vary(argument):
                slope = self._call_derivative(call, current, variable)
                if slope != 0:
                    yield from self._descend(argument, path.times(slope))

    def _call_derivative(self, call: sp.Expr, average: Average, variable: sp.Symbol) -> sp.Expr:
        """Fields that can be swapped are put in one order, so that few derivatives are needed."""
        positions, order = find_fields_of(average, variable), list(range(len(average.fields)))
        for group in average.groups:
            for place, k in zip(
                group, sorted(group, key=lambda k: k not in positions), strict=True
            ):
                order[place] = k
        if positions:
            moved = tuple(sorted(map(order.index, positions)))
            variable = next(m for m in average.moments if find_fields_of(average, m) == moved)
        key = average.name, variable
        if key not in self.derivatives:
            self.derivatives[key] = differentiate_average(average, variable)
        if (derivative := self.derivatives[key]) is None:
            return sp.S.Zero
        if self.equations.calls_by_moments:
            extras = call.args[len(average.moments) :]
            return sp.Function(derivative.name)(*average.select_moments(call.args, order), *extras)
        forms, arguments = _take_fields(call, average), list(call.args)
        first = len(arguments) - len(forms) - len(average.extras)
        arguments[first : first + len(forms)] = [forms[k] for k in order]
        return sp.Function(derivative.name)(*arguments)


def _take_fields(call: sp.Expr, average: Average) -> tuple[sp.Expr, ...]:
    end = len(call.args) - len(average.extras)
    return tuple(call.args[end - len(average.fields) : end])


def _compare_units(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """1 at those values of their indices at which two fields are one, and otherwise 0."""
    indices = [indices_of(form) or tuple(find_free_indices(form)) for form in (left, right)]
    if [len(each) for each in indices] != [1, 1]:
        return sp.S.Zero
    (a,), (b,) = indices
    return sp.KroneckerDelta(a, b) if left.xreplace({a: b}) == right else sp.S.Zero
