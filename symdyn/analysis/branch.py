"""Continuation: carrying a stable fixed point along as the learning rate changes.

Each step predicts the point from the branch's tangent and corrects it by Newton's method. It counts
only if the tangents at both of its ends explain it, so it cannot land on another branch. Where a
branch meets another or ends, a decay rate vanishes or the tangent diverges, as a power of the
distance. That distance is fitted as the branch goes, and a step covers only a part of it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symdyn.analysis.landscape import FixedPointSearch
from symdyn.analysis.points import is_possible
from symdyn.analysis.rates import RateFamily
from symdyn.core.errors import ModelError, RunError
from symdyn.core.roots import find_root

# Strides and distances along a branch are differences in the logarithm of the rate.
_FIRST_STRIDE = math.log(1.5)
_LONG_STRIDE = math.log(2)
_LONGEST_STRIDE = math.log(10)  # where all decay rates are plain powers of the rate
_SHARE_OF_DISTANCE = 0.65  # towards a fold, the tangent then grows by less than the tolerance
_TANGENT_TOLERANCE = 0.35  # at a jump onto a flat branch, one tangent is off by 0.5 or more
_LARGEST_SURPRISE = math.log(3)  # in a decay rate, against its trend
_MAX_STEPS = 1000
IMPOSSIBLE = "no vectors have these overlaps"


@dataclass(frozen=True, eq=False)
class BranchPoint:
    """A fixed point ``y`` of ``here``, with the Jacobian ``matrix`` in the units of its sizes.

    ``neutral`` modes belong to a family of fixed points, and are left out of the eigenvalues.
    """

    family: RateFamily
    here: FixedPointSearch
    rate: float
    y: np.ndarray
    matrix: np.ndarray
    neutral: int

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """The least stable first."""
        values = np.linalg.eigvals(self.matrix)
        values = values[np.argsort(np.abs(values))[self.neutral :]]
        return values[np.argsort(-values.real)]

    @property
    def decays(self) -> np.ndarray:
        return -self.eigenvalues.real

    @property
    def growth(self) -> float:
        return float(self.eigenvalues[0].real)

    @cached_property
    def range(self) -> np.ndarray:
        """Orthonormal directions in which the state can move, so that what is conserved stays."""
        if not self.neutral:
            return np.eye(len(self.matrix))
        return np.linalg.svd(self.matrix)[0][:, : -self.neutral]

    @cached_property
    def span(self) -> np.ndarray:
        """`range` as changes of the whole state."""
        return self.here.make_basis(self.y) @ self.range

    def reduce(self, rates: np.ndarray) -> np.ndarray:
        """Rates in the coordinates of `span`."""
        return self.range.T @ (rates / self.here.size(self.y))[self.here.moving]

    def _is_rounding(self, rates: np.ndarray) -> bool:
        return bool(
            np.abs(self.reduce(rates)).max() < 1e-2 * self.here.noise * np.abs(self.matrix).max()
        )

    @cached_property
    def _is_stationary(self) -> bool:
        """Whether a point of many exchangeable units is a fixed point at other rates too.

        Their slowest mode would turn the rounding errors of the rates into a drift of the point.
        """
        if self.here.dynamics.formulation.widest_set == 1:
            return False
        return self._is_rounding(self.family.at(0.8 * self.rate).rhs(self.here.time, self.y))

    @cached_property
    def tangent(self) -> np.ndarray:
        """The derivative of the point by the logarithm of the rate."""
        if self._is_stationary:
            return np.zeros(len(self.y))
        step = 1e-5 if self.here.dynamics.is_exact else 1e-4
        above, below = (
            self.family.at(self.rate * math.exp(x)).rhs(self.here.time, self.y)
            for x in (step, -step)
        )
        push = self.reduce(above - below) / (2 * step)
        return -self.span @ np.linalg.solve(self.range.T @ self.matrix @ self.range, push)

    def predict(self, rate: float) -> np.ndarray:
        return self.y + self.tangent * (rate / self.rate - 1)

    def linearise(self, rate: float, y: np.ndarray) -> "BranchPoint | None":
        """The modes at any state and rate, if the equations have a derivative there."""
        return self._linearise_in(self.move_search(rate), rate, y)

    def correct(self, rate: float, guess: np.ndarray) -> "BranchPoint | None":
        """The fixed point near ``guess`` at another rate, if there is one."""
        here = self.move_search(rate)
        slopes = self.range.T @ self.matrix @ self.range
        error = np.linalg.solve(slopes, self.reduce(rates := here.rates(guess))) * self.rate / rate
        if self._is_stationary and np.array_equal(guess, self.y) and self._is_rounding(rates):
            return self._linearise_in(here, rate, guess)
        y: np.ndarray | None = guess
        if not np.abs(error).max() < 1e-3 * here.noise:  # many points do not move at all
            y = replace(here, span=self.span if self.neutral else None).root(guess)
        return None if y is None else self._linearise_in(here, rate, y)

    def move_search(self, rate: float) -> FixedPointSearch:
        dynamics = self.family.at(rate)
        pace = self.here.pace * min(rate / self.rate, 1)
        return self.here.of(dynamics, pace)

    def _linearise_in(
        self, here: FixedPointSearch, rate: float, y: np.ndarray
    ) -> "BranchPoint | None":
        if (matrix := here.linearise(y)) is None:
            return None
        point = BranchPoint(self.family, here, rate, y, matrix, self.neutral)
        if not self.neutral:
            return point
        # A mode that was too slow to tell from zero may decay at a higher rate.
        return replace(point, neutral=min(self.neutral, _count_neutral(here, y, matrix)))


def _count_neutral(here: FixedPointSearch, y: np.ndarray, matrix: np.ndarray) -> int:
    return int((here.round_eigenvalues(y, np.linalg.eigvals(matrix)) == 0).sum())


def start_branch(
    family: RateFamily, here: FixedPointSearch, rate: float, y: np.ndarray
) -> BranchPoint | None:
    """None if the equations have no derivative at ``y``."""
    if (matrix := here.linearise(y)) is None:
        return None
    return BranchPoint(family, here, rate, y, matrix, _count_neutral(here, y, matrix))


class Singularity(NamedTuple):
    """Something vanishes like the ``power`` of the ``distance`` that is left to go."""

    distance: float
    power: float


NO_SINGULARITY = Singularity(math.inf, 0.0)


def fit_singularity(points: Sequence[BranchPoint], values: Sequence[float]) -> Singularity:
    """Where the ``values`` at the last three points would reach zero as a power law."""
    if len(values) < 3 or not values[-3] > values[-2] > values[-1] > 0:
        return NO_SINGULARITY
    early, late = (abs(math.log(points[k].rate / points[k - 1].rate)) for k in (-2, -1))
    first_drop, last_drop = (math.log(values[k - 1] / values[k]) for k in (-2, -1))

    def mismatch(log_distance: float) -> float:
        distance = math.exp(log_distance)
        expected = math.log1p(early / (distance + late)) / math.log1p(late / distance)
        return expected - first_drop / last_drop

    nearest, farthest = math.log(late) - 14, math.log(late) + 7
    if last_drop < 1e-3 or mismatch(nearest) >= 0 or mismatch(farthest) <= 0:
        return NO_SINGULARITY
    distance = math.exp(find_root(mismatch, nearest, farthest))
    return Singularity(distance, last_drop / math.log1p(late / distance))


def list_failing_decays(points: Sequence[BranchPoint]) -> list[float]:
    """At each of the last three points, the decay rate that fell most in the last step."""
    if len(points) < 3 or points[-3].neutral != points[-1].neutral:
        return []
    mode = int((points[-1].decays / points[-2].decays).argmin())
    return [float(point.decays[mode]) for point in points[-3:]]


def list_flatnesses(points: Sequence[BranchPoint]) -> list[float]:
    """At each of the last three points, one over the tangent's length; nothing if it is noise."""
    last = points[-1]
    size = last.here.size(last.y)
    lengths = [float(np.abs(point.tangent / size).max()) for point in points[-3:]]
    return [1 / length for length in lengths] if min(lengths) > 1e4 * last.here.noise else []


