"""Equations in single unknowns, and changes of those unknowns."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.core.errors import ArgumentError, UnsupportedError, quote, suggest_name
from symdyn.formulas.names import claim_symbol, name_entry
from symdyn.formulas.series.integrals import list_parts
from symdyn.formulas.series.tidy import list_symbols, substitute
from symdyn.formulas.writing import EntryWriter
from symdyn.model.calculus import take_derivative
from symdyn.model.declaration import TIME
from symdyn.solve.formulation import Formulation
from symdyn.theory.constants import list_continuous_parameters
from symdyn.theory.equations import Equations

MAX_UNKNOWNS = 16

Formulas = Mapping[sp.Symbol, sp.Expr]


@dataclass(frozen=True)
class ScalarSystem:
    """``outputs`` are written in the unknowns of ``rates``, and so are the model's ``states``.

    ``definitions`` writes each unknown that the model lacks in terms of earlier ones.
    ``parameters`` has the values of those that are symbols, and ``fixed`` says what was put in
    for the others; None stands for an array. ``squares`` are the unknowns that cannot be negative.
    """

    rates: Formulas
    outputs: Mapping[str, sp.Expr]
    states: Formulas
    parameters: Mapping[sp.Symbol, sp.Rational]
    fixed: Mapping[str, sp.Expr | None]
    taken: frozenset[str]
    definitions: Formulas
    widths: frozenset[sp.Symbol]
    """Those of the parameters that count units."""
    squares: frozenset[sp.Symbol] = frozenset()
    manifold: Formulas = field(default_factory=dict)
    """The first terms of the unknowns that were eliminated on a centre manifold."""
    ties: Formulas = field(default_factory=dict)
    """The unknowns that were eliminated since they stay zero, or equal to others."""

    @cached_property
    def parameters_in_powers(self) -> set[sp.Symbol]:
        """Those that stand in an exponent."""
        parts = list_parts([*self.rates.values(), *self.outputs.values()])
        return sp.Tuple(*(x.exp for x in parts if x.is_Pow)).free_symbols & self.parameters.keys()

    def change_unknowns(self, new: Formulas, old: Formulas) -> "ScalarSystem":
        """``new`` defines some unknowns, and ``old`` writes those that they replace in them."""
        chained = {
            y: sp.Add(*(take_derivative(formula, x) * rate for x, rate in self.rates.items()))
            for y, formula in new.items()
        }
        kept = {x: rate for x, rate in self.rates.items() if x not in old}
        changed = replace(
            self,
            rates=kept | chained,
            taken=self.taken | {y.name for y in new},
            definitions={**self.definitions, **new},
        )
        return changed.substitute(old)

    def fix_parameters(self, values: Formulas) -> "ScalarSystem":
        fixed = {name: x if x is None else x.xreplace(values) for name, x in self.fixed.items()}
        return replace(
            self.substitute(values),
            parameters={x: value for x, value in self.parameters.items() if x not in values},
            fixed=fixed | {x.name: value for x, value in values.items()},
            definitions={y: formula.xreplace(values) for y, formula in self.definitions.items()},
        )

    def substitute(self, values: Formulas) -> "ScalarSystem":
        groups = (self.rates, self.outputs, self.states)
        formulas = iter(substitute(sp.Tuple(*(x for g in groups for x in g.values())), values))
        rates, outputs, states = ({key: next(formulas) for key in group} for group in groups)
        return replace(self, rates=rates, outputs=outputs, states=states)

    def tie_unknowns(self, ties: Formulas) -> "ScalarSystem":
        rates = {x: rate for x, rate in self.rates.items() if x not in ties}
        return replace(self, rates=rates, ties={**self.ties, **ties}).substitute(ties)

    def select_needed(self) -> "ScalarSystem":
        """Only the unknowns and the parameters on which the outputs depend."""
        needed = set(list_symbols(sp.Tuple(*self.outputs.values())))
        reads = {x: list_symbols(rate) for x, rate in self.rates.items()}
        while more := set().union(*(reads[x] for x in needed & reads.keys())) - needed:
            needed |= more
        return replace(
            self,
            rates={x: rate for x, rate in self.rates.items() if x in needed},
            parameters={x: value for x, value in self.parameters.items() if x in needed},
        )


def write_scalar_system(
    formulation: Formulation, equations: Equations, wanted: Sequence[str] | None = None
) -> tuple[ScalarSystem, dict[sp.Symbol, int]]:
    """The system for the ``wanted`` outputs, or all, and each state's place in the flat one."""
    if formulation.spectrum:
        raise UnsupportedError("a spectrum has a continuum of modes, and no finite set of unknowns")
    if formulation.absorbed_parameters or set(formulation.numbers) - set(
        formulation.instance.numbers
    ):
        raise UnsupportedError("a network's kernels are long series; `asymptotics` takes those")
    if (size := _count_moving(formulation, equations)) > MAX_UNKNOWNS:
        raise UnsupportedError(
            f"{size:,} entries of the state move, and formulas are derived for at most "
            f"{MAX_UNKNOWNS}; choose smaller widths, or [reduction] symmetric = true"
        )
    writer = EntryWriter(formulation, equations)
    formulas = writer.list_outputs()
    outputs = {
        name: writer.write(_find_output(name, formulas)) for name in wanted or list(formulas)
    }
    rates, constants = {}, {}
    for place, rate, start in writer.list_rates():
        if (written := writer.write(rate)) == 0:
            constants[writer.states[place]] = writer.write(start)
        else:
            rates[writer.states[place]] = written
    grams = [(gram.xreplace(constants), count) for gram, count in writer.list_gram_matrices()]
    taken = frozenset({*equations.declaration.taken_names, *formulation.numbers, TIME.name})
    counting = formulation.numbers.keys() - list_continuous_parameters(formulation.instance)
    widths = frozenset(x for x in writer.parameters if x.name in counting)
    states = {x: x for x in writer.states.values()}
    system = ScalarSystem(
        rates, outputs, states, writer.parameters, writer.fixed, taken, {}, widths
    )
    system = _remove_fixed_span(system.substitute(constants), grams)
    return system, {x: place for place, x in writer.states.items()}


