"""The solver on plain SymPy input, and its compiled form on systems given directly."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import symdyn
from symdyn.closed_form.divided import E
from symdyn.closed_form.laplace import solve_linear
from symdyn.codegen.runtime.exponentials import divided_differences, linear_flow
from symdyn.core.errors import ArgumentError, RunError, UnsupportedError

x, y, z, w, t, a, b, c = sp.symbols("x y z w t a b c")
VALUES = {a: 0.7, b: 1.9, c: 0.3}
SYSTEMS = {
    "repeated complex poles": ({x: y, y: z, z: w, w: -x - 2 * y - 3 * z - 2 * w}, (0, 0, 0, 1)),
    "oscillator": ({x: y, y: -b * x - a * y}, (1, 0)),
    "driven at resonance": ({x: y, y: -(a**2) * x + sp.cos(a * t)}, (1, 0)),
    "forced": ({x: -a * x + t * sp.exp(-a * t) + sp.sin(1 - 2 * t)}, (b,)),
    "time only in a product": ({x: t * sp.exp(-t)}, (0,)),
    "growing": ({x: 2**t + sp.cosh(t) + 0.5 * x}, (1,)),
    "conserved sum": ({x: b * y - a * x, y: a * x - b * y, z: x**2 - c * z}, (1, 0, 0)),
    "cubic cascade": ({x: 1 - x, y: x**3 - y, z: x * y - 2 * z}, (0, c, 0)),
    "cancelling squares": ({x: (x - 1) ** 2 - x**2}, (c,)),
    "at rest": ({x: sp.S.Zero}, (0,)),
    "irreducible cubic": ({x: y, y: z, z: -x - 9 * y - 6 * z}, (0, 0, 1)),
}


def solved(name):
    rates, starts = SYSTEMS[name]
    return solve_linear(rates, dict(zip(rates, starts, strict=True)), t)


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_form_agrees_with_a_numerical_solution(name):
    solution = solved(name)
    assert solution.verify() == ("numerical" if name == "irreducible cubic" else "exact")
    rhs = sp.lambdify([t, list(solution.rates)], [f.subs(VALUES) for f in solution.rates.values()])
    start = [float(first.subs(VALUES)) for first in solution.starts.values()]
    end = solve_ivp(rhs, (0, 3), start, "DOP853", rtol=1e-12, atol=1e-14).y[:, -1]
    for form in (solution.solution, solution.exponentials, solution.explicit):
        found = [complex(solution.evaluate(f, VALUES | {t: 3})) for f in form.values()]
        np.testing.assert_allclose(found, end, rtol=1e-9, atol=1e-11)


def test_repeated_complex_poles_keep_their_sign():
    """SymPy's own inversion of this transform gives -0.470781 at t = 3."""
    solution = solved("repeated complex poles")
    s = solution.frequency
    assert sp.simplify(solution.written_out(solution.transform[x]) - 1 / (s**2 + s + 1) ** 2) == 0
    assert not solution.explicit[x].has(sp.I)
    assert solution.explicit[x].subs(t, 3).n() == pytest.approx(0.470781, abs=1e-6)


def test_poles_timescales_and_limits():
    solution = solve_linear({x: 1 - a * x, y: x**2 - b * y, z: y}, {x: 0, y: 0, z: 0}, t)
    assert solution.poles[y] == (0, -a, -2 * a, -b)
    assert solution.timescales == {x: 1 / a, y: 1 / b, z: sp.oo}
    limits = {state: solution.written_out(limit) for state, limit in solution.limits.items()}
    assert limits == {x: 1 / a, y: 1 / (a**2 * b)}
    assert solved("driven at resonance").limits == solved("growing").limits == {}
    assert solved("driven at resonance").explicit[x] == sp.cos(a * t) + t * sp.sin(a * t) / (2 * a)


def test_new_names_avoid_those_in_use():
    taken = sp.symbols("s c1 gamma_x x_inf k1")
    solution = solve_linear({x: sum(taken) - (a + b) * x}, {x: 1 + a + b}, t)
    assert not {solution.frequency, *solution.definitions()} & set(taken)
    assert solution.verify() == "exact"


@pytest.mark.parametrize("name", ["oscillator", "irreducible cubic", "cubic cascade"])
def test_verify_catches_a_planted_error(name):
    solution = solved(name)
    solution.solution[y] += E(t, 1, 2) / 10**20
    with pytest.raises(RunError, match="fails its equation"):
        solution.verify()


@pytest.mark.parametrize(
    ("rates", "reason"),
    [
        ({x: x * (1 - x)}, r"x' holds x\*\*2"),
        ({x: x * y, y: -y}, r"x' holds x\*y"),
        ({x: -t * x}, r"x' holds t\*x"),
        ({x: sp.sqrt(y), y: -y}, "not a polynomial"),
        ({x: 1 / (1 + t)}, "depends on time"),
        ({x: sp.exp(-(t**2))}, "depends on time"),
        ({x: y**40, y: -y}, "degree above 16"),
        ({x: (y + z + w) ** 12, y: -y, z: -z, w: -w}, "more than 64 variables"),
        ({x: (a + b + c + y) ** 16, y: -y}, "too long"),
    ],
)
def test_refusals_give_their_reason(rates, reason):
    with pytest.raises(UnsupportedError, match=reason):
        solve_linear(rates, dict.fromkeys(rates, 1), t)


