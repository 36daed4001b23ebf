"""An average in which some fields are one and the same, as an average over fewer fields."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from symdyn.gaussian.average import Average
from symdyn.gaussian.derivative import average_distribution
from symdyn.gaussian.distributions import identify_fields, join_terms, split_terms, vanishes_on
from symdyn.gaussian.methods import build_average, describe_average, make_slots
from symdyn.model.functions import step

_MOST_ORDERED = 4  # fields, whose every order is tried


class Merged(NamedTuple):
    """``average`` takes these of the first one's ``fields`` and ``extras``, in this order."""

    average: Average
    fields: tuple[int, ...]
    extras: tuple[int, ...]


@lru_cache(maxsize=2048)
def merge_copies(
    average: Average, leaders: tuple[int, ...], twins: tuple[int, ...]
) -> Merged | None:
    """Field k is a copy of field ``leaders[k]``, and extra k of extra ``twins[k]``. None is zero.

    The fields are put in a standard order, so that equal integrands make one kind of average.
    """
    slots = (*average.fields, *average.extras)
    originals = (*(average.fields[k] for k in leaders), *(average.extras[k] for k in twins))
    renaming = dict(zip(slots, originals, strict=True))
    whole = identify_fields(
        split_terms(average.integrand, average.fields), renaming, average.fields
    )
    integrand = join_terms(
        {
            deltas: rest.replace(_is_power_of_step, lambda power: power.base)
            for deltas, rest in whole.items()
            if not any(vanishes_on(form, rest, average.fields) for form, _ in deltas)
        }
    )
    if integrand == 0:
        return None
    kept, extras = sorted(set(leaders)), tuple(sorted(set(twins)))

    def renumber(order: tuple[int, ...]) -> sp.Expr:
        old = (*(average.fields[k] for k in order), *(average.extras[k] for k in extras))
        new = (*make_slots("z", len(order)), *make_slots("b", len(extras)))
        return integrand.xreplace(dict(zip(old, new, strict=True)))

    orders = itertools.permutations(kept) if len(kept) <= _MOST_ORDERED else [tuple(kept)]
    order = min(orders, key=lambda order: sp.default_sort_key(renumber(order)))
    return Merged(
        _average_anew(renumber(order), len(kept), len(extras), average.centred), order, extras
    )


def _is_power_of_step(node: sp.Basic) -> bool:
    return bool(node.is_Pow and isinstance(node.base, step) and node.exp.is_positive)


@lru_cache(maxsize=512)
def _average_anew(integrand: sp.Expr, size: int, extras: int, centred: bool) -> Average:
    like = describe_average(integrand, size, extras, centred)
    distribution = split_terms(integrand, like.fields)
    if any(distribution):
        return average_distribution(like, like.name, distribution)
    return build_average(integrand, size, extras, centred)
