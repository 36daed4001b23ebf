"""Arrays in and out of the flat vectors that hold the parameters and the state."""

import numpy as np

from symdyn.codegen.runtime.core import compiled


@compiled
def read_vector(p: np.ndarray, at: int) -> tuple[np.ndarray, int]:
    end = at + 1 + int(p[at])
    return p[at + 1 : end], end


@compiled
def read_matrix(p: np.ndarray, at: int) -> tuple[np.ndarray, int]:
    return take_matrix(p, at + 2, int(p[at]), int(p[at + 1]))


@compiled
def take_matrix(y: np.ndarray, at: int, rows: int, columns: int) -> tuple[np.ndarray, int]:
    matrix = np.empty((rows, columns))
    for i in range(rows):
        for j in range(columns):
            matrix[i, j] = y[at]
            at += 1
    return matrix, at


@compiled
def take_symmetric(y: np.ndarray, at: int, size: int) -> tuple[np.ndarray, int]:
    """A symmetric matrix from its upper triangle, row by row."""
    matrix = np.empty((size, size))
    for i in range(size):
        for j in range(i, size):
            matrix[i, j] = matrix[j, i] = y[at]
            at += 1
    return matrix, at


@compiled
def take_symmetric_stack(y: np.ndarray, at: int, count: int, size: int) -> tuple[np.ndarray, int]:
    """So many symmetric matrices, one after another."""
    stack = np.empty((count, size, size))
    for b in range(count):
        for i in range(size):
            for j in range(i, size):
                stack[b, i, j] = stack[b, j, i] = y[at]
                at += 1
    return stack, at


@compiled
def number_parameters(p: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A copy of p in which each value is replaced by its position, and the shapes are kept."""
    places, at = p.copy(), 0
    for rank in ranks:
        size = 1
        for axis in range(rank):
            size *= int(p[at + axis])
        at += rank
        for _ in range(size):
            places[at] = at
            at += 1
    return places


@compiled
def index_pairs(rows: int, columns: int, triangular: bool) -> np.ndarray:
    """The two indices of each entry of a matrix, or of its upper triangle, row by row.

    The first pair is repeated at the end, to fill the last vector register.
    """
    pairs, at = np.zeros((rows * columns + 8, 2), np.int64), 0
    for i in range(rows):
        for j in range(i if triangular else 0, columns):
            pairs[at, 0], pairs[at, 1] = i, j
            at += 1
    return pairs[: (at + 7) // 8 * 8]
