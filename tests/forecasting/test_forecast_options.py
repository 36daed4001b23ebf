"""Options, landmarks, warnings and refusals of `forecast`."""

import warnings

import numpy as np
import pytest
from forecast_cases import (
    anisotropic,
    frame_of,
    group_losses,
    limit_of,
    mixture_data,
    quiet,
    stepped,
)

from symdyn.core.errors import ArgumentError, SymdynWarning, UnsupportedError
from symdyn.core.roots import find_sign_changes
from symdyn.forecasting.forecast import forecast

DATA = X, Y, GROUPS = anisotropic(20, offset=0.2)
SHORT = {"lr": 0.02, "steps": range(300)}


def close(result, expected, prefix=""):
    np.testing.assert_allclose(group_losses(result, prefix), expected, rtol=1e-7)


def test_intercept_and_standardising_use_the_training_rows_on_a_held_out_set():
    other = anisotropic(20, rows=200, offset=0.5, names="abc", seed=1)

    def prepared(x):
        return np.column_stack([(x - X.mean(0)) / X.std(0), np.ones(len(x))])

    options = {"lr": 0.005, "steps": range(300), "intercept": True, "standardize": True}
    result = quiet(*DATA, held_out=other, **options)
    trained = (prepared(X), Y, GROUPS)
    close(result, stepped(trained, 0.005, 300, measured=(prepared(other[0]), *other[1:])))
    np.testing.assert_allclose(result["train_loss_b"], stepped(trained, 0.005, 300)[:, 1])


def test_a_held_out_frame_is_matched_by_name_and_keeps_the_label_coding():
    frame = frame_of(X, np.where(Y > 0, "yes", "no"), GROUPS)
    shuffled = frame.sort_values("label", ascending=frame["label"][0] == "yes").iloc[:, ::-1]
    result = quiet(frame, "label", "group", held_out=shuffled, **SHORT)
    close(result, group_losses(result, "train_"))
    with pytest.raises(ArgumentError, match=r"held-out data, row 1.*third label"):
        quiet(frame, "label", "group", held_out=frame.assign(label="maybe"), **SHORT)


@pytest.mark.parametrize(
    ("shares", "meant"),
    [
        ("equal", [0.5, 0.5]),
        ({"a": 0.9}, [0.9, 0.1]),
        ({"a": 1, "b": 3}, [0.25, 0.75]),
        ({"a": 0}, [0, 1]),
    ],
)
def test_shares_change_the_training_and_not_the_population(shares, meant):
    result = quiet(*DATA, shares=shares, **SHORT)
    expected = stepped(DATA, 0.02, 300, shares=meant)
    close(result, expected)
    own = np.mean(GROUPS == "a")
    np.testing.assert_allclose(result["loss"], expected @ [own, 1 - own], rtol=1e-7)


def test_constant_and_collinear_columns():
    x = np.column_stack([X, X[:, 0] - X[:, 1], X[:, 2], np.zeros(len(X)), np.full(len(X), 0.1)])
    close(quiet(x, Y, GROUPS, **SHORT), stepped((x, Y, GROUPS), 0.02, 300))
    late = group_losses(quiet(x, Y, GROUPS, lr=0.02, steps=[10**8, 10**15]))
    np.testing.assert_allclose(late[0], late[1], rtol=1e-7)
    scaled = quiet(x, Y, GROUPS, standardize=True, **SHORT)
    close(scaled, group_losses(quiet(x[:, :-2], Y, GROUPS, standardize=True, **SHORT)))


def test_more_features_than_rows_are_fitted_exactly():
    result = quiet(*anisotropic(50, rows=20), lr=0.05, steps=[10**8])
    assert 0 <= result["loss"][0] < 1e-8


def test_numeric_targets_and_many_groups():
    x, _, groups = anisotropic(5, rows=900, names=[f"g{i:02}" for i in range(60)])
    data = (x, 3 + x[:, 0] + x[:, 1] ** 2, groups)
    result = quiet(*data, **SHORT)
    close(result, stepped(data, 0.02, 300))
    assert result.classes == []
    assert result.crossings is None


