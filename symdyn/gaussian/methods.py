"""The Gaussian average of one integrand, as a function of its fields' means and covariances."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from symdyn.core.errors import ArgumentError, UnsupportedError, quote
from symdyn.gaussian.average import Average
from symdyn.gaussian.deltas import can_condition, prepare_conditioned_quadratures
from symdyn.gaussian.distributions import split_terms
from symdyn.gaussian.piecewise import write_in_steps
from symdyn.gaussian.quadrature import prepare_quadrature
from symdyn.gaussian.stein import NoRule, average_exactly


def make_slots(stem: str, count: int) -> tuple[sp.Symbol, ...]:
    return tuple(sp.Symbol(f"{stem}_{k + 1}") for k in range(count))


def describe_law(size: int, centred: bool) -> tuple[sp.Matrix, sp.Matrix]:
    """Symbols for the means and the covariances of ``slots("z", size)``."""
    means = sp.zeros(size, 1) if centred else sp.Matrix(make_slots("mu", size))
    return means, sp.Matrix(size, size, lambda i, j: sp.Symbol(f"C_{min(i, j) + 1}{max(i, j) + 1}"))


def describe_average(integrand: sp.Expr, size: int, extras: int, centred: bool) -> Average:
    """What `build_average` gives, as yet with no method."""
    fields, (means, covs) = make_slots("z", size), describe_law(size, centred)
    triangle = itertools.combinations_with_replacement(range(size), 2)
    moments = (*([] if centred else means), *(covs[pair] for pair in triangle))
    groups = find_swappable_fields(integrand, fields)
    return Average("I", integrand, fields, make_slots("b", extras), centred, moments, groups)


@lru_cache(maxsize=512)
def build_average(integrand: sp.Expr, size: int, extras: int, centred: bool) -> Average:
    """The average of an integrand in ``slots("z", size)`` and ``slots("b", extras)``.

    One factor may be a `Derivative`, in the sense of distributions, of all that holds one field.
    """
    average = describe_average(integrand, size, extras, centred)
    fields, (means, covs) = average.fields, describe_law(size, centred)
    for slope in integrand.atoms(sp.Derivative):
        # By Stein's lemma this is E[probe F], for a probe that covaries with that field alone.
        probe = sp.Symbol("probe")
        unit = sp.Matrix([int(field == slope.variables[0]) for field in fields])
        covs = sp.Matrix([[sp.zeros(1), unit.T], [unit, covs]])
        integrand = integrand.xreplace({slope: slope.expr}) * probe
        fields, means = (probe, *fields), sp.Matrix([0, *means])
    integrand = write_in_steps(integrand, fields)
    try:
        exact = average_exactly(integrand, fields, means, covs)
    except NoRule:
        if average.integrand.has(sp.Derivative):
            return _integrate_slope(average)
        return replace(average, quadratures=(prepare_quadrature(integrand, fields, means, covs),))
    return exact.complete(average)


class NoQuadrature(UnsupportedError):
    """The mean slope of a function that jumps on a curved surface, or is infinite at a kink."""


def _integrate_slope(average: Average) -> Average:
    distribution = split_terms(average.integrand, average.fields)
    if not can_condition(distribution, average.fields):
        raise NoQuadrature(f"no rule gives the average of {quote(average.integrand, 120)}")
    law = describe_law(len(average.fields), average.centred)
    if quadratures := prepare_conditioned_quadratures(distribution, average.fields, *law):
        return replace(average, quadratures=quadratures)
    return replace(average, steps=((sp.Symbol("value"), sp.S.Zero),))


def find_swappable_fields(
    integrand: sp.Expr, fields: Sequence[sp.Symbol]
) -> tuple[tuple[int, ...], ...]:
    groups: list[list[int]] = []
    for k, field in enumerate(fields):
        for group in groups:
            other = fields[group[0]]
            if integrand.xreplace({field: other, other: field}) == integrand:
                group.append(k)
                break
        else:
            groups.append([k])
    return tuple(tuple(group) for group in groups if len(group) > 1)


def derive_expectation(
    integrand: sp.Expr, fields: Sequence[sp.Symbol], mean: Sequence[sp.Expr], cov: sp.Matrix
) -> sp.Expr:
    """The exact mean of ``integrand`` over normal ``fields``, as one expression."""
    size, cov = len(fields), sp.Matrix(cov)
    if not size or len(mean) != size or cov.shape != (size, size) or cov != cov.T:
        raise ArgumentError(f"{size} fields need {size} means and a symmetric covariance matrix")
    if all(entry.is_number for entry in cov):
        finite = all(entry.is_real for entry in cov)
        spectrum = np.linalg.eigvalsh(np.array(cov, float)) if finite else [np.nan]
        if not spectrum[0] >= -1e-12 * abs(spectrum[-1]):
            raise ArgumentError(f"no variables have the covariance matrix {cov.tolist()}")
    if constants := {f: sp.sympify(mean[k]) for k, f in enumerate(fields) if cov[k, k] == 0}:
        return _derive_without(constants, integrand, fields, mean, cov)
    extras = sorted(integrand.free_symbols - set(fields), key=sp.default_sort_key)
    generic = (*make_slots("z", size), *make_slots("b", len(extras)))
    centred = all(each == 0 for each in mean)
    renamed = integrand.xreplace(dict(zip((*fields, *extras), generic, strict=True)))
    average = build_average(renamed, size, len(extras), centred)
    if not average.exact:
        raise UnsupportedError(f"no rule gives the average of {integrand} in closed form")
    triangle = itertools.combinations_with_replacement(range(size), 2)
    values = (*([] if centred else mean), *(cov[pair] for pair in triangle), *extras)
    given = dict(zip((*average.moments, *average.extras), map(sp.sympify, values), strict=True))
    if any(average.write_out(margin).xreplace(given).is_nonpositive for margin in average.margins):
        raise UnsupportedError(f"the average of {integrand} diverges")
    result = average.formula.xreplace(given)
    if not result.has(sp.nan, sp.zoo):
        return result
    if nulls := cov.nullspace(simplify=True):
        null = nulls[0]  # its product with fields - mean is surely 0
        last = max(k for k in range(size) if null[k] != 0)
        offset = null.dot(sp.Matrix(fields) - sp.Matrix(mean)) / null[last]
        return _derive_without(
            {fields[last]: sp.expand(fields[last] - offset)}, integrand, fields, mean, cov
        )
    raise UnsupportedError(f"the formula for the average of {integrand} is 0/0 at these values")


def _derive_without(
    known: dict[sp.Symbol, sp.Expr],
    integrand: sp.Expr,
    fields: Sequence[sp.Symbol],
    mean: Sequence[sp.Expr],
    cov: sp.Matrix,
) -> sp.Expr:
    """The mean, if some fields are ``known`` in terms of the others."""
    kept = [k for k, field in enumerate(fields) if field not in known]
    value = integrand.xreplace(known)
    if value.has(sp.nan, sp.zoo):
        raise UnsupportedError(f"{integrand} has no value where these variables lie")
    if not kept:
        return value
    return derive_expectation(
        value, [fields[k] for k in kept], [mean[k] for k in kept], cov.extract(kept, kept)
    )
