"""The choice of which equations to solve for a model. This is where a reduction plugs in."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from symdyn.model.declaration import LearningProblem
from symdyn.model.instance import Instance, instantiate
from symdyn.model.spectrum import EigenvalueLaw
from symdyn.model.symmetric.arrays import ArrayFormulas
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.values import Numbers
from symdyn.solve.ode import Ode
from symdyn.theory.derivation import derive_equations, find_fixed_widths
from symdyn.theory.equations import Equations, Signature


@dataclass(frozen=True, eq=False)
class Formulation:
    """A model's unknowns and numbers, before anything is derived. This base reduces nothing.

    A reduction has a ``signature`` of its own, may add data to ``numbers``, and overrides methods.
    """

    instance: Instance
    signature: Signature
    numbers: Numbers

    @classmethod
    def of(cls, instance: Instance) -> "Formulation":
        signature = Signature.of(instance.declaration, find_fixed_widths(instance))
        return Formulation(instance, signature, instance.numbers)

    def derive_equations(self) -> Equations:
        return derive_equations(self.signature)

    def list_defaults(self) -> Numbers:
        """The numbers that a generated module takes if it is given none."""
        declaration = self.instance.declaration
        if isinstance(declaration, SymmetricProblem):  # whose own defaults may break the symmetry
            declared = ArrayFormulas(declaration.problem.parameters).numbers
            return self.numbers | {name: x for name, x in declared.items() if not np.ndim(x)}
        numbers = instantiate(declaration).numbers
        # Rounded, so that the module's text does not depend on the machine's last bits.
        for name in (self.spectrum.name, self.spectrum.share_name) if self.spectrum else ():
            numbers[name] = np.array([float(f"{value:.10g}") for value in numbers[name]])
        return numbers

    def improve_ode(self, ode: Ode, horizon: float, from_own_start: bool) -> Ode:
        """A form of ``ode`` that is better conditioned, or quicker to integrate."""
        return ode

    def list_caveats(self, values: Mapping[str, np.ndarray]) -> Iterable[str]:
        """What the user of a solution with these ``values`` should be told."""
        return ()

    def list_notes(self, method: Literal["analysis", "check"]) -> Iterable[str]:
        """What the reader of that method's report should know about these equations."""
        if isinstance(self.instance.declaration, SymmetricProblem) and method == "analysis":
            yield (
                "The modes are those that keep the units exchangeable. Others, such as one that "
                "lets a single unit specialise first, are not seen."
            )
        if self.spectrum and method == "analysis":
            yield (
                f"The spectrum stands on {self.instance.count_blocks()} nodes here. The modes are "
                "theirs, so the slowest timescale is near that of the spectrum's edge, not at it."
            )

    @property
    def is_stiff(self) -> bool:
        """Whether an explicit method is not worth trying."""
        return self.spectrum is not None

    @property
    def spectrum(self) -> EigenvalueLaw | None:
        problem = self.instance.declaration
        return problem.inputs.spectrum if isinstance(problem, LearningProblem) else None

    @cached_property
    def widest_set(self) -> float:
        """The most exchangeable units that one unknown stands for."""
        declaration = self.instance.declaration
        widths = declaration.sets.widths if isinstance(declaration, SymmetricProblem) else ()
        return max((float(self.instance.value(width)) for _, width in widths), default=1.0)

    @property
    def rates_cancel(self) -> bool:
        """Whether the rates are differences of large terms, too rough to show a slow drift."""
        return False

    @property
    def absorbed_parameters(self) -> Collection[str]:
        """Those that reach the equations through added data, and so have no derivative."""
        return self.spectrum.parameter_names if self.spectrum else ()

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where in the flat state ``y`` each entry of each variable is."""
        positions, at = {}, 0
        for variable in self.signature.variables:
            shape = self.instance.shape(variable)
            where = at + np.arange(math.prod(shape)).reshape(shape)
            if variable.symmetric:
                rows, columns = np.triu_indices(shape[-1])
                upper = at + np.arange(math.prod(shape[:-2]) * len(rows)).reshape(*shape[:-2], -1)
                where[..., rows, columns] = where[..., columns, rows] = upper
            positions[variable.name], at = where, where.max() + 1
        return positions
