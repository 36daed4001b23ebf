"""The balancing share and its interval, on curves whose crossing is known."""

import numpy as np
import pytest
import xarray as xr

from symdyn.core.errors import ArgumentError
from symdyn.papers.perceptron.balance import CONFIDENCE, estimate_balance, mirror_runs
from symdyn.papers.perceptron.tasks import GROUPS

SHARES = np.array([0.1, 0.2, 0.5, 0.8, 0.9])


def draw_losses(rng, crossing, runs=6, spread=0.05):
    """Each run has its own offset and slope, as each deal of classes has, and noise besides."""
    gap = (crossing - SHARES[:, None]) * rng.normal(1, 0.1, runs) + rng.normal(0, spread, runs)
    gap += rng.normal(0, spread / 4, gap.shape)
    coords = {"rho": SHARES, "run": range(runs), "group": list(GROUPS)}
    return xr.DataArray(np.stack([1 + gap / 2, 1 - gap / 2], axis=-1), coords)


def has_its_coverage(estimate, trials=600):
    rng = np.random.default_rng(0)
    balances = [estimate(draw_losses(rng, 0.62)) for _ in range(trials)]
    covered = np.mean([each.low <= 0.62 <= each.high for each in balances])
    return abs(covered - CONFIDENCE) < 3 * np.sqrt(CONFIDENCE * (1 - CONFIDENCE) / trials)


def test_the_interval_covers_the_crossing_as_often_as_it_says():
    assert has_its_coverage(estimate_balance)
    # A planted error: each run counted twice, as if it were two independent ones.
    assert not has_its_coverage(lambda loss: estimate_balance(loss.isel(run=[*range(6)] * 2)))


def test_the_ends_solve_fiellers_quadratic():
    loss = draw_losses(np.random.default_rng(1), 0.65, runs=10)
    left, right = (loss[2:4, :, 0] - loss[2:4, :, 1]).values
    terms = np.array([right - left, left])
    form = np.outer(*[terms.mean(axis=1)] * 2) - 2.262157**2 * np.cov(terms) / 10
    ends = 0.5 + 0.3 * np.sort(np.roots([form[0, 0], 2 * form[0, 1], form[1, 1]]))
    found = estimate_balance(loss)
    assert [found.low, found.high] == pytest.approx(ends, abs=1e-6)
    assert found.shares == pytest.approx([0.5 - 0.3 * left.mean() / (right - left).mean()])


def test_a_mirror_has_the_other_share_and_with_it_a_run_balances_at_one_half():
    loss = draw_losses(np.random.default_rng(0), 0.62)
    found, mirrored = estimate_balance(loss), estimate_balance(mirror_runs(loss))
    assert [mirrored.low, mirrored.high] == pytest.approx([1 - found.high, 1 - found.low])
    paired = estimate_balance((loss + mirror_runs(loss)) / 2)
    assert [*paired.shares, paired.low, paired.high] == pytest.approx([0.5] * 3, abs=1e-12)
    with pytest.raises(ArgumentError, match="1 − rho"):
        mirror_runs(loss[1:])


@pytest.mark.parametrize(
    ("crossing", "spread", "bounded"),
    [(0.85, 0.2, [1, 0]), (0.15, 0.2, [0, 1]), (0.5, 5, [0, 0]), (2, 0.05, [1, 0])],
)
def test_no_share_is_given_without_both_ends(crossing, spread, bounded):
    found = estimate_balance(draw_losses(np.random.default_rng(0), crossing, spread=spread))
    assert found.shares == [] and np.isfinite([found.low, found.high]).tolist() == bounded


def test_a_diverged_run_bounds_nothing():
    loss = draw_losses(np.random.default_rng(0), 0.62)
    loss[2, 0] = np.nan
    found = estimate_balance(loss)
    assert found.shares == [] and np.isnan([found.low, found.high]).all()
