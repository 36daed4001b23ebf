import shutil
import subprocess

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import symdyn
from symdyn.pipeline import bind_dynamics
from symdyn.simulator.simulate import sample_one_step_rates
from symdyn.solve import spread
from symdyn.solve.noise import Noise

SHIFTED = {"v": 1, "m_star_plus": 0.3, "m_star_minus": 0.2, "eta": 0.5}


def student(output="w", label="u + sigma*xi", **training):
    return symdyn.Model(
        parameters={"eta": 0.5, "sigma": 0.3, "Q0": 1},
        vectors={"trained": ["w"], "fixed": ["u"]},
        overlaps={"w.w": "Q0"},
        names={"Q": "w.w", "R": "w.u"},
        clusters={"all": {"label": label}},
        student={"output": output, "loss": "(y - yhat)^2 / 2"},
        training={"learning_rate": "eta"} | training,
    )


def test_a_linear_student_has_the_spread_derived_by_hand():
    eta, sigma, times = 0.5, 0.3, [0.1, 1, 5, 2000]

    def rates(t, state):
        q, r, *c = state
        e = 1 - 2 * r + q + sigma**2  # the residual's variance; a and b its covariances with w, u
        a, b = r - q, 1 - r
        d_qq = 4 * eta**2 * (e * q + a * a) + 8 * eta**3 * e * a + 2 * eta**4 * e * e
        d_qr = 2 * eta**2 * (e * r + a * b) + 2 * eta**3 * e * b
        noise = np.array([[d_qq, d_qr], [d_qr, eta**2 * (e + b * b)]])
        flow = np.array([[eta**2 - 2 * eta, 2 * eta - 2 * eta**2], [0, -eta]]) @ np.reshape(
            c, (2, 2)
        )
        return [2 * eta * a + eta**2 * e, eta * b, *(flow + flow.T + noise).ravel()]

    exact = solve_ivp(rates, (0, 2000), [1, *[0] * 5], "LSODA", times, rtol=1e-10, atol=1e-13).y
    result = student().solve(times, dim=400)
    np.testing.assert_allclose(result["Q_std"], np.sqrt(exact[2] / 400), rtol=1e-4)
    np.testing.assert_allclose(result["R_std"], np.sqrt(exact[5] / 400), rtol=1e-4)
    loss = (exact[2] - 4 * exact[3] + 4 * exact[5]) / 4
    np.testing.assert_allclose(result["loss_std"], np.sqrt(loss / 400), rtol=1e-4)
    assert result.attrs["diffusion"] == "exact"


def test_the_diffusion_matrix_is_a_formula():
    diffusion = student().derive().diffusion()
    eta, sigma, q, r = sp.symbols("eta sigma Q R")
    by_hand = eta**2 * (1 - 2 * r + q + sigma**2 + (1 - r) ** 2)
    assert sp.expand(diffusion.averaged.written_out(diffusion.matrix[1, 1]) - by_hand) == 0
    layered = symdyn.load("committee").derive().diffusion()
    assert str(layered.matrix[0, 1]) == "Cov(g_Q[i, j], g_R[k, l])"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_its_latex_compiles_without_overflow(command, tmp_path):
    head = r"\documentclass{article}\usepackage[margin=1in]{geometry}\usepackage{amsmath,amssymb}"
    body = "".join(command("latex", name, "D").out for name in ("teacher_mixture", "committee"))
    assert "D(Q, Q)" in body and "Cov" in body
    (tmp_path / "d.tex").write_text(
        f"{head}\\allowdisplaybreaks\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "d.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and r"Overfull \hbox" not in done.stdout, done.stdout


def test_sampled_noise_is_the_covariance_of_real_steps():
    """Clusters with means, a kink, a layer and scalars, all at once."""
    instance = symdyn.load("xor_mixture", K=2, eta=2, delta=0.5)._instance
    dynamics, count = bind_dynamics(instance), 40_000
    steps = np.empty((count, len(dynamics.start())))
    for name, rates in sample_one_step_rates(instance, dim=10**6, count=count, seed=0).items():
        steps[:, dynamics.positions[name]] = rates
    steps -= steps.mean(axis=0)
    products = steps[:, :, None] * steps[:, None, :]
    gap = Noise(dynamics)(0, dynamics.start()) - products.mean(axis=0)
    assert (np.abs(gap) < 4.5 * products.std(axis=0) / np.sqrt(count) + 1e-9).all()


@pytest.mark.parametrize(
    ("model", "times"),
    [
        (lambda: symdyn.load("teacher_mixture", **SHIFTED), [1, 6]),
        (lambda: symdyn.load("committee", eta_readout=0.2, noise=0.3), [1, 4]),
        (lambda: student(spherical=["w"], learning_rate="eta if t < 2 else 2*eta"), [1, 4]),
    ],
    ids=["mixture from w = 0", "committee", "sphere with a schedule"],
)
def test_spreads_are_within_five_percent_of_thousands_of_runs(model, times):
    model = model()  # with 5,000 runs a spread's own standard error is 1%
    predicted, measured = model.solve(times, dim=400), model.simulate(times, dim=400, runs=5000)
    names = [name for name in measured.data_vars if name.endswith("_std")]
    assert len(names) >= 3
    for name in names:
        np.testing.assert_allclose(predicted[name], measured[name], 0.05, 1e-7, err_msg=name)


def test_times_in_any_order_and_a_start_at_zero(command):
    result = command(
        "solve", "teacher_mixture", "--times", "5,0,1e-4,5", "--dim", 100, "--json"
    ).json
    assert result["error_std"][0] == result["error_std"][3] and result["error_std"][1] == 0
    assert 0.01 < result["error_std"][2] < 0.2  # the direction of w is noisy from the first step


def test_a_noiseless_student_loses_its_spread():
    result = student().solve([1, 1e5], dim=100, sigma=0)
    assert result["Q_std"][0] > 0.01 and result["Q_std"][1] < 1e-6


def test_escape_from_a_saddle_is_flagged():
    model = student("w^2", "u^2").set(eta=0.01)
    with pytest.warns(symdyn.SymdynWarning, match="as large as the state"):
        model.solve([200], dim=100)
    with pytest.raises(symdyn.RunError, match="unstable"):
        model.solve([1e5], dim=100)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["enzyme", "--dim", 100], "plain system"),
        (["single_index", "--dim", 100], "gradient flow"),
        (["committee", "--dim", 100, "--set", "K=100"], f"at most {spread.MAX_STATE}"),
        (["committee", "--dim", 0], "dim must be a whole number from 1"),
    ],
)
def test_refusals(command, arguments, cause):
    outcome = command("solve", *arguments)
    assert outcome.status == 2 and cause in outcome.err
