"""A model's document."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.latex import inputs, problem, symmetric
from symdyn.latex.averages import (
    define_own_functions,
    define_special_functions,
    list_average_formulas,
    write_averages,
)
from symdyn.latex.clusters import mark_clusters
from symdyn.latex.derivation import list_drives, list_named_columns, write_derivation
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.manuscript import Manuscript
from symdyn.latex.printer import LINE, InOrder, LatexPrinter, mean
from symdyn.model.axes import find_atoms_named, name_of
from symdyn.model.declaration import TIME, Declaration, LearningProblem
from symdyn.model.functions import where
from symdyn.model.limits import count_leaves
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.notation.names import choose_display_names, list_declared_names
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.joint_moments import JointMoment
from symdyn.theory.moments import needs_moments
from symdyn.theory.presentation import multiply_out
from symdyn.theory.sampling import CLUSTER

CALLS_BY_MOMENTS = (
    "In the symmetric equations an average is called on the moments of its fields: their means, "
    "unless all are zero, then the upper triangle of their covariance, row by row, then any "
    "constants in the integrand."
)


class Solution(Protocol):
    """What a method that solves the equations adds to their LaTeX."""

    @property
    def definitions(self) -> Mapping[sp.Symbol, sp.Expr]:
        """Its abbreviations, each of which may use earlier ones."""

    def write_sections(self, page: Document) -> None: ...

    def list_results(self, printer: LatexPrinter) -> dict[str, Row]:
        """Its results, by the names under which they can be asked for."""

    def define_functions(self, formulas: Sequence[sp.Expr]) -> list[Row]:
        """The definitions of those of its special functions that ``formulas`` use."""


def make_printer(
    declaration: Declaration, definitions: Sequence[Quantity] = (), line: float = LINE
) -> LatexPrinter:
    """A printer in a model's own notation, with its indices counted from 1."""
    leading = [declaration.small] if declaration.small else []
    states = [variable.name for variable in declaration.variables]
    if learning := declaration.learning:
        leading = [str(update.rate) for update in learning.step.updates if update.rate.is_Symbol]
        states += [variable.name for variable in learning.variables if variable.name not in states]
        if blocks := learning.inputs.blocks:
            parts = itertools.product(learning.block_variables, blocks.names)
            states += [f"{name}_{block}" for name, block in parts]
    order = [*leading, *(name for name in list_declared_names(declaration) if name not in states)]
    order += [definition.name for definition in definitions]
    display = dict(choose_display_names(declaration))
    for name in display.keys() & {*states, *(each.name for each in declaration.state)}:
        display = {f"{name}_{mark}": f"{display[name]}_{mark}" for mark in ("inf", "bar")} | display
    printer = LatexPrinter(display, order, states, True, line)
    for moment in (each for each in definitions if isinstance(each, JointMoment)):
        printer.spelled_out[moment.name] = mean(InOrder(*moment.factors))
    if staircases := declaration.staircases:
        for name in staircases.values:
            shown = printer.verbatim(f"{printer.notation(name)}({printer(TIME)})")
            printer.staircases[staircases.write_formula(name)] = shown
    return printer


def _name_schedules(equations: Equations, printer: LatexPrinter) -> dict[sp.Expr, sp.Expr]:
    """A name for each piecewise function of time in the rates, which mostly holds it many times."""
    moving = {quantity.name for quantity in (*equations.rates, *equations.definitions)}
    pieces = {
        piece
        for rate in equations.rates
        for piece in rate.formula.atoms(where)
        if piece.has(TIME)
        and not (find_atoms_named(piece, moving) or piece.has(sp.Indexed, AppliedUndef))
    }
    outermost = (p for p in pieces if not any(other != p and other.has(p) for other in pieces))
    return {
        piece: printer.verbatim(f"{printer.notation.claim_numbered(piece, 'f')}({printer(TIME)})")
        for piece in sorted(outermost, key=sp.default_sort_key)
    }


