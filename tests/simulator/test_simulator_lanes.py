"""The vector arithmetic and the random numbers that the simulator is made of."""

import mpmath
import numba
import numpy as np
import pytest
from scipy import special, stats

from symdyn.model.functions import CALLABLE
from symdyn.simulator.code import draws, lanes, maths
from symdyn.simulator.code.kernels import chi_square

TRUTH = {
    "exp": (mpmath.exp, np.exp),
    "log": (mpmath.log, np.log),
    "erf": (mpmath.erf, special.erf),
    "tanh": (mpmath.tanh, np.tanh),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), special.expit),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), lambda x: np.logaddexp(x, 0)),
}


@numba.njit(error_model="numpy")
def _apply(x, out):
    for k in range(len(x)):
        z, row = lanes.rows(x, k)[0], lanes.rows(out, 6 * k)
        row[0], row[1], row[2] = maths.exp(z), maths.log(z), maths.erf(z)
        row[3], row[4], row[5] = maths.tanh(z), maths.sigmoid(z), maths.softplus(z)


def applied(name, points):
    x = lanes.zeros(len(points))
    x[:] = np.array(points)[:, None]
    out = lanes.zeros(len(x), 6)
    _apply(x, out)
    return out[:, list(TRUTH).index(name), -1]


@pytest.mark.parametrize("name", TRUTH)
def test_functions_are_good_to_the_last_places(name):
    sizes = np.r_[np.geomspace(1e-300, 700, 300), np.linspace(0.003, 8, 700), 1 - 1e-9]
    points = np.r_[sizes, 1 / sizes] if name == "log" else np.r_[sizes, -sizes]
    with mpmath.workdps(30):
        truth = [float(TRUTH[name][0](mpmath.mpf(x))) for x in points]
    np.testing.assert_allclose(applied(name, points), truth, rtol=1e-15)


@pytest.mark.parametrize("name", TRUTH)
def test_functions_meet_the_ends_of_the_floats(name):
    points = np.array([0, 5e-324, 1e-310, 709.7, 710, 800, 1e300, np.inf, np.nan])
    points = np.r_[points, -points]
    with np.errstate(all="ignore"):
        truth = TRUTH[name][1](points)
    np.testing.assert_allclose(applied(name, points), truth, rtol=1e-13, atol=1e-307)


def test_every_function_of_formulas_exists_on_lanes():
    spelled_otherwise = {"abs", "gelu", "max", "min"}
    assert {name for name in CALLABLE if not hasattr(maths, name)} == spelled_otherwise


@numba.njit(error_model="numpy")
def _draw(streams, degrees, out):
    stream = lanes.rows(streams, 0)
    for k in range(len(out)):
        row = lanes.rows(out, 5 * k)
        row[0], row[1] = draws.draw_uniform(stream, 1.0), draws.draw_uniform(stream, 1.0)
        row[2], row[3] = draws.normal_pair(row[0], row[1])
        row[4] = chi_square(stream, degrees, row[3])


def drawn(count, degrees=0, words=None):
    """Two uniforms, the two normals made of them, and a chi-square, by draw and lane."""
    streams, out = lanes.zeros(draws.STREAM_ROWS), lanes.zeros(count, 5)
    streams.view(np.uint64)[:] = random_words(0) if words is None else words
    _draw(streams, degrees, out)
    return np.moveaxis(out, 1, 0)


def random_words(seed):
    return np.random.PCG64(seed).random_raw((draws.STREAM_ROWS, lanes.WIDTH))


def xoshiro(state):
    """xoshiro256++ in plain integers."""
    mask = 2**64 - 1
    while True:
        total = (state[0] + state[3]) & mask
        yield ((total << 23 | total >> 41) + state[0]) & mask
        shifted = state[1] << 17 & mask
        state[2] ^= state[0]
        state[3] ^= state[1]
        state[1] ^= state[2]
        state[0] ^= state[3]
        state[2] ^= shifted
        state[3] = (state[3] << 45 | state[3] >> 19) & mask


def test_each_lane_is_a_xoshiro_stream():
    known = xoshiro([1, 2, 3, 4])  # the test vector of the Rust crate rand_xoshiro
    assert [next(known) for _ in range(3)] == [41943041, 58720359, 3588806011781223]
    uniforms = np.moveaxis(drawn(500)[:2], 0, 1).reshape(1000, lanes.WIDTH)
    for lane, state in zip(uniforms.T, random_words(0).T.tolist(), strict=True):
        words = xoshiro(state)
        assert lane.tolist() == [((next(words) >> 12) + 0.5) / 2**52 for _ in lane]


def test_normals_are_the_box_muller_transform():
    radial, turn, first, second, _ = drawn(50_000)
    truth = np.sqrt(-2 * np.log(radial)) * np.exp(2j * np.pi * (turn - 0.5))
    np.testing.assert_allclose(first + 1j * second, truth, rtol=3e-15)
    assert stats.kstest(np.r_[first, second].ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("degrees", [1, 2, 3, 7, 40, 1000, 10**9])
def test_chi_square_has_its_law(degrees):
    sample = drawn(50_000, degrees)[4].ravel()
    assert stats.kstest(sample, stats.chi2(degrees).cdf).pvalue > 1e-3
    shifted = stats.chi2(degrees, loc=0.03 * np.sqrt(degrees))
    assert stats.kstest(sample, shifted.cdf).pvalue < 1e-6


def test_a_rejection_in_one_lane_leaves_the_others_alone():
    words = random_words(1)
    words[:, 3] = random_words(0)[:, 3]
    assert (drawn(2000, 2, words)[..., 3] == drawn(2000, 2)[..., 3]).all()
