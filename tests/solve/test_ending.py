"""Paths whose end is known are classified as such."""

import numpy as np
import pytest

from symdyn.solve.ending import SampledPath, classify_ending

LONG, NEAR_POLE = np.geomspace(1e-3, 1e8, 400), 1 - np.geomspace(1, 1e-12, 400)


@pytest.mark.parametrize(
    ("curves", "times", "stopped", "ending"),
    [
        (lambda t: [1 - np.exp(-t)], LONG, None, "rest"),
        (lambda t: [np.sqrt(t)], LONG, None, "power"),
        (lambda t: [np.exp(t)], np.linspace(0, 60, 400), "large", "exponential"),
        (lambda t: [1 / (1 - t)], NEAR_POLE, "stuck", "blow-up"),
        (lambda t: [np.sqrt(1 - t)], NEAR_POLE, "stuck", "stall"),
        (lambda t: [t, np.sin(t)], np.linspace(0, 500, 4000), "steps", "oscillation"),
    ],
)
def test_endings(curves, times, stopped, ending):
    path = SampledPath(times, np.transpose(curves(times)), lambda t: np.array(curves(t)), stopped)
    assert classify_ending(path, has_converged=lambda: ending == "rest") == ending
