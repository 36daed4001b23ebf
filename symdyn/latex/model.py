"""A model's document, and its equations one at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.gaussian.average import Average
from symdyn.latex import inputs, layout, problem, symmetric
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.names import choose_display_names, list_declared_names
from symdyn.latex.printer import LINE, LatexPrinter, mean
from symdyn.model.axes import find_atoms_named, name_of
from symdyn.model.declaration import TIME, Declaration, LearningProblem
from symdyn.model.functions import where
from symdyn.model.limits import count_leaves
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.theory.derivation import derive_for_all_units
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.moments import needs_moments
from symdyn.theory.presentation import write_out_average
from symdyn.theory.sampling import CLUSTER, Sampled, SampledSlope
from symdyn.theory.symmetric import split_example

MAX_MERGED = 6
"""An average of at most this many steps is shown as one formula, if that is no longer."""

_CALLS_BY_MOMENTS = (
    "Here an average is called on the moments of its fields: their means, unless all are zero, "
    "then the upper triangle of their covariance, row by row, then any constants in the integrand."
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
    declaration: Declaration, definitions: Iterable[Quantity] = (), line: float = LINE
) -> LatexPrinter:
    """A printer in a model's own notation, with its indices counted from 1."""
    leading = [declaration.small] if declaration.small else []
    states = [variable.name for variable in declaration.variables]
    if learning := declaration.learning:
        leading = [str(update.rate) for update in learning.step.updates if update.rate.is_Symbol]
        states += [variable.name for variable in learning.variables if variable.name not in states]
    order = [*leading, *(name for name in list_declared_names(declaration) if name not in states)]
    order += [definition.name for definition in definitions]
    printer = LatexPrinter(choose_display_names(declaration), order, states, True, line)
    if staircases := declaration.staircases:
        for name in staircases.values:
            shown = printer.verbatim(f"{printer.notation(name)}({printer(TIME)})")
            printer.staircases[staircases.write_formula(name)] = shown
    return printer


class _Partial(sp.Function):
    def _latex(self, printer: LatexPrinter) -> str:
        return r"\partial {} / \partial {}".format(*map(printer._print, self.args))


class _InCluster(sp.Function):
    def _latex(self, printer: LatexPrinter) -> str:
        return f"{printer._print(self.args[1])}_{{{self.args[0] + 1}}}"


def _write_sampled(is_alone: bool, moment: Sampled) -> sp.Expr:
    cluster, *entries = moment.args
    average = mean(_Partial(*entries) if isinstance(moment, SampledSlope) else sp.Mul(*entries))
    return average if is_alone else _InCluster(cluster, average)


def _with_clusters(equations: Equations, printer: LatexPrinter, formula: sp.Expr) -> sp.Expr:
    """Each call of an average with its cluster's number as a superscript, not as an argument."""
    declaration = equations.declaration
    if not isinstance(declaration, LearningProblem):
        return formula
    is_alone = len(declaration.inputs.clusters) == 1
    formula = formula.replace(lambda x: isinstance(x, Sampled), partial(_write_sampled, is_alone))
    if is_alone:
        return formula
    calls = {}
    for call in (call for call in formula.atoms(AppliedUndef) if equations.average_of(call)):
        name = f"{call.name}^({call.args[0] + 1})"
        glyph = printer.notation(call.name)
        printer.notation.alias(name, replace(glyph, above=(*glyph.above, f"({call.args[0] + 1})")))
        calls[call] = sp.Function(name)(*call.args[1:])
    return formula.xreplace(calls)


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
            _with_clusters(equations, printer, formula).xreplace(schedules),
        )
        for quantity in quantities
        for entry, formula in [quantity.name_indices()]
    ]


def _typeset_definitions(equations: Equations, printer: LatexPrinter) -> list[Row]:
    schedules = [(name, piece) for piece, name in _name_schedules(equations, printer).items()]
    rows = [*schedules, *typeset_quantities(equations, printer, equations.definitions)]
    if isinstance(declaration := equations.declaration, LearningProblem):
        for column in (column for each in equations.samplings for column in each.columns):
            formula = column.formula.xreplace({CLUSTER: sp.Symbol("cluster", integer=True)})
            rows.append((column.symbol, problem.with_output(declaration, formula)))
    return rows


def _typeset_observables(equations: Equations, printer: LatexPrinter) -> list[Row]:
    """An observable that is the weighted sum of its clusters' values is written as that."""
    declaration, known = equations.declaration, {q.name: q for q in equations.observables}
    if learning := declaration.learning:
        for name in declaration.observables:
            parts = [(c.weight, known[each]) for each, c in learning.by_cluster(name).items()]
            if parts and known[name].formula == sp.Add(*(w * q.formula for w, q in parts)):
                known[name] = Quantity(name, sp.Add(*(w * q.symbol for w, q in parts)))
    return typeset_quantities(equations, printer, known.values())


