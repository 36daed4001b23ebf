"""symdyn simulate: real online SGD on a declared problem."""

from typing import Annotated, Any

import typer

from symdyn.cli import common
from symdyn.core.progress import show_work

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
    protocol: common.ProtocolFile = None,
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
    show: common.Shown = None,
    yscale: common.YScale = None,
) -> None:
    """Run online SGD, and report the mean and the spread over runs."""
    common.check_targets(out)
    figure = common.read_plot_request(plot, show, yscale)
    options: dict[str, Any] = {"dim": dim, "runs": runs, "seed": seed, "engine": engine}
    options |= {"jobs": jobs, "random_start": random_start}
    options |= {"flow_step": flow_step, "test_size": test_size}
    wanted = common.parse_numbers(times)
    with common.deliver_partial_result(as_json, out, figure):
        if out or plot or each_run:
            data = common.load_model(model, settings, protocol).simulate(
                wanted, each_run=each_run, **options
            )
            common.deliver_trajectory(data, as_json, out, figure)
            return
        from symdyn.simulator.simulate import sample_runs, summarise_runs

        with show_work("simulating") as progress:
            instance = common.load_instance(model, settings, protocol)
            sampled = sample_runs(instance, wanted, progress=progress, **options)
    common.print_series(summarise_runs(sampled), as_json)
