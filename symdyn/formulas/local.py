"""The solution beyond its leading order: what the equations force, and the modes that are free.

A mode is a solution X^mu of the equations linearised about the leading order. Its amplitude
depends on the whole path. Each further term removes the largest residual that is left, and gets a
logarithm if it has the exponent of a mode.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.balance import LENGTHS, LeadingBalance, lengthen
from symdyn.formulas.eigenvalues import CountedEigenvalue, find_eigenvalues
from symdyn.formulas.series.coefficient import Coefficient, as_coefficient
from symdyn.formulas.series.linear import (
    Vector,
    multiply_vector,
    pick_block,
    solve_linear,
    subtract_diagonal,
)
from symdyn.formulas.series.series import (
    CONSTANT,
    NOTHING,
    CutSeries,
    Order,
    SeriesAlgebra,
    TermLevel,
    TooFewTerms,
)

MAX_CORRECTIONS = 14
_MOST_LOGS = 3  # that one resonance adds
_ANY_LOGS = 99
_BARELY_SMALLER = -0.0307


class FreeMode(NamedTuple):
    """Relative to the leading order it is X^exponent times ``vectors``, one for each log(X)^k."""

    number: int
    exponent: Coefficient
    rank: complex
    vectors: list[Vector]


class LocalSolution(NamedTuple):
    unknowns: Mapping[sp.Symbol, CutSeries]
    outputs: list[CutSeries]


def find_modes(balance: LeadingBalance) -> tuple[list[FreeMode], list[CountedEigenvalue]]:
    """The modes that decay, slowest first, and the eigenvalues of those that do not."""
    assert balance.reduced is not None
    eigenvalues = find_eigenvalues(balance.reduced, balance.ansatz.point)
    decaying = [each for each in eigenvalues if each.value.sign < 0]
    modes = [
        FreeMode(k, x.value, complex(x.value.value), _list_vectors(balance, x, eigenvalues, k))
        for k, x in enumerate(decaying)
    ]
    return modes, [each for each in eigenvalues if each.value.sign >= 0]


def _list_vectors(
    balance: LeadingBalance,
    own: CountedEigenvalue,
    eigenvalues: list[CountedEigenvalue],
    number: int,
) -> list[Vector]:
    """The part in one mode of a direction that is in no way special."""
    ansatz, matrix = balance.ansatz, balance.reduced or []
    slaved, inward = ansatz.slaved, list(ansatz.inward.values())
    free = [k for k in range(len(inward)) if k not in slaved]
    amplitude = Coefficient(as_coefficient(1).value)
    amplitude.modes = 1 << number
    vector = [inward[k] * amplitude for k in free]
    for other in (each for each in eigenvalues if each is not own):
        for _ in range(other.multiplicity):
            vector = multiply_vector(subtract_diagonal(matrix, other.value), vector)
            vector = [entry / (own.value - other.value) for entry in vector]
    vectors: list[Vector] = []
    while any(vector) and len(vectors) < own.multiplicity:
        whole = dict(zip(free, vector, strict=True))
        if slaved:
            pull = multiply_vector(pick_block(balance.slopes, slaved, free), vector)
            following = solve_linear(pick_block(balance.slopes, slaved, slaved), [-x for x in pull])
            whole |= dict(zip(slaved, following or (), strict=True))
        vectors.append([whole[k] for k in range(len(inward))])
        vector = multiply_vector(subtract_diagonal(matrix, own.value), vector)
        vector = [entry / len(vectors) for entry in vector]
    return vectors


def expand_at_leading_order(balance: LeadingBalance, output: sp.Expr) -> LocalSolution | None:
    """The output's limit and first term, if no small change of the unknowns alters those."""
    ansatz, leading = balance.ansatz, balance.leading
    if any(series.is_zero for series in leading.values()):
        return None
    add = SeriesAlgebra(ansatz.point, 2).add
    varied = {
        y: add([x, ansatz.make_variation(y, ansatz.inward[y], 0.5)]) for y, x in leading.items()
    }

    def expand(length: int) -> CutSeries:
        series = ansatz.make_expander(varied, length).expand(output)
        if not series.drop_constant().terms and series.bound != NOTHING:
            raise TooFewTerms
        return series

    with suppress(ArithmeticError, TooFewTerms):
        if (terms := (series := lengthen(expand)).drop_constant().terms) and not terms[
            0
        ].order.weight:
            first = next((x.order.level for x in terms if x.order.weight), NOTHING)
            return LocalSolution(leading, [series.cut_at(first)])
    return None


def expand_solution(
    balance: LeadingBalance,
    modes: Sequence[FreeMode],
    outputs: Sequence[sp.Expr],
    is_enough: Callable[[LocalSolution], bool],
    most: int = MAX_CORRECTIONS,
) -> LocalSolution:
    """Add terms until the solution ``is_enough``, or is exact."""
    ansatz, unknowns = balance.ansatz, balance.leading
    for mode in modes:
        unknowns = _add_terms(balance, unknowns, Order(mode.exponent, mode.rank), mode.vectors)
    lengths = iter(LENGTHS)
    length, corrections = next(lengths), 0
    while True:
        try:
            residuals = _expand_residuals(balance, unknowns, length)
            largest = max((each.level for each in residuals), default=NOTHING)
            if largest < CONSTANT:
                bound = (
                    TermLevel.of(largest.rank, _ANY_LOGS) if not largest.is_logarithmic else largest
                )
                known = {
                    y: series.cut_at(bound.multiply(TermLevel.of(float(ansatz.scales[y].power))))
                    for y, series in unknowns.items()
                }
                solution = _expand_outputs(balance, known, outputs, length)
                if solution and is_enough(solution):
                    return solution
                if solution and largest == NOTHING and all(x.bound == NOTHING for x in solution[1]):
                    return solution
            if corrections >= length or largest == NOTHING:
                raise TooFewTerms
            if corrections == most:
                raise UnsupportedError(f"{most} corrections do not reach the term that is wanted")
            unknowns, corrections = _correct(balance, unknowns, residuals), corrections + 1
        except TooFewTerms:
            if not (length := next(lengths, 0)):
                raise


