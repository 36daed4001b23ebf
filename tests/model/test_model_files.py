import tomllib

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.model.reader import list_builtin_models, read_model

MIXTURE = list_builtin_models()["teacher_mixture"].read_text()
COMMITTEE = list_builtin_models()["committee"].read_text()


@pytest.fixture
def saved(saved):
    return lambda content: saved(content, "mine.toml")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace(" = ", "\N{NO-BREAK SPACE}= "),
        lambda text: text.replace("-", "−"),
        lambda text: text.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    ],
)
def test_files_as_people_save_them(saved, encode):
    text = MIXTURE.replace("teacher_overlap = 0.9", "teacher_overlap = -9e-1")
    text = text.replace("[parameters]", '[parameters]\n"côté" = 1')
    clean, other = read_model(saved(text)), read_model(saved(encode(text)))
    assert other.parameters == clean.parameters
    assert (other.inputs, other.loss, other.observables) == (
        clean.inputs,
        clean.loss,
        clean.observables,
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1 - rho"', '"0.5"', "clusters: the weights must sum to 1"),
        ("rho = 0.8", "rho = 1.5", "clusters.minus.weight: a weight cannot be negative"),
        ("delta_plus = 0.1", "delta_plus = -1", "clusters.plus.variance.*negative.*delta_plus"),
        ("teacher_overlap = 0.9", "teacher_overlap = 1.1", 'overlaps."u_plus.u_minus": no vectors'),
        ("R0_plus = 0.0", "R0_plus = 0.1", 'overlaps."w.u_plus"'),
        ("Q0 = 0.0", "Q0 = -1", 'overlaps."w.w".*cannot be -1'),
        ("eta = 0.1", "eta = nan", "parameters.eta.*not a finite"),
        ("eta = 0.1", "eta = true", "parameters.eta"),
        ("eta = 0.1", "eta = [1, 2]", "eta must be one number"),
        ("eta = 0.1", 'eta = "2*eta"', "parameters.eta.*defined by itself"),
        ("eta = 0.1", "eta = 0.1\nt = 1", "'t' is reserved"),
        ("eta = 0.1", "eta = 0.1\nw = 1", "'w' is already used"),
        ("eta = 0.1", "eta = 0,1", "not valid TOML.*line 12"),
        ('rate = "eta"', 'rate = "etta"', "training.learning_rate.*did you mean 'eta'"),
        ("learning_rate", "learningrate", "training.learningrate.*did you mean 'learning_rate'"),
        ("[observables]", "[observable]", "did you mean 'observables'"),
        ('variance = "delta_plus"', 'varience = "delta_plus"', "plus.varience.*'variance'"),
        ('mean = "shift"', 'mean = "shift^2"', "clusters.plus.mean.*not a linear"),
        ('mean = "shift"', 'mean = "w"', "clusters.plus.mean: unknown name 'w'"),
        ('label = "sign(u_plus)"', "", "clusters.plus.label.*missing"),
        ('"w.w" = "Q0"', '"w.ww" = "Q0"', "unknown vector 'ww'"),
        ('"w.w" = "Q0"', 'w.w = "Q0"', "overlaps.w.*in quotes"),
        ('"w.w" = "Q0"', '"shift.w" = "Q0"', "given twice"),
        ('Q = "w.w"', 'Q = "shift.shift"', "names.Q.*constant"),
        ("error =", "loss_plus =", "both be named 'loss_plus'"),
        ("error =", "Q_std =", "'Q_std' is needed"),
        ("eta = 0.1", "eta = " + "[" * 2000 + "]" * 2000, "nest at most"),
        ("eta = 0.1", "a." * 30_000 + "b = 1", "nest at most"),
        ("eta = 0.1", "a = {" + '"+".' * 20_000 + "b = 1}", "nest at most"),
        ("eta = 0.1", "a = " + '"\\' * 40_000, "not valid TOML"),
        ('["w"]', f'["w{" " * 5000}]"]', "vectors.trained.*should read like"),
        ("name =", 'extends = "mine.toml"\nname =', "extends.*no circle"),
        ("name =", 'extends = "."\nname =', "extends.*no file"),
        ("eta = 0.1", "#\n" * 600_000, "at most 1,000,000 bytes"),
    ],
    ids=lambda text: text[:25],
)
def test_bad_files(saved, old, new, message):
    assert old in MIXTURE
    with pytest.raises(symdyn.ModelError, match=message):
        symdyn.load(saved(MIXTURE.replace(old, new, 1)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"K": 2.5}, "whole number"),
        ({"K": 1e9}, "from 1 to 4096"),
        ({"b": [1, 2, 3]}, "b has 3 entries"),
        ({"b": 1}, "b must be a list"),
        ({"R0": np.zeros((3, 2))}, r"R0 has shape \(3, 2\)"),
        ({"Q0": [[1, 0.1], [0.2, 1]]}, "not symmetric"),
        ({"Q0": [[1, 0], [0]]}, "equally long"),
        ({"Q0": np.eye(2), "R0": [[0.8, 0.8], [0, 0]]}, "can have these overlaps together"),
        ({"g": "erf(w)"}, "functions.g: unknown name 'w'"),
        ({"a0": "[[i*j for i in range(4000)] for j in range(4000)]"}, "passes"),
        ({"noice": 1}, "did you mean 'noise'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(symdyn.ModelError, match=message):
        symdyn.load("committee", **settings)


def test_defaults_follow_the_parameters_that_they_name():
    parameters = symdyn.load("committee", K=3, eta="1/K", R0=0).set(K=4).parameters
    assert parameters["eta"] == 0.25
    np.testing.assert_array_equal(np.diag(parameters["Q0"]), [1 / 8, 2 / 8, 3 / 8, 4 / 8])
    np.testing.assert_array_equal(parameters["R0"], np.zeros((4, 2)))


def test_weights_must_sum_to_one_at_every_time(saved):
    model = symdyn.load(saved(MIXTURE.replace('"1 - rho"', '"1 - rho if t < 5 else 0"')))
    assert model.solve(4).Q.item() > 0
    with pytest.raises(symdyn.ModelError, match=r"sum to 1.*at t = 5"):
        model.solve(6)


def test_python_declares_the_same_model():
    tables = tomllib.loads(COMMITTEE)
    y, yhat, width = sp.symbols("y yhat K", positive=True)
    a, w, i = sp.IndexedBase("a"), sp.IndexedBase("w"), sp.Symbol("i")
    tables["functions"] = {"g": lambda z: sp.erf(z / sp.sqrt(2))}
    output = sp.Sum(a[i] * sp.Function("g")(w[i]), (i, 0, width - 1))
    tables["student"] = {"output": output, "loss": (y - yhat) ** 2 / 2}
    assert symdyn.Model(**tables).derive().rates == symdyn.load("committee").derive().rates


def test_the_fingerprint_follows_the_content_alone(saved):
    original = read_model("teacher_mixture").fingerprint
    assert read_model(saved("# a comment\n" + MIXTURE)).fingerprint == original
    assert read_model(saved(MIXTURE.replace("**2 / 2", "**2 / 3"))).fingerprint != original


JUNK = st.recursive(
    st.sampled_from(
        [None, True, 0, -1, 1e400, "", "K", "w", "w[K]", "w.u", "eye(K)", "t", "y", "a[0]"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["w", "a"]), inner),
    max_leaves=3,
)


@settings(max_examples=6 * settings().max_examples)
@given(st.data(), JUNK)
def test_any_damaged_entry_is_read_or_refused(data, junk):
    table = tables = tomllib.loads(COMMITTEE)
    key = data.draw(st.sampled_from(sorted(table)))
    while isinstance(table[key], dict):
        table = table[key]
        key = data.draw(st.sampled_from(sorted(table)))
    table[key] = junk
    try:
        assert symdyn.Model(**tables).name
    except symdyn.ModelError as error:
        assert ":" in str(error)


def test_an_overlap_in_the_loss_is_a_weight_decay():
    tables = tomllib.loads(MIXTURE)
    tables["student"]["loss"] += " + Q/10"
    decayed = symdyn.load("teacher_mixture", weight_decay=0.2).solve(5)
    assert symdyn.Model(**tables).solve(5).Q.item() == pytest.approx(decayed.Q.item())
