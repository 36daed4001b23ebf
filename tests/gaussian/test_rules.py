"""The exact rules against numerical integration that shares nothing with them."""

import itertools

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri
from scipy.stats import qmc

import symdyn
from symdyn.codegen.cache import import_text
from symdyn.codegen.source import assemble_module
from symdyn.gaussian.methods import build_average, make_slots
from symdyn.model.evaluate import evaluate
from symdyn.model.formula import Scope, parse_formula
from symdyn.model.functions import sign
from symdyn.theory.code.kernels import write_kernels

Z = make_slots("z", 4)


def formula(text):
    return parse_formula(text, Scope(values=dict(zip("abcd", Z, strict=True))), "test")


def compiled(text, size, centred):
    average = build_average(formula(text), size, 0, centred)
    function = import_text(assemble_module("A test.", "", write_kernels([average]))).I

    def call(mean, cov):
        return function(*([] if centred else mean), *cov[np.triu_indices(size)])

    return average, call


def gauss_legendre(edges):
    """Nodes and weights for a standard normal, in panels between the edges (the last axis)."""
    x, w = np.polynomial.legendre.leggauss(24)
    half = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + half * (x + 1)
    weights = half * w * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)
    return nodes.reshape(*edges.shape[:-1], -1), weights.reshape(*edges.shape[:-1], -1)


def two_field_integral(text, mean, cov):
    """Split wherever a field is -1, 0 or 1, which covers every kink below."""
    root, kinks, grid = np.linalg.cholesky(cov), np.array([-1.0, 0, 1]), np.linspace(-14, 14, 29)
    x, wx = gauss_legendre(np.sort(np.r_[grid, np.clip((kinks - mean[0]) / root[0, 0], -14, 14)]))
    centre = (mean[1] + root[1, 0] * x)[:, None]
    edges = np.c_[np.tile(grid, (len(x), 1)), np.clip((kinks - centre) / root[1, 1], -14, 14)]
    y, wy = gauss_legendre(np.sort(edges))
    fields = {"z_1": (mean[0] + root[0, 0] * x)[:, None], "z_2": centre + root[1, 1] * y}
    return wx @ (evaluate(formula(text), fields, "test") * wy).sum(axis=1)


def sampled(text, mean, factor):
    """The mean and its standard error over scrambled Sobol points."""
    means = []
    for seed in range(8):
        z = mean + ndtri(qmc.Sobol(factor.shape[1], seed=seed).random_base2(16)) @ factor.T
        means.append(evaluate(formula(text), dict(zip(Z, z.T, strict=False)), "test").mean())
    return np.mean(means), np.std(means, ddof=1) / np.sqrt(len(means))


@st.composite
def laws(draw):
    mean = np.array([draw(st.floats(-1.5, 1.5)) for _ in range(2)])
    scale = np.array([draw(st.floats(0.3, 1.5)) for _ in range(2)])
    correlation = draw(st.floats(-0.9, 0.9))
    return mean, np.outer(scale, scale) * np.array([[1, correlation], [correlation, 1]])


EXACT = [
    "a*sign(b) + sign(a)*sign(b) + erf(a)*erf(2*b - 1)",
    "relu(a)*max(b, b/10) + abs(a - 1)*b^2",
    "gelu(a)*gelu(b) + exp(-a^2/3)*He(3, b) + exp(a/2)*step(b) + cosh(b)",
    "relu(1 - sign(a)*b) + sign(a*b) + min(1, max(-1, a))*b + sign(tanh(a))",
]
NUMERICAL = "tanh(a)*tanh(b) + softplus(-sign(a)*b) + sin(a)*relu(b - 1)"


@pytest.mark.parametrize("text", [*EXACT, NUMERICAL])
@pytest.mark.hypothesis
def test_two_fields_against_quadrature(text):
    average, call = compiled(text, 2, centred=False)
    assert average.exact == (text in EXACT)

    @given(laws())
    def agrees(law):
        tolerance = 1e-11 if average.exact else 1e-7
        assert call(*law) == pytest.approx(two_field_integral(text, *law), abs=tolerance)

    agrees()


def test_the_papers_two_integrals():
    x, y, mean_x, mean_y, shared = sp.symbols("x y mean_x mean_y shared")
    own, variance = sp.symbols("own variance", positive=True)
    law = [x, y], [mean_x, mean_y], [[own, shared], [shared, variance]]
    first = mean_x * sp.erf(mean_y / sp.sqrt(2 * variance))
    first += shared * sp.sqrt(2 / (sp.pi * variance)) * sp.exp(-(mean_y**2) / (2 * variance))
    assert sp.simplify(symdyn.expectation(x * sign(y), *law) - first) == 0
    assert sp.simplify(symdyn.expectation(x * sp.sign(y), *law) - first) == 0
    assert sp.expand(symdyn.expectation("x*y", *law)) == mean_x * mean_y + shared


def test_no_rule_is_a_refusal():
    x = sp.Symbol("x")
    with pytest.raises(symdyn.UnsupportedError, match="tanh"):
        symdyn.expectation(sp.tanh(x) ** 2, [x], [0], [[1]])


def test_the_spelling_of_a_kink_does_not_matter():
    x = sp.Symbol("x")
    spellings = ["relu(x)", "max(x, 0)", "(x + abs(x))/2", "x if x > 0 else 0", "x*step(x)"]
    spellings.append(sp.Piecewise((x, x > 0), (0, True)))
    values = [symdyn.expectation(each, [x], [0], [[1]]) for each in spellings]
    assert {sp.simplify(value) for value in values} == {1 / sp.sqrt(2 * sp.pi)}


@pytest.mark.parametrize("centred", [True, False])
def test_four_point_relu_at_generic_and_singular_covariances(centred):
    text = "step(a)*step(b)*relu(c)*relu(d)"
    average, call = compiled(text, 4, centred)
    assert average.exact
    rng = np.random.default_rng(0)
    vectors, shifts = rng.normal(size=(4, 4)), rng.normal(size=4) * (not centred) / 2
    cases = [(vectors[list(at)], shifts[list(at)]) for at in itertools.product([0, 1], repeat=4)][
        :8
    ]
    cases += [
        (vectors, shifts),
        (vectors[:, :2], shifts),
        (vectors[[0, 1, 2, 0]], shifts[[0, 1, 2, 0]]),
    ]
    for factor, mean in cases:
        expected, error = sampled(text, mean, factor)
        assert abs(call(mean, factor @ factor.T) - expected) < 6 * error + 1e-9
    if centred:
        assert call(shifts, np.full((4, 4), 3.0)) == pytest.approx(1.5, abs=1e-9)
        expected, error = sampled(text, shifts, vectors)
        assert abs(1.05 * call(shifts, vectors @ vectors.T) - expected) > 6 * error