def list_forced_rivals(
    balance: LeadingBalance, solution: LocalSolution, output: sp.Expr
) -> Iterator[Coefficient]:
    """The exponents of the output's later forced terms.

    Some come from the terms that the solution has. Each residual that is left gives another, and
    is followed alone, as if it were barely smaller than the leading order.
    """
    unknowns = {
        y: CutSeries(tuple(x for x in series.terms if not x.coefficient.modes))
        for y, series in solution.unknowns.items()
    }
    known = balance.ansatz.make_expander(unknowns, LENGTHS[2]).expand(output)
    yield from (term.order.exponent for term in known.drop_constant().terms)
    residuals, mark = _expand_residuals(balance, unknowns, LENGTHS[1]), Coefficient(1)
    mark.modes = 1
    for row, series in enumerate(residuals):
        target = [mark * (k == row) for k in range(len(residuals))]
        for order, _ in series.terms:
            if vectors := _solve_with_logs(balance, order.exponent, [target], 1):
                slow = Order(order.exponent, complex(_BARELY_SMALLER))
                varied = _add_terms(balance, unknowns, slow, vectors)
                terms = balance.ansatz.make_expander(varied, LENGTHS[2]).expand(output).terms
                yield from [x.order.exponent for x in terms if x.coefficient.modes][:1]


def _expand_outputs(
    balance: LeadingBalance,
    unknowns: Mapping[sp.Symbol, CutSeries],
    outputs: Sequence[sp.Expr],
    length: int,
) -> LocalSolution | None:
    expander = balance.ansatz.make_expander(unknowns, length + 2)
    try:
        return LocalSolution(unknowns, [expander.expand(each) for each in outputs])
    except TooFewTerms:
        return None


def _expand_residuals(
    balance: LeadingBalance, unknowns: Mapping[sp.Symbol, CutSeries], length: int
) -> list[CutSeries]:
    """Each relative to the leading order of its equation."""
    ansatz, minus_one = balance.ansatz, as_coefficient(-1)
    expander = ansatz.make_expander(unknowns, length)
    return [
        ansatz.expand_residual(expander, y).scale(1, order.raise_to(minus_one))
        for y, order in ansatz.rows.items()
    ]


def _add_terms(
    balance: LeadingBalance,
    unknowns: Mapping[sp.Symbol, CutSeries],
    order: Order,
    vectors: list[Vector],
) -> dict[sp.Symbol, CutSeries]:
    algebra, added = SeriesAlgebra(balance.ansatz.point, 10 * LENGTHS[-1]), {}
    for position, (y, series) in enumerate(unknowns.items()):
        own = order.multiply(Order.of(balance.ansatz.scales[y].power))
        terms = (CutSeries.of(x[position], own.with_logs(k)) for k, x in enumerate(vectors))
        added[y] = algebra.add([series, *terms])
    return added


def _correct(
    balance: LeadingBalance, unknowns: Mapping[sp.Symbol, CutSeries], residuals: list[CutSeries]
) -> dict[sp.Symbol, CutSeries]:
    """Remove the largest residual, with all its powers of the logarithm."""
    orders = [term.order for series in residuals for term in series.terms]
    if not orders:
        raise TooFewTerms
    order = max(orders, key=lambda each: each.key)
    same = [each.logs for each in orders if abs(each.rank - order.rank) < 1e-8]
    if order.level >= CONSTANT or any(logs < 0 or logs % 1 for logs in same):
        raise UnsupportedError("the corrections to the leading order are no smaller powers")
    targets = [
        [series.find_coefficient(order.with_logs(k)) for series in residuals]
        for k in range(int(max(same)) + 1)
    ]
    for extra in range(_MOST_LOGS + 1):
        if vectors := _solve_with_logs(balance, order.exponent, targets, len(targets) + extra):
            return _add_terms(balance, unknowns, order, vectors)
    raise UnsupportedError("the equations for a correction have no solution")


def _solve_with_logs(
    balance: LeadingBalance, exponent: Coefficient, targets: list[Vector], count: int
) -> list[Vector] | None:
    """The vectors of X^exponent log(X)^k, for k below ``count``, that have these residuals."""
    size, slaved, zero = len(balance.slopes), balance.ansatz.slaved, as_coefficient(0)
    matrix, right = [], []
    for k, i in itertools.product(range(count), range(size)):
        row = [zero] * (size * count)
        row[k * size : (k + 1) * size] = [-slope for slope in balance.slopes[i]]
        if i not in slaved:
            row[k * size + i] += exponent
        if i not in slaved and k + 1 < count:
            row[(k + 1) * size + i] = as_coefficient(k + 1)
        matrix.append(row)
        right.append(targets[k][i] if k < len(targets) else zero)
    balance.ansatz.point.work.spend(len(matrix) ** 2)
    if (solution := solve_linear(matrix, right)) is None:
        return None
    return [solution[k * size : (k + 1) * size] for k in range(count)]
