"""The printed equations use the model's own functions, and have the solver's values."""

import re

import numpy as np
import pytest
import sympy as sp
from scipy.special import erf

import symdyn
from symdyn.latex.manuscript import prepare_manuscript
from symdyn.latex.values import choose_values, prepare_with_values
from symdyn.model.evaluate import evaluate
from symdyn.model.reader import read_model

COMMITTEE = read_model("committee").source
BLOCKS = {"blocks": {"low": 0.4, "high": 0.6}}
CLUSTERS = {
    "a": {"weight": 0.3, "variance": 2, "label": "g(u[0])"},
    "b": {"weight": 0.7, "label": "g(u[1]) + xi"},
}
MASKED = {"output": "sum(r[i] * a[i] * g(w[i]) for i in range(K))", "loss": "(y - yhat)^2 / 2"}
MODELS = {
    "erf": {},
    "parameter in the function": {"functions": {"g": "erf(noise*z)"}},
    "sine": {"functions": {"g": "sin(z)"}, "training": {"learning_rate": "eta", "batch": 3}},
    "no named function": {
        "student": {"output": "sum(erf(w[i]) for i in range(K))", "loss": "(y - yhat)^2"}
    },
    "clusters": {"clusters": CLUSTERS},
    "sphere": {"training": {"learning_rate": "eta", "spherical": ["w"]}},
    "dropout": {"random": {"r[K]": "bernoulli(0.7)"}, "student": MASKED},
    "uniform mask": {"random": {"r[K]": "uniform(0.2, 1 + noise)"}, "student": MASKED},
    "mask of three values": {
        "random": {"r[K]": "choice([0, 1, 3], [0.2, 0.5, 0.3])"},
        "student": MASKED,
    },
}
SETTINGS = {"noise": 0.7, "weight_decay": 0.2, "eta_readout": 0.3, "b": [1.0, -0.5]}


def compute_rates(equations, numbers, seed=0, at=(0, 1)):
    vectors = np.random.default_rng(seed).normal(size=(4, 9)) / 3
    gram = vectors @ vectors.T
    known = {**numbers, "Q": gram[:2, :2], "R": gram[:2, 2:], "T": gram[2:, 2:], "t": 0.0}
    known |= {"a": np.array([0.8, -1.3]), "Q0": gram[:2, :2]}
    return {
        each.name: evaluate(
            equations.explicit(each.formula).xreplace(
                {axis.name: sp.Integer(k) for k, axis in zip(at, each.axes, strict=False)}
            ),
            known,
            each.name,
        )
        for each in (*equations.rates, *equations.observables)
    }


@pytest.mark.parametrize("name", MODELS)
def test_the_printed_equations_have_the_values_of_the_solvers(name):
    system = symdyn.Model(**COMMITTEE | MODELS[name]).set(SETTINGS).derive()
    solvers, numbers = system._equations, system._instance.numbers
    printed = prepare_manuscript(solvers).equations
    assert any(len(average.fields) == 3 for average in printed.averages)
    for at in ((1, 1), (0, 1)):
        expected = compute_rates(solvers, numbers, at=at)
        assert compute_rates(printed, numbers, at=at) == pytest.approx(expected, rel=1e-9)
    assert compute_rates(printed, numbers | {"eta": 0.51}) != pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("g", ["erf(z)", "z"])
def test_a_dropout_masks_moments_stay_whole_and_are_defined(g):
    text = symdyn.Model(**COMMITTEE | MODELS["dropout"]).set(g=g).derive().latex("Q")
    rate, _, definitions = text.partition(r"\langle r_{i} r_{j}\rangle &=")
    assert r"\langle r_{i} r_{j} r_{k} r_{l}\rangle" in rate and r"\delta_{kl}" not in rate
    assert r"\langle r_{i} r_{j} r_{k} r_{l}\rangle &=" in definitions


