"""The opening sections of a model's document: what was declared."""

import json

import sympy as sp

from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter, put_in_brackets
from symdyn.latex.text import escape_text, typeset_code
from symdyn.model.axes import I, J
from symdyn.model.declaration import LABEL, NOISE, TIME, LearningProblem
from symdyn.model.step import Gradient, Layer, Update
from symdyn.theory.equations import Equations

OUTPUT = sp.Symbol("yhat")
LONGEST_VALUE = 120


def _typeset_bold(printer: LatexPrinter, unit: sp.Expr) -> str:
    return printer(printer.bold(unit))


def _typeset_overlap(printer: LatexPrinter, problem: LearningProblem, pair: tuple[str, str]) -> str:
    left, right = (next(v for v in problem.vectors if v.name == name) for name in pair)
    units = left.unit(I), right.unit(J if left.shape else I)
    product = r" \cdot ".join(_typeset_bold(printer, unit) for unit in units)
    return rf"{product}/{printer.special('d')}"


def _list_layers(page: Document, layers: list[Layer]) -> str:
    return ", ".join(
        f"${_typeset_bold(page.printer, layer.unit())}$"
        + "".join(rf" ($1 \le {page.printer(I + 1)} \le {page.printer(n)}$)" for n in layer.shape)
        for layer in layers
    )


def with_output(problem: LearningProblem, formula: sp.Expr) -> sp.Expr:
    """``formula`` with the student's output under its own name again."""
    if problem.output is None:
        return formula
    terms = sp.Add.make_args(problem.output)
    return (
        formula.subs(problem.output, OUTPUT) if terms[1:] else formula.xreplace({terms[0]: OUTPUT})
    )


def write_data(page: Document, problem: LearningProblem) -> None:
    show, inputs = page.printer, problem.inputs
    d, x, z = show.special("d"), *(rf"\boldsymbol{{{show.special(c)}}}" for c in "xz")
    mean, variance = r"\textbf{mean}", r"\text{variance}"
    page.section("The learning problem")
    text = f"Vectors have ${d}$ components. "
    for title, trained in (("Trained", True), ("Fixed", False)):
        if vectors := [vector for vector in problem.vectors if vector.trained == trained]:
            text += f"{title}: {_list_layers(page, vectors)}. "
    text += (
        "In light type, a vector stands for its field: its product with the input, over "
        rf"$\sqrt{{{d}}}$. An input is ${x} = {mean}/\sqrt{{{d}}} + \sqrt{{{variance}}}\,{z}$, "
        f"with ${z}$ standard normal"
    )
    if any(formula.has(NOISE) for formula in problem.formulas()):
        text += f", and {page.math(NOISE)} is an independent standard normal number"
    page.text(f"{text}.")
    for position, cluster in enumerate(inputs.clusters, 1):
        rows: list[Row] = [
            (mean, _typeset_vector(show, problem, cluster.mean)),
            (variance, inputs.coordinate_variance(cluster)),
        ]
        if len(inputs.clusters) > 1:
            page.text(rf"Cluster {position}, \emph{{{escape_text(cluster.name)}}}:")
            rows.insert(0, (r"\text{probability}", cluster.weight))
        if cluster.label != 0:
            rows.append((LABEL, cluster.label))
        page.compact(rows)
    if overlaps := [(pair, value) for pair, value in problem.fixed_overlaps.items() if value != 0]:
        page.text("The overlaps of the fixed vectors are zero, except for")
        page.compact((_typeset_overlap(show, problem, pair), value) for pair, value in overlaps)


def _typeset_vector(
    printer: LatexPrinter, problem: LearningProblem, combination: sp.Expr
) -> sp.Expr:
    return combination.xreplace({f: printer.bold(f) for f in problem.fields(combination)})


