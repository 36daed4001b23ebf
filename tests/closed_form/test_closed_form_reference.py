"""The compiled closed form against values computed independently at 50 digits."""

import numpy as np
import pytest
import sympy as sp
from mixture_models import REFERENCE, random_mixture, settings_of, three_clusters
from scipy.integrate import solve_ivp

import symdyn
from symdyn.pipeline import bind_dynamics

pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
CASES = REFERENCE["cases"]


def gap(found, expected):
    """Relative above 1, absolute below."""
    return np.max(np.abs(np.asarray(found, float) - expected) / np.maximum(1, np.abs(expected)))


@pytest.fixture(scope="module")
def mixture():
    return symdyn.load("teacher_mixture").derive()


@pytest.fixture(scope="module")
def solution(mixture):
    return mixture.closed_form()


@pytest.mark.parametrize("name", CASES)
def test_states_losses_and_error_rates(mixture, name):
    case = CASES[name]
    result = mixture.solve(case["t"], method="closed-form", **settings_of(case))
    for quantity, expected in case["values"].items():
        assert gap(result[quantity], expected) < 1e-10, quantity


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["asymptote"]])
def test_limits_as_formulas_and_at_a_late_time(mixture, solution, name):
    values = settings_of(CASES[name])
    late = mixture.solve([1e9], method="closed-form", **values)
    formulas = {str(x): limit for x, limit in solution.limits.items()} | solution.observable_limits
    for quantity, expected in CASES[name]["asymptote"].items():
        assert gap(late[quantity], expected) < 1e-10, quantity
        assert gap(solution.evaluate(formulas[quantity], values), expected) < 1e-10, quantity


@pytest.mark.parametrize("name", ["resonance_q_r", "near_resonance_q_m", "critical_rate"])
def test_the_symbolic_solution_holds_at_resonances(solution, name):
    case = CASES[name]
    values = settings_of(case) | {"t": case["t"][6]}
    for state, formula in solution.solution.items():
        assert gap(solution.evaluate(formula, values), case["values"][str(state)][6]) < 1e-13


@pytest.mark.parametrize("t", [1e-100, 1e-12, 1e-6])
def test_small_times_keep_their_relative_accuracy(mixture, solution, t):
    values = settings_of(CASES["fig4_double_crossing"])
    result = mixture.solve([0, t], method="closed-form", **values)
    for state, formula in solution.solution.items():
        exact = float(solution.evaluate(formula, values | {"t": t}))
        assert list(result[str(state)].values) == [0, pytest.approx(exact, rel=1e-13, abs=0)]


def test_decay_rates_and_overflow(mixture):
    dynamics = bind_dynamics(mixture.set(settings_of(CASES["above_critical"]))._instance)
    rates = dynamics.decay_rates()
    assert sorted(rates.real) == pytest.approx(1.25 * np.array([-0.75, 1.5, 3.5, 7]))
    *settled, Q = dynamics.closed_form(1e9)
    assert np.isfinite(settled).all() and not np.isfinite(Q)


def test_three_clusters():
    case = REFERENCE["mixture_cases"]["three_clusters"]
    system = symdyn.Model(**three_clusters()).derive()
    result = system.solve([*case["t"], 1e9], method="closed-form")
    names = {"M": "M{}", "R": "R{}", "cluster_loss": "loss_c{}", "cluster_error": "error_c{}"}
    for key, values in case["values"].items():
        columns = [names[key].format(j) for j in (1, 2, 3)] if key in names else [key]
        found = np.array([result[column] for column in columns]).T.squeeze()
        assert gap(found, [*values, case["asymptote"][key]]) < 1e-10, key

    solution, Q = system.closed_form(), sp.Symbol("Q")
    assert solution.verify() == "numerical"
    at_one = system.parameters | {"t": 1}
    for formula in (solution.solution[Q], solution.exponentials[Q]):
        assert gap(sp.re(solution.evaluate(formula, at_one)), case["values"]["Q"][4]) < 1e-13
    assert gap(solution.evaluate(solution.limits[Q], at_one), case["asymptote"]["Q"]) < 1e-13

    rho, delta = (np.array(case["params"][key]) for key in ("rho", "delta"))
    K = rho @ delta + 0.05
    shifts = K + np.linalg.eigvalsh(np.sqrt(np.outer(rho, rho)) * case["params"]["shift_gram"])
    sums = (shifts[:, None] + shifts)[np.triu_indices(3)]
    expected = 0.4 * np.array([K, 2 * K - 0.4 * rho @ delta**2, *shifts, *sums])
    dynamics = bind_dynamics(system._instance)
    distances = np.abs(dynamics.decay_rates()[:, None] - expected)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-12
    critical = solution.evaluate(solution.critical_learning_rate, at_one)
    assert gap(critical, 2 * K / (rho @ delta**2)) < 1e-14


def test_six_clusters_solve_their_equations():
    system = symdyn.Model(**random_mixture(6)).derive()
    solution, values = system.closed_form(), system.parameters
    assert len(solution.poles[sp.Symbol("Q")]) == 1 + 6 + 1 + 21 + 1
    known = {sp.Symbol(name): value for name, value in values.items()}
    rates = [system.written_out(rate).xreplace(known) for rate in system.rates.values()]
    rhs = sp.lambdify([list(solution.rates)], rates)
    start = [known[x] for x in solution.starts.values()]
    ode = solve_ivp(lambda t, y: rhs(y), (0, 2), start, "DOP853", rtol=1e-12, atol=1e-14)
    found = solution.evaluate(solution.solution[sp.Symbol("Q")], values | {"t": 2})
    assert gap(found, ode.y[-1, -1]) < 1e-10
