"""The teacher mixture that is nearest to two groups of labelled data."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from symdyn.core.roots import find_root
from symdyn.forecasting.statistics import GroupMoments


@dataclass(frozen=True)
class Mixture:
    """``parameters`` are those of the model teacher_mixture, whose time is steps / ``dim``.

    ``plus`` is the group that is drawn more often. ``label_imbalance`` is each group's mean label.
    The model has isotropic clusters either side of the origin. Two figures say how far the data
    are from that: ``effective_dim`` should be near ``dim``, and ``offset``, the squared distance
    of the midpoint of the groups from the origin, should be small beside v and the variances.
    """

    plus: str
    minus: str
    dim: int
    parameters: dict[str, float]
    label_imbalance: dict[str, float]
    effective_dim: float
    offset: float


def fit_mixture(
    moments: GroupMoments, shares: np.ndarray, intercept: bool, rate: float, decay: float
) -> Mixture | None:
    """Match moments. None unless there are two groups, each with both labels and some spread."""
    if len(moments.names) != 2 or np.abs(moments.y).max() >= 1:
        return None
    order = np.argsort(-shares, kind="stable")
    dim = moments.x.shape[1] - intercept
    counts, imbalance, means = moments.counts[order], moments.y[order], moments.x[order, :dim]
    covariances = [
        moments.xx[g][:dim, :dim] - np.outer(mean, mean)
        for g, mean in zip(order, means, strict=True)
    ]
    spread = np.array([np.trace(covariance) for covariance in covariances])
    if not (spread > 1e-12 * moments.length2[order]).all():
        return None
    variances = spread / dim

    # The squared length of a sample mean is too large by its sampling variance, which matters
    # when the rows are not many more than the features.
    excess = spread / (counts - 1)
    shift, offset = (
        max(float(vector @ vector - excess.sum()) / 4, 0.0)
        for vector in (means[0] - means[1], means[0] + means[1])
    )
    teachers = moments.xy[order, :dim] - imbalance[:, None] * means
    gram = teachers @ teachers.T
    squares = np.maximum(np.diag(gram) - excess * (1 - imbalance**2), np.diag(gram) / 10)
    norms = np.sqrt(squares).prod()
    overlap = float(np.clip(gram[0, 1] / norms, -1, 1)) if norms else 0.0

    # A cluster's share of positive labels gives its distance from its teacher's boundary.
    margins = np.sqrt(variances) * ndtri((1 + imbalance) / 2) * np.array([1, -1])
    margins = _project_to_feasible(margins, overlap, shift)
    pooled = sum(share * matrix for share, matrix in zip(shares[order], covariances, strict=True))
    plus, minus = (moments.names[g] for g in order)
    parameters = {
        "rho": shares[order[0]],
        "delta_plus": variances[0],
        "delta_minus": variances[1],
        "v": shift,
        "m_star_plus": margins[0],
        "m_star_minus": margins[1],
        "teacher_overlap": overlap,
        "eta": rate * dim,
        "weight_decay": decay,
    }
    return Mixture(
        plus,
        minus,
        dim,
        {name: float(value) for name, value in parameters.items()},
        {plus: float(imbalance[0]), minus: float(imbalance[1])},
        effective_dim=float(np.trace(pooled) ** 2 / np.sum(pooled**2)),
        offset=offset,
    )


def _project_to_feasible(margins: np.ndarray, overlap: float, shift: float) -> np.ndarray:
    """The nearest overlaps with the two teachers that a vector of squared length ``shift`` has."""
    if shift == 0:
        return np.zeros(2)
    scales, axes = np.linalg.eigh([[1, overlap], [overlap, 1]])
    scales, wanted = scales.clip(min=0), axes.T @ margins

    def surplus(softness: float) -> float:
        return float(scales @ (wanted / (scales + softness)) ** 2 - shift * (1 - 1e-6))

    least, most = 1e-12, 1 + 2 * np.linalg.norm(wanted) / np.sqrt(shift)
    softness = find_root(surplus, least, most, 1e-20) if surplus(least) > 0 else least
    return axes @ (wanted * scales / (scales + softness))
