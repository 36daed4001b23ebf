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
        fixed = geometry.starts[:, count:, count:]
        lengths = np.sqrt(_take_diagonals(fixed))
        scale = _multiply_pairs(np.where(lengths > 0, lengths, 1.0))
        self.inverse = np.linalg.pinv(fixed / scale, rcond=1e-10, hermitian=True) / scale
        self.roughness = MARGIN * float(np.abs(geometry.starts).max() or 1.0)
        self.twins = (_measure_gaps(geometry.starts[:, :count, :count]) == 0).all(axis=0)

    def __call__(self, y: np.ndarray, margin: float = MARGIN, snaps: bool = False) -> np.ndarray:
        """``y`` with the trained vectors' parts outside the fixed ones' span made possible.

        If it ``snaps``, a state that is just inside is also moved out to the ``margin``.
        """
        if not np.isfinite(y).all():
            return y
        grams, count = self.geometry.grams(y), self.count
        self.geometry.rejoin_layers(grams, _APART)
        own, shared = grams[:, :count, :count], grams[:, :count, count:]
        inside = shared @ self.inverse @ shared.mT
        squares = np.maximum(np.abs(_take_diagonals(own)), _take_diagonals(inside))
        scale = _multiply_pairs(np.sqrt(squares))
        outside = (own - inside) / np.where(scale > 0, scale, 1.0)
        if np.linalg.eigvalsh(outside).min() >= _APART:
            return y
        # Units that start identical stay so, as under SGD, unless something drives them apart.
        is_close = (np.abs(_measure_gaps(own)) <= _APART * scale).all(axis=0)
        first = (self.twins & is_close).argmax(axis=1)
        distinct, back = np.unique(first, return_inverse=True)
        values, vectors = np.linalg.eigh(outside[:, distinct[:, None], distinct])
        changes = np.where(values < (_APART if snaps else margin), margin - values, 0)
        lift = (vectors * changes[:, None]) @ vectors.mT
        own[:] = (own + lift[:, back[:, None], back] * scale)[:, first[:, None], first]
        shared[:] = shared[:, first]
        grams[:, count:, :count] = shared.mT
        return self.geometry.with_grams(y, grams)


def _take_diagonals(grams: np.ndarray) -> np.ndarray:
    return grams.diagonal(axis1=1, axis2=2)


def _multiply_pairs(lengths: np.ndarray) -> np.ndarray:
    return lengths[:, :, None] * lengths[:, None]


def _measure_gaps(grams: np.ndarray) -> np.ndarray:
    squares = _take_diagonals(grams)
    return squares[:, :, None] + squares[:, None] - 2 * grams
