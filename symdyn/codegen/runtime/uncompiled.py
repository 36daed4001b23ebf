"""Routines of generated modules that stay plain Python. Importing them starts no numba."""

from typing import Any

import numpy as np


def packed(ranks: dict[str, int], values: dict[str, Any]) -> np.ndarray:
    """Values in the order of ``ranks``, each array preceded by its shape."""
    parts = [np.zeros(0)]
    for name, rank in ranks.items():
        value = np.asarray(values[name], dtype=np.float64)
        if value.ndim != rank:
            raise ValueError(f"{name} must have {rank} axes, not {value.ndim}")
        parts += [np.array(value.shape, dtype=np.float64), value.ravel()]
    return np.concatenate(parts)


def check_shapes(shapes: dict[str, tuple[Any, ...]], values: dict[str, Any]) -> None:
    """Compiled code does not check indices. A size is a number or the name of a parameter."""
    for name, sizes in shapes.items():
        shape = tuple(values.get(size, size) for size in sizes)
        if np.shape(values[name]) != shape:
            raise ValueError(f"{name} must have shape {sizes}, not {np.shape(values[name])}")


def difference_along(function: Any, y: np.ndarray, shifts: np.ndarray) -> tuple[Any, Any]:
    """Half the difference and the sum of function(y ± shift), with a column for each shift."""
    up, down = (np.column_stack([function(y + sign * each) for each in shifts]) for sign in (1, -1))
    return (up - down) / 2, up + down


def differences(function: Any, t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    """The Jacobian of function(t, y, p) in y by central differences, good to about 1e-9."""
    sizes = (y + 4e-6 * np.maximum(np.abs(y), 0.1 * np.abs(y).max() or 1.0)) - y
    return difference_along(lambda x: function(t, x, p), y, np.diag(sizes))[0] / sizes
