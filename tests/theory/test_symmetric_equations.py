"""The equations of exchangeable units against those of all units, and against SGD."""

import numpy as np
import pytest
import sympy as sp
from symmetric_cases import CASES, ERF, RELU, committee, make_case, output

import symdyn
from symdyn.theory import symmetric


def expand_state(reduced, whole, y):
    """The state of all units that the symmetric state ``y`` stands for."""
    full = np.empty(whole.size)
    for variable, value in zip(reduced.variables, y, strict=True):
        places = whole.positions[variable.source]
        places = places[variable.place[0]] if variable.source.endswith("_block") else places
        is_whole = not variable.is_other
        full[places if is_whole else places[~np.eye(len(places), dtype=bool)]] = value
    return full


def draw_state(dynamics, seed):
    """Possible overlaps that have no symmetry beyond that of the ansatz."""
    source, geometry = np.random.default_rng(seed), dynamics.geometry
    trained = np.array([vector.trained for vector in geometry.problem.vectors])
    mixing = np.eye(len(trained)) + 0.4 * trained[:, None] * source.normal(
        size=geometry.starts.shape
    )
    is_present = np.diagonal(geometry.starts, axis1=1, axis2=2) > 0
    grams = mixing @ geometry.starts @ mixing.mT * is_present[:, None] * is_present[..., None]
    return geometry.with_grams(dynamics.start(), grams)


def assert_same_rates(model, unreduced, y=None, t=0.5, share=1e-10):
    reduced, whole = model._pipeline.dynamics, unreduced._pipeline.dynamics
    y = reduced.start() if y is None else y
    full = expand_state(reduced, whole, y)
    expected = whole.rhs(t, full)
    assert np.abs(expected).max() > 1e-3
    found = expand_state(reduced, whole, reduced.rhs(t, y))
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())
    observed = reduced.observables(t, y)[-len(whole.observable_names) :]
    np.testing.assert_allclose(observed, whole.observables(t, full), rtol=100 * share)


@pytest.mark.parametrize("g", [ERF, RELU])
def test_the_equations_equal_the_unreduced_ones(g):
    model, unreduced = committee(g=g), committee(g=g, symmetric=False)
    for width in (2, 3, 4, 5):
        own, whole = (each.set(K=width, M=width) for each in (model, unreduced))
        for seed in range(3):
            assert_same_rates(own, whole, draw_state(own._pipeline.dynamics, seed))


@pytest.mark.parametrize("name", [x for x in CASES if x != "zero start"])
def test_kinds_of_model(name):
    model, unreduced = make_case(name), make_case(name, symmetric=False)
    reduced, whole = model._pipeline.dynamics, unreduced._pipeline.dynamics
    np.testing.assert_allclose(expand_state(reduced, whole, reduced.start()), whole.start())
    assert_same_rates(model, unreduced, share=1e-7 if name == "identical students" else 1e-9)
    equations = model._pipeline.equations
    quantities = (*equations.rates, *equations.observables)
    formulas = sp.Tuple(*(equations.explicit(each.formula) for each in quantities))
    assert not formulas.has(sp.Sum, sp.Indexed, sp.nan, sp.zoo)
    known = {"t", *reduced.positions, *reduced.formulation.numbers}
    assert set(map(str, formulas.free_symbols)) <= known


@pytest.mark.parametrize("name", ["identical students", "schedule", "blocks"])
def test_solutions_equal_the_unreduced_ones(name):
    own, whole = (make_case(name, each).solve([0.5, 2]) for each in (True, False))
    for key in ("Q", "R"):
        np.testing.assert_allclose(own[key], whole[key][:, 1, 1], rtol=1e-7)
        np.testing.assert_allclose(own[f"{key}_other"], whole[key][:, 1, 0], rtol=1e-7)
    np.testing.assert_allclose(own.loss, whole.loss, rtol=1e-7)


@pytest.mark.parametrize("g", [ERF, RELU])
def test_the_jacobian_is_exact(g):
    dynamics = committee(g=g, K=4)._pipeline.dynamics
    y, steps = draw_state(dynamics, 0), 1e-6 * np.eye(dynamics.size)
    slopes = [(dynamics.rhs(0, y + step) - dynamics.rhs(0, y - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(dynamics.jacobian(0, y), np.transpose(slopes), atol=1e-8)


def test_averages_over_absent_units_are_left_out():
    """No three units have these overlaps, and quadrature over them would give NaN."""
    given = {"g": "tanh(z)", "K": 2, "T": 1, "Q0": [[9, -8.9], [-8.9, 9]], "R0": [[2, -2], [-2, 2]]}
    assert_same_rates(committee(**given), committee(**given, symmetric=False), share=1e-7)


def test_one_module_serves_every_width():
    model = symdyn.load("committee_symmetric")
    systems = [model.set(K=width).derive() for width in (2, 10**6)]
    assert systems[0]._pipeline.code.identity == systems[1]._pipeline.code.identity
    assert systems[0].rates == systems[1].rates and list(systems[0].rates) == list("QCRS")
    assert all(rate.has(sp.Symbol("K")) for rate in systems[0].rates.values())


def test_a_linear_student_has_a_closed_form():
    model = symdyn.load("committee_symmetric", g="z", K=50, eta=0.01, R0=0, Q0=1)
    result = model.solve([3.0])
    assert result.attrs["method"] == "closed-form"
    assert (result.R + 49 * result.S).item() == pytest.approx(1 - np.exp(-1.5), rel=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"student": {"loss": "softplus(-y*yhat)"}}, "student.loss: a sum over units"),
        ({"observables": {"error": "step(-y*yhat)"}}, "observables.error: a sum over units"),
        (output("tanh(sum(g(w[i]) for i in range(K)))"), "student.output: a sum over units"),
        (
            {"observables": {"odd": "sum(tanh(w[i]*u[n]*xi) for i in range(K) for n in range(M))"}},
            "observables.odd: its average has to be sampled",
        ),
    ],
)
def test_what_has_no_formula_in_the_width_is_refused(changes, message):
    model = committee(changes)
    with pytest.raises(symdyn.UnsupportedError, match=message):
        model.solve([1])
    assert model.simulate([0.1], dim=50, runs=2).Q.shape == (1,)


def test_too_many_terms_are_refused(monkeypatch):
    monkeypatch.setattr(symmetric, "MAX_MOMENTS", 100)
    with pytest.raises(symdyn.UnsupportedError, match=r"the rate of Q: .* too many"):
        committee(noise=0.123).derive()
