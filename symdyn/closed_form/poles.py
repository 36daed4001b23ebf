"""The decay rates of a lifted system: minus the poles of its Laplace transform."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations_with_replacement, product

import sympy as sp

from symdyn.closed_form.abbreviations import Abbreviations, pull_out_factors
from symdyn.closed_form.divided import Eigenvalue
from symdyn.closed_form.lifting import Lifted, Monomial, name_family
from symdyn.model.limits import count_leaves

_S = sp.Dummy("s")


def find_own_rates(system: Lifted, names: Abbreviations) -> dict[Monomial, sp.Expr]:
    """One rate for each variable. A block's are shared out among its members, in order.

    The rates of a block of products are the sums of those of the factors.
    """
    of_factor: dict[int, sp.Expr] = {}
    for block in (block for block in system.blocks if block[:1] in system.rows):
        matrix = -system.matrix((i,) for i in block)
        owner = name_family([system.factors[i] for i in block])
        wish = f"gamma_{owner}" if owner.isidentifier() else "gamma"
        roots = [matrix[0]] if len(block) == 1 else _find_roots(matrix, names)
        for k, (i, root) in enumerate(zip(block, roots, strict=True), 1):
            long = len(block) > 1 and count_leaves(root) > 2
            of_factor[i] = names.spell_rate(root, f"{wish}_{k}" if long else None)
    return {m: names.spell_rate(sp.Add(*(of_factor[i] for i in m))) for m in system.rows}


def _find_roots(matrix: sp.ImmutableMatrix, names: Abbreviations) -> list[sp.Expr]:
    """Eigenvalues: explicit up to quadratic factors, where factoring is sure to be quick."""
    written = matrix.applyfunc(names.written_out)
    rational = all(entry.is_Rational for entry in written)
    if matrix.rows <= (12 if rational else 4) and _is_simple(written):
        factors = sp.factor_list(
            sp.together(written.charpoly(_S).as_expr(_S)).as_numer_denom()[0], _S
        )[1]
        polynomials = [sp.Poly(f, _S) for f, count in factors for _ in range(count) if f.has(_S)]
        if len(polynomials) > 1:
            return [root for each in polynomials for root in _solve_polynomial(each.all_coeffs())]
    if matrix.rows == 2:
        a, b, c, d = matrix
        return _solve_quadratic(a + d, (a - d) ** 2 + 4 * b * c, names)
    return [Eigenvalue(k + 1, *matrix) for k in range(matrix.rows)]


def _is_simple(matrix: sp.ImmutableMatrix) -> bool:
    """Whether the entries are short rational functions of low degree."""
    entries = [entry for entry in matrix if not entry.is_Rational]
    return (
        sum(map(count_leaves, entries)) <= 40
        and all(entry.is_rational_function() for entry in entries)
        and all(
            abs(x.exp) <= 2 for entry in entries for x in entry.atoms(sp.Pow) if x.exp.is_number
        )
    )


def _solve_polynomial(coefficients: list[sp.Expr]) -> list[sp.Expr]:
    lower = [-c / coefficients[0] for c in coefficients[1:]]
    if len(lower) == 1:
        return [pull_out_factors(lower[0])]
    if len(lower) == 2:
        discriminant = lower[0] ** 2 + 4 * lower[1]
        return _solve_quadratic(
            lower[0], min(discriminant, sp.expand(discriminant), key=count_leaves)
        )
    companion = sp.Matrix([lower]).col_join(sp.eye(len(lower))[:-1, :])
    return [Eigenvalue(k + 1, *companion) for k in range(len(lower))]


def _solve_quadratic(
    total: sp.Expr, discriminant: sp.Expr, names: Abbreviations | None = None
) -> list[sp.Expr]:
    """Two roots from their sum and the square of their difference."""
    if names and names.vanishes(discriminant):
        return [total / 2] * 2
    gap = sp.sqrt(pull_out_factors(discriminant))
    if discriminant.could_extract_minus_sign() and not discriminant.is_Add:
        gap = sp.I * sp.powdenest(sp.sqrt(-discriminant), force=True)  # either root will do
    return [total / 2 - gap / 2, total / 2 + gap / 2]


def list_all_rates(
    system: Lifted, own: Mapping[Monomial, sp.Expr]
) -> dict[Monomial, tuple[sp.Expr, ...]]:
    """The rates in each variable's transform, with their multiplicities, the drivers' first."""
    block_of = {i: block for block in system.blocks for i in block}
    found: dict[Monomial, tuple[sp.Expr, ...]] = {}
    for monomial in (monomial for monomial in system.rows if monomial not in found):
        degrees = Counter(block_of[i] for i in monomial)
        choices = (combinations_with_replacement(*item) for item in degrees.items())
        members = sorted(tuple(sorted(sum(choice, ()))) for choice in product(*choices))
        driving = Counter[sp.Expr]()
        for driver in sorted({m for member in members for m in system.rows[member]} - {*members}):
            driving |= Counter(found[driver])
        found |= dict.fromkeys(members, (*driving.elements(), *(own[m] for m in members)))
    return found
