"""Single equations, with the definition of every name in them."""

from collections.abc import Sequence

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.gaussian.average import Average
from symdyn.latex import layout
from symdyn.latex.averages import (
    define_own_functions,
    define_special_functions,
    is_singular,
    typeset_average,
)
from symdyn.latex.layout import Row
from symdyn.latex.manuscript import Manuscript
from symdyn.latex.model import Solution, make_printer, typeset_definitions, typeset_quantities
from symdyn.latex.printer import LatexPrinter
from symdyn.latex.problem import OUTPUT
from symdyn.model.axes import find_atoms_named, name_of
from symdyn.model.declaration import LABEL, TIME
from symdyn.theory.equations import Equations


def write_excerpts(
    manuscript: Manuscript,
    solution: Solution | None,
    names: Sequence[str],
    line: float,
    solvers: Sequence[Average] = (),
) -> str:
    """The named equations in one ``align``, followed by the definitions that they need.

    A state's name, with or without a prime, gives its equation of motion. With a closed form,
    ``Q(t)``, ``loss(t)``, ``Q(s)``, ``Q(inf)``, ``tau_Q`` and ``critical_learning_rate`` give its
    results. ``solvers`` are the averages as the solver names them, which may be asked for too.
    """
    equations = manuscript.equations
    printer = make_printer(equations.declaration, equations.definitions, line)
    averages = {each.name: each for each in solvers} | manuscript.averages
    known = _list_equations(equations, solution, printer)
    for average in averages.values():
        rows, steps = typeset_average(average, printer)
        if equations.calls_by_moments:
            rows[0] = sp.Function(average.name)(*average.moments, *average.extras), rows[0][1]
        own = {name: sp.Dummy(name.name) for name, _ in steps}  # another's get primes
        known[average.name] = [
            (_rename(left, own), right.xreplace(own)) for left, right in rows + steps
        ]
    for name, shown in equations.declaration.symbols.items():
        if name in averages:
            known.setdefault(shown, known[name])
    for name in names:
        if name not in known:
            reason = _explain_absence(name, solution) or suggest_name(name, known)
            raise ArgumentError(f"no equation {quote(name)}{reason}")
    asked = list({id(known[name]): known[name] for name in names}.values())
    rows = list(dict.fromkeys(row for own in asked for row in own))
    rows += _list_needed(equations, solution, printer, rows)
    called = {call.name.partition("^")[0] for call in _gather(rows).atoms(AppliedUndef)}
    valued = [own for name, own in averages.items() if known[name] in asked and own.exact]
    rows += [known[name][0] for name in averages if name in called and known[name] not in asked]
    if equations.calls_by_moments:
        valued += [own for name, own in averages.items() if name in called]
    rows += _define_moments(printer, valued)
    rows += define_own_functions(manuscript.whole.declaration, _gather(rows))
    rows += solution.define_functions(_gather(rows)) if solution else []
    rows += define_special_functions(printer, _gather(rows))
    return layout.typeset_equations(printer, rows) + "\n"


def _explain_absence(name: str, solution: Solution | None) -> str:
    if name == "critical_learning_rate":
        return "; no closed form gives it, so try `analyze --formulas`"
    return "; the model has no closed form" if "(" in name and not solution else ""


def _rename(side: sp.Expr | str, names: dict[sp.Expr, sp.Dummy]) -> sp.Expr | str:
    return side if isinstance(side, str) else side.xreplace(names)


def _gather(rows: Sequence[Row]) -> sp.Tuple:
    return sp.Tuple(*(row[-1] for row in rows if not isinstance(row[-1], str)))


def _list_equations(
    equations: Equations, solution: Solution | None, printer: LatexPrinter
) -> dict[str, list[Row]]:
    results = solution.list_results(printer) if solution else {}
    known = {name: [row] for name, row in results.items()}
    for quantity in (*equations.definitions, *equations.observables, *equations.rates):
        known[quantity.name] = typeset_quantities(equations, printer, [quantity])
    known |= {f"{rate.name}'": known[rate.name] for rate in equations.rates}
    for part in (variable for variable in equations.variables if variable.whole):
        known |= dict.fromkeys([str(part.whole), f"{part.whole}'"], known[part.name])
    solved = {
        name.removesuffix("(t)"): row for name, row in results.items() if name.endswith("(t)")
    }
    for observable in equations.observables if solution else ():
        ((entry, formula),) = known[observable.name]
        calls = filter(equations.average_of, observable.formula.atoms(AppliedUndef))
        moments = [each for call in calls for each in equations.arguments(call)]
        reads = equations.written_out(sp.Tuple(observable.formula, *moments))
        states = [name for name in solved if find_atoms_named(reads, [name.partition("[")[0]])]
        timed = {sp.Symbol(name): printer.verbatim(solved[name][0]) for name in states}
        left = f"{printer(entry)}({printer(TIME)})"
        known[f"{observable.name}(t)"] = [
            (left, formula.xreplace(timed)),
            *(solved[name] for name in states),
        ]
    return known


def _list_needed(
    equations: Equations, solution: Solution | None, printer: LatexPrinter, rows: list[Row]
) -> list[Row]:
    """The abbreviations in ``rows``, and those in them."""
    available: dict[sp.Expr, sp.Expr] = {}
    if problem := equations.declaration.learning:
        if len(problem.inputs.clusters) == 1:
            available[LABEL] = problem.inputs.clusters[0].label
        if problem.output is not None:
            available[OUTPUT] = problem.output
    available |= dict(typeset_definitions(equations, printer))
    available |= solution.definitions if solution else {}
    formulas, needed = list(_gather(rows)), list[Row]()
    for symbol, formula in reversed(available.items()):
        if any(find_atoms_named(each, [name_of(symbol)]) for each in formulas):
            formulas.append(formula)
            needed.insert(0, (symbol, formula))
    return [row for row in needed if row not in rows]


def _define_moments(printer: LatexPrinter, averages: Sequence[Average]) -> list[Row]:
    if not averages:
        return []
    z, covariance, centre = (printer.notation(name).base for name in ("z_1", "C_11", "mu_1"))
    rows: list[Row] = [(f"{covariance}_{{ab}}", rf"\operatorname{{Cov}}({z}_{{a}}, {z}_{{b}})")]
    if any(map(is_singular, averages)):
        rows.append(("", "", r"\text{with a limit meant wherever equal fields give } 0/0"))
    if not all(average.centred for average in averages):
        rows.append((f"{centre}_{{a}}", rf"\langle {z}_{{a}} \rangle"))
    return rows
