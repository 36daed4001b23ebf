"""The sections on a closed form: transform, inverse, timescales, limits."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import sympy as sp

from symdyn.closed_form.divided import E, Eigenvalue
from symdyn.closed_form.laplace import Formulas, LaplaceSolution
from symdyn.closed_form.pieces import Pieces
from symdyn.closed_form.solution import ClosedForm
from symdyn.closed_form.steady_state import solve_steady_state
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.latex.printer import LatexPrinter
from symdyn.model.declaration import LearningProblem
from symdyn.notation.names import Glyph

MAX_LISTED = 9
"""With a larger lifted system and feedback, coefficients are given by their recurrence."""


def _typeset_transforms(show: LatexPrinter, solution: ClosedForm) -> dict[str, Row]:
    s, rows = show(solution.frequency), dict[str, Row]()
    for x, formula in solution.transform.items():
        glyph = show.notation(x)
        hatted = show.notation.claim(("hat", x), replace(glyph, base=rf"\hat{{{glyph.base}}}"))
        rows[f"{x}(s)"] = (f"{hatted}({s})", formula)
    return rows


def _typeset_in_time(
    show: LatexPrinter, solution: ClosedForm, formulas: Formulas
) -> dict[str, Row]:
    return {f"{x}(t)": (f"{show(x)}({show(solution.time)})", f) for x, f in formulas.items()}


def _list_definitions(solution: ClosedForm) -> Formulas:
    """The solution's abbreviations, with the steady state in place of longer limits."""
    formulas, steady = solution.names.formulas, solve_steady_state(solution)
    named = {solution.limits.get(x): x for x in steady if str(solution.limits.get(x)) == f"{x}_inf"}
    return formulas | {name: steady[x] for name, x in named.items()}


def _typeset_limits(show: LatexPrinter, solution: ClosedForm) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for name, limit in {**solution.limits, **solution.observable_limits}.items():
        if str(limit) == f"{name}_inf" and limit in solution.names.formulas:
            rows[f"{name}(inf)"] = (limit, _list_definitions(solution)[limit])
        else:
            rows[f"{name}(inf)"] = (rf"{show(sp.Symbol(str(name)))}(\infty)", limit)
    return rows


def _typeset_timescales(show: LatexPrinter, solution: ClosedForm) -> dict[str, Row]:
    own = {x: solution.own[i,] for i, x in enumerate(solution.rates)}
    return {
        f"tau_{x}": (show.special(r"\tau", show(x)), 1 / rate if rate != 0 else sp.oo)
        for x, rate in own.items()
    }


def _typeset_critical_rate(show: LatexPrinter, solution: ClosedForm) -> dict[str, Row]:
    if (critical := solution.abbreviated_critical_rate) is None:
        return {}
    name = show.notation(solution.learning_rate).with_indices([r"\mathrm{crit}"])
    return {"critical_learning_rate": (str(show.notation.claim(("critical",), name)), critical)}


def _name_rates(show: LatexPrinter, solution: ClosedForm) -> None:
    """A rate bears the symbol of its state. One that several states share may get a number."""
    states = set(map(str, solution.rates))
    for name in map(str, solution.names.formulas):
        stem, _, owner = name.partition("_")
        if stem != "gamma" or not owner or re.fullmatch(r"[^\W\d](_\d)?", owner):
            continue
        if owner in states:
            glyph = show.notation.claim(name, Glyph(r"\gamma", (str(show.notation(owner)),)))
        else:
            glyph = show.notation.claim_numbered(name, r"\gamma")
        show.notation.alias(name, glyph)


def _has_numeric_rates(solution: ClosedForm) -> bool:
    """It is then known which of them coincide, and plain exponentials will do."""
    calls = sp.Tuple(*solution.solution.values()).atoms(E)
    rates = (solution.written_out(rate) for call in calls for rate in call.args[1:])
    return all(rate.is_number and rate.is_real for rate in rates)


def _choose_form(solution: ClosedForm) -> Formulas:
    return solution.exponentials if _has_numeric_rates(solution) else solution.solution


def _list_results(show: LatexPrinter, solution: ClosedForm) -> dict[str, Row]:
    """Every result of a closed form, under the name by which a user asks for it."""
    _name_rates(show, solution)
    rows = _typeset_in_time(show, solution, _choose_form(solution))
    for part in (_typeset_transforms, _typeset_limits, _typeset_timescales, _typeset_critical_rate):
        rows |= part(show, solution)
    return rows


