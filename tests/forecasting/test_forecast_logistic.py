"""The logistic forecast: its derivation, its solver, and real runs."""

import warnings

import numpy as np
import pytest
import sympy as sp
from forecast_cases import anisotropic, by_group, quiet
from scipy.special import expit, ndtr
from sklearn.datasets import load_breast_cancer, load_digits, load_iris

from symdyn.core.errors import ArgumentError, SymdynWarning, UnsupportedError
from symdyn.forecasting import moments as m
from symdyn.forecasting import problem, row_solver
from symdyn.forecasting.forecast import forecast
from symdyn.forecasting.row_moments import derive_row_equations
from symdyn.model.functions import sigmoid

DATA = X, Y, GROUPS = anisotropic(8, rows=200, offset=0.3)
LENGTH2 = np.mean(np.sum(X**2, axis=1))
RATES = ("error", "false_positive", "false_negative")


def logistic(*data, **options):
    return quiet(*data, loss="logistic", **{"best_shares": False} | options)


def test_the_derived_equations_are_the_known_ones():
    equations, g, r = derive_row_equations(m.LOGISTIC_LOSS), m.rate, sigmoid(-m.y * m.yhat)
    factors = [(each.factor, each.is_matrix) for each in equations.averages]
    assert factors == [(m.y * r, False), (r * sigmoid(m.y * m.yhat), True), (r**2, True)]
    pull_i, pull_j, left, right, noise = sp.symbols("G_i G_j HC_ij CH_ij K_ij")
    assert sp.expand(equations.mean_step - g * (pull_i - m.decay * m.m_i)) == 0
    known = -g * (left + right) + g**2 * (noise - pull_i * pull_j)
    assert sp.expand(equations.covariance_step.subs(m.decay, 0) - known) == 0


def test_the_equations_follow_the_loss():
    equations = derive_row_equations(sp.exp(-m.y * m.yhat))
    assert equations.curvature.factor == sp.exp(-m.y * m.yhat)
    assert sp.exp(-2 * m.y * m.yhat) in {each.factor for each in equations.averages}


def step_by_step(x, y, groups, rate, count, decay, batch, is_whole):
    """Each group's loss and error at every step, from the equations written out by hand."""
    z, unit = y[:, None] * x @ np.linalg.eigh(x.T @ x)[1], np.eye(x.shape[1])
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    weights, entries = weights / weights.sum(), 1 if is_whole else unit
    mean, covariance, history = np.zeros(x.shape[1]), 1e-300 * unit, []
    for _ in range(count):
        deviation = np.sqrt(np.sum(z @ covariance * z, axis=1))
        margin = (z @ mean)[:, None] + deviation[:, None] * nodes
        own = np.logaddexp(0, -margin) @ weights, ndtr(-z @ mean / deviation)
        history.append([[each[groups == name].mean() for name in "ab"] for each in own])
        r = expit(-margin)
        pull = r @ weights @ z / len(z)
        bend, noise = (entries * ((z.T * (f @ weights)) @ z) / len(z) for f in (r * (1 - r), r**2))
        mean = mean + rate * (pull - decay * mean)
        kept = (1 - rate * decay) * unit - rate * bend
        noise -= entries * np.outer(pull, pull) + bend @ covariance @ bend
        covariance = kept @ covariance @ kept + rate**2 * noise / batch
    return np.array(history)


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize(
    ("size", "decay", "batch"), [(0.1, 0, 1), (2, 0, 1), (1, 0.05, 1), (6, 0.01, 16)]
)
def test_long_strides_agree_with_single_steps(monkeypatch, size, decay, batch, is_whole):
    monkeypatch.setattr(row_solver, "MAX_CORRELATED", 8 if is_whole else 7)
    rate = size / LENGTH2
    result = logistic(*DATA, lr=rate, steps=range(2001), weight_decay=decay, batch=batch)
    expected = step_by_step(*DATA, rate, 2001, decay, batch, is_whole)
    np.testing.assert_allclose(by_group(result, "loss"), expected[:, 0], rtol=2e-3)
    np.testing.assert_allclose(by_group(result, "error"), expected[:, 1], atol=1e-3)


def test_a_narrow_table_needs_the_correlations_of_its_weights(monkeypatch):
    x, species = load_iris(return_X_y=True)
    data = (x - x.mean(axis=0)) / x.std(axis=0), species == 2, species
    options = {"lr": 0.14, "steps": [100], "intercept": True}
    result = logistic(*data, **options, verify=True, runs=4000)
    real, allowed = result["real_loss_0"], 4 * result["standard_error_loss_0"]
    assert abs(result["loss_0"] - real) < allowed
    monkeypatch.setattr(row_solver, "MAX_CORRELATED", 0)
    assert abs(logistic(*data, **options)["loss_0"] - real) > allowed


