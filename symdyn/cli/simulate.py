"""symdyn simulate: real online SGD on a declared problem."""

from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from symdyn.cli import common
from symdyn.core.errors import ArgumentError, RunError
from symdyn.core.progress import show_work

if TYPE_CHECKING:
    import xarray as xr

    from symdyn.core.dataset import TimeSeries

Dim = Annotated[int, typer.Option("--dim", help="The dimension d of the inputs.")]
RunCount = Annotated[int, typer.Option("--runs", help="How many independent runs.")]
EngineName = Annotated[
    str,
    typer.Option(
        "--engine", help="full keeps every weight, reduced a few numbers a vector, and auto picks."
    ),
]
TestSize = Annotated[
    int | None, typer.Option("--test-size", help="Test inputs for each cluster, run and time.")
]


def simulate(
    model: common.ModelName,
    times: common.Times = "0:10:11",
    dim: Dim = 1000,
    runs: RunCount = 32,
    seed: common.Seed = 0,
    settings: common.Settings = None,
    engine: EngineName = "auto",
    jobs: common.Jobs = None,
    random_start: common.RandomStart = False,
    flow_step: common.FlowStep = None,
    test_size: TestSize = None,
    each_run: Annotated[
        bool, typer.Option("--each-run", help="Report every run, not the mean and the spread.")
    ] = False,
    as_json: common.AsJson = False,
    out: common.Out = None,
    plot: common.Plot = None,
) -> None:
    """Run online SGD, and report the mean and the spread over runs."""
    common.check_targets(out, plot)
    if plot and each_run:
        raise ArgumentError("--plot draws the mean and the spread, so leave out --each-run")
    options: dict[str, Any] = {"dim": dim, "runs": runs, "seed": seed, "engine": engine}
    options |= {"jobs": jobs, "random_start": random_start}
    options |= {"flow_step": flow_step, "test_size": test_size}
    if not (out or plot or each_run):
        _print_summary(model, settings, times, options, as_json)
        return
    loaded = common.load_model(model, settings)

    def compute() -> "xr.Dataset":
        return loaded.simulate(common.parse_numbers(times), each_run=each_run, **options)

    common.deliver_trajectory(compute, as_json, out, plot)


def _print_summary(
    model: str, settings: list[str] | None, times: str, options: dict[str, Any], as_json: bool
) -> None:
    from symdyn.model.reader import read_model
    from symdyn.simulator.simulate import sample_runs, summarise_runs
    from symdyn.theory.constants import configure

    instance = configure(read_model(model), common.parse_assignments(settings))
    wanted = common.parse_numbers(times)
    try:
        with show_work("simulating") as progress:
            runs = sample_runs(
                instance, wanted, present=summarise_runs, progress=progress, **options
            )
    except RunError as error:
        if error.partial is not None:
            common.print_series(cast("TimeSeries", error.partial), as_json)
        raise
    common.print_series(summarise_runs(runs), as_json)
