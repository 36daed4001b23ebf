"""From a model's equations and numbers to a `Problem`."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.asymptotics.context import AssumptionLog, Context, state_value
from symdyn.asymptotics.numbers import KnownNumbers
from symdyn.asymptotics.problem import ModelPart, Problem
from symdyn.asymptotics.records import Chart, Formulas
from symdyn.asymptotics.terms import as_rational
from symdyn.asymptotics.units import Mean, PerUnit, average_over_units
from symdyn.core.errors import ArgumentError, UnsupportedError, quote, suggest_name
from symdyn.gaussian.orthants import Orthant
from symdyn.model.axes import I, move_to_indices, name_of
from symdyn.model.declaration import TIME, Table, Value, Variable
from symdyn.model.functions import array
from symdyn.model.instance import Instance
from symdyn.model.values import read_value, resolve_parameters, stretch_tables
from symdyn.networks.hermite_form import derive_residual_coefficient, derive_velocity, list_state
from symdyn.networks.kernel_form import DEGREE, own_kernel, weight_units
from symdyn.networks.reduction import NetworkFormulation, find_mean_field, write_hermite_form
from symdyn.solve.formulation import Formulation
from symdyn.theory.equations import Equations, Quantity

MAX_UNKNOWNS = 12
"""The most unknowns, each row of units that enters only through averages counting as one."""

MAX_NUMBERS = 1024
"""The most unknowns with every unit counted. The check solves for all of them, stiffly."""

LAST_DEGREE = 3
"""Where the Hermite series of a mean-field model is cut off."""


def find_small_parameter(instance: Instance, small: str | None) -> str:
    declaration = instance.declaration
    name = small or declaration.small
    if name is None:
        scalars = [name for name in declaration.parameters if not np.ndim(instance.numbers[name])]
        raise ArgumentError(
            'the model names no small parameter; put small = "NAME" on the first line of its '
            "file, or of a file that extends it, or give the command asymptotics --small NAME"
            + suggest_name("", scalars)
        )
    if name not in declaration.parameters:
        raise ArgumentError(
            f"no parameter {quote(name)}{suggest_name(name, declaration.parameters)}"
        )
    if np.ndim(instance.numbers[name]):
        raise ArgumentError(f"the small parameter {name} must be one number")
    return name


def read_problem(formulation: Formulation, small: str | None = None) -> Problem:
    name = find_small_parameter(formulation.instance, small)
    if series := find_mean_field(formulation):
        equations, numbers = write_hermite_form(series, LAST_DEGREE)
    else:
        equations, numbers = formulation.derive_equations(), formulation.numbers
    if equations.samplings or formulation.spectrum:
        raise UnsupportedError(
            "an expansion needs formulas, but these equations rest on a rule of points, for a "
            "spectrum or for averages over many fields"
        )
    instance = replace(formulation.instance, numbers=numbers)
    shapes = {instance.shape(variable) for variable in equations.variables} - {()}
    if len(shapes) == 1 and len(shape := shapes.pop()) == 1:
        with suppress(_NotExchangeable):
            problem = _ProblemReader(instance, equations, name, shape[0], bool(series)).problem()
            if series:
                problem = replace(problem, omitted=_read_omitted_terms(series, name))
            means = set().union(*(rate.atoms(Mean) for rate in problem.chart.rates.values()))
            firsts = [Mean(x) for x in problem.chart.rates if isinstance(x, PerUnit)]
            if series or any(average_over_units(mean.args[0]).has(*firsts) for mean in means):
                return problem.split().without_constants()
            if means or shape[0] * len(equations.variables) > MAX_UNKNOWNS:
                return problem.without_constants()
    if series:
        raise UnsupportedError("the units of this mean-field model do not meet through averages")
    try:
        return _ProblemReader(instance, equations, name, None).problem().without_constants()
    except _NotExchangeable:
        raise UnsupportedError(
            "an index is used in a way that an expansion cannot follow"
        ) from None


def read_single_degree(formulation: Formulation, small: str) -> tuple[Formulas, sp.Symbol] | None:
    """The rates of a mean-field model with one degree's term alone, and that degree's symbol."""
    if (reduction := find_mean_field(formulation)) is None:
        return None
    rates, degree, _ = _read_one_degree(reduction, small)
    return rates, degree


def _read_omitted_terms(reduction: NetworkFormulation, small: str) -> Formulas:
    """What the degree after the last would add to the rates, whatever the activation."""
    rates, degree, (activation, target) = _read_one_degree(reduction, small)
    values = {degree: sp.Integer(LAST_DEGREE + 1)}
    if not reduction.phi.past(LAST_DEGREE + 1)[LAST_DEGREE]:
        values[target] = sp.S.Zero
    return {x: (f - f.xreplace({activation: 0})).xreplace(values) for x, f in rates.items()}


def _read_one_degree(
    reduction: NetworkFormulation, small: str
) -> tuple[Formulas, sp.Symbol, list[sp.Symbol]]:
    """Those rates, the degree, and the coefficients of the activation and of the target."""
    network, instance = reduction.network, reduction.instance
    degree = sp.Symbol(network.name("l"))
    names = {a[DEGREE]: sp.Symbol(network.name(f"{a}_l")) for a in network.coefficients}
    residual = weight_units(network, derive_residual_coefficient(network))
    replacements = {**names, sp.KroneckerDelta(DEGREE, 0): sp.S.Zero, DEGREE: degree}
    variables, rates = list_state(network), []
    for variable in variables:
        alone, coupled = derive_velocity(network, variable)
        formula = (alone + residual * coupled).xreplace(replacements)
        rates.append(Quantity(variable.name, formula, variable.shape))
    numbers = instance.numbers | {str(symbol): 1.0 for symbol in (degree, *names.values())}
    equations = Equations(network.mean_field_signature, tuple(rates), ())
    (width,) = instance.shape(network.layer)
    reader = _ProblemReader(replace(instance, numbers=numbers), equations, small, width, True)
    return reader.problem().chart.rates, degree, list(names.values())


class _NotExchangeable(Exception):
    """Units enter other than through averages, so each needs unknowns of its own."""


@dataclass
class _ProblemReader:
    """Rewrites formulas with ``units`` per row; if that is None, with a symbol for each entry."""

    instance: Instance
    equations: Equations
    small: str
    units: int | None
    is_series: bool = False

    def __post_init__(self) -> None:
        declaration = self.instance.declaration
        self.variables = {variable.name: variable for variable in self.equations.variables}
        taken = {"t", *self.instance.numbers, *self.variables, *declaration.outputs}
        self.mass = getattr(declaration, "particle_weight", None) if self.is_series else None
        weights = np.full(self.units or 1, 1 / (self.units or 1))
        if self.mass is not None:
            weights = self.instance.grid(self.mass, weights.shape, "reduction.mass")
        numbers = KnownNumbers({}, weights / weights.sum())
        self.context = Context(sp.Symbol(self.small), numbers, AssumptionLog(taken))
        self.clock = sp.Symbol(self.context.log.claim_name("clock"))
        self.symbols: dict[ModelPart, sp.Symbol] = {}
        settings = self.instance.settings.items()
        changed = {n: read_value(value, declaration.parameters, n) for n, value in settings}
        self.declared: dict[str, Value] = {**declaration.parameters, **changed}
        self.probes = [self._numbers_at(2.0**-k) for k in (4, 8, 16)]

    def _numbers_at(self, small: float) -> dict[str, Any]:
        numbers = {
            **self.instance.numbers,
            **resolve_parameters({**self.declared, self.small: sp.Float(small)}),
        }
        tables: Mapping[str, Table] = self.instance.declaration.tables
        return numbers | stretch_tables(tables, numbers)

    def problem(self) -> Problem:
        entries = [(v, index) for v in self.variables.values() for index in self._indices(v)]
        if sum(self._part(v, index).where == index for v, index in entries) > MAX_UNKNOWNS:
            raise UnsupportedError(
                f"an expansion takes at most {MAX_UNKNOWNS} unknowns; a row of units counts as "
                "one only if the units meet through averages alone, as in a mean-field model"
            )
        if sum(math.prod(self.instance.shape(v)) for v in self.variables.values()) > MAX_NUMBERS:
            raise UnsupportedError(
                f"an expansion takes at most {MAX_NUMBERS:,} unknowns, counting every unit; use "
                "fewer units, which in a mean-field model can be weighted to stand for many"
            )
        for width, _ in self.equations.signature.widths:
            self._assume_values(width)
        formulas = {
            rate.name: self.equations.explicit(rate.formula) for rate in self.equations.rates
        }
        states, rates, start = {}, {}, {}
        for variable, index in entries:
            x = states[ModelPart(variable.name, index)] = self._symbol(self._part(variable, index))
            if x not in rates:
                where = tuple(map(sp.Integer, index))
                rates[x] = self.read(move_to_indices(formulas[variable.name], *where))
                start[x] = self.read(move_to_indices(variable.start, *where))
        timed = any(rate.has(self.clock) for rate in rates.values())
        if timed:
            rates[self.clock], start[self.clock] = sp.S.One, sp.S.Zero
        outputs = {x: x for x in rates}
        for quantity in self.equations.observables:
            with suppress(UnsupportedError, _NotExchangeable):
                formula = self.read(self.equations.explicit(quantity.formula))
                if timed or not formula.has(self.clock):
                    outputs[sp.Symbol(quantity.name)] = formula
        keys = {key.name: key for key in outputs if key not in rates}
        power = None
        if self.is_series:
            overlap = next(variable for variable in self.variables.values() if variable.pair)
            power = sp.Symbol(overlap.name)
            outputs[power] = states[ModelPart(overlap.name)]
        chart = Chart(rates, outputs)
        problem = Problem(self.context, chart, start, states, keys, series_in=power)
        if not any(f.has(self.context.small) for f in (*rates.values(), *start.values())):
            raise ArgumentError(f"neither the equations nor the start depend on {self.small}")
        return replace(problem, clock=self.clock) if timed else problem

    def _indices(self, variable: Variable) -> list[tuple[int, ...]]:
        if self.units:
            return [()]
        self._assume_values(sp.Tuple(*variable.shape))
        shape = self.instance.shape(variable)
        return list(itertools.islice(np.ndindex(shape), MAX_UNKNOWNS**2))

    @staticmethod
    def _part(variable: Variable, index: tuple[int, ...]) -> ModelPart:
        return ModelPart(variable.name, tuple(sorted(index)) if variable.symmetric else index)

    def _symbol(self, part: ModelPart, many: bool = False) -> sp.Symbol:
        if part not in self.symbols:
            variable = self.variables.get(part.name)
            kind = PerUnit if many or (self.units and variable and variable.shape) else sp.Symbol
            label = "_".join(map(str, (part.name, *part.where)))
            self.symbols[part] = kind(self.context.log.claim_name(label) if part.where else label)
        return self.symbols[part]

    def read(self, expr: sp.Expr, unit: sp.Symbol = I) -> sp.Expr:
        """``expr`` in the problem's symbols. ``unit`` is the index that means this unit."""
        self.context.work.spend()
        if expr.is_Float:
            return sp.Rational(repr(float(expr)))
        if expr == TIME:
            return self.clock
        if isinstance(expr, sp.Sum):
            return self._sum(expr, unit)
        if self.mass is not None and expr == move_to_indices(
            self.mass, unit
        ):  # the averages carry it
            return 1 / self.read(next(v.shape[0] for v in self.variables.values() if v.shape))
        if isinstance(expr, sp.Indexed):
            if expr.indices == (unit,) and self.units:
                return self._read_name(ModelPart(name_of(expr)), many=True)
            numbered = all(index.is_Integer for index in expr.indices)
            if not numbered or (self.units and name_of(expr) in self.variables):
                raise _NotExchangeable
            return self._read_name(ModelPart(name_of(expr), tuple(map(int, expr.indices))))
        if isinstance(expr, sp.Symbol):
            if (expr.is_integer and expr.name not in self.instance.numbers) or expr == unit:
                raise _NotExchangeable
            return self._read_name(ModelPart(expr.name))
        if expr.args and not isinstance(expr, AppliedUndef):
            expr = expr.func(*(self.read(part, unit) for part in expr.args))
        if isinstance(expr, AppliedUndef | Orthant | own_kernel):
            raise UnsupportedError(
                f"the average {expr.func} has no elementary closed form, so it cannot be expanded"
            )
        return expr

    def _sum(self, total: sp.Sum, unit: sp.Symbol) -> sp.Expr:
        *inner, (index, _, last) = total.limits
        body = sp.Sum(total.function, *inner) if inner else total.function
        count = int(self.instance.value(last + 1))
        rows = {name_of(e) for e in body.atoms(sp.Indexed) if index in e.indices}
        if self.units and rows & self.variables.keys():
            parts = [body] if not body.has(unit) else sp.Add.make_args(sp.expand(body))
            pairs = [part.as_independent(index, as_Add=False) for part in parts]
            means = (self.read(own, unit) * Mean(self.read(other, index)) for own, other in pairs)
            return self.read(last + 1) * sp.Add(*means)
        if count > 64:
            raise UnsupportedError("an expansion cannot write out a sum of more than 64 terms")
        self._assume_values(last)
        return sp.Add(
            *(self.read(body.xreplace({index: sp.Integer(k)}), unit) for k in range(count))
        )

    def _assume_values(self, formula: Value) -> None:
        """Assume the values of the parameters in ``formula``, whose own value has been used."""
        symbols = formula.atoms(sp.Symbol) if isinstance(formula, sp.Basic) else ()
        for name in sorted({x.name for x in symbols} & (self.declared.keys() - {self.small})):
            self.context.log.assume(state_value(sp.Symbol(name), self.instance.numbers[name]))

    def _read_table(self, table: Table, part: ModelPart) -> sp.Expr | None:
        """An entry of a table as the formula that it was declared with, if it has its own."""
        formula = table.value
        if not isinstance(formula, sp.Basic) or formula.func != array:
            return None
        if np.shape(self.instance.value(formula)) != np.shape(self.instance.numbers[part.name]):
            return None
        for index in part.where:
            formula = formula.args[index] if formula.func == array else formula
        values = (self.instance.numbers.get(x.name, []) for x in formula.atoms(sp.Symbol))
        if formula.has(AppliedUndef) or any(map(np.ndim, values)):
            return None
        return self.read(formula)

    def _read_name(self, part: ModelPart, many: bool = False) -> sp.Expr:
        """An unknown, or a parameter with its dependence on the small one brought out."""
        if part.name in self.variables:
            return self._symbol(self._part(self.variables[part.name], part.where))
        if part.name == self.small:
            return self.context.small
        tables: Mapping[str, Table] = self.instance.declaration.tables
        is_named = part.name not in tables or part.name in self.declared
        if not is_named and (entry := self._read_table(tables[part.name], part)) is not None:
            return entry
        values = [np.asarray(numbers[part.name])[part.where] for numbers in self.probes]
        symbol = self._symbol(part, many)
        power = Fraction()
        if not np.array_equal(values[0], values[1]):
            formula = self.declared.get(part.name)
            if isinstance(formula, sp.Basic) and not np.ndim(self.instance.numbers[part.name]):
                return self.read(formula)
            ratio = np.abs(values[0]).max() / np.abs(values[1]).max()
            power = Fraction(math.log2(ratio) / 4).limit_denominator(100)
            if not np.allclose(values[2] * 2.0 ** (12 * float(power)), values[0], 1e-9, 0):
                raise UnsupportedError(
                    f"the array {part.name} must be a constant times one power of {self.small}"
                )
            values[0] = values[0] * 2.0 ** (4 * float(power))
        if not values[0].any():
            if is_named:
                self.context.log.assume(sp.Eq(symbol, 0, evaluate=False))
            else:
                self._assume_values(tables[part.name].value)
            return sp.S.Zero
        size = self.context.small ** as_rational(power)
        if not is_named and not many:
            self._assume_values(tables[part.name].value)
            return sp.Rational(repr(float(values[0]))) * size
        self.context.numbers.values[symbol] = values[0] if many else float(values[0])
        return symbol * size
