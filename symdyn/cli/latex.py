"""``symdyn latex``: a model's document, or single equations."""

from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.cli.common import ModelName, Settings

NAMES_HELP = (
    "Only these equations: a state, an observable, an average or D (the noise), or from the "
    "closed form 'Q(t)', 'Q(s)', 'Q(inf)', tau_Q and critical_learning_rate."
)


def latex(
    model: ModelName,
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", help=NAMES_HELP)] = None,
    settings: Settings = None,
    width: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Fit the named equations to this column.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", help="Write a .tex file.")] = None,
) -> None:
    """Typeset a model: a whole document, or single equations to paste into a paper.

    Parameters stay symbols; --set replaces a function, or a width that the equations depend on.
    """
    common.check_targets(latex=out)
    text = common.load_model(model, settings).derive().latex(*names or (), width=width)
    if out:
        common.write_latex(out, text)
    else:
        print(text, end="")
