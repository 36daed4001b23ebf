"""Parameters that are set to a staircase in time."""

import numpy as np
import pytest

import symdyn

STAIRS = {"edges": [0, 2, 5, 6], "values": [1.0, 0.2, 0.6]}


def test_it_is_the_schedule_that_conditions_on_t_would_give():
    tables = {"equations": {"x": "-g(x)"}, "initial": {"x": 1}, "functions": {"g": "b*z"}}
    model = symdyn.Model(parameters={"a": 0, "b": "a/2"}, **tables).set(a=STAIRS)
    assert model.solve([1, 3, 9]).x.values == pytest.approx(np.exp(-np.array([1, 2.2, 5]) / 2))
    assert model.parameters == {"a": STAIRS, "b": "a/2", "g": "b*z"}
    assert model.set(a=2).solve([1]).x.values == pytest.approx([np.exp(-1)])


def test_two_staircases_may_have_their_own_edges():
    model = symdyn.Model(parameters={"a": 0, "b": 0}, equations={"x": "a*b"}, initial={"x": 0})
    other = {"edges": [0, 3, 4], "values": [1, -1]}
    assert model.solve([5], a=STAIRS, b=other).x.values == pytest.approx([1.8])


def test_exchangeable_units_follow_it_as_all_units_do():
    stairs = {"edges": np.linspace(0, 5, 101), "values": np.linspace(0.5, 1.5, 100)}
    values = {"K": 2, "Q0": "0.3*eye(K)", "R0": "0.01*eye(K)", "eta": stairs}
    losses = [
        symdyn.load(x, **values).solve([5]).loss.values
        for x in ("committee", "committee_symmetric")
    ]
    assert losses[0] == pytest.approx(losses[1])


def test_a_sweep_and_the_latex_read_it():
    model = symdyn.load("teacher_mixture", rho=STAIRS)
    assert model.sweep({"eta": [0.2]}, [9]).Q.values[0] == pytest.approx(
        model.solve([9], eta=0.2).Q.values
    )
    latex = model.derive().latex()
    assert r"\rho(t)" in latex and "piece" not in latex


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rho": {"edges": [0, 1]}}, "two lists"),
        ({"rho": {"edges": [1, 2], "values": [1]}}, "rise from 0"),
        ({"rho": {"edges": [0, 1], "values": [np.nan]}}, "finite"),
        (
            {"rho": {"edges": [0, 1, 2], "values": [1, 2]}},
            "cannot be negative, but it is -1 at t = 1",
        ),
        ({"v": STAIRS}, 'overlaps."shift.shift": this is fixed from the start'),
        ({"eta": STAIRS, "Q0": "eta"}, "Q0 cannot change in time"),
        ({"v": 3, "alpha_plus": 0.2, "delta_plus": STAIRS}, "alpha_plus is set, and would change"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(symdyn.ModelError, match=message):
        symdyn.load("teacher_mixture", **settings).solve([9])
