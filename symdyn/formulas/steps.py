"""The steps of a derivation, written down while they are at hand."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.balance import Ansatz, LeadingBalance
from symdyn.formulas.local import FreeMode, LocalSolution
from symdyn.formulas.names import add_suffix, claim_symbol, restore_indices
from symdyn.formulas.presentation import Presenter
from symdyn.formulas.records import BalanceSteps
from symdyn.formulas.series.coefficient import Coefficient
from symdyn.formulas.series.expander import Remainder
from symdyn.formulas.series.integrals import GaussianMean
from symdyn.formulas.series.point import WRITING, TrialPoint
from symdyn.formulas.series.series import CutSeries
from symdyn.model.limits import count_nodes

_LONGEST = 300  # nodes of a formula that is set out
_MOST_TERMS = 3


@dataclass(frozen=True)
class LawSteps:
    """``modes`` are exponents relative to the leading order. ``series`` are the first terms.

    Unless it ``is_whole``, some of either were too long to write.
    """

    balance: BalanceSteps
    modes: list[sp.Expr]
    series: dict[sp.Expr, sp.Expr]
    is_whole: bool


def raise_variable(variable: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """A power of exp(t) is written as one exponential."""
    return sp.exp(variable.exp * exponent) if isinstance(variable, sp.exp) else variable**exponent


def _try_writing(write: Callable[[], sp.Expr], point: TrialPoint) -> sp.Expr | None:
    with suppress(UnsupportedError, ArithmeticError), point.work.limit_writing(WRITING // 8):
        if count_nodes(formula := write()) <= _LONGEST:
            return formula
    return None


def record_balance(balance: LeadingBalance, variable: sp.Expr) -> tuple[BalanceSteps, Presenter]:
    """``variable`` stands for X. The constants' values are those just beside the user's."""
    ansatz = balance.ansatz
    system, point = ansatz.system, ansatz.point.move({})
    names = {y: add_suffix(y, "bar" if x.power else "inf") for y, x in ansatz.scales.items()}
    amplitudes = {y: claim_symbol(name, set(system.taken)) for y, name in names.items()}
    presenter = Presenter(system, point, stem="L")
    manifold = {
        y: _spell_terms(sp.Add.make_args(x), ansatz.point) for y, x in system.manifold.items()
    }
    factors = {
        y: _try_writing(partial(ansatz.point.write, x), point) for y, x in balance.values.items()
    }
    definitions = {
        y: x
        for y, x in system.definitions.items()
        if count_nodes(x) <= _LONGEST and not x.has(*point.abbreviations)
    }
    equations = _write_leading_equations(balance, amplitudes, presenter)
    steps = BalanceSteps(
        variable,
        {restore_indices(y): presenter.show(x) for y, x in definitions.items()},
        {restore_indices(y): restore_indices(x) for y, x in system.ties.items()},
        {restore_indices(y): presenter.show(x) for y, x in manifold.items()},
        {restore_indices(y): restore_indices(x) for y, x in _write_rates(ansatz).items()},
        {
            restore_indices(y): raise_variable(variable, sp.Rational(x.power))
            for y, x in ansatz.scales.items()
        },
        {restore_indices(y): restore_indices(x) for y, x in amplitudes.items()},
        [restore_indices(list(ansatz.scales)[k]) for k in ansatz.slaved],
        equations,
        {restore_indices(y): presenter.show(x) for y, x in factors.items() if x is not None},
        presenter.constants,
    )
    return steps, presenter


def _write_rates(ansatz: Ansatz) -> dict[sp.Symbol, sp.Expr]:
    """Those that are short. On a centre manifold, the terms of each that count most."""
    rates, point = ansatz.system.rates, ansatz.point
    if not ansatz.system.manifold:
        short = {y: x.doit() for y, x in rates.items() if count_nodes(x) <= _LONGEST}
        return {y: x for y, x in short.items() if not x.has(GaussianMean, *point.abbreviations)}

    def find_power(term: sp.Expr) -> Fraction:
        powers = term.as_powers_dict()
        return sum((x.power * int(powers.get(y, 0)) for y, x in ansatz.scales.items()), Fraction())

    written = {}
    for y, rate in rates.items():
        terms = [x for x in sp.Add.make_args(rate) if not x.has(Remainder, *point.measured)]
        largest = max(map(find_power, terms), default=None)
        written[y] = _spell_terms([x for x in terms if find_power(x) == largest], point)
    return written


def _spell_terms(terms: Sequence[sp.Expr], point: TrialPoint) -> sp.Expr:
    """Their sum, with a number for each coefficient whose formula is long."""
    total, spelt = sp.Add(*(x for x in terms if not x.has(Remainder))), {}
    for name in sorted(total.free_symbols & point.abbreviations, key=str):
        formula = _try_writing(partial(point.write, point.evaluate(name)), point)
        spelt[name] = formula or sp.Float(float(f"{point.find_float(name):.3g}"))
    return total.xreplace(spelt)


def _write_leading_equations(
    balance: LeadingBalance, amplitudes: dict[sp.Symbol, sp.Symbol], presenter: Presenter
) -> list[sp.Expr]:
    """With a symbol for each factor that is not zero."""
    ansatz, point = balance.ansatz, balance.ansatz.point
    if sum(map(count_nodes, ansatz.system.rates.values())) > 10 * _LONGEST:
        return []
    try:
        varied = [y for y, factor in balance.factors.items() if factor != 0]
        marks, rows = ansatz.read_general_rows(balance.values, varied)
    except (UnsupportedError, ArithmeticError):
        return []
    presenter.here.replace_values({mark: point.evaluate(mark) for mark in marks.values()})
    names = {mark: amplitudes[y] for y, mark in marks.items()}
    written = [_try_writing(partial(point.write, row), point) for row in rows if row]
    return [presenter.show(each, names) for each in written if each is not None]


def record_steps(
    balance: LeadingBalance, modes: Sequence[FreeMode], solution: LocalSolution, variable: sp.Expr
) -> LawSteps:
    steps, presenter = record_balance(balance, variable)
    point = balance.ansatz.point

    def write(coefficient: Coefficient) -> sp.Expr | None:
        formula = _try_writing(partial(point.write, coefficient), point)
        return None if formula is None else presenter.show(formula)

    def write_terms(series: CutSeries) -> sp.Expr:
        terms = []
        for order, coefficient in series.terms[:_MOST_TERMS]:
            factor = next(amplitudes) if coefficient.modes else write(coefficient)
            if factor is None or (exponent := write(order.exponent)) is None:
                cut.append(series)
                break
            power = raise_variable(variable, exponent)
            terms.append(factor * power * logarithm ** sp.Rational(order.logs))
        return sp.Add(*terms, evaluate=False) if terms else sp.S.Zero

    amplitudes = (claim_symbol(f"A_{k}", point.taken) for k in itertools.count(1))
    logarithm = sp.expand_log(sp.log(variable), force=True)
    cut: list[CutSeries] = []
    exponents = [x for x in (write(mode.exponent) for mode in modes) if x is not None]
    series = {restore_indices(y): write_terms(x) for y, x in solution.unknowns.items()}
    is_whole = not cut and len(exponents) == len(modes)
    return LawSteps(replace(steps, constants=presenter.constants), exponents, series, is_whole)
