"""Rates that are 0/0 at the start alone."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import symdyn


@pytest.mark.parametrize("length", [0.5, 0])
def test_adam_starts_from_zero_overlap(length):
    model = symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        names={"Q": "w.w", "R": "w.u"},
        overlaps={"w.w": length},
        clusters={"all": {"label": "u + xi/2"}},
        student={"output": "w", "loss": "(y - yhat)^2 / 2"},
        training={"learning_rate": 0.3, "optimizer": "adam"},
    )

    def rates(t, state):
        Q, R, moment = state
        square = 1.25 + Q - 2 * R
        rate = 0.3 / np.sqrt(-moment / np.expm1(-t) if moment > 0 else square)
        return [2 * rate * (R - Q) + rate**2 * square, rate * (1 - R), square - moment]

    expected = solve_ivp(
        rates, (0, 10), [length, 0, 0], t_eval=[0, 1, 10], rtol=1e-11, atol=1e-13
    ).y
    found = model.solve([0, 1, 10])
    np.testing.assert_allclose([found["Q"], found["R"]], expected[:2], rtol=1e-7)
