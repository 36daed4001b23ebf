"""Points that are solved together are what each is alone, with the same guards."""

import warnings

import numpy as np
import pytest
import xarray as xr

import symdyn
from symdyn.sweep import blocks
from symdyn.sweep.point import Job

pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
TIMES = [0, 0.5, 30, 3]


def plain(equations, initial, **parameters):
    return symdyn.Model(equations=equations, initial=initial, parameters=parameters)


CASES = {
    "impossible and diverging points": (
        lambda: symdyn.load("phase_retrieval"),
        {"eta": [0.01, 0.05, 0.9], "R0": [0, 0.1, 0.9]},
        {"ok", "diverged", "infeasible"},
    ),
    "a closed form": (
        lambda: symdyn.load("teacher_mixture"),
        {"eta": [0, 0.3, 3, 90], "rho": [-0.1, 0, 0.4], "m_star_plus": [0, 0.1]},
        {"ok", "diverged", "infeasible"},
    ),
    "layers": (lambda: symdyn.load("committee"), {"eta": [0.1, 1.5]}, {"ok"}),
    "a schedule": (lambda: symdyn.load("forgetting", switch=2), {"eta": [0.1, 1]}, {"ok"}),
    "a break that moves": (lambda: symdyn.load("forgetting"), {"switch": [1, 2]}, {"ok"}),
    "stiff points": (
        lambda: plain({"x": "k*(cos(t) - x^3)"}, {"x": 2}, k=1),
        {"k": [1, 1e7]},
        {"ok"},
    ),
    "a formula that cancels": (
        lambda: plain({"x": "((1 + c*x^2)^3 - 1)/c - 4*x^3"}, {"x": 1}, c=1),
        {"c": [-1e-13, -0.1]},
        {"ok"},
    ),
    "an instability below rounding": (
        lambda: plain({"x": "(t - T)*(x - 1) - (x - 1)^3"}, {"x": 1.5}, T=1),
        {"T": [1, 12]},
        {"ok"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_block_gives_what_its_points_give_alone(case, monkeypatch):
    load, grid, statuses = CASES[case]
    together = load().sweep(grid, TIMES)
    monkeypatch.setattr("symdyn.sweep.sweep.plan_blocks", lambda *_: None)
    alone = load().sweep(grid, TIMES)
    assert set(together.status.values.flat) == statuses
    xr.testing.assert_equal(together[["status", "message"]], alone[["status", "message"]])
    xr.testing.assert_allclose(together, alone, rtol=1e-9, atol=1e-13)


def test_plain_points_never_come_to_the_careful_integrator(monkeypatch):
    monkeypatch.delattr(Job, "outcome")
    rates = np.linspace(0.5, 2, 40)
    data = plain({"x": "-k*x^3"}, {"x": 1}, k=1).sweep({"k": rates}, TIMES)
    np.testing.assert_allclose(data.x, (1 + 2 * np.outer(rates, TIMES)) ** -0.5, rtol=1e-11)


def test_an_interrupted_sweep_keeps_its_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "_MOST_POINTS", 8)
    model, grid = plain({"x": "-k*x^3"}, {"x": 1}, k=1), {"k": np.linspace(0.5, 2, 40)}

    def stop(done):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.sweep(grid, TIMES, out=tmp_path / "grid.nc", jobs=1, progress=stop)
    with warnings.catch_warnings(action="error"):
        resumed = model.sweep(grid, TIMES, out=tmp_path / "grid.nc")
    assert resumed.attrs["resumed"] == 8
    xr.testing.assert_equal(resumed, model.sweep(grid, TIMES, jobs=2))
    assert [path.name for path in tmp_path.iterdir()] == ["grid.nc"]
