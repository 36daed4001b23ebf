"""A solution's derivatives, tested against differences between solutions at nearby parameters."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from symdyn.core.caveats import collect_caveats, warn
from symdyn.core.errors import ArgumentError, ModelError, UnsupportedError
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.gradient import (
    Curves,
    VariedParameter,
    compute_gradients,
    read_varied_parameter,
)
from symdyn.solve.refinement import predict_dynamics

_CHANGE = 1e-4  # of the solution, between neighbours
_AGREEMENT = 1e-3
_STENCILS = (
    {-1: -0.5, 1: 0.5},
    {0: -1.5, 1: 2.0, 2: -0.5},  # where a parameter is at the edge of what is possible
    {0: 1.5, -1: -2.0, -2: 0.5},
)


def read_varied_parameters(
    dynamics: Dynamics, labels: str | Sequence[str]
) -> list[VariedParameter]:
    listed = [labels] if isinstance(labels, str) else labels
    if not isinstance(listed, Sequence) or not all(isinstance(x, str) for x in listed):
        raise ArgumentError("gradient takes the name of a parameter, or a list of names")
    return [read_varied_parameter(dynamics, label) for label in dict.fromkeys(listed)]


def differentiate_solution(
    dynamics: Dynamics,
    times: np.ndarray,
    values: Mapping[str, np.ndarray],
    parameters: Sequence[VariedParameter],
) -> Curves:
    """``dQ/deta`` and so on, for a solution that has these ``values``."""
    derivatives: Curves = {}
    with np.errstate(all="ignore"):
        gradients = compute_gradients(dynamics, times, parameters)
        for parameter, curves in zip(parameters, gradients, strict=True):
            _confirm_gradient(dynamics, times, values, parameter, curves)
            derivatives |= {f"d{name}/d{parameter.label}": x for name, x in curves.items()}
    for name, curve in derivatives.items():
        if (is_missing := ~np.isfinite(curve).reshape(len(times), -1).all(axis=1)).any():
            warn(f"{name} does not exist at t = {times[is_missing][0]:.6g}, as for a root at 0")
    return derivatives


def _confirm_gradient(
    dynamics: Dynamics,
    times: np.ndarray,
    values: Mapping[str, np.ndarray],
    parameter: VariedParameter,
    curves: Curves,
) -> None:
    """An array is tested along one direction in which all its entries change."""
    weights = 1 + np.cos(np.arange(len(parameter.list_directions())) ** 2) / 2
    slopes = {name: x.reshape(*values[name].shape, -1) @ weights for name, x in curves.items()}
    sizes = {name: np.abs(values[name]).max() + 1e-300 for name in slopes}
    largest = max(sizes.values())
    pace = max(
        np.abs(np.nan_to_num(x, posinf=0, neginf=0)).max() / max(sizes[name], 1e-6 * largest)
        for name, x in slopes.items()
    )
    step = _CHANGE / max(pace, 1 / (np.abs(parameter.value).max() or 1))
    direction = np.tensordot(weights, parameter.list_directions(), 1)
    if (differences := _take_differences(dynamics, times, parameter, step * direction)) is None:
        warn(f"the derivatives by {parameter.label} could not be tested at other values of it")
        return
    for name, slope in slopes.items():
        allowed = _AGREEMENT * np.nanmax(np.abs(slope), initial=0) * step
        allowed += 1e-7 * sizes[name] + 1e-11 * largest
        is_off = (np.abs(differences[name] - slope * step) > allowed).reshape(len(times), -1)
        if not is_off.any():
            continue
        label, time = f"d{name}/d{parameter.label}", times[is_off.any(axis=1)].min()
        if dynamics.code.has_surfaces:
            raise UnsupportedError(
                f"gradient: by t = {time:.6g} the state has met a jump of its rates, across which "
                f"{label} is not followed; end sooner, or smooth the jump"
            )
        warn(
            f"{label} differs at t = {time:.6g} from the change between solutions at nearby "
            f"values of {parameter.label}; there may be a kink, a switch or a singular start"
        )
        return


def _take_differences(
    dynamics: Dynamics, times: np.ndarray, parameter: VariedParameter, change: np.ndarray
) -> Curves | None:
    """How much the solution moves for this ``change`` of the parameter, to second order."""
    for stencil in _STENCILS:
        with suppress(ModelError), collect_caveats():
            others = [
                dynamics.with_parameters({parameter.name: parameter.value + k * change})
                for k in stencil
            ]
            solved = [predict_dynamics(x, times, "auto", False, None, None).values for x in others]
            pairs = list(zip(stencil.values(), solved, strict=True))
            return {name: np.sum([w * x[name] for w, x in pairs], axis=0) for name in solved[0]}
    return None
