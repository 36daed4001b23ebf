"""The section of an appendix that shows the curves, and what the test against SGD found."""

from collections.abc import Mapping

import sympy as sp

from symdyn.check.verdict import Statistics, Verdict
from symdyn.latex.frame import Document
from symdyn.latex.printer import round_number
from symdyn.model.axes import parse_entry
from symdyn.notation.text import escape_text
from symdyn.writing.comparison import SideBySide

MAX_ROWS = 20
_LINE_INCHES = 6.1
_SHRINK = 0.8
"""Of a figure that is narrower than the line."""


def write_evidence(
    page: Document,
    verdict: Verdict | None,
    curves: SideBySide,
    figure: str,
    inches: float,
    omitted: Mapping[str, str],
) -> None:
    share = min(1.0, _SHRINK * inches / _LINE_INCHES)
    if verdict is None or verdict.statistics is None or curves.sgd is None:
        page.section("Numerical solution")
        page.figure(figure, share, "The solution of the equations, at the parameters listed below.")
        if reason := omitted.get("the test against SGD"):
            page.text(f"It was not tested against SGD: {escape_text(reason)}.")
        return
    attrs, d = curves.sgd.attrs, page.printer.special("d")
    page.section("Comparison with SGD")
    _write_verdict(page, verdict, verdict.statistics)
    _tabulate_findings(page, verdict.statistics)
    page.figure(
        figure,
        share,
        f"Lines solve the equations, at the parameters listed below. Points are means over "
        f"{attrs['runs']} runs of SGD at ${d} = {attrs['dim']}$, and bars are standard deviations "
        "between runs.",
    )


def _write_verdict(page: Document, verdict: Verdict, test: Statistics) -> None:
    plan, d, t = test.plan, page.printer.special("d"), page.math(sp.Symbol("t"))[1:-1]
    outcome = "agree" if verdict.agrees else r"\emph{do not agree}"
    if not verdict.conclusive:
        outcome = r"show no disagreement, but the test had \emph{too little power} to tell"
    levels = f"${d} = {plan.fine.dim}$ and at ${d} = {plan.coarse.dim}$"
    if plan.fine.flow_step:
        steps = f"{plan.fine.flow_step:g} and {plan.coarse.flow_step:g}"
        levels = f"${d} = {plan.fine.dim}$, with the rates multiplied by {steps}"
    count = f"{test.comparisons} comparison{'' if test.comparisons == 1 else 's'}"
    last = max((x for x in plan.times if test.escape is None or x < test.escape), default=0.0)
    text = (
        f"The equations and SGD {outcome}. The test took {plan.runs} runs at {levels}, and "
        f"extrapolated their means to small steps. It made {count} up to "
        f"${t} = {_format_number(page, last)}$, with a chance of at most "
        f"${_format_number(page, test.significance)}$ that any is a false alarm."
    )
    if test.escape is not None:
        text += (
            f" From ${t} = {_format_number(page, test.escape, 3)}$ on nothing was compared, since "
            "noise had driven the runs apart, as it does on leaving a plateau."
        )
    if test.resolution is not None and verdict.agrees:
        text += (
            f" An error of {100 * test.resolution:.2g}\\% in the change of a typical quantity "
            "would have been found."
        )
    page.text(" ".join([text, *map(escape_text, verdict.notes)]))


def _tabulate_findings(page: Document, test: Statistics) -> None:
    findings = [
        x for x in test.findings if x.resolution is not None or x.disagrees_from is not None
    ]
    if not findings:
        return
    page.text("For each quantity, this is the comparison that speaks most against the theory.")
    rows = [
        [
            page.math(parse_entry(each.entry)),
            *(
                f"${_format_number(page, value, digits)}$"
                for value, digits in [
                    (each.t, 4),
                    (each.theory, 5),
                    (each.sgd, 5),
                    (each.standard_error, 2),
                ]
            ),
        ]
        for each in sorted(findings, key=lambda each: each.disagrees_from is None)[:MAX_ROWS]
    ]
    page.table(["Quantity", "Time", "Theory", "SGD", "Standard error"], rows, (5, 3, 4, 4, 4))


def _format_number(page: Document, value: float, digits: int = 6) -> str:
    return page.printer(round_number(value, digits))
