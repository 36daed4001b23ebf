"""The mean of a product such as r_i r_j r_k, of entries of a row of independent variables.

Multiplied out, it has hundreds of terms in Kronecker deltas. In cumulants it has one term for each
way to divide the factors into groups, since the cumulant of independent variables is zero.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sympy as sp
from sympy.utilities.iterables import multiset_partitions

from symdyn.model.axes import list_indices, move_to_indices
from symdyn.theory.equations import Quantity


@dataclass(frozen=True)
class JointMoment(Quantity):
    """The mean of the product of the ``factors``, each of which has one of the standard indices."""

    factors: tuple[sp.Expr, ...] = ()


def derive_joint_moment(
    name: str, factors: Sequence[sp.Expr], size: sp.Expr, average: Callable[[sp.Expr], sp.Expr]
) -> JointMoment:
    """The ``factors`` are all written for the entry i, and ``average`` takes the mean over that."""
    indices = list_indices(len(factors))

    def find_cumulant(group: list[int]) -> sp.Expr:
        terms = (
            (-1) ** (len(parts) - 1)
            * sp.factorial(len(parts) - 1)
            * sp.Mul(*(average(sp.Mul(*(factors[k] for k in part))) for part in parts))
            for parts in multiset_partitions(group)
        )
        whole = sp.factor(sp.Add(*terms))
        return sp.Mul(*(x for factor in sp.Mul.make_args(whole) for x in _put_one_first(factor)))

    deltas: dict[sp.Expr, sp.Expr] = {}
    for groups in multiset_partitions(list(range(len(factors)))):
        weight = sp.Mul(*map(find_cumulant, groups))
        pairs = (pair for group in groups for pair in itertools.pairwise(group))
        same = sp.Mul(*(sp.KroneckerDelta(indices[a], indices[b]) for a, b in pairs))
        deltas[weight] = deltas.get(weight, 0) + same
    formula = sp.Add(*(weight * same for weight, same in deltas.items()))
    own = tuple(map(move_to_indices, factors, indices))
    return JointMoment(name, formula, (size,) * len(factors), factors=own)


def _put_one_first(factor: sp.Expr) -> tuple[sp.Expr, ...]:
    """p - 1 as minus 1 - p."""
    return (
        (sp.S.NegativeOne, -factor)
        if factor.as_coeff_Add()[0] == -1 and factor.is_Add
        else (factor,)
    )
