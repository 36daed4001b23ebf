"""The joint normal law of the fields within one cluster, in terms of the overlaps."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sympy as sp

from symdyn.model.axes import name_of
from symdyn.model.declaration import NOISE, Declaration, LearningProblem
from symdyn.model.inputs import Cluster
from symdyn.theory.sums import without_empty_sums


def overlap(problem: LearningProblem, left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """As the declaration has it, but a vector on the sphere keeps its length."""
    is_constant = left == right and problem.step.keeps_length(name_of(left))
    return problem.overlap(left, right, start=is_constant)


def sort_indices(declaration: Declaration, expr: sp.Expr) -> sp.Expr:
    """``expr`` with the indices of each symmetric matrix in order."""
    symmetric = {variable.name for variable in declaration.variables if variable.symmetric}
    symmetric |= {name for name, table in declaration.tables.items() if table.diagonal}
    entries = (entry for entry in expr.atoms(sp.Indexed) if name_of(entry) in symmetric)
    return expr.xreplace(
        {e: e.base[tuple(sorted(e.indices, key=sp.default_sort_key))] for e in entries}
    )


@dataclass(frozen=True)
class FieldLaw:
    """Means and covariances of linear combinations of fields and the noise."""

    problem: LearningProblem
    cluster: Cluster

    def _linear(self, form: sp.Expr, value: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        return without_empty_sums(form.xreplace({f: value(f) for f in self.problem.fields(form)}))

    def mean(self, form: sp.Expr) -> sp.Expr:
        def of_field(field: sp.Expr) -> sp.Expr:
            if field == NOISE:
                return sp.S.Zero
            return self._linear(self.cluster.mean, lambda v: overlap(self.problem, field, v))

        return self._linear(form, of_field)

    def cov(self, left: sp.Expr, right: sp.Expr) -> sp.Expr:
        def of_fields(a: sp.Expr, b: sp.Expr) -> sp.Expr:
            if NOISE in (a, b):
                return sp.Integer(a == b)
            return self.problem.inputs.field_covariance(self.cluster, overlap(self.problem, a, b))

        bound = {index for total in right.atoms(sp.Sum) for index in total.variables}
        right = right.xreplace({k: sp.Symbol(f"{k.name}b", integer=True) for k in bound})
        return self._linear(left, lambda a: self._linear(right, lambda b: of_fields(a, b)))

    def moments(self, forms: Sequence[sp.Expr], centred: bool) -> list[sp.Expr]:
        """The means, unless ``centred``, then the upper triangle of the covariance by rows."""
        means = [] if centred else [self.mean(form) for form in forms]
        return means + [
            self.cov(*pair) for pair in itertools.combinations_with_replacement(forms, 2)
        ]
