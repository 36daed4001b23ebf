"""What a derivation consists of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from symdyn.asymptotics.balance import Balance
from symdyn.asymptotics.orbit import Orbit
from symdyn.asymptotics.similarity import Similarity

Formulas = Mapping[sp.Symbol, sp.Expr]


@dataclass(frozen=True)
class Chart:
    """The exact system in the unknowns that one layer uses.

    ``outputs`` are the first unknowns and the observables in terms of them. ``residuals`` defines
    the unknowns that this layer adds, in terms of those of the layer before.
    """

    rates: Formulas
    outputs: Formulas
    residuals: Formulas = field(default_factory=dict)


class Tail(NamedTuple):
    """``amplitude * exp(rate*t) * t**power``; before a blow-up, ``t`` is the time that is left."""

    amplitude: sp.Expr
    power: Fraction = Fraction()
    rate: sp.Expr = sp.S.Zero

    def at(self, time: sp.Expr) -> sp.Expr:
        power = sp.Rational(self.power.numerator, self.power.denominator)
        return self.amplitude * sp.exp(self.rate * time) * time**power

    @property
    def is_constant(self) -> bool:
        return self.power == 0 and self.rate == 0


Passage = Literal["start", "settling", "power law", "exponential growth", "blow-up"]


@dataclass(frozen=True)
class Entry:
    """How a layer begins. Its time is ``(t - shift) / eps**exponent``.

    ``tails`` are what its unknowns tend to as that time goes back to zero or to minus infinity.
    Numerically it begins at ``first``, with ``starts``; other unknowns begin at zero.
    """

    passage: Passage
    shift: sp.Expr
    tails: Mapping[sp.Symbol, Tail]
    first: float
    starts: Formulas
    rate: sp.Expr = sp.S.Zero
    """The rate of the exponential growth that leads here."""
    offsets: Formulas = field(default_factory=dict)
    """Multiples of log(1/eps) that unknowns have gathered on the way, and that drive nothing."""
    similarity: Similarity | None = None
    """How the blow-up that leads here approaches the profile from which ``tails`` are taken."""

    @property
    def is_regular(self) -> bool:
        return self.passage in ("start", "settling")


@dataclass(frozen=True)
class LayerEquations:
    """The equations of a layer, order by order. They are free of the small parameter.

    An unknown of the chart is ``eps**size`` times the sum of ``eps**(k*step) * orders[x][k]``.
    The symbol of the leading order is that of the unknown.
    """

    step: Fraction
    orders: Mapping[sp.Symbol, tuple[sp.Symbol, ...]]
    equations: Formulas
    """Rates, as they are collected."""
    constraints: Formulas
    """What vanishes in place of a rate, for an unknown that is slaved to the others."""
    slaved: Formulas
    """The constraints solved. One that is not linear is differentiated, and is among ``rates``."""
    rates: Formulas
    """The rates with ``slaved`` put in."""
    gaps: frozenset[Fraction]
    """By how many orders the neglected terms are smaller than the kept ones."""
    speeds: Mapping[sp.Symbol, Fraction]
    """The time exponent with which each slaved unknown responds."""


class Amplitude(NamedTuple):
    """One function of time, ``symbol``, of which several unknowns are fixed ``multiples``."""

    symbol: sp.Symbol
    multiples: Formulas
    rate: sp.Expr
    tail: sp.Expr
    formula: sp.Expr


class LayerSolution(NamedTuple):
    """``formula`` is the unknown; if ``implicit``, it is the time in terms of the unknown."""

    method: str
    formula: sp.Expr
    implicit: bool = False
    amplitude: Amplitude | None = None
    provided: tuple[sp.Rel, ...] = ()
    """The values of parameters that were put in, where symbols gave too long a formula."""


@dataclass(frozen=True, eq=False)
class TimeLayer:
    """One time scale: its scaling, its equations and their solution."""

    time: sp.Symbol
    chart: Chart
    balance: Balance
    alternatives: tuple[Balance, ...]
    """Every consistent balance, the chosen one included."""
    entry: Entry
    reduced: LayerEquations
    solved: Mapping[sp.Symbol, LayerSolution]
    orbit: Orbit

    @property
    def time_exponent(self) -> Fraction:
        return self.balance.time

    @property
    def pole(self) -> sp.Expr | None:
        """The layer's own time at which it blows up, if it does."""
        if self.orbit.end != "blow-up":
            return None
        context = self.orbit.context
        for formula in self.explicit.values():
            for power in sorted(formula.atoms(sp.Pow), key=sp.default_sort_key):
                slope = power.base.diff(self.time)
                if power.exp.is_negative and slope != 0 and context.numbers.knows(slope):
                    root = -power.base.xreplace({self.time: sp.S.Zero}) / slope
                    if np.allclose(context.numbers.evaluate(root), self.orbit.pole, 1e-7):
                        return root
        return context.name_number(self.orbit.pole)

    @property
    def explicit(self) -> dict[sp.Symbol, sp.Expr]:
        return {x: found.formula for x, found in self.solved.items() if not found.implicit}
