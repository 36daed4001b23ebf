"""The definitions of a model's named averages, and of the special functions in its formulas."""

from collections.abc import Collection, Iterable

import sympy as sp

from symdyn.gaussian.average import Average
from symdyn.gaussian.derivative import name_slope
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import InOrder, LatexPrinter, mean
from symdyn.model.declaration import Declaration, LearningProblem
from symdyn.model.functions import Phi, relu, sigmoid, sign, softplus, step
from symdyn.model.limits import count_leaves
from symdyn.model.named_functions import NamedFunction, name_function
from symdyn.theory.field_form import ARGUMENT
from symdyn.theory.presentation import write_out_average

MAX_MERGED = 6
"""An average of at most this many steps is shown as one formula, if that is no longer."""
MAX_LETTERS = 40
"""A document leaves out the formula of an average that needs more abbreviations."""
_NOISES = (
    "The model's own normal variables have the variance 1, and are independent of each other. "
)


def typeset_average(average: Average, printer: LatexPrinter) -> tuple[list[Row], list[Row]]:
    """The definition and value of a named average, and the steps to that value."""
    call = sp.Function(average.name)(*average.fields, *average.extras)
    rows: list[Row] = [(call, mean(_order_by_field(average)))]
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


def _order_by_field(average: Average) -> sp.Expr:
    """If each factor has one variable, they stand in the order of those: g'(z_1) z_2 g(z_3)."""
    factors = sp.Mul.make_args(average.integrand)
    places = [[k for k, z in enumerate(average.fields) if factor.has(z)] for factor in factors]
    if any(len(own) != 1 for own in places) or not average.integrand.has(NamedFunction):
        return average.integrand
    return InOrder(*(factors[k] for k in sorted(range(len(factors)), key=places.__getitem__)))


def is_singular(average: Average) -> bool:
    """Whether its formula divides by something that vanishes if all its fields are one."""
    if not average.exact or len(average.fields) < 2:
        return False
    values = {moment: sp.Rational(1, 3) for moment in (*average.moments, *average.extras)}
    values |= {x: sp.S.One for x in average.moments if x.name.startswith("C")}
    for name, formula in average.steps:
        values[name] = formula.xreplace(values)
        if values[name].has(sp.zoo, sp.nan):
            return True
    return False


def write_averages(
    page: Document, declaration: LearningProblem, averages: Collection[Average]
) -> None:
    page.section("Named averages")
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
        + (_NOISES if any(each.law == "normal" for each in declaration.inputs.randoms) else "")
        + ("A superscript gives the cluster. " if len(declaration.inputs.clusters) > 1 else "")
    )
    long = [each for each in averages if each.exact and len(each.steps) > MAX_LETTERS]
    if exact := [each for each in averages if each.exact and each not in long]:
        means = [page.math(each.moments[0]) for each in exact if not each.centred]
        page.text(
            f"Below, {page.math(sp.Symbol('C_12'))} is the covariance of the first two variables"
            + (f", {means[0]} the mean of the first" if means else "")
            + ", and so on. Letters that are introduced for one average belong to it alone.",
            new_paragraph=False,
        )
    if any(map(is_singular, exact)):
        page.text(
            "Where two of an average's fields are the same, a formula below may be $0/0$, and then "
            "its limit is meant.",
            new_paragraph=False,
        )
    for average in exact:
        rows, steps = typeset_average(average, show)
        page.text(f"${show.notation(average.name)}$ is exact:")
        page.equations(rows)
        page.where(steps)
    if long:
        subject = "This one has" if len(long) == 1 else "These have"
        page.text(f"{subject} an exact formula too, which is too long to print:")
        page.equations(typeset_average(each, show)[0][0] for each in long)
    if numerical := [average for average in averages if not average.exact]:
        subject = "This one is" if len(numerical) == 1 else "These are"
        page.text(f"{subject} computed by quadrature:")
        page.equations(row for each in numerical for row in typeset_average(each, show)[0])


def explain_slopes(page: Document, example: Average) -> None:
    show, moment = page.printer, example.moments[-1]
    slope, whole = show.notation(name_slope(example, moment)), show.notation(example.name)
    page.text(
        "A further subscript marks the derivative by a covariance $C$, a mean or a constant "
        rf"of the average, as in ${slope} = \partial {whole}/\partial {show(moment)}$."
    )


def define_own_functions(declaration: Declaration, formulas: Iterable[sp.Expr]) -> list[Row]:
    used = {call.title for call in sp.Tuple(*formulas).atoms(NamedFunction)}
    bodies = (declaration.learning or declaration).functions
    return [(name_function(name)(ARGUMENT), body) for name, body in bodies.items() if name in used]


def define_special_functions(printer: LatexPrinter, formulas: Iterable[sp.Expr]) -> list[Row]:
    """Those whose names differ from paper to paper."""
    whole, z = sp.Tuple(*formulas), ARGUMENT
    rows: list[Row] = [
        (function(z), function.standard(z))
        for function in (sigmoid, softplus, Phi)
        if whole.has(function)
    ]
    if whole.has(relu):
        rows.append((relu(z), sp.Max(0, z)))
    if whole.has(step):
        rows.append((step(z), (1 + sign(z)) / 2))
    used = {type(call).__name__ for call in whole.atoms(sp.Function)}
    for n in (n for n in "234" if any(name.endswith(f"orthant{n}") for name in used)):
        law = (
            r"\Pr(Z < h), \quad {Z_{a} \sim \mathcal{N}(0, 1)}, \quad {\operatorname{Corr}(Z) = r}"
        )
        order = "" if n == "2" else r", \quad {r = (r_{12}, r_{13}, \dots, r_{23}, \dots)}"
        rows.append((printer.special(r"\Phi", n) + "(h; r)", law + order))
    return rows


def list_average_formulas(averages: Collection[Average]) -> list[sp.Expr]:
    """Those that a document shows."""
    short = (each for each in averages if len(each.steps) <= MAX_LETTERS)
    return [each.integrand for each in averages] + [x for each in short for _, x in each.steps]
