"""A short form of a formula: a product of powers of sums that are positive and do not factor.

The sign of a sum is read off its value, so the form holds where those signs do.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.functions import write_in_exp_and_erf
from symdyn.model.limits import bound_term_count, count_nodes, has_long_numbers

MAX_TERMS = 400
_FACTORING, _MULTIPLYING = 25, 25  # the work for each term
_LONGEST_EVALUATED = 60  # nodes
_MOST_FACTORED, _MOST_WITH_SURD = 150, 14  # terms

Powers = dict[sp.Expr, sp.Rational]


class FormulaTooLong(UnsupportedError):
    def __init__(self) -> None:
        super().__init__("a formula is too long to write")


def substitute(expr: sp.Basic, values: Mapping[sp.Basic, sp.Basic]) -> sp.Expr:
    """``xreplace``, with each shared part visited once."""
    done = dict(values)

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            parts = tuple(map(visit, node.args))
            done[node] = node if parts == node.args else rebuild_node(node, parts)
        return done[node]

    return visit(expr)


def rebuild_node(node: sp.Basic, parts: tuple[sp.Basic, ...]) -> sp.Expr:
    """The same operation on other parts. SymPy would ask a long argument slow questions."""
    is_operation = isinstance(node, sp.Function | sp.Pow | sp.Mul | sp.Add)
    if is_operation and 0 not in parts and max(map(count_nodes, parts)) > _LONGEST_EVALUATED:
        return node.func(*parts, evaluate=False)
    return node.func(*parts)


@lru_cache(maxsize=100_000)
def list_symbols(expr: sp.Basic) -> frozenset[sp.Symbol]:
    """``free_symbols``, with each shared part visited once."""
    if expr.is_Symbol or isinstance(expr, sp.Lambda):
        return frozenset(expr.free_symbols)
    return frozenset().union(*map(list_symbols, expr.args))


@lru_cache(maxsize=20_000)
def list_terms(expr: sp.Expr) -> tuple[sp.Expr, ...]:
    """Those of ``expr`` multiplied out. Divisors and the insides of functions stay as they are."""
    if expr.is_Add:
        return tuple(term for part in expr.args for term in list_terms(part))
    sums, others = list[sp.Expr](), []
    for factor in sp.Mul.make_args(expr):
        base, exponent = factor.as_base_exp()
        whole = int(exponent) if base.is_Add and exponent.is_Rational and exponent >= 1 else 0
        sums += [base] * whole
        others.append(base ** (exponent - whole) if whole else factor)
    if not sums:
        return (expr,)
    terms: tuple[sp.Expr, ...] = (sp.Mul(*others),)
    for total in sums:
        if len(terms) * len(total.args) > 10 * MAX_TERMS:
            raise FormulaTooLong
        products = (a * b for a in terms for b in list_terms(total))
        terms = sp.Add.make_args(sp.Add(*(x for each in products for x in list_terms(each))))
    return terms


def _split_surds(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The roots of whole numbers in a product, and its other factors but the rational one."""
    factors = sp.Mul.make_args(term.as_coeff_Mul()[1])
    surds = [f for f in factors if f.is_Pow and f.base.is_Integer and f.exp.is_Rational]
    return sp.Mul(*surds), sp.Mul(*(factor for factor in factors if factor not in surds))


