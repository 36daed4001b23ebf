"""What happens where a branch of stable fixed points stops, and at exactly which rate.

The approach to such a place predicts its rate and its kind. The prediction is then put to a test
that does not use it: the unstable points that must exist if it is right are looked for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads its subpackages on first use

from symdyn.analysis.branch import (
    BranchPoint,
    fit_singularity,
    list_failing_decays,
    list_flatnesses,
)
from symdyn.analysis.points import is_possible, label_state
from symdyn.core.roots import find_root

NEARBY = 0.03
"""A singularity is examined once the rate is within this fraction of it."""
MEANINGS = {
    "fold": "a fold: the end point meets an unstable one, and both cease to exist",
    "pitchfork": "a pitchfork: the end point and two others merge into one",
    "transcritical": "a transcritical bifurcation: the end point crosses another branch of fixed "
    "points, and gives it its stability",
    "hopf": "a Hopf bifurcation: an oscillation about the end point stops decaying",
    "escape": "an escape: the end point moves off to infinity",
    "edge": "the edge of the possible overlaps: no vectors have the end point's beyond it",
    "degenerate": "a degenerate bifurcation: the end point is lost in none of the generic ways",
}
_AMPLITUDES = np.geomspace(1e-7, 1e-1, 13)  # relative to the state's size


@dataclass(frozen=True)
class Bifurcation:
    """How the end point of slow training is lost, at ``learning_rate``.

    ``kind`` is a key of `MEANINGS`. ``state`` is the point there, or None if it is at infinity.
    ``frequency`` is the angular one of a Hopf bifurcation. Unless a second route has ``confirmed``
    the finding, a note says what is in doubt.
    """

    kind: str
    learning_rate: float
    state: dict[str, Any] | None
    frequency: float | None = None
    confirmed: bool = True


def identify_bifurcation(points: Sequence[BranchPoint], tolerance: float) -> Bifurcation | None:
    """The bifurcation just beyond ``points``, once its rate is known to within ``tolerance``."""
    direction = math.copysign(1, points[-1].rate - points[0].rate)
    vanishing = fit_singularity(points, list_failing_decays(points))
    steepening = fit_singularity(points, list_flatnesses(points))
    turns = steepening.distance < NEARBY and steepening.power > 0.25
    if vanishing.distance < NEARBY and not turns:
        crossing = _find_crossing(points[-1], direction * vanishing.distance)
        if crossing:
            return crossing
    # A tangent that diverges like 1/distance, or faster, adds up to an infinite move.
    if turns and steepening.power > 0.9:
        distance = _confirm_distance(points, list_flatnesses, tolerance)
        return None if distance is None else _find_escape(points, direction * distance)
    if vanishing.distance < NEARBY:
        distance = _confirm_distance(points, list_failing_decays, tolerance)
        power = steepening.power if turns and abs(steepening.power - 0.5) > 0.1 else 0.5
        return None if distance is None else _find_turn(points, direction * distance, power)
    return None


def _confirm_distance(
    points: Sequence[BranchPoint],
    list_values: Callable[[Sequence[BranchPoint]], list[float]],
    tolerance: float,
) -> float | None:
    """The distance to a singularity, if the step before put it in the same place."""
    now, before = (fit_singularity(x, list_values(x)).distance for x in (points, points[:-1]))
    stride = abs(math.log(points[-1].rate / points[-2].rate))
    return now if abs(before - stride - now) <= tolerance else None


def _find_escape(points: Sequence[BranchPoint], distance: float) -> Bifurcation | None:
    """The point has been growing, and beyond the rate it has no stable successor in sight."""
    last = points[-1]
    leading = int(np.abs(last.tangent / last.here.size(last.y)).argmax())
    if abs(last.y[leading]) <= abs(points[-2].y[leading]):
        return None
    beyond = last.correct(last.rate * math.exp(2 * distance), last.y)
    if beyond and beyond.growth < 0 and beyond.y[leading] / last.y[leading] > 0.5:
        return None
    return Bifurcation("escape", last.rate * math.exp(distance), None)


def _find_turn(points: Sequence[BranchPoint], distance: float, power: float) -> Bifurcation | None:
    """A fold or the side of a pitchfork, where the tangent diverges with this ``power``.

    Either way the branch turns back, so a second fixed point faces this one across the turn. At a
    fold it is unstable. At a pitchfork it is stable, and an unstable one lies between the two.
    """
    before, last = points[-2:]
    shrinkage = distance / (distance + math.log(last.rate / before.rate))
    diverging = (last.tangent - before.tangent) / (1 - shrinkage**power)
    to_turn = diverging * distance / (1 - power)
    gap = last.here.distance(last.y + to_turn, last.y)

    def find_near(guess: np.ndarray) -> BranchPoint | None:
        found = last.correct(last.rate, guess)
        return found if found and last.here.distance(found.y, guess) < gap / 2 else None

    if (facing := find_near(last.y + 2 * to_turn)) is None:
        return None
    kind, y = "fold", (last.y + facing.y) / 2
    if facing.growth < 0:
        if (between := find_near(y)) is None or between.growth < 0:
            return None
        kind, y = "pitchfork", between.y
    y = y + (last.tangent - diverging) * distance
    return Bifurcation(kind, last.rate * math.exp(distance), label_state(last.here, y, 0.01 * gap))


def _find_crossing(last: BranchPoint, distance: float) -> Bifurcation | None:
    """The branch goes on smoothly, and as far beyond the singularity it is unstable."""
    rate = last.rate * math.exp(2 * distance)
    beyond = last.correct(rate, last.predict(rate))
    if beyond is None or not beyond.growth > 0:
        return None

    def interpolate(share: float) -> BranchPoint | None:
        """By the cubic through both points, since Newton's method is singular at the crossing."""
        move, rest = beyond.y - last.y, 1 - share
        bends = [2 * distance * point.tangent - move for point in (last, beyond)]
        y = last.y + share * move + share * rest * (rest * bends[0] - share * bends[1])
        return last.linearise(last.rate * math.exp(2 * distance * share), y)

    def measure_growth(share: float) -> float:
        point = {0.0: last, 1.0: beyond}.get(share) or interpolate(share)
        return point.growth if point else 0.0

    share = find_root(measure_growth, 0.0, 1.0, 1e2 * last.here.noise)
    critical, past = interpolate(share), interpolate(share + 0.05 * (1 - share))
    if critical is None or past is None:
        return None
    # The two points may belong to branches that only come close. Then nothing joins them.
    slowing = beyond.growth - last.growth
    residual = np.abs(last.reduce(critical.here.rates(critical.y))).max()
    if residual > last.here.noise * max(np.abs(last.matrix).max(), slowing / abs(distance)):
        return None
    if abs(critical.growth) > 0.01 * slowing:  # a decay rate that jumps, at a kink
        return None
    state = label_state(last.here, critical.y, 1e2 * last.here.noise)
    if abs(past.eigenvalues[0].imag) > past.growth:
        turn = past.eigenvalues[0]
        turn = critical.eigenvalues[np.abs(critical.eigenvalues - turn).argmin()]
        return Bifurcation("hopf", critical.rate, state, float(abs(turn.imag)))
    if (past.decays < 0).sum() > 1:
        return Bifurcation("degenerate", critical.rate, state)
    kind = _name_crossing(last, critical, slowing / abs(distance))
    return Bifurcation(kind, critical.rate, state)


