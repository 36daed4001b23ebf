"""Scalar formulas as numba source. What is not listed here is refused, never guessed."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp
from sympy.printing.precedence import PRECEDENCE, precedence
from sympy.printing.printer import Printer

from symdyn.codegen.source import list_runtime_names
from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_numbered_name
from symdyn.model.functions import FUNCTIONS

SNIPPET_MARK = "#"
"""Begins the name of a function that stands for a template of code."""

_RESERVED = {"math", "np", "njit", "compiled", *keyword.kwlist, *dir(builtins)}


class Names:
    """ASCII identifiers for users' names, clear of each other and of ``reserved``."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*_RESERVED, *list_runtime_names(), *reserved}
        self._given: dict[sp.Basic, str] = {}
        self.arrays: dict[sp.Basic, str] = {}
        """Templates for the entries of arrays that are kept inside other arrays."""

    def __getitem__(self, symbol: sp.Symbol) -> str:
        if symbol not in self._given:
            self._given[symbol] = self.fresh(symbol.name)
        return self._given[symbol]

    def bind(self, symbol: sp.Symbol, code: str) -> None:
        """Print ``symbol`` as ``code``, which may be any operand, such as ``z[0]``."""
        self._given[symbol] = code
        self._taken.add(code)

    def fresh(self, wish: str) -> str:
        spelled = "".join(
            char if char.isascii() else unicodedata.name(char, "u").split()[-1].lower()
            for char in wish
        )
        stem = re.sub(r"\W", "_", spelled).lstrip("_0123456789") or "x"
        name = stem if stem not in self._taken else f"{stem}_"
        if name in self._taken:
            name = choose_numbered_name(name, self._taken, first=2)
        self._taken.add(name)
        return name


class CodePrinter(Printer):
    """``printer(expr)`` is Python source.

    With ``guarded``, roots and arcsines are taken to be of variances and correlations, and stay
    finite at singular points. ``calls`` maps further functions' names to their names in code;
    a function named like a routine of `symdyn.codegen.runtime` calls that routine.
    """

    printmethod = "_numba"

    def __init__(
        self, names: Names, guarded: bool = False, calls: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self.names, self.guarded, self.calls = names, guarded, dict(calls or {})

    def __call__(self, expr: sp.Expr) -> str:
        return str(self._print(sp.sympify(expr, strict=True)))

    def emptyPrinter(self, expr: Any) -> str:
        raise UnsupportedError(f"cannot compile {type(expr).__name__}, in {expr}")

    def operand(self, expr: sp.Expr, level: int = PRECEDENCE["Pow"]) -> str:
        bare = isinstance(expr, sp.Function) or precedence(expr) > level
        return self(expr) if bare else f"({self(expr)})"

    def _print_Symbol(self, expr: sp.Symbol) -> str:
        return self.names[expr]

    def _print_Indexed(self, expr: sp.Indexed) -> str:
        indices = [self(index) for index in expr.indices]
        if template := self.names.arrays.get(expr.base.label):
            return template.format(*indices)
        return f"{self(expr.base.label)}[{', '.join(indices)}]"

    def _print_Number(self, expr: sp.Expr) -> str:
        if expr.is_Integer and abs(expr) < 2**31:
            return str(expr)
        value = expr if expr.is_Rational or expr.is_Float else expr.evalf(30)
        if not (value.is_real and abs(value) < 1.7e308):
            raise UnsupportedError(f"cannot compile {value.evalf(5)!s}, which is not a real float")
        return repr(float(value))

    def _print_Pi(self, expr: sp.Expr) -> str:
        return "math.pi"

    _print_NumberSymbol = _print_Number

    def _print_Add(self, expr: sp.Add) -> str:
        first, *rest = map(self, expr.as_ordered_terms())
        return first + "".join(f" - {x[1:]}" if x[0] == "-" else f" + {x}" for x in rest)

    def _print_Mul(self, expr: sp.Expr) -> str:
        factors = expr.as_ordered_factors()
        number = sp.Mul(*(factor for factor in factors if factor.is_number))
        above, below = [], []
        if number.is_Rational and number.q > 1 and max(abs(number.p), number.q) < 1000:
            above, below = [] if abs(number.p) == 1 else [str(abs(number.p))], [str(number.q)]
        elif abs(number) != 1:
            above = [self._print_Number(abs(number))]
        for factor in (factor for factor in factors if not factor.is_number):
            base, exponent = factor.as_base_exp() if factor.is_Pow else (factor, sp.S.One)
            if exponent.is_Rational and exponent < 0:
                below.append(self.power(base, -exponent, divisor=True))
            else:
                above.append(self.power(base, exponent))
        text = " * ".join(above or ["1"]) + "".join(f" / {divisor}" for divisor in below)
        return f"-{text}" if self._print_Number(number).startswith("-") else text

    _print_Pow = _print_Mul

    def power(self, base: sp.Expr, exponent: sp.Expr, divisor: bool = False) -> str:
        is_whole = exponent != 1 and _may_be_whole(base)
        if not (exponent.is_Rational and exponent.q <= 2) or is_whole:
            return f"float({self(base)})**{self.operand(exponent)}"  # integers would wrap around
        if exponent.q == 2:
            function = ("nonzero_root" if divisor else "root") if self.guarded else "math.sqrt"
            text = f"{function}({self(base)})"
        else:
            text = f"nonzero({self(base)})" if self.guarded and divisor else self.operand(base)
        return text if exponent.p == 1 else f"{text}**{exponent.p}"

    def _print_Function(self, expr: sp.Function) -> str:
        name = type(expr).__name__
        arguments = [self(argument) for argument in expr.args]
        if name.startswith(SNIPPET_MARK):
            return name.removeprefix(SNIPPET_MARK).format(*arguments)
        if name == "quotient":
            return "({} / {})".format(*map(self.operand, expr.args))
        if name == "horner":
            series = (repr(float(coefficient)) for coefficient in reversed(expr.args[1:]))
            arguments[1:] = [f"({', '.join(series)})"]
        if name in self.calls:
            name = self.calls[name]
        elif name in FUNCTIONS and FUNCTIONS[name].numba == "where":
            return "({1} if {0} > 0 else {2})".format(*arguments)
        elif name == "KroneckerDelta":
            sides = sorted(arguments, key=str.isdigit)
            return "(1.0 * ({} == {}))".format(*sides)  # branches are slow to compile
        elif name == "asin" and self.guarded:
            name = "arcsine"
        elif name in FUNCTIONS:
            name = FUNCTIONS[name].numba
        elif name not in list_runtime_names():
            return self.emptyPrinter(expr)

        return f"{name}({', '.join(arguments)})"


def _may_be_whole(expr: sp.Expr) -> bool:
    """Whether it is made of indices and whole numbers. SymPy's `is_integer` is slow to say no."""
    if expr.is_Add or expr.is_Mul or expr.is_Pow:
        return all(map(_may_be_whole, expr.args))
    return bool(expr.is_integer)


def as_float(expr: sp.Expr) -> sp.Expr:
    """A whole number as a float, so that numba compiles one version of what receives it."""
    return sp.Float(expr) if expr.is_Integer else expr
