"""symdyn check: theory against SGD, and hand-derived equations against the derived ones."""

from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.core.errors import ArgumentError
from symdyn.core.progress import show_work

_COLUMNS = ("entry", "t", "theory", "sgd", "standard_error", "p", "detectable")


def check(
    model: common.ModelName,
    settings: common.Settings = None,
    protocol: common.ProtocolFile = None,
    equations: Annotated[
        Path | None, typer.Option(help="A TOML file of your own [equations], to compare.")
    ] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Test your equations against SGD too.")
    ] = False,
    times: Annotated[
        str | None, typer.Option(help=f"{common.RANGE_HELP} Default: from the dynamics.")
    ] = None,
    dim: Annotated[
        int | None, typer.Option(help="The dimension d. Default: what a few seconds allow.")
    ] = None,
    runs: Annotated[int | None, typer.Option(help="Runs at each of two dimensions.")] = None,
    seed: common.Seed = 0,
    significance: Annotated[float, typer.Option(help="The chance of any false alarm.")] = 0.001,
    random_start: common.RandomStart = False,
    flow_step: common.FlowStep = None,
    jobs: common.Jobs = None,
    as_json: common.AsJson = False,
    plot: common.Plot = None,
    show: common.Shown = None,
    yscale: common.YScale = None,
) -> None:
    """Test a model's theory against SGD. The exit status is 1 if they disagree."""
    figure = common.read_plot_request(plot, show, yscale)
    if figure and (equations or random_start):
        raise ArgumentError("--plot draws the derived theory and SGD from the declared start")
    loaded = common.load_model(model, settings, protocol)
    with show_work(f"checking {loaded.name}") as progress:
        verdict = loaded.check(
            None if times is None else common.parse_numbers(times),
            equations=equations,
            simulate=simulate or None,
            dim=dim,
            runs=runs,
            seed=seed,
            significance=significance,
            random_start=random_start,
            flow_step=flow_step,
            jobs=jobs,
            progress=progress,
        )
    if as_json:
        common.print_json(verdict.to_dict())
    else:
        print(verdict)
        if verdict.statistics and (findings := verdict.statistics.findings):
            print()
            common.print_table({key: [getattr(f, key) for f in findings] for key in _COLUMNS})
    if figure and verdict.statistics:
        from symdyn.writing.comparison import compare_with_sgd

        with show_work("drawing"):
            curves = compare_with_sgd(loaded._pipeline, verdict.statistics.plan, dim, seed, jobs)
        common.write_plot(figure.path, curves.draw(figure.names, figure.yscale))
    if not verdict.agrees:
        raise typer.Exit(1)
