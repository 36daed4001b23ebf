"""A step with a name for each of its random formulas, so that its increments are polynomials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import sympy as sp

from symdyn.gaussian.methods import derive_expectation
from symdyn.model.axes import I, J, list_indices, make_entry, name_of
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.functions import expm1, sign, where
from symdyn.model.inputs import BLOCK
from symdyn.model.step import ALONG, Along, Update
from symdyn.theory.blocks import define_by_block
from symdyn.theory.equations import Quantity
from symdyn.theory.increments import (
    VARIANCE,
    Gain,
    Increments,
    make_state_entry,
    write_out_gradients,
)


@dataclass(frozen=True)
class NamedStep:
    """``increments`` are written in the ``drives``, the ``couplings`` to vectors, and the gains."""

    increments: Increments
    drives: tuple[Quantity, ...]
    couplings: tuple[Quantity, ...]

    def define_gains(self, first_moments: Mapping[str, sp.Expr]) -> list[Quantity]:
        """One over the root of each second moment. Adam's is 0/0 at t = 0, and must be given."""
        problem, step, found = self.increments.problem, self.increments.step, []
        for update in (update for update in step.updates if update.moment):
            assert update.moment
            moment, layer = make_state_entry(problem, update.moment), update.layer
            if step.optimizer == "adam":
                corrected = -moment / expm1(-step.moment_rate * TIME)
                moment = where(TIME, corrected, first_moments.get(layer.name, moment))
            name = name_of(self.increments.gains[layer.name].along)
            if update.moment in problem.block_variables:
                gain = 1 / (sp.sqrt(moment / problem.inputs.share) + step.epsilon)
                found.append(define_by_block(problem, name, gain, layer.shape))
            else:
                found.append(Quantity(name, 1 / (sp.sqrt(moment) + step.epsilon), layer.shape))
        return found


def name_step(problem: LearningProblem, claim_name: Callable[[str], str], stem: str) -> NamedStep:
    """The drives' names begin with ``stem``."""
    drives, couplings, gains, updates = [], [], {}, []

    def name_coupling(update: Update, along: Along) -> Along:
        if not problem.is_random(along.coefficient):
            return along
        own, summed = [axis.name for axis in update.layer.axes], [axis.name for axis in along.axes]
        formula = write_out_gradients(problem, along.coefficient).xreplace({ALONG: J if own else I})
        name = claim_name(f"G_{update.layer.name}_{name_of(along.unit)}")
        couplings.append(Quantity(name, formula, (*update.layer.shape, *dict(along.axes).values())))
        return along._replace(coefficient=make_entry(name, *own, *summed))

    for update in problem.step.updates:
        layer, drive = update.layer, write_out_gradients(problem, update.drive)
        if drive != 0:
            formula = sign(drive) if problem.step.optimizer == "sign" else drive
            drives.append(Quantity(claim_name(f"{stem}_{layer.name}"), formula, layer.shape))
            drive = drives[-1].symbol
        along = tuple(name_coupling(update, each) for each in update.along)
        updates.append(replace(update, drive=drive, along=along))
        if update.moment:
            block = [BLOCK] if update.moment in problem.block_variables else []
            name = claim_name(f"kappa_{layer.name}")
            gain = make_entry(name, *block, *list_indices(len(layer.shape)))
            gains[layer.name] = Gain(gain, gain)
        elif problem.step.optimizer == "sign" and layer in problem.vectors:
            gains[layer.name] = find_gain_of_sign()
    step = replace(problem.step, updates=tuple(updates))
    return NamedStep(Increments(problem, step, gains), tuple(drives), tuple(couplings))


@cache
def find_gain_of_sign() -> Gain:
    """Against vectors that no coordinate dominates, sign(x) acts as its regression on x."""
    z, deviation = sp.Dummy(), sp.sqrt(VARIANCE)
    slope, square = (
        derive_expectation(formula, [z], [0], sp.ones(1)) for formula in (z * sign(z), sign(z) ** 2)
    )
    return Gain(slope / deviation, sp.sqrt(square) / deviation)
