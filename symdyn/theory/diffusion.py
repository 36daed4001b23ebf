"""The noise of SGD: the covariance D of g, which is d times one step's change of the state."""

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name
from symdyn.model.axes import move_to_indices
from symdyn.model.declaration import LABEL, Declaration, LearningProblem, Variable
from symdyn.model.inputs import Cluster
from symdyn.theory.averager import Averager
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.increments import IncrementTerm, list_increment_terms, write_out_drive
from symdyn.theory.sums import separate_sums

MAX_EXACT_TERMS = 400
"""D is averaged by the rules if g gᵀ, multiplied out and over all clusters, has no more terms."""

Cov = sp.Function("Cov")
"""``Cov(g_Q, g_R)`` is a covariance over the inputs that is left to sampling."""


@dataclass(frozen=True, eq=False)
class Diffusion:
    """``increments`` are the entries of g, in the order of the state.

    They are written in the fields, the ``drives`` (what pushes each unit, a function of the fields
    and the label) and ``variance``, which stands for the input's squared length over d.
    """

    problem: LearningProblem
    variance: sp.Symbol
    drives: tuple[Quantity, ...]
    increments: tuple[Quantity, ...]
    averaged: Equations | None
    """If the rules reach: the upper triangle of D, by rows, as the output "diffusion"."""

    @property
    def exact(self) -> bool:
        return self.averaged is not None

    @property
    def matrix(self) -> sp.ImmutableMatrix:
        """D, a row and a column for each variable. Rows are indexed by i, j and columns by k, l."""
        size = len(self.increments)
        if self.averaged:
            pairs = itertools.combinations_with_replacement(range(size), 2)
            upper = dict(
                zip(
                    pairs,
                    (each.formula for each in self.averaged.outputs["diffusion"]),
                    strict=True,
                )
            )
            return sp.ImmutableMatrix(size, size, lambda a, b: upper[min(a, b), max(a, b)])
        rows = [increment.symbol for increment in self.increments]
        columns = [move_to_indices(row, *sp.symbols("k l", integer=True)) for row in rows]
        return sp.ImmutableMatrix([[Cov(row, column) for column in columns] for row in rows])


def require_stochastic(declaration: Declaration) -> LearningProblem:
    """``declaration``, if its runs differ from one another."""
    if not isinstance(declaration, LearningProblem):
        raise UnsupportedError(
            f"{declaration.name} is a plain system of equations: it has no SGD noise, and so no "
            "spread at a finite dimension"
        )
    if declaration.step.gradient_flow:
        raise UnsupportedError(
            f"{declaration.name} is a gradient flow: it has no SGD noise, and so no spread at a "
            "finite dimension. Without training.gradient_flow it would"
        )
    return declaration


@lru_cache(maxsize=32)
def derive_diffusion(declaration: Declaration) -> Diffusion:
    problem = require_stochastic(declaration)
    taken = problem.taken_names

    def claim_name(wish: str) -> str:
        taken.add(name := choose_name(wish, taken))
        return name

    mean_square = sp.Symbol(claim_name("Delta"))
    drives, updates = [], []
    for update in problem.step.updates:
        name, shape = claim_name(f"delta_{update.layer.name}"), update.layer.shape
        drives.append(Quantity(name, write_out_drive(problem, update), shape))
        updates.append(replace(update, drive=drives[-1].symbol))
    named_step, increments = replace(problem.step, updates=tuple(updates)), []
    for variable in problem.variables:
        terms = list_increment_terms(problem, named_step, variable)
        formula = sp.Add(*(term.multiply_out(mean_square) for term in terms))
        name = claim_name(f"g_{variable.name}")
        increments.append(Quantity(name, formula, variable.shape, variable.symmetric))
    means = [claim_name(f"f_{variable.name}") for variable in problem.variables]
    return Diffusion(
        problem, mean_square, tuple(drives), tuple(increments), _average_products(problem, means)
    )


def _list_random_terms(problem: LearningProblem, variable: Variable) -> list[IncrementTerm]:
    """Weight decay is the same for every input, so it adds nothing to a covariance."""
    terms = list_increment_terms(problem, problem.step, variable)
    return [term for term in terms if problem.is_random(term.multiply_out(LABEL))]


def _average_products(problem: LearningProblem, names: list[str]) -> Equations | None:
    """D by the averaging rules, unless that is slow or needs quadrature. ``names`` are for E g."""
    layered = any(layer.shape for layer in (*problem.vectors, *problem.scalars))
    if layered or any(formula.has(sp.Sum) for formula in problem.formulas()):
        return None
    parts = [_list_random_terms(problem, variable) for variable in problem.variables]
    pairs = list(itertools.combinations_with_replacement(range(len(parts)), 2))
    averager, inputs = Averager(problem, {}), problem.inputs
    averager.taken.update(names)

    def integrand(factors: tuple[IncrementTerm, ...], cluster: Cluster) -> sp.Expr:
        """The product of the drives and of all probes but the last, which Stein's lemma takes."""
        probes = [term.probe for term in factors if term.probe is not None]
        return sp.Mul(*(term.drive for term in factors), *probes[:-1]).xreplace(
            {LABEL: cluster.label}
        )

    def moment(*positions: int) -> sp.Expr:
        by_rate: dict[sp.Expr, sp.Expr] = {}
        for factors in itertools.product(*(parts[position] for position in positions)):
            rate = sp.Mul(*(term.rate for term in factors))
            probes = [None, *(term.probe for term in factors if term.probe is not None)]
            for cluster in inputs.clusters:
                value = averager.mean(integrand(factors, cluster), cluster, probes[-1])
                if not all(average.exact for average in averager.averages):
                    raise UnsupportedError("an average needs quadrature")
                weight = cluster.weight * inputs.mean_square(cluster) ** sum(
                    term.squared for term in factors
                )
                by_rate[rate] = by_rate.get(rate, 0) + weight * value
        return sp.Add(*(rate * value for rate, value in by_rate.items()))

    try:
        sizes = (
            len(separate_sums(integrand(factors, cluster), problem.field_names))
            for a, b in pairs
            for factors in itertools.product(parts[a], parts[b])
            for cluster in inputs.clusters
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
    abbreviations, averages = averager.list_named([*entries, *means])
    return Equations(
        Signature.of(problem),
        rates=(),
        observables=(),
        definitions=(*abbreviations, *means),
        averages=averages,
        outputs={"diffusion": entries},
        kinked=averager.kinked,
    )
