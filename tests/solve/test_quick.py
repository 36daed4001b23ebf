"""The explicit route that most solutions take, against exact ones and the careful integrator."""

import json

import numpy as np
import pytest
from scipy.integrate import DOP853

import symdyn
from symdyn.solve import quick, solution
from symdyn.solve.code.tableau import STAGE_TIMES, WEIGHTS

pytestmark = pytest.mark.filterwarnings("error::symdyn.SymdynWarning")
LOGISTIC = symdyn.Model(equations={"x": "x*(1 - x)"}, initial={"x": 1e-6})


def test_the_tableau_is_that_of_scipy():
    np.testing.assert_array_equal(STAGE_TIMES[:12], DOP853.C)
    np.testing.assert_array_equal(STAGE_TIMES[13:], DOP853.C_EXTRA)
    np.testing.assert_array_equal(WEIGHTS[:13, :12], np.vstack([DOP853.A, DOP853.B]))
    np.testing.assert_array_equal(WEIGHTS[13:16], DOP853.A_EXTRA)
    np.testing.assert_array_equal(WEIGHTS[16:18, :13], [DOP853.E5, DOP853.E3])
    np.testing.assert_array_equal(WEIGHTS[18:], DOP853.D)


def test_its_error_is_small_and_within_its_estimate(monkeypatch):
    monkeypatch.delattr(solution, "solve_by_integration")
    times = np.linspace(0, 30, 61)
    found = LOGISTIC.solve(times)
    error = np.abs(found.x * (1 + (1e6 - 1) * np.exp(-times)) - 1).max()
    assert error < 3 * json.loads(found.error_estimate)["x"]["relative"] < 1e-9


@pytest.mark.parametrize("name", ["committee", "forgetting", "logistic", "perceptron"])
def test_it_agrees_with_the_careful_integrator(name):
    model, times = symdyn.load(name), [0.3, 2, 9]
    first, careful = model.solve(times), model.solve(times, tolerance=1e-10)
    for quantity in first:
        np.testing.assert_allclose(first[quantity], careful[quantity], rtol=1e-7, atol=1e-9)


def test_a_planted_error_sends_the_point_to_the_careful_integrator(monkeypatch):
    load_loops = quick.load_loops

    def integrate_badly(*arguments):
        load_loops(LOGISTIC._pipeline.code, 1)["integrate_points"](*arguments)
        arguments[6][:, 1:] *= 1 + 1e-5

    monkeypatch.setattr(quick, "load_loops", lambda *_: {"integrate_points": integrate_badly})
    assert LOGISTIC.solve(np.log(1e6 - 1)).x.item() == pytest.approx(0.5, rel=1e-8)
