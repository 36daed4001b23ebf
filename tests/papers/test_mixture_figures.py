"""Phase diagrams, and what the theory figures of "Bias in Motion" must show."""

import json

import numpy as np
import pytest
import xarray as xr

import symdyn
from symdyn.analysis.diagram import compute_phase_diagram
from symdyn.model.reader import read_model
from symdyn.papers import catalogue, mixture_data
from symdyn.papers.recipe import Setting
from symdyn.pipeline import bind_dynamics
from symdyn.theory.constants import configure

DOUBLE = {"rho": 0.75, "delta_minus": 0.5, "v": 100, "eta": 0.03}
DOUBLE |= {"alpha_plus": 0.343, "alpha_minus": 0.12}


def diagram(axes, observable=None, **settings):
    return compute_phase_diagram(
        bind_dynamics(configure(read_model("teacher_mixture"), settings)),
        axes,
        observable=observable,
    )


@pytest.mark.parametrize(
    "axes",
    [
        {"Q0": [0, 0.47, 0.49], "eta": [0, 0.03, 1, 9], "rho": [-0.1, 0.3, 0.75]},
        {"alpha_plus": [-0.5, 0, 0.343], "delta_plus": [0.1, 0.7], "v": [0.01, 100]},
    ],
)
def test_batches_agree_with_single_points(axes, monkeypatch):
    fast = diagram(axes, **DOUBLE)
    monkeypatch.setattr("symdyn.analysis.diagram.plan_grid", lambda *_: None)
    slow = diagram(axes, **DOUBLE)
    assert {"settles", "infeasible"} <= set(fast["fate"].values.flat)
    assert {0, 1, 2} <= set(fast["changes"].values.flat)
    for name in ("fate", "first", "last", "changes"):
        xr.testing.assert_equal(fast[name], slow[name])
    xr.testing.assert_allclose(fast["final_loss_plus"], slow["final_loss_plus"], rtol=1e-9)


def test_arrays_among_the_parameters():
    model = symdyn.Model(
        equations={"x": "speeds[1] * (goal - x)"},
        initial={"x": 0},
        parameters={"goal": 1.0, "pace": 2.0, "speeds": "[1, pace]"},
        observables={"loss_a": "x", "loss_b": "0.5"},
    )
    for axes in ({"goal": [0.2, 0.8]}, {"pace": [-1, 3]}):
        data = compute_phase_diagram(model._pipeline.dynamics, axes)
        assert (data["last"].values.tolist(), data["changes"].values.tolist()) == (
            ["a", "b"],
            [0, 1],
        )


def test_a_close_pair_of_changes_between_samples():
    model = symdyn.load("teacher_mixture", **DOUBLE)
    starts = np.linspace(0.47, 0.49, 9)
    counts = [len(model.analyze(Q0=Q0).crossings["loss_plus-loss_minus"]) for Q0 in starts]
    assert set(counts) == {0, 2}
    assert diagram({"Q0": starts}, **DOUBLE)["changes"].values.tolist() == counts


def test_phases_command(command, tmp_path):
    axes = ["--grid", "rho=0.2,0.8", "--grid", "delta_minus=log:1:100:3"]
    out, plot = tmp_path / "map.nc", tmp_path / "map.png"
    found = command(
        "phase-diagram", "teacher_mixture", *axes, "--json", "--out", out, "--plot", plot
    ).json
    assert (found["first"][1][0], found["last"][1][0]) == ("minus", "plus")
    assert found["fate"][0] == ["settles", "settles", "diverges"]
    assert symdyn.open_result(out)["last"].values.tolist() == found["last"]
    assert plot.stat().st_size > 5000
    for flags in (["--grid", "roh=1,2"], [*axes, "--observable", "Q"], [*axes[:2], "--plot", plot]):
        assert command("phase-diagram", "teacher_mixture", *flags).status == 2
    assert command("phase-diagram", "enzyme", "--grid", "eps=0.1,0.2").status == 2


