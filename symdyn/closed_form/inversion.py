"""Inverting the transform of a lifted system, as divided differences and as residues."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from typing import TypeVar

import sympy as sp

from symdyn.closed_form.abbreviations import Abbreviations, pull_out_factors
from symdyn.closed_form.divided import Modes, expand_partial_fractions
from symdyn.closed_form.lifting import Lifted, Monomial
from symdyn.model.limits import count_leaves

K = TypeVar("K")
Rates = tuple[sp.Expr, ...]
Terms = dict[Rates, sp.Expr]
"""A transform: the sum of each coefficient over the product of ``s + rate`` for its rates."""

MAX_TERMS = 48
MAX_POLES = 10
"""Past these sizes of a variable's `transform_chains`, Newton's form is the shorter one."""


def sum_by_key(terms: Iterable[tuple[K, sp.Expr]]) -> dict[K, sp.Expr]:
    parts = defaultdict(list)
    for key, term in terms:
        parts[key].append(term)
    return {key: sp.Add(*each) for key, each in parts.items()}


def transform_chains(
    system: Lifted, own: Mapping[Monomial, sp.Expr], names: Abbreviations
) -> dict[Monomial, Terms]:
    """The transforms of the variables that no feedback loop drives, each from its drivers'.

    There is a term for every chain of drivers, and no coefficient holds a division.
    """
    alone = {block[0] for block in system.blocks if len(block) == 1}
    found: dict[Monomial, Terms] = {}
    for monomial, row in system.rows.items():
        drivers = [driver for driver in row if driver != monomial]
        if not alone.issuperset(monomial) or any(driver not in found for driver in drivers):
            continue
        forcing = [(rates, row[d] * c) for d in drivers for rates, c in found[d].items()]
        terms = sum_by_key(
            (tuple(sorted((*rates, own[monomial]), key=sp.default_sort_key)), coefficient)
            for rates, coefficient in [((), system.start(monomial)), *forcing]
        )
        if len(terms) <= MAX_TERMS and max(map(len, terms)) <= MAX_POLES:
            named = {rates: names.short(terms[rates], "A", 4) for rates in sorted(terms, key=len)}
            found[monomial] = {rates: c for rates, c in named.items() if c != 0}
    return found


def transform_in_newton_form(
    system: Lifted, rates: Mapping[Monomial, Rates], names: Abbreviations
) -> Callable[[Monomial], Terms]:
    """Transforms in Newton's form, which needs no eigenvectors (Putzer's method).

    For z' = Az with the rates p, q, ..., the coefficients are z(0), (A + p) z(0),
    (A + q)(A + p) z(0) and so on. By the Cayley-Hamilton theorem a variable's end with its rates.
    """
    needed = {monomial: Counter(each) for monomial, each in rates.items()}
    applied: Callable[[Rates], Counter[sp.Expr]] = cache(Counter)

    @cache
    def coefficient(monomial: Monomial, used: Rates) -> sp.Expr:
        if needed[monomial] <= applied(used):
            return sp.S.Zero
        if not used:
            return system.start(monomial)
        row = sum_by_key([*system.rows[monomial].items(), (monomial, used[-1])])
        return names.short(sp.Add(*(c * coefficient(m, used[:-1]) for m, c in row.items())), "B", 3)

    def terms(monomial: Monomial) -> Terms:
        each = rates[monomial]
        every = {each[: k + 1]: coefficient(monomial, each[:k]) for k in range(len(each))}
        return {key: c for key, c in every.items() if c != 0}

    return terms


def multiply_modes(left: Modes, right: Modes, names: Abbreviations) -> Modes:
    return sum_by_key(
        ((names.spell_rate(p + q), j + k), a * b)
        for (p, j), a in left.items()
        for (q, k), b in right.items()
    )


def find_residues(
    system: Lifted,
    own: Mapping[Monomial, sp.Expr],
    terms: Callable[[Monomial], Terms],
    names: Abbreviations,
    name_limits: bool,
) -> dict[int, Modes]:
    """Each factor as a sum of exponentials, written in the coefficients of those that drive it."""
    found: dict[int, Modes] = {}

    def named(i: int, modes: Modes) -> Modes:
        kept = {key: pull_out_factors(c) for key, c in modes.items() if not names.vanishes(c)}
        return {
            key: names.define(f"{system.factors[i]}_inf", c)
            if name_limits and key == (0, 0) and count_leaves(c) > 1 and system.factors[i].is_Symbol
            else names.short(c, "k")
            for key, c in kept.items()
        }

    def product(monomial: Monomial) -> Modes:
        one: Modes = {(sp.S.Zero, 0): sp.S.One}
        return reduce(lambda modes, i: multiply_modes(modes, found[i], names), monomial, one)

    for block in (block for block in system.blocks if block[:1] in system.rows):
        for i in block:
            if len(block) > 1:
                found[i] = named(i, _apply_residue_formula(terms((i,))))
                continue
            row, rate = system.rows[i,], own[i,]
            forcing = sum_by_key(
                (key, row[m] * c) for m in row if m != (i,) for key, c in product(m).items()
            )
            driven = named(i, _find_response(forcing, rate))
            at_start = sp.Add(*(c for (_, power), c in driven.items() if power == 0))
            free = names.short(system.starts[i] - at_start, "k")
            found[i] = driven | ({(rate, 0): free} if free != 0 else {})
    return found


def _apply_residue_formula(terms: Terms) -> Modes:
    return sum_by_key(
        (key, c * part)
        for each, c in terms.items()
        for key, part in expand_partial_fractions(each).items()
    )


def _find_response(forcing: Modes, rate: sp.Expr) -> Modes:
    """The residues that ``forcing`` leaves in x' = -rate x + forcing, but for that of x's start."""
    return sum_by_key(
        (key, c * sp.factorial(power) * part)
        for (pole, power), c in forcing.items()
        for key, part in expand_partial_fractions([*[pole] * (power + 1), rate]).items()
        if key != (rate, 0)
    )
