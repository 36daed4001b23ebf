"""symdyn optimize: the best schedules for some of a model's parameters."""

from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.core.errors import ArgumentError, quote
from symdyn.core.files import check_writable, write_text

Formula = str | None
Repeated = list[str] | None


def optimize(
    model: common.ModelName,
    until: Annotated[float, typer.Option(metavar="T", help="The time at which training ends.")],
    control: Annotated[
        list[str],
        typer.Option(metavar="NAME=LOW:HIGH", help="A parameter and its bounds. May repeat."),
    ],
    minimize: Annotated[
        Formula, typer.Option(metavar="FORMULA", help="What is to be least at T.")
    ] = None,
    running: Annotated[
        Formula, typer.Option(metavar="FORMULA", help="A cost whose integral is added.")
    ] = None,
    mean: Annotated[
        Repeated, typer.Option(metavar="NAME=VALUE", help="Hold a control's mean. May repeat.")
    ] = None,
    at_end: Annotated[
        Repeated, typer.Option(metavar='"A <= B"', help="A constraint at T. May repeat.")
    ] = None,
    throughout: Annotated[
        Repeated, typer.Option(metavar='"A <= B"', help="One at all times. May repeat.")
    ] = None,
    settings: common.Settings = None,
    pieces: Annotated[
        int | None, typer.Option(help="Take so many pieces, and do not refine them.")
    ] = None,
    mesh: Annotated[str, typer.Option(help="cosine, finest at both ends, or uniform.")] = "cosine",
    starts: Annotated[int, typer.Option(help="How many scattered protocols to start from.")] = 6,
    seed: common.Seed = 0,
    as_json: common.AsJson = False,
    out: Annotated[
        Path | None, typer.Option(help="Save the protocol to a .json file, for --protocol.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="Write its steps and values to a .csv file. Needs --dim.")
    ] = None,
    dim: Annotated[int | None, typer.Option(help="The dimension d, for --table.")] = None,
    plot: common.Plot = None,
    latex: common.Latex = None,
) -> None:
    """Find the schedules of some parameters that make an objective least."""
    common.check_targets(plot=plot, latex=latex)
    _check_files(out, table, dim)
    protocol = common.load_model(model, settings).optimize(
        until,
        {name: _parse_bounds(name, text) for name, text in _parse_once(control, "--control")},
        minimize=minimize,
        running=running,
        mean=dict(_parse_once(mean or [], "--mean")),
        at_end=at_end or (),
        throughout=throughout or (),
        pieces=pieces,
        mesh=mesh,
        starts=starts,
        seed=seed,
    )
    if out:
        protocol.save(out)
        common.announce_file(out)
    if as_json:
        common.print_json(protocol.to_dict())
    else:
        print(protocol)
    if table and dim:
        write_text(table, protocol.table(dim).to_csv(index=False, lineterminator="\n"))
        common.announce_file(table)
    if plot:
        common.write_plot(plot, protocol.plot())
    if latex:
        common.write_latex(latex, protocol.latex())


def _check_files(out: Path | None, table: Path | None, dim: int | None) -> None:
    from symdyn.control.storage import check_protocol_name
    from symdyn.core.arguments import check_whole_number

    if out:
        check_protocol_name(out)
    if (table is None) != (dim is None):
        raise ArgumentError("--table and --dim go together, since a unit of time is d steps")
    if table and table.suffix.lower() != ".csv":
        raise ArgumentError(f"cannot write {table}: the name of a table must end in .csv")
    if table:
        check_whole_number(dim, "--dim", 1, 10**12)
    for path in filter(None, (out, table)):
        check_writable(path)


def _parse_once(items: list[str], flag: str) -> list[tuple[str, str]]:
    pairs = common.parse_assignments(items, flag)
    if len(pairs) < len(items):
        raise ArgumentError(f"{flag}: a parameter is given twice")
    return [(name, text.replace("−", "-")) for name, text in pairs.items()]


def _parse_bounds(name: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ArgumentError(f"--control {name}: expected LOW:HIGH, not {quote(text)}") from None
    return low, high
