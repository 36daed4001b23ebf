"""Quadrature of an integrand with deltas: each conditions the law, and the rest is integrated."""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from symdyn.gaussian.average import Quadrature
from symdyn.gaussian.distributions import Distribution, differentiate, join_terms
from symdyn.gaussian.normal_law import Law, Program
from symdyn.gaussian.piecewise import Fields, is_affine, write_in_steps
from symdyn.gaussian.quadrature import prepare_quadrature


def can_condition(distribution: Distribution, fields: Fields) -> bool:
    """Not if it jumps on a curved surface, or is infinite at a kink."""
    is_flat = all(is_affine(form, fields) for deltas in distribution for form, _ in deltas)
    return is_flat and not join_terms(distribution).has(sp.nan, sp.zoo)


def prepare_conditioned_quadratures(
    distribution: Distribution, fields: Fields, means: sp.Matrix, covs: sp.Matrix
) -> tuple[Quadrature, ...]:
    program = Program()
    whole_law = Law.of(program, fields, means, covs)
    weights: dict[tuple[tuple[sp.Expr, ...], sp.Expr], sp.Expr] = {}
    for weight, law, rest in _integrate_deltas(distribution, whole_law, fields):
        moments = (*map(law.mean, fields), *(law.cov(a, b) for a in fields for b in fields))
        weights[moments, rest] = weights.get((moments, rest), 0) + weight
    values: dict[sp.Symbol, sp.Expr] = {}
    for name, value in program.steps:
        values[name] = value.xreplace(values)
    quadratures, size = [], len(fields)
    for (moments, rest), weight in weights.items():
        entries = [moment.xreplace(values) for moment in moments]
        means, covs = sp.Matrix(entries[:size]), sp.Matrix(size, size, entries[size:])
        quadrature = prepare_quadrature(write_in_steps(rest, fields), fields, means, covs)
        quadratures.append(replace(quadrature, weight=weight.xreplace(values)))
    return tuple(quadratures)


def _integrate_deltas(
    distribution: Distribution, law: Law, fields: Fields, weight: sp.Expr = sp.S.One
) -> Iterator[tuple[sp.Expr, Law, sp.Expr]]:
    """The mean as a sum of weights times means of ordinary functions under conditioned laws."""
    for deltas, rest in distribution.items():
        if not deltas:
            yield weight, law, rest
            continue
        (form, order), others = deltas[0], {deltas[1:]: rest}
        variance = law.variance(form, sp.S.Zero)
        if variance == 0:  # parallel to a kink on which the law is already conditioned
            continue
        if order == 0:
            density = law.bump(form, sp.S.Zero) / sp.sqrt(2 * sp.pi)
            yield from _integrate_deltas(
                others, law.condition_on(form, sp.S.Zero), fields, weight * density
            )
            continue
        # Stein's lemma for E[(form - mean) delta^(order - 1) rest], solved for the highest order.
        lower = [(law.mean(form), order - 1, others), (order - 1, order - 2, others)]
        lower += [(law.cov(form, z), order - 1, differentiate(others, z, fields)) for z in fields]
        for factor, lower_order, part in lower:
            if factor != 0:
                terms = {((form, lower_order), *key): value for key, value in part.items()}
                yield from _integrate_deltas(terms, law, fields, -weight * factor / variance)