class _SolutionSection:
    """Sets out each abbreviation of a solution once, where it is first needed."""

    def __init__(self, page: Document, solution: ClosedForm) -> None:
        self.page, self.solution = page, solution
        self.shown = {definition.symbol for definition in solution.equations.definitions}

    def equations(self, lead: str, rows: Iterable[Row]) -> None:
        if not (rows := list(rows)):
            return
        self.page.text(lead)
        self.page.equations(rows)
        self.shown |= {row[0] for row in rows}
        needed = self.solution.names.list_needed(row[-1] for row in rows)
        self.page.where(item for item in needed.items() if item[0] not in self.shown)
        self.shown |= set(needed)

    def linear_system(self) -> None:
        system, count = self.solution.system, len(self.solution.rates)
        lifted = any(len(m) > 1 or m[0] >= count for m in system.rows if m)
        lead = "The"
        if pieces := self.solution.pieces:
            self._switches(pieces)
            lead = "After the last switch, with time counted from there, the"
        lead += " equations are linear, with constant coefficients"
        stated = {(rate.symbol, rate.formula) for rate in self.solution.equations.rates}
        rows = [(system.variable(m), system.derivative(m)) for m in system.rows if m]
        rows = [row for row in rows if row not in stated]
        if rows:
            self.equations(
                lead + (", in a larger set of variables:" if lifted else ". Term by term,"),
                ((sp.Derivative(x, self.solution.time), rate) for x, rate in rows),
            )
        else:
            self.page.text(f"{lead}.")
        for block in (block for block in system.blocks if len(block) > 1 and block[0] < count):
            self._roots(block)

    def _switches(self, pieces: Pieces) -> None:
        page, formulas = self.page, self.solution.names.formulas
        delays = [part.delay for part in pieces.parts[1:]]
        page.text(
            f"The equations switch when {page.math(self.solution.time)} reaches "
            f"{', '.join(map(page.math, delays))}. "
            + (
                "By the shift theorem, each switch adds a delayed response that starts from rest."
                if pieces.is_shifted
                else "Between two switches they have a solution of their own, which starts where "
                "the one before it ends."
            )
        )
        named = [
            delay for delay in dict.fromkeys([*delays, pieces.last_switch]) if delay in formulas
        ]
        self.equations("Here", ((delay, formulas[delay]) for delay in named))

    def _roots(self, block: tuple[int, ...]) -> None:
        page, formulas = self.page, self.solution.names.formulas
        members = ", ".join(page.math(self.solution.system.factors[i]) for i in block)
        roots = [self.solution.own[i,] for i in block]
        implicit = [root for root in roots if isinstance(formulas.get(root), Eigenvalue)]
        self.shown |= set(implicit)
        page.text(
            f"The states {members} drive each other. Their rates are minus the eigenvalues of "
            f"their block of coefficients: {', '.join(map(page.math, roots))}."
            + (
                " Roots of a polynomial of degree three or more are left implicit."
                if implicit
                else ""
            )
        )
        named = [root for root in dict.fromkeys(roots) if root in formulas]
        self.equations("Here", ((x, formulas[x]) for x in named if x not in self.shown))

    def in_full(self) -> None:
        page, solution, show = self.page, self.solution, self.page.printer
        self.equations("The transforms are", _typeset_transforms(show, solution).values())
        inverses = _choose_form(solution)
        self.equations("Their inverses are", _typeset_in_time(show, solution, inverses).values())
        limits = _typeset_limits(show, solution)
        if isinstance(problem := solution.equations.declaration, LearningProblem):
            for overall in filter(problem.by_cluster, problem.observables):
                limits.pop(f"{overall}(inf)", None)
        if limits:
            page.subsection("Limits")
            self.equations(
                "If every rate has a positive real part, the limits are", limits.values()
            )
        other = {x: f for x, f in solution.exponentials.items() if f != inverses.get(x)}
        if other:
            page.subsection("Residues")
            self.equations(
                "Where the rates below differ from each other, these are sums of exponentials:",
                _typeset_in_time(show, solution, other).values(),
            )


