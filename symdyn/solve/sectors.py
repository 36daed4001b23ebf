"""The geometry of exchangeable units, in which a layer counts as one vector in two sectors."""

from functools import cached_property

import numpy as np

from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.symmetric.sectors import Sectors, evaluate_overlaps
from symdyn.solve.formulation import Formulation
from symdyn.solve.geometry import Geometry


class SectorGeometry(Geometry):
    """The Gram matrices are those of `Sectors`. They add up to that of one unit from each layer."""

    def __init__(self, formulation: Formulation) -> None:
        instance, declaration = formulation.instance, formulation.instance.declaration
        assert isinstance(declaration, SymmetricProblem)
        self.formulation, self.problem = formulation, declaration.problem
        self.units = {vector.name: np.array(k) for k, vector in enumerate(self.problem.vectors)}
        self._sectors = Sectors.of(declaration, instance.numbers)
        self._first = evaluate_overlaps(declaration, instance.numbers | instance.start())
        self.starts = self._sectors.split(*self._first)
        self._variables = [variable for variable in declaration.class_variables if variable.pair]
        self._is_other = np.array([variable.is_other for variable in self._variables], int)

    @cached_property
    def overlaps(self) -> tuple[np.ndarray, ...]:
        found = [
            (
                self.formulation.positions[variable.name],
                variable.place[0] if self.problem.inputs.blocks else 0,
                *(self.units[name] for name in variable.pair or ()),
            )
            for variable in self._variables
        ]
        return tuple(np.array(found).T)

    def _read_overlaps(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At equal indices, and at unequal ones where two vectors share a set."""
        (places, blocks, rows, columns), kinds = self.overlaps, self._is_other
        both = np.tile(self._first, (*y.shape[:-1], 1, 1, 1, 1))
        both[..., kinds, blocks, rows, columns] = y[..., places]
        both[..., kinds, blocks, columns, rows] = y[..., places]
        return both[..., 0, :, :, :], both[..., 1, :, :, :]

    def _find_unit_grams(self, y: np.ndarray) -> np.ndarray:
        return self._read_overlaps(y)[0]

    def grams(self, y: np.ndarray) -> np.ndarray:
        return self._sectors.split(*self._read_overlaps(y))

    def with_grams(self, y: np.ndarray, grams: np.ndarray) -> np.ndarray:
        """Only the change goes through the sectors, so that a small overlap keeps its digits."""
        places, *where = self.overlaps
        both = np.add(self._read_overlaps(y), self._sectors.join(grams - self.grams(y)))
        both[1] = np.where(grams[len(grams) // 2 :] == 0, both[0], both[1])
        moved = y.copy()
        moved[places] = both[(self._is_other, *where)]
        return moved

    def rejoin_layers(self, grams: np.ndarray, tolerance: float) -> None:
        deviations, first = grams[len(grams) // 2 :], self.starts[len(grams) // 2 :]
        spread, lengths, at_first = (x.sum(axis=0).diagonal() for x in (deviations, grams, first))
        is_joined = (at_first == 0) & (np.abs(spread) <= tolerance * lengths)
        deviations[:, is_joined] = deviations[:, :, is_joined] = 0