class Branch:
    """The stable ``points`` found so far, in the order of the walk.

    ``obstacle`` is why the last attempt at a step failed, if the model gave a reason.
    """

    def __init__(self, first: BranchPoint) -> None:
        self.points = [first]
        self.obstacle = ""

    def walk(self, target: float) -> Iterator[float]:
        """Step towards the rate ``target``, and after each step give the distance to a singularity.

        It ends at the target, when the budget is spent, or where no step is short enough.
        """
        stride, may_grow = _FIRST_STRIDE, True
        for _ in range(_MAX_STEPS):
            last = self.points[-1]
            left = math.log(target / last.rate)
            if not left or stride < last.here.noise or last.here.budget.is_spent:
                return
            rate = last.rate * math.exp(math.copysign(stride, left))
            point = self._take_step(target if stride >= abs(left) else rate)
            if point is None:
                stride, may_grow = min(stride, abs(left)) / 2, False
                continue
            self.points.append(point)
            distance = self._look_ahead()
            longest = _LONGEST_STRIDE if self._follows_powers() else _LONG_STRIDE
            stride = min(2 * stride if may_grow else stride, longest, _SHARE_OF_DISTANCE * distance)
            may_grow = True
            yield distance

    def _take_step(self, rate: float) -> BranchPoint | None:
        last, self.obstacle = self.points[-1], ""
        try:
            point = last.correct(rate, last.predict(rate))
            if point is None or not point.growth < 0 or not self._continues(point):
                return None
        except (ModelError, RunError) as error:
            self.obstacle = str(error)
            return None
        except np.linalg.LinAlgError:
            return None
        if not is_possible(point.family.bind_for_geometry(rate), point.y):
            self.obstacle = IMPOSSIBLE
            return None
        return point

    def _continues(self, point: BranchPoint) -> bool:
        """Whether ``point`` lies on this branch, as far as its state and decay rates can tell."""
        last = self.points[-1]
        move, size = point.y - last.y, last.here.size(last.y)
        expected = np.array([(point.rate - last.rate) * x.tangent / x.rate for x in (last, point)])
        # An unknown that is turning back has no tangent to be measured against.
        earlier = last.y - self.points[-2].y if len(self.points) > 1 else 0.0
        slack = 0.05 * np.abs(earlier) + size * (
            0.02 * np.abs(move / size).max() + 1e4 * last.here.noise
        )
        allowed = _TANGENT_TOLERANCE * np.abs(expected).max(axis=0) + slack
        if not (np.abs(move - expected) <= allowed).all():
            return False
        if len(self.points) < 2 or self.points[-2].neutral != point.neutral:
            return True
        trend, now = self._measure_exponents([*self.points[-2:], point])
        surprise = np.abs(now - trend).max() * abs(math.log(point.rate / last.rate))
        return bool(surprise < _LARGEST_SURPRISE)

    @staticmethod
    def _measure_exponents(points: Sequence[BranchPoint]) -> np.ndarray:
        """As which power of the rate each mode's decay went, in each step."""
        rises = np.diff(np.log([point.decays for point in points]), axis=0)
        return rises / np.diff(np.log([point.rate for point in points]))[:, None]

    def _follows_powers(self) -> bool:
        points = self.points[-3:]
        if len(points) < 3 or points[0].neutral != points[-1].neutral:
            return False
        before, now = self._measure_exponents(points)
        return bool(np.abs(now - before).max() < 0.01)

    def _look_ahead(self) -> float:
        points, decays = self.points[-3:], list_failing_decays(self.points)
        # A decay rate that grows with the learning rate gives an earlier warning in its units.
        relative = [decay / point.rate for decay, point in zip(decays, points, strict=False)]
        signs = (decays, relative, list_flatnesses(points))
        return min(fit_singularity(points, values).distance for values in signs)
