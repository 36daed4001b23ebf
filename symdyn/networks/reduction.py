"""A network's functions as data, so that one compiled module serves many of them."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, UnsupportedError
from symdyn.gaussian.hermite.series import MAX_TERMS, Series
from symdyn.model.axes import find_atoms_named, name_of
from symdyn.model.declaration import (
    LearningProblem,
    compute_fingerprint,
    lay_out_parameters,
)
from symdyn.model.feasibility import TOLERANCE
from symdyn.model.formula import Use
from symdyn.model.instance import Instance
from symdyn.model.values import Numbers
from symdyn.networks.hermite_form import derive_hermite_system, write_out_degrees
from symdyn.networks.kernel_form import (
    KernelAverager,
    leave_functions_open,
    name_series_length,
    name_target_square,
    tabulate_kernels,
    tidy_equations,
)
from symdyn.networks.mean_field import (
    CARRIED,
    CarriedFlow,
    augment_with_residuals,
    list_mean_field_caveats,
)
from symdyn.networks.readout import with_readout_jacobian
from symdyn.networks.structure import Network, recognise_network
from symdyn.networks.units import Units, expand_functions
from symdyn.solve.formulation import Formulation
from symdyn.solve.ode import Ode
from symdyn.theory.derivation import average_step
from symdyn.theory.equations import Equations, Signature

_LONGEST_UNIFORM = 2000  # terms of a series that must hold up to correlation 1
_DEFAULT_TERMS = 64  # that a generated module lists as its defaults


@dataclass(frozen=True, eq=False)
class NetworkFormulation(Formulation):
    """``numbers`` holds the Hermite coefficients, whose functions the fingerprint leaves out."""

    network: Network
    sigma: Series
    phi: Series
    series: bool
    """Whether the activation enters only through its coefficients."""

    def derive_equations(self) -> Equations:
        return replace(_derive_network(self.network, self.series), signature=self.signature)

    def list_defaults(self) -> Numbers:
        """Rounded, so that a generated module's text does not depend on the machine's last bits."""
        defaults, terms = super().list_defaults(), self.network.name("terms")
        listed = int(self.numbers[terms])
        if self.network.problem.mean_field:
            listed = min(listed, _DEFAULT_TERMS)
        for name, value in self.numbers.items():
            if name not in self.instance.numbers:
                is_array = np.ndim(value)
                defaults[name] = (
                    value[:listed].round(12) + 0.0 if is_array else float(f"{value:.12g}")
                )
        return defaults | {terms: float(listed)}

    def improve_ode(self, ode: Ode, horizon: float, from_own_start: bool) -> Ode:
        if not self.network.problem.mean_field:
            return with_readout_jacobian(self, self.network, ode, horizon)
        if not from_own_start:
            return ode
        return augment_with_residuals(CarriedFlow(self, self.network), ode, self.phi.square)

    def list_caveats(self, values: Mapping[str, np.ndarray]) -> Iterable[str]:
        if not self.network.problem.mean_field:
            return ()
        return list_mean_field_caveats(Units(self.instance), values)

    def list_notes(self, method: Literal["analysis", "check"]) -> Iterable[str]:
        problem = self.network.problem
        if method == "check" and problem.mean_field:
            yield "A mean-field theory is exact only at infinite width; SGD ran at this one."
        if method == "analysis" and problem.small:
            yield (
                f"The plateaus of the loss at small {problem.small} are not fixed points, since "
                "the weights keep moving; `symdyn degrees` gives the times at which they end."
            )

    @property
    def is_stiff(self) -> bool:
        return True  # the readout is usually much faster than the overlaps

    @property
    def rates_cancel(self) -> bool:
        return self.network.problem.mean_field

    @property
    def absorbed_parameters(self) -> Collection[str]:
        functions = sp.Tuple(self.network.activation, self.network.target)
        return {name_of(atom) for atom in find_atoms_named(functions, self.instance.numbers)}


def reduce_network(instance: Instance) -> NetworkFormulation | None:
    """None for a model that is left to the general rules. One that asks for mean field never is."""
    if isinstance(instance.declaration, LearningProblem) and instance.declaration.mean_field:
        try:
            return _formulate_mean_field(recognise_network(instance), instance)
        except UnsupportedError as error:
            raise UnsupportedError(f"reduction.mean_field: {error}") from None
    with suppress(UnsupportedError):
        return _formulate_exact(recognise_network(instance), instance)
    return None


def find_mean_field(formulation: Formulation) -> NetworkFormulation | None:
    """``formulation``, if it is that of a network in mean field."""
    if isinstance(formulation, NetworkFormulation) and formulation.network.problem.mean_field:
        return formulation
    return None


@lru_cache(maxsize=16)
def _derive_network(network: Network, series: bool) -> Equations:
    if network.problem.mean_field:
        return derive_hermite_system(network)
    return tabulate_kernels(network, tidy_equations(average_step(KernelAverager(network))), series)


def _count_uniform_terms(left: Series, right: Series) -> int | None:
    """The number of terms that give a kernel and its slope on all of [-1, 1], if they are few."""
    terms = np.abs(left.first(MAX_TERMS) * right.first(MAX_TERMS)) * np.arange(1, MAX_TERMS + 1)
    remainders = np.cumsum(terms[::-1])[::-1]
    length = max(int(np.sum(remainders > 1e-14 * remainders[0])), 2)
    return length if length <= _LONGEST_UNIFORM else None


def _formulate_exact(network: Network, instance: Instance) -> NetworkFormulation:
    sigma, phi = expand_functions(network, instance)
    mixed, own = _count_uniform_terms(sigma, phi), _count_uniform_terms(sigma, sigma)
    if mixed is None:
        raise UnsupportedError("the kernel of activation and target has no short series")
    length = max(mixed, own or 0)
    arrays = dict(zip(network.coefficients, (sigma.first(length), phi.first(length)), strict=True))
    numbers = {name_series_length(network, "V"): mixed, name_target_square(network): phi.square}
    numbers |= {name_series_length(network, "U"): own} if own else {}
    data = _name_data(network, arrays, numbers)
    signature = _write_signature(network, data, "series" if own else str(network.activation))
    return NetworkFormulation(
        instance, signature, instance.numbers | data, network, sigma, phi, own is not None
    )


def _formulate_mean_field(network: Network, instance: Instance) -> NetworkFormulation:
    problem = network.problem
    if problem.particle_weight is not None:
        shape = instance.shape(network.layer)
        masses = instance.grid(problem.particle_weight, shape, "reduction.mass")
        if masses.min() < 0 or abs(masses.sum() - 1) > 1000 * TOLERANCE:
            raise ModelError(
                f"reduction.mass: the masses must sum to 1 and none be negative, but the sum is "
                f"{masses.sum():.10g} and the least is {masses.min():g}"
            )
    sigma, phi = expand_functions(network, instance)
    length = max(len(sigma.coefficients), CARRIED)
    own, target = sigma.first(length), phi.first(length)
    sizes = np.arange(length) * np.abs(own) * (np.abs(target) + np.abs(own))
    arrays = dict(zip(network.coefficients, (own, target), strict=True))
    arrays[network.array("envelope")] = np.maximum.accumulate(sizes[::-1])[::-1]
    arrays[network.array("tail")] = phi.past(length)
    numbers = {name_target_square(network): phi.square, sp.Symbol(network.name("L")): CARRIED}
    data = _name_data(network, arrays, numbers)
    signature = _write_signature(network, data, "series")
    return NetworkFormulation(
        instance, signature, instance.numbers | data, network, sigma, phi, True
    )


def _name_data(
    network: Network, arrays: dict[sp.IndexedBase, np.ndarray], numbers: dict[sp.Symbol, float]
) -> Numbers:
    """The series and their further numbers by name, with ``terms`` for the series' length."""
    scalars = {str(name): float(value) for name, value in numbers.items()}
    scalars[network.name("terms")] = float(len(next(iter(arrays.values()))))
    return scalars | {str(name): array for name, array in arrays.items()}


