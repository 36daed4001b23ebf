"""``symdyn latex``: a model's document, or single equations."""

from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli import common
from symdyn.cli.common import ModelName, Settings

NAMES_HELP = (
    "Only these equations: a state, an observable, an average or D (the noise), or from the "
    "closed form 'Q(t)', 'loss(t)', 'Q(s)', 'Q(inf)', tau_Q and critical_learning_rate."
)


def latex(
    model: ModelName,
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", help=NAMES_HELP)] = None,
    settings: Settings = None,
    width: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Fit the named equations to this column.")
    ] = None,
    values: common.WithValues = False,
    keep: common.Kept = None,
    out: Annotated[Path | None, typer.Option("--out", help="Write a .tex file.")] = None,
) -> None:
    """Typeset a model: a whole document, or single equations to paste into a paper.

    Parameters stay symbols, unless --values or --keep is given.
    """
    common.check_targets(latex=out)
    system = common.load_model(model, settings).derive()
    text = system.latex(*names or (), width=width, values=values, keep=common.split_names(keep))
    if out:
        common.write_latex(out, text)
    else:
        print(text, end="")
