"""The pointwise functions: one row for each, which every back end reads.

Kinked functions are symdyn's own classes. Their derivatives are the ones that SGD uses, which
hold almost everywhere, so no delta function appears; the averaging rules treat jumps themselves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from scipy import special
from sympy.codegen.cfunctions import expm1, log1p


class Pointwise(sp.Function):
    """A function defined by ``standard``, its spelling in SymPy's own terms."""

    @staticmethod
    def standard(*args: Any) -> sp.Expr:
        raise NotImplementedError

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        return self.standard(*self.args)._eval_evalf(prec) if self.is_number else None


class Kinked(Pointwise):
    """A function that is smooth except where ``kink`` is zero."""

    @property
    def kink(self) -> sp.Expr:
        return self.args[0]

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        return cls.standard(*args) if all(arg.is_comparable for arg in args) else None

    def in_steps(self) -> sp.Expr:
        """The same function almost everywhere, with `step` as its only kink."""
        raise NotImplementedError


class step(Kinked):
    """0 below zero, 1 above, and 1/2 at zero."""

    standard = staticmethod(sp.Heaviside)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero

    def in_steps(self) -> sp.Expr:
        return self


class sign(Kinked):
    standard = staticmethod(sp.sign)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero

    def in_steps(self) -> sp.Expr:
        return 2 * step(self.kink) - 1


class relu(Kinked):
    standard = staticmethod(lambda x: sp.Max(x, 0))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return step(self.kink)

    def in_steps(self) -> sp.Expr:
        return self.kink * step(self.kink)


class absolute(Kinked):
    standard = staticmethod(sp.Abs)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sign(self.kink)

    def in_steps(self) -> sp.Expr:
        return self.kink * (2 * step(self.kink) - 1)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        return rf"\left|{printer._print(self.kink)}\right|" + (f"^{{{exp}}}" if exp else "")


class where(Kinked):
    """``where(c, a, b)`` is ``a`` if ``c > 0`` and ``b`` otherwise: conditions, max and min."""

    standard = staticmethod(lambda c, a, b: sp.Piecewise((a, c > 0), (b, True)))

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        condition, above, below = args
        if above == below:
            return above
        return (above if condition > 0 else below) if condition.is_comparable else None

    def _eval_derivative(self, variable: sp.Expr) -> sp.Expr:
        return where(self.kink, *(branch.diff(variable) for branch in self.args[1:]))

    def in_steps(self) -> sp.Expr:
        condition, above, below = self.args
        return below + (above - below) * step(condition)


class sigmoid(Pointwise):
    standard = staticmethod(lambda x: 1 / (1 + sp.exp(-x)))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])


class softplus(Pointwise):
    standard = staticmethod(lambda x: sp.log(1 + sp.exp(x)))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])


def gelu(x: sp.Expr) -> sp.Expr:
    return x * (1 + sp.erf(x / sp.sqrt(2))) / 2


def hermite(degree: int, x: sp.Expr) -> sp.Expr:
    """The probabilists' polynomial He, not normalised."""
    return sp.hermite_prob_poly(degree, sp.Symbol("x")).xreplace({sp.Symbol("x"): x})


@dataclass(frozen=True)
class FunctionRow:
    """One pointwise function, and how each back end computes it.

    ``symbolic`` makes its SymPy expression, whose class holds the derivative and any kink.
    ``numba`` is its name in generated code: one of `math`, or a routine of the runtime. The
    simulator calls the function of the same name as the class in `simulator.code.maths`.
    """

    symbolic: Callable[..., sp.Expr]
    numpy: Callable[..., Any]
    mpmath: Callable[..., Any]
    numba: str
    bends: bool = False
    """Whether it changes character near zero and nowhere else, which quadrature makes use of."""


