"""The pointwise functions: one row for each, which every back end reads.

Kinked functions are symdyn's own classes. Their derivatives are the ones that SGD uses, which
hold almost everywhere, so no delta function appears; the averaging rules treat jumps themselves.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import scipy
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symdyn.model.stable import nodes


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


class erfc(Pointwise):
    """SymPy's own would turn erfc(-x) into 2 - erfc(x), and so lose the tail."""

    standard = staticmethod(lambda x: sp.erfc(x, evaluate=False))

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.S.One if x == 0 else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -2 * sp.exp(-(self.args[0] ** 2)) / sp.sqrt(sp.pi)


class Phi(Pointwise):
    """The probability that a standard normal variable is below the argument."""

    standard = staticmethod(lambda x: erfc(-x / sp.sqrt(2)) / 2)

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.S.Half if x == 0 else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)


def write_in_exp_and_erf(expr: sp.Expr) -> sp.Expr:
    """``expr`` without the functions that are only stabler spellings, for exact methods."""
    expr = expr.replace(Phi, Phi.standard).replace(erfc, lambda x: 1 - sp.erf(x))
    return expr.replace(expm1, lambda x: sp.exp(x) - 1).replace(log1p, lambda x: sp.log(1 + x))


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


def _follow_precision(name: str) -> Callable[[Any], Any]:
    """mpmath's function of this name, at the precision of the context that its argument is in."""
    return lambda x: getattr(getattr(x, "context", mpmath.mp), name)(x)


def _load_special(name: str) -> Callable[[Any], Any]:
    """SciPy's function of this name, whose import most commands can do without."""
    return lambda x: getattr(scipy.special, name)(x)


def _choose_entries(condition: Any, above: Any, below: Any) -> Any:
    return np.where(np.real(condition) > 0, above, below)[()]


def _choose_number(condition: Any, above: Any, below: Any) -> Any:
    return above if condition > 0 else below


_USERS_FUNCTIONS = {
    row.symbolic.__name__: row
    for row in (
        FunctionRow(relu, lambda x: np.maximum(x, 0.0), lambda x: max(x, 0), "relu"),
        FunctionRow(sign, np.sign, _follow_precision("sign"), "sign"),
        FunctionRow(
            step,
            lambda x: np.heaviside(x, 0.5),
            lambda x: (1 + _follow_precision("sign")(x)) / 2,
            "step",
        ),
        FunctionRow(
            sigmoid, _load_special("expit"), _follow_precision("sigmoid"), "sigmoid", bends=True
        ),
        FunctionRow(
            softplus,
            lambda x: np.logaddexp(x, 0.0),
            lambda x: _follow_precision("log1p")(_follow_precision("exp")(x)),
            "softplus",
            bends=True,
        ),
        FunctionRow(sp.erf, _load_special("erf"), _follow_precision("erf"), "math.erf", bends=True),
        FunctionRow(
            erfc, _load_special("erfc"), _follow_precision("erfc"), "math.erfc", bends=True
        ),
        FunctionRow(Phi, _load_special("ndtr"), _follow_precision("ncdf"), "orthant1", bends=True),
        FunctionRow(
            sp.sech, lambda x: 1 / np.cosh(x), _follow_precision("sech"), "sech", bends=True
        ),
        FunctionRow(sp.tanh, np.tanh, _follow_precision("tanh"), "math.tanh", bends=True),
        FunctionRow(sp.atan, np.atan, _follow_precision("atan"), "math.atan", bends=True),
        FunctionRow(sp.acos, np.acos, _follow_precision("acos"), "math.acos"),
        FunctionRow(sp.asin, np.asin, _follow_precision("asin"), "math.asin"),
        FunctionRow(sp.cos, np.cos, _follow_precision("cos"), "math.cos"),
        FunctionRow(sp.cosh, np.cosh, _follow_precision("cosh"), "math.cosh"),
        FunctionRow(sp.exp, np.exp, _follow_precision("exp"), "math.exp"),
        FunctionRow(sp.log, np.log, _follow_precision("log"), "math.log"),
        FunctionRow(sp.sin, np.sin, _follow_precision("sin"), "math.sin"),
        FunctionRow(sp.sinh, np.sinh, _follow_precision("sinh"), "math.sinh"),
        FunctionRow(sp.acosh, np.acosh, _follow_precision("acosh"), "math.acosh"),
        FunctionRow(sp.asinh, np.asinh, _follow_precision("asinh"), "math.asinh"),
        FunctionRow(sp.atanh, np.atanh, _follow_precision("atanh"), "math.atanh"),
        FunctionRow(sp.tan, np.tan, _follow_precision("tan"), "math.tan"),
        FunctionRow(expm1, np.expm1, _follow_precision("expm1"), "math.expm1"),
        FunctionRow(log1p, np.log1p, _follow_precision("log1p"), "math.log1p"),
    )
}

FUNCTIONS = _USERS_FUNCTIONS | {
    row.symbolic.__name__: row
    for row in (
        FunctionRow(absolute, np.abs, abs, "abs"),
        FunctionRow(sp.Abs, np.abs, abs, "abs"),
        FunctionRow(where, _choose_entries, _choose_number, "where"),
        FunctionRow(nodes.either, _choose_entries, _choose_number, "where"),
        FunctionRow(nodes.patch, _choose_entries, _choose_number, "where"),
        FunctionRow(
            nodes.horner,
            lambda x, *series: np.polyval(series[::-1], x),
            lambda x, *series: sum(c * x**k for k, c in enumerate(series)),
            "horner",
        ),
        FunctionRow(nodes.peak, np.maximum, max, "max"),
        FunctionRow(nodes.quotient, np.divide, operator.truediv, "quotient"),
    )
}
"""Every function that can be evaluated or compiled, by the name of its SymPy class."""

for _own in (absolute, relu, sign, step, where, sigmoid, softplus, erfc, Phi):
    # So that users can lambdify the derived formulas.
    _own._imp_ = staticmethod(FUNCTIONS[_own.__name__].numpy)

CALLABLE: dict[str, tuple[int, Callable[..., sp.Expr]]] = {
    **{name: (1, row.symbolic) for name, row in _USERS_FUNCTIONS.items()},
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
