"""The papers' figures by name, and the routine that draws one and saves its data beside it."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from symdyn.core import dataset
from symdyn.core.arguments import check_seed
from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.core.progress import Progress, shows_work
from symdyn.papers import (
    experiments_brightness,
    experiments_images,
    experiments_synthetic,
    mitigation,
    mixture,
    timescales,
    timescales_layers,
)
from symdyn.papers.recipe import Recipe, Setting
from symdyn.plots.style import save_figure

_ALL = (
    *experiments_brightness.RECIPES,
    *experiments_images.RECIPES,
    *experiments_synthetic.RECIPES,
    *mitigation.RECIPES,
    *mixture.RECIPES,
    *timescales.RECIPES,
    *timescales_layers.RECIPES,
)


def _make_sort_key(name: str) -> list[str]:
    return [piece.zfill(9) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


RECIPES = {
    recipe.name: recipe for recipe in sorted(_ALL, key=lambda each: _make_sort_key(each.name))
}


@dataclass(frozen=True)
class Reproduction:
    """A figure, the numbers behind it, and the files that hold them."""

    data: xr.Dataset
    figure: Figure
    files: tuple[Path, ...]


def _normalise_name(name: str) -> str:
    return re.sub(r"fig(ure)?|[\s._()-]", "", name.casefold())


def find_figure(name: str | int) -> Recipe:
    """The figure of this name. ``10``, ``fig10`` and ``Figure 10`` all mean ``bias-10``.

    A name without its paper belongs to the first paper, in the list's order, that has it.
    """
    wanted = _normalise_name(str(name))
    for known, recipe in RECIPES.items():
        if wanted in (_normalise_name(known), _normalise_name(known.partition("-")[2] or known)):
            return recipe
    lettered = [
        known
        for known in RECIPES
        if known[-1].isalpha()
        and wanted in (_normalise_name(known[:-1]), _normalise_name(known[:-1].partition("-")[2]))
    ]
    hint = (
        f"; name a panel: {', '.join(lettered)}" if lettered else suggest_name(str(name), RECIPES)
    )
    raise ArgumentError(f"there is no figure {quote(name)}{hint}")


@shows_work("reproducing")
def reproduce(
    name: str | int,
    out: str | os.PathLike[str] = "figures",
    *,
    paper_size: bool = False,
    data: str | os.PathLike[str] | None = None,
    download: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Reproduction:
    """Draw one of the two papers' figures, and save the numbers behind it.

    Parameters
    ----------
    name : str or int
        The figure. ``symdyn reproduce`` lists them.
    out : path
        The folder for NAME.pdf, NAME.png and NAME.nc.
    paper_size : bool
        Use the paper's own sizes and numbers of runs, which can take hours.
    data : path, optional
        The folder of the image data sets.
    download : bool
        Allow fetching those that are missing.
    seed : int
        Fixes every random number.
    progress : callable, optional
        Is told the fraction of the work that is done.

    Returns
    -------
    Reproduction
        Its ``data``, its ``figure`` and the ``files`` that were written.

    Examples
    --------
    >>> [file.name for file in symdyn.reproduce("bias-4").files]
    ['bias-4.pdf', 'bias-4.png', 'bias-4.nc']
    """
    recipe, seed = find_figure(name), check_seed(seed)
    folder = Path(out).expanduser()
    _check_writable(folder)
    source = None if data is None else Path(data).expanduser()
    result = recipe.compute(Setting(paper_size, source, download, seed, progress))
    size = "paper" if paper_size else "quick"
    result = dataset.record_provenance(result, "figure", figure=recipe.name, size=size, seed=seed)
    pdf, png, numbers = (folder / f"{recipe.name}{suffix}" for suffix in (".pdf", ".png", ".nc"))
    dataset.save_dataset(result, numbers)  # first, so that a fault in drawing loses no work
    figure = recipe.draw(result)
    save_figure(figure, pdf)
    save_figure(figure, png)
    return Reproduction(result, figure, (pdf, png, numbers))


def _check_writable(folder: Path) -> None:
    """Refuse a wrong folder before the work, and without making it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ArgumentError(f"cannot write into {folder}: {error.strerror}") from error
