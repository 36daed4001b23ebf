"""Averages over too many fields for quadrature, which a fixed rule of points takes all at once.

At each point the drives are computed once, and every moment that the equations need is read off
them. So the cost grows with the square of the number of units, whatever the formulas.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import sympy as sp

from symdyn.model.axes import I, J, find_atoms_named, name_of
from symdyn.model.declaration import LABEL, NOISE, TIME, LearningProblem
from symdyn.model.functions import Kinked
from symdyn.model.randomness import RandomVariable
from symdyn.model.stable.nodes import peak_index
from symdyn.model.step import Layer
from symdyn.theory.fields import FieldLaw

if TYPE_CHECKING:
    from symdyn.theory.equations import Quantity

CLUSTER = sp.Symbol("cluster'", integer=True)
"""In a column, the position of the input's cluster."""

_MOST_STRATA = 2  # single choices that are run through, and not drawn


class Sampled(sp.Function):
    """A moment of the columns in one cluster, whose position is the first argument."""


class SampledMean(Sampled):
    """``SampledMean(cluster, a)`` is E a."""


class SampledProduct(Sampled):
    """``SampledProduct(cluster, a, b)`` is E ab."""


class SampledSlope(Sampled):
    """``SampledSlope(cluster, a, field)`` is the mean of a's slope by a field, with jumps."""


@dataclass(frozen=True)
class Sampling:
    """What one rule samples, for the rates or for the observables.

    The first ``paired`` of the ``columns`` have products and slopes too. The rule has a normal
    variable for each unit of the ``vectors``, the fixed ones first, and of the ``noises``. The
    whole rule is taken at each outcome of the ``strata``.
    """

    group: Literal["rhs", "observables"]
    columns: tuple["Quantity", ...]
    paired: int
    vectors: tuple[Layer, ...]
    noises: tuple[RandomVariable, ...]
    strata: tuple[RandomVariable, ...]
    is_smooth: bool
    """Whether the columns are smooth in all the rule's variables."""
    is_rough: bool
    """Whether points cross kinks as the state moves, so that the moments change in small steps."""

    @property
    def rule_name(self) -> str:
        return f"rule'{self.group}"  # no declared name has a prime

    def list_formulas(self, problem: LearningProblem) -> list[sp.Expr]:
        """The columns, and the covariances and the means of the fields."""
        pairs = itertools.combinations_with_replacement(self.vectors, 2)
        return [
            *(column.formula for column in self.columns),
            *(find_covariance(problem, *pair) for pair in pairs),
            *(find_centre(problem, vector) for vector in self.vectors),
        ]


def find_covariance(problem: LearningProblem, left: Layer, right: Layer) -> sp.Expr:
    """Of the fields of units `I` and `J` in the cluster `CLUSTER`, given the random variables."""
    units = left.unit(I), right.unit(J)
    return problem.inputs.select(
        CLUSTER, lambda x: FieldLaw(problem, x).find_noise_covariance(*units)
    )


def find_centre(problem: LearningProblem, vector: Layer) -> sp.Expr:
    """The mean of a field, likewise."""
    return problem.inputs.select(
        CLUSTER, lambda x: FieldLaw(problem, x).project(x.mean, vector.unit())
    )


def plan_sampling(
    problem: LearningProblem,
    group: Literal["rhs", "observables"],
    columns: Sequence["Quantity"],
    paired: int = 0,
) -> Sampling:
    inputs, formulas = problem.inputs, sp.Tuple(*(column.formula for column in columns))
    labelled = sp.Tuple(*(formulas.xreplace({LABEL: each.label}) for each in inputs.clusters))
    read = set(map(name_of, problem.fields(labelled)))
    vectors = sorted((v for v in problem.vectors if v.name in read), key=lambda v: v.trained)
    means = sp.Tuple(*(cluster.mean for cluster in inputs.clusters))
    read |= set(map(name_of, problem.fields(means)))
    drawn = [
        x for x in (*inputs.randoms, RandomVariable(NOISE.name, (), "normal")) if x.name in read
    ]
    strata = [x for x in drawn if x.law == "choice" and not x.shape][:_MOST_STRATA]
    noises = [variable for variable in drawn if variable not in strata]
    kinks = sp.Tuple(*(x.args[0] for x in sp.Tuple(labelled, means).atoms(Kinked, peak_index)))
    has_kinks = bool(find_atoms_named(kinks, [x.name for x in (*vectors, *noises)]))
    is_smooth = not has_kinks and all(noise.law != "choice" for noise in noises)
    moving = [variable.name for variable in problem.variables] + [TIME.name]
    is_steady = not any(formula.has(TIME) for formula in inputs.formulas())
    moving += [vector.name for vector in vectors if vector.trained]
    is_rough = (has_kinks and bool(find_atoms_named(kinks, moving))) or not (is_smooth or is_steady)
    variables = tuple(vectors), tuple(noises), tuple(strata)
    return Sampling(group, tuple(columns), paired, *variables, is_smooth, is_rough)
