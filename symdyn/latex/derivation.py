"""The section of a model's document that leads from one step to the averages of the equations."""

import sympy as sp

from symdyn.core.names import choose_name
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter, mean
from symdyn.latex.problem import with_output
from symdyn.model.axes import find_atoms_named, indices_of, make_entry, move_to_indices, name_of
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.functions import sign
from symdyn.model.inputs import BLOCK
from symdyn.model.limits import count_nodes
from symdyn.model.step import Update
from symdyn.theory.increments import (
    VARIANCE,
    IncrementTerm,
    MeanOverInputs,
    make_state_entry,
    write_out_gradients,
)
from symdyn.theory.named_step import NamedStep, name_step

LONGEST_DRIVE = 150
"""In nodes. A longer derivative of the loss is not written out."""


class _Drive(sp.Function):
    """What multiplies the input in the step of a unit, as the section on training names it."""

    is_subscripted = True

    def _latex(self, printer: LatexPrinter) -> str:
        return printer.special("F", printer._print(self.args[0]))


def write_derivation(page: Document, problem: LearningProblem) -> None:
    show, inputs, taken = page.printer, problem.inputs, set(problem.taken_names)

    def claim_name(wish: str) -> str:
        taken.add(name := choose_name(wish, taken))
        return name

    step = name_step(problem, claim_name, "F")
    d, drive = show.special("d"), show.special("F")
    page.section("From one step to the equations")
    pairs = zip(problem.step.updates, step.increments.step.updates, strict=True)
    driven = {name_of(named.drive): update for update, named in pairs if named.drive != 0}

    def mark_drives(formula: sp.Expr) -> sp.Expr:
        entries = find_atoms_named(formula, driven)
        return formula.xreplace({x: _show_drive(problem, driven[name_of(x)], x) for x in entries})

    if rows := _typeset_drives(page, problem):
        page.text(f"Write ${drive}$ for minus the derivative of the loss:")
        page.equations(rows)
    page.text(
        f"One step changes the state by an amount of order $1/{d}$. So over many steps only the "
        f"mean change counts, and as ${d} \\to \\infty$ the state follows it. "
        + ("" if problem.step.gradient_flow else _explain_square(page))
        + "With angle brackets for the mean over inputs"
        + (", of all clusters," if len(inputs.clusters) > 1 else ",")
    )
    variance = inputs.clusters[0].variance
    if any(cluster.variance != variance for cluster in inputs.clusters):
        variance = show.verbatim(r"\text{variance}")
    rows = []
    for variable in problem.variables:
        gathered: dict[sp.Expr, sp.Expr] = {}
        for term in step.increments.list_terms(variable):
            rate, scale = term.rate.as_independent(VARIANCE, as_Add=False)
            value = _average_term(problem, step, term._replace(rate=scale), variance)
            gathered[rate] = gathered.get(rate, 0) + value
        total = sp.Add(*(rate * value for rate, value in gathered.items()))
        entry = make_state_entry(problem, variable.name)
        rows.append((sp.Derivative(entry, TIME), mark_drives(total)))
    page.equations(rows)
    page.where((own.symbol, with_output(problem, own.formula)) for own in step.couplings)
    page.text(_explain_averages(page, problem, step), new_paragraph=False)


def _show_drive(problem: LearningProblem, update: Update, entry: sp.Expr) -> sp.Expr:
    """The section on training gives no letter to a drive that is a single symbol."""
    drive = move_to_indices(with_output(problem, update.drive), *indices_of(entry))
    if not drive.is_Atom:
        drive = _Drive(make_entry(update.layer.name, *indices_of(entry)))
    return sign(drive) if problem.step.optimizer == "sign" else drive


def _typeset_drives(page: Document, problem: LearningProblem) -> list[Row]:
    """A drive that was declared as a formula has been shown with the step."""
    rows: list[Row] = []
    for update in (update for update in problem.step.updates if update.follows_gradient):
        unit, loss = update.layer.unit(), page.printer.special(r"\ell")
        formula = with_output(problem, write_out_gradients(problem, update.drive))
        slope = rf"-\frac{{\partial {loss}}}{{\partial {page.printer(unit)}}}"
        rows.append((_Drive(unit), formula if count_nodes(formula) <= LONGEST_DRIVE else slope))
    return rows


def _average_term(
    problem: LearningProblem, step: NamedStep, term: IncrementTerm, variance: sp.Expr
) -> sp.Expr:
    drawn = {own.name for own in (*step.drives, *step.couplings)} | problem.field_names
    inputs = problem.inputs
    value = term.multiply_out(inputs.share * VARIANCE).replace(MeanOverInputs, mean)
    terms = []
    for part in sp.Add.make_args(sp.expand_mul(value, deep=False)):
        factors = sp.Mul.make_args(part.xreplace({VARIANCE: variance}))
        inside = [
            factor
            for factor in factors
            if (find_atoms_named(factor, drawn) and not factor.has(mean))
            or (factor.has(variance) and len(set(inputs.variances)) > 1)
        ]
        outside = sp.Mul(*(factor for factor in factors if factor not in inside))
        terms.append(outside * mean(sp.Mul(*inside)) if inside else outside)
    total = sp.Add(*terms)
    return (
        total
        if term.spread is None or not inputs.blocks
        else term.spread * inputs.blocks.make_sum(total)
    )


def _explain_square(page: Document) -> str:
    x, d = rf"\boldsymbol{{{page.printer.special('x')}}}", page.printer.special("d")
    return f"The square of a vector's step counts too, since ${x} \\cdot {x}$ is of order ${d}$. "


def _explain_averages(page: Document, problem: LearningProblem, step: NamedStep) -> str:
    given = "within a cluster"
    if problem.inputs.randoms or problem.has_random_mean:
        given = "for a given cluster and given random variables"
    text = (
        f"The fields are jointly normal {given}, and their means and covariances are "
        "given by the overlaps. So these averages are functions of the state."
    )
    if problem.inputs.blocks:
        text += (
            f" A field that multiplies ${page.printer.special('F')}$ above is taken over the "
            f"components of the block {page.math(BLOCK + 1)} alone."
        )
    if gains := step.increments.gains:
        names = sorted(
            {
                name_of(x)
                for gain in gains.values()
                for x in gain
                if isinstance(x, sp.Symbol | sp.Indexed)
            }
        )
        if names:
            listed = ", ".join(page.math(sp.Symbol(name)) for name in names)
            text += f" The optimiser's factor, {listed}, is defined below."
    return text
