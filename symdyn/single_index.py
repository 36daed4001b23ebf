"""What Hermite expansions tell about a two-layer network on a single-index target."""

from typing import Any

import sympy as sp

from symdyn.api import Model
from symdyn.core.workers import Progress
from symdyn.networks import continuity, degrees, diagnosis
from symdyn.networks.continuity import Continuity
from symdyn.networks.diagnosis import Diagnosis
from symdyn.networks.particles import COUNT, make_settings, particles
from symdyn.networks.structure import recognise_network
from symdyn.result import Result, as_result

__all__ = ["by_degree", "continuity_equation", "diagnose", "kernel_form", "particles", "with_law"]


def diagnose(model: Model, /, **parameters: Any) -> Diagnosis:
    """Which degrees of the target can be learnt, and what stands in the way. Nothing is solved."""
    return diagnosis.diagnose_network(model._with(parameters).instance)


def by_degree(
    model: Model,
    /,
    times: Any,
    *,
    degree: int | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> Result:
    """Solve, and add each degree's ``part`` of the risk and its ``half_drop_time``."""
    pipeline = model._with(parameters)
    recognise_network(pipeline.instance)  # any other model is refused before it is derived
    return as_result(degrees.solve_by_degree(pipeline.dynamics, times, degree, progress))


def with_law(model: Model, law: Any, count: int = COUNT) -> Model:
    """A mean-field model whose readout starts as ``count`` weighted `particles` of a law."""
    return model.set(make_settings(recognise_network(model._instance), particles(law, count)))


def kernel_form(model: Model, /) -> dict[str, sp.Expr]:
    """Rates and observables by name, in the kernels V and U and their slopes dV and dU."""
    network = recognise_network(model._instance)
    derive = (
        continuity.derive_mean_field_kernels
        if network.problem.mean_field
        else continuity.derive_exact_kernels
    )
    system = derive(network)
    return {each.name: each.formula for each in (*system.rates, *system.observables)}


def continuity_equation(model: Model, /) -> Continuity:
    """The partial differential equation for the law of a unit, in the mean-field limit."""
    return continuity.derive_continuity(recognise_network(model._instance))
