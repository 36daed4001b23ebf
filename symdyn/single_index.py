"""What Hermite expansions tell about a two-layer network on a single-index target."""

from typing import Any

import sympy as sp

from symdyn.api import Model
from symdyn.core.progress import Progress, shows_work
from symdyn.networks import continuity, degrees, diagnosis
from symdyn.networks.continuity import Continuity
from symdyn.networks.diagnosis import Diagnosis
from symdyn.networks.particles import COUNT, make_settings, particles
from symdyn.networks.structure import recognise_network
from symdyn.result import Result, as_result

__all__ = ["by_degree", "continuity_equation", "diagnose", "kernel_form", "particles", "with_law"]


def diagnose(model: Model, /, **parameters: Any) -> Diagnosis:
    """Say which degrees of the target can be learnt, and what stands in the way.

    Nothing is solved.

    Parameters
    ----------
    model : Model
        A two-layer network on a single-index target.
    **parameters
        Other values for the model's parameters or functions.

    Returns
    -------
    Diagnosis
        Print it to read it.

    Examples
    --------
    >>> model = symdyn.load("single_index", sigma="erf(z)", phi=[0, 1, 1])
    >>> symdyn.single_index.diagnose(model).statuses[:3]
    ['absent', 'learnable', 'unreachable']
    """
    return diagnosis.diagnose_network(model._with(parameters).instance)


@shows_work("solving")
def by_degree(
    model: Model,
    /,
    times: Any,
    *,
    degree: int | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> Result:
    """Solve, and split the risk by Hermite degree.

    Parameters
    ----------
    model : Model
        A two-layer network on a single-index target.
    times : float or sequence of float
        When to report, in units of d steps.
    degree : int, optional
        The last degree to list.
    progress : callable, optional
        Is told the fraction of the work that is done.
    **parameters
        Other values for the model's parameters or functions.

    Returns
    -------
    Result
        The solution, with each degree's ``part`` of the risk and its ``half_drop_time``.

    Examples
    --------
    >>> model = symdyn.load("single_index_mean_field", eps=0.1, a0="linspace(-1, 1, 400)")
    >>> symdyn.single_index.by_degree(model, [0, 1], degree=2).part.shape
    (2, 3)
    """
    pipeline = model._with(parameters)
    recognise_network(pipeline.instance)  # any other model is refused before it is derived
    return as_result(degrees.solve_by_degree(pipeline.dynamics, times, degree, progress))


def with_law(model: Model, law: Any, count: int = COUNT) -> Model:
    """Start a mean-field network's readout from weighted `particles` of a law.

    Parameters
    ----------
    model : Model
        A network in mean field.
    law : str
        ``"uniform(low, high)"``, ``"normal(mean, deviation)"``, or a formula in z that is
        proportional to the density.
    count : int
        The number of particles.

    Returns
    -------
    Model

    Examples
    --------
    >>> wide = symdyn.load("single_index_mean_field")
    >>> symdyn.single_index.with_law(wide, "uniform(-1, 1)", 32).parameters["a0"].shape
    (32,)
    """
    return model.set(make_settings(recognise_network(model._instance), particles(law, count)))


def kernel_form(model: Model, /) -> dict[str, sp.Expr]:
    """Write the equations in the kernels V and U, and their slopes dV and dU.

    Parameters
    ----------
    model : Model
        A two-layer network on a single-index target.

    Returns
    -------
    dict
        The rates and the observables, by name.

    Examples
    --------
    >>> list(symdyn.single_index.kernel_form(symdyn.load("single_index_mean_field")))
    ['s', 'a', 'loss', 'risk']
    """
    network = recognise_network(model._instance)
    derive = (
        continuity.derive_mean_field_kernels
        if network.problem.mean_field
        else continuity.derive_exact_kernels
    )
    system = derive(network)
    return {each.name: each.formula for each in (*system.rates, *system.observables)}


@shows_work("deriving")
def continuity_equation(model: Model, /) -> Continuity:
    """Derive the partial differential equation for the law of a unit, in mean field.

    Parameters
    ----------
    model : Model
        A two-layer network on a single-index target.

    Returns
    -------
    Continuity
        Its ``equation``, with the ``density``, ``coordinates`` and ``velocities`` in it.

    Examples
    --------
    >>> wide = symdyn.load("single_index_mean_field")
    >>> symdyn.single_index.continuity_equation(wide).coordinates
    (s, a)
    """
    return continuity.derive_continuity(recognise_network(model._instance))
