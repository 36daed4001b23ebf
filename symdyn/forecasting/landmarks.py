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
RATE_RESOLUTION = 1e-3
"""Error rates that differ by less than this are alike."""
FIRST_RATE_STEP = 10
"""Before this step the weights are a sum of too few rows to be normal, so rates are rough."""

Curves = Callable[[np.ndarray], np.ndarray]
"""From whole steps to losses or error rates, as (steps, groups)."""


@dataclass(frozen=True)
class Stop:
    """``gap`` is the worst group's value less the best group's, and ``loss`` that of all rows.

    ``at_threshold`` says that this is only the first step that counts: the gap grows from there.
    """

    step: int
    gap: float
    loss: float
    at_threshold: bool = False


def make_step_grid(last: int, per_decade: int = POINTS_PER_DECADE) -> np.ndarray:
    """Whole steps from 0 to ``last``, evenly spaced in the logarithm."""
    end = max(last, 1)
    spaced = np.geomspace(1, end, 1 + int(np.ceil(per_decade * np.log10(end))))
    return np.unique([0, *np.rint(spaced).clip(max=last)]).astype(np.int64)


def find_crossings(
    curves: Curves, names: list[str], last: int, is_rate: bool = False
) -> dict[str, list[float]]:
    """For each pair of curves. Between two whole steps a curve is a straight line."""

    def difference(first: int, second: int, step: float) -> float:
        ends = curves(int(step) + np.arange(2))
        return float(np.interp(step % 1, (0, 1), ends[:, first] - ends[:, second]))

    grid = make_step_grid(last)
    losses = curves(grid)
    tolerance = RESOLUTION * losses.max()
    if is_rate:
        tolerance = np.where(grid < FIRST_RATE_STEP, np.inf, RATE_RESOLUTION)
    return {
        f"{names[g]}-{names[h]}": find_sign_changes(
            partial(difference, g, h),
            grid,
            losses[:, g] - losses[:, h],
            tolerance,
        )
        for g, h in combinations(range(len(names)), 2)
    }


def find_best_stop(
    curves: Curves, overall: Curves, last: int, min_progress: float, is_rate: bool = False
) -> Stop | None:
    """The smallest gap among the steps where the ``overall`` loss has made part of its fall.

    Without that condition the answer for two classes is step 0, where all groups are alike. Of
    steps with the same gap, the one with the lowest loss wins. None if there is only one curve.
    """
    first = min(FIRST_RATE_STEP, last) if is_rate else 0
    grid = np.union1d(make_step_grid(last), first)
    values, losses = curves(grid), overall(grid)
    defined = ~np.isnan(values[0])
    if defined.sum() < 2:
        return None
    unit = RESOLUTION * max(np.nanmax(values), losses.max()) or 1.0
    ceiling = losses[0] - min_progress * (losses[0] - losses[grid >= first].min()) + unit
    ceiling = max(ceiling, losses[grid >= first].min() + unit)

    def is_allowed(steps: np.ndarray) -> np.ndarray:
        return (overall(steps) <= ceiling) & (steps >= first)

    def find_gaps(steps: np.ndarray) -> np.ndarray:
        return np.ptp(curves(steps)[:, defined], axis=1)

    def rank(steps: np.ndarray) -> np.ndarray:
        return np.where(is_allowed(steps), np.rint(find_gaps(steps) / unit), np.inf)

    def refine(index: int) -> Stop:
        steps = grid
        while True:
            low, high = steps[max(index - 1, 0)], steps[min(index + 1, len(steps) - 1)]
            if high - low <= 2:
                at = steps[[index]]
                is_first = bool(at[0] == 0 or not is_allowed(at - 1)[0])
                return Stop(int(at[0]), float(find_gaps(at)[0]), float(overall(at)[0]), is_first)
            steps = np.unique([steps[index], *np.linspace(low, high, 17).astype(np.int64)])
            index = len(steps) - 1 - int(np.argmin(rank(steps)[::-1]))

    sampled = np.concatenate([[np.inf], rank(grid), [np.inf]])
    dips = np.flatnonzero((sampled[1:-1] <= sampled[:-2]) & (sampled[1:-1] < sampled[2:]))
    stops = [refine(int(index)) for index in dips]
    least = min(stop.gap for stop in stops)
    tied = [
        stop
        for stop in stops
        if stop.gap <= least + (RATE_RESOLUTION if is_rate else SAME_GAP * stop.loss)
    ]
    return min(tied, key=lambda stop: (round(stop.loss / unit), -stop.step))
