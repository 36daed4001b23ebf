"""Recognising a network whose averages all depend on a single correlation."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NoReturn

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError, quote
from symdyn.core.names import choose_name
from symdyn.gaussian.hermite.panels import Z, with_numbers
from symdyn.gaussian.piecewise import bound_degree
from symdyn.model.axes import I, J, axes_of, find_atoms_named, find_free_indices, move_to_indices
from symdyn.model.declaration import LABEL, NOISE, TIME, Declaration, LearningProblem, Variable
from symdyn.model.feasibility import TOLERANCE
from symdyn.model.instance import Instance
from symdyn.model.step import Layer, Update
from symdyn.theory.equations import Signature

TARGET, UNITS = sp.Dummy("target"), sp.Dummy("units")
"""The two random quantities besides the noise: the label's function, and the sum over units."""
GENERATORS = (TARGET, UNITS, NOISE)


@dataclass(frozen=True, eq=False)
class Network:
    """A problem in which `UNITS` is the sum over units `I` of ``weight`` times ``activation``.

    ``loss`` and ``observables`` are polynomials in `GENERATORS`, at most quadratic. The loss is
    ``curvature`` times half the square of ``residual``, plus ``penalty``, which is not random.
    """

    problem: LearningProblem
    layer: Layer
    teacher: Layer
    activation: sp.Expr
    target: sp.Expr
    function_names: tuple[str, str]
    weight: sp.Expr
    loss: sp.Expr
    observables: dict[str, sp.Expr]
    curvature: sp.Expr
    residual: sp.Expr
    penalty: sp.Expr

    @property
    def width(self) -> sp.Expr:
        return self.layer.shape[0]

    @cached_property
    def alignment(self) -> Variable:
        """The overlap of each unit with the target's direction."""
        return next(v for v in self.problem.variables if v.pair and len(v.shape) == 1)

    @cached_property
    def gram(self) -> Variable:
        return next(v for v in self.problem.variables if v.symmetric)

    @cached_property
    def readout(self) -> sp.Expr:
        """What multiplies the activation of unit `I` in the prediction."""
        return -self.residual.diff(UNITS) * self.weight

    @cached_property
    def offset(self) -> sp.Expr:
        """The part of the residual that is not random."""
        return self.residual.xreplace(dict.fromkeys(GENERATORS, sp.S.Zero))

    @property
    def layer_update(self) -> Update:
        return self.problem.step.updates[0]

    @cached_property
    def mean_field_signature(self) -> Signature:
        """That of the declaration, without the overlaps between units."""
        variables = tuple(v for v in self.problem.variables if v is not self.gram)
        return replace(Signature.of(self.problem), variables=variables)

    def name(self, wish: str) -> str:
        """A name for something derived, clear of the declared ones."""
        return choose_name(wish, self.problem.taken_names)

    def array(self, wish: str) -> sp.IndexedBase:
        return sp.IndexedBase(self.name(wish))

    @property
    def coefficients(self) -> tuple[sp.IndexedBase, sp.IndexedBase]:
        """The Hermite coefficients of the activation and of the target."""
        return self.array(self.function_names[0]), self.array(self.function_names[1])

    def functions(self, instance: Instance) -> tuple[sp.Expr, sp.Expr]:
        """The activation and the target, with numbers for their parameters."""
        return with_numbers(self.activation, instance), with_numbers(self.target, instance)


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"this is no network that kernels of one overlap describe: {reason}")


def recognise_network(instance: Instance) -> Network:
    """Raises `UnsupportedError` with the reason if the model is of another kind."""
    network = _match_network(instance.declaration)
    problem = network.problem
    lengths = [problem.overlap(v.unit(), v.unit(), start=True) for v in problem.vectors]
    shape = instance.shape(network.layer)
    for value in (*lengths, *problem.inputs.variances):
        if value.has(TIME) or np.abs(instance.grid(value, shape, "a length") - 1).max() > TOLERANCE:
            _refuse("every vector must have length 1, and the inputs variance 1")
    return network


