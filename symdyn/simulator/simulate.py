"""Online SGD on a declared problem, at a finite dimension. Nothing here knows the theory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from symdyn.core.arguments import (
    check_choice,
    check_positive_number,
    check_seed,
    check_times,
    check_whole_number,
    count_threads,
)
from symdyn.core.caveats import warn
from symdyn.core.dataset import TimeSeries, describe_provenance, make_time_series
from symdyn.core.errors import ArgumentError, DivergenceError, UnsupportedError, quote
from symdyn.core.progress import Progress
from symdyn.core.workers import WorkerPool
from symdyn.model.declaration import Declaration, LearningProblem
from symdyn.model.instance import Instance
from symdyn.model.limits import MAX_MODES
from symdyn.model.regime import list_regime_caveats
from symdyn.model.schedule import find_breaks
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.notation.names import choose_display_names
from symdyn.simulator.coordinates import Coordinates
from symdyn.simulator.engines import Engine, FullEngine, LoneEngine, ReducedEngine
from symdyn.simulator.flow import choose_flow_step
from symdyn.simulator.general_engines import GeneralEngine, GeneralFullEngine, GeneralReducedEngine
from symdyn.simulator.measure import HALVES, MAX_TEST_SIZE, Measurement, estimate_measuring_variance
from symdyn.simulator.setup import Setup
from symdyn.simulator.training import Training

if TYPE_CHECKING:
    import xarray as xr

ENGINES = ("auto", "full", "reduced")
MAX_DIM = 10**12
MAX_RUNS = 10**7
MAX_STEPS = 10**13
"""Of all runs together."""

MAX_BYTES = 2**31
"""Both for the values of all runs at all times, and for the vectors of the runs in progress."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Every run's values: each state and observable by name, as an array by run and then time.

    ``noise`` estimates the variance that measuring adds to one run's value of each observable.
    ``details`` says how the runs were made.
    """

    times: np.ndarray
    steps: np.ndarray
    values: dict[str, np.ndarray]
    noise: dict[str, np.ndarray]
    details: dict[str, Any]

    def summarise(self) -> TimeSeries:
        """Means over the runs, and deviations from run to run without the noise of measuring."""
        columns: dict[str, np.ndarray] = {}
        for name, values in self.values.items():
            with np.errstate(all="ignore"):
                first = np.nan_to_num(values[0], posinf=0, neginf=0)  # equal runs stay exact
                mean = first + (values - first).mean(axis=0)
                variance = ((values - mean) ** 2).sum(axis=0) / max(len(values) - 1, 1)
                spread = np.sqrt(np.maximum(variance - self.noise.get(name, 0), 0))
            if not self.details["random_start"]:
                spread[self.steps == 0] = 0
            columns |= {name: mean, f"{name}_std": spread}
        return TimeSeries(self.times, columns, self._describe())

    def each(self) -> "xr.Dataset":
        """Every run's own values, along the axis ``run``."""
        if "run" in self.values:
            raise ArgumentError("each_run needs the name 'run' for its axis; rename yours")
        by_time = {name: values.swapaxes(0, 1) for name, values in self.values.items()}
        data = make_time_series(self.times, by_time, "run", attrs=self._describe())
        return data.assign_coords(run=np.arange(self.details["runs"]))

    def summary(self) -> "xr.Dataset":
        return self.summarise().label()

    def _describe(self) -> dict[str, Any]:
        return describe_provenance("simulation", **self.details, steps=self.steps)


def simulate_runs(
    instance: Instance, times: ArrayLike, each_run: bool = False, **options: Any
) -> "xr.Dataset":
    """The mean and the spread ``<name>_std`` of the runs of `sample_runs`, or each run."""
    present = Runs.each if each_run else lambda runs: summarise_runs(runs).label()
    return present(sample_runs(instance, times, present=present, **options))


def summarise_runs(runs: Runs) -> TimeSeries:
    """`Runs.summarise`, with a warning if a spread is lost in the noise of measuring."""
    series = runs.summarise()
    telling = (runs.steps > 0) & (runs.details["runs"] >= 8)
    for name, noise in runs.noise.items():
        floor = np.maximum(series.values[f"{name}_std"], 1e-12 * abs(series.values[name]))
        if (drowned := telling & (np.sqrt(noise) > floor)).any():
            warn(
                f"at t = {runs.times[drowned][0]:g} the runs differ in {name} by less than the "
                f"noise of measuring it, so {name}_std is rough; a larger test_size sharpens it"
            )
            break
    return series


