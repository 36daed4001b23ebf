"""The central records are general: any number of axes, any update, and constants by declaration."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erf

import symdyn
from symdyn.model.instance import instantiate
from symdyn.model.step import Step
from symdyn.pipeline import Pipeline


def test_an_unknown_with_three_axes():
    model = symdyn.Model(
        parameters={"n": 3},
        equations={"x[i,j,k]": "-(i + 2*j + 3*k) * x[i,j,k]"},
        sizes={"x": [2, "n", 4]},
        initial={"x": 1},
    )
    result = model.solve(0.5)
    i, j, k = np.indices((2, 3, 4))
    assert result.x.dims == ("t", "x_i", "x_j", "x_k")
    np.testing.assert_allclose(result.x[0], np.exp(-(i + 2 * j + 3 * k) / 2), rtol=1e-7)


def test_theory_simulator_and_latex_read_one_step():
    """Doubling the drive in the `Step` alone is doubling the learning rate."""
    plain = symdyn.load("phase_retrieval")
    problem = plain._instance.declaration
    (update,) = problem.step.updates
    source = {**problem.source, "name": "doubled"}  # the cache goes by the source
    step = Step((replace(update, drive=2 * update.drive),))
    doubled = symdyn.Model._of(Pipeline(instantiate(replace(problem, source=source, step=step))))
    np.testing.assert_allclose(doubled.solve(3).Q, plain.solve(3, eta=0.1).Q, rtol=1e-9)
    runs = {"times": 3, "dim": 100, "runs": 2}
    np.testing.assert_allclose(doubled.simulate(**runs).Q, plain.simulate(**runs, eta=0.1).Q)
    assert doubled.derive().latex("R") != plain.derive().latex("R")


def test_a_declared_constant_can_be_set():
    model = symdyn.Model(
        parameters={"shift": 0.1},
        vectors={"trained": ["w"], "fixed": ["u"]},
        clusters={"all": {"mean": "shift*u", "label": "sign(u)"}},
        constants={"imbalance": {"mean": "y", "cluster": "all", "sets": "shift"}},
        student={"loss": "(y - w)^2"},
        training={"learning_rate": 0.1},
    )
    assert erf(model.set(imbalance=0.6).parameters["shift"] / 2**0.5) == pytest.approx(0.6)


def test_a_model_can_be_pickled_after_it_has_run():
    model = symdyn.load("phase_retrieval", eta=0.03)
    before = model.solve([1, 5])
    assert pickle.loads(pickle.dumps(model)).solve([1, 5]).identical(before)
