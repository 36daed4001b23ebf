"""Reading a problem with exchangeable units: its arrays, its start, and what is refused."""

import re

import numpy as np
import pytest
import sympy as sp
from theory.symmetric_cases import committee, make_case, output

import symdyn
from symdyn.model.axes import list_indices
from symdyn.model.symmetric.arrays import ArrayFormulas
from symdyn.model.values import evaluate_entries, read_value, resolve_parameters


@pytest.mark.parametrize(
    "value",
    [
        "eye(K, 2) - 2*ones(K, 2) + zeros(2)",
        "diag(v) + v",
        "linspace(1, c, K) * len(m)",
        "[[m[j, i] + i for j in range(2)] for i in range(K)]",
        "[sum(n[i, k]*v[k] for k in range(K)) for i in range(K)]",
        "[m[1] * c for i in range(2)]",
        "[[c, 1, v[2]], v]",
        "[[1], [2]] * exp(m) / sum(v[k] for k in range(len(v)))",
        "[1 if i == 1 else c for i in range(K)]",
    ],
)
def test_entries_are_those_of_the_arrays(value):
    given = {"K": 3, "c": 0.7, "v": "[c + i for i in range(K)]", "m": [[1, 2, 3], [4, 5, 6]]}
    given |= {"n": "[[i - 2*j for j in range(K)] for i in range(K)]", "x": value}
    parameters = {name: read_value(each, given, name) for name, each in given.items()}
    arrays, expected = ArrayFormulas(parameters), resolve_parameters(parameters)["x"]
    assert arrays.resolve(arrays.shapes["x"]) == expected.shape
    formula = arrays.write_entry("x", list_indices(expected.ndim))
    np.testing.assert_allclose(
        evaluate_entries(formula, expected.shape, arrays.numbers, "x"), expected
    )


def test_no_array_is_made():
    instance = committee(K=10**8, Q0=0.5, R0="0.1*eye(K, M)")._instance
    assert not any(map(np.ndim, instance.numbers.values()))
    assert instance.parameters["R0"] == "0.1*eye(K, M)"
    assert instance.start() == {"Q": 0.5, "Q_other": 0, "R": 0.1, "R_other": 0, "a": 0.8}


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("one unit", "Q R a"),
        ("unequal widths", "Q Q_other R a"),
        ("linear", "Q Q_other R R_other a"),
    ],
)
def test_the_state_follows_the_widths(name, state):
    assert list(make_case(name)._instance.start()) == state.split()


@pytest.mark.parametrize("name", ["unequal widths", "two layers", "clusters", "blocks"])
def test_the_sectors_have_the_eigenvalues_of_the_gram_matrix(name):
    instance = make_case(name)._instance
    numbers = {sp.Symbol(n): float(x) for n, x in (instance.numbers | instance.start()).items()}
    sectors = [np.array(x.xreplace(numbers), float) for x, _ in instance.declaration.gram_sectors()]
    found = np.concatenate([np.linalg.eigvalsh(each) for each in sectors])
    gaps = np.abs(found[:, None] - np.linalg.eigvalsh(instance.restore_units().block_grams).ravel())
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 1e-12


def test_a_start_is_possible_if_it_is_for_all_units():
    source, verdicts = np.random.default_rng(0), []
    models = [committee(K=4, symmetric=each) for each in (True, False)]
    for same, other, aligned, crossed in source.uniform(-0.3, 0.5, (60, 4)) * [1, 0.5, 1, 0.3]:
        start = {"Q0": f"{other} + {0.3 + same}*eye(K)", "R0": f"{crossed} + {aligned}*eye(K)"}
        for model in models:
            try:
                verdicts.append(bool(model.set(start)))
            except symdyn.ModelError:
                verdicts.append(False)
    assert verdicts[::2] == verdicts[1::2] and 10 < sum(verdicts[::2]) < 50


def label(formula):
    return {"clusters": {"all": {"label": formula}}}


@pytest.mark.parametrize(
    ("changes", "values", "message"),
    [
        ({}, {"Q0": "diag((i + 1)/K for i in range(K))", "K": 10**6}, '"w.w": Q0 breaks'),
        ({}, {"Q0": [[1, 0.1], [0, 1]], "K": 2}, "0.1 at [0, 1] but 0 at [1, 0]"),
        ({}, {"M": 2}, 'overlaps."w.u": R0 breaks'),
        ({}, {"b": "[1 if n < 8 else 2 for n in range(M)]", "K": 9}, "label: b breaks"),
        ({}, {"a0": [1, 1, 2]}, "scalars.a.start: a0 breaks"),
        ({}, {"T": "diag(1 + step(n - 9) for n in range(M))", "K": 10**5}, "too many entries"),
        ({}, {"b": [1, 1]}, "b has 2 entries"),
        ({}, {"Q0": "eye(2)"}, "must have shape (3, 3)"),
        ({}, {"a0": "[b[k] for k in range(K + 1)]"}, "b has no entry 3"),
        ({}, {"b": "sqrt(-ones(M))"}, "the value is not a finite number"),
        ({}, {"K": 2.5}, "a width is a whole number"),
        ({}, {"eta": -1}, "a rate cannot be negative"),
        ({}, {"R0": 0.2, "K": 1000}, 'overlaps."w.u": no vectors w, u'),
        ({}, {"Q_other": 1}, "'Q_other' is already used"),
        (label("g(u[0])"), {}, "clusters.all.label: the formula breaks"),
        (label("max(u[n] for n in range(M))"), {}, "clusters.all.label: the formula breaks"),
        (label("sum(u[n]/sqrt(b[n] - 2) for n in range(M))"), {}, "is not a finite real number"),
        (output("sum(w[i] for i in range(K) if i > 0)"), {}, "student.output: the formula"),
        ({"training": {"learning_rate": {"w[i]": "1/(i + 1)"}}}, {}, "training.learning_rate"),
        (
            {"training": {"update": {"w[i]": {"w[k]": "1 if k <= i else 0"}}}},
            {},
            "training.update.w: the formula breaks",
        ),
        (
            {"observables": {"own": "sum(R[i, n] for i in range(K) for n in range(M) if i == n)"}},
            {"M": 2, "R0": 0},
            "observables.own: the formula breaks",
        ),
        ({"reduction": {"others": {"a": "C"}}}, {}, "reduction.others.a: it is no overlap"),
        ({"reduction": {"others": {"Q": "T"}}}, {}, "reduction.others.Q: the name 'T'"),
        ({"reduction": {"mean_field": True}}, {}, "reduction.symmetric: choose either"),
    ],
)
def test_refusals_name_the_entry(changes, values, message):
    with pytest.raises(symdyn.ModelError, match=re.escape(message)):
        committee(changes, **values)


def test_a_file_may_need_settings_to_be_symmetric(tmp_path, command):
    path = tmp_path / "wide.toml"
    path.write_text('extends = "committee"\n[reduction]\nsymmetric = true\n')
    refused = command("solve", path)
    assert refused.status == 2 and "Q0 breaks the symmetry" in refused.err
    assert "Q_other" in command("solve", path, "--set", "Q0=0.25").out
