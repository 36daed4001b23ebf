"""symdyn sweep: theory or simulation at every point of a grid of parameters."""

import logging
import sys
from typing import Annotated, Any

import typer

from symdyn.cli import common
from symdyn.core.progress import show_work


def sweep(
    model: common.ModelName,
    grid: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=VALUES",
            help=f"One axis; may repeat. {common.RANGE_HELP} A list may hold arrays or formulas.",
        ),
    ],
    times: common.Times = "0:10:11",
    settings: common.Settings = None,
    simulate: Annotated[bool, typer.Option("--simulate", help="Run SGD, not the theory.")] = False,
    method: Annotated[str, typer.Option(help="As for solve.")] = "auto",
    dim: Annotated[
        int | None, typer.Option(help="The dimension of SGD (1000), or of the theory's spread.")
    ] = None,
    runs: Annotated[int | None, typer.Option(help="Simulated runs at each point (32).")] = None,
    seed: common.Seed = 0,
    random_start: common.RandomStart = False,
    jobs: common.Jobs = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")
    ] = None,
    as_json: common.AsJson = False,
    out: common.Out = None,
    plot: common.Plot = None,
    show: common.Shown = None,
    yscale: common.YScale = None,
) -> None:
    """Solve or simulate a model on a grid. After an interruption, the same command resumes."""
    from symdyn.model.reader import read_model
    from symdyn.sweep.sweep import run_sweep as run

    # Dask would log a traceback for a lost scheduler, which the sweep's own error explains.
    logging.getLogger("distributed.client").disabled = True
    axes = common.parse_axes(grid)
    figure = common.read_plot_request(plot, show, yscale)
    declaration = read_model(model)
    with show_work(f"sweeping {declaration.name}") as progress:
        data = run(
            declaration,
            common.parse_assignments(settings),
            {name: _parse_values(text, f"--grid {name}") for name, text in axes.items()},
            common.parse_numbers(times),
            simulate=simulate,
            method=method,
            dim=dim,
            runs=runs,
            seed=seed,
            random_start=random_start,
            out=out,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    if resumed := data.attrs["resumed"]:
        print(f"resumed with {resumed} finished points", file=sys.stderr)
    if as_json:
        common.deliver_result(data, True, None, axes=[*axes, "t"])
    elif out:
        common.announce_file(out)
    else:
        *_, message = data.data_vars  # too long for a table; the warnings have quoted some
        common.deliver_result(data.drop_vars(str(message)), False, None)
    if figure:
        figure.write(data)


def _parse_values(text: str, flag: str) -> Any:
    """A range, or a list that is split at the commas outside all brackets."""
    if ":" in text or not text:
        return common.parse_numbers(text, flag)
    parts, depth = [""], 0
    for char in text.replace("−", "-"):
        depth += (char in "([") - (char in ")]")
        if char == "," and not depth:
            parts.append("")
        else:
            parts[-1] += char
    if len(parts) == 1 and text.startswith("[") and text.endswith("]") and " for " not in text:
        return _parse_values(text[1:-1].strip(), flag)
    return [_parse_number_or_text(part.strip()) for part in parts if part.strip()]


def _parse_number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
