"""The opening sections of a model's document: what was declared."""

import json

import sympy as sp

from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter, bracketed
from symdyn.latex.text import code, escape
from symdyn.model.declaration import LABEL, NOISE, TIME, I, J, Layer, LearningProblem
from symdyn.theory.equations import Equations

OUTPUT = sp.Symbol("yhat")
LONGEST_VALUE = 120


def _bold(printer: LatexPrinter, unit: sp.Expr) -> str:
    return printer(printer.bold(unit))


def _overlap(printer: LatexPrinter, problem: LearningProblem, pair: tuple[str, str]) -> str:
    left, right = (next(v for v in problem.vectors if v.name == name) for name in pair)
    units = left.unit(I), right.unit(J if left.shape else I)
    return rf"{_bold(printer, units[0])} \cdot {_bold(printer, units[1])}/{printer.special('d')}"


def _listed(page: Document, layers: list[Layer]) -> str:
    return ", ".join(
        f"${_bold(page.printer, layer.unit())}$"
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


def data(page: Document, problem: LearningProblem) -> None:
    show = page.printer
    d, x, z = show.special("d"), *(rf"\boldsymbol{{{show.special(c)}}}" for c in "xz")
    mean, variance = r"\textbf{mean}", r"\text{variance}"
    page.section("The learning problem")
    fixed = [vector for vector in problem.vectors if not vector.rule]
    trained = [vector for vector in problem.vectors if vector.rule]
    noisy = any(formula.has(NOISE) for formula in problem.formulas())
    page.text(
        f"Vectors have ${d}$ components. "
        + f"Trained: {_listed(page, trained)}. " * bool(trained)
        + f"Fixed: {_listed(page, fixed)}. " * bool(fixed)
        + f"In light type, a vector stands for its field: its product with the input, over "
        rf"$\sqrt{{{d}}}$. An input is ${x} = {mean}/\sqrt{{{d}}} + \sqrt{{{variance}}}\,{z}$, "
        f"with ${z}$ standard normal"
        + f", and {page.math(NOISE)} is an independent standard normal number" * noisy
        + "."
    )
    for position, cluster in enumerate(problem.clusters, 1):
        rows: list[Row] = [
            (mean, _vector(show, problem, cluster.mean)),
            (variance, cluster.variance),
        ]
        if len(problem.clusters) > 1:
            page.text(rf"Cluster {position}, \emph{{{escape(cluster.name)}}}:")
            rows.insert(0, (r"\text{probability}", cluster.weight))
        page.compact([*rows, *[(LABEL, cluster.label)] * (cluster.label != 0)])
    if constants := [(pair, value) for pair, value in problem.constants.items() if value != 0]:
        page.text("The overlaps of the fixed vectors are zero, except for")
        page.compact((_overlap(show, problem, pair), value) for pair, value in constants)


def _vector(printer: LatexPrinter, problem: LearningProblem, combination: sp.Expr) -> sp.Expr:
    return combination.xreplace({f: printer.bold(f) for f in problem.fields(combination)})


def training(page: Document, problem: LearningProblem) -> None:
    show = page.printer
    d, x, loss = show.special("d"), rf"\boldsymbol{{{show.special('x')}}}", show.special(r"\ell")
    student = [(OUTPUT, problem.output)] if problem.output is not None else []
    if problem.loss is not None:
        student.append((loss, with_output(problem, problem.loss)))
    if student:
        page.text("The student is defined by")
        page.compact(student)
    page.text(
        f"Each step sees a fresh input, and time is ${show(TIME)} = \\text{{steps}}/{d}$."
        + " The equations are those of gradient flow: the square of a step is dropped."
        * problem.gradient_flow
    )
    steps: list[Row] = []
    parts: list[Row] = []

    def short(formula: sp.Expr, letter: str, layer: Layer) -> str:
        if formula.is_Atom:
            return show(formula)
        parts.append((show.special(letter, show(layer.unit())), formula))
        return parts[-1][0]

    for layer in (*problem.vectors, *problem.scalars):
        if not (rule := layer.rule):
            continue
        is_vector = layer in problem.vectors
        unit = _bold(show, layer.unit()) if is_vector else show(layer.unit())
        rate, scale = (
            short(rule.learning_rate, r"\eta", layer),
            rf"\sqrt{{{d}}}" if is_vector else d,
        )
        sign, force = "-", rf"\frac{{\partial {loss}}}{{\partial {show(layer.unit())}}}"
        if rule.update is not None:
            sign, force = "+", short(with_output(problem, rule.update), "F", layer)
        step = rf"{unit} {sign} \frac{{{rate}}}{{{scale}}}\, {force}" + rf"\, {x}" * is_vector
        if rule.weight_decay != 0:
            decay = short(rule.weight_decay, r"\lambda", layer)
            decay = bracketed(decay) if decay[0] == "-" else decay
            step += rf" - \frac{{{rate}}}{{{d}}}\, {decay}\, {unit}"
        steps.append((unit, r"\gets", step))
    page.equations(steps)
    page.where(parts)
    if spherical := [v for v in problem.vectors if v.rule and v.rule.spherical]:
        page.text(f"After each step, {_listed(page, spherical)} is rescaled to its first length.")


def state(page: Document, equations: Equations) -> None:
    problem = equations.declaration
    if isinstance(problem, LearningProblem):
        page.section("The state")
        if overlaps := [variable for variable in equations.variables if variable.pair]:
            page.text("The order parameters are")
            page.compact(
                (v.symbol, _overlap(page.printer, problem, v.pair)) for v in overlaps if v.pair
            )
    else:
        page.section("The start")
    page.text(f"At ${page.printer(TIME)} = 0$,")
    page.compact((variable.symbol, variable.start) for variable in equations.variables)
    if equations.widths:
        page.text("These equations were derived for the widths")
        page.compact(equations.widths.items())


def parameters(page: Document, equations: Equations) -> None:
    declaration = equations.declaration
    given = declaration.source.get("parameters", {})
    rows = []
    for name, value in declaration.parameters.items():
        shown = given.get(name, str(value))
        shown = shown if isinstance(shown, str) else json.dumps(shown)
        cut = shown[:LONGEST_VALUE] + "…" * (len(shown) > LONGEST_VALUE)
        rows.append((page.math(sp.Symbol(name)), code(name), code(cut)))
    if rows:
        page.section("Parameters")
        page.table(("Symbol", "Name", "Default"), rows, (3, 4, 4))
