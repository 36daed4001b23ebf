"""The test itself: do the gaps between runs and theory vanish as the steps become small?

Gaps come as arrays by run, time and quantity, from two levels whose paces differ by ``ratio``.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

POWER = 0.9
"""A gap is called detectable if it would be found with this probability."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arrays by time and quantity. ``gap`` is extrapolated to infinitely small steps.

    ``allowance`` is the part of it that need not be explained. ``p`` is already multiplied by
    the number of ``comparisons``.
    """

    gap: np.ndarray
    error: np.ndarray
    allowance: np.ndarray
    score: np.ndarray
    p: np.ndarray
    detectable: np.ndarray
    comparisons: int


def weigh_evidence(
    fine: np.ndarray,
    coarse: np.ndarray,
    ratio: float,
    floor: np.ndarray,
    significance: float,
    kinked: np.ndarray | bool = False,
) -> Evidence:
    """Welch's test on Richardson's extrapolation, with Bonferroni's correction.

    Extrapolation removes a bias in 1/d. Where the levels clearly differ, it is not trusted to
    remove all, as near a saddle it does not. Quantities that may be ``kinked`` functions of the
    state, such as abs(R) at R = 0, must also disagree if the bias is taken to fall as d^(-1/2).
    ``floor`` is the numerical uncertainty, which is all there is for a quantity with no variance.
    """
    runs, shift = len(fine), fine.mean(axis=0) - coarse.mean(axis=0)
    variances = np.array([each.var(axis=0, ddof=1) / runs for each in (fine, coarse)])
    clear = np.maximum(np.abs(shift) - 2 * np.sqrt(variances.sum(axis=0)), 0)
    allowance = floor + clear / (np.sqrt(ratio) - 1)
    comparisons = max(int((variances.sum(axis=0) > (1e-3 * floor) ** 2).sum()), 1)
    orders = np.broadcast_to(np.where(kinked, 0.5, 1.0), shift.shape)
    weights = 1 / (ratio ** np.array([np.ones_like(orders), orders]) - 1)
    gaps = fine.mean(axis=0) + weights * shift
    parts = np.array([(1 + weights) ** 2 * variances[0], weights**2 * variances[1]]) + 1e-300
    errors = np.maximum(np.sqrt(parts.sum(axis=0)), 1e-3 * floor)
    freedom = (runs - 1) / ((parts / parts.sum(axis=0)) ** 2).sum(axis=0)
    allowances = np.array([allowance, np.where(kinked, floor, allowance)])
    scores = np.maximum(gaps * np.sign(gaps[0]) - allowances, 0) / errors
    p = np.minimum(2 * comparisons * special.stdtr(freedom, -scores).max(axis=0), 1)
    critical = -special.stdtrit(freedom, significance / (2 * comparisons))
    detectable = allowance + (errors * (critical + special.stdtrit(freedom, POWER))).max(axis=0)
    return Evidence(gaps[0], errors[0], allowance, scores.min(axis=0), p, detectable, comparisons)


def detect_escape(
    fine: np.ndarray, coarse: np.ndarray, paces: tuple[float, float], sizes: np.ndarray
) -> np.ndarray:
    """For each time, whether noise has been amplified into macroscopic differences.

    That happens as runs leave a saddle, each its own way. Their spread is then far above the usual
    pace^(-1/2), and is either large or no longer falls with the pace. From there on, no
    deterministic theory describes their mean at this dimension.
    """
    freedom, (pace, slower) = len(fine) - 1, paces
    spread, wider = (each.std(axis=0, ddof=1) / sizes for each in (fine, coarse))
    stuck = wider**2 < pace / slower * special.fdtri(freedom, freedom, 1e-3) * spread**2
    wide = (spread > 4 / np.sqrt(pace)) & ((spread > 0.1) | (stuck & (spread > 0.01)))
    return wide.any(axis=1)
