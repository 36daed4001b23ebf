"""What an expansion's formulas assume about the parameters.

Numbers steer a derivation in many places, and a coincidence among them could pass into a formula
unnoticed. So the layers are derived again at other values that meet the assumptions so far. A
parameter that cannot be moved without changing a formula is then assumed to have its value, and
one that cannot be negated to have its sign.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from scipy.optimize import approx_fprime

from symdyn.asymptotics.context import Context, WorkLimit, state_value
from symdyn.asymptotics.engine import find_layers
from symdyn.asymptotics.expansion import Expansion, assemble_expansion
from symdyn.asymptotics.problem import Problem
from symdyn.asymptotics.records import TimeLayer
from symdyn.asymptotics.reduction import list_factors
from symdyn.asymptotics.terms import as_rational
from symdyn.asymptotics.units import varies_by_unit
from symdyn.core.errors import SymdynError

SHIFTS = (0.004, 0.012)
"""A parameter is moved by a share in this range: far above rounding, yet not to other layers."""
NEWTON_STEPS = 8
PROBE_WORK = 560_000
"""The work of all further derivations. What they leave untested is assumed."""


def complete_assumptions(
    expansion: Expansion, problem: Problem, balances: Mapping[int, int]
) -> list[sp.Rel]:
    """Add to the expansion's log all that its formulas need. ``problem`` is as it was read.

    Returns the values at which the constants that are known only as numbers hold.
    """
    context = expansion.context
    for layer in expansion.layers:
        _assume_directions(layer)
    if not (parameters := _list_used_parameters(problem)):
        return []
    work = WorkLimit(max(PROBE_WORK, context.work.spent))
    probe = _Probe(expansion, problem, balances, _list_formulas(expansion), work)
    if (other := probe.derive_nearby(parameters)) is None:
        free: list[sp.Symbol] = []
        for symbol in parameters:
            if found := probe.derive_nearby([*free, symbol]):
                free, other = [*free, symbol], found
            else:
                context.log.assume(state_value(symbol, context.numbers.values[symbol]))
    for symbol in parameters:
        negated = {symbol: -context.numbers.values[symbol]}
        if np.ndim(negated[symbol]) or not _meets_assumptions(context, negated):
            continue
        if not probe.derive_if_alike(negated):
            context.assume_sign(symbol)
    if other is None or all(
        np.allclose(value, other.context.log.constants.get(name, np.nan), rtol=1e-7, atol=0)
        for name, value in context.log.constants.items()
    ):
        return []
    steering = sp.Tuple(*_list_steering_formulas(expansion))
    values = (state_value(x, context.numbers.values[x]) for x in parameters if steering.has(x))
    return [value for value in values if value not in context.log.assumptions]


def _list_used_parameters(problem: Problem) -> list[sp.Symbol]:
    tables = problem.chart.rates, problem.chart.outputs, problem.start, problem.omitted
    used = sp.Tuple(*(formula for table in tables for formula in table.values())).free_symbols
    for formula in (*problem.definitions.values(), *problem.context.log.assumptions):
        used |= formula.free_symbols
    return sorted(used & problem.context.numbers.values.keys(), key=str)


def _meets_assumptions(context: Context, values: Mapping[sp.Symbol, Any]) -> bool:
    """Whether all that has been assumed still holds with these ``values`` changed."""
    for fact in context.log.assumptions:
        if not fact.has(*values) or not context.numbers.knows(fact):
            continue
        gap = fact.lhs - fact.rhs
        is_zero = context.numbers.vanishes(gap, values)
        sign = 0 if is_zero else np.sign(np.real(context.numbers.evaluate(gap, values)))
        if np.any(sign != {"==": 0, ">": 1, "<": -1}[fact.rel_op]):
            return False
    return True


def _assume_directions(layer: TimeLayer) -> None:
    """Assume the signs that decide where a layer goes.

    They are those of its exponents; and for a nonlinear equation in one unknown, those that say
    between which fixed points it starts.
    """
    context, rates = layer.orbit.context, layer.orbit.rates
    signed = [
        power.exp.diff(layer.time)
        for formula in layer.explicit.values()
        for power in sorted(formula.atoms(sp.exp), key=sp.default_sort_key)
    ]
    held = {x: formula for x, formula in layer.explicit.items() if not formula.has(layer.time)}
    for x, rate in rates.items():
        rate = rate.xreplace(held)
        if rate.free_symbols & rates.keys() != {x} or x not in layer.reduced.orders:
            continue
        if layer.entry.is_regular and rate.diff(x).has(x):
            start = {x: layer.entry.starts.get(x, sp.S.Zero)}
            signed += [factor.xreplace(start) for factor in list_factors(rate)]
    for expr in signed:
        factors = sp.Mul.make_args(expr.as_coeff_Mul()[1])
        is_square = all(factor.as_base_exp()[1].is_even for factor in factors)
        if context.numbers.knows(expr) and not varies_by_unit(expr) and not is_square:
            context.assume_sign(expr)


def _list_steering_formulas(expansion: Expansion) -> Iterator[sp.Expr]:
    """All that the numerical orbits depend on."""
    for layer in expansion.layers:
        yield from layer.orbit.rates.values()
        yield from layer.entry.starts.values()


def _list_formulas(expansion: Expansion) -> dict[tuple[Any, ...], sp.Expr]:
    """Every formula and exponent from which the printed ones are made, each under a key."""
    found: dict[tuple[Any, ...], sp.Expr] = {("valid until",): expansion.valid_until}
    for k, layer in enumerate(expansion.layers):
        entry, reduced = layer.entry, layer.reduced
        commons = expansion.commons[k] if k < len(expansion.commons) else {}
        tables: dict[str, Mapping[Any, sp.Expr]] = {
            "time": {"exponent": as_rational(layer.time_exponent), "shift": entry.shift},
            "end": {} if layer.pole is None else {"pole": layer.pole},
            "size": {x: as_rational(size) for x, size in layer.balance.sizes.items()},
            "residual": layer.chart.residuals,
            "equation": reduced.equations,
            "constraint": reduced.constraints,
            "start": entry.starts if entry.is_regular else {},
            "tail": {x: tail.at(layer.time) for x, tail in entry.tails.items()},
            "offset": entry.offsets,
            "solution": {x: solution.formula for x, solution in layer.solved.items()},
            "series": expansion.series[k],
            "common": {x: common.earlier for x, common in commons.items()},
        }
        found |= {(k, name, x): f for name, table in tables.items() for x, f in table.items()}
    if bridge := expansion.bridge:
        found |= {("bridge", x): f for x, f in {**bridge.equations, **bridge.constraints}.items()}
    return found


@dataclass(frozen=True)
class _Probe:
    """Derives an expansion again at other values. All its derivations share one limit of work."""

    expansion: Expansion
    problem: Problem
    balances: Mapping[int, int]
    formulas: Mapping[tuple[Any, ...], sp.Expr]
    work: WorkLimit

    def derive_nearby(self, moved: Sequence[sp.Symbol]) -> Expansion | None:
        """The expansion with these parameters moved a little, if its formulas are the same."""
        return self.derive_if_alike(self._choose_values(moved))

    def derive_if_alike(self, values: Mapping[sp.Symbol, Any]) -> Expansion | None:
        problem = self.problem.at_values(values, self.work)
        own = self.expansion.chain
        dead_end = None if own.beyond else own.obstacle  # which claims nothing about what follows
        try:
            chain = find_layers(problem, self.balances, len(own.layers), dead_end)
            other = assemble_expansion(chain, self.expansion.order)
            formulas = _list_formulas(other)
        except SymdynError:
            return None
        for key, formula in self.formulas.items():
            if key not in formulas:
                return None
            if formula != formulas[key] and not other.context.numbers.vanishes(
                formula - formulas[key]
            ):
                return None
        return other

    def _choose_values(self, moved: Sequence[sp.Symbol]) -> dict[sp.Symbol, Any]:
        """Nearby values at which the assumed equalities still hold."""
        numbers = self.problem.context.numbers
        facts = (fact for fact in self.expansion.context.log.assumptions if fact.rel_op == "==")
        gaps = [fact.lhs - fact.rhs for fact in facts if not isinstance(fact.rhs, sp.Tuple)]
        gaps = [gap for gap in gaps if numbers.knows(gap) and gap.has(*moved)]

        def move(shifts: np.ndarray) -> dict[sp.Symbol, Any]:
            values = {}
            for symbol, shift in zip(moved, shifts.tolist(), strict=True):
                value = numbers.values[symbol]
                # The square breaks a symmetry among the units, and keeps a mean of zero.
                bend = value**2 - numbers.weights @ value**2 if np.ndim(value) else 0.0
                values[symbol] = value + shift * (value + bend / (float(np.abs(value).max()) or 1))
            return values

        def measure_gaps(shifts: np.ndarray) -> np.ndarray:
            return np.hstack([np.real(numbers.evaluate(gap, move(shifts))) for gap in gaps])

        shifts = np.random.default_rng(0).uniform(*SHIFTS, len(moved))
        for _ in range(NEWTON_STEPS if gaps else 0):
            slopes = approx_fprime(shifts, measure_gaps).reshape(-1, len(moved))
            scales = np.abs(slopes).max(axis=1, keepdims=True) + 1e-300
            shifts -= np.linalg.lstsq(slopes / scales, measure_gaps(shifts) / scales[:, 0], 1e-6)[0]
        return move(np.where(np.abs(shifts) < 1e-12, 0.0, shifts))
