"""A model's compiled equations, bound to its parameters."""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np

from symdyn.codegen.parameters import pack
from symdyn.core.errors import UnsupportedError
from symdyn.model.declaration import Variable
from symdyn.model.instance import Instance
from symdyn.networks.reduction import as_solved
from symdyn.theory.code.loading import load_theory

MAX_STATE = 2_000_000


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The state is one flat vector ``y``; `named` gives its parts their names and shapes."""

    instance: Instance
    module: ModuleType
    p: np.ndarray

    @classmethod
    def of(cls, instance: Instance) -> "Dynamics":
        solved = as_solved(instance)
        size = sum(math.prod(instance.shape(v)) for v in solved.declaration.variables)
        if size > MAX_STATE:
            raise UnsupportedError(f"the state has {size:,} entries; the limit is {MAX_STATE:,}")
        return cls(instance, load_theory(instance), pack(solved))

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The parts of the state: the declared ones, less any that a reduction removes."""
        return as_solved(self.instance).declaration.variables

    @property
    def has_closed_form(self) -> bool:
        return hasattr(self.module, "closed_form")

    @property
    def is_exact(self) -> bool:
        """Whether the equations are free of quadrature."""
        return "numerical" not in self.module.AVERAGES.values()

    def start(self) -> np.ndarray:
        return self.module.start(self.p)

    def rhs(self, t: float, y: np.ndarray) -> np.ndarray:
        return self.module.rhs(float(t), np.ascontiguousarray(y), self.p)

    def jacobian(self, t: float, y: np.ndarray) -> np.ndarray:
        return self.module.jacobian(float(t), np.ascontiguousarray(y), self.p)

    def observables(self, t: float, y: np.ndarray) -> np.ndarray:
        """In the order of the declaration's ``outputs``."""
        return self.module.observables(float(t), np.ascontiguousarray(y), self.p)

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where in ``y`` each entry of each variable is."""
        positions, at = {}, 0
        for variable in self.variables:
            shape = self.instance.shape(variable)
            where = at + np.arange(math.prod(shape)).reshape(shape)
            if variable.symmetric:
                rows, columns = np.triu_indices(shape[0])
                where[rows, columns] = where[columns, rows] = at + np.arange(len(rows))
            positions[variable.name], at = where, where.max() + 1
        return positions

    def named(self, states: np.ndarray) -> dict[str, np.ndarray]:
        """Split the last axis of ``states`` into the variables."""
        return {name: states[..., where] for name, where in self.positions.items()}

    def observed(self, times: np.ndarray, states: np.ndarray) -> dict[str, np.ndarray]:
        """The variables and the observables along a trajectory."""
        names = self.module.OBSERVABLES
        rows = [self.observables(t, y) for t, y in zip(times, states, strict=True) if names]
        return self.named(states) | dict(zip(names, np.transpose(rows), strict=True))
