"""Measured observables against formulas of each run's own state."""

import warnings

import numpy as np
import pytest
from scipy import special

from symdyn.core.errors import SymdynWarning
from symdyn.model.build import declare
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.simulator.simulate import sample_runs, simulate_runs

SHIFTED = {"v": 0.5, "m_star_plus": 0.3, "m_star_minus": 0.1, "eta": 0.5}


def mixture_losses(values, p):
    """The mean of (sign(u) - w)^2 in each cluster, from the first moment of a cut Gaussian."""
    losses = {}
    for name, side in (("plus", 1), ("minus", -1)):
        variance, mean = p[f"delta_{name}"], side * values["M"]
        h = side * p[f"m_star_{name}"] / np.sqrt(variance)
        aligned = np.sqrt(2 * variance / np.pi) * np.exp(-(h**2) / 2) * values[f"R_{name}"]
        aligned += mean * special.erf(h / np.sqrt(2))
        losses[f"loss_{name}"] = 1 - 2 * aligned + mean**2 + variance * values["Q"]
    return losses | {"loss": p["rho"] * losses["loss_plus"] + (1 - p["rho"]) * losses["loss_minus"]}


def angle_error(values, p):
    return {"error": np.arccos(values["R"] / np.sqrt(values["Q"])) / np.pi}


def committee_losses(values, p):
    def total(overlaps, left, right):
        scales = np.sqrt((1 + left[..., :, None]) * (1 + right[..., None, :]))
        return np.arcsin(overlaps / scales).sum(axis=(-2, -1)) / np.pi

    q, t = np.diagonal(values["Q"], axis1=2, axis2=3), np.diag(p["T"])
    error = total(values["Q"], q, q) - 2 * total(values["R"], q, t) + total(p["T"], t, t)
    return {"generalisation_error": error, "loss": error + p["noise"] ** 2 / 2}


CASES = [
    ("teacher_mixture", SHIFTED, mixture_losses),
    ("logistic", {}, angle_error),
    ("committee", {}, committee_losses),
    ("committee", {"K": 3, "noise": 0.3}, committee_losses),
]


@pytest.mark.parametrize(("name", "settings", "exact"), CASES)
@pytest.mark.parametrize(("dim", "runs"), [(400, 1000), (100_000, 24)])
def test_the_noise_is_unbiased_and_well_below_the_spread(name, settings, exact, dim, runs):
    instance = instantiate(read_model(name), settings)
    result = sample_runs(instance, [1, 4], dim=dim, runs=runs, seed=3)
    summary = result.summary()
    for output, truth in exact(result.values, instance.numbers).items():
        errors, spread = result.values[output] - truth, truth.std(axis=0, ddof=1)
        assert (abs(errors.mean(axis=0)) < 4.5 * errors.std(axis=0) / np.sqrt(runs)).all()
        assert (errors.std(axis=0) < 0.4 * spread).all()
        np.testing.assert_allclose(summary[f"{output}_std"], spread, rtol=1 / np.sqrt(runs))


def test_a_coarse_measurement_is_unbiased_and_its_noise_is_taken_off_the_spread():
    instance = instantiate(read_model("logistic"))
    result = sample_runs(instance, [3], dim=400, runs=20_000, seed=0, test_size=100)
    truth, measured = angle_error(result.values, {})["error"], result.values["error"]
    errors = (measured - truth).ravel()
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(len(errors))
    assert abs(np.corrcoef(errors[1:], errors[:-1])[0, 1]) < 4 / np.sqrt(len(errors))
    assert result.noise["error"].item() == pytest.approx(errors.var(), rel=0.06)
    assert measured.std() > 1.3 * truth.std()
    assert result.summary()["error_std"].item() == pytest.approx(truth.std(), rel=0.06)


def test_a_spread_that_drowns_in_the_noise_comes_with_a_warning():
    instance, options = instantiate(read_model("logistic")), {"dim": 10_000, "runs": 32, "seed": 0}
    with pytest.warns(SymdynWarning, match="at t = 3 .* a larger test_size"):
        simulate_runs(instance, [0, 3], test_size=20, **options)
    with warnings.catch_warnings(action="error", category=SymdynWarning):
        simulate_runs(instance, [0, 3], **options)


def test_observables_may_read_the_state_and_the_time():
    source = read_model("committee").source
    observables = {
        "alignment": "sum(S[n, i] * a[i] for i in range(K) for n in range(M)) / Q[0, 0] + t",
        "ratio": "w[1]^2 / Q[1, 1]",
        "singular": "log(abs(u[0]))",
    }
    names = {"Q": "w.w", "S": "u.w"}
    declaration = declare({**source, "names": names, "observables": observables})
    instance = instantiate(declaration, {"K": 3, "eta_readout": 0.5})
    values = sample_runs(instance, [2], dim=50, runs=200, seed=0).values
    assert values["S"].shape == (200, 1, 2, 3)
    alignment = (values["S"] * values["a"][:, :, None]).sum(axis=(2, 3)) / values["Q"][..., 0, 0]
    np.testing.assert_allclose(values["alignment"], alignment + 2, rtol=1e-13)
    for name, truth in (("ratio", 1), ("singular", -(np.euler_gamma + np.log(2)) / 2)):
        assert abs(values[name].mean() - truth) < 4 * values[name].std() / np.sqrt(200) < 0.01


def test_clusters_are_measured_even_without_weight():
    data = simulate_runs(instantiate(read_model("forgetting")), [10, 30], dim=200, runs=8, seed=0)
    assert data.loss.values.tolist() == [data.loss_first[0].item(), data.loss_second[1].item()]
    assert data.loss_second[0] > 0.1 > 0.01 > data.loss_first[0]
