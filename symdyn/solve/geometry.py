"""The state of a learning problem seen as vectors: their Gram matrix, and natural sizes."""

from functools import cached_property

import numpy as np

from symdyn.model.declaration import LearningProblem
from symdyn.solve.formulation import Formulation


class Geometry:
    """Units are numbered in the order of the declared vectors, as in `Instance.gram`.

    There is a Gram matrix for each block, and so one if no blocks are declared.
    """

    def __init__(self, formulation: Formulation) -> None:
        problem = formulation.instance.declaration
        assert isinstance(problem, LearningProblem)
        self.formulation, self.problem = formulation, problem
        self.starts = formulation.instance.block_grams
        self.units: dict[str, np.ndarray] = {}
        for vector in problem.vectors:
            shape, first = (
                formulation.instance.shape(vector),
                sum(u.size for u in self.units.values()),
            )
            self.units[vector.name] = first + np.arange(np.prod(shape, dtype=int)).reshape(shape)

    @cached_property
    def overlaps(self) -> tuple[np.ndarray, ...]:
        """For each overlap in the state: its place there, its block and its two units."""
        found = []
        for variable in (
            variable for variable in self.formulation.signature.variables if variable.pair
        ):
            left, right = (self.units[name].ravel() for name in variable.pair or ())
            grids = np.meshgrid(np.arange(len(self.starts)), left, right, indexing="ij")
            places = self.formulation.positions[variable.name]
            found.append(np.stack([each.ravel() for each in (places, *grids)]))
        return tuple(np.hstack(found))

    def grams(self, y: np.ndarray) -> np.ndarray:
        places, blocks, rows, columns = self.overlaps
        grams = np.tile(self.starts, (*y.shape[:-1], 1, 1, 1))
        grams[..., blocks, rows, columns] = grams[..., blocks, columns, rows] = y[..., places]
        return grams

    def with_grams(self, y: np.ndarray, grams: np.ndarray) -> np.ndarray:
        """``y`` with the overlaps of ``grams``."""
        places, *where = self.overlaps
        moved = y.copy()
        moved[places] = grams[tuple(where)]
        return moved

    def rejoin_layers(self, grams: np.ndarray, tolerance: float) -> None:
        """Make a layer's units identical again if they started so, where it is held as one."""

    def sizes(self, y: np.ndarray) -> np.ndarray:
        """What each entry of ``y`` is large or small against, or 1 if that is zero.

        For an overlap it is the product of the two lengths, for a scalar the largest of its row.
        """
        sizes = np.abs(y)
        for layer in (layer for layer in self.problem.scalars if layer.shape):
            places = self.formulation.positions[layer.name].ravel()
            sizes[..., places] = np.abs(y[..., places]).max(axis=-1, keepdims=True)
        places, blocks, rows, columns = self.overlaps
        lengths = np.sqrt(np.abs(np.diagonal(self._find_unit_grams(y), axis1=-2, axis2=-1)))
        sizes[..., places] = lengths[..., blocks, rows] * lengths[..., blocks, columns]
        return np.where(sizes > 1e-140, sizes, 1.0)

    def _find_unit_grams(self, y: np.ndarray) -> np.ndarray:
        """Each block's, with the squared lengths of single units on the diagonal."""
        return self.grams(y)


def factor_gram_matrix(gram: np.ndarray) -> np.ndarray:
    """Rows with these overlaps, accurate however unequal their lengths, and continuous in them."""
    lengths = np.sqrt(np.abs(np.diag(gram)))
    divisors = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh(gram / divisors / divisors[:, None])
    values[values < 1e-15 * len(gram)] = 0
    return lengths[:, None] * (vectors * np.sqrt(values)) @ vectors.T
