"""Hermite coefficients, general terms and kernels against known formulas and reference values."""

import json
from pathlib import Path

import mpmath
import numpy as np
import pytest
import sympy as sp

import symdyn
from symdyn.gaussian.hermite.series import compute_series

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/single-index.json").read_text())
r, s = sp.symbols("r s")


@pytest.mark.parametrize("name", REFERENCE["hermite_coefficients"])
def test_reference_coefficients(command, name):
    formula = "max(z - 1/2, 0)" if name == "shifted_relu" else f"{name}(z)"
    found, expected = command("hermite", formula, "--degree", 8, "--json").json, REFERENCE
    expected = expected["hermite_coefficients"][name]
    np.testing.assert_allclose(found["coefficients"], expected, rtol=0, atol=1e-13)
    assert (found["exact"] is None) == (name in ("tanh", "sigmoid", "softplus"))
    # The solver's own series is found by another method, and its zeros must be exact.
    series = compute_series(symdyn.hermite(formula, 0, digits=3).formula).first(9)
    np.testing.assert_allclose(series, expected, rtol=0, atol=1e-13)
    assert list(series == 0) == [value == 0 for value in expected]


def shifted_relu(k, b):
    density = sp.exp(-(b**2) / 2) / sp.sqrt(2 * sp.pi)
    return density * sp.hermite_prob(k - 2, b) / sp.sqrt(sp.factorial(k))


def erf_term(k):
    size = 2 / sp.sqrt(3 * sp.pi) * sp.sqrt(sp.factorial(k)) / (sp.factorial(k // 2) * k)
    return (k % 2) * size * sp.Rational(-1, 3) ** (k // 2)


@pytest.mark.parametrize(
    ("formula", "known"),
    [
        ("relu", lambda k: shifted_relu(k, sp.S.Zero)),
        ("relu(z - 3/4)", lambda k: shifted_relu(k, sp.Rational(3, 4))),
        ("sign", lambda k: 2 * sp.sqrt(k + 1) * shifted_relu(k + 1, sp.S.Zero)),
        ("erf", erf_term),
        ("exp", lambda k: sp.sqrt(sp.E / sp.factorial(k))),
    ],
)
def test_general_terms(formula, known):
    found = symdyn.hermite(formula, 3)
    for k in (2, 3, 4, 5, 30, 31):
        assert sp.simplify(found.general_term.subs(found.k, k) - known(k)) == 0
    assert [found.general_term.subs(found.k, k).evalf() for k in range(2)] == pytest.approx(
        list(found.values[:2])
    )


@pytest.mark.parametrize(
    "formula",
    [
        "gelu(z)",
        "z if z > 0 else exp(z) - 1",
        "min(relu(z), 2)^2",
        "z * exp(-(z - 1)^2)",
        "tanh(50*z)",
        "step(sin(z))",
        "log(abs(z - 1/3))",
        "exp(z^2/5)",
        "He(7, z) - z^4/3",
    ],
)
def test_two_methods_agree(formula):
    found = symdyn.hermite(formula, 7)
    series = compute_series(found.formula)
    np.testing.assert_allclose(series.first(8), found.values, rtol=0, atol=1e-11)
    assert series.past(8)[7] == pytest.approx(float(found.remainder), abs=1e-9)


def test_requested_precision_across_a_kink():
    found = symdyn.hermite("tanh(z) * step(z - 1/3)", 2, digits=40)
    with mpmath.workdps(50):
        points = [mpmath.mpf(1) / 3, 2, 5, 10, 20]
        expected = mpmath.quad(lambda z: mpmath.tanh(z) * z * mpmath.npdf(z), points)
        assert not found.exact and abs(found.coefficients[1] - expected) < 1e-39


def test_information_exponent_and_remainder():
    exponents = {"relu": 1, "abs": 2, "z^3 - 3*z": 3, "He(12, z)": 12, "cos(z)": 2, "5": None}
    assert {f: symdyn.hermite(f, 1).information_exponent for f in exponents} == exponents
    assert symdyn.hermite("z^2", 1).remainder == 2
    assert sp.simplify(symdyn.hermite("sign", 1).remainder - (1 - 2 / sp.pi)) == 0


def test_kernels():
    known = {
        "relu": (sp.sqrt(1 - r**2) + r * sp.acos(-r)) / (2 * sp.pi),
        "erf": 2 / sp.pi * sp.asin(2 * r / 3),
        "exp": sp.exp(1 + r),
    }
    for formula, expected in known.items():
        kernel = symdyn.hermite(formula, 24).kernel()
        for form in (kernel.closed_form, kernel.series):
            assert abs((form - expected).subs(r, -0.3).evalf()) < 1e-14
    mixed = symdyn.hermite("relu").kernel(symdyn.hermite([0, 2, 1]))
    assert sp.expand(mixed.closed_form - s - s**2 / (2 * sp.sqrt(sp.pi))) == 0
    assert symdyn.hermite("tanh", 1).kernel().closed_form is None


def test_spellings():
    x = sp.Symbol("x")
    spellings = ("relu(x - b)", "max(z - 0.5, 0)", sp.Max(x - sp.S.Half, 0))
    first, *rest = (symdyn.hermite(each, 3, b=0.5).values for each in spellings)
    np.testing.assert_allclose(rest, [first, first], atol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["exp(z^2)"], "not square-integrable"),
        (["exp(z^2/4)"], "not square-integrable"),
        (
            ["1/(z - 0.3)"],
            "not square-integrable under the normal law: it grows too fast near z = 0.3",
        ),
        (["1/sqrt(abs(z))"], "not square-integrable"),
        (["log(z)"], "not a real number"),
        (["relu(y)"], "unknown name 'y'"),
        (["relu(z)", "--degree", -1], "degree must be"),
        (["tanh(z)", "--digits", 10**6], "digits must be"),
    ],
)
def test_refusals(command, arguments, reason):
    outcome = command("hermite", *arguments)
    assert (outcome.status, outcome.out) == (2, "") and reason in outcome.err


def test_table(command):
    out = command("hermite", "erf(z)", "--degree", 3, "--target", "[0, 1]").out
    assert "0.651470015870559" in out and "information exponent: 1" in out
    assert "U(r) = 2*asin(2*r/3)/pi" in out and "V(s) = " in out
