"""Linear algebra with coefficients, in which an entry is zero exactly or not at all."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from symdyn.formulas.series.coefficient import Coefficient, add_up, as_coefficient

Vector = list[Coefficient]
Matrix = list[Vector]


def reduce_rows(matrix: Sequence[Vector], width: int) -> tuple[dict[int, Vector], Matrix]:
    """The reduced row of each pivot among the first ``width`` columns, and the rows left over."""
    left, pivots = [list(row) for row in matrix], dict[int, Vector]()
    for column in range(width):
        if not (candidates := [row for row in left if row[column]]):
            continue
        chosen = min(candidates, key=lambda row: sum(map(bool, row[:width])))
        left = [row for row in left if row is not chosen]
        inverse = chosen[column] ** -1
        pivot = [entry * inverse for entry in chosen]
        pivot[column] = as_coefficient(1)
        for row in (*left, *pivots.values()):
            if factor := row[column]:
                row[:] = [a - factor * b for a, b in zip(row, pivot, strict=True)]
        pivots[column] = pivot
    return pivots, left


def solve_linear(matrix: Matrix, target: Vector) -> Vector | None:
    """A solution, in which whatever is left open is zero. None if there is none."""
    width = len(matrix[0])
    pivots, left = reduce_rows([[*row, b] for row, b in zip(matrix, target, strict=True)], width)
    if any(row[-1] for row in left):
        return None
    return [pivots[k][-1] if k in pivots else as_coefficient(0) for k in range(width)]


def invert_matrix(matrix: Matrix) -> Matrix:
    size = len(matrix)
    rows = [[*row, *(as_coefficient(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    pivots, left = reduce_rows(rows, size)
    if left:
        raise ZeroDivisionError("a matrix is singular")
    return [pivots[k][size:] for k in range(size)]


def split_moments(moments: Vector, size: int) -> tuple[Vector, Matrix]:
    """The means of so many fields, and their covariances, which follow row by row."""
    return moments[:size], [moments[size * k : size * (k + 1)] for k in range(1, size + 1)]


def multiply_vector(matrix: Matrix, vector: Vector) -> Vector:
    return [add_up(a * b for a, b in zip(row, vector, strict=True)) for row in matrix]


def subtract_diagonal(matrix: Matrix, value: Coefficient) -> Matrix:
    return [[x - value if i == j else x for j, x in enumerate(row)] for i, row in enumerate(matrix)]


def pick_block(matrix: Matrix, rows: Sequence[int], columns: Sequence[int]) -> Matrix:
    return [[matrix[i][j] for j in columns] for i in rows]


def split_blocks(matrix: Matrix) -> list[Matrix]:
    """The diagonal blocks of its triangular form, whose eigenvalues together are its own."""
    if not matrix:
        return []
    pattern = np.array([list(map(bool, row)) for row in matrix])
    count, labels = connected_components(pattern, connection="strong")
    members = (np.flatnonzero(labels == label).tolist() for label in range(count))
    return [pick_block(matrix, each, each) for each in members]


def eliminate_unknowns(matrix: Matrix, slaved: Sequence[int]) -> Matrix | None:
    """What acts on the other unknowns once the rows ``slaved`` are zero, if those can be solved."""
    others = [k for k in range(len(matrix)) if k not in slaved]
    pivots, left = reduce_rows(pick_block(matrix, slaved, [*slaved, *others]), len(slaved))
    if left:
        return None
    responses = [pivots[k][len(slaved) :] for k in range(len(slaved))]
    return [
        [
            matrix[i][j] - add_up(matrix[i][s] * responses[k][n] for k, s in enumerate(slaved))
            for n, j in enumerate(others)
        ]
        for i in others
    ]


def factor_covariance(matrix: Matrix, order: Sequence[int]) -> dict[int, Vector]:
    """For each field in ``order`` that those before leave open, its covariances given them."""
    rest, columns = matrix, {}
    for k in order:
        if rest[k][k].sign < 0:
            raise ArithmeticError("a variance is negative")
        if rest[k][k]:
            columns[k] = column = rest[k]
            gains = [entry / column[k] for entry in column]
            rest = [
                [entry - gain * other for entry, other in zip(row, column, strict=True)]
                for row, gain in zip(rest, gains, strict=True)
            ]
    return columns
