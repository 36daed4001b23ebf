"""The eigenvalues of a matrix of coefficients, and their formulas."""

from functools import partial
from typing import Any, NamedTuple

import sympy as sp

from symdyn.core.precision import get_context
from symdyn.formulas.elimination import pick_vanishing_factor, solve_for
from symdyn.formulas.implicit import bind_equations, define_root
from symdyn.formulas.series.coefficient import Coefficient, add_up, as_coefficient, make_inexact
from symdyn.formulas.series.linear import (
    Matrix,
    multiply_vector,
    reduce_rows,
    split_blocks,
    subtract_diagonal,
)
from symdyn.formulas.series.point import TrialPoint
from symdyn.formulas.series.tidy import FormulaTooLong

MOST_ROWS = 4  # of a matrix whose characteristic polynomial is written


class CountedEigenvalue(NamedTuple):
    value: Coefficient
    multiplicity: int


def find_eigenvalues(matrix: Matrix, point: TrialPoint) -> list[CountedEigenvalue]:
    """The distinct ones, with the largest real part first."""
    found: list[CountedEigenvalue] = []
    for block in split_blocks(matrix):
        for value, count in _solve_block(block, point):
            same = next((k for k, known in enumerate(found) if not known.value - value), None)
            if same is None:
                found.append(CountedEigenvalue(value, count))
            else:
                found[same] = CountedEigenvalue(found[same].value, found[same].multiplicity + count)
    return sorted(found, key=lambda each: (-each.value.value.real, -each.value.value.imag))


def _solve_block(block: Matrix, point: TrialPoint) -> list[CountedEigenvalue]:
    if len(block) == 1:
        return [CountedEigenvalue(block[0][0], 1)]
    mp = get_context()
    numbers = mp.matrix([[entry.value for entry in row] for row in block])
    size, rounding = mp.mnorm(numbers, 1), max(entry.error for row in block for entry in row)
    point.work.spend(30 * len(block) ** 3)
    clusters: list[list[Any]] = []
    for value in mp.eig(numbers, right=False):  # rounding splits a multiple one, but not their sum
        near = (x for x in clusters if abs(x[0] - value) < size * min(rounding**0.25, 1e-6))
        if cluster := next(near, None):
            cluster.append(value)
        else:
            clusters.append([value])
    found, error = [], 1e3 * size * rounding
    for cluster in clusters:
        mean = mp.fsum(cluster) / len(cluster)
        value = make_inexact(mean.real if abs(mean.imag) < 100 * error else mean, error)
        if value:
            value.operation = partial(_write_eigenvalue, block, value, point)
        found.append(CountedEigenvalue(value, len(cluster)))
    return found


def _write_eigenvalue(block: Matrix, value: Coefficient, point: TrialPoint) -> sp.Expr:
    unknown = sp.Dummy()
    point.place(unknown, value.value * (1 + 1e-9))
    polynomial = write_characteristic_factor(block, value, unknown, point)
    if (root := solve_for(polynomial, unknown, point)) is not None:
        return root
    if value.value.imag:
        raise FormulaTooLong
    name = point.name_constant("mu", value.value)
    equations = (polynomial.xreplace({unknown: name}),)
    define_root([name], equations, bind_equations(equations), point)
    return name


def write_characteristic_factor(
    block: Matrix, value: Coefficient, unknown: sp.Symbol, point: TrialPoint
) -> sp.Expr:
    """A polynomial with this root, of as low a degree as was found. ``unknown`` is near it."""
    small = reduce_by_symmetry(block, value)
    if len(small) > MOST_ROWS:
        raise FormulaTooLong
    shifted = subtract_diagonal(small, point.evaluate(unknown))
    return pick_vanishing_factor(point.write(expand_determinant(shifted)), point)


def expand_determinant(matrix: Matrix) -> Coefficient:
    if len(matrix) == 1:
        return matrix[0][0]
    return add_up(
        entry * (-1) ** k * expand_determinant([row[:k] + row[k + 1 :] for row in matrix[1:]])
        for k, entry in enumerate(matrix[0])
        if entry
    )


def reduce_by_symmetry(block: Matrix, value: Coefficient) -> Matrix:
    """A smaller matrix with this eigenvalue, from entries of its vector that are equal in size."""
    size = len(block)
    pivots, _ = reduce_rows(subtract_diagonal(block, value), size)
    if (free := next((k for k in range(size) if k not in pivots), None)) is None:
        return block
    vector = [-pivots[k][free] if k in pivots else as_coefficient(k == free) for k in range(size)]
    patterns: dict[int, list[Coefficient]] = {}
    for k, entry in enumerate(vector):
        if entry and not any(pattern[k] for pattern in patterns.values()):
            signs = (int(not x - entry) - int(not x + entry) for x in vector)
            patterns[k] = [as_coefficient(sign) for sign in signs]
    columns = [multiply_vector(block, pattern) for pattern in patterns.values()]
    return [[column[k] for column in columns] for k in patterns]
