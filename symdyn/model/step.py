"""One step of training, which the theory, the simulator and the LaTeX all read.

    vector:  v ← v + rate (drive x/sqrt(d) + Σ_u along[u] u/d - decay v/d)
    scalar:  a ← a + rate (drive - decay a)/d

The bracket is averaged over a batch. It may pass through a velocity, and its first term may be
rescaled coordinate by coordinate: `Step` says how.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sympy as sp

from symdyn.model.axes import Axes, I, NamedArray, make_entry

Optimizer = Literal["sgd", "sign", "rmsprop", "adam"]
ALONG = sp.Symbol("along", integer=True)
"""The index of the units along which a unit moves."""


class Gradient(sp.Function):
    """The loss's derivative by a unit's field, by a scalar, or by one entry of an overlap.

    The theory and the simulator each work it out in their own way.
    """


@dataclass(frozen=True)
class Layer(NamedArray):
    """A vector or a scalar, or a row of ``shape[0]`` of them."""

    name: str
    shape: tuple[sp.Expr, ...]
    trained: bool

    def unit(self, index: sp.Expr = I) -> sp.Expr:
        return make_entry(self.name, index) if self.shape else make_entry(self.name)


class Along(NamedTuple):
    """A move along the vector ``unit``, summed over ``axes``."""

    unit: sp.Expr
    coefficient: sp.Expr
    axes: Axes = ()


@dataclass(frozen=True)
class Update:
    """How unit `I` of a layer changes in one step.

    ``drive`` and the coefficients of ``along`` may read all that is drawn with an input, and any
    `Gradient`; ``rate`` and ``decay`` only the time and the state. With ``keeps_length``, the
    vector is then rescaled to its first length. ``moment`` names the variable that holds the
    running mean of its squared gradient, if the optimiser keeps one.
    """

    layer: Layer
    rate: sp.Expr
    drive: sp.Expr
    decay: sp.Expr = sp.S.Zero
    along: tuple[Along, ...] = ()
    keeps_length: bool = False
    moment: str | None = None

    @property
    def follows_gradient(self) -> bool:
        return bool(self.drive == -Gradient(self.layer.unit()))


@dataclass(frozen=True)
class Step:
    """An update for each trained vector and then each scalar. All are made at once.

    A ``gradient_flow`` is the limit of small rates, in which the square of a step is dropped.
    With ``momentum`` β, a velocity m ← βm + bracket takes the bracket's place; Adam's is a mean,
    m ← βm + (1 - β) bracket. The ``optimizer`` "sign" takes the sign of each coordinate of
    drive x. The other two divide it by ``epsilon`` plus the root of its mean square, a running
    mean with the weight ``moment_rate``/d.
    """

    updates: tuple[Update, ...]
    gradient_flow: bool = False
    batch: sp.Expr = sp.S.One
    momentum: sp.Expr = sp.S.Zero
    optimizer: Optimizer = "sgd"
    moment_rate: sp.Expr = sp.S.One
    epsilon: sp.Expr = sp.S.Zero

    def find_update(self, name: str) -> Update | None:
        """None for a fixed vector."""
        return next((update for update in self.updates if update.layer.name == name), None)

    def keeps_length(self, name: str) -> bool:
        update = self.find_update(name)
        return update is not None and update.keeps_length

    @property
    def is_plain(self) -> bool:
        """Whether each unit moves along one input and itself alone, with no memory."""
        has_extras = self.batch != 1 or self.momentum != 0 or self.optimizer != "sgd"
        return not (has_extras or any(update.along for update in self.updates))

    def formulas(self) -> Iterator[sp.Expr]:
        for update in self.updates:
            yield from (update.rate, update.decay, update.drive)
            yield from (each.coefficient for each in update.along)
        yield from (self.batch, self.momentum, self.moment_rate, self.epsilon)