def _write_signature(network: Network, data: Numbers, activation: str) -> Signature:
    """``activation`` is what the equations hold of it: its formula, or nothing but a series."""
    problem, size = network.problem, sp.Symbol(network.name("terms"))
    base, tables = Signature.of(problem), problem.tables
    if problem.mean_field:
        base, dropped = network.mean_field_signature, network.gram.start.atoms(sp.Indexed)
        tables = {name: t for name, t in tables.items() if name not in map(name_of, dropped)}
    uses = [Use("a series", name, (size,) * np.ndim(value)) for name, value in data.items()]
    layout = lay_out_parameters([*problem.parameters, *data], [*problem.uses, *uses], tables)
    general = leave_functions_open(network)
    form = (general.loss, *general.observables.values(), general.step, *network.function_names)
    form += tuple((variable.shape, variable.start) for variable in base.variables)
    source = {key: value for key, value in problem.source.items() if key != "functions"}
    fingerprint = compute_fingerprint([source, activation, *map(str, form), layout.ranks])
    return replace(base, fingerprint=fingerprint, parameters=layout)


def write_hermite_form(reduction: NetworkFormulation, degree: int) -> tuple[Equations, Numbers]:
    """A mean-field model written out up to ``degree``, and numbers for all its symbols.

    ``tail`` is the sum of the target's squared coefficients past that degree.
    """
    network = reduction.network
    numbers = {network.name("tail"): float(reduction.phi.past(degree + 1)[degree])}
    numbers[name_target_square(network).name] = reduction.phi.square
    for array, series in zip(network.coefficients, (reduction.sigma, reduction.phi), strict=True):
        values = series.first(degree + 1).tolist()
        numbers |= {network.name(f"{array}_{k}"): value for k, value in enumerate(values)}
    return write_out_degrees(network, degree), reduction.instance.numbers | numbers
