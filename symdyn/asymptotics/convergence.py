"""The order at which a composite's error really falls, as the small parameter tends to 0."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.asymptotics.code import CompiledComposite, evaluate_composite, load_composite
from symdyn.asymptotics.comparison import pair_curves
from symdyn.asymptotics.composite_reference import FullSolution, solve_full_problem
from symdyn.asymptotics.context import OutOfReach
from symdyn.asymptotics.expansion import Expansion
from symdyn.core.errors import RunError
from symdyn.model.functions import Kinked

EXACT = 2e-7
"""A relative error below this is that of the numerical solutions."""
FLOOR = 1e-5
"""An error that stops falling below this has met that of a layer's numerical start."""
LARGE = 0.25
"""A relative error above this shows nothing about its order."""
CLOSE = 0.95
"""A slope of this share of the predicted order confirms it."""
LOGARITHMIC = 0.7
"""A slope of this share of the predicted order may fall short only because of logarithms."""
NEAR_KINK = 0.1
"""The share of the time of a kink, on each side of it, that counts as being at the kink."""
DECADES = 12
"""By how many decades the time scales may differ for a solution in double precision."""
DEEP_DECADES = 18
"""The same, if errors as large as a millionth will do."""
CHEAP_WIDTH = 64
"""With more units than this, the check approaches such stiff equations in shorter steps."""
SHARPEST = 3
"""By how many decades a blow-up's end may be shorter than its run-up, if it is to be timed."""


class MeasuredError(NamedTuple):
    """The largest error of any output, relative to that output's largest size."""

    everywhere: float
    between_kinks: float
    timing: float
    """How much of it the timing of the numerical solution could account for."""


def list_errors(solution: FullSolution, composite: CompiledComposite, small: float) -> np.ndarray:
    """The relative error of each output (row) at each time (column)."""
    rows = evaluate_composite(composite, solution.times, small)
    errors = []
    for (_, _, place), exact, scale in zip(
        composite.places, solution.outputs, solution.scales, strict=True
    ):
        errors.append(np.abs(rows[:, place] - exact).reshape(len(rows), -1).max(axis=1) / scale)
    return np.array(errors)


def measure_errors(
    expansion: Expansion, small: float, composite: CompiledComposite
) -> MeasuredError:
    solution = solve_full_problem(expansion, small, expansion.uniform_reach)
    if solution.failure:
        raise RunError(f"the full equations could not be solved: {solution.failure}")
    errors, kinks = list_errors(solution, composite, small).max(axis=0), solution.kink_times
    is_near = (np.abs(solution.times[:, None] - kinks) < NEAR_KINK * kinks).any(axis=1)
    timing = max(
        (pair_curves(solution.times, output, output, solution.tolerance).slack / scale).max()
        for output, scale in zip(solution.outputs, solution.scales, strict=True)
    )
    return MeasuredError(float(errors.max()), float(errors[~is_near].max()), float(timing))


def _choose_trial_values(expansion: Expansion) -> list[float]:
    """At each value the error should be a tenth of that at the last."""
    times = [layer.time_exponent for layer in expansion.layers]
    span = max([max(times) - min(times), *(layer.balance.theta for layer in expansion.layers[1:])])
    order = expansion.error_order or Fraction(1)
    if expansion.bridge:  # its order is low, and shows only where the time scales are far apart
        most = min(Fraction(DEEP_DECADES), SHARPEST * span / expansion.layers[-1].balance.theta)
        is_cheap = expansion.context.numbers.width <= CHEAP_WIDTH
        unit, first = (max(order, span / 3), 2) if is_cheap else (max(order, span), 5)
    else:
        most, unit, first = Fraction(DECADES), max(order, span / 2), 2
    return [10.0 ** float(-k / unit) for k in range(first, DECADES + 1) if k * span / unit <= most]


def _is_analytic(expansion: Expansion) -> bool:
    """Whether the equations have power series everywhere, as the predicted order assumes."""
    chart = expansion.problem.chart
    formulas = sp.Tuple(*chart.rates.values(), *chart.outputs.values())
    roots = (power for power in formulas.atoms(sp.Pow) if not power.exp.is_Integer)
    return not formulas.has(Kinked) and not any(root.base.has(*chart.rates) for root in roots)


def _find_noise(errors: Mapping[float, float]) -> float:
    """The size below which errors are those of the numerical solutions, and show no order."""
    stalled = [a for a, b in pairwise(errors.values()) if a < FLOOR and b > 0.9 * a]
    return 10 * max(stalled, default=EXACT / 1000)


