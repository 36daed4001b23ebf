"""From a declaration to its equations: differentiate the loss, take one step, average."""

import itertools
from dataclasses import replace
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import axes_of
from symdyn.model.declaration import LABEL, Declaration, LearningProblem, PlainSystem, Variable
from symdyn.model.inputs import Cluster
from symdyn.model.instance import Instance
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.symmetric.formulas import locate_all_formulas
from symdyn.model.values import resolve_shape
from symdyn.theory.averager import Averager
from symdyn.theory.blocks import BlockNames
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.fields import FieldLaw, list_noise_names
from symdyn.theory.increments import Increments
from symdyn.theory.moments import MomentRates, needs_moments
from symdyn.theory.outcomes import list_latent_sums
from symdyn.theory.sampling import SampledMean, plan_sampling
from symdyn.theory.sums import NeedsSampling, find_buried_sums
from symdyn.theory.symmetric import reduce_equations


def find_fixed_widths(instance: Instance) -> dict[sp.Expr, int]:
    """The widths that cannot stay symbols, because their sums stand inside nonlinear functions."""
    if isinstance(instance.declaration, SymmetricProblem):
        return dict(instance.declaration.sets.counts)
    sizes = _find_buried_sizes(instance.declaration)
    return dict(zip(sizes, resolve_shape(sizes, instance.numbers), strict=True))


@lru_cache(maxsize=64)
def _find_buried_sizes(problem: Declaration) -> list[sp.Expr]:
    if not isinstance(problem, LearningProblem):
        return []
    formulas = (*problem.formulas(), *problem.observables.values())
    sizes = {size for formula in formulas for size in _list_buried_sizes(problem, formula)}
    return sorted(sizes, key=sp.default_sort_key)


def _list_buried_sizes(problem: LearningProblem, formula: sp.Expr) -> set[sp.Expr]:
    # A single choice takes each of its values in turn, and is then no longer random.
    choices = {x.name for x in problem.inputs.randoms if x.law == "choice" and not x.shape}
    names, others = problem.field_names - choices, list_noise_names(problem, False) - choices
    formulas = (
        FieldLaw(problem, cluster).shift_fields(formula.xreplace({LABEL: cluster.label}))
        for cluster in problem.inputs.clusters
    )
    totals = (
        total
        for formula in formulas
        for total in (
            *find_buried_sums(formula, names, others),
            *list_latent_sums(problem, formula),
        )
    )
    return {size for total in totals for _, size in axes_of(total)}


def derive_for_all_units(declaration: SymmetricProblem) -> Equations:
    """The equations before the symmetric reduction, if they hold its widths as symbols."""
    problem, sets = declaration.problem, declaration.sets
    for entry, formula, _ in locate_all_formulas(problem):
        if _list_buried_sizes(problem, formula) & dict(sets.widths).keys():
            raise UnsupportedError(
                f"{entry}: a sum over units that is not normal stands inside a nonlinear function "
                "or in the input's mean, so its average has no formula in the width, and "
                "reduction.symmetric cannot be applied"
            )
    widths = {size: sets.count_values(size) for size in _find_buried_sizes(problem)}
    equations = derive_equations(Signature.of(problem, widths))
    if equations.samplings:
        sampled = [each.name for each in equations.observables if each.formula.has(SampledMean)]
        entry = "student.loss" if problem.loss is not None else "training.update"
        if all(each.group != "rhs" for each in equations.samplings):
            entry = f"observables.{sampled[0]}"
        raise UnsupportedError(
            f"{entry}: its average has to be sampled over all the units at once, so "
            "reduction.symmetric cannot be applied"
        )
    return equations


@lru_cache(maxsize=128)
def derive_equations(signature: Signature) -> Equations:
    """The equations of a declaration, in its own unknowns."""
    declaration = signature.declaration
    if isinstance(declaration, SymmetricProblem):
        return reduce_equations(signature, derive_for_all_units(declaration))
    if isinstance(declaration, LearningProblem):
        return average_step(Averager(declaration, dict(signature.widths)))
    assert isinstance(declaration, PlainSystem)
    rates = (Quantity(v.name, declaration.rates[v.name], v.shape) for v in signature.variables)
    observables = itertools.starmap(Quantity, declaration.observables.items())
    return Equations(signature, tuple(rates), tuple(observables))


