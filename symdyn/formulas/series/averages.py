"""The series of an average by quadrature, as its fields' law tends to a limit.

By Price's theorem a change of the means by m and of the covariances by C acts on the integrand as
exp(m.D + D.C.D/2), with D the gradient. A law without a limit is left to `boundary_layer`.
"""

import itertools
import math
from collections import defaultdict
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING

import sympy as sp

from symdyn.formulas.series.boundary_layer import expand_boundary_layer
from symdyn.formulas.series.coefficient import Coefficient
from symdyn.formulas.series.integrals import FIELDS, GaussianMean
from symdyn.formulas.series.linear import factor_covariance, split_moments
from symdyn.formulas.series.series import NOTHING, CutSeries, SeriesTerm
from symdyn.model.calculus import take_derivative

if TYPE_CHECKING:
    from symdyn.formulas.series.expander import SeriesExpander

MAX_ORDER = 3  # in the change of the law

Counts = tuple[int, ...]
"""How often the integrand is differentiated by each field."""


def expand_average(expander: "SeriesExpander", mean: GaussianMean) -> CutSeries:
    mean = _make_fields_of_symbols(mean, expander.moving)
    size, moments = len(mean.fields), [expander.expand(each) for each in mean.moments]
    limits = [limit for limit in map(expander.find_limit, moments) if limit is not None]
    if len(limits) < len(moments):
        return expand_boundary_layer(expander, mean)
    _, rows = split_moments(limits, size)
    is_singular = len(factor_covariance(rows, mean.list_kinked())) < len(mean.list_kinked())
    changes = [series.drop_constant() for series in moments]
    if is_singular and not all(change.is_zero for change in changes):
        return expand_boundary_layer(expander, mean)
    at_limit = GaussianMean(mean.args[0], *map(expander.point.write, limits))
    return _apply_price(expander, at_limit, changes)


def _make_fields_of_symbols(mean: GaussianMean, moving: frozenset[sp.Symbol]) -> GaussianMean:
    """A symbol that moves inside the integrand becomes a field without variance."""
    symbols = sorted(mean.args[0].free_symbols & moving, key=sp.default_sort_key)
    if not symbols:
        return mean
    size, count = len(mean.fields), len(symbols)
    integrand = mean.integrand.xreplace(dict(zip(symbols, FIELDS[size:], strict=False)))
    covariances = sp.diag(sp.Matrix(size, size, mean.moments[size:]), sp.zeros(count))
    means = (*mean.moments[:size], *symbols)
    return GaussianMean(sp.Lambda(FIELDS[: size + count], integrand), *means, *covariances)


def _apply_price(
    expander: "SeriesExpander", at_limit: GaussianMean, changes: list[CutSeries]
) -> CutSeries:
    algebra, size = expander.algebra, len(at_limit.fields)
    places = [*((k,) for k in range(size)), *itertools.product(range(size), repeat=2)]
    operator: dict[Counts, list[CutSeries]] = defaultdict(list)
    for place, change in zip(places, changes, strict=True):
        counts = tuple(place.count(k) for k in range(size))
        operator[counts].append(change.scale(Fraction(1, len(place))))
    first = {counts: algebra.add(parts) for counts, parts in operator.items()}
    first = {counts: series for counts, series in first.items() if not series.is_zero}
    order = min(MAX_ORDER, (algebra.length + 2) // 3)
    sizes = CutSeries(tuple(sorted(_list_terms(first), key=lambda x: x.order.key, reverse=True)))
    bound = sizes.cut_at(max((x.bound for x in changes), default=NOTHING)).bound_power(order + 1)
    power, terms = {(0,) * size: CutSeries.of(1)}, [CutSeries((), bound)]
    for n in range(order + 1):
        for counts, series in power.items():
            if series.level > bound:
                slope = _average_derivative(expander, at_limit, counts)
                terms.append(series.scale(slope / math.factorial(n)))
        products = defaultdict(list)
        for (a, x), (b, y) in itertools.product(power.items(), first.items() if n < order else ()):
            counts = tuple(map(sum, zip(a, b, strict=True)))
            products[counts].append(algebra.multiply(x, y).cut_at(bound))
        power = {counts: algebra.add(parts) for counts, parts in products.items()}
    return algebra.add(terms)


def _list_terms(operator: dict[Counts, CutSeries]) -> list[SeriesTerm]:
    return [term for series in operator.values() for term in series.terms]


def _average_derivative(
    expander: "SeriesExpander", mean: GaussianMean, counts: Counts
) -> Coefficient:
    size, integrand = len(mean.fields), _differentiate_integrand(mean, counts)
    return expander.point.evaluate(
        GaussianMean.of(integrand, mean.moments[:size], mean.moments[size:])
    )


@lru_cache(maxsize=2048)
def _differentiate_integrand(mean: GaussianMean, counts: Counts) -> sp.Expr:
    """A function with the mean of that derivative.

    A shift of a kinked field, with the others following their regression on it, acts on the density
    instead. The derivative by that field is the shift, less the derivatives by the others.
    """
    if not any(counts):
        return mean.integrand
    size, kinked, fields = len(counts), mean.list_kinked(), mean.fields
    covariance, marks = (
        sp.Matrix(size, size, mean.moments[size:]),
        sp.symbols(f":{size}", cls=sp.Dummy),
    )
    operators, scores = list(marks), {}
    if kinked:
        block = covariance.extract(kinked, kinked)
        precision = block.adjugate() / block.det(method="berkowitz")
        offsets = sp.Matrix([fields[k] - mean.moments[k] for k in kinked])
        scores = dict(zip(kinked, precision * offsets, strict=True))
        gains = covariance.extract(range(size), kinked) * precision
        for n, k in enumerate(kinked):
            operators[k] -= sum(gains[j, n] * marks[j] for j in range(size) if j not in kinked)
    terms = []
    for powers, factor in sp.Poly(
        sp.Mul(*map(sp.Pow, operators, counts)), *marks, domain="EX"
    ).terms():
        weight, slope = sp.S.One, mean.integrand
        for k in (k for k, power in enumerate(powers) for _ in range(power)):
            if k in scores:
                weight = scores[k] * weight - take_derivative(weight, fields[k])
            else:
                slope = take_derivative(slope, fields[k])
        terms.append(factor * weight * slope)
    return sp.Add(*terms)
