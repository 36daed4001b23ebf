"""What the integrator takes and what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symdyn.codegen.runtime.uncompiled import differences

Field = Callable[[float, np.ndarray], np.ndarray]
SidedField = Callable[[float, np.ndarray, np.ndarray], np.ndarray]
"""A function of t, the state, and the side (-1, 0 or 1) that is taken of each surface."""
Interpolant = Callable[[np.ndarray | float], np.ndarray]

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Surfaces:
    """Where the rates jump or have a kink: each surface is the zero of one of the ``levels``.

    With its side held, ``rhs`` continues smoothly through a surface. ``normals`` has a row for
    each level, with its derivatives by the state and then by t.
    """

    formulas: Sequence[str]
    rhs: SidedField
    jacobian: SidedField | None
    levels: SidedField
    normals: SidedField


@dataclass(frozen=True)
class Ode:
    """y' = rhs(t, y) from ``start`` at t = 0. Without ``atol``, every error is relative."""

    rhs: Field
    start: np.ndarray
    jacobian: Field | None = None
    breaks: Sequence[float] | np.ndarray = ()
    rtol: float = 1e-10
    atol: float | np.ndarray | None = None
    sparse: bool = False
    """Whether ``jacobian`` gives a sparse matrix. A stiff method then serves at any size."""
    places: np.ndarray | None = None
    """Where among the unknowns the state is that is reported, if it is not all of them."""
    is_timed: bool = True
    """Whether the rates may depend on t."""
    surfaces: Surfaces | None = None
    pulses: Field | None = None
    """Levels at whose zeros the rates may have a narrow, smooth peak."""
    roughness: float = 0.0
    """If the rates are not smooth on fine scales, a floor that is harmless whatever the state."""
    is_after_jump: bool = False
    """Whether these are the rates on, or just past, a surface at which the declared ones jump."""
    is_stiff: bool = False
    """Whether a method without a Jacobian is known not to be worth trying."""
    late_jacobian: Callable[[float, np.ndarray], np.ndarray | None] | None = None
    """Stands in for differences, when it gives anything. It may wait until they cost enough."""
    measure_sizes: Callable[[np.ndarray], np.ndarray] | None = None
    """Given for sampled rates, whose errors are in proportion to these and not to the state."""
    is_rough: bool = False
    """Whether sampled rates change in many small steps."""

    def pick_state(self, unknowns: np.ndarray) -> np.ndarray:
        return unknowns if self.places is None else unknowns[self.places]

    def slopes(self, t: float, y: np.ndarray) -> np.ndarray:
        if self.jacobian:
            return self.jacobian(t, y)
        return differences(lambda t, y, _: self.rhs(t, y), t, y, y)


class SolverStep(NamedTuple):
    """One accepted step. ``interpolant()`` is valid until the next step is asked for.

    ``ode`` has the rates that held in it, which on a surface are not the declared ones. A value
    below ``floors`` was not told from zero.
    """

    start: float
    end: float
    y: np.ndarray
    interpolant: Callable[[], Interpolant]
    ode: Ode
    floors: np.ndarray
