"""Equations that switch in time, against mpmath and against formulas worked out by hand."""

import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.closed_form.divided import E, Eigenvalue
from symdyn.model.evaluate import make_function
from symdyn.model.functions import step

mp = mpmath.MPContext()
mp.dps = 120
t, x = sp.symbols("t x")

SPRING = symdyn.Model(
    equations={"x": "v", "v": "(1 - sign(t - 5))/2 - v - x"}, initial={"x": 0, "v": 0}
)
# One compiled model with a state for each hard case.
PULSES = symdyn.Model(
    parameters={"a": 1.0, "w": 1.0, "k": 1.0},
    equations={
        "box": "(step(t - a) - step(t - a - w))/w - k*box",
        "tent": "relu(1 - abs(t - a)/w)/w - k*tent",
        "ramp": "relu(t - a) - relu(t - a - w) - k*ramp",
        "tail": "step(t - a)*exp(a - t) - k*tail",
        "cusp": "exp(-abs(t - a))",
        "paused": "(0 if a < t < a + w else -k)*paused",
        "square": "box^2",
    },
    initial=dict.fromkeys(["box", "tent", "ramp", "tail", "cusp", "square"], 0) | {"paused": 1},
)


def find_exact_pulses(time, a, w, k):
    time, a, w, k = map(mp.mpf, (time, a, w, k))

    def after_step(moment):
        return -mp.expm1(-k * max(time - moment, 0)) / k

    def after_ramp(moment):
        return (max(time - moment, 0) - after_step(moment)) / k

    since, inside = max(time - a, 0), min(max(time - a, 0), w)
    decay = mp.exp(-k * (since - inside))
    height = -mp.expm1(-k * inside) / k / w
    tent = (after_ramp(a - w) - 2 * after_ramp(a) + after_ramp(a + w)) / w**2
    if time > a + w:
        tent = mp.exp(-k * since) * (2 * mp.sinh(k * w / 2) / (k * w)) ** 2
    rise = (inside + 2 * mp.expm1(-k * inside) / k - mp.expm1(-2 * k * inside) / (2 * k)) / k**2
    return {
        "box": height * decay,
        "tent": tent,
        "ramp": after_ramp(a) - after_ramp(a + w),
        "tail": (mp.exp(-since) - mp.exp(-k * since)) / (k - 1),
        "cusp": mp.exp(min(time - a, 0)) - mp.exp(-a) - mp.expm1(-since),
        "paused": mp.exp(-k * (time - inside)),
        "square": rise / w**2 + height**2 * (1 - decay**2) / (2 * k),
    }


def test_a_spring_whose_force_is_switched_off():
    closed = SPRING.derive().closed_form()
    s = closed.frequency
    expected = (1 - sp.exp(-5 * s)) / (s * (s**2 + s + 1))
    assert sp.simplify(closed.written_out(closed.transform["x"]) - expected) == 0
    assert closed.verify() == "exact" and closed.limits["x"] == 0
    found = SPRING.solve([4, 6, 405])
    assert found.attrs["method"] == "closed-form"
    np.testing.assert_allclose(found.x[:2], [1.153122768, 0.6619896474], rtol=1e-9)
    # By now the two shifted terms cancel to 87 digits.
    flow = mp.matrix([[0, 1], [-1, -1]])
    late = float((mp.expm(400 * flow) - mp.expm(405 * flow))[0, 0])
    assert found.x[2].item() == pytest.approx(late, rel=1e-13, abs=0)
    for form in (closed.solution, closed.explicit):
        value = complex(closed.evaluate(form["x"], {"t": 405}))
        assert value == pytest.approx(late, rel=1e-13, abs=0)


@settings(max_examples=min(settings().max_examples, 200))
@given(st.integers(0, 15), st.integers(-15, 0), st.integers(-12, 2), st.integers(-3, 3))
@example(4, -15, -7, 2)  # narrower than the last digit of its time
def test_late_and_narrow_pulses_keep_their_digits(lateness, narrowness, slowness, wait):
    a, w, k = 1.3 * 10.0**lateness, 0.7 * 10.0**narrowness, 0.3 * 10.0**slowness
    times = [a / 2, a - w / 3, a + w / 3, a + 2 * w, a + 10.0**wait, a + 100 / k, 1e15, 1e300]
    found = PULSES.solve(times, method="closed-form", a=a, w=w, k=k)
    with mp.workdps(400):
        exact = [find_exact_pulses(time, a, w, k) for time in times]
    for name in exact[0]:
        expected = [float(each[name]) for each in exact]
        np.testing.assert_allclose(found[name], expected, rtol=1e-12, atol=1e-120, err_msg=name)


FORCINGS = [
    "step(t - a)*step(b - t)*sin(2*t)",
    "t^2 if a <= t < b else 1",
    "1 if t < a else 2 if t < b else exp(-t)",
    "max(0, min(1, (t - a)/b))",
    "min(1, a*t)",
    "max(exp(-a*t), 0.3)",
    "step((t - a)*(b - t))",
    "step(a*t^2 - t - b)",
    "sign(relu(t - a)) + (1 if relu(t - b) > 0 else 0)",
    "exp(-min(t, b))",
]