def test_crossings_and_the_best_stop_against_every_step():
    data = mixture_data(4000, 30, 0.8, [0.1, 1], 0.9)
    result = quiet(*data, lr=0.1 / 30, steps=[6000])
    history = stepped(data, 0.1 / 30, 6001)
    difference = history[:, 0] - history[:, 1]
    (before,) = np.flatnonzero(difference[:-1] * difference[1:] < 0)
    (crossing,) = result.crossings["loss_minus-loss_plus"]
    assert before < crossing < before + 1
    assert result.best_stop.step == round(crossing)

    early = quiet(*data, lr=0.1 / 30, steps=[1500], min_progress=0.5)
    overall = history[:1501] @ [0.2, 0.8]
    gaps = np.where(overall <= (1 + overall.min()) / 2, np.abs(difference[:1501]), np.inf)
    assert early.crossings == {"loss_minus-loss_plus": []}
    assert (early.best_stop.step, early.best_stop.gap) == (gaps.argmin(), pytest.approx(gaps.min()))


def test_identical_groups_never_cross():
    twice = (np.vstack([X, X[::-1]]), np.r_[Y, Y[::-1]], np.repeat(["a", "b"], len(Y)))
    result = quiet(*twice, lr=0.02, steps=[10**9])
    assert result.crossings == {"loss_a-loss_b": []}
    assert result.best_stop.step == 10**9


def test_touching_zero_is_not_a_sign_change():
    times = np.arange(5.0)
    values = times * (times - 1) ** 2 * (times - 3)
    assert find_sign_changes(lambda t: t * (t - 1) ** 2 * (t - 3), times, values) == [
        pytest.approx(3)
    ]


def test_warnings_name_their_cause_and_good_data_has_none():
    limit = limit_of(*DATA)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        forecast(*DATA, lr=0.1 * limit, steps=[1])
    heavy = X * np.random.default_rng(0).standard_t(4, (len(X), 1))
    for x, rate, cause in [
        (X, 0.6 * limit, "60% of the stability limit"),
        (X[:, :3], 1e-4, "few features"),
        (heavy, 1e-4, "heavy tails"),
    ]:
        with pytest.warns(SymdynWarning, match=cause):
            forecast(x, Y, GROUPS, lr=rate, steps=[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 0}, "learning rate"),
        ({"lr": np.nan}, "learning rate"),
        ({"steps": [1.5]}, "whole number"),
        ({"steps": [-1]}, "whole number"),
        ({"steps": []}, "list of whole numbers"),
        ({"weight_decay": -1}, "weight decay"),
        ({"shares": {"c": 0.5}}, "no group 'c'"),
        ({"shares": {"a": 2}}, "leaves none"),
        ({"shares": {"a": 0, "b": 0}}, "above 0"),
        ({"runs": 1}, "runs"),
        ({"held_out": X}, "like the training data"),
        ({"held_out": (X[:, :5], Y, GROUPS)}, "5 values, after rows of 20"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ArgumentError, match=message):
        quiet(*DATA, **SHORT | options)


def test_stated_limits():
    with pytest.raises(UnsupportedError, match="5,000 features and the limit is 4,096"):
        quiet(np.ones((4, 5000)), [0, 1, 0, 1], **SHORT)
    with pytest.raises(UnsupportedError, match="more than 1,000 groups"):
        quiet(np.ones((2000, 2)), np.arange(2000), np.arange(2000), **SHORT)
    with pytest.raises(UnsupportedError, match="too many for 4,000 features"):
        quiet(np.ones((20, 4000)), np.arange(20), np.arange(20), **SHORT)
    with pytest.raises(ArgumentError, match="all zero"):
        quiet(0 * X, Y, GROUPS, **SHORT)
