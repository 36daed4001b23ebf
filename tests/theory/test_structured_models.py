"""Blocks, spectra, random variables and optimisers, against values found without symdyn."""

import json
import runpy

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.special import erf
from structured_cases import HALVES, MODELS, on_spectrum, one_unit, two_blocks

import symdyn
from symdyn.solve.integrate import take_steps

CASES = json.loads((MODELS.parent / "steps.json").read_text())["cases"]
TIMES = [0, 0.5, 2, 8]


def read_overlap(result, problem, pair):
    """``w0.u1`` is an overlap of two vectors, or an entry of that of two layers."""
    units = pair.split(".")
    for variable in problem.variables:
        if list(variable.pair) == units:
            return result[variable.name].values
        if list(variable.pair) == [unit[0] for unit in units] and variable.shape:
            return result[variable.name].values[:, int(units[0][1]), int(units[1][1])]
    raise KeyError(pair)


@pytest.mark.parametrize("name", CASES)
def test_reference_values(name):
    case = CASES[name]
    model = symdyn.load(MODELS.parent / case["model"])
    result = model.solve(case["times"])
    for key, expected in case["values"].items():
        found = (
            result.loss if key == "loss" else read_overlap(result, model._instance.declaration, key)
        )
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6, err_msg=key)


def solve_regression(variances, shares, eta=0.5, noise=0.09, batch=1, times=TIMES):
    """The loss of least squares, from the linear equations of each block's squared distance."""
    size = len(variances)
    matrix = np.zeros((size + 1, size + 1))
    matrix[:-1, :-1] = -2 * eta * np.diag(variances)
    matrix[:-1] += eta**2 / batch * np.outer(shares * variances, [*variances, noise])
    distances = np.array([expm(t * matrix) @ [*1.3 * shares, 1] for t in times])
    return distances @ [*variances, noise] / 2


@pytest.mark.parametrize("batch", [1, 7])
def test_regression_on_blocks_has_a_closed_form(batch):
    model = two_blocks(training={"batch": "B"}, parameters={"eta": 0.5, "B": batch})
    expected = solve_regression(np.array([2.5, 0.5]), np.array([0.25, 0.75]), batch=batch)
    for method in ("closed-form", "ode"):
        np.testing.assert_allclose(model.solve(TIMES, method=method).loss, expected, rtol=1e-8)


def test_the_closed_form_on_blocks_solves_its_equations():
    closed = two_blocks().derive().closed_form()
    assert set(map(str, closed.explicit)) == {"Q_loud", "Q_quiet", "R_loud", "R_quiet"}
    assert closed.verify()


def test_a_power_law_needs_far_fewer_nodes_than_modes():
    times = [0, 1, 30, 1000]
    result = on_spectrum({"law": "power-law", "exponent": 1.5, "modes": 300}).solve(times)
    expected = solve_regression(np.arange(1, 301) ** -1.5, np.full(300, 1 / 300), times=times)
    np.testing.assert_allclose(result.loss, expected, rtol=1e-6)
    assert result.attrs["nodes"] < 60
    claimed = json.loads(result.attrs["error_estimate"])["loss"]["absolute"]
    assert np.abs(result.loss - expected).max() <= claimed


def test_a_list_of_eigenvalues_is_blocks_of_equal_shares():
    listed = on_spectrum({"eigenvalues": [0.5, 2.5, 0.5, 0.5]}, g="erf(z)").solve(TIMES)
    blocks = two_blocks(g="erf(z)").solve(TIMES)
    for name in ("Q", "R", "loss"):
        np.testing.assert_allclose(listed[name], blocks[name], rtol=1e-8)
    np.testing.assert_allclose(blocks.Q, blocks.Q_loud + blocks.Q_quiet)
    np.testing.assert_allclose(blocks.Q_cov, 2.5 * blocks.Q_loud + 0.5 * blocks.Q_quiet)


def test_a_teacher_may_lie_in_the_top_of_a_spectrum():
    eigenvalues = np.linspace(0.1, 2, 200)
    overlaps = {"u.u": "1 if s > 1.5 else 0"}
    result = on_spectrum({"eigenvalues": eigenvalues}, overlaps=overlaps).solve(TIMES)
    learnt = (eigenvalues > 1.5) * -np.expm1(-0.5 * np.outer(TIMES, eigenvalues))
    np.testing.assert_allclose(result.R, learnt.mean(axis=1), atol=1e-8)


