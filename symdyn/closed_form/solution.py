"""The closed form of a model's equations, and what can be read off it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy as sp

from symdyn.closed_form.abbreviations import Abbreviations
from symdyn.closed_form.laplace import LaplaceSolution, key_by_symbol, solve_linear
from symdyn.closed_form.lifting import refuse_closed_form
from symdyn.closed_form.proof import list_unknowns
from symdyn.closed_form.slopes import derive_initial_slopes
from symdyn.core.errors import ArgumentError, UnsupportedError, check_known
from symdyn.model.declaration import TIME, Declaration, LearningProblem
from symdyn.model.limits import count_leaves
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.sampling import Sampled
from symdyn.theory.unrolling import write_out_blocks

MAX_SOLVED_BLOCKS = 6


@dataclass(frozen=True, eq=False, repr=False)
class ClosedForm(LaplaceSolution):
    """The exact solution of linear equations, as `System.closed_form` gives it.

    Each form of the solution is a mapping from the state's names to formulas. These are kept short
    by abbreviations: see `definitions` and `written_out`.

    Attributes
    ----------
    frequency : sympy.Symbol
        The variable of the Laplace transform.

    Examples
    --------
    >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "1 - k*x"}, initial={"x": 0})
    >>> closed = decay.derive().closed_form()
    >>> closed.limits["x"], closed.timescales["x"]
    (1/k, 1/k)
    """

    equations: Equations
    settings: Mapping[sp.Expr, sp.Expr]

    @cached_property
    def observable_limits(self) -> dict[str, sp.Expr]:
        """Each observable at the states' `limits`, unless it holds time or a named average."""
        found = {}
        for observable in self.equations.observables:
            formula = observable.formula
            for definition in reversed(self.equations.definitions):
                if definition.symbol not in self.names.formulas:
                    formula = formula.xreplace({definition.symbol: definition.formula})
            limit = formula.xreplace(self.limits)
            if not (
                limit.has(TIME, Sampled, sp.nan, sp.zoo, *self.rates)
                or _list_called_averages(self.equations, limit)
            ):
                found[observable.name] = limit
        return found

    @cached_property
    def initial_slopes(self) -> dict[str, sp.Expr]:
        """Each observable's derivative at t = 0, if it is an elementary formula."""
        return derive_initial_slopes(self.equations)

    @property
    def learning_rate(self) -> sp.Symbol | None:
        """The parameter that sets the rate of the first trained layer, if it is a single one."""
        if not (problem := self.equations.declaration.learning):
            return None
        symbols = list(problem.step.updates[0].rate.free_symbols - {TIME, *self.settings})
        return symbols[0] if len(symbols) == 1 else None

    @cached_property
    def critical_learning_rate(self) -> sp.Expr | None:
        """The least positive `learning_rate` at which a decay rate vanishes.

        It is infinite if none ever does, and None if there is no formula for it.
        """
        short = self.abbreviated_critical_rate
        return None if short is None else self.written_out(short)

    @cached_property
    def abbreviated_critical_rate(self) -> sp.Expr | None:
        """`critical_learning_rate`, with its abbreviations left in."""
        if (eta := self.learning_rate) is None:
            return None
        names, zeros = self.names, dict[int, sp.Expr]()
        for block in (b for b in self.system.blocks if b[0] < len(self.rates)):
            entries = [names.written_out(x, eta) for x in self.system.matrix((i,) for i in block)]
            for rate in entries if any(x.has(eta) for x in entries) else ():
                first, second = (rate.diff(eta, k).subs(eta, 0) / k for k in (1, 2))
                if names.vanishes(rate - first * eta):  # eta only sets the unit of time
                    continue
                if len(block) > 1 or not names.vanishes(rate - first * eta - second * eta**2):
                    return None
                zero = names.shorten(-first) / names.shorten(second)
                zeros.setdefault(names.fingerprint(zero), zero)
        return _find_least_positive(list(zeros.values()))

    def specialize(self, values: Mapping[Any, Any] | None = None, /, **named: Any) -> "ClosedForm":
        """Fix some parameters, to numbers or to formulas.

        The equations are solved afresh, so rates that now coincide are merged and vanishing terms
        dropped.

        Parameters
        ----------
        values : mapping, optional
            The values, by name or by symbol.
        **named
            Further values.

        Returns
        -------
        ClosedForm

        Examples
        --------
        >>> decay = symdyn.Model(parameters={"k": 2}, equations={"x": "1 - k*x"}, initial={"x": 0})
        >>> closed = decay.derive().closed_form()
        >>> closed.specialize(k=0).explicit["x"]
        t
        """
        values = {**(values or {}), **named}
        declaration = self.equations.declaration
        quantities = (
            *self.equations.rates,
            *self.equations.observables,
            *self.equations.definitions,
        )
        formulas = [*(quantity.formula for quantity in quantities), *self.starts.values()]
        atoms = list_unknowns(formulas)
        atoms -= {TIME, *self.rates, *(d.symbol for d in self.equations.definitions)}
        known = {*map(str, atoms), *declaration.parameters}
        check_known(map(str, values), known, "parameter")
        if fixed := {*map(str, values)} & {*map(str, self.settings)}:
            raise ArgumentError(f"{min(fixed)} has been fixed already")
        settings = {
            atom: self.written_out(value)
            for atom, value in key_by_symbol(values, sorted(atoms, key=str)).items()
        }
        for _ in settings:  # one value may mention another parameter that is set
            settings = {atom: value.xreplace(settings) for atom, value in settings.items()}
        if any(value.has(TIME, *self.rates, *settings) for value in settings.values()):
            raise ArgumentError("a value cannot depend on itself, on the state or on time")
        earlier = {atom: value.xreplace(settings) for atom, value in self.settings.items()}
        return _solve_equations(_substitute_settings(self.equations, settings), earlier | settings)


