"""Derivatives of solutions by parameters, against central differences and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.solve import gradient
from symdyn.testing import models

TIMES = [0, 1.3, 6]
RANGES = {
    "teacher_mixture": {
        "rho": (0.1, 0.9),
        "eta": (0.05, 0.4),
        "v": (1, 3),
        "m_star_plus": (-0.3, 0.3),
        "delta_minus": (0.3, 1.5),
        "Q0": (0.2, 1),
    },
    "forgetting": {"eta": (0.3, 2), "switch": (2, 5), "similarity": (-0.8, 0.8), "Q0": (0.1, 1)},
    "curriculum": {"share": (0.2, 0.8), "easy": (0.1, 1), "hard": (1, 2), "switch": (2, 5)},
    "committee": {"eta": (0.2, 1), "noise": (0.1, 0.5), "eta_readout": (0.1, 0.5)},
    "oja": {"eta": (0.1, 1), "beta": (0.5, 3)},
}


def assert_like_differences(model, label, name, value, direction=1.0):
    result = model.solve(TIMES, gradient=label)
    above, below = (model.solve(TIMES, **{name: value + h * direction}) for h in (1e-4, -1e-4))
    for quantity in above:
        expected = (above[quantity] - below[quantity]).values / 2e-4
        assert result[f"d{quantity}/d{label}"].values == pytest.approx(expected, rel=2e-5, abs=2e-6)


@settings(max_examples=2 * settings().max_examples)
@given(st.data())
def test_gradients_are_those_of_central_differences(data):
    name = data.draw(st.sampled_from(sorted(RANGES)))
    model, parameter = (
        data.draw(models(name, **RANGES[name])),
        data.draw(st.sampled_from(sorted(RANGES[name]))),
    )
    assert_like_differences(model, parameter, parameter, model.parameters[parameter])


@pytest.mark.parametrize(
    ("name", "values", "label"),
    [
        ("committee", {"eta": 0.5, "eta_readout": "eta^2", "b": "linspace(eta, 1, M)"}, "eta"),
        ("committee", {"Q0": 0.3}, "Q0"),
        ("committee_symmetric", {"eta": 0.5}, "eta"),
        ("teacher_mixture", {"v": 4, "alpha_plus": 0.3, "Q0": 1}, "alpha_plus"),
        ("teacher_mixture", {"v": 4, "alpha_plus": 0.3, "Q0": 1, "delta_plus": 0.2}, "delta_plus"),
        ("teacher_mixture", {"eta": 0.2, "rho": {"edges": [0, 2, 6], "values": [0, 1]}}, "eta"),
    ],
)
def test_what_follows_a_parameter_counts_too(name, values, label):
    assert_like_differences(symdyn.load(name, **values), label, label, values[label])


def test_an_array_has_a_derivative_for_each_entry(tmp_path):
    model = symdyn.load("committee")
    start = model.parameters["Q0"]
    assert_like_differences(model, "Q0[0,1]", "Q0", start, 1 - np.eye(2))
    result = model.solve(TIMES, gradient=["Q0", "Q0[1,0]"])
    assert result["dR/dQ0"].dims == ("t", "R_i", "R_j", "dQ0_i", "dQ0_j")
    assert result["dR/dQ0"].values[..., 0, 1] == pytest.approx(result["dR/dQ0[1,0]"].values)
    result.save(tmp_path / "result.nc")
    assert symdyn.open_result(tmp_path / "result.nc").identical(result)


def test_the_command_adds_them_to_the_json(command, tmp_path):
    (path := tmp_path / "m.toml").write_text(
        'parameters = { a = 2, b = 3 }\nequations = { x = "-a*x" }\ninitial = { x = "b" }'
    )
    found = command(
        "solve", path, "--times", "0,1", "--gradient", "a", "--gradient", "b", "--json"
    ).json
    assert found["dx/da"] == pytest.approx([0, -3 * np.exp(-2)])
    assert found["dx/db"] == pytest.approx([1, np.exp(-2)])


def test_a_wrong_gradient_is_noticed(monkeypatch):
    monkeypatch.setattr(gradient._Variation, "_compute_jump", lambda *_: 0.0)
    with pytest.warns(symdyn.SymdynWarning, match="differs at t = 6 from the change"):
        symdyn.load("forgetting", switch=3).solve(TIMES, gradient="switch")


def test_a_jump_in_the_state_is_refused_once_it_is_met():
    model = symdyn.Model(
        parameters={"a": 1}, equations={"x": "a if x < 1 else 3"}, initial={"x": 0}
    )
    assert model.solve([0.5], gradient="a")["dx/da"].values == pytest.approx([0.5])
    with pytest.raises(symdyn.UnsupportedError, match="met a jump"):
        model.solve([2], gradient="a")


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("K", "whole number"),
        ("etta", "did you mean"),
        ("R0[2,0]", "no entry"),
        (3, "takes the name"),
    ],
)
def test_refusals(label, message):
    with pytest.raises(symdyn.ArgumentError, match=message):
        symdyn.load("committee").solve([1], gradient=label)
