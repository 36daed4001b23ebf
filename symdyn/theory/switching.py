"""Equations whose kinks in the state are held on a chosen side, for an integrator to cross them."""

from dataclasses import replace

import sympy as sp

from symdyn.model.axes import find_atoms_named, find_free_indices, list_indices, make_entry
from symdyn.model.declaration import TIME, Variable
from symdyn.model.functions import Kinked, absolute, relu, sign, step
from symdyn.model.parts import Ranges, narrow_ranges
from symdyn.model.spelling import spell_formula
from symdyn.theory.equations import Equations, Quantity, Signature

_CLOCK = sp.Symbol("t'")  # no declared name has a prime


def has_surfaces(equations: Equations) -> bool:
    """Whether the rates jump or have a kink on some surface in the state."""
    if any(sampling.group == "rhs" for sampling in equations.samplings):
        return False  # they are integrated as if they jumped everywhere
    formulas = (each.formula for each in (*equations.rates, *equations.definitions))
    return any(_is_moving(equations, node.kink) for each in formulas for node in each.atoms(Kinked))


def _is_moving(equations: Equations, level: sp.Expr) -> bool:
    level = equations.written_out(level)
    has_average = any(map(equations.average_of, level.atoms(sp.Function)))
    return has_average or bool(find_atoms_named(level, {v.name for v in equations.variables}))


def identify_held_equations(signature: Signature) -> Signature:
    """What `hold_sides` makes of ``signature``, as far as a cache needs to know."""
    return replace(signature, fingerprint=f"{signature.fingerprint} held")


def hold_sides(equations: Equations) -> Equations:
    """The same rates, of a state that is extended by t and by a side for each surface.

    The observables are the levels whose zeros are the surfaces, each named by its formula. A side
    starts at the position of its level among them.
    """
    holder = _SideHolder(equations)
    rates, definitions = (
        tuple(replace(q, formula=holder.hold(q.formula, dict(q.axes))) for q in group)
        for group in (equations.rates, equations.definitions)
    )
    clock = Variable(_CLOCK.name, (), sp.S.Zero)
    variables = (*equations.variables, clock, *holder.sides.values())
    signature = replace(identify_held_equations(equations.signature), variables=variables)
    levels = tuple(holder.levels)
    return Equations(
        signature, rates, levels, definitions, equations.averages, {}, equations.kinked
    )


class _SideHolder:
    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        self.sides: dict[tuple[sp.Expr, tuple[sp.Expr, ...]], Variable] = {}
        self.levels: list[Quantity] = []

    def hold(self, expr: sp.Expr, ranges: Ranges) -> sp.Expr:
        if expr == TIME:
            return _CLOCK
        if not expr.has(TIME, Kinked):
            return expr
        arguments = [self.hold(argument, narrow_ranges(expr, ranges)) for argument in expr.args]
        if not (isinstance(expr, Kinked) and _is_moving(self.equations, expr.kink)):
            return expr.func(*arguments)
        side = self._find_side(expr.kink, arguments[0], ranges)
        if isinstance(expr, relu | absolute):
            return arguments[0] * (step if isinstance(expr, relu) else sign)(side)
        return expr.func(side, *arguments[1:])

    def _find_side(self, level: sp.Expr, held_level: sp.Expr, ranges: Ranges) -> sp.Expr:
        indices = [index for index in ranges if index in find_free_indices(level)]
        standard = dict(zip(indices, list_indices(len(indices)), strict=True))
        spelled, shape = level.xreplace(standard), tuple(ranges[index] for index in indices)
        if (spelled, shape) not in self.sides:
            position = len(self.sides)
            self.sides[spelled, shape] = Variable(f"side'{position}", shape, sp.Integer(position))
            summed = {index for total in level.atoms(sp.Sum) for index in total.variables}
            apart = {index: sp.Symbol(f"{index.name}_inner", integer=True) for index in summed}
            formula = held_level.xreplace(apart | standard)
            self.levels.append(Quantity(spell_formula(spelled), formula, shape))
        return make_entry(self.sides[spelled, shape].name, *indices)
