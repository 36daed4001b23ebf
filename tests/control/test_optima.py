"""Optimal protocols against references, closed forms and real SGD."""

import math

import numpy as np
import pytest
from control.control_cases import CASES, WORST, declare_plain, declare_regression, optimize_case
from scipy.special import wrightomega

import symdyn
from symdyn.control.optimize import prepare_functions
from symdyn.control.request import read_request
from symdyn.control.shooting import Shooter


@pytest.mark.parametrize("name", CASES)
def test_reference_cases(name):
    case = CASES[name]
    protocol = optimize_case(case["spec"])
    assert protocol.value <= case["value"] + case["accuracy"]
    assert protocol.value >= case["value"] - 10 * case["accuracy"]
    assert protocol.constant_value == pytest.approx(case["best_constant"], rel=2e-6)
    assert all(check.maximum < 1e-7 for check in protocol.constraints)
    assert protocol.converged == (name != "fig4_gap_rho")  # whose value falls towards 0


@pytest.mark.parametrize(("noise", "until"), [(0.5, 20), (0.2, 150)])
def test_regression_follows_its_closed_form(noise, until):
    """With z = noise^2/(2 excess), the rate is 1/(1 + z), and z + log z grows as t."""
    protocol = declare_regression(noise=noise).optimize(until, {"eta": (0, 2)}, minimize="excess")
    middles = (protocol.edges[1:] + protocol.edges[:-1]) / 2
    z = wrightomega(np.append(middles, until) + noise**2 + math.log(noise**2))
    assert protocol.value == pytest.approx(noise**2 / (2 * z[-1]), rel=1e-4)
    assert protocol.controls["eta"] == pytest.approx(1 / (1 + z[:-1]), rel=5e-3)


def test_the_linear_quadratic_regulator():
    model = declare_plain({"x": "u"}, {"x": 1}, u=0)
    protocol = model.optimize(1, {"u": (-5, 5)}, running="x^2 + u^2")
    assert protocol.value == pytest.approx(math.tanh(1), rel=1e-5)
    assert protocol.constant_value == pytest.approx(13 / 16) and protocol.converged


def test_the_path_constraint_of_bryson_and_denham():
    model = declare_plain({"x": "v", "v": "u"}, {"x": 0, "v": 1}, u=0)
    limits = {"at_end": ["x == 0", "v == -1"], "throughout": "x <= 1/9"}
    protocol = model.optimize(1, {"u": (-20, 20)}, running="u^2/2", starts=0, **limits)
    assert protocol.value == pytest.approx(4, rel=5e-4)
    assert protocol.constant_value is protocol.gain is None
    dense = model.set(protocol).solve(np.linspace(0, 1, 20_001)).x.max() - 1 / 9
    assert 0 < protocol.constraints[-1].maximum == pytest.approx(float(dense), rel=0.05)


def test_the_least_fuel_is_found_past_the_kink_of_its_cost():
    until = 3
    model = declare_plain({"x": "v", "v": "u"}, {"x": 1, "v": 0}, u=0)
    at_rest, least = ["x == 0", "v == 0"], until - math.sqrt(until**2 - 4)
    with pytest.warns(UserWarning, match="kink in u"):
        protocol = model.optimize(until, {"u": (-1, 1)}, running="abs(u)", at_end=at_rest)
    assert protocol.value == pytest.approx(least, rel=1e-3)  # what `converged` stands for
    model = declare_plain({"x": "v", "v": "a - b"}, {"x": 1, "v": 0}, a=0, b=0)
    split = model.optimize(until, {"a": (0, 1), "b": (0, 1)}, running="a + b", at_end=at_rest)
    assert split.value == pytest.approx(least, rel=1e-3) and not split.notes


def test_a_halving_that_gains_nothing_does_not_end_the_search():
    model = declare_plain({"x": "u"}, {"x": 0}, u=0)
    protocol = model.optimize(1, {"u": (0, 1)}, running="(0.5122 - t)*u")
    assert protocol.value == pytest.approx(-(0.4878**2) / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("cost", "value"),
    [
        ("u^2 + exp(-1000*(t - 0.3)^2)", math.sqrt(math.pi / 1000)),
        ("u^2 + (1 if t < 0.3 else 0)", 0.3),
        ("abs(u - t) + 1", 1.25),
    ],
)
@pytest.mark.filterwarnings(
    "ignore:the search took the value", "ignore:the running cost has a kink"
)
def test_a_cost_that_changes_faster_than_the_state(cost, value):
    model = declare_plain({"x": "u"}, {"x": 0}, u=0)
    protocol = model.optimize(1, {"u": (0, 1)}, running=cost, pieces=1)
    assert protocol.value == pytest.approx(value, rel=1e-7)


