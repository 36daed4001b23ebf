"""Possible parameters, times and states at which two formulas can be compared."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError, SymdynError
from symdyn.model.declaration import LearningProblem
from symdyn.model.instance import Instance, instantiate
from symdyn.model.values import read_value
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.geometry import factor_gram_matrix
from symdyn.solve.integrate import take_steps

POINTS = 32
"""How many usual points there are, and how many on the solution."""
PLACES = {
    "usual": "near the start",
    "path": "on the solution",
    "break": "next to a break",
    "wide": "away from the solution",
}
_WIDE_POINTS = 600
_WIDE_ENTRIES = 20_000  # of the state, in all of them
_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Point:
    """``place`` is a key of `PLACES`."""

    dynamics: Dynamics
    t: float
    y: np.ndarray
    place: str

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        """The derived rates and observables."""
        dynamics = self.dynamics
        observed = zip(dynamics.observable_names, dynamics.observables(self.t, self.y), strict=True)
        return dynamics.split_state(dynamics.rhs(self.t, self.y)) | dict(observed)


def list_free_parameters(instance: Instance) -> list[str]:
    """Arrays, and the numbers that are neither widths nor formulas in other parameters."""
    declaration = instance.declaration.learning or instance.declaration
    sizes = [size for use in declaration.uses for size in use.extents if isinstance(size, sp.Basic)]
    parts = (*declaration.variables, *getattr(declaration, "vectors", ()))
    if isinstance(declaration, LearningProblem):
        sizes += [declaration.step.batch, *(each.count for each in declaration.inputs.randoms)]
    widths = sp.Tuple(*sizes, *(size for part in parts for size in part.shape))
    names = []
    for name, value in instance.declaration.parameters.items():
        if name in instance.settings:
            value = read_value(instance.settings[name], declaration.parameters, name)
        is_formula = isinstance(value, sp.Basic) and value.free_symbols
        if np.ndim(instance.numbers[name]) or not (is_formula or widths.has(sp.Symbol(name))):
            names.append(name)
    return names


def vary_parameters(
    instance: Instance, names: Collection[str], source: np.random.Generator, spread: float = 0.4
) -> Iterator[Instance]:
    """Instances without end. Parameters are redrawn in turn, and impossible draws are dropped."""
    declaration, current = instance.declaration.learning or instance.declaration, instance
    settings = {n: v for n, v in instance.settings.items() if n in declaration.parameters}
    scalars = (
        name for name in list_free_parameters(instance) if not np.ndim(instance.numbers[name])
    )
    settings |= {name: instance.numbers[name] for name in scalars}
    while True:
        for name in names:
            with suppress(ModelError):
                trial = settings | {name: _draw_near(instance.numbers[name], source, spread)}
                current, settings = instantiate(declaration, trial), trial
        yield current


def _draw_near(value: Any, source: np.random.Generator, spread: float) -> Any:
    if not np.ndim(value):
        return value * np.exp(spread * source.normal()) if value else source.uniform(0.05, 0.6)
    change = source.normal(size=value.shape) * 0.15 * (np.abs(value).max() or 1.0)
    if value.ndim == 2 and np.array_equal(value, value.T):
        change = (change + change.T) / np.sqrt(2 * len(value))
    return value + change


@dataclass(frozen=True, eq=False)
class PointSampler:
    """The ``varied`` parameters are redrawn, and the ``frozen`` scalars keep their start."""

    dynamics: Dynamics
    varied: list[str]
    frozen: list[str]
    source: np.random.Generator

    @property
    def _is_learning(self) -> bool:
        return self.dynamics.instance.declaration.learning is not None

    @property
    def places_with_values(self) -> tuple[str, ...]:
        """Where a formula must be finite. Training ends on the edge of the possible overlaps."""
        return ("usual",) if self._is_learning else ("usual", "path")

    @cached_property
    def usual(self) -> list[Point]:
        times = self.source.permutation(np.geomspace(1e-2, 1e4, POINTS))
        pairs = zip(times, self._vary_dynamics(0.4), strict=False)
        return [Point(bound, t, self._draw_state(bound, 0), "usual") for t, bound in pairs]

    @cached_property
    def on_path(self) -> list[Point]:
        """Each is moved a little, since a difference exactly on a surface is none."""
        steps, dynamics = [], self.dynamics
        for horizon in (1e15, 1e3, 1.0):  # a schedule may not last
            with suppress(SymdynError):
                walk = take_steps(dynamics.ode(horizon, 1e-4), horizon)
                for step in itertools.islice(walk, _STEPS if dynamics.is_exact else _STEPS // 5):
                    steps.append((step.end, step.y))
            if steps:
                break
        points = []
        for t, y in steps[:: len(steps) // (2 * POINTS) + 1]:
            other = self._draw_state(dynamics, 0)
            if not self._is_learning:
                other = np.where(y, y * self.source.normal(size=len(y)), 1e-20 * other)
            points.append(Point(dynamics, t * (1 + 1e-7), y + 1e-7 * (other - y), "path"))
        return points

    @cached_property
    def wide(self) -> list[Point]:
        """Ever further out. Every other one has the parameters that are set."""
        count = np.clip(_WIDE_ENTRIES // self.dynamics.size, 2 * POINTS, _WIDE_POINTS)
        most = 6.0 if self._is_learning else 15.0
        if not self.dynamics.is_exact:
            count, most = 2 * POINTS, 1.5
        others = itertools.cycle(list(itertools.islice(self._vary_dynamics(3.0), POINTS // 2)))
        points = []
        for k, share in enumerate(np.linspace(0, 1, count + 1)[1:] ** 2):
            bound = next(others) if k % 2 else self.dynamics
            t = 10 ** self.source.uniform(-15 * share, 15 * share)
            points.append(Point(bound, t, self._draw_state(bound, 0.5 + most * share), "wide"))
        return points

    @cached_property
    def extremes(self) -> list[Point]:
        """Points beyond any break, which serve to find it."""
        y = self._draw_state(self.dynamics, 0)
        points = [Point(self.dynamics, t, y, "wide") for t in (1e-100, 1e100)]
        for k in range(0 if self._is_learning else len(y)):
            for value in (1e-100, -1e-100, 1e100, -1e100):
                moved = np.where(np.arange(len(y)) == k, value, y)
                points.append(Point(self.dynamics, 1.0, moved, "wide"))
        return points

    def _vary_dynamics(self, spread: float) -> Iterator[Dynamics]:
        if not self.varied:
            return itertools.repeat(self.dynamics)
        draws = vary_parameters(self.dynamics.instance, self.varied, self.source, spread)
        # The first draws are skipped: some parameters can move only once others have.
        return map(self.dynamics.bind_other, itertools.islice(draws, 3, None))

    def _draw_state(self, dynamics: Dynamics, decades: float) -> np.ndarray:
        """Within so many ``decades`` of 1, of any sign; or with none, one of the usual size."""
        start, source = dynamics.start(), self.source
        y = source.normal(size=len(start))
        if not self._is_learning:
            y = np.where(start != 0, start, 0.5) * np.exp(0.5 * y)
        if decades:
            far = source.choice([-1, 1], len(y)) * 10 ** source.uniform(-decades, decades, len(y))
            y = np.where(source.random(len(y)) < source.choice([1 / len(y), 1]), far, y)
        if self._is_learning:
            starts = dynamics.geometry.starts
            vectors = np.array([self._draw_vectors(dynamics, gram, decades) for gram in starts])
            y = dynamics.geometry.with_grams(y, vectors @ vectors.mT)
            moments = {update.moment for update in dynamics.geometry.problem.step.updates}
            for variable in dynamics.variables:
                if (variable.whole or variable.name) in moments:
                    y[dynamics.positions[variable.name]] **= 2
        for name in self.frozen:
            y[dynamics.positions[name]] = start[dynamics.positions[name]]
        return y

    def _draw_vectors(self, dynamics: Dynamics, gram: np.ndarray, decades: float) -> np.ndarray:
        """A row for each vector. Far out, some lie nearly along another, or across all others."""
        geometry, source = dynamics.geometry, self.source
        count, lengths = len(gram), np.sqrt(np.diag(gram))
        vectors = np.hstack([factor_gram_matrix(gram), np.zeros((count, 2))])
        for vector in geometry.problem.vectors:
            for unit in geometry.units[vector.name].ravel() if vector.trained else ():
                direction = source.normal(size=count + 2)
                length = np.exp(0.5 * source.normal()) * 10 ** source.uniform(-decades, decades)
                if decades and source.random() < 0.7:
                    axis = np.vstack([vectors, np.eye(count + 2)[-1]])[source.integers(count + 1)]
                    axis = source.choice([-1, 1]) * axis / (np.linalg.norm(axis) or 1)
                    direction = axis + 10 ** source.uniform(-min(decades, 4), 0) * direction
                if geometry.problem.step.keeps_length(vector.name):
                    length = lengths[unit]
                vectors[unit] = length * direction / np.linalg.norm(direction)
        return vectors