@lru_cache(maxsize=64)
def _match_network(problem: Declaration) -> Network:
    if not isinstance(problem, LearningProblem):
        _refuse("it is given by its equations, not by a student and a loss")
    layer, teacher = _find_vectors(problem)
    if len(problem.inputs.clusters) > 1 or not problem.inputs.is_centred:
        _refuse("the inputs must form one cluster with mean 0")
    if not problem.is_plain:
        _refuse("it must be plain SGD on isotropic inputs, with no rate that reads the state")
    if not problem.step.gradient_flow:
        _refuse("it needs training.gradient_flow = true; the noise of SGD couples four units")
    if problem.loss is None or not all(update.follows_gradient for update in problem.step.updates):
        _refuse("training must follow the gradient of a loss, not a declared update")
    if any(scalar.shape not in ((), layer.shape) for scalar in problem.scalars):
        _refuse(f"a trained scalar must be single, or one for each of the {layer.shape[0]} units")

    total, weight, activation, activation_name = _find_units(problem, layer)
    label = problem.inputs.clusters[0].label
    noise, target = label.diff(NOISE), label.xreplace({NOISE: 0, teacher.unit(): Z})
    if problem.fields(noise) or target.has(TIME):
        _refuse(f"the label must be a fixed function of {teacher.name}, plus a multiple of xi")
    named = (n for n, f in problem.functions.items() if f == target and n != activation_name)
    target_name = next(named, "phi")
    marks = {total: UNITS, LABEL: TARGET + noise * NOISE}

    def quadratic(formula: sp.Expr, entry: str) -> sp.Expr:
        marked = formula.xreplace(marks)
        buried = any(each.has(*GENERATORS) for each in marked.atoms(sp.Sum))
        if (
            buried
            or problem.fields(marked) - {NOISE}
            or bound_degree(marked, GENERATORS) not in (0, 1, 2)
        ):
            _refuse(f"{entry} must be a polynomial in y, yhat and xi of degree 2 at most")
        return marked

    loss = quadratic(problem.loss, "the loss")
    curvature = loss.diff(TARGET, 2)
    if curvature == 0 or find_atoms_named(curvature, {v.name for v in problem.variables}):
        _refuse("the loss must be a fixed multiple of a squared error")
    residual = sp.expand(loss.diff(TARGET) / curvature, deep=False)
    penalty = sp.expand(loss.xreplace({TARGET: TARGET - residual}))
    if penalty.has(*GENERATORS) or not residual.has(UNITS):
        _refuse("the loss must be a squared error, plus a penalty that is not random")
    observables = {n: quadratic(f, f"observables.{n}") for n, f in problem.observables.items()}
    names = activation_name, choose_name(target_name, [activation_name])
    return Network(
        *(problem, layer, teacher, activation, target, names, weight),
        *(loss, observables, curvature, residual, penalty),
    )


def _find_vectors(problem: LearningProblem) -> tuple[Layer, Layer]:
    trained = [vector for vector in problem.vectors if vector.trained]
    fixed = [vector for vector in problem.vectors if not vector.trained]
    if len(trained) != 1 or not trained[0].shape:
        _refuse("it must train one layer of vectors, such as w[m]")
    if len(fixed) != 1 or fixed[0].shape:
        _refuse("it must have one fixed vector, with no width")
    if not problem.step.keeps_length(trained[0].name):
        _refuse(f"{trained[0].name} must be listed in training.spherical")
    return trained[0], fixed[0]


def _find_units(problem: LearningProblem, layer: Layer) -> tuple[sp.Sum, sp.Expr, sp.Expr, str]:
    """The sum over units, the weight of unit `I` in it, its activation and a name for that."""
    assert problem.loss is not None
    totals = [total for total in problem.loss.atoms(sp.Sum) if problem.fields(total)]
    if len(totals) != 1 or [size for _, size in axes_of(totals[0])] != [*layer.shape]:
        _refuse("the output must hold one sum over the units")
    summand = totals[0].function.xreplace({totals[0].variables[0]: I}).xreplace({layer.unit(): Z})
    own = sp.factor_terms(summand).as_independent(Z, as_Add=False)[1]
    moving = {variable.name for variable in problem.variables} | problem.field_names
    for name, activation in (*problem.functions.items(), ("sigma", own)):
        weight = summand / activation
        if weight.has(Z):
            weight = sp.factor_terms(summand) / sp.factor_terms(activation)
        shared = not (find_free_indices(activation) or find_atoms_named(activation, moving))
        if shared and not (
            weight.has(Z, J, sp.zoo) or activation.has(TIME) or problem.fields(weight)
        ):
            return totals[0], weight, activation, name
    _refuse(
        f"each unit must add a weight times one fixed function of {layer.name}[i], the same for "
        f"all, which {quote(move_to_indices(summand, I).xreplace({Z: layer.unit()}))} is not"
    )
