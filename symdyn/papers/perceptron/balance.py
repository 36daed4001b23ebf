"""The share of group + at which both groups end with the same loss, and its uncertainty."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.interpolate import make_interp_spline
from scipy.special import stdtrit

from symdyn.core.errors import ArgumentError
from symdyn.papers.perceptron.training import crossings, subtract_groups

CONFIDENCE = 0.95


@dataclass(frozen=True)
class BalancingShare:
    """A confidence interval, with NaN for an end that the shares tried do not bound.

    ``shares`` are the zeros of the mean gap. There are none unless both ends are bounded.
    """

    shares: list[float]
    low: float
    high: float


def mirror_runs(scores: xr.DataArray) -> xr.DataArray:
    """The same runs with the groups' names exchanged, so that ``rho`` becomes 1 − ``rho``."""
    if not np.allclose(scores.rho.values + scores.rho.values[::-1], 1):
        raise ArgumentError("mirroring runs needs the share 1 − rho beside every share rho")
    backwards = slice(None, None, -1)
    return scores.copy(data=scores.isel(rho=backwards, group=backwards).values)


def estimate_balance(loss: xr.DataArray) -> BalancingShare:
    """Fieller's interval for the zero of the gap in ``loss``, by ``rho``, ``run`` and ``group``.

    Each run's gap is taken as linear between the shares. The interval leaves out the shares at
    its left, where a t-test over the runs finds that + has the higher loss, and those at its
    right, where it finds the lower. Runs must be independent; the shares of one run need not be.
    """
    zeros = crossings(loss, along="rho", significance=1)
    tried = loss.rho.values
    shares = np.union1d(np.linspace(tried[0], tried[-1], 2000), tried)
    measured = subtract_groups(loss).transpose("rho", "run").values
    gaps = make_interp_spline(tried, measured, k=1, check_finite=False)(shares)
    runs = loss.sizes["run"]
    mean, error = gaps.mean(axis=1), gaps.std(axis=1, ddof=1) / math.sqrt(runs)
    margin = stdtrit(runs - 1, (1 + CONFIDENCE) / 2) * error
    low = _find_end_of_positive(shares, mean - margin)
    high = _find_end_of_positive(shares[::-1], -(mean + margin)[::-1])
    return BalancingShare(zeros if math.isfinite(low + high) else [], low, high)


def _find_end_of_positive(x: np.ndarray, y: np.ndarray) -> float:
    """The ``x`` up to which ``y`` stays positive, or NaN if it does not start so."""
    if not y[0] > 0 or np.isnan(y).any():
        return math.nan
    if (y > 0).all():
        return float(x[-1])
    end = int(np.argmax(y <= 0))
    return float(np.interp(0, y[[end, end - 1]], x[[end, end - 1]]))
