"""Zero vectors, identical students and perfect learning give the limit."""

import numpy as np
import pytest

import symdyn


def rates(model, **parameters):
    result = model.solve(0, rates=True, **parameters)
    return np.concatenate([result[name].values.ravel() for name in result.data_vars])


@pytest.mark.parametrize("g", ["erf(z/sqrt(2))", "relu(z)"])
@pytest.mark.parametrize(
    ("students", "overlaps"),
    [
        pytest.param(np.zeros((2, 2)), np.zeros((2, 2)), id="zero"),
        pytest.param(np.full((2, 2), 0.5), np.full((2, 2), 0.3), id="identical"),
        pytest.param([[0.5, -0.5], [-0.5, 0.5]], [[0.3, 0.1], [-0.3, -0.1]], id="opposite"),
        pytest.param([[1, 0.6], [0.6, 1]], [[1, 0], [0.6, 0.8]], id="in the teachers' plane"),
        pytest.param(np.eye(2), np.eye(2), id="perfect"),
    ],
)
def test_committee_is_continuous(g, students, overlaps):
    model = symdyn.load("committee", g=g, noise=0.3, eta_readout=0.2, R0=overlaps, Q0=students)
    nearby = rates(model, Q0=students + 1e-11 * np.eye(2))
    np.testing.assert_allclose(rates(model), nearby, atol=1e-5)


def test_relu_committee_learns_perfectly_and_stays_there():
    model = symdyn.load("committee", g="relu(z)", Q0="0.7*eye(K)", R0="0.7*eye(K)")
    result = model.solve([0, 400])
    np.testing.assert_allclose(result.R[-1], np.eye(2), atol=1e-6)
    assert abs(result.generalisation_error[-1]) < 1e-10


def test_identical_relu_students_stay_identical():
    start = {"Q0": np.full((2, 2), 0.5), "R0": [[0.2, 0.1]] * 2}
    last = symdyn.load("committee", g="relu(z)", noise=0.2, **start).solve(300).Q[0]
    assert np.ptp(last.values) < 1e-7


@pytest.mark.filterwarnings("ignore:fewer than six digits")
@pytest.mark.parametrize("flow", [False, True])
def test_perceptron_leaves_zero(flow):
    model = symdyn.Model(
        parameters={"Q0": 0},
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": "Q0"},
        clusters={"all": {"label": "sign(u)"}},
        student={"output": "w", "loss": "relu(-y*yhat)"},
        training={"learning_rate": 1, "gradient_flow": flow},
    )
    zero, tiny = model.solve([1, 5]), model.solve([1, 5], Q0=1e-10)
    np.testing.assert_allclose(zero.w_u, tiny.w_u, atol=1e-5)
    np.testing.assert_allclose(zero.w_w, tiny.w_w, atol=1e-5)


def test_a_cluster_with_no_variance():
    model = symdyn.load("teacher_mixture", v=1, m_star_plus=0.3, m_star_minus=0.2)
    point, narrow = (model.solve([0, 1, 50], delta_plus=delta) for delta in (0, 1e-16))
    for name in ("Q", "loss", "error_plus"):
        np.testing.assert_allclose(point[name], narrow[name], atol=1e-7)


@pytest.mark.parametrize(
    "wins",
    [
        "sum(step(w[i] - w[j]) for j in range(2)) - 1/2",
        "sum(1 if w[i] > w[j] else 0 for j in range(2))",
        "sum(step(w[i] - w[j]) for j in range(2) if j != i)",
        "sum(1 if w[i] >= w[j] else 0 for j in range(2)) - 1",
    ],
)
def test_a_unit_that_is_compared_with_itself(wins):
    """Winner takes all, against the same rule for two vectors that have names of their own."""
    problem = {"clusters": {name: {"weight": 0.5, "mean": name} for name in "uv"}}
    training = {"learning_rate": 1, "weight_decay": 0.5}
    layer = symdyn.Model(
        **problem,
        vectors={"trained": ["w[2]"], "fixed": ["u", "v"]},
        overlaps={"w.w": "eye(2)", "w.u": [0.1, 0.05]},
        training=training | {"update": {"w[i]": wins}},
    )
    pair = symdyn.Model(
        **problem,
        vectors={"trained": ["a", "b"], "fixed": ["u", "v"]},
        overlaps={"a.a": 1, "b.b": 1, "a.u": 0.1, "b.u": 0.05},
        training=training | {"update": {"a": "step(a - b)", "b": "step(b - a)"}},
    )
    ours, theirs = layer.solve([1, 30]), pair.solve([1, 30])
    np.testing.assert_allclose(ours.w_u[:, 0], theirs.a_u, rtol=1e-7)
    np.testing.assert_allclose(ours.w_w[:, 0, 1], theirs.a_b, rtol=1e-7)
