"""The matching of a blow-up, as formulas for people to read."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy as sp

from symdyn.asymptotics.balance import is_negligible
from symdyn.asymptotics.expansion import Expansion
from symdyn.asymptotics.records import Formulas, TimeLayer
from symdyn.asymptotics.reduction import tidy_formula
from symdyn.asymptotics.similarity import Similarity
from symdyn.asymptotics.terms import Expander, as_rational
from symdyn.asymptotics.units import make_symbol_like, varies_by_unit
from symdyn.core.names import choose_name


class Group(NamedTuple):
    """Units that have the same ``amplitudes`` in a profile, and their ``share`` of all."""

    share: float
    amplitudes: dict[sp.Symbol, float]


@dataclass(frozen=True)
class ProfileSummary:
    """With a time tau left, each unknown of the earlier layer is an amplitude times a power."""

    powers: Formulas
    equations: Formulas
    """What must vanish, for each amplitude."""
    is_reached: bool
    """Whether the orbit comes near a solution of these before rounding hides it."""
    groups: tuple[Group, ...]
    approach: sp.Expr | None
    """The power of tau with which the departure from the profile falls."""
    departure: sp.Expr | None
    """The power of the small parameter that this leaves in the next layer."""


@dataclass(frozen=True)
class BridgeSummary:
    """A `Bridge`, with ``x^(b)`` for its unknowns and with names for its sums."""

    time: sp.Symbol
    definitions: Formulas
    equations: Formulas
    constraints: Formulas
    observables: dict[str, sp.Expr]
    timing_error: sp.Expr | None
    """The power of the small parameter in the error of the time of the blow-up."""


def summarise_profile(earlier: TimeLayer, later: TimeLayer) -> ProfileSummary | None:
    if not (similarity := later.entry.similarity):
        return None
    context, theta, sizes = earlier.orbit.context, later.balance.theta, later.balance.sizes
    powers = {
        x: (sizes[x] - size) / theta
        for x, size in earlier.balance.sizes.items()
        if x in sizes and not is_negligible(size) and not is_negligible(sizes[x])
    } | dict(similarity.powers)
    expander = Expander(context, powers | {context.small: Fraction(1)})
    names = {x: make_symbol_like(x, f"{x}^(*)") for x in powers}
    equations = {}
    for x, side in {**earlier.reduced.equations, **earlier.reduced.constraints}.items():
        series = expander.series(side)
        if x in earlier.reduced.constraints:
            equations[x] = next(iter(series.values()), sp.S.Zero)
        else:
            equations[x] = series.get(powers[x] - 1, sp.S.Zero) + as_rational(powers[x]) * x
    approach = None
    if (exponent := similarity.approach_exponent) is not None:
        simple = Fraction(exponent).limit_denominator(20)
        approach = as_rational(simple) if abs(simple - exponent) < 1e-5 else sp.Float(exponent, 3)
    return ProfileSummary(
        {names[x]: as_rational(power) for x, power in powers.items()},
        {names.get(x, x): tidy_formula(f).xreplace(names) for x, f in equations.items() if f != 0},
        similarity.profile is not None,
        _group_units(similarity, names),
        approach,
        None if approach is None else approach * as_rational(theta),
    )


def _group_units(similarity: Similarity, names: Mapping[sp.Symbol, sp.Symbol]) -> tuple[Group, ...]:
    numbers, unknowns = similarity.orbit.context.numbers, similarity.orbit.rates
    places = dict(zip(unknowns, numbers.find_places(unknowns), strict=True))
    growing = [x for x in unknowns if varies_by_unit(x) and similarity.powers[x] < 0]
    if similarity.profile is None or not growing:
        return ()
    rows, groups = np.transpose([similarity.profile[places[x]] for x in growing]), []
    is_left = np.ones(len(rows), bool)
    while is_left.any():
        row = rows[is_left.argmax()]
        is_alike = is_left & (np.abs(rows - row).max(axis=1) < 1e-8 * np.abs(rows).max())
        amplitudes = {names[x]: float(f"{a:.6g}") for x, a in zip(growing, row, strict=True)}
        groups.append(Group(float(f"{numbers.weights[is_alike].sum():.6g}"), amplitudes))
        is_left &= ~is_alike
    return tuple(groups)


def name_bridged_unknowns(layer: TimeLayer) -> dict[sp.Symbol, sp.Symbol]:
    return {x: make_symbol_like(x, f"{x}^(b)") for x in layer.reduced.orders}


def summarise_bridge(expansion: Expansion) -> BridgeSummary | None:
    if not (bridge := expansion.bridge):
        return None
    (earlier, later), context = expansion.layers[-2:], expansion.context
    names, sides = name_bridged_unknowns(earlier), sp.Tuple(*bridge.equations.values())
    sums = {
        total
        for total in sides.atoms(sp.Add)
        if total.has(context.small) and not varies_by_unit(total) and sides.count(total) > 1
    }
    labels = {
        total: sp.Symbol(choose_name(f"r_{k}", context.log.taken, "'"))
        for k, total in enumerate(sorted(sums, key=sp.default_sort_key), 1)
    }

    def show(formula: sp.Expr) -> sp.Expr:
        return tidy_formula(formula.xreplace(labels)).xreplace(names)

    order = expansion.error_order
    return BridgeSummary(
        earlier.time,
        {label: total.xreplace(names) for total, label in labels.items()},
        {names[x]: show(side) for x, side in bridge.equations.items()},
        {names[x]: show(side) for x, side in bridge.constraints.items()},
        {name: show(bridge.outputs[key]) for name, key in expansion.observables.items()},
        None if order is None else as_rational(later.time_exponent + order),
    )
