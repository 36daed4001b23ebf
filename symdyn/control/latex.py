"""A control problem and Pontryagin's conditions for it, as a document."""

import math
from dataclasses import replace

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.control.functions import write_in_state
from symdyn.control.hamiltonian import OptimalityConditions
from symdyn.control.optimum import Optimum
from symdyn.latex.averages import (
    define_own_functions,
    define_special_functions,
    explain_slopes,
    list_average_formulas,
    write_averages,
)
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.manuscript import Manuscript, prepare_manuscript, shorten_manuscript
from symdyn.latex.model import (
    CALLS_BY_MOMENTS,
    explain_blocks,
    make_printer,
    write_quantities,
    write_rates,
)
from symdyn.latex.printer import round_number
from symdyn.latex.problem import write_parameters, write_start, write_state
from symdyn.model.axes import find_atoms_named, indices_of, make_entry
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.limits import count_leaves
from symdyn.notation.names import Glyph
from symdyn.theory.equations import Quantity

LONGEST_COSTATES = 1000
"""In symbols and numbers, which fill about two pages."""
MAX_PIECES = 16
"""Of those that the table lists."""


def write_control_document(conditions: OptimalityConditions, optimum: Optimum) -> str:
    equations = conditions.functions.dynamics.formulation.derive_equations()
    manuscript = (
        prepare_manuscript(equations) if equations.averages else Manuscript(equations, equations)
    )
    if is_brief := _is_derivative_long(conditions):
        manuscript = shorten_manuscript(manuscript)
    if manuscript.equations is not equations:
        conditions = replace(conditions, printed=manuscript.equations)
    model = conditions.model
    printer = make_printer(model.declaration, model.definitions)
    letter = r"\lambda" if printer.special(r"\lambda") == r"\lambda" else r"\psi"
    for name, costate in conditions.costate_names.items():
        printer.notation.alias(costate, Glyph(letter, above=(str(printer.notation(name)),)))
    page = Document(f"{model.declaration.name}: an optimal protocol", "", printer)
    _write_problem(page, conditions, optimum)
    _write_hamiltonian(page, conditions, is_brief)
    _write_controls(page, conditions)
    _write_result(page, optimum)
    _write_functions(page, conditions, manuscript, is_brief)
    write_parameters(page, conditions.functions.dynamics.instance, varied=optimum.controls)
    return str(page)


def _is_derivative_long(conditions: OptimalityConditions) -> bool:
    """That of an average over units has a term for each pair of fields, which fills pages."""
    if conditions.model.has_layers and conditions.model.averages:
        return True
    return count_leaves(sp.Tuple(*conditions.costate_rates.values())) > LONGEST_COSTATES


def _write_functions(
    page: Document, conditions: OptimalityConditions, manuscript: Manuscript, is_brief: bool
) -> None:
    model, averages = conditions.model, manuscript.averages
    final = write_in_state(model, conditions.final_cost)
    formulas = [conditions.hamiltonian, final, *(x.formula for x in model.definitions)]
    called = {call.name for call in sp.Tuple(*formulas).atoms(AppliedUndef)}
    shown = [average for name, average in averages.items() if name in called]
    if shown:
        assert model.declaration.learning
        write_averages(page, model.declaration.learning, shown)
    if shown and model.calls_by_moments:
        page.text(CALLS_BY_MOMENTS)
    if shown and not is_brief:
        explain_slopes(page, shown[0])
    formulas += list_average_formulas(shown)
    rows = define_own_functions(manuscript.whole.declaration, formulas)
    if rows := rows + define_special_functions(page.printer, formulas + [x for _, x in rows]):
        page.text("The functions here are")
        page.compact(rows)


def _show_number(value: float) -> sp.Expr:
    return round_number(value, 7)


def _write_problem(page: Document, conditions: OptimalityConditions, optimum: Optimum) -> None:
    model, goals, request = conditions.model, conditions.functions.goals, optimum.request
    show, end = page.printer, page.printer.special("t", "f")
    if isinstance(model.declaration, LearningProblem):
        write_state(page, model)
    page.section("The problem")
    page.text(f"Up to ${end} = {show(_show_number(request.until))}$ the state follows")
    write_rates(page, model)
    if isinstance(model.declaration, LearningProblem):
        explain_blocks(page, model.declaration)
    write_start(page, model)
    ranges = ", ".join(
        r"${1} \le {0}(t) \le {2}$".format(
            show(sp.Symbol(x)), *map(show, map(_show_number, bounds))
        )
        for x, bounds in request.bounds.items()
    )
    final, running = show.special(r"\varphi"), show.special("L")
    parts = {f"{final}({end})": goals.objective, f"\\int_0^{{{end}}} {running}\\,dt": goals.running}
    total = " + ".join(text for text, formula in parts.items() if formula != 0)
    page.text(f"Choose {ranges} so that ${total}$ is least, with")
    costs = ((final, goals.objective), (running, goals.running))
    page.equations((show.verbatim(name), formula) for name, formula in costs if formula != 0)
    for kind, when in (("at_end", "At the end"), ("throughout", "At all times")):
        if own := [each for each in goals.constraints if each.kind == kind]:
            page.text(f"{when},")
            page.compact((x.excess, "=" if x.is_equation else r"\le", sp.S.Zero) for x in own)
    for name, mean in request.mean.items():
        page.text(f"The mean of {page.math(sp.Symbol(name))} is {page.math(_show_number(mean))}.")
    if read := [x for x in model.observables if find_atoms_named(goals.formulas, [x.name])]:
        page.text("In terms of the state,")
        write_quantities(page, model, read)


