"""What a derivation carries along: its numbers, what it has assumed, and the work it has left.

Formulas stay symbolic. Numbers only decide signs and zeros, and each such decision is recorded.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symdyn.asymptotics.numbers import KnownNumbers
from symdyn.asymptotics.units import PerUnit, varies_by_unit
from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name

MAX_WORK = 2_000_000
"""The units of work after which a derivation is given up. One is an evaluation of the rates."""
ALGEBRA = 100
"""The units that one step of algebra counts for."""
PRODUCT = 4
"""The units that a product of two terms counts for."""
TIME_LIMIT = 600.0
"""A last stop, in seconds of processor time, for single steps that are very slow."""


class OutOfReach(UnsupportedError):
    """The next layer cannot be derived. Those before it still hold."""


class WorkLimit:
    """Counts steps, so that whether an expansion is found does not depend on the processor."""

    def __init__(self, units: int | None = None) -> None:
        self.spent = 0
        self._most: float = MAX_WORK if units is None else units
        self._deadline = time.thread_time() + TIME_LIMIT

    def spend(self, work: int = ALGEBRA) -> None:
        self.spent += work
        is_used_up = self.spent > self._most
        if is_used_up or time.thread_time() > self._deadline:
            limit = f"{self._most:,} units of work" if is_used_up else f"{TIME_LIMIT:g} s"
            raise UnsupportedError(f"no expansion was found in {limit}; the system is too large")

    def lift(self) -> None:
        """The limit is on deriving an expansion, and not on using it."""
        self._most = self._deadline = math.inf


def state_value(symbol: sp.Symbol, value: Any) -> sp.Rel:
    """The assumption that a parameter has this value. An array is a tuple of its entries."""
    numbers = [
        sp.Integer(int(x)) if x == round(x) else sp.Float(repr(x)) for x in np.ravel(value).tolist()
    ]
    return sp.Eq(symbol, sp.Tuple(*numbers) if np.ndim(value) else numbers[0], evaluate=False)


@dataclass
class AssumptionLog:
    """What a derivation has assumed and named so far. Its formulas hold under these."""

    taken: set[str]
    assumptions: list[sp.Rel] = field(default_factory=list)
    constants: dict[sp.Symbol, Any] = field(default_factory=dict)
    """The constants that are known only as numbers."""
    identities: dict[sp.Expr, sp.Expr] = field(default_factory=dict)
    """Averages in terms of the residuals that have taken their place."""

    def claim_name(self, wish: str) -> str:
        """A name that nothing else in the derivation has."""
        wish = choose_name(wish, self.taken, "'")
        self.taken.add(wish)
        return wish

    def make_checkpoint(self) -> Callable[[], None]:
        """A function that forgets the names which are made from now on."""
        state = set(self.taken), dict(self.constants), dict(self.identities)

        def forget() -> None:
            self.taken, self.constants, self.identities = state

        return forget

    def assume(self, fact: sp.Rel) -> None:
        if fact.free_symbols - self.constants.keys() and fact not in self.assumptions:
            self.assumptions.append(fact)


@dataclass(frozen=True)
class Context:
    """Whatever decides something by the ``numbers`` is a method here, and writes to the ``log``."""

    small: sp.Symbol
    numbers: KnownNumbers
    log: AssumptionLog
    work: WorkLimit = field(default_factory=WorkLimit)
    expansions: dict[Any, Any] = field(default_factory=dict)
    """The monomials of polynomials, which are the same for all sizes of the unknowns."""

    def name_constant(self, value: Any) -> sp.Expr:
        """A name for a number, or for one number a unit, that was found numerically."""
        name = self.log.claim_name(f"K_{len(self.log.constants) + 1}")
        symbol = PerUnit(name) if np.ndim(value) else sp.Symbol(name)
        self.numbers.values[symbol] = self.log.constants[symbol] = (
            value if np.ndim(value) else float(value)
        )
        return symbol

    def name_number(self, value: Any, tolerance: float = 1e-9) -> sp.Expr:
        """A number that was found numerically: a simple fraction if it is one, or else a name."""
        if np.ptp(value) <= tolerance * np.abs(value).max():
            value = float(np.mean(value))
            simple = Fraction(value).limit_denominator(12)
            if abs(value - simple) <= tolerance * abs(value):
                return sp.Rational(simple.numerator, simple.denominator)
        for symbol, known in self.log.constants.items():
            if np.array_equal(known, value):
                return symbol
        return self.name_constant(value)

    def refine_number(self, rough: sp.Expr, value: Any) -> sp.Expr:
        """``rough`` if it is ``value``, or is a constant's name and can take it; else a new one."""
        if rough in self.log.constants and np.shape(self.log.constants[rough]) == np.shape(value):
            self.numbers.values[rough] = self.log.constants[rough] = np.asarray(value)[()]
        if np.abs(self.numbers.evaluate(rough) - value).max() <= 1e-13 * np.abs(value).max():
            return rough
        return self.name_number(value, 1e-14)

    def make_velocity(
        self, rates: Mapping[sp.Symbol, sp.Expr]
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        """``rates`` as a function of the time and of a vector made by `flatten`."""
        function, places = (
            self.numbers.make_function(list(rates), list(rates.values())),
            self.numbers.find_places(rates),
        )

        def velocity(time: float, state: np.ndarray) -> np.ndarray:
            self.work.spend(1)
            result = np.empty_like(state)
            with np.errstate(all="ignore"):
                values = function(*(state[at] for at in places))
            for place, rate in zip(places, values, strict=True):
                result[place] = rate
            return result

        return velocity

    def assume_sign(self, expr: sp.Expr) -> int:
        """The sign of a constant, which is from now on assumed."""
        sign = (
            0
            if self.numbers.vanishes(expr)
            else 1
            if np.real(self.numbers.evaluate(expr)) > 0
            else -1
        )
        scale, core = sp.factor_terms(expr).as_coeff_Mul()
        relation = (sp.Eq, sp.Gt, sp.Lt)[sign * int(sp.sign(scale))]
        self.log.assume(relation(core, 0, evaluate=False))
        return sign

    def assume_zero(self, expr: sp.Expr) -> None:
        """Assume that ``expr`` is zero, unless it is so for all values."""
        if KnownNumbers({}, self.numbers.weights).vanishes(expr):
            return
        factors = sp.Mul.make_args(sp.factor_terms(expr))
        core = next(filter(self.numbers.vanishes, factors), expr)
        if sp.Eq(-core, 0, evaluate=False) not in self.log.assumptions:
            self.log.assume(sp.Eq(core, 0, evaluate=False))

    def simplify_square_roots(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with the roots of constant squares taken."""

        def root(power: sp.Expr) -> sp.Expr:
            outside, inside = sp.S.One, sp.S.One
            for factor in sp.Mul.make_args(sp.factor(power.base)):
                base, exponent = factor.as_base_exp()
                if exponent.is_even:
                    outside *= base ** (exponent / 2)
                else:
                    inside *= factor
            return (self.assume_sign(outside) * outside) ** (2 * power.exp) * inside**power.exp

        def is_root(part: sp.Expr) -> bool:
            if not (part.is_Pow and part.exp.is_Rational and part.exp.q == 2):
                return False
            return self.numbers.knows(part) and not varies_by_unit(part) and not part.is_number

        return expr.replace(is_root, root)
