"""What a module must provide for `symdyn reproduce` to draw one of its figures."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from symdyn.core.progress import Progress


@dataclass(frozen=True)
class Setting:
    """The user's choices for one figure."""

    paper_size: bool = False
    data: Path | None = None
    download: bool = False
    seed: int = 0
    progress: Progress | None = None


@dataclass(frozen=True)
class Recipe:
    """``compute`` makes the data, which is saved beside the figure that ``draw`` makes of it."""

    name: str
    summary: str
    compute: Callable[[Setting], xr.Dataset]
    draw: Callable[[xr.Dataset], Figure]
    needs_data: bool = False
