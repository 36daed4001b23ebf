"""symdyn analyze and symdyn phase-diagram."""

import re
from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.core.progress import show_work


def analyze(
    model: common.ModelName,
    settings: common.Settings = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="A-B", help="Also find where two observables or states cross."),
    ] = None,
    minimize: Annotated[
        str | None,
        typer.Option(
            "--minimize",
            "--minimise",
            metavar="OBSERVABLE",
            help="Find the constant learning rate that makes this least at the time --at.",
        ),
    ] = None,
    at: Annotated[float | None, typer.Option(metavar="TIME", help="See --minimize.")] = None,
    learning_rate_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The parameter that is the learning rate.")
    ] = None,
    until: Annotated[
        float | None, typer.Option(metavar="TIME", help="Follow training no further than this.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(help="Scales the steps that each search may take; no clock is read.")
    ] = 10.0,
    formulas: Annotated[
        bool, typer.Option("--formulas", help="Derive what is found as formulas too.")
    ] = False,
    small: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where no formula is exact, expand in this parameter."),
    ] = None,
    latex: common.Latex = None,
    as_json: common.AsJson = False,
) -> None:
    """Find fixed points, plateaus, timescales, the critical learning rate and crossings."""
    common.check_targets(latex=latex)
    formulas = formulas or small is not None or latex is not None
    pairs = [re.split(r"\s*[-−]\s*", pair.strip()) for pair in compare or ()]
    loaded = common.load_model(model, settings)
    analysis = loaded.analyze(
        compare=pairs,
        minimize=minimize,
        at=at,
        learning_rate_name=learning_rate_name,
        until=until,
        seconds=seconds,
        formulas=formulas,
        small=small,
    )
    if latex:
        is_closed = analysis.formulas.fixed_point and not analysis.formulas.points
        common.write_latex(latex, loaded.derive().latex() if is_closed else analysis.latex())
    if as_json:
        common.print_json(analysis.to_dict())
    else:
        print(analysis.text(formulas))


def phase_diagram(
    model: common.ModelName,
    grid: Annotated[
        list[str],
        typer.Option(metavar="NAME=VALUES", help=f"An axis. {common.RANGE_HELP}"),
    ],
    settings: common.Settings = None,
    observable: Annotated[
        str | None, typer.Option(help="What the groups are ranked by. Default: the loss.")
    ] = None,
    jobs: common.Jobs = None,
    as_json: common.AsJson = False,
    out: common.Out = None,
    plot: common.Plot = None,
) -> None:
    """Map which group is favoured first and last, over a grid of parameters."""
    common.check_targets(out, plot)
    axes = {
        name: common.parse_numbers(text, "--grid") for name, text in common.parse_axes(grid).items()
    }
    if plot:
        from symdyn.plots import diagram

        diagram.check_axes([len(values) for values in axes.values()])
    loaded = common.load_model(model, settings)
    with show_work("mapping") as progress:
        data = loaded.phase_diagram(axes, observable=observable, jobs=jobs, progress=progress)
    if plot:
        common.write_plot(plot, data.plot())
    if as_json or out or not plot:
        common.deliver_result(data, as_json, out)