def _name_crossing(last: BranchPoint, critical: BranchPoint, pace: float) -> str:
    """By the first term of the drift along the critical mode: a square, a cube, or none at all."""
    here, span = critical.here, critical.here.make_basis(critical.y) @ last.range
    size = here.size(critical.y)
    matrix = last.range.T @ critical.matrix @ last.range
    values, lefts, rights = scipy.linalg.eig(matrix, left=True)
    left, right = (vectors[:, np.abs(values).argmin()].real for vectors in (lefts, rights))
    bordered = np.linalg.pinv(np.block([[matrix, right[:, None]], [left, 0.0]]), rcond=0)

    def measure_drift(amplitude: float) -> float:
        """With all other modes at rest (the reduction of Lyapunov and Schmidt)."""
        shift = amplitude * right
        for _ in range(3 if len(matrix) > 1 else 1):
            rates = (here.rates(critical.y + span @ shift) / size)[here.moving]
            change = bordered @ np.append(last.range.T @ rates, 0.0)
            shift = shift - change[:-1]
        return float(change[-1])

    rounding = 0.1 * here.noise * (np.abs(bordered[-1, :-1]) @ np.abs(matrix).max(axis=1) + pace)
    rest = measure_drift(0.0)
    if not here.is_smooth(critical.y):
        # On the edge of the possible overlaps, another branch can only come from inside.
        for amplitude in (1e-3, -1e-3):
            is_inside = is_possible(here.dynamics, critical.y + span @ (amplitude * right))
            bend = measure_drift(2 * amplitude) - 2 * measure_drift(amplitude) + rest
            if is_inside and abs(bend) > 1e3 * rounding:
                return "transcritical"
        return "degenerate"
    for amplitude in _AMPLITUDES:
        far_down, down, up, far_up = (measure_drift(k * amplitude) for k in (-2, -1, 1, 2))
        square = abs((up + down) / 2 - rest)
        cube = abs((far_up - far_down) / 2 - (up - down)) / 6
        if max(square, cube) > rounding:
            return "transcritical" if square > cube else "pitchfork"
    return "degenerate"
