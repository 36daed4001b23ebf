"""What equations with blocks are written in: whole overlaps, covariances, shares and variances."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import sympy as sp

from symdyn.model.axes import I, J, make_entry
from symdyn.model.declaration import LearningProblem, put_block_first
from symdyn.model.inputs import BLOCK, Cluster
from symdyn.theory.equations import Quantity


def define_by_block(
    problem: LearningProblem,
    name: str,
    formula: sp.Expr,
    shape: tuple[sp.Expr, ...] = (),
    symmetric: bool = False,
) -> Quantity:
    """``formula`` is in `BLOCK` and the standard indices of the units, which have the ``shape``."""
    if not problem.inputs.blocks:
        return Quantity(name, formula, shape, symmetric)
    whole_shape = (*problem.inputs.block_shape, *shape)
    return Quantity(name, put_block_first(formula), whole_shape, symmetric, is_by_block=True)


@dataclass(frozen=True)
class BlockNames:
    """``share`` and each of ``variances`` are short formulas in `BLOCK` and the ``definitions``."""

    share: sp.Expr
    variances: dict[Cluster, sp.Expr]
    definitions: tuple[Quantity, ...] = ()

    @classmethod
    def of(cls, problem: LearningProblem, claim_name: Callable[[str], str]) -> Self:
        inputs, definitions = problem.inputs, list[Quantity]()
        if not inputs.blocks:
            return cls(sp.S.One, {cluster: cluster.variance for cluster in inputs.clusters})

        def shorten(wish: str, formula: sp.Expr) -> sp.Expr:
            if not (formula.has(BLOCK) and formula.has(sp.Add)):
                return formula
            definitions.append(define_by_block(problem, claim_name(wish), formula))
            return make_entry(definitions[-1].name, BLOCK)

        share, short = shorten("p", inputs.share), dict[sp.Expr, sp.Expr]()
        for cluster in inputs.clusters:
            if cluster.variance not in short:
                is_alone = len(set(inputs.variances)) == 1
                wish = "Delta" if is_alone else f"Delta_{cluster.name}"
                short[cluster.variance] = shorten(wish, cluster.variance)
        variances = {cluster: short[cluster.variance] for cluster in inputs.clusters}
        return cls(share, variances, (*definitions, *_define_overlaps(problem, variances)))


def _define_overlaps(problem: LearningProblem, variances: dict[Cluster, sp.Expr]) -> list[Quantity]:
    blocks, layers, found = problem.inputs.blocks, {v.name: v for v in problem.vectors}, []
    assert blocks
    wholes = {variable.pair: variable.name for variable in problem.variables}
    for pair, (name, value, covariances) in problem.block_overlaps.items():
        left, right = (layers[each] for each in pair)
        shape, symmetric = (*left.shape, *right.shape), left is right and bool(left.shape)
        part = problem.block_overlap(left.unit(I), right.unit(J if left.shape else I))
        if pair in wholes:
            found.append(Quantity(wholes[pair], blocks.make_sum(part), shape, symmetric))
        else:
            found.append(define_by_block(problem, name, value, shape, symmetric))
        for covariance, variance in dict(zip(covariances, variances.values(), strict=True)).items():
            found.append(Quantity(covariance, blocks.make_sum(variance * part), shape, symmetric))
    return found
