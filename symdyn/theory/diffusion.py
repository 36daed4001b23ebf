"""The noise of SGD: the covariance D of g, which is d times one step's change of the state."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name
from symdyn.model.axes import indices_of, make_entry, move_to_indices, name_of
from symdyn.model.declaration import LABEL, Declaration, LearningProblem, Variable
from symdyn.model.inputs import BLOCK, Cluster
from symdyn.theory.averager import Averager
from symdyn.theory.blocks import BlockNames, define_by_block
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.fields import map_linearly
from symdyn.theory.increments import VARIANCE, Increments, IncrementTerm, MeanOverInputs
from symdyn.theory.moments import needs_moments
from symdyn.theory.named_step import name_step
from symdyn.theory.sums import separate_sums

MAX_EXACT_TERMS = 400
"""D is averaged by the rules if g gᵀ, multiplied out and over all clusters, has no more terms."""

Cov = sp.Function("Cov")
"""``Cov(g_Q, g_R)`` is a covariance over the inputs that is left to sampling."""


@dataclass(frozen=True, eq=False)
class Diffusion:
    """``increments`` are the entries of g, in the order of the state.

    They are written in the fields, the ``drives`` (what pushes each unit, a function of the fields
    and the label) and ``variance``, which stands for that of the input's cluster. With a batch
    they are each input's share times its size, so that D is their covariance over that size.
    """

    problem: LearningProblem
    variance: sp.Symbol
    drives: tuple[Quantity, ...]
    increments: tuple[Quantity, ...]
    averaged: Equations | None
    """If the rules reach: the upper triangle of D, by rows, as the output "diffusion"."""
    definitions: tuple[Quantity, ...] = ()
    field_parts: Mapping[str, str] = field(default_factory=dict)
    """For each vector, the name of one block's part of its field, if the increments read that."""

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
        columns = [move_to_indices(row, *sp.symbols("k l m", integer=True)) for row in rows]
        matrix = sp.ImmutableMatrix([[Cov(row, column) for column in columns] for row in rows])
        return matrix / self.problem.step.batch


def require_stochastic(declaration: Declaration) -> LearningProblem:
    """``declaration``, if its runs differ from one another."""
    if declaration.learning and declaration.learning.is_symmetric:
        raise UnsupportedError(
            "reduction.symmetric: the noise of SGD moves each unit in its own way, so the spread "
            "at a finite dimension needs the equations of all units; turn it off, or simulate"
        )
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

    variance, named = sp.Symbol(claim_name("Delta")), name_step(problem, claim_name, "delta")
    blocks, parts = BlockNames.of(problem, claim_name), {}
    if problem.inputs.blocks or problem.step.optimizer == "sign":
        parts = {vector.name: claim_name(f"h_{vector.name}") for vector in problem.vectors}
    block = [BLOCK] if problem.inputs.blocks else []
    own_variance = make_entry(variance.name, *block)

    def write_term(term: IncrementTerm) -> sp.Expr:
        if term.drive.has(MeanOverInputs):
            raise UnsupportedError(
                "the spread is not derived for a scalar that RMSProp or Adam trains on batches; "
                "use simulate"
            )
        if term.probe is not None and parts:
            probe = map_linearly(
                term.probe, parts, lambda x: make_entry(parts[name_of(x)], *block, *indices_of(x))
            )
            term = term._replace(probe=probe)
        value = term.multiply_out(blocks.share * VARIANCE).xreplace({VARIANCE: own_variance})
        if term.spread is None or not problem.inputs.blocks:
            return value
        return term.spread * problem.inputs.blocks.make_sum(value)

    increments = []
    for variable in problem.variables:
        formula = sp.Add(*map(write_term, named.increments.list_terms(variable)))
        name, layout = claim_name(f"g_{variable.name}"), (variable.shape, variable.symmetric)
        if variable.name in problem.block_variables:
            increments.append(define_by_block(problem, name, formula, *layout))
        else:
            increments.append(Quantity(name, formula, *layout))
    means = [claim_name(f"f_{variable.name}") for variable in problem.variables]
    return Diffusion(
        problem,
        variance,
        (*named.drives, *named.couplings),
        tuple(increments),
        _average_products(problem, means),
        (*blocks.definitions, *named.define_gains({})),
        parts,
    )


def _list_random_terms(problem: LearningProblem, variable: Variable) -> list[IncrementTerm]:
    """Weight decay is the same for every input, so it adds nothing to a covariance."""
    terms = Increments(problem, problem.step).list_terms(variable)
    return [term for term in terms if problem.is_random(term.multiply_out(LABEL))]


def _average_products(problem: LearningProblem, names: list[str]) -> Equations | None:
    """D by the averaging rules, unless that is slow or needs quadrature. ``names`` are for E g."""
    layered = any(
        layer.shape for layer in (*problem.vectors, *problem.scalars, *problem.inputs.randoms)
    )
    if (
        layered
        or needs_moments(problem)
        or any(formula.has(sp.Sum) for formula in problem.formulas())
    ):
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
                (moment(a, b) - means[a].symbol * means[b].symbol) / problem.step.batch,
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
