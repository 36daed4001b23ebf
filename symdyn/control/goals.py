"""The objective and the constraints, as smooth formulas in what a result reports.

The largest of several terms has a kink, usually at the optimum. So each term is kept apart, and the
optimiser bounds them all.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from symdyn.control.request import ControlRequest
from symdyn.core.errors import ArgumentError, ModelError, quote
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import TIME
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.functions import absolute, relu, where
from symdyn.model.values import check_extents, resolve_shape
from symdyn.solve.dynamics import Dynamics

MAX_BRANCHES = 64
_RELATION = re.compile(r"(<=|>=|==|≤|≥|<|>|=)")
_RISING = (sp.log, sp.exp, sp.tanh, sp.erf)


class GoalConstraint(NamedTuple):
    """``excess`` may not be above zero, nor below it if it ``is_equation``."""

    text: str
    kind: Literal["at_end", "throughout"]
    excess: sp.Expr
    is_equation: bool = False


class SmoothTerm(NamedTuple):
    """A smooth term of the objective, or of a ``constraint``."""

    formula: sp.Expr
    constraint: GoalConstraint | None = None


@dataclass(frozen=True)
class Goals:
    objective: sp.Expr
    running: sp.Expr
    constraints: tuple[GoalConstraint, ...]

    @cached_property
    def final(self) -> list[SmoothTerm]:
        """What is measured at the end: first the objective's terms."""
        return [*map(SmoothTerm, split_maximum(self.objective)), *self._list_branches("at_end")]

    @cached_property
    def path(self) -> list[SmoothTerm]:
        return list(self._list_branches("throughout"))

    def count_terms(self) -> int:
        """Those of the objective."""
        return sum(each.constraint is None for each in self.final)

    def mark_equations(self) -> list[bool]:
        """For each term of a constraint at the end."""
        return [each.constraint.is_equation for each in self.final if each.constraint]

    def _list_branches(self, kind: str) -> Iterator[SmoothTerm]:
        for each in (each for each in self.constraints if each.kind == kind):
            terms = [each.excess] if each.is_equation else split_maximum(each.excess)
            yield from (SmoothTerm(term, each) for term in terms)

    @property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(self.objective, self.running, *(x.excess for x in self.constraints))


def split_maximum(formula: sp.Expr, sign: int = 1) -> list[sp.Expr]:
    """Formulas of which it is the largest, or with a negative ``sign`` the least."""
    factor, rest = formula.as_coeff_Mul()
    if factor != 1:
        return [factor * x for x in split_maximum(rest, sign if factor > 0 else -sign)]
    if formula.is_Add:
        parts = [split_maximum(term, sign) for term in formula.args]
        if np.prod(list(map(len, parts)), dtype=float) > MAX_BRANCHES:
            return [formula]
        return [sp.Add(*terms) for terms in itertools.product(*parts)]
    if isinstance(formula, _RISING):
        return list(map(formula.func, split_maximum(formula.args[0], sign)))
    options: tuple[sp.Expr, ...] = ()
    if isinstance(formula, where) and sign * (formula.args[1] - formula.args[2]) == formula.kink:
        options = formula.args[1:]
    elif sign > 0 and isinstance(formula, absolute | relu):
        options = formula.kink, -formula.kink if isinstance(formula, absolute) else sp.S.Zero
    return [term for option in options for term in split_maximum(option, sign)] or [formula]


def list_reported_shapes(dynamics: Dynamics) -> dict[str, tuple[sp.Expr, ...]]:
    """Of each part of the state that a result reports."""
    declaration = dynamics.instance.declaration
    if not declaration.readouts:
        return {variable.name: variable.shape for variable in dynamics.variables}
    shapes = {variable.name: variable.shape for variable in declaration.variables}
    return {name: shapes[variable] for name, variable, _ in declaration.readouts}


def read_goals(dynamics: Dynamics, request: ControlRequest, implied: list[GoalConstraint]) -> Goals:
    """``implied`` are the constraints that the model itself puts on the controls."""
    instance, shapes = dynamics.instance, list_reported_shapes(dynamics)
    numbers = [*dynamics.observable_names, *(name for name, shape in shapes.items() if not shape)]
    scope = Scope(
        frozenset(instance.declaration.parameters),
        {"t": TIME} | {name: sp.Symbol(name) for name in numbers},
        {name: shape for name, shape in shapes.items() if shape},
    )
    try:
        goals = Goals(
            parse_formula(request.minimize or "0", scope, "minimize"),
            parse_formula(request.running or "0", scope, "running"),
            (
                *(_read_constraint(text, "at_end", scope) for text in request.at_end),
                *(_read_constraint(text, "throughout", scope) for text in request.throughout),
                *implied,
            ),
        )
        for use in scope.uses:
            own = shapes.get(use.name)
            shape = (
                resolve_shape(own, instance.numbers)
                if own
                else np.shape(instance.numbers[use.name])
            )
            check_extents(use, shape, lambda size: resolve_shape([size], instance.numbers)[0])
            if (
                shape
                and not own
                and use.name not in dynamics.formulation.signature.parameters.ranks
            ):
                raise ModelError(f"{use.entry}: the equations do not hold the array {use.name}")
    except ModelError as error:
        raise ArgumentError(str(error)) from None
    if not find_atoms_named(sp.Tuple(goals.objective, goals.running), scope.names - {"t"}):
        raise ArgumentError("the objective reads no state, observable or control")
    return goals


def _read_constraint(
    text: str, kind: Literal["at_end", "throughout"], scope: Scope
) -> GoalConstraint:
    marks = [x for x in _RELATION.finditer(text) if _is_outside_brackets(text, x.start())]
    if len(marks) != 1:
        raise ArgumentError(f"{kind}: {quote(text)} should read like A <= B, with one comparison")
    (mark,) = marks
    left, right = (
        parse_formula(x, scope, kind) for x in (text[: mark.start()], text[mark.end() :])
    )
    if mark[0][0] == "=" and kind == "throughout":
        raise ArgumentError(f"throughout: give {quote(text)} some room, as in abs(A - B) <= 0.001")
    excess = right - left if mark[0][0] in ">≥" else left - right
    return GoalConstraint(text.strip(), kind, excess, mark[0][0] == "=")


def _is_outside_brackets(text: str, position: int) -> bool:
    return text.count("(", 0, position) == text.count(")", 0, position)
