"""Plateaus, breaks, stiffness and failure."""

import numpy as np
import pytest
import scipy
from scipy.linalg import expm

import symdyn
from symdyn.solve.integrate import integrate, take_steps
from symdyn.solve.ode import Ode


def plain(rate, start, **parameters):
    return symdyn.Model(parameters=parameters, equations={"m": rate}, initial={"m": start})


@pytest.mark.parametrize("start", [1e-9, 1e-30, 1e-200])
def test_escape_from_a_tiny_start(start):
    half = -np.log(start) - np.log(3) / 2
    ode = Ode(lambda t, m: m * (1 - m**2), np.array([start]))
    np.testing.assert_allclose(integrate(ode, np.array([half, 1000]))[:, 0], [0.5, 1], rtol=1e-6)


def test_escape_along_a_hidden_direction_of_a_stiff_system():
    matrix = np.array([[-1000.0, 1000.1], [1000.1, -1000.0]])
    rest, offset = np.array([1.0, 2.0]), np.array([0.5 + 1e-10, -0.5 + 1e-10])
    ode = Ode(lambda t, y: matrix @ (y - rest), rest + offset, rtol=1e-11)
    expected = expm(200 * matrix) @ np.full(2, 1e-10)
    np.testing.assert_allclose(integrate(ode, np.array([200.0]))[0] - rest, expected, rtol=1e-3)


def test_a_dive_far_below_the_tolerance_comes_back():
    ode = Ode(lambda t, m: (t - 15) * m, np.array([1.0]))
    np.testing.assert_allclose(integrate(ode, np.array([30.0])), 1, rtol=1e-6)


