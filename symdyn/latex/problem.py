"""The sections of a model's document on its training, its state and its parameters."""

import json
from collections.abc import Collection, Sequence

import numpy as np
import sympy as sp

from symdyn.latex.frame import Document
from symdyn.latex.inputs import list_layers, typeset_bold, typeset_overlap
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter, format_number, put_in_brackets
from symdyn.model.axes import Axes, name_of
from symdyn.model.declaration import TIME, LearningProblem, Variable, name_block_index
from symdyn.model.instance import Instance
from symdyn.model.limits import count_leaves
from symdyn.model.spelling import spell_formula
from symdyn.model.step import ALONG, Along, Gradient, Step, Update
from symdyn.notation.text import typeset_code
from symdyn.theory.equations import Equations
from symdyn.theory.increments import UNIT

OUTPUT = sp.Symbol("yhat")
LONGEST_VALUE = 120
_OPTIMIZERS = {"sign": "sign", "rmsprop": "RMSProp", "adam": "Adam"}


class StepPart(sp.Function):
    """A letter for a formula in a unit's step. Its subscripts are that unit, and any other."""

    is_subscripted = True

    def _latex(self, printer: LatexPrinter) -> str:
        letter, *units = map(printer._print, self.args)
        return printer.special(letter, " ".join(units))


def choose_letter(update: Update, move: Along) -> str:
    """G, unless a sum over the same layer has that, and so a term with the same subscripts."""
    summed = {name_of(each.unit) for each in update.along if each.axes}
    return "H" if not move.axes and name_of(move.unit) in summed else "G"


def with_output(problem: LearningProblem, formula: sp.Expr) -> sp.Expr:
    """``formula`` with the student's output under its own name again."""
    if problem.output is None:
        return formula
    if problem.output.is_Add:
        return formula.subs(problem.output, OUTPUT)
    formula = formula.xreplace({problem.output: OUTPUT})
    # Within a product, an output's prefactor has merged with the other factors.
    core = sp.Mul(*filter(problem.fields, sp.Mul.make_args(problem.output)))
    if core.is_Mul or core == 1:
        return formula
    other = formula.xreplace({core: OUTPUT * core / problem.output})
    return other if count_leaves(other) < count_leaves(formula) else formula


def write_training(page: Document, problem: LearningProblem, functions: Sequence[Row] = ()) -> None:
    show, step = page.printer, problem.step
    d, loss = show.special("d"), show.special(r"\ell")
    student = [(OUTPUT, problem.output)] if problem.output is not None else []
    if problem.loss is not None:
        student.append((loss, with_output(problem, problem.loss)))
    if student:
        page.text("The student is defined by")
        page.compact(student)
    if functions:
        page.text("Here", new_paragraph=False)
        page.compact(functions)
    seen = "a fresh input"
    if step.batch != 1:
        seen = f"{page.math(step.batch)} fresh inputs, whose increments are averaged"
    text = f"Each step sees {seen}, and time is ${show(TIME)} = \\text{{steps}}/{d}$."
    if step.gradient_flow:
        text += " The equations are those of gradient flow: the square of a step is dropped."
    page.text(text)
    parts: list[Row] = []
    page.equations([_write_update(show, problem, update, parts) for update in step.updates])
    page.where(parts)
    if note := _describe_optimizer(page, step):
        page.text(note)
    if spherical := [update.layer for update in step.updates if update.keeps_length]:
        page.text(
            f"After each step, {list_layers(page, spherical)} is rescaled to its first length."
        )


def _describe_optimizer(page: Document, step: Step) -> str:
    d, beta, text = page.printer.special("d"), page.math(step.momentum), ""
    if step.optimizer == "sign":
        text = (
            "The sign is taken of each component. Against other vectors, it acts as its linear "
            "regression on the component."
        )
    elif step.optimizer != "sgd":
        offset = "" if step.epsilon == 0 else f"{page.math(step.epsilon)} plus "
        text = (
            f"{_OPTIMIZERS[step.optimizer]} divides each component by {offset}the root of "
            f"its second moment, a running mean with the weight ${page.printer(step.moment_rate)}"
            f"/{d}$."
        )
    if step.optimizer == "adam":
        text += (
            f" The component is first averaged with the momentum {beta}, which leaves no trace "
            f"as ${d} \\to \\infty$, and both means are corrected for their start at 0."
        )
    elif step.momentum != 0:
        text += (
            f" The increments pass through a velocity with the momentum {beta}. As "
            f"${d} \\to \\infty$ this only divides each rate by {page.math(1 - step.momentum)}."
        )
    return text.strip()


