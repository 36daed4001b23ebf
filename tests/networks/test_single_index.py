"""The two built-in networks against reference values and known limits."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symdyn
from symdyn import single_index
from symdyn.codegen.runtime.series import terms_needed
from symdyn.networks.degrees import find_drop_times
from symdyn.papers.catalogue import find_figure
from symdyn.pipeline import bind_dynamics
from symdyn.solve.integrate import integrate

pytestmark = pytest.mark.filterwarnings("ignore:Mean field describes")

CASES = json.loads((Path(__file__).parents[1] / "reference/single-index.json").read_text())["cases"]
FORMULAS = {"relu": "relu(z)", "exp": "exp(z)", "erf": "erf(z)", "shifted_relu": "relu(z - 1/2)"}
EXACT, MEAN_FIELD = symdyn.load("single_index"), symdyn.load("single_index_mean_field")


def sphere(width, dim, seed):
    vectors = np.random.default_rng(seed).standard_normal((width, dim))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return {"s0": vectors[:, 0], "R0": vectors @ vectors.T}


@pytest.mark.parametrize("kind", ["exact", "mean_field"])
@pytest.mark.parametrize("name", CASES)
def test_reference(command, name, kind):
    case, expected = CASES[name], CASES[name][kind]
    settings = {"sigma": FORMULAS[case["activation"]], "phi": case["target_hermite"]}
    settings |= {"a0": case["a_init"], "eps": case["eps"]}
    arguments = ["single_index" + "_mean_field" * (kind != "exact"), "--json"]
    arguments += ["--times", ",".join(map(str, case["times"]))]
    arguments += [f"--set={key}={value}" for key, value in settings.items()]
    solved = command("solve", *arguments).json
    np.testing.assert_allclose(solved["risk"], expected["risk"], rtol=0, atol=1e-6)
    for each in "as":
        np.testing.assert_allclose(solved[each][-1], expected[f"{each}_final"], 1e-6, 1e-6)
    drops = np.array(command("degrees", *arguments).json["half_drop_time"], dtype=float)
    np.testing.assert_allclose(drops, np.array(expected["half_drop_times"], dtype=float), 1e-5)


@pytest.mark.parametrize(("eps", "scaled"), [(1e-10, 3.495), (1e-20, 3.706)])
def test_degree_two_at_tiny_eps(eps, scaled):
    drops = find_drop_times(MEAN_FIELD.set(eps=eps)._pipeline.dynamics)
    assert drops[2] / eps**0.25 == pytest.approx(scaled, abs=5e-4)
    assert drops[0] == pytest.approx(eps * np.pi * np.log(2), rel=1e-6)


@pytest.mark.filterwarnings("ignore:fewer than six digits")
def test_gap_to_mean_field_falls_as_one_over_width():
    times, widths, gaps = np.linspace(0, 3, 61), np.array([20, 40, 80]), []
    for width in widths:
        settings = {"a0": np.linspace(-1, 1, width), "eps": 0.1, "tolerance": 1e-7}
        gap = EXACT.solve(times, **settings).risk - MEAN_FIELD.solve(times, **settings).risk
        gaps.append(float(abs(gap).max()))
    assert np.polyfit(np.log(widths), np.log(gaps), 1)[0] == pytest.approx(-1, abs=0.06)
    assert gaps[-1] * widths[-1] == pytest.approx(0.82, rel=0.05)


def test_gap_to_a_random_start_falls_as_the_root_of_the_dimension():
    model, times = EXACT.set(a0=np.linspace(-1, 1, 5), eps=0.1), np.linspace(0, 3, 31)
    limit, dims = model.solve(times).risk, np.array([10**2, 10**3, 10**4, 10**5])
    gaps = np.log(
        [
            [abs(model.solve(times, **sphere(5, d, [d, k])).risk - limit).max() for k in range(16)]
            for d in dims
        ]
    )
    x = np.log(dims) - np.log(dims).mean()
    slope = x @ gaps.mean(axis=1) / (x @ x)
    error = np.sqrt(gaps.var(axis=1, ddof=1).mean() / 16 / (x @ x))
    assert abs(slope + 1 / 2) < 3 * error < 1 / 4  # so 1/d and d^(-1/4) are both excluded


@given(
    model=st.sampled_from([EXACT, MEAN_FIELD]),
    sigma=st.sampled_from(["relu(z)", "tanh(z)", "gelu(z)", "softplus(z)", "z + z^2"]),
    phi=st.lists(st.integers(-10, 10).map(lambda n: n / 10), min_size=1, max_size=5),
    a0=st.lists(st.floats(-2, 2), min_size=1, max_size=5),
    digits=st.floats(0, 6),
    seed=st.integers(0, 100),
)
def test_risk_never_rises(model, sigma, phi, a0, digits, seed):
    start = sphere(len(a0), 8, seed) if seed % 2 else {}
    times = np.r_[0, np.geomspace(1e-8, 2, 80)]
    risk = model.solve(times, sigma=sigma, phi=phi, a0=a0, eps=10**-digits, **start).risk.values
    assert np.diff(risk).max() < 1e-8 and risk.min() > -1e-9


def test_series_is_as_long_as_the_overlaps_need():
    defaults = MEAN_FIELD._pipeline.formulation.list_defaults()
    arrays = [defaults[name] for name in ("sigma", "phi", "envelope")]
    counts = [terms_needed(np.array([0.0, x]), *arrays) for x in (1e-6, 0.1, -0.5)]
    assert counts[0] < 6 < counts[1] < 20 < counts[2] < 64
    # Close to 1, hundreds of terms make up the closed form of the ReLU kernel.
    s, phi = 0.995, [0.3, 1]
    risk = MEAN_FIELD.solve(0, a0=[2], s0=[s], phi=phi).risk.item()
    own = (np.sqrt(1 - s**4) + s**2 * np.arccos(-(s**2))) / (2 * np.pi)
    mixed = 0.3 / np.sqrt(2 * np.pi) + s / 2
    assert risk == pytest.approx(1.09 / 2 - 2 * mixed + 2 * own, abs=1e-12)


def test_a_series_that_is_too_short_warns():
    with pytest.warns(symdyn.SymdynWarning, match="Hermite terms leave an error"):
        MEAN_FIELD.solve(0, a0=[9], s0=[1])


def test_new_functions_need_no_new_module():
    def module(model, **settings):
        return model.set(settings)._pipeline.code.rhs

    assert module(MEAN_FIELD) is module(MEAN_FIELD, sigma="tanh(z)", phi="sign(z)")
    assert module(MEAN_FIELD) is module(MEAN_FIELD, phi="relu(z)")
    assert module(EXACT) is module(EXACT, phi="tanh(z)")
    assert module(EXACT, sigma="sigmoid(z)") is module(EXACT, sigma="gelu(z)", phi=[0, 1])
    assert module(EXACT) is not module(EXACT, sigma="tanh(z)")


def test_parts_add_up_to_the_risk():
    times = [0, 0.1, 1]
    split = single_index.by_degree(MEAN_FIELD, times, degree=200)
    np.testing.assert_allclose(split.part.sum("degree"), split.risk, atol=1e-10)
    # At the start the exact network also has each unit's own fluctuations, orthogonal to u.
    own = (1 / 2 - 1 / (2 * np.pi)) * np.sum(EXACT.parameters["a0"] ** 2) / (2 * 10**2)
    assert single_index.by_degree(EXACT, times)["other"][0] == pytest.approx(own)


def test_particles():
    legendre, hermite = np.polynomial.legendre.leggauss(40), np.polynomial.hermite_e.hermegauss(9)
    found = single_index.particles("uniform(-1, 1)", 40)
    np.testing.assert_allclose(found, [legendre[0], legendre[1] / 2], atol=1e-13)
    np.testing.assert_allclose(single_index.particles("normal(1, 2)", 9).points, 1 + 2 * hermite[0])
    points, weights = single_index.particles("exp(-z) * step(z)", 4)
    assert [weights @ points**k for k in range(8)] == pytest.approx(
        [1, 1, 2, 6, 24, 120, 720, 5040]
    )
    for law in ("z", "1/(1 + z^2)", "uniform(1, -1)", "0"):
        with pytest.raises(symdyn.ArgumentError, match="no density"):
            single_index.particles(law)


def test_particles_converge_to_the_law():
    def risk(count):
        return single_index.with_law(MEAN_FIELD, "uniform(-1, 1)", count).solve(times).risk

    times = np.linspace(0, 1, 101)
    limit = risk(48)
    errors = [float(abs(risk(count) - limit).max()) for count in (4, 8, 16)]
    assert errors[:2] == pytest.approx([7e-4, 3e-6], rel=0.25) and errors[2] < 2e-9


def test_a_weight_counts_like_repeated_units():
    times = [0.01, 0.3, 1]
    repeated = MEAN_FIELD.solve(times, a0=[-1, 0.2, 0.2, 0.2, 1])
    weighted = MEAN_FIELD.solve(times, a0=[-1, 0.2, 1], mass=[0.2, 0.6, 0.2])
    np.testing.assert_allclose(weighted.risk, repeated.risk, atol=1e-9)
    with pytest.raises(symdyn.ModelError, match="must sum to 1"):
        MEAN_FIELD.solve(times, a0=[-1, 1], mass=[1, 1])


def test_the_sparse_solver_agrees_with_the_dense():
    times, few = [1e-3, 0.1, 0.4], [-0.9, -0.2, 0.4, 1.0]
    many = MEAN_FIELD.solve(times, a0=np.repeat(few, 40) + np.tile([-1e-7, 1e-7], 80))
    np.testing.assert_allclose(many.risk, MEAN_FIELD.solve(times, a0=few).risk, atol=1e-8)


def test_a_wide_exact_flow_needs_only_the_readouts_jacobian():
    dynamics = bind_dynamics(EXACT.set(a0=np.linspace(-1, 1, 24))._instance)
    ode, times = dynamics.ode(0.5), np.array([0.5])
    assert ode.sparse
    dense = replace(ode, jacobian=None, sparse=False)
    (y,) = integrate(ode, times)
    np.testing.assert_allclose(y, integrate(dense, times)[0], atol=1e-6)
    rows, slopes = dynamics.positions["a"], dense.slopes(0, y)
    np.testing.assert_allclose(ode.jacobian(0, y).toarray()[rows], slopes[rows], 1e-3, 1e-3)


@pytest.mark.parametrize(("eps", "expected"), [(1e-4, 0.155), (1e-8, 0.154)])
def test_equal_units_stay_equal(eps, expected):
    split = single_index.by_degree(MEAN_FIELD, 1, a0=np.ones(10), eps=eps)
    assert np.ptp(split.a.values) == 0
    assert split.half_drop_time[1] == pytest.approx(expected, abs=1e-3)


def test_narrow_networks_are_warned_of():
    with pytest.warns(symdyn.SymdynWarning, match=r"m sqrt\(eps\) is not large"):
        MEAN_FIELD.solve(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        MEAN_FIELD.solve(0, a0=np.linspace(-1, 1, 100), eps=0.1)
        EXACT.solve(0)
    kappa = 1 / 2 - 1 / (2 * np.pi)
    assert single_index.diagnose(EXACT).width_ratio == pytest.approx(10 * 1e-3**0.5 * 0.5 / kappa)


@pytest.mark.parametrize(
    ("settings", "findings", "statuses"),
    [
        ({}, [], "learnable learnable learnable"),
        ({"phi": [0, 1, 1]}, [], "absent learnable learnable"),
        ({"phi": [1, 0, 1]}, ["no_linear_part"], "learnable absent stuck"),
        ({"sigma": "abs(z)"}, ["no_linear_part", "missing_degrees"], "learnable unreachable stuck"),
        ({"phi": [1, 1, 0, 1]}, ["missing_degrees"], "learnable learnable absent unreachable"),
        (
            {"sigma": "erf(z)", "phi": [1, 1]},
            ["missing_degrees", "no_mean"],
            "unreachable learnable",
        ),
        ({"phi": [0, 1], "a0": [0, 0]}, ["zero_start"], "absent stuck"),
        ({"sigma": "exp(z)", "phi": [1, 1, 0, 0.5]}, ["gap"], "learnable learnable absent slow"),
        ({"phi": [1, 1], "a0": [1, 1, 1]}, ["few_units"], "learnable slow"),
        ({"a0": [-1, 1]}, ["few_units"], "learnable learnable slow"),
        ({"a0": [-1, 0.2, 1]}, [], "learnable learnable learnable"),
    ],
)
def test_diagnosis_foretells_the_run(settings, findings, statuses):
    model = MEAN_FIELD.set(settings)
    found = single_index.diagnose(model)
    assert [name for name in found.findings if name != "narrow"] == findings
    assert found.statuses == statuses.split()
    early, late = (single_index.by_degree(model, 5, eps=eps) for eps in (1e-7, 1e-10))
    assert late.risk.item() >= found.floor - 1e-9
    shrinking = (late.half_drop_time / early.half_drop_time).values
    for status, ratio in zip(found.statuses, shrinking, strict=True):
        assert {"learnable": ratio < 0.4, "slow": ratio > 0.8, "absent": True}.get(
            status, np.isnan(ratio)
        )
    if "stuck" in found.statuses:
        assert late.risk.item() == pytest.approx(found.floor) and not late.s.any()


def test_a_large_start_makes_no_degree_slow():
    start = {"sigma": [1, 1, 1], "phi": [0, 0, 1], "s0": "linspace(-0.8, 0.8, m)", "eps": 1e-6}
    model = MEAN_FIELD.set(start)
    found = single_index.diagnose(model)
    assert "large_start" in found.findings and found.statuses[2] == "learnable"
    assert single_index.by_degree(model, 1).half_drop_time[2] < 100 * start["eps"]


def test_degrees_command(command, tmp_path):
    found = command("degrees", "single_index", "--set", "phi=[1, 0, 2]", "--json").json
    assert (found["learnable"], found["floor"]) == ([0], pytest.approx(2))
    arguments = ["--law", "normal(0, 1/2)", "--particles", 12, "--times", "log:1e-4:1:9"]
    outcome = command(
        "degrees", "single_index_mean_field", *arguments, "--plot", tmp_path / "a.png"
    )
    assert "half_drop_time" in outcome.out and (tmp_path / "a.png").stat().st_size > 5000
    for wrong, reason in (
        (["single_index", *arguments], "needs a mean-field model"),
        (["committee"], "one fixed vector"),
    ):
        outcome = command("degrees", *wrong)
        assert outcome.status == 2 and reason in outcome.err


def test_check_accepts_the_exact_flow_and_rejects_mean_field_at_a_small_width(command):
    options = [
        "--set=a0=[-1, 0.3, 1]",
        "--set=eps=0.02",
        "--times=0.1,0.4",
        "--dim=30",
        "--runs=16",
    ]
    assert command("check", "single_index", *options, "--random-start", "--json").json["agrees"]
    assert command("check", "single_index_mean_field", *options).status == 1


@pytest.mark.parametrize("name", ["timescales-1", "timescales-2", "timescales-sgd"])
def test_figures(command, tmp_path, name):
    assert command("reproduce", name, "--out", tmp_path).status == 0
    data = symdyn.open_result(tmp_path / f"{name}.nc")
    assert (tmp_path / f"{name}.pdf").stat().st_size > 5000
    if "sgd" in name:
        gaps = abs(data.risk - data.sgd_risk).max("t").values
        assert gaps[0] < gaps[1] / 2
    else:
        assert (data.half_drop_time.diff("degree") > 0).all()
    if name == "timescales-2":  # the next figure draws the same data
        axes = find_figure("timescales-3").draw(data).axes
        np.testing.assert_array_equal(axes[0].lines[0].get_ydata()[-1], data.a[0, -1, 0])


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
def test_spread_overlaps_let_the_readout_learn_a_higher_degree_at_once():
    model = MEAN_FIELD.set(sigma=[1, 1, 1], phi=[0, 0, 1], s0="linspace(-0.8, 0.8, 10)", eps=1e-5)
    found = single_index.diagnose(model)
    assert found.statuses[2] == "learnable" and "degree 2 at t" in found.findings["large_start"]
    measured = single_index.by_degree(model, 1).half_drop_time[2].item()
    assert found.half_drop_times[2] == pytest.approx(measured, rel=0.02)
