"""The derivation of a late-time law, or of an analysis' formulas, set out step by step."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import sympy as sp

from symdyn.formulas.records import BalanceSteps, Constant, CriticalFormula, PointFormulas
from symdyn.latex.frame import Document
from symdyn.latex.model import make_printer
from symdyn.model.axes import parse_entry
from symdyn.model.declaration import TIME, Declaration
from symdyn.notation.text import escape_text

if TYPE_CHECKING:
    from symdyn.formulas.late_times.law import LateLaw
    from symdyn.formulas.steps import LawSteps

_ROLES = {"end": "The end point", "plateau": "A plateau", "elsewhere": "A further fixed point"}
_MEASURED = "The coefficient depends on the whole path, and is measured."
_RELATIONS = {"==": "=", ">": ">", "<": "<"}


def _round_number(value: float, digits: int) -> sp.Expr:
    return sp.Float(float(f"{value:.{digits}g}"))


def _round_floats(formula: sp.Expr) -> sp.Expr:
    """To the digits that each is known to."""
    return formula.xreplace({x: sp.Float(float(str(x))) for x in formula.atoms(sp.Float)})


def _list_symbols(page: Document, symbols: Sequence[sp.Expr]) -> str:
    return ", ".join(map(page.math, symbols))


def _write_constants(
    page: Document, constants: Sequence[Constant], with_values: bool, known: Sequence[Constant] = ()
) -> None:
    """Those that are ``known`` have been defined above."""
    values = [(x.symbol, r"\approx", _round_number(x.value, 8)) for x in constants if with_values]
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
        page.text("The equations of motion are" + (" then" if steps.definitions else ""))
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
        page.equations(rows)
    if missing := [x for y, x in steps.amplitudes.items() if y not in steps.factors]:
        page.text(f"The formulas of {_list_symbols(page, missing)} are too long to set out.")
    _write_constants(page, steps.constants, with_values=False)


def write_law_document(law: "LateLaw", steps: "LawSteps", declaration: Declaration) -> str:
    page = Document(f"{law.model}: {law.name} at late times", "", make_printer(declaration))
    balance, name = steps.balance, parse_entry(law.name)
    if equalities := [x for x in law.conditions if x.rel_op == "=="]:
        listed = sorted(f"${page.printer(x.lhs)} = {page.printer(x.rhs)}$" for x in equalities)
        page.text(f"This is for {' and '.join(listed)}.")
    page.section("Unknowns")
    _write_unknowns(page, balance)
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
    page.section("Modes and corrections")
    if steps.modes:
        page.text("Relative to the leading order, the linearised equations have modes that go as")
        page.compact(
            (page.printer.special("m", str(k)), r"\sim", balance.variable**exponent)
            for k, exponent in enumerate(steps.modes, 1)
        )
        letter = page.printer.notation("A_1").base
        text = (
            f"Their amplitudes, written ${letter}_1, {letter}_2, \\dots$, depend on the whole path."
        )
        page.text(text, new_paragraph=False)
    page.text("As far as the law needs it, the solution is")
    page.equations((y, r"\approx", series) for y, series in steps.series.items())
    page.section("The law")
    limit = law.formulas["limit"]
    left = name if limit == 0 or limit.is_infinite else sp.Add(name, -limit, evaluate=False)
    page.text("Put into its formula, this gives")
    page.equations([(left, r"\sim", _round_floats(law.formula))])
    _write_constants(page, law.constants, with_values=True, known=balance.constants)
    inequalities = [x for x in law.conditions if x not in equalities]
    _write_conditions(page, inequalities, ([_MEASURED] if law.is_measured else []) + law.notes)
    page.text(
        "As a check, the equations were integrated. Their ratio to the law tends to "
        f"{page.math(_round_number(law.check.extrapolated, 7))}, with an error of "
        f"{page.math(_round_number(law.check.error, 1))}."
    )
    return str(page)


def write_numerical_law(law: "LateLaw", declaration: Declaration) -> str:
    """The law in numbers alone, for one whose derivation is too long to be of use."""
    page = Document(f"{law.model}: {law.name} at late times", "", make_printer(declaration))
    coefficient, exponent, log_power, rate = (
        _round_number(x, 6) if x else 0
        for x in (law.coefficient, law.exponent, law.log_power, law.rate)
    )
    if law.is_measured:
        coefficient = _round_number(law.coefficient, 3)
    formula = coefficient * TIME**-exponent * sp.log(TIME) ** log_power * sp.exp(-rate * TIME)
    left = parse_entry(law.name)
    if law.limit and math.isfinite(law.limit):
        left = sp.Add(left, -_round_number(law.limit, 6), evaluate=False)
    page.text("The law's constants have no closed form. At the parameters listed below,")
    page.equations([(left, r"\sim", formula)])
    if law.is_measured:
        page.text(_MEASURED, new_paragraph=False)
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
        page.text(f"The end point is lost where {critical.criterion} vanishes. Its factor is")
        page.equations([(sp.S.Zero, critical.equation)])
        page.text("The root that slow training meets first is")
        page.equations([(sp.Symbol(f"{rate}_c"), critical.rate)])
        _write_constants(page, critical.constants, with_values=True)
        _write_conditions(page, critical.conditions, [])
    if notes:
        page.text(escape_text(" ".join(notes)))
    return str(page)


def _list_unknowns(steps: BalanceSteps) -> tuple[object, ...]:
    return steps.definitions, steps.manifold, steps.rates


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
    page.text("The point is" if is_direct else f"{further}In the model's terms,")
    page.equations(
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
    if point.escape_rate is not None:
        page.text("The real part of the first is the rate of escape.", new_paragraph=False)
    _write_constants(page, point.constants, with_values=True, known=steps.constants)
    _write_conditions(page, point.conditions, point.notes)