def _typeset_average(average: Average, printer: LatexPrinter) -> tuple[list[Row], list[Row]]:
    """The definition and value of a named average, and the steps to that value."""
    call = sp.Function(average.name)(*average.fields, *average.extras)
    rows: list[Row] = [(call, mean(average.integrand))]
    steps = list(average.steps)
    if 1 < len(steps) <= MAX_MERGED:
        merged = write_out_average(average, {x: x for x in (*average.moments, *average.extras)}, ())
        if count_leaves(merged) <= sum(count_leaves(formula) for _, formula in steps) + len(steps):
            return [*rows, ("", merged)], []
    if steps:
        _, value = steps.pop()
        if steps and value == steps[-1][0]:
            _, value = steps.pop()
        rows.append(("", value))
    return rows, list(steps)


def write_averages(page: Document, equations: Equations) -> None:
    page.section("Named averages")
    declaration = equations.declaration.learning
    assert declaration
    show = page.printer
    summed = ", summed over the blocks" if declaration.inputs.blocks else ""
    spiked = (
        "Normal variables in the mean add their own part. " if declaration.has_random_mean else ""
    )
    page.text(
        "Each average is over jointly normal variables, with the means and covariances of the "
        "fields that it is called on. The mean of a field is its vector's overlap with the "
        "cluster's mean, and the covariance of two is their overlap times the cluster's variance"
        f"{summed}. {spiked}"
        + ("A superscript gives the cluster. " if len(declaration.inputs.clusters) > 1 else "")
        + f"Below, {page.math(sp.Symbol('C_12'))} is the covariance of the first two variables"
        + "".join(
            f", {page.math(average.moments[0])} the mean of the first"
            for average in [a for a in equations.averages if not a.centred][:1]
        )
        + ", and so on. Letters that are introduced for one average belong to it alone."
    )
    for average in equations.averages:
        rows, steps = _typeset_average(average, show)
        kind = "is exact" if average.exact else "has no closed form, and is computed by quadrature"
        page.text(f"${show.notation(average.name)}$ {kind}:")
        page.equations(rows)
        page.where(steps)


def _explain_moments(page: Document, equations: Equations, declaration: LearningProblem) -> None:
    """Say what the letters mean that equations with blocks, or in moments, are written in."""
    notes, special = [], page.printer.special
    if declaration.inputs.blocks:
        notes.append(
            "A tilde marks one block's part of an overlap, and a bar over an overlap the "
            "covariance of the two fields."
        )
    if needs_moments(declaration) and not equations.samplings:
        drive = special("F")
        notes.append(
            f"With ${drive}$ for what multiplies the input in a step, $A$ is the mean of its "
            f"derivative by a field, $N$ that of a product of two ${drive}$, and $U$ that of "
            f"${drive}$ times a vector's coefficient in the input's mean."
        )
    if notes:
        page.text(" ".join(notes))


def _write_glossary(page: Document, formulas: Iterable[sp.Expr]) -> None:
    used = {type(f).__name__ for formula in formulas for f in formula.atoms(sp.Function)}
    special, notes, theta, phi = page.printer.special, [], r"\Theta", r"\Phi"
    if "step" in used:
        notes.append(f"${special(theta)}$ is the unit step.")
    for n in (n for n in "234" if any(name.endswith(f"orthant{n}") for name in used)):
        notes.append(
            f"${special(phi, n)}(h; r)$ is the distribution function, at the point $h$, of {n} "
            "standard normal variables with the correlations "
            + ("$r$." if n == "2" else "$r_{12}, r_{13}, \\dots, r_{23}, \\dots$.")
        )
    if notes:
        page.text(f"In this document, {' '.join(notes)}", new_paragraph=False)


def write_quantities(page: Document, equations: Equations, quantities: Iterable[Quantity]) -> None:
    page.equations(typeset_quantities(equations, page.printer, quantities))


def write_rates(page: Document, equations: Equations) -> None:
    write_quantities(page, equations, equations.rates)
    page.where(_typeset_definitions(equations, page.printer))


