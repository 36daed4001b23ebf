"""Pontryagin's conditions for a control problem: the Hamiltonian, the costates, and the controls.

With costates λ, multipliers μ(t) of the path constraints c, and κ of the controls' means,

    H = L + λ·f + μ·c + κ·u,    λ' = -∂H/∂y,

and the best control makes H least within its bounds.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.control.functions import ControlFunctions, write_in_state
from symdyn.core.names import choose_name
from symdyn.model.axes import (
    Axis,
    find_atoms_named,
    indices_of,
    list_indices,
    make_entry,
    name_of,
    sum_over,
)
from symdyn.model.declaration import Variable
from symdyn.theory.equations import (
    Equations,
    Quantity,
    rewrite_quantities,
    write_at_indices,
    write_out_definition,
)
from symdyn.theory.sensitivity import Partial, Sensitivity, Variables, differentiate_equations


@dataclass(frozen=True, eq=False)
class OptimalityConditions:
    """``means`` names the controls whose mean is held.

    ``printed`` is another form of the model's equations, to be used in place of the solver's.
    """

    functions: ControlFunctions
    means: tuple[str, ...]
    printed: Equations | None = None

    @cached_property
    def model(self) -> Equations:
        """Its equations, with each parameter that follows a control written in the controls."""
        equations = self.printed or self.functions.dynamics.formulation.derive_equations()
        followers = self._followers

        def rewrite(quantities: tuple[Quantity, ...]) -> tuple[Quantity, ...]:
            return rewrite_quantities(quantities, lambda formula: formula.xreplace(followers))

        groups = ("rates", "observables", "definitions")
        return replace(equations, **{name: rewrite(getattr(equations, name)) for name in groups})  # type: ignore[arg-type]

    @cached_property
    def _followers(self) -> dict[sp.Symbol, sp.Expr]:
        written: dict[sp.Symbol, sp.Expr] = {}
        for name, formula in self.functions.controls.followers.items():
            written[sp.Symbol(name)] = sp.sympify(formula).xreplace(written)
        return written

    def _name(self, wish: str) -> str:
        taken = self.model.declaration.taken_names | {x.name for x in self.model.definitions}
        return choose_name(wish, taken)

    @cached_property
    def costate_names(self) -> dict[str, str]:
        """By the name of their part of the state."""
        return {each.name: self._name(f"lambda_{each.name}") for each in self.model.variables}

    @cached_property
    def multipliers(self) -> dict[str, dict[sp.Symbol, sp.Expr]]:
        """For each kind of condition, the multiplier of each formula, in the user's names."""
        goals = self.functions.goals
        terms = [each.formula for each in goals.final if not each.constraint]
        kinds = {
            "omega": terms if len(terms) > 1 else [],
            "nu": [each.formula for each in goals.final if each.constraint],
            "mu": [each.formula for each in goals.path],
        }
        found = {
            stem: {sp.Symbol(self._name(f"{stem}_{k}")): x for k, x in enumerate(formulas, 1)}
            for stem, formulas in kinds.items()
        }
        return found | {
            "kappa": {sp.Symbol(self._name(f"kappa_{x}")): sp.Symbol(x) for x in self.means}
        }

    def _adjoin(self, *kinds: str) -> sp.Expr:
        return sp.Add(
            *(x * formula for kind in kinds for x, formula in self.multipliers[kind].items())
        )

    @cached_property
    def costs(self) -> sp.Expr:
        """H less λ·f, in the user's names."""
        return self.functions.goals.running + self._adjoin("mu", "kappa")

    @cached_property
    def final_cost(self) -> sp.Expr:
        """That whose gradient the costates end at. The weights of a maximum's terms add up to 1."""
        objective = 0 if self.multipliers["omega"] else self.functions.goals.objective
        return objective + self._adjoin("omega", "nu")

    def pair_with_costates(self, rates: Mapping[str, sp.Expr]) -> sp.Expr:
        """λ·f, for an entry of f in the standard indices under each name. All entries count."""
        terms = []
        for variable in self.model.variables:
            indices = [sp.Symbol(x, integer=True) for x in "mnpq"[: len(variable.shape)]]
            rate = write_at_indices(Quantity("", rates[variable.name]), *indices)
            costate = make_entry(self.costate_names[variable.name], *indices)
            terms.append(sum_over(costate * rate, list(map(Axis, indices, variable.shape))))
        return sp.Add(*terms)

    @cached_property
    def hamiltonian(self) -> sp.Expr:
        costs = write_in_state(self.model, self.costs.xreplace(self._followers))
        return costs + self.pair_with_costates({x.name: x.formula for x in self.model.rates})

    def _differentiate(
        self, formula: sp.Expr, by: Variables, names: list[str] | None
    ) -> Sensitivity:
        equations = replace(self.model, observables=(Quantity("H", formula),))
        return differentiate_equations(equations, "observables", by, names)

    @cached_property
    def _by_state(self) -> Sensitivity:
        """Of H and of the final cost."""
        final = write_in_state(self.model, self.final_cost.xreplace(self._followers))
        both = Quantity("H", self.hamiltonian), Quantity("end", final)
        return differentiate_equations(
            replace(self.model, observables=both), "observables", "state"
        )

    @property
    def equations(self) -> Equations:
        """With the averages that the derivatives call."""
        return self._by_state.equations

    @cached_property
    def costate_rates(self) -> dict[str, sp.Expr]:
        """By the costate's name. That of an array is written for the entry i, j."""
        return {name: -x for name, x in self._gather_partials(self._by_state.partials[0]).items()}

    @cached_property
    def costate_ends(self) -> dict[str, sp.Expr]:
        return self._gather_partials(self._by_state.partials[1])

    def _gather_partials(self, partials: tuple[Partial, ...]) -> dict[str, sp.Expr]:
        gathered = {}
        for variable in self.model.variables:
            own = [each for each in partials if name_of(each.entry) == variable.name]
            gathered[self.costate_names[variable.name]] = self.equations.tidy(
                _add_partials(variable, own)
            )
        return gathered

    @cached_property
    def slopes(self) -> dict[str, sp.Expr]:
        """The derivative of H by each control that it is a polynomial in."""
        found = {}
        for name, powers in self.coefficients.items():
            u = sp.Symbol(name)
            found[name] = sp.Add(*(n * x * u ** (n - 1) for n, x in powers.items()))
        return found

    @cached_property
    def coefficients(self) -> dict[str, dict[int, sp.Expr]]:
        """For each control in which H is a polynomial, what multiplies each of its powers."""
        found = {}
        for name in self.functions.controls.bounds:
            written, moved = self.hamiltonian, self._list_moved_definitions(name)
            for definition in reversed(moved):
                written = write_out_definition(written, definition)
            calls = filter(self.model.average_of, written.atoms(AppliedUndef))
            moments = sp.Tuple(*(x for call in calls for x in self.model.arguments(call)))
            is_hidden = find_atoms_named(
                moments.xreplace(self._followers), [name, *(x.name for x in moved)]
            )
            if not is_hidden and (powers := _collect_powers(written, sp.Symbol(name))) is not None:
                found[name] = {n: x for n, x in sorted(powers.items()) if n and x != 0}
        return found

    def _list_moved_definitions(self, control: str) -> list[Quantity]:
        moved: list[Quantity] = []
        for each in self.model.definitions:
            if find_atoms_named(each.formula, [control, *(x.name for x in moved)]):
                moved.append(each)
        return moved

    @cached_property
    def stationary(self) -> dict[str, sp.Expr]:
        """Each control at which H is stationary, if H has just two powers of it that are not 0."""
        found = {}
        for name, powers in self.coefficients.items():
            if len(powers) == 2 or list(powers) == [2]:
                (m, a), (n, b) = (
                    ({1: sp.S.Zero} | powers).items() if len(powers) == 1 else powers.items()
                )
                found[name] = (-m * a / (n * b)) ** sp.Rational(1, n - m)
        return found


