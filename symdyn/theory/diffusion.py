"""The noise of SGD: the covariance D of g, which is d times one step's change of the state."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.declaration import (
    LABEL,
    Cluster,
    Declaration,
    I,
    Layer,
    LearningProblem,
    Variable,
    at,
    entry,
)
from symdyn.theory.averager import Averager
from symdyn.theory.derivation import Push, drive, pushes
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.sums import separated

MAX_EXACT_TERMS = 400
"""D is averaged by the rules if g gᵀ, multiplied out and over all clusters, has no more terms."""

Cov = sp.Function("Cov")
"""``Cov(g_Q, g_R)`` is a covariance over the inputs that is left to sampling."""


@dataclass(frozen=True, eq=False)
class Diffusion:
    """``increments`` are the entries of g, in the order of the state.

    They are written in the fields, the ``drives`` (what pushes each unit, a function of the fields
    and the label) and ``variance``, which stands for that of the input's cluster.
    """

    problem: LearningProblem
    variance: sp.Symbol
    drives: tuple[Quantity, ...]
    increments: tuple[Quantity, ...]
    averaged: Equations | None
    """If the rules reach: the upper triangle of D, by rows, in the place of the rates."""

    @property
    def exact(self) -> bool:
        return self.averaged is not None

    @property
    def matrix(self) -> sp.ImmutableMatrix:
        """D, a row and a column for each variable. Rows are indexed by i, j and columns by k, l."""
        size = len(self.increments)
        if self.averaged:
            pairs = itertools.combinations_with_replacement(range(size), 2)
            upper = dict(zip(pairs, (each.formula for each in self.averaged.rates), strict=True))
            return sp.ImmutableMatrix(size, size, lambda a, b: upper[min(a, b), max(a, b)])
        rows = [increment.symbol for increment in self.increments]
        columns = [at(row, *sp.symbols("k l", integer=True)) for row in rows]
        return sp.ImmutableMatrix([[Cov(row, column) for column in columns] for row in rows])


def stochastic(declaration: Declaration) -> LearningProblem:
    """``declaration``, if its runs differ from one another."""
    if not isinstance(declaration, LearningProblem):
        raise UnsupportedError(
            f"{declaration.name} is a plain system of equations: it has no SGD noise, and so no "
            "spread at a finite dimension"
        )
    if declaration.gradient_flow:
        raise UnsupportedError(
            f"{declaration.name} is a gradient flow: it has no SGD noise, and so no spread at a "
            "finite dimension. Without training.gradient_flow it would"
        )
    return declaration


@lru_cache(maxsize=32)
def derive_diffusion(declaration: Declaration) -> Diffusion:
    problem = stochastic(declaration)
    taken = set(Averager(problem, {}).taken)

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    variance = sp.Symbol(fresh("Delta"))
    drives, named = [], {}
    for layer in (layer for layer in (*problem.vectors, *problem.scalars) if layer.rule):
        drives.append(Quantity(fresh(f"delta_{layer.name}"), drive(problem, layer, I), layer.shape))
        named[layer.name] = drives[-1].name
    # With each update replaced by its name, `pushes` writes g in those names.
    increments = tuple(
        Quantity(
            fresh(f"g_{variable.name}"),
            sp.Add(*(_value(push, variance) for push in pushes(_named(problem, named), variable))),
            variable.shape,
            variable.symmetric,
        )
        for variable in problem.variables
    )
    means = [fresh(f"f_{variable.name}") for variable in problem.variables]
    return Diffusion(problem, variance, tuple(drives), increments, _averaged(problem, means))


def _named(problem: LearningProblem, names: dict[str, str]) -> LearningProblem:
    def renamed(layer: Layer) -> Layer:
        if not layer.rule:
            return layer
        update = entry(names[layer.name], *(I,)[: len(layer.shape)])
        return replace(layer, rule=replace(layer.rule, update=update))

    vectors, scalars = (tuple(map(renamed, part)) for part in (problem.vectors, problem.scalars))
    return replace(problem, vectors=vectors, scalars=scalars)


def _value(push: Push, variance: sp.Expr) -> sp.Expr:
    probe = 1 if push.probe is None else push.probe
    return push.rate * push.drive * probe * (variance if push.noise else 1)


def _random_pushes(problem: LearningProblem, variable: Variable) -> Iterator[Push]:
    """Weight decay is the same for every input, so it adds nothing to a covariance."""
    for push in pushes(problem, variable):
        value = _value(push, LABEL)
        if value.has(LABEL) or problem.fields(value):
            yield push


def _averaged(problem: LearningProblem, names: list[str]) -> Equations | None:
    """D by the averaging rules, unless that is slow or needs quadrature. ``names`` are for E g."""
    layered = any(layer.shape for layer in (*problem.vectors, *problem.scalars))
    if layered or any(formula.has(sp.Sum) for formula in problem.formulas()):
        return None
    parts = [list(_random_pushes(problem, variable)) for variable in problem.variables]
    pairs = list(itertools.combinations_with_replacement(range(len(parts)), 2))
    averager = Averager(problem, {})
    averager.taken.update(names)

    def integrand(factors: tuple[Push, ...], cluster: Cluster) -> sp.Expr:
        """The product of the drives and of all probes but the last, which Stein's lemma takes."""
        probes = [push.probe for push in factors if push.probe is not None]
        return sp.Mul(*(push.drive for push in factors), *probes[:-1]).xreplace(
            {LABEL: cluster.label}
        )

    def moment(*positions: int) -> sp.Expr:
        by_rate: dict[sp.Expr, sp.Expr] = {}
        for factors in itertools.product(*(parts[position] for position in positions)):
            rate = sp.Mul(*(push.rate for push in factors))
            probes = [None, *(push.probe for push in factors if push.probe is not None)]
            for cluster in problem.clusters:
                value = averager.mean(integrand(factors, cluster), cluster, probes[-1])
                if not all(average.exact for average in averager.averages):
                    raise UnsupportedError("an average needs quadrature")
                weight = cluster.weight * cluster.variance ** sum(push.noise for push in factors)
                by_rate[rate] = by_rate.get(rate, 0) + weight * value
        return sp.Add(*(rate * value for rate, value in by_rate.items()))

    try:
        sizes = (
            len(separated(integrand(factors, cluster), problem.field_names))
            for a, b in pairs
            for factors in itertools.product(parts[a], parts[b])
            for cluster in problem.clusters
        )
        if any(total > MAX_EXACT_TERMS for total in itertools.accumulate(sizes)):
            return None
        means = [Quantity(name, moment(position)) for position, name in enumerate(names)]
        entries = tuple(
            Quantity(
                f"D_{problem.variables[a].name}_{problem.variables[b].name}",
                moment(a, b) - means[a].symbol * means[b].symbol,
            )
            for a, b in pairs
        )
    except UnsupportedError:
        return None
    formulas = sp.Tuple(*(quantity.formula for quantity in (*entries, *means)))
    abbreviations = (d for d in averager.abbreviations.definitions if formulas.has(d.symbol))
    return Equations(
        problem,
        problem.variables,
        rates=entries,
        observables=(),
        definitions=(*abbreviations, *means),
        averages=tuple(a for a in averager.averages.values() if formulas.has(sp.Function(a.name))),
        kinked=averager.kinked,
    )
