"""Declarations that are legal but odd: each gets the right answer or a refusal."""

import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm

import symdyn
from symdyn.model.functions import step, where
from symdyn.model.schedule import find_breaks


def learner(loss="(y - w)^2/2", label="u", observables=None, scalars=None, **parameters):
    return symdyn.Model(
        parameters=parameters,
        vectors={"trained": ["w"], "fixed": ["u"]},
        scalars=scalars or {},
        overlaps={"w.w": 1},
        clusters={"all": {"label": label}},
        student={"loss": loss},
        training={"learning_rate": 1},
        observables=observables or {},
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": "u + sqrt(s)*xi", "s": -1}, r"all.label: 'sqrt\(s\)'.*s = -1"),
        ({"label": "tanh(u/s)", "s": 0}, "all.label: '1/s'.*s = 0"),
        ({"label": "sum(u/b[i] for i in range(2))", "b": [1, 0]}, r"all.label: '1/b\["),
        ({"loss": "(y - w/a)^2", "scalars": {"a": {}}}, "student: '1/a'.*a = 0"),
        ({"observables": {"angle": "w_u*asin(s)"}, "s": 2}, "observables.angle.*s = 2"),
    ],
)
def test_guards_hide_no_impossible_value(changes, message):
    with pytest.raises(symdyn.ModelError, match=message):
        learner(**changes)


def test_a_branch_that_is_not_taken_may_be_undefined():
    assert learner(label="u/s if s > 0 else u", s=0).parameters["s"] == 0


def test_a_field_that_is_also_inside_a_linear_sum():
    system = learner("-y*w", label="erf(sum(u for i in range(2)) + u)").derive()
    rate = system.written_out(system.rates["w_u"]).doit()
    assert float(rate) == pytest.approx(6 / np.sqrt(19 * np.pi))


def test_a_strict_condition_that_is_zero_on_a_region():
    system = learner(observables={"on": "1 if relu(w)*(2 + sin(w)) > 0 else 0"}).derive()
    (average,) = system.averages.values()
    (quadrature,) = average.quadratures
    integrand = quadrature.integrand
    assert integrand.has(step, where)
    assert [integrand.subs(quadrature.variables[0], x) for x in (-1, 1)] == [0, 1]


@pytest.mark.parametrize(
    "rate",
    [
        "1 if T[i] < t < T[i] + 1 else 0",
        "sum(x[k]*step(t - T[k]) - step(t - T[k] - 1) for k in range(2))",
        "sum(step(t - T[k]) - step(t - T[k] - 1) for k in range(2))",
    ],
)
def test_schedules_with_an_index_have_breaks(rate):
    model = symdyn.Model(
        parameters={"T": [30, 70]}, equations={"x[i]": rate}, sizes={"x": 2}, initial={"x": 0}
    )
    assert {30, 31, 70, 71} <= set(find_breaks(model._instance, 100).round(9))


@pytest.mark.parametrize("loss", ["(a + b + c + d + e + w)^24", "(a + b + c + d + e)^64*w"])
def test_long_powers_are_not_multiplied_out(loss):
    system = learner(loss, **dict.fromkeys("abcde", 0.1)).derive()
    assert sp.count_ops(system.rates["w_w"]) < 100


def test_the_root_of_a_squared_index():
    assert list(learner(b="[sqrt((i - 1)^2) for i in range(3)]").parameters["b"]) == [1, 0, 1]


def test_expectations_at_impossible_and_singular_covariances():
    with pytest.raises(symdyn.ArgumentError, match="no variables have"):
        symdyn.expectation("sign(x)*sign(y)", ["x", "y"], [0, 0], [[1, 2], [2, 1]])
    found = symdyn.expectation("relu(x)*relu(y)", ["x", "y"], [1, 1], [[1, 1], [1, 1]])
    assert float(found) == pytest.approx(2 * norm.cdf(1) + norm.pdf(1), rel=1e-14)


@pytest.mark.parametrize(
    ("loss", "message"),
    [("tanh(" * 30 + "w" + ")" * 30, "nest at most 6"), ("cosh((1 + u + w)^40)", "inside cosh")],
)
def test_formulas_that_would_stall_sympy_are_refused(loss, message):
    with pytest.raises(symdyn.ModelError, match=message):
        learner(loss)


def test_a_cluster_that_is_one_point():
    model = symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        clusters={"all": {"mean": "u", "variance": 0, "label": "sign(u)"}},
        student={"loss": "(y - relu(w))^2"},
        training={"learning_rate": 1},
    )
    assert not sp.Tuple(*model.derive().rates.values()).has(sp.zoo, sp.nan)