def _add_partials(variable: Variable, partials: list[Partial]) -> sp.Expr:
    """The derivative by the entry at the standard indices. Mirrored entries share it equally."""
    indices = list_indices(len(variable.shape))
    mirrored = (*indices[:-2], *indices[:-3:-1])
    places = [indices, mirrored] if variable.symmetric else [indices]
    return sp.Add(*(_pick_entry(each, place) for each in partials for place in places)) / len(
        places
    )


def _pick_entry(partial: Partial, place: tuple[sp.Symbol, ...]) -> sp.Expr:
    """Its sum over just those terms that belong to the entry at ``place``."""
    formula, axes, entry = partial.formula, dict(partial.axes), partial.entry
    for same, holds in partial.cases:
        formula *= same if holds else 1 - same
    for k, index in enumerate(place):
        if axes.pop(own := indices_of(entry)[k], None) is None:
            formula *= sp.KroneckerDelta(own, index)
        else:
            formula, entry = formula.xreplace({own: index}), entry.xreplace({own: index})
    return sum_over(formula, [Axis(*each) for each in axes.items()])


def _collect_powers(expr: sp.Expr, u: sp.Symbol) -> dict[int, sp.Expr] | None:
    """What multiplies each whole power of ``u``, if it is such a sum. No bracket is opened."""
    if not expr.has(u):
        return {0: expr}
    if expr == u or (expr.is_Pow and expr.base == u and expr.exp.is_Integer):
        return {int(expr.as_base_exp()[1]): sp.S.One}
    if isinstance(expr, sp.Sum):
        inner = _collect_powers(expr.function, u)
        return inner and {n: sp.Sum(x, *expr.limits) for n, x in inner.items()}
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    if not (expr.is_Add or expr.is_Mul or is_power):
        return None
    total: dict[int, sp.Expr] = {} if expr.is_Add else {0: sp.S.One}
    for argument in [expr.base] * int(expr.exp) if is_power else expr.args:
        if (part := _collect_powers(argument, u)) is None:
            return None
        terms = [*total.items(), *part.items()]
        if not expr.is_Add:
            terms = [(m + n, a * b) for m, a in total.items() for n, b in part.items()]
        total = defaultdict(lambda: sp.S.Zero)
        for n, x in terms:
            total[n] += x
    return total
