"""The equations at one moment of their schedules: their zeros, and the modes around them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import sympy as sp

from symdyn.analysis.budget import SearchBudget
from symdyn.codegen.runtime.uncompiled import differences
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import LABEL, Declaration, LearningProblem
from symdyn.solve.dynamics import Dynamics

_ITERATIONS = 80
_HALVINGS = 8
_TILTS = (1.6e-4, 4e-5, 1e-5)  # their roots halve


@lru_cache(maxsize=256)
def make_generic_direction(count: int, pattern: int = 1) -> np.ndarray:
    """A fixed direction with no symmetry, its entries between -1 and 1."""
    direction = np.random.default_rng(pattern).uniform(-1, 1, count)
    direction.flags.writeable = False
    return direction


@lru_cache(maxsize=16)
def _is_polynomial(declaration: Declaration) -> bool:
    """Whether the formulas are polynomials in the state and the fields, and so the rates too."""
    declaration = declaration.learning or declaration
    moving = {variable.name for variable in declaration.variables}
    if isinstance(declaration, LearningProblem):
        moving |= {*declaration.field_names, str(LABEL)}

    def check(node: sp.Basic) -> bool:
        if node.is_Atom or isinstance(node, sp.Indexed) or not find_atoms_named(node, moving):
            return True
        if isinstance(node, sp.Sum):
            return check(node.function)
        if isinstance(node, sp.Pow):
            return bool(node.exp.is_Integer and node.exp > 0) and check(node.base)
        return isinstance(node, sp.Add | sp.Mul) and all(map(check, node.args))

    is_sgd = not isinstance(declaration, LearningProblem) or declaration.step.optimizer == "sgd"
    return is_sgd and all(map(check, declaration.formulas()))


@dataclass(frozen=True, eq=False)
class FixedPointSearch:
    """``reach`` is the size that each unknown takes in training, and ``pace`` a typical rate.

    They set what counts as near and as slow, also at a point where state and rates are all zero.
    If there is a ``span``, a search for a zero moves only along its columns.
    """

    dynamics: Dynamics
    time: float
    reach: np.ndarray
    pace: float
    start: np.ndarray
    budget: SearchBudget
    span: np.ndarray | None = None
    known_moving: np.ndarray | None = None

    def of(self, dynamics: Dynamics, pace: float) -> "FixedPointSearch":
        """The same search at other parameters."""
        return replace(self, dynamics=dynamics, pace=pace, known_moving=self.moving)

    @property
    def noise(self) -> float:
        """The relative error of the rates that a search must put up with."""
        return 1e-11 if self.dynamics.is_exact else 1e-8

    def _resolution(self, smooth: bool) -> float:
        """An eigenvalue this far below the largest cannot be told from zero."""
        if not smooth:  # the true rates of many exchangeable units lie far apart
            return max(5e-5 / self.dynamics.formulation.widest_set**0.5, 5e-7)
        if self.dynamics.has_quick_jacobian:
            return 1e-13
        return 2e-8 if self.dynamics.is_exact else 1e-5

    def rates(self, y: np.ndarray) -> np.ndarray:
        self.budget.spend()
        return self.dynamics.rhs(self.time, y)

    def size(self, y: np.ndarray) -> np.ndarray:
        """The unit of each unknown. Overlaps share theirs; plain unknowns may differ widely."""
        sizes = np.maximum(np.abs(y), self.reach)
        learning = self.dynamics.instance.declaration.learning
        largest = sizes.max(axis=-1, keepdims=True)
        largest = np.where(largest > 0, largest, 1)
        # Next to a large squared length, the other overlaps grow only as its root.
        return np.maximum(sizes, np.fmin(largest, largest**0.5) / 2 if learning else 1e-6 * largest)

    def distance(self, states: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs((states - y) / self.size(y)).max(axis=-1)

    @cached_property
    def moving(self) -> np.ndarray:
        """Which unknowns are not constants, as a layer with rate 0 or a length on a sphere is."""
        if self.known_moving is not None:
            return self.known_moving
        size = self.size(self.start)
        probes = (
            self.start + 0.03 * size * np.abs(make_generic_direction(len(size), k)) for k in (1, 2)
        )
        speeds = np.abs([self.rates(y) / size for y in (self.start, *probes)])
        # Overlaps share their rounding errors. A plain unknown may be slower than any of those.
        rounding = 1e-15 if self.dynamics.instance.declaration.learning else 0
        return ~(speeds <= rounding * np.nan_to_num(speeds, posinf=0).max()).all(axis=0)

    def make_basis(self, y: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
        """A column for each class of moving unknowns that are kept equal, in their unit."""
        if classes is None:
            return np.diag(self.size(y))[:, self.moving] if self.span is None else self.span
        members = (classes[:, None] == np.unique(classes[self.moving])) & self.moving[:, None]
        return members * (members * self.size(y)[:, None]).max(axis=0, initial=0)

    def _slopes(self, y: np.ndarray, basis: np.ndarray, shrink: float = 1.0) -> np.ndarray:
        if self.dynamics.has_quick_jacobian:
            return self.dynamics.jacobian(self.time, y) @ basis

        def along(_: float, z: np.ndarray, at: np.ndarray) -> np.ndarray:
            return self.rates(at + shrink * basis @ (z - 1))

        return differences(along, 0.0, np.ones(basis.shape[1]), y) / shrink

    @cached_property
    def _tilt_powers(self) -> np.ndarray:
        """How each overlap shrinks when every trained vector turns towards a new direction."""
        problem, powers = self.dynamics.instance.declaration.learning, np.zeros(len(self.start))
        trained = {vector.name for vector in getattr(problem, "vectors", ()) if vector.trained}
        for variable in self.dynamics.variables:
            where, pair = self.dynamics.positions[variable.name], variable.pair or ()
            powers[where] = sum(name in trained for name in pair) / 2
            if variable.holds_lengths:
                powers[where.diagonal(0, -2, -1) if variable.symmetric else where] = 0
        return powers

    def _tilted_slopes(self, y: np.ndarray, basis: np.ndarray, tilt: float) -> np.ndarray:
        """Rounding grows with the number of exchangeable units, and so must tilt and step."""
        growth = min(max(self.dynamics.formulation.widest_set / 30, 1) ** 0.5, 6)
        tilted = y * (1 - growth * tilt) ** self._tilt_powers
        return self._slopes(tilted, basis, 5e3 * growth**2 * tilt)

    def _inner_slopes(self, y: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The derivative where vectors coincide, as its limit from among the possible states.

        Kinked units bring roots of 1 - cosine there, which have no value on the other side. So each
        trained vector is tilted a little, and the tilt extrapolated to zero. The result is NaN if
        there is no limit.
        """
        if not (y * self._tilt_powers).any():
            return np.full(basis.shape, np.nan)
        if self.dynamics.formulation.widest_set > 1 and (interior := self.dynamics.interior):
            y = interior(y, 0, snaps=True)  # or the error of a slow mode would add to each tilt
        far, middle, near = (self._tilted_slopes(y, basis, tilt) for tilt in _TILTS)
        limit = (far - 6 * middle + 8 * near) / 3
        settled = np.abs(limit - (2 * near - middle)).max() < 1e-3 * np.abs(limit).max()
        return limit if settled else np.full(basis.shape, np.nan)

    def linearise(self, y: np.ndarray) -> np.ndarray | None:
        """The Jacobian of the moving unknowns, each in its unit; None where there is none."""
        if self.dynamics.is_rough:
            return None
        basis = self.make_basis(y)
        slopes = self._slopes(y, basis) if self.is_smooth(y) else self._inner_slopes(y, basis)
        matrix = (slopes / self.size(y)[:, None])[self.moving]
        return matrix if np.isfinite(matrix).all() else None

    def round_eigenvalues(self, y: np.ndarray, values: np.ndarray) -> np.ndarray:
        """With the parts that cannot be told from zero set to it."""
        least = self._resolution(self.is_smooth(y)) * np.abs(values).max(initial=self.pace)
        real, turn = (np.where(np.abs(x) > least, x, 0.0) for x in (values.real, values.imag))
        return real + 1j * turn

    def modes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Eigenvalues, the least stable first, and their directions; None where there are none."""
        if not self.moving.any():
            return np.zeros(0, complex), np.zeros((len(y), 0))
        if (matrix := self.linearise(y)) is None:
            return None
        values, vectors = np.linalg.eig(matrix)
        kept = np.sort(np.argsort(np.abs(values))[self._count_constraints() :])
        values, vectors = self.round_eigenvalues(y, values[kept]), vectors[:, kept]
        order = np.lexsort((-values.imag, -values.real))
        return values[order], self.make_basis(y) @ vectors[:, order]

    def _count_constraints(self) -> int:
        """A length on the sphere is constant, but its parts in the blocks move. It is no mode."""
        problem, count = self.dynamics.instance.declaration.learning, 0
        if not (problem and problem.inputs.blocks):
            return 0
        for name in (v.name for v in problem.vectors if problem.step.keeps_length(v.name)):
            parts = (
                x for x in self.dynamics.variables if x.holds_lengths and x.pair == (name,) * 2
            )
            places = (self.dynamics.positions[part.name] for part in parts)
            own = np.vstack(
                [x.diagonal(0, 1, 2) if x.ndim == 3 else x.reshape(-1, 1) for x in places]
            )
            count += int(self.moving[own].any(axis=0).sum())
        return count

    def is_smooth(self, y: np.ndarray) -> bool:
        """Opposite nudges must have opposite effects, which fails at a kink or under a root.

        Where the slope is small, curvature spoils that too. But it fades as the nudge squared.
        """
        if _is_polynomial(self.dynamics.instance.declaration):
            return True
        size, step, here = self.size(y), 1e-6 if self.dynamics.is_exact else 1e-5, self.rates(y)

        def measure_bend(nudge: np.ndarray) -> tuple[float, float]:
            up, down = ((self.rates(y + sign * nudge) - here) / size for sign in (1, -1))
            return np.abs(up + down).max(), np.abs(up).max()

        for pattern in (1, 2):
            nudge = step * size * make_generic_direction(len(y), pattern) * self.moving
            bend, effect = measure_bend(nudge)
            if bend <= 200 * step * max(effect, step * self.pace):
                continue
            # A kink's would grow 16 times, and that under a root 64 times at most.
            if not measure_bend(16 * nudge)[0] > 180 * bend:
                return False
        return True

    def root(self, y: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray | None:
        """A fixed point by damped Newton steps from ``y``, keeping each of ``classes`` equal."""
        if not self.moving.any():
            return y
        if self.dynamics.is_rough:  # such rates step across zero
            return None
        with np.errstate(all="ignore"):
            found = self._newton(self.rates, y, classes)
            if found is None and classes is None and self._is_kinked(y):
                found = y
                for shrink in (1, 0.03, 0.001):
                    if found is not None:
                        found = self._newton(partial(self._inner_rates, shrink), found, None)
        return found

    def _is_kinked(self, y: np.ndarray) -> bool:
        return bool(self._tilt_powers.any()) and not self.is_smooth(y)

    def _inner_rates(self, shrink: float, y: np.ndarray) -> np.ndarray:
        """The rates as a limit of small tilts, so that a step may pass the edge of the possible."""
        far, middle, near = (self.rates(y * (1 - shrink * x) ** self._tilt_powers) for x in _TILTS)
        return (far - 12 * middle + 32 * near) / 21  # cancels the tilt's powers 1 and 3/2

    def _newton(
        self, field: Callable[[np.ndarray], np.ndarray], y: np.ndarray, classes: np.ndarray | None
    ) -> np.ndarray | None:
        rates, renew, cautious = field(y), True, 0
        for _ in range(_ITERATIONS):
            if fresh := renew:
                size, basis = self.size(y), self.make_basis(y, classes)
                smooth = classes is not None or not self._is_kinked(y)
                slopes = (
                    self._slopes(y, basis) if smooth else self._tilted_slopes(y, basis, _TILTS[0])
                )
                matrix = slopes / size[:, None]
                if not (np.isfinite(matrix).all() and np.isfinite(rates).all()):
                    return None if rates.any() else y
                inverse = np.linalg.pinv(matrix, rcond=self._resolution(smooth)) / size
            step = -inverse @ rates
            length = np.abs(step).max()
            if length < 1e-14:
                break
            for halvings in range(_HALVINGS if fresh else 1):
                trial = y + basis @ step * min(1, 1 / length) / 2**halvings
                left = np.abs(inverse @ (trial_rates := field(trial))).max()
                if left < length:
                    y, rates, cautious = trial, trial_rates, cautious + (halvings > 0)
                    break
            else:
                if fresh:
                    break
            renew = not left < length / 8  # a Jacobian costs many steps, so it is kept if it serves
            if cautious > _HALVINGS:
                break
        residual = np.abs(rates / size).max() / (max(np.abs(matrix).max(), self.pace) or 1)
        return y if residual <= self.noise and length <= 1e4 * self.noise else None