@lru_cache(maxsize=20_000)
def _remove_content(total: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A number and a sum. Sums that differ by the root of a whole number give the same one."""
    parts = [_split_surds(term) for term in total.args]
    surd = max(parts, key=lambda part: tuple(map(sp.default_sort_key, part[::-1])))[0]
    if len({rest for _, rest in parts}) < len(parts) and len({each for each, _ in parts}) > 1:
        surd = sp.S.One
    content, rest = sp.Add(*(term / surd for term in total.args)).primitive()
    return content * surd, rest


@lru_cache(maxsize=4096)
def _factor_sum(total: sp.Expr) -> tuple[tuple[sp.Expr, int], ...]:
    """The factors of a sum, as a polynomial in its symbols, roots and functions."""
    terms = [term.as_coeff_Mul() for term in total.args]
    rows = [[f.as_base_exp() for f in sp.Mul.make_args(rest) if f != 1] for _, rest in terms]
    rows = [[(b, e) if e.is_Rational else (b**e, sp.S.One) for b, e in row] for row in rows]
    roots: dict[sp.Expr, int] = defaultdict(lambda: 1)
    for base, exponent in (pair for row in rows for pair in row):
        roots[base] = math.lcm(roots[base], exponent.q)
    degrees = [e * roots[b] for row in rows for b, e in row]
    is_long = len(terms) > _MOST_FACTORED or len(roots) > 10 or has_long_numbers(total)
    if is_long or min(degrees) < 0 or max(degrees) > 40 or total.has(sp.Float, sp.I):
        return ((total, 1),)
    marks = {base: sp.Dummy() for base in sorted(roots, key=sp.default_sort_key)}
    back = {mark: base ** sp.Rational(1, roots[base]) for base, mark in marks.items()}
    polynomial = sp.Add(
        *(
            number * sp.Mul(*(marks[b] ** (e * roots[b]) for b, e in row))
            for (number, _), row in zip(terms, rows, strict=True)
        )
    )
    surds = {mark: root for mark, root in back.items() if root.is_Pow and root.base.is_Integer}
    others = [mark for mark in back if mark not in surds]
    if len(surds) == 1 and 0 < len(others) <= 4 and 3 <= len(terms) <= _MOST_WITH_SURD:
        content, factors = sp.factor_list(polynomial.xreplace(surds), *others, extension=True)
    else:
        content, factors = sp.factor_list(polynomial, *back)
    return ((content, 1), *((sp.expand(x).xreplace(back), count) for x, count in factors))


@dataclass(frozen=True)
class Tidier:
    """``find_sign`` gives that of a formula. ``note_positive`` is told what stands under roots."""

    find_sign: Callable[[sp.Expr], int]
    note_positive: Callable[[sp.Expr], None]
    spend: Callable[[int], None]

    def tidy(self, expr: sp.Expr) -> sp.Expr:
        return self.factor(self._rebuild(expr))

    def _rebuild(self, expr: sp.Expr) -> sp.Expr:
        if not (expr.is_Add or expr.is_Mul or expr.is_Pow or expr.is_Function):
            return expr
        return self.combine(expr.func, *map(self._rebuild, expr.args))

    def combine(self, operation: Callable[..., sp.Expr], *parts: sp.Expr) -> sp.Expr:
        """One operation on formulas that were made in this way."""
        if operation is sp.Add:
            return self._add(parts)
        if operation is sp.Mul:
            return sp.Mul(*parts)
        if operation is sp.Pow:
            return self._raise(parts[0], self.factor(parts[1]))
        return write_in_exp_and_erf(operation(*map(self.factor, parts)))

    def split_powers(self, product: sp.Expr) -> tuple[sp.Expr, Powers]:
        """A rational number, and the exponent of each other factor."""
        number, powers = sp.S.One, defaultdict[sp.Expr, sp.Rational](lambda: sp.S.Zero)
        for factor in sp.Mul.make_args(product):
            base, exponent = factor.as_base_exp()
            if factor.is_Number:
                number *= factor
            elif not exponent.is_Rational or isinstance(factor, sp.exp):
                powers[factor] += 1
            elif base.is_Integer and 0 < base < 10**8:
                for prime, count in sp.factorint(base).items():
                    powers[sp.Integer(prime)] += count * exponent
            elif base.is_Add and exponent.is_Integer:
                content, rest = _remove_content(base)
                sign = self.find_sign(rest) or 1
                scale, roots = self.split_powers((sign * content) ** exponent)
                number *= scale
                for root, power in ({sign * rest: exponent} | roots).items():
                    powers[root] += power
            else:
                powers[base] += exponent
        return number, powers

    def _add(self, parts: Iterable[sp.Expr]) -> sp.Expr:
        """What all terms share, times the rest multiplied out."""
        rows = [self.split_powers(part) for part in parts]
        bases = {base for _, powers in rows for base in powers}
        shared = {b: min(powers.get(b, sp.S.Zero) for _, powers in rows) for b in bases}
        rests = (
            sp.Mul(number, *(b ** (powers.get(b, 0) - least) for b, least in shared.items()))
            for number, powers in rows
        )
        terms = [term for rest in rests for term in list_terms(rest)]
        self.spend(_MULTIPLYING * len(terms))
        if len(sp.Add.make_args(total := sp.Add(*terms))) > MAX_TERMS:
            raise FormulaTooLong
        product = sp.Mul(total, *(base**least for base, least in shared.items()))
        return self.factor(product) if bound_term_count(total) > 6 else product

    def list_factors(self, expr: sp.Expr) -> tuple[sp.Expr, Powers]:
        """`split_powers`, with each sum factored."""
        number, powers = self.split_powers(expr)
        found = defaultdict[sp.Expr, sp.Rational](lambda: sp.S.Zero)
        for base, exponent in powers.items():
            parts = _factor_sum(base) if base.is_Add and exponent.is_Integer else ()
            self.spend(_FACTORING * len(base.args) if parts else 0)
            if not (is_product := sum(count for part, count in parts if not part.is_Number) > 1):
                found[base] += exponent
            for part, count in parts if is_product else ():
                scale, own = self.split_powers(part)
                number *= scale ** (count * exponent)
                for factor, power in own.items():
                    found[factor] += power * count * exponent
        return number, {base: exponent for base, exponent in found.items() if exponent}

    def factor(self, expr: sp.Expr) -> sp.Expr:
        number, powers = self.list_factors(expr)
        return sp.Mul(number, *(base**exponent for base, exponent in powers.items()))

    def _raise(self, radicand: sp.Expr, exponent: sp.Expr) -> sp.Expr:
        if exponent.is_Integer:
            return (radicand if exponent > 0 else self.factor(radicand)) ** exponent
        number, powers = self.list_factors(radicand)
        factors = []
        for base, power in powers.items():
            sign = self.find_sign(base) or 1
            number *= sign**power
            self.note_positive(sign * base)
            base, own = (sign * base).as_base_exp()
            factors.append(base ** (own * power * exponent))
        return sp.Mul(number**exponent, *factors)


def shorten_numbers(expr: sp.Expr) -> sp.Expr:
    """``expr`` with roots of numbers taken out of its divisors, where that is shorter."""

    def shorten(part: sp.Expr) -> sp.Expr:
        if part.has(sp.Function, sp.pi) or count_nodes(part) > 60:
            return part
        return min(part, sp.expand(sp.radsimp(sp.sqrtdenest(part))), key=count_nodes)

    return expr.replace(lambda x: x.is_Pow and x.base.is_Add and x.is_number, shorten)
