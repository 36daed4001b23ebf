"""The equations of exchangeable units, from those of all units with the width a symbol.

Every sum is split by which of its indices are equal. A named average is then called on its
moments, which are the few overlaps of the ansatz.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name, choose_numbered_name
from symdyn.gaussian.average import Average
from symdyn.gaussian.merging import merge_copies
from symdyn.model.axes import I, J, axes_of, find_free_indices
from symdyn.model.declaration import name_block_index
from symdyn.model.functions import Kinked
from symdyn.model.inputs import BLOCK
from symdyn.model.limits import count_nodes
from symdyn.model.symmetric.declaration import ClassVariable, SymmetricProblem, list_named_axes
from symdyn.model.symmetric.splitting import Labels, Place, Splitter
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.presentation import gather_by_function, is_short, write_out_average

MAX_MOMENTS = 60_000
"""In all the calls of averages that the sums split into."""

_MOST_ORDERS = 48


def reduce_equations(signature: Signature, whole: Equations) -> Equations:
    """``whole`` has the equations of all units, and ``signature`` is a symmetric problem's."""
    assert isinstance(signature.declaration, SymmetricProblem)
    return _EquationSplitter(signature.declaration, whole).reduce_all(signature)


def split_example(reduced: Equations, whole: Equations) -> list[tuple[sp.Expr, sp.Expr]]:
    """The shortest sum of a rate that has a free index, and its value in each class of those."""
    assert isinstance(reduced.declaration, SymmetricProblem)
    splitter = _EquationSplitter(reduced.declaration, whole)
    splitter.reduce_all(reduced.signature)  # which gives the averages their names
    totals = [
        (total, rate)
        for rate in whole.rates
        for total in sp.ordered(rate.formula.atoms(sp.Sum))
        if not rate.is_by_block and find_free_indices(total) == dict(rate.axes).keys() != set()
    ]
    if not totals:
        return []
    total, rate = min(
        totals, key=lambda each: (-len(each[1].shape), len(each[0].limits), count_nodes(each[0]))
    )
    rows = []
    for labels in splitter.list_cases(rate.axes):
        shown = total.xreplace({J: I}) if len(set(labels.values())) == 1 else total
        rows.append((shown, gather_by_function(splitter.split(total, labels))))
    return rows


def _sum_over_blocks(declaration: SymmetricProblem) -> Iterator[Quantity]:
    """What a result reports of the state, beyond the blocks' own parts."""
    state = declaration.class_variables
    for name, array, _, is_other in declaration.reported:
        if name in declaration.outputs:
            source = declaration.problem.block_variables[array.variable].name
            parts = (x for x in state if x.source == source and x.is_other == is_other)
            split = declaration.make_splitter().split
            terms = (split(array.weight, {BLOCK: sp.Integer(x.place[0])}) * x.symbol for x in parts)
            yield Quantity(name, sp.Add(*terms))