def _write_hamiltonian(page: Document, conditions: OptimalityConditions, is_brief: bool) -> None:
    model, show, multipliers = conditions.model, page.printer, conditions.multipliers
    page.section("Hamiltonian and costates")
    rates = {x.name: sp.Derivative(x.symbol, TIME, evaluate=False) for x in model.variables}
    page.text("With a costate for each entry of the state, and the rates from above,")
    hamiltonian = conditions.costs + conditions.pair_with_costates(rates)
    page.equations([(show.verbatim(show.special("H")), hamiltonian)])
    meanings = {
        "mu": r"Each $\mu$ varies in time, is not negative, and is 0 if its constraint is slack.",
        "kappa": r"Each $\kappa$ is the constant for which its control has the given mean.",
        "omega": r"The weights $\omega$ add up to 1, and are 0 for all but the largest terms.",
        "nu": r"Each $\nu$ is the multiplier of a constraint at the end. "
        "That of a slack inequality is 0.",
    }

    def explain(*kinds: str) -> None:
        for kind in filter(multipliers.get, kinds):
            page.text(meanings[kind], new_paragraph=False)

    explain("mu", "kappa")
    page.text("Each costate changes by minus the derivative of the Hamiltonian by its entry:")
    if is_brief:
        _write_costates_briefly(page, conditions)
    else:
        _write_costates_in_full(page, conditions)
    explain("omega", "nu")


def _write_costates_in_full(page: Document, conditions: OptimalityConditions) -> None:
    model = conditions.equations
    shapes = {conditions.costate_names[x.name]: x.shape for x in model.variables}
    costates = tuple(Quantity(x, rate, shapes[x]) for x, rate in conditions.costate_rates.items())
    write_quantities(page, replace(model, rates=(*model.rates, *costates)), costates)
    page.text(f"These run backwards from ${page.printer.special('t', 'f')}$. At that time")
    ends = [Quantity(name, end, shapes[name]) for name, end in conditions.costate_ends.items()]
    write_quantities(page, model, ends)


def _write_costates_briefly(page: Document, conditions: OptimalityConditions) -> None:
    show, variables = page.printer, conditions.model.variables
    entries = {
        make_entry(conditions.costate_names[x.name], *indices_of(x.symbol)): show(x.symbol)
        for x in variables
    }
    is_objective = conditions.final_cost == conditions.functions.goals.objective != 0
    hamiltonian, final = show.special("H"), show.special(r"\varphi" if is_objective else r"\Psi")
    page.equations(
        (sp.Derivative(costate, TIME), rf"-\frac{{\partial {hamiltonian}}}{{\partial {entry}}}")
        for costate, entry in entries.items()
    )
    page.text(f"These run backwards from ${show.special('t', 'f')}$. At that time")
    page.compact(
        (costate, rf"\frac{{\partial {final}}}{{\partial {entry}}}")
        for costate, entry in entries.items()
    )
    page.where([] if is_objective else [(final, conditions.final_cost)])
    if conditions.model.averages:
        page.text("An average depends on the state through the moments of its fields.", False)
    if any(x.symmetric for x in variables):
        page.text("Mirrored entries of a symmetric matrix share its derivative equally.", False)


def _write_controls(page: Document, conditions: OptimalityConditions) -> None:
    page.section("The controls")
    page.text("At each time the controls make the Hamiltonian least within their bounds.")
    for name in conditions.functions.controls.bounds:
        u, powers = sp.Symbol(name), conditions.coefficients.get(name)
        if not powers:
            page.text(
                f"The Hamiltonian is not polynomial in {page.math(u)}, so it is found numerically."
            )
            continue
        marks = {n: page.printer.verbatim(f"h^{{{page.printer(u)}}}_{{{n}}}") for n in powers}
        part = page.math(sp.Add(*(x * u**n for n, x in marks.items())))
        page.text(f"The terms of the Hamiltonian in {page.math(u)} are {part}, with")
        write_quantities(
            page, conditions.model, [Quantity(marks[n].name, x) for n, x in powers.items()]
        )
        if name in conditions.stationary and len(marks) == 2:
            (m, a), (n, b) = marks.items()
            page.text("So it is stationary at", new_paragraph=False)
            rows: list[Row] = [(u, (-m * a / (n * b)) ** sp.Rational(1, n - m))]
            page.equations(rows)
            page.text("That is the control wherever it is a minimum within the bounds.", False)
        elif list(marks) == [1]:
            page.text(
                f"So {page.math(u)} is at its lower bound where {page.math(marks[1])} is positive, "
                "and at its upper bound where that is negative. It lies between them only on a "
                "singular arc, along which that vanishes.",
                new_paragraph=False,
            )


def _write_result(page: Document, optimum: Optimum) -> None:
    page.section("The numerical result")
    value, constant = page.math(_show_number(optimum.value)), optimum.constant_value
    page.text(
        f"The best protocol that was found, with {len(optimum.edges) - 1} constant pieces, gives "
        f"{value}. "
        + (
            ""
            if constant is None
            else f"The best constants give {page.math(_show_number(constant))}. "
        )
        + "The conditions above are necessary, and a better protocol may exist."
    )
    count = len(optimum.edges) - 1
    pieces = range(0, count, math.ceil(count / MAX_PIECES))
    page.text("Its pieces are:" if len(pieces) == count else "Some of its pieces are:")
    columns = [optimum.edges[:-1], optimum.edges[1:], *optimum.controls.values()]
    page.table(
        ["From", "To", *(page.math(sp.Symbol(name)) for name in optimum.controls)],
        ([page.math(round_number(column[k], 4)) for column in columns] for k in pieces),
    )
