"""A composite at the user's own values, and formulas at values other than the user's."""

import json
import pickle

import pytest
import sympy as sp

import symdyn
from symdyn.asymptotics import assumptions
from symdyn.asymptotics.context import WorkLimit

pytestmark = pytest.mark.filterwarnings("error::symdyn.SymdynWarning")


def plain(equations, initial, **parameters):
    parameters = {"eps": 0.01, **parameters}
    return symdyn.Model(small="eps", parameters=parameters, equations=equations, initial=initial)


def test_a_start_outside_the_layers_basin_is_objected_to():
    model = symdyn.Model(
        small="m0",
        parameters={"eta": 0.001, "m0": 0.001},
        functions={"f": "He(3, z)/sqrt(6)"},
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.u": "m0"},
        clusters={"all": {"label": "f(u)"}},
        student={"output": "f(w)", "loss": "(y - yhat)^2/2"},
        training={"learning_rate": "eta", "spherical": ["w"]},
    )
    model.solve([100, 1e4], method="composite")
    with pytest.raises(symdyn.SymdynWarning, match=r"at m0 = 0\.1 .* is off .* give 1"):
        model.solve([1e4, 1e5], method="composite", m0=0.1)


KINKED = plain({"x": "(abs(y) - x)/eps", "y": "-1 - y"}, {"x": 0, "y": 1})


def test_a_kink_lowers_the_order_and_is_objected_to():
    found = KINKED.asymptotics()
    assert (found.error_order, found.to_dict()["order_between_kinks"]) == (1, "2")
    with pytest.raises(symdyn.SymdynWarning, match=r"x = -0\.001 .* give 0\.001"):
        KINKED.solve(0.6931472, method="composite", eps=0.001)


def test_the_estimate_is_the_true_error():
    result = KINKED.solve([0.3, 2], method="composite", eps=0.001)
    error = float(abs(result.x - KINKED.solve([0.3, 2], eps=0.001).x).max())
    assert json.loads(result.attrs["error_estimate"])["x"]["absolute"] == pytest.approx(error, 0.1)


def list_formulas(found):
    formulas = dict(found.composite)
    for k, layer in enumerate(found.layers):
        formulas[k, "shift"], formulas[k, "blow-up"] = layer.shift, layer.blow_up or 0
        for part in ("matching", "solution", "slaved"):
            formulas |= {(k, part, x): formula for x, formula in getattr(layer, part).items()}
    return formulas


@pytest.mark.parametrize(
    ("equations", "initial", "first", "second"),
    [
        ({"m": "3*a*m^2*(1 - m^2)"}, {"m": "eps"}, {"a": 2}, {"a": 0.7}),
        ({"m": "a*m^3*(b - m)"}, {"m": "eps"}, {"a": 1, "b": 1}, {"a": 3, "b": 0.6}),
        ({"u": "a*u - b*u^3"}, {"u": "eps"}, {"a": 1, "b": 1}, {"a": 2.5, "b": 0.3}),
        ({"x": "y", "y": "(-a*y - b*x)/eps"}, {"x": 1, "y": 0}, {"a": 1, "b": 1}, {"a": 2, "b": 5}),
        (
            {"u": "a*u - u^2", "v": "b*v - v^2"},
            {"u": "eps", "v": "eps"},
            {"a": 1, "b": 1},
            {"a": 1.5, "b": 1},
        ),
    ],
)
def test_other_values_give_the_same_formulas_or_break_an_assumption(
    equations, initial, first, second
):
    model = plain(equations, initial, **first)
    found = model.asymptotics()
    if not all(fact.subs(second) for fact in found.assumptions):
        assert len(equations) == 2 and "u" in equations, "an assumption that is not needed"
        return
    ours, theirs = list_formulas(found), list_formulas(model.set(second).asymptotics())
    assert ours.keys() == theirs.keys()
    for key, formula in ours.items():
        assert sp.simplify(sp.sympify(formula - theirs[key]).subs(second)) == 0, key


def test_a_matching_amplitude_is_a_formula():
    layer = plain({"m": "3*a*m^2*(1 - m^2)"}, {"m": "eps"}, a=2).asymptotics().layers[1]
    assert list(layer.matching.values()) == [-1 / (3 * sp.Symbol("a") * layer.time)]


def test_an_expansion_can_be_pickled():
    found = symdyn.load("enzyme").asymptotics()
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_two_equal_rates_are_assumed_to_be_equal():
    equations = {"x": "-a*x/eps", "y": "(x - b*y)/eps", "z": "y - z"}
    chain = plain(equations, {"x": 1, "y": 0, "z": 0}, a=1, b=1)
    assert "a == 1, b == 1" in str(chain.asymptotics())


def test_what_is_left_untested_is_assumed(monkeypatch):
    model = plain({"x": "(a*y - x)/eps", "y": "-y"}, {"x": 0, "y": 1}, a=2)
    assert not model.asymptotics().assumptions
    monkeypatch.setattr(assumptions, "WorkLimit", lambda units: WorkLimit(0))
    assert "a == 2" in str(model.asymptotics())
