"""The nested quadrature against closed forms and dense one-dimensional references."""

import math

import numpy as np
import pytest
from quadrature_cases import INTEGRANDS, average, many_field_problem, runtime, two_field_errors
from scipy.special import erf, expit, ndtr

from symdyn.codegen.array_quadrature import vectorise_quadrature
from symdyn.codegen.runtime import quadrature as example

NAMES = list(INTEGRANDS)
LOGISTIC = NAMES[0]


@pytest.mark.parametrize("name", NAMES[:10])
def test_two_fields_at_any_variance_and_correlation(name):
    assert np.max(list(two_field_errors(name, 80))) < 2e-8


ON_ARRAYS = {
    "step(u) sigmoid(-w) u": lambda u, w: (u > 0) * u * expit(-w),
    "step(u) step(w)": lambda u, w: 1.0 * (u > 0) * (w > 0),
    "tanh'(u) u^2 erf(w)": lambda u, w: (1 - np.tanh(u) ** 2) * u * u * erf(w),
    "step(u) exp(w)": lambda u, w: (u > 0) * np.exp(w),
    "cos(u) cos(w)": lambda u, w: np.cos(u) * np.cos(w),
    "tanh(u) w^4": lambda u, w: np.tanh(u) * w**4,
}


@pytest.mark.parametrize("name", ON_ARRAYS)
def test_numpy_is_as_accurate_or_else_declines(name):
    quadrature = vectorise_quadrature(
        lambda _, z, extra: ON_ARRAYS[name](*z), vars(runtime), lambda *_: math.nan
    )

    def average_arrays(name, mean, cov):
        return quadrature(0, mean, cov, np.array(INTEGRANDS[name][0]), np.zeros(0), 0)

    errors = np.array(list(two_field_errors(name, 80, average=average_arrays)))
    assert np.nanmax(errors) < 2e-8 and np.isnan(errors).mean() < 0.6


@pytest.mark.parametrize("name", NAMES[11:15])
@pytest.mark.parametrize("variance", [0.01, 0.2, 1, 3])
def test_three_and_four_fields(name, variance):
    rng = np.random.default_rng(0)
    for _ in range(3):
        mean, cov, expected = many_field_problem(name, variance, rng)
        assert abs(average(name, mean, cov) - expected) < 3e-7


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_three_jumps_of_any_rank_give_the_arcsine_law(rank):
    rng = np.random.default_rng(rank)
    for _ in range(10):
        vectors = rng.normal(size=(3, rank)) + 0.5
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        angles = np.arcsin(np.clip(unit @ unit.T, -1, 1))[np.triu_indices(3, 1)]
        found = average("step(u) step(w) step(v)", np.zeros(3), vectors @ vectors.T)
        assert found == pytest.approx(1 / 8 + angles.sum() / (4 * math.pi), abs=1e-8)


def test_three_jumps_that_bound_a_triangle():
    """The corners are kinks of the outer integral that nothing announces."""
    vectors, mean = np.array([[1, 0], [0, 1], [-1, -1.0]]), [0, 0, 1.3]
    found = average("step(u) step(w) step(v)", mean, vectors @ vectors.T)
    assert found == pytest.approx((ndtr(1.3 / math.sqrt(2)) - 0.5) ** 2, abs=1e-8)


def test_polynomial_directions_are_exact():
    root = np.random.default_rng(0).normal(size=(3, 3))
    c = root @ root.T
    wick = c[0, 0] * c[1, 2] + 2 * c[0, 1] * c[0, 2]
    assert average("a^2 b c", np.zeros(3), c) == pytest.approx(wick, rel=1e-13)


def test_fields_without_variance_are_constants():
    half_normal = 1 / math.sqrt(2 * math.pi)
    assert average(LOGISTIC, [0, 0], [[1, 0], [0, 0]]) == pytest.approx(half_normal / 2, abs=1e-10)
    assert average(LOGISTIC, [2, 0], np.zeros((2, 2))) == 1
    nearly = average(LOGISTIC, [0, 0], [[1, 1e-17], [1e-17, -1e-18]])
    assert nearly == pytest.approx(half_normal / 2, abs=1e-10)


@pytest.mark.parametrize("half_width", [1, 1e-2, 1e-4])
def test_two_jumps_between_neighbouring_nodes_are_found(half_width):
    found = average("step(p - (u - 3)^2)", [2.2], [[1]], half_width**2)
    assert found == pytest.approx(ndtr(0.8 + half_width) - ndtr(0.8 - half_width), abs=1e-11)


def test_mild_singularities_converge():
    root = 2**0.25 * math.gamma(0.75) / math.sqrt(math.pi)
    assert average("|u|^p", [0], [[1]], 0.5) == pytest.approx(root, abs=1e-8)
    logarithm = -(np.euler_gamma + math.log(2)) / 2
    assert average("log|u|", [0], [[1]]) == pytest.approx(logarithm, abs=1e-8)


def test_growth_is_followed_into_the_tails():
    assert average("exp(u^2)", [0], [[0.4]]) == pytest.approx(math.sqrt(5), abs=1e-8)
    assert average("step(u) exp(w)", [1, -112.5], [[0, 0], [0, 225]]) == pytest.approx(1, abs=1e-8)


def test_a_jump_far_out_in_a_heavy_tail():
    found = average("step(u) exp(w)", [7.3, 0], [[1, -4.8], [-4.8, 225]])
    assert found == pytest.approx(math.exp(112.5) * ndtr(2.5), rel=1e-9)
    behind = average("step(u) exp(w)", [-9, 0], [[1, 8], [8, 100]])
    assert behind == pytest.approx(math.exp(50) * ndtr(-1), rel=1e-9)


def test_a_large_integrand_that_cancels():
    sd, r = np.array([2.32524931, 75.9707922]), 0.403103755
    assert abs(average("tanh(u) w^4", [0, 0], np.outer(sd, sd) * [[1, r], [r, 1]])) < 1e-6


def test_what_has_no_average_gives_nan():
    assert math.isnan(average("|u|^p", [0.3], [[1]], -1))
    assert math.isnan(average("|u|^p", [0.3], [[1]], -2))
    assert math.isnan(average("exp(u^2)", [0], [[0.5]]))
    assert math.isnan(average(LOGISTIC, [0, 0], [[1, math.nan], [math.nan, 1]]))


def test_the_result_is_smooth_enough_for_an_ode_solver():
    path = np.linspace(0, 1, 1001)
    values = [average(LOGISTIC, [0, 0], [[1, 2 * s], [2 * s, 1 + 8 * s]]) for s in path]
    assert np.abs(np.diff(values, 5)).max() < 1e-9


def test_the_example_integrand_and_kink_agree():
    z, level = np.array([2.0]), np.array([5.0])
    assert example.integrand.py_func(1, z, level) == -example.kink.py_func(1, 0, z, level) == 1
