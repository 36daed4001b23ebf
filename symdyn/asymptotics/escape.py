"""How units with two unknowns escape from a small start, for a symbolic degree.

The engine needs numbers for exponents. For a ladder of such systems, each starting where the one
of the degree below has ended, the same balance can be made with the degree left as a symbol.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import sympy as sp

from symdyn.asymptotics.first_integral import find_first_integral
from symdyn.asymptotics.phase_plane import Fate, PhasePlane, derive_phase_plane
from symdyn.asymptotics.records import Formulas
from symdyn.asymptotics.units import Mean
from symdyn.core.errors import UnsupportedError


@dataclass(frozen=True)
class Escape:
    """The escape ends, within a time ``eps**width``, when each unknown is ``eps**sizes[x]``.

    It begins with unknowns that are smaller by ``eps**handicap[x]``, and takes a time of
    ``eps**delay`` times the earliest blow-up among the ``fates``. These are stated in the
    symbols that ``definitions`` writes in terms of the scaled start.
    """

    sizes: Formulas
    width: sp.Expr
    handicap: Formulas
    delay: sp.Expr
    equations: Formulas
    """The exact rates, in the scaling of the end."""
    conserved: sp.Expr
    plane: PhasePlane
    """That of the terms which dominate while the unknowns are small."""

    @property
    def definitions(self) -> Formulas:
        return self.plane.definitions

    @property
    def fates(self) -> tuple[Fate, ...]:
        return self.plane.fates

    def blow_up_time(self, values: Mapping[str, Any]) -> float:
        """The earliest blow-up, or infinity. ``values`` has the parameters and the starts."""
        rows = zip(*np.broadcast_arrays(*map(np.atleast_1d, values.values())), strict=True)
        fates = (self.plane.find_fate(dict(zip(values, row, strict=True))) for row in rows)
        return min((float(fate.value) for fate in fates if fate and fate.blows_up), default=np.inf)


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"no escape can be derived for a symbolic degree: {reason}")


@dataclass(frozen=True)
class _Ladder:
    small: sp.Symbol
    degree: sp.Symbol
    lowest: int

    def least(self, items: list[sp.Expr], key: Any) -> sp.Expr:
        """The item whose ``key`` is the least at every degree."""
        above = {self.degree: self.lowest + sp.Dummy(nonnegative=True)}
        for item in items:
            if all(
                sp.factor((key(other) - key(item)).xreplace(above)).is_nonnegative
                for other in items
            ):
                return item
        _refuse("which term dominates depends on the degree")

    def order(self, term: sp.Expr, sizes: Formulas) -> sp.Expr:
        powers = sp.powsimp(term.replace(Mean, lambda inside: inside)).as_powers_dict()
        return sp.Add(*(powers.get(x, 0) * size for x, size in sizes.items()))


def derive_escape(rates: Formulas, small: sp.Symbol, degree: sp.Symbol, lowest: int = 2) -> Escape:
    """Derive the escape of ``x' = rates[x]``, for every ``degree`` from ``lowest`` on."""
    if len(rates) != 2:
        _refuse("each unit must have two unknowns")
    ladder = _Ladder(small, degree, lowest)
    terms = {x: [sp.powsimp(t) for t in sp.Add.make_args(sp.expand(f))] for x, f in rates.items()}
    ones = dict.fromkeys(rates, sp.S.One)
    driving = {x: ladder.least(terms[x], lambda term: ladder.order(term, ones)) for x in rates}

    time, exponents = sp.Dummy(), {x: sp.Dummy() for x in rates}
    balance = [
        ladder.order(driving[x], {**exponents, small: 1}) + time - exponents[x] for x in rates
    ]
    solution = sp.solve(balance, list(exponents.values()), dict=True)
    if len(solution) != 1 or len(solution[0]) != 2:
        _refuse("the dominant terms leave no family of scalings")
    family = {x: solution[0][exponent] for x, exponent in exponents.items()}
    gaps = [
        ladder.order(term / driving[x], {**family, small: 1})
        for x in rates
        for term in terms[x]
        if term != driving[x]
    ]
    catching = [root for gap in gaps for root in sp.solve(gap, time)]
    if not catching:
        _refuse("no neglected term ever catches up")
    width = sp.factor(ladder.least(catching, lambda root: root))
    sizes = {x: sp.factor(size.xreplace({time: width})) for x, size in family.items()}

    before = {x: size.xreplace({degree: degree - 1}) for x, size in sizes.items()}
    delays = {sp.factor(root) for x in rates for root in sp.solve(family[x] - before[x], time)}
    if len(delays) != 1:
        _refuse("one degree does not end on the family of scalings of the next")

    equations = {
        x: _rescale_rate(rate, sizes, small, width - sizes[x]) for x, rate in rates.items()
    }
    unit_free = {x: term.xreplace({small: 1}) for x, term in driving.items()}
    handicap = {x: sp.factor(before[x] - sizes[x]) for x in rates}
    return Escape(
        sizes,
        width,
        handicap,
        delays.pop(),
        equations,
        find_first_integral(rates),
        derive_phase_plane(unit_free, {degree: lowest}),
    )


def _rescale_rate(rate: sp.Expr, sizes: Formulas, small: sp.Symbol, lead: sp.Expr) -> sp.Expr:
    """``small**lead * rate`` with each unknown multiplied by its size."""
    powers = {
        p: p * small ** (sizes[p.base] * p.exp) for p in rate.atoms(sp.Pow) if p.base in sizes
    }
    scaled = rate.xreplace(powers | {x: x * small**size for x, size in sizes.items()})
    return sp.powsimp(small**lead * scaled, deep=True).replace(
        lambda part: part.is_Pow and part.base == small, lambda part: small ** sp.factor(part.exp)
    )
