"""One step of training, which the theory, the simulator and the LaTeX all read.

    vector:  v ← v + rate (drive x/sqrt(d) + Σ_u along[u] u/d)
    scalar:  a ← a + rate (drive + Σ_u along[u] u)/d

An optimiser is a function that makes an `Update`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import sympy as sp

from symdyn.model.axes import I, NamedArray, make_entry


class Gradient(sp.Function):
    """The loss's derivative by a unit's field, or by a scalar.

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


@dataclass(frozen=True)
class Update:
    """How unit `I` of a layer changes in one step.

    ``drive`` is a formula in the fields, the label and any `Gradient`. ``along`` pairs units with
    their coefficients. With ``keeps_length``, the vector is then rescaled to its first length.
    """

    layer: Layer
    rate: sp.Expr
    drive: sp.Expr
    along: tuple[tuple[sp.Expr, sp.Expr], ...] = ()
    keeps_length: bool = False

    @property
    def follows_gradient(self) -> bool:
        return bool(self.drive == -Gradient(self.layer.unit()))

    @property
    def own_coefficient(self) -> sp.Expr:
        """The coefficient of the unit itself, which is minus a weight decay."""
        return dict(self.along).get(self.layer.unit(), sp.S.Zero)


@dataclass(frozen=True)
class Step:
    """An update for each trained vector and then each scalar. All are made at once.

    A ``gradient_flow`` is the limit of small rates, in which the square of a step is dropped.
    """

    updates: tuple[Update, ...]
    gradient_flow: bool = False

    def find_update(self, name: str) -> Update | None:
        """None for a fixed vector."""
        return next((update for update in self.updates if update.layer.name == name), None)

    def keeps_length(self, name: str) -> bool:
        update = self.find_update(name)
        return update is not None and update.keeps_length

    def formulas(self) -> Iterator[sp.Expr]:
        for update in self.updates:
            yield update.rate
            yield from (coefficient for _, coefficient in update.along)
            yield update.drive


def make_sgd_update(
    layer: Layer,
    learning_rate: sp.Expr,
    weight_decay: sp.Expr,
    rule: sp.Expr | None = None,
    spherical: bool = False,
) -> Update:
    """SGD with weight decay. A declared ``rule`` takes the place of minus the gradient."""
    drive = -Gradient(layer.unit()) if rule is None else rule
    along = () if weight_decay == 0 else ((layer.unit(), -weight_decay),)
    return Update(layer, learning_rate, drive, along, spherical)