def test_an_objective_without_a_least_value_has_not_converged():
    with pytest.warns(UserWarning) as caught:
        model = declare_plain({"x": "u"}, {"x": 0}, u=0)
        assert not model.optimize(1, {"u": (-1, 1)}, minimize="log(x)").converged
    assert any("may have no least value" in str(each.message) for each in caught)


def test_a_least_value_of_zero_has_converged():
    model = declare_plain({"x": "u"}, {"x": 0}, u=0)
    protocol = model.optimize(1, {"u": (0, 1)}, minimize="(x - 0.3)^2")
    assert protocol.converged and protocol.value < 1e-20 and protocol.gain >= 0


def test_three_shares_keep_the_last_weight_from_turning_negative():
    model = symdyn.Model(
        parameters={"a": 0.3, "b": 0.3},
        vectors={"trained": ["w"], "fixed": ["u", "v", "s"]},
        overlaps={"u.v": 0.5, "u.s": 0.2, "v.s": 0.6},
        clusters={
            "one": {"weight": "a", "label": "u"},
            "two": {"weight": "b", "label": "v", "variance": 2},
            "three": {"weight": "1 - a - b", "label": "s"},
        },
        student={"output": "w", "loss": "(y - w)^2/2"},
        training={"learning_rate": 0.3},
    )
    worst = "max(loss_one, loss_two, loss_three)"
    protocol = model.optimize(10, {"a": (0, 1), "b": (0, 1)}, minimize=worst, pieces=8, starts=2)
    assert 0.999 < (protocol.controls["a"] + protocol.controls["b"]).max() <= 1
    end = model.set(protocol).solve([10])
    losses = [float(end[f"loss_{name}"][0]) for name in ("one", "two", "three")]
    assert max(losses) == pytest.approx(protocol.value) and protocol.gain > 0


def test_rates_that_diverge_are_backed_away_from():
    model = symdyn.load("phase_retrieval")
    with pytest.raises(symdyn.DivergenceError):
        model.solve([50], eta=1)
    wide, safe = (model.optimize(50, {"eta": (0, x)}, minimize="loss", pieces=8) for x in (2, 0.4))
    assert wide.value == pytest.approx(safe.value, rel=1e-4)


def test_an_edge_falls_on_the_models_own_switch():
    model = symdyn.load("forgetting", switch=4)
    protocol = model.optimize(10, {"eta": (0, 2)}, minimize="loss_first + loss_second", pieces=8)
    end = model.set(protocol).solve([10])
    assert 4 in protocol.edges
    assert float(end.loss_first[0] + end.loss_second[0]) == pytest.approx(protocol.value)


@pytest.mark.parametrize(
    ("model", "bounds", "goals"),
    [
        (
            lambda: symdyn.load("curriculum", easy="hard^2/2"),
            {"hard": (0.1, 1), "eta": (0, 1)},
            {"minimize": "Q_irrelevant - R", "running": "easy*Q", "throughout": "easy*Q <= 2"},
        ),
        (
            lambda: symdyn.load("oja"),
            {"eta": (0, 1)},
            {"minimize": "max(-alignment, eta - R)", "at_end": "Q <= 2"},
        ),
    ],
    ids=["blocks, and a parameter that follows", "a maximum"],
)
def test_the_adjoint_gives_the_gradient_of_the_steps(model, bounds, goals):
    dynamics = model()._pipeline.dynamics
    functions = prepare_functions(dynamics, read_request(8, bounds, **goals))
    shooter = Shooter(functions, np.linspace(0, 8, 9), np.linspace(0, 8, 65))
    protocol, change = np.random.default_rng(0).uniform(0.2, 0.8, (2, 8, len(bounds)))
    above, below = (
        shooter.measure_results(shooter.shoot(protocol + h * change)) for h in (1e-6, -1e-6)
    )
    slopes = (shooter.compute_gradients(shooter.shoot(protocol)) * change).sum(axis=(1, 2))
    assert slopes == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-8)


def test_a_coarse_first_run_does_not_leave_needless_steps():
    request = read_request(100, {"eta": (0, 3)}, "log(loss)")
    functions = prepare_functions(symdyn.load("committee")._pipeline.dynamics, request)
    coarse = Shooter(functions, np.array([0.0, 100]), np.linspace(0, 100, 17))
    assert 50 < len(coarse.fit_steps(np.array([[1.7]]), 1e-6).nodes) < 500


def test_real_sgd_confirms_the_gain():
    model = symdyn.load("teacher_mixture")
    protocol = model.optimize(100, {"rho": (0, 1)}, minimize=WORST, mean={"rho": 0.8}, pieces=32)

    def count_standard_errors(trained):
        runs = trained.simulate([100], dim=4000, runs=32, seed=1).isel(t=0)
        return abs(float(runs.loss_minus) - protocol.value) / float(runs.loss_minus_std / 32**0.5)

    assert count_standard_errors(model.set(protocol)) < 4
    assert count_standard_errors(model) > 20
