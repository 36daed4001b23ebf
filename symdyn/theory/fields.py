"""The joint normal law of the fields within one cluster, in terms of the overlaps."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from symdyn.model.axes import find_atoms_named, indices_of, is_linear, name_of
from symdyn.model.declaration import NOISE, Declaration, LearningProblem
from symdyn.model.inputs import Cluster
from symdyn.theory.sums import contract_deltas, without_empty_sums


def overlap(problem: LearningProblem, left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """As the declaration has it, but a vector on the sphere keeps its length."""
    is_constant = left == right and problem.step.keeps_length(name_of(left))
    return problem.overlap(left, right, start=is_constant and not problem.inputs.blocks)


def block_overlap(problem: LearningProblem, left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """One block's part, which without blocks is the whole."""
    if problem.inputs.blocks:
        return problem.block_overlap(left, right)
    return overlap(problem, left, right)


def sort_indices(declaration: Declaration, expr: sp.Expr) -> sp.Expr:
    """``expr`` with the last two indices of each symmetric matrix in order."""
    symmetric = {v.name for v in (*declaration.variables, *declaration.state) if v.symmetric}
    symmetric |= {name for name, table in declaration.tables.items() if table.diagonal}
    if isinstance(declaration, LearningProblem):
        for (left, right), part in declaration.block_overlaps.items():
            symmetric |= set(part.covariances if left == right else ())
    entries = (entry for entry in expr.atoms(sp.Indexed) if name_of(entry) in symmetric)
    return expr.xreplace(
        {
            e: e.base[(*e.indices[:-2], *sorted(e.indices[-2:], key=sp.default_sort_key))]
            for e in entries
        }
    )


def map_linearly(
    form: sp.Expr, names: Collection[str], value: Callable[[sp.Expr], sp.Expr]
) -> sp.Expr:
    """A form that is linear in the named things, with the ``value`` of each in its place."""
    atoms = find_atoms_named(form, names)
    return without_empty_sums(form.xreplace({atom: value(atom) for atom in atoms}))


def list_noise_names(problem: LearningProblem, is_normal: bool) -> set[str]:
    """The random variables that are normal, the noise among them, or else all the others."""
    named = {x.name for x in problem.inputs.randoms if (x.law == "normal") == is_normal}
    return named | {NOISE.name} if is_normal else named


class MeanParts(NamedTuple):
    """A cluster's mean: what is ``steady``, what is linear in normal variables, and the rest.

    The ``spikes`` leave the fields jointly normal.
    """

    steady: sp.Expr
    spikes: sp.Expr = sp.S.Zero
    rest: sp.Expr = sp.S.Zero


@lru_cache(maxsize=256)
def split_mean(problem: LearningProblem, cluster: Cluster) -> MeanParts:
    normal, others = list_noise_names(problem, True), list_noise_names(problem, False)
    if not find_atoms_named(cluster.mean, normal | others):
        return MeanParts(cluster.mean)
    steady, spikes, rest = [], [], []
    for term in sp.Add.make_args(sp.expand_mul(cluster.mean, deep=False)):
        if not find_atoms_named(term, normal | others):
            steady.append(term)
        elif is_linear(term, normal) and not find_atoms_named(term, others):
            spikes.append(term)
        else:
            rest.append(term)
    return MeanParts(sp.Add(*steady), sp.Add(*spikes), sp.Add(*rest))


@dataclass(frozen=True)
class FieldLaw:
    """Means and covariances of linear combinations of fields and normal variables.

    The ``rest`` of the cluster's mean is no part of this law: `shift_fields` puts it in a formula.
    """

    problem: LearningProblem
    cluster: Cluster

    @property
    def _vectors(self) -> set[str]:
        return {vector.name for vector in self.problem.vectors}

    def project(
        self, mean: sp.Expr, field: sp.Expr, product: Callable[..., sp.Expr] = overlap
    ) -> sp.Expr:
        """What a combination of vectors in an input's mean adds to a field."""
        if name_of(field) not in self._vectors:
            return sp.S.Zero
        return map_linearly(mean, self._vectors, lambda v: product(self.problem, field, v))

    def mean(self, form: sp.Expr) -> sp.Expr:
        steady = split_mean(self.problem, self.cluster).steady
        return map_linearly(form, self.problem.field_names, lambda x: self.project(steady, x))

    def cov(self, left: sp.Expr, right: sp.Expr) -> sp.Expr:
        bound = {index for total in right.atoms(sp.Sum) for index in total.variables}
        right = right.xreplace({k: sp.Symbol(f"{k.name}b", integer=True) for k in bound})
        names = self.problem.field_names
        total = map_linearly(
            left, names, lambda a: map_linearly(right, names, lambda b: self._pair_atoms(a, b))
        )
        return contract_deltas(total) if self.problem.inputs.randoms else total

    def _pair_atoms(self, a: sp.Expr, b: sp.Expr) -> sp.Expr:
        are_fields = [name_of(atom) in self._vectors for atom in (a, b)]
        if not any(are_fields):
            deltas = map(sp.KroneckerDelta, indices_of(a), indices_of(b))
            return sp.Mul(*deltas) if name_of(a) == name_of(b) else sp.S.Zero
        own = self.find_noise_covariance(a, b) if all(are_fields) else sp.S.Zero
        if (spikes := split_mean(self.problem, self.cluster).spikes) == 0:
            return own
        left, right = (
            self.project(spikes, atom) if is_field else atom
            for atom, is_field in zip((a, b), are_fields, strict=True)
        )
        return own + self.cov(left, right)

    def find_noise_covariance(self, a: sp.Expr, b: sp.Expr) -> sp.Expr:
        """That of two fields, from the input's scatter about its mean alone."""
        if self.problem.inputs.blocks:
            return self.problem.field_covariance(self.cluster, a, b)
        return self.cluster.variance * overlap(self.problem, a, b)

    def shift_fields(self, expr: sp.Expr) -> sp.Expr:
        """``expr`` with what this law leaves out added to each field, and each linear sum."""
        rest = split_mean(self.problem, self.cluster).rest
        if rest == 0 or not find_atoms_named(expr, self._vectors):
            return expr
        if is_linear(expr, self._vectors):
            return expr + map_linearly(expr, self._vectors, lambda x: self.project(rest, x))
        return expr.func(*map(self.shift_fields, expr.args))

    def moments(self, forms: Sequence[sp.Expr], centred: bool) -> list[sp.Expr]:
        """The means, unless ``centred``, then the upper triangle of the covariance by rows."""
        means = [] if centred else [self.mean(form) for form in forms]
        return means + [
            self.cov(*pair) for pair in itertools.combinations_with_replacement(forms, 2)
        ]
