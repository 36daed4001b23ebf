"""Possible parameters and states, drawn at random, at which two formulas can be compared."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import sympy as sp

from symdyn.core.errors import ModelError
from symdyn.model.declaration import LearningProblem
from symdyn.model.instance import Instance, instantiate
from symdyn.model.values import read_value
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.geometry import factor_gram_matrix


def list_free_parameters(instance: Instance) -> list[str]:
    """Arrays, and the numbers that are neither widths nor formulas in other parameters."""
    declaration = instance.declaration
    sizes = [size for use in declaration.uses for size in use.extents if isinstance(size, sp.Basic)]
    parts = (*declaration.variables, *getattr(declaration, "vectors", ()))
    widths = sp.Tuple(*sizes, *(size for part in parts for size in part.shape))
    names = []
    for name, value in declaration.parameters.items():
        if name in instance.settings:
            value = read_value(instance.settings[name], declaration.parameters, name)
        is_formula = isinstance(value, sp.Basic) and value.free_symbols
        if np.ndim(instance.numbers[name]) or not (is_formula or widths.has(sp.Symbol(name))):
            names.append(name)
    return names


def vary_parameters(
    instance: Instance, names: Collection[str], source: np.random.Generator
) -> Iterator[Instance]:
    """Instances without end. Parameters are redrawn in turn, and impossible draws are dropped."""
    declaration, current = instance.declaration, instance
    settings = {n: v for n, v in instance.settings.items() if n in declaration.parameters}
    scalars = (
        name for name in list_free_parameters(instance) if not np.ndim(instance.numbers[name])
    )
    settings |= {name: instance.numbers[name] for name in scalars}
    while True:
        for name in names:
            with suppress(ModelError):
                trial = settings | {name: _draw_near(instance.numbers[name], source)}
                current, settings = instantiate(declaration, trial), trial
        yield current


def _draw_near(value: Any, source: np.random.Generator) -> Any:
    if not np.ndim(value):
        return value * np.exp(0.4 * source.normal()) if value else source.uniform(0.05, 0.6)
    change = source.normal(size=value.shape) * 0.15 * (np.abs(value).max() or 1.0)
    if value.ndim == 2 and np.array_equal(value, value.T):
        change = (change + change.T) / np.sqrt(2 * len(value))
    return value + change


def draw_random_state(dynamics: Dynamics, source: np.random.Generator) -> np.ndarray:
    """The overlaps of random trained vectors with the declared fixed ones, and random scalars."""
    problem, start = dynamics.instance.declaration, dynamics.start()
    if not isinstance(problem, LearningProblem):
        return np.where(start != 0, start, 0.5) * np.exp(0.5 * source.normal(size=len(start)))
    geometry = dynamics.geometry
    count, lengths = len(geometry.start), np.sqrt(np.diag(geometry.start))
    vectors = factor_gram_matrix(geometry.start)
    vectors = np.hstack([vectors, np.zeros((count, 2))])
    for vector in problem.vectors:
        for unit in geometry.units[vector.name].ravel() if vector.trained else ():
            direction = source.normal(size=count + 2)
            on_sphere = problem.step.keeps_length(vector.name)
            length = lengths[unit] if on_sphere else np.exp(0.5 * source.normal())
            vectors[unit] = length * direction / np.linalg.norm(direction)
    y = source.normal(size=len(start))
    places, rows, columns = geometry.overlaps
    y[places] = (vectors @ vectors.T)[rows, columns]
    return y
