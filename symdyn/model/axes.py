"""Arrays in formulas: their axes, their entries, and sums over them.

A formula for an array is written for one entry, in the standard indices `I`, `J`, j2, j3, ...
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

I, J = sp.symbols("i j", integer=True)  # noqa: E741


class Axis(NamedTuple):
    """An index, and the number of values that it takes."""

    name: sp.Symbol
    size: sp.Expr


Axes = tuple[Axis, ...]


def list_indices(count: int) -> tuple[sp.Symbol, ...]:
    """The standard indices of an array with ``count`` axes."""
    return (I, J, *(sp.Symbol(f"j{k}", integer=True) for k in range(2, count)))[:count]


def make_axes(shape: Sequence[sp.Expr]) -> Axes:
    return tuple(map(Axis, list_indices(len(shape)), shape))


def move_to_indices(formula: sp.Expr, *indices: sp.Expr) -> sp.Expr:
    """A formula in the standard indices, at other indices."""
    return formula.xreplace(dict(zip(list_indices(len(indices)), indices, strict=True)))


def make_entry(name: str, *indices: sp.Expr) -> sp.Expr:
    return sp.IndexedBase(name)[indices] if indices else sp.Symbol(name)


def name_of(atom: sp.Expr) -> str:
    return atom.base.name if isinstance(atom, sp.Indexed) else atom.name


def indices_of(atom: sp.Expr) -> tuple[sp.Expr, ...]:
    return tuple(atom.indices) if isinstance(atom, sp.Indexed) else ()


@lru_cache(maxsize=50_000)
def _list_named_atoms(expr: sp.Basic) -> frozenset[sp.Expr]:
    if isinstance(expr, sp.Symbol | sp.Indexed):
        return frozenset(() if expr.is_integer else [expr])
    return frozenset().union(*map(_list_named_atoms, expr.args))


def find_atoms_named(expr: sp.Basic, names: Collection[str]) -> set[sp.Expr]:
    """The symbols and indexed entries of ``expr`` that bear one of ``names``."""
    return {atom for atom in _list_named_atoms(expr) if name_of(atom) in names}


def is_linear(expr: sp.Expr, names: Collection[str]) -> bool:
    """Whether ``expr`` is a linear combination of the named things, with no constant term."""
    if isinstance(expr, sp.Sum):
        return is_linear(expr.function, names)
    if expr.is_Add:
        return all(is_linear(term, names) for term in expr.args)
    if expr.is_Mul:
        factors = [factor for factor in expr.args if find_atoms_named(factor, names)]
        return len(factors) == 1 and is_linear(factors[0], names)
    return find_atoms_named(expr, names) == {expr}


class NamedArray:
    """What has a name and a size for each of any number of axes."""

    name: str
    shape: tuple[sp.Expr, ...]

    @property
    def axes(self) -> Axes:
        return make_axes(self.shape)

    @property
    def symbol(self) -> sp.Expr:
        """Its entry at the standard indices."""
        return make_entry(self.name, *list_indices(len(self.shape)))


def axes_of(total: sp.Sum) -> Axes:
    """What a sum runs over, outermost first."""
    return tuple(Axis(index, last + 1) for index, _, last in reversed(total.limits))


def find_summed_sizes(expr: sp.Basic) -> set[sp.Expr]:
    """The number of values of each index that is summed over in ``expr``."""
    return {size for total in expr.atoms(sp.Sum) for _, size in axes_of(total)}


def sum_over(value: sp.Expr, axes: Collection[Axis]) -> sp.Expr:
    if not axes or value == 0:
        return value
    return sp.Sum(value, *reversed([(index, 0, size - 1) for index, size in axes]))


def find_free_indices(expr: sp.Basic) -> set[sp.Symbol]:
    if isinstance(expr, sp.Symbol):
        return {expr} if expr.is_integer else set()
    if isinstance(expr, sp.Sum):
        return find_free_indices(expr.function) - set(expr.variables)
    return set().union(*map(find_free_indices, expr.args))


def parse_entry(name: str) -> sp.Expr:
    """From the name of a result's column, such as ``Q[0,1]``."""
    stem, _, index = name.replace(" ", "").partition("[")
    return make_entry(stem, *(sp.Integer(k) for k in index[:-1].split(",") if k))
