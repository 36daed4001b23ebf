"""Recover any term of a sequence from its transform X(u) = Σ x_n (1 + u)^(-n-1).

The poles z = 1 + u must be real and lie in (-1, 1]. The first terms come from a circle round all
of them. Later ones come from a hyperbola in log z, one for each decade of n, so the billionth
term costs what the hundredth does. Its shape is that of Weideman and Trefethen (Math. Comp. 76,
2007) for a range of one decade.
"""

from collections.abc import Callable

import numpy as np

FIRST_DECADE = 20
CIRCLE_NODES, CIRCLE_LOG_RADIUS = 112, 0.25
HYPERBOLA_NODES, ANGLE, REACH = 24, 1.0236, 3.3744

Terms = tuple[int, np.ndarray, np.ndarray]
"""A sign, exponents p and coefficients c, which stand for signⁿ Re Σ c exp(n p)."""


class Sequence:
    """Several sequences, given by ``transform``, which maps (nodes,) to (nodes, sequences).

    No pole lies to the left of z = ``lowest_pole``.
    """

    def __init__(self, transform: Callable[[np.ndarray], np.ndarray], lowest_pole: float) -> None:
        self._transform = transform
        self._alternating = min(max(-lowest_pole, 0.0), 1.0)
        self._contours: dict[int, list[Terms]] = {}

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """The terms at the whole numbers ``steps``, as (steps, sequences)."""
        decades = np.searchsorted(FIRST_DECADE * 10.0 ** np.arange(18), steps, side="right")
        pieces = []
        for decade in np.unique(decades):
            if decade not in self._contours:
                self._contours[decade] = self._hyperbolas(decade) if decade else self._circle()
            n = steps[decades == decade, None]
            terms = self._contours[decade]
            pieces.append(sum(sign ** (n % 2) * (np.exp(n * p) @ c).real for sign, p, c in terms))
        return np.concatenate(pieces)[np.argsort(np.argsort(decades, kind="stable"))]

    def _circle(self) -> list[Terms]:
        angles = 2 * np.pi * (np.arange(CIRCLE_NODES // 2) + 0.5) / CIRCLE_NODES
        p = CIRCLE_LOG_RADIUS + 1j * angles
        return [self._terms(1, p, np.full(len(p), 2 / CIRCLE_NODES))]

    def _hyperbolas(self, decade: int) -> list[Terms]:
        last = FIRST_DECADE * 10.0**decade
        spacing = REACH / HYPERBOLA_NODES
        size = np.pi * (4 * ANGLE - np.pi) / (spacing * last)
        phase = 1j * spacing * (np.arange(HYPERBOLA_NODES) + 0.5) - ANGLE
        p, weights = size * (1 + np.sin(phase)), size * spacing * np.cos(phase) / np.pi
        signs = (1, -1) if self._alternating ** (last / 10) > 1e-14 else (1,)
        return [self._terms(sign, p, weights) for sign in signs]

    def _terms(self, sign: int, p: np.ndarray, weights: np.ndarray) -> Terms:
        u = sign * np.expm1(p) + (sign - 1)
        return sign, p, (weights * (1 + u))[:, None] * self._transform(u)
