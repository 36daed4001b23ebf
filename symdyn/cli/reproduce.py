"""The command that draws the papers' figures."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from symdyn.cli.common import Seed, print_table
from symdyn.core.progress import show_work


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Figures, or all. With none, they are listed."),
    ] = None,
    out: Annotated[Path, typer.Option("--out", help="The folder to write to.")] = Path("figures"),
    paper_size: Annotated[
        bool, typer.Option("--paper-size", help="Run at full size, which can take hours.")
    ] = False,
    data: Annotated[
        Path | None, typer.Option("--data", help="The folder that holds the image data sets.")
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch missing data sets, and check their sums.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Draw figures of the papers as PDF and PNG, with their numbers beside them."""
    from symdyn.papers import catalogue
    from symdyn.papers.images.sources import DataError, MissingExtraError

    known = catalogue.RECIPES.values()
    if not names:
        print_table(
            {
                "name": [recipe.name for recipe in known],
                "needs": ["images" if recipe.needs_data else "" for recipe in known],
                "figure": [recipe.summary for recipe in known],
            }
        )
        return
    asked = [catalogue.find_figure(name).name for name in names if name.casefold() != "all"]
    chosen = list(catalogue.RECIPES) if len(asked) < len(names) else list(dict.fromkeys(asked))
    skipped = []
    for name in chosen:
        try:
            with show_work(name) as progress:
                result = catalogue.reproduce(
                    name,
                    out,
                    paper_size=paper_size,
                    data=data,
                    download=download,
                    seed=seed,
                    progress=progress,
                )
        except (DataError, MissingExtraError) as error:
            if name in asked:
                raise
            skipped.append(name)
            print(f"skipped {name}: {error}", file=sys.stderr)
        else:
            if "findings" in result.data.attrs:
                print(result.data.attrs["findings"])
            print("wrote", *result.files, flush=True)
    if skipped:
        drawn = f"drew {len(chosen) - len(skipped)} of {len(chosen)} figures"
        print(f"{drawn}; skipped {', '.join(skipped)}", file=sys.stderr)
