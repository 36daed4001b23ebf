"""Error rates and batches for the squared loss, and what a forecast advises."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from forecast_cases import anisotropic, by_group, limit_of, mixture_data, moments_of, quiet

from symdyn.core.errors import ArgumentError, DivergenceError, SymdynWarning, UnsupportedError
from symdyn.forecasting.forecast import forecast

DATA = X, Y, GROUPS = anisotropic(20, offset=0.2)
CROSSING = mixture_data(2000, 20, 0.8, [0.1, 1], 0.9)


def step_batches(data, rate, count, decay, batch):
    """Each group's loss, from the recursion for the mean and the second moment of w."""
    shares, xx, xy, yy = moments_of(*data)
    a, b = np.tensordot(shares, xx, 1), shares @ xy
    kept = (1 - rate * decay) * np.eye(len(b)) - rate * a
    mean, second, history = np.zeros_like(b), np.zeros_like(a), []
    for _ in range(count):
        history.append(yy - 2 * xy @ mean + np.tensordot(xx, second))
        pulls = np.outer(b, b) - np.outer(a @ mean, b) - np.outer(b, a @ mean) + a @ second @ a
        noise = (np.tensordot(shares * history[-1], xx, 1) - pulls) / batch
        cross = rate * np.outer(kept @ mean, b)
        second = kept @ second @ kept + cross + cross.T + rate**2 * (np.outer(b, b) + noise)
        mean = kept @ mean + rate * b
    return np.array(history)


@pytest.mark.parametrize(
    ("dim", "batch", "fraction", "decay"), [(5, 2, 0.5, 0), (80, 16, 0.9, 0.1), (80, 4096, 0.98, 0)]
)
def test_batches_against_the_recursion(dim, batch, fraction, decay):
    data, options = anisotropic(dim, offset=0.3), {"batch": batch, "weight_decay": decay}
    rate = fraction * limit_of(*data, **options)
    result = quiet(*data, lr=rate, steps=range(500), best_shares=False, **options)
    expected = step_batches(data, rate, 500, decay, batch)
    np.testing.assert_allclose(by_group(result, "loss"), expected, rtol=1e-6)


def test_the_first_step_of_a_batch_against_enumeration():
    x, y = X[:6, :3], np.array([1, -1, 1, 1, -1, -1])
    weights = [0.1 * (y[i] * x[i] + y[j] * x[j]) / 2 for i, j in product(range(6), repeat=2)]
    expected = np.mean([(y - x @ w) ** 2 for w in weights])
    assert quiet(x, y, lr=0.1, batch=2, steps=[1])["loss"].item() == pytest.approx(expected)


def test_a_large_batch_is_stable_as_far_as_gradient_descent():
    top = np.linalg.eigvalsh(X.T @ X / len(X))[-1]
    assert limit_of(*DATA, batch=65_536) == pytest.approx(2 / top, rel=1e-3)


def test_without_noise_the_rates_are_those_of_least_squares():
    result = quiet(*DATA, lr=1e-10, steps=[0, 10**15])
    wrong = np.sign(X @ np.linalg.lstsq(X, Y)[0]) != Y
    for name, rows in {"": True, "_a": GROUPS == "a"}.items():
        for metric, among in {
            "error": Y != 0,
            "false_positive": Y < 0,
            "false_negative": Y > 0,
        }.items():
            expected = [0.5, wrong[rows & among].mean()]
            np.testing.assert_allclose(result[metric + name], expected, atol=1e-6)


def test_a_group_of_one_class_lacks_one_rate():
    groups = np.where((Y > 0) & (X[:, 0] > 0.5), "c", GROUPS)
    options = {"steps": [100], "metric": "false_positive", "verify": True, "runs": 4}
    result = quiet(X, Y, groups, **options)
    assert result.to_dict()["false_positive_c"] == [None]
    assert result["false_negative_c"] == result["error_c"]
    assert "false_positive_c" not in result.verification
    assert np.isfinite([result.best_stop.gap, result.best_shares.worst]).all()