def integrate_forcing(rate, values, weight, end):
    """By the midpoint rule on a fine grid, which needs no knowledge of the switches."""
    times = (np.arange(400_000) + 0.5) * end / 400_000
    forcing = make_function([t], rate.subs(values | {x: 0}))(times)
    return np.mean(forcing * weight(times)) * end


@pytest.mark.parametrize("forcing", FORCINGS)
def test_any_spelling_holds_for_any_order_of_the_switches(forcing):
    model = symdyn.Model(
        parameters={"a": 1, "b": 2}, equations={"x": f"({forcing}) - x"}, initial={"x": 0}
    )
    closed = model.derive().closed_form()
    assert closed.verify() == "exact"
    for a, b in ((1, 2.5), (2.5, 1), (2, 2), (-0.5, 1), (0, -2)):
        values = {"a": a, "b": b}
        exact = integrate_forcing(closed.rates[x], values, lambda s: np.exp(s - 3), 3)
        for form in (closed.solution, closed.explicit):
            value = closed.evaluate(form["x"], values | {"t": 3})
            if value.is_finite or form is closed.solution:  # rates coincide at a = 1 and a = 0
                assert complex(value) == pytest.approx(exact, abs=1e-4), values


def test_coefficients_that_switch_are_solved_piece_by_piece():
    model = symdyn.Model(
        parameters={"a": 1, "b": 2},
        equations={"x": "-x*(1 + step(t - a) + 2*step(t - b))"},
        initial={"x": 1},
    )
    closed = model.derive().closed_form()
    assert closed.verify() == "exact" and closed.timescales["x"] == sp.Rational(1, 4)
    for a, b in ((1, 2), (2, 1), (-1, 3)):

        def exact(time, a=a, b=b):
            return mp.exp(-time - max(time - max(a, 0), 0) - 2 * max(time - b, 0))

        for time in (0, 1, 1.5, 4):
            value = closed.evaluate(closed.solution["x"], {"a": a, "b": b, "t": time})
            assert float(value) == pytest.approx(float(exact(time)), rel=1e-14)
        transform = closed.evaluate(closed.transform["x"], {"a": a, "b": b, "s": 1})
        expected = mpmath.fp.quad(lambda s: float(mp.exp(-s) * exact(s)), [0, 1, 2, 3, 20])
        assert float(transform) == pytest.approx(expected, rel=1e-10)


def test_poles_and_limits_are_those_after_the_last_switch():
    model = symdyn.Model(
        parameters={"T": 2},
        equations={"x": "exp(t)*step(1 - t)", "y": "min(t/T, 1) - 2*y"},
        initial={"x": 0, "y": 0},
    )
    closed = model.derive().closed_form()
    assert closed.poles["x"] == (0,)
    limits = [float(closed.evaluate(closed.limits[name], {"T": 2})) for name in "xy"]
    assert limits == pytest.approx([np.e - 1, 0.5], rel=1e-14)
    assert closed.specialize(T=3).limits["y"] == sp.Rational(1, 2)


@pytest.mark.parametrize(
    ("error", "failure"),
    [(step(t - 5) * E(t - 5, 1, 2), "fails its equation"), (step(t - 5), "fails|jumps")],
)
def test_verify_catches_an_error_after_a_switch(error, failure):
    closed = pickle.loads(pickle.dumps(SPRING.derive().closed_form()))
    closed.solution[x] += error / 10**20
    with pytest.raises(symdyn.RunError, match=failure):
        closed.verify()


@pytest.mark.parametrize(
    ("rate", "cause"),
    [
        ("sign(sin(t)) - x", r"switch wherever 'sin\(t\)' changes sign"),
        ("-min(t, 1)*x", "not linear with fixed coefficients"),
        ("step(t - x)", "not a polynomial in the state"),
        (" + ".join(f"step(t - {k + 1})" for k in range(40)), "more than 32 times"),
    ],
)
def test_refusals_name_their_cause(rate, cause):
    with pytest.raises(symdyn.UnsupportedError, match=cause):
        symdyn.Model(equations={"x": rate}, initial={"x": 1}).derive().closed_form()


def test_the_document_shows_the_shifted_solution():
    document = SPRING.derive().latex()
    assert "shift theorem" in document and r"\mathrm{e}^{-5 s}" in document


def test_a_closed_form_pickles_after_it_has_been_read():
    for model in (SPRING, symdyn.load("teacher_mixture")):
        closed = model.derive().closed_form()
        formulas = closed.exponentials
        copy = pickle.loads(pickle.dumps(closed))
        assert copy.exponentials == formulas and copy.transform == closed.transform


def test_evaluating_leaves_the_global_precision_alone(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("the precision that all threads share was set")

    matrix = sp.ImmutableMatrix([[0, 1, 0], [0, 0, 1], [-1, -9, -7]])
    monkeypatch.setattr(mpmath, "workprec", refuse)
    assert abs(E(1, 1, 2).evalf(50) - (sp.exp(-1) - sp.exp(-2)).evalf(60)) < 1e-49
    root = Eigenvalue(1, *matrix).evalf(50)
    assert abs(root**3 + 7 * root**2 + 9 * root + 1) < 1e-46
