"""Laplace solutions of systems that are linear block by block, from plain SymPy input."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

import sympy as sp

from symdyn.closed_form import inversion, poles, proof
from symdyn.closed_form.abbreviations import Abbreviations, make_exact
from symdyn.closed_form.divided import E, Modes, as_exponentials
from symdyn.closed_form.inversion import Rates, Terms
from symdyn.closed_form.lifting import Lifted, Monomial, lift_to_linear, refuse_closed_form
from symdyn.closed_form.pieces import Pieces, solve_in_pieces
from symdyn.closed_form.switches import find_switches
from symdyn.core.errors import ArgumentError, RunError
from symdyn.model.axes import name_of
from symdyn.model.functions import absolute, where

Formulas = dict[sp.Symbol, sp.Expr]
T = TypeVar("T")
MAX_DIGITS = 4000
"""The most working digits that `LaplaceSolution.evaluate` adds against cancellation."""


class ByState(dict[sp.Symbol, T]):
    """Keyed by the states' symbols. A state's name finds it too."""

    def __missing__(self, name: object) -> T:
        for state, value in self.items():
            if str(state) == name:
                return value
        raise KeyError(name)


@dataclass(frozen=True, eq=False, repr=False)
class LaplaceSolution:
    """The solution of ``x' = rates[x]`` from ``starts``, in several forms, each keyed by state.

    Formulas are kept short by abbreviations: see `definitions` and `written_out`. If the equations
    switch in time, ``pieces`` holds the solution. Then ``system``, the terms, the residues and the
    poles are those after the last switch, with time counted from there.
    """

    rates: Formulas
    starts: Formulas
    time: sp.Symbol
    frequency: sp.Symbol
    """The variable of the transform."""
    system: Lifted
    names: Abbreviations
    own: Mapping[Monomial, sp.Expr]
    chains: Mapping[Monomial, Terms]
    pieces: Pieces | None
    is_final: bool
    """False for a piece whose own limits are not those of the whole solution."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_newton"}

    def __repr__(self) -> str:
        lines = (f"{x}({self.time}) = {formula}" for x, formula in self.solution.items())
        return "\n".join(lines)

    @cached_property
    def _positions(self) -> dict[sp.Symbol, Monomial]:
        return {state: (i,) for i, state in enumerate(self.rates)}

    @cached_property
    def _all_rates(self) -> dict[Monomial, Rates]:
        return poles.list_all_rates(self.system, self.own)

    @cached_property
    def _newton(self) -> Callable[[Monomial], Terms]:
        return inversion.transform_in_newton_form(self.system, self._all_rates, self.names)

    def _terms_of(self, monomial: Monomial) -> Terms:
        return self.chains[monomial] if monomial in self.chains else self._newton(monomial)

    @cached_property
    def terms(self) -> dict[sp.Symbol, Terms]:
        """The coefficient of each `E` in `solution`, keyed by its rates."""
        return {state: self._terms_of(monomial) for state, monomial in self._positions.items()}

    @property
    def is_triangular(self) -> bool:
        """Whether every state is a short sum over chains of drivers, with explicit rates."""
        return all(monomial in self.chains for monomial in self._positions.values())

    @cached_property
    def transform(self) -> Formulas:
        """The Laplace transform, in the variable ``frequency``."""
        s = self.frequency
        if self.pieces:
            return ByState(self.pieces.transform(s))
        return self._sum(lambda rates: sp.Mul(*(1 / (s + rate) for rate in rates)))

    @cached_property
    def solution(self) -> Formulas:
        """The inverse transform in terms of `E`, valid for all values of the parameters."""
        if self.pieces:
            return ByState(self.pieces.join(lambda piece: piece.solution))
        return self._sum(lambda rates: E(self.time, *rates))

    def _sum(self, kernel: Callable[[Rates], sp.Expr]) -> Formulas:
        return ByState(
            (state, sp.Add(*(c * kernel(rates) for rates, c in terms.items())))
            for state, terms in self.terms.items()
        )

    @cached_property
    def residues(self) -> dict[sp.Symbol, Modes]:
        """The coefficient of each ``t**power * exp(-rate*t)``, keyed by ``(rate, power)``.

        Valid where rates that differ as formulas also differ in value.
        """
        if self.pieces:
            return self.pieces.last.residues
        positions = dict(zip(self.terms, self._positions.values(), strict=True))
        found = inversion.find_residues(
            self.system, self.own, self._terms_of, self.names, self.is_final
        )
        return ByState((state, found[i]) for state, (i,) in positions.items())

    @cached_property
    def exponentials(self) -> Formulas:
        """The inverse transform as the sum of `residues`."""
        if self.pieces:
            return ByState(self.pieces.join(lambda piece: piece.exponentials))
        return ByState((x, as_exponentials(modes, self.time)) for x, modes in self.residues.items())

    @cached_property
    def explicit(self) -> Formulas:
        """`exponentials` with no abbreviations, and oscillations as sines and cosines."""
        if self.pieces:
            joined = self.pieces.join(lambda piece: piece.explicit)
            return ByState((x, self.written_out(formula)) for x, formula in joined.items())
        return ByState((state, self._explicit(modes)) for state, modes in self.residues.items())

    def _explicit(self, modes: Modes) -> sp.Expr:
        t, waves = self.time, []
        for (rate, power), coefficient in modes.items():
            decay, turn = self.written_out(rate).as_independent(sp.I, as_Add=True)
            angle, amplitude = sp.expand_mul(turn / sp.I) * t, self.written_out(coefficient)
            envelope = t**power * sp.exp(sp.signsimp(-decay * t))
            waves += [(envelope * sp.cos(angle), amplitude)]
            sign, sine = sp.sin(angle).as_coeff_Mul()
            waves += [(envelope * sine, -sp.I * sign * amplitude)]
        return sp.Add(
            *(wave * sp.signsimp(_without_i(c)) for wave, c in inversion.sum_by_key(waves).items())
        )

    @cached_property
    def poles(self) -> dict[sp.Symbol, Rates]:
        """The poles that each state's transform can have, with their multiplicities."""
        return ByState(
            (x, tuple(-r for r in self._all_rates[m])) for x, m in self._positions.items()
        )

    @cached_property
    def decay_rates(self) -> Rates:
        """Minus every pole, once each, without the zero that constant forcing brings."""
        return tuple(dict.fromkeys(rate for monomial, rate in self.own.items() if monomial))

    @cached_property
    def timescales(self) -> Formulas:
        """One over each state's own rate. States that drive each other share theirs out."""
        own = {state: self.own[monomial] for state, monomial in self._positions.items()}
        return ByState((x, 1 / self.written_out(r) if r != 0 else sp.oo) for x, r in own.items())

    @cached_property
    def limits(self) -> Formulas:
        """Where the states end if their rates have positive real parts; none if they cannot."""
        limits = ByState[sp.Expr]()
        for state, modes in self.residues.items():
            limit = modes.get((sp.S.Zero, 0), sp.S.Zero)
            lasting = [
                c for key, c in modes.items() if key != (0, 0) and not self._may_decay(key[0])
            ]
            if not lasting:
                limits[state] = limit
            elif all(self.written_out(c).has(where) for c in lasting):
                # The ramp min(t/T, 1) ends only if T is positive.
                limits[state] = sp.Piecewise((limit, sp.Eq(sp.Add(*map(absolute, lasting)), 0)))
        return limits

    def _may_decay(self, rate: sp.Expr) -> bool:
        formula = self.written_out(rate)
        if formula.is_number:
            return bool(sp.re(formula.evalf(30, chop=True)) > 0)
        return not (formula.is_nonpositive or (formula.is_Mul and sp.I in formula.args))

    def definitions(self, *formulas: sp.Expr) -> Formulas:
        """List the abbreviations that formulas use.

        Parameters
        ----------
        *formulas : sympy.Expr
            By default, both forms of the solution.

        Returns
        -------
        dict
            What each abbreviation stands for. One may use those before it.

        Examples
        --------
        >>> closed = symdyn.load("teacher_mixture").derive().closed_form()
        >>> "Delta_mix" in map(str, closed.definitions())
        True
        """
        return self.names.list_needed(
            formulas or [*self.solution.values(), *self.exponentials.values()]
        )

    def written_out(self, formula: sp.Expr) -> sp.Expr:
        """Write a formula in the parameters alone.

        Parameters
        ----------
        formula : sympy.Expr
            A formula that may hold abbreviations.

        Returns
        -------
        sympy.Expr

        Examples
        --------
        >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "1 - k*x"}, initial={"x": 0})
        >>> closed = decay.derive().closed_form()
        >>> closed.written_out(closed.limits["x"])
        1/k
        """
        return self.names.written_out(formula)

    def evaluate(self, formula: sp.Expr, values: Mapping[Any, Any], digits: int = 15) -> sp.Expr:
        """Work a formula out, to any precision.

        Parameters
        ----------
        formula : sympy.Expr
            A formula that may hold abbreviations.
        values : mapping
            The time and the parameters, by name or by symbol.
        digits : int
            The precision of the result.

        Returns
        -------
        sympy.Expr
            A number.

        Examples
        --------
        >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "1 - k*x"}, initial={"x": 0})
        >>> closed = decay.derive().closed_form()
        >>> closed.evaluate(closed.solution["x"], {"k": 2, "t": 1}, digits=20)
        0.43233235838169365405
        """
        given = key_by_symbol(values, self._inputs)

        def work_out(precision: int) -> sp.Expr:
            known = self.names.at([formula], given, precision)
            return formula.xreplace(known).evalf(digits, chop=False)

        value, extra = work_out(2 * digits + 30), 60
        # After a switch, shifted terms can cancel to any depth.
        while self.pieces and value.is_number and value.is_finite:
            rough, value, extra = value, work_out(2 * digits + extra), 4 * extra
            if value != 0 and abs(value - rough) <= abs(value) / 10 ** (digits - 1):
                break
            if extra > MAX_DIGITS:
                if abs(value) > sp.Float(10) ** (-MAX_DIGITS // 2):
                    raise RunError(f"the terms of this formula cancel to over {MAX_DIGITS} digits")
                return sp.S.Zero
        return value

    @cached_property
    def _inputs(self) -> set[sp.Expr]:
        formulas = [*self.rates.values(), *self.starts.values()]
        formulas += self.names.formulas.values()
        atoms = proof.list_unknowns(formulas)
        return {self.time, self.frequency, *atoms} - {*self.rates, *self.names.formulas}

    def verify(self) -> Literal["exact", "numerical"]:
        """Put the solution into the equations and the starts.

        The check is by exact algebra. Where roots are implicit, or the algebra would be very long,
        it is to 40 digits at a pseudo-random point.

        Returns
        -------
        {"exact", "numerical"}
            Which check was made.

        Raises
        ------
        RunError
            If the solution fails.

        Examples
        --------
        >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "1 - k*x"}, initial={"x": 0})
        >>> closed = decay.derive().closed_form()
        >>> closed.verify()
        'exact'
        """
        t, gaps = self.time, {}
        if self.pieces:
            return self.pieces.verify(self)
        short = {x: self.system.derivative(monomial) for x, monomial in self._positions.items()}
        for x, rate in self.rates.items():
            gaps[f"the abbreviated equation of {x} is not the given one"] = short[x] - rate
        forms = {"solution": self.solution}
        if self.is_triangular:  # implicit roots may coincide unseen
            forms["sum of residues"] = self.exponentials
        for title, form in forms.items():
            for x, formula in form.items():
                slope, start = formula.diff(t), formula.subs(t, 0)
                gaps[f"the {title} for {x} misses its start"] = start - self.starts[x]
                gaps[f"the {title} for {x} fails its equation"] = slope - short[x].xreplace(form)
        return proof.prove_zero(gaps, t, self.names)


def _without_i(coefficient: sp.Expr) -> sp.Expr:
    """A sum of conjugates as the real formula that it is."""
    if not coefficient.has(sp.I):
        return coefficient
    above, below = map(sp.expand, sp.together(coefficient).as_numer_denom())
    return sp.factor(above / below)


def key_by_symbol(values: Mapping[Any, Any], known: Iterable[sp.Expr]) -> dict[sp.Expr, sp.Expr]:
    """``values`` keyed by those of ``known`` that it names. Arrays are taken apart."""
    named = {str(key): value for key, value in values.items()}
    found = {}
    for atom in known:
        name = str(atom) if str(atom) in named else name_of(atom)
        if name in named:
            found[atom] = _look_up_entry(
                name, named[name], () if name == str(atom) else atom.indices
            )
    return found


def _look_up_entry(name: str, value: Any, indices: Iterable[sp.Expr]) -> sp.Expr:
    with suppress(sp.SympifyError, ValueError, TypeError, IndexError):
        for index in indices:
            value = value[int(index)]
        expr = make_exact(value.tolist() if hasattr(value, "tolist") else value)
        if isinstance(expr, sp.Expr) and not expr.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
            return expr
    raise ArgumentError(f"{name}: each entry must be a finite number or a SymPy expression")


def solve_linear(
    rates: Mapping[sp.Symbol, Any],
    starts: Mapping[sp.Symbol, Any],
    time: sp.Symbol,
    definitions: Mapping[sp.Symbol, sp.Expr] | None = None,
    taken: Iterable[str] = (),
    shorthands: Mapping[str, sp.Expr] | None = None,
) -> LaplaceSolution:
    """Solve ``x' = rates[x]`` with ``x = starts[x]`` at time zero, or raise `UnsupportedError`.

    ``definitions`` are abbreviations that the input uses. New ones avoid the names in ``taken``.
    ``shorthands`` are polynomials in the parameters, to be named wherever that shortens a formula.
    """
    if set(rates) != set(starts):
        raise ArgumentError("every state needs one rate and one start")
    moving: Formulas = {}
    constants: Formulas = {}
    for symbol, formula in (definitions or {}).items():
        formula = make_exact(formula).xreplace(moving)
        (moving if formula.has(time, *rates) else constants)[symbol] = formula
    written = {state: make_exact(rate).xreplace(moving) for state, rate in rates.items()}
    first = {state: make_exact(starts[state]) for state in rates}
    if any(start.has(time, *rates, *moving) for start in first.values()):
        refuse_closed_form("a start depends on the state or on time")
    formulas = [time, *rates, *written.values(), *first.values(), *constants.values()]
    used = (str(symbol) for formula in formulas for symbol in formula.atoms(sp.Symbol))
    names = Abbreviations(constants, [*taken, *used, *map(str, moving)])
    for wish, polynomial in (shorthands or {}).items():
        names.offer(wish, polynomial)
    switched = find_switches(written, time, names)
    solve = partial(_solve_smooth, time=time, frequency=names.fresh("s"), names=names)
    if not switched.times:
        return solve(switched.rates, first, True)
    pieces = solve_in_pieces(switched, first, time, names, solve)
    return replace(pieces.last, rates=written, starts=first, pieces=pieces)


def _solve_smooth(
    rates: Formulas,
    starts: Formulas,
    is_final: bool,
    time: sp.Symbol,
    frequency: sp.Symbol,
    names: Abbreviations,
) -> LaplaceSolution:
    system = lift_to_linear(rates, starts, time, names)
    own = poles.find_own_rates(system, names)
    chains = inversion.transform_chains(system, own, names)
    return LaplaceSolution(
        rates, starts, time, frequency, system, names, own, chains, None, is_final
    )