def write_training(page: Document, problem: LearningProblem) -> None:
    show, step = page.printer, problem.step
    d, loss = show.special("d"), show.special(r"\ell")
    student = [(OUTPUT, problem.output)] if problem.output is not None else []
    if problem.loss is not None:
        student.append((loss, with_output(problem, problem.loss)))
    if student:
        page.text("The student is defined by")
        page.compact(student)
    text = f"Each step sees a fresh input, and time is ${show(TIME)} = \\text{{steps}}/{d}$."
    if step.gradient_flow:
        text += " The equations are those of gradient flow: the square of a step is dropped."
    page.text(text)
    parts: list[Row] = []
    page.equations([_write_update(show, problem, update, parts) for update in step.updates])
    page.where(parts)
    if spherical := [update.layer for update in step.updates if update.keeps_length]:
        page.text(
            f"After each step, {_list_layers(page, spherical)} is rescaled to its first length."
        )


def _write_update(
    show: LatexPrinter, problem: LearningProblem, update: Update, parts: list[Row]
) -> Row:
    """One unit's step. The long formulas in it get letters, which are added to ``parts``."""
    d, own, is_vector = show.special("d"), update.layer.unit(), update.layer in problem.vectors

    def abbreviate(formula: sp.Expr, letter: str) -> str:
        if formula.is_Atom:
            return show(formula)
        parts.append((show.special(letter, show(own)), formula))
        return parts[-1][0]

    def write_unit(unit: sp.Expr) -> str:
        return _typeset_bold(show, unit) if is_vector else show(unit)

    def write_gradient(unit: sp.Expr) -> str:
        loss = show.special(r"\ell")
        return rf"\frac{{\partial {loss}}}{{\partial {show(unit)}}}"

    rate, scale = abbreviate(update.rate, r"\eta"), rf"\sqrt{{{d}}}" if is_vector else d
    sign, drive = "-", write_gradient(own)
    if not update.follows_gradient:
        formula = update.drive.replace(Gradient, lambda unit: show.verbatim(write_gradient(unit)))
        sign, drive = "+", abbreviate(with_output(problem, formula), "F")
    text = rf"{write_unit(own)} {sign} \frac{{{rate}}}{{{scale}}}\, {drive}"
    if is_vector:
        text += rf"\, \boldsymbol{{{show.special('x')}}}"
    for unit, coefficient in update.along:
        if unit == own:
            sign, factor = "-", abbreviate(-coefficient, r"\lambda")
        else:
            sign, factor = "+", abbreviate(coefficient, f"G^{{{show(unit)}}}")
        factor = put_in_brackets(factor) if factor[0] == "-" else factor
        text += rf" {sign} \frac{{{rate}}}{{{d}}}\, {factor}\, {write_unit(unit)}"
    return write_unit(own), r"\gets", text


def write_state(page: Document, equations: Equations) -> None:
    problem = equations.declaration
    if isinstance(problem, LearningProblem):
        page.section("The state")
        if overlaps := [variable for variable in equations.variables if variable.pair]:
            page.text("The order parameters are")
            page.compact(
                (v.symbol, _typeset_overlap(page.printer, problem, v.pair))
                for v in overlaps
                if v.pair
            )
    else:
        page.section("The start")
    page.text(f"At ${page.printer(TIME)} = 0$,")
    page.compact((variable.symbol, variable.start) for variable in equations.variables)
    if equations.signature.widths:
        page.text("These equations were derived for the widths")
        page.compact(equations.signature.widths)


def write_parameters(page: Document, equations: Equations) -> None:
    declaration = equations.declaration
    given = declaration.source.get("parameters", {})
    rows = []
    for name, value in declaration.parameters.items():
        shown = given.get(name, str(value))
        shown = shown if isinstance(shown, str) else json.dumps(shown)
        cut = shown[:LONGEST_VALUE] + "…" if len(shown) > LONGEST_VALUE else shown
        rows.append((page.math(sp.Symbol(name)), typeset_code(name), typeset_code(cut)))
    if rows:
        page.section("Parameters")
        page.table(("Symbol", "Name", "Default"), rows, (3, 4, 4))
