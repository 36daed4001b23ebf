"""Exact derivatives agree with differences of the quantities themselves."""

import numpy as np
import pytest
import sympy as sp

import symdyn
from symdyn.gaussian.orthants import Orthant
from symdyn.model.reader import list_builtin_models
from symdyn.solve.solution import solve_dynamics


def differentiate_numerically(function, point, step=1e-3):
    """Fourth-order central differences, a column for each entry of ``point``."""
    columns = []
    for shift in step * np.eye(len(point)):
        near, far = (function(point + k * shift) - function(point - k * shift) for k in (1, 2))
        columns.append((8 * near - far) / (12 * step))
    return np.transpose(columns)


def pick_state(model, time=1.0):
    """A state that training passes, and so one that vectors can have."""
    dynamics = model._pipeline.dynamics
    solved = solve_dynamics(dynamics, np.array([time]), "auto", False, None, None).values
    state = np.empty_like(dynamics.start())
    for name, places in dynamics.positions.items():
        state[places] = solved[name][0]
    return dynamics, state


def assert_close(exact, numerical, share=2e-6):
    assert np.abs(numerical).max() > 1e-3
    np.testing.assert_allclose(exact, numerical, rtol=0, atol=share * np.abs(numerical).max())


def make_learner(loss, label="sign(u)", trained=("w",), start=0.5, mean=0, **parameters):
    return symdyn.Model(
        parameters=parameters,
        vectors={"trained": list(trained), "fixed": ["u"]},
        overlaps={"w.w": start, "w.u": 0.2},
        clusters={"all": {"label": label, "mean": mean}},
        student={"loss": loss},
        training={"learning_rate": 0.7},
    )


SMALL = {"a0": [-0.6, 0.3, 0.9], "eps": 0.3, "s0": [0.1, -0.2, 0.3]}
SETTINGS = {"single_index": SMALL, "single_index_mean_field": SMALL, "xor_mixture": {"K": 3}}
SETTINGS["power_law_logistic"] = {"modes": 3}
SAMPLED = ("softmax", "xor_cross_entropy")


@pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
@pytest.mark.parametrize("name", [name for name in list_builtin_models() if name not in SAMPLED])
def test_every_built_in_with_formulas_has_an_exact_jacobian(name):
    dynamics, state = pick_state(symdyn.load(name, **SETTINGS.get(name, {})))
    jacobian = dynamics.code.jacobian.plain  # the largest take minutes to compile
    free = np.ones(len(state), bool)
    if name == "single_index":
        free[np.diag(dynamics.positions["R"])] = False  # a length on the sphere cannot vary
    numerical = differentiate_numerically(lambda y: dynamics.rhs(1, y), state, 2e-4)
    assert_close(jacobian(1.0, state, dynamics.p)[:, free], numerical[:, free])


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(lambda: make_learner("abs(y - w)", "u + xi/2"), id="a kink in two fields"),
        pytest.param(lambda: make_learner("(y - tanh(w))^2", mean="u/2"), id="a jump and a mean"),
        pytest.param(
            lambda: make_learner("(y - sum(relu(w[i]) for i in range(2)))^2", "relu(u)", ["w[2]"]),
            id="kinked units that meet themselves",
        ),
    ],
)
def test_jacobians_of_rates_and_observables(model):
    dynamics, state = pick_state(model(), 0.3)
    for group, function in (("rates", dynamics.rhs), ("observables", dynamics.observables)):
        numerical = differentiate_numerically(lambda y, f=function: f(0, y), state, 2e-4)
        assert_close(dynamics.jacobian(0, state, group), numerical)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("perceptron", "margin"),
        ("teacher_mixture", "delta_minus"),
        ("teacher_mixture", "m_star_plus"),
        ("committee", "b"),
    ],
)
def test_derivatives_by_parameters(name, parameter):
    settings = {"perceptron": {"margin": 0.4}, "teacher_mixture": {"v": 1, "m_star_plus": 0.2}}
    model = symdyn.load(name, **settings.get(name, {}))
    (dynamics, state), value = pick_state(model), model.parameters[parameter]

    def rates(entries):
        return dynamics.with_parameters({parameter: entries.reshape(np.shape(value))}).rhs(0, state)

    exact = dynamics.differentiate_by(parameter, 0, state).reshape(len(state), -1)
    assert_close(exact, differentiate_numerically(rates, np.ravel(value)))


def test_the_derivative_of_the_start():
    model = symdyn.Model(parameters={"c": 3}, equations={"x": "-x"}, initial={"x": "c^2"})
    dynamics = model._pipeline.dynamics
    assert dynamics.differentiate_by("c", 0, dynamics.start(), "starts") == pytest.approx([6])


def test_an_orthant_probability_differentiates_to_a_density():
    (call,) = (
        symdyn.expectation("step(a)*step(b)", ["a", "b"], [sp.Symbol("m"), 1], [[1, 0.5], [0.5, 2]])
    ).atoms(Orthant)
    m, step = sp.Symbol("m"), 1e-4
    change = float(call.subs(m, 0.3 + step) - call.subs(m, 0.3 - step)) / (2 * step)
    assert float(call.diff(m).subs(m, 0.3)) == pytest.approx(change, rel=1e-6)


def test_a_jump_on_a_curved_surface_has_no_exact_derivative():
    system = make_learner("-w*sign(u*w - 1)").derive()
    assert "EXACT_JACOBIAN = False" in system.code()


def test_a_parameter_inside_a_hermite_series_has_no_derivative():
    tables = {**symdyn.load("single_index_mean_field")._instance.declaration.source}
    tables["parameters"] = {**tables["parameters"], "gain": 1}
    tables["functions"] = {**tables["functions"], "sigma": "tanh(gain*z)"}
    dynamics = symdyn.Model(**tables)._pipeline.dynamics
    with pytest.raises(symdyn.UnsupportedError, match="no derivative"):
        dynamics.differentiate_by("gain", 0, dynamics.start())
