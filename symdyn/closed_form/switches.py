"""Finding the times at which equations switch, whichever way their kinks in time are spelled.

Each switch gets a *side*: a symbol that is -1 before it and 1 after it. Written in the sides, the
equations have no kink in time left, and hold whatever the order of the switches.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

import sympy as sp

from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.closed_form.lifting import quote_term, refuse_closed_form
from symdyn.model.functions import Kinked, absolute, relu, where
from symdyn.model.limits import bound_term_count, count_nodes

MAX_SWITCHES = 32
MAX_CASES = 500
"""The most cases into which kinks inside other kinks may be split."""
MAX_NODES = 20_000
"""The largest that a formula may grow when it is written in the sides."""
_MAX_FACTORED = 100  # terms of a polynomial that is quick to factor
AFTER, BEFORE = sp.S.One, sp.S.NegativeOne

Formulas = dict[sp.Symbol, sp.Expr]


@dataclass(frozen=True)
class SwitchedRates:
    """``rates`` are written in sides, and ``times`` has the time of each side's switch.

    A time that is a formula may turn out to be negative. That switch is then past from the start.
    """

    rates: Formulas
    times: Formulas


def find_switches(
    rates: Mapping[sp.Symbol, sp.Expr], time: sp.Symbol, names: Abbreviations
) -> SwitchedRates:
    reader = _KinkReader(time, tuple(rates), names)
    written = {state: reader.remove_kinks(rate) for state, rate in rates.items()}
    used = sp.Tuple(*written.values()).free_symbols
    return SwitchedRates(written, {s: at for s, at in reader.times.items() if s in used})


def refuse_too_many_switches() -> NoReturn:
    refuse_closed_form(
        f"the equations switch at more than {MAX_SWITCHES} times, or their switches combine in "
        "too many ways"
    )


class _KinkReader:
    def __init__(
        self, time: sp.Symbol, states: tuple[sp.Symbol, ...], names: Abbreviations
    ) -> None:
        self.time, self.states, self.names = time, states, names
        self.times: Formulas = {}
        self._sides: dict[int, sp.Symbol] = {}
        self._cases: Iterator[int] = iter(range(MAX_CASES))

    def remove_kinks(self, expr: sp.Expr) -> sp.Expr:
        if not (expr.has(self.time) and expr.has(Kinked)):
            return expr
        expr = expr.func(*map(self.remove_kinks, expr.args))
        if count_nodes(expr) > MAX_NODES:
            refuse_too_many_switches()
        if not isinstance(expr, Kinked) or expr.kink.has(*self.states):
            return expr
        if not expr.kink.has(self.time):
            return expr
        sign = self._find_sign(expr.kink)
        if isinstance(expr, relu | absolute):
            return where(sign, expr.kink, -expr.kink if isinstance(expr, absolute) else sp.S.Zero)
        return expr.func(sign, *expr.args[1:])

    def _find_sign(self, kink: sp.Expr) -> sp.Expr:
        """A formula in sides and parameters that has the sign of ``kink``, for t > 0."""
        t = self.time
        if not kink.has(t):
            return kink
        if next(self._cases, None) is None:
            refuse_too_many_switches()
        if kink.is_Mul:
            return sp.Mul(*map(self._find_sign, kink.args))
        if kink.is_Pow and kink.exp.is_Integer:
            return self._find_sign(kink.base) ** (2 - kink.exp % 2)
        for node in sp.preorder_traversal(kink):
            if node in self.times:
                cases = (kink.xreplace({node: side}) for side in (AFTER, BEFORE))
                return where(node, *map(self._find_sign, cases))
        for node in sp.preorder_traversal(kink):
            if isinstance(node, where) and node.has(t):
                cases = (kink.xreplace({node: branch}) for branch in node.args[1:])
                return where(node.kink, *map(self._find_sign, cases))
        if kink.is_polynomial(t):
            return self._find_sign_of_polynomial(kink)
        return self._find_sign_of_two_terms(kink)

    def _find_sign_of_polynomial(self, kink: sp.Expr) -> sp.Expr:
        t = self.time
        if not (slope := kink.diff(t)).has(t):
            return self._find_sign_of_line(slope, kink.subs(t, 0))
        if bound_term_count(kink) > _MAX_FACTORED:
            _refuse_kink(kink)
        if (factored := sp.factor(kink)).is_Add:
            return self._find_sign_of_parabola(kink)
        factors = sp.Mul.make_args(factored)
        moving = [factor for factor in factors if factor.has(t)]
        if len(moving) == 1 and moving[0].is_Add:
            return factored / moving[0] * self._find_sign_of_parabola(moving[0])
        return self._find_sign(factored)

    def _find_sign_of_line(self, slope: sp.Expr, offset: sp.Expr) -> sp.Expr:
        if self.names.vanishes(slope):
            return offset
        crossing = sp.expand_mul(-offset / slope)
        if _is_never_zero(slope):
            return _drop_size(slope) * self._find_side(crossing)
        side = self._find_side(where(absolute(slope), crossing, sp.S.Zero))
        return where(absolute(slope), slope * side, offset)

    def _find_sign_of_parabola(self, kink: sp.Expr) -> sp.Expr:
        """Without real zeros it is given a double one, at which the sign does not change."""
        coefficients = sp.Poly(kink, self.time).all_coeffs()
        if len(coefficients) > 3:
            _refuse_kink(kink)
        a, b, c = [sp.S.Zero, sp.S.Zero, *coefficients][-3:]
        if a == 0:
            return self._find_sign_of_line(b, c)
        centre, half = -b / (2 * a), sp.sqrt(relu(sp.expand((b**2 - 4 * a * c) / (4 * a**2))))
        zeros = [centre - half, centre + half]
        if _is_never_zero(a):
            return _drop_size(a) * sp.Mul(*map(self._find_side, zeros))
        sides = (self._find_side(where(absolute(a), zero, sp.S.Zero)) for zero in zeros)
        return where(absolute(a), a * sp.Mul(*sides), self._find_sign_of_line(b, c))

    def _find_sign_of_two_terms(self, kink: sp.Expr) -> sp.Expr:
        """Of a exp(p) + b exp(q), as in the larger of a decay and a floor; or of a log(p) + b."""
        t = self.time
        constant, rest = kink.as_independent(t, as_Add=True)
        terms = [term.as_independent(t, as_Add=False) for term in sp.Add.make_args(rest)]
        a, function = terms[0]
        if len(terms) == 1 and _is_never_zero(a):
            level = -constant / a
            if isinstance(function, sp.log):
                return a * self._find_sign(function.args[0] - sp.exp(level))
            if isinstance(function, sp.tanh | sp.sinh | sp.erf | sp.atan) and level == 0:
                return a * self._find_sign(function.args[0])
        if constant != 0 or len(terms) == 1:
            terms.append((constant, sp.S.One))
        exponents = [self._read_exponent(function) for _, function in terms]
        if len(terms) > 2 or None in exponents:
            _refuse_kink(kink)
        (a, _), (b, _) = terms
        if (a * b).is_nonnegative:
            return a + b
        lead = sp.Add(exponents[0], -sp.S(exponents[1]), sp.log(where(-a * b, -a / b, sp.S.One)))
        return where(-a * b, a * self._find_sign(lead), a + b)

    def _read_exponent(self, function: sp.Expr) -> sp.Expr | None:
        """The logarithm of a product of exponentials, or None for any other function."""
        powers = [factor.as_base_exp() for factor in sp.Mul.make_args(function)]
        if any(base.has(self.time) for base, _ in powers):
            return None
        return sp.Add(*(exponent * sp.log(base) for base, exponent in powers))

    def _find_side(self, moment: sp.Expr) -> sp.Expr:
        """The sign of t - ``moment``. Its symbol is named so, which messages make use of."""
        if moment.is_nonpositive:
            return AFTER
        key = self.names.fingerprint(moment)
        if key not in self._sides:
            if len(self._sides) == MAX_SWITCHES:
                refuse_too_many_switches()
            self._sides[key] = side = sp.Symbol(f"({self.time - moment})")
            self.times[side] = moment
        return self._sides[key]


def _refuse_kink(kink: sp.Expr) -> NoReturn:
    refuse_closed_form(
        f"the equations switch wherever {quote_term(kink)} changes sign, and those times are "
        "endless or have no formula"
    )


def _is_never_zero(expr: sp.Expr) -> bool:
    above = expr.as_numer_denom()[0]
    return bool(above.is_number and above != 0)


def _drop_size(expr: sp.Expr) -> sp.Expr:
    """A shorter formula with the same sign."""
    return sp.sign(expr) if expr.is_number else expr
