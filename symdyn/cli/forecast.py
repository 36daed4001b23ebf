"""The commands `forecast` and `forecast-spectrum`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from symdyn.cli import common
from symdyn.cli.common import AsJson, Latex, Out, Plot, Seed
from symdyn.core.errors import ArgumentError, quote
from symdyn.core.progress import show_work

if TYPE_CHECKING:
    import numpy as np

    from symdyn.forecasting.report import Forecast

RATE_HELP = "The step size on the loss's gradient. The report gives its upper limit."
Rate = Annotated[float, Option("--lr", help=RATE_HELP)]
Steps = Annotated[str | None, Option("--steps", help=f"{common.RANGE_HELP} Default: up to 1e6.")]
Decay = Annotated[float, Option("--weight-decay", help="Each step subtracts lr * this * w.")]
Verify = Annotated[bool, Option("--verify", help="Also train for real, and report the gap.")]
Runs = Annotated[int, Option("--runs", help="Real runs for --verify.")]
Columns = list[str] | None


class SpectrumLaw(StrEnum):
    POWER_LAW = "power-law"
    MARCHENKO_PASTUR = "marchenko-pastur"


def forecast(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV, Parquet or NPZ.")],
    label: Annotated[str, Option(help="The column of two classes or numeric targets.")],
    lr: Annotated[
        float | None, Option("--lr", help=f"{RATE_HELP} Default: a tenth of that.")
    ] = None,
    group: Annotated[
        Columns, Option(metavar="A,B", help="The column of group names, or several.")
    ] = None,
    loss: Annotated[str, Option(help="squared or logistic.")] = "squared",
    batch: Annotated[int, Option(help="Rows whose gradients are averaged in a step.")] = 1,
    metric: Annotated[
        str | None,
        Option(help="What to compare: loss (default), error, false_positive or false_negative."),
    ] = None,
    best_shares: Annotated[
        bool | None,
        Option(help="Find the shares that serve the worst group best. Default: if it is quick."),
    ] = None,
    steps: Steps = None,
    weight_decay: Decay = 0.0,
    intercept: Annotated[bool, Option("--intercept", help="Add a constant feature.")] = False,
    standardize: Annotated[
        bool, Option("--standardize", "--standardise", help="Give features mean 0, variance 1.")
    ] = False,
    shares: Annotated[
        list[str] | None,
        Option(metavar="GROUP=SHARE|equal", help="How often to draw each group."),
    ] = None,
    held_out: Annotated[Path | None, Option(help="Measure the losses on this table.")] = None,
    min_progress: Annotated[
        float, Option(help="The part of the loss's fall that must precede the best stop.")
    ] = 0.5,
    explain: Annotated[
        bool, Option("--explain", help="Solve the nearest mixture, and name its phases.")
    ] = False,
    verify: Verify = False,
    runs: Runs = 40,
    seed: Seed = 0,
    features: Annotated[Columns, Option(metavar="A,B,C", help="Use only these columns.")] = None,
    ignore: Annotated[Columns, Option(metavar="A,B,C", help="Leave these columns out.")] = None,
    categorical: Annotated[
        Columns, Option(metavar="A,B,C", help="Encode these columns as categories too.")
    ] = None,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Leave out the rows that lack a value.")
    ] = False,
    no_header: Annotated[
        bool, Option("--no-header", help="The file has no header; columns are 1, 2, ...")
    ] = False,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1250.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if it is ambiguous.")] = None,
    numeric_labels: Annotated[
        bool, Option("--numeric-labels", help="Do not turn two label values into -1 and +1.")
    ] = False,
    as_json: AsJson = False,
    out: Out = None,
    plot: Plot = None,
    latex: Latex = None,
) -> None:
    """Forecast each group's loss and error rates for a linear head on your own data."""
    from symdyn.forecasting.forecast import forecast as compute

    _check_targets(out, plot, latex, inputs=(data, held_out))
    with show_work("forecasting") as progress:
        result = compute(
            data,
            label,
            group or None,
            lr=lr,
            steps=_parse_steps(steps),
            weight_decay=weight_decay,
            intercept=intercept,
            standardize=standardize,
            shares=_parse_shares(shares),
            held_out=held_out,
            min_progress=min_progress,
            explain=explain,
            verify=verify,
            runs=runs,
            seed=seed,
            features=features,
            ignore=ignore or (),
            decimal=decimal,
            numeric_labels=numeric_labels,
            loss=loss,
            batch=batch,
            metric=metric,
            best_shares=best_shares,
            categorical=categorical or (),
            drop_missing=drop_missing,
            no_header=no_header,
            encoding=encoding,
            progress=progress,
        )
    _deliver_forecast(result, as_json, out, plot, latex)


