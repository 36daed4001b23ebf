"""From a `Step` to the change that it makes in each overlap and scalar, before any averaging."""

from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import I, J, move_to_indices
from symdyn.model.declaration import LearningProblem, Variable
from symdyn.model.step import Gradient, Step, Update
from symdyn.theory.fields import overlap
from symdyn.theory.sums import differentiate_by_unit, prepare_for_averaging


class IncrementTerm(NamedTuple):
    """One part of d times a step's change in a variable: ``rate * drive * probe``.

    ``drive`` is a function of the fields and the label, and ``probe`` is linear in the fields.
    A ``squared`` term comes from the square of the step. It has no probe, and is further
    multiplied by the input's squared length over d.
    """

    rate: sp.Expr
    drive: sp.Expr
    probe: sp.Expr | None = None
    squared: bool = False

    def multiply_out(self, mean_square: sp.Expr) -> sp.Expr:
        probe = 1 if self.probe is None else self.probe
        return self.rate * self.drive * probe * (mean_square if self.squared else 1)


def write_out_drive(problem: LearningProblem, update: Update, index: sp.Symbol = I) -> sp.Expr:
    """The drive of one unit, with the loss differentiated."""
    drive = move_to_indices(update.drive, index)
    trained = problem.field_names | {scalar.name for scalar in problem.scalars}
    try:
        gradients = {
            g: differentiate_by_unit(prepare_for_averaging(problem.loss, trained), g.args[0])
            for g in drive.atoms(Gradient)
        }
    except UnsupportedError as error:
        raise UnsupportedError(f"student.loss: {error}") from None
    return drive.xreplace(gradients)


def list_increment_terms(
    problem: LearningProblem, step: Step, variable: Variable
) -> Iterator[IncrementTerm]:
    """The change of ``variable`` in one step, to leading order in 1/d."""
    if variable.pair is None:
        update = step.find_update(variable.name)
        assert update
        yield IncrementTerm(update.rate, write_out_drive(problem, update))
        yield from (IncrementTerm(update.rate, factor * unit) for unit, factor in update.along)
        return
    layers = {layer.name: layer for layer in problem.vectors}
    left, right = (layers[name] for name in variable.pair)
    sides = [(left, I), (right, J if left.shape else I)]
    rates, drives = [], []
    for (layer, index), (other, other_index) in (sides, sides[::-1]):
        if update := step.find_update(layer.name):
            rates.append(update.rate)
            drives.append(write_out_drive(problem, update, index))
            partner = other.unit(other_index)
            yield from _move_one_side(problem, step, update, index, drives[-1], partner)
    if len(drives) == 2 and not step.gradient_flow:
        yield IncrementTerm(sp.Mul(*rates), sp.Mul(*drives), squared=True)


def _move_one_side(
    problem: LearningProblem,
    step: Step,
    update: Update,
    index: sp.Symbol,
    drive: sp.Expr,
    partner: sp.Expr,
) -> Iterator[IncrementTerm]:
    """How the overlap with ``partner`` changes when only the updated unit moves."""
    own, share = update.layer.unit(index), sp.S.Zero
    if update.keeps_length:
        # Rescaling to the sphere takes back whatever the step adds to the vector's own length.
        share = overlap(problem, own, partner) / overlap(problem, own, own)
    yield IncrementTerm(update.rate, drive, partner - share * own)
    for unit, factor in update.along:
        moved = move_to_indices(unit, index)
        change = overlap(problem, moved, partner) - share * overlap(problem, moved, own)
        yield IncrementTerm(update.rate, move_to_indices(factor, index) * change)
    if update.keeps_length and not step.gradient_flow:
        yield IncrementTerm(update.rate**2, -share * drive**2 / 2, squared=True)
