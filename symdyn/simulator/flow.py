"""The default factor on the learning rates that makes SGD follow a gradient flow."""

import math

import numpy as np

from symdyn.core.errors import ModelError
from symdyn.model.axes import I
from symdyn.model.declaration import NOISE, TIME, LearningProblem
from symdyn.model.evaluate import evaluate
from symdyn.model.instance import Instance
from symdyn.model.step import Layer, Update

EFFECTIVE_STEP = 0.01
SCALAR_MARGIN = 10
"""A scalar's step is d times smaller than its rate, but its noise is not averaged over d axes."""

_SAMPLES, _NUDGE = 64, 1e-4


def choose_flow_step(
    instance: Instance, problem: LearningProblem, dim: int, horizon: float
) -> float:
    """The factor at which a step of any layer changes the output by about 1% of the residual."""
    known = instance.numbers | instance.start()

    def find_top_rate(update: Update) -> float:
        rate = update.rate / (1 - problem.step.momentum)
        times = np.linspace(0, horizon, 1001 if rate.has(TIME) else 1)[:, None]
        units = np.arange(math.prod(instance.shape(update.layer)))
        return float(np.max(evaluate(rate, {**known, "t": times, I: units}, "learning_rate")))

    largest = max(
        find_top_rate(update)
        * _measure_sensitivity(instance, problem, update.layer)
        * (SCALAR_MARGIN / dim if update.layer in problem.scalars else 1)
        for update in problem.step.updates
    )
    return float(f"{EFFECTIVE_STEP / largest:.1g}") if 0 < largest < math.inf else EFFECTIVE_STEP


def _measure_sensitivity(instance: Instance, problem: LearningProblem, layer: Layer) -> float:
    """The squared length of the output's gradient by a layer, at typical fields.

    It may grow in training, so it is taken as no less than that of a plain mean over the units.
    """
    if problem.output is None:
        return 1.0
    source, start = np.random.default_rng(0), instance.start()
    point = {v.name: source.normal(size=(*instance.shape(v), _SAMPLES)) for v in problem.vectors}
    point |= {name: value[..., None] for name, value in start.items()}
    point |= {str(NOISE): source.normal(size=_SAMPLES), "t": np.zeros(1)}
    for variable in problem.inputs.randoms:
        normals = source.normal(size=(*instance.shape(variable), _SAMPLES))
        point[variable.name] = variable.draw(normals, instance.numbers | {"t": 0.0})
    nudge = _NUDGE * source.choice([-1, 1], size=(*instance.shape(layer), _SAMPLES))
    try:
        before = instance.value(problem.output, **point)
        after = instance.value(problem.output, **point | {layer.name: point[layer.name] + nudge})
    except ModelError:  # more terms than formulas may be evaluated with
        return 1.0
    slopes = np.nan_to_num((after - before) / _NUDGE, posinf=0, neginf=0)
    return max(float(np.mean(slopes**2)), 1 / math.prod(instance.shape(layer)))
