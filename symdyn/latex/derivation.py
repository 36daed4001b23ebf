"""The section of a model's document that leads from one step to the averages of the equations."""

from functools import lru_cache

import sympy as sp

from symdyn.core.names import choose_name
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter, mean
from symdyn.latex.problem import StepPart, choose_letter, with_output
from symdyn.model.axes import find_atoms_named, indices_of, move_to_indices, name_of
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.functions import sign
from symdyn.model.inputs import BLOCK
from symdyn.model.limits import count_nodes
from symdyn.theory.blocks import BlockNames
from symdyn.theory.equations import Equations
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


def write_derivation(page: Document, problem: LearningProblem) -> None:
    step, blocks = _name_parts(problem)
    d, drive = page.printer.special("d"), page.printer.special("F")
    page.section("From one step to the equations")
    if rows := _typeset_drives(page, problem):
        page.text(f"Write ${drive}$ for minus the derivative of the loss:")
        page.equations(rows)
    page.text(
        f"One step changes the state by an amount of order $1/{d}$. So over many steps only the "
        f"mean change counts, and as ${d} \\to \\infty$ the state follows it. "
        + ("" if problem.step.gradient_flow else _explain_square(page))
        + "With angle brackets for the mean over inputs"
        + (", of all clusters," if len(problem.inputs.clusters) > 1 else ",")
    )
    rates = list_mean_steps(page.printer, problem)
    page.equations((sp.Derivative(entry, TIME), rate) for entry, rate in rates.items())
    page.text(_explain_averages(page, problem, step, blocks), new_paragraph=False)


@lru_cache(maxsize=8)
def _name_parts(problem: LearningProblem) -> tuple[NamedStep, BlockNames]:
    taken = set(problem.taken_names)

    def claim_name(wish: str) -> str:
        taken.add(name := choose_name(wish, taken))
        return name

    blocks = BlockNames.of(problem, claim_name)
    return name_step(problem, claim_name, "F"), blocks


def list_mean_steps(show: LatexPrinter, problem: LearningProblem) -> dict[sp.Expr, sp.Expr]:
    """The rate of each entry of the state, in means of the `StepPart` letters."""
    step, blocks = _name_parts(problem)
    variance, *others = set(blocks.variances.values())
    if others:
        variance = show.verbatim(r"\text{variance}" + ("_{b}" if problem.inputs.blocks else ""))
    rates = {}
    for variable in problem.variables:
        gathered: dict[sp.Expr, sp.Expr] = {}
        for term in step.increments.list_terms(variable):
            rate, scale = term.rate.as_independent(VARIANCE, as_Add=False)
            value = _average_term(problem, step, term._replace(rate=scale), blocks.share, variance)
            gathered[rate] = gathered.get(rate, 0) + value
        total = sp.Add(*(rate * value for rate, value in gathered.items()))
        rates[make_state_entry(problem, variable.name)] = _mark_parts(show, problem, step, total)
    return rates


def _mark_parts(
    show: LatexPrinter, problem: LearningProblem, step: NamedStep, formula: sp.Expr
) -> sp.Expr:
    """Drives and couplings as the section on training shows them: a single symbol has no letter."""
    shown = {}

    def mark(letter: str, declared: sp.Expr, *units: sp.Expr) -> sp.Expr:
        declared = with_output(problem, declared)
        return declared if declared.is_Atom else StepPart(show.verbatim(letter), *units)

    couplings = [each.name for each in step.couplings]
    for update, named in zip(problem.step.updates, step.increments.step.updates, strict=True):
        for entry in find_atoms_named(formula, [name_of(named.drive)] if named.drive != 0 else []):
            own = update.layer.unit(*indices_of(entry))
            drive = mark("F", move_to_indices(update.drive, *indices_of(entry)), own)
            shown[entry] = sign(drive) if problem.step.optimizer == "sign" else drive
        for along, renamed in zip(update.along, named.along, strict=True):
            for pattern in find_atoms_named(renamed.coefficient, couplings):
                for entry in find_atoms_named(formula, [name_of(pattern)]):
                    at = dict(zip(indices_of(pattern), indices_of(entry), strict=True))
                    parts = along.coefficient, update.layer.unit(), along.unit
                    shown[entry] = mark(
                        choose_letter(update, along), *(part.xreplace(at) for part in parts)
                    )
    return formula.xreplace(shown)


def list_named_columns(show: LatexPrinter, equations: Equations) -> dict[str, sp.Expr]:
    """The `StepPart` letter of each sampled formula that has one."""
    problem = equations.declaration
    if not (equations.samplings and isinstance(problem, LearningProblem)):
        return {}
    step, _ = _name_parts(problem)
    sampled = {column.name for each in equations.samplings for column in each.columns}
    parts = (each for each in (*step.drives, *step.couplings) if each.name in sampled)
    letters = {each.name: _mark_parts(show, problem, step, each.symbol) for each in parts}
    return {name: letter for name, letter in letters.items() if isinstance(letter, StepPart)}


def list_drives(problem: LearningProblem) -> list[sp.Expr]:
    """Those that the derivation writes out."""
    drives = (write_out_gradients(problem, update.drive) for update in problem.step.updates)
    return [drive for drive in drives if count_nodes(with_output(problem, drive)) <= LONGEST_DRIVE]


def _typeset_drives(page: Document, problem: LearningProblem) -> list[Row]:
    """A drive that was declared as a formula has been shown with the step."""
    rows: list[Row] = []
    for update in (update for update in problem.step.updates if update.follows_gradient):
        unit, loss = update.layer.unit(), page.printer.special(r"\ell")
        formula = with_output(problem, write_out_gradients(problem, update.drive))
        slope = rf"-\frac{{\partial {loss}}}{{\partial {page.printer(unit)}}}"
        drive = StepPart(page.printer.verbatim("F"), unit)
        rows.append((drive, formula if count_nodes(formula) <= LONGEST_DRIVE else slope))
    return rows


def _average_term(
    problem: LearningProblem,
    step: NamedStep,
    term: IncrementTerm,
    share: sp.Expr,
    variance: sp.Expr,
) -> sp.Expr:
    drawn = {own.name for own in (*step.drives, *step.couplings)} | problem.field_names
    inputs = problem.inputs
    value = term.multiply_out(share * VARIANCE).replace(MeanOverInputs, mean)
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


def _explain_averages(
    page: Document, problem: LearningProblem, step: NamedStep, blocks: BlockNames
) -> str:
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
        if blocks.share.has(BLOCK):
            text += f" That block has the share {page.math(blocks.share)}."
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
