"""A network's functions as data, so that one compiled module serves many of them."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, UnsupportedError, excerpt
from symdyn.gaussian.hermite.panels import has_jump
from symdyn.gaussian.hermite.series import MAX_TERMS, Series, series_of
from symdyn.model.declaration import Declaration, PlainSystem
from symdyn.model.formula import Use
from symdyn.model.instance import TOLERANCE, Instance
from symdyn.networks.hermite_form import state_of, written_out
from symdyn.networks.kernel_form import series_length, target_square, unspecified
from symdyn.networks.structure import Network, network_of
from symdyn.theory.equations import Equations

_LONGEST_UNIFORM = 2000  # terms of a series that must hold up to correlation 1
_DEFAULT_TERMS = 64  # that a generated module lists as its defaults
CARRIED = 4


@dataclass(frozen=True, eq=False)
class Reduction:
    """``instance`` has the coefficients among its parameters, and only the state that is solved.

    Its fingerprint leaves out each function that the equations do not mention.
    """

    network: Network
    instance: Instance
    sigma: Series
    phi: Series
    series: bool
    """Whether the activation enters only through its coefficients."""


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkEquations(Equations):
    """Equations in the form that is compiled. ``network`` gives the forms that are read."""

    network: Network

    @classmethod
    def of(cls, equations: Equations, reduction: Reduction) -> "NetworkEquations":
        parts = {field.name: getattr(equations, field.name) for field in fields(Equations)}
        parts["declaration"] = reduction.instance.declaration
        return cls(**parts, network=reduction.network)


def expansions(network: Network, instance: Instance) -> tuple[Series, Series]:
    """The series of the activation, which must be continuous, and of the target."""
    activation, target = network.functions(instance)
    found = series_of(activation), series_of(target)
    if has_jump(activation):
        raise UnsupportedError(
            f"the activation {excerpt(activation)} jumps, so training does not follow the gradient "
            "of its kernels; use a continuous one, or solve the exact system"
        )
    return found


@lru_cache(maxsize=8)
def reduced(instance: Instance) -> Reduction | None:
    """None for a model that is left to the general rules. One that asks for mean field never is."""
    if getattr(instance.declaration, "mean_field", False):
        try:
            return _mean_field(network_of(instance), instance)
        except UnsupportedError as error:
            raise UnsupportedError(f"reduction.mean_field: {error}") from None
    with suppress(UnsupportedError):
        return _exact(network_of(instance), instance)
    return None


def as_solved(instance: Instance) -> Instance:
    """The instance whose parameters and state the compiled equations read."""
    reduction = reduced(instance)
    return reduction.instance if reduction else instance


def _uniform_length(left: Series, right: Series) -> int | None:
    """The number of terms that give a kernel and its slope on all of [-1, 1], if they are few."""
    terms = np.abs(left.first(MAX_TERMS) * right.first(MAX_TERMS)) * np.arange(1, MAX_TERMS + 1)
    remainders = np.cumsum(terms[::-1])[::-1]
    length = max(int(np.sum(remainders > 1e-14 * remainders[0])), 2)
    return length if length <= _LONGEST_UNIFORM else None


def _exact(network: Network, instance: Instance) -> Reduction:
    sigma, phi = expansions(network, instance)
    mixed, own = _uniform_length(sigma, phi), _uniform_length(sigma, sigma)
    if mixed is None:
        raise UnsupportedError("the kernel of activation and target has no short series")
    length = max(mixed, own or 0)
    arrays = dict(zip(network.coefficients, (sigma.first(length), phi.first(length)), strict=True))
    numbers = {series_length(network, "V"): mixed, target_square(network): phi.square}
    numbers |= {series_length(network, "U"): own} if own else {}
    kept = "series" if own else str(network.activation)
    bound = _with_data(network, instance, network.problem, arrays, numbers, kept)
    return Reduction(network, bound, sigma, phi, own is not None)


def _mean_field(network: Network, instance: Instance) -> Reduction:
    problem = network.problem
    if problem.particle_weight is not None:
        shape = instance.shape(network.layer)
        masses = instance.grid(problem.particle_weight, shape, "reduction.mass")
        if masses.min() < 0 or abs(masses.sum() - 1) > 1000 * TOLERANCE:
            raise ModelError(
                f"reduction.mass: the masses must sum to 1 and none be negative, but the sum is "
                f"{masses.sum():.10g} and the least is {masses.min():g}"
            )
    sigma, phi = expansions(network, instance)
    length = max(len(sigma.coefficients), CARRIED)
    own, target = sigma.first(length), phi.first(length)
    sizes = np.arange(length) * np.abs(own) * (np.abs(target) + np.abs(own))
    arrays = dict(zip(network.coefficients, (own, target), strict=True))
    arrays[network.array("envelope")] = np.maximum.accumulate(sizes[::-1])[::-1]
    arrays[network.array("tail")] = phi.past(length)
    numbers = {target_square(network): phi.square, sp.Symbol(network.name("L")): CARRIED}
    common = {field.name: getattr(problem, field.name) for field in fields(Declaration)}
    dropped = {str(entry.base) for entry in network.gram.start.atoms(sp.Indexed)}
    common["tables"] = {name: t for name, t in problem.tables.items() if name not in dropped}
    common["variables"] = state_of(network)
    common["uses"] = tuple(u for u in problem.uses if u.name in problem.parameters)
    system = PlainSystem(**common, rates={})
    return Reduction(
        network, _with_data(network, instance, system, arrays, numbers, "series"), sigma, phi, True
    )


def _with_data(
    network: Network,
    instance: Instance,
    declaration: Declaration,
    arrays: dict[sp.IndexedBase, np.ndarray],
    numbers: dict[sp.Symbol, float],
    kept: str,
) -> Instance:
    size, length = sp.Symbol(network.name("terms")), len(next(iter(arrays.values())))
    scalars = {str(name): float(value) for name, value in (numbers | {size: length}).items()}
    data: dict[str, Any] = scalars | {str(name): array for name, array in arrays.items()}
    # Rounded, so that a generated module's text does not depend on the machine's last bits.
    listed = min(length, _DEFAULT_TERMS) if isinstance(declaration, PlainSystem) else length
    defaults: dict[str, Any] = {n: sp.Rational(f"{value:.12g}") for n, value in scalars.items()}
    defaults |= {str(name): array[:listed].round(12) + 0.0 for name, array in arrays.items()}
    defaults[size.name] = sp.Integer(listed)
    uses = [Use("a series", name, (size,) * np.ndim(value)) for name, value in data.items()]
    problem = unspecified(network)
    rules = [layer.rule for layer in (*problem.vectors, *problem.scalars)]
    shape = (problem.loss, *problem.observables.values(), *rules, *network.function_names)
    shape += tuple((variable.shape, variable.start) for variable in declaration.variables)
    source = {key: value for key, value in declaration.source.items() if key != "functions"}
    source["reduced"] = [kept, *map(str, shape), declaration.ranks]
    declaration = replace(
        declaration,
        source=source,
        parameters={**declaration.parameters, **defaults},
        uses=(*declaration.uses, *uses),
    )
    return Instance(declaration, instance.numbers | data, instance.settings)


def hermite_form(instance: Instance, degree: int) -> tuple[Equations, dict[str, Any]] | None:
    """A mean-field model written out up to ``degree``, and numbers for all its symbols.

    ``tail`` is the sum of the target's squared coefficients past that degree.
    """
    reduction = reduced(instance)
    if reduction is None or not reduction.network.problem.mean_field:
        return None
    network = reduction.network
    numbers = {network.name("tail"): float(reduction.phi.past(degree + 1)[degree])}
    numbers[target_square(network).name] = reduction.phi.square
    for array, series in zip(network.coefficients, (reduction.sigma, reduction.phi), strict=True):
        values = series.first(degree + 1).tolist()
        numbers |= {network.name(f"{array}_{k}"): value for k, value in enumerate(values)}
    return written_out(network, degree), instance.numbers | numbers
