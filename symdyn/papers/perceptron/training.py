"""Online training over many seeds, and the steps at which the favoured group changes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from symdyn.core.arguments import (
    MAX_TRAINING_RUNS,
    check_seed,
    check_steps,
    check_whole_number,
    count_threads,
)
from symdyn.core.caveats import warn
from symdyn.core.dataset import record_provenance
from symdyn.core.errors import ArgumentError
from symdyn.core.progress import Progress, shows_work
from symdyn.core.workers import WorkerPool
from symdyn.papers.perceptron.network import Learner, Perceptron
from symdyn.papers.perceptron.tasks import GROUPS, Task

BLOCK = 256  # samples drawn at once

TaskMaker = Callable[[np.random.Generator], Task]


class RunGenerators(NamedTuple):
    """The random numbers of one run: for its task, its initial weights and its samples."""

    task: np.random.Generator
    start: np.random.Generator
    data: np.random.Generator


def spawn_generators(seed: int, run: int) -> RunGenerators:
    """The generators that `train` gives to this run."""
    return RunGenerators(*np.random.default_rng([seed, run]).spawn(3))


def choose_log_steps(last: int, count: int = 50, first: int = 10) -> np.ndarray:
    """Step 0, then about ``count`` steps evenly spaced on a logarithmic axis."""
    return np.unique(np.rint([0, *np.geomspace(first, last, count)])).astype(int)


@shows_work("training")
def train(
    task: Task | TaskMaker,
    learner: Learner,
    steps: Sequence[int] | np.ndarray,
    *,
    runs: int = 10,
    seed: int = 0,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Train real networks online, one sample to a step.

    Parameters
    ----------
    task : Task or callable
        The data. A function of a random generator gives each run its own.
    learner : Learner
        The network and its training rule.
    steps : sequence of int
        When to measure, in rising order.
    runs : int
        The number of independent runs.
    seed : int
        Fixes every random number.
    jobs : int, optional
        The number of threads, by default one for each core. It never changes a result.
    progress : callable, optional
        Is told the fraction of the work that is done.

    Returns
    -------
    xarray.Dataset
        The test ``loss`` and ``accuracy`` by run, step and group. A run that diverges is NaN from
        there on, with a warning.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(400, 5))
    >>> task = symdyn.experiments.labelled(x, x[:, 0] > 0, x[:, 1] > 0, np.arange(400) < 100)
    >>> head = symdyn.experiments.Learner(hidden=())
    >>> symdyn.experiments.train(task, head, [0, 500], runs=3).accuracy.dims
    ('run', 'steps', 'group')
    """
    marks = check_steps(steps)
    if (np.diff(marks) <= 0).any():
        raise ArgumentError("the steps must rise")
    runs, seed = check_whole_number(runs, "runs", 1, MAX_TRAINING_RUNS), check_seed(seed)
    scores = np.full((2, runs, len(marks), len(GROUPS)), np.nan)
    pool = WorkerPool(count_threads(jobs), runs * int(marks[-1]), progress)

    def run(index: int) -> None:
        for_task, for_start, for_data = spawn_generators(seed, index)
        own = task if isinstance(task, Task) else task(for_task)
        network = Perceptron(learner, own.tests[0].x.shape[1], for_start)
        for place, mark in enumerate(marks):
            while network.steps < mark:
                if pool.stopped:
                    return
                # Whole blocks, so that a run does not depend on where it is measured.
                if (used := network.steps % BLOCK) == 0:
                    block = own.draw(for_data, BLOCK)
                rows = slice(used, used + mark - network.steps)
                network.learn(block.x[rows], block.y[rows])
                pool.record_work(len(block.y[rows]))
            measured = _measure_scores(network, own)
            if not np.isfinite(measured).all():
                return
            scores[:, index, place] = measured

    with threadpool_limits(1):
        pool.run(partial(run, index) for index in range(runs))
    if diverged := int(np.isnan(scores[0, :, -1, 0]).sum()):
        message = f"{diverged} of {runs} runs diverged at the rate {learner.lr:g}"
        warn(message)
    axes = ("run", "steps", "group")
    data = xr.Dataset(
        {"loss": (axes, scores[0]), "accuracy": (axes, scores[1])},
        coords={"run": np.arange(runs), "steps": marks, "group": list(GROUPS)},
    )
    return record_provenance(data, "training", learner=vars(learner), seed=seed)


def _measure_scores(network: Perceptron, task: Task) -> np.ndarray:
    with np.errstate(all="ignore"):
        by_group = [
            np.average(network.score(test.x, test.y), axis=1, weights=test.weights)
            for test in task.tests
        ]
    return np.transpose(by_group)


def subtract_groups(scores: xr.DataArray) -> xr.DataArray:
    """Group + minus group −."""
    return scores.sel(group=GROUPS[0], drop=True) - scores.sel(group=GROUPS[1], drop=True)


def crossings(
    scores: xr.DataArray, along: str = "steps", significance: float = 0.005
) -> list[float]:
    """Find where the two groups' means over runs change order.

    An order counts only where a t-test tells the gap from zero, so that noise makes no crossings.
    Between two opposite orders, the middle one of the gap's zeros is taken.

    Parameters
    ----------
    scores : xarray.DataArray
        The ``loss`` or the ``accuracy`` that `train` gives.
    along : str
        The axis along which to look.
    significance : float
        That of the t-test at each point.

    Returns
    -------
    list of float

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(400, 5))
    >>> task = symdyn.experiments.labelled(x, x[:, 0] > 0, x[:, 1] > 0, np.arange(400) < 100)
    >>> result = symdyn.experiments.train(task, symdyn.experiments.Learner(), [0, 500], runs=3)
    >>> symdyn.experiments.crossings(result.loss)
    []
    """
    gaps = subtract_groups(scores).transpose("run", along).values
    if len(gaps) < 2:
        raise ArgumentError("telling a crossing from noise takes at least two runs")
    axis, mean = scores[along].values, gaps.mean(axis=0)
    margin = stdtrit(len(gaps) - 1, 1 - significance / 2)
    clear = np.flatnonzero(np.abs(mean) > margin * gaps.std(axis=0, ddof=1) / np.sqrt(len(gaps)))
    found = []
    for before, after in pairwise(clear):
        if mean[before] * mean[after] < 0:
            changes = before + np.flatnonzero(np.diff(mean[before : after + 1] > 0))
            at = changes[len(changes) // 2]
            fraction = mean[at] / (mean[at] - mean[at + 1])
            found.append(float(axis[at] + fraction * (axis[at + 1] - axis[at])))
    return found
