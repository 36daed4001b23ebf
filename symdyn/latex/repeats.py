"""Letters for the long arguments and radicands that recur in a model's equations."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.names import choose_numbered_name
from symdyn.model.axes import find_atoms_named, find_free_indices
from symdyn.model.functions import where
from symdyn.model.limits import count_leaves
from symdyn.theory.equations import Equations, Quantity, rewrite_quantities
from symdyn.theory.presentation import gather_by_function
from symdyn.theory.sampling import Sampled

LEAST_SAVING = 16
"""The symbols and numbers that a letter must save in the rates."""
SHORTEST_PART = 4
LONGEST_SQUARE = 60
"""Of an argument whose square is looked for in the exponents."""


def name_repeated_parts(equations: Equations, taken: Collection[str]) -> Equations:
    """Such a part becomes a definition X_1, and the terms that share a function are gathered."""
    states = [variable.name for variable in equations.variables]
    given, rates, observables = equations.definitions, equations.rates, equations.observables
    letters: list[Quantity] = []
    while part := _find_best_part([each.formula for each in (*rates, *letters)], states):
        name = f"~{len(letters)}"
        abbreviate = _make_abbreviator(part, sp.Symbol(name))
        rates, observables = (rewrite_quantities(own, abbreviate) for own in (rates, observables))
        letters = [*rewrite_quantities(letters, abbreviate), Quantity(name, part)]
    if not letters:
        return equations
    used, names = {*taken, *(each.name for each in given)}, dict[sp.Expr, sp.Symbol]()
    for each in (letters := _sort_by_need(letters)):
        used.add(name := choose_numbered_name("X_", used))
        names[each.symbol] = sp.Symbol(name)
    named = (Quantity(names[x.symbol].name, x.formula.xreplace(names)) for x in letters)
    return replace(
        equations,
        rates=rewrite_quantities(rates, lambda formula: _gather_terms(formula.xreplace(names))),
        observables=rewrite_quantities(observables, lambda formula: formula.xreplace(names)),
        definitions=(*given, *named),
    )


def _list_parts(node: sp.Basic) -> tuple[sp.Expr, ...]:
    """The arguments of a function, or the sums under a root."""
    if isinstance(node, sp.Function) and not isinstance(node, AppliedUndef | Sampled):
        return node.args
    if node.is_Pow and not node.exp.is_Integer:
        return tuple(factor for factor in sp.Mul.make_args(node.base) if factor.is_Add)
    return ()


def _find_best_part(formulas: list[sp.Expr], states: list[str]) -> sp.Expr | None:
    """Arguments come before radicands, and exponents last, as they may be squares of those."""
    counts: Counter[tuple[int, sp.Expr]] = Counter()
    for node in (nodes := sp.preorder_traversal(sp.Tuple(*formulas))):
        if isinstance(node, where):
            nodes.skip()
            continue
        rank = 2 if isinstance(node, sp.exp) else 1 if node.is_Pow else 0
        counts.update((rank, part) for part in _list_parts(node))
    worthy = [
        (rank, -saving, sp.default_sort_key(part), part)
        for (rank, part), count in counts.items()
        if count_leaves(part) >= SHORTEST_PART
        and (saving := (count - 1) * (count_leaves(part) - 1)) >= LEAST_SAVING
        and find_atoms_named(part, states)
        and not find_free_indices(part)
    ]
    return min(worthy, key=lambda each: each[:3])[-1] if worthy else None


def _make_abbreviator(part: sp.Expr, letter: sp.Symbol) -> Callable[[sp.Expr], sp.Expr]:
    """The slope of erf(X) brings exp(-X²), in which X has been multiplied out."""

    def abbreviate_exponent(exponent: sp.Expr) -> sp.Expr:
        is_short = max(count_leaves(part), count_leaves(exponent)) <= LONGEST_SQUARE
        if is_short and exponent.free_symbols == part.free_symbols:
            ratio = sp.cancel(exponent / part**2)
            if ratio.is_Rational:
                return sp.exp(ratio * letter**2)
        return sp.exp(exponent)

    def abbreviate(formula: sp.Expr) -> sp.Expr:
        formula = formula.replace(sp.exp, abbreviate_exponent)
        # A maximum is known by the difference of its two cases, so those stay as they are.
        return formula.xreplace({case: case for case in formula.atoms(where)} | {part: letter})

    return abbreviate


def _sort_by_need(letters: list[Quantity]) -> list[Quantity]:
    """Each stands after those that it uses."""
    ordered: list[Quantity] = []
    while waiting := [each for each in letters if each not in ordered]:
        names = [each.name for each in waiting]
        ordered += [each for each in waiting if not find_atoms_named(each.formula, names)]
    return ordered


def _gather_terms(formula: sp.Expr) -> sp.Expr:
    """Each innermost sum that holds functions is gathered, if that makes it shorter."""

    def is_innermost(node: sp.Basic) -> bool:
        factors = (factor for term in node.args for factor in sp.Mul.make_args(term))
        is_nested = any(factor.is_Add and factor.has(sp.Function) for factor in factors)
        return bool(node.is_Add and node.has(sp.Function) and not is_nested)

    def gather(total: sp.Expr) -> sp.Expr:
        return min(total, _merge_equal_weights(gather_by_function(total)), key=count_leaves)

    return formula.replace(is_innermost, gather)


def _merge_equal_weights(total: sp.Expr) -> sp.Expr:
    """(a - b) + (a - b) erf(X) becomes (a - b)(1 + erf(X))."""
    plain = sp.Add(*(term for term in sp.Add.make_args(total) if not term.has(sp.Function)))
    shared: dict[sp.Expr, sp.Expr] = {}
    for term in (sp.factor_terms(plain), *sp.Add.make_args(total - plain)):
        weight, functions = term.as_independent(sp.Function, as_Add=False)
        number, weight = weight.as_content_primitive()
        if weight.could_extract_minus_sign():
            number, weight = -number, -weight
        weight = sp.signsimp(weight)
        shared[weight] = shared.get(weight, 0) + number * functions
    return sp.Add(*(weight * sp.factor_terms(own) for weight, own in shared.items()))
