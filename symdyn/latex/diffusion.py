"""The diffusion matrix as LaTeX equations."""

from collections.abc import Collection

import sympy as sp

from symdyn.latex import layout
from symdyn.latex.layout import Row
from symdyn.latex.manuscript import Manuscript, name_by_fields
from symdyn.latex.model import make_printer, typeset_quantities
from symdyn.latex.printer import mean
from symdyn.theory.diffusion import Diffusion


def typeset_diffusion(diffusion: Diffusion, line: float, reserved: Collection[str] = ()) -> str:
    """The increments g, their drives, the upper triangle of D = Cov g, and what that uses.

    Its averages do not take the ``reserved`` names.
    """
    averaged, parts = diffusion.averaged, (*diffusion.increments, *diffusion.drives)
    if averaged:
        averaged = name_by_fields(Manuscript(averaged, averaged), reserved).equations
    defined = (*(averaged.definitions if averaged else ()), *parts)
    printer = make_printer(diffusion.problem, defined, line)
    rows: list[Row] = [part.name_indices() for part in (*parts, *diffusion.definitions)]
    names = [printer(variable.symbol) for variable in diffusion.problem.variables]
    if not averaged:
        batch = diffusion.problem.step.batch
        over = "" if batch == 1 else f"/({printer(batch)})"
        rows.append(("D", rf"\operatorname{{Cov}}(g, g){over}"))
        return layout.typeset_equations(printer, rows)
    pairs = (f"D({a}, {b})" for k, a in enumerate(names) for b in names[k:])
    entries = typeset_quantities(averaged, printer, averaged.outputs["diffusion"])
    rows += [(pair, entry[-1]) for pair, entry in zip(pairs, entries, strict=True)]
    rows += typeset_quantities(averaged, printer, averaged.definitions)
    for average in averaged.averages:
        call = sp.Function(average.name)(*average.fields, *average.extras)
        rows.append((call, mean(average.integrand)))
    return layout.typeset_equations(printer, rows)
