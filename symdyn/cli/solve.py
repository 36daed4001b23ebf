"""symdyn solve and symdyn models."""

from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.core.progress import show_work


def solve(
    model: common.ModelName,
    times: common.Times = "0:10:11",
    settings: common.Settings = None,
    protocol: common.ProtocolFile = None,
    method: Annotated[str, typer.Option(help="auto, closed-form, ode or composite.")] = "auto",
    rates: Annotated[bool, typer.Option("--rates", help="Add the time derivatives.")] = False,
    dim: Annotated[
        int | None, typer.Option(help="Add Q_std and so on: the spread of runs in this dimension.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The integrator's relative error per step.")
    ] = None,
    gradient: Annotated[
        list[str] | None,
        typer.Option(metavar="PARAMETER", help="Add dQ/dPARAMETER and so on. May repeat."),
    ] = None,
    as_json: common.AsJson = False,
    out: common.Out = None,
    plot: common.Plot = None,
    show: common.Shown = None,
    yscale: common.YScale = None,
) -> None:
    """Solve a model's equations."""
    common.check_targets(out)
    figure = common.read_plot_request(plot, show, yscale)
    wanted = common.parse_numbers(times)
    if out or plot or dim is not None:
        with common.deliver_partial_result(as_json, out, figure):
            data = common.load_model(model, settings, protocol).solve(
                wanted,
                method=method,
                rates=rates,
                dim=dim,
                tolerance=tolerance,
                gradient=gradient or (),
            )
        common.deliver_trajectory(data, as_json, out, figure)
        return
    from symdyn.pipeline import Pipeline, predict_series

    with show_work("solving") as progress:
        pipeline = Pipeline(common.load_instance(model, settings, protocol))
        series, failure = predict_series(
            pipeline, wanted, method, rates, tolerance, progress, gradient=gradient or ()
        )
    common.print_series(series, as_json)
    if failure:
        raise failure


def models(as_json: common.AsJson = False) -> None:
    """List the built-in models."""
    from symdyn.api import models as builtin

    listed = builtin()
    if as_json:
        common.print_json({"models": listed})
    else:
        common.print_table({"name": list(listed), "description": list(listed.values())})
