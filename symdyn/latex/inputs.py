"""The section of a model's document that describes its inputs."""

import sympy as sp

from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter
from symdyn.model.axes import I, J, find_atoms_named, make_entry
from symdyn.model.declaration import LABEL, NOISE, LearningProblem
from symdyn.model.inputs import BLOCK, Blocks
from symdyn.model.randomness import OUTCOME, RandomVariable
from symdyn.model.spectrum import EigenvalueLaw
from symdyn.model.step import Layer
from symdyn.notation.text import escape_text


def typeset_bold(printer: LatexPrinter, unit: sp.Expr) -> str:
    return printer(printer.bold(unit))


def typeset_overlap(
    printer: LatexPrinter, problem: LearningProblem, pair: tuple[str, str], in_block: bool = False
) -> str:
    left, right = (next(v for v in problem.vectors if v.name == name) for name in pair)
    units = left.unit(I), right.unit(J if left.shape else I)
    product = r" \cdot ".join(typeset_bold(printer, unit) for unit in units)
    if in_block:
        product = rf"({product})_{{{printer(BLOCK + 1)}}}"
    return rf"{product}/{printer.special('d')}"


def _typeset_range(page: Document, shape: tuple[sp.Expr, ...]) -> str:
    return "".join(rf" ($1 \le {page.printer(I + 1)} \le {page.printer(n)}$)" for n in shape)


def list_layers(page: Document, layers: list[Layer]) -> str:
    return ", ".join(
        f"${typeset_bold(page.printer, layer.unit())}$" + _typeset_range(page, layer.shape)
        for layer in layers
    )


def write_data(page: Document, problem: LearningProblem) -> None:
    show, inputs = page.printer, problem.inputs
    d, x = show.special("d"), rf"\boldsymbol{{{show.special('x')}}}"
    # In light type, z stays free to be the argument of a function.
    z = rf"\boldsymbol{{{show.special('n') if 'z' in problem.field_names else 'z'}}}"
    mean, variance = r"\textbf{mean}", r"\text{variance}"
    page.section("The learning problem")
    text = f"Vectors have ${d}$ components. "
    for title, trained in (("Trained", True), ("Fixed", False)):
        if vectors := [vector for vector in problem.vectors if vector.trained == trained]:
            text += f"{title}: {list_layers(page, vectors)}. "
    text += (
        "In light type, a vector stands for its field: its product with the input, over "
        rf"$\sqrt{{{d}}}$. An input is ${x} = {mean}/\sqrt{{{d}}} + \sqrt{{{variance}}}\,{z}$, "
        f"with ${z}$ standard normal"
    )
    if any(formula.has(NOISE) for formula in problem.formulas()):
        text += f", and {page.math(NOISE)} is an independent standard normal number"
    page.text(f"{text}.")
    if inputs.blocks:
        page.text(_describe_blocks(page, inputs.blocks))
    if inputs.randoms:
        laws = (_describe_random_variable(page, variable) for variable in inputs.randoms)
        page.text(f"Drawn afresh with each input, and independent: {'; '.join(laws)}.")
    for position, cluster in enumerate(inputs.clusters, 1):
        units = find_atoms_named(cluster.mean, [vector.name for vector in problem.vectors])
        rows: list[Row] = [(mean, cluster.mean.xreplace({v: show.bold(v) for v in units}))]
        if inputs.blocks and inputs.blocks.names and cluster.variance.has(BLOCK):
            values = inputs.blocks.list_values(cluster.variance)
            rows += [(f"{variance}_{{{k}}}", value) for k, value in enumerate(values, 1)]
        else:
            rows.append((variance, cluster.variance))
        if len(inputs.clusters) > 1:
            page.text(rf"Cluster {position}, \emph{{{escape_text(cluster.name)}}}:")
            rows.insert(0, (r"\text{probability}", cluster.weight))
        if cluster.label != 0:
            rows.append((LABEL, cluster.label))
        page.compact(rows)
    constants = problem.fixed_overlaps
    if inputs.blocks:
        constants = {pair: problem.block_overlaps[pair].value for pair in constants}
    if overlaps := [(pair, value) for pair, value in constants.items() if value != 0]:
        page.text("The overlaps of the fixed vectors are zero, except for")
        in_block = inputs.blocks is not None
        page.compact((typeset_overlap(show, problem, pair, in_block), x) for pair, x in overlaps)


def _describe_blocks(page: Document, blocks: Blocks) -> str:
    index = f"${page.printer(BLOCK + 1)}$"
    product = (
        rf"$(\;\cdot\;)_{{{page.printer(BLOCK + 1)}}}$ is a product over the block's components"
    )
    if blocks.spectrum:
        node = page.math(make_entry(blocks.spectrum.name, BLOCK))
        return (
            f"The covariance has {_describe_spectrum(page, blocks.spectrum)}. A Gauss rule with "
            f"{page.math(blocks.count)} nodes stands for it: the block {index} has the eigenvalue "
            f"{node} and the share {page.math(blocks.share)} of the components, and {product}."
        )
    shares = zip(blocks.names, blocks.list_values(blocks.share), strict=True)
    listed = (
        rf"{k}, \emph{{{escape_text(name)}}}, with the share {page.math(share)}"
        for k, (name, share) in enumerate(shares, 1)
    )
    return (
        f"The components form blocks {index}, each with its own variance, and {product}: "
        f"{'; '.join(listed)}."
    )


def _describe_spectrum(page: Document, spectrum: EigenvalueLaw) -> str:
    settings = spectrum.settings
    if spectrum.law == "marchenko-pastur":
        return f"the Marchenko--Pastur spectrum of mean 1 and ratio {page.math(settings['ratio'])}"
    if spectrum.law == "power-law":
        k = page.printer.special("k")
        power, modes = page.printer(-settings["exponent"]), page.printer(settings["modes"])
        return rf"the eigenvalues ${k}^{{{power}}}$, $1 \le {k} \le {modes}$, in equal shares"
    return "the declared eigenvalues, in equal shares"


def _describe_random_variable(page: Document, variable: RandomVariable) -> str:
    name = page.math(variable.symbol) + _typeset_range(page, variable.shape)
    if variable.law == "normal":
        return f"{name} is standard normal"
    if variable.law == "uniform":
        return "{} is uniform from {} to {}".format(name, *map(page.math, variable.bounds))
    if variable.value == OUTCOME:
        odds = "all alike"
        if isinstance(variable.weight, sp.Indexed):
            odds = f"with the probabilities {page.math(variable.weight.base.label)}"
        return f"{name} is one of $0, \\dots, {page.printer(variable.count - 1)}$, {odds}"
    outcomes = (
        f"{page.math(value)} with probability {page.math(weight)}"
        for value, weight in variable.list_outcomes()
    )
    return f"{name} is {', '.join(outcomes)}"