def forecast_spectrum(
    law: Annotated[
        SpectrumLaw, typer.Argument(metavar="LAW", help="Of the covariance's eigenvalues.")
    ],
    lr: Rate,
    dim: Annotated[int, Option(help="The number of features.")] = 1000,
    steps: Steps = None,
    exponent: Annotated[
        float | None, Option(help="power-law: eigenvalue k is k^-exponent. Default: 1.")
    ] = None,
    ratio: Annotated[
        float | None, Option(help="marchenko-pastur: features over samples. Default: 0.5.")
    ] = None,
    teacher_exponent: Annotated[
        float, Option(help="The teacher's squared weight k goes as k^-this.")
    ] = 0.0,
    noise: Annotated[float, Option(help="The standard deviation of the label noise.")] = 0.0,
    weight_decay: Decay = 0.0,
    verify: Verify = False,
    runs: Runs = 40,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: Out = None,
    plot: Plot = None,
    latex: Latex = None,
) -> None:
    """The learning curve of linear regression with a declared covariance spectrum."""
    from symdyn.forecasting.spectrum import Spectrum
    from symdyn.forecasting.spectrum import forecast_spectrum as compute

    _check_targets(out, plot, latex, inputs=())
    make, own, foreign, default = {
        SpectrumLaw.POWER_LAW: (Spectrum.power_law, exponent, ratio, 1.0),
        SpectrumLaw.MARCHENKO_PASTUR: (Spectrum.marchenko_pastur, ratio, exponent, 0.5),
    }[law]
    if foreign is not None:
        raise ArgumentError("--exponent is for power-law, and --ratio for marchenko-pastur")
    with show_work("forecasting") as progress:
        result = compute(
            make(dim, default if own is None else own, teacher_exponent, noise),
            lr=lr,
            steps=_parse_steps(steps),
            weight_decay=weight_decay,
            verify=verify,
            runs=runs,
            seed=seed,
            progress=progress,
        )
    _deliver_forecast(result, as_json, out, plot, latex)


def _check_targets(
    out: Path | None, plot: Path | None, latex: Path | None, inputs: tuple[Path | None, ...]
) -> None:
    common.check_targets(out, plot, latex)
    if out and out.exists() and any(p and p.exists() and out.samefile(p) for p in inputs):
        raise ArgumentError(f"--out {out} would overwrite the data")


def _parse_steps(text: str | None) -> "np.ndarray | None":
    """A range is rounded to distinct whole steps. A list is taken as it is."""
    import numpy as np

    if text is None:
        return None
    steps = common.parse_numbers(text, "--steps")
    return np.unique(np.rint(steps)) if ":" in text else steps


def _parse_shares(items: list[str] | None) -> Any:
    if not items or items == ["equal"]:
        return items[0] if items else None
    shares = {}
    for item in (pair for listed in items for pair in _parse_pairs(listed)):
        name, equals, value = item.rpartition("=")  # a group's name may hold "=" too
        if not equals:
            raise ArgumentError(f"--shares {quote(item)}: expected GROUP=SHARE, or just 'equal'")
        shares[name.strip()] = value
    return shares


def _parse_pairs(text: str) -> list[str]:
    """a=0.3,b=0.7 is two shares. Any other comma belongs to a group's name."""
    parts = text.split(",")
    return parts if all(part.count("=") == 1 for part in parts) else [text]


def _deliver_forecast(
    result: "Forecast", as_json: bool, out: Path | None, plot: Path | None, latex: Path | None
) -> None:
    if plot:
        common.write_plot(plot, result.plot())
    if latex:
        common.write_latex(latex, result.latex())
    if out:
        result.save(out)
        common.announce_file(out)
    if as_json:
        common.print_json(result.to_dict())
        return
    if not out:
        common.deliver_result(result.select_shown(), False, None)
        print()
    print(*result.summary(), sep="\n")
