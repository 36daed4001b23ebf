"""The sections of a document that lead from the equations of all units to the symmetric ones."""

import itertools
from collections.abc import Iterator

import sympy as sp

from symdyn.core.names import choose_name
from symdyn.latex.frame import Document
from symdyn.latex.layout import Row
from symdyn.model.axes import Axes, Axis, I, J, find_atoms_named, make_axes, make_entry, sum_over
from symdyn.model.symmetric.declaration import SymmetricProblem, list_named_axes
from symdyn.model.symmetric.splitting import IndexSets, Place, Splitter
from symdyn.theory.equations import Equations
from symdyn.theory.presentation import gather_by_function

_SUMMED = sp.symbols("k l", integer=True)


def _name_entry(sets: IndexSets, name: str, axes: Axes, place: Place) -> sp.Expr:
    """The entries of one class, in the indices i and j."""
    widths = [sets.find_width(axis) for axis in axes]
    first = next((width for width in widths if width is not None), None)
    indices = (
        sp.Integer(position) if width is None else J if position or width != first else I
        for width, position in zip(widths, place, strict=True)
    )
    return make_entry(name, *indices)


def _list_ansatz(declaration: SymmetricProblem, whole: Equations) -> Iterator[Row]:
    """The state, and then the constant arrays that the equations read."""
    problem = declaration.problem
    axes = {x.name: list_named_axes(x.shape, bool(x.whole)) for x in problem.state if x.shape}
    extents = {use.name: use.extents for use in problem.uses}
    extents |= {name: table.shape for name, table in problem.tables.items()}
    quantities = (*whole.rates, *whole.observables, *whole.definitions)
    read = sp.Tuple(*(each.formula for each in quantities), *problem.fixed_overlaps.values())
    axes |= {name: make_axes(x) for name, x in extents.items() if find_atoms_named(read, [name])}
    for array, own in axes.items():
        for (name, place), value in declaration.entries.items():
            if name == array:
                yield _name_entry(declaration.sets, name, own, place), value


def write_ansatz(page: Document, declaration: SymmetricProblem, whole: Equations) -> None:
    sets, i, j = declaration.sets, page.printer(I + 1), page.printer(J + 1)
    page.section("The symmetric ansatz")
    text = (
        "Renumbering the units of all layers of one width in the same way changes neither the "
        "problem nor its start. The solution therefore has this symmetry too, and an entry depends "
        "only on which of its indices are equal."
    )
    for size, width in sets.widths:
        if size != width:
            text += f" Here ${page.printer(size)} = {page.printer(width)}$."
    if len(widths := dict.fromkeys(width for _, width in sets.widths)) > 1:
        listed = " and ".join(map(page.math, widths))
        text += (
            f" The widths {listed} differ, so their units are renumbered independently, and an "
            "overlap between two such layers has one value."
        )
    page.text(rf"{text} With ${i} \ne {j}$ among units of one width," if widths else text)
    page.compact(_list_ansatz(declaration, whole))
    page.text(
        "Vectors with such overlaps exist if and only if the matrices below have no negative "
        "eigenvalue. They are the Gram matrices of the layers' sums, and of the differences "
        "between two units, suitably scaled."
    )
    for matrix, _ in declaration.gram_sectors():
        rows = r" \\ ".join(" & ".join(map(page.printer, row)) for row in matrix.tolist())
        page.text(rf"\[\begin{{pmatrix}} {rows} \end{{pmatrix}}\]", new_paragraph=False)


def write_splitting_rule(page: Document, declaration: SymmetricProblem) -> None:
    """The examples are made by the rule itself, for a term that is any array."""
    page.section("Splitting the sums")
    if not declaration.sets.widths:
        page.text("Every layer has one unit, so each sum over units has one term.")
        return
    width, count = declaration.sets.widths[0][1], page.printer.special("n")
    term = sp.Function(choose_name("f", declaration.taken_names))
    page.text(
        f"Let a term ${page.printer.notation(term.name)}$ already read ${count}$ different units. "
        f"A further index is either one of those, or one of the ${page.printer(width)} - {count}$ "
        f"others, which all give the same value. So a sum has ${count} + 1$ terms at any width, "
        "and nested sums are split in turn. With different numbers for different units,"
    )
    splitter = Splitter(declaration.sets, lambda _, place: term(*(k + 1 for k in place)))
    rows: list[Row] = []
    for summed, free in itertools.product((_SUMMED[:1], _SUMMED), ((I,), (I, J))):
        loops = [Axis(index, width) for index in summed]
        *_, labels = splitter.list_cases(tuple(Axis(index, width) for index in free))
        value = splitter.split(sum_over(make_entry("f", *free, *summed), loops), labels)
        shown = term(*range(1, len(free) + 1), *(index + 1 for index in summed))
        rows.append((sum_over(shown, loops), gather_by_function(value)))
    page.equations(rows, numbered=False)
    page.text("A term that needs more units than there are has the factor zero.")
