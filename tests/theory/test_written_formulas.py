"""Published models whose formulas, as printed, overflow or are 0/0 along the way."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import log_ndtr
from scipy.stats import norm

import symdyn

pytestmark = pytest.mark.filterwarnings("error::symdyn.SymdynWarning")
PERCEPTRON = {
    "vectors": {"trained": ["w"], "fixed": ["u"]},
    "clusters": {"all": {"label": "sign(u)"}},
}


def test_a_logistic_loss_written_out_at_a_large_norm():
    model = symdyn.Model(
        **PERCEPTRON,
        overlaps={"w.w": 10_000},
        student={"output": "w", "loss": "log(1 + exp(-y*yhat))"},
        training={"learning_rate": 1},
    )
    result = model.solve(0, rates=True)
    assert result["w_w'"].item() == pytest.approx(-79.2793247, rel=1e-8)
    assert result["w_u'"].item() == pytest.approx(0.3989422804, rel=1e-8)


def test_a_gating_rate_at_its_removable_singularity():
    gate = symdyn.Model(
        parameters={"V0": -60},
        equations={"V": "-(V + 23)", "m": "0.28*(V + 23)/(exp((V + 23)/5) - 1)*(1 - m) - m"},
        initial={"V": "V0", "m": 0},
    )
    np.testing.assert_allclose(gate.solve([25, 50]).m, 7 / 12, rtol=1e-8)
    assert gate.solve(1, V0=-23).m.item() == pytest.approx(0.5304145272, rel=1e-9)


def test_the_optimal_perceptron_rule_in_the_tail_of_erf():
    """Kinouchi and Caticha (1992): the error falls as 0.88/t."""
    drive = "y*sqrt(1 - q)*F(y*w/sqrt(1 - q))"
    model = symdyn.Model(
        **PERCEPTRON,
        functions={"F": "exp(-z^2/2)/sqrt(2*pi)/((1 + erf(z/sqrt(2)))/2)"},
        scalars={"q": {"start": 0.01}},
        overlaps={"w.w": 0.01, "w.u": 0.01},
        training={"learning_rate": 1, "update": {"w": drive, "q": f"2*w*{drive} + ({drive})^2"}},
        observables={"error": "(1 - y*sign(w))/2"},
    )
    assert 300 * model.solve(300).error.item() == pytest.approx(0.88, abs=0.01)


def test_a_sum_over_the_other_units():
    model = symdyn.Model(
        parameters={"x0": [1, 2, 6]},
        equations={"x[i]": "sum(1/(x[i] - x[j]) for j in range(3) if j != i)"},
        sizes={"x": 3},
        initial={"x": "x0"},
        observables={"square": "sum(x[i]^2 for i in range(3))"},
    )
    assert model.solve(2).square.item() == pytest.approx(41 + 6 * 2, rel=1e-9)


def test_a_hill_function_whose_powers_overflow():
    model = symdyn.Model(
        parameters={"n": 400, "K": 50},
        equations={"x": "x^n/(K^n + x^n)"},
        initial={"x": 100},
    )
    assert model.solve(3).x.item() == pytest.approx(103, rel=1e-10)


def test_a_schedule_that_starts_at_zero_over_zero():
    model = symdyn.Model(**PERCEPTRON, training={"learning_rate": "sin(t)/t", "update": {"w": "y"}})
    assert model.solve(np.pi).w_u.item() == pytest.approx(np.sqrt(2 / np.pi) * 1.851937052)


def test_the_slope_of_a_root_that_a_factor_tames():
    model = symdyn.Model(equations={"x": "1 - x*sqrt(abs(x))"}, initial={"x": 0})
    dynamics = model._pipeline.dynamics
    assert dynamics.jacobian(0, dynamics.start()).item() == 0
    assert model.solve(100).x.item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("loss", "of_margin"),
    [
        ("-log(Phi(y*yhat))", lambda z: -log_ndtr(z)),
        ("-log((1 + erf(y*yhat/sqrt(2)))/2)", lambda z: -log_ndtr(z)),
        ("log(1 + abs(yhat))", lambda z: np.log1p(abs(z))),
        ("sqrt(1 + abs(yhat))", lambda z: np.sqrt(1 + abs(z))),
        ("log(1 + relu(y*yhat))", lambda z: np.log1p(max(z, 0))),
    ],
)
def test_logarithms_and_roots_around_a_kink(loss, of_margin):
    model = symdyn.Model(
        **PERCEPTRON,
        overlaps={"w.w": 100},
        student={"output": "w", "loss": loss},
        training={"learning_rate": 1},
    )
    exact = quad(lambda x: of_margin(10 * x) * norm.pdf(x), -12, 12, points=[0])[0]
    assert model.solve(0, rates=True).loss.item() == pytest.approx(exact, rel=1e-7)
