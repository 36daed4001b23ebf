"""The numbers behind a derivation.

Formulas stay symbolic. Numbers only decide signs and zeros, and each such decision is recorded.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from symdyn.asymptotics.units import Mean, PerUnit, varies
from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name
from symdyn.model.evaluate import Evaluator, make_function

ZERO = 1e-9
"""A sum is zero if it is this much smaller than its terms."""

TIME_LIMIT = 90.0
"""The processor time, in seconds, after which a derivation is given up."""


class OutOfReach(UnsupportedError):
    """The next layer cannot be derived. Those before it still hold."""


@dataclass
class Context:
    """``values`` has a number, or one for each of ``width`` units, for every known symbol."""

    small: sp.Symbol
    values: dict[sp.Symbol, Any]
    taken: set[str]
    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    """The share of each unit in an average."""
    assumptions: list[sp.Rel] = field(default_factory=list)
    constants: dict[sp.Symbol, Any] = field(default_factory=dict)
    """The constants that are known only as numbers."""
    identities: dict[sp.Expr, sp.Expr] = field(default_factory=dict)
    """Averages in terms of the residuals that have taken their place."""
    expansions: dict[Any, Any] = field(default_factory=dict)
    """The monomials of polynomials, which are the same for all sizes of the unknowns."""
    deadline: float = field(default_factory=lambda: time.thread_time() + TIME_LIMIT)

    @property
    def width(self) -> int:
        return len(self.weights)

    def tick(self) -> None:
        if time.thread_time() > self.deadline:
            raise UnsupportedError(
                f"no expansion was found in {TIME_LIMIT:g} s of computing; the system is too large"
            )

    def name(self, wish: str) -> str:
        """A name that nothing else in the derivation has."""
        wish = choose_name(wish, self.taken, "'")
        self.taken.add(wish)
        return wish

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets the names which are made from now on."""
        state = set(self.taken), dict(self.constants), dict(self.identities)

        def forget() -> None:
            self.taken, self.constants, self.identities = state

        return forget

    def constant(self, value: Any) -> sp.Expr:
        """A name for a number, or for one number a unit, that was found numerically."""
        name = self.name(f"K_{len(self.constants) + 1}")
        symbol = PerUnit(name) if np.ndim(value) else sp.Symbol(name)
        self.values[symbol] = self.constants[symbol] = value if np.ndim(value) else float(value)
        return symbol

    def named(self, value: Any, tolerance: float = 1e-9) -> sp.Expr:
        """A number that was found numerically: a simple fraction if it is one, or else a name."""
        if np.ptp(value) <= tolerance * np.abs(value).max():
            value = float(np.mean(value))
            simple = Fraction(value).limit_denominator(12)
            if abs(value - simple) <= tolerance * abs(value):
                return sp.Rational(simple.numerator, simple.denominator)
        for symbol, known in self.constants.items():
            if np.array_equal(known, value):
                return symbol
        return self.constant(value)

    def function(self, arguments: Sequence[sp.Symbol], body: Any) -> Callable[..., Any]:
        """``body`` as a NumPy function of ``arguments``, with every known symbol at its value."""
        formulas = body if isinstance(body, list) else [body]
        used = set().union(*(sp.sympify(formula).free_symbols for formula in formulas))
        known = sorted(used - set(arguments), key=str)
        plain = {x: sp.Symbol(f"x{k}_") for k, x in enumerate((*known, *arguments))}
        renamed = [_renamed(sp.sympify(formula), plain) for formula in formulas]
        compiled = make_function(
            list(plain.values()),
            renamed if isinstance(body, list) else renamed[0],
            calls={"Mean": self.weights.dot},
        )
        numbers = [np.float64(self.values[symbol]) for symbol in known]
        return lambda *point: compiled(*numbers, *point)

    def velocity(
        self, rates: Mapping[sp.Symbol, sp.Expr]
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        """``rates`` as a function of the time and of a vector made by `flat`."""
        function, places = self.function(list(rates), list(rates.values())), self.places(rates)

        def velocity(time: float, state: np.ndarray) -> np.ndarray:
            self.tick()
            result = np.empty_like(state)
            with np.errstate(all="ignore"):
                values = function(*(state[at] for at in places))
            for place, rate in zip(places, values, strict=True):
                result[place] = rate
            return result

        return velocity

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator({"Pow": _raise_to_power, "Mean": lambda x: np.sum(self.weights * x)})

    def value(self, expr: sp.Expr, point: Mapping[sp.Symbol, Any] | None = None) -> Any:
        """The value of ``expr``; it is complex only if it has to be."""
        known = {**self.values, **(point or {})}
        with np.errstate(all="ignore"):
            return np.real_if_close(self._evaluator.evaluate(expr, known))[()]

    def vanishes(self, expr: sp.Expr, point: Mapping[sp.Symbol, Any] | None = None) -> bool:
        """Whether ``expr`` is zero at the known values, and for all values of other symbols."""
        if expr.is_Number:
            return bool(expr == 0)
        known = {**self.values, **(point or {})}
        free = sorted(expr.free_symbols - known.keys(), key=str)
        random = np.random.default_rng(0) if free else None
        for symbol in free:
            assert random is not None
            known[symbol] = random.uniform(0.3, 0.9, self.width if varies(symbol) else None)
        with np.errstate(all="ignore"):
            value_of = partial(self._evaluator.evaluate, known=known)
            return bool(
                np.max(np.abs(value_of(expr))) <= ZERO * np.max(_bound_size(expr, value_of))
            )

    def assume(self, fact: sp.Rel) -> None:
        if fact.free_symbols - self.constants.keys() and fact not in self.assumptions:
            self.assumptions.append(fact)

    def sign(self, expr: sp.Expr) -> int:
        """The sign of a constant, which is from now on assumed."""
        sign = 0 if self.vanishes(expr) else 1 if np.real(self.value(expr)) > 0 else -1
        scale, core = sp.factor_terms(expr).as_coeff_Mul()
        relation = (sp.Eq, sp.Gt, sp.Lt)[sign * int(sp.sign(scale))]
        self.assume(relation(core, 0, evaluate=False))
        return sign

    def rooted(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with the roots of constant squares taken."""

        def root(power: sp.Expr) -> sp.Expr:
            outside, inside = sp.S.One, sp.S.One
            for factor in sp.Mul.make_args(sp.factor(power.base)):
                base, exponent = factor.as_base_exp()
                if exponent.is_even:
                    outside *= base ** (exponent / 2)
                else:
                    inside *= factor
            return (self.sign(outside) * outside) ** (2 * power.exp) * inside**power.exp

        def is_root(part: sp.Expr) -> bool:
            if not (part.is_Pow and part.exp.is_Rational and part.exp.q == 2):
                return False
            return self.knows(part) and not varies(part) and not part.is_number

        return expr.replace(is_root, root)

    def knows(self, expr: sp.Expr) -> bool:
        return expr.free_symbols <= self.values.keys()

    def flat(self, unknowns: Iterable[sp.Symbol], values: Iterable[Any]) -> np.ndarray:
        """The values of some unknowns as one vector."""
        parts = (
            np.broadcast_to(value, self.width) if isinstance(x, PerUnit) else [value]
            for x, value in zip(unknowns, values, strict=True)
        )
        return np.concatenate([[], *parts])

    def places(self, unknowns: Iterable[sp.Symbol]) -> list[int | slice]:
        """Where each unknown is in a vector made by `flat`."""
        found: list[int | slice] = []
        at = 0
        for unknown in unknowns:
            many = isinstance(unknown, PerUnit)
            found.append(slice(at, at + self.width) if many else at)
            at += self.width if many else 1
        return found


def _renamed(expr: sp.Expr, names: Mapping[sp.Symbol, sp.Symbol]) -> sp.Expr:
    """``expr`` in plain symbols, with averages that no longer simplify."""
    if not expr.args:
        return names.get(expr, expr)
    function = sp.Function("Mean") if isinstance(expr, Mean) else expr.func
    return function(*(_renamed(argument, names) for argument in expr.args))


def _raise_to_power(base: Any, exponent: Any) -> Any:
    """A root of a negative number is complex."""
    whole = np.isrealobj(exponent) and np.all(exponent % 1 == 0)
    return np.float_power(base, exponent) if whole else np.emath.power(base, exponent)


def _bound_size(expr: sp.Expr, value_of: Callable[[sp.Expr], Any]) -> Any:
    """How large ``expr`` would be if nothing in it cancelled."""
    if expr.is_Add:
        return sum(_bound_size(term, value_of) for term in expr.args)
    if expr.is_Mul:
        return math.prod(_bound_size(factor, value_of) for factor in expr.args)
    if expr.is_Pow and expr.exp.is_positive:
        return _bound_size(expr.base, value_of) ** float(expr.exp)
    if isinstance(expr, Mean):
        return np.mean(_bound_size(expr.args[0], value_of))
    if isinstance(expr, sp.log | sp.sin | sp.cos):
        return 1 + np.abs(value_of(expr))
    return abs(value_of(expr))
