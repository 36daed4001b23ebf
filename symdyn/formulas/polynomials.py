"""Equations that are polynomial in some amplitudes, solved without writing a formula.

In a large system the formulas are far longer than those of the few coefficients in them.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import reduce

import sympy as sp

from symdyn.formulas.series.coefficient import Coefficient, add_up, as_coefficient, list_steps
from symdyn.formulas.series.point import TrialPoint

Powers = tuple[Fraction | int, ...]
Polynomial = dict[Powers, Coefficient]
"""The coefficient of each product of powers of the unknowns. A power may be any fraction."""

_MOST_TERMS = 60


class NoPolynomial(ArithmeticError):
    pass


def _add(parts: Iterable[Polynomial]) -> Polynomial:
    groups = defaultdict(list)
    for powers, coefficient in (term for part in parts for term in part.items()):
        groups[powers].append(coefficient)
    total = {powers: each for powers, terms in groups.items() if (each := add_up(terms))}
    if len(total) > _MOST_TERMS:
        raise NoPolynomial
    return total


def _multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    return _add({tuple(map(operator.add, p, q)): x * y} for p, x in a.items() for q, y in b.items())


def _raise_to(base: Polynomial, power: Fraction | int, size: int) -> Polynomial:
    if len(base) == 1:
        ((powers, coefficient),) = base.items()
        return {tuple(p * power for p in powers): coefficient**power}
    if power < 0 or power % 1:
        raise NoPolynomial
    return reduce(_multiply, [base] * int(power), {(0,) * size: as_coefficient(1)})


def extract_polynomials(
    coefficients: Sequence[Coefficient], unknowns: Sequence[sp.Symbol], point: TrialPoint
) -> list[Polynomial]:
    """How each depends on the unknowns, read off the steps that made it."""
    size, found = len(unknowns), dict[int, Polynomial]()

    def read(part: Coefficient) -> Polynomial:
        return found.get(id(part), {(0,) * size: part} if part else {})

    for step in list_steps(coefficients, lambda _: False):
        if not step.parts and step.formula in unknowns:
            found[id(step)] = {tuple(int(x == step.formula) for x in unknowns): as_coefficient(1)}
        elif not step.parts and step.formula is not None and step.formula.has(*unknowns):
            raise NoPolynomial
        elif any(id(part) in found for part in step.parts):
            parts = list(map(read, step.parts))
            point.work.spend(3 * sum(map(len, parts)))
            if step.operation is sp.Add:
                found[id(step)] = _add(parts)
            elif step.operation is sp.Mul:
                found[id(step)] = _multiply(*parts)
            elif step.operation is sp.Pow and (power := step.parts[1].fraction) is not None:
                found[id(step)] = _raise_to(parts[0], power, size)
            else:
                raise NoPolynomial
    return list(map(read, coefficients))


def remove_shared_powers(polynomial: Polynomial) -> Polynomial:
    shared = tuple(map(min, zip(*polynomial, strict=True)))
    return {tuple(map(operator.sub, powers, shared)): x for powers, x in polynomial.items()}


def normalise_polynomial(polynomial: Polynomial) -> Polynomial:
    """Without the powers that all terms share, and with one coefficient 1."""
    first = max(polynomial.items(), key=operator.itemgetter(0), default=(None, as_coefficient(1)))[
        1
    ]
    return {powers: x / first for powers, x in remove_shared_powers(polynomial).items()}


def differentiate_polynomial(
    polynomial: Polynomial, k: int, values: Sequence[Coefficient]
) -> Coefficient:
    """Its derivative by one unknown, at these values."""
    terms = []
    for powers, coefficient in polynomial.items():
        lowered = (power - (j == k) for j, power in enumerate(powers))
        if powers[k]:
            factors = (value**power for value, power in zip(values, lowered, strict=True) if power)
            terms.append(reduce(operator.mul, factors, coefficient * powers[k]))
    return add_up(terms)


def write_polynomial(
    polynomial: Polynomial, unknowns: Sequence[sp.Symbol], write: Callable[[Coefficient], sp.Expr]
) -> sp.Expr:
    return sp.Add(
        *(
            write(coefficient) * sp.Mul(*map(sp.Pow, unknowns, map(sp.Rational, powers)))
            for powers, coefficient in polynomial.items()
        )
    )


def solve_polynomials(
    equations: list[Polynomial], values: Sequence[Coefficient]
) -> dict[int, Polynomial] | None:
    """As many unknowns as the equations decide, in terms of the others. None if algebra fails.

    No unknown is zero. ``values`` are near the root.
    """
    solved: dict[int, Polynomial] = {}
    while equations := sorted(map(remove_shared_powers, filter(None, equations)), key=len):
        steps = (
            (k, root)
            for equation in equations
            for k in range(len(values))
            if (root := isolate_unknown(equation, k, values[k].sign))
        )
        for k, root in steps:
            try:
                changed = [substitute_root(each, k, root) for each in equations]
                solved = {j: substitute_root(each, k, root) for j, each in solved.items()} | {
                    k: root
                }
                break
            except NoPolynomial:
                continue
        else:
            return None
        equations = changed
    return solved


def isolate_unknown(equation: Polynomial, k: int, sign: int) -> Polynomial | None:
    """The unknown of this sign, if it has two powers, and one of those stands in a single term."""
    if len(degrees := {powers[k] for powers in equation}) != 2:
        return None
    for own, other in (sorted(degrees, reverse=True), sorted(degrees)):
        if len(lone := {p: x for p, x in equation.items() if p[k] == own}) > 1:
            continue
        rest = {p: -x for p, x in equation.items() if p[k] == other}
        ratio = _multiply(rest, _raise_to(lone, -1, 0))
        ratio = {(*p[:k], 0, *p[k + 1 :]): x for p, x in ratio.items()}
        if own - other == 1:
            return ratio
        if len(ratio) == 1 and not any(powers := next(iter(ratio))):
            size = ratio[powers] * ratio[powers].sign
            return {powers: size ** (1 / Fraction(own - other)) * sign}
    return None


def substitute_root(polynomial: Polynomial, k: int, root: Polynomial) -> Polynomial:
    return _add(
        _multiply({(*p[:k], 0, *p[k + 1 :]): x}, _raise_to(root, p[k], len(p)))
        for p, x in polynomial.items()
    )