def _count_moving(formulation: Formulation, equations: Equations) -> int:
    numbers = formulation.numbers.items()
    zeros = {sp.Symbol(name): 0 for name, value in numbers if not (np.ndim(value) or value)}
    moving = (rate.name for rate in equations.rates if rate.formula.xreplace(zeros) != 0)
    return sum(len(np.unique(formulation.positions[name])) for name in moving)


def _find_output(name: str, formulas: Mapping[str, sp.Expr]) -> sp.Expr:
    if (plain := name.replace(" ", "")) in formulas:
        return formulas[plain]
    if entries := [each for each in formulas if each.partition("[")[0] == plain.partition("[")[0]]:
        raise ArgumentError(
            f"{quote(name)} is no single number; name one from {entries[0]} to {entries[-1]}"
        )
    raise ArgumentError(f"no state or observable {quote(name)}{suggest_name(name, formulas)}")


def _remove_fixed_span(system: ScalarSystem, grams: list[tuple[sp.Matrix, int]]) -> ScalarSystem:
    """Take as unknowns the overlaps W of the trained vectors' parts outside the fixed ones' span.

    Perfect learning is then W = 0, and a root of Q - R^2 loses no digits and no terms.
    """
    new, squares, own, taken = {}, set(), set[sp.Symbol](), set(system.taken)
    for number, (gram, count) in enumerate(grams, 1):
        fixed = gram[count:, count:].xreplace(system.parameters)
        if not (kept := [count + k for k in fixed.rref(simplify=True)[1]]):
            continue
        shared = gram.extract(range(count), kept)
        outside = gram[:count, :count] - shared * gram.extract(kept, kept).inv() * shared.T
        for index in itertools.combinations_with_replacement(range(count), 2):
            if moving := gram[index].free_symbols & system.rates.keys():
                stem = "W" if len(grams) == 1 else f"W_{number}"
                unknown = claim_symbol(name_entry(stem, index if count > 1 else ()), taken)
                new[unknown], own = outside[index], own | moving
                squares |= {unknown} if index[0] == index[1] else set()
    if not new or len(own) != len(new):
        return system
    unknowns = sorted(own, key=sp.default_sort_key)
    slopes = sp.Matrix(list(new.values())).jacobian(unknowns)
    rests = sp.Matrix([y - formula.xreplace(dict.fromkeys(own, 0)) for y, formula in new.items()])
    if math.isclose(slopes.xreplace(system.parameters).det(), 0):
        return system
    old = dict(zip(unknowns, slopes.inv() * rests, strict=True))
    return replace(system.change_unknowns(new, old), squares=frozenset(squares))
