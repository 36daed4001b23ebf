"""Price's theorem: the derivative of a Gaussian average is another Gaussian average.

    d/dmu_a E F = E dF/dz_a        d/dC_ab E F = E d²F/dz_a dz_b, halved if a = b

The derivatives of F are those of a distribution, so a jump gives a delta. The new average is exact
where the rules reach. Otherwise each delta conditions the law, and quadrature does the rest.
"""

import itertools
from dataclasses import replace

import sympy as sp

from symdyn.core.errors import UnsupportedError, quote
from symdyn.gaussian.average import Average
from symdyn.gaussian.deltas import can_condition, prepare_conditioned_quadratures
from symdyn.gaussian.distributions import (
    Distribution,
    differentiate,
    identify_fields,
    join_terms,
    split_terms,
)
from symdyn.gaussian.methods import describe_law, find_swappable_fields, make_slots
from symdyn.gaussian.piecewise import Fields
from symdyn.gaussian.stein import Exact, NoRule, average_exactly
from symdyn.model.functions import step

_SMOOTH = 3  # derivatives after which a field no longer matters to `find_rough_pairs`


def differentiate_average(average: Average, variable: sp.Symbol) -> Average | None:
    """The derivative by one of the ``moments`` or ``extras``, or None if it is zero."""
    fields, positions = average.fields, find_fields_of(average, variable)
    distribution = split_terms(average.integrand, fields)
    for symbol in [fields[k] for k in positions] or [variable]:
        distribution = differentiate(distribution, symbol, fields)
    if len(positions) == 2 and positions[0] == positions[1]:
        distribution = {deltas: rest / 2 for deltas, rest in distribution.items()}
    if not distribution:
        return None
    if not can_condition(distribution, fields):
        raise UnsupportedError(
            f"the average of {quote(average.integrand, 120)} has no exact derivative, since it "
            "jumps on a curved surface or is infinite at a kink"
        )
    return average_distribution(average, name_slope(average, variable), distribution)


def name_slope(average: Average, variable: sp.Symbol) -> str:
    return f"{average.name}_{variable.name.replace('_', '')}"


def average_distribution(like: Average, name: str, distribution: Distribution) -> Average:
    """The average of an integrand with deltas, in the arguments of another."""
    fields, average = like.fields, _describe_like(like, name, join_terms(distribution))
    try:
        exact = _average_exactly(distribution, fields, average.centred)
    except NoRule:
        law = describe_law(len(fields), average.centred)
        quadratures = prepare_conditioned_quadratures(distribution, fields, *law)
        return replace(average, quadratures=quadratures)
    return exact.complete(average)


def find_fields_of(average: Average, variable: sp.Symbol) -> tuple[int, ...]:
    """The position of the field of a mean, those of a covariance, or none for an extra."""
    positions = range(len(average.fields))
    owners: list[tuple[int, ...]] = [] if average.centred else [(k,) for k in positions]
    owners += itertools.combinations_with_replacement(positions, 2)
    return dict(zip(average.moments, owners, strict=True)).get(variable, ())


def find_rough_pairs(average: Average) -> list[tuple[int, int]]:
    """The pairs of fields at whose equality some derivatives are infinite.

    The average of step(z_1) step(z_2) has an infinite slope at correlation 1. A unit's correlation
    with itself stays at 1, so that case must be differentiated after `merge_fields`.
    """
    fields, orders = average.fields, []
    whole = split_terms(average.integrand, fields)
    for field in fields:
        distribution, order = whole, 0
        while order < _SMOOTH and not any(f.has(field) for key in distribution for f, _ in key):
            distribution, order = differentiate(distribution, field, fields), order + 1
        orders.append(order)
    kinks = [jump.kink for rest in whole.values() for jump in rest.atoms(step)]
    kinks += [form for deltas in whole for form, _ in deltas]
    return [
        (a, b)
        for a, b in itertools.combinations(range(len(fields)), 2)
        if orders[a] + orders[b] <= 2 or any(k.has(fields[a]) and k.has(fields[b]) for k in kinks)
    ]


def merge_fields(average: Average, leaders: tuple[int, ...]) -> Average:
    """``average`` with field k a copy of field ``leaders[k]``, fit only to be differentiated."""
    fields = average.fields
    renaming = {field: fields[leader] for field, leader in zip(fields, leaders, strict=True)}
    merged = identify_fields(split_terms(average.integrand, fields), renaming, fields)
    name = f"{average.name}_z{''.join(str(leader + 1) for leader in leaders)}"
    return _describe_like(average, name, join_terms(merged))


def _describe_like(average: Average, name: str, integrand: sp.Expr) -> Average:
    """An average of another integrand, with the same arguments and as yet no method."""
    groups = find_swappable_fields(integrand, average.fields)
    return Average(
        name, integrand, average.fields, average.extras, average.centred, average.moments, groups
    )


def _average_exactly(distribution: Distribution, fields: Fields, centred: bool) -> Exact:
    """Stein's lemma read backwards turns each delta into a polynomial times a step.

    Each kink gets a shift and a probe. These have no variance, but a covariance of 1 with each
    other, so that E[probe^n F] is the mean of the n-th derivative of F by the shift.
    """
    forms = dict.fromkeys(form for deltas in distribution for form, _ in deltas)
    shifts, probes = (
        dict(zip(forms, make_slots(x, len(forms)), strict=True)) for x in ("shift", "probe")
    )
    shifted = {step(form): step(form + shift) for form, shift in shifts.items()}
    terms = [
        sp.Mul(rest, *(probes[form] ** (order + 1) * step(form) for form, order in deltas))
        for deltas, rest in distribution.items()
    ]
    means, covs = describe_law(len(fields), centred)
    partners = [symbol for form in forms for symbol in (shifts[form], probes[form])]
    means = sp.Matrix([*means, *(0 for _ in partners)])
    covs = sp.diag(covs, *(sp.Matrix([[0, 1], [1, 0]]) for _ in forms))
    return average_exactly(sp.Add(*terms).xreplace(shifted), (*fields, *partners), means, covs)