def test_numeric_targets_have_no_rates():
    assert "error" not in quiet(X, X[:, 0], GROUPS, steps=[1]).data
    with pytest.raises(ArgumentError, match="an error rate needs labels of exactly two"):
        quiet(X, X[:, 0], GROUPS, metric="error")


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_crossing_and_the_best_stop_of_a_rate(loss):
    x, y, groups = mixture_data(2000, 20, 0.9, [1, 1], 1 - 1e-6)
    # The minority has features of its own, and is learnt later. The majority has noisy labels.
    x = np.hstack([x * (groups == name)[:, None] for name in ("plus", "minus")])
    y[:1800:6] *= -1
    options = {"loss": loss, "metric": "error", "best_shares": False}
    result = quiet(x, y, groups, steps=range(10, 6000, 20), **options)
    steps, (minus, plus) = result["steps"].values, by_group(result, "error").T
    (before,) = np.flatnonzero(np.diff(np.sign(minus - plus)))
    (crossing,) = result.crossings["error_minus-error_plus"]
    assert steps[before] < crossing < steps[before + 1]
    assert abs(result.best_stop.step - crossing) <= 1
    assert not result.best_stop.at_threshold
    assert "only the threshold" not in str(result)


def test_a_stop_that_is_only_the_threshold_says_so():
    stops = []
    for progress in (0.2, 0.4):
        result = quiet(*CROSSING, lr=0.005, steps=[100], min_progress=progress)
        assert result.best_stop.at_threshold
        assert "only the threshold" in str(result)
        stops.append(result.best_stop.step)
    assert stops[0] < stops[1]


def test_training_that_only_adds_noise_is_pointed_out():
    assert "ends above its start" in str(quiet(X, np.arange(len(X)) % 2, GROUPS, steps=[1000]))
    assert "ends above" not in str(quiet(*DATA, steps=[1000]))


def test_the_default_rate_is_a_tenth_of_the_limit():
    result = quiet(*DATA, steps=[100])
    assert result.lr == result.to_dict()["lr"] == pytest.approx(limit_of(*DATA) / 10)
    assert result["loss"] == quiet(*DATA, steps=[100], lr=result.lr)["loss"]


def test_the_column_behind_a_tiny_rate_is_named():
    frame = pd.DataFrame(X).add_prefix("x")
    assert quiet(frame, Y, steps=[1]).limiting_columns == []
    rare = frame.assign(rare=np.arange(len(X)) == 7)
    with pytest.raises(DivergenceError, match="rare large values of column 'rare'"):
        quiet(rare, Y, lr=0.02, standardize=True)
    with pytest.warns(SymdynWarning) as caught:
        assert forecast(rare, Y, standardize=True, steps=[1]).limiting_columns == ["rare"]
    assert any("column 'rare'" in str(each.message) for each in caught)
    with pytest.raises(DivergenceError, match=r"comes from column 'pay'.*--standardize"):
        quiet(frame.assign(pay=1e4 + 1e3 * X[:, 0]), Y, lr=0.02)


def test_a_feature_that_gives_the_label_away_is_named():
    frame = pd.DataFrame(X).add_prefix("x").assign(alive=np.where(Y > 0, "yes", "no"))
    with pytest.warns(SymdynWarning, match="follows from the feature 'alive=yes'"):
        forecast(frame, Y, steps=[1])


@pytest.mark.parametrize(
    ("loss", "metric"), [("squared", "loss"), ("squared", "error"), ("logistic", "loss")]
)
def test_no_share_on_a_grid_serves_the_worst_group_better(loss, metric):
    options = {"loss": loss, "metric": metric, "lr": 0.01, "steps": [300]}

    def find_worst(shares):
        return by_group(quiet(*DATA, shares=shares, best_shares=False, **options), metric).max()

    best = quiet(*DATA, **options).best_shares
    assert best.worst_now == pytest.approx(find_worst(None), rel=1e-6)
    assert best.worst == pytest.approx(find_worst(best.shares), rel=1e-6)
    assert best.worst < best.worst_now
    assert best.worst < 1.002 * min(find_worst({"a": p}) for p in np.linspace(0, 1, 11))


def test_the_best_shares_of_three_alike_groups_are_equal():
    x = np.repeat(np.eye(3), [60, 30, 10], axis=0)
    best = quiet(x, np.full(100, 0.5), x.argmax(axis=1), lr=0.02, steps=[100]).best_shares
    np.testing.assert_allclose(list(best.shares.values()), 1 / 3, atol=0.01)


def test_a_slow_search_waits_to_be_asked_for():
    assert "--best-shares does" in str(quiet(*anisotropic(700, rows=50), steps=[1]))
    with pytest.raises(UnsupportedError, match="2 to 12 groups"):
        quiet(X, Y, np.arange(len(X)) % 13, best_shares=True)
