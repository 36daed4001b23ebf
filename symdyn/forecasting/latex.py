"""A forecast's document: the moment equations, their Volterra equation, and the figures found."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from symdyn.forecasting import moments as m
from symdyn.forecasting.moments import MomentEquations
from symdyn.forecasting.row_moments import C_ij, RowEquations, derive_row_equations
from symdyn.forecasting.row_solver import ALWAYS_CORRELATED
from symdyn.latex.frame import Document
from symdyn.latex.printer import LatexPrinter, mean
from symdyn.notation.names import Glyph
from symdyn.notation.text import escape_character, escape_text

MAX_ROWS, COLUMNS_PER_TABLE, MAX_COLUMNS, MAX_FINDINGS = 40, 4, 100, 200
BATCH = sp.Symbol("B", positive=True)

_CLOSURES = {
    "independent": (
        r"The one approximation is in the noise term: within a group, the squared residual is "
        r"treated as independent of $x$."
    ),
    "gaussian": (
        r"There is one group and its data are Gaussian, so Isserlis's theorem gives the noise term "
        r"exactly."
    ),
}


def write_forecast_document(
    equations: MomentEquations | RowEquations,
    table: Mapping[str, np.ndarray],
    findings: Sequence[str],
) -> str:
    """``table`` has the steps as its first column. Its names and ``findings`` are plain text."""
    printer = LatexPrinter(order=["gamma", "lambda", "u", "a_i", "a_j", "b_i", "b_j"])
    for name, letter in [("S", "S"), ("N", "N"), ("kappa", r"\kappa")]:
        printer.notation.alias(f"{name}_ij", Glyph(letter, ("ij",)))
    page = Document("Learning curves of a linear head", printer=printer)
    batch = equations.batch if equations.batch == 1 else BATCH
    if isinstance(equations, RowEquations):
        _write_row_moments(page, derive_row_equations(equations.loss, batch))
    else:
        losses = equations.training_loss, equations.reported_loss
        general = m.derive_moment_equations(equations.closure, *losses, batch)
        _write_moments(page, general)
        _write_volterra(page, general)
    _write_figures(page, table, findings)
    return str(page)


def _typeset_readout(page: Document, equations: MomentEquations, *terms: str) -> sp.Expr:
    """A group's loss, from the LaTeX of its three terms."""
    for term in terms:
        page.printer.notation.alias(term, Glyph(term))
    pairs = zip(equations.readout, terms, strict=True)
    return sum(coefficient * sp.Symbol(term) for coefficient, term in pairs)


def _write_step(page: Document, loss: sp.Expr, update: sp.Expr, batch: sp.Expr) -> None:
    page.section("Moment equations")
    page.text(
        r"Each step draws group $g$ with probability $\rho_g$ and a sample $(x, y)$ from it. The "
        r"output is $\hat{y} = w \cdot x$, and $w$ starts at zero. With learning rate $\gamma$ and "
        r"weight decay $\lambda$, the loss $\ell$ changes the weights by"
    )
    page.equations([(r"\ell", loss), (r"\Delta w_{i}", update)])
    if batch != 1:
        page.text("A step takes the mean of this over $B$ samples.", new_paragraph=False)


def _write_row_moments(page: Document, equations: RowEquations) -> None:
    _write_step(page, equations.loss, equations.update, equations.batch)
    page.text(
        r"The approximation is that the weights are normal, with the mean $m$ and the covariance "
        r"$C$. The output of a row is then normal, with the mean $\mu = m \cdot x$ and the "
        r"variance $s^2 = x^\top C x$. Averaging one step, with Stein's lemma for each factor "
        r"of $w$, gives"
    )
    symbols = [C_ij, *(x for average in equations.averages for x in average.symbols.values())]
    for symbol in symbols:
        matrices, _, indices = symbol.name.partition("_")
        base = f"({matrices})" if len(matrices) > 1 else matrices
        page.printer.notation.alias(symbol.name, Glyph(base, (indices,)))
    rows = [
        (r"\Delta m_{i}", sp.factor(equations.mean_step)),
        (r"\Delta C_{ij}", sp.collect(equations.covariance_step, symbols, sp.factor)),
    ]
    for average in equations.averages:
        monomial, symbol = next(iter(average.symbols.items()))
        rows.append((symbol, mean(average.factor * monomial)))
    page.equations(rows)
    page.text(
        r"The brackets average over the rows and over each row's output. A group's loss is the "
        r"mean of $\ell$ over its rows and their outputs, and its error rate is the mean of "
        r"$\Phi(-y \mu / s)$, where $\Phi$ is the normal distribution function. Of more than "
        rf"{ALWAYS_CORRELATED} weights, unless the table is small, only the diagonal of $C$ is "
        r"kept, in the eigenbasis of the average of $x x^\top$.",
        new_paragraph=False,
    )


