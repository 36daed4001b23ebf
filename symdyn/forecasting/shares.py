"""How often each group is drawn: as the user asks, and as would serve the worst group best."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from symdyn.core.arguments import check_number
from symdyn.core.caveats import warn
from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.forecasting import caveats
from symdyn.forecasting.landmarks import FIRST_RATE_STEP
from symdyn.forecasting.problem import LEAST_LENGTH, HeadProblem, build_system
from symdyn.forecasting.row_solver import COARSE, FINE, Resolution, list_stride_ends
from symdyn.forecasting.statistics import GroupMoments
from symdyn.forecasting.tables.cells import tidy_name

MAX_SEARCHED_GROUPS = 12
TRIALS_PER_GROUP = 8
SHARE_TOLERANCE = 0.005
LEAST_GAIN = 1e-4
"""Other shares are advised only if they gain this fraction of the worst group's value."""
UNASKED_WORK = 4e11
"""Multiplications, or their like: some seconds."""


@dataclass(frozen=True)
class BestShares:
    """The worst group ends at ``worst`` under ``shares``, and now at ``worst_now``."""

    shares: dict[str, float]
    worst: float
    worst_now: float


def resolve_shares(moments: GroupMoments, shares: Mapping[Any, float] | str | None) -> np.ndarray:
    """Shares of all groups are scaled to sum to 1. Groups left out divide what remains."""
    names = moments.names
    if shares is None:
        return moments.shares
    if isinstance(shares, str) and shares == "equal":
        return np.full(len(names), 1 / len(names))
    if isinstance(shares, str) or not hasattr(shares, "items"):
        raise ArgumentError("the shares must be 'equal', or a share for each named group")
    result = np.full(len(names), np.nan)
    for key, value in shares.items():
        name = tidy_name(str(key))
        if name not in names:
            raise ArgumentError(f"there is no group {quote(name)}{suggest_name(name, names)}")
        result[names.index(name)] = check_number(value, f"the share of {quote(name)}", 0, 1e15)
    rest, given = np.isnan(result), np.nansum(result)
    if rest.any() and given > 1 + 1e-9:
        raise ArgumentError(f"the shares sum to {given:g}, which leaves none for the other groups")
    result[rest] = max(1 - given, 0) * moments.shares[rest] / moments.shares[rest].sum()
    if not result.any():
        raise ArgumentError("at least one group must have a share above 0")
    return result / result.sum()


def is_search_quick(problem: HeadProblem, metric: str) -> bool:
    """A rough count of the work, with the time of a row's averages in multiplications."""
    trained, measured = problem.parts[0].moments, problem.parts[-1].moments
    groups, width = trained.x.shape
    trial = 5e8 + 300 * groups * width**3
    if problem.sgd.loss == "logistic":
        stride = trained.counts.sum() * (1e4 + 200 * width + 6 * width**2) + 10 * width**3
        trial += len(list_stride_ends(problem.last, COARSE)) * stride
    elif metric != "loss":
        trial += measured.counts.sum() * (5e4 + 5e3 * width + width**2)
    return trial * TRIALS_PER_GROUP * groups <= UNASKED_WORK


def find_best_shares(problem: HeadProblem, metric: str) -> BestShares:
    """The shares under which the worst group's ``metric`` is lowest at the last step."""
    trained, measured, sgd = problem.parts[0], problem.parts[-1], problem.sgd
    last = np.array([problem.last])

    def evaluate(own: HeadProblem) -> np.ndarray:
        if metric == "loss" and sgd.loss == "squared":
            return own.predict_curves(measured, last, with_rates=False)[metric](last)[0, 1:]
        values = own.measure(measured, last)[metric][0, 1:]
        return values[~np.isnan(values)]

    now = evaluate(problem)
    # Near the limit of stability a forecast is poor, so other shares may not come nearer to it.
    nearest = max(2 * caveats.NEAR_LIMIT, sgd.rate / caveats.find_limit(problem).rate) * (1 + 1e-6)

    def pose_problem(shares: np.ndarray, resolution: Resolution) -> HeadProblem:
        system = build_system(problem.parts, shares, sgd.loss, sgd.batch)
        return replace(problem, system=system, resolution=resolution, progress=None)

    def try_shares(shares: np.ndarray) -> np.ndarray:
        if shares @ trained.moments.length2 >= LEAST_LENGTH:
            other = pose_problem(shares, COARSE)
            if sgd.rate <= nearest * caveats.find_limit(other).rate:
                return evaluate(other)
        return np.full(len(now), 2 * now.max())

    shares = minimize_worst(try_shares, problem.system.shares).round(12)
    best = pose_problem(shares, FINE)
    worst = evaluate(best).max()
    if worst > (1 - LEAST_GAIN) * now.max():
        shares, worst = problem.system.shares, now.max()
    elif sgd.loss == "logistic":
        first = max(problem.last, FIRST_RATE_STEP)
        for caveat in caveats.list_caveats(best, caveats.find_limit(best), metric, first):
            warn(f"under the best shares, {caveat}")
    named = dict(zip(trained.moments.names, map(float, shares), strict=True))
    return BestShares(named, float(worst), float(now.max()))


def minimize_worst(evaluate: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> np.ndarray:
    """Lower a ceiling over all the groups' values, from the best of a few spread-out shares."""
    tried: dict[tuple[float, ...], np.ndarray] = {}

    def look_up(shares: np.ndarray) -> np.ndarray:
        key = tuple(shares.clip(min=0) / shares.clip(min=0).sum())
        if key not in tried:
            tried[key] = evaluate(np.array(key))
        return tried[key]

    def find_best() -> tuple[float, ...]:
        return min(tried, key=lambda key: tried[key].max())

    count, scale = len(start), look_up(start).max() or 1.0
    for shares in np.vstack([np.ones(count), 1 + 4 * count * np.eye(count)]):
        look_up(shares)

    def find_slack(point: np.ndarray) -> np.ndarray:
        shares = np.append(point[1:], 1 - point[1:].sum())
        return np.concatenate([point[0] - look_up(shares) / scale, shares])

    best = find_best()
    scipy.optimize.minimize(
        lambda point: point[0],
        [tried[best].max() / scale, *best[:-1]],
        method="COBYLA",
        constraints={"type": "ineq", "fun": find_slack},
        tol=SHARE_TOLERANCE,
        options={"rhobeg": 0.3 / count, "maxiter": 5 * TRIALS_PER_GROUP * count},
    )
    return np.array(find_best())
