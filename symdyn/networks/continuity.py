"""The mean-field system in kernel form, and the continuity equation for the law of a unit."""

from dataclasses import dataclass, replace

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import I, find_free_indices, move_to_indices
from symdyn.model.declaration import TIME
from symdyn.networks.kernel_form import (
    KernelAverager,
    cancel_widths,
    close_mean_field,
    tidy_equations,
    weight_units,
)
from symdyn.networks.structure import Network
from symdyn.theory.derivation import average_step
from symdyn.theory.equations import Equations, Quantity


@dataclass(frozen=True)
class Continuity:
    """``density`` is the law of ``coordinates``, and is carried along by ``velocities``."""

    density: sp.Expr
    coordinates: tuple[sp.Symbol, ...]
    velocities: tuple[sp.Expr, ...]

    @property
    def equation(self) -> sp.Eq:
        pairs = zip(self.coordinates, self.velocities, strict=True)
        fluxes = (sp.Derivative(self.density * velocity, x) for x, velocity in pairs)
        return sp.Eq(sp.Add(sp.Derivative(self.density, TIME), *fluxes), 0, evaluate=False)

    def _repr_latex_(self) -> str:
        return str(self.equation._repr_latex_())


def derive_exact_kernels(network: Network) -> Equations:
    """The exact system, with calls of the kernels V and U and of their slopes dV and dU."""
    return tidy_equations(average_step(KernelAverager(network)))


def derive_mean_field_kernels(network: Network, weights: bool = True) -> Equations:
    """The same after the mean-field closure, which removes the overlaps between units."""
    exact = average_step(KernelAverager(network))

    def closed(quantity: Quantity) -> Quantity:
        formula = close_mean_field(network, quantity.formula)
        formula = weight_units(network, formula) if weights else formula
        factored = {s: sp.Sum(sp.factor(s.function), *s.limits) for s in formula.atoms(sp.Sum)}
        return replace(quantity, formula=cancel_widths(formula.xreplace(factored)))

    return Equations(
        network.mean_field_signature,
        tuple(closed(rate) for rate in exact.rates if not rate.symmetric),
        tuple(map(closed, exact.observables)),
    )


def derive_continuity(network: Network) -> Continuity:
    """Each sum over the units becomes an integral against their law."""
    system = derive_mean_field_kernels(network, weights=False)
    own = [variable for variable in system.variables if variable.shape]
    coordinates = tuple(sp.Symbol(variable.name) for variable in own)
    others = [sp.Symbol(network.name(f"{variable.name}_prime")) for variable in own]
    density = sp.Function(network.name("rho"))

    def integral(total: sp.Sum) -> sp.Expr:
        points = {
            move_to_indices(v.symbol, total.variables[0]): x
            for v, x in zip(own, others, strict=True)
        }
        ranges = [
            (x, -1, 1) if v.pair else (x, -sp.oo, sp.oo) for v, x in zip(own, others, strict=True)
        ]
        body = total.function.xreplace(points) * density(TIME, *others)
        return network.width * sp.Integral(body, *ranges)

    here = {move_to_indices(v.symbol, I): x for v, x in zip(own, coordinates, strict=True)}
    velocities = tuple(
        rate.formula.replace(lambda node: isinstance(node, sp.Sum), integral).xreplace(here)
        for rate in system.rates
        if rate.shape
    )
    if len(own) < len(system.variables) or any(map(find_free_indices, velocities)):
        raise UnsupportedError(
            "the law of one unit has a closed equation only if all trained quantities belong to "
            "units, and no parameter tells the units apart"
        )
    return Continuity(density(TIME, *coordinates), coordinates, velocities)
