"""The law of an input: a mixture of Gaussian clusters, each isotropic within every block.

A block is a share of the d coordinates, so all covariances have the same eigenvectors. A formula
that differs between blocks is written in the index `BLOCK`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import sympy as sp

from symdyn.model.axes import Axis, make_entry, sum_over
from symdyn.model.functions import where
from symdyn.model.randomness import RandomVariable
from symdyn.model.spectrum import EigenvalueLaw

BLOCK = sp.Symbol("b", integer=True)
SUMMED_BLOCK = sp.Symbol("c", integer=True)


def choose_by_block(values: Sequence[sp.Expr]) -> sp.Expr:
    """One formula that has each of ``values`` in its block."""
    if len(set(values)) == 1:
        return values[0]
    return sp.Add(*(sp.KroneckerDelta(BLOCK, k) * value for k, value in enumerate(values)))


@dataclass(frozen=True)
class Blocks:
    """Declared blocks have ``names``. Those of a ``spectrum`` are the nodes of a Gauss rule."""

    count: sp.Expr
    share: sp.Expr
    names: tuple[str, ...] = ()
    spectrum: EigenvalueLaw | None = None

    @classmethod
    def of(cls, spectrum: EigenvalueLaw) -> "Blocks":
        share = make_entry(spectrum.share_name, BLOCK)
        return cls(sp.Symbol(spectrum.count_name), share, spectrum=spectrum)

    def list_values(self, formula: sp.Expr) -> list[sp.Expr]:
        """``formula`` in each named block."""
        return [formula.xreplace({BLOCK: sp.Integer(k)}) for k in range(len(self.names))]

    def make_sum(self, formula: sp.Expr) -> sp.Expr:
        """The sum over the blocks, with its index a symbol."""
        return sum_over(formula.xreplace({BLOCK: SUMMED_BLOCK}), [Axis(SUMMED_BLOCK, self.count)])

    def add_up(self, formula: sp.Expr) -> sp.Expr:
        """The same, as briefly as it can be written."""
        if not (density := formula / self.share).has(BLOCK):
            return density
        return sp.Add(*self.list_values(formula)) if self.names else self.make_sum(formula)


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
    """With a cluster's ``weight``, an input is x = mean/sqrt(d) + sqrt(variance) z.

    The ``randoms`` are drawn with it, and may stand in its mean and its label.
    """

    clusters: tuple[Cluster, ...]
    blocks: Blocks | None = None
    randoms: tuple[RandomVariable, ...] = ()

    @property
    def spectrum(self) -> EigenvalueLaw | None:
        return self.blocks.spectrum if self.blocks else None

    @property
    def block_shape(self) -> tuple[sp.Expr, ...]:
        """The first axis of whatever has a part in each block."""
        return (self.blocks.count,) if self.blocks else ()

    @property
    def share(self) -> sp.Expr:
        return self.blocks.share if self.blocks else sp.S.One

    def mean_square(self, cluster: Cluster) -> sp.Expr:
        """The limit of |x|²/d."""
        return (
            self.blocks.add_up(self.share * cluster.variance) if self.blocks else cluster.variance
        )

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
        for variable in self.randoms:
            yield from variable.formulas()