@pytest.mark.parametrize("name", ["committee", "logistic", "enzyme"])
def test_nonlinear_models_are_refused(name):
    with pytest.raises(UnsupportedError, match="no closed form"):
        symdyn.load(name).derive().closed_form()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"etta": 1}, "did you mean 'eta'"),
        ({"eta": "fast"}, "number or a SymPy expression"),
        ({"eta": float("nan")}, "number or a SymPy expression"),
        ({"eta": sp.Symbol("Q")}, "cannot depend"),
        ({"eta": sp.Symbol("v"), "v": sp.Symbol("eta")}, "cannot depend"),
        ({"delta_plus": 0}, "divides by zero"),
    ],
)
def test_specialising_refuses_bad_values(values, message):
    with pytest.raises(ArgumentError, match=message):
        symdyn.load("teacher_mixture").derive().closed_form().specialize(values)


def test_divided_differences_as_a_sympy_function():
    assert E(t, a, a, a) == t**2 * sp.exp(-a * t) / 2 and E(t, a, b) == E(t, b, a)
    assert sp.simplify(E(t, a, b).rewrite(sp.exp) * (a - b)) == sp.exp(-b * t) - sp.exp(-a * t)
    for variable in (t, a, b):
        f = E(t, a, a, b, 0)
        assert sp.simplify(f.diff(variable).rewrite(sp.exp) - f.rewrite(sp.exp).diff(variable)) == 0
    close = E(1, 1, 1 + sp.Rational(1, 10**14)).evalf()
    assert close == pytest.approx(np.exp(-1) * (1 - 0.5e-14), rel=1e-15)
    assert sp.latex(E(t, a, b) ** 2) == "E(a, b)^{2}"


GAPS = st.sampled_from([0, 1e-15, 1e-9, 1e-3, 0.1, 0.26, 0.7, 1.1, 2.3, 5, 40])


@given(st.lists(GAPS, min_size=10, max_size=10), st.floats(-3, 3), st.sampled_from([1e-9, 1, 7]))
def test_compiled_divided_differences_keep_their_relative_accuracy(gaps, lowest, time):
    rates = tuple(map(float, (lowest + np.cumsum(gaps))[::-1]))
    members = np.array([[k if k <= last else -1 for k in range(10)] for last in range(10)])
    found = divided_differences(float(time), rates, members)[:10]
    exact = [E(sp.Rational(time), *map(sp.Rational, rates[: k + 1])).evalf(20) for k in range(10)]
    np.testing.assert_allclose(found, np.array(exact, float), rtol=1e-11, atol=1e-290)


@pytest.mark.parametrize("time", [0, 1e-30, 1e-6, 3, 1e9])
@pytest.mark.parametrize(
    "matrix",
    [
        [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [-1, -2, -3, -2]],
        [[0, 0, 0, 1], [0, -0.1, 0, 0.3], [0, 1e-9, -1e-9, 0], [-2, 0, 0, 0]],
        [[-100, 3, 0, 0], [100, -3, 0, 1], [1, 0, 0, 0], [0, 0, 0, -1]],
    ],
    ids=["repeated complex poles", "undamped", "conserved sum"],
)
def test_the_matrix_exponential_holds_at_all_times(matrix, time):
    with mpmath.workdps(150):
        exact = [float(entry) for entry in mpmath.expm(mpmath.matrix(matrix) * time)[:, 3]]
    found = linear_flow(float(time), np.array(matrix, float), np.eye(4)[3], 4)
    np.testing.assert_allclose(found, exact, rtol=1e-13, atol=1e-300)


def test_a_compiled_oscillator_is_exact_at_every_damping():
    model = symdyn.Model(
        name="oscillator",
        parameters={"E": 2.0, "A": 1.0, "rates": 0.0},
        equations={"p": "y", "y": "-A*p - E*y + rates*sin(t)", "start": "p**2 - start"},
        initial={"p": 1, "y": 0, "start": 0},
    )
    times = np.array([0, 1e-3, 1, 10, 1e9])
    for damping in (2, 2 + 1e-13, 2 - 1e-13):
        found = model.solve(times, method="closed-form", E=damping).p
        np.testing.assert_allclose(found, (1 + times) * np.exp(-times), rtol=1e-10)
    undamped = model.solve(times, method="closed-form", E=0).p
    np.testing.assert_allclose(undamped, np.cos(times), atol=1e-12)
    driven = model.set(E=0, rates=1).solve(times[:4], method="closed-form")
    exact = np.cos(times) + (np.sin(times) - times * np.cos(times)) / 2
    np.testing.assert_allclose(driven.p, exact[:4], atol=1e-12)


def test_a_compiled_cascade_with_array_parameters_and_forcing():
    model = symdyn.Model(
        name="cascade",
        parameters={"k": [1.0, 1.0], "E": 1.0},
        equations={"x": "t*exp(-E*t) - k[0]*x", "y": "x**2 - k[1]*y"},
        initial={"x": "E", "y": 0},
    )
    times = [0, 0.1, 2, 20]
    for k in ([1, 2], [0, 0], [1 + 1e-9, 2 - 1e-9], [0.3, 5]):
        closed, ode = (model.solve(times, method=m, k=k) for m in ("closed-form", "ode"))
        np.testing.assert_allclose(closed.y, ode.y, rtol=1e-7, atol=1e-10)
    general = model.derive().closed_form()
    last = general.evaluate(general.solution[y], {"k": k, "E": 1, "t": 20})
    assert float(last) == pytest.approx(closed.y[-1].item(), rel=1e-12)
    special = general.specialize(k=[1, 2], E=1)
    assert sp.expand(special.explicit[x] * sp.exp(t)) == 1 + t**2 / 2