def average_step(averager: Averager) -> Equations:
    """The equations of the averager's problem. What the rules cannot reach is sampled."""
    problem, blocks = averager.problem, BlockNames.of(averager.problem, averager.claim_name)
    try:
        moments = MomentRates(averager, blocks, False) if needs_moments(problem) else None
        rates = (
            moments.rates
            if moments
            else tuple(_average_rate(averager, v) for v in problem.variables)
        )
    except NeedsSampling:
        moments, averager.kinked = MomentRates(averager, blocks, is_sampled=True), False
        rates = moments.rates
    columns: list[Quantity] = []
    observables = tuple(
        each
        for name in problem.observables
        for each in _average_observable(averager, name, columns)
    )
    samplings = list(moments.list_samplings() if moments else ())
    if columns:
        samplings.append(plan_sampling(problem, "observables", columns))
    own = (*blocks.definitions, *(moments.definitions if moments else ()))
    abbreviations, averages = averager.list_named([*rates, *observables, *own])
    signature = Signature.of(problem, averager.widths)
    layout = signature.parameters
    ranks = {**layout.ranks, **{sampling.rule_name: 2 for sampling in samplings}}
    equations = Equations(
        replace(signature, parameters=replace(layout, ranks=ranks)),
        rates,
        observables,
        (*abbreviations, *own),
        averages,
        kinked=averager.kinked,
        samplings=tuple(samplings),
    )
    formulas = [each.formula for each in (*rates, *observables)]
    formulas += [formula for sampling in samplings for formula in sampling.list_formulas(problem)]
    return replace(equations, definitions=equations.select_definitions(formulas))


def _average(
    averager: Averager, expr: sp.Expr, cluster: Cluster, entry: str, probe: sp.Expr | None = None
) -> sp.Expr:
    try:
        return averager.mean(expr.xreplace({LABEL: cluster.label}), cluster, probe)
    except NeedsSampling:
        raise
    except UnsupportedError as error:
        raise UnsupportedError(f"{entry}: {error}") from None


def _average_rate(averager: Averager, variable: Variable) -> Quantity:
    """The terms are gathered by learning rate and then by cluster, as a paper would write them."""
    problem, inputs = averager.problem, averager.problem.inputs
    by_rate: dict[sp.Expr, dict[sp.Expr, sp.Expr]] = {}
    for rate, drive, probe, squared, _ in Increments(problem, problem.step).list_terms(variable):
        parts = by_rate.setdefault(rate, {})
        if probe is None and not squared and not problem.is_random(drive):
            parts[sp.S.One] = parts.get(sp.S.One, 0) + drive
            continue
        for cluster in inputs.clusters:
            weight = cluster.weight * (inputs.mean_square(cluster) if squared else 1)
            value = _average(averager, drive, cluster, f"the rate of {variable.name}", probe)
            parts[weight] = parts.get(weight, 0) + value
    formula = sp.Add(
        *(
            rate * sp.Add(*(weight * value for weight, value in parts.items()))
            for rate, parts in by_rate.items()
        )
    )
    return Quantity(variable.name, formula, variable.shape, variable.symmetric)


def _average_observable(averager: Averager, name: str, columns: list[Quantity]) -> list[Quantity]:
    """Its mean over all inputs, and then over each of several clusters.

    If it must be sampled, it is added to ``columns``.
    """
    problem = averager.problem
    formula, clusters = problem.observables[name], problem.inputs.clusters
    if not problem.is_random(formula):
        return [Quantity(name, formula)]
    try:
        values = [_average(averager, formula, each, f"observables.{name}") for each in clusters]
    except NeedsSampling:
        columns.append(Quantity(averager.claim_name(f"f_{len(columns) + 1}"), formula))
        values = [SampledMean(position, columns[-1].symbol) for position in range(len(clusters))]
    overall = sp.Add(*(c.weight * value for c, value in zip(clusters, values, strict=True)))
    return [Quantity(name, overall), *map(Quantity, problem.by_cluster(name), values)]
