"""The critical rate and its kind, on systems for which both are known exactly."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symdyn

# In s = eta/c each has its bifurcation at s = 1. x is in units of a, and z follows it.
NORMAL_FORMS = {
    "fold": ("a*(1 - s) - (x - b*a)^2/a", "x - z"),
    "pitchfork": ("(1 - s)*(x - b*a) - (x - b*a)^3/a^2", "x - z"),
    "transcritical": ("(1 - s)*(x - b*a) - (x - b*a)^2/a", "x - z"),
    "hopf": ("(s - 1)*(x - b*a) - 2*z - (x - b*a)^3/a^2", "(s - 1)*z + 2*(x - b*a)"),
}
MODELS = {
    kind: symdyn.Model(
        parameters={"eta": 0.1, "c": 1, "a": 1, "b": 0, "s": "eta/c"},
        equations={"x": f"eta*({x})", "z": f"eta*({z})"},
        initial={"x": "a*(b + 0.5)", "z": 0},
    )
    for kind, (x, z) in NORMAL_FORMS.items()
}


def decades(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


@pytest.mark.parametrize("kind", MODELS)
@settings(max_examples=settings().max_examples // 5)
@given(decades(-6, 6), decades(-6, 6), st.sampled_from([0, -3, 0.7]), decades(-7, 1))
def test_the_rate_and_the_kind_whatever_rate_is_set(kind, c, a, b, share):
    found = MODELS[kind].analyze(c=c, a=a, b=b, eta=share * c)
    assert found.critical_learning_rate == pytest.approx(c, rel=1e-6)
    assert found.bifurcation.kind == kind
    assert found.bifurcation.state["x"] == pytest.approx(a * b, abs=1e-3 * a)
    if kind == "hopf":
        assert found.bifurcation.frequency == pytest.approx(2 * c, rel=1e-6)


def spherical(update, clusters, **parameters):
    return symdyn.Model(
        parameters=parameters,
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": 1, "w.u": 0.5},
        names={"R": "w.u"},
        clusters=clusters,
        training={"learning_rate": "eta", "spherical": ["w"], "update": {"w": update}},
    )


def test_ojas_rule_loses_its_overlap_in_a_pitchfork():
    clusters = {"right": {"weight": 0.5, "mean": "b*u"}, "left": {"weight": 0.5, "mean": "-b*u"}}
    for b in (2, 0.3):
        found = spherical("w", clusters, eta=0.01, b=b).analyze()
        assert found.critical_learning_rate == pytest.approx(2 * b**2, rel=1e-6)
        assert (found.bifurcation.kind, found.bifurcation.state["R"]) == ("pitchfork", 0)


def test_independent_component_analysis_ends_in_a_fold():
    sides = {name: {"weight": 0.15, "mean": f"{k}*u"} for name, k in (("l", -1.5), ("r", 1.5))}
    model = spherical("w^3 - 3*w", {**sides, "z": {"weight": 0.7}}, eta=0.05)
    found = model.analyze()
    assert found.bifurcation.kind == "fold"
    R = np.linspace(0.01, 1, 100_000)
    mean, push = 1.5 * R, 0.3 * 1.5**4 * R**3 * (1 - R**2)
    noise = R / 2 * (6 + 0.3 * (18 * mean**2 + 9 * mean**4 + mean**6))
    assert found.critical_learning_rate == pytest.approx((push / noise).max(), rel=1e-7)


@pytest.mark.parametrize("eta", [0, 1e-7, 0.2, 5])
def test_phase_retrieval_has_one_critical_rate(eta):
    found = symdyn.load("phase_retrieval").analyze(eta=eta)
    assert found.critical_learning_rate == pytest.approx(1 / 3, rel=1e-7)


def test_a_polynomial_has_a_derivative_however_slow_its_mode():
    model = symdyn.Model(
        parameters={"eta": 0.0444},
        functions={"f": "He(3, z)/sqrt(6)"},
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.u": 0.99999},
        clusters={"all": {"label": "f(u)"}},
        student={"output": "f(w)", "loss": "(y - yhat)^2/2"},
        training={"learning_rate": "eta", "spherical": ["w"]},
    )
    end = model.analyze().end
    assert (end.stability, end.state["w_u"]) == ("stable", pytest.approx(1, rel=1e-12))
    assert end.eigenvalues.real.max() < 0


def test_a_path_that_creeps_is_not_called_settled():
    adatron = symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": 1, "w.u": 0.1},
        clusters={"all": {"label": "sign(u)"}},
        training={"learning_rate": 1, "update": {"w": "-w*step(-y*w)"}},
        observables={"error": "(1 - y*sign(w))/2"},
    )
    found = adatron.analyze()
    assert (found.fate, found.end.observables["error"]) == ("creeps", 0)
    assert "error nears 0 like t^-1.00" in str(found)


@pytest.mark.parametrize("switch", [1e13, 1e30])
def test_a_late_switch_is_waited_for(switch):
    found = symdyn.load("forgetting").analyze(switch=switch)
    assert found.end.state["R_2"] == pytest.approx(1)
    np.testing.assert_allclose(found.crossings["loss_first-loss_second"], [switch], rtol=1e-9)


def test_the_perceptron_whose_weights_grow_has_no_critical_rate():
    assert symdyn.load("perceptron").analyze().critical_learning_rate is None


def test_a_search_is_cut_short_by_steps_and_not_by_the_clock(monkeypatch):
    model = symdyn.load("committee")
    first = model.analyze(seconds=0.01)
    assert any("worth of steps" in note for note in first.notes)
    for clock in ("thread_time", "process_time", "perf_counter", "monotonic"):
        monkeypatch.setattr(f"time.{clock}", lambda: math.inf)
    again = model.analyze(seconds=0.01)
    monkeypatch.undo()
    assert str(again) == str(first)


@pytest.mark.parametrize("rate", ["-x*y/1000", "-x*y^2"])
def test_a_drift_with_the_logarithm_of_time_is_not_called_settled(rate):
    model = symdyn.Model(equations={"x": "-x^2", "y": rate}, initial={"x": 1, "y": 1})
    assert model.analyze().fate == "unsettled"


def test_units_that_start_alike_part_at_a_threshold_of_their_own():
    model = symdyn.Model(
        parameters={"edge": [0.5, 9]},
        equations={"x[i]": "1 - x[i] - relu(x[i] - edge[i])"},
        sizes={"x": 2},
        initial={"x": 0},
    )
    np.testing.assert_allclose(model.analyze().end.state["x"], [0.75, 1], rtol=1e-8)
