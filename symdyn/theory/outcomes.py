"""Averaging over the random variables that are not normal, which leaves only normal ones."""

import itertools
from collections.abc import Callable, Iterator

import sympy as sp

from symdyn.model.axes import (
    Axis,
    find_atoms_named,
    find_free_indices,
    indices_of,
    name_of,
    sum_over,
)
from symdyn.model.declaration import LearningProblem
from symdyn.model.randomness import RandomVariable
from symdyn.theory.sums import NeedsSampling

MAX_CASES = 64
_MOST_CHOSEN = 16  # combinations of outcomes, each of which is averaged by itself
_MOST_ENTRIES = 4  # of one row in one product
_MOST_WRITTEN_OUT = 8  # outcomes of one choice


def average_over_choices(
    problem: LearningProblem, expr: sp.Expr, average: Callable[[sp.Expr], sp.Expr]
) -> sp.Expr:
    """The ``average`` at each outcome of the choices in ``expr``, weighted and summed.

    A row of choices is left to `remove_other_variables`, unless its entries go by their numbers.
    """
    choices = []
    for choice in (each for each in problem.inputs.randoms if each.law == "choice"):
        atoms = list(sp.ordered(find_atoms_named(expr, [choice.name])))
        if not any(map(find_free_indices, atoms)):
            choices += [(atom, choice) for atom in atoms]
    if not choices:
        return average(expr)
    if sp.prod(len(_list_few_outcomes(choice)) or 1 for _, choice in choices) > _MOST_CHOSEN:
        raise NeedsSampling
    atom, choice = choices[0]

    def weigh(value: sp.Expr, weight: sp.Expr) -> sp.Expr:
        return weight * average_over_choices(problem, expr.xreplace({atom: value}), average)

    if outcomes := _list_few_outcomes(choice):
        return sp.Add(*itertools.starmap(weigh, outcomes))
    index = sp.Symbol("_".join(map(str, ("n", choice.name, *indices_of(atom)))), integer=True)
    return sum_over(weigh(*choice.find_outcome(index)), [Axis(index, choice.count)])


def list_latent_sums(problem: LearningProblem, expr: sp.Expr) -> list[sp.Sum]:
    """The sums over a row of variables that stands in a mean and is not normal.

    Every field holds such a sum, so it is better written out than multiplied out.
    """
    means = sp.Tuple(*(cluster.mean for cluster in problem.inputs.clusters))
    rows = [x.name for x in problem.inputs.randoms if x.shape and x.law != "normal"]
    latents = set(map(name_of, find_atoms_named(means, rows)))
    return [total for total in sp.ordered(expr.atoms(sp.Sum)) if find_atoms_named(total, latents)]


def _list_few_outcomes(choice: RandomVariable) -> list[tuple[sp.Expr, sp.Expr]]:
    is_few = choice.count.is_Integer and choice.count <= _MOST_WRITTEN_OUT
    return choice.list_outcomes() if is_few else []


def remove_other_variables(problem: LearningProblem, product: sp.Expr) -> list[sp.Expr]:
    """Products in normal variables alone, whose sum has the mean of ``product``.

    A uniform variable that stands in no polynomial becomes a function of a normal one, which
    keeps its name.
    """
    products = [product]
    for variable in (each for each in problem.inputs.randoms if each.law != "normal"):
        cases = (x for each in products for x in _remove_variable(problem, variable, each))
        products = list(itertools.islice(cases, MAX_CASES + 1))
        if len(products) > MAX_CASES:
            raise NeedsSampling
    return products


def _remove_variable(
    problem: LearningProblem, variable: RandomVariable, product: sp.Expr
) -> Iterator[sp.Expr]:
    if not (atoms := list(sp.ordered(find_atoms_named(product, [variable.name])))):
        yield product
        return
    if sum(bool(find_free_indices(atom)) for atom in atoms) > _MOST_ENTRIES:
        raise NeedsSampling
    factors = sp.Mul.make_args(product)
    own = sp.Mul(*(factor for factor in factors if factor.has(*atoms)))
    rest = sp.Mul(*(factor for factor in factors if not factor.has(*atoms)))
    marks = {atom: sp.Dummy() for atom in atoms}
    if variable.law == "uniform" and not own.xreplace(marks).is_polynomial(*marks.values()):
        yield product.xreplace({atom: variable.transform_normal(atom) for atom in atoms})
    elif problem.fields(own) == set(atoms):
        yield rest * sp.factor_terms(sp.expand_mul(sp.Add(*_list_cases(variable, atoms, own))))
    else:
        yield from (rest * case for case in _list_cases(variable, atoms, own) if case != 0)


def _list_cases(variable: RandomVariable, atoms: list[sp.Expr], expr: sp.Expr) -> Iterator[sp.Expr]:
    """Two entries of a row are one variable where their indices agree, and else independent."""
    if not atoms or expr == 0:
        yield expr
        return
    first, *others = atoms
    apart = sp.S.One
    for other in others:
        if (same := sp.KroneckerDelta(*indices_of(first), *indices_of(other))) != 0:
            merged = apart * same * expr.xreplace({first: other})
            yield from _list_cases(variable, others, merged)
            apart *= 1 - same
    for case in _average_entry(variable, first, expr):
        yield from _list_cases(variable, others, apart * case)


def _average_entry(variable: RandomVariable, atom: sp.Expr, expr: sp.Expr) -> list[sp.Expr]:
    if variable.law == "choice":
        if not (outcomes := variable.list_outcomes()):
            raise NeedsSampling
        return [weight * expr.xreplace({atom: value}) for value, weight in outcomes]
    (low, high), mark = variable.bounds, sp.Dummy()
    terms = sp.Poly(expr.xreplace({atom: mark}), mark, domain="EX").terms()
    return [
        factor * sp.Add(*(low**k * high ** (power - k) for k in range(power + 1))) / (power + 1)
        for (power,), factor in terms
    ]
