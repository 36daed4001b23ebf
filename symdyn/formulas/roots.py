"""Formulas for the root of some equations that lies near given numbers."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.solvers.solvers import unrad

from symdyn.formulas.implicit import bind_equations, define_root
from symdyn.formulas.polynomials import extract_polynomials, solve_polynomials, write_polynomial
from symdyn.formulas.series.coefficient import Coefficient, list_steps
from symdyn.formulas.series.integrals import GaussianMean, TailIntegral
from symdyn.formulas.series.point import WRITING, TrialPoint
from symdyn.formulas.series.tidy import FormulaTooLong
from symdyn.model.limits import count_nodes

Assignment = dict[sp.Symbol, sp.Expr]
Residuals = Callable[[Assignment], list[Coefficient]]

_VANISHING = 0.05  # of the terms of a sum, at the guess
_LONGEST = 1500  # nodes of an equation that is still solved
_MOST_UNDER_ROOTS = 2  # unknowns of an equation that is freed of its roots
_INVERSES = {sp.exp: sp.log, sp.log: sp.exp, sp.asin: sp.sin, sp.atan: sp.tan, sp.tanh: sp.atanh}


class Guess(NamedTuple):
    """A number that is not zero, its relative ``error``, and a name for it should it need one."""

    value: Any
    error: float
    name: str
    is_amplitude: bool = False
    """Whether it multiplies a power of the large variable, and so is no limit."""


def make_generic(position: int) -> float:
    """Numbers between 1 and 2 with no simple relation among them."""
    return 1 + (math.sqrt(2 + position) * math.e) % 1


def solve_near(
    find_residuals: Residuals,
    guesses: Mapping[sp.Symbol, Guess],
    point: TrialPoint,
    parameters: Sequence[sp.Symbol],
    is_large: bool,
    is_explicit: bool,
) -> Assignment | None:
    """A formula for each unknown, confirmed by substitution. None if there is no root nearby.

    What the equations leave open becomes a measured constant, and what algebra cannot solve an
    implicit one, unless it must be explicit. Numbers that look equal or simple are tried as such,
    first if the system is large.
    """
    marks = {x: sp.Dummy() for x in guesses}
    for k, (x, guess) in enumerate(guesses.items()):
        point.place(marks[x], guess.value * (1 + 1e-7 * make_generic(k)))
    plain, equal = dict(marks), _tie_equal(marks, guesses)
    kinds = ((), parameters, [sp.sqrt(x) for x in parameters if point.evaluate(x).sign > 0])
    simple = [_recognise_simple(equal, guesses, point, formulas) for formulas in kinds]
    attempts = [*simple, equal, plain] if is_large else [plain, equal, *simple]
    attempts = [each for k, each in enumerate(attempts) if each not in attempts[:k]]
    origins = {mark: guesses[x] for x, mark in marks.items()}

    def finish(progress: _Progress) -> Assignment | None:
        kept, measured, taken = len(point.implicit), set(point.measured), set(point.taken)
        with suppress(ArithmeticError, np.linalg.LinAlgError):
            found = _name_open_unknowns(progress, origins, point)
            is_near = all(_is_close(point.evaluate(found[x]), each) for x, each in guesses.items())
            if is_near and not any(find_residuals(found)):
                return found
        point.measured, point.taken = measured, taken
        del point.implicit[kept:]
        return None

    unfinished = []
    for assignment in attempts:
        with suppress(ArithmeticError):
            residuals = list(filter(None, find_residuals(assignment)))
            if is_explicit and is_large and _is_transcendental(residuals, set(origins)):
                continue
            progress = _solve_by_algebra(residuals, assignment, origins, point)
            if progress.left == [] and (found := finish(progress)) is not None:
                return found
            unfinished += [progress] if progress.left != [] and not is_explicit else []
    for progress in sorted(unfinished, key=lambda each: each.assignment != equal):
        if (found := finish(progress)) is not None:
            return found
    return None


def _is_transcendental(residuals: list[Coefficient], unknowns: set[sp.Symbol]) -> bool:
    holding: set[int] = set()
    for step in list_steps(residuals, lambda _: False):
        if step.formula in unknowns or any(id(part) in holding for part in step.parts):
            holding.add(id(step))
            if step.parts and step.operation not in (sp.Add, sp.Mul, sp.Pow):
                return True
    return False


def _find_tolerance(guess: Guess) -> float:
    return min(max(5 * guess.error, 1e-9), 0.05)


def _is_close(found: Coefficient, guess: Guess) -> bool:
    """The point may be a little off the one at which the guess was made."""
    return bool(abs(found.value / guess.value - 1) < max(0.2, 2 * guess.error))


def _tie_equal(marks: Assignment, guesses: Mapping[sp.Symbol, Guess]) -> Assignment:
    tied = dict(marks)
    for a, b in itertools.combinations(guesses, 2):
        ratio = guesses[b].value / guesses[a].value
        if abs(abs(ratio) - 1) < _find_tolerance(guesses[a]) and tied[b] == marks[b]:
            tied[b] = tied[a] if ratio > 0 else -tied[a]
    return tied


def _recognise_simple(
    tied: Assignment,
    guesses: Mapping[sp.Symbol, Guess],
    point: TrialPoint,
    symbols: Sequence[sp.Expr],
) -> Assignment:
    """These ``symbols``, or else small fractions, in place of unknowns that seem to be such."""
    simple = dict(tied)
    for x, guess in guesses.items():
        if guess.is_amplitude:
            continue
        size, tolerance = float(abs(guess.value)), _find_tolerance(guess)
        fraction = Fraction(size).limit_denominator(4)
        near = [p for p in symbols if abs(abs(point.find_float(p)) / size - 1) < tolerance + 1e-3]
        if near:
            simple[x] = near[0] * sp.sign(point.evaluate(near[0]).sign * guess.value)
        elif abs(fraction / size - 1) < tolerance and fraction.numerator <= 4:
            simple[x] = sp.Rational(fraction) * (1 if guess.value > 0 else -1)
    return simple


class _Progress(NamedTuple):
    """What algebra has ``solved``. The equations ``left`` are None if too long to write."""

    assignment: Assignment
    residuals: list[Coefficient]
    solved: Assignment
    left: list[sp.Expr] | None


def _solve_by_algebra(
    residuals: list[Coefficient],
    assignment: Assignment,
    origins: Mapping[sp.Symbol, Guess],
    point: TrialPoint,
) -> _Progress:
    unknowns = [x for x in origins if sp.Tuple(*assignment.values()).has(x)]
    if residuals and not unknowns:
        raise ArithmeticError("these values are no root")
    amplitudes = [x for x in unknowns if origins[x].is_amplitude]
    with suppress(ArithmeticError):
        values = [point.evaluate(x) for x in amplitudes]
        if amplitudes and (
            found := solve_polynomials(extract_polynomials(residuals, amplitudes, point), values)
        ):
            solved = {
                amplitudes[k]: write_polynomial(x, amplitudes, point.abbreviate)
                for k, x in found.items()
            }
            if all(_is_close(point.evaluate(x), origins[mark]) for mark, x in solved.items()):
                return _Progress(assignment, residuals, solved, [])
    try:
        with point.work.limit_writing(WRITING):
            equations = [point.write(each) for each in residuals]
            return _Progress(assignment, residuals, *_eliminate(equations, set(unknowns), point))
    except FormulaTooLong:
        return _Progress(assignment, residuals, {}, None)


def _name_open_unknowns(
    progress: _Progress, origins: Mapping[sp.Symbol, Guess], point: TrialPoint
) -> Assignment:
    """Those that the equations left decide become implicit constants, and the others measured."""
    assignment, residuals, solved, left = progress
    unknowns = sp.Tuple(*assignment.values()).free_symbols
    open_ones = [x for x in origins if x in unknowns - solved.keys()]
    names = {x: point.name_constant(origins[x].name, origins[x].value) for x in open_ones}
    point.measured |= set(names.values())

    def replay(at: TrialPoint) -> list[Coefficient]:
        at.replace_values({mark: at.evaluate(name) for mark, name in names.items()})
        return at.replay(residuals)

    if left is None:
        define_root(list(names.values()), None, replay, point)
    elif left:
        equations = tuple(each.xreplace(names) for each in left)
        define_root(list(names.values()), equations, bind_equations(equations), point)
    marked = point.move({})
    marked.replace_values({mark: point.evaluate(name) for mark, name in names.items()})
    found = {}
    for x, value in assignment.items():
        formula = value.xreplace(solved)
        if formula.free_symbols & point.abbreviations:
            found[x] = point.abbreviate(marked.evaluate(formula))
        else:
            found[x] = point.tidier.tidy(formula.xreplace(names))
    return found


def _eliminate(
    equations: list[sp.Expr], unknowns: set[sp.Symbol], point: TrialPoint
) -> tuple[Assignment, list[sp.Expr]]:
    """The unknowns that can be solved for, one after another, and the equations that are left."""
    solved: Assignment = {}
    while equations := list(dict.fromkeys(pick_vanishing_factor(x, point) for x in equations)):
        if not all(each.has(*unknowns) for each in equations):
            raise ArithmeticError("an equation holds only at special values of the parameters")
        options = [(each, x) for each in equations for x in each.free_symbols & unknowns]
        options.sort(key=lambda option: _rate_difficulty(option[0], option[1], unknowns, point))
        roots = (
            (x, root)
            for each, x in options
            if each.is_polynomial(x) or _count_unknowns(each, unknowns) <= _MOST_UNDER_ROOTS
            if (root := solve_for(each, x, point)) is not None
        )
        if (step := next(roots, None)) is None:
            break
        values = dict([step])
        solved = {
            x: point.tidier.tidy(root.xreplace(values)) for x, root in solved.items()
        } | values
        changed = (each.xreplace(values) for each in equations)
        equations = [point.tidier.tidy(each) for each in changed if point.evaluate(each)]
    return solved, equations


def _count_unknowns(equation: sp.Expr, unknowns: set[sp.Symbol]) -> int:
    return len(equation.free_symbols & unknowns)


def _rate_difficulty(
    equation: sp.Expr, x: sp.Symbol, unknowns: set[sp.Symbol], point: TrialPoint
) -> tuple[Any, ...]:
    is_linear = equation.is_polynomial(x) and not equation.diff(x).has(x)
    count = _count_unknowns(equation, unknowns)
    return not is_linear and count > 1, count, count_nodes(equation), point.find_float(x)


def pick_vanishing_factor(expr: sp.Expr, point: TrialPoint) -> sp.Expr:
    """The factor that is nearly zero at the point."""

    def measure_share(total: sp.Expr) -> float:
        terms = [point.evaluate(term).value for term in sp.Add.make_args(total)]
        if isinstance(total, GaussianMean | TailIntegral | sp.Function):
            return min(float(abs(terms[0])), 1.0)
        return float(abs(sum(terms)) / (sum(map(abs, terms)) or 1))

    factors = [base for base, power in point.tidier.list_factors(expr)[1].items() if power > 0]
    best = min(factors, key=measure_share, default=sp.S.One)
    if measure_share(best) > _VANISHING:
        raise ArithmeticError("the equations have no root nearby")
    return best


def solve_for(equation: sp.Expr, x: sp.Symbol, point: TrialPoint) -> sp.Expr | None:
    """The root that is nearest to the value of ``x``, if algebra gives it."""
    if count_nodes(equation) > _LONGEST:
        return None
    roots = []
    for root in _list_roots(equation, x, point):
        with suppress(ArithmeticError):
            roots.append((abs(point.evaluate(root).value - point.evaluate(x).value), root))
    miss, root = min(roots, key=lambda pair: pair[0], default=(math.inf, None))
    return point.tidier.tidy(root) if miss <= 0.2 * abs(point.evaluate(x).value) else None


def _list_roots(equation: sp.Expr, x: sp.Symbol, point: TrialPoint) -> Iterator[sp.Expr]:
    holders = {f for term in sp.Add.make_args(equation) for f in sp.Mul.make_args(term) if f.has(x)}
    powers = [holder.as_base_exp() for holder in holders]
    if all(base == x and power.is_Rational for base, power in powers):
        yield from _solve_polynomial(equation, x, [power for _, power in powers], point)
    elif len(holders) == 1 and ((holder := holders.pop()).is_Pow or holder.func in _INVERSES):
        value = -equation.xreplace({holder: 0}) / equation.coeff(holder)
        if holder.is_Pow and not holder.exp.has(x):
            inner = holder.base - value ** (1 / holder.exp)
        else:
            inner = holder.args[0] - _INVERSES.get(holder.func, sp.Id)(value)
        if not holder.is_Pow or not holder.exp.has(x):
            yield from _list_roots(sp.expand_mul(inner), x, point)
    elif all(power.is_Rational and base.is_polynomial(x) for base, power in powers):
        roots = {base for base, power in powers if not power.is_Integer}
        if len(roots) <= 3 and count_nodes(equation) < _LONGEST / 5:
            with suppress(NotImplementedError, ArithmeticError, FormulaTooLong):
                polynomial, change = unrad(equation, x) or (sp.S.One, True)
                if not change:
                    polynomial = pick_vanishing_factor(point.tidier.tidy(polynomial), point)
                    yield from _list_roots(polynomial, x, point) if polynomial != equation else ()


def _solve_polynomial(
    equation: sp.Expr, x: sp.Symbol, powers: list[sp.Rational], point: TrialPoint
) -> Iterator[sp.Expr]:
    """The roots of one that is linear or quadratic in a power of ``x``."""
    unit = sp.gcd(powers) if len(powers) > 1 else powers[0]
    parts = [sp.S.Zero] * 3
    if max(powers) > 2 * unit or min(powers) < 0:
        return
    for term in sp.Add.make_args(equation):
        factor, power = term.as_coeff_exponent(x)
        parts[int(power / unit)] += factor
    c, b, a = parts
    values = [-c / b] if a == 0 else []
    if a != 0:
        is_real = point.evaluate(square := b**2 - 4 * a * c).sign >= 0
        root = sp.sqrt(square) if is_real else sp.I * sp.sqrt(-square)
        values = [(side * root - b) / (2 * a) for side in (1, -1)]
    for value in values:
        yield from [value] if unit == 1 else [value ** (1 / unit), -((-value) ** (1 / unit))]
        if unit.is_even:
            yield -(value ** (1 / unit))
