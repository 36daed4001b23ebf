"""Where the forecast does not hold: past the stability limit, and where its closure is poor."""

from dataclasses import dataclass

import numpy as np

from symdyn.core.errors import quote
from symdyn.forecasting.bursts import find_miss
from symdyn.forecasting.landmarks import FIRST_RATE_STEP
from symdyn.forecasting.metrics import RATES
from symdyn.forecasting.problem import HeadProblem, MeasuredTable
from symdyn.forecasting.statistics import GroupMoments
from symdyn.forecasting.volterra import Volterra, find_largest_stable_rate

NEAR_LIMIT = 0.2
FEW_FEATURES = 10
HEAVY_TAILS = 2.0
"""Of E |x|⁴ / (E |x|²)² in a group. It is 1 + 2/d for d independent Gaussian features."""
LARGE_FEATURES = 3.0
"""A root mean square above which the features' units are a likely cause of divergence."""
MAX_LOGISTIC_STEP = 2.0
"""Of rate × E |x|² / batch. Above it the weights are far from normal."""
MAX_LONG_ROW_STEP = 8.0
"""Likewise of rate × E |x|⁴ / E |x|² / batch, which the longest rows dominate. Their rare jumps add
up over more steps than a burst has."""
LARGE_PART = 0.2
"""A column is named as a cause if it makes this much of a squared length."""


@dataclass(frozen=True)
class Limit:
    """The largest stable ``rate``. ``bulk`` is what it would be without the few longest rows."""

    rate: float
    bulk: float


def find_limit(problem: HeadProblem) -> Limit:
    system, decay = problem.system, problem.sgd.decay
    bulk = system.critical_rate(decay)
    if problem.sgd.loss != "squared":  # its gradient is bounded, so a long row does no lasting harm
        return Limit(bulk, bulk)
    return Limit(min(bulk, _find_tail_limit(system, problem.parts[0].moments, decay)), bulk)


def _find_chances(system: Volterra, moments: GroupMoments) -> np.ndarray:
    """How often each of the longest rows is drawn."""
    return (system.shares / moments.counts)[moments.longest_groups]


def _find_tail_limit(system: Volterra, moments: GroupMoments, decay: float) -> float:
    """A rate above which the real expected loss is certain to diverge.

    A step maps E w wᵀ by a symmetric operator, so any Rayleigh quotient of 1 or more proves
    divergence. The trial matrices are the identity and x xᵀ for each of the longest rows. They see
    the fourth moments that the closure does not.
    """
    shares, a = system.shares, system.eigenvalues
    chances = _find_chances(system, moments)
    lengths = np.linalg.norm(moments.longest, axis=1)
    drawn = (chances > 0) & (lengths > 0)
    rows, chances = moments.longest[drawn], chances[drawn]
    directions = rows / lengths[drawn, None]
    along = sum(
        share * np.einsum("ki,ki->k", directions @ matrix, directions)
        for share, matrix in zip(shares, moments.xx, strict=True)
    )
    second = np.append(along, a.mean())
    fourth = np.append((directions @ rows.T) ** 4 @ chances, shares @ moments.length4 / len(a))
    return find_largest_stable_rate(
        system.equations, (second, second), lambda gain: max(gain * fourth), decay
    )


def explain_limit(problem: HeadProblem, limit: Limit) -> tuple[list[str], str]:
    """The columns that make the stable rate small, if a few do, and a sentence on the cause."""
    powers = _list_powers(problem.parts[0].moments, problem.system.shares)
    large = powers > LARGE_PART * powers.sum()
    columns: list[str] = []
    causes = []
    if limit.rate < limit.bulk / 2:
        columns, through = _blame_long_rows(problem)
        causes.append(f"heavy tails: a few long rows lower it from {limit.bulk:.4g}{through}")
    elif 0 < powers[~large].sum() < LARGE_PART * powers.sum():
        columns = _name_large_parts(problem, powers)
        causes.append(
            f"{powers[large].sum() / powers.sum():.0%} of E|x|² comes from {_join(columns)}"
        )
    if (size := np.sqrt(powers.mean())) > LARGE_FEATURES:
        causes.append(f"the features' root mean square is {size:.3g}, and --standardize makes it 1")
    return columns, "; ".join(causes)


def _list_powers(moments: GroupMoments, shares: np.ndarray) -> np.ndarray:
    """Each feature's mean square."""
    return shares @ np.array([np.diag(matrix) for matrix in moments.xx])


