"""Forecasts against real training, and against the teacher mixture."""

import numpy as np
import pytest
from forecast_cases import anisotropic, group_losses, limit_of, mixture_data, quiet

import symdyn
from symdyn.core.errors import SymdynError, SymdynWarning, UnsupportedError
from symdyn.forecasting.forecast import forecast
from symdyn.papers.images import readers
from symdyn.papers.perceptron import tasks

STEPS = [1, 30, 300, 3000, 10_000]


def pictures(name):
    if name == "digits":
        digits = pytest.importorskip("sklearn.datasets").load_digits()
        return (digits.images * 15).astype(np.uint8), digits.target
    try:
        part = (
            readers.read_mnist_sample().train
            if name == "mnist"
            else readers.read_fashion_mnist().test
        )
    except SymdynError as error:
        pytest.skip(str(error))
    return part.pixels[:4000], part.classes[:4000]


@pytest.mark.parametrize("name", ["mnist", "digits", "fashion"])
def test_within_five_percent_on_real_data_at_a_tenth_of_the_limit(name):
    pixels, classes = pictures(name)
    upright = np.random.default_rng(0).random(len(pixels)) < 0.1
    turned = np.where(upright[:, None, None], pixels, tasks.rotate_images(pixels, 45))
    raw = turned.reshape(len(pixels), -1).astype(float)
    centred = (raw - raw.mean(axis=0)) / raw.std() * np.where(upright, 1, 0.2)[:, None]
    for x in (raw, centred):
        data = (x, classes % 2, upright)
        rate = limit_of(*data) / 10
        result = quiet(*data, lr=rate, steps=STEPS, verify=True, runs=100)
        real = group_losses(result, "real_")
        assert (group_losses(result, "standard_error_") < 0.02 * real).all()
        assert np.abs(group_losses(result) / real - 1).max() < 0.05

    # A planted error: the same drift with a thousandth of the noise.
    flow = quiet(*data, lr=rate / 1000, steps=1000 * np.array(STEPS))
    assert np.abs(group_losses(flow) / real - 1).max() > 0.05


def test_real_runs_follow_every_option():
    data, other = anisotropic(60, offset=0.1), anisotropic(60, names="abc", seed=1)
    options = {
        "weight_decay": 0.5,
        "shares": {"a": 0.9},
        "intercept": True,
        "standardize": True,
        "held_out": other,
    }
    common = {"lr": 5e-4, "steps": [3000, 0, 300]}
    result = quiet(*data, **common, **options, verify=True, runs=200)
    real, allowed = (
        group_losses(result, "real_"),
        4 * group_losses(result, "standard_error_") + 1e-12,
    )
    assert (np.abs(group_losses(result) - real) <= allowed).all()
    for planted in ({"weight_decay": 0}, {"shares": None}, {"standardize": False}):
        wrong = quiet(*data, **common, **options | planted)
        assert (np.abs(group_losses(wrong) - real) > allowed).any()
    gap = np.abs(result["loss_c"] / result["real_loss_c"] - 1).max()
    assert result.verification["loss_c"].relative_gap == pytest.approx(float(gap))


def test_real_runs_repeat_with_their_seed_and_stop_within_their_budget():
    data, options = anisotropic(), {"lr": 0.01, "verify": True, "runs": 3}
    first, again, other = (quiet(*data, steps=[50], seed=seed, **options) for seed in (1, 1, 2))
    assert first["real_loss"] == again["real_loss"] != other["real_loss"]
    with pytest.warns(SymdynWarning, match="stop at step 50"):
        result = forecast(*data, steps=[10**12, 50], seed=1, **options)
    np.testing.assert_array_equal(result["real_loss"], [np.nan, first["real_loss"][0]])
    with pytest.raises(UnsupportedError, match="too long"):
        quiet(*data, steps=[0, 10**12], **options)


FIGURE_4 = {
    "rho": 0.75,
    "delta_plus": 0.1,
    "delta_minus": 0.5,
    "v": 100,
    "m_star_plus": 0.140424,
    "m_star_minus": -0.106751,
    "teacher_overlap": 0.9,
}


def test_isotropic_data_approaches_the_closed_form():
    times = np.array([1, 10, 40, 200])
    theory = symdyn.load("teacher_mixture").solve(times, method="closed-form", eta=0.25)
    errors = []
    for rows, dim in [(500, 25), (100_000, 100)]:
        data = mixture_data(rows, dim, 0.8, [0.1, 1], 0.9)
        result = quiet(*data, lr=0.25 / dim, steps=times * dim)
        names = ("loss_plus", "loss_minus")
        errors.append(max(np.abs(result[n].values / theory[n].values - 1).max() for n in names))
    assert errors[1] < 0.02 < errors[0]


def test_the_nearest_mixture_is_the_one_that_made_the_data_and_has_three_phases():
    dim = 100
    data = mixture_data(100_000, dim, 0.75, [0.1, 0.5], 0.9, 100, (0.140424, -0.106751))
    result = quiet(*data, lr=0.03 / dim, steps=[1000 * dim], explain=True)
    expected = FIGURE_4 | {"eta": 0.03, "weight_decay": 0}
    assert result.mixture.parameters == pytest.approx(expected, rel=0.01, abs=0.015)
    phases = result.explanation.phases
    assert [phase.driver for phase in phases] == ["label imbalance", "variance", "representation"]
    assert [phase.mixture_favours for phase in phases] == ["plus", "minus", "plus"]
    assert [phase.forecast_favours for phase in phases] == ["plus", "minus", "plus"]
    assert result.explanation.timescales["R_plus"] == pytest.approx(166.7 * dim, rel=0.01)
    assert len(result.crossings["loss_minus-loss_plus"]) == len(result.explanation.crossings) == 2
    assert result.explanation.misfit < 0.02


def test_the_nearest_mixture_is_possible_even_when_the_data_are_unlike_any():
    x, _, groups = anisotropic(offset=0.5)
    x[groups == "a", 0] += 0.1
    y = x[:, 1] > np.where(groups == "a", 0.2, 0.3)
    result = quiet(x, y, groups, lr=0.01, steps=[100], intercept=True, explain=True)
    assert np.isfinite(result["mixture_loss"]).all()
    assert result.mixture.dim == 40
    assert result.mixture.offset == pytest.approx(10, rel=0.05)
    with pytest.raises(UnsupportedError, match="two groups"):
        quiet(*anisotropic(names="abc"), lr=0.01, explain=True)