def _write_reduction(page: Document, equations: Equations, whole: Equations) -> None:
    """From the equations of all units, which have just been shown, to the symmetric ones."""
    assert isinstance(equations.declaration, SymmetricProblem)
    symmetric.write_ansatz(page, equations.declaration, whole)
    symmetric.write_splitting_rule(page, equations.declaration)
    if example := split_example(equations, whole):
        page.text("For one of the sums above, with the ansatz put into each average, this gives")
        rows = ((_with_clusters(whole, page.printer, total), value) for total, value in example)
        page.equations(rows, numbered=False)
    page.section("The symmetric equations")
    page.text("With every sum split in this way, and like terms gathered,")
    write_rates(page, equations)
    if equations.averages:
        page.text(_CALLS_BY_MOMENTS)
    problem.write_start(page, equations)


def write_document(equations: Equations, solution: Solution | None = None) -> str:
    """Everything that was declared and derived, as a document for pdflatex."""
    reduced = equations.declaration
    whole = derive_for_all_units(reduced) if isinstance(reduced, SymmetricProblem) else equations
    declaration, printer = whole.declaration, make_printer(reduced, equations.definitions)
    page = Document(declaration.name, declaration.description, printer)
    if isinstance(declaration, LearningProblem):
        inputs.write_data(page, declaration)
        problem.write_training(page, declaration)
    problem.write_state(page, whole)
    if whole is equations:
        problem.write_start(page, equations)
    page.section("Equations of motion")
    if isinstance(declaration, LearningProblem):
        page.text(f"As ${printer.special('d')} \\to \\infty$, the state follows")
    write_rates(page, whole)
    if isinstance(declaration, LearningProblem):
        _explain_moments(page, whole, declaration)
    if whole is not equations:
        _write_reduction(page, equations, whole)
        averages = {each.name: each for each in (*whole.averages, *equations.averages)}
        equations = replace(equations, averages=tuple(averages.values()))
    if equations.samplings:
        several = isinstance(declaration, LearningProblem) and len(declaration.inputs.clusters) > 1
        page.text(
            "Angle brackets are means over the inputs"
            + (" of the cluster in the subscript" if several else "")
            + ". They involve too many fields for a formula, and are taken with a fixed rule of "
            "points. A derivative in them counts the jumps too."
        )
    if equations.observables:
        page.section("Observables")
        if isinstance(declaration, LearningProblem):
            page.text("With angle brackets for the mean over inputs, the observables are")
            page.compact(
                (sp.Symbol(name), mean(problem.with_output(declaration, formula)))
                for name, formula in declaration.observables.items()
            )
            page.text("In terms of the state,")
        page.equations(_typeset_observables(equations, printer))
    formulas = [
        q.formula for q in (*equations.rates, *equations.observables, *equations.definitions)
    ]
    formulas += [f for a in equations.averages for f in (a.integrand, *dict(a.steps).values())]
    _write_glossary(page, [*formulas, *declaration.formulas()])
    if equations.averages:
        write_averages(page, equations)
    if solution:
        solution.write_sections(page)
    problem.write_parameters(page, equations)
    return str(page)


def write_excerpts(
    equations: Equations, solution: Solution | None, names: Sequence[str], line: float = LINE
) -> str:
    """The named equations in one ``align``, followed by the abbreviations that they use.

    A state's name, with or without a prime, gives its equation of motion. With a closed form,
    ``Q(t)``, ``Q(s)``, ``Q(inf)``, ``tau_Q`` and ``critical_learning_rate`` give its results.
    """

    printer = make_printer(equations.declaration, equations.definitions, line)
    results = solution.list_results(printer) if solution else {}
    known = {name: [row] for name, row in results.items()}
    for quantity in (*equations.definitions, *equations.observables, *equations.rates):
        known[quantity.name] = typeset_quantities(equations, printer, [quantity])
    known |= {f"{rate.name}'": known[rate.name] for rate in equations.rates}
    for part in (variable for variable in equations.variables if variable.whole):
        known |= dict.fromkeys([str(part.whole), f"{part.whole}'"], known[part.name])
    for average in equations.averages:
        rows, steps = _typeset_average(average, printer)
        known[average.name] = rows + steps
    for name in names:
        if name not in known:
            unsolved = "; the model has no closed form" if "(" in name and not solution else ""
            raise ArgumentError(f"no equation {quote(name)}{unsolved or suggest_name(name, known)}")
    rows = [row for name in names for row in known[name]]
    available: dict[sp.Expr, sp.Expr] = dict(_typeset_definitions(equations, printer))
    available |= solution.definitions if solution else {}
    formulas, needed = [row[-1] for row in rows], list[Row]()
    for symbol, formula in reversed(available.items()):
        if any(find_atoms_named(each, [name_of(symbol)]) for each in formulas):
            formulas.append(formula)
            needed.insert(0, (symbol, formula))
    rows += [row for row in needed if row not in rows]
    if solution:
        rows += solution.define_functions(formulas)
    return layout.typeset_equations(printer, rows) + "\n"
