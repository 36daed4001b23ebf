"""The Gram matrix of exchangeable units, as two small ones.

A unit is its layer's mean plus a deviation, and every mean is orthogonal to every deviation. So
the overlaps of one unit from each layer have a part in each of these two sectors, as they have in
blocks, and vectors exist if and only if both parts are positive semi-definite.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from symdyn.core.errors import ModelError
from symdyn.model.evaluate import evaluate
from symdyn.model.inputs import BLOCK
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.values import Numbers

_SECTORS = ("means", "deviations from the mean")


@dataclass(frozen=True, eq=False)
class Sectors:
    """``widths`` has, for each pair of vectors, the width of the set that they share, or else 1.

    Arrays have two last axes along the vectors, and before those one along the blocks. In the
    sectors' Gram matrices that axis is twice as long: the means come first.
    """

    widths: np.ndarray

    @classmethod
    def of(cls, declaration: SymmetricProblem, numbers: Numbers) -> Self:
        widths = [declaration.find_width(vector) for vector in declaration.problem.vectors]
        values = np.array([evaluate(x, numbers, "a width") if x else 1.0 for x in widths])
        return cls(np.where(values[:, None] == values, values, 1.0))

    def split(self, same: np.ndarray, other: np.ndarray) -> np.ndarray:
        """From the overlaps at equal and at unequal indices."""
        share = (self.widths - 1) / self.widths
        return np.concatenate([same / self.widths + share * other, share * (same - other)], -3)

    def join(self, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reverse of `split`."""
        means, deviations = np.split(grams, 2, axis=-3)
        deviations = np.where(self.widths > 1, deviations, 0.0)
        return means + deviations, means - deviations / np.maximum(self.widths - 1, 1)


def evaluate_overlaps(declaration: SymmetricProblem, numbers: Numbers) -> np.ndarray:
    """At equal indices and then at unequal ones. ``numbers`` includes the state."""
    tables = declaration.overlap_tables
    return np.array(
        [
            [[[evaluate(x[k], numbers, "overlaps") for x in row] for row in own] for own in tables]
            for k in (0, -1)
        ],
        dtype=float,
    )


def check_sectors(declaration: SymmetricProblem, numbers: Numbers, tolerance: float) -> None:
    """Refuse overlaps that no vectors have. ``tolerance`` is in the cosines of single units."""
    problem, sectors = declaration.problem, Sectors.of(declaration, numbers)
    names, blocks = [vector.name for vector in problem.vectors], problem.inputs.blocks
    same, other = evaluate_overlaps(declaration, numbers)
    widths = dict.fromkeys(width for _, width in declaration.sets.widths if not width.is_number)
    at = "".join(f", at {x} = {evaluate(x, numbers, 'a width'):.0f}" for x in widths)
    for position, gram in enumerate(sectors.split(same, other)):
        sector, block = divmod(position, len(same))
        place = f", in the block {blocks.names[block]}" if blocks else ""
        norms = same[block].diagonal()
        for name, norm in zip(names, norms, strict=True):
            if not 0 <= norm < np.inf:
                raise ModelError(
                    f'overlaps."{name}.{name}": a squared length cannot be {norm:g}{place}'
                )
        # In these units, the eigenvalues of the means' matrix are those of all the cosines.
        scale = np.sqrt(
            np.where(norms > 0, norms, 1e-100) / sectors.widths.diagonal() ** (1 - sector)
        )
        values, directions = np.linalg.eigh(gram / scale / scale[:, None])
        if not values[0] >= -tolerance - 1e-14 * values[-1]:
            involved = [n for n, x in zip(names, directions[:, 0], strict=True) if abs(x) > 1e-3]
            entry = f'overlaps."{involved[0]}.{involved[-1]}"'
            raise ModelError(
                f"{entry if len(involved) <= 2 else 'overlaps'}: no vectors {', '.join(involved)} "
                f"can have these overlaps together{at}{place} (the Gram matrix of their "
                f"{_SECTORS[sector]} has a negative eigenvalue)"
            )
        if gram.any() and evaluate(problem.inputs.share, {**numbers, BLOCK: block}, "blocks") == 0:
            raise ModelError(f"overlaps: all must be 0{place}, whose share is 0")
    for name, norm in zip(names, same.sum(axis=0).diagonal(), strict=True):
        if norm == 0 and problem.step.keeps_length(name):
            raise ModelError(f'overlaps."{name}.{name}": a vector on the sphere cannot start at 0')
