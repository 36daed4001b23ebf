"""The flat vector ``p`` in which compiled code receives the parameters."""

from collections.abc import Iterable, Mapping

import numpy as np
import sympy as sp

from symdyn.codegen.runtime.uncompiled import packed
from symdyn.codegen.statements import Assign, Statement, find_symbols, snippet
from symdyn.model.declaration import ParameterLayout
from symdyn.model.values import Numbers


def pack_parameters(layout: ParameterLayout, numbers: Numbers) -> np.ndarray:
    return packed(dict(layout.ranks), numbers)


def unpack_parameters(
    layout: ParameterLayout, targets: Mapping[str, sp.Symbol], vector: str = "p"
) -> list[Statement]:
    """Statements that read the parameters named in ``targets``. They also assign ``at``."""
    numbers = [name for name, rank in layout.ranks.items() if not rank]
    arrays = [name for name, rank in layout.ranks.items() if rank]
    statements: list[Statement] = [
        Assign((targets[name],), snippet(f"{vector}[{position}]"))
        for position, name in enumerate(numbers)
        if name in targets
    ]
    while arrays and arrays[-1] not in targets:
        arrays.pop()
    for position, name in enumerate(arrays):
        target = targets.get(name, snippet("_"))
        results = snippet("{}, at" if position < len(arrays) - 1 else "{}, _", target)
        reader = {1: "read_vector", 2: "read_matrix"}[layout.ranks[name]]
        call = f"{reader}({vector}, {'at' if position else len(numbers)})"
        statements.append(Assign((results,), snippet(call)))
    return statements


def read_used_parameters(layout: ParameterLayout, body: Iterable[Statement]) -> list[Statement]:
    """Statements that read from ``p`` the parameters which ``body`` uses."""
    used = find_symbols(body)
    symbols = {name: sp.Symbol(name) for name in layout.ranks}
    return unpack_parameters(layout, {name: s for name, s in symbols.items() if s in used})
