"""Analysis of systems whose behaviour is known from calculus."""

import math

import numpy as np
import pytest

import symdyn
from symdyn.core.roots import find_all_sign_changes


def plain(equations, initial, **tables):
    return symdyn.Model(equations=equations, initial=initial, **tables)


@pytest.fixture(scope="module")
def cubic():
    coefficients = dict.fromkeys(["a", "b", "c", "d"], 0.0)
    rate = {"x": "a + b*x + c*x^2 + d*x^3"}
    return plain(rate, {"x": "x0"}, parameters=coefficients | {"x0": 1.0})


def test_long_rest_at_an_unstable_point(cubic):
    found = cubic.analyze(b=1, d=-1, x0=1e-30)
    summary = [(p.role, p.stability, round(p.state["x"], 9)) for p in found.fixed_points]
    assert summary == [
        ("plateau", "unstable", 0),
        ("end", "stable", 1),
        ("elsewhere", "stable", -1),
    ]
    assert found.plateaus[0].escape_rate == pytest.approx(1)
    assert found.plateaus[0].span[1] == pytest.approx(math.log(0.05e30), abs=0.5)
    assert found.timescales == pytest.approx({"mode_1": 0.5})
    assert found.critical_learning_rate is None


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_of_time_and_state_do_not_matter(cubic, unit):
    found = cubic.analyze(b=unit, c=-unit * unit, x0=0.01 / unit)
    assert found.end.state["x"] * unit == pytest.approx(1)
    assert found.timescales["mode_1"] * unit == pytest.approx(1)


def test_approach_as_a_power_has_no_timescale(cubic):
    found = cubic.analyze(d=-1)
    assert (found.end.stability, found.timescales) == ("neutral", {})
    assert found.end.state["x"] == pytest.approx(0, abs=1e-6)


def test_blow_up_drift_and_bottleneck(cubic):
    found = cubic.analyze(c=1)
    assert (found.fate, found.end) == ("diverges", None)
    assert found.horizon == pytest.approx(1, abs=1e-4)
    assert cubic.analyze(a=1e-3).fate == "grows"
    found = cubic.analyze(a=1e-3, c=1, d=-0.5, x0=-1)
    assert found.plateaus == []
    assert "at no fixed point found" in found.notes[0]


def test_critical_rate_at_a_fold(cubic):
    found = cubic.analyze(a=0.1, b=-1, c=1, x0=0, learning_rate_name="a")
    assert found.critical_learning_rate == pytest.approx(0.25, rel=1e-6)


def test_oscillation_is_not_called_settled_until_it_dies():
    spring = plain(
        {"x": "y", "y": "-x - drag*y*(x^2 + floor)"},
        {"x": 1, "y": 0},
        parameters={"drag": 0.0, "floor": 1.0},
    )
    found = spring.analyze(compare=("x", "y"))
    assert found.fate == "unsettled"
    assert "Later crossings are not known" in found.notes[0]
    expected = np.arange(0.75 * math.pi, found.horizon, math.pi)
    np.testing.assert_allclose(found.crossings["x-y"], expected, rtol=1e-8)
    found = spring.analyze(drag=0.2)
    np.testing.assert_allclose(found.end.eigenvalues, np.roots([1, 0.2, 1]), rtol=1e-9)


def test_three_groups_with_a_conserved_quantity():
    """With x = 1 - exp(-t), the losses are lines in x that cross at x = 0.2, 0.3 and 0.4."""
    model = plain(
        {"x": "y", "y": "-y*(x + y)"},
        {"x": 0, "y": 1},
        observables={"loss_a": "x", "loss_b": "0.2*(x + y)", "loss_c": "0.6 - x"},
    )
    found = model.analyze()
    times = {"loss_a-loss_b": 0.2, "loss_a-loss_c": 0.3, "loss_b-loss_c": 0.4}
    assert found.crossings == {k: [pytest.approx(-math.log(1 - x))] for k, x in times.items()}
    assert ["".join(phase.order) for phase in found.phases["loss"]] == ["abc", "bac", "bca", "cba"]
    assert found.initial_slopes == pytest.approx({"loss_a": 1, "loss_b": 0, "loss_c": -1})
    assert (found.end.stability, found.timescales) == ("neutral", {"mode_1": pytest.approx(1)})


def test_schedules():
    model = plain(
        {"x": "exp(-fading*t) * ((1 if t < switch else 4) - x^2)"},
        {"x": 0},
        parameters={"switch": 3e5, "fading": 0.0},
        observables={"level": "1.5"},
    )
    found = model.analyze(compare=("x", "level"))
    assert [(p.role, p.state["x"]) for p in found.fixed_points[:2]] == [
        ("plateau", pytest.approx(1)),
        ("end", pytest.approx(2)),
    ]
    (crossing,) = found.crossings["x-level"]
    assert crossing - 3e5 == pytest.approx((math.atanh(0.75) - math.atanh(0.5)) / 2, rel=1e-6)
    found = model.analyze(fading=1)
    (end,) = found.fixed_points
    assert (end.state["x"], end.stability) == (pytest.approx(math.tanh(1)), "unknown")


def test_schedule_that_becomes_impossible():
    model = symdyn.Model(
        parameters={"eta": 0.5},
        vectors={"trained": ["w"], "fixed": ["u"]},
        clusters={"all": {"label": "u + xi"}},
        student={"output": "w", "loss": "(y - yhat)^2 / 2"},
        training={"learning_rate": "eta * (1 - t/50)"},
    )
    found = model.analyze()
    assert (found.fate, found.fixed_points, found.critical_learning_rate) == ("unsettled", [], None)
    assert found.horizon == pytest.approx(50, rel=2e-3)
    assert "a rate cannot be negative" in found.notes[0]


def test_zeros_between_samples_are_found_and_a_touch_is_none():
    times = np.linspace(0, 1, 11)
    for depth, zeros in ((1e-8, [0.5299, 0.5301]), (0, [])):

        def dip(t, depth=depth):
            return (t - 0.53) ** 2 - depth

        assert find_all_sign_changes(dip, times, dip(times), np.full(11, 1e-14)) == pytest.approx(
            zeros
        )


def test_a_lost_end_point_is_no_critical_rate():
    """The end point is stable for as long as the rates are numbers."""
    model = plain(
        {"x": "eta*(1 - x^3) * (1 + sqrt(x + 39 - eta))"}, {"x": 0}, parameters={"eta": 1}
    )
    found = model.analyze()
    assert found.critical_learning_rate is None and "lost its end point" in found.notes[-1]
