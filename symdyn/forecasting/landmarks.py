"""Where the groups' curves cross, and where to stop for the smallest gap between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from symdyn.core.roots import find_sign_changes

MAX_CROSSING_GROUPS = 50
POINTS_PER_DECADE = 60
RESOLUTION = 1e-8
"""Differences below this fraction of the largest loss are rounding error."""
SAME_GAP = 1e-4
"""Gaps that differ by less than this fraction of the loss are a tie."""

Curves = Callable[[np.ndarray], np.ndarray]
"""From whole steps to losses, as (steps, groups)."""


@dataclass(frozen=True)
class Stop:
    """``gap`` is the worst group's loss less the best group's."""

    step: int
    gap: float
    loss: float


def make_step_grid(last: int, per_decade: int = POINTS_PER_DECADE) -> np.ndarray:
    """Whole steps from 0 to ``last``, evenly spaced in the logarithm."""
    end = max(last, 1)
    spaced = np.geomspace(1, end, 1 + int(np.ceil(per_decade * np.log10(end))))
    return np.unique([0, *np.rint(spaced).clip(max=last)]).astype(np.int64)


def find_crossings(curves: Curves, names: list[str], last: int) -> dict[str, list[float]]:
    """For each pair of curves. Between two whole steps a curve is a straight line."""

    def difference(first: int, second: int, step: float) -> float:
        ends = curves(int(step) + np.arange(2))
        return float(np.interp(step % 1, (0, 1), ends[:, first] - ends[:, second]))

    grid = make_step_grid(last)
    losses = curves(grid)
    return {
        f"{names[g]}-{names[h]}": find_sign_changes(
            partial(difference, g, h),
            grid,
            losses[:, g] - losses[:, h],
            RESOLUTION * losses.max(),
        )
        for g, h in combinations(range(len(names)), 2)
    }


def find_best_stop(curves: Curves, shares: np.ndarray, last: int, min_progress: float) -> Stop:
    """The smallest gap among the steps where the loss has made ``min_progress`` of its fall.

    Without that condition the answer for two classes is step 0, where every loss is 1. Of steps
    with the same gap, the one with the lowest loss wins.
    """
    grid = make_step_grid(last)
    losses = curves(grid)
    overall, unit = losses @ shares, RESOLUTION * losses.max() or 1.0
    ceiling = overall[0] - min_progress * (overall[0] - overall.min()) + unit

    def gaps(losses: np.ndarray) -> np.ndarray:
        return np.where(losses @ shares <= ceiling, np.rint(np.ptp(losses, axis=1) / unit), np.inf)

    def refine(index: int) -> Stop:
        steps, values = grid, losses
        while True:
            low, high = steps[max(index - 1, 0)], steps[min(index + 1, len(steps) - 1)]
            if high - low <= 2:
                at = values[index]
                return Stop(int(steps[index]), float(np.ptp(at)), float(at @ shares))
            steps = np.unique([steps[index], *np.linspace(low, high, 17).astype(np.int64)])
            values = curves(steps)
            index = len(steps) - 1 - int(np.argmin(gaps(values)[::-1]))

    sampled = np.concatenate([[np.inf], gaps(losses), [np.inf]])
    dips = np.flatnonzero((sampled[1:-1] <= sampled[:-2]) & (sampled[1:-1] < sampled[2:]))
    stops = [refine(int(index)) for index in dips]
    least = min(stop.gap for stop in stops)
    tied = [stop for stop in stops if stop.gap <= least + SAME_GAP * stop.loss]
    return min(tied, key=lambda stop: (round(stop.loss / unit), -stop.step))
