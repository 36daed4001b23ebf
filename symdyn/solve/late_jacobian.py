"""The Jacobian of equations on the nodes of a spectrum, which are stiff and many.

A difference costs all the averages again for each node. The exact Jacobian does not, but takes
up to a minute to compile. So it is for quadrature, once differences have cost enough.
"""

import math

import numpy as np

from symdyn.codegen.generated import Routine
from symdyn.core.errors import UnsupportedError
from symdyn.solve.ode import Field

_PATIENCE = 500  # calls of the rates, for differences
_STIFF_CALLS = 30_000  # of the rates, which a problem that has come so far still needs
_LIFETIME = 1.5  # of a Jacobian, as a factor in time


class LateJacobian:
    """Called as a Jacobian is. None means that the caller should take differences."""

    def __init__(self, rates: Routine, exact: Field | None) -> None:
        self._rates, self._exact, self._spent = rates, exact, 0
        self._slopes: np.ndarray | None = None
        self._made = self._asked = -math.inf

    def __call__(self, t: float, y: np.ndarray) -> np.ndarray | None:
        self._spent += len(y)
        if self._spent <= _PATIENCE:
            return None
        self._rates.expect_calls(_STIFF_CALLS)
        if self._exact is None:
            return None
        # A solver mostly asks because its step has grown. After a failure it goes back in time.
        is_fresh, self._asked = self._asked < t < _LIFETIME * self._made, t
        if not is_fresh:
            try:
                slopes = self._exact(t, y)
            except UnsupportedError:
                self._exact = None
                return None
            self._slopes, self._made = slopes if np.isfinite(slopes).all() else None, t
        return None if self._slopes is None else self._slopes.copy()
