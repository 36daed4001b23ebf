"""A model's equations as they are to be printed, with the field's names for their averages."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.caveats import warn
from symdyn.core.errors import UnsupportedError
from symdyn.gaussian.average import Average
from symdyn.latex.repeats import name_repeated_parts
from symdyn.latex.rewriting import rewrite_formulas
from symdyn.model.axes import find_summed_sizes
from symdyn.model.builder import AVERAGE_NAME
from symdyn.model.declaration import LearningProblem
from symdyn.model.limits import count_leaves
from symdyn.model.named_functions import NamedFunction
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.theory.derivation import derive_for_all_units
from symdyn.theory.equations import Equations, rewrite_quantities
from symdyn.theory.field_form import FieldForm, derive_field_form, keep_function_names
from symdyn.theory.fields import sort_indices
from symdyn.theory.joint_moments import JointMoment
from symdyn.theory.sums import contract_deltas
from symdyn.theory.symmetric import reduce_equations, split_example

LETTERS = "IJLNUVWY"


@dataclass(frozen=True)
class Manuscript:
    """``whole`` is ``equations``, unless those are the symmetric reduction of it.

    ``example`` then shows how one sum is split. ``integrands`` has those of the averages in the
    model's own functions, by name.
    """

    equations: Equations
    whole: Equations
    example: tuple[tuple[sp.Expr, sp.Expr], ...] = ()
    integrands: Mapping[str, sp.Expr] = field(default_factory=dict)

    @property
    def averages(self) -> dict[str, Average]:
        found = {each.name: each for each in (*self.whole.averages, *self.equations.averages)}
        return {
            name: replace(each, integrand=self.integrands.get(name, each.integrand))
            for name, each in sorted(found.items(), key=lambda x: (len(x[1].fields), x[0]))
        }


def prepare_manuscript(equations: Equations, named: LearningProblem | None = None) -> Manuscript:
    """``named`` is the problem after `keep_function_names`, if the caller has changed it."""
    declaration = equations.declaration
    if isinstance(declaration, SymmetricProblem):
        manuscript = _prepare_reduction(equations, declaration)
    elif isinstance(declaration, LearningProblem):
        form = derive_field_form(equations, named or keep_function_names(declaration))
        manuscript = Manuscript(form.equations, form.equations, (), form.integrands)
    else:
        manuscript = Manuscript(equations, equations)
    manuscript = name_by_fields(manuscript)
    if named:  # which may lack some of the model's averages
        return manuscript
    learning = declaration.learning or declaration
    known = {*learning.taken_names, *declaration.taken_names, *manuscript.averages}
    for name in filter(AVERAGE_NAME.fullmatch, learning.symbols.keys() - known):
        listed = ", ".join(manuscript.averages) or "none"
        warn(f"symbols.{name}: there is no such average; the model has {listed}")
    return manuscript


def shorten_manuscript(manuscript: Manuscript) -> Manuscript:
    """With letters for what recurs. Of a reduction, only the result is shortened."""
    equations, whole = manuscript.equations, manuscript.whole
    taken = {*equations.declaration.taken_names, *whole.declaration.taken_names}
    short = _tidy_indices(equations) if whole is equations else _add_cumulants(equations, whole)
    short = name_repeated_parts(short, taken | {each.name for each in whole.definitions})
    return replace(manuscript, equations=short, whole=short if whole is equations else whole)


def _tidy_indices(equations: Equations) -> Equations:
    """A delta takes its term out of a sum, if all indices have one range."""
    sizes = find_summed_sizes(sp.Tuple(*(each.formula for each in equations.rates)))
    sizes |= {size for each in equations.variables for size in each.shape}

    def tidy(formula: sp.Expr) -> sp.Expr:
        short = contract_deltas(formula) if len(sizes) == 1 else formula
        return sort_indices(equations.declaration, short)

    return replace(equations, rates=rewrite_quantities(equations.rates, tidy))


def _add_cumulants(reduced: Equations, whole: Equations) -> Equations:
    """Once it is known which indices agree, the terms of a joint moment add up to few."""
    moments = [each.formula for each in whole.definitions if isinstance(each, JointMoment)]
    symbols = {x for x in sp.Tuple(*moments).free_symbols if not x.is_integer}

    def add_up(formula: sp.Expr) -> sp.Expr:
        return formula.replace(
            lambda node: node.is_Add and node.free_symbols and node.free_symbols <= symbols,
            lambda total: min(total, sp.factor(total), key=count_leaves),
        )

    return replace(reduced, rates=rewrite_quantities(reduced.rates, add_up))


def _prepare_reduction(equations: Equations, declaration: SymmetricProblem) -> Manuscript:
    whole = derive_for_all_units(declaration)
    form = derive_field_form(whole, keep_function_names(declaration.problem))
    try:
        equations = reduce_equations(equations.signature, form.equations)
    except UnsupportedError:  # averages of more fields may have too many moments
        form = FieldForm(whole, {})
    example = tuple(split_example(equations, form.equations))
    return Manuscript(equations, form.equations, example, form.integrands)


def name_by_fields(manuscript: Manuscript, reserved: Collection[str] = ()) -> Manuscript:
    """An average of n fields is I_n, and further ones J_n, L_n and so on.

    Those without derivatives come first, and then those of the observables.
    """
    whole, declaration = manuscript.whole, manuscript.equations.declaration
    taken = {*declaration.taken_names, *whole.declaration.taken_names, *reserved}
    taken |= {each.name for each in (*whole.definitions, *manuscript.equations.definitions)}
    taken |= {*declaration.symbols.values(), *whole.declaration.functions}
    observed = _list_called(each.formula for each in whole.observables)
    shown = manuscript.averages

    def rank(average: Average) -> tuple[int, bool]:
        calls = shown[average.name].integrand.atoms(NamedFunction)
        return sum(call.order for call in calls), average.name not in observed

    names: dict[str, str] = {}
    derived = {each.name: each for each in (*whole.averages, *manuscript.equations.averages)}
    for average in sorted(derived.values(), key=rank):
        count = len(average.fields)
        lettered = (f"{letter}_{count}" for letter in LETTERS if letter not in taken)
        numbered = (f"I_{count}_{k}" for k in itertools.count(2))
        name = next(name for name in itertools.chain(lettered, numbered) if name not in taken)
        taken.add(names.setdefault(average.name, name))

    def rename_calls(formula: sp.Expr) -> sp.Expr:
        return formula.replace(
            lambda node: isinstance(node, AppliedUndef) and node.name in names,
            lambda call: sp.Function(names[call.name])(*call.args),
        )

    def rename(equations: Equations) -> Equations:
        parts = {key: getattr(equations, key) for key in _QUANTITIES}
        averages = tuple(replace(each, name=names[each.name]) for each in equations.averages)
        return replace(equations, **rewrite_formulas(parts, rename_calls), averages=averages)

    renamed = rename(whole)
    return Manuscript(
        renamed if manuscript.equations is whole else rename(manuscript.equations),
        renamed,
        rewrite_formulas(manuscript.example, rename_calls),
        {names[name]: own for name, own in manuscript.integrands.items() if name in names},
    )


_QUANTITIES = ("rates", "observables", "definitions", "outputs")


def _list_called(formulas: Iterable[sp.Expr]) -> set[str]:
    return {call.name for call in sp.Tuple(*formulas).atoms(AppliedUndef)}


def without_unused(equations: Equations, also: Iterable[sp.Expr] = ()) -> Equations:
    """Without the definitions and averages that no rate or observable needs any more."""
    formulas = [*(each.formula for each in (*equations.rates, *equations.observables)), *also]
    definitions = (
        equations.definitions if equations.samplings else equations.select_definitions(formulas)
    )
    called = _list_called([*formulas, *(each.formula for each in definitions)])
    averages = tuple(each for each in equations.averages if each.name in called)
    return replace(equations, definitions=definitions, averages=averages)
