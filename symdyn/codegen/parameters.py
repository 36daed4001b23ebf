"""The flat vector ``p`` in which compiled code receives the parameters."""

from collections.abc import Collection

import numpy as np
import sympy as sp

from symdyn.codegen.printer import Names
from symdyn.codegen.runtime.packing import packed
from symdyn.model.declaration import Declaration
from symdyn.model.instance import Instance


def layout(declaration: Declaration) -> dict[str, int]:
    """The rank of each entry of ``p``, in order: the numbers, then the arrays."""
    return dict(sorted(declaration.ranks.items(), key=lambda item: item[1] > 0))


def pack(instance: Instance) -> np.ndarray:
    return packed(layout(instance.declaration), instance.numbers)


def unpacking(declaration: Declaration, names: Names, used: Collection[sp.Basic]) -> list[str]:
    """Statements that read from ``p`` the parameters whose symbols are in ``used``.

    They also assign ``at``, so ``names`` must reserve both.
    """
    ranks = layout(declaration)
    numbers = [sp.Symbol(name) for name, rank in ranks.items() if not rank]
    arrays = [(sp.Symbol(name), rank) for name, rank in ranks.items() if rank]
    lines = [f"{names[symbol]} = p[{at}]" for at, symbol in enumerate(numbers) if symbol in used]
    while arrays and arrays[-1][0] not in used:
        arrays.pop()
    for position, (symbol, rank) in enumerate(arrays):
        target = names[symbol] if symbol in used else "_"
        following = "at" if position < len(arrays) - 1 else "_"
        reader = ("read_vector", "read_matrix")[rank - 1]
        lines.append(f"{target}, {following} = {reader}(p, {'at' if position else len(numbers)})")
    return lines
