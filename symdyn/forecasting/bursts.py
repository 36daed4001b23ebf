"""Test a logistic forecast with short bursts of real SGD, started from its own normal weights.

A burst ends where the forecast does, as long as the weights stay normal. The one from step 0 is a
set of real runs. A later one shows only the part of an error that builds up within its length.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symdyn.forecasting import moments
from symdyn.forecasting.landmarks import make_step_grid
from symdyn.forecasting.margins import compile_formulas, measure_rows
from symdyn.forecasting.metrics import score_weights
from symdyn.forecasting.problem import TRAINING_LOSSES, HeadProblem, MeasuredTable
from symdyn.forecasting.rows import LabelledRows, make_sampler

LOSS_TOLERANCE, RATE_TOLERANCE = 0.03, 0.015
"""What a forecast without a warning keeps to. The first is relative."""
SUSPECT = 0.6
"""The part of its tolerance that a gap may use. The rest is for what the bursts do not see."""
SURE = 3.5
"""Standard errors that noise does not reach."""
BURST_STEPS, LATER_BURSTS = 100, 3
LEAST_ROWS, MOST_ROWS, ALL_ROWS = 32, 160, 2048
"""Measured in each group, and in all together."""
LEAST_RUNS, MOST_RUNS, ROUND_CELLS = 128, 1024, 2**17
"""Of a round of runs, which are stepped together."""
BURST_WORK = 3e8
"""Multiplications, or their like: about half a second."""


@dataclass(frozen=True)
class Miss:
    """``gap`` is the distance from the real runs, which for the loss is relative."""

    metric: str
    group: str
    step: int
    gap: float


def find_miss(problem: HeadProblem, metric: str, first: int) -> Miss | None:
    """From step ``first`` on: the latest clear gap in the loss, the error rate or ``metric``."""
    if LEAST_RUNS * BURST_STEPS * _count_step_work(problem) > BURST_WORK:
        return None  # the batch is so large that its mean is normal
    rng = np.random.default_rng(0)
    rows = _sample_rows(problem.parts[-1], rng)
    metrics = list(dict.fromkeys(["loss", "error", metric]))
    for start, steps in _list_bursts(problem.last):
        if len(steps := steps[steps >= first]):
            gaps, errors = _measure_gaps(problem, rows, metrics, start, steps, rng)
            clear = np.where((gaps - errors > SUSPECT) & (gaps > SURE * errors), gaps, 0)
            if clear.any():
                at, kind, group = np.unravel_index(clear.argmax(), clear.shape)
                gap = float(clear.max()) * (RATE_TOLERANCE if kind else LOSS_TOLERANCE)
                name = problem.parts[-1].moments.names[group]
                return Miss(metrics[kind], name, int(steps[at]), gap)
    return None


def _count_step_work(problem: HeadProblem) -> int:
    return problem.sgd.batch * (problem.parts[0].moments.x.shape[1] + 20)


def _list_bursts(last: int) -> Iterator[tuple[int, np.ndarray]]:
    """Where each starts, and where it is measured, from the last one back."""
    if last > BURST_STEPS:
        count = min(LATER_BURSTS, int(np.ceil(np.log(last / BURST_STEPS) / np.log(5))))
        for end in np.geomspace(last, BURST_STEPS, count, endpoint=False).round():
            yield int(end) - BURST_STEPS, np.array([int(end)])
    yield 0, make_step_grid(min(last, BURST_STEPS), 5)


def _sample_rows(part: MeasuredTable, rng: np.random.Generator) -> LabelledRows:
    counts, kept = part.moments.counts, []
    chances = np.clip(ALL_ROWS // len(counts), LEAST_ROWS, MOST_ROWS) / counts
    for rows in part.read_rows():
        own = rng.random(len(rows.y)) < chances[rows.groups]
        kept.append((rows.x[own], rows.y[own], rows.groups[own]))
    return LabelledRows(*map(np.concatenate, zip(*kept, strict=True)))


def _measure_gaps(
    problem: HeadProblem,
    rows: LabelledRows,
    metrics: list[str],
    start: int,
    steps: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The gaps' sizes and standard errors in tolerances, as (steps, metrics, groups).

    Runs are added until every gap is within its tolerance, one is clear, or the work is spent.
    """

    def stack(values: dict[str, np.ndarray]) -> np.ndarray:
        return np.stack([values[name][:, 1:] for name in metrics], axis=1)

    loss, groups = problem.sgd.loss, len(problem.parts[-1].moments.names)
    expected = stack(measure_rows([rows], groups, problem.weights, steps, TRAINING_LOSSES[loss]))
    tolerances = np.full_like(expected, RATE_TOLERANCE)
    tolerances[:, 0] = LOSS_TOLERANCE * expected[:, 0].clip(min=1e-50)
    step_work, score_work = _count_step_work(problem), len(rows.y) * (10 + rows.x.shape[1] / 30)
    runs = int(np.clip(ROUND_CELLS // step_work, LEAST_RUNS, MOST_RUNS))
    counts, sums, squares = np.zeros((3, *expected.shape))
    unsettled, work = np.arange(len(steps)), 0.0
    while True:
        burst = _run_burst(problem, start, steps[unsettled], runs, rng)
        for at, weights in zip(unsettled, burst, strict=True):
            own = (stack(score_weights(weights, rows, loss, True)) - expected[at]) / tolerances[at]
            counts[at] += runs
            sums[at] += own.sum(axis=0)
            squares[at] += (own**2).sum(axis=0)
        work += runs * ((steps[unsettled[-1]] - start) * step_work + len(unsettled) * score_work)
        gaps = np.abs(sums / counts)
        errors = np.sqrt((squares / counts - gaps**2).clip(min=0) / counts)
        unsettled = np.flatnonzero((gaps + 2.5 * errors > 1).any(axis=(1, 2)))
        if not len(unsettled) or (gaps - SURE * errors > SUSPECT).any() or work > BURST_WORK:
            return gaps, errors


def _run_burst(
    problem: HeadProblem, start: int, steps: np.ndarray, runs: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Each run's weights at each of the ``steps``. `training` would first have to be compiled."""
    sgd, weights = problem.sgd, problem.weights.draw(start, runs, rng)
    draw = make_sampler(problem.parts[0].rows, problem.system.shares)
    compute_slopes = compile_formulas((TRAINING_LOSSES[sgd.loss].diff(moments.yhat),))
    for count in np.diff(steps, prepend=start):
        x, y, visits = draw(rng, count * runs * sgd.batch)
        for own in visits.reshape(count, runs, sgd.batch):
            drawn = x.take(own, axis=0)
            (slopes,) = compute_slopes(y[own], np.einsum("rbi,ri->rb", drawn, weights))
            weights *= 1 - sgd.rate * sgd.decay
            weights -= np.einsum("rb,rbi->ri", sgd.rate / sgd.batch * slopes, drawn)
        yield weights
