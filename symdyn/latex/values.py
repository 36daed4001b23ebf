"""Put the parameters' values into a manuscript, so that what they switch off leaves it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import UnsupportedError, check_known
from symdyn.gaussian.average import Average
from symdyn.latex.manuscript import Manuscript, prepare_manuscript, without_unused
from symdyn.latex.rewriting import rewrite_formulas
from symdyn.model.axes import find_atoms_named, indices_of, move_to_indices, name_of
from symdyn.model.declaration import LearningProblem, Value, Variable
from symdyn.model.instance import Instance
from symdyn.model.symmetric.declaration import SymmetricProblem
from symdyn.model.values import list_followers
from symdyn.theory.averager import Averager
from symdyn.theory.constants import list_parameter_values
from symdyn.theory.derivation import average_step
from symdyn.theory.equations import Equations
from symdyn.theory.field_form import ARGUMENT, keep_function_names
from symdyn.theory.sums import contract_deltas, without_empty_sums

T = TypeVar("T")
DIGITS = 10


def choose_values(instance: Instance, keep: Collection[str]) -> dict[str, np.ndarray]:
    """Those of numbers, of arrays of equal entries, and of multiples of the unit matrix.

    What follows a kept parameter by a formula stays a symbol too. So do the widths of a symmetric
    problem, and whatever changes in time.
    """
    declaration = instance.declaration
    problem = declaration.learning or declaration
    check_known(keep, problem.parameters, "parameter")
    kept = {*keep, *problem.staircase_names}
    if problem.staircases:
        kept |= set(problem.staircases.values)
    if problem.functions:
        kept.add(ARGUMENT.name)  # which means something else within a function
    if isinstance(declaration, SymmetricProblem):
        kept |= {str(x) for pair in declaration.sets.widths for x in sp.Tuple(*pair).free_symbols}
    formulas = {name: table.value for name, table in problem.tables.items()}
    formulas |= list_parameter_values(declaration, instance.settings)
    # At a width of 1, equal entries cannot be told from a unit matrix.
    sized = set(list_followers(formulas, kept))
    sized |= {
        name for name, x in problem.tables.items() if find_atoms_named(sp.Tuple(*x.shape), kept)
    }
    kept |= set(list_followers({name: _without_sizes(x) for name, x in formulas.items()}, kept))
    names = ({*problem.parameters, *problem.tables} & instance.numbers.keys()) - kept
    values = {name: np.asarray(instance.numbers[name], float) for name in sorted(names)}
    return {
        name: value
        for name, value in values.items()
        if (_is_uniform(value) or _is_diagonal(value))
        and not (name in sized and value.ndim == 2 and 1 in value.shape)
    }


def _without_sizes(value: Value) -> Value:
    """The entries of ones(K) and eye(K) do not depend on K, whereas those of ones(K)/K do."""
    if not isinstance(value, sp.Expr):
        return value
    return value.replace(
        lambda node: isinstance(node, AppliedUndef) and node.name in ("ones", "zeros", "eye"),
        lambda call: call.func(1),
    )


def _is_uniform(value: np.ndarray) -> bool:
    return bool(value.size and np.ptp(value) == 0 and np.isfinite(value).all())


def _is_diagonal(value: np.ndarray) -> bool:
    return value.ndim == 2 and np.array_equal(value, value[0, 0] * np.eye(*value.shape))


def put_in_values(record: T, values: dict[str, np.ndarray]) -> T:
    def look_up(entry: sp.Expr) -> sp.Expr:
        value = values[name_of(entry)]
        number = sp.Rational(f"{value.flat[0]:.{DIGITS}g}")
        if _is_uniform(value):
            return number
        return number * sp.KroneckerDelta(*entry.indices) if indices_of(entry) else entry

    def put_in_average(average: Average) -> Average:
        """Its own letters, such as v_1 or mu_1, may be the names of parameters too."""
        own = (*average.fields, *average.moments, *average.extras, *dict(average.steps))
        change = _make_replacer(values.keys() - set(map(name_of, own)), look_up)
        steps = tuple((name, change(formula)) for name, formula in average.steps)
        return replace(average, integrand=change(average.integrand), steps=steps)

    return rewrite_formulas(record, _make_replacer(values, look_up), put_in_average)


def _make_replacer(
    names: Collection[str], look_up: Callable[[sp.Expr], sp.Expr]
) -> Callable[[sp.Expr], sp.Expr]:
    def change(formula: sp.Expr) -> sp.Expr:
        if not (entries := find_atoms_named(formula, names)):
            return formula
        changed = formula.xreplace({entry: look_up(entry) for entry in entries})
        if changed.has(sp.zoo, sp.nan):
            listed = ", ".join(sorted(set(map(name_of, entries))))
            raise UnsupportedError(
                f"a formula is 0/0 or infinite at the values of {listed}; keep some as symbols"
            )
        return without_empty_sums(contract_deltas(changed))

    return change


def _derive_with_values(equations: Equations, values: dict[str, np.ndarray]) -> Manuscript:
    """A step is averaged anew, since a value such as a margin of 0 can make an average short."""
    problem = equations.declaration
    if not isinstance(problem, LearningProblem) or equations.samplings:
        return prepare_manuscript(equations)
    widths = dict(put_in_values(equations.signature.widths, values))
    derived = average_step(Averager(put_in_values(problem, values), widths))
    return prepare_manuscript(derived, put_in_values(keep_function_names(problem), values))


def prepare_with_values(equations: Equations, values: dict[str, np.ndarray]) -> Manuscript:
    """A scalar whose rate is then zero is a constant, and a definition that is a number goes."""
    general = _derive_with_values(equations, values)
    manuscript = replace(put_in_values(general, values), integrands=general.integrands)
    while True:
        whole = manuscript.whole
        settled = {
            x.name: x.formula for x in manuscript.equations.definitions if x.formula.is_Rational
        }
        frozen = [
            v
            for v, rate in zip(whole.variables, whole.rates, strict=True)
            if _is_frozen(whole, v, rate.formula)
        ]
        settled |= {variable.name: variable.start for variable in frozen}
        if not settled:
            break
        manuscript = _remove_constants(manuscript, settled)
    whole = without_unused(manuscript.whole, (total for total, _ in manuscript.example))
    reduced = whole
    if manuscript.equations is not manuscript.whole:
        reduced = without_unused(manuscript.equations, (value for _, value in manuscript.example))
    return replace(manuscript, equations=reduced, whole=whole)


def _is_frozen(equations: Equations, variable: Variable, rate: sp.Expr) -> bool:
    return rate == 0 and not variable.pair and equations.declaration.learning is not None


def _remove_constants(manuscript: Manuscript, constants: dict[str, sp.Expr]) -> Manuscript:
    def prune(equations: Equations) -> Equations:
        declaration = equations.declaration
        if isinstance(declaration, LearningProblem):
            updates = tuple(x for x in declaration.step.updates if x.layer.name not in constants)
            declaration = replace(
                declaration,
                variables=tuple(x for x in declaration.variables if x.name not in constants),
                scalars=tuple(x for x in declaration.scalars if x.name not in constants),
                step=replace(declaration.step, updates=updates),
            )
        variables = tuple(x for x in equations.variables if x.name not in constants)
        return replace(
            equations,
            signature=replace(equations.signature, declaration=declaration, variables=variables),
            rates=tuple(x for x in equations.rates if x.name not in constants),
            definitions=tuple(x for x in equations.definitions if x.name not in constants),
        )

    whole = prune(manuscript.whole)
    reduced = whole if manuscript.equations is manuscript.whole else prune(manuscript.equations)
    change = _make_replacer(
        constants, lambda entry: move_to_indices(constants[name_of(entry)], *indices_of(entry))
    )
    changed = rewrite_formulas(replace(manuscript, equations=reduced, whole=whole), change)
    return replace(changed, integrands=manuscript.integrands)