def _blame_long_rows(problem: HeadProblem) -> tuple[list[str], str]:
    """The columns that make the longest rows long, and the words that name them."""
    moments = problem.parts[0].moments
    squares = moments.longest**2
    parts = (_find_chances(problem.system, moments) * squares.sum(axis=1)) @ squares
    columns = _name_large_parts(problem, parts)
    return columns, f", through rare large values of {_join(columns)}" if columns else ""


def _name_large_parts(problem: HeadProblem, parts: np.ndarray) -> list[str]:
    names = [*problem.parts[0].table.layout.names, "the intercept"]
    return [names[i] for i in np.flatnonzero(parts > LARGE_PART * parts.sum())]


def _join(columns: list[str]) -> str:
    return ("column " if len(columns) == 1 else "columns ") + ", ".join(map(quote, columns))


def list_caveats(
    problem: HeadProblem, limit: Limit, metric: str, first: int = FIRST_RATE_STEP
) -> list[str]:
    """Of the loss, the error rate and ``metric``, from the step ``first`` on."""
    is_squared = problem.sgd.loss == "squared"
    found = (
        _list_squared_caveats(problem, limit)
        if is_squared
        else _list_logistic_caveats(problem, limit) or _list_misses(problem, metric, first)
    )
    return [f"{cause}, so the forecast may be poor; check it with --verify" for cause in found]


def _list_logistic_caveats(problem: HeadProblem, limit: Limit) -> list[str]:
    sgd, length2 = problem.sgd, problem.system.eigenvalues.sum()
    step = sgd.rate * length2 / sgd.batch
    if step > MAX_LOGISTIC_STEP * (1 + 1e-3):
        name = "lr × E|x|²" if sgd.batch == 1 else "lr × E|x|² / batch"
        return [f"the learning rate is high: {name} is {step:.3g}, above {MAX_LOGISTIC_STEP:g}"]
    if sgd.batch > 1 and sgd.rate > limit.rate / 2:
        return [f"the learning rate is high, {sgd.rate / limit.rate:.0%} of the stability limit"]
    lengths = problem.system.shares @ problem.parts[0].moments.length4 / length2
    if sgd.rate > (safe := MAX_LONG_ROW_STEP * sgd.batch / lengths):
        through = _blame_long_rows(problem)[1]
        return [f"above the rate {safe:.3g} a few long rows make large jumps{through}"]
    return []


def _list_misses(problem: HeadProblem, metric: str, first: int) -> list[str]:
    if not (miss := find_miss(problem, metric, first)):
        return []
    size = f"{100 * miss.gap:.1f} points" if miss.metric in RATES else f"{miss.gap:.1%}"
    return [
        f"at step {miss.step} the {RATES.get(miss.metric, 'loss')} of group {quote(miss.group)} "
        f"is about {size} off short real runs"
    ]


def _list_squared_caveats(problem: HeadProblem, limit: Limit) -> list[str]:
    system, moments, found = problem.system, problem.parts[0].moments, []
    if (fraction := problem.sgd.rate / limit.rate) > NEAR_LIMIT:
        found.append(f"the learning rate is high, {fraction:.0%} of the stability limit")
    a = system.eigenvalues
    if len(a) < FEW_FEATURES:
        found.append(f"there are few features ({len(a)} independent)")
    length2 = moments.length2
    tails = np.where(
        system.shares > 0, moments.length4 / np.where(length2**2 > 0, length2**2, 1), 0
    )
    effective = a.sum() ** 2 / (a @ a)
    if tails.max() > max(HEAVY_TAILS, 1.5 * (1 + 2 / effective)):
        group = quote(moments.names[tails.argmax()])
        found.append(f"group {group} has heavy tails (E|x|⁴ is {tails.max():.3g} times (E|x|²)²)")
    elif tails.max() > HEAVY_TAILS and len(a) >= FEW_FEATURES:
        found.append(f"a few features dominate (the effective dimension is {effective:.1f})")
    return found


def find_leaks(trained: MeasuredTable) -> list[str]:
    """The features from which the label follows exactly."""
    moments, shares = trained.moments, trained.moments.shares
    x, y = shares @ moments.x, shares @ moments.y
    powers = _list_powers(moments, shares)
    spread, covariances = powers - x**2, shares @ moments.xy - x * y
    label_spread = shares @ moments.yy - y**2
    if label_spread <= 1e-6 * y**2:
        return []
    exact = (covariances**2 > (1 - 1e-9) * spread * label_spread) & (spread > 1e-6 * powers)
    return [name for name, leaks in zip(trained.table.layout.names, exact, strict=False) if leaks]
