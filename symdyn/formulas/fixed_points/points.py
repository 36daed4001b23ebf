"""A fixed point and its eigenvalues as formulas: exactly, or as a series in a small parameter."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.balance import Ansatz, Clock, LeadingBalance, Scale, solve_ansatz
from symdyn.formulas.conditions import derive_generically, move_to_users_values, state_conditions
from symdyn.formulas.eigenvalues import find_eigenvalues
from symdyn.formulas.fixed_points.branch import (
    SAME,
    bind_formulas,
    follow_branch,
    restrict_to_symmetry,
)
from symdyn.formulas.local import LocalSolution, expand_solution
from symdyn.formulas.names import add_suffix
from symdyn.formulas.presentation import Presenter, write_briefly
from symdyn.formulas.records import PointFormulas
from symdyn.formulas.roots import Guess
from symdyn.formulas.scaling import Guide, use_balances
from symdyn.formulas.series.point import TrialPoint, WorkBudget
from symdyn.formulas.series.series import NOTHING, CutSeries, Order, TermLevel
from symdyn.formulas.steps import record_balance
from symdyn.formulas.system import ScalarSystem


class NumericalPoint(NamedTuple):
    """One that the analysis found. ``unknowns`` has its place in a scalar system."""

    number: int
    role: str
    branch: str | None
    unknowns: Mapping[sp.Symbol, float]
    eigenvalues: np.ndarray | None


class NoExactFormula(UnsupportedError):
    def __init__(self) -> None:
        super().__init__("algebra does not solve its equations")


def solve_exactly(
    system: ScalarSystem, y: Mapping[sp.Symbol, float], error: float, point: TrialPoint
) -> LeadingBalance:
    """The fixed point near ``y``, which has this relative error. Its slopes are the Jacobian."""
    least = max(error, SAME) * max(1e-6, *map(abs, y.values()))
    scales = {
        x: Scale(
            Fraction(), Guess(value, error, add_suffix(x, "inf")) if abs(value) > least else None, 1
        )
        for x, value in y.items()
    }
    clock = Clock(sp.Dummy(), Order.of(-1), None, float)
    with suppress(ArithmeticError):
        if balance := solve_ansatz(Ansatz(system, clock, scales, point), is_explicit=True):
            return balance
    raise NoExactFormula


def derive_exact_point(
    system: ScalarSystem, found: NumericalPoint, states: list[str], work: WorkBudget
) -> PointFormulas:
    def derive(system: ScalarSystem, point: TrialPoint) -> PointFormulas:
        balance = _drop_singular_outputs(solve_exactly(system, found.unknowns, 1e-8, point))
        solution = _expand_outputs(balance, TermLevel.of(-0.5))
        return _PointWriter(found, states, balance, balance, None).write(solution)

    return derive_generically(system, derive, work, may_fix_all=False)


def derive_point_series(
    system: ScalarSystem,
    found: NumericalPoint,
    states: list[str],
    small: sp.Symbol,
    work: WorkBudget,
) -> PointFormulas:
    whole, value = system, system.parameters[small]
    restricted = restrict_to_symmetry(whole, found.unknowns)
    if not restricted.rates:
        raise UnsupportedError("its equations are singular")
    path = follow_branch(restricted, small, found.unknowns, work)
    clock = Clock(
        small,
        Order.of(-1),
        None,
        lambda moment: -math.log(abs(moment)),
        Fraction(1 if value > 0 else -1),
    )
    guide = Guide(path, clock, system.parameters)
    outputs = bind_formulas(list(restricted.outputs.values()), restricted, small, work)
    last = outputs(path.moments[-2], path.states[-2])

    def derive(system: ScalarSystem, point: TrialPoint) -> PointFormulas:
        def use(balance: LeadingBalance) -> PointFormulas:
            solution = _expand_outputs(balance, TermLevel.of(-1.0))
            limit = _find_jacobian_at_limit(system, balance, solution)
            sample = _BranchSample(path.moments[-2], last, path.errors[-2].max())
            return _PointWriter(found, states, balance, limit, sample).write(solution)

        return use_balances(restrict_to_symmetry(system, found.unknowns), guide, point, use)

    others = {x: each for x, each in system.parameters.items() if x != small}
    return derive_generically(replace(whole, parameters=others), derive, work, may_fix_all=False)


def _drop_singular_outputs(balance: LeadingBalance) -> LeadingBalance:
    ansatz, outputs = balance.ansatz, {}
    expander = ansatz.make_expander(balance.leading, 2)
    for name, formula in ansatz.system.outputs.items():
        with suppress(ArithmeticError):
            expander.expand(formula)
            outputs[name] = formula
    return replace(balance, ansatz=replace(ansatz, system=replace(ansatz.system, outputs=outputs)))


def _expand_outputs(balance: LeadingBalance, level: TermLevel) -> LocalSolution:
    """Down to this level, and a power further for any that is zero so far."""
    lower = level.multiply(TermLevel.of(-1.0))

    def is_enough(solution: LocalSolution) -> bool:
        return all(x.bound < (level if x.terms else lower) for x in solution.outputs)

    return expand_solution(balance, [], list(balance.ansatz.system.outputs.values()), is_enough)


def _find_jacobian_at_limit(
    system: ScalarSystem, balance: LeadingBalance, solution: LocalSolution
) -> LeadingBalance | None:
    """The leading order of the whole system, in which the point's symmetry may be broken."""
    ansatz, point = balance.ansatz, balance.ansatz.point
    with suppress(UnsupportedError, ArithmeticError):
        expander = ansatz.make_expander(solution.unknowns, 6)
        states = {x: expander.expand(formula) for x, formula in ansatz.system.states.items()}
        inner = ansatz.make_expander(states, 6)
        series = {y: inner.expand(system.definitions.get(y, y)) for y in system.rates}
        limits = {y: inner.find_limit(each) for y, each in series.items()}
        factors = {y: point.evaluate(point.write(x)) for y, x in limits.items() if x is not None}
        if len(factors) < len(limits):
            return None
        scales = {
            y: Scale(Fraction(), Guess(x.value, 0.0, y.name) if x else None, 1)
            for y, x in factors.items()
        }
        whole = Ansatz(system, ansatz.clock, scales, point)
        if not any(whole.read_rows(factors)):
            return LeadingBalance(whole, {}, whole.read_slopes(factors), None)
    return None


