"""Rates that jump in the state, and what a run that fails still delivers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symdyn

pytestmark = pytest.mark.filterwarnings("error::symdyn.SymdynWarning")


def plain(equations, initial, **parameters):
    return symdyn.Model(equations=equations, initial=initial, parameters=parameters)


def test_a_state_that_both_sides_push_back_stays():
    result = plain({"x": "-1 if x > 0.5 else 1"}, {"x": 0}).solve([0.25, 1, 1e15], rates=True)
    np.testing.assert_allclose(result.x, [0.25, 0.5, 0.5], rtol=1e-12)
    np.testing.assert_array_equal(result["x'"], [1, 0, 0])


LASSO = plain({"x": "a - x - penalty*sign(x)"}, {"x": "x0"}, a=1, penalty=1, x0=1)


@given(st.floats(-3, 3), st.floats(0.1, 2), st.floats(0.1, 3), st.floats(0.01, 20))
def test_soft_thresholding(a, penalty, x0, t):
    arrival = np.log1p(x0 / (penalty - a)) if a < penalty else np.inf
    if t < arrival:
        exact = a - penalty + (x0 - a + penalty) * np.exp(-t)
    else:
        exact = min(a + penalty, 0) * -np.expm1(arrival - t)
    found = LASSO.solve(t, a=a, penalty=penalty, x0=x0).x.item()
    assert found == pytest.approx(exact, rel=1e-6, abs=1e-14 if exact else 0)


def test_dry_friction_holds_until_the_force_exceeds_it():
    result = plain({"v": "t - 2*sign(v)"}, {"v": 0.5}).solve([1, 2, 4])
    np.testing.assert_allclose(result.v, [0, 0, 2], rtol=1e-8, atol=1e-15)


def test_sliding_along_a_curved_surface():
    push = "sign(x^2 + y^2 - 1)"
    model = plain({"x": f"-y - x*{push}", "y": f"x - y*{push}"}, {"x": 2, "y": 0})
    result = model.solve(10)
    np.testing.assert_allclose([result.x[0], result.y[0]], [np.cos(10), np.sin(10)], rtol=1e-7)


def test_each_unit_slides_on_its_own_surface():
    model = symdyn.Model(
        parameters={"a": [0.2, 3, -0.9, -2]},
        equations={"x[i]": "a[i] - x[i] - sign(x[i])"},
        sizes={"x": 4},
        initial={"x": 1},
    )
    np.testing.assert_allclose(model.solve(100).x[0], [0, 2, 0, -1], rtol=1e-9)


def test_a_penalty_on_a_trained_bias():
    model = symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        scalars={"b": {"start": 1}},
        clusters={"all": {"label": "u"}},
        student={"output": "w + b", "loss": "(y - yhat)^2/2 + abs(b)/2"},
        training={"learning_rate": 1},
    )
    np.testing.assert_allclose(model.solve([1, 2]).b, [1.5 / np.e - 0.5, 0], rtol=1e-8)


def test_ever_faster_switching_is_refused_with_its_surface():
    bouncing = plain({"x": "v", "v": "-sign(x) - sign(v)/2"}, {"x": 1, "v": 0})
    try:
        result = bouncing.solve([1, 100])
    except symdyn.RunError as error:
        result = error.partial
        assert "= 0" in str(error)
    else:
        assert abs(result.x[1]) < 1e-100
    assert result.x[0] == pytest.approx(0.75)


def test_an_endless_oscillation_is_refused_long_before_the_limit_of_steps():
    with pytest.raises(symdyn.RunError, match=r"took 100,000 steps.*oscillates") as caught:
        plain({"x": "v", "v": "-x^3"}, {"x": 1, "v": 0}).solve([0, 1, 1e15])
    assert list(caught.value.partial.t) == [0, 1]


@pytest.mark.parametrize("method", ["ode", "closed-form"])
def test_the_times_before_a_failure_come_with_the_error(method):
    with pytest.raises(symdyn.DivergenceError) as caught:
        plain({"x": "x"}, {"x": 1}).solve([2, 1000, 1], method=method)
    partial = caught.value.partial
    assert isinstance(partial, symdyn.Result)
    np.testing.assert_allclose(partial.x, np.exp([2, 1]), rtol=1e-8)


def test_the_command_prints_them_and_then_fails(command, tmp_path):
    path = tmp_path / "blow_up.toml"
    path.write_text('[equations]\nx = "x^2"\n[initial]\nx = 1\n')
    outcome = command("solve", path, "--times", "0.75,2")
    assert (outcome.status, outcome.out.split()[-2:]) == (1, ["0.75", "4"])
    assert "diverges at t = 1" in outcome.err
    assert command("solve", path, "--times", "0.75,2", "--out", tmp_path / "x.nc").status == 1
    assert symdyn.open_result(tmp_path / "x.nc").x.item() == pytest.approx(4)


def test_a_simulation_delivers_its_early_times_too():
    with pytest.raises(symdyn.DivergenceError) as caught:
        symdyn.load("teacher_mixture", eta=10).simulate([0, 0.1, 1000], dim=50, runs=2)
    assert list(caught.value.partial.t) == [0, 0.1]


@pytest.mark.parametrize("force", ["t/10", "clock/10"])
def test_a_block_at_rest_at_the_origin_is_torn_loose(force):
    block = plain(
        {"clock": 1, "x": "v", "v": f"{force} - sign(v)"}, dict.fromkeys(["clock", "x", "v"], 0)
    )
    np.testing.assert_allclose(block.solve([5, 20]).x, [0, 100 / 6], rtol=1e-9)


def test_a_blow_to_a_held_block_is_not_stepped_over():
    equations = {"s": 1, "x": "v", "v": "3*exp(-(s - 500)^2) - sign(v)"}
    result = plain(equations, {"s": 0, "x": 0, "v": 1}).solve([500, 1000])
    assert result.x[1].item() == pytest.approx(7.06203919709673, rel=1e-8)  # by quadrature
    assert result.v[1] == 0


def test_brief_slips_under_a_periodic_force_are_all_found():
    block = plain({"path": "abs(v)", "v": "1.01*sin(t) - sign(v)"}, {"path": 0, "v": 0})
    path = block.solve(np.pi * np.array([1, 8])).path.values
    assert path[1] == pytest.approx(8 * path[0], rel=1e-7) and path[0] > 0


def test_a_slip_is_found_however_many_waves_one_step_holds(monkeypatch):
    equations = {"path": "abs(v)", "v": "0.502*(sin(t) - sin(1.02*t)) - sign(v)"}
    block = plain(equations, {"path": 0, "v": 0})
    thorough = block.solve([300]).path.item()
    monkeypatch.setattr("symdyn.solve.sliding._MAX_PROBES", 150)
    assert thorough > 0 and block.solve([300]).path.item() == pytest.approx(thorough, rel=1e-6)
