"""A model's theory beside runs of SGD, as a check saw them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from symdyn.check.plan import Plan, choose_telling_times
from symdyn.pipeline import Pipeline, solve_model
from symdyn.simulator.simulate import simulate_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THEORY_POINTS, SGD_POINTS, MOST_RUNS = 301, 17, 32
MAX_PANELS = 6
LATEST_PLAIN_TIME = 1000.0
_EARLY = 1 / 50
"""If the first time of interest is less than this share of the last, time is logarithmic."""


@dataclass(frozen=True)
class SideBySide:
    """A plain system of equations has no ``sgd``."""

    theory: xr.Dataset
    sgd: xr.Dataset | None

    def draw(self, names: Any = None, yscale: str | None = None) -> "Figure":
        """By default the observables and the state that change, as far as a page has room."""
        from symdyn.plots.panels import choose_panels
        from symdyn.plots.results import draw_results

        if not names:
            panels = choose_panels(self.theory, None, ["t"], is_grouped=True)
            if len(panels) > MAX_PANELS:  # the observables come last
                panels = panels[: MAX_PANELS - 2] + panels[-2:]
            names = [panel.members for panel in panels]
        results = [self.theory] if self.sgd is None else [self.theory, self.sgd]
        return draw_results(results, names, None, (None, yscale), {})


def _spread_times(telling: np.ndarray, count: int) -> np.ndarray:
    later = telling[telling > 0]
    if len(later) and later[0] < _EARLY * later[-1]:
        return np.geomspace(later[0] / 4, later[-1], count)
    return np.linspace(0, telling.max(), count)


def compare_with_sgd(
    pipeline: Pipeline, plan: Plan, dim: int | None, seed: int, jobs: int | None
) -> SideBySide:
    """The runs are like the check's finer ones, unless the user gave a ``dim``."""
    sgd = simulate_runs(
        pipeline.instance,
        _spread_times(plan.times, SGD_POINTS),
        dim=dim or plan.fine.dim,
        runs=min(plan.runs, MOST_RUNS),
        seed=seed,
        jobs=jobs,
        flow_step=plan.fine.flow_step,
    )
    return SideBySide(solve_model(pipeline, _spread_times(plan.times, THEORY_POINTS)), sgd)


def solve_alone(pipeline: Pipeline, times: np.ndarray | None) -> SideBySide:
    if times is None:
        dynamics = pipeline.dynamics
        times = 1.5 * choose_telling_times(dynamics, dynamics.start(), LATEST_PLAIN_TIME)
    return SideBySide(solve_model(pipeline, _spread_times(np.sort(times), THEORY_POINTS)), None)