def test_the_number_of_blocks_does_not_change_the_averages():
    def derive(count):
        blocks = {f"b{k}": f"1/{count}" for k in range(count)}
        variance = {f"b{k}": 1 + k for k in range(count)}
        return one_unit(g="tanh(z)", blocks=blocks, variance=variance).derive()

    few, many = derive(2), derive(12)
    assert len(few.averages) == len(many.averages) > 0
    assert few.rates.keys() == many.rates.keys()


def test_a_block_without_the_teacher_leaves_the_rates_bounded():
    """A nudge of the state gives an overlap with a vector of length 0, which bounds nothing."""
    dynamics = symdyn.load("curriculum")._pipeline.dynamics
    nudged = dynamics.rhs(0, dynamics.start() + 1e-6)
    np.testing.assert_allclose(nudged, dynamics.rhs(0, dynamics.start()), atol=1e-4)


def test_a_fixed_momentum_raises_the_rate():
    heavy = one_unit(g="erf(z)", training={"momentum": 0.75}).solve(TIMES, eta=0.2)
    plain = one_unit(g="erf(z)").solve(TIMES, eta=0.8)
    np.testing.assert_allclose(heavy.Q, plain.Q, rtol=1e-8)


def test_an_average_of_the_weights_lags_behind_them():
    vectors = {"trained": ["w", "mean"], "fixed": ["u"]}
    model = one_unit(vectors=vectors, training={"update": {"mean": {"w": 3, "mean": -3}}})
    t = np.array(TIMES)  # R = 1 - 0.9 exp(-t/2), followed at the rate 3/2
    expected = 1 - 1.35 * np.exp(-t / 2) + 0.35 * np.exp(-1.5 * t)
    np.testing.assert_allclose(model.solve(TIMES).mean_u, expected, atol=1e-9)


def test_sign_sgd_follows_its_equations():
    def rates(_, y):
        (q, r), eta = y, 0.5
        pull = 2 / np.pi * eta / np.sqrt(q - 2 * r + 1.09)
        return [2 * pull * (r - q) + eta**2, pull * (1 - r)]

    expected = solve_ivp(rates, (0, 8), [0.5, 0.1], t_eval=TIMES, rtol=1e-11, atol=1e-12).y
    result = one_unit(training={"optimizer": "sign"}).solve(TIMES)
    np.testing.assert_allclose([result.Q, result.R], expected, atol=1e-8)


def test_rmsprop_follows_its_equations():
    def rates(_, y):
        q, r, moment = y
        rate, square = 0.5 / np.sqrt(moment), q - 2 * r + 1.09
        return [2 * rate * (r - q) + rate**2 * square, rate * (1 - r), 2 * (square - moment)]

    expected = solve_ivp(rates, (0, 8), [0.5, 0.1, 1], t_eval=TIMES, rtol=1e-11, atol=1e-12).y
    result = one_unit(training={"optimizer": "rmsprop", "moment_rate": 2}).solve(TIMES)
    np.testing.assert_allclose([result.Q, result.R, result.w_moment], expected, atol=1e-8)


def test_ojas_rule_has_its_published_equations():
    """Biehl (1994) has them for a vector that is kept at length 1, as this one is at the start."""
    rates = symdyn.load("oja").derive().rates
    beta, eta, overlap = sp.symbols("beta eta R")
    assert sp.expand(rates["R"].subs("Q", 1) - eta * beta * overlap * (1 - overlap**2)) == 0


def test_a_loss_is_differentiated_through_the_overlaps():
    """The loss does not change with the length of w, so only the square of a step does."""
    model = one_unit(student={"output": "w/sqrt(Q)", "loss": "(y - yhat)^2/2"})
    rate = model.derive()
    length_rate = sp.simplify(rate.written_out(rate.rates["Q"]))
    assert length_rate != 0 and length_rate.diff("eta").subs("eta", 0) == 0


