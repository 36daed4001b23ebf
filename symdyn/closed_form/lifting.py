"""Making a system linear by adding products of its states to the state.

That ends exactly when the states fall into blocks, each linear in itself with constant
coefficients and driven by polynomials of earlier blocks. Forcing in time is made part of the state
too: t, exp(-a t) and the pair cos(a t), sin(a t) each solve a linear equation of their own.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import sympy as sp
from sympy.codegen.cfunctions import expm1
from sympy.utilities.iterables import strongly_connected_components

from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.core.errors import UnsupportedError, quote
from symdyn.model.functions import where
from symdyn.model.limits import count_leaves

MAX_VARIABLES = 64
"""The most variables that the lifted system may have."""
MAX_COUPLINGS = 1_000
"""The most terms that its equations may have in all, to keep compiling them short."""
MAX_DEGREE = 16
MAX_SIZE = 5_000
"""The most leaves that one coefficient may have."""

K = TypeVar("K")
Monomial = tuple[int, ...]
"""A product of states, as their positions in rising order. The empty one is the constant 1."""
Polynomial = dict[Monomial, sp.Expr]


@dataclass(frozen=True)
class Lifted:
    """``rows[m]`` is the time derivative of the monomial ``m``; drivers come before the driven.

    ``factors`` are the states and then the functions of time, ``starts`` their first values, and
    ``blocks`` the groups of them that drive each other.
    """

    factors: tuple[sp.Expr, ...]
    starts: tuple[sp.Expr, ...]
    blocks: tuple[tuple[int, ...], ...]
    rows: Mapping[Monomial, Polynomial]

    def variable(self, monomial: Monomial) -> sp.Expr:
        return sp.Mul(*(self.factors[i] for i in monomial))

    def start(self, monomial: Monomial) -> sp.Expr:
        return sp.Mul(*(self.starts[i] for i in monomial))

    def derivative(self, monomial: Monomial) -> sp.Expr:
        return sp.Add(*(c * self.variable(m) for m, c in self.rows[monomial].items()))

    def matrix(self, monomials: Iterable[Monomial]) -> sp.ImmutableMatrix:
        order = list(monomials)
        return sp.ImmutableMatrix([[self.rows[m].get(n, 0) for n in order] for m in order])


def refuse_closed_form(reason: str) -> NoReturn:
    raise UnsupportedError(f"no closed form: {reason}; the equations can be solved numerically")


def _refuse_too_large() -> NoReturn:
    refuse_closed_form(
        f"making the equations linear takes more than {MAX_VARIABLES} variables, "
        f"more than {MAX_COUPLINGS} terms, or a degree above {MAX_DEGREE}"
    )


def _collect_terms(terms: Iterable[tuple[Monomial, sp.Expr]]) -> Polynomial:
    parts = defaultdict(list)
    for monomial, coefficient in terms:
        parts[tuple(sorted(monomial))].append(coefficient)
        if len(parts) > 2 * MAX_VARIABLES or len(monomial) > MAX_DEGREE:
            _refuse_too_large()
    sums = {monomial: sp.Add(*coefficients) for monomial, coefficients in parts.items()}
    if any(count_leaves(coefficient, MAX_SIZE) > MAX_SIZE for coefficient in sums.values()):
        refuse_closed_form("the coefficients of the equations are too long")
    return sums


def choose_by_key(
    condition: sp.Expr, above: dict[K, sp.Expr], below: dict[K, sp.Expr]
) -> dict[K, sp.Expr]:
    """The coefficients of one sum if ``condition`` is positive, and otherwise of another."""
    zero = sp.S.Zero
    return {k: where(condition, above.get(k, zero), below.get(k, zero)) for k in above | below}


class _PolynomialReader:
    """Reads formulas as polynomials, and leaves their coefficients as they are written."""

    def __init__(self, starts: Mapping[sp.Symbol, sp.Expr], time: sp.Symbol) -> None:
        self.time, self.states = time, set(starts)
        self.position = {state: i for i, state in enumerate(starts)}
        self.starts = list(starts.values())
        self.clock_rows: list[Polynomial] = []

    def read(self, expr: sp.Expr, state: sp.Symbol) -> Polynomial:
        if not expr.has(self.time, *self.states):
            return {(): expr}
        if expr in self.states:
            return {(self.position[expr],): sp.S.One}
        if expr.is_Add:
            return _collect_terms(
                item for arg in expr.args for item in self.read(arg, state).items()
            )
        if expr.is_Mul:
            return self._product([self.read(arg, state) for arg in expr.args])
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return self._product([self.read(expr.base, state)] * min(expr.exp, MAX_DEGREE + 1))
        if isinstance(expr, where) and not expr.kink.has(self.time, *self.states):
            above, below = (self.read(branch, state) for branch in expr.args[1:])
            return choose_by_key(expr.kink, above, below)
        if expr.has(*self.states):
            refuse_closed_form(
                f"{state}' is not a polynomial in the state: it holds {quote_term(expr)}"
            )
        return self._forcing(expr, state)

    @staticmethod
    def _product(factors: list[Polynomial]) -> Polynomial:
        result, *rest = factors
        for factor in rest:
            result = _collect_terms(
                (m + n, a * b) for m, a in result.items() for n, b in factor.items()
            )
        return result

    def _forcing(self, expr: sp.Expr, state: sp.Symbol) -> Polynomial:
        t = self.time
        if expr == t:
            return {self._clock(t, sp.S.Zero, {(): sp.S.One}): sp.S.One}
        if isinstance(expr, sp.sinh | sp.cosh | expm1):
            return self.read(expr.rewrite(sp.exp, deep=False), state)
        kind, phase = type(expr), expr.args[0]
        if expr.is_Pow and not expr.base.has(t):
            kind, phase = sp.exp, expr.exp * sp.log(expr.base)
        elif expr.is_Pow and isinstance(expr.base, sp.exp):
            kind, phase = sp.exp, expr.exp * expr.base.exp
        line = self.read(phase, state) if kind in _WAVES and _is_polynomial(phase, t) else None
        if line is None or any(len(monomial) > 1 for monomial in line):
            refuse_closed_form(f"{state}' depends on time through {quote_term(expr)}")
        offset, slope = line.get((), sp.S.Zero), line[(self.position[t],)]
        new = len(self.position)
        if kind is sp.exp:
            return {self._clock(sp.exp(slope * t), sp.S.One, {(new,): slope}): sp.exp(offset)}
        cos = self._clock(sp.cos(slope * t, evaluate=False), sp.S.One, {(new + 1,): -slope})
        sin = self._clock(sp.sin(slope * t, evaluate=False), sp.S.Zero, {(new,): slope})
        return {cos: kind(offset), sin: kind(offset + sp.pi / 2)}

    def _clock(self, function: sp.Expr, start: sp.Expr, row: Polynomial) -> Monomial:
        if function not in self.position:
            self.position[function] = len(self.position)
            self.starts.append(start)
            self.clock_rows.append(row)
        return (self.position[function],)


_WAVES = (sp.exp, sp.sin, sp.cos)


def _is_polynomial(expr: sp.Expr, time: sp.Symbol) -> bool:
    """Whether it is a polynomial in time, whichever way its conditions fall."""
    if expr.is_Add or expr.is_Mul or isinstance(expr, where):
        return all(_is_polynomial(argument, time) for argument in expr.args)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return _is_polynomial(expr.base, time)
    return expr == time or not expr.has(time)


def quote_term(expr: sp.Expr) -> str:
    return (
        quote(expr)
        if count_leaves(expr, 60) <= 60
        else f"a {type(expr).__name__} of a long formula"
    )


def _find_components(graph: Mapping[Monomial, Iterable[Monomial]]) -> list[list[Monomial]]:
    edges = [(node, driver) for node, drivers in graph.items() for driver in drivers]
    return [sorted(part) for part in strongly_connected_components((list(graph), edges))]


def lift_to_linear(
    rates: Mapping[sp.Symbol, sp.Expr],
    starts: Mapping[sp.Symbol, sp.Expr],
    time: sp.Symbol,
    names: Abbreviations,
) -> Lifted:
    """The smallest linear system that holds the states. Long coefficients get ``names``."""
    if len(rates) > MAX_VARIABLES:
        _refuse_too_large()
    reader = _PolynomialReader({state: starts[state] for state in rates}, time)
    read = [reader.read(rate, state) for state, rate in rates.items()] + reader.clock_rows
    rows = [{m: row[m] for m in sorted(row) if not names.vanishes(row[m])} for row in read]
    factors = tuple(reader.position)
    drivers: dict[Monomial, list[Monomial]] = {
        (i,): sorted({(j,) for m in row for j in m}) for i, row in enumerate(rows)
    }
    blocks = tuple(tuple(i for (i,) in part) for part in _find_components(drivers))
    for block in blocks:
        for i in block:
            for monomial in rows[i]:
                if len(monomial) > 1 and not set(block).isdisjoint(monomial):
                    term = sp.Mul(*(factors[j] for j in monomial))
                    refuse_closed_form(
                        f"{factors[i]}' holds {term}, so it is not linear with fixed coefficients"
                    )
    order = _find_closure(rows, len(rates))
    for block in blocks:
        for i in block:
            for m, coefficient in rows[i].items():
                if (m, block) == ((i,), (i,)):
                    rows[i][m] = -_name_own_rate(i, rows, factors, names)
                else:
                    rows[i][m] = names.short(names.shorten(coefficient), "c")
    lifted = {monomial: _differentiate_monomial(monomial, rows) for monomial in order}
    return Lifted(factors, tuple(reader.starts), blocks, lifted)


def _name_own_rate(
    i: int, rows: list[Polynomial], factors: tuple[sp.Expr, ...], names: Abbreviations
) -> sp.Expr:
    """The rate at which one state forgets, named after the states that share it."""
    rate = names.shorten(-rows[i][i,])
    if not factors[i].is_Symbol:
        return names.spell_rate(rate)
    own = [row.get((j,), sp.S.Zero) for j, row in enumerate(rows)]
    sharing = [factors[j] for j, x in enumerate(own) if j == i or names.vanishes(x + rate)]
    return names.spell_rate(rate, f"gamma_{name_family(sharing)}")


def name_family(states: list[sp.Expr]) -> str:
    """What several states are called together: R for R_plus and R_minus, x_y for x and y."""
    stems = dict.fromkeys(re.sub(r"(?<=.)(_.*|\d+)", "", str(x)) for x in states if x.is_Symbol)
    return "_".join(stems) if len(states) > 1 and 0 < len(stems) <= 2 else str(states[0])


def _differentiate_monomial(monomial: Monomial, rows: list[Polynomial]) -> Polynomial:
    return _collect_terms(
        (monomial[:at] + monomial[at + 1 :] + other, coefficient)
        for at, factor in enumerate(monomial)
        for other, coefficient in rows[factor].items()
    )


def _find_closure(rows: list[Polynomial], states: int) -> list[Monomial]:
    """Every monomial that the states depend on, and its factors, drivers first."""
    pattern = [dict.fromkeys(row, sp.S.One) for row in rows]
    found: list[Monomial] = [(i,) for i in range(states)]
    graph = {}
    for monomial in found:
        graph[monomial] = sorted(_differentiate_monomial(monomial, pattern))
        needed = dict.fromkeys([*graph[monomial], *((i,) for i in monomial)])
        found += [other for other in needed if other not in found]
        if len(found) > MAX_VARIABLES or sum(map(len, graph.values())) > MAX_COUPLINGS:
            _refuse_too_large()
    return [monomial for part in _find_components(graph) for monomial in part]