class _EquationSplitter(Splitter):
    """It collects the definitions and the averages that the split formulas need."""

    def __init__(self, declaration: SymmetricProblem, whole: Equations) -> None:
        super().__init__(declaration.sets, self._look_up_entry)
        self._declaration, self._whole = declaration, whole
        self._entries = dict(declaration.entries)
        self._defined = {each.name: each for each in whole.definitions}
        self._taken = declaration.taken_names | self._defined.keys() | {"t"}
        self._taken |= {average.name for average in whole.averages}
        self._definitions: list[Quantity] = []
        self._averages = {average: average for average in whole.averages}
        self._calls: dict[tuple[Average, tuple[sp.Expr, ...]], sp.Expr] = {}
        self._moments = 0
        self._lengths = {
            variable.symbol: variable.start
            for variable in declaration.variables
            if variable.holds_lengths
            and not declaration.problem.inputs.blocks
            and declaration.problem.step.keeps_length((variable.pair or ("",))[0])
        }

    def reduce_all(self, signature: Signature) -> Equations:
        declaration, whole = self._declaration, self._whole
        rates = tuple(map(self._reduce_rate, declaration.class_variables))
        observed = (
            *_sum_over_blocks(declaration),
            *map(self._reduce_observable, whole.observables),
        )
        equations = Equations(
            signature, rates, observed, tuple(self._definitions), kinked=whole.kinked
        )
        formulas = [each.formula for each in (*rates, *observed)]
        definitions = equations.select_definitions(formulas)
        called = sp.Tuple(*formulas, *(each.formula for each in definitions)).atoms(AppliedUndef)
        names = {call.name for call in called}
        averages = tuple(each for each in self._averages.values() if each.name in names)
        return replace(equations, definitions=definitions, averages=averages)

    def _reduce_rate(self, variable: ClassVariable) -> Quantity:
        if variable.symbol in self._lengths:
            return Quantity(variable.name, sp.S.Zero)
        rate = next(each for each in self._whole.rates if each.name == variable.source)
        formula = self._reduce_entry(rate, variable.place, f"the rate of {variable.name}")
        return Quantity(variable.name, formula)

    def _reduce_observable(self, observable: Quantity) -> Quantity:
        entry = f"observables.{observable.name}"
        return Quantity(observable.name, self._reduce_entry(observable, (), entry))

    def _reduce_entry(self, quantity: Quantity, place: Place, entry: str) -> sp.Expr:
        formula = name_block_index(quantity.formula) if quantity.is_by_block else quantity.formula
        cases = self.list_cases(list_named_axes(quantity.shape, quantity.is_by_block))
        labels = next(x for x in cases if self.find_place(tuple(x.values())) == place)
        try:
            brackets: dict[sp.Expr, sp.Expr] = {}
            for rate, bracket in map(_take_out_rate, sp.Add.make_args(formula)):
                rate = self.split(rate, labels)
                brackets[rate] = brackets.get(rate, 0) + self.split(bracket, labels)
        except UnsupportedError as error:
            raise UnsupportedError(f"{entry}: {error}") from None
        return sp.Add(*(rate * gather_by_function(x) for rate, x in brackets.items()))

    def _look_up_entry(self, name: str, place: Place) -> sp.Expr:
        if (name, place) not in self._entries:
            self._entries[name, place] = self._define(self._defined[name], place)
        value = self._entries[name, place]
        return self._lengths.get(value, value)

    def _define(self, definition: Quantity, place: Place) -> sp.Expr:
        """An entry of a defined array is written out, unless it holds a function."""
        formula, name = self._reduce_entry(definition, place, definition.name), definition.name
        if definition.shape and not formula.has(sp.Function):
            return formula
        if definition.shape or name in self._declaration.outputs:
            blocks, is_by_block = self._declaration.problem.inputs.blocks, definition.is_by_block
            name += "_other" if 1 in place[is_by_block:] else ""
            name += f"_{blocks.names[place[0]]}" if blocks and is_by_block else ""
            if name != definition.name or name in self._declaration.outputs:
                self._taken.add(name := choose_name(name, self._taken))
        self._definitions.append(Quantity(name, formula))
        return sp.Symbol(name)

    def _split_node(self, expr: sp.Expr, labels: Labels) -> sp.Expr:
        if average := self._whole.average_of(expr):
            return self._call_average(average, _bind_indices(expr, labels))
        name = expr.name if isinstance(expr, sp.Symbol) and not expr.is_integer else ""
        if name in self._defined or (name, ()) in self._entries:
            return self._look_up_entry(name, ())
        return super()._split_node(expr, labels)

    def _call_average(self, average: Average, call: sp.Expr) -> sp.Expr:
        """A kink makes a formula 0/0 where two fields are one, and quadrature gains from fewer."""
        self._moments += len(average.moments)
        if self._moments > MAX_MOMENTS:
            raise UnsupportedError(
                f"split by which units are the same, its averages have more than {MAX_MOMENTS:,} "
                "moments, which is too many for reduction.symmetric"
            )
        values = [self.split(argument) for argument in self._whole.arguments(call)]
        count = len(average.moments)
        moments, extras = values[:count], values[count:]
        fields = call.args[: len(call.args) - len(extras)][-len(average.fields) :]
        has_copies = len(set(fields)) < len(fields)
        if has_copies and (average.integrand.has(Kinked) or not average.exact):
            leaders, twins = tuple(map(fields.index, fields)), tuple(map(extras.index, extras))
            if (merged := merge_copies(average, leaders, twins)) is None:
                return sp.S.Zero
            moments = average.select_moments(moments, merged.fields)
            average, extras = merged.average, [extras[k] for k in merged.extras]
        key = average, (*_order_fields(average, moments), *extras)
        if key not in self._calls:
            self._calls[key] = self._write_call(*key)
        return self._calls[key]

    def _write_call(self, average: Average, arguments: tuple[sp.Expr, ...]) -> sp.Expr:
        is_polynomial = bool(average.integrand.is_polynomial(*average.fields))
        if is_short(average, is_polynomial) and (is_polynomial or len(average.fields) <= 2):
            slots = dict(zip((*average.moments, *average.extras), arguments, strict=True))
            value = write_out_average(average, slots, self._declaration.problem.inputs.variances)
            if not value.has(sp.zoo, sp.nan):
                return value
        if average not in self._averages:
            self._taken.add(name := choose_numbered_name("I_", self._taken))
            self._averages[average] = replace(average, name=name)
        return sp.Function(self._averages[average].name)(*arguments)


def _take_out_rate(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """What multiplies the longest bracket of a term, and that bracket."""
    factors = sp.Mul.make_args(term)
    if not (bracket := max(factors, key=count_nodes)).is_Add:
        return sp.S.One, term
    return sp.Mul(*(factor for factor in factors if factor is not bracket)), bracket


def _bind_indices(expr: sp.Expr, labels: Labels) -> sp.Expr:
    """``expr`` with labels for its free indices. A sum in it may use one's name for its own."""
    if isinstance(expr, sp.Sum):
        free = {index: x for index, x in labels.items() if index not in dict(axes_of(expr))}
        return sp.Sum(_bind_indices(expr.function, free), *expr.limits)
    if expr.has(sp.Sum):
        return expr.func(*(_bind_indices(argument, labels) for argument in expr.args))
    return expr.xreplace(labels)


def _order_fields(average: Average, moments: list[sp.Expr]) -> list[sp.Expr]:
    """The moments with the fields that can be swapped in one order, so that equal calls look it.

    Of many fields only one order is tried, so a few equal calls may go on looking different.
    """
    values = list(sp.ordered(set(moments)))
    ranks, positions = [values.index(x) for x in moments], range(len(average.fields))
    orders: list[Iterable[Sequence[int]]] = [itertools.permutations(x) for x in average.groups]
    if math.prod(math.factorial(len(group)) for group in average.groups) > _MOST_ORDERS:
        rows = [sorted(average.select_moments(ranks, (a, b)) for b in positions) for a in positions]
        orders = [[sorted(group, key=rows.__getitem__)] for group in average.groups]
    candidates = []
    for groups in itertools.product(*orders):
        moved = dict(zip(itertools.chain(*average.groups), itertools.chain(*groups), strict=True))
        candidates.append(average.select_moments(ranks, [moved.get(k, k) for k in positions]))
    return [values[rank] for rank in min(candidates)]
