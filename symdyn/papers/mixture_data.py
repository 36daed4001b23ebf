"""The numbers behind the theory figures of "Bias in Motion": settings, theory and real SGD."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from symdyn.analysis.diagram import compute_phase_diagram
from symdyn.closed_form.solution import derive_closed_form
from symdyn.core.dataset import record_provenance
from symdyn.model.instance import Instance
from symdyn.model.reader import read_model
from symdyn.papers.recipe import Setting
from symdyn.pipeline import Pipeline, analyze_model, bind_dynamics, solve_model
from symdyn.simulator.simulate import sample_runs
from symdyn.theory.constants import configure
from symdyn.theory.optimum import find_aligned_optimum

MARKERS = 22
SIDE = 300


def _make_setting(
    rho: float, plus: float, minus: float, overlap: float, eta: float
) -> dict[str, float]:
    names = "rho", "delta_plus", "delta_minus", "teacher_overlap", "eta"
    return dict(zip(names, (rho, plus, minus, overlap, eta), strict=True))


# The paper gives no values for Figure 1a, and no rho or delta_minus for Figure 3a.
GENERAL = _make_setting(0.8, 0.5, 1.0, 0.6, 0.2) | {
    "v": 4.0,
    "alpha_plus": 0.6,
    "alpha_minus": -0.3,
}
SPURIOUS = _make_setting(0.5, 0.1, 0.1, 1.0, 0.5) | {
    "v": 16.0,
    "alpha_plus": 0.8,
    "alpha_minus": -0.8,
}
CROSSING = _make_setting(0.8, 1.0, 4.0, 0.9, 0.1)
DOUBLE = _make_setting(0.75, 0.1, 0.5, 0.9, 0.03) | {
    "v": 100.0,
    "alpha_plus": 0.343,
    "alpha_minus": 0.12,
}
MAGNITUDE = _make_setting(0.8, 0.1, 1.0, 0.9, 0.1)
VANISHING_RATE = 1e-9


def make_mixture(parameters: Mapping[str, Any]) -> Instance:
    return configure(read_model("teacher_mixture"), parameters)


def _with_cosines(values: Mapping[str, np.ndarray], instance: Instance) -> dict[str, np.ndarray]:
    length, shift = np.sqrt(values["Q"]), np.sqrt(instance.numbers["v"])
    cosines = {"cosine_teacher": values["R_plus"] / length}
    return {
        **values,
        **cosines,
        **({"cosine_shift": values["M"] / length / shift} if shift else {}),
    }


def compute_curves(
    parameters: Mapping[str, Any], span: tuple[float, float], dim: int, setting: Setting
) -> xr.Dataset:
    """Theory along ``t``, and along ``t_sgd`` the mean and the spread of runs of SGD."""
    instance = make_mixture(parameters)
    dim, runs = (4 * dim, 64) if setting.paper_size else (dim, 16)
    theory = solve_model(Pipeline(instance), np.geomspace(*span, 400))
    values = _with_cosines({str(name): x.values for name, x in theory.items()}, instance)
    data = xr.Dataset({name: ("t", x) for name, x in values.items()}, theory.coords)

    moments = np.unique(np.ceil(np.geomspace(*span, MARKERS) * dim)) / dim
    sgd = sample_runs(
        instance, moments, dim=dim, runs=runs, seed=setting.seed, progress=setting.progress
    )
    data.coords["t_sgd"] = moments
    for name, each in _with_cosines(sgd.values, instance).items():
        data[f"{name}_sgd"] = "t_sgd", each.mean(axis=0)
        data[f"{name}_sgd_std"] = "t_sgd", each.std(axis=0, ddof=1)

    found = analyze_model(Pipeline(instance))
    data["crossings"] = "crossing", found.crossings["loss_plus-loss_minus"]
    data["favoured"] = "phase", [phase.favoured or "" for phase in found.phases["loss"]]
    data = data.assign({f"tau_{name}": tau for name, tau in found.timescales.items()})
    return record_provenance(data, "figure", parameters=instance.parameters, dim=dim, runs=runs)


def compute_magnitudes(setting: Setting) -> xr.Dataset:
    """Figure 7: the curves, each group's best length, and the part of Q that the overlaps drive."""
    data, instance = compute_curves(MAGNITUDE, (0.3, 1000), 1000, setting), make_mixture(MAGNITUDE)
    equations = Pipeline(instance).equations
    for group in ("plus", "minus"):
        best = find_aligned_optimum(equations, f"loss_{group}", f"u_{group}")
        data[f"Q_best_{group}"] = float(instance.value(best["Q"]))
    solution = derive_closed_form(equations)
    (Q,) = (state for state in solution.rates if state.name == "Q")
    own = data["tau_Q"].item()
    final = float(solution.evaluate(solution.limits[Q], instance.numbers))
    data["Q_transient"] = data["Q"] + final * np.expm1(-data["t"] / own)
    return data


def _compute_map(rate: float, setting: Setting) -> xr.Dataset:
    side = SIDE * (3 if setting.paper_size else 1)
    axes = {
        "rho": (np.arange(side) + 0.5) / side,
        "delta_minus": np.geomspace(0.1, 100, side),
    }
    return compute_phase_diagram(
        bind_dynamics(make_mixture(CROSSING | {"eta": rate})), axes, progress=setting.progress
    )


def compute_phases(setting: Setting) -> xr.Dataset:
    return _compute_map(CROSSING["eta"], setting)


def compute_preferences(setting: Setting) -> xr.Dataset:
    """Figure 8: where training ends, at a vanishing and at a finite rate."""
    rates = [VANISHING_RATE, CROSSING["eta"]]
    kept = ["fate", *(f"final_{x}_{group}" for x in ("R", "loss") for group in ("plus", "minus"))]
    return xr.concat([_compute_map(rate, setting)[kept] for rate in rates], "eta").assign_coords(
        eta=rates
    )
