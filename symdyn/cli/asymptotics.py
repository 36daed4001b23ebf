"""``symdyn asymptotics``: a model's layers and their composite, or a late-time law."""

from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.cli.common import AsJson, Latex, ModelName, Settings, parse_assignments
from symdyn.core.errors import ArgumentError

Small = Annotated[
    str | None, typer.Option("--small", help="The small parameter, if not the model's own.")
]
Order = Annotated[
    int | None, typer.Option("--order", help="How many corrections. Default: one where possible.")
]
Balances = Annotated[
    list[str] | None,
    typer.Option("--balance", metavar="LAYER=N", help="Take a layer's N-th listed balance."),
]
Layers = Annotated[int | None, typer.Option("--layers", help="Stop after this many layers.")]
Late = Annotated[
    str | None,
    typer.Option(
        "--late", metavar="NAME", help="Derive how this quantity nears its limit instead."
    ),
]


def asymptotics(
    model: ModelName,
    settings: Settings = None,
    small: Small = None,
    order: Order = None,
    balances: Balances = None,
    layers: Layers = None,
    late: Late = None,
    plot: common.Plot = None,
    latex: Latex = None,
    as_json: AsJson = False,
) -> None:
    """Derive the time scales of a model with a small parameter, and match them; or a late law."""
    try:
        choices = {int(a): int(b) for a, b in parse_assignments(balances, "--balance").items()}
    except ValueError:
        raise ArgumentError("--balance takes two whole numbers, as in --balance 1=2") from None
    if plot and late is None:
        raise ArgumentError("--plot draws a --late law; `solve --method composite` draws layers")
    from symdyn.formulas.late_times.law import LateLaw

    common.check_targets(plot=plot, latex=latex)
    loaded = common.load_model(model, settings)
    found = loaded.asymptotics(small=small, order=order, balances=choices, layers=layers, late=late)
    if latex:
        common.write_latex(latex, found.latex())
    if plot and isinstance(found, LateLaw):
        common.write_plot(plot, found.plot())
    if as_json:
        common.print_json(found.to_dict())
    else:
        print(found)