def _define_divided_difference(page: Document, solution: ClosedForm) -> None:
    show = page.printer
    t, s = show(solution.time), show(solution.frequency)
    E, p, q = (show.special(letter) for letter in "Epq")
    page.text(
        f"Let ${E}({p}, {q}, \\dots)$ be the inverse Laplace transform of "
        f"$1/(({s} + {p})({s} + {q})\\cdots)$. For instance, ${E}({p}, {q}) = "
        rf"(\mathrm{{e}}^{{-{q} {t}}} - \mathrm{{e}}^{{-{p} {t}}})/({p} - {q})$ and "
        rf"${E}({p}, {p}) = {t}\,\mathrm{{e}}^{{-{p} {t}}}$. It is smooth in its rates, so a "
        "solution written with it also holds where they coincide or vanish."
    )
    if solution.pieces:
        page.text(f"A time before a semicolon takes the place of ${t}$ in ${E}$.", False)


def _write_sections(page: Document, solution: ClosedForm) -> None:
    show, section = page.printer, _SolutionSection(page, solution)
    _name_rates(show, solution)
    page.section("Closed form")
    section.linear_system()
    page.subsection("Transform and inverse")
    is_listed = solution.is_triangular or len(solution.system.rows) <= MAX_LISTED
    if not (is_listed and _has_numeric_rates(solution)):
        _define_divided_difference(page, solution)
    if solution.pieces:
        theta = show.special(r"\Theta")
        page.text(f"${theta}$ is the unit step.")
    if is_listed:
        section.in_full()
    else:
        if solution.pieces:
            page.text("Each piece is solved as follows. The rates are those of the last.")
        _write_recurrence(page, solution)
    page.subsection("Timescales")
    shared = any(len(b) > 1 and b[0] < len(solution.rates) for b in solution.system.blocks)
    page.text(
        ("States that drive each other have all their timescales in common. " if shared else "")
        + "Each timescale is one over a rate:"
    )
    page.compact(_typeset_timescales(show, solution).values())
    section.equations(
        "The solution stops converging where a rate first vanishes, at the learning rate",
        (row for row in _typeset_critical_rate(show, solution).values() if row[-1] != sp.oo),
    )


def _write_recurrence(page: Document, solution: LaplaceSolution) -> None:
    show = page.printer
    t, s = show(solution.time), show(solution.frequency)
    A, B, E, Z, p, k = (show.special(letter) for letter in "ABEZpk")
    page.text(
        f"Write the linear system, with the constant 1 as one more variable, as ${Z}' = {A} {Z}$, "
        f"so that its transform is $({s} - {A})^{{-1}} {Z}(0)$. If the transform of a state has "
        f"the rates ${{{p}}}_1, {{{p}}}_2, \\dots$, then that state is its own entry of"
    )
    rates = f"{{{p}}}_1, \\dots, {{{p}}}_{{{k}}}"
    page.equations(
        [
            (f"{Z}({t})", rf"\sum_{{{k}}} {{{B}}}_{{{k}}}\, {E}({rates})"),
            (f"{{{B}}}_1", f"{Z}(0)"),
            (f"{{{B}}}_{{{k}+1}}", rf"({A} + {{{p}}}_{{{k}}})\, {{{B}}}_{{{k}}}"),
        ]
    )
    page.text(
        f"If the rates other than 0 have positive real parts, the limit solves ${A} {Z} = 0$. "
        "The rates of each state are"
    )
    lists = {
        x: r",\; ".join(f"{{{show(-pole)}}}" for pole in poles)
        for x, poles in solution.poles.items()
    }
    page.equations(((x, r"\colon\;", rates) for x, rates in lists.items()), numbered=False)


@dataclass(frozen=True)
class ClosedFormLatex:
    """A closed form as the `Solution` of a model's LaTeX."""

    solution: ClosedForm

    @property
    def definitions(self) -> Mapping[sp.Symbol, sp.Expr]:
        return _list_definitions(self.solution)

    def write_sections(self, page: Document) -> None:
        _write_sections(page, self.solution)

    def list_results(self, printer: LatexPrinter) -> dict[str, Row]:
        return _list_results(printer, self.solution)

    def define_functions(self, formulas: Sequence[sp.Expr]) -> list[Row]:
        if not any(formula.has(E) for formula in formulas):
            return []
        return [(r"E(p, q, \dots)", r"\mathcal{L}^{-1}\Bigl[\frac{1}{(s + p)(s + q) \cdots}\Bigr]")]
