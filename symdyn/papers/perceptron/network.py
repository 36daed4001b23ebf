"""A multilayer perceptron for two classes, trained one sample at a time by compiled code.

Hidden units are ReLUs, the output is a sigmoid and labels are 0 or 1. All parameters lie in one
flat array: for each layer the weights, one row a unit, and then the biases.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from scipy.special import expit

from symdyn.codegen.machine_code import cache_machine_code
from symdyn.core.arguments import check_number
from symdyn.core.errors import ArgumentError, suggest_name

LOSSES = ("cross-entropy", "squared")
OPTIMIZERS = ("sgd", "adam")
MAX_PARAMETERS = 100_000_000
ADAM_FIRST, ADAM_SECOND, ADAM_EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Learner:
    """A network and its training rule, in PyTorch's conventions.

    Parameters
    ----------
    hidden : tuple of int
        The widths of the ReLU layers. With none it is a linear head.
    loss : {"cross-entropy", "squared"}
        Between the sigmoid output and a label of 0 or 1.
    optimizer : {"sgd", "adam"}
        Adam has its usual constants.
    lr : float
        The step size, with no factor of the dimension.
    weight_decay : float
        This times each parameter, biases included, is added to its gradient.
    init_scale : float
        Parameters start uniform in ±init_scale/√fan-in.

    Examples
    --------
    >>> symdyn.experiments.Learner(hidden=(64, 32), optimizer="adam").lr
    0.01
    """

    hidden: tuple[int, ...] = (128,)
    loss: str = "cross-entropy"
    optimizer: str = "sgd"
    lr: float = 0.01
    weight_decay: float = 0.0
    init_scale: float = 1.0

    def __post_init__(self) -> None:
        for name, known in (("loss", LOSSES), ("optimizer", OPTIMIZERS)):
            if (value := getattr(self, name)) not in known:
                raise ArgumentError(f"unknown {name} {value!r}{suggest_name(str(value), known)}")
        if np.ndim(self.hidden) != 1 or not all(
            isinstance(width, int | np.integer) and width > 0 for width in self.hidden
        ):
            raise ArgumentError(f"hidden must list positive widths, as (128, 64): {self.hidden}")
        for name in ("lr", "weight_decay", "init_scale"):
            check_number(getattr(self, name), name, 0, sys.float_info.max)


class Perceptron:
    """The parameters of one run, and the optimiser's memory."""

    def __init__(
        self, learner: Learner, inputs: int, rng: np.random.Generator, dtype: type = np.float32
    ) -> None:
        sizes = [inputs, *map(int, learner.hidden), 1]
        counts = [(fan_in + 1) * units for fan_in, units in pairwise(sizes)]
        if sum(counts) > MAX_PARAMETERS:
            raise ArgumentError(f"{sum(counts):,} parameters; the limit is {MAX_PARAMETERS:,}")
        self.learner = learner
        self.steps = 0
        self._sizes = np.array(sizes)
        # Where each layer's parameters begin, and where its units' values do.
        self._starts = np.cumsum([0, *counts])
        self._units = np.cumsum([0, *sizes])
        bounds = np.repeat(learner.init_scale / np.sqrt(sizes[:-1]), counts)
        self.parameters: np.ndarray = rng.uniform(-bounds, bounds).astype(dtype)
        kept = 3 if learner.optimizer == "adam" else 0  # the gradient and its two moments
        self._moments: np.ndarray = np.zeros((kept, sum(counts)), dtype)

    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's weights and biases, as views of ``parameters``."""
        blocks = np.split(self.parameters, self._starts[1:-1])
        return [
            (block[:-units].reshape(units, -1), block[-units:])
            for block, units in zip(blocks, self._sizes[1:], strict=True)
        ]

    def score(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's loss, and whether it is classified rightly."""
        *hidden, (readout, offset) = self.layers()
        for weights, biases in hidden:
            x = x @ weights.T
            x += biases
            np.maximum(x, 0, out=x)
        margin = (x @ readout[0] + offset).astype(float) * np.where(y > 0, 1, -1)
        squared = self.learner.loss == "squared"
        loss = expit(-margin) ** 2 if squared else np.logaddexp(0, -margin)
        return loss, np.heaviside(margin, 0.5)  # a tie is a coin toss

    def gradient(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The gradient of the summed loss, by the code that trains."""
        total = np.zeros_like(self.parameters)
        _add_gradients(self.parameters, *self._check_arguments(x, y), total)
        return total

    def learn(self, x: np.ndarray, y: np.ndarray) -> None:
        """Take one step for each row of ``x``, in order."""
        rule = float(self.learner.lr), float(self.learner.weight_decay)
        if self.learner.optimizer == "adam":
            _step_adam(
                self.parameters, *self._check_arguments(x, y), *rule, self._moments, self.steps
            )
        else:
            _step_sgd(self.parameters, *self._check_arguments(x, y), *rule)
        self.steps += len(y)

    def _check_arguments(self, x: np.ndarray, y: np.ndarray) -> tuple[Any, ...]:
        """The kernels' arguments. They do not check bounds, so shapes are checked here."""
        x, y = np.ascontiguousarray(x, self.parameters.dtype), np.ascontiguousarray(y, float)
        if y.ndim != 1 or x.shape != (len(y), self._sizes[0]):
            raise ArgumentError(f"expected one label and {self._sizes[0]} inputs for each sample")
        if not ((y == 0) | (y == 1)).all():
            raise ArgumentError("labels must be 0 or 1")
        return (self._sizes, self._starts, self._units), self.learner.loss == "squared", x, y


def _compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    # Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cache_machine_code(numba.njit(**options)(function))


Layout = tuple[np.ndarray, np.ndarray, np.ndarray]


@_compile_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = a.dtype.type(0)
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@_compile_kernel
def _add_multiple(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    factor = target.dtype.type(factor)
    for i in range(target.size):
        target[i] += factor * source[i]


@_compile_kernel
def _propagate(
    parameters: np.ndarray, layout: Layout, squared: bool, x: np.ndarray, y: float, work: np.ndarray
) -> None:
    """Fill ``work`` with each unit's value, and the loss's derivative by the unit's input."""
    sizes, starts, units = layout
    values, slopes = work[0], work[1]
    depth = sizes.size - 1
    for i in range(x.size):
        values[i] = x[i]
    for layer in range(depth):
        fan_in, width, start = sizes[layer], sizes[layer + 1], starts[layer]
        below = values[units[layer] : units[layer + 1]]
        for unit in range(width):
            row = start + unit * fan_in
            field = _dot(parameters[row : row + fan_in], below)
            field += parameters[start + width * fan_in + unit]
            values[units[layer + 1] + unit] = 0 if field < 0 and layer < depth - 1 else field
    output = 1 / (1 + math.exp(-np.float64(values[-1])))
    slope = 2 * (output - y) * output * (1 - output) if squared else output - y
    slopes[-1] = 0 if abs(slope) < 1e-15 else slope  # subnormal numbers are very slow
    for layer in range(depth - 1, 0, -1):
        fan_in = sizes[layer]
        below = slopes[units[layer] : units[layer + 1]]
        below[:] = 0
        for unit in range(sizes[layer + 1]):
            if slopes[units[layer + 1] + unit] != 0:
                row = starts[layer] + unit * fan_in
                _add_multiple(
                    below, slopes[units[layer + 1] + unit], parameters[row : row + fan_in]
                )
        for i in range(fan_in):
            if values[units[layer] + i] <= 0:
                below[i] = 0


@_compile_kernel
def _add_gradient(target: np.ndarray, factor: float, layout: Layout, work: np.ndarray) -> None:
    """Add a multiple of the gradient that `_propagate` prepared. Silent units cost nothing."""
    sizes, starts, units = layout
    for layer in range(sizes.size - 1):
        fan_in, width, start = sizes[layer], sizes[layer + 1], starts[layer]
        below = work[0][units[layer] : units[layer + 1]]
        for unit in range(width):
            change = factor * work[1, units[layer + 1] + unit]
            if change != 0:
                row = start + unit * fan_in
                _add_multiple(target[row : row + fan_in], change, below)
                target[start + width * fan_in + unit] += change


@_compile_kernel
def _add_gradients(
    parameters: np.ndarray,
    layout: Layout,
    squared: bool,
    x: np.ndarray,
    y: np.ndarray,
    total: np.ndarray,
) -> None:
    work = np.zeros((2, layout[2][-1]), parameters.dtype)
    for sample in range(y.size):
        _propagate(parameters, layout, squared, x[sample], y[sample], work)
        _add_gradient(total, 1.0, layout, work)


@_compile_kernel
def _step_sgd(
    parameters: np.ndarray,
    layout: Layout,
    squared: bool,
    x: np.ndarray,
    y: np.ndarray,
    rate: float,
    decay: float,
) -> None:
    work = np.zeros((2, layout[2][-1]), parameters.dtype)
    shrink = parameters.dtype.type(rate * decay)
    for sample in range(y.size):
        _propagate(parameters, layout, squared, x[sample], y[sample], work)
        if decay:
            for i in range(parameters.size):
                parameters[i] = _flush_to_zero(parameters[i] - shrink * parameters[i])
        _add_gradient(parameters, -rate, layout, work)


@_compile_kernel
def _flush_to_zero(value: Any) -> Any:
    """Zero in place of a number that is decaying towards the slow subnormal range."""
    return value - value if abs(value) < np.float32(1e-30) else value


@_compile_kernel
def _step_adam(
    parameters: np.ndarray,
    layout: Layout,
    squared: bool,
    x: np.ndarray,
    y: np.ndarray,
    rate: float,
    decay: float,
    moments: np.ndarray,
    done: int,
) -> None:
    real = parameters.dtype.type
    work = np.zeros((2, layout[2][-1]), parameters.dtype)
    gradient, first, second = moments[0], moments[1], moments[2]
    for sample in range(y.size):
        _propagate(parameters, layout, squared, x[sample], y[sample], work)
        for i in range(parameters.size):
            gradient[i] = real(decay) * parameters[i]
        _add_gradient(gradient, 1.0, layout, work)
        step = real(rate / (1 - ADAM_FIRST ** (done + sample + 1)))
        unbias = real(1 / (1 - ADAM_SECOND ** (done + sample + 1)))
        for i in range(parameters.size):
            g = gradient[i]
            mean = _flush_to_zero(first[i] + real(1 - ADAM_FIRST) * (g - first[i]))
            square = _flush_to_zero(second[i] + real(1 - ADAM_SECOND) * (g * g - second[i]))
            first[i], second[i] = mean, square
            parameters[i] -= step * mean / (np.sqrt(square * unbias) + real(ADAM_EPSILON))
