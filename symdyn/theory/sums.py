"""Algebra with sums over units whose number stays a symbol."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.axes import (
    Axis,
    axes_of,
    find_atoms_named,
    find_free_indices,
    is_linear,
    sum_over,
)
from symdyn.model.calculus import take_derivative
from symdyn.model.functions import Kinked, log1p, sign, step, where
from symdyn.model.limits import MAX_SLOPE_NODES, MAX_TERMS, count_slope_nodes
from symdyn.model.stable.nodes import peak_index
from symdyn.model.stable.rewriting import remove_cancellations

MAX_NESTED_SUMS = 6
MAX_UNROLLED = 64


class NeedsSampling(UnsupportedError):
    """An average has too many fields or cases for the rules and for quadrature."""

    def __init__(self) -> None:
        super().__init__("an average has too many fields for a formula or for quadrature")


class Term(NamedTuple):
    """``value`` summed over ``loops``."""

    loops: tuple[Axis, ...]
    value: sp.Expr


@lru_cache(maxsize=256)
def differentiate_within_limits(expr: sp.Expr, variable: sp.Expr) -> sp.Expr:
    """``expr.diff``, unless the product and chain rules would make it too long to average."""
    if count_slope_nodes(expr, getattr(variable, "base", variable)) > MAX_SLOPE_NODES:
        raise UnsupportedError(
            f"differentiated, a formula has over {MAX_SLOPE_NODES:,} terms and operations; "
            "`simulate` has no such limit"
        )
    return take_derivative(expr, variable)


def prepare_for_averaging(expr: sp.Expr, names: Collection[str]) -> sp.Expr:
    """``expr`` without the cancellations that differentiating or multiplying out would scatter.

    That is needed only if the named things stand in a divisor or a logarithm. Any other formula
    keeps its spelling, which its exact average follows.
    """
    divisors = [power for power in expr.atoms(sp.Pow) if not power.exp.is_positive]
    delicate = sp.Tuple(*divisors, *expr.atoms(sp.log, log1p))
    return remove_cancellations(expr) if find_atoms_named(delicate, names) else expr


def settle_ties(expr: sp.Expr) -> sp.Expr:
    """Give a jump such as step(w[i] - w[j]) its own value at i = j, where nothing is random."""

    def settle(call: Kinked) -> sp.Expr:
        indices = {index for entry in call.kink.atoms(sp.Indexed) for index in entry.indices}
        for first, second in itertools.permutations(sp.ordered(indices), 2):
            if first.is_Symbol and sp.expand_mul(call.kink.xreplace({first: second})) == 0:
                same = sp.KroneckerDelta(first, second)
                return (1 - same) * call + same * call.func(0, *call.args[1:])
        return call

    return expr.replace(lambda node: isinstance(node, step | sign | where), settle)


def differentiate_by_unit(expr: sp.Expr, target: sp.Expr) -> sp.Expr:
    """The derivative with respect to one entry, which picks its own term out of each sum."""

    def contracted(total: sp.Sum) -> sp.Expr:
        value, mark = total.function, sp.Dummy()
        for loop in reversed(axes_of(total)):
            picked = []
            for index in target.indices:
                marked = value.xreplace({sp.KroneckerDelta(loop.name, index): mark})
                picked.append(marked.diff(mark).xreplace({loop.name: index}))
                value = without_empty_sums(marked.xreplace({mark: 0}))
            value = sp.Add(*picked, sum_over(value, [loop]))
        return value

    slope = differentiate_within_limits(expr, target)
    if isinstance(target, sp.Indexed):
        slope = slope.replace(lambda node: isinstance(node, sp.Sum), contracted)
    return without_empty_sums(slope)


def contract_term(term: Term) -> Term:
    """Leave out each loop whose index a factor δ sets to another over the same range."""
    for factor in sp.Mul.make_args(term.value):
        for loop in term.loops if isinstance(factor, sp.KroneckerDelta) else ():
            if loop.name in factor.args:
                (other,) = set(factor.args) - {loop.name}
                loops = tuple(each for each in term.loops if each != loop)
                return contract_term(Term(loops, term.value.xreplace({loop.name: other})))
    return term


def contract_deltas(expr: sp.Expr) -> sp.Expr:
    def contract(total: sp.Sum) -> sp.Expr:
        loops, value = contract_term(Term(axes_of(total), total.function))
        return sum_over(value, loops)

    return expr.replace(lambda node: isinstance(node, sp.Sum), contract)


def without_empty_sums(expr: sp.Expr) -> sp.Expr:
    return sp.sympify(expr).replace(
        lambda node: isinstance(node, sp.Sum) and node.function == 0, lambda _: sp.S.Zero
    )


def _is_polynomial_node(expr: sp.Basic) -> bool:
    natural_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    return bool(expr.is_Add or expr.is_Mul or isinstance(expr, sp.Sum) or natural_power)


def find_buried_sums(
    expr: sp.Basic, fields: Collection[str], others: Collection[str] = (), buried: bool = False
) -> Iterator[sp.Sum]:
    """Sums inside a nonlinear function that are no normal variable. Their width is needed.

    ``others`` are those of the ``fields`` that are not normal themselves.
    """
    if not find_atoms_named(expr, fields):
        return
    if isinstance(expr, peak_index):
        return  # which is sampled, at any width
    is_buried_sum = buried and isinstance(expr, sp.Sum)
    if is_buried_sum and (find_atoms_named(expr, others) or not is_linear(expr, fields)):
        yield expr
    for argument in expr.args:
        yield from find_buried_sums(
            argument, fields, others, buried or not _is_polynomial_node(expr)
        )


def write_out_sum(total: sp.Sum, widths: Mapping[sp.Expr, int]) -> sp.Expr:
    indices, sizes = zip(*axes_of(total), strict=True)
    if sp.prod(widths.get(size, MAX_UNROLLED + 1) for size in sizes) > MAX_UNROLLED:
        raise NeedsSampling
    values = itertools.product(*(map(sp.Integer, range(widths[size])) for size in sizes))
    return sp.Add(*(total.function.xreplace(dict(zip(indices, at, strict=True))) for at in values))


def unroll_sums(
    expr: sp.Expr,
    fields: Collection[str],
    widths: Mapping[sp.Expr, int],
    others: Collection[str] = (),
) -> sp.Expr:
    """``expr`` with its buried sums written out term by term."""
    if not _is_polynomial_node(expr):
        while (total := next(find_buried_sums(expr, fields, others), None)) is not None:
            expr = expr.xreplace({total: write_out_sum(total, widths)})
        return expr
    return expr.func(*(unroll_sums(argument, fields, widths, others) for argument in expr.args))


def separate_sums(expr: sp.Expr, fields: Collection[str]) -> list[Term]:
    """Multiply out, with every sum over fields moved to the front.

    A function of a single field stays in one piece, so that an activation remains one factor.
    """
    atoms = find_atoms_named(expr, fields)
    over_fields = any(find_atoms_named(total, fields) for total in expr.atoms(sp.Sum))
    if not _is_polynomial_node(expr) or (len(atoms) <= 1 and not over_fields):
        return [Term((), expr)]
    if expr.is_Add:
        return [term for argument in expr.args for term in separate_sums(argument, fields)]
    if isinstance(expr, sp.Sum):
        fresh = {index: sp.Dummy("k", integer=True) for index in expr.variables}
        loops = tuple(Axis(fresh[index], size) for index, size in axes_of(expr))
        inner = separate_sums(expr.function.xreplace(fresh), fields)
        return [Term(loops + term.loops, term.value) for term in inner]
    product = [Term((), sp.S.One)]
    for factor in expr.args if expr.is_Mul else [expr.base] * int(expr.exp):
        pairs = list(itertools.product(product, separate_sums(factor, fields)))
        if len(pairs) > MAX_TERMS:
            raise UnsupportedError(f"multiplied out, a formula has more than {MAX_TERMS} terms")
        product = _merge_terms(Term(a.loops + b.loops, a.value * b.value) for a, b in pairs)
        if any(len(term.loops) > MAX_NESTED_SUMS for term in product):
            raise UnsupportedError(f"multiplied out, sums nest more than {MAX_NESTED_SUMS} deep")
    return product


def _merge_terms(terms: Iterator[Term]) -> list[Term]:
    weights: dict[Term, sp.Expr] = {}
    for loops, value in terms:
        number, rest = value.as_coeff_Mul()
        weights[Term(loops, rest)] = weights.get(Term(loops, rest), 0) + number
    return [Term(loops, number * rest) for (loops, rest), number in weights.items() if number]


def generate_index_names(taken: Collection[str]) -> Iterator[sp.Symbol]:
    names = itertools.chain("klmnpqrs", (f"k{number}" for number in itertools.count(1)))
    return (sp.Symbol(name, integer=True) for name in names if name not in taken)


def standardise_indices(
    term: Term, taken: Collection[str], tidy: Callable[[sp.Expr], sp.Expr]
) -> Term:
    """Rename the indices so that terms which differ only in their names become equal."""
    if not term.loops:
        return term
    ordered = sorted(term.loops, key=lambda loop: sp.default_sort_key(loop[1]))
    names = generate_index_names(
        {*taken, *map(str, find_free_indices(term.value) - dict(ordered).keys())}
    )
    loops = tuple(Axis(next(names), size) for _, size in ordered)
    candidates = (
        tidy(
            term.value.xreplace({old: new for (old, _), (new, _) in zip(order, loops, strict=True)})
        )
        for order in itertools.permutations(ordered)
        if [size for _, size in order] == [size for _, size in loops]
    )
    return Term(loops, min(candidates, key=sp.default_sort_key))
