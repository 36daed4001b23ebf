"""Declared spectra against real runs, the time domain, and known limits."""

import mpmath
import numpy as np
import pytest

from symdyn.core.errors import ArgumentError, DivergenceError
from symdyn.forecasting.spectrum import Spectrum, forecast_spectrum
from symdyn.model.build import declare
from symdyn.model.instance import instantiate
from symdyn.simulator.simulate import sample_runs

SPECTRA = [
    Spectrum.power_law(50, 1.5, teacher_exponent=0.5, noise=0.3),
    Spectrum.marchenko_pastur(50, 0.5, noise=0.3),
    Spectrum.marchenko_pastur(50, 2.0, noise=0.3),
]


def limit_of(spectrum):
    return forecast_spectrum(spectrum, lr=1e-20, steps=[0]).critical_learning_rate


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_against_sgd_in_weight_space(spectrum):
    options = {"steps": [1, 10, 100, 600], "weight_decay": 0.01}
    rate = 0.4 * limit_of(spectrum)
    result = forecast_spectrum(spectrum, lr=rate, verify=True, runs=600, **options)
    planted = forecast_spectrum(spectrum, lr=0.85 * rate, **options)
    right, wrong = (
        np.abs((own["loss"] - result["real_loss"]) / result["standard_error_loss"]).max()
        for own in (result, planted)
    )
    assert right < 4 < wrong


@pytest.mark.parametrize("spectrum", [*SPECTRA, Spectrum.power_law(3000, 1.0), Spectrum([2], [1])])
def test_against_the_recursion_in_time(spectrum):
    a, rate = spectrum.eigenvalues, 0.95 * limit_of(spectrum)
    errors, history = spectrum.teacher**2, []
    for _ in range(2500):
        history.append(a @ errors + spectrum.noise**2)
        errors = errors * (1 - 2 * rate * a + 2 * (rate * a) ** 2) + rate**2 * a * history[-1]
    result = forecast_spectrum(spectrum, lr=rate, steps=range(2500))
    np.testing.assert_allclose(result["loss"], history, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("ratio", [0.3, 1.0, 2.5])
def test_a_large_dimension_gives_the_marchenko_pastur_resolvent(ratio):
    dim, eta, times = 100_000, 0.8, [0.5, 3, 20]
    low, high = (1 - ratio**0.5) ** 2, (1 + ratio**0.5) ** 2

    def transform(s):
        z = s / (2 * eta)
        root = mpmath.sqrt(z + low) * mpmath.sqrt(z + high)  # two roots keep the cut short
        first = 1 - (root - z - 1 + ratio) / (2 * ratio)  # the mean of a / (a + z)
        return first / (2 * eta) / (1 - eta / 2 * (1 - z * first))

    expected = [float(mpmath.invertlaplace(transform, t, method="talbot")) for t in times]
    spectrum = Spectrum.marchenko_pastur(dim, ratio)
    result = forecast_spectrum(spectrum, lr=eta / dim, steps=np.array(times) * dim)
    np.testing.assert_allclose(result["loss"], expected, rtol=1e-3)
    assert result.critical_learning_rate * dim == pytest.approx(2, rel=1e-3)


def test_a_power_law_spectrum_gives_a_power_law_loss():
    spectrum = Spectrum.power_law(200_000, exponent=2, teacher_exponent=0.5)
    loss = forecast_spectrum(spectrum, lr=0.1, steps=[10**6, 10**7])["loss"].values
    assert np.log10(loss[1] / loss[0]) == pytest.approx(-(2 + 0.5 - 1) / 2, abs=0.005)


def test_refusals():
    with pytest.raises(DivergenceError):
        forecast_spectrum(Spectrum([1.0], [1.0]), lr=0.67)
    for make in (
        lambda: Spectrum([1, -1], [1, 1]),
        lambda: Spectrum([1, 2], [1]),
        lambda: Spectrum([1, np.nan], [1, 1]),
        lambda: Spectrum.power_law(0, 1),
        lambda: Spectrum.power_law(10**9, 1),
        lambda: Spectrum.marchenko_pastur(10, 0),
    ):
        with pytest.raises(ArgumentError):
            make()


def test_a_flat_spectrum_against_the_simulator_of_declared_models():
    dim, eta, times = 20, 0.7, np.array([0.5, 2, 10])
    model = declare(
        {
            "name": "regression",
            "vectors": {"trained": ["w"], "fixed": ["u"]},
            "overlaps": {"w.w": 0},
            "clusters": {"all": {"label": "u + xi/2"}},
            "student": {"output": "w", "loss": "(y - yhat)**2 / 2"},
            "training": {"learning_rate": eta},
            "observables": {"loss": "(y - yhat)**2"},
        }
    )
    runs = sample_runs(instantiate(model), times, dim=dim, runs=1000, seed=0, engine="full")
    real = runs.values["loss"]
    spectrum = Spectrum.power_law(dim, exponent=0, noise=0.5)
    right, wrong = (
        np.abs(forecast_spectrum(spectrum, lr=rate, steps=times * dim)["loss"] - real.mean(axis=0))
        / (real.std(axis=0) / np.sqrt(len(real)))
        for rate in (eta / dim, 0.9 * eta / dim)
    )
    assert right.max() < 4 < wrong.max()
