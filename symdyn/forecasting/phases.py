"""Read a forecast in the three phases of "Bias in Motion", by solving its nearest mixture."""

from dataclasses import dataclass

import numpy as np

from symdyn.closed_form.solution import derive_closed_form
from symdyn.core.arguments import MAX_STEP
from symdyn.core.errors import UnsupportedError
from symdyn.forecasting import landmarks
from symdyn.forecasting.landmarks import Curves
from symdyn.forecasting.mixture import Mixture
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.pipeline import Pipeline, solve_model

SETTLED = 30
"""Time scales after which the last phase is read."""


@dataclass(frozen=True)
class ForecastPhase:
    """Which group has the lower loss at ``step``, in the mixture and in the forecast."""

    driver: str
    step: int
    mixture_favours: str | None
    forecast_favours: str | None


@dataclass(frozen=True)
class Explanation:
    """In steps. ``misfit`` is the largest difference in a group's loss from the forecast."""

    timescales: dict[str, float]
    phases: list[ForecastPhase]
    crossings: list[float]
    misfit: float


def explain_phases(
    mixture: Mixture, names: list[str], forecast: Curves, last: int
) -> tuple[Explanation, Curves]:
    """The phases, and the mixture's losses. Both sets of curves are in the order of ``names``."""
    instance = instantiate(read_model("teacher_mixture"), mixture.parameters)
    pipeline = Pipeline(instance)
    solution = derive_closed_form(pipeline.equations)
    scales = {
        str(state): mixture.dim * float(solution.evaluate(formula, instance.numbers))
        for state, formula in solution.timescales.items()
    }
    if min(scales.values()) <= 0:
        raise UnsupportedError("the nearest mixture diverges at this rate, so it has no phases")
    outputs = ["loss_plus" if name == mixture.plus else "loss_minus" for name in names]

    def curves(steps: np.ndarray) -> np.ndarray:
        solved = solve_model(pipeline, steps / mixture.dim)
        return np.column_stack([solved[output].values for output in outputs])

    def favoured(losses: Curves, step: int) -> str | None:
        pair = losses(np.array([step]))[0]
        return names[pair.argmin()] if np.ptp(pair) > landmarks.SAME_GAP * pair.max() else None

    # The shift is learnt first, and is a phase of its own only if it is learnt much faster.
    ends = {"label imbalance": scales["M"]} if scales["M"] < scales["R_plus"] / 2 else {}
    ends |= {"variance": scales["R_plus"], "representation": SETTLED * max(scales.values())}
    steps = {driver: int(np.clip(end, 1, MAX_STEP)) for driver, end in ends.items()}
    phases = [
        ForecastPhase(key, n, favoured(curves, n), favoured(forecast, n))
        for key, n in steps.items()
    ]
    (crossings,) = landmarks.find_crossings(curves, names, last).values()
    grid = landmarks.make_step_grid(last)
    misfit = float(np.abs(curves(grid) - forecast(grid)).max())
    return Explanation(scales, phases, crossings, misfit), curves
