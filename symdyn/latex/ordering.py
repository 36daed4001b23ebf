"""The order in which a paper would write terms and factors, and indices that count from 1."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import sympy as sp

from symdyn.model.axes import name_of
from symdyn.model.limits import count_leaves
from symdyn.model.stable.nodes import peak_index

Key = tuple[Any, ...]


class Ordering:
    """Names come in the given ``order``, then the others, then ``states``; s leads, t trails.

    Terms rise in the first name of ``order``, which for a model is its learning rate.
    """

    def __init__(self, order: Sequence[str], states: Sequence[str]) -> None:
        self.leading, self.states = order[0] if order else None, set(states)
        self._ranks = {name: (0, k) for k, name in reversed(list(enumerate(order)))}
        self._ranks |= {name: (2, k) for k, name in enumerate(states)}
        self._names = cache(self._names_in)

    def _rank(self, atom: sp.Expr) -> Key:
        name = name_of(atom)
        natural = re.sub(r"\d+", lambda digits: digits[0].zfill(6), str(atom))
        place = 2 if name.endswith("_inf") else {"t": 3, "s": -1}.get(name, 1)
        return (*self._ranks.get(name, (place, 0)), natural)

    def _names_in(self, expr: sp.Basic) -> tuple[Key, ...]:
        if isinstance(expr, sp.Symbol | sp.Indexed):
            return (self._rank(expr),)
        return tuple(sorted({key for argument in expr.args for key in self._names(argument)}))

    def _factor(self, factor: sp.Expr) -> Key:
        base = factor.base if factor.is_Pow else factor
        if factor.has(sp.Sum):
            kind = 6
        elif factor.is_number:
            kind = 0 if factor.is_Number else 1
        elif base.is_Function:
            kind = 5 if base.has(sp.Symbol("t")) or isinstance(base, sp.exp) else 3
        elif base.is_Add:  # 1 - rho stands where rho would, and K - 1 where K would
            number, rest = base.as_coeff_Add()
            is_count = (
                number.is_Integer and (rest if number < 0 else -rest).is_Symbol and number != 0
            )
            kind = 2 if count_leaves(base, 2) <= 2 and (number == 1 or is_count) else 4
        else:
            kind = 3 if base.is_Mul else 2
        return (
            kind,
            count_leaves(factor) if kind == 4 else 0,
            self._names(factor),
            sp.default_sort_key(factor),
        )

    def _term(self, term: sp.Expr) -> Key:
        factors = [factor for factor in sp.Mul.make_args(term) if not factor.is_number]
        powers = [factor.as_base_exp() for factor in factors]

        def degree(names: Iterable[str | None]) -> sp.Expr:
            atoms = ((b, e) for b, e in powers if b.is_Symbol or b.is_Indexed)
            return sum(e for b, e in atoms if name_of(b) in names and e.is_Rational)

        timed = [f for f in factors if f.is_Function and f.has(sp.Symbol("t"))]
        return (
            isinstance(term, sp.Order),
            [(len(f.args), self._names(f) if len(f.args) > 1 else ()) for f in timed],
            sum(base.is_Add for base, exponent in powers if exponent.is_negative),
            bool(factors),
            degree([self.leading]),
            sum(len(f.limits) for f in factors if isinstance(f, sp.Sum)) or math.inf,
            degree(self.states),
            sum(base.is_Add for base, _ in powers),
            self._names(term),
            sum(exponent for _, exponent in powers if exponent.is_Rational),
            count_leaves(term),
            sp.default_sort_key(term),
        )

    def factors(self, factors: Iterable[sp.Expr]) -> list[sp.Expr]:
        return sorted(factors, key=self._factor)

    def rates(self, rates: Iterable[sp.Expr]) -> list[sp.Expr]:
        return sorted(rates, key=lambda rate: (self._names(rate), sp.default_sort_key(rate)))

    def terms(self, total: sp.Add) -> list[sp.Expr]:
        """The terms in order, but with a positive one in front if there is any."""
        terms = sorted(total.args, key=self._term)
        signs = (k for k, term in enumerate(terms) if not term.as_coeff_Mul()[0].is_negative)
        first = next(signs, 0)
        return [terms.pop(first), *terms]


def count_from_one(expr: sp.Basic) -> sp.Basic:
    """The same formula with every index, and every position in an array, larger by one.

    The indices that the parser numbers (i0, i1, ...) become letters, and so do nameless ones.
    """
    used = {symbol.name for symbol in expr.atoms(sp.Symbol) if not symbol.is_Dummy}
    letters = [sp.Symbol(letter, integer=True) for letter in "klmnpqr" if letter not in used]

    def shifted(node: sp.Basic, free: list[sp.Symbol]) -> sp.Basic:
        if isinstance(node, sp.Symbol):
            return node - 1 if node.is_integer else node
        if isinstance(node, sp.Indexed):
            return node.base[tuple(shifted(index, free) + 1 for index in node.indices)]
        if isinstance(node, sp.KroneckerDelta):
            return node.func(*(shifted(index, free) + 1 for index in node.args))
        if isinstance(node, sp.Sum):
            numbered = [k for k in node.variables if k.is_Dummy or re.fullmatch(r"i\d+", k.name)]
            node, free = (
                node.xreplace(dict(zip(numbered, free, strict=False))),
                free[len(numbered) :],
            )
            limits = [(k, *(shifted(end, free) + 1 for end in ends)) for k, *ends in node.limits]
            return sp.Sum(shifted(node.function, free), *limits)
        if isinstance(node, peak_index):
            return peak_index(shifted(node.args[0], free)) - 1
        arguments = tuple(shifted(argument, free) for argument in node.args)
        return node if arguments == node.args else node.func(*arguments)

    return shifted(expr, letters)
