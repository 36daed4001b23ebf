"""Equations with named blocks, written out for each block, for methods that take no indices."""

from dataclasses import replace

import sympy as sp

from symdyn.model.axes import I, find_atoms_named, name_of
from symdyn.model.declaration import LearningProblem, Variable
from symdyn.theory.equations import Equations, Quantity, write_out_definition


def write_out_blocks(equations: Equations) -> Equations:
    """The same state in the same order, each part under its reported name, such as ``Q_loud``.

    Equations without named blocks, or with layers of units, are returned as they are.
    """
    problem = equations.declaration
    if not (isinstance(problem, LearningProblem) and (blocks := problem.inputs.blocks)):
        return equations
    has_parts = any(variable.whole for variable in equations.variables)
    if not (has_parts and blocks.names) or any(
        x.shape for x in (*problem.vectors, *problem.scalars)
    ):
        return equations
    wholes = {variable.name: variable.whole for variable in equations.variables if variable.whole}
    arrays = [each for each in reversed(equations.definitions) if each.is_by_block]

    def write_out(formula: sp.Expr, position: int = 0) -> sp.Expr:
        formula = formula.xreplace({I: sp.Integer(position)}).replace(_is_short_sum, _add_terms)
        for definition in arrays:
            formula = write_out_definition(formula, definition).replace(_is_short_sum, _add_terms)
        return formula.xreplace(
            {
                entry: sp.Symbol(f"{wholes[name_of(entry)]}_{blocks.names[entry.indices[0]]}")
                for entry in find_atoms_named(formula, wholes)
            }
        )

    variables, rates = [], []
    for variable, rate in zip(equations.variables, equations.rates, strict=True):
        for position, block in enumerate(blocks.names if variable.whole else [""]):
            name = f"{variable.whole}_{block}" if variable.whole else variable.name
            variables.append(Variable(name, (), write_out(variable.start, position), variable.pair))
            rates.append(Quantity(name, write_out(rate.formula, position)))
    observables, definitions = (
        tuple(
            replace(each, formula=write_out(each.formula)) for each in group if each not in arrays
        )
        for group in (equations.observables, equations.definitions)
    )
    signature = replace(equations.signature, variables=tuple(variables))
    return replace(
        equations,
        signature=signature,
        rates=tuple(rates),
        observables=observables,
        definitions=definitions,
    )


def _is_short_sum(node: sp.Basic) -> bool:
    return isinstance(node, sp.Sum) and len(node.limits) == 1 and node.limits[0][2].is_Integer


def _add_terms(total: sp.Sum) -> sp.Expr:
    ((index, _, last),) = total.limits
    return sp.Add(*(total.function.xreplace({index: sp.Integer(k)}) for k in range(last + 1)))
