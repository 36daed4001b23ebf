"""Narrow, smooth peaks of the rates in the state, which a long step would pass over."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import sympy as sp

from symdyn.core.roots import bisect
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import TIME, PlainSystem
from symdyn.model.evaluate import make_function
from symdyn.model.functions import FUNCTIONS
from symdyn.model.instance import Instance
from symdyn.solve.ode import Field, SolverStep

_NODES = (1 - np.cos(np.pi * (np.arange(6) + 0.5) / 6)) / 2


def find_pulse_levels(instance: Instance, positions: dict[str, np.ndarray]) -> Field | None:
    """The `Ode.pulses` of a plain system. Gaussian averages smooth out those of other models."""
    system = instance.declaration
    if not isinstance(system, PlainSystem) or not (found := _make_level_function(system)):
        return None
    names, function = found
    fixed = {name: instance.numbers[name] for name in names if name not in positions}

    def levels(t: float, y: np.ndarray) -> np.ndarray:
        values = (fixed[name] if name in fixed else y[positions[name]] for name in names)
        with np.errstate(all="ignore"):
            return np.array(function(t, *values))

    return levels


@lru_cache(maxsize=64)
def _make_level_function(system: PlainSystem) -> tuple[list[str], Field] | None:
    state = {variable.name for variable in system.variables}
    found = {level for rate in system.rates.values() for level in list_pulse_levels(rate)}
    levels = [x for x in found if find_atoms_named(x, state) and not x.has(sp.Indexed, sp.Sum)]
    levels = [x for x in levels if not any(symbol.is_integer for symbol in x.free_symbols)]
    if not levels:
        return None
    symbols = sorted(sp.Tuple(*levels).free_symbols - {TIME}, key=str)
    return list(map(str, symbols)), make_function([TIME, *symbols], list(sp.ordered(levels)))


def list_pulse_levels(expr: sp.Expr, is_enclosed: bool = False) -> Iterator[sp.Expr]:
    """What vanishes in the middle of a bump or of a smooth step.

    A bump is a square, or the like, that is enclosed in a function or a divisor.
    """
    row = FUNCTIONS.get(type(expr).__name__)
    is_square = isinstance(expr, sp.cosh) or (expr.is_Pow and expr.exp.is_even)
    if (row and row.bends) or (is_enclosed and is_square):
        yield expr.args[0]
    is_enclosed = is_enclosed or bool(row) or (expr.is_Pow and not expr.exp.is_positive)
    for argument in expr.args:
        yield from list_pulse_levels(argument, is_enclosed)


def find_skipped_pulse(
    step: SolverStep, first: np.ndarray, goal: float, is_sliding: bool
) -> float | None:
    """The time of a peak that ``step``, from the state ``first``, did not see.

    The rates of a sliding state may hide a peak until it tears the state off the surface.
    """
    ode = step.ode
    assert ode.pulses
    before = ode.pulses(step.start, first)
    crossed = np.flatnonzero(before * np.sign(ode.pulses(step.end, step.y)) < 0)
    if not len(crossed):
        return None
    path, length = step.interpolant(), step.end - step.start
    rates = np.array([ode.rhs(t, path(t)) for t in step.start + length * _NODES])
    fit = np.polynomial.polynomial.polyfit(_NODES, np.nan_to_num(rates), len(_NODES) - 1)
    tolerance = 1e3 * (ode.rtol * np.maximum(np.abs(first), np.abs(step.y)) + step.floors)
    levels = ode.pulses

    def find_zero(k: int) -> float:
        return bisect(lambda t: levels(t, path(t))[k] * before[k] <= 0, step.start, step.end, 52)[1]

    for t in sorted(map(find_zero, crossed.tolist())):
        expected = np.polynomial.polynomial.polyval((t - step.start) / (length or 1.0), fit)
        is_inside = min(t - step.start, goal - t) > 1e-10 * t
        is_unseen = (np.abs(ode.rhs(t, path(t)) - expected) * length > tolerance).any()
        if is_inside and (is_unseen or is_sliding):
            return float(t)
    return None
