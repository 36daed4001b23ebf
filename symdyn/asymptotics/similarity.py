"""The self-similar profile of a blow-up, and how fast an orbit approaches it.

With a time tau left, each unknown is ``tau**power`` times a shape, which changes on the scale of
log(tau). The profile is the fixed point of that shape. Its distance from it falls as ``tau**k``, so
the next layer, where tau is ``eps**theta``, inherits a departure of the size ``eps**(theta*k)``.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import sympy as sp

from symdyn.asymptotics.orbit import Orbit
from symdyn.codegen.runtime.uncompiled import difference_along

VANISHING = 1e-20
"""A time left at which only the dominant terms of the rates count."""
LAST_SHARE = 1e-6
"""The share of the run-up that is left when the shape is read. Nearer, rounding spoils it."""
SETTLED = 0.05
"""A shape that is further than this share from a fixed point may yet go to another."""
NEWTON_STEPS = 8


@dataclass(frozen=True, eq=False)
class Similarity:
    """The end of an ``orbit`` that blows up, with each unknown as one of these ``powers``."""

    orbit: Orbit
    powers: Mapping[sp.Symbol, Fraction]

    @cached_property
    def _exponents(self) -> np.ndarray:
        rates = self.orbit.rates
        return self.orbit.context.numbers.flatten(rates, (float(self.powers[x]) for x in rates))

    def read_shape(self, share: float = LAST_SHARE) -> np.ndarray:
        left = share * self.orbit.approach
        return self.orbit.path.state_at(self.orbit.pole - left) / left**self._exponents

    def _measure_drift(self, shape: np.ndarray) -> np.ndarray:
        """The derivative of the shape by log(tau)."""
        scales = VANISHING**self._exponents
        rates = self.orbit.velocity(0.0, shape * scales)
        return -VANISHING * rates / scales - self._exponents * shape

    def _differentiate_drift(self, shape: np.ndarray) -> np.ndarray:
        steps = 1e-6 * np.maximum(np.abs(shape), 1e-2 * np.abs(shape).max())
        return difference_along(self._measure_drift, shape, np.diag(steps))[0] / steps

    @cached_property
    def profile(self) -> np.ndarray | None:
        """The limit of the shape, or None if the orbit is not yet near one.

        The equations fix it only for the unknowns that grow.
        """
        seen, grows = self.read_shape(), self._exponents < 0
        shape, size = seen.copy(), np.abs(seen[grows]).max()
        for _ in range(NEWTON_STEPS):
            drift = self._measure_drift(shape)[grows]
            if not max(np.abs(drift).max(), np.abs(shape - seen).max()) < SETTLED * size:
                return None
            if np.abs(drift).max() < 1e-14 * size:
                break
            slopes = self._differentiate_drift(shape)[np.ix_(grows, grows)]
            shape[grows] -= np.linalg.lstsq(slopes, drift, 1e-7)[0]
        if not np.abs(drift).max() < 1e-11 * size:
            return None
        return np.where(grows & (np.abs(shape) < 1e-12 * size), 0.0, shape)

    @cached_property
    def approach_exponent(self) -> float | None:
        """The k above: the eigenvalue at the profile that the orbit is seen to follow, if any."""
        if (profile := self.profile) is None:
            return None
        far, near = (np.abs(self.read_shape(share) - profile).max() for share in (1e-4, 1e-5))
        if near < 1e-7 * np.abs(profile).max():
            return None
        roots = np.linalg.eigvals(self._differentiate_drift(profile)).real
        errors = np.abs(roots - np.log10(far / near))
        return float(roots[errors.argmin()]) if errors.min() < 0.1 else None
