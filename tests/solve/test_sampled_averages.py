"""Averages over many fields: a fixed rule of points, and the error that is reported with it."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from theory.structured_cases import MODELS

import symdyn


def read_error(result, name):
    return json.loads(result.attrs["error_estimate"])[name]["absolute"]


def compute_softmax_loss(result, count=400_000):
    """The cross-entropy at the last state and its standard error, by plain Monte Carlo."""
    overlaps, means = result.Q.values[-1], 2 * result.M.values[-1][:, 0]
    fields = np.random.default_rng(0).multivariate_normal(means, overlaps, count, method="eigh")
    losses = -np.log(softmax(fields, axis=1)[:, 0])
    return losses.mean(), losses.std() / np.sqrt(count)


@pytest.mark.parametrize("classes", [3, 6])
def test_the_loss_is_that_of_the_state(classes):
    result = symdyn.load("softmax", C=classes).solve([0, 4])
    assert float(result.loss[0]) == pytest.approx(np.log(classes))
    assert json.loads(result.attrs["averages"]) == {"rates": "sampled", "observables": "sampled"}
    mean, error = compute_softmax_loss(result)
    assert abs(result.loss[-1] - mean) < 4 * error < abs(1.01 * result.loss[-1] - mean)


def test_the_reported_error_covers_the_gap_to_a_finer_rule():
    model = symdyn.load("softmax", C=6)
    usual, finer = model.solve([0, 4]), model.solve([0, 4], tolerance=1.5e-4)
    assert json.loads(finer.attrs["sampled_points"]) != json.loads(usual.attrs["sampled_points"])
    for name in ("Q", "M", "loss"):
        error = np.hypot(read_error(usual, name), read_error(finer, name))  # a standard error
        assert error / 20 < np.abs(usual[name] - finer[name]).max() < 4 * error < 1e-2


def test_the_rates_are_a_function_of_the_state():
    first, second = (symdyn.load("softmax", C=6)._pipeline.dynamics for _ in range(2))
    state = first.start() + 0.01 * first.rhs(0, first.start())
    assert np.array_equal(first.rhs(0, state), second.rhs(0, state))


def test_two_classes_are_logistic_regression():
    """The difference of the two weights takes steps of twice the rate."""
    source = {
        "vectors": {"trained": ["w"], "fixed": ["a", "b"]},
        "clusters": {
            "a": {"weight": 0.5, "mean": "2*a", "label": 1},
            "b": {"weight": 0.5, "mean": "2*b", "label": -1},
        },
        "student": {"output": "w", "loss": "softplus(-y*yhat)"},
        "training": {"learning_rate": 1},
    }
    expected = symdyn.Model(**source).solve([1, 5]).loss
    np.testing.assert_allclose(symdyn.load("softmax", C=2).solve([1, 5]).loss, expected, rtol=1e-5)


def test_classes_may_be_declared_one_by_one(tmp_path):
    result = symdyn.load(MODELS / "softmax3.toml").solve([0, 1])
    path = tmp_path / "same_start.toml"
    path.write_text('extends = "softmax"\n[overlaps]\n"w.w" = 0.1\n')
    short = symdyn.load(path, separation=1).solve([0, 1])
    np.testing.assert_allclose(result.w_m0[:, 0], short.M[:, 0, 0], atol=1e-6)


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
def test_the_error_rate_of_a_network():
    model = symdyn.load(MODELS / "xor_error.toml")
    runs = model.simulate([0], dim=1000, runs=64, seed=1, test_size=16_384, each_run=True).error
    gap, error = float(model.solve([0]).error[0] - runs.mean()), float(runs.std() / 8)
    assert abs(gap) < 4 * error + 1e-4 < 0.002


def test_the_document_says_that_averages_are_sampled():
    assert "fixed rule of points" in symdyn.load(MODELS / "xor_logistic.toml").derive().latex()


def test_too_many_variables_are_refused():
    with pytest.raises(symdyn.UnsupportedError, match=r"300 fields.*at most 256"):
        symdyn.load("softmax", C=300).solve([1])
