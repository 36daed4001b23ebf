"""Each solution is right to six digits, or says that it is not."""

import json
import warnings

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.solve import routes

mp = mpmath.MPContext()
mp.dps = 120
pytestmark = pytest.mark.filterwarnings("error::symdyn.SymdynWarning")


def decades(low, high):
    return st.integers(10 * low, 10 * high).map(lambda k: 10 ** (k / 10))


def plain(equations, initial, **parameters):
    return symdyn.Model(equations=equations, initial=initial, parameters=parameters)


def solve_or_hear(model, times, **parameters):
    """The solution, or None if the run said that it has none or that it is in doubt."""
    try:
        return model.solve(times, method="ode", **parameters)
    except (symdyn.SymdynWarning, symdyn.RunError):
        return None


def assert_six_digits(found, exact):
    assert found.item() == pytest.approx(float(exact), rel=2e-6, abs=1e-280)


SOURCE = plain({"x": "r*x*(1 - x/K) + s"}, {"x": 0}, r=1, K=1, s=1e-20)
CHAIN = plain(
    {"a": "-k*a", "b": "k*a - q*b", "c": "q*b"}, {"a": "a0", "b": 0, "c": 0}, k=1, q=2, a0=1
)
POWER = plain({"x": "-k*x^3", "y": "x^2"}, {"x": "x0", "y": 0}, k=1, x0=1)
PULSES = plain(
    {"x": "h if a <= t < b else 0", "y": "h*exp(-((t - a)/w)^2)"},
    {"x": 0, "y": 0},
    h=1,
    a=1,
    b=2,
    w=1,
)
DELAYED = plain({"x": "(t - T)*(x - c) - (x - c)^3"}, {"x": "c + 0.5"}, T=10, c=1)


@given(decades(-15, 15), decades(-15, 15), decades(-30, 0), decades(-1, 2), decades(-3, 15))
def test_escape_from_a_small_source(r, K, share, age, horizon):
    t, s = age / r, share * r * K
    assume(t <= 1e15)
    root = mp.sqrt(1 + 4 * mp.mpf(s) / r / K)
    high, low, growth = K * (1 + root) / 2, K * (1 - root) / 2, mp.exp(root * r * t)
    exact = high * low * (growth - 1) / (low * growth - high)
    assert_six_digits(SOURCE.solve([t, horizon], r=r, K=K, s=s).x[0], exact)


@settings(max_examples=min(settings().max_examples, 100))
@given(decades(-15, 15), decades(-15, 15), decades(-15, 15), decades(-15, 15))
def test_a_decay_chain_at_any_two_rates(k, q, a0, t):
    assume(k != q)
    a = a0 * mp.exp(-mp.mpf(k) * t)
    b = k * (a - a0 * mp.exp(-mp.mpf(q) * t)) / (mp.mpf(q) - k)
    if result := solve_or_hear(CHAIN, t, k=k, q=q, a0=a0):
        for name, exact in {"a": a, "b": b, "c": a0 - a - b}.items():
            assert_six_digits(result[name], exact)
    else:
        assert min(a, b) < 1e-30 * a0, "a false alarm"


@given(decades(-15, 15), decades(-15, 15), decades(-15, 15))
def test_a_power_law_over_any_span(k, x0, t):
    growth, result = 2 * mp.mpf(k) * x0**2 * t, POWER.solve(t, k=k, x0=x0)
    assert_six_digits(result.x, x0 / mp.sqrt(1 + growth))
    assert_six_digits(result.y, mp.log1p(growth) / (2 * k))


@settings(max_examples=min(settings().max_examples, 200))
@given(decades(-15, 15), decades(-15, 12), decades(-6, -1), decades(0, 15))
def test_a_narrow_pulse_at_any_horizon(h, a, narrowness, horizon):
    w = a * narrowness
    result = PULSES.solve(max(horizon, 10 * a), method="ode", h=h, a=a, b=a + w, w=w)
    assert_six_digits(result.x, h * (mp.mpf(a + w) - a))
    assert_six_digits(result.y, h * w * mp.sqrt(mp.pi) * mp.erfc(-a / w) / 2)


@given(st.floats(1, 12), st.sampled_from([0, 1e-15, 1e-6, 1, 1e3]), st.floats(0.2, 2.3))
def test_a_delayed_pitchfork(T, c, share):
    t = share * T
    rise = mp.sqrt(mp.pi) * (mp.erfi(t - T) + mp.erfi(T))
    gap = mp.exp((mp.mpf(t) - T) ** 2 / 2) / mp.sqrt(4 * mp.exp(mp.mpf(T) ** 2) + rise)
    if result := solve_or_hear(DELAYED, t, T=T, c=c):
        assert_six_digits(result.x, c + gap)
    else:
        assert mp.exp(-(T**2) / 2) < 1e-4 * c, "a false alarm"


def test_a_planted_error_of_the_first_route_is_reported(monkeypatch):
    run_solver = routes._run_solver

    def run_badly(ode, *arguments):
        run = run_solver(ode, *arguments)
        run.states *= 1 + 1e-4 * np.sin(np.log(ode.rtol))
        return run

    monkeypatch.setattr(routes, "_run_solver", run_badly)
    with pytest.raises(symdyn.SymdynWarning, match=r"six digits of . hold at t = 2"):
        POWER.solve(2, tolerance=1e-11)


