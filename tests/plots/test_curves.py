"""What a plot of curves holds."""

import numpy as np
import pytest

import symdyn
from symdyn.core.dataset import make_time_series
from symdyn.result import as_result


def make_result(**curves):
    return as_result(make_time_series(np.arange(4.0), curves))


def test_the_clusters_of_an_observable_share_a_panel():
    curves = {name: np.arange(4.0) for name in ("Q", "loss", "loss_a", "loss_b")}
    figure = make_result(**curves).plot()
    assert [len(axis.lines) for axis in figure.axes] == [1, 3]


def test_a_symmetric_matrix_is_drawn_by_its_triangle():
    figure = make_result(Q=np.arange(4.0)[:, None, None] * np.ones((3, 3))).plot()
    assert len(figure.axes[0].lines) == 6


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(symdyn.ArgumentError, match="did you mean 'loss'"):
        make_result(loss=np.ones(4)).plot(names=["los"])


def test_the_plots_of_xarray_are_still_there():
    result = symdyn.load("phase_retrieval").solve([0, 1, 5])
    points = result.plot.scatter(x="Q", y="R")
    np.testing.assert_allclose(points.get_offsets(), np.column_stack([result.Q, result.R]))