def _list_slopes(errors: Mapping[float, float]) -> list[float]:
    """Between errors that are neither noise nor saturated."""
    resolved = [small for small, error in errors.items() if _find_noise(errors) < error < LARGE]
    return [math.log(errors[a] / errors[b]) / math.log(a / b) for a, b in pairwise(resolved)]


def _is_exact(errors: Mapping[float, float]) -> bool:
    return errors[min(errors)] < max(EXACT, _find_noise(errors))


def _is_decided(errors: Mapping[float, float], expansion: Expansion) -> bool:
    """Whether smaller values would show nothing new.

    In analytic equations one slope confirms the predicted order. A kink or a root can add a
    slower term that shows late, so there the error is followed until it has, or down to noise.
    """
    predicted, slopes = expansion.error_order, _list_slopes(errors)
    if _is_exact(errors):
        return True
    if not slopes or predicted is None:
        return False
    if slopes[-1] >= CLOSE * predicted:
        return _is_analytic(expansion)
    if len(slopes) < (2 if expansion.bridge else 3):
        return False
    if _is_analytic(expansion) and _judge_order(errors, expansion) == predicted:
        return True
    return bool(np.ptp(slopes[-3:]) < 0.01 * min(float(predicted), 1))


def _judge_order(errors: Mapping[float, float], expansion: Expansion) -> Fraction | None:
    """The predicted order if the errors bear it out, or else the one that they show, if any."""
    predicted, slopes = expansion.error_order or Fraction(1), _list_slopes(errors)
    small = min(errors)
    error = errors[small]
    if _is_exact(errors) and not slopes:
        return predicted
    if error >= LARGE:  # as at a jump; but at a singular term the errors would be erratic
        latest = list(errors.values())[-3:]
        return Fraction() if np.ptp(latest) < 0.1 * error else None
    if not slopes:
        return None
    slope = slopes[-1]
    powers_of_log = (predicted - slope) * math.log(1 / small)
    is_logarithm = slope >= LOGARITHMIC * predicted and powers_of_log < expansion.order + 1.5
    if slope >= CLOSE * predicted or is_logarithm:
        return predicted
    if len(slopes) < 2 and not _is_exact(errors):
        return None
    # Something that the exponents do not show is slower. Its order is rounded down in doubt.
    unit, least = min(predicted, Fraction(1)), max(min(slopes[-2:]), 0)
    halves = unit / 2 * round(2 * slope / unit)
    if abs(slope - halves) < 0.06 * unit:
        return halves
    return unit / 12 * math.floor(12 * least / unit + 0.25)


def confirm_error_order(expansion: Expansion) -> Expansion:
    """The expansion with the orders that its error is measured to have, if it converges."""
    composite = load_composite(expansion)
    everywhere: dict[float, float] = {}
    between: dict[float, float] = {}
    for small in _choose_trial_values(expansion):
        expansion.context.work.spend()
        with suppress(RunError, ArithmeticError, ValueError, TypeError):
            measured = measure_errors(expansion, small, composite)
            is_mistimed = len(everywhere) > 1 and EXACT < measured.everywhere < measured.timing
            if math.isfinite(measured.everywhere) and not is_mistimed:
                everywhere[small], between[small] = measured.everywhere, measured.between_kinks
        if small not in everywhere:
            if everywhere:  # at smaller values the full equations are only stiffer
                break
            continue
        if _is_decided(everywhere, expansion) and _is_decided(between, expansion):
            break

    error = between[min(between)] if between else math.inf
    if expansion.error_order is None:
        if everywhere and everywhere[min(everywhere)] < EXACT:
            return replace(expansion, errors=everywhere)
    elif error < LARGE and (smooth := _judge_order(between, expansion)):
        is_slow = smooth < expansion.error_order
        # Corrections that gain nothing are not kept.
        least = expansion.error_order * Fraction(expansion.order, expansion.order + 1)
        is_useful = not is_slow or (smooth > max(least, expansion.error_order / 4) and error < 0.02)
        if is_useful and (uniform := _judge_order(everywhere, expansion)) is not None:
            return replace(
                expansion,
                errors=everywhere,
                error_order=min(uniform, smooth),
                order_between_kinks=smooth if uniform < smooth else None,
            )
    found = ", ".join(f"{error:.2g} at {small:.2g}" for small, error in everywhere.items())
    raise OutOfReach(
        "the expansion does not approach the numerical solution as it should "
        f"(relative errors: {found or 'none could be computed'}), so it is withheld"
    )