def typeset_quantities(
    equations: Equations, printer: LatexPrinter, quantities: Iterable[Quantity]
) -> list[Row]:
    schedules = _name_schedules(equations, printer)
    return [
        (
            sp.Derivative(entry, TIME) if quantity in equations.rates else entry,
            mark_clusters(equations, printer, formula).xreplace(schedules),
        )
        for quantity in quantities
        for entry, formula in [quantity.name_indices()]
    ]


def typeset_definitions(equations: Equations, printer: LatexPrinter) -> list[Row]:
    schedules = [(name, piece) for piece, name in _name_schedules(equations, printer).items()]
    rows = [*schedules, *typeset_quantities(equations, printer, equations.definitions)]
    if isinstance(declaration := equations.declaration, LearningProblem):
        printer.spelled_out |= list_named_columns(printer, equations)
        for column in (
            x for each in equations.samplings if each.group == "rhs" for x in each.columns
        ):
            formula = column.formula.xreplace({CLUSTER: sp.Symbol("cluster", integer=True)})
            rows.append((column.symbol, problem.with_output(declaration, formula)))
    return rows


def _typeset_observables(equations: Equations, printer: LatexPrinter) -> list[Row]:
    """An observable that is the weighted sum of its clusters' values is written as that.

    One that is another plus a few plain terms is written in terms of that other.
    """
    declaration, known = equations.declaration, {q.name: q for q in equations.observables}
    if learning := declaration.learning:
        for name in declaration.observables:
            parts = [(c.weight, known[each]) for each, c in learning.by_cluster(name).items()]
            if parts and known[name].formula == sp.Add(*(w * q.formula for w, q in parts)):
                known[name] = Quantity(name, sp.Add(*(w * q.symbol for w, q in parts)))
    for first, second in itertools.combinations(list(known), 2):
        shorter, longer = sorted(
            (known[first], known[second]), key=lambda q: count_leaves(q.formula)
        )
        rest = longer.formula - shorter.formula
        rest = rest if rest.has(sp.Function) else min(rest, multiply_out(rest), key=count_leaves)
        if 2 * (count_leaves(rest) + 1) < count_leaves(longer.formula) and not rest.has(
            sp.Function
        ):
            known[longer.name] = Quantity(longer.name, shorter.symbol + rest)
    return typeset_quantities(equations, printer, known.values())


def _write_observables(page: Document, equations: Equations, declaration: Declaration) -> None:
    page.section("Observables")
    rows = _typeset_observables(equations, page.printer)
    if isinstance(declaration, LearningProblem):
        declared = [
            (sp.Symbol(name), mean(problem.with_output(declaration, formula)))
            for name, formula in declaration.observables.items()
            if declaration.is_random(formula)
        ]
        if declared:
            page.text("With angle brackets for the mean over inputs,")
            page.compact(declared)
        rows = [row for row in rows if row not in declared]
    if rows:
        page.text("In terms of the state,")
        page.equations(rows)


def explain_blocks(page: Document, declaration: LearningProblem) -> None:
    if declaration.inputs.blocks:
        page.text(
            "A tilde marks one block's part of an overlap, and a bar over an overlap the "
            "covariance of the two fields. An overlap without a mark is the sum of its parts, and "
            "one with the name of a block is that block's part."
        )


def _explain_moments(page: Document, equations: Equations, declaration: LearningProblem) -> None:
    """Say what the letters mean that equations in moments are written in."""
    notes, special = [], page.printer.special
    drive, used = special("F"), {each.name.partition("_")[0] for each in equations.definitions}
    if declaration.step.optimizer == "sign":
        drive = rf"\operatorname{{sign}}({drive})"
    meanings = {
        "A": f"the derivative of ${drive}$ by a field",
        "N": f"a product of two ${drive}$",
        "U": f"${drive}$ times a vector's coefficient in the input's mean",
    }
    if needs_moments(declaration):
        if any(each.name.startswith(("F_", "G_")) for each in equations.definitions):
            notes.append("A bar over a part of the step marks its mean.")
        notes += [
            f"${key}$ is the mean of {text}." for key, text in meanings.items() if key in used
        ]
    if notes:
        page.text(" ".join(notes), new_paragraph=not declaration.inputs.blocks)


