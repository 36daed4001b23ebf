"""Whether numbers can be those of a learning problem: at one point, or over a whole grid."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy  # which loads scipy.linalg on first use
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model.declaration import TIME, Declaration, LearningProblem
from symdyn.model.evaluate import evaluate
from symdyn.model.values import Numbers, resolve_shape

TOLERANCE = 1e-9
"""How far weights may be from summing to 1, and correlations from being possible."""


class _Requirement(NamedTuple):
    """``formula`` must be finite and from ``least`` to ``most``; ``rule`` says so in words."""

    entry: str
    formula: sp.Expr
    rule: str
    least: float = -math.inf
    most: float = math.inf

    def is_met(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (self.least <= values) & (values <= self.most)


def _list_requirements(problem: LearningProblem) -> Iterator[_Requirement]:
    inputs = problem.inputs
    for cluster, variance in zip(inputs.clusters, inputs.variances, strict=True):
        where = f"clusters.{cluster.name}"
        yield _Requirement(
            f"{where}.weight", cluster.weight, "a weight cannot be negative", -TOLERANCE
        )
        yield _Requirement(f"{where}.variance", variance, "a variance cannot be negative", 0.0)
    total = sp.Add(*(cluster.weight for cluster in inputs.clusters))
    yield _Requirement("clusters", total, "the weights must sum to 1", 1 - TOLERANCE, 1 + TOLERANCE)
    for update in problem.step.updates:
        name = update.layer.name
        yield _Requirement(
            f"learning_rate of {name}", update.rate, "a rate cannot be negative", 0.0
        )
        yield _Requirement(f"weight_decay of {name}", -update.own_coefficient, "it must be finite")


def check_schedules(problem: Declaration, numbers: Numbers, times: np.ndarray) -> None:
    """Refuse weights, variances and rates that are impossible at any of ``times``."""
    if not isinstance(problem, LearningProblem):
        return
    for requirement in _list_requirements(problem):
        entry, formula, rule, *_ = requirement
        values = np.broadcast_to(evaluate(formula, numbers | {"t": times}, entry), times.shape)
        wrong = ~requirement.is_met(values)
        if wrong.any():
            when = f" at t = {times[wrong][0]:g}" if formula.has(TIME) else ""
            named = "it" if formula.is_number else str(formula)
            raise ModelError(f"{entry}: {rule}, but {named} is {values[wrong][0]:.10g}{when}")


def _compute_cosines(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosines of a Gram matrix or a stack of them, and which pairs have a possible one."""
    lengths = np.sqrt(np.abs(np.diagonal(gram, axis1=-2, axis2=-1)))
    bound = lengths[..., None] * lengths[..., None, :]
    return gram / np.where(bound > 0, bound, 1), np.abs(gram) <= bound * (1 + TOLERANCE)


def check_overlaps(problem: LearningProblem, numbers: Numbers, gram: np.ndarray) -> None:
    """Refuse a Gram matrix that no vectors have, and name the entry at fault."""
    units = [
        (vector, f"{vector.name}[{k}]" if vector.shape else vector.name)
        for vector in problem.vectors
        for k in range(math.prod(resolve_shape(vector.shape, numbers)))
    ]
    names = [name for _, name in units]
    for (vector, name), norm in zip(units, np.diag(gram), strict=True):
        if not 0 <= norm < np.inf:
            raise ModelError(f'overlaps."{name}.{name}": a squared length cannot be {norm:g}')
        if norm == 0 and problem.step.keeps_length(vector.name):
            raise ModelError(f'overlaps."{name}.{name}": a vector on the sphere cannot start at 0')
    cosines, possible = _compute_cosines(gram)
    if not possible.all():
        a, b = np.argwhere(~possible)[0]
        raise ModelError(
            f'overlaps."{names[a]}.{names[b]}": no vectors have the overlap {gram[a, b]:g} and '
            f"the squared lengths {gram[a, a]:g} and {gram[b, b]:g}"
        )
    if (lopsided := np.abs(cosines - cosines.T) > TOLERANCE).any():
        a, b = np.argwhere(lopsided)[0]
        raise ModelError(f'overlaps."{names[a]}.{names[b]}": the matrix is not symmetric')
    try:
        np.linalg.cholesky(cosines + TOLERANCE * np.eye(len(cosines)))
    except np.linalg.LinAlgError:
        lengths, directions = scipy.linalg.eigh(cosines, subset_by_index=(0, 0))
        involved = [name for name, x in zip(names, directions[:, 0], strict=True) if abs(x) > 1e-3]
        raise ModelError(
            f"overlaps: no vectors {', '.join(involved[:8])} can have these overlaps together "
            f"(their matrix of cosines has the negative eigenvalue {lengths[0]:.3g})"
        ) from None


def find_possible_schedules(problem: LearningProblem, numbers: Numbers) -> np.ndarray:
    """The test of `check_schedules`, for ``numbers`` that broadcast and include t."""
    met = (x.is_met(evaluate(x.formula, numbers, x.entry)) for x in _list_requirements(problem))
    return reduce(np.logical_and, met)


def find_possible_grams(
    problem: LearningProblem, numbers: Numbers, shape: tuple[int, ...]
) -> np.ndarray:
    """The test of `check_overlaps`, without widths, for ``numbers`` that broadcast to ``shape``."""
    units = [vector.unit() for vector in problem.vectors]
    gram = np.empty((*shape, len(units), len(units)))
    for (j, a), (k, b) in itertools.product(enumerate(units), repeat=2):
        gram[..., j, k] = evaluate(problem.overlap(a, b, start=True), numbers, "overlaps")
    gram = np.nan_to_num(gram, nan=-1, posinf=-1, neginf=-1)
    norms = np.diagonal(gram, axis1=-2, axis2=-1)
    on_sphere = [problem.step.keeps_length(vector.name) for vector in problem.vectors]
    has_lengths = np.where(on_sphere, norms > 0, norms >= 0).all(axis=-1)
    cosines, possible = _compute_cosines(gram)
    definite = np.linalg.eigvalsh(cosines)[..., 0] >= -TOLERANCE
    return has_lengths & possible.all(axis=(-2, -1)) & definite