@pytest.fixture(autouse=True)
def coarser_maps(monkeypatch):
    monkeypatch.setattr(mixture_data, "SIDE", 130)


def figure(name):
    recipe = catalogue.find_figure(name)
    data = recipe.compute(Setting())
    assert all(axes.get_xlabel() for axes in recipe.draw(data).axes)
    return data


def largest_miss(data, **planted):
    """Of SGD from theory, in standard errors."""
    model = symdyn.load("teacher_mixture").set(json.loads(data.attrs["parameters"]) | planted)
    theory = model.solve(data["t_sgd"].values)
    return max(
        np.abs((data[f"{name}_sgd"].values - theory[name].values) / data[f"{name}_sgd_std"]).max()
        for name in ("loss_plus", "loss_minus", "R_plus", "Q")
    ) * np.sqrt(data.attrs["runs"])


@pytest.mark.parametrize(
    ("name", "crossings", "favoured"),
    [
        ("bias-1a", [], ["plus"]),
        ("bias-3a", [8.11], ["minus", "plus"]),
        ("bias-4", [64.50, 213.38], ["plus", "minus", "plus"]),
    ],
)
def test_curves_lie_on_sgd(name, crossings, favoured):
    data = figure(name)
    assert data["crossings"].values == pytest.approx(crossings, abs=0.01)
    assert data["favoured"].values.tolist() == favoured
    # 88 points of Student's t with 15 degrees of freedom exceed 6 with a chance of 0.2%.
    assert (
        largest_miss(data)
        < 6
        < largest_miss(data, eta=1.1 * json.loads(data.attrs["parameters"])["eta"])
    )


def test_figure_2():
    data = figure("bias-2")
    shift, teacher = data["cosine_shift"], data["cosine_teacher"]
    assert (shift.max().item(), shift.idxmax().item()) == pytest.approx((0.949, 0.21), abs=0.005)
    assert data["t"][teacher > shift][0].item() == pytest.approx(3.6, abs=0.15)
    assert (shift[-1].item(), teacher[-1].item()) == pytest.approx((0.174, 0.974), abs=0.001)


def test_figure_7_and_its_files(tmp_path):
    files = catalogue.reproduce("bias-7", tmp_path).files
    assert [file.suffix for file in files if file.stat().st_size > 5000] == [".pdf", ".png", ".nc"]
    data = symdyn.open_result(files[-1])
    best = [data[f"Q_best_{group}"].item() for group in ("plus", "minus")]
    assert best == pytest.approx([2 / (np.pi * 0.1), 2 / np.pi])
    product = np.exp(-data["t"] / data["tau_Q"]) - np.exp(-data["t"] / data["tau_R_plus"])
    np.testing.assert_allclose(data["Q_transient"], 3.253 * product, rtol=1e-3, atol=1e-9)


def test_figure_3b():
    data = figure("bias-3b")
    rho, delta = data["rho"], data["delta_minus"]
    unstable = 0.1 * (rho + (1 - rho) * delta**2) > 2 * (rho + (1 - rho) * delta)
    assert ((data["fate"] == "diverges") == unstable).all()
    low = data.sel(delta_minus=slice(0.1, 10))
    assert (low["first"] != low["last"]).mean().item() == pytest.approx(0.41, abs=0.01)
    for share, switch in ((0.1, 0.82), (0.5, 1), (0.9, 1.22)):
        column = low.sel(rho=share, method="nearest")
        found = column["delta_minus"][column["first"] == "minus"][0].item()
        assert found == pytest.approx(switch, rel=0.06)


def test_figure_8():
    data = figure("bias-8")
    aligned = data["final_R_plus"] > data["final_R_minus"]
    lower = data["final_loss_plus"] < data["final_loss_minus"]
    odd = (aligned != lower) & (data["fate"] == "settles")
    assert not odd.isel(eta=0).any()
    assert (odd & lower).any()
    assert (odd & ~lower).any()
    assert ((lower == (data["delta_minus"] > 1)) | ~odd).all()  # there the lower variance wins
