"""From a `Step` to the change that it makes in each part of the state, before any averaging."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import Axis, I, J, make_entry, move_to_indices, sum_over
from symdyn.model.declaration import LearningProblem, Variable
from symdyn.model.inputs import BLOCK
from symdyn.model.step import ALONG, Gradient, Step, Update
from symdyn.theory.fields import block_overlap, overlap
from symdyn.theory.magnitudes import cancel_magnitudes
from symdyn.theory.sums import differentiate_by_unit, prepare_for_averaging

VARIANCE = sp.Dummy("variance")
"""That of the input's cluster, in the block `BLOCK`."""

UNIT = sp.Symbol("k", integer=True)
"""The index of a sum over the units along which another moves."""


class MeanOverInputs(sp.Function):
    """Stands for the other inputs of a batch, in a product of two different ones."""


class IncrementTerm(NamedTuple):
    """One part of d times a step's change in a variable: ``rate * drive * probe``.

    ``drive`` is a function of all that is drawn with an input. ``probe`` is linear in the fields,
    and stands for their part in one block. A ``squared`` term comes from the square of the step.
    It has no probe, and is further multiplied by the input's squared length in the block, over d.
    If it has a ``spread``, the term is summed over the blocks and then multiplied by that.
    """

    rate: sp.Expr
    drive: sp.Expr
    probe: sp.Expr | None = None
    squared: bool = False
    spread: sp.Expr | None = None

    def multiply_out(self, mean_square: sp.Expr) -> sp.Expr:
        probe = 1 if self.probe is None else self.probe
        return self.rate * self.drive * probe * (mean_square if self.squared else 1)


class Gain(NamedTuple):
    """What a coordinate-wise rule makes of the input, for unit `I` in the block `BLOCK`.

    ``along`` multiplies its product with any vector, and ``length`` its length.
    """

    along: sp.Expr = sp.S.One
    length: sp.Expr = sp.S.One


def write_out_gradients(problem: LearningProblem, formula: sp.Expr) -> sp.Expr:
    """``formula`` with the loss differentiated."""
    trained = problem.field_names | {scalar.name for scalar in problem.scalars}
    try:
        gradients = {
            g: differentiate_by_unit(prepare_for_averaging(problem.loss, trained), g.args[0])
            for g in formula.atoms(Gradient)
        }
    except UnsupportedError as error:
        raise UnsupportedError(f"student.loss: {error}") from None
    return cancel_magnitudes(formula).xreplace(gradients)


def make_state_entry(problem: LearningProblem, name: str) -> sp.Expr:
    """A variable at the units' standard indices, or its part in the block `BLOCK`."""
    whole = next(variable for variable in problem.variables if variable.name == name)
    if part := problem.block_variables.get(name):
        return make_entry(part.name, BLOCK, *(axis.name for axis in whole.axes))
    return whole.symbol


