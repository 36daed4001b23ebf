"""Quantities that differ from unit to unit, and their averages."""

from typing import Any

import sympy as sp


class PerUnit(sp.Symbol):
    """A symbol with one value for each unit."""


class Centred(PerUnit):
    """A symbol with one value for each unit, whose average is zero."""


def varies_by_unit(expr: sp.Basic) -> bool:
    """Whether ``expr`` differs from unit to unit."""
    if isinstance(expr, Mean):
        return False
    return isinstance(expr, PerUnit) or any(varies_by_unit(argument) for argument in expr.args)


class Mean(sp.Function):
    """The average over units. It stays whole until `average_over_units` takes it apart."""

    @classmethod
    def eval(cls, inside: sp.Expr) -> sp.Expr | None:
        if isinstance(inside, Centred):
            return sp.S.Zero
        if not varies_by_unit(inside):
            return inside
        factors = sp.Mul.make_args(inside)
        if common := [factor for factor in factors if not varies_by_unit(factor)]:
            return sp.Mul(*common) * cls(sp.Mul(*filter(varies_by_unit, factors)))
        return None

    def _eval_derivative(self, variable: sp.Symbol) -> sp.Expr:
        return Mean(self.args[0].diff(variable))

    def _eval_expand_basic(self, **hints: Any) -> sp.Expr:
        return average_over_units(self.args[0])

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\left\langle {printer._print(self.args[0])} \right\rangle"
        return f"{text}^{{{exp}}}" if exp else text

    def _sympystr(self, printer: Any) -> str:
        return f"<{printer._print(self.args[0])}>"


def average_over_units(expr: sp.Expr) -> sp.Expr:
    """The average of ``expr`` as a combination of averages of monomials."""
    return sp.Add(*(Mean(term) for term in sp.Add.make_args(sp.expand(expr))))


def differentiate_along(expr: sp.Expr, rates: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    """The derivative of ``expr`` when each symbol of ``rates`` changes at its rate."""
    step = sp.Dummy("step")
    placeholders = {symbol: make_symbol_like(symbol, f"d {symbol.name}") for symbol in rates}
    moved = expr.xreplace({x: x + step * change for x, change in placeholders.items()})
    derivative = moved.diff(step).xreplace({step: sp.S.Zero})
    return derivative.xreplace({placeholders[x]: rate for x, rate in rates.items()})


def make_symbol_like(symbol: sp.Symbol, name: str) -> sp.Symbol:
    """A new symbol of the same kind: one number, one a unit, or one a unit with average zero."""
    return type(symbol)(name) if isinstance(symbol, PerUnit) else sp.Symbol(name)
