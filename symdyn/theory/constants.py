"""Setting a constant of the derived equations, such as a label imbalance, like a parameter."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import ModelError, UnsupportedError, quote, suggest_name
from symdyn.core.roots import bisect
from symdyn.gaussian.orthants import Orthant
from symdyn.model.axes import find_atoms_named
from symdyn.model.declaration import TIME, Declaration, LearningProblem, Value
from symdyn.model.evaluate import evaluate
from symdyn.model.instance import Instance, add_staircases, instantiate
from symdyn.model.spelling import as_data
from symdyn.model.tangents import add_table_tangents, evaluate_tangent, spread_tangents
from symdyn.model.values import Numbers, read_value, resolve_parameters
from symdyn.theory.averager import derive_constants
from symdyn.theory.derivation import derive_equations, find_fixed_widths
from symdyn.theory.equations import Signature

_MAGNITUDES = (0.0, *np.geomspace(1e-6, 1e9, 16))


def configure(
    declaration: Declaration, changes: Mapping[str, Any], settings: Mapping[str, Any] | None = None
) -> Instance:
    """`instantiate` with ``changes`` on top of ``settings``; either may name a derived constant.

    The parameter behind such a constant is solved for, anew after every later change, until that
    parameter is itself set.
    """
    declaration, given = (
        declaration.learning or declaration,
        as_data({**(settings or {}), **changes}),
    )
    known = {*declaration.parameters, *declaration.functions}
    if given.keys() <= known or (declaration.learning and declaration.learning.is_symmetric):
        return instantiate(declaration, given)
    functions = {name: value for name, value in given.items() if name in declaration.functions}
    base = instantiate(declaration, functions)
    targets, given = {}, {name: value for name, value in given.items() if name not in functions}
    named = list_settable_constants(base)
    for name, (formula, parameter) in named.items():
        if name in changes and parameter in changes:
            raise ModelError(f"{name} is another way to give {parameter}; set only one of them")
        if name in given and parameter in changes:
            del given[name]
        elif name in given:
            targets[name] = formula, parameter
    plain = {name: value for name, value in given.items() if name not in targets}
    for name in plain:
        if name not in known:
            raise ModelError(
                f"unknown parameter {quote(name)}{suggest_name(name, {*known, *named})}"
            )
    if not targets:
        return instantiate(base.declaration, plain)
    numbers = solve_for_numbers(list_parameter_values(declaration, given), targets)
    for name in targets:
        if np.ndim(numbers[name]):
            raise ModelError(f"{name} must be one number")
    solved = {parameter: numbers[parameter] for _, parameter in targets.values()}
    try:
        instance = instantiate(base.declaration, plain | solved)
    except ModelError as error:
        origin = ", ".join(f"{n} gives {p} = {solved[p]:.6g}" for n, (_, p) in targets.items())
        raise ModelError(f"{error} ({origin})") from None
    moving = instance.declaration.staircases.values if instance.declaration.staircases else {}
    for name, (formula, parameter) in targets.items():
        if isinstance(given[name], dict) or find_atoms_named(formula, moving):
            raise ModelError(f"{name} is set, and would change in time; set {parameter} instead")
    return replace(instance, settings=given)


def list_own_numbers(instance: Instance) -> Numbers:
    """Its numbers, with each parameter as it was given and not as a table has stretched it."""
    declaration, numbers = instance.declaration, instance.numbers
    if not (stretched := declaration.tables.keys() & declaration.parameters.keys()):
        return dict(numbers)
    given = {name: x for name, x in instance.settings.items() if name in stretched}
    values = {name: np.asarray(numbers[name]) for name in declaration.parameters}
    values |= {name: declaration.parameters[name] for name in stretched}
    values |= {name: read_value(x, values, name) for name, x in given.items()}
    return numbers | resolve_parameters(values)


def differentiate_numbers(instance: Instance, name: str, direction: Any) -> Numbers:
    """The tangents of all numbers as a parameter or a constant is set to other values.

    As in `configure`, formulas in it follow, and any constant that is set keeps its value.
    """
    declaration = instance.declaration.learning or instance.declaration
    settings, numbers = instance.settings, list_own_numbers(instance)
    targets = {}
    if {name, *settings} - declaration.parameters.keys():
        named = list_settable_constants(instantiate(declaration, {})).items()
        targets = {x: each for x, each in named if x in (name, *settings) and each[1] != name}
        numbers |= {x: evaluate(formula, numbers, x) for x, (formula, _) in targets.items()}
    values = list_parameter_values(declaration, settings) | {name: np.array(0.0)}
    values |= {parameter: np.array(0.0) for _, parameter in targets.values()}

    def find_mismatches(seeds: Numbers) -> list[float]:
        tangents = spread_tangents(values, numbers, seeds)
        return [
            evaluate_tangent(formula, numbers, tangents, x) - tangents.get(x, 0.0)
            for x, (formula, _) in targets.items()
        ]

    seeds = {name: direction}
    if solved := [parameter for _, parameter in targets.values()]:
        slopes = np.transpose([find_mismatches({parameter: 1.0}) for parameter in solved])
        seeds |= dict(zip(solved, -np.linalg.solve(slopes, find_mismatches(seeds)), strict=True))
    tangents = spread_tangents(values, numbers, seeds)
    return add_table_tangents(instance.declaration.tables, numbers, tangents)


def list_settable_constants(instance: Instance) -> dict[str, tuple[sp.Expr, str]]:
    """The formula of each constant that can be set, and the parameter that is then solved for."""
    problem = instance.declaration
    if not isinstance(problem, LearningProblem):
        return {}
    if not problem.constants:
        return _list_undeclared_constants(instance, problem)
    found = {}
    for name, formula in derive_constants(problem).items():
        parameter = problem.constants[name].sets
        if formula.atoms(AppliedUndef, Orthant) or formula.has(TIME):
            raise ModelError(f"constants.{name}: its mean is no elementary, constant formula")
        if parameter not in list_continuous_parameters(instance):
            raise ModelError(f"constants.{name}.sets: {parameter} is an array or a width")
        found[name] = formula, parameter
    return found


def _list_undeclared_constants(
    instance: Instance, problem: LearningProblem
) -> dict[str, tuple[sp.Expr, str]]:
    """A model that declares no constants can set those that its equations abbreviate.

    Each sets that one of its parameters which the least else depends on: an overlap before a
    variance.
    """
    try:
        equations = derive_equations(Signature.of(problem, find_fixed_widths(instance)))
    except UnsupportedError:
        return {}
    found = {}
    for definition in equations.definitions:
        formula = equations.written_out(definition.formula)
        names = {str(symbol) for symbol in formula.free_symbols}
        scalars = [name for name in list_continuous_parameters(instance) if name in names]
        is_constant = not (definition.shape or formula.atoms(AppliedUndef))
        if scalars and is_constant and names <= problem.parameters.keys():
            uses = {
                name: (
                    any(variance.has(sp.Symbol(name)) for variance in problem.inputs.variances),
                    sum(other.formula.has(sp.Symbol(name)) for other in equations.definitions),
                )
                for name in scalars
            }
            found[definition.name] = formula, min(uses, key=uses.__getitem__)
    return found


def list_continuous_parameters(instance: Instance) -> list[str]:
    """The parameters that are single numbers, and no widths."""
    declaration = instance.declaration
    sizes = sp.Tuple(*(size for variable in declaration.variables for size in variable.shape))
    if problem := declaration.learning:
        sizes += tuple(size for variable in problem.variables for size in variable.shape)
        sizes += (problem.step.batch, *(each.count for each in problem.inputs.randoms))
    return [
        name
        for name in declaration.parameters
        if not np.ndim(instance.numbers[name]) and not sizes.has(sp.Symbol(name))
    ]


def list_parameter_values(
    declaration: Declaration, settings: Mapping[str, Any]
) -> dict[str, Value]:
    """The number, array or formula of each parameter, and of each constant that is set."""
    known = (declaration.learning or declaration).parameters
    values = {**known, **{name: read_value(x, known, name) for name, x in settings.items()}}
    return add_staircases(declaration, settings, values)


def solve_for_numbers(
    values: Mapping[str, Value], targets: Mapping[str, tuple[sp.Expr, str]]
) -> Numbers:
    """The numbers, with the parameters behind ``targets`` solved for. Arrays broadcast."""
    values = dict(values)
    for name, (formula, parameter) in targets.items():
        values[parameter] = _solve_for_parameter(
            resolve_parameters(values), name, formula, parameter
        )
    numbers = resolve_parameters(values)
    for name, (formula, parameter) in targets.items():
        if not np.allclose(evaluate(formula, numbers, name), numbers[name], 1e-9, 1e-14):
            raise ModelError(f"{name}: it cannot be met together with the others; set {parameter}")
    return numbers


def _solve_for_parameter(
    numbers: Numbers, name: str, formula: sp.Expr, parameter: str
) -> np.ndarray:
    """The value of ``parameter`` nearest to zero at which the constant is as asked."""

    def side(x: Any) -> Any:
        return np.sign(evaluate(formula, numbers | {parameter: x}, name) - numbers[name])

    low = high = np.where(side(0.0) == 0, 0.0, np.nan)
    for inner, outer in itertools.pairwise(_MAGNITUDES):
        for sign in (1, -1):
            # An exact zero counts at the inner end only, or a limit would pass for a solution.
            found = np.isnan(low) & (side(sign * inner) * side(sign * outer) <= 0)
            found &= side(sign * outer) != 0
            low, high = np.where(found, sign * inner, low), np.where(found, sign * outer, high)
        if not np.isnan(low).any():
            break
    else:
        target = np.broadcast_to(numbers[name], low.shape)[np.isnan(low)][0]
        raise ModelError(f"{name}: no {parameter} makes {formula} equal to {target:g}")
    beyond = side(high)
    return bisect(lambda x: side(x) * beyond > 0, low, high)[0]