def sample_runs(
    instance: Instance,
    times: ArrayLike,
    *,
    dim: int,
    runs: int,
    seed: int,
    engine: str = "auto",
    jobs: int | None = None,
    random_start: bool = False,
    flow_step: float | None = None,
    test_size: int | None = None,
    observables: bool = True,
    progress: Progress | None = None,
    present: Callable[[Runs], Any] = Runs.summary,
) -> Runs:
    """Train ``runs`` students in ``dim`` dimensions, and look at each at ``times``.

    Times are rounded to whole steps. ``flow_step`` scales the learning rates of a gradient flow.
    Observables are measured on ``test_size`` inputs from each cluster, unless turned off.
    ``present`` makes the partial result of a `DivergenceError`.
    """
    problem = require_learning_problem(instance.declaration)
    reduced, instance = instance, instance.restore_units()
    dim, runs = (
        check_whole_number(dim, "dim", 1, MAX_DIM),
        check_whole_number(runs, "runs", 1, MAX_RUNS),
    )
    seed, jobs = check_seed(seed), count_threads(jobs)
    times = check_times(times)
    moments, order = np.unique(times, return_inverse=True)
    flow_step = choose_flow_factor(instance, dim, flow_step, moments[-1])
    setup = Setup(instance, problem, dim, seed, dim / flow_step, bool(random_start))
    _check_size(setup, times, runs)
    find_breaks(instance, moments[-1])
    steps = np.rint(moments * setup.pace).astype(np.int64)
    chosen = choose_engine(setup, engine, runs)
    caveats = list(list_regime_caveats(instance, dim, moments[-1]))
    if isinstance(chosen, GeneralEngine):
        caveats += chosen.coordinates.list_caveats()
    for caveat in caveats:
        warn(caveat)
    if test_size is not None:
        test_size = check_whole_number(test_size, "test_size", 4, MAX_TEST_SIZE)
    training = Training(chosen, steps, runs)
    measured = observables and problem.observables
    measurement = Measurement(training, moments, test_size) if measured else None
    jobs = min(jobs, MAX_BYTES // chosen.batch_bytes)
    pool = WorkerPool(jobs, training.cost + (measurement.cost if measurement else 0), progress)
    details: dict[str, Any] = {"model": problem.name, "parameters": reduced.parameters}
    details |= {"symbols": choose_display_names(reduced.declaration), "engine": chosen.name}
    details |= {"dim": dim, "runs": runs, "seed": seed, "random_start": setup.random_start}
    details |= {"flow_step": flow_step} if problem.step.gradient_flow else {}
    try:
        training.fill(pool)
    except DivergenceError as error:
        if count := len(training.steps):
            measurement = measurement and Measurement(training, moments[:count], test_size)
            partial = _collect_runs(training, measurement, pool, times[order < count], details)
            error.partial = present(average_classes(partial, reduced.declaration))
        raise
    collected = _collect_runs(training, measurement, pool, times, details)
    if progress:
        progress(1.0)
    return average_classes(collected, reduced.declaration)


def list_classes(runs: Runs, declaration: Declaration) -> Iterator[tuple[str, np.ndarray]]:
    """For a symmetric problem, the entries of each class, by run and time."""
    reported = declaration.reported if isinstance(declaration, SymmetricProblem) else ()
    for name, array, is_square, is_other in reported:
        values = runs.values[array.name]
        if is_square:
            values = values[..., np.eye(values.shape[-1], dtype=bool) != is_other]
        yield name, values.reshape(*values.shape[:2], -1)


def average_classes(runs: Runs, declaration: Declaration) -> Runs:
    """A symmetric problem reports the mean of each class, which is exact for equal entries."""
    classes = list_classes(runs, declaration)
    if not (means := {name: x[..., 0] + (x - x[..., :1]).mean(axis=-1) for name, x in classes}):
        return runs
    return replace(runs, values=means | {name: runs.values[name] for name in runs.noise})


def _collect_runs(
    training: Training,
    measurement: Measurement | None,
    pool: WorkerPool,
    times: np.ndarray,
    details: dict[str, Any],
) -> Runs:
    """Measure the trained students, and put all in the order of ``times``."""
    order = np.unique(times, return_inverse=True)[1]
    values, noise = {name: each[:, order] for name, each in training.report().items()}, {}
    if measurement:
        measurement.fill(pool)
        with np.errstate(all="ignore"):
            for name, halves in measurement.halves.items():
                values[name] = halves.mean(axis=2)[:, order]
                noise[name] = estimate_measuring_variance(halves)[order]
        details = details | {"test_size": measurement.sizes[order]}
    return Runs(times, training.steps[order], values, noise, details)


def sample_one_step_rates(
    instance: Instance,
    *,
    dim: int,
    count: int,
    seed: int,
    engine: str = "auto",
    flow_step: float | None = None,
) -> dict[str, np.ndarray]:
    """``count`` independent changes of the state in one step from the start, per unit of time."""
    require_learning_problem(instance.declaration)
    tick = (
        choose_flow_factor(instance, check_whole_number(dim, "dim", 1, MAX_DIM), flow_step, 0.0)
        / dim
    )
    options: dict[str, Any] = {"engine": engine, "flow_step": flow_step, "observables": False}
    after = sample_runs(
        instance, [0, tick], dim=dim, runs=count, seed=seed, jobs=1, **options
    ).values
    return {name: (values[:, 1] - values[:, 0]) / tick for name, values in after.items()}


def require_learning_problem(declaration: Declaration) -> LearningProblem:
    if not declaration.learning:
        raise UnsupportedError(
            f"{quote(declaration.name)} is a plain system of equations, with no data "
            "and no student, so there is no SGD to simulate; solve it instead"
        )
    return declaration.learning


def choose_flow_factor(instance: Instance, dim: int, given: float | None, horizon: float) -> float:
    """The factor on all learning rates."""
    problem = require_learning_problem(instance.declaration)
    if given is not None:
        if not problem.step.gradient_flow:
            raise ArgumentError("flow_step applies only to a model with gradient_flow = true")
        return check_positive_number(given, "flow_step")
    if not problem.step.gradient_flow:
        return 1.0
    return choose_flow_step(instance.restore_units(), problem, dim, horizon)


def _check_size(setup: Setup, times: np.ndarray, runs: int) -> None:
    step = setup.problem.step
    if (
        step.optimizer in ("rmsprop", "adam")
        and setup.instance.value(step.moment_rate) >= setup.pace
    ):
        raise ArgumentError(
            "dim must be above training.moment_rate, since 1 - beta2 is their ratio"
        )
    if not float(times.max()) * setup.pace * runs * setup.instance.value(step.batch) <= MAX_STEPS:
        raise ArgumentError(
            f"{runs:,} runs to t = {times.max():g}, at {setup.pace:.3g} steps a unit of time, pass "
            f"the limit of {MAX_STEPS:.0e} steps in all, each input of a batch counted; end "
            "sooner, or lower dim or runs"
        )
    numbers = len(setup.weightings) * setup.trained_count * setup.unit_count + len(
        setup.scalar_start
    )
    size = 8 * runs * len(times) * (numbers + HALVES * len(setup.problem.outputs))
    if size > MAX_BYTES:
        raise ArgumentError(
            f"{runs:,} runs at {len(times):,} times hold {size / 2**30:.3g} GiB of values, past "
            f"the limit of {MAX_BYTES / 2**30:g} GiB; ask for fewer runs or times"
        )


def choose_engine(setup: Setup, name: str, runs: int) -> Engine:
    """The engine asked for, or the faster of those that can do the job."""
    check_choice(name, "engine", ENGINES)
    wanted = (_list_plain_engines if setup.problem.is_plain else _list_general_engines)(setup, name)
    fitting = [engine for engine in wanted if engine.batch_bytes <= MAX_BYTES]
    if not fitting:
        raise ArgumentError(
            f"the vectors of the {wanted[0].name} engine take {wanted[0].batch_bytes / 2**30:.3g} "
            f"GiB, past the limit of {MAX_BYTES / 2**30:g} GiB; use fewer units or dimensions"
            + (", or the reduced engine" if name == "full" else "")
        )
    best = min(fitting, key=lambda engine: engine.step_cost * math.ceil(runs / engine.batch))
    return LoneEngine(setup) if isinstance(best, ReducedEngine) and runs == 1 else best


def _list_general_engines(setup: Setup, name: str) -> list[Engine]:
    if setup.problem.inputs.spectrum and setup.dim > MAX_MODES:
        raise ArgumentError(f"with a spectrum, dim is at most {MAX_MODES:,}")
    coordinates, obstacle = Coordinates.of(setup), None
    if coordinates.bases is None:
        obstacle = "a spectrum of this many eigenvalues leaves no blocks to rotate"
    if setup.problem.step.optimizer != "sgd":
        obstacle = "a coordinate-wise optimizer changes under rotations"
    if obstacle and name == "reduced":
        raise ArgumentError(f"{obstacle}, so it needs the full engine")
    kinds = [GeneralFullEngine] if obstacle else [GeneralReducedEngine, GeneralFullEngine]
    return [kind(coordinates) for kind in kinds if name in ("auto", kind.name)]


def _list_plain_engines(setup: Setup, name: str) -> list[Engine]:
    full, reduced = FullEngine(setup), ReducedEngine(setup)
    if setup.dim < full.least_dim:
        raise ArgumentError(
            f"dim is {setup.dim}, but vectors with the declared overlaps need at least "
            f"{full.least_dim} dimensions"
        )
    if name == "reduced" and setup.dim < reduced.least_dim:
        raise ArgumentError(
            f"the reduced engine needs a dimension for each vector, so dim >= {reduced.least_dim}; "
            "the full engine works with fewer"
        )
    return [x for x in (reduced, full) if name in ("auto", x.name) and x.least_dim <= setup.dim]
