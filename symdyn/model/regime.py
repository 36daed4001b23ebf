"""Where a finite dimension is too small for the limit that the equations describe."""

from collections.abc import Iterator

import numpy as np

from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.instance import Instance
from symdyn.model.step import Step
from symdyn.model.values import evaluate_entries

LARGEST_TOP_STEP = 0.1
"""Of η × variance/d in any direction. The mean loss is then off by about a fifth of it."""
LEAST_MEMORY = 50
"""Of (1 - β) d. A fixed β is then off by about 0.3 over it."""
_MANY_MODES = 30  # from which on a list of eigenvalues is taken to be that of real coordinates
_LOOKS = 33


def list_regime_caveats(instance: Instance, dim: int | None, horizon: float) -> Iterator[str]:
    """Without ``dim``, a spectrum of many modes is taken to have one coordinate for each."""
    problem = instance.declaration
    if not isinstance(problem, LearningProblem) or problem.step.gradient_flow:
        return
    spectrum, times = problem.inputs.spectrum, np.linspace(0, horizon, _LOOKS)
    momentum = np.max(instance.value(problem.step.momentum, t=times)) if dim else 0
    if dim and momentum and (memory := (1 - momentum) * dim) < LEAST_MEMORY:
        yield (
            f"(1 - momentum) d is only {memory:.3g}, so the velocity remembers for a time that "
            f"the equations leave out{_advise_velocity(problem.step, memory, dim)}"
        )
    if dim is None and spectrum and (spectrum.count_modes(instance.numbers) or 0) >= _MANY_MODES:
        dim = spectrum.count_modes(instance.numbers)
    if not (dim and problem.inputs.blocks and problem.step.optimizer == "sgd"):
        return
    if (step := _measure_top_step(instance, problem, times) / dim) > LARGEST_TOP_STEP:
        yield (
            f"at d = {dim:,} the top mode takes steps of η × variance/d = {step:.2g}, and the "
            f"equations need less than {LARGEST_TOP_STEP}. They may be off by {step / 5:.0%} "
            "of the mean loss, and single runs by more; lower the learning rate"
        )


def _advise_velocity(step: Step, memory: float, dim: int) -> str:
    """The entries are spelt out only where the velocity holds one gradient and nothing else."""
    if step.optimizer != "sgd":
        return ""
    update, *others = step.updates
    has_extras = others or update.layer.shape or update.along or update.decay != 0
    if has_extras or not update.follows_gradient:
        return ". Declare it as a trained vector, and pass each term of the step through it"
    w = update.layer.name
    return (
        f". In place of momentum, declare a trained vector m with the learning rate 1, leave the "
        f'rate of {w} as it is, and give the updates m = {{ input = "-grad({w})", '
        f"m = -{memory:.3g} }} and {w} = {{ m = {dim} }}"
    )


def _measure_top_step(instance: Instance, problem: LearningProblem, times: np.ndarray) -> float:
    """The largest product of an effective rate and a variance. Rates take the first state."""
    numbers = instance.numbers | instance.start()
    if spectrum := problem.inputs.spectrum:
        top = spectrum.find_rules(numbers).top
        numbers[spectrum.name] = np.append(top, numbers[spectrum.name][1:])
    updates = [x for x in problem.step.updates if x.layer in problem.vectors and x.drive != 0]
    edge, largest = Instance(problem, numbers, {}), 0.0
    for t in times if any(formula.has(TIME) for formula in problem.formulas()) else times[:1]:
        variance = max(edge.evaluate_by_block(x, t=t).max() for x in problem.inputs.variances)
        for update in updates:
            rate, shape = update.rate / (1 - problem.step.momentum), instance.shape(update.layer)
            rates = evaluate_entries(rate, shape, numbers | {"t": t}, "learning_rate")
            largest = max(largest, variance * rates.max())
    return largest