def _write_update(
    show: LatexPrinter, problem: LearningProblem, update: Update, parts: list[Row]
) -> Row:
    """One unit's step. The long formulas in it get letters, which are added to ``parts``."""
    d, own, is_vector = show.special("d"), update.layer.unit(), update.layer in problem.vectors

    def abbreviate(formula: sp.Expr, letter: str, *along: sp.Expr) -> str:
        if formula.is_Rational and (formula * 10**6).is_Integer:  # it stands in a fraction
            return ("-" if formula < 0 else "") + format_number(abs(formula))
        if formula.is_Atom or (along and (-formula).is_Atom and not problem.is_random(formula)):
            return show(formula)
        formula = formula.replace(Gradient, lambda unit: show.verbatim(write_gradient(unit)))
        parts.append(
            (show(StepPart(show.verbatim(letter), own, *along)), with_output(problem, formula))
        )
        return parts[-1][0]

    def write_unit(unit: sp.Expr) -> str:
        return typeset_bold(show, unit) if is_vector else show(unit)

    def write_gradient(unit: sp.Expr) -> str:
        loss = show.special(r"\ell")
        return rf"\frac{{\partial {loss}}}{{\partial {show(unit)}}}"

    rate, scale = abbreviate(update.rate, r"\eta"), rf"\sqrt{{{d}}}" if is_vector else d
    sign, drive = "-", write_gradient(own)
    if not update.follows_gradient:
        sign, drive = "+", abbreviate(with_output(problem, update.drive), "F")
    if is_vector:
        drive += rf"\, \boldsymbol{{{show.special('x')}}}"
    if operator := _OPTIMIZERS.get(problem.step.optimizer):
        drive = rf"\operatorname{{{operator}}}" + put_in_brackets(drive)
    text = rf"{write_unit(own)} {sign} \frac{{{rate}}}{{{scale}}}\, {drive}"
    if update.drive == 0 and update.along:
        text = write_unit(own)
    moves: list[tuple[str, str, sp.Expr, Axes]] = []
    if update.decay != 0:
        moves.append(("-", abbreviate(update.decay, r"\lambda"), own, ()))
    for move in update.along:
        unit, coefficient = (x.xreplace({ALONG: UNIT}) for x in (move.unit, move.coefficient))
        factor = abbreviate(coefficient, choose_letter(update, move), unit)
        moves.append(("+", factor, unit, move.axes))
    for sign, factor, unit, axes in moves:
        if factor[0] == "-":
            sign, factor = "+" if sign == "-" else "-", factor[1:]
        size = rf"\frac{{{rate}}}{{{d}}}"
        if rate == "1" and not axes:
            size, factor = rf"\frac{{{factor}}}{{{d}}}", ""
        summed = rf"\sum_{{{show(UNIT + 1)}}}" if axes else ""
        text += f" {sign} " + r"\, ".join(filter(None, [size + summed, factor, write_unit(unit)]))
    return write_unit(own), r"\gets", text


def _name_entry(variable: Variable) -> sp.Expr:
    return name_block_index(variable.symbol) if variable.whole else variable.symbol


def write_state(page: Document, equations: Equations) -> None:
    """What the unknowns of a learning problem mean."""
    problem = equations.declaration
    if isinstance(problem, LearningProblem):
        page.section("The state")
        if overlaps := [variable for variable in equations.variables if variable.pair]:
            page.text("The order parameters are")
            page.compact(
                (_name_entry(v), typeset_overlap(page.printer, problem, v.pair, bool(v.whole)))
                for v in overlaps
                if v.pair
            )
        if problem.scalars:
            listed = ", ".join(page.math(layer.unit()) for layer in problem.scalars)
            page.text(f"The state also holds {listed}.", new_paragraph=False)
        moments = {update.moment: update.layer for update in problem.step.updates}
        for variable in equations.variables:
            if layer := moments.get(variable.whole or variable.name):
                where = " summed over the block, over the dimension" if variable.whole else ""
                page.text(
                    f"{page.math(_name_entry(variable))} is the running mean square of the "
                    f"gradient of {page.math(layer.unit())}{where}."
                )
    else:
        page.section("The start")


def write_start(page: Document, equations: Equations) -> None:
    page.text(f"At ${page.printer(TIME)} = 0$,")
    page.compact(start.name_indices() for start in equations.starts)
    if equations.signature.widths:
        page.text("These equations were derived for the widths")
        page.compact(equations.signature.widths)


def write_parameters(
    page: Document, instance: Instance, gone: Collection[str] = (), varied: Collection[str] = ()
) -> None:
    """With the arrays that were made for starts. Those of them that are ``gone`` are left out.

    So are the parameters that are ``varied`` in time.
    """
    declaration = instance.declaration.learning or instance.declaration
    rows = [
        (
            page.math(sp.Symbol(name)),
            typeset_code(name),
            _typeset_value(value),
        )
        for name, value in instance.list_given_parameters().items()
        if name not in varied
    ]
    for name, table in declaration.tables.items():
        if name not in declaration.parameters and name not in gone:
            value = (
                table.value.tolist()
                if isinstance(table.value, np.ndarray)
                else spell_formula(table.value)
            )
            rows.append(
                (page.math(sp.Symbol(name)), typeset_code(table.entry), _typeset_value(value))
            )
    if rows:
        page.section("Parameters")
        page.table(("Symbol", "Name", "Value"), rows, (3, 4, 4))


def _typeset_value(value: object) -> str:
    if isinstance(value, dict):
        return "a staircase in time"
    text = value if isinstance(value, str) else json.dumps(value)
    return typeset_code(text[:LONGEST_VALUE] + "…" if len(text) > LONGEST_VALUE else text)