def _write_moments(page: Document, equations: MomentEquations) -> None:
    _write_step(page, equations.training_loss, equations.update, equations.batch)
    page.text(
        r"Write $A_g$, $b_g$ and $q_g$ for the averages of $x x^\top$, $y x$ and $y^2$ in group "
        r"$g$, and $A$ and $b$ for their mixtures. Components are taken in the eigenbasis of $A$, "
        r"whose eigenvalues are $a_i$. Let $m$ and $S$ be the expectations of $w$ and $w w^\top$, "
        rf"and $L_g$ that of {page.math(equations.reported_loss)} in group $g$. Averaging one "
        "step gives"
    )
    second = sp.collect(equations.second_step, (m.S_ij, m.N_ij, m.m_i, m.m_j), sp.factor)
    terms = ("q_{g}", r"b_{g}^{\top}m", r"\operatorname{tr}(A_{g}S)")
    page.equations(
        [
            (r"\Delta m_{i}", sp.collect(equations.mean_step, m.m_i, sp.factor)),
            (r"\Delta S_{ij}", second),
            ("N_{ij}", r"\sum_{h} \rho_{h} L_{h} (A_{h})_{ij}"),
            ("L_{g}", _typeset_readout(page, equations, *terms)),
        ]
    )
    page.text(_CLOSURES[equations.closure], new_paragraph=False)


def _write_volterra(page: Document, equations: MomentEquations) -> None:
    page.section("Volterra equation")
    page.text(
        r"Left alone, $m_i$ and $S_{ij}$ lose fractions $\kappa_i$ and $\kappa_{ij}$ each step. "
        r"The losses feed back only through $N$, so after $n$ steps"
    )
    weight = equations.readout[2] * equations.second_step.coeff(m.N_ij)
    pairs = r"\rho_{h} \sum_{ij} (A_{g})_{ij} (A_{h})_{ij}"
    page.equations(
        [
            ("L_{g}(n)", r"F_{g}(n) + \sum_{h} \sum_{k<n} K_{gh}(n-1-k) L_{h}(k)"),
            ("K_{gh}(n)", rf"{page.printer(weight)} {pairs} (1 - \kappa_{{ij}})^{{n}}"),
            (r"\kappa_{i}", sp.factor(equations.mean_rate)),
            (r"\kappa_{ij}", equations.second_rate),
        ]
    )
    page.text(
        r"The Laplace transform for discrete steps, $\hat{f}(u) = \sum_n f(n) (1 + u)^{-n-1}$, "
        r"turns the sum over $k$ into a product:"
    )
    other_rate = equations.mean_rate.xreplace({m.a_i: m.a_j})
    names = {equations.second_rate: "ij", equations.mean_rate: "i", other_rate: "j"}
    short = {m.u + rate: m.u + sp.Symbol(f"kappa_{index}") for rate, index in names.items()}
    terms = (
        r"\frac{q_{g}}{u}",
        r"\sum_{i}(b_{g})_{i}b_{i}\mu_{i}",
        r"\sum_{ij}(A_{g})_{ij}b_{i}b_{j}\sigma_{ij}",
    )
    factor = "" if equations.readout[2] == 1 else page.printer(equations.readout[2])
    page.equations(
        [
            (r"\hat{L}", r"(1 - \hat{K})^{-1} \hat{F}"),
            (r"\hat{F}_{g}", _typeset_readout(page, equations, *terms)),
            (r"\hat{K}_{gh}", rf"{factor} {pairs} \nu_{{ij}}"),
            (r"\mu_{i}", equations.mean_response.xreplace(short)),
            (r"\sigma_{ij}", equations.signal_response.xreplace(short)),
            (r"\nu_{ij}", equations.noise_response.xreplace(short)),
        ]
    )
    page.text(
        r"The losses stay bounded while every $\kappa_{ij}$ is positive and every eigenvalue of "
        r"$\hat{K}(0)$ is below 1.",
        new_paragraph=False,
    )


def _typeset_heading(name: str) -> str:
    """A name that may break anywhere, since a column is narrow."""
    return r"\allowbreak{}".join(map(escape_character, name[:80]))


def _write_figures(
    page: Document, table: Mapping[str, np.ndarray], findings: Sequence[str]
) -> None:
    page.section("Forecast")
    for line in findings[:MAX_FINDINGS]:
        page.text(escape_text(line))
    (first, steps), *columns = table.items()
    rows = np.unique(np.linspace(0, len(steps) - 1, MAX_ROWS).round().astype(int))
    if len(steps) > MAX_ROWS or len(columns) > MAX_COLUMNS or len(findings) > MAX_FINDINGS:
        page.text("This is a selection; the stored result has everything.")
    for start in range(0, min(len(columns), MAX_COLUMNS), COLUMNS_PER_TABLE):
        shown = columns[start : start + COLUMNS_PER_TABLE]
        page.table(
            [first, *(_typeset_heading(name) for name, _ in shown)],
            ([str(steps[row]), *(f"{values[row]:.5g}" for _, values in shown)] for row in rows),
        )