def _find_least_positive(zeros: list[sp.Expr]) -> sp.Expr:
    if len(zeros) == 1:
        return sp.oo if zeros[0].is_negative else zeros[0]
    return sp.Min(*(sp.Piecewise((zero, zero >= 0), (sp.oo, True)) for zero in zeros))


def _substitute_settings(equations: Equations, settings: Mapping[sp.Expr, sp.Expr]) -> Equations:
    """The equations at ``settings``, without the definitions that become trivial or repeated.

    A parameter that is set to a long formula stays, as a definition.
    """
    long = {a: value for a, value in settings.items() if a.is_Symbol and count_leaves(value) > 4}
    replacements = {atom: value for atom, value in settings.items() if atom not in long}
    names = Abbreviations({}, ())
    seen: dict[int, sp.Expr] = {}

    def at_settings(formula: sp.Expr, name: str) -> sp.Expr:
        result = formula.xreplace(replacements)
        if result.has(sp.nan, sp.zoo):
            raise ArgumentError(f"the formula of {name} divides by zero at these values")
        return result

    def changed(quantity: Quantity) -> Quantity:
        return replace(quantity, formula=at_settings(quantity.formula, quantity.name))

    definitions = [Quantity(str(symbol), value) for symbol, value in long.items()]
    for definition in map(changed, equations.definitions):
        key = names.fingerprint(definition.formula)
        if count_leaves(definition.formula) <= 1 or key in seen:
            replacements[definition.symbol] = seen.get(key, definition.formula)
        else:
            seen |= {
                names.fingerprint(-definition.formula): -definition.symbol,
                key: definition.symbol,
            }
            definitions.append(definition)
    variables = tuple(replace(v, start=at_settings(v.start, v.name)) for v in equations.variables)
    return replace(
        equations,
        signature=replace(equations.signature, variables=variables),
        rates=tuple(map(changed, equations.rates)),
        observables=tuple(map(changed, equations.observables)),
        definitions=tuple(definitions),
    )


def _list_called_averages(equations: Equations, formula: sp.Expr) -> list[str]:
    return [a.name for a in equations.averages if formula.has(sp.Function(a.name))]


def _compute_moments_of_variance(
    declaration: Declaration, settings: Mapping[sp.Expr, sp.Expr]
) -> dict[str, sp.Expr]:
    """The means over the clusters of the variance and of its square, which rates often hold."""
    if not isinstance(declaration, LearningProblem) or len(declaration.inputs.clusters) == 1:
        return {}
    inputs = declaration.inputs
    return {
        name: sp.Add(
            *(c.weight * inputs.mean_square(c) ** power for c in inputs.clusters)
        ).xreplace(settings)
        for name, power in (("Delta_2mix", 2), ("Delta_mix", 1))
    }


def _solve_equations(equations: Equations, settings: Mapping[sp.Expr, sp.Expr]) -> ClosedForm:
    declaration = equations.declaration
    if isinstance(declaration, LearningProblem) and (blocks := declaration.inputs.blocks):
        if not 0 < len(blocks.names) <= MAX_SOLVED_BLOCKS:
            refuse_closed_form(
                f"a spectrum, or more than {MAX_SOLVED_BLOCKS} blocks, has a pole for each block, "
                "and these have no formula; integration gives the same curves"
            )
        equations = write_out_blocks(equations)
    if equations.has_layers:
        refuse_closed_form("the model has layers whose widths are free")
    for rate in equations.rates:
        if equations.written_out(rate.formula).has(Sampled):
            refuse_closed_form(f"{rate.name}' holds sampled averages, which are no polynomials")
        if called := _list_called_averages(equations, equations.written_out(rate.formula)):
            refuse_closed_form(
                f"{rate.name}' holds the average {called[0]}, "
                "which is not a polynomial in the state"
            )
    state = [variable.symbol for variable in equations.variables]
    moving = [x for x in equations.definitions if equations.written_out(x.formula).has(*state)]
    opened = replace(equations, definitions=tuple(moving))
    solution = solve_linear(
        {rate.symbol: opened.written_out(rate.formula) for rate in equations.rates},
        {variable.symbol: variable.start for variable in equations.variables},
        TIME,
        {
            d.symbol: d.formula
            for d in equations.definitions
            if not (
                d in moving or _list_called_averages(equations, equations.written_out(d.formula))
            )
        },
        [
            *declaration.parameters,
            *declaration.tables,
            *(quantity.name for quantity in (*equations.observables, *equations.definitions)),
            *(str(symbol) for value in settings.values() for symbol in value.free_symbols),
        ],
        _compute_moments_of_variance(declaration, settings),
    )
    return ClosedForm(**vars(solution), equations=equations, settings=settings)


def derive_closed_form(equations: Equations) -> ClosedForm:
    """Solve by Laplace transform, or raise `UnsupportedError` with the reason."""
    return _solve_equations(equations, {})


def find_closed_form(equations: Equations) -> ClosedForm | None:
    """Solve by Laplace transform, or give None if the equations are not linear."""
    with suppress(UnsupportedError):
        return derive_closed_form(equations)
    return None
