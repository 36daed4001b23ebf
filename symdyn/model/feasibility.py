"""Whether numbers can be those of a learning problem: at one point, or over a whole grid."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import scipy  # which loads scipy.linalg on first use
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model.axes import Axes, Axis, find_atoms_named, sum_over
from symdyn.model.declaration import TIME, Declaration, LearningProblem
from symdyn.model.evaluate import evaluate
from symdyn.model.inputs import BLOCK, InputLaw
from symdyn.model.limits import MAX_BATCH
from symdyn.model.randomness import OUTCOME
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.values import Numbers, resolve_shape

_TINY = 1e-300
TOLERANCE = 1e-9
"""How far weights may be from summing to 1, and correlations from being possible."""


class Requirement(NamedTuple):
    """``formula`` must be finite and from ``least`` to ``most``; ``rule`` says so in words.

    It must be so at every value of ``axes``.
    """

    entry: str
    formula: sp.Expr
    rule: str
    least: float = -math.inf
    most: float = math.inf
    axes: Axes = ()
    is_whole: bool = False

    def list_values(self, numbers: Numbers) -> list[np.ndarray]:
        axes = [axis for axis in self.axes if self.formula.has(axis.name)]
        places = np.ndindex(resolve_shape([axis.size for axis in axes], numbers))
        indices = (dict(zip((axis.name for axis in axes), at, strict=True)) for at in places)
        return [evaluate(self.formula, {**numbers, **each}, self.entry) for each in indices]

    def is_met(self, values: np.ndarray) -> np.ndarray:
        is_within = np.isfinite(values) & (self.least <= values) & (values <= self.most)
        return is_within & (values == np.round(values)) if self.is_whole else is_within


def _require_unit_sum(entry: str, total: sp.Expr, parts: str) -> Requirement:
    return Requirement(entry, total, f"the {parts} must sum to 1", 1 - TOLERANCE, 1 + TOLERANCE)


def _list_input_requirements(inputs: InputLaw, optimizer: str) -> Iterator[Requirement]:
    blocks = inputs.blocks
    if blocks and blocks.names:
        shares = blocks.list_values(blocks.share)
        for name, share in zip(blocks.names, shares, strict=True):
            yield Requirement(f"blocks.{name}", share, "a share cannot be negative", 0.0)
        yield _require_unit_sum("blocks", sp.Add(*shares), "shares")
    rule, least = "a variance cannot be negative", 0.0
    if optimizer != "sgd":
        rule, least = f"the optimizer {optimizer} needs a positive variance", _TINY
    for cluster in inputs.clusters:
        where, variance = f"clusters.{cluster.name}", cluster.variance
        yield Requirement(
            f"{where}.weight", cluster.weight, "a weight cannot be negative", -TOLERANCE
        )
        if blocks and blocks.names and variance.has(BLOCK):
            for name, own in zip(blocks.names, blocks.list_values(variance), strict=True):
                yield Requirement(f"{where}.variance.{name}", own, rule, least)
        else:
            axes = tuple(Axis(BLOCK, count) for count in inputs.block_shape)
            yield Requirement(f"{where}.variance", variance, rule, least, axes=axes)
    total = sp.Add(*(cluster.weight for cluster in inputs.clusters))
    yield _require_unit_sum("clusters", total, "weights")
    for variable in inputs.randoms:
        where, axes = f"random.{variable.name}", (Axis(OUTCOME, variable.count),)
        if variable.law == "uniform":
            width = variable.bounds[1] - variable.bounds[0]
            yield Requirement(where, width, "b - a cannot be negative in uniform(a, b)", 0.0)
        if variable.law == "choice":
            for value, weight in variable.list_outcomes() or [(variable.value, variable.weight)]:
                yield Requirement(where, weight, "a probability is from 0 to 1", 0.0, 1.0, axes)
                yield Requirement(where, value, "a value must be finite", axes=axes)
            yield _require_unit_sum(where, sum_over(variable.weight, axes), "probabilities")


def _list_step_requirements(problem: LearningProblem) -> Iterator[Requirement]:
    step = problem.step
    for update in step.updates:
        name, axes = update.layer.name, update.layer.axes
        yield Requirement(
            f"learning_rate of {name}",
            update.rate,
            "a rate cannot be negative or infinite",
            0.0,
            axes=axes,
        )
        yield Requirement(f"weight_decay of {name}", update.decay, "it must be finite", axes=axes)
    rule = f"a batch is a whole number from 1 to {MAX_BATCH:,}"
    yield Requirement("training.batch", step.batch, rule, 1, MAX_BATCH, is_whole=True)
    rule = "it must be at least 0 and below 1"
    yield Requirement("training.momentum", step.momentum, rule, 0.0, math.nextafter(1, 0))
    if step.optimizer == "sign":
        rule = "the sign of a sum over inputs couples them, and does not close; it must be {}"
        yield Requirement("training.batch", step.batch, rule.format(1), 1, 1)
        yield Requirement("training.momentum", step.momentum, rule.format(0), 0, 0)
    elif step.optimizer != "sgd":
        yield Requirement("training.moment_rate", step.moment_rate, "it must be positive", _TINY)
        yield Requirement("training.epsilon", step.epsilon, "it cannot be negative", 0.0)
    if step.optimizer == "rmsprop":
        moments = {update.moment for update in step.updates}
        for start in {each.start for each in problem.variables if each.name in moments}:
            yield Requirement("training.moment_start", start, "it must be positive", _TINY)


@lru_cache(maxsize=64)
def _list_requirements(declaration: Declaration) -> list[Requirement]:
    if not (problem := declaration.learning):
        return []
    inputs = _list_input_requirements(problem.inputs, problem.step.optimizer)
    every = [*inputs, *_list_step_requirements(problem)]
    if isinstance(declaration, SymmetricProblem):
        every = [
            each._replace(formula=case, axes=())
            for each in every
            for case in declaration.list_cases(each.formula, dict(each.axes))
        ]
    return [x for x in every if not (x.formula.is_Number and x.is_met(np.array(float(x.formula))))]


def select_requirements(problem: Declaration, numbers: Numbers) -> list[Requirement]:
    """Those that read no part of the state which ``numbers`` lacks."""
    unknown = [variable.name for variable in problem.variables if variable.name not in numbers]
    return [x for x in _list_requirements(problem) if not find_atoms_named(x.formula, unknown)]


def check_schedules(problem: Declaration, numbers: Numbers, times: np.ndarray) -> None:
    """Refuse weights, variances, rates and the like that are impossible at any of ``times``."""
    for requirement in select_requirements(problem, numbers):
        entry, formula, rule, *_ = requirement
        for found in requirement.list_values(numbers | {"t": times}):
            values = np.broadcast_to(found, times.shape)
            if (wrong := ~requirement.is_met(values)).any():
                when = f" at t = {times[wrong][0]:g}" if formula.has(TIME) else ""
                named = "it" if formula.is_number or formula.has(sp.Sum) else str(formula)
                raise ModelError(f"{entry}: {rule}, but {named} is {values[wrong][0]:.10g}{when}")


def _compute_cosines(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosines of a Gram matrix or a stack of them, and which pairs have a possible one."""
    lengths = np.sqrt(np.abs(np.diagonal(gram, axis1=-2, axis2=-1)))
    bound = lengths[..., None] * lengths[..., None, :]
    return gram / np.where(bound > 0, bound, 1), np.abs(gram) <= bound * (1 + TOLERANCE)


