"""Exchanging the units of a layer: where symmetric points lie, and what to call them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.analysis.landscape import FixedPointSearch
from symdyn.model.declaration import LearningProblem, Variable
from symdyn.model.inputs import BLOCK
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.preserved import symmetrise_state

SAME = 1e-6


class _UnitRange(NamedTuple):
    """What an axis runs over. Trained layers of one width are exchanged together."""

    width: sp.Expr
    trained: bool


def _list_axes(dynamics: Dynamics, variable: Variable) -> list[_UnitRange]:
    problem = dynamics.instance.declaration
    blocks = [_UnitRange(BLOCK, False)] if variable.whole else []
    if not (isinstance(problem, LearningProblem) and variable.pair):
        return blocks + [_UnitRange(width, True) for width in variable.shape[len(blocks) :]]
    layers = {layer.name: layer for layer in problem.vectors}
    return blocks + [
        _UnitRange(n, layers[v].trained) for v in variable.pair for n in layers[v].shape
    ]


def _count_units(dynamics: Dynamics) -> dict[_UnitRange, int]:
    instance = dynamics.instance
    return {
        units: count
        for variable in dynamics.variables
        for units, count in zip(
            _list_axes(dynamics, variable), instance.shape(variable), strict=True
        )
        if count > 1
    }


def list_symmetric_subspaces(dynamics: Dynamics) -> Iterator[np.ndarray]:
    """Classes of unknowns that are equal if all trained units are identical, and if only alike."""
    if isinstance(declaration := dynamics.instance.declaration, SymmetricProblem):
        yield from _list_unspecialised_subspaces(declaration)
        return
    for identical in (
        (True, False) if any(units.trained for units in _count_units(dynamics)) else ()
    ):
        keys: dict[tuple[object, ...], int] = {}
        classes = np.zeros(dynamics.size, int)
        for variable in dynamics.variables:
            axes, where = _list_axes(dynamics, variable), dynamics.positions[variable.name]
            square = len(axes) >= 2 and axes[-1].trained and axes[-2] == axes[-1]
            for index in np.ndindex(where.shape):
                fixed = (k for k, axis in zip(index, axes, strict=True) if not axis.trained)
                own = square and not identical and index[-2] == index[-1]
                classes[where[index]] = keys.setdefault((variable.name, own, *fixed), len(keys))
        yield classes


def _list_unspecialised_subspaces(declaration: SymmetricProblem) -> Iterator[np.ndarray]:
    """The same under the symmetric ansatz, where only equal and unequal indices can differ."""
    trained = [x for x in declaration.problem.vectors if x.trained and declaration.find_width(x)]
    names = {layer.name for layer in trained}
    for identical in (True, False) if trained else ():
        keys: dict[str, int] = {}
        classes = []
        for variable in declaration.class_variables:
            is_apart = not identical and names.issuperset(variable.pair or ())
            key = variable.name if is_apart else declaration.find_diagonal(variable).name
            classes.append(keys.setdefault(key, len(keys)))
        yield np.array(classes)


def turn_towards_teachers(dynamics: Dynamics, direction: np.ndarray) -> np.ndarray:
    """``direction`` or its opposite: that in which exchangeable units favour their own teachers.

    With all units free, either leads to some pairing. The ansatz allows only one.
    """
    if not isinstance(declaration := dynamics.instance.declaration, SymmetricProblem):
        return direction
    moves = dynamics.split_state(direction)
    gain = sum(
        moves[declaration.find_diagonal(variable).name] - moves[variable.name]
        for variable in declaration.class_variables
        if len(set(variable.pair or ())) == 2
    )
    return -direction if gain < 0 else direction


def _exchange_units(
    dynamics: Dynamics, units: _UnitRange, count: int, a: int, b: int
) -> np.ndarray:
    """The order of the unknowns once two units have changed places."""
    order, result = np.arange(count), np.arange(dynamics.size)
    order[[a, b]] = b, a
    for variable in dynamics.variables:
        where = source = dynamics.positions[variable.name]
        for axis, each in enumerate(_list_axes(dynamics, variable)):
            source = source.take(order, axis) if each == units else source
        result[where] = source
    return result


def _group_alike_units(
    dynamics: Dynamics, units: _UnitRange, count: int, same: Callable[[np.ndarray], bool]
) -> list[list[int]]:
    """The sets of units whose exchange passes the test ``same``."""
    sets: list[list[int]] = []
    for unit in range(count):
        for members in sets:
            if same(_exchange_units(dynamics, units, count, members[0], unit)):
                members.append(unit)
                break
        else:
            sets.append([unit])
    return sets


def are_copies(here: FixedPointSearch, y: np.ndarray, other: np.ndarray) -> bool:
    """Whether two points hold the same numbers, as they do if units have only changed places."""
    parts = here.dynamics.positions.values()
    gaps = (np.sort(y[where], None) - np.sort(other[where], None) for where in parts)
    sizes = (here.size(y)[where].max() for where in parts)
    return all(np.abs(gap).max() < SAME * size for gap, size in zip(gaps, sizes, strict=True))


def name_branch(here: FixedPointSearch, y: np.ndarray) -> str | None:
    """A name for the symmetry of a point, if the model has trained units to exchange."""
    dynamics = here.dynamics
    counts = {units: count for units, count in _count_units(dynamics).items() if units.trained}
    if not (subspaces := list(list_symmetric_subspaces(dynamics))):
        return None
    noun = "students" if dynamics.instance.declaration.learning else "units"
    for classes, name in zip(subspaces, ("identical", "distinct"), strict=True):
        if here.distance(symmetrise_state(y, classes, here.moving), y) < SAME:
            return f"{name} {noun}"

    def same(order: np.ndarray) -> bool:
        return bool(here.distance(np.where(here.moving, y[order], y), y) < SAME)

    sets = (
        members for each in counts.items() for members in _group_alike_units(dynamics, *each, same)
    )
    sizes = sorted(map(len, sets), reverse=True)
    if max(sizes, default=1) == 1:
        return f"specialised {noun}"
    return f"partly specialised {noun} ({'+'.join(map(str, sizes))})"
