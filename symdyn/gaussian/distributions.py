"""Integrands as distributions: a step differentiates to a delta, and a delta to its derivative."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp

from symdyn.gaussian.piecewise import Fields, find_slopes, is_affine, write_in_steps
from symdyn.model.calculus import take_derivative
from symdyn.model.functions import Kinked, step
from symdyn.model.limits import count_nodes

Deltas = tuple[tuple[sp.Expr, int], ...]
"""A product of derivatives of deltas: the argument of each, and its order."""

Distribution = dict[Deltas, sp.Expr]
"""A sum of such products, each times a function that holds no step of the same arguments."""


class Delta(sp.Function):
    """``Delta(form, n)`` is the n-th derivative of the delta function, at ``form``."""

    def _latex(self, printer: Any) -> str:
        form, order = self.args
        raised = f"^{{({order})}}" if order else ""
        return rf"\delta{raised}({printer._print(form)})"


def join_terms(distribution: Distribution) -> sp.Expr:
    terms = distribution.items()
    return sp.Add(*(sp.Mul(*itertools.starmap(Delta, deltas), rest) for deltas, rest in terms))


def split_terms(integrand: sp.Expr, fields: Fields) -> Distribution:
    """Read an integrand that `join_terms` wrote, or a product with one `Derivative` in it."""
    if integrand.has(sp.Derivative):
        (slope,) = integrand.atoms(sp.Derivative)
        others = _write_in_steps(integrand.xreplace({slope: sp.S.One}), fields)
        terms = differentiate(split_terms(slope.expr, fields), slope.variables[0], fields)
        return {deltas: rest * others for deltas, rest in terms.items()}
    parts = []
    for term in sp.Add.make_args(integrand):
        rest, product = term.as_independent(Delta, as_Add=False)
        deltas = ((delta.args[0], int(delta.args[1])) for delta in product.atoms(Delta))
        parts.append((deltas, _write_in_steps(rest, fields)))
    return _gather_terms(parts)


def differentiate(distribution: Distribution, variable: sp.Symbol, fields: Fields) -> Distribution:
    """The derivative by a field, or by a constant that may move a kink."""
    terms: list[tuple[Iterable[tuple[sp.Expr, int]], sp.Expr]] = []
    for deltas, rest in distribution.items():
        terms.append((deltas, take_derivative(rest, variable)))
        for position, (form, order) in enumerate(deltas):
            raised = (*deltas[:position], (form, order + 1), *deltas[position + 1 :])
            terms.append((raised, form.diff(variable) * rest))
        for jump in sorted(rest.atoms(step), key=sp.default_sort_key):
            slope = jump.kink.diff(variable)
            if slope != 0 and jump.kink.has(*fields):
                height = rest.xreplace({jump: sp.S.One}) - rest.xreplace({jump: sp.S.Zero})
                if not vanishes_on(jump.kink, height, fields):
                    terms.append(((*deltas, (jump.kink, 0)), slope * height))
    return _gather_terms(terms)


def identify_fields(
    distribution: Distribution, renaming: Mapping[sp.Symbol, sp.Symbol], fields: Fields
) -> Distribution:
    """The limit in which some fields are copies of others, for deltas of order zero.

    A step then meets its own delta. It rises through the delta's support, and so counts with its
    mean over all values from 0 to 1.
    """
    terms = []
    for deltas, rest in distribution.items():
        rest, moved = _write_in_steps(rest.xreplace(renaming), fields), []
        forms = [form.xreplace(renaming) for form, _ in deltas]
        if not all(form.has(*fields) for form in forms):
            continue  # a kink between two copies is never crossed
        for form in forms:
            (jump,) = _write_in_steps(step(form), fields).atoms(step)
            rise = sp.Dummy()
            if rest.has(jump):
                rest = sp.Poly(rest.xreplace({jump: rise}), rise).integrate().eval(1)
            rest /= abs(sp.cancel(form / jump.kink))
            moved.append((jump.kink, 0))
        terms.append((moved, rest))
    return _gather_terms(terms)


def _gather_terms(terms: Iterable[tuple[Iterable[tuple[sp.Expr, int]], sp.Expr]]) -> Distribution:
    sums: Distribution = {}
    for deltas, rest in terms:
        key = tuple(sorted(deltas, key=sp.default_sort_key))
        sums[key] = sums.get(key, 0) + rest
    return {deltas: rest for deltas, rest in sums.items() if rest != 0}


def _write_in_steps(expr: sp.Expr, fields: Fields) -> sp.Expr:
    """`write_in_steps`, also for the kinks that it leaves whole, or their jumps would be lost."""
    return write_in_steps(expr, tuple(fields)).replace(
        lambda node: isinstance(node, Kinked) and node.kink.has(*fields),
        lambda node: node.in_steps(),
    )


def vanishes_on(form: sp.Expr, height: sp.Expr, fields: Fields) -> bool:
    """Whether a jump is plainly zero where ``form`` is, as at the kink of a ReLU."""
    if height.xreplace({form: sp.S.Zero}) == 0:
        return True
    if not is_affine(form, fields):
        return False
    field, slope = next(iter(find_slopes(form, fields).items()))
    there = height.xreplace({field: sp.expand(field - form / slope)})
    return bool(there == 0 or (count_nodes(there) < 200 and sp.expand(there) == 0))
