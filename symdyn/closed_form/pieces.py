"""Solutions of equations that switch in time, from those of equations that do not.

Where only the forcing of a linear system switches, each switch adds a response that starts from
rest: the shift theorem. Otherwise each set of past switches has equations of its own, which take
over the state. Neither way needs the order of the switches, so their times may be parameters.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import sympy as sp

from symdyn.closed_form import proof
from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.closed_form.divided import E
from symdyn.closed_form.inversion import sum_by_key
from symdyn.closed_form.lifting import lift_to_linear
from symdyn.closed_form.restart import Restart, lift_for_restart
from symdyn.closed_form.switches import (
    AFTER,
    BEFORE,
    MAX_SWITCHES,
    Formulas,
    SwitchedRates,
    refuse_too_many_switches,
)
from symdyn.model.functions import step

if TYPE_CHECKING:
    from symdyn.closed_form.laplace import LaplaceSolution

MAX_VARIABLES = 400
"""The most lifted variables in all pieces together, to keep solving them to some seconds."""
MAX_SPLITS = 2_000
"""The most times that formulas are split into before and after a switch."""

Past = frozenset[sp.Symbol]
"""The sides of some switches, and of all that are known to come before one of them."""
Solver = Callable[[Formulas, Formulas, bool], "LaplaceSolution"]


@dataclass(frozen=True)
class Piece:
    """``solution`` counts time from ``delay``. It is multiplied by a sum of steps.

    ``window`` has the time and the height of each step.
    """

    delay: sp.Expr
    window: Mapping[sp.Expr, int]
    solution: "LaplaceSolution"

    def find_state(self, moment: sp.Expr) -> Formulas:
        since = {self.solution.time: moment - self.delay}
        return {x: formula.xreplace(since) for x, formula in self.solution.solution.items()}


@dataclass(frozen=True)
class Pieces:
    """The state is the sum of ``parts``. From ``last_switch`` on it is also ``last``, shifted.

    ``is_shifted`` says that the parts are the responses of the shift theorem.
    """

    parts: tuple[Piece, ...]
    is_shifted: bool
    last_switch: sp.Expr
    last: "LaplaceSolution"
    restart: Restart

    def join(self, form: Callable[["LaplaceSolution"], Formulas]) -> Formulas:
        """One form of the whole solution, from that form of each part."""
        t, terms = self.last.time, []
        for part in self.parts:
            window = sp.Add(*(height * _step_at(t, at) for at, height in part.window.items()))
            terms += [
                (x, window * formula.xreplace({t: t - part.delay}))
                for x, formula in form(part.solution).items()
            ]
        return sum_by_key(terms)

    def transform(self, s: sp.Symbol) -> Formulas:
        """By the shift theorem. A part that a later step multiplies is first restarted there."""

        def list_terms(x: sp.Symbol) -> Iterator[tuple[sp.Expr, sp.Expr]]:
            for part in self.parts:
                terms = part.solution.terms[x].items()
                for (at, height), (rates, c) in itertools.product(part.window.items(), terms):
                    for k in range(len(rates)):  # Leibniz's rule for divided differences
                        poles = sp.Mul(*(1 / (s + rate) for rate in rates[k:]))
                        yield at, height * c * E(at - part.delay, *rates[: k + 1]) * poles

        return {
            x: sp.Add(*(sp.exp(-s * at) * term for at, term in sum_by_key(list_terms(x)).items()))
            for x in self.last.rates
        }

    def verify(self, whole: "LaplaceSolution") -> Literal["exact", "numerical"]:
        """Prove each part. Then test their sum in the equations as given, around each switch."""
        proofs = {each.verify() for each in (*(part.solution for part in self.parts), self.last)}
        t, gaps = whole.time, {}
        delays = [part.delay for part in self.parts]
        moments = [delay + sp.Rational(1, 1013) for delay in delays]
        moments += [(a + 2 * b) / 3 + sp.Rational(1, 10**9) for a, b in itertools.pairwise(delays)]
        for x, formula in whole.solution.items():
            gaps[f"the solution for {x} misses its start"] = formula.subs(t, 0) - whole.starts[x]
            residual = formula.diff(t) - whole.rates[x].xreplace(whole.solution)
            for moment in moments:
                failure = f"the solution for {x} fails its equation at t = {moment}"
                gaps[failure] = residual.xreplace({t: moment})
            for delay in delays[1:]:
                after, before = (
                    formula.xreplace({step(t - delay): k}) for k in (sp.S.One, sp.S.Zero)
                )
                gaps[f"the solution for {x} jumps at t = {delay}"] = (after - before).subs(t, delay)
        proof.check_numerically(gaps, t, whole.names)
        return "exact" if proofs == {"exact"} else "numerical"


def _step_at(time: sp.Symbol, moment: sp.Expr) -> sp.Expr:
    return sp.S.One if moment == 0 else step(time - moment)


def solve_in_pieces(
    switched: SwitchedRates, starts: Formulas, time: sp.Symbol, names: Abbreviations, solve: Solver
) -> Pieces:
    """``solve`` takes rates that do not switch, their starts, and whether they hold to the end."""
    # Any refusal should quote the equations before they are shifted in time.
    size = len(lift_to_linear(switched.rates, starts, time, names.copy()).rows)
    restart = lift_for_restart(switched, time, names.copy())
    table = _Timetable(switched, time, names)
    changes = {x: table.split(rate) for x, rate in switched.rates.items()}
    pasts = list(dict.fromkeys([Past(), *(past for each in changes.values() for past in each)]))
    is_shifted = _only_forcing_switches(changes, time)
    pasts = table.sort(pasts if is_shifted else _close_under_union(pasts))
    if len(pasts) > 2 * MAX_SWITCHES or len(pasts) * size > MAX_VARIABLES:
        refuse_too_many_switches()
    if not is_shifted:
        parts = _hand_over_state(table, pasts, starts, solve)
        return Pieces(parts, False, parts[-1].delay, parts[-1].solution, restart)
    parts = _add_responses(table, pasts, changes, starts, solve)
    everything = Past().union(*pasts)
    last_switch = table.find_delay(everything)
    reached = _name_state([(1, part) for part in parts], last_switch, names)
    last = solve(table.select_rates(everything), reached, True)
    return Pieces(parts, True, last_switch, last, restart)


class _Timetable:
    """What is known of the order of the switches, and the equations after any of them."""

    def __init__(self, switched: SwitchedRates, time: sp.Symbol, names: Abbreviations) -> None:
        self.switched, self.time, self.names = switched, time, names
        times = switched.times
        self._past_at = {
            side: Past(other for other in times if (times[side] - times[other]).is_nonnegative)
            for side in times
        }
        self._splits = iter(range(MAX_SPLITS))

    def sort(self, pasts: list[Past]) -> list[Past]:
        """Each after all that it contains."""
        return sorted(pasts, key=lambda past: (len(past), sorted(map(str, past))))

    def find_delay(self, past: Past) -> sp.Expr:
        """When the last of these switches comes, or 0 if that is before the start."""
        latest = [
            moment
            for side, moment in self.switched.times.items()
            if side in past and not any(side in self._past_at[other] for other in past - {side})
        ]
        delay = sp.Max(0, *latest)
        return delay if delay.is_number else self.names.short(delay, f"{self.time}_", 0)

    def shift(self, formula: sp.Expr, past: Past) -> sp.Expr:
        return formula.xreplace({self.time: self.time + self.find_delay(past)})

    def select_rates(self, past: Past) -> Formulas:
        """The rates after just these switches, with time counted from the last of them."""
        sides = {side: AFTER if side in past else BEFORE for side in self.switched.times}
        return {x: self.shift(f.xreplace(sides), past) for x, f in self.switched.rates.items()}

    def split(self, expr: sp.Expr) -> dict[Past, sp.Expr]:
        """``expr`` as a sum of terms, each of which comes on once some switches are all past."""
        side = next((x for x in sp.preorder_traversal(expr) if x in self._past_at), None)
        if side is None:
            return {Past(): expr}
        if next(self._splits, None) is None:
            refuse_too_many_switches()
        if expr.is_Add:
            terms = [item for term in expr.args for item in self.split(term).items()]
        elif expr.is_Mul:
            left, right = (self.split(factor).items() for factor in expr.as_two_terms())
            terms = [(p | q, a * b) for p, a in left for q, b in right]
        else:
            past = self._past_at[side]
            later = [other for other, before in self._past_at.items() if side in before]
            before = self.split(expr.xreplace(dict.fromkeys(later, BEFORE))).items()
            after = self.split(expr.xreplace(dict.fromkeys(past, AFTER))).items()
            terms = [*before, *((past | p, a) for p, a in after)]
            terms += [(past | p, -a) for p, a in before]
        total = {p: a for p, a in sum_by_key(terms).items() if not self.names.vanishes(a)}
        if len(total) > 2 * MAX_SWITCHES:
            refuse_too_many_switches()
        return total


def _only_forcing_switches(
    changes: Mapping[sp.Symbol, Mapping[Past, sp.Expr]], time: sp.Symbol
) -> bool:
    """Whether the equations are linear in the state, with coefficients that never change."""
    for past, term in (item for each in changes.values() for item in each.items()):
        if past and term.has(*changes):
            return False
        if any(term.diff(x).has(time, *changes) for x in changes):
            return False
    return True


def _close_under_union(pasts: list[Past]) -> list[Past]:
    closed = {Past()}
    for past in pasts:
        closed |= {past | other for other in closed}
        if len(closed) > 2 * MAX_SWITCHES:
            refuse_too_many_switches()
    return list(closed)


def _add_responses(
    table: _Timetable,
    pasts: list[Past],
    changes: Mapping[sp.Symbol, Mapping[Past, sp.Expr]],
    starts: Formulas,
    solve: Solver,
) -> tuple[Piece, ...]:
    first, zero = table.select_rates(Past()), sp.S.Zero
    unforced = {x: sp.Add(*(rate.diff(y) * y for y in first)) for x, rate in first.items()}
    parts = [Piece(zero, {zero: 1}, solve(first, starts, False))]
    for past in pasts[1:]:
        rates = {x: unforced[x] + table.shift(changes[x].get(past, zero), past) for x in first}
        delay = table.find_delay(past)
        parts.append(Piece(delay, {delay: 1}, solve(rates, dict.fromkeys(first, zero), False)))
    return tuple(parts)


def _hand_over_state(
    table: _Timetable, pasts: list[Past], starts: Formulas, solve: Solver
) -> tuple[Piece, ...]:
    """Each piece is on from its own switches until any other, by inclusion and exclusion."""
    heights: dict[Past, dict[Past, int]] = {}
    for past in reversed(pasts):
        ends = ((at, -h) for other in heights if past < other for at, h in heights[other].items())
        heights[past] = {past: 1} | {at: int(h) for at, h in sum_by_key(ends).items() if h}
    parts: dict[Past, Piece] = {}
    for past in pasts:
        delay = table.find_delay(past)
        ending = [(-heights[p][past], part) for p, part in parts.items() if past in heights[p]]
        reached = _name_state(ending, delay, table.names) if past else starts
        window = {table.find_delay(at): height for at, height in heights[past].items()}
        solution = solve(table.select_rates(past), reached, past == pasts[-1])
        parts[past] = Piece(delay, window, solution)
    return tuple(parts.values())


def _name_state(parts: list[tuple[int, Piece]], moment: sp.Expr, names: Abbreviations) -> Formulas:
    """Short names for a weighted sum of parts at one time."""
    terms = ((x, k * value) for k, part in parts for x, value in part.find_state(moment).items())
    return {x: names.short(value, f"{x}_", 1) for x, value in sum_by_key(terms).items()}
