"""A model's equations with every sum, abbreviation and average written out, entry by entry."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import UnsupportedError
from symdyn.formulas.names import name_entry
from symdyn.formulas.series.tidy import rebuild_node
from symdyn.formulas.written_averages import write_average
from symdyn.gaussian.average import Average
from symdyn.model.axes import axes_of, find_summed_sizes, indices_of, move_to_indices, name_of
from symdyn.model.declaration import TIME, LearningProblem
from symdyn.model.functions import erfc
from symdyn.model.inputs import BLOCK
from symdyn.model.limits import count_nodes
from symdyn.model.stable.identities import apply_identities, take_logarithm
from symdyn.model.stable.rewriting import remove_patches
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.values import resolve_shape
from symdyn.solve.formulation import Formulation
from symdyn.theory.equations import Equations, write_at_indices
from symdyn.theory.sampling import Sampled

MAX_PARTS = 40_000
_MOST_REWRITTEN = 2000  # nodes


def convert_to_fraction(value: float) -> sp.Rational:
    """The number that was most likely meant, such as 1/3."""
    simple = Fraction(value).limit_denominator(10_000)
    is_simple = math.isclose(simple, value, rel_tol=4e-16)
    return sp.Rational(simple) if is_simple else sp.Rational(repr(float(value)))


@lru_cache(maxsize=50_000)
def _is_undefined(expr: sp.Basic) -> bool:
    return expr is sp.nan or expr is sp.zoo or any(map(_is_undefined, expr.args))


def _list_widths(equations: Equations) -> set[sp.Symbol]:
    """The parameters that count the entries of the state, or the terms of a sum."""
    quantities = (*equations.rates, *equations.observables, *equations.definitions)
    sizes = [size for each in equations.variables for size in each.shape]
    sizes += find_summed_sizes(sp.Tuple(*(each.formula for each in quantities)))
    if isinstance(equations.declaration, LearningProblem):  # whose sums were written out before
        sizes += dict(equations.signature.widths)
    return sp.Tuple(*sizes).free_symbols


class EntryWriter:
    """``states`` has a symbol for each place in the flat state.

    ``parameters`` gathers those that stay symbols, and ``fixed`` those whose values were put in.
    Equal entries of an array share a symbol.
    """

    def __init__(self, formulation: Formulation, equations: Equations) -> None:
        self.formulation, self.equations = formulation, equations
        self.parameters: dict[sp.Symbol, sp.Rational] = {}
        self.fixed: dict[str, sp.Expr | None] = {}
        self.states: dict[int, sp.Symbol] = {}
        for variable in equations.variables:
            for index, place in np.ndenumerate(formulation.positions[variable.name]):
                self.states.setdefault(int(place), sp.Symbol(name_entry(variable.name, index)))
        self._definitions = {each.name: each for each in equations.definitions}
        for width in sp.ordered(_list_widths(equations)):
            self.fixed[width.name] = convert_to_fraction(float(formulation.numbers[width.name]))
        self._written: dict[sp.Basic, sp.Expr] = {}

    def list_rates(self) -> Iterator[tuple[int, sp.Expr, sp.Expr]]:
        """Each place in the flat state, with the formulas of its rate and its start."""
        for variable, rate in zip(self.equations.variables, self.equations.rates, strict=True):
            for index, place in np.ndenumerate(self.formulation.positions[variable.name]):
                if self.states[int(place)].name == name_entry(variable.name, index):
                    indices = [sp.Integer(k) for k in index]
                    start = move_to_indices(variable.start, *indices)
                    yield int(place), write_at_indices(rate, *indices), start

    def write(self, formula: sp.Expr) -> sp.Expr:
        written = self._visit(formula)
        # An exponential beside 1 - erf is huge times tiny, so the terms must be joined first.
        if count_nodes(written) < _MOST_REWRITTEN and written.has(sp.exp) and written.has(sp.erf):
            joined = remove_patches(apply_identities(written))
            written = joined if joined.has(erfc) else written
        if count_nodes(written) < _MOST_REWRITTEN:  # log(1 + x) loses every digit in the end
            written = written.replace(sp.log, lambda x: remove_patches(take_logarithm(x)))
        if _is_undefined(written):
            raise UnsupportedError("written out entry by entry, the equations hold a 0/0")
        return written

    def _visit(self, node: sp.Basic) -> sp.Expr:
        if node not in self._written:
            if len(self._written) > MAX_PARTS:
                raise UnsupportedError(
                    f"written out, the equations have more than {MAX_PARTS:,} parts; choose "
                    "smaller widths, or [reduction] symmetric = true"
                )
            self._written[node] = self._write_node(node)
        return self._written[node]

    def _write_node(self, node: sp.Basic) -> sp.Expr:
        if isinstance(node, sp.Sum):
            indices, sizes = zip(*axes_of(node), strict=True)
            places = np.ndindex(resolve_shape(sizes, self.formulation.numbers))
            cases = (dict(zip(indices, map(sp.Integer, at), strict=True)) for at in places)
            return sp.Add(*(self._visit(node.function.xreplace(case)) for case in cases))
        if isinstance(node, sp.Symbol | sp.Indexed) and node != TIME:
            return self._write_entry(name_of(node), tuple(map(int, indices_of(node))))
        if isinstance(node, Sampled):
            raise UnsupportedError("an average is sampled, and so has no formula")
        if isinstance(node, AppliedUndef) and (average := self.equations.average_of(node)):
            return self._write_average(average, node)
        return rebuild_node(node, tuple(map(self._visit, node.args))) if node.args else node

    def _write_entry(self, name: str, index: tuple[int, ...]) -> sp.Expr:
        numbers, tables = self.formulation.numbers, self.equations.declaration.tables
        if name in self._definitions:
            return self._visit(write_at_indices(self._definitions[name], *map(sp.Integer, index)))
        if name in self.formulation.positions:
            return self.states[int(self.formulation.positions[name][index])]
        if name in tables and self._is_scalar(filling := tables[name].value):
            is_filled = not tables[name].diagonal or index[0] == index[1]
            return self._visit(filling) if is_filled else sp.S.Zero
        array = np.asarray(numbers[name])
        value = convert_to_fraction(float(array[index]))
        if index:
            shown = str(tables[name].value) if name in tables else name
            name = shown if shown in numbers and np.shape(numbers[shown]) == array.shape else name
            self.fixed[name] = None
        elif value == 0:
            self.fixed[name] = value
        if (index and abs(value) in (0, 1)) or self.fixed.get(name) is not None:
            return value
        symbol = sp.Symbol(name_entry(name, np.argwhere(array == array[index])[0].tolist()))
        self.parameters[symbol] = value
        return symbol

    def _is_scalar(self, value: sp.Expr | np.ndarray) -> bool:
        if not isinstance(value, sp.Expr) or value.has(AppliedUndef, sp.Indexed):
            return False
        return not any(np.ndim(self.formulation.numbers[x.name]) for x in value.free_symbols)

    def _write_average(self, average: Average, call: sp.Expr) -> sp.Expr:
        arguments = map(self._visit, self.equations.arguments(call))
        values = dict(zip((*average.moments, *average.extras), arguments, strict=True))
        return write_average(average, values, {TIME, *self.states.values()})

    def list_gram_matrices(self) -> list[tuple[sp.Matrix, int]]:
        """That of each block, and how many of its first rows belong to trained vectors."""
        problem, instance = self.equations.declaration, self.formulation.instance
        if isinstance(problem, SymmetricProblem):
            return [(m.applyfunc(self._visit), count) for m, count in problem.gram_sectors()]
        if not isinstance(problem, LearningProblem):
            return []
        units = [
            (layer.unit(sp.Integer(k)), layer.trained)
            for layer in problem.vectors
            for k in range(math.prod(instance.shape(layer)))
        ]
        rows = [
            [problem.block_overlap(a, b, start=not (moves or other)) for b, other in units]
            for a, moves in units
        ]
        matrices = (
            sp.Matrix(rows).xreplace({BLOCK: sp.Integer(block)})
            for block in range(instance.count_blocks())
        )
        return [
            (each.applyfunc(self._visit), sum(moves for _, moves in units)) for each in matrices
        ]

    def list_outputs(self) -> dict[str, sp.Expr]:
        """The formula, not yet written out, of each entry that a result reports."""
        problem, positions = self.equations.declaration, self.formulation.positions
        parts = {each.whole: each.name for each in self.equations.variables if each.whole}
        outputs = {}
        for name, variable, weight in problem.readouts or [(x, x, sp.S.One) for x in positions]:
            held = parts.get(variable, variable)
            shape = positions[held].shape
            for index in np.ndindex(shape[1:] if variable in parts else shape):
                base = sp.IndexedBase(held)
                outputs[name_entry(name, index)] = (
                    sp.Add(*(weight.subs(BLOCK, b) * base[(b, *index)] for b in range(shape[0])))
                    if variable in parts
                    else base[index]
                    if index
                    else sp.Symbol(held)
                )
        return outputs | {each.name: each.formula for each in self.equations.observables}
