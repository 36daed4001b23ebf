"""Bias mitigation: the optima against an independent search, and SGD under each protocol."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from symdyn.core.dataset import open_stored
from symdyn.papers import catalogue, mitigation_data, mixture_data


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return catalogue.reproduce("bias-7-mitigation", tmp_path_factory.mktemp("figures"), seed=0)


def test_the_values_are_those_of_an_independent_search(result):
    """These are for infinitely many pieces, and IPOPT confirms them."""
    worst, gap = result.data["worst_loss"], result.data["squared_gap"]
    expected = [[0.598788, 0.567414, 0.566071], [0.598788, 0.598788, 0.566448]]
    np.testing.assert_allclose(worst.sel(objective=["worst", "budget"]), expected, atol=2e-6)
    np.testing.assert_allclose(gap.sel(objective="gap"), [2.95992, 2.75936, 1.38933], atol=2e-5)
    plain, _, optimal = gap.sel(objective="worst")
    assert optimal > 2 * plain


def test_the_budget_is_kept(result):
    shares = result.data["rho"].sel(objective="budget")
    means = np.average(shares, axis=1, weights=np.diff(result.data["edge"]))
    np.testing.assert_allclose(means, mixture_data.MAGNITUDE["rho"], atol=1e-7)


def test_the_floors(result):
    assert result.data["floor"].item() == pytest.approx(0.558428, abs=1e-6)
    assert mitigation_data.compute_floor(mixture_data.DOUBLE) == pytest.approx(0.499559, abs=1e-6)


@pytest.mark.parametrize("name", ["loss_plus", "loss_minus", "gap"])
def test_sgd_follows_each_protocol(result, name):
    data, runs = result.data, result.data.attrs["runs"]
    theory, error = data[name].interp(t=data["t_sgd"]), data[f"{name}_sgd_std"] / np.sqrt(runs)
    limit = stats.t.isf(0.001 / (2 * theory.size), runs - 1)  # a false alarm in 1,000 seeds
    assert (abs(data[f"{name}_sgd"] - theory) / error).max() < limit
    wrong = abs(data[f"{name}_sgd"] - theory.sel(training="plain", drop=True)) / error
    assert (wrong.sel(training="optimal").max("t_sgd") > limit).all()


def test_the_figure_and_its_files(result):
    xr.testing.assert_identical(open_stored(result.files[-1]), result.data)
    figure = result.figure
    assert "0.5988 → 0.5664 (−5.4%)" in figure.axes[1].get_title("left")
    (legend,) = figure.legends
    assert not any(legend.get_window_extent().overlaps(axes.bbox) for axes in figure.axes)
