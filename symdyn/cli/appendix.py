"""``symdyn appendix``: a paper's appendix for a model."""

from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli import common


def appendix(
    model: common.ModelName,
    out: Annotated[Path, typer.Option("--out", metavar="FOLDER")] = Path("appendix"),
    settings: common.Settings = None,
    values: common.WithValues = False,
    keep: common.Kept = None,
    laws: Annotated[
        bool, typer.Option(help="Look for fixed points, late-time laws and expansions.")
    ] = True,
    late: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Whose late-time law. May repeat.")
    ] = None,
    show: common.Shown = None,
    times: Annotated[
        str | None, typer.Option(help=f"{common.RANGE_HELP} Default: from the dynamics.")
    ] = None,
    dim: Annotated[int | None, typer.Option(help="As for check.")] = None,
    runs: Annotated[int | None, typer.Option(help="As for check.")] = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    as_json: common.AsJson = False,
) -> None:
    """Write a paper's appendix: derivation, equations, laws, and the test against SGD.

    The folder compiles with pdflatex. The exit status is 1 if theory and SGD disagree.
    """
    written = common.load_model(model, settings).appendix(
        out,
        times=None if times is None else common.parse_numbers(times),
        names=common.parse_panels(show),
        laws=late or laws,
        values=values,
        keep=common.split_names(keep),
        dim=dim,
        runs=runs,
        seed=seed,
        jobs=jobs,
    )
    if as_json:
        common.print_json(written.to_dict())
    else:
        print(written)
    if written.verdict is not None and not written.verdict.agrees:
        raise typer.Exit(1)