@dataclass(frozen=True)
class Increments:
    """The terms of ``step``, which is the problem's own or one with its formulas named."""

    problem: LearningProblem
    step: Step
    gains: Mapping[str, Gain] = field(default_factory=dict)

    def list_terms(self, variable: Variable) -> Iterator[IncrementTerm]:
        """The change of ``variable`` in one step, to leading order in 1/d."""
        if variable.pair:
            yield from self._change_overlap(*variable.pair)
        elif update := self.step.find_update(variable.name):
            rate, gain = self._find_rate(update, I), self._find_gain(update, I)
            yield IncrementTerm(rate * gain.along, self._write_drive(update, I))
            if update.decay != 0:
                yield IncrementTerm(rate, -update.decay * variable.symbol)
        else:
            update = next(each for each in self.step.updates if each.moment == variable.name)
            rate = self.step.moment_rate
            yield from (x._replace(rate=rate * x.rate) for x in self.square_gradient(update))
            yield IncrementTerm(rate, -make_state_entry(self.problem, variable.name))

    def square_gradient(self, update: Update) -> Iterator[IncrementTerm]:
        """The square of a batch's gradient, towards which a second moment moves."""
        drive, batch = self._write_drive(update, I), self.step.batch
        is_vector = update.layer in self.problem.vectors
        yield IncrementTerm(1 / batch, drive**2, squared=is_vector)
        if batch != 1 and not is_vector:  # for a vector, the mean gradient is too short to count
            yield IncrementTerm(1 - 1 / batch, MeanOverInputs(drive) ** 2)

    def _find_rate(self, update: Update, index: sp.Symbol) -> sp.Expr:
        """A velocity with a fixed β forgets within O(1) steps, and so only sums each gradient.

        The vector w + rate β m/(1 - β) takes plain steps at the rate over 1 - β, and its fields
        differ from those of w by O(1/sqrt(d)). Adam's velocity is a mean, and changes nothing.
        """
        rate = move_to_indices(update.rate, index)
        return rate if self.step.optimizer == "adam" else rate / (1 - self.step.momentum)

    def _find_gain(self, update: Update, index: sp.Symbol) -> Gain:
        gain = self.gains.get(update.layer.name, Gain())
        return Gain(*(move_to_indices(factor, index) for factor in gain))

    def _write_drive(self, update: Update, index: sp.Symbol) -> sp.Expr:
        return write_out_gradients(self.problem, move_to_indices(update.drive, index))

    def _change_overlap(self, *names: str) -> Iterator[IncrementTerm]:
        layers = {layer.name: layer for layer in self.problem.vectors}
        left, right = (layers[name] for name in names)
        sides = [(left, I), (right, J if left.shape else I)]
        rates, drives = [], []
        for (layer, index), (other, other_index) in (sides, sides[::-1]):
            if update := self.step.find_update(layer.name):
                rates.append(self._find_rate(update, index) * self._find_gain(update, index).length)
                drives.append(self._write_drive(update, index))
                yield from self._move_one_side(update, index, drives[-1], other.unit(other_index))
        if len(drives) == 2 and not self.step.gradient_flow:
            yield IncrementTerm(sp.Mul(*rates) / self.step.batch, sp.Mul(*drives), squared=True)

    def _move_one_side(
        self, update: Update, index: sp.Symbol, drive: sp.Expr, partner: sp.Expr
    ) -> Iterator[IncrementTerm]:
        """How the overlap with ``partner`` changes when only the updated unit moves."""
        problem, own, share = self.problem, update.layer.unit(index), sp.S.Zero
        rate, gain = self._find_rate(update, index), self._find_gain(update, index)
        if update.keeps_length:
            # Rescaling to the sphere takes back whatever the step adds to the vector's own length.
            share = block_overlap(problem, own, partner) / overlap(problem, own, own)
        is_spread = problem.inputs.blocks is not None and update.keeps_length
        if is_spread:
            yield IncrementTerm(rate * gain.along, drive, partner)
            yield IncrementTerm(rate * gain.along, drive, own, spread=-share)
        else:
            yield IncrementTerm(rate * gain.along, drive, partner - share * own)
        decay = [(update.layer.unit(), -update.decay, ())] if update.decay != 0 else []
        for unit, factor, axes in (*decay, *update.along):
            moved, factor = (x.xreplace({I: index, ALONG: UNIT}) for x in (unit, factor))
            change = block_overlap(problem, moved, partner) - share * overlap(problem, moved, own)
            term = write_out_gradients(problem, factor) * change
            yield IncrementTerm(rate, sum_over(term, [Axis(UNIT, size) for _, size in axes]))
        if update.keeps_length and not self.step.gradient_flow:
            square = (rate * gain.length) ** 2 / self.step.batch
            if is_spread:
                yield IncrementTerm(square, drive**2, squared=True, spread=-share / 2)
            else:
                yield IncrementTerm(square, -share * drive**2 / 2, squared=True)
