"""The numbers behind bias mitigation: the best shares of the groups, in theory and under SGD."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize_scalar

from symdyn.control.functions import ControlFunctions
from symdyn.control.optimize import optimize_protocol, prepare_functions
from symdyn.control.request import ControlRequest, read_request
from symdyn.control.search import SearchPlan
from symdyn.control.trace import trace_protocol
from symdyn.core.dataset import record_provenance
from symdyn.model.staircase import Staircase
from symdyn.papers.mixture_data import VANISHING_RATE, make_mixture
from symdyn.papers.recipe import Setting
from symdyn.pipeline import Pipeline, bind_dynamics, solve_model
from symdyn.simulator.simulate import sample_runs

TRAININGS = ("plain", "constant", "optimal")
_LOSSES = ("loss_plus", "loss_minus")
_MARKERS = 10


def _list_requests(share: float, until: float) -> dict[str, ControlRequest]:
    """The budget is the data of the plain run, whose constant ``share`` is then the mean."""
    bounds, worst = {"rho": (0, 1)}, "max(loss_plus, loss_minus)"
    return {
        "worst": read_request(until, bounds, worst),
        "budget": read_request(until, bounds, worst, mean={"rho": share}),
        "gap": read_request(until, bounds, running="(loss_plus - loss_minus)**2"),
    }


def compute_floor(parameters: Mapping[str, Any]) -> float:
    """The least worst loss of any weight vector.

    Both losses are convex, so this is the largest, over the shares, of the least overall loss.
    Training ends at that least loss if its rate vanishes.
    """

    def negate_least_loss(share: float) -> float:
        instance = make_mixture({**parameters, "rho": share, "eta": VANISHING_RATE})
        return -solve_model(Pipeline(instance), [VANISHING_RATE**-2])["loss"].item()

    return -float(minimize_scalar(negate_least_loss, bounds=(0, 1)).fun)


def _measure_objectives(functions: ControlFunctions, shares: Staircase) -> dict[str, float]:
    """Every run is judged by both objectives, whichever it was chosen for."""
    dynamics = functions.dynamics
    trace = trace_protocol(functions, shares.edges, shares.values[:, None])
    columns = [dynamics.observable_names.index(name) for name in _LOSSES]

    def square_gap(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
        return np.diff(dynamics.code.observables(t, y, p)[columns]) ** 2

    (last,) = trace.evaluate(dynamics.code.observables, slice(-1, None))
    return {"worst_loss": last[columns].max(), "squared_gap": trace.integrate(square_gap)}


def _run_training(
    parameters: Mapping[str, Any], shares: Staircase, times: np.ndarray, **options: Any
) -> xr.Dataset:
    """Theory along ``t``, and along ``t_sgd`` the mean and the spread of runs of SGD."""
    instance = make_mixture({**parameters, "rho": shares._asdict()})
    moments = np.linspace(0, times[-1], _MARKERS + 1)[1:]
    theory, sgd = solve_model(Pipeline(instance), times), sample_runs(instance, moments, **options)
    data = xr.Dataset(coords={"t": times, "t_sgd": moments})
    curves = {name: (theory[name].values, sgd.values[name]) for name in _LOSSES}
    plus, minus = curves.values()
    curves["gap"] = plus[0] - minus[0], plus[1] - minus[1]
    for name, (predicted, measured) in curves.items():
        data[name] = "t", predicted
        data[f"{name}_sgd"] = "t_sgd", measured.mean(axis=0)
        data[f"{name}_sgd_std"] = "t_sgd", measured.std(axis=0, ddof=1)
    return data


def compute_mitigation(
    parameters: Mapping[str, Any], until: float, mesh: str, dim: int, setting: Setting
) -> xr.Dataset:
    """For each ``objective``, each ``training``: its share on each ``piece``, and its losses."""
    dim, runs, pieces, starts = (4 * dim, 64, 128, 6) if setting.paper_size else (dim, 16, 64, 2)
    dynamics = bind_dynamics(make_mixture(parameters))
    requests, rows = _list_requests(parameters["rho"], until), []
    for request in requests.values():
        optimum = optimize_protocol(
            dynamics, request, SearchPlan(pieces, mesh, starts, setting.seed)
        )
        assert optimum.constants
        functions, edges, row = prepare_functions(dynamics, request), optimum.edges, []
        times = np.union1d(np.linspace(0, until, 401), edges)
        for values in (parameters["rho"], optimum.constants["rho"], optimum.controls["rho"]):
            shares = Staircase(edges, np.full(pieces, values))
            run = _run_training(parameters, shares, times, dim=dim, runs=runs, seed=setting.seed)
            run["rho"] = "piece", shares.values
            row.append(run.assign(_measure_objectives(functions, shares)))
        rows.append(xr.concat(row, "training"))
        if setting.progress:
            setting.progress(len(rows) / len(requests))
    data = xr.concat(rows, "objective").assign(floor=compute_floor(parameters))
    data = data.assign_coords(objective=list(requests), training=list(TRAININGS), edge=edges)
    return record_provenance(
        data, "figure", parameters=dynamics.instance.parameters, dim=dim, runs=runs
    )
