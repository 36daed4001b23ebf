"""The law of an input: a mixture of Gaussian clusters.

Only `InputLaw` knows that each cluster is isotropic. The theory, the simulator and the LaTeX ask
it for what they need of a covariance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import sympy as sp

from symdyn.model.functions import where


@dataclass(frozen=True)
class Cluster:
    """``mean`` is linear in the symbols of the fixed vectors. ``label`` is zero if undeclared."""

    name: str
    weight: sp.Expr
    mean: sp.Expr
    variance: sp.Expr
    label: sp.Expr


@dataclass(frozen=True)
class InputLaw:
    """With a cluster's ``weight``, an input is x = mean/sqrt(d) + sqrt(variance) z."""

    clusters: tuple[Cluster, ...]

    def field_covariance(self, cluster: Cluster, overlap: sp.Expr) -> sp.Expr:
        """The covariance of the fields of two vectors that have this overlap."""
        return cluster.variance * overlap

    def mean_square(self, cluster: Cluster) -> sp.Expr:
        """The limit of |x|²/d, which multiplies the square of a step."""
        return cluster.variance

    def coordinate_variance(self, cluster: Cluster) -> sp.Expr:
        """The variance of every coordinate, for whoever draws inputs or describes them."""
        return cluster.variance

    @property
    def variances(self) -> tuple[sp.Expr, ...]:
        """Every declared variance. None of them can be negative."""
        return tuple(cluster.variance for cluster in self.clusters)

    @property
    def is_centred(self) -> bool:
        return all(cluster.mean == 0 for cluster in self.clusters)

    def select(self, number: sp.Expr, part_of: Callable[[Cluster], sp.Expr]) -> sp.Expr:
        """One formula for a part of whichever cluster has this ``number``, counted from 0."""
        formula, *others = map(part_of, self.clusters)
        for position, other in enumerate(others):
            formula = where(number - position, other, formula)
        return formula

    def with_unit_variance(self) -> "InputLaw":
        return InputLaw(tuple(replace(cluster, variance=sp.S.One) for cluster in self.clusters))

    def formulas(self) -> Iterator[sp.Expr]:
        for cluster in self.clusters:
            yield from (cluster.weight, cluster.mean, cluster.variance, cluster.label)
