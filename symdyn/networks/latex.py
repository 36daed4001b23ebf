"""The sections on a two-layer network's kernels, its mean field and its continuity equation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import sympy as sp

from symdyn.core.errors import ArgumentError, UnsupportedError, quote, suggest_name
from symdyn.gaussian.hermite.exact import K, compute_exact_coefficients, find_general_term
from symdyn.gaussian.hermite.expansion import derive_closed_kernel
from symdyn.gaussian.hermite.panels import Z
from symdyn.gaussian.hermite.series import convert_polynomial
from symdyn.gaussian.piecewise import bound_degree
from symdyn.latex import layout
from symdyn.latex import problem as declared
from symdyn.latex.frame import Document
from symdyn.latex.inputs import write_data
from symdyn.latex.layout import Row
from symdyn.latex.model import make_printer
from symdyn.latex.printer import LatexPrinter, mean, put_in_brackets
from symdyn.model.axes import I, J, move_to_indices
from symdyn.model.declaration import TIME
from symdyn.networks.continuity import (
    derive_continuity,
    derive_exact_kernels,
    derive_mean_field_kernels,
)
from symdyn.networks.hermite_form import derive_hermite_system
from symdyn.networks.kernel_form import DEGREE, make_kernel_function, name_target_square
from symdyn.networks.structure import Network
from symdyn.notation.names import Glyph
from symdyn.theory.equations import Equations, Signature

_LISTED = 3  # coefficients of a function that is no polynomial


class _DegreeNotation:
    """Degrees count from 0, whereas the printer counts every other index from 1."""

    def __init__(self, network: Network, printer: LatexPrinter) -> None:
        self.network, self.printer = network, printer
        for letter in "VU":
            glyph = printer.notation(make_kernel_function(network, letter).name)
            slope = replace(glyph, above=(*glyph.above, r"\prime"))
            printer.notation.alias(make_kernel_function(network, letter, 1).name, slope)
        target = printer.notation(network.coefficients[1].label)
        printer.notation.alias(
            name_target_square(network).name, Glyph(rf"\|{target}\|", (), ("2",))
        )
        self.k = printer.verbatim("k")

    def at_degree(self, array: sp.IndexedBase, index: sp.Expr) -> sp.Expr:
        shown = str(index).replace(" ", "")
        return self.printer.verbatim(str(self.printer.notation(array.label).with_indices([shown])))

    def __call__(self, formula: sp.Expr) -> sp.Expr:
        """``formula`` with its sums over degrees endless, and its degrees as they are."""
        arrays = (*self.network.coefficients, self.network.array("e"))
        sums = {s for s in formula.atoms(sp.Sum) if s.variables == [DEGREE]}
        every = (self.k, -self.printer.from_one, sp.oo)
        formula = formula.xreplace({total: sp.Sum(self(total.function), every) for total in sums})
        entries = (entry for entry in formula.atoms(sp.Indexed) if entry.base in arrays)
        names = {entry: self.at_degree(entry.base, *entry.indices) for entry in entries}
        return formula.xreplace(names | {DEGREE: self.k, K: self.k})


def _typeset_rows(system: Equations) -> dict[str, Row]:
    rates: dict[str, Row] = {
        q.name: (sp.Derivative(q.symbol, TIME), q.formula) for q in system.rates
    }
    return rates | {each.name: (each.symbol, each.formula) for each in system.observables}


def _typeset_kernel_rows(network: Network, shown: _DegreeNotation) -> dict[str, list[Row]]:
    sigma, phi = network.coefficients
    rows = {}
    for letter, name, array, other in (
        ("V", "s", phi, network.target),
        ("U", "r", sigma, network.activation),
    ):
        x = shown.printer.verbatim(name)
        kernel = make_kernel_function(network, letter)
        series = sp.Sum(sigma[DEGREE] * array[DEGREE] * x**DEGREE, (DEGREE, 0, sp.oo))
        closed = derive_closed_kernel(network.activation, other, x)
        rows[kernel.name] = [(kernel(x), shown(series))]
        if closed is not None:
            rows[kernel.name].append(("", closed))
    return rows


def _typeset_hermite_rows(network: Network, shown: _DegreeNotation) -> dict[str, Row]:
    system = derive_hermite_system(network)
    count, residual = system.definitions
    whole = {network.array("tail")[count.symbol - 1]: 0}
    rows = {
        name: (left, shown(right.xreplace(whole)) if isinstance(right, sp.Expr) else right)
        for name, (left, *_, right) in _typeset_rows(system).items()
    }
    coefficient = (
        shown(move_to_indices(residual.symbol, DEGREE)),
        shown(move_to_indices(residual.formula, DEGREE)),
    )
    return {residual.name: coefficient} | rows


def write_network_excerpts(network: Network, names: Sequence[str], line: float) -> str:
    """The named equations, followed by the kernels or the residual that they are written in."""
    printer = make_printer(network.problem, line=line)
    shown = _DegreeNotation(network, printer)
    kernels = _typeset_kernel_rows(network, shown)
    if network.problem.mean_field:
        rows, terms = _typeset_hermite_rows(network, shown), [network.name("e")]
    else:
        rows, terms = _typeset_rows(derive_exact_kernels(network)), list(kernels)
    known = {name: [row] for name, row in rows.items()} | kernels
    known |= {f"{v.name}'": known[v.name] for v in network.problem.variables if v.name in known}
    for name in names:
        if name not in known:
            raise ArgumentError(f"no equation {quote(name)}{suggest_name(name, known)}")
    wanted = dict.fromkeys([*names, *([] if kernels.keys() >= set(names) else terms)])
    return layout.typeset_equations(printer, [row for name in wanted for row in known[name]]) + "\n"


def _typeset_coefficients(
    formula: sp.Expr, array: sp.IndexedBase, shown: _DegreeNotation
) -> list[Row]:
    rows: list[Row] = []
    values: list[sp.Expr] = []
    if bound_degree(formula, [Z]) is not None:
        values = convert_polynomial(formula)
    else:
        with suppress(UnsupportedError):
            first, term = find_general_term(formula) or (_LISTED, None)
            values = compute_exact_coefficients(formula, first)
            if term is not None:
                left = shown.printer(shown.at_degree(array, DEGREE))
                rows.append((rf"{left}\ (k \ge {first})", shown(term)))
    return [*((shown.at_degree(array, k), value) for k, value in enumerate(values)), *rows]


def _write_kernels(page: Document, network: Network, shown: _DegreeNotation) -> None:
    page.section("Hermite coefficients and kernels")
    z, functions = page.printer.verbatim("z"), (network.activation, network.target)
    page.text("The activation and the target are")
    page.compact(
        (f"{page.printer.notation(array.label)}(z)", formula.xreplace({Z: z}))
        for array, formula in zip(network.coefficients, functions, strict=True)
    )
    page.text(
        r"A subscript $k$ marks the coefficient of $\mathrm{He}_k(z)/\sqrt{k!}$, and "
        f"{page.math(name_target_square(network))} is the target's mean square."
    )
    for array, formula in zip(network.coefficients, functions, strict=True):
        if rows := _typeset_coefficients(formula, array, shown):
            page.compact(rows)
    page.text(
        "For two standard normal variables with a given correlation, the mean of the activation "
        "of one times the target, or the activation, of the other is"
    )
    page.equations(row for rows in _typeset_kernel_rows(network, shown).values() for row in rows)


def _write_mean_field(page: Document, network: Network, shown: _DegreeNotation) -> None:
    along, weight = network.alignment.symbol, network.problem.particle_weight
    page.section("Mean field")
    page.text(
        f"Put ${page.printer(network.gram.symbol)} = "
        f"{page.printer(along * move_to_indices(along, J))}$ for "
        f"all {page.math(I + 1)} and {page.math(J + 1)}, equal ones included"
        + (f", and give each unit the weight {page.math(weight)} in sums" if weight else "")
        + ". Then"
    )
    page.equations(_typeset_rows(derive_mean_field_kernels(network)).values())
    page.text("In the Hermite coefficients of the residual, the same system is")
    page.equations(_typeset_hermite_rows(network, shown).values())
    with suppress(UnsupportedError):
        law = derive_continuity(network)
        page.section("The continuity equation")
        density, fluxes, rows = page.printer(law.density), "", list[Row]()
        for x, velocity in zip(law.coordinates, law.velocities, strict=True):
            name = page.printer.special(r"\Psi", page.printer(x))
            flux = put_in_brackets(f"{page.printer.notation(law.density.name)} {name}")
            fluxes += rf" + \partial_{{{page.printer(x)}}} {flux}"
            means = {
                i: mean(i.function / i.function.atoms(law.density.func).pop())
                for i in velocity.atoms(sp.Integral)
            }
            rows.append((name, velocity.xreplace(means)))
        page.text(
            f"The law ${density}$ of a unit, whose characteristics are the paths above, obeys"
        )
        rate = rf"\partial_{{{page.printer(TIME)}}} {page.printer.notation(law.density.name)}"
        page.equations([(rate + fluxes, "0"), *rows])
        page.text("Angle brackets are the mean over a second, primed unit with the same law.")


def write_network_sections(page: Document, network: Network) -> None:
    problem, exact = network.problem, derive_exact_kernels(network)
    shown = _DegreeNotation(network, page.printer)
    whole = replace(exact, signature=Signature.of(problem))
    write_data(page, problem)
    declared.write_training(page, problem)
    declared.write_state(page, whole)
    declared.write_start(page, whole)
    _write_kernels(page, network, shown)
    page.section("The exact flow")
    page.text("In any dimension, the state and the observables follow")
    page.equations(_typeset_rows(exact).values())
    if problem.mean_field:
        _write_mean_field(page, network, shown)
