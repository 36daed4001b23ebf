"""Unknowns that stay equal because start and equations share a symmetry.

Left alone, rounding errors would grow and break it, at a time that means nothing.
"""

from dataclasses import replace

import numpy as np

from symdyn.solve.ode import Field, Ode


def symmetrise_state(
    y: np.ndarray, classes: np.ndarray, moving: np.ndarray | bool = True
) -> np.ndarray:
    """The nearest state in which each class is equal. Constants keep their values."""
    return np.where(moving, np.bincount(classes, y)[classes] / np.bincount(classes)[classes], y)


def find_preserved_classes(rhs: Field, start: np.ndarray, owners: np.ndarray) -> np.ndarray | None:
    """None if every unknown is alone in its class. Only those of one owner can share one."""
    classes = _split_classes(owners, start, 0.0)
    direction = np.abs(np.random.default_rng(1).uniform(-1, 1, len(start)))
    nudge = 0.01 * (np.abs(start).max() or 1) * direction
    while classes.max() + 1 < len(start):
        rates = rhs(0, start + nudge[classes])
        finer = _split_classes(classes, rates, 1e-13 * np.abs(rates).max())
        if finer.max() == classes.max():
            return classes
        classes = finer
    return None


def _split_classes(classes: np.ndarray, values: np.ndarray, tolerance: float) -> np.ndarray:
    """Number the classes anew, and divide each wherever its ``values`` differ."""
    order, finer = np.lexsort((values, classes)), np.zeros(len(classes), int)
    is_same = (np.diff(classes[order]) == 0) & (np.diff(values[order]) <= tolerance)
    finer[order[1:]] = np.cumsum(~is_same)
    return finer


def keep_equal(ode: Ode, classes: np.ndarray) -> Ode:
    """Until the rates part them by more than rounding, as past a threshold of one unit's own."""
    fastest, is_broken = 0.0, False

    def rhs(t: float, y: np.ndarray) -> np.ndarray:
        nonlocal fastest, is_broken
        if is_broken:
            return ode.rhs(t, y)
        rates = ode.rhs(t, symmetrise_state(y, classes))
        equal, fastest = symmetrise_state(rates, classes), max(fastest, abs(rates).max())
        is_broken = bool(np.abs(rates - equal).max() > 1e-7 * fastest)
        return rates if is_broken else equal

    return replace(ode, rhs=rhs, jacobian=None)
