"""Keeping an integrator's trial states to overlaps that vectors can have.

Perfect learning lies on the edge of the possible overlaps, and the integrator's own error steps
over it. Averages of kinked functions have no smooth continuation there, and each would be repaired
in its own way. So the state is moved just inside once, before any of them sees it.
"""

import numpy as np

from symdyn.solve.geometry import Geometry

MARGIN = 1e-12  # in squared cosines: far enough inside that rounding under a root stays harmless
_APART = 1e-7  # a squared distance, relative, that the integrator's error alone does not reach


def choose_margin(rtol: float) -> float:
    """It differs a little between two routes, so that their difference shows what it changes."""
    return MARGIN * min(rtol / 1e-10, 1e2) ** 0.25


class Interior:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        trained = (vector.name for vector in geometry.problem.vectors if vector.trained)
        self.count = count = sum(geometry.units[name].size for name in trained)
        fixed = geometry.start[count:, count:]
        lengths = np.sqrt(np.diag(fixed))
        scale = np.outer(*[np.where(lengths > 0, lengths, 1.0)] * 2)
        self.inverse = np.linalg.pinv(fixed / scale, rcond=1e-10, hermitian=True) / scale
        self.roughness = MARGIN * float(np.abs(geometry.start).max() or 1.0)
        self.twins = _measure_gaps(geometry.start[:count, :count]) == 0

    def __call__(self, y: np.ndarray, margin: float = MARGIN) -> np.ndarray:
        """``y`` with the trained vectors' parts outside the fixed ones' span made possible."""
        if not np.isfinite(y).all():
            return y
        gram, count = self.geometry.gram(y), self.count
        own, shared = gram[:count, :count], gram[:count, count:]
        inside = shared @ self.inverse @ shared.T
        squares = np.maximum(np.abs(np.diag(own)), np.diag(inside))
        scale = np.outer(np.sqrt(squares), np.sqrt(squares))
        outside = (own - inside) / np.where(scale > 0, scale, 1.0)
        if np.linalg.eigvalsh(outside)[0] >= _APART:
            return y
        # Units that start identical stay so, as under SGD, unless something drives them apart.
        first = (self.twins & (np.abs(_measure_gaps(own)) <= _APART * scale)).argmax(axis=1)
        distinct, back = np.unique(first, return_inverse=True)
        values, vectors = np.linalg.eigh(outside[np.ix_(distinct, distinct)])
        lift = (vectors * np.maximum(margin - values, 0)) @ vectors.T
        own[:] = (own + lift[np.ix_(back, back)] * scale)[np.ix_(first, first)]
        shared[:] = shared[first]
        gram[count:, :count] = shared.T
        places, rows, columns = self.geometry.overlaps
        moved = y.copy()
        moved[places] = gram[rows, columns]
        return moved


def _measure_gaps(gram: np.ndarray) -> np.ndarray:
    return np.add.outer(np.diag(gram), np.diag(gram)) - 2 * gram
