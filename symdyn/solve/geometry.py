"""The state of a learning problem seen as vectors: their Gram matrix, and natural sizes."""

from functools import cached_property

import numpy as np

from symdyn.model.declaration import LearningProblem
from symdyn.solve.formulation import Formulation


class Geometry:
    """Units are numbered in the order of the declared vectors, as in `Instance.gram`."""

    def __init__(self, formulation: Formulation) -> None:
        problem = formulation.instance.declaration
        assert isinstance(problem, LearningProblem)
        self.formulation, self.problem = formulation, problem
        self.start = formulation.instance.gram()
        self.units: dict[str, np.ndarray] = {}
        for vector in problem.vectors:
            shape, first = (
                formulation.instance.shape(vector),
                sum(u.size for u in self.units.values()),
            )
            self.units[vector.name] = first + np.arange(np.prod(shape, dtype=int)).reshape(shape)

    @cached_property
    def overlaps(self) -> tuple[np.ndarray, ...]:
        """For each overlap in the state: its place there, and its two units."""
        found = []
        for variable in (
            variable for variable in self.formulation.signature.variables if variable.pair
        ):
            left, right = (self.units[name].ravel() for name in variable.pair or ())
            rows, columns = np.meshgrid(left, right, indexing="ij")
            places = self.formulation.positions[variable.name]
            found.append(np.stack([places.ravel(), rows.ravel(), columns.ravel()]))
        return tuple(np.hstack(found))

    def gram(self, y: np.ndarray) -> np.ndarray:
        places, rows, columns = self.overlaps
        gram = np.tile(self.start, (*y.shape[:-1], 1, 1))
        gram[..., rows, columns] = gram[..., columns, rows] = y[..., places]
        return gram

    def sizes(self, y: np.ndarray) -> np.ndarray:
        """What each entry of ``y`` is large or small against, or 1 if that is zero.

        For an overlap it is the product of the two lengths, for a scalar the largest of its row.
        """
        sizes = np.empty(y.shape)
        for layer in self.problem.scalars:
            places = self.formulation.positions[layer.name].ravel()
            sizes[..., places] = np.abs(y[..., places]).max(axis=-1, keepdims=True)
        places, rows, columns = self.overlaps
        lengths = np.sqrt(np.abs(np.diagonal(self.gram(y), axis1=-2, axis2=-1)))
        sizes[..., places] = lengths[..., rows] * lengths[..., columns]
        return np.where(sizes > 1e-140, sizes, 1.0)


def factor_gram_matrix(gram: np.ndarray) -> np.ndarray:
    """Rows with these overlaps, accurate however unequal their lengths, and continuous in them."""
    lengths = np.sqrt(np.abs(np.diag(gram)))
    divisors = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh(gram / divisors / divisors[:, None])
    values[values < 1e-15 * len(gram)] = 0
    return lengths[:, None] * (vectors * np.sqrt(values)) @ vectors.T
