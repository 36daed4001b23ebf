"""Rates that jump on surfaces in the state: crossing them, and sliding along them.

Where both sides push the state into a surface, small steps keep it there, and it moves with the mix
of the two sides' rates that lies along the surface. This is Filippov's solution. The mix has a
share of the upper side, and the state leaves when that share reaches 0 or 1.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symdyn.core.errors import RunError, quote
from symdyn.core.roots import bisect
from symdyn.solve.ode import EPSILON, Interpolant, Ode, SolverStep, Surfaces
from symdyn.solve.tolerances import measure_rounding

_MAX_NESTING = 10  # rounds in which conditions settle those that they stand in
_MAX_SWEEPS = 500
_MAX_PROBES = 2000  # of one step, for a crossing that is undone before its end


class _Mix(NamedTuple):
    """The rates, and the speeds through some surfaces, as linear functions of their shares."""

    rates: np.ndarray
    jumps: np.ndarray
    speeds: np.ndarray
    pushes: np.ndarray

    def solve_freely(self) -> np.ndarray:
        """The shares that keep the state on every surface, possible or not."""
        if not np.isfinite(self.pushes).all():
            return np.full(len(self.speeds), np.nan)
        if len(self.speeds) == 1:
            return -self.speeds / self.pushes[0] if self.pushes.item() else np.full(1, 0.5)
        sizes = np.abs(self.pushes).max(axis=1) + 1e-300
        wanted = -(self.speeds + self.pushes.sum(axis=1) / 2) / sizes
        return 0.5 + np.linalg.lstsq(self.pushes / sizes[:, None], wanted, rcond=1e-10)[0]

    def list_side_speeds(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The speed through each surface on its lower and upper side, at the others' shares."""
        own = np.diag(self.pushes)
        below = self.speeds + self.pushes @ shares - own * shares
        return below, below + own

    def solve_within_bounds(self, shares: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Shares from 0 to 1, each at a bound only if the state does not press against it."""
        shares = shares.copy()
        for _ in range(_MAX_SWEEPS):
            before = shares.copy()
            for k, row in enumerate(self.pushes):
                below = self.speeds[k] + row @ shares - row[k] * shares[k]
                above = below + row[k]
                if below > noise[k]:
                    shares[k] = below / (below - above) if above < -noise[k] else 1.0
                elif above < -noise[k]:
                    shares[k] = 0.0
            if np.abs(shares - before).max() < 1e-14:
                break
        return shares


class Regime:
    """The side that the state takes of each surface at time ``t``, or its sliding along it.

    ``ode`` has the smooth rates that hold until `find_exit` says otherwise. It starts from the
    state moved exactly onto the surfaces that it touches.
    """

    def __init__(
        self, ode: Ode, t: float, y: np.ndarray, floors: np.ndarray, before: "Regime | None"
    ) -> None:
        assert ode.surfaces
        self._declared, self._floors = ode, floors
        self._surfaces: Surfaces = ode.surfaces
        self.sides: np.ndarray = (
            before.sides.copy() if before else np.zeros(len(ode.surfaces.formulas))
        )
        self.leaving = np.zeros(len(self.sides), bool)
        """The surfaces that ended this regime."""
        self._has_jump = False
        touched = before.leaving | before.is_sliding if before else self.leaving.copy()
        touched = self._find_sides(t, y, touched, before.ode if before else ode)
        self._groups = self._group_surfaces(t, y, touched)
        if len(self._groups):
            y = self._project(t, y)
            self._choose_sides(t, y)
        self.is_sliding: np.ndarray = np.count_nonzero(self._groups, axis=0) > 0
        has_jacobian = ode.surfaces.jacobian and not len(self._groups)
        jacobian = self._compute_jacobian if has_jacobian else None
        is_after_jump = self._has_jump and (t > 0 or len(self._groups) > 0)
        self.ode: Ode = replace(
            ode, rhs=self._compute_rates, jacobian=jacobian, start=y, is_after_jump=is_after_jump
        )
        self._margins = self._measure_margins(t, y)
        self._straight = 1e-4 * t if len(self._groups) else math.inf
        """A time over which the margins were last seen to be straight."""

    def name_surface(self, which: np.ndarray) -> str:
        return quote(f"{self._surfaces.formulas[int(which.argmax())]} = 0")

    def _find_sides(self, t: float, y: np.ndarray, touched: np.ndarray, ode: Ode) -> np.ndarray:
        """Set the sides of all surfaces but those that are touched, and return the latter."""
        with np.errstate(invalid="ignore"):
            reach = 4 * EPSILON * np.abs(y) + 8 * math.ulp(t) * np.nan_to_num(np.abs(ode.rhs(t, y)))
        known = touched
        for _ in range(_MAX_NESTING):
            levels, band = self._surfaces.levels(t, y, self.sides), self._find_band(t, y, reach)
            near = np.abs(levels) <= 1e6 * self._find_band(t, y, reach + self._find_tolerance(y))
            touched = (np.abs(levels) <= band) | (known & near)
            touched &= np.abs(self._surfaces.normals(t, y, self.sides)[:, :-1]).max(axis=1) > 0
            sides = np.where(touched, self.sides, np.nan_to_num(np.sign(levels)))
            if np.array_equal(sides, self.sides):
                break
            self.sides = sides
        return touched

    def _find_tolerance(self, y: np.ndarray) -> np.ndarray:
        return 4 * (self._declared.rtol * np.abs(y) + self._floors)

    def _find_band(self, t: float, y: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """How much each level changes within ``reach`` of the state."""
        normals = np.nan_to_num(np.abs(self._surfaces.normals(t, y, self.sides)), posinf=0)
        return normals @ np.append(reach, 8 * math.ulp(t))

    def _group_surfaces(self, t: float, y: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """A row for each distinct surface, with the orientation of each level that spells it."""
        normals = np.nan_to_num(self._surfaces.normals(t, y, self.sides)[touched])
        normals /= np.abs(normals).max(axis=1, keepdims=True)
        waiting, rows = np.ones(len(normals), bool), []
        while waiting.any():
            row, first = np.zeros(len(touched)), normals[waiting.argmax()]
            same, opposite = (np.abs(normals - x * first).max(axis=1) < 1e-9 for x in (1, -1))
            row[touched] = waiting * (1.0 * same - opposite)
            rows.append(row)
            waiting &= ~(same | opposite)
        return np.reshape(rows, (len(rows), len(touched)))

    @property
    def _leaders(self) -> np.ndarray:
        return self._groups.argmax(axis=1)

    def _project(self, t: float, y: np.ndarray) -> np.ndarray:
        """The nearest state on the surfaces, with each unknown moved in proportion to its size."""
        levels = self._surfaces.levels(t, y, self.sides)[self._leaders]
        normals = self._surfaces.normals(t, y, self.sides)[self._leaders, :-1]
        scales = np.abs(y) + 1e-200
        normals = np.nan_to_num(normals) * scales
        sizes = np.abs(normals).max(axis=1) + 1e-300
        shift = scales * np.linalg.lstsq(normals / sizes[:, None], levels / sizes, rcond=1e-10)[0]
        moved = y - shift
        return np.where(np.abs(moved) <= 1e-9 * np.abs(shift), 0.0, moved)

    def _set_shares(self, corner: np.ndarray) -> np.ndarray:
        """The sides, with the groups at shares of 0 or 1, or at 1/2 for the surface itself."""
        return np.where(self._groups.any(axis=0), (2 * corner - 1) @ self._groups, self.sides)

    def _mix_sides(self, t: float, y: np.ndarray, corner: np.ndarray) -> _Mix:
        """Exact at the shares ``corner``, and wherever one of them is changed."""
        here = self._evaluate(t, y, self._set_shares(corner))
        changed = np.abs(corner - np.eye(len(corner)))
        others = np.array([self._evaluate(t, y, self._set_shares(each)) for each in changed])
        jumps = (others - here).T * (1 - 2 * corner)
        rates = here - jumps @ corner
        normals = self._surfaces.normals(t, y, self.sides)[self._leaders]
        return _Mix(rates, jumps, normals @ np.append(rates, 1), normals[:, :-1] @ jumps)

    def _choose_sides(self, t: float, y: np.ndarray) -> None:
        """Decide which side of each touched surface the state leaves to. It slides on the rest."""
        corner = 1.0 * (self.sides[self._leaders] > 0)
        normals = np.abs(self._surfaces.normals(t, y, self.sides)[self._leaders, :-1])
        sides = self._set_shares(corner)
        rough = measure_rounding(lambda t, y: self._evaluate(t, y, sides), t, y, 1e-11 * y)
        shares = corner
        for _ in range(_MAX_NESTING):
            mix = self._mix_sides(t, y, corner)
            noise = normals @ (30 * rough + 30 * EPSILON * np.abs(mix.jumps).sum(axis=1))
            shares = mix.solve_within_bounds(shares, noise)
            if np.array_equal(corner, shares == 1):
                break
            corner = 1.0 * (shares == 1)
        self._has_jump = bool((np.abs(mix.jumps).max(axis=1) > 1e-6 * np.abs(mix.rates)).any())
        below, above = mix.list_side_speeds(shares)
        slides = (shares > 0) & (shares < 1)
        if (is_free := (below <= noise) & (above >= -noise) & ~slides).any():
            # Neither side forces the choice, so the formula's own value on the surface makes it.
            sides = self._set_shares(np.where(is_free, 0.5, corner))
            rates = self._evaluate(t, y, sides) + mix.jumps @ (shares * slides)
            speeds = self._surfaces.normals(t, y, sides)[self._leaders] @ np.append(rates, 1)
            corner = np.where(is_free, (1 + np.sign(speeds) * (np.abs(speeds) > noise)) / 2, corner)
        self.sides = self._set_shares(corner)
        self._groups, self._shares, self._noise = (
            self._groups[slides],
            shares[slides],
            noise[slides],
        )
        self._check_independence(t, y)

    def _check_independence(self, t: float, y: np.ndarray) -> None:
        """Filippov's solution is unique on several surfaces if their jumps simply add up."""
        if (count := len(self._groups)) < 2:
            return
        mix = self._mix_sides(t, y, np.zeros(count))
        sizes = np.abs(mix.rates) + np.abs(mix.jumps).sum(axis=1)
        for corner in (np.ones(count), *(1 - np.eye(count))):
            excess = self._evaluate(t, y, self._set_shares(corner)) - mix.rates - mix.jumps @ corner
            if (np.abs(excess) > 1e-9 * sizes).any():
                first, second = (self.name_surface(row != 0) for row in self._groups[:2])
                raise RunError(
                    f"from t = {t:.6g} the state is held on both {first} and {second}, whose "
                    "conditions act on each other, so that the equations do not decide its path; "
                    "smooth one of them, with tanh or sigmoid"
                )

    def _evaluate(self, t: float, y: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """A side's formula may have no value beyond its surface, as a square root has none."""
        rates = self._surfaces.rhs(t, y, sides)
        return rates if math.isfinite(rates.sum()) else self._declared.rhs(t, y)

    def _compute_jacobian(self, t: float, y: np.ndarray) -> np.ndarray:
        assert self._surfaces.jacobian
        return self._surfaces.jacobian(t, y, self.sides)

    def _compute_rates(self, t: float, y: np.ndarray) -> np.ndarray:
        if not len(self._groups):
            return self._evaluate(t, y, self.sides)
        mix = self._mix_sides(t, y, np.zeros(len(self._groups)))
        shares = mix.solve_freely()
        rates = mix.rates + mix.jumps @ shares
        rounding = 64 * EPSILON * (np.abs(mix.rates) + np.abs(mix.jumps) @ np.abs(shares))
        return np.where(np.abs(rates) <= rounding, 0.0, rates)  # so that a weight of 0 stays 0

    def _measure_margins(self, t: float, y: np.ndarray) -> np.ndarray:
        """Smooth functions that are positive in this regime: one a level, and two a share."""
        levels = self._surfaces.levels(t, y, self.sides)
        margins = np.where(self.sides == 0, -np.abs(levels), self.sides * levels)
        if not len(self._groups):
            return margins
        shares = self._mix_sides(t, y, np.zeros(len(self._groups))).solve_freely()
        return np.concatenate([np.where(self.is_sliding, 1.0, margins), shares, 1 - shares])

    def _find_left(self, t: float, y: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """The surfaces that the state has passed or slid off, by more than its own error."""
        count = len(self.sides)
        if (left := margins[:count] < 0).any():
            left = margins[:count] < -self._find_band(t, y, self._find_tolerance(y))
        if (margins[count:] < 0).any():
            mix = self._mix_sides(t, y, np.zeros(len(self._groups)))
            shares = mix.solve_within_bounds(self._shares, self._noise)
            speeds = np.abs(mix.speeds + mix.pushes @ shares)
            limit = 10 * self._noise + 1e-12 * np.abs(mix.pushes).sum(axis=1)
            left = left | self._groups[(speeds > limit) & (shares % 1 == 0)].any(axis=0)
        return left

    def find_exit(self, step: SolverStep) -> float | None:
        """The time in ``step`` at which this regime ends, or the search for that stops."""
        path = step.interpolant()
        first, self._margins = self._margins, self._measure_margins(step.end, step.y)
        self._probes, self._straight = 0, self._straight or 1e-12 * step.end
        bracket = self._bracket_exit(path, step.start, first, step.end, self._margins)
        if bracket is None:
            return None
        before, after = bracket
        if before == after:  # the search stopped here, and a new regime takes it up
            return before
        at_ends = [self._measure_margins(t, path(t)) for t in bracket]
        left = self._find_left(after, path(after), at_ends[1])
        # A level that began on its own side is followed to its zero, not to the edge of its band.
        is_sharp = left & ~self.is_sliding & (at_ends[0][: len(left)] > 0)

        def find_passed(t: float) -> np.ndarray:
            margins = self._measure_margins(t, y := path(t))
            return (is_sharp & (margins[: len(left)] <= 0)) | self._find_left(t, y, margins)

        time = float(bisect(lambda t: find_passed(t).any(), before, after, 56)[1])
        self.leaving = find_passed(time)
        return time

    def _bracket_exit(
        self, path: Interpolant, before: float, first: np.ndarray, after: float, last: np.ndarray
    ) -> tuple[float, float] | None:
        """Halve the interval until the margins are nearly straight in each part.

        A state that is held may take any step, over many waves of a force. So parts grow slowly.
        """
        middle = (before + after) / 2
        self._probes += 1
        if self._probes > _MAX_PROBES:
            return before, before  # halves are searched in order, so all is clear up to here
        if after - before > 1e-9 * after:
            margins = self._measure_margins(middle, y := path(middle))
            bend, least = np.abs(first + last - 2 * margins), np.abs([first, margins, last])
            if (is_bent := bend > 0.5 * least.min(axis=0)).any():
                band = np.full(len(bend), 1e-9)
                band[: len(self.sides)] = self._find_band(middle, y, self._find_tolerance(y))
                is_bent &= (bend > band) & ((first != 0) | (self._probes < 12))
            if is_bent.any() and len(self._groups):
                self._straight = min(self._straight, middle - before)
            if is_bent.any() or after - before > 2.01 * self._straight:
                early = self._bracket_exit(path, before, first, middle, margins)
                return early or self._bracket_exit(path, middle, margins, after, last)
        self._straight = max(self._straight, after - before)
        has_left = (last < 0).any() and self._find_left(after, path(after), last).any()
        return (before, after) if has_left else None