@pytest.mark.parametrize("others", [[], [1e6], [1e-9, 46, 1e15]])
def test_a_value_does_not_depend_on_the_other_times(others):
    assert SOURCE.solve([20 * np.log(10), *others]).x[0] == pytest.approx(0.5, rel=1e-7)
    assert PULSES.solve([3, *others], method="ode").x[0] == pytest.approx(1, rel=1e-9)


def test_a_gap_that_rounding_has_lost_is_named():
    with pytest.raises(symdyn.SymdynWarning, match=r"digits of x may hold from t = 19.*unstable"):
        DELAYED.solve([5, 19, 21])


def test_the_estimate_bounds_a_loose_solution():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = POWER.solve(100, tolerance=1e-4)
    assert "fewer than six digits" in str(caught[0].message)
    error = abs(result.x.item() - 201**-0.5)
    assert error < json.loads(result.attrs["error_estimate"])["x"]["absolute"] < 1000 * error


@pytest.mark.parametrize(
    ("rate", "slope"), [("(1 + x)^3 - 1", 3), ("sqrt(1 + x) - 1", 0.5), ("(x + 1e3) - 1e3", 1)]
)
def test_a_rate_that_cancels_in_sixteen_digits(rate, slope):
    result = plain({"x": rate}, {"x": 1e-20}).solve(2, method="ode")
    assert_six_digits(result.x, 1e-20 * np.exp(2 * slope))


def test_a_loss_that_has_come_down_to_rounding_is_zero_with_a_note():
    result = symdyn.load("committee", K=3).solve([1e4, 1e5, 1e12])
    assert (result.loss >= 0).all()
    assert result.loss[-1] == 0
    assert "loss" in result.attrs["note"]


def test_a_value_that_never_rises_far_above_rounding_is_cut_with_a_note():
    tables = {"equations": {"x": "1 + 5e-14 - x"}, "initial": {"x": 1}}
    result = symdyn.Model(**tables, observables={"gap": "x - 1"}).solve(20)
    assert result.gap.item() == pytest.approx(5e-14, rel=0.1, abs=0)
    assert "gap" in result.attrs["note"]


def test_a_late_error_rate_is_right_or_in_doubt():
    adatron = symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": 1, "w.u": 0.1},
        clusters={"all": {"label": "sign(u)"}},
        training={"learning_rate": 1, "update": {"w": "-w*step(-y*w)"}},
        observables={"error": "(1 - y*sign(w))/2"},
    )
    assert 1e3 * adatron.solve(1e3, tolerance=1e-13).error.item() == pytest.approx(1.5, rel=2e-2)
    if result := solve_or_hear(adatron, 1e5):
        assert 1e5 * result.error.item() == pytest.approx(1.5, rel=2e-4)


@pytest.mark.parametrize("name", symdyn.models())
def test_the_built_ins_are_quiet(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mean field describes a wide network")
        result = symdyn.load(name).solve(np.linspace(0, 100, 21))
    assert json.loads(result.attrs["error_estimate"]).keys() == result.keys()


def test_an_ignition_within_the_error_of_the_clock_is_in_doubt():
    flame = plain({"y": "y^2 - y^3"}, {"y": 1e-12})  # both routes ignite early; y is still 0.04
    with pytest.raises(symdyn.SymdynWarning, match=r"six digits of y hold at t = 1e\+12"):
        flame.solve(1e12)
    assert flame.solve(2e12).y.item() == pytest.approx(1)


def test_the_precise_route_has_the_tail_of_erf():
    found = plain({"x": "exp(t^2)*(1 - erf(t))"}, {"x": 0}).solve(30).x.item()
    exact = mpmath.quad(lambda t: mpmath.exp(t**2) * mpmath.erfc(t), [0, 3, 30])
    assert found == pytest.approx(float(exact), rel=1e-9)


def test_a_value_that_is_not_finite_is_never_taken_for_zero():
    with pytest.raises(symdyn.RunError, match="f is not a finite number"):
        symdyn.Model(
            equations={"x": "-x^3"}, initial={"x": 1}, observables={"f": "exp(1000*x)"}
        ).solve(0)


@pytest.mark.parametrize("eps", [1e-28, 1e-36, 1e-48, 1e-60])
def test_a_risk_that_drowns_in_large_weights_is_right_or_warned_of(eps):
    """The true risk is near eps^(2/3)."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = symdyn.load("single_index_mean_field", eps=eps).solve(1)
    if not any("fewer than six digits" in str(each.message) for each in caught):
        assert found.risk.item() < 1e-9
        assert json.loads(found.attrs["error_estimate"])["risk"]["absolute"] < 1e-7


def test_an_observable_that_drowns_in_growing_terms_is_not_taken_for_zero():
    equations, initial = {"x": "x", "y": "x"}, {"x": 1, "y": 2}
    model = symdyn.Model(equations=equations, initial=initial, observables={"gap": "y - x"})
    for method in ("ode", "closed-form"):
        with pytest.raises(symdyn.SymdynWarning, match="fewer than six digits of gap"):
            model.solve(50, method=method)
