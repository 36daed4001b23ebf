"""What the engine derives as formulas, what it refuses, and how it reaches the user."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from small_problems import derive, exponents, plain, unchecked_values, values

import symdyn
from symdyn.asymptotics import composite, context
from symdyn.core.errors import ArgumentError, SymdynWarning, UnsupportedError
from symdyn.model.build import declare
from symdyn.model.functions import absolute
from symdyn.model.instance import instantiate
from symdyn.pipeline import Pipeline, solve_model

eps, kappa, lam, g = sp.symbols("eps kappa lam g")


def named(formulas):
    return {str(name): formula for name, formula in formulas.items()}


def test_the_enzyme_has_its_textbook_solution():
    inner, outer = symdyn.load("enzyme").asymptotics().layers
    filling = (1 - sp.exp(-(1 + kappa) * inner.time)) / (1 + kappa)
    assert sp.simplify(named(inner.solution)["c^(0)"] - filling) == 0
    s = sp.Symbol("s^(0)")
    assert sp.simplify(named(outer.slaved)["c^(0)"] - s / (s + kappa)) == 0
    assert sp.expand(outer.implicit[s] - (1 - s - kappa * sp.log(absolute(s))) / lam) == 0
    deficit = (1 + kappa - lam) / (1 + kappa) ** 2
    assert sp.simplify(named(outer.matching)["s^(1)"] + deficit) == 0


def test_growth_shifts_time_by_a_logarithm():
    found = derive(plain({"u": "g*u - u^3"}, {"u": "eps"}, g=2.0))
    last = found.layers[1]
    assert (last.shift, found.assumptions) == (sp.log(1 / eps) / g, [g > 0])
    (formula,) = last.solution.values()
    assert sp.simplify(formula**-2 - sp.exp(-2 * g * last.time) - 1 / g) == 0


@pytest.mark.parametrize(
    ("equations", "initial", "expected"),
    [
        ({"x": "-x*y", "y": "(x - y)/E"}, {"x": 1, "y": 0}, [1, 0]),
        ({"m": "m^3*(1 - m^2)"}, {"m": "E"}, [-2, 0]),
        ({"x": "E - x^2"}, {"x": 1}, [0, -0.5]),
    ],
)
@pytest.mark.parametrize("power", ["2", "1/3"])
def test_exponents_follow_the_declaration(equations, initial, expected, power):
    def spelled(table):
        return {x: str(text).replace("E", f"eps^({power})") for x, text in table.items()}

    found = derive(plain(spelled(equations), spelled(initial)))
    scaled = [sp.nsimplify(exponent) * sp.Rational(power) for exponent in expected]
    assert [layer.time_exponent for layer in found.layers] == scaled


def test_a_parameter_may_be_a_formula_in_the_small_one():
    found = derive(plain({"u": "u - u^3"}, {"u": "u0"}, u0="3*eps^2"))
    assert found.layers[1].shift == 2 * sp.log(1 / eps)


def test_two_growth_rates_give_exponents_in_their_ratio():
    rates = {"x": "a*x*(1 - x)", "y": "b*y*(1 - y)"}
    found = derive(plain(rates, {"x": "eps", "y": "eps"}, a=1.37, b=0.913))
    assert found.layers[1].exponents["y"] == 1 - sp.Rational(913, 1370)


def test_several_balances_are_listed_and_can_be_chosen():
    declaration = plain({"x": "1 - x"}, {"x": "eps"})
    found = derive(declaration)
    assert [balance.time_exponent for balance in found.layers[0].balances] == [0, 1]
    assert (exponents(found), exponents(derive(declaration, balances={1: 2}))) == (
        ["0"],
        ["1", "0"],
    )
    with pytest.raises(ArgumentError, match="no balance 3"):
        derive(declaration, balances={1: 3})


@pytest.mark.parametrize(("degree", "shift"), [(2, sp.log(1 / eps) / 4), (3, 1 / (18 * eps))])
def test_a_learning_problem_escapes_from_a_small_overlap(degree, shift):
    """On the sphere, the correlation with He_k gives m' = k k! m^(k - 1) (1 - m^2)."""
    source = {
        "parameters": {"eps": 0.01},
        "vectors": {"trained": ["w"], "fixed": ["u"]},
        "overlaps": {"w.w": 1, "w.u": "eps"},
        "clusters": {"all": {"label": f"He({degree}, u)"}},
        "student": {"output": f"He({degree}, w)", "loss": "-y*yhat"},
        "training": {"learning_rate": 1, "spherical": ["w"], "gradient_flow": True},
    }
    assert derive(declare(source), small="eps").layers[1].shift == shift


def test_a_drift_that_outlasts_an_initial_layer_is_the_outer_layer():
    declaration = plain({"y": "(t - y)/eps"}, {"y": 1})
    assert exponents(derive(declaration, order=0)) == ["1", "0"]
    assert values(declaration, 1e-12, [2.0])["y"] == pytest.approx([2.0])


def test_parameters_in_the_logarithms_of_an_implicit_solution():
    declaration = plain({"u": "u*(u - a)*(1 - u)"}, {"u": "a + eps"}, a=0.3)
    assert values(declaration, 1e-4, [0, 200])["u"] == pytest.approx([0.3001, 1], rel=1e-6)


def test_a_damped_swing_after_an_escape_comes_to_rest():
    declaration = plain({"x": "v", "v": "x - x^3 - v"}, {"x": "eps", "v": 0})
    assert unchecked_values(declaration, 1e-6, [1e9])["x"] == pytest.approx([1])


