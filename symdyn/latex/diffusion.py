"""The diffusion matrix as LaTeX equations."""

from collections.abc import Sequence

import sympy as sp

from symdyn.closed_form.solution import ClosedForm
from symdyn.latex import layout
from symdyn.latex.layout import Row
from symdyn.latex.model import excerpts, printer_for, quantity_rows
from symdyn.latex.printer import mean
from symdyn.theory.diffusion import Diffusion, derive_diffusion
from symdyn.theory.equations import Equations

_ARTICLE, _NUMBER = 345.0, 20.0
"""The text width of a plain article, and the room for an equation's number, in points."""


def selection(
    equations: Equations,
    solution: ClosedForm | None,
    names: Sequence[str],
    width: float | None = None,
) -> str:
    """`excerpts`, where ``D`` or ``diffusion`` is the diffusion matrix unless the name is taken."""
    line = (width or _ARTICLE) - _NUMBER
    taken = (*equations.rates, *equations.observables, *equations.definitions)
    ours = {"D", "diffusion"} - {quantity.name for quantity in taken}
    others = [name for name in names if name not in ours]
    text = excerpts(equations, solution, others, line) if others else ""
    if len(others) < len(names):
        text += diffusion_equations(derive_diffusion(equations.declaration), line) + "\n"
    return text


def diffusion_equations(diffusion: Diffusion, line: float) -> str:
    """The increments g, their drives, the upper triangle of D = Cov g, and what that uses."""
    averaged, parts = diffusion.averaged, (*diffusion.increments, *diffusion.drives)
    defined = (*(averaged.definitions if averaged else ()), *parts)
    printer = printer_for(diffusion.problem, defined, line)
    rows: list[Row] = [(part.symbol, part.formula) for part in parts]
    names = [printer(variable.symbol) for variable in diffusion.problem.variables]
    if not averaged:
        rows.append(("D", r"\operatorname{Cov}(g, g)"))
        return layout.equations(printer, rows)
    pairs = (f"D({a}, {b})" for k, a in enumerate(names) for b in names[k:])
    entries = quantity_rows(averaged, printer, averaged.rates)
    rows += [(pair, entry[-1]) for pair, entry in zip(pairs, entries, strict=True)]
    rows += quantity_rows(averaged, printer, averaged.definitions)
    for average in averaged.averages:
        call = sp.Function(average.name)(*average.fields, *average.extras)
        rows.append((call, mean(average.integrand)))
    return layout.equations(printer, rows)
