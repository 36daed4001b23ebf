"""Names for subexpressions, and a quick way to tell that two expressions are the same."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp

from symdyn.core.names import choose_numbered_name
from symdyn.model.limits import count_leaves

_PRIME = 2**127 - 1


def make_exact(value: Any) -> sp.Expr:
    """``value`` with each float replaced by the decimal fraction that it prints as."""
    expr = sp.sympify(value, strict=True)
    return expr.xreplace({x: sp.Rational(repr(float(x))) for x in expr.atoms(sp.Float)})


def pull_out_factors(expr: sp.Expr) -> sp.Expr:
    """Common factors taken out, where that is quick and shorter."""
    return (
        min(sp.factor_terms(expr), expr, key=count_leaves)
        if count_leaves(expr, 300) <= 300
        else expr
    )


def bound_expanded_length(expr: sp.Expr) -> float:
    """A bound on the number of terms of a polynomial, multiplied out. Infinite for others."""
    if expr.is_Add or expr.is_Mul:
        lengths = map(bound_expanded_length, expr.args)
        return sum(lengths) if expr.is_Add else math.prod(lengths)
    if expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp <= 4:
        return math.prod([bound_expanded_length(expr.base)] * expr.exp)
    return 1.0 if expr.is_Rational or isinstance(expr, sp.Symbol | sp.Indexed) else math.inf


class Abbreviations:
    """A growing list of definitions, each of which may use earlier ones."""

    def __init__(self, given: Mapping[sp.Symbol, sp.Expr], taken: Iterable[str]) -> None:
        self.formulas = dict(given)
        self._taken = {*taken, *map(str, given)}
        self._offered: list[sp.Symbol] = []
        self._named: dict[tuple[str, int], sp.Expr] = {}
        self._spelled: dict[int, sp.Expr] = {0: sp.S.Zero}
        self._prints: dict[sp.Basic, int] = {}

    def copy(self) -> "Abbreviations":
        """The same definitions, to which others can be added without changing these."""
        return Abbreviations(self.formulas, self._taken)

    def fingerprint(self, expr: sp.Basic) -> int:
        """The value of ``expr`` at a pseudo-random point, modulo a large prime.

        Equal rational functions get equal fingerprints, with no expansion. Any other function
        counts as a new unknown, so unequal expressions differ but for a chance of about 1e-36.
        """
        if expr not in self._prints:
            self._prints[expr] = self._fingerprint(expr) % _PRIME
        return self._prints[expr]

    def _fingerprint(self, expr: sp.Basic) -> int:
        if expr in self.formulas:
            return self.fingerprint(self.formulas[expr])
        if expr.is_Rational and expr.q % _PRIME:
            return int(expr.p) * pow(int(expr.q), -1, _PRIME)
        parts = [self.fingerprint(argument) for argument in expr.args]
        if expr.is_Add:
            return sum(parts)
        if expr.is_Mul:
            product = 1
            for part in parts:
                product = product * part % _PRIME
            return product
        if expr.is_Pow and expr.exp.is_Integer and (parts[0] or expr.exp > 0):
            return pow(parts[0], int(expr.exp), _PRIME)
        text = f"{type(expr).__name__}{parts}" if parts else sp.srepr(expr)
        return int.from_bytes(hashlib.sha256(text.encode()).digest())

    def vanishes(self, expr: sp.Expr) -> bool:
        return self.fingerprint(expr) == 0

    def spell_rate(self, expr: sp.Expr, wish: str | None = None) -> sp.Expr:
        """One spelling for equal rates: the first that came here, named ``wish`` if it is long."""
        key = self.fingerprint(expr)
        if key not in self._spelled:
            self._spelled[key] = (
                self.define(wish, expr) if wish and count_leaves(expr) > 1 else expr
            )
        return self._spelled[key]

    def fresh(self, wish: str, numbered: bool = False) -> sp.Symbol:
        name = wish
        if numbered or wish in self._taken:
            name = choose_numbered_name(wish, self._taken)
        self._taken.add(name)
        return sp.Symbol(name)

    def define(self, wish: str, formula: sp.Expr, numbered: bool = False) -> sp.Symbol:
        symbol = self.fresh(wish, numbered)
        self.formulas[symbol] = formula
        return symbol

    def offer(self, wish: str, polynomial: sp.Expr) -> None:
        """Name a polynomial, for `shorten` to look for."""
        if bound_expanded_length(polynomial) <= 100 and count_leaves(sp.expand(polynomial)) > 2:
            self._offered.append(self.define(wish, polynomial))

    def shorten(self, expr: sp.Expr) -> sp.Expr:
        """The shortest of a few ways to write ``expr``."""
        if (
            count_leaves(expr, 3) <= 3
            or count_leaves(expr, 300) > 300
            or bound_expanded_length(expr) > 100
        ):
            return pull_out_factors(expr)
        rest, parts = sp.expand(expr), []
        for symbol in self._offered:
            if rest.free_symbols >= self.formulas[symbol].free_symbols:
                (multiple,), rest = sp.reduced(rest, [self.formulas[symbol]])
                parts.append(sp.expand(multiple * symbol))
        return min(pull_out_factors(expr), pull_out_factors(sp.Add(rest, *parts)), key=count_leaves)

    def short(self, expr: sp.Expr, stem: str, longest: int = 2) -> sp.Expr:
        """``expr`` if it has at most ``longest`` leaves, and otherwise a numbered name for it."""
        key = self.fingerprint(expr)
        if key == 0:
            return sp.S.Zero
        if count_leaves(expr, longest) <= longest:
            return expr
        if (stem, key) not in self._named:
            self._named[stem, key] = symbol = self.define(stem, expr, numbered=True)
            self._named[stem, _PRIME - key] = -symbol
        return self._named[stem, key]

    def list_needed(self, exprs: Iterable[sp.Basic]) -> dict[sp.Symbol, sp.Expr]:
        """The definitions that ``exprs`` rest on, in an order in which they can be computed."""
        wanted = set().union(*(expr.free_symbols for expr in exprs))
        for symbol in reversed(self.formulas):
            if symbol in wanted:
                wanted |= self.formulas[symbol].free_symbols
        return {symbol: formula for symbol, formula in self.formulas.items() if symbol in wanted}

    def written_out(self, expr: sp.Expr, to_reveal: sp.Symbol | None = None) -> sp.Expr:
        """``expr`` without abbreviations, or without those that depend on one symbol."""
        full: dict[sp.Symbol, sp.Expr] = {}
        for symbol, formula in self.list_needed([expr]).items():
            if to_reveal is None or formula.has(to_reveal, *full):
                full[symbol] = formula.xreplace(full)
        return expr.xreplace(full)

    def at(
        self, exprs: Iterable[sp.Expr], values: Mapping[sp.Expr, sp.Expr], digits: int
    ) -> dict[sp.Expr, sp.Expr]:
        """``values`` as floats, and with them those of the definitions that ``exprs`` need."""
        known = {symbol: value.evalf(digits) for symbol, value in values.items()}
        for symbol, formula in self.list_needed(exprs).items():
            known[symbol] = formula.xreplace(known).evalf(digits)
        return known
