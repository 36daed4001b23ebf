"""From a declaration to its equations: differentiate the loss, take one step, average."""

import itertools
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import axes_of
from symdyn.model.declaration import LABEL, Declaration, LearningProblem, PlainSystem, Variable
from symdyn.model.inputs import Cluster
from symdyn.model.instance import Instance
from symdyn.model.values import resolve_shape
from symdyn.theory.averager import Averager
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.increments import list_increment_terms
from symdyn.theory.sums import find_buried_sums


def find_fixed_widths(instance: Instance) -> dict[sp.Expr, int]:
    """The widths that cannot stay symbols, because their sums stand inside nonlinear functions."""
    sizes = _find_buried_sizes(instance.declaration)
    return dict(zip(sizes, resolve_shape(sizes, instance.numbers), strict=True))


@lru_cache(maxsize=64)
def _find_buried_sizes(problem: Declaration) -> list[sp.Expr]:
    if not isinstance(problem, LearningProblem):
        return []
    sizes = {
        size
        for formula in (*problem.formulas(), *problem.observables.values())
        for cluster in problem.inputs.clusters
        for total in find_buried_sums(formula.xreplace({LABEL: cluster.label}), problem.field_names)
        for _, size in axes_of(total)
    }
    return sorted(sizes, key=sp.default_sort_key)


@lru_cache(maxsize=128)
def derive_equations(signature: Signature) -> Equations:
    """The equations of a declaration, with no reduction."""
    declaration = signature.declaration
    if isinstance(declaration, LearningProblem):
        return average_step(Averager(declaration, dict(signature.widths)))
    assert isinstance(declaration, PlainSystem)
    rates = (Quantity(v.name, declaration.rates[v.name], v.shape) for v in signature.variables)
    observables = itertools.starmap(Quantity, declaration.observables.items())
    return Equations(signature, tuple(rates), tuple(observables))


def average_step(averager: Averager) -> Equations:
    """The equations of the averager's problem."""
    problem = averager.problem
    rates = tuple(_average_rate(averager, variable) for variable in problem.variables)
    observables = tuple(
        quantity for name in problem.observables for quantity in _average_observable(averager, name)
    )
    return Equations(
        Signature.of(problem, averager.widths),
        rates,
        observables,
        *averager.list_named([*rates, *observables]),
        kinked=averager.kinked,
    )


def _average(
    averager: Averager, expr: sp.Expr, cluster: Cluster, entry: str, probe: sp.Expr | None = None
) -> sp.Expr:
    try:
        return averager.mean(expr.xreplace({LABEL: cluster.label}), cluster, probe)
    except UnsupportedError as error:
        raise UnsupportedError(f"{entry}: {error}") from None


def _average_rate(averager: Averager, variable: Variable) -> Quantity:
    """The terms are gathered by learning rate and then by cluster, as a paper would write them."""
    problem, inputs = averager.problem, averager.problem.inputs
    by_rate: dict[sp.Expr, dict[sp.Expr, sp.Expr]] = {}
    for rate, drive, probe, squared in list_increment_terms(problem, problem.step, variable):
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


def _average_observable(averager: Averager, name: str) -> list[Quantity]:
    """Its mean over all inputs, and then over each of several clusters."""
    problem = averager.problem
    formula, clusters = problem.observables[name], problem.inputs.clusters
    if not problem.is_random(formula):
        return [Quantity(name, formula)]
    values = [_average(averager, formula, cluster, f"observables.{name}") for cluster in clusters]
    overall = sp.Add(*(c.weight * value for c, value in zip(clusters, values, strict=True)))
    return [Quantity(name, overall), *map(Quantity, problem.by_cluster(name), values)]
