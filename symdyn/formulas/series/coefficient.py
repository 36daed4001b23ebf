"""A formula that is known by its value at one point of the parameters.

Most coefficients of a series only decide what cancels, and for that a number with an error bound
is enough. Each remembers how it was made, so that the few in an answer can be written out.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, Union

import sympy as sp
from mpmath import MPContext

from symdyn.core.precision import get_context

BITS = 200
ROUNDING = 1e-58
_LOST = 1e-2  # a sum with this relative error is zero

Operand = Union["Coefficient", int, Fraction]
Operation = Callable[..., sp.Expr]


class Coefficient:
    """``operation`` makes its formula from those of its ``parts``. ``error`` is relative.

    ``modes`` has a bit for each free mode whose amplitude went into it. Such a coefficient
    has no formula. ``fraction`` is its value if that is plainly rational.
    """

    __slots__ = ("error", "formula", "fraction", "modes", "operation", "parts", "value")

    def __init__(
        self,
        value: Any,
        error: float = ROUNDING,
        operation: Operation | None = None,
        parts: Sequence["Coefficient"] = (),
        formula: sp.Expr | None = None,
    ) -> None:
        self.value, self.error, self.formula = value, error, formula
        self.operation, self.parts = operation, parts
        self.fraction: Fraction | None = None
        self.modes = 0
        for part in parts:
            self.modes |= part.modes

    def __bool__(self) -> bool:
        return self.fraction is None or bool(self.fraction)

    def __add__(self, other: Operand) -> "Coefficient":
        return add_up((self, as_coefficient(other)))

    def __sub__(self, other: Operand) -> "Coefficient":
        return self + -as_coefficient(other)

    def __neg__(self) -> "Coefficient":
        return self * -1

    def __mul__(self, factor: Operand) -> "Coefficient":
        other = as_coefficient(factor)
        if self.fraction is not None and other.fraction is not None:
            return as_coefficient(self.fraction * other.fraction)
        for plain, rest in ((self, other), (other, self)):
            if plain.fraction is not None and plain.fraction in (0, 1):
                return rest if plain.fraction else plain
        error = self.error + other.error
        return Coefficient(self.value * other.value, error, sp.Mul, (self, other))

    def __truediv__(self, other: Operand) -> "Coefficient":
        return self * as_coefficient(other) ** -1

    def __pow__(self, exponent: Operand) -> "Coefficient":
        power = as_coefficient(exponent)
        is_whole = power.fraction is not None and power.fraction.denominator == 1
        if self.fraction is not None and (is_whole or self.fraction in (0, 1)):
            return as_coefficient(self.fraction ** (int(power.value) if is_whole else power.sign))
        if not is_whole and (self.value.imag or self.sign < 0):
            raise ArithmeticError("a root of a number that is not positive")
        error = self.error * (1 + float(abs(power.value))) + (0 if is_whole else power.error)
        return Coefficient(self.value**power.value, error, sp.Pow, (self, power))

    @property
    def sign(self) -> int:
        """That of its real part."""
        return (self.value.real > 0) - (self.value.real < 0)


def as_coefficient(number: Operand) -> Coefficient:
    if isinstance(number, Coefficient):
        return number
    return _make_fraction(get_context(), number.numerator, number.denominator)


@lru_cache(maxsize=10_000)
def _make_fraction(mp: MPContext, numerator: int, denominator: int) -> Coefficient:
    exact = Coefficient(mp.mpf(numerator) / denominator)
    exact.fraction, exact.formula = (
        Fraction(numerator, denominator),
        sp.Rational(numerator, denominator),
    )
    return exact


def add_up(terms: Iterable[Coefficient]) -> Coefficient:
    """The sum, which is exactly zero if it is lost in the errors of its terms."""
    kept = [term for term in terms if term]
    if len(kept) == 1:
        return kept[0]
    fractions = [term.fraction for term in kept if term.fraction is not None]
    if len(fractions) == len(kept):
        return as_coefficient(sum(fractions, Fraction()))
    total = get_context().fsum([term.value for term in kept])
    size = abs(complex(total))
    error = sum(term.error * abs(complex(term.value)) for term in kept) / size if size else 1.0
    return Coefficient(total, error, sp.Add, kept) if error < _LOST else as_coefficient(0)


def list_steps(
    results: Iterable[Coefficient], is_done: Callable[[Coefficient], bool]
) -> Iterator[Coefficient]:
    """All that went into the results, each after its parts, as far as it is not done."""
    seen, pending = set[int](), [(result, False) for result in results]
    while pending:
        last, is_ready = pending.pop()
        if is_ready:
            yield last
        elif id(last) not in seen and not is_done(last):
            seen.add(id(last))
            pending += [(last, True), *((part, False) for part in last.parts)]


def make_inexact(value: Any, error: float, formula: sp.Expr | None = None) -> Coefficient:
    """A number that was found to within an absolute ``error``."""
    if not error < _LOST * abs(value):
        return as_coefficient(0)
    relative = max(float(error / abs(value)), ROUNDING)
    return Coefficient(get_context().convert(value), relative, formula=formula)