def check_overlaps(problem: LearningProblem, numbers: Numbers, grams: np.ndarray) -> None:
    """Refuse a block's Gram matrix that no vectors have, and name the entry at fault."""
    units = [
        (vector, f"{vector.name}[{k}]" if vector.shape else vector.name)
        for vector in problem.vectors
        for k in range(math.prod(resolve_shape(vector.shape, numbers)))
    ]
    names = [name for _, name in units]
    blocks = problem.inputs.blocks
    for position, gram in enumerate(grams):
        if not blocks:
            _check_gram(names, gram)
            continue
        share = evaluate(blocks.share, {**numbers, BLOCK: position}, "blocks")
        if spectrum := blocks.spectrum:
            place = f"at {spectrum.name} = {numbers[spectrum.name][position]:.4g}"
            gram = gram / (share or 1)
        else:
            place = f"in the block {blocks.names[position]}"
        try:
            _check_gram(names, gram)
        except ModelError as error:
            raise ModelError(f"{error}, {place}") from None
        if share == 0 and gram.any():
            raise ModelError(f"overlaps: all must be 0 {place}, whose share is 0")
    for (vector, name), norm in zip(units, np.diag(grams.sum(axis=0)), strict=True):
        if norm == 0 and problem.step.keeps_length(vector.name):
            raise ModelError(f'overlaps."{name}.{name}": a vector on the sphere cannot start at 0')


def _check_gram(names: list[str], gram: np.ndarray) -> None:
    for name, norm in zip(names, np.diag(gram), strict=True):
        if not 0 <= norm < np.inf:
            raise ModelError(f'overlaps."{name}.{name}": a squared length cannot be {norm:g}')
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
    requirements = select_requirements(problem, numbers)
    met = (x.is_met(values) for x in requirements for values in x.list_values(numbers))
    return reduce(np.logical_and, met, np.array(True))


def find_possible_grams(
    problem: LearningProblem, numbers: Numbers, shape: tuple[int, ...]
) -> np.ndarray:
    """The test of `check_overlaps`, without widths, for ``numbers`` that broadcast to ``shape``."""
    units = [vector.unit() for vector in problem.vectors]
    count = math.prod(resolve_shape(problem.inputs.block_shape, numbers))
    gram, is_empty = (
        np.empty((count, *shape, len(units), len(units))),
        np.empty((count, *shape), bool),
    )
    for block in range(count):
        known = {**numbers, BLOCK: block}
        is_empty[block] = evaluate(problem.inputs.share, known, "blocks") == 0
        for (j, a), (k, b) in itertools.product(enumerate(units), repeat=2):
            formula = problem.block_overlap(a, b, start=True)
            gram[block, ..., j, k] = evaluate(formula, known, "overlaps")
    gram = np.nan_to_num(gram, nan=-1, posinf=-1, neginf=-1)
    norms = np.diagonal(gram, axis1=-2, axis2=-1)
    on_sphere = [problem.step.keeps_length(vector.name) for vector in problem.vectors]
    has_lengths = np.where(on_sphere, norms.sum(axis=0) > 0, norms >= 0).all(axis=-1)
    has_lengths &= (norms >= 0).all(axis=-1) & ~(is_empty & norms.any(axis=-1))
    cosines, possible = _compute_cosines(gram)
    definite = np.linalg.eigvalsh(cosines)[..., 0] >= -TOLERANCE
    return np.asarray((has_lengths & possible.all(axis=(-2, -1)) & definite).all(axis=0))
