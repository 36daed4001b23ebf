"""The built-ins still give the rates, observables and seeded simulations of release 0.1.0."""

import json
from pathlib import Path

import numpy as np
import pytest

import symdyn
from symdyn.pipeline import bind_dynamics

PINNED = Path(__file__).parents[1] / "reference" / "built-ins-0.1.0.json"
CASES = json.loads(PINNED.read_text())["cases"]


def load_case(name):
    return symdyn.load(CASES[name]["model"], **CASES[name]["settings"])


@pytest.mark.parametrize("name", CASES)
def test_rates_and_observables_at_random_states(name):
    dynamics = bind_dynamics(load_case(name)._instance)
    if not dynamics.is_exact:  # NumPy's quadrature has other nodes
        for routine in (dynamics.code.rhs, dynamics.code.observables):
            routine.compile()
    for point in CASES[name]["points"]:
        t, y = point["t"], np.array(point["state"])
        np.testing.assert_allclose(dynamics.rhs(t, y), point["rates"], 1e-12, 1e-14)
        np.testing.assert_allclose(dynamics.observables(t, y), point["observables"], 1e-12, 1e-14)


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["simulations"]])
def test_seeded_simulations(name):
    for pinned in CASES[name]["simulations"]:
        result = load_case(name).simulate(**pinned["options"])
        assert list(result) == list(pinned["values"])
        for quantity, values in pinned["values"].items():
            np.testing.assert_allclose(result[quantity].values.ravel(), values, 1e-9, 1e-11)
