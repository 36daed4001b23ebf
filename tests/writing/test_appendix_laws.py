"""The sections on late times say what they assume, and repeat nothing."""

import pytest
import sympy as sp

import symdyn
from symdyn.writing.laws import list_further_parts

LINEAR_UNITS = {
    "parameters": {"eta": 0.1, "K": 2, "sigma": 0.3},
    "vectors": {"trained": ["w[K]"], "fixed": ["u[K]"]},
    "overlaps": {"w.w": 0.5},
    "clusters": {"all": {"variance": 1}},
    "training": {"learning_rate": "eta", "update": {"w[i]": "u[i] - w[i] + sigma*xi"}},
    "observables": {"error": "sum((w[k] - u[k])^2 for k in range(K))"},
}
NOISY_TEACHERS = {
    "parameters": {"eta": 0.1, "M": 3},
    "random": {"n[M]": "normal()"},
    "vectors": {"trained": ["w"], "fixed": ["u"]},
    "clusters": {"all": {"label": "u + sum(n[k] for k in range(M))/M"}},
    "student": {"output": "w", "loss": "(y - yhat)^2/2"},
    "training": {"learning_rate": "eta"},
}
ADAM = {
    "parameters": {"eta": 0.3, "sigma": 0.5, "gamma": 0.5},
    "vectors": {"trained": ["w"], "fixed": ["u"]},
    "overlaps": {"w.w": 0.5},
    "clusters": {"all": {"label": "u + sigma*xi"}},
    "student": {"output": "w", "loss": "(y - yhat)^2/2"},
    "training": {"learning_rate": "eta", "optimizer": "adam", "moment_rate": "gamma"},
}


def derive_parts(source):
    parts = list_further_parts(symdyn.Model(**source)._pipeline, True)
    return {title: " ".join(derive().split()) for title, derive in parts.items()}


@pytest.mark.parametrize(
    ("source", "name", "width"), [(LINEAR_UNITS, "error", "K"), (NOISY_TEACHERS, "loss", "M")]
)
def test_a_width_that_was_written_out_is_a_condition(source, name, width):
    model, symbol = symdyn.Model(**source), sp.Symbol(width)
    law = model.asymptotics(late=name)
    assert sp.Eq(symbol, source["parameters"][width]) in law.conditions
    assert not law.formulas["limit"].has(symbol)
    assert model.solve([1e4], **{width: 4})[name].item() != pytest.approx(law.limit, rel=0.1)
    (end,) = (x for x in model.analyze(formulas=True).formulas.points if x.role == "end")
    assert sp.Eq(symbol, source["parameters"][width]) in end.conditions


def test_a_law_does_not_repeat_the_derivation_of_the_end_point():
    points, law = derive_parts(LINEAR_UNITS).values()
    assert "The change of unknowns" in points and "The change of unknowns" not in law
    assert "the end point that was found there" in law and "This is for $K = 2$" in law
    assert r"\mathrm{e}^{-\eta t}" in law and r"\mathrm{e}^{t}" not in law


def test_a_point_says_which_unknowns_it_takes_to_be_equal():
    analysis = symdyn.load("committee_symmetric", K=2).analyze(formulas=True)
    (plateau,) = (x for x in analysis.formulas.points if x.role == "plateau")
    assert plateau.steps.ties[sp.Symbol("S")] == sp.Symbol("R")
    assert "restricted to the states with" in analysis.latex() and "S = R" in analysis.latex()


def test_a_long_law_is_given_in_numbers_with_its_wave():
    model = symdyn.Model(**ADAM)
    law, text = model.asymptotics(late="loss"), list_further_parts(model._pipeline, ["loss"])
    text = text["The late-time law of loss"]()
    assert rf"\mathrm{{e}}^{{-{law.rate:.6g} t}} \cos({law.frequency:.6g} t - " in text
    assert "too long to set out" in law.latex() and "Put into its formula" not in law.latex()
    assert r"\operatorname{Adam}" in model.derive().latex()


def test_the_default_law_is_not_that_of_a_constant_length():
    source = {
        "vectors": {"trained": ["w", "v"], "fixed": []},
        "overlaps": {"w.v": 0.1},
        "clusters": {"all": {"variance": 1}},
        "training": {"learning_rate": 0.1, "spherical": ["w", "v"], "update": {"w": "v", "v": "w"}},
    }
    assert "The late-time law of w_v" in list_further_parts(symdyn.Model(**source)._pipeline, True)
