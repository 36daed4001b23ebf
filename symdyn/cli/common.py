"""Options and output that the commands share."""

import json
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from symdyn.core.errors import ArgumentError, RunError, quote
from symdyn.core.files import check_writable, write_text

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr
    from matplotlib.figure import Figure

    from symdyn.api import Model
    from symdyn.core.dataset import TimeSeries
    from symdyn.model.instance import Instance

MAX_POINTS = 1_000_000

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A built-in name or a file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a parameter or a function: a number, a JSON array or a formula. May repeat.",
    ),
]
ProtocolFile = Annotated[
    Path | None, typer.Option("--protocol", help="Train under a protocol that optimize has saved.")
]
RANGE_HELP = "A list 0,1,10, a range 0:100:51, or a logarithmic one log:0.01:100:41."
Times = Annotated[str, typer.Option("--times", help=RANGE_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Out = Annotated[Path | None, typer.Option("--out", help="Write a .csv or .nc (NetCDF) file.")]
Plot = Annotated[Path | None, typer.Option("--plot", help="Draw a .png, .pdf or .svg figure.")]
Shown = Annotated[
    list[str] | None,
    typer.Option("--show", metavar="A,B", help="Draw these on one panel. Repeat it for more."),
]
YScale = Annotated[
    str | None, typer.Option("--yscale", help="linear, log or symlog. Default: by the curves.")
]
WithValues = Annotated[bool, typer.Option("--values", help="Put in the parameters' values.")]
Kept = Annotated[
    list[str] | None,
    typer.Option("--keep", metavar="A,B", help="Put in the values of all parameters but these."),
]
Latex = Annotated[Path | None, typer.Option("--latex", help="Write the derivation to a .tex file.")]
Seed = Annotated[int, typer.Option("--seed", help="Fixes every random number.")]
Jobs = Annotated[int | None, typer.Option("--jobs", help="Threads. Default: one a core.")]
RandomStart = Annotated[
    bool, typer.Option("--random-start", help="Random trained vectors of the declared lengths.")
]
FlowStep = Annotated[
    float | None, typer.Option("--flow-step", help="The factor on a gradient flow's rates.")
]


def parse_assignments(items: Sequence[str] | None, flag: str = "--set") -> dict[str, str]:
    pairs = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not equals or not name.strip():
            raise ArgumentError(f"{flag} {quote(item)}: expected NAME=VALUE")
        pairs[name.strip()] = value.strip()
    return pairs


def split_names(items: Sequence[str] | None) -> list[str]:
    return [name.strip() for item in items or () for name in item.split(",")]


def parse_panels(items: Sequence[str] | None) -> list[list[str]]:
    return [split_names([item]) for item in items or ()]


@dataclass(frozen=True)
class PlotRequest:
    """What ``--plot``, ``--show`` and ``--yscale`` ask for."""

    path: Path
    names: list[list[str]]
    yscale: str | None

    def write(self, data: "xr.Dataset") -> None:
        from symdyn.result import as_result

        write_plot(self.path, as_result(data).plot(names=self.names, yscale=self.yscale))


def read_plot_request(
    path: Path | None, show: Sequence[str] | None, yscale: str | None
) -> PlotRequest | None:
    if not path:
        if show or yscale:
            raise ArgumentError("--show and --yscale are for a figure; name its file with --plot")
        return None
    from symdyn.plots.results import check_scale

    check_targets(plot=path)
    check_scale(yscale)
    return PlotRequest(path, parse_panels(show), yscale)


def parse_axes(grid: Sequence[str]) -> dict[str, str]:
    ranges = parse_assignments(grid, "--grid")
    if len(ranges) < len(grid):
        raise ArgumentError("--grid: a parameter is given twice")
    return ranges


def load_model(model: str, settings: Sequence[str] | None, protocol: Path | None = None) -> "Model":
    from symdyn.api import Model
    from symdyn.core.settings import with_default_settings
    from symdyn.pipeline import Pipeline

    return Model._of(Pipeline(with_default_settings(load_instance)(model, settings, protocol)))


def load_instance(
    model: str, settings: Sequence[str] | None, protocol: Path | None = None
) -> "Instance":
    """The part of `load_model` that a command needs if it only prints, which imports far less."""
    from symdyn.model.reader import read_model
    from symdyn.theory.constants import configure

    declaration, changes = read_model(model), parse_assignments(settings)
    if protocol is None:
        return configure(declaration, changes)
    from symdyn.control.storage import apply_saved_protocol

    return apply_saved_protocol(protocol, declaration, changes)


def parse_numbers(text: str, flag: str = "--times") -> "np.ndarray":
    """Read a comma list, START:STOP[:COUNT] or log:START:STOP[:COUNT]."""
    import numpy as np

    parts = text.replace("−", "-").strip().split(":")
    logarithmic = parts[0] == "log"
    try:
        if len(parts) == 1:
            return np.array([float(part) for part in parts[0].strip("[], ").split(",")])
        start, stop, *rest = parts[logarithmic:]
        (count,) = [int(part) for part in rest] or [51]
        ends = float(start), float(stop)
    except ValueError:
        raise ArgumentError(f"{flag} {quote(text)} cannot be read. {RANGE_HELP}") from None
    if not 1 <= count <= MAX_POINTS:
        raise ArgumentError(f"{flag}: the count must be from 1 to {MAX_POINTS:,}")
    if not np.isfinite(ends).all() or (logarithmic and min(ends) <= 0):
        raise ArgumentError(f"{flag}: the ends must be finite, and positive on a logarithmic range")
    return np.geomspace(*ends, count) if logarithmic else np.linspace(*ends, count)


def check_targets(
    out: Path | None = None, plot: Path | None = None, latex: Path | None = None
) -> None:
    """Refuse a wrong file name or place before the work, not after it."""
    if out:
        from symdyn.core import dataset

        dataset.check_suffix(out)
    if plot:
        from symdyn.plots import style

        style.check_suffix(plot)
    if latex and latex.suffix.lower() != ".tex":
        raise ArgumentError(f"cannot write {latex}: the name must end in .tex")
    for path in filter(None, (out, plot, latex)):
        check_writable(path)


def announce_file(path: Path) -> None:
    print(f"wrote {path}", file=sys.stderr)


def write_latex(path: Path, text: str) -> None:
    write_text(path, text)
    announce_file(path)


def write_plot(path: Path, figure: "Figure") -> None:
    from symdyn.plots.style import save_figure

    save_figure(figure, path)
    announce_file(path)


def print_json(content: Mapping[str, Any]) -> None:
    from symdyn.core.dataset import as_plain_data

    print(json.dumps(as_plain_data(content), allow_nan=False))


def print_table(table: "Mapping[str, Sequence[Any] | np.ndarray]", note: str | None = None) -> None:
    """Aligned columns: numbers to the right, text to the left, nothing wrapped or cut."""
    aligned = []
    for name, column in table.items():
        cells = [name, *(f"{x:.6g}" if isinstance(x, float) else str(x) for x in column)]
        cells = [cell if cell.isprintable() else repr(cell) for cell in cells]
        pad = str.ljust if any(isinstance(x, str) for x in column) else str.rjust
        width = max(map(len, cells))
        aligned.append([pad(cell, width) for cell in cells])
    for row in zip(*aligned, strict=True):
        print("  ".join(row).rstrip())
    if note:
        print(f"note: {note}")


def deliver_result(data: "xr.Dataset", as_json: bool, out: Path | None, **extra: Any) -> None:
    """Store a result if asked, and print it as JSON or, unless it was stored, as a table."""
    from symdyn.core import dataset

    if out:
        dataset.save_dataset(data, out)
    if as_json:
        print_json(dataset.list_arrays(data) | extra)
    elif out:
        announce_file(out)
    else:
        print_table(dataset.list_columns(data), extra.get("note"))


def _select_remarks(attrs: Mapping[str, Any], quantities: Container[Any]) -> dict[str, Any]:
    """The attributes that are printed. A user's quantity comes before one of its name."""
    readers: dict[str, Callable[[str], Any]] = {"error_estimate": json.loads, "note": str}
    names = (name for name in readers if name in attrs and name not in quantities)
    return {name: readers[name](attrs[name]) for name in names}


def print_series(series: "TimeSeries", as_json: bool) -> None:
    """Without a Dataset, whose libraries take longer to import than most work takes to do."""
    extra = _select_remarks(series.attrs, series.values)
    if len(series.times) and as_json:
        print_json({"t": series.times, **series.values, **extra})
    elif len(series.times):
        print_table(series.list_columns(), extra.get("note"))


def deliver_trajectory(
    data: "xr.Dataset", as_json: bool, out: Path | None, plot: PlotRequest | None
) -> None:
    deliver_result(data, as_json, out, **_select_remarks(data.attrs, data))
    if plot:  # last, so that a wrong name in it loses no result
        plot.write(data)


@contextmanager
def deliver_partial_result(
    as_json: bool, out: Path | None, plot: PlotRequest | None
) -> Iterator[None]:
    """If the work inside fails, the times before that are delivered first."""
    try:
        yield
    except RunError as error:
        if error.partial is not None:
            deliver_trajectory(error.partial, as_json, out, plot)
        raise
