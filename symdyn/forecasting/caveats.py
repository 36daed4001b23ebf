"""Where the forecast does not hold: past the stability limit, and where its closure is poor."""

import numpy as np

from symdyn.core.errors import quote
from symdyn.forecasting.statistics import GroupMoments
from symdyn.forecasting.volterra import Volterra, find_largest_stable_rate

NEAR_LIMIT = 0.2
FEW_FEATURES = 10
HEAVY_TAILS = 2.0
"""Of E |x|⁴ / (E |x|²)² in a group. It is 1 + 2/d for d independent Gaussian features."""


def find_tail_limit(system: Volterra, moments: GroupMoments, decay: float) -> float:
    """A rate above which the real expected loss is certain to diverge.

    A step maps E w wᵀ by a symmetric operator, so any Rayleigh quotient of 1 or more proves
    divergence. The trial matrices are the identity and x xᵀ for each of the longest rows. They see
    the fourth moments that the closure does not.
    """
    shares, a = system.shares, system.eigenvalues
    chances = (shares / moments.counts)[moments.longest_groups]
    lengths = np.linalg.norm(moments.longest, axis=1)
    drawn = (chances > 0) & (lengths > 0)
    rows, chances = moments.longest[drawn], chances[drawn]
    directions = rows / lengths[drawn, None]
    along = sum(
        share * np.einsum("ki,ki->k", directions @ matrix, directions)
        for share, matrix in zip(shares, moments.xx, strict=True)
    )
    second = np.append(along, a.mean())
    fourth = np.append((directions @ rows.T) ** 4 @ chances, shares @ moments.length4 / len(a))
    return find_largest_stable_rate(
        system.equations, second, lambda gain: max(gain * fourth), decay
    )


def list_caveats(system: Volterra, moments: GroupMoments, rate: float, limit: float) -> list[str]:
    found = []
    if rate > NEAR_LIMIT * limit:
        found.append(f"the learning rate is high, {rate / limit:.0%} of the stability limit")
    a = system.eigenvalues
    if len(a) < FEW_FEATURES:
        found.append(f"there are few features ({len(a)} independent)")
    length2 = moments.length2
    tails = np.where(
        system.shares > 0, moments.length4 / np.where(length2**2 > 0, length2**2, 1), 0
    )
    effective = a.sum() ** 2 / (a @ a)
    if tails.max() > max(HEAVY_TAILS, 1.5 * (1 + 2 / effective)):
        group = quote(moments.names[tails.argmax()])
        found.append(f"group {group} has heavy tails (E|x|⁴ is {tails.max():.3g} times (E|x|²)²)")
    elif tails.max() > HEAVY_TAILS and len(a) >= FEW_FEATURES:
        found.append(f"a few features dominate (the effective dimension is {effective:.1f})")
    return [f"{cause}, so the forecast may be poor; check it with --verify" for cause in found]