def test_values_that_shorten_a_closed_form_are_listed_as_assumptions():
    rates = {"x": "b*y - a*x + eps*x^3", "y": "-c*y - d*x"}
    found = derive(plain(rates, {"x": 1, "y": 0}, a=1.0, b=2.0, c=1.0, d=2.0))
    assert sp.Eq(sp.Symbol("d"), 2) in found.assumptions


def test_observables_come_with_the_composite():
    declaration = plain({"u": "u - u^3"}, {"u": "eps"}, {"square": "u^2", "depth": "log(u)"})
    found = values(declaration, 1e-4, np.linspace(0, 20, 21))
    assert found["square"] == pytest.approx(found["u"] ** 2, rel=1e-6)
    assert found["depth"] == pytest.approx(np.log(found["u"]))


@pytest.mark.parametrize(
    ("equations", "initial", "reason"),
    [
        ({"x": "v", "v": "-x - eps*x^3"}, {"x": 1, "v": 0}, "multiple scales"),
        ({"x": "v", "v": "-x - eps*v"}, {"x": 1, "v": 0}, "multiple scales"),
        ({"x": "v", "v": "-x + eps*cos(t)"}, {"x": 1, "v": 0}, "multiple scales"),
        ({"y": "v", "v": "(t - 1)*y/eps^2"}, {"y": 1, "v": 0}, "multiple scales"),
        ({"x": "(y + x - x^3/3)/eps", "y": "-x"}, {"x": 2, "y": 1}, "turning point"),
        ({"y": "(t - 1)*y/eps"}, {"y": 1}, "turning point"),
        ({"y": "v", "v": "(1 - t)*y/eps^2"}, {"y": 1, "v": 0}, "rate that drifts"),
        ({"x": "x*y/eps", "y": "-1"}, {"x": 1, "y": 1}, "rate that drifts"),
        ({"y": "-y + exp(-1/eps)"}, {"y": 1}, "cannot be expanded"),
    ],
)
def test_what_is_out_of_reach_is_refused_with_the_reason(equations, initial, reason):
    with pytest.raises(UnsupportedError, match=reason):
        derive(plain(equations, initial))


@pytest.mark.parametrize(("limit", "unit"), [("MAX_WORK", "units"), ("TIME_LIMIT", "s")])
def test_the_limits_on_work_hold(monkeypatch, limit, unit):
    monkeypatch.setattr(context, limit, 0)
    with pytest.raises(UnsupportedError, match=f"no expansion was found in 0 {unit}"):
        derive(plain({"u": "u - u^3"}, {"u": "eps"}))


def test_the_check_withholds_a_wrongly_matched_expansion(monkeypatch):
    find_layers = composite.find_layers

    def mismatched(*arguments):
        chain = find_layers(*arguments)
        first, last = chain.layers
        late = replace(last.entry, shift=last.entry.shift + sp.Rational(1, 100))
        return replace(chain, layers=(first, replace(last, entry=late)))

    monkeypatch.setattr(composite, "find_layers", mismatched)
    with pytest.raises(UnsupportedError, match="withheld"):
        derive(plain({"u": "u - u^3"}, {"u": "eps"}))


def test_times_past_the_range_of_validity_are_warned_of_and_then_refused():
    instance = instantiate(plain({"y": "(sin(t) - y)/eps"}, {"y": 1}))
    with pytest.warns(SymdynWarning, match="holds only for t up to about 30"):
        solve_model(Pipeline(instance), [40.0], method="composite")
    instance = instantiate(plain({"u": "u^2"}, {"u": "eps"}))
    assert solve_model(Pipeline(instance), [50.0], method="composite")["u"].values == pytest.approx(
        [0.02]
    )
    with pytest.raises(UnsupportedError, match="holds only for t up to about 100"):
        solve_model(Pipeline(instance), [101.0], method="composite")


def test_the_commands(command):
    found = command("asymptotics", "enzyme", "--json").json
    assert [layer["time_exponent"] for layer in found["layers"]] == ["1", "0"]
    assert "Layer 2: t ~ 1" in command("asymptotics", "enzyme").out
    solved = [
        command("solve", "enzyme", "--times", "0,0.01,3", "--method", method, "--json").json
        for method in ("composite", "ode")
    ]
    assert solved[0]["c"] == pytest.approx(solved[1]["c"], abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["asymptotics", "committee"], "names no small parameter"),
        (["solve", "committee", "--times", "1", "--method", "composite"], 'small = "NAME"'),
        (["asymptotics", "single_index_mean_field", "--set", "a0=ones(1000)"], "at most 1,024"),
        (["asymptotics", "enzyme", "--small", "epsilon"], "did you mean 'eps'"),
        (["asymptotics", "enzyme", "--balance", "a=b"], "two whole numbers"),
        (["asymptotics", "enzyme", "--order", "9"], "from 0 to 3"),
        (["asymptotics", "logistic", "--small", "eta"], "no elementary closed form"),
        (["solve", "enzyme", "--times", "1", "--method", "composite", "--set", "eps=2"], "eps < 1"),
    ],
)
def test_bad_input(command, arguments, message):
    outcome = command(*arguments)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("model", ["enzyme", "single_index_mean_field"])
def test_the_derivation_is_typeset(command, tmp_path, model):
    assert command("asymptotics", model, "--latex", tmp_path / "layers.tex").status == 0
    text = (tmp_path / "layers.tex").read_text()
    for step in ("Scaling", "Reduced equations", "Matching", "Solution", "Composite"):
        assert f"{{{step}}}" in text
    arguments = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "layers.tex"]
    run = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Overfull" not in run.stdout
