"""The derivation, and its solution against the plain recursion and against enumeration."""

from itertools import product

import numpy as np
import pytest
import sympy as sp
from forecast_cases import anisotropic, group_losses, limit_of, moments_of, quiet, stepped

from symdyn.core.errors import DivergenceError, UnsupportedError
from symdyn.forecasting import moments as m
from symdyn.forecasting import volterra


def test_the_derived_equations_are_the_known_ones():
    equations, g = m.derive_moment_equations(), m.rate
    assert sp.expand(equations.mean_step - g * (m.b_i - (m.a_i + m.decay) * m.m_i)) == 0
    second = g * (m.b_i * m.m_j + m.b_j * m.m_i - (m.a_i + m.a_j) * m.S_ij) + g**2 * m.N_ij
    assert sp.expand(equations.second_step.subs(m.decay, 0) - second) == 0
    assert equations.readout == (1, -2, 1)


def test_the_noise_depends_on_two_eigenvalues_only_through_their_sum():
    noise, middle = m.derive_moment_equations().noise_response, (m.a_i + m.a_j) / 2
    assert sp.cancel(noise - noise.xreplace({m.a_i: middle, m.a_j: middle})) == 0


def test_the_numbers_follow_the_declared_loss():
    data, steps = anisotropic(), np.arange(60)
    doubled = m.derive_moment_equations(training_loss=(m.y - m.yhat) ** 2)
    shares, xx, xy, yy = moments_of(*data)
    losses = volterra.build_from_moments(doubled, shares, list(xx), xy, yy).losses(0.02, 0.0)
    np.testing.assert_allclose(losses(steps), stepped(data, 0.04, 60), rtol=1e-8)


@pytest.mark.parametrize("loss", [(m.y - m.yhat) ** 4, sp.exp(-m.y * m.yhat), m.yhat**2])
def test_a_loss_whose_moments_do_not_close_is_refused(loss):
    with pytest.raises(UnsupportedError):
        m.derive_moment_equations(training_loss=loss)


@pytest.mark.parametrize(
    ("dim", "offset", "names", "fraction", "decay"),
    [
        (1, 0, "ab", 0.5, 0),
        (2, 0, "a", 0.9, 0),
        (60, 0, "abc", 0.1, 0),
        (60, 0, "ab", 0.99, 0.3),
        (60, 30, "ab", 0.995, 0),  # one huge eigenvalue, whose mode alternates in sign for long
    ],
)
def test_every_step_equals_the_recursion(dim, offset, names, fraction, decay):
    data = anisotropic(dim, offset=offset, names=names)
    rate = fraction * limit_of(*data, weight_decay=decay)
    result = quiet(*data, lr=rate, steps=range(2100), weight_decay=decay)
    np.testing.assert_allclose(group_losses(result), stepped(data, rate, 2100, decay), rtol=1e-7)


def enumerated(x, y, groups, rate, count):
    """The exact expectation, over every sequence of rows."""
    squares = []
    for visits in product(range(len(y)), repeat=count):
        w = np.zeros(x.shape[1])
        for row in visits:
            w = w + rate * (y[row] - w @ x[row]) * x[row]
        squares.append((y - x @ w) ** 2)
    return [np.mean(squares, axis=0)[groups == name].mean() for name in np.unique(groups)]


def test_the_first_steps_against_every_possible_run():
    data, errors = anisotropic(12, rows=30), []
    for rate in (0.04, 0.02):
        losses = group_losses(quiet(*data, lr=rate, steps=[0, 1, 2]))
        assert (losses[0] == 1).all()
        np.testing.assert_allclose(losses[1], enumerated(*data, rate, 1), rtol=1e-9)
        errors.append(np.abs(losses[2] - enumerated(*data, rate, 2)).max())
        assert errors[-1] < 0.01 * np.abs(losses[2] - losses[1]).max()
    assert 7 < errors[0] / errors[1] < 9  # the closure first enters at the third power of the rate


def test_late_steps_in_any_order_reach_the_plateau():
    data = anisotropic(10)
    losses = group_losses(quiet(*data, lr=0.1, steps=[10**15, 3, 10**9, 3]))
    history = stepped(data, 0.1, 4000)
    np.testing.assert_allclose(losses, history[[-1, 3, -1, 3]], rtol=1e-8)


def test_a_tiny_rate_gives_gradient_flow():
    data = anisotropic()
    shares, xx, xy, yy = moments_of(*data)
    a, basis = np.linalg.eigh(np.tensordot(shares, xx, 1))
    w = basis @ (-np.expm1(-10 * a) / a * (shares @ xy @ basis))
    losses = group_losses(quiet(*data, lr=1e-11, steps=[10**12]))
    np.testing.assert_allclose(losses[0], yy - 2 * xy @ w + xx @ w @ w, rtol=1e-8)


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_the_recursion_grows_just_above_its_limit(decay):
    data = anisotropic(8)
    shares, xx, xy, yy = moments_of(*data)
    system = volterra.build_from_moments(m.derive_moment_equations(), shares, list(xx), xy, yy)
    below, above = (
        stepped(data, factor * system.critical_rate(decay), 1500, decay) for factor in (0.98, 1.02)
    )
    assert below[-1, 0] == pytest.approx(below[-100, 0], rel=1e-3)
    assert above[-1, 0] > 2 * above[-100, 0]


def exact_limit(x):
    """Where E (1 - rate x xᵀ) ⊗ (1 - rate x xᵀ) gets an eigenvalue of 1."""
    a, one = x.T @ x / len(x), np.eye(x.shape[1])
    squares = np.einsum("ni,nj->nij", x, x).reshape(len(x), -1)
    operator = np.linalg.solve(np.kron(a, one) + np.kron(one, a), squares.T @ squares / len(x))
    return 1 / np.linalg.eigvals(operator).real.max()


@pytest.mark.parametrize("freedom", [2.5, 5, 1000])
def test_the_limit_is_near_the_exact_one_for_the_rows_even_with_heavy_tails(freedom):
    x = np.random.default_rng(0).standard_t(freedom, (2000, 16))
    assert 1 <= limit_of(x, np.sign(x[:, 0])) / exact_limit(x) < 1.2


def test_a_rate_above_the_limit_is_divergence():
    data = anisotropic()
    limit = limit_of(*data)
    with pytest.raises(DivergenceError, match=f"largest stable rate is {limit:.4g}"):
        quiet(*data, lr=1.01 * limit, steps=[1])