def write_quantities(page: Document, equations: Equations, quantities: Iterable[Quantity]) -> None:
    page.equations(typeset_quantities(equations, page.printer, quantities))


def write_rates(page: Document, equations: Equations, has_step: bool = False) -> None:
    """With ``has_step``, the page has shown the drives already."""
    rows = typeset_definitions(equations, page.printer)
    shown = list_named_columns(page.printer, equations) if has_step else {}
    write_quantities(page, equations, equations.rates)
    page.where(row for row in rows if name_of(row[0]) not in shown)


def _write_reduction(page: Document, manuscript: Manuscript) -> None:
    """From the equations of all units, which have just been shown, to the symmetric ones."""
    equations, whole = manuscript.equations, manuscript.whole
    assert isinstance(equations.declaration, SymmetricProblem)
    symmetric.write_ansatz(page, equations.declaration, whole)
    symmetric.write_splitting_rule(page, equations.declaration)
    if equations.averages:
        page.text(CALLS_BY_MOMENTS)
    if example := manuscript.example:
        page.text("For one of the sums above, with the ansatz put into each average, this gives")
        rows = ((mark_clusters(whole, page.printer, total), value) for total, value in example)
        page.equations(rows, numbered=False)
    page.section("The symmetric equations")
    page.text("With every sum split in this way, and like terms gathered,")
    write_rates(page, equations)
    problem.write_start(page, equations)


def write_sections(page: Document, manuscript: Manuscript, solution: Solution | None) -> None:
    """Everything that was declared and derived."""
    equations, whole = manuscript.equations, manuscript.whole
    declaration, averages = whole.declaration, manuscript.averages.values()
    quantities = (*equations.rates, *equations.observables, *equations.definitions)
    formulas = [*(each.formula for each in quantities), *list_average_formulas(averages)]
    formulas += [*declaration.formulas(), *declaration.observables.values()]
    formulas += list_drives(declaration) if isinstance(declaration, LearningProblem) else []
    own_functions = define_own_functions(declaration, formulas)
    if isinstance(declaration, LearningProblem):
        inputs.write_data(page, declaration)
        problem.write_training(page, declaration, own_functions)
    problem.write_state(page, whole)
    if whole is equations:
        problem.write_start(page, equations)
    if isinstance(declaration, LearningProblem):
        write_derivation(page, declaration)
    page.section("Equations of motion")
    if isinstance(declaration, LearningProblem):
        page.text("With the averages taken,")
    write_rates(page, whole, has_step=True)
    if isinstance(declaration, LearningProblem):
        explain_blocks(page, declaration)
        _explain_moments(page, whole, declaration)
    if whole is not equations:
        _write_reduction(page, manuscript)
    if equations.samplings:
        several = isinstance(declaration, LearningProblem) and len(declaration.inputs.clusters) > 1
        page.text(
            "Angle brackets are means over the inputs"
            + (" of the cluster in the subscript" if several else "")
            + ". They involve too many fields for a formula, and are taken with a fixed rule of "
            "points. A derivative in them counts the jumps too."
        )
    if equations.observables:
        _write_observables(page, equations, declaration)
    formulas += [body for _, body in own_functions]
    if rows := define_special_functions(page.printer, formulas):
        page.text("The special functions here are")
        page.compact(rows)
    if averages:
        assert declaration.learning
        with page.printer.notation.release_afterwards():
            write_averages(page, declaration.learning, averages)
    if solution:
        solution.write_sections(page)
