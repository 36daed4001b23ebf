"""The derivation of a late-time law, or of an analysis' formulas, set out step by step."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import sympy as sp

from symdyn.formulas.records import BalanceSteps, Constant, CriticalFormula, PointFormulas
from symdyn.formulas.steps import LawSteps, raise_variable
from symdyn.latex.frame import Document
from symdyn.latex.model import make_printer
from symdyn.latex.printer import round_number
from symdyn.model.axes import parse_entry
from symdyn.model.declaration import TIME, Declaration
from symdyn.notation.text import escape_text

if TYPE_CHECKING:
    from symdyn.formulas.late_times.law import LateLaw, LawCheck

_ROLES = {"end": "The end point", "plateau": "A plateau", "elsewhere": "A further fixed point"}
_MEASURED = "The coefficient depends on the whole path, and is measured."
_Formulas = dict[sp.Expr, sp.Expr]
_RELATIONS = {"==": "=", ">": ">", "<": "<"}


def _round_floats(formula: sp.Expr) -> sp.Expr:
    """To the digits that each is known to, and at most eight."""
    return formula.xreplace({x: round_number(float(str(x)), 8) for x in formula.atoms(sp.Float)})


def _list_symbols(page: Document, symbols: Sequence[sp.Expr]) -> str:
    return ", ".join(map(page.math, symbols))


def _write_constants(
    page: Document, constants: Sequence[Constant], with_values: bool, known: Sequence[Constant] = ()
) -> None:
    """Those that are ``known`` have been defined above."""
    values = [(x.symbol, r"\approx", round_number(x.value, 8)) for x in constants if with_values]
    constants = [x for x in constants if x.symbol not in {each.symbol for each in known}]
    page.where([*((x.symbol, x.definition) for x in constants if x.kind == "integral"), *values])
    if measured := [each.symbol for each in constants if each.kind == "measured"]:
        page.text(f"Only the whole path decides {_list_symbols(page, measured)}.")
    for equations in dict.fromkeys(each.definition for each in constants if each.kind == "root"):
        roots = [x.symbol for x in constants if x.kind == "root" and x.definition == equations]
        if equations is None:
            page.text(f"The equations for {_list_symbols(page, roots)} are solved numerically.")
        else:
            page.text(f"The equations that define {_list_symbols(page, roots)} are")
            page.equations((sp.S.Zero, equation) for equation in equations)


def _write_conditions(page: Document, conditions: Sequence[sp.Rel], notes: Sequence[str]) -> None:
    if conditions:
        page.text("This holds while the parameters keep their signs, and")
        page.compact((x.lhs, _RELATIONS[x.rel_op], x.rhs) for x in conditions)
    if notes:
        page.text(escape_text(" ".join(notes)))


def _write_unknowns(page: Document, steps: BalanceSteps) -> None:
    if steps.definitions:
        page.text("The change of unknowns is")
        page.equations(steps.definitions.items())
    if steps.ties:
        page.text("What follows is restricted to the states with")
        page.compact(steps.ties.items())
    if steps.manifold:
        page.section("Centre manifold")
        page.text(
            "The Jacobian at the limit is singular. The path nears a surface on which the fast "
            f"unknowns follow {_list_symbols(page, list(steps.powers))}. Order by order, the "
            "condition that the equations keep to this surface gives"
        )
        page.equations((y, r"\approx", x) for y, x in steps.manifold.items())
        page.text("The largest terms of the equations on it are")
        rates = ((sp.Derivative(y, TIME, evaluate=False), x) for y, x in steps.rates.items())
        page.equations((slope, r"\approx", x) for slope, x in rates)
    elif steps.rates:
        page.text(
            "The equations of motion are" + (" then" if steps.definitions or steps.ties else "")
        )
        page.equations(
            (sp.Derivative(y, TIME, evaluate=False), rate) for y, rate in steps.rates.items()
        )
    if missing := [y for y in steps.powers if y not in steps.rates]:
        page.text(f"The rates of {_list_symbols(page, missing)} follow from the model's equations.")


def _write_factors(page: Document, steps: BalanceSteps, with_roots: bool = True) -> None:
    if steps.equations:
        page.equations((sp.S.Zero, equation) for equation in steps.equations)
    rows = [(steps.amplitudes[y], x) for y, x in steps.factors.items() if x != steps.amplitudes[y]]
    if rows and with_roots:
        page.text("The root that matches the numerical solution is")
        page.compact(rows)
    if missing := [x for y, x in steps.amplitudes.items() if y not in steps.factors]:
        page.text(f"The formulas of {_list_symbols(page, missing)} are too long to set out.")
    _write_constants(page, steps.constants, with_values=False)


def write_law_document(
    law: "LateLaw", steps: LawSteps, declaration: Declaration, earlier: Sequence[BalanceSteps] = ()
) -> str:
    """The ``earlier`` steps, of fixed points, stand before it and are not repeated."""
    page = Document(f"{law.model}: {law.name} at late times", "", make_printer(declaration))
    balance = steps.balance
    if equalities := [x for x in law.conditions if x.rel_op == "=="]:
        listed = sorted(f"${page.printer(x.lhs)} = {page.printer(x.rhs)}$" for x in equalities)
        page.text(f"This is for {' and '.join(listed)}.")
    alike = [each for each in earlier if _is_within(_list_unknowns(balance), _list_unknowns(each))]
    if alike:
        page.text("The unknowns and their equations are those of the section on fixed points.")
    elif any(_list_unknowns(balance)):
        page.section("Unknowns")
        _write_unknowns(page, balance)
    leading = balance.powers, balance.factors
    if balance.factors and any(_is_within(leading, (x.powers, x.factors)) for x in alike):
        page.text("The path tends to the end point that was found there.", new_paragraph=False)
    else:
        _write_leading_order(page, balance)
    _write_corrections(page, steps)
    page.section("The law")
    page.text("Put into its formula, this gives" if steps.is_whole else "With those, the law is")
    _write_law(page, law, _round_floats(law.formulas["limit"]), _round_floats(law.formula))
    _write_constants(page, law.constants, with_values=True, known=balance.constants)
    inequalities = [x for x in law.conditions if x not in equalities]
    _write_conditions(page, inequalities, ([_MEASURED] if law.is_measured else []) + law.notes)
    _write_check(page, law.check)
    return str(page)


def _write_leading_order(page: Document, balance: BalanceSteps) -> None:
    page.section("Leading order")
    page.text(f"The slopes of the integrated path suggest, as ${page.printer(TIME)} \\to \\infty$,")
    page.compact((y, r"\sim", balance.amplitudes[y] * x) for y, x in balance.powers.items())
    slaved = (
        f"The rates of {_list_symbols(page, balance.slaved)} are larger than the derivatives, so "
        "their leading terms must vanish. "
    )
    matched = "In the other equations, rate and derivative are matched. "
    page.text(
        (slaved if balance.slaved else "Rates and derivatives are of one order, and are matched. ")
        + (matched if 0 < len(balance.slaved) < len(balance.powers) else "")
        + ("This gives" if balance.equations else ""),
        new_paragraph=False,
    )
    _write_factors(page, balance)


def _write_corrections(page: Document, steps: LawSteps) -> None:
    page.section("Modes and corrections")
    if steps.modes:
        page.text("Relative to the leading order, the linearised equations have modes that go as")
        page.compact(
            (page.printer.special("m", str(k)), r"\sim", raise_variable(steps.balance.variable, x))
            for k, x in enumerate(steps.modes, 1)
        )
        letter = page.printer.notation("A_1").base
        text = (
            f"Their amplitudes, written ${letter}_1, {letter}_2, \\dots$, depend on the whole path."
        )
        page.text(text, new_paragraph=False)
    page.text(
        "As far as the law needs it, the solution is" if steps.is_whole else "The solution begins"
    )
    page.compact((y, r"\approx", series) for y, series in steps.series.items())
    if not steps.is_whole:
        page.text("Further modes and terms are too long to set out.", new_paragraph=False)


def _write_law(page: Document, law: "LateLaw", limit: sp.Expr, formula: sp.Expr) -> None:
    left = parse_entry(law.name)
    if limit.is_Number and limit.is_finite and limit != 0:
        left = f"{page.printer(left)} {'-' if limit > 0 else '+'} {page.printer(abs(limit))}"
    elif limit != 0 and not limit.is_infinite:
        left = sp.Add(left, -limit, evaluate=False)
    page.equations([(left, r"\sim", formula)])


def _write_check(page: Document, check: "LawCheck") -> None:
    error, limit = page.math(round_number(check.error, 1)), round_number(check.extrapolated, 7)
    when = "at the end"
    if math.isfinite(check.time):
        when = f"at ${page.printer(TIME)} = {page.printer(round_number(check.time, 2))}$"
    found = f"They follow the law to {error} {when}."
    if check.ratio is not None:
        found = (
            f"Their ratio to the law is {page.math(round_number(check.ratio, 5))} {when}, and "
            f"extrapolates to {page.math(limit)} with an error of {error}."
        )
    page.text(f"As a check, the equations were integrated. {found}")


def write_numerical_law(law: "LateLaw", declaration: Declaration) -> str:
    """The law in numbers alone, for one whose derivation is too long to be of use."""
    page = Document(f"{law.model}: {law.name} at late times", "", make_printer(declaration))
    coefficient, exponent, log_power, rate, limit = (
        round_number(x, 6) if x and math.isfinite(x) else sp.S.Zero
        for x in (law.coefficient, law.exponent, law.log_power, law.rate, law.limit)
    )
    if law.is_measured:
        coefficient = round_number(law.coefficient, 3)
    formula = coefficient * TIME**-exponent * sp.log(TIME) ** log_power * sp.exp(-rate * TIME)
    page.text("The law's constants have no short formula. At the parameters listed below,")
    _write_law(page, law, limit, formula * _round_floats(law._wave))
    if law.is_measured:
        page.text(_MEASURED, new_paragraph=False)
    if law._needs_start:
        page.text("The law depends on the start, and another start may have another.", False)
    _write_check(page, law.check)
    return str(page)


def write_analysis_document(
    declaration: Declaration,
    points: Sequence[PointFormulas],
    critical: CriticalFormula | None,
    rate: str | None,
    notes: Sequence[str],
) -> str:
    page = Document(f"{declaration.name}: fixed points", "", make_printer(declaration))
    page.text("Each formula was substituted into its equations, and compared with numbers.")
    for number, point in enumerate(points):
        earlier = (_list_unknowns(each.steps) for each in points[:number])
        _write_point(page, point, _list_unknowns(point.steps) in earlier)
    if critical and rate:
        page.section("Critical learning rate")
        page.text(
            f"The end point of training is lost where {critical.criterion} vanishes. Its factor is"
        )
        page.equations([(sp.S.Zero, critical.equation)])
        page.text("The root that slow training meets first is")
        page.equations([(sp.Symbol(f"{rate}_c"), critical.rate)])
        _write_constants(page, critical.constants, with_values=True)
        _write_conditions(page, critical.conditions, [])
    if notes:
        page.text(escape_text(" ".join(notes)))
    return str(page)


def _is_within(parts: Sequence[_Formulas], wholes: Sequence[_Formulas]) -> bool:
    return all(a.items() <= b.items() for a, b in zip(parts, wholes, strict=True))


def _list_unknowns(steps: BalanceSteps) -> tuple[_Formulas, ...]:
    return steps.definitions, steps.ties, steps.manifold, steps.rates


def _write_point(page: Document, point: PointFormulas, is_repeated: bool) -> None:
    steps, title = point.steps, _ROLES.get(point.role, point.role.capitalize())
    page.section(escape_text(title + (f" with {point.branch}" if point.branch else "")))
    if is_repeated:
        page.text("The unknowns and their equations are as above.")
    else:
        _write_unknowns(page, steps)
    small = sp.Symbol(point.small or "")
    if point.small:
        page.text(f"Followed to ${page.printer(small)} \\to 0$, the point shows the orders")
        page.compact((y, r"\sim", steps.amplitudes[y] * x) for y, x in steps.powers.items())
    lead = (
        "The leading terms of the rates vanish there" if point.small else "The rates vanish there"
    )
    page.text(lead + (":" if steps.equations else "."))
    is_direct = not (point.small or steps.definitions)
    _write_factors(page, steps, with_roots=not is_direct)
    further = "Each further order is a linear equation. " if point.small else ""
    if point.state or point.observables:
        page.text("The point is" if is_direct else f"{further}In the model's terms,")
    page.compact(
        (parse_entry(name), r"\approx" if name in point.orders else "=", formula)
        for name, formula in (point.state | point.observables).items()
    )
    for order in dict.fromkeys(point.orders.values()):
        names = [parse_entry(name) for name, own in point.orders.items() if own == order]
        error = f"The error of {_list_symbols(page, names)} is of order {page.math(small**order)}."
        page.text(error, new_paragraph=False)
    if values := list(dict.fromkeys(x for x in point.eigenvalues if x is not None)):
        page.subsection("Eigenvalues")
        page.text("The Jacobian there has" + (", at the leading order," if point.small else ""))
        page.equations(
            (page.printer.special(r"\lambda", str(k)), value) for k, value in enumerate(values, 1)
        )
    _write_constants(page, point.constants, with_values=True, known=steps.constants)
    if point.escape_rate is not None:
        page.text("The real part of the first eigenvalue is the rate of escape.", False)
    _write_conditions(page, point.conditions, point.notes)
