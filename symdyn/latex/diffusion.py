"""The diffusion matrix as LaTeX equations."""

from collections.abc import Collection
from dataclasses import replace

import sympy as sp

from symdyn.latex import layout
from symdyn.latex.layout import Row
from symdyn.latex.manuscript import Manuscript, name_by_fields
from symdyn.latex.model import make_printer, typeset_quantities
from symdyn.latex.printer import LatexPrinter, mean
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import LABEL, TIME
from symdyn.model.functions import where
from symdyn.theory.diffusion import Diffusion
from symdyn.theory.equations import Quantity


def _select_needed(diffusion: Diffusion) -> list[Quantity]:
    """Adam's correction is shown for t > 0. At the start it is a limit."""
    formulas = [part.formula for part in (*diffusion.increments, *diffusion.drives)]
    needed: list[Quantity] = []
    for definition in reversed(diffusion.definitions):
        if find_atoms_named(sp.Tuple(*formulas), [definition.name]):
            formula = definition.formula.replace(
                lambda node: isinstance(node, where) and node.kink == TIME,
                lambda node: node.args[1],
            )
            formulas.append(formula)
            needed.insert(0, replace(definition, formula=formula))
    return needed


def _define_inputs(diffusion: Diffusion, printer: LatexPrinter, formulas: sp.Tuple) -> list[Row]:
    """The variance, the fields' parts and the label, as far as the increments read them."""
    inputs, rows = diffusion.problem.inputs, list[Row]()
    where_from = " in the block" if inputs.blocks else ""
    if find_atoms_named(formulas, [diffusion.variance.name]):
        rows.append((diffusion.variance, rf"\text{{the variance of the input{where_from}}}"))
    for vector, name in diffusion.field_parts.items():
        if find_atoms_named(formulas, [name]):
            made_of = "of the block" if inputs.blocks else "of the input's signs, rescaled"
            field = printer(sp.Symbol(vector))
            rows.append((sp.Symbol(name), rf"\text{{the field }} {field} \text{{ {made_of}}}"))
    if formulas.has(LABEL) and len(inputs.clusters) == 1:
        rows.append((LABEL, inputs.clusters[0].label))
    return rows


def typeset_diffusion(diffusion: Diffusion, line: float, reserved: Collection[str] = ()) -> str:
    """The increments g, their drives, the upper triangle of D = Cov g, and what that uses.

    Its averages do not take the ``reserved`` names.
    """
    averaged, parts = diffusion.averaged, (*diffusion.increments, *diffusion.drives)
    if averaged:
        averaged = name_by_fields(Manuscript(averaged, averaged), reserved).equations
    defined = (*(averaged.definitions if averaged else ()), *parts)
    printer = make_printer(diffusion.problem, defined, line)
    rows: list[Row] = [part.name_indices() for part in (*parts, *_select_needed(diffusion))]
    rows += _define_inputs(diffusion, printer, sp.Tuple(*(part.formula for part in parts)))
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
