"""Symbols for single entries. Inside a derivation ``Q[0,1]`` is a plain symbol of that name."""

from collections.abc import Sequence

import sympy as sp

from symdyn.core.names import choose_name
from symdyn.model.axes import make_entry


def name_entry(name: str, index: Sequence[int]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if len(index) else name


def add_suffix(symbol: sp.Symbol, suffix: str) -> str:
    """The name of something that belongs to a symbol, such as ``Q_inf[0,1]``."""
    stem, bracket, index = symbol.name.partition("[")
    return f"{stem}_{suffix}{bracket}{index}"


def claim_symbol(wish: str, taken: set[str]) -> sp.Symbol:
    """A symbol with a new name, which joins those that are ``taken``."""
    stem, bracket, index = wish.partition("[")
    clashing = {name.partition("[")[0] for name in taken if "[" not in name or name == wish}
    taken.add(name := choose_name(stem, clashing) + bracket + index)
    return sp.Symbol(name)


def restore_indices(expr: sp.Basic) -> sp.Basic:
    """``expr`` with entries as `Indexed`, as users see them."""
    entries = {}
    for symbol in expr.free_symbols:
        stem, bracket, index = symbol.name.partition("[")
        if bracket:
            entries[symbol] = make_entry(stem, *map(sp.Integer, index[:-1].split(",")))
    return expr.xreplace(entries)
