"""The critical learning rate as a formula: the root of what decides a fixed point's stability."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Literal

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.balance import LeadingBalance
from symdyn.formulas.conditions import (
    derive_generically,
    move_to_users_values,
    require_stability,
    state_conditions,
)
from symdyn.formulas.eigenvalues import (
    MOST_ROWS,
    expand_determinant,
    find_eigenvalues,
    reduce_by_symmetry,
)
from symdyn.formulas.elimination import pick_vanishing_factor, solve_for
from symdyn.formulas.fixed_points.points import solve_exactly
from symdyn.formulas.implicit import bind_equations, define_root
from symdyn.formulas.presentation import Presenter
from symdyn.formulas.records import CriticalFormula
from symdyn.formulas.series.coefficient import Coefficient, add_up, as_coefficient
from symdyn.formulas.series.linear import Matrix, pick_block, split_blocks
from symdyn.formulas.series.point import TrialPoint, WorkBudget
from symdyn.formulas.series.tidy import FormulaTooLong
from symdyn.formulas.system import ScalarSystem

_BELOW = 0.999  # the share of the critical rate at which the point is solved for


def derive_critical_rate(
    system: ScalarSystem,
    rate: sp.Symbol,
    critical: float,
    y: Mapping[sp.Symbol, float],
    place: Literal["critical", "set", "escaping"],
    work: WorkBudget,
) -> CriticalFormula:
    """``y`` is the point at the critical rate, or at the set one, from which it may run off."""

    def derive(system: ScalarSystem, point: TrialPoint) -> CriticalFormula:
        balance = solve_exactly(system, y, 1e-3 if place == "critical" else 1e-8, point)
        near = point.move({rate: critical * _BELOW})
        if place == "escaping":
            criterion, equation = "the divisor of the fixed point", _write_divisor(balance)
        else:
            criterion, coefficient = _find_criterion(list(map(near.replay, balance.slopes)), near)
            equation = near.write(coefficient)
        try:
            equation = pick_vanishing_factor(equation, near)
        except ArithmeticError:
            raise UnsupportedError(f"{criterion} does not vanish there") from None
        if (root := solve_for(equation, rate, near)) is None:
            root = near.name_constant(f"{rate}_c", critical)
            equations = (equation.xreplace({rate: root}),)
            define_root([root], equations, bind_equations(equations), near)
        if near.move({rate: near.evaluate(root).value}, near.evaluate(root).error).evaluate(
            equation
        ):
            raise UnsupportedError("its formula does not solve its equation")
        others = replace(
            system, parameters={x: v for x, v in system.parameters.items() if x != rate}
        )
        if place == "critical" and not root.is_Symbol:
            near.positives += _list_conditions_at_root(balance, near, {rate: near.evaluate(root)})
        validity = state_conditions(others, near, [root])
        here = move_to_users_values(others, near, [root])
        if abs(here.find_float(root) / critical - 1) > 1e-5:
            raise UnsupportedError("its formula does not give the rate that was found numerically")
        presenter = Presenter(others, here)
        shown = presenter.show(root), presenter.show(equation)
        conditions = [each for each in presenter.list_conditions(validity) if not each.has(rate)]
        return CriticalFormula(*shown, criterion, conditions, presenter.constants)

    below = {rate: sp.Rational(critical * _BELOW)} if place == "critical" else {}
    moved = replace(system, parameters={**system.parameters, **below})
    return derive_generically(moved, derive, work, may_fix_all=False)


def _list_conditions_at_root(
    balance: LeadingBalance, near: TrialPoint, root: dict[sp.Symbol, Coefficient]
) -> list[Coefficient]:
    """What is positive if, at the critical rate, the point exists and its other modes decay."""
    there = near.move({})
    there.replace_values(root)
    with suppress(ArithmeticError):
        require_stability(list(map(there.replay, balance.slopes)), there)
        for y in balance.ansatz.system.squares & balance.factors.keys():
            there.require_sign(there.evaluate(balance.factors[y]))
    return there.positives


def _write_divisor(balance: LeadingBalance) -> sp.Expr:
    return sp.Mul(*{sp.denom(factor) for factor in balance.factors.values()})


def _find_criterion(jacobian: Matrix, point: TrialPoint) -> tuple[str, Coefficient]:
    """What vanishes when the mode that decays the least stops decaying."""
    options = []
    for block in split_blocks(jacobian):
        options += [(value, block) for value, _ in find_eigenvalues(block, point) if value]
    if not options:
        raise UnsupportedError("the point has no mode that decays")
    value, block = min(options, key=lambda option: abs(option[0].value.real))
    if len(matrix := reduce_by_symmetry(block, value)) > MOST_ROWS:
        raise FormulaTooLong
    if not value.value.imag:
        return "the determinant of the critical modes", expand_determinant(matrix)
    return "the Hurwitz determinant of the critical modes", _expand_hurwitz(matrix)


def _expand_hurwitz(matrix: Matrix) -> Coefficient:
    """It vanishes where two eigenvalues add up to zero."""
    size, zero = len(matrix), as_coefficient(0)
    sums = [
        add_up(expand_determinant(pick_block(matrix, x, x)) for x in combinations(range(size), k))
        for k in range(1, size + 1)
    ]
    factors = dict(enumerate([as_coefficient(1), *sums]))
    places = range(1, size)
    return expand_determinant([[factors.get(2 * j - i, zero) for j in places] for i in places])
