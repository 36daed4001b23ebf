"""Choosing the times, the dimensions and the number of runs of a check.

The sampling error of a mean depends only on the total number of steps, and the bias falls with
the steps in a unit of time. So a fixed budget goes to few runs, at as fine a pace as it allows.
"""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symdyn.core.arguments import check_times, check_whole_number
from symdyn.core.errors import RunError, UnsupportedError
from symdyn.model.schedule import find_schedules
from symdyn.simulator.engines import ReducedEngine
from symdyn.simulator.setup import Setup
from symdyn.simulator.simulate import (
    MAX_DIM,
    MAX_RUNS,
    Runs,
    choose_engine,
    choose_flow_factor,
    sample_runs,
)
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import take_steps

BUDGET = 2e9
"""In the engines' nominal nanoseconds, so that a plan does not depend on the machine."""
TIMES = 8
_LEAST_DIM, _MOST_DIM, _FLOW_DIM = 4000, 1_000_000, 100
_FULL_DIM, _MOST_MODES, _MOST_EXCHANGEABLE = 1000, 2000, 200


class Level(NamedTuple):
    """How one set of runs is made. ``flow_step`` is None unless the model is a gradient flow."""

    dim: int
    flow_step: float | None

    @property
    def pace(self) -> float:
        """The steps in a unit of time."""
        return self.dim / (self.flow_step or 1)


@dataclass(frozen=True, eq=False)
class Plan:
    """The runs at the ``coarse`` level, whose bias is greater, tell that of the ``fine`` one."""

    times: np.ndarray
    runs: int
    fine: Level
    coarse: Level
    random_start: bool


def make_plan(
    dynamics: Dynamics,
    times: Any = None,
    dim: int | None = None,
    runs: int | None = None,
    flow_step: float | None = None,
    random_start: bool = False,
) -> Plan:
    instance = dynamics.instance.restore_units()
    problem, units = dynamics.geometry.problem, instance.block_grams.shape[-1]
    if instance is not dynamics.instance and dim is None and units > _MOST_EXCHANGEABLE:
        raise UnsupportedError(
            f"SGD needs all {units:,} vectors, and the check takes at most {_MOST_EXCHANGEABLE} "
            "unless dim is given; the equations are the same at any width, so check a smaller one"
        )
    runs = (
        (16 if random_start else 32)
        if runs is None
        else check_whole_number(runs, "runs", 2, MAX_RUNS)
    )
    usual = max(_FLOW_DIM if problem.step.gradient_flow else _LEAST_DIM, 10 * units)
    grain = _find_grain(dynamics, random_start)
    least = _round_up(usual, grain) if dim is None else check_whole_number(dim, "dim", 1, MAX_DIM)
    times = None if times is None else np.unique(check_times(times))
    step = choose_flow_factor(instance, least, flow_step, 1.0 if times is None else times[-1])
    setup = Setup(instance, problem, least, 0, least / step, random_start)
    engine = ReducedEngine(setup) if problem.is_plain else choose_engine(setup, "auto", runs)
    affordable = BUDGET / (engine.step_cost * math.ceil(runs / engine.batch))
    if times is None:
        start = dynamics.start()
        if random_start:
            drawn = sample_runs(
                instance, [0], dim=least, runs=1, seed=0, random_start=True, observables=False
            )
            start = flatten_states(dynamics, drawn)[0, 0]
        latest = max(affordable, 1000) * step / least
        if engine.name == "full" and dim is None:  # whose steps are cheaper at the least dimension
            latest *= min((least / _round_up(_FULL_DIM, grain)) ** 2, 100)
        times = choose_telling_times(dynamics, start, latest)
    pace = affordable / times[-1] if times[-1] else 0
    if engine.name == "full" and not problem.step.gradient_flow:
        pace = math.sqrt(pace * least)  # since a step costs in proportion to d
    if problem.step.gradient_flow:
        if flow_step is None:
            step = 4 * _round_number(least / np.clip(pace, least / step, 1000 * least / step))
        return Plan(times, runs, Level(least, step / 4), Level(least, step), random_start)
    if dim is None:
        least = _round_up(int(_round_number(np.clip(pace, max(400, 10 * units), _MOST_DIM))), grain)
    other = least // 8 if least // 8 >= max(200, 10 * units, grain) else 4 * least
    if engine.name == "full" and least // 4 >= max(100, 10 * units, grain):
        other = least // 4
    other = _round_up(other, grain)
    return Plan(
        times, runs, Level(max(least, other), None), Level(min(least, other), None), random_start
    )


def _find_grain(dynamics: Dynamics, random_start: bool) -> int:
    """A dimension at whose multiples every mode of a spectrum can hold its overlaps."""
    if not (spectrum := dynamics.formulation.spectrum):
        return 1
    if random_start:
        raise UnsupportedError(
            "with a spectrum the check starts from the declared overlaps, not from random ones"
        )
    modes = spectrum.count_modes(dynamics.instance.numbers)
    if modes and modes > _MOST_MODES:
        raise UnsupportedError(
            f"SGD needs a coordinate for each of the {modes:,} modes, and the check takes at most "
            f"{_MOST_MODES:,}; the equations are the same for fewer, so check with those"
        )
    return modes * dynamics.geometry.starts.shape[-1] if modes else 1


def _round_up(dim: int, grain: int) -> int:
    return -(-dim // grain) * grain


def flatten_states(dynamics: Dynamics, runs: Runs) -> np.ndarray:
    """The runs' states as the theory holds them, by run and time."""
    first = next(iter(runs.values.values()))
    states = np.empty((*first.shape[:2], dynamics.size))
    blocks = dynamics.geometry.problem.inputs.blocks
    for variable in dynamics.variables:
        places = dynamics.positions[variable.name]
        if not (variable.whole and blocks):
            states[..., places] = runs.values[variable.name]
            continue
        for own, block in zip(places, blocks.names, strict=True):
            states[..., own] = runs.values[f"{variable.whole}_{block}"]
    return states


def _round_number(value: float) -> float:
    return float(f"{value:.2g}")


def choose_telling_times(dynamics: Dynamics, start: np.ndarray, latest: float) -> np.ndarray:
    """Times at equal distances along the path that the state takes until it settles or explodes."""
    measure = dynamics.geometry.sizes if dynamics.instance.declaration.learning else np.abs
    ode = dynamics.ode(latest, 1e-6, start)
    timed, bound = bool(find_schedules(dynamics.instance)), 100 * max(np.abs(start).max(), 1)
    times, path, travelled = [0.0], [start], 0.0
    with suppress(RunError):  # what there is of the path will do
        for step in itertools.islice(take_steps(ode, latest), 5000):
            moved = np.abs(step.y - path[-1]).max()
            travelled += moved
            times.append(step.end)
            path.append(step.y)
            settled = moved * (latest - step.end) < 1e-3 * travelled * (step.end - step.start)
            if np.abs(step.y).max() > bound or (settled and not timed):
                break
    sizes = np.maximum.accumulate([measure(y) for y in path])
    sizes = np.maximum(sizes, np.minimum(sizes[-1], 1)).clip(min=1e-140)[1:]
    distance = np.r_[0, np.cumsum(np.abs(np.diff(path, axis=0) / sizes).max(axis=1, initial=0))]
    shares = np.arange(1, TIMES + 1) / TIMES
    if distance[-1] < 1e-6:
        chosen = shares * min(latest, 10)
    else:
        chosen = np.interp(0.98 * shares * distance[-1], distance, times)
    return np.unique([_round_number(time) for time in chosen])