def test_a_committees_averages_are_those_of_saad_and_solla():
    averages = prepare_manuscript(symdyn.load("committee").derive()._equations).averages
    assert list(averages) == ["I_2", "J_2", "I_3", "I_4"]
    root = np.random.default_rng(0).normal(size=(4, 4)) / 2
    z = np.random.default_rng(1).normal(size=(400_000, 4)) @ root.T
    g, slope = erf(z.T / np.sqrt(2)), np.sqrt(2 / np.pi) * np.exp(-(z.T**2) / 2)
    moments = {f"C_{a + 1}{b + 1}": x for (a, b), x in np.ndenumerate(root @ root.T)}
    samples = {
        "I_2": g[0] * g[1],
        "J_2": slope[0] * slope[1],
        "I_3": slope[0] * z[:, 1] * g[2],
        "I_4": slope[0] * slope[1] * g[2] * g[3],
    }
    for name, values in samples.items():
        exact, allowed = (
            float(averages[name].formula.subs(moments)),
            4 * values.std() / np.sqrt(len(z)),
        )
        assert abs(exact - values.mean()) < allowed < abs(1.5 * exact - values.mean())


@pytest.mark.parametrize("g", ["erf(z/sqrt(2))", "relu(z)", "tanh(z)"])
def test_averages_print_with_the_users_function_and_every_name_is_defined(g):
    text = symdyn.load("committee", g=g).derive().latex("R")
    assert r"I_{3}(z_{1}, z_{2}, z_{3}) &= \bigl\langle g'(z_{1}) z_{2} g(z_{3})" in text
    assert "g(z) &=" in text and "I_{4}" not in text


def test_with_blocks_a_kink_gives_a_second_derivative():
    clusters = {"all": COMMITTEE["clusters"]["all"] | {"variance": {"low": 0.5, "high": 2}}}
    model = symdyn.Model(**COMMITTEE | BLOCKS | {"clusters": clusters})
    assert "g''(z_{1}) g(z_{2})" in model.set(g="relu(z)").derive().latex()


def test_averages_can_be_renamed_and_keep_the_solvers_names():
    system = symdyn.Model(**COMMITTEE | {"symbols": {"I_3": "Gamma"}}).derive()
    assert r"\Gamma(w_{i}, u_{j}, u_{k})" in system.latex("R") and "I_{3}" not in system.latex()
    assert system.latex("Gamma") == system.latex("I_3")
    assert list(system.averages) == ["I_1", "I_2", "I_3", "I_4"]
    assert "I_{1}(z_{1}, z_{2}) &=" in system.latex("I_1")
    with pytest.warns(symdyn.SymdynWarning, match="symbols.I_7: there is no such average"):
        symdyn.Model(**COMMITTEE | {"symbols": {"I_7": "Gamma"}}).derive().latex("R")


def test_values_remove_a_frozen_readout_and_zero_decay():
    system = symdyn.load("committee").derive()
    body = system.latex(keep=["eta", "K", "M"]).partition(r"\section{Parameters}")[0]
    assert not re.search(r"\\lambda|\\sigma|\ba_\{|\bb_\{|J_\{2|readout", body)
    assert r"\eta^{2}" in body and r"\sum_{k=1}^{K}" in body
    assert r"\eta" not in system.latex("R", values=True)
    assert "a_{0,i}" in system.set(a0=[1, -1]).latex("R", values=True)
    with pytest.raises(symdyn.ArgumentError, match="did you mean 'eta'"):
        system.latex(keep="etta")


def test_equations_with_values_have_the_values_of_the_general_ones():
    system = symdyn.load("committee", noise=0.3, a0=[0.8, -1.3], b=[2, 2]).derive()
    numbers = system._instance.numbers
    valued = prepare_with_values(system._equations, choose_values(system._instance, ["T"]))
    expected = compute_rates(system._equations, numbers)
    assert expected.pop("a") == 0
    assert compute_rates(valued.equations, numbers) == pytest.approx(expected, rel=1e-9)


