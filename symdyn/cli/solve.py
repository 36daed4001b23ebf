"""symdyn solve and symdyn models."""

from typing import TYPE_CHECKING, Annotated

import typer

from symdyn.cli import common
from symdyn.core.progress import show_work

if TYPE_CHECKING:
    import xarray as xr


def solve(
    model: common.ModelName,
    times: common.Times = "0:10:11",
    settings: common.Settings = None,
    method: Annotated[str, typer.Option(help="auto, closed-form, ode or composite.")] = "auto",
    rates: Annotated[bool, typer.Option("--rates", help="Add the time derivatives.")] = False,
    dim: Annotated[
        int | None, typer.Option(help="Add Q_std and so on: the spread of runs in this dimension.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The integrator's relative error per step.")
    ] = None,
    as_json: common.AsJson = False,
    out: common.Out = None,
    plot: common.Plot = None,
) -> None:
    """Solve a model's equations."""
    common.check_targets(out, plot)
    if not (out or plot or dim is not None):
        _print_solution(model, settings, times, method, rates, tolerance, as_json)
        return
    loaded = common.load_model(model, settings)

    def compute() -> "xr.Dataset":
        with show_work("solving") as progress:
            return loaded.solve(
                common.parse_numbers(times),
                method=method,
                rates=rates,
                dim=dim,
                tolerance=tolerance,
                progress=progress,
            )

    common.deliver_trajectory(compute, as_json, out, plot)


def _print_solution(
    model: str,
    settings: list[str] | None,
    times: str,
    method: str,
    rates: bool,
    tolerance: float | None,
    as_json: bool,
) -> None:
    from symdyn.model.reader import read_model
    from symdyn.pipeline import Pipeline, predict_series
    from symdyn.theory.constants import configure

    with show_work("solving") as progress:
        pipeline = Pipeline(configure(read_model(model), common.parse_assignments(settings)))
        wanted = common.parse_numbers(times)
        series, failure = predict_series(pipeline, wanted, method, rates, tolerance, progress)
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
