"""A logistic forecast keeps within 3% and 1.5 points of real runs, or else it warns."""

import re

import numpy as np
import pytest
from forecast_cases import anisotropic, by_group

from symdyn.core.caveats import collect_caveats
from symdyn.forecasting import row_solver
from symdyn.forecasting.forecast import forecast


def run(data, size=None, **options):
    """The forecast at lr × E|x|² = ``size``, and its warnings."""
    rate = size and size / np.mean(np.sum(data[0] ** 2, axis=1))
    with collect_caveats() as caveats:
        return forecast(
            *data, loss="logistic", lr=rate, **{"best_shares": False} | options
        ), caveats


def find_excess(result, metric, errors):
    """The worst gap from the real runs in tolerances, moved by so many standard ``errors``."""
    real, error = (by_group(result, f"{kind}_{metric}") for kind in ("real", "standard_error"))
    gaps = np.abs(by_group(result, metric) - real) + errors * error
    return np.nanmax(gaps / (0.03 * real if metric == "loss" else 0.015))


def make_classes_along_one_direction():
    rng = np.random.default_rng(0)
    y = np.arange(200) < 40
    return 2 + 0.1 * (rng.normal(size=(200, 4)) + np.outer(y, [1, -1, 1, -1])), y, y


def make_rare_group(own):
    """Ten rows in a thousand, which alone have the last feature."""
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=(1000, 10)), np.arange(1000) < 10
    y = rare | (x[:, 0] + rng.normal(size=1000) > 0)
    return np.column_stack([np.where(rare[:, None], 0.2 * x, x), own * rare]), y, rare


def make_clusters(dim):
    """Each group varies along two directions of its own."""
    rng = np.random.default_rng(0)
    groups = rng.choice(4, 300, p=[0.5, 0.3, 0.15, 0.05])
    x = np.einsum("nk,nki->ni", rng.normal(size=(300, 2)), rng.normal(size=(4, 2, dim))[groups])
    x += rng.normal(size=(4, dim))[groups] + 0.1 * rng.normal(size=x.shape)
    return x, np.where(groups == 0, rng.random(300) < 0.5, groups > 1), groups


@pytest.mark.parametrize(
    ("data", "size", "step", "metric"),
    [
        (make_classes_along_one_direction(), 2, 10, "error"),
        (make_clusters(40), 1, 10, "error"),
        (make_rare_group(3), None, 25, "error"),
        (make_rare_group(8), 1.5, 30, "loss"),
        (make_clusters(280), 2, 300, "loss"),
    ],
    ids=["one direction", "one class", "rare group", "rare long rows", "correlated weights"],
)
def test_a_miss_gets_a_warning(data, size, step, metric):
    result, caveats = run(data, size, steps=[step], verify=True, runs=12_000)
    assert find_excess(result, metric, -3) > 1
    assert len(caveats) == 1
    assert "off short real runs" in caveats[0]


def test_the_warning_names_the_group_and_the_size_of_the_gap():
    result, (caveat,) = run(make_rare_group(3), steps=[10], verify=True, runs=4000)
    found = re.match(r"at step 10 the error rate of group 'True' is about (\S+) points", caveat)
    gap = abs(result["error_True"] - result["real_error_True"]).item()
    error = result["standard_error_error_True"].item()
    assert float(found[1]) / 100 == pytest.approx(gap, abs=4 * error * np.sqrt(1 + 4000 / 1024))


def test_a_late_miss_on_held_out_rows_gets_a_warning():
    x, y, _ = make_rare_group(0)
    data, other = (x[:, :1], y, y), (np.array([[-2.0]]), np.array([False]), np.array([False]))
    result, caveats = run(data, 2, steps=[2000], held_out=other, verify=True, runs=4000)
    assert find_excess(result, "loss", -3) > 1
    assert caveats[0].startswith("at step 2000 the loss")


def test_the_chosen_metric_is_tested_too():
    x, y, rare = make_rare_group(3)
    data = x, y, rare | ~y
    assert run(data, steps=[10])[1] == []
    result, caveats = run(data, steps=[10], metric="false_negative", verify=True, runs=2000)
    assert find_excess(result, "false_negative", -3) > 1
    assert "false-negative rate" in caveats[0]


def test_the_best_shares_are_tested_too():
    x, long = np.random.default_rng(0).normal(size=(400, 30)), np.arange(400) < 40
    data = np.where(long[:, None], 1.5 * x, x), np.where(long, x[:, 1], x[:, 0]) > 0, long
    result, caveats = run(data, 1.9, steps=[300], best_shares=True)
    assert result.best_shares.worst < result.best_shares.worst_now
    assert len(caveats) == 1
    assert caveats[0].startswith("under the best shares, the learning rate is high")


@pytest.mark.parametrize(
    ("offset", "size", "options"),
    [(0, None, {}), (0, 2, {}), (3, 1.9, {}), (0, 1, {"batch": 8, "weight_decay": 0.05})],
)
def test_an_accurate_forecast_gets_no_warning(offset, size, options):
    data = anisotropic(8, rows=400, offset=offset)
    result, caveats = run(data, size, steps=[10, 100, 2000], verify=True, runs=4000, **options)
    assert max(find_excess(result, metric, 3) for metric in ("loss", "error")) < 1
    assert caveats == []


def test_a_small_table_keeps_the_correlations_of_many_weights(monkeypatch):
    data, options = make_clusters(100), {"steps": [300], "verify": True, "runs": 4000}
    assert find_excess(run(data, 2, **options)[0], "loss", -3) < 1
    monkeypatch.setattr(row_solver, "MAX_CORRELATED", 64)
    assert find_excess(run(data, 2, **options)[0], "loss", -3) > 1


def test_strides_follow_a_group_far_from_the_boundary(monkeypatch):
    rng = np.random.default_rng(0)
    far, x = np.arange(200) < 20, rng.normal(size=(200, 3))
    x[far, 0] = 4
    data, options = (x, x[:, 0] > 0, far), {"steps": [3000], "batch": 64, "verify": True}
    assert find_excess(run(data, 1, **options, runs=400)[0], "loss", 3) < 1
    monkeypatch.setattr(row_solver, "PROBE", 1)
    assert find_excess(run(data, 1, **options, runs=400)[0], "loss", -3) > 1