def test_a_value_can_make_an_average_explicit():
    system = symdyn.load("perceptron").derive()
    assert "(z_{1}" in system.latex("R") and "z_{1}" not in system.latex("Q", "R", keep="eta")


@pytest.mark.parametrize("name", symdyn.models())
def test_every_built_in_prints_with_its_values(name):
    body = symdyn.load(name).derive().latex(values=True).partition(r"\section{Parameters}")[0]
    follows_a_symbolic_width = name == "committee_symmetric"
    assert bool(re.search(r"\\eta(?![_a-z])", body)) == follows_a_symbolic_width


def test_an_observable_of_a_closed_form_prints_in_time_and_nothing_twice():
    system = symdyn.load("teacher_mixture").derive()
    text = system.latex("error_plus(t)", "Q(t)", "Q(t)")
    assert r"\mathrm{error}_{+}(t) &= " in text and r"\sqrt{Q(t)}" in text
    for defined in (
        "Q(t)",
        "M(t)",
        "R_{+}(t)",
        r"\alpha_{+}",
        r"\Phi_{2}(h; r)",
        "E(p, q, \\dots)",
    ):
        assert text.count(f"  {defined} &=") == 1
    assert system.latex("Q", "Q'") == system.latex("Q")
    assert symdyn.load("committee").derive().latex().count("I_{2}(u_{k}, u_{l})") == 1


def test_a_formula_that_is_singular_at_equal_fields_says_so():
    smooth, kinked = (symdyn.load("committee", g=g).derive() for g in ("erf(z)", "relu(z)"))
    assert "limit" not in smooth.latex() + smooth.latex("I_4")
    assert "a limit meant" in kinked.latex("I_4")
    assert "its limit is meant" in " ".join(symdyn.load("xor_mixture").derive().latex().split())


def test_two_averages_do_not_share_a_letter():
    text = symdyn.load("committee", g="gelu(z)").derive().latex("I_2", "I_3")
    defined = re.findall(r"^  (\S+) &=", text, re.M)
    assert len(defined) == len(set(defined)) > 6


def test_the_output_keeps_its_name_behind_a_prefactor():
    student = {"output": "sum(g(w[i]) for i in range(K)) / sqrt(K)", "loss": "(y - yhat)^2 / 2"}
    text = symdyn.Model(**COMMITTEE | {"student": student}).derive().latex()
    assert r"\ell = \frac{(y - \hat{y})^{2}}{2}" in text


def test_the_noise_of_a_step_defines_its_names():
    text = symdyn.load("curriculum").derive().latex("D")
    assert "the variance of the input in the block" in text and "the field" in text


def test_values_leave_indices_and_an_averages_own_letters_alone():
    lookalikes = dict.fromkeys(["k", "i", "z", "v_1", "c_1", "C_12", "z_1"], 7)
    other = symdyn.Model(**COMMITTEE | {"parameters": COMMITTEE["parameters"] | lookalikes})
    plain, among = (
        model.derive().latex("R", "I_4", values=True) for model in (symdyn.load("committee"), other)
    )
    assert "7" not in among.replace("_{7}", "") and among.count("&=") == plain.count("&=")


def test_what_depends_on_a_kept_width_stays_a_symbol():
    def list_valued(**settings):
        return choose_values(symdyn.load("committee", **settings)._instance, ["K", "M"]).keys()

    assert {"b", "T", "eta"} <= list_valued()
    assert {"b", "eta"}.isdisjoint(list_valued(b="ones(M)/M", eta="1/K"))
    assert "T" not in list_valued(M=1)


def test_a_drive_that_is_one_field_follows_its_unit_in_the_derivation():
    text = symdyn.load("sanger").derive().latex()
    assert r"\eta^{2} \langle w_{i} w_{j}\rangle" in text and r"\langle w_{i}^{2}" not in text
