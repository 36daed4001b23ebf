"""One point of the parameters, at which formulas are evaluated and their signs decided."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.codegen.runtime import orthants
from symdyn.core.errors import UnsupportedError
from symdyn.core.precision import get_context
from symdyn.formulas.names import claim_symbol
from symdyn.formulas.series.coefficient import (
    BITS,
    ROUNDING,
    Coefficient,
    add_up,
    as_coefficient,
    list_steps,
    make_inexact,
)
from symdyn.formulas.series.integrals import (
    GaussianMean,
    TailIntegral,
    integrate_normal,
    integrate_tail,
)
from symdyn.formulas.series.linear import factor_covariance, split_moments
from symdyn.formulas.series.tidy import FormulaTooLong, Tidier
from symdyn.gaussian.orthants import Orthant, orthant2
from symdyn.model.functions import FUNCTIONS, Kinked, step, where
from symdyn.model.limits import count_nodes

MAX_WORK = 3_000_000
"""Products of two terms. A step of algebra counts for more."""
_ALGEBRA = 30
WRITING = 250_000
"""The work that the formulas of one result may take."""
_BRIEF = 30  # nodes
_MOST_STEPS, _LONGEST = 4000, 4000  # operations that make one formula, and nodes in one of them
_SPECIAL = (-1.0, -0.5, 0.5, 1.0)  # where functions have simple values


class OutOfWork(UnsupportedError):
    def __init__(self) -> None:
        super().__init__(f"the derivation takes more than {MAX_WORK:,} steps")


class WorkBudget:
    """Counts steps, so that whether a formula is found does not depend on the processor."""

    def __init__(self) -> None:
        self.left = MAX_WORK
        self._writing_ends = -math.inf

    def spend(self, work: int) -> None:
        self.left -= work
        if self.left < 0:
            raise OutOfWork
        if self.left < self._writing_ends:
            raise FormulaTooLong

    @contextmanager
    def limit_writing(self, work: int) -> Iterator[None]:
        """Within this, a formula that takes more work is too long."""
        outer = self._writing_ends
        self._writing_ends = max(outer, self.left - work, work // 2)
        try:
            yield
        finally:
            self._writing_ends = outer


class ImplicitRoot(NamedTuple):
    """Constants that make some ``equations`` zero. Those are None if they are too long to write."""

    symbols: tuple[sp.Symbol, ...]
    equations: tuple[sp.Expr, ...] | None
    find_residuals: Callable[["TrialPoint"], list[Coefficient]]


class TrialPoint:
    """Values of symbols, and what has been assumed about formulas in them.

    ``positives`` were taken to be positive. ``implicit`` has the constants that are defined
    together as a root of some equations, and ``measured`` those that only a path can tell.
    Those in ``read_off`` were taken from a path because their formulas are too long.
    """

    def __init__(self, values: Mapping[sp.Symbol, Any], taken: set[str], work: WorkBudget) -> None:
        self.taken, self.work = set(taken), work
        self.positives: list[Coefficient] = []
        self.implicit: list[ImplicitRoot] = []
        self.measured: set[sp.Symbol] = set()
        self.read_off: set[sp.Symbol] = set()
        self.tidier = Tidier(self._find_sign, self._note_positive, work.spend)
        self._known: dict[sp.Basic, Coefficient] = {}
        self._applied: dict[tuple[Any, ...], Coefficient] = {}
        self._abbreviated: dict[sp.Symbol, Coefficient] = {}
        for symbol, value in values.items():
            self.place(symbol, value)

    def place(self, symbol: sp.Symbol, value: Any, error: float = ROUNDING) -> None:
        """Give a symbol its value. It must not have been used with another."""
        number = Coefficient(get_context().convert(value), error, formula=symbol)
        self._known[symbol] = number if value else as_coefficient(0)

    def name_constant(self, wish: str, value: Any) -> sp.Symbol:
        if (symbol := sp.Symbol(wish)) in self.measured and self.evaluate(symbol).value == value:
            return symbol
        self.place(symbol := claim_symbol(wish, self.taken), value)
        return symbol

    def move(self, values: Mapping[sp.Symbol, Any], error: float = ROUNDING) -> "TrialPoint":
        """A point with some other values, at which nothing has been assumed."""
        moved = TrialPoint({}, self.taken, self.work)
        moved.implicit, moved.measured, moved.read_off = self.implicit, self.measured, self.read_off
        moved._known, moved._abbreviated = self._known, self._abbreviated
        moved.replace_values({})
        for symbol, value in values.items():
            moved.place(symbol, value, error)
        return moved

    def replace_values(self, values: Mapping[sp.Basic, Coefficient]) -> None:
        """Give some symbols other values."""
        placed = (x for x in self._known if x.is_Symbol and x not in self._abbreviated)
        self._known, self._applied = {x: self._known[x] for x in placed} | dict(values), {}

    def require_sign(self, coefficient: Coefficient) -> int:
        """The sign of its real part, which is from now on a condition."""
        if coefficient.fraction is None and not coefficient.modes:
            self.positives.append(coefficient * coefficient.sign)
        return coefficient.sign

    def _find_sign(self, expr: sp.Expr) -> int:
        return self.evaluate(expr).sign

    def _note_positive(self, expr: sp.Expr) -> None:
        if expr.is_Add and expr.free_symbols:
            self.require_sign(self.evaluate(expr))

    def evaluate(self, expr: sp.Expr) -> Coefficient:
        if expr not in self._known:
            self._known[expr] = self._work_out(expr)
        return self._known[expr]

    def find_float(self, expr: sp.Expr) -> float:
        return float(self.evaluate(expr).value.real)

    def _work_out(self, expr: sp.Expr) -> Coefficient:
        if expr.is_Rational:
            return as_coefficient(Fraction(expr.p, expr.q))
        if expr in (sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise ZeroDivisionError("a formula has no finite value")
        if expr.is_Atom and expr.is_number:
            error = 2.0**-expr._prec if expr.is_Float else 0.0
            value = get_context().convert(expr._to_mpmath(BITS))
            return Coefficient(value, ROUNDING + error, formula=expr)
        if isinstance(expr, TailIntegral):
            self.work.spend(20 * _ALGEBRA)
            return make_inexact(*integrate_tail(expr, self.find_float), expr)
        if isinstance(expr, GaussianMean):
            return self._integrate_normal(expr)
        if expr in self._abbreviated:
            return self.replay([self._abbreviated[expr]])[0]
        if isinstance(expr, Kinked):
            return self.evaluate(choose_branch(expr, self.require_sign(self.evaluate(expr.kink))))
        return self._operate(expr.func, [self.evaluate(part) for part in expr.args])

    def _operate(self, operation: Any, parts: list[Coefficient]) -> Coefficient:
        if operation is sp.Add:
            return add_up(parts)
        if operation is sp.Mul:
            return reduce(mul, parts)
        return parts[0] ** parts[1] if operation is sp.Pow else self.apply(operation, parts)

    def replay(self, coefficients: Sequence[Coefficient]) -> list[Coefficient]:
        """Coefficients that were made at another point, by the same steps at this one."""
        here: dict[int, Coefficient] = {}
        for made in list_steps(coefficients, lambda _: False):
            parts = [here[id(part)] for part in made.parts]
            here[id(made)] = (
                self._operate(made.operation, parts) if parts else self.evaluate(made.formula)
            )
        self.work.spend(len(here))
        return [here[id(each)] for each in coefficients]

    @property
    def abbreviations(self) -> set[sp.Symbol]:
        return set(self._abbreviated)

    def abbreviate(self, coefficient: Coefficient, work: int = WRITING // 50) -> sp.Expr:
        """Its formula if that is brief and takes little ``work``, and else a symbol for it."""
        if coefficient.fraction is not None:
            return coefficient.formula
        with suppress(FormulaTooLong), self.work.limit_writing(work):
            if count_nodes(formula := self.write(coefficient)) <= _BRIEF:
                return formula
        symbol = claim_symbol(f"k_{len(self._abbreviated) + 1}", self.taken)
        self._known[symbol] = self._abbreviated[symbol] = coefficient
        return symbol

    def _integrate_normal(self, mean: GaussianMean) -> Coefficient:
        means, rows = split_moments(
            [self.evaluate(each) for each in mean.moments], len(mean.fields)
        )
        directions = {
            k: np.array([float(x.value / column[k].value ** 0.5) for x in column])
            for k, column in factor_covariance(rows, mean.order_fields()).items()
        }
        self.work.spend(20 * _ALGEBRA * len(directions))
        centre = np.array([float(each.value) for each in means])
        return make_inexact(*integrate_normal(mean, centre, directions, self.find_float), mean)

    def apply(self, function: Any, arguments: Sequence[Coefficient]) -> Coefficient:
        """The value of a pointwise function, or of an orthant's probability."""
        key = (function, *(each.value for each in arguments))
        if key not in self._applied:
            self._applied[key] = self._calculate(function, list(map(_recognise_special, arguments)))
        return self._applied[key]

    def _calculate(self, function: Any, arguments: Sequence[Coefficient]) -> Coefficient:
        if all(argument.fraction is not None for argument in arguments):
            exact = function(*map(self.write, arguments))
            if exact.func != function:
                return self.evaluate(exact)
        calculate, rounding = _find_calculation(function)
        values, error = [x.value for x in arguments], max(x.error for x in arguments)
        value, shrink = calculate(*values), 1 - get_context().mpf(max(error, rounding))
        if not get_context().isfinite(value) or value.imag:
            raise ArithmeticError(f"{function.__name__} has no finite real value")
        change = abs(calculate(*(x * shrink for x in values)) - value)
        if found := make_inexact(value, change + rounding * abs(value)):
            return Coefficient(found.value, found.error, function, arguments)
        return found

    def write(self, coefficient: Coefficient) -> sp.Expr:
        """Its formula, in a short form."""
        self.work.spend(0)
        unwritten = list_steps([coefficient], lambda part: part.formula is not None)
        if len(steps := list(itertools.islice(unwritten, _MOST_STEPS))) == _MOST_STEPS:
            raise FormulaTooLong
        for made in steps:
            assert made.operation, "a free mode has no formula"
            formulas = [part.formula for part in made.parts]
            if (size := sum(map(count_nodes, formulas))) > _LONGEST:
                raise FormulaTooLong
            self.work.spend(_ALGEBRA + size)
            made.formula = self.tidier.combine(made.operation, *formulas)
        return self.tidier.factor(coefficient.formula)