def test_separable_rows_keep_improving_as_one_over_the_step():
    x, y, groups = anisotropic(30, rows=20)
    losses = logistic(x, y, groups, lr=0.1, steps=[10**9, 10**12, 10**15])["loss"].values
    np.testing.assert_allclose(np.diff(np.log10(losses)), -3, atol=0.05)


def test_a_step_does_not_depend_on_which_others_are_asked_for():
    alone, among = (logistic(*DATA, steps=steps) for steps in ([70], [70, 3, 10**6]))
    np.testing.assert_allclose(alone["loss_a"][0], among["loss_a"][0], rtol=1e-4)
    assert logistic(*DATA, steps=[0])["loss"].item() == pytest.approx(np.log(2))


def load_real_data(name):
    if name == "table":
        x, y = load_breast_cancer(return_X_y=True)
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        groups = x[:, 1] > 0
    else:
        x, digits = load_digits(return_X_y=True)
        x, y, groups = x / 16, digits % 2, digits < 3
    held_out = np.arange(len(x)) % 4 == 0
    return [(x[rows], y[rows], groups[rows]) for rows in (~held_out, held_out)]


@pytest.mark.parametrize("size", [0.3, 2])
@pytest.mark.parametrize("name", ["table", "images"])
def test_within_three_percent_and_one_and_a_half_points_of_real_runs(name, size):
    data, other = load_real_data(name)
    rate, steps = size / np.mean(np.sum(data[0] ** 2, axis=1)), np.array([10, 30, 100, 1000, 5000])
    result = logistic(*data, lr=rate, steps=steps, held_out=other, verify=True, runs=400)

    def is_close(found):
        for metric in ("loss", *RATES):
            real, error = (
                by_group(result, f"{kind}_{metric}") for kind in ("real", "standard_error")
            )
            allowed = 0.03 * real if metric == "loss" else 0.015
            if (np.abs(by_group(found, metric) - real) > allowed + 3 * error).any():
                return False
        return True

    assert is_close(result)
    # A planted error: the same drift with a thousandth of the noise.
    assert not is_close(logistic(*data, lr=rate / 1000, steps=1000 * steps, held_out=other))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_real_runs_follow_every_option(loss):
    data, other = anisotropic(40, offset=0.1), anisotropic(40, names="abc", seed=1)
    common = {"loss": loss, "lr": 0.01, "steps": [30, 1000], "held_out": other, "intercept": True}
    options = {"weight_decay": 0.1, "shares": {"a": 0.9}, "standardize": True, "batch": 8}
    result = quiet(*data, **common, **options, verify=True, runs=200)
    one_mistake = 1 / (200 * 50)  # where all the runs agree, the standard error is 0

    def is_close(found):
        return all(
            (
                np.abs(by_group(found, metric) - by_group(result, f"real_{metric}"))
                <= 4 * by_group(result, f"standard_error_{metric}") + one_mistake
            ).all()
            for metric in ("loss", *RATES)
        )

    assert is_close(result)
    for planted in ({"weight_decay": 0}, {"shares": None}, {"batch": 1}):
        assert not is_close(quiet(*data, **common, **options | planted, best_shares=False))


def test_a_warning_comes_above_the_tested_rates_and_nothing_diverges():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        forecast(*DATA, loss="logistic", lr=2 / LENGTH2, steps=[100])
        default = forecast(*DATA, loss="logistic", steps=[100], batch=64)
    assert default.lr == pytest.approx(default.critical_learning_rate / 10)
    for size in (2.1, 50, 1e6):
        with pytest.warns(SymdynWarning, match=r"lr × E\|x\|² is .*above 2"):
            result = forecast(*DATA, loss="logistic", lr=size / LENGTH2, best_shares=False)
        assert np.isfinite(result["loss"]).all()


def test_long_rows_spoil_the_forecast_at_lower_rates_and_a_warning_names_their_column():
    x = np.column_stack([X, 14 * (np.arange(len(X)) == 0)])
    with pytest.warns(SymdynWarning, match=r"large jumps, .* column 'features\[8\]'"):
        forecast(x, Y, loss="logistic", lr=1 / (LENGTH2 + 1), steps=[100])


def test_the_limit_is_that_of_the_curvature_at_the_start():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (500, 40))  # no row is longer than another
    squared = quiet(x, x[:, 0], steps=[0]).critical_learning_rate
    assert logistic(x, x[:, 0], steps=[0]).critical_learning_rate == pytest.approx(4 * squared)


def test_refusals(monkeypatch):
    with pytest.raises(ArgumentError, match="logistic loss needs labels of exactly two"):
        logistic(X, X[:, 0], GROUPS)
    with pytest.raises(UnsupportedError, match="squared loss"):
        logistic(*DATA, explain=True)
    with pytest.raises(ArgumentError, match="unknown loss 'hinge'"):
        quiet(*DATA, loss="hinge")
    monkeypatch.setattr(problem, "MAX_LOGISTIC_CELLS", 800)
    with pytest.raises(UnsupportedError, match="up to 100 rows of 8 features"):
        logistic(*DATA)