class _BranchSample(NamedTuple):
    """The outputs at a small value of the parameter, and the error of the unknowns there."""

    moment: Any
    outputs: np.ndarray
    error: float


@dataclass(frozen=True)
class _PointWriter:
    """``linear`` has the Jacobian. A series is checked against the ``sample``."""

    found: NumericalPoint
    states: list[str]
    balance: LeadingBalance
    linear: LeadingBalance | None
    sample: _BranchSample | None

    def write(self, solution: LocalSolution) -> PointFormulas:
        ansatz = self.balance.ansatz
        system, point, clock = ansatz.system, ansatz.point, ansatz.clock
        written = {
            name: self._write_series(series)
            for name, series in zip(system.outputs, solution.outputs, strict=True)
        }
        if self.sample:
            point.place(clock.variable, self.sample.moment)
        eigenvalues, escape = self._write_eigenvalues()
        formulas = [x for x in (*(x for x, _ in written.values()), *eigenvalues) if x is not None]
        validity = state_conditions(system, point)
        here = move_to_users_values(system, point, formulas)
        if self.sample:
            self._check_series(written, here, self.sample)
        else:
            self._check_eigenvalues(eigenvalues, here)
        presenter = Presenter(system, here)
        shown = {name: presenter.show(x) for name, (x, _) in written.items() if x is not None}
        notes = presenter.list_notes(validity)
        if missing := [name for name in written if name not in shown]:
            notes.append(f"The formula of {', '.join(missing)} is too long to write.")
        if self.sample and 0 in eigenvalues:
            notes.append(
                "An eigenvalue that is given as 0 is of a higher order, and of either sign."
            )
        if None in eigenvalues or not eigenvalues:
            notes.append("Not every eigenvalue has a formula that can be written.")
        return PointFormulas(
            *self.found[:3],
            state={name: x for name, x in shown.items() if name in self.states},
            observables={name: x for name, x in shown.items() if name not in self.states},
            eigenvalues=[x if x is None else presenter.show(x) for x in eigenvalues],
            escape_rate=None if escape is None else presenter.show(escape),
            small=clock.variable.name if self.sample else None,
            orders={name: x for name, (_, x) in written.items() if x is not None and name in shown},
            conditions=presenter.list_conditions(validity),
            constants=presenter.constants,
            notes=notes,
            steps=record_balance(self.balance, clock.formula)[0],
        )

    def _write_series(self, series: CutSeries) -> tuple[sp.Expr | None, sp.Expr | None]:
        """Its first two terms, and the power of the small parameter by which they err."""
        ansatz, terms, bound = self.balance.ansatz, list[sp.Expr](), series.bound
        for order, coefficient in series.terms:
            factor = (
                write_briefly(coefficient, ansatz.system, ansatz.point) if len(terms) < 2 else None
            )
            if factor is None or order.exponent.fraction is None or order.logs:
                bound = order.level
                break
            terms.append(factor * ansatz.clock.write_power(order.exponent.fraction))
        if series.terms and not terms:
            return None, None
        is_exact = bound == NOTHING or not self.sample
        return sp.Add(*terms), None if is_exact else sp.nsimplify(-bound.rank, tolerance=1e-9)

    def _write_eigenvalues(self) -> tuple[list[sp.Expr | None], sp.Expr | None]:
        """All of them, and the real part of the first if that is positive."""
        if self.linear is None:
            return [], None
        system, point = self.balance.ansatz.system, self.balance.ansatz.point
        found = []
        for speed, block in self.linear.split_by_speed():
            if block is None or speed.exponent.fraction is None:
                return [], None
            scale = self.linear.ansatz.clock.write_power(speed.exponent.fraction)
            for value, count in find_eigenvalues(block, point):
                formula = write_briefly(value, system, point)
                size = value.sign, value.sign * speed.rank.real, value.value.real
                found += [(size, None if formula is None else formula * scale)] * count
        found.sort(key=lambda each: each[0], reverse=True)
        (sign, *_), first = found[0]
        escape = point.tidier.tidy(first.xreplace({sp.I: 0})) if sign > 0 and first else None
        return [formula for _, formula in found], escape

    def _check_eigenvalues(self, eigenvalues: list[sp.Expr | None], here: TrialPoint) -> None:
        if (numbers := self.found.eigenvalues) is None or not len(numbers):
            return
        values = [complex(here.evaluate(x).value) for x in eigenvalues if x is not None and x != 0]
        if any(np.abs(numbers - x).min() > 1e-4 * np.abs(numbers).max() for x in values):
            raise UnsupportedError("its eigenvalues are not those that were found numerically")

    def _check_series(
        self,
        written: Mapping[str, tuple[sp.Expr | None, sp.Expr | None]],
        here: TrialPoint,
        sample: _BranchSample,
    ) -> None:
        """What is left must be small beside the last term."""
        for (name, (formula, _)), number in zip(written.items(), sample.outputs, strict=True):
            if formula is not None and formula != 0:
                parts = sp.Add.make_args(formula)
                small = self.balance.ansatz.clock.variable
                last = sp.Add(*(x for x in parts if x.has(small))) or formula
                miss = abs(number - here.evaluate(formula).value)
                if miss > 0.05 * abs(here.evaluate(last).value) + 1e3 * sample.error:
                    raise UnsupportedError(f"the series of {name} does not agree with its value")
