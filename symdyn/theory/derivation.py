"""From a declaration to its equations: differentiate the loss, take one step, average."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.declaration import (
    LABEL,
    Cluster,
    Declaration,
    I,
    J,
    Layer,
    LearningProblem,
    PlainSystem,
    Variable,
    at,
)
from symdyn.model.instance import Instance
from symdyn.model.values import shape_of
from symdyn.networks.hermite_form import hermite_system
from symdyn.networks.kernel_form import KernelAverager, tabulated, tidied
from symdyn.networks.reduction import NetworkEquations, reduced
from symdyn.networks.structure import Network
from symdyn.theory.averager import Averager
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.fields import overlap
from symdyn.theory.sums import buried_sums, loops_of, partial


class Push(NamedTuple):
    """One part of d times a step's change in a variable: ``rate * drive * probe``.

    ``drive`` is a function of the fields and the label, and ``probe`` is linear in the fields.
    A part with no probe and ``noise`` set comes from the square of the step, and is further
    multiplied by the input's squared length over d, which is the cluster's variance.
    """

    rate: sp.Expr
    drive: sp.Expr
    probe: sp.Expr | None = None
    noise: bool = False


def drive(problem: LearningProblem, layer: Layer, index: sp.Symbol) -> sp.Expr:
    """What pushes one unit: its declared update, or minus the loss's derivative."""
    assert layer.rule
    if layer.rule.update is not None:
        return at(layer.rule.update, index)
    try:
        return -partial(problem.loss, layer.unit(index))
    except UnsupportedError as error:
        raise UnsupportedError(f"student.loss: {error}") from None


def pushes(problem: LearningProblem, variable: Variable) -> Iterator[Push]:
    """The change of ``variable`` in one step, to leading order in 1/d."""
    layers = {layer.name: layer for layer in (*problem.vectors, *problem.scalars)}
    if variable.pair is None:
        layer = layers[variable.name]
        assert layer.rule
        yield Push(layer.rule.learning_rate, drive(problem, layer, I))
        yield Push(layer.rule.learning_rate, -layer.rule.weight_decay * variable.symbol)
        return
    left, right = (layers[name] for name in variable.pair)
    sides = [(left, I), (right, J if left.shape else I)]
    for (layer, index), (other, other_index) in (sides, sides[::-1]):
        if not (rule := layer.rule):
            continue
        own, partner = layer.unit(index), other.unit(other_index)
        force, rate = drive(problem, layer, index), rule.learning_rate
        if not rule.spherical:
            yield Push(rate, force, partner)
            yield Push(rate, -rule.weight_decay * variable.symbol)
            continue
        # Rescaling to the sphere takes back whatever the step adds to the vector's own length.
        share = overlap(problem, own, partner) / overlap(problem, own, own)
        yield Push(rate, force, partner - share * own)
        if not problem.gradient_flow:
            yield Push(rate**2, -share * force**2 / 2, noise=True)
    if left.rule and right.rule and not problem.gradient_flow:
        forces = sp.Mul(*(drive(problem, layer, index) for layer, index in sides))
        yield Push(left.rule.learning_rate * right.rule.learning_rate, forces, noise=True)


def fixed_widths(instance: Instance) -> dict[sp.Expr, int]:
    """The widths that cannot stay symbols, because their sums stand inside nonlinear functions."""
    sizes = _buried_sizes(instance.declaration)
    return dict(zip(sizes, shape_of(sizes, instance.numbers), strict=True))


@lru_cache(maxsize=64)
def _buried_sizes(problem: Declaration) -> list[sp.Expr]:
    if not isinstance(problem, LearningProblem):
        return []
    sizes = {
        size
        for formula in (*problem.formulas(), *problem.observables.values())
        for cluster in problem.clusters
        for total in buried_sums(formula.xreplace({LABEL: cluster.label}), problem.field_names)
        for _, size in loops_of(total)
    }
    return sorted(sizes, key=sp.default_sort_key)


_derived: dict[tuple[str, str], Equations] = {}


def derive_equations(instance: Instance) -> Equations:
    """The equations of a model. Of its numbers, only `fixed_widths` and `reduced` read any."""
    if reduction := reduced(instance):
        return NetworkEquations.of(_of_network(reduction.network, reduction.series), reduction)
    declaration, widths = instance.declaration, fixed_widths(instance)
    key = declaration.fingerprint, str(widths)
    if key not in _derived:
        if isinstance(declaration, LearningProblem):
            _derived[key] = averaged(Averager(declaration, widths))
        else:
            _derived[key] = _as_given(declaration)
    return _derived[key]


def _as_given(system: Declaration) -> Equations:
    assert isinstance(system, PlainSystem)
    return Equations(
        system,
        system.variables,
        rates=tuple(Quantity(v.name, system.rates[v.name], v.shape) for v in system.variables),
        observables=tuple(Quantity(name, formula) for name, formula in system.observables.items()),
    )


@lru_cache(maxsize=16)
def _of_network(network: Network, series: bool) -> Equations:
    if network.problem.mean_field:
        return hermite_system(network)
    return tabulated(network, tidied(averaged(KernelAverager(network))), series)


def averaged(averager: Averager) -> Equations:
    """The equations of the averager's problem."""
    problem, widths = averager.problem, averager.widths

    def mean(expr: sp.Expr, cluster: Cluster, name: str, probe: sp.Expr | None = None) -> sp.Expr:
        try:
            return averager.mean(expr.xreplace({LABEL: cluster.label}), cluster, probe)
        except UnsupportedError as error:
            raise UnsupportedError(f"{name}: {error}") from None

    def is_random(expr: sp.Expr) -> bool:
        return bool(expr.has(LABEL) or problem.fields(expr))

    def rate_of(variable: Variable) -> Quantity:
        by_rate: dict[sp.Expr, dict[sp.Expr, sp.Expr]] = {}
        for rate, force, probe, noise in pushes(problem, variable):
            parts = by_rate.setdefault(rate, {})
            if probe is None and not noise and not is_random(force):
                parts[sp.S.One] = parts.get(sp.S.One, 0) + force
                continue
            for cluster in problem.clusters:
                weight = cluster.weight * (cluster.variance if noise else 1)
                value = mean(force, cluster, f"the rate of {variable.name}", probe)
                parts[weight] = parts.get(weight, 0) + value
        formula = sp.Add(
            *(
                rate * sp.Add(*(weight * value for weight, value in parts.items()))
                for rate, parts in by_rate.items()
            )
        )
        return Quantity(variable.name, formula, variable.shape, variable.symmetric)

    rates = tuple(map(rate_of, problem.variables))
    observables = []
    for name, formula in problem.observables.items():
        if not is_random(formula):
            observables.append(Quantity(name, formula))
            continue
        values = [mean(formula, cluster, f"observables.{name}") for cluster in problem.clusters]
        overall = sp.Add(*(c.weight * v for c, v in zip(problem.clusters, values, strict=True)))
        observables.append(Quantity(name, overall))
        observables += map(Quantity, problem.by_cluster(name), values)
    formulas = sp.Tuple(*(quantity.formula for quantity in (*rates, *observables)))
    return Equations(
        problem,
        problem.variables,
        rates,
        tuple(observables),
        tuple(d for d in averager.abbreviations.definitions if formulas.has(d.symbol)),
        tuple(a for a in averager.averages.values() if formulas.has(sp.Function(a.name))),
        widths,
        averager.kinked,
    )
