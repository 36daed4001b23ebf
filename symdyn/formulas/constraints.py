"""Slaved equations as new unknowns, where they leave the leading order undecided.

This is the reduction to a centre manifold, one order at a time: the leading terms of a slaved
equation are smaller than each of them, so as an unknown they bring the next order into view.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import sympy as sp

from symdyn.formulas.balance import LeadingBalance
from symdyn.formulas.names import claim_symbol
from symdyn.formulas.polynomials import (
    NoPolynomial,
    Polynomial,
    extract_polynomials,
    isolate_unknown,
    normalise_polynomial,
    substitute_root,
    write_polynomial,
)
from symdyn.formulas.series.coefficient import Coefficient, as_coefficient, list_steps
from symdyn.formulas.series.linear import pick_block, reduce_rows
from symdyn.formulas.series.point import TrialPoint
from symdyn.formulas.system import Formulas, ScalarSystem


def promote_constraints(balance: LeadingBalance) -> ScalarSystem | None:
    """None if the balance is not degenerate, or if no slaved equation is linear in an unknown."""
    if balance.reduced is not None:
        return None
    ansatz, point, unknowns = balance.ansatz, balance.ansatz.point, list(balance.factors)
    vanishing = [y for y, scale in ansatz.scales.items() if scale.power or not scale.guess]
    marks, rows = ansatz.read_general_rows(balance.values, unknowns)
    across = pick_block(balance.slopes, ansatz.slaved, range(len(unknowns)))
    independent = reduce_rows([list(x) for x in zip(*across, strict=True)], len(across))[0]
    constraints: list[Polynomial] = []
    for position in independent:
        with suppress(NoPolynomial):
            row, varied = rows[ansatz.slaved[position]], [marks[y] for y in vanishing]
            constraints += map(normalise_polynomial, extract_polynomials([row], varied, point))
    constraints = [each for each in constraints if len(each) > 1]
    powers = [ansatz.scales[y].power for y in vanishing]
    order = sorted(range(len(vanishing)), key=powers.__getitem__)
    solved, used = _solve_constraints(constraints, order)
    if not solved:
        return None
    first = len(ansatz.system.definitions.keys() - unknowns) + 1
    names = [claim_symbol(f"e_{first + k}", point.taken) for k in range(len(constraints))]
    spell = partial(_spell_coefficient, limits={marks[y]: y for y in unknowns}, point=point)
    new = {names[k]: write_polynomial(constraints[k], vanishing, spell) for k in used}
    old = {vanishing[k]: write_polynomial(x, vanishing + names, spell) for k, x in solved.items()}
    system = ansatz.system.change_unknowns(new, old)
    return replace(system, squares=system.squares - old.keys())


def _solve_constraints(
    constraints: list[Polynomial], order: list[int]
) -> tuple[dict[int, Polynomial], list[int]]:
    """Some unknowns, the first in ``order`` if it can be, and which constraints gave them.

    In the results, each constraint's own value is a further unknown.
    """
    count, solved, used = len(constraints), dict[int, Polynomial](), []
    for position, constraint in enumerate(constraints):
        own = (0,) * len(order) + tuple(int(k == position) for k in range(count))
        equation = {(*powers, *[0] * count): x for powers, x in constraint.items()}
        equation[own] = as_coefficient(-1)
        with suppress(NoPolynomial):
            for k, root in solved.items():
                equation = substitute_root(equation, k, root)
            for k in order:
                is_plain = [[x for x in p if x] for p in equation if p[k]] == [[1]]
                if is_plain and (found := isolate_unknown(equation, k, 1)):
                    solved = {j: substitute_root(x, k, found) for j, x in solved.items()}
                    solved[k] = found
                    used.append(position)
                    break
    return solved, used


def _spell_coefficient(coefficient: Coefficient, limits: Formulas, point: TrialPoint) -> sp.Expr:
    """Its steps as they are, with the unknowns in place of the symbols for their ``limits``."""
    spelt: dict[int, sp.Expr] = {}
    for step in list_steps([coefficient], lambda _: False):
        if not step.parts and step.formula is not None and step.formula.has(*limits):
            spelt[id(step)] = step.formula.xreplace(limits)
        elif step.operation and any(id(part) in spelt for part in step.parts):
            parts = (spelt.get(id(part)) or point.abbreviate(part, 0) for part in step.parts)
            spelt[id(step)] = step.operation(*parts, evaluate=False)
    return spelt.get(id(coefficient)) or point.abbreviate(coefficient)