def test_label_flips_shrink_the_signal_and_keep_the_noise():
    flips = one_unit(random={"flip": "bernoulli(0.2)"}, label="(1 - 2*flip)*u").solve([200])
    assert float(flips.R[0]) == pytest.approx(0.6)
    assert float(flips.loss[0]) == pytest.approx(0.64 / 2 / (1 - 0.25))


@pytest.mark.parametrize("model", [on_spectrum({"eigenvalues": [1, 2]}), symdyn.load("softmax")])
def test_the_module_runs_alone(model, tmp_path):
    (tmp_path / "module.py").write_text(model.derive().code())
    module, dynamics = runpy.run_path(str(tmp_path / "module.py")), model._pipeline.dynamics
    p = module["pack"](eta=0.5)
    rates = module["rhs"].py_func(0.0, module["start"].py_func(p), p)
    np.testing.assert_allclose(rates, dynamics.rhs(0, dynamics.start()), atol=1e-12)


def test_a_sweep_moves_shares_and_spectra():
    shares = {"loud": "share", "quiet": "1 - share"}
    blocks = two_blocks(blocks=shares, parameters={"eta": 0.5, "share": HALVES["loud"]})
    law = {"law": "marchenko-pastur", "ratio": "ratio"}
    spectrum = on_spectrum(law, parameters={"eta": 0.5, "ratio": 0.5})
    for model, name in ((blocks, "share"), (spectrum, "ratio")):
        swept = model.sweep({name: [0.1, 0.6], "eta": [0.2, 0.4]}, TIMES, jobs=1)
        alone = model.solve(TIMES, **{name: 0.6, "eta": 0.2})
        for key in ("Q", "Q_cov", "loss"):
            np.testing.assert_allclose(swept[key].sel({name: 0.6, "eta": 0.2}), alone[key], 1e-6)


def test_analysis_finds_the_critical_rate_of_blocks():
    analysis = two_blocks().analyze()
    assert analysis.critical_learning_rate == pytest.approx(2 / (0.25 * 2.5 + 0.75 * 0.5))
    end = next(point for point in analysis.fixed_points if point.role == "end")
    assert end.stability == "stable" and end.state["R_loud"] == pytest.approx(0.25)


def test_an_overlap_names_the_equation_of_its_parts():
    system = two_blocks().derive()
    assert system.latex("Q") == system.latex("Q_block")


CLIPPED = [
    "-grad(w)*min(1, 0.5/abs(grad(w)))",
    "-grad(w)/max(1, abs(grad(w))/0.5)",
    "(y - w)*0.5/max(0.5, abs(w - y))",
    "-max(-0.5, min(0.5, grad(w)))",
]


@pytest.mark.parametrize("rule", CLIPPED)
def test_clipping_is_exact_however_it_is_spelt(rule):
    system = one_unit(training={"update": {"w": rule}}).derive()
    assert all(average.exact for average in system.averages.values())
    unclipped = erf(0.5 / np.sqrt(2 * 1.39))  # the share of inputs; 1.39 is the residual's variance
    assert system.solve(0, rates=True)["R'"].item() == pytest.approx(0.5 * 0.9 * unclipped)


def test_a_normalised_gradient_is_its_sign():
    rules = "-grad(w)/abs(grad(w))", "-sign(grad(w))"
    first, second = (two_blocks(training={"update": {"w": rule}}).derive() for rule in rules)
    assert first.rates == second.rates


@pytest.mark.filterwarnings("error")
def test_adams_singular_start_raises_no_doubt():
    model = two_blocks(training={"optimizer": "adam", "spherical": ["w"], "batch": 2})
    np.testing.assert_allclose(model.solve([0, 0.5, 3]).Q, 0.5)


def test_a_kinked_problem_on_a_spectrum_leaves_zero_in_few_steps():
    model = on_spectrum(
        {"law": "power-law", "exponent": 0.6, "modes": 20},
        vectors={"trained": ["w", "mean"], "fixed": ["u"]},
        overlaps={},
        training={"update": {"w": CLIPPED[0], "mean": {"w": 1, "mean": -1}}},
    )
    assert sum(1 for _ in take_steps(model._pipeline.dynamics.ode(6.0), 6.0)) < 1000