def choose_branch(call: Kinked, side: int) -> sp.Expr:
    """What a kinked function is on one side of its kink."""
    if isinstance(call, where):
        return call.args[1 if side > 0 else 2]
    kink = sp.Dummy()
    spelling = call.func(kink).in_steps().xreplace({step(kink): sp.Rational(1 + side, 2)})
    return spelling.xreplace({kink: call.kink})


def _recognise_special(coefficient: Coefficient) -> Coefficient:
    value = complex(coefficient.value)
    special = (Fraction(x) for x in _SPECIAL if abs(value - x) < 1e-6)
    return next((as_coefficient(x) for x in special if not coefficient - x), coefficient)


def _find_calculation(function: Any) -> tuple[Callable[..., Any], float]:
    """A function of mpmath's numbers, and its relative error."""
    mp, name = get_context(), function.__name__
    if function is orthant2:
        return lambda *x: mp.convert(orthant2(*(sp.Float(y, 30) for y in x))._to_mpmath(90)), 1e-24
    if issubclass(function, Orthant):
        return lambda *x: mp.convert(getattr(orthants, name)(*map(float, x))), 1e-13
    if name not in FUNCTIONS:
        raise UnsupportedError(f"no series is known for the function {name}")
    return lambda *x: mp.convert(FUNCTIONS[name].mpmath(*x)), ROUNDING