def test_a_stiff_problem_takes_few_steps():
    def robertson(t, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return np.array([-slow, slow - fast, fast])

    taken = list(take_steps(Ode(robertson, np.array([1.0, 0, 0])), 40.0))
    assert len(taken) < 2000
    assert taken[-1].y[0] == pytest.approx(0.7158270687, rel=1e-7)


@pytest.mark.parametrize(
    ("forcing", "total"),
    [
        ("1 if 500 < t < 505 else 0", 5),
        ("step(t - 500)*step(500.000001 - t)", 1e-6),
        ("exp(-(t - 500)^2)", np.sqrt(np.pi)),
        ("step(sin(pi*t/50))", 500),
        ("relu(1 - abs(t - 700))", 1),
        ("1/cosh(1e3*(t - 300))^2", 2e-3),
        ("1 if (t - 400)^2 < 1e-8 else 0", 2e-4),
        ("sigmoid(1e4*(t - 300)) - sigmoid(1e4*(t - 300.01))", 0.01),
    ],
)
def test_no_pulse_is_missed(forcing, total):
    assert plain(forcing, 0).solve(1000, method="ode").m.item() == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize(
    ("rhs", "start", "exact"),
    [
        (lambda t, y: np.array([y[1], -y[0]]), [1, 0], np.cos),
        (
            lambda t, y: np.array([*y[1:], y[0]]),
            [1, 0, 0, 0],
            lambda t: (np.cos(t) + np.cosh(t)) / 2,
        ),
        (lambda t, y: t - y, [0], lambda t: t + np.expm1(-t)),
        (lambda t, y: t * np.exp(-t) + 0 * y, [0], lambda t: -np.expm1(-t) - t * np.exp(-t)),
        (lambda t, y: np.tanh(t) + 0 * y, [0], lambda t: np.log(np.cosh(t))),
    ],
)
def test_the_first_steps_do_not_depend_on_a_distant_horizon(rhs, start, exact):
    steps = take_steps(Ode(rhs, np.array(start, float)), 1e15)
    step = next(step for step in steps if step.end >= 1)
    assert step.interpolant()(1.0)[0] == pytest.approx(exact(1), rel=1e-7)


def test_a_narrow_pulse_in_the_state_is_not_stepped_over():
    equations = {"x": "1", "y": "exp(-((x - 300)/1e-3)^2)"}
    result = symdyn.Model(equations=equations, initial={"x": 0, "y": 0}).solve(1e9)
    assert result.y.item() == pytest.approx(1e-3 * np.sqrt(np.pi), rel=1e-6)


@pytest.mark.parametrize("solver", ["LSODA", "Radau", "BDF", "DOP853"])
def test_scipy_reads_the_absolute_tolerance_at_each_step(solver):
    """`Floors` changes it in place."""

    def count_steps(later):
        floors = np.array([1e-100])
        stepper = getattr(scipy.integrate, solver)(
            lambda t, y: -y, 0, [1], 30, rtol=1e-8, atol=floors
        )
        stepper.step()
        floors[:] = later
        return sum(1 for _ in iter(lambda: stepper.step() or stepper.status, "finished"))

    assert count_steps(1e-3) < count_steps(1e-100) / 2


def test_a_blow_up_is_reported_with_its_time():
    with pytest.raises(symdyn.DivergenceError, match="diverges at t = 2") as caught:
        plain("m^2", 0.5).solve([1, 3])
    assert caught.value.time == pytest.approx(2, rel=1e-6)


def test_a_blow_up_as_slow_as_a_logarithm_is_a_divergence():
    with pytest.raises(symdyn.DivergenceError) as caught:
        plain("exp(m) - m", 0).solve(2)
    expected = scipy.integrate.quad(lambda m: 1 / (np.exp(m) - m), 0, 50)[0]
    assert caught.value.time == pytest.approx(expected, rel=1e-6)


def test_both_methods_report_the_same_divergence():
    times = []
    for method in ("ode", "closed-form"):
        with pytest.raises(symdyn.DivergenceError) as caught:
            symdyn.load("teacher_mixture", eta=10).solve([1, 1000], method=method)
        times.append(caught.value.time)
    assert times[0] == pytest.approx(times[1], rel=1e-2)


def test_leaving_the_domain_is_a_failure_and_not_a_result():
    with pytest.raises(symdyn.RunError, match="t = 1"):
        plain("-1 + 1e-30*log(m)", 1).solve(2)


def test_times_in_any_order():
    result = plain("-m^3", 1).solve([4, 0, 1.5, 4])
    np.testing.assert_allclose(result.m, [1 / 3, 1, 1 / 2, 1 / 3], rtol=1e-8)


def test_unknowns_with_a_width():
    model = symdyn.Model(
        parameters={"x0": [1, 2, 6], "n": "len(x0)"},
        equations={"x[i]": "sum(x[j] for j in range(n))/n - x[i]"},
        sizes={"x": "n"},
        initial={"x": "x0"},
        observables={"first": "x[0]"},
    )
    np.testing.assert_allclose(model.solve(1).x[0], 3 + np.array([-2, -1, 3]) / np.e, rtol=1e-8)
    assert model.solve(1, x0=[0, 2]).first.item() == pytest.approx(1 - 1 / np.e)


@pytest.mark.parametrize("tiny", [1e-150, 1e-200, 1e-280])
def test_one_tiny_start_does_not_stall_the_others(tiny):
    equations = {"u": "u - u^3", "x": "1 - x^2", "v": "x", "w": "v*x"}
    start = {"u": tiny, "x": 0, "v": 0, "w": 0}
    result = symdyn.Model(equations=equations, initial=start).solve([2, -np.log(tiny)])
    np.testing.assert_allclose(result.v[0], np.log(np.cosh(2)), rtol=1e-8)
    np.testing.assert_allclose(result.u[1], np.sqrt(0.5), rtol=1e-5)


def test_a_wide_network_is_solved_without_jacobians(monkeypatch):
    monkeypatch.setattr("symdyn.solve.tolerances.Floors.difference_rates", lambda *_: 1 / 0)
    model = symdyn.load("committee", K=11, M=11, eta=0.3)
    assert 0 < model.solve(200, tolerance=1e-10).loss.item() < model.solve(0).loss.item()
