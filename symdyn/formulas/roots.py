"""Formulas for the root of some equations that lies near given numbers."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.formulas.elimination import Assignment, eliminate_by_algebra
from symdyn.formulas.implicit import bind_equations, define_root
from symdyn.formulas.polynomials import extract_polynomials, solve_polynomials, write_polynomial
from symdyn.formulas.series.coefficient import Coefficient, list_steps
from symdyn.formulas.series.point import WRITING, TrialPoint
from symdyn.formulas.series.tidy import FormulaTooLong

Residuals = Callable[[Assignment], list[Coefficient]]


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
            return _Progress(
                assignment, residuals, *eliminate_by_algebra(equations, set(unknowns), point)
            )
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
