"""What stable formulas are built from. None of it counts as a kink."""

from typing import Any

import sympy as sp


class either(sp.Function):
    """``either(c, a, b)``: two ways to compute one function, of which ``a`` is used if c > 0."""

    @classmethod
    def eval(cls, condition: sp.Expr, above: sp.Expr, below: sp.Expr) -> sp.Expr | None:
        if above == below:
            return above
        return (above if condition > 0 else below) if condition.is_Number else None

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        condition, *ways = self.args
        return self.func(condition, *(way.diff(variable) for way in ways))


class patch(either):
    """An `either` whose last argument is the formula as written, and fit to be shown."""


class horner(sp.Function):
    """``horner(x, c0, c1, ...)`` is c0 + c1 x + ..., in a form that SymPy leaves whole."""

    @classmethod
    def eval(cls, x: sp.Expr, *coefficients: sp.Expr) -> sp.Expr | None:
        return coefficients[0] if len(coefficients) == 1 or x == 0 else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x, _, *higher = self.args
        return horner(x, *(k * coefficient for k, coefficient in enumerate(higher, 1)))


class quotient(sp.Function):
    """a/b, in a form whose power SymPy does not turn into a ratio of powers."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 if argindex == 1 else -self) / self.args[1]


class Shift(sp.Function):
    """A scale that cancels from the formula in which it stands, and so counts as a constant."""

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        return sp.S.Zero


class peak(Shift):
    """The larger of two numbers."""


class peak_term(Shift):
    """The largest term of the sum that is its argument."""


class peak_index(Shift):
    """The index of the first largest term of a single sum. Users write it as argmax."""

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        total = self.args[0]
        index, term = printer._print(total.variables[0]), printer._print(total.function)
        text = rf"\operatorname{{argmax}}_{{{index}}}({term})"
        return f"{text}^{{{exp}}}" if exp else text
