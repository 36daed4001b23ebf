"""Exact averages of sines, cosines and Gaussian bumps, and of fields with no variance."""

import numpy as np
import pytest
import sympy as sp

import symdyn

MEAN, COV = [0.3, -0.7], [[0.8, 0.3], [0.3, 0.5]]


def integrate(function):
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    normal = np.array(np.meshgrid(nodes, nodes)).reshape(2, -1)
    a, b = np.linalg.cholesky(COV) @ normal + np.array(MEAN)[:, None]
    return np.outer(weights, weights).ravel() @ function(a, b) / (2 * np.pi)


@pytest.mark.parametrize(
    "formula",
    [
        "sin(a)",
        "a*b^2*cos(2*a - b + 1)",
        "sin(a)^2*cos(b)^3",
        "exp(a)*sin(b)",
        "exp(-a^2)",
        "a*exp(-(a - 1)^2/2 - (a + b)^2)",
        "exp(-b^2/4)*cos(3*a)",
        "erf(a)*exp(-b^2)",
        "expm1(a)*erfc(b)",
    ],
)
def test_against_gauss_hermite(formula):
    function = sp.lambdify("a, b", sp.sympify(formula.replace("expm1(a)", "(exp(a) - 1)")), "scipy")
    exact = symdyn.expectation(formula, ["a", "b"], MEAN, COV)
    assert float(exact) == pytest.approx(integrate(function), rel=1e-10)


def test_in_symbols():
    m, v = sp.symbols("m v", positive=True)
    assert symdyn.expectation("cos(x)", ["x"], [m], [[v]]) == sp.exp(-v / 2) * sp.cos(m)
    bump = symdyn.expectation("exp(-x^2/2)", ["x"], [0], [[v]])
    assert sp.simplify(bump - 1 / sp.sqrt(1 + v)) == 0


def test_a_bump_upside_down_may_diverge():
    assert symdyn.expectation("exp(x^2/4)", ["x"], [0], [[1]]) == sp.sqrt(2)
    with pytest.raises(symdyn.UnsupportedError, match="diverges"):
        symdyn.expectation("exp(x^2)", ["x"], [0], [[1]])


@pytest.mark.parametrize(("mean", "value"), [(0, 0), (2, 2), (-1, 0)])
def test_relu_at_variance_zero(mean, value):
    assert symdyn.expectation("relu(x)", ["x"], [mean], [[0]]) == value


def test_a_periodic_student_has_exact_equations_that_agree_with_sgd():
    model = symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": 0.5, "w.u": 0.2},
        clusters={"all": {"label": "sin(u)"}},
        student={"output": "sin(w)", "loss": "(y - yhat)^2/2"},
        training={"learning_rate": 0.5},
    )
    assert all(average.exact for average in model.derive().averages.values())
    verdict = model.check([1, 4], dim=2000)
    assert verdict.agrees and verdict.conclusive