FUNCTIONS = {
    row.symbolic.__name__: row
    for row in (
        FunctionRow(absolute, np.abs, abs, "abs"),
        FunctionRow(relu, lambda x: np.maximum(x, 0.0), lambda x: max(x, 0), "relu"),
        FunctionRow(sign, np.sign, mpmath.sign, "sign"),
        FunctionRow(
            step, lambda x: np.heaviside(x, 0.5), lambda x: (1 + mpmath.sign(x)) / 2, "step"
        ),
        FunctionRow(
            where, lambda c, a, b: np.where(c > 0, a, b), lambda c, a, b: a if c > 0 else b, "where"
        ),
        FunctionRow(sigmoid, special.expit, mpmath.sigmoid, "sigmoid", bends=True),
        FunctionRow(
            softplus,
            lambda x: np.logaddexp(x, 0.0),
            lambda x: mpmath.log1p(mpmath.exp(x)),
            "softplus",
            bends=True,
        ),
        FunctionRow(sp.erf, special.erf, mpmath.erf, "math.erf", bends=True),
        FunctionRow(sp.tanh, np.tanh, mpmath.tanh, "math.tanh", bends=True),
        FunctionRow(sp.atan, np.atan, mpmath.atan, "math.atan", bends=True),
        FunctionRow(sp.acos, np.acos, mpmath.acos, "math.acos"),
        FunctionRow(sp.asin, np.asin, mpmath.asin, "math.asin"),
        FunctionRow(sp.cos, np.cos, mpmath.cos, "math.cos"),
        FunctionRow(sp.cosh, np.cosh, mpmath.cosh, "math.cosh"),
        FunctionRow(sp.exp, np.exp, mpmath.exp, "math.exp"),
        FunctionRow(sp.log, np.log, mpmath.log, "math.log"),
        FunctionRow(sp.sin, np.sin, mpmath.sin, "math.sin"),
        FunctionRow(sp.sinh, np.sinh, mpmath.sinh, "math.sinh"),
        FunctionRow(sp.Abs, np.abs, abs, "abs"),
        FunctionRow(sp.acosh, np.acosh, mpmath.acosh, "math.acosh"),
        FunctionRow(sp.asinh, np.asinh, mpmath.asinh, "math.asinh"),
        FunctionRow(sp.atanh, np.atanh, mpmath.atanh, "math.atanh"),
        FunctionRow(sp.erfc, special.erfc, mpmath.erfc, "math.erfc"),
        FunctionRow(sp.tan, np.tan, mpmath.tan, "math.tan"),
        FunctionRow(expm1, np.expm1, mpmath.expm1, "math.expm1"),
        FunctionRow(log1p, np.log1p, mpmath.log1p, "math.log1p"),
    )
}
"""Every function that can be evaluated or compiled, by the name of its SymPy class."""

for _own in (absolute, relu, sign, step, where, sigmoid, softplus):
    # So that users can lambdify the derived formulas.
    _own._imp_ = staticmethod(FUNCTIONS[_own.__name__].numpy)

_DERIVED_ONLY = {"Abs", "acosh", "asinh", "atanh", "erfc", "tan", "expm1", "log1p"}

CALLABLE: dict[str, tuple[int, Callable[..., sp.Expr]]] = {
    **{
        name: (1, row.symbolic)
        for name, row in FUNCTIONS.items()
        if name not in {*_DERIVED_ONLY, "absolute", "where"}
    },
    "abs": (1, absolute),
    "gelu": (1, gelu),
    "max": (2, lambda a, b: where(a - b, a, b)),
    "min": (2, lambda a, b: where(a - b, b, a)),
    "sqrt": (1, sp.sqrt),
}
"""What a formula may call: the number of arguments of each, and how to apply it."""

ARRAY_BUILDERS = {
    "diag": (1, 1),
    "eye": (1, 2),
    "len": (1, 1),
    "linspace": (3, 3),
    "ones": (1, 2),
    "zeros": (1, 2),
}
"""The least and the most arguments of the functions that only values may call."""

array = sp.Function("array")
"""``[a, b, ...]`` in a value."""

each = sp.Function("each")
"""``each(body, index, count)`` is ``[body for index in range(count)]`` in a value."""
