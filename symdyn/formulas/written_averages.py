"""One Gaussian average at given moments, in a form that can be expanded in a series."""

from collections.abc import Mapping
from dataclasses import replace

import sympy as sp

from symdyn.formulas.series.integrals import FIELDS, GaussianMean
from symdyn.formulas.series.tidy import substitute
from symdyn.gaussian.average import Average, Quadrature
from symdyn.gaussian.methods import build_average, describe_law, make_slots
from symdyn.gaussian.orthants import Orthant, list_pairs, make_orthant
from symdyn.gaussian.piecewise import bound_degree, write_in_steps
from symdyn.gaussian.quadrature import prepare_quadrature
from symdyn.model.functions import relu, where
from symdyn.model.stable.identities import apply_identities
from symdyn.model.stable.nodes import either
from symdyn.model.stable.rewriting import remove_patches

Values = Mapping[sp.Symbol, sp.Expr]


def write_average(average: Average, values: Values, states: set[sp.Symbol]) -> sp.Expr:
    """``values`` are those of its moments and extras, as formulas in the ``states``."""
    average, values = _merge_equal_fields(average, values)
    if average.exact:
        formula = average.formula
        merged = {call: _merge_parallel_kinks(call) for call in formula.atoms(Orthant)}
        return substitute(substitute(formula, merged), values)
    rules = _list_plain_quadratures(average, values, states)
    return sp.Add(*(_write_quadrature(rule, values) for rule in rules))


def _merge_equal_fields(average: Average, values: Values) -> tuple[Average, Values]:
    """The same average over distinct fields. With kinks, one that is met twice may give 0/0."""
    size = len(average.fields)
    means, covariance = (x.xreplace(values) for x in describe_law(size, average.centred))
    rows = [(means[k], *covariance.row(k)) for k in range(size)]
    kept = sorted(set(map(rows.index, rows)))
    if len(kept) == size or average.integrand.has(sp.Derivative):
        return average, values
    slots = make_slots("z", len(kept))
    merged = {z: slots[kept.index(rows.index(rows[k]))] for k, z in enumerate(average.fields)}
    fewer = build_average(
        average.integrand.xreplace(merged), len(kept), len(average.extras), average.centred
    )
    names = describe_law(len(kept), average.centred)
    moments = [*means.extract(kept, [0]), *covariance.extract(kept, kept)]
    renamed = zip([*names[0], *names[1]], moments, strict=True)
    return fewer, {**values, **{name: value for name, value in renamed if name != 0}}


def _merge_parallel_kinks(call: sp.Expr) -> sp.Expr:
    """An orthant without the correlations that are always 1 or -1, as at both ends of a clip."""
    if not isinstance(call, Orthant):
        return call
    thresholds, correlations = call.thresholds_and_correlations
    pairs = dict(zip(list_pairs(range(len(thresholds))), correlations, strict=True))
    parallel = (pair for pair, r in pairs.items() if sp.cancel(r**2) == 1)
    if (found := next(parallel, None)) is None:
        return call
    first, second = found
    kept = [k for k in range(len(thresholds)) if k != second]

    def leave_out_second(threshold: sp.Expr) -> sp.Expr:
        levels = [threshold if k == first else thresholds[k] for k in kept]
        return _merge_parallel_kinks(make_orthant(levels, [pairs[x] for x in list_pairs(kept)]))

    a, b = thresholds[first], thresholds[second]
    along = where(a - b, leave_out_second(b), leave_out_second(a))
    against = relu(leave_out_second(a) - leave_out_second(-b))
    return where(pairs[found], along, against)


def _list_plain_quadratures(
    average: Average, values: Values, states: set[sp.Symbol]
) -> tuple[Quadrature, ...]:
    """Its own, unless they choose among several spellings or hold a state that can be taken out."""
    own, fields = average.quadratures, average.fields
    if average.integrand.has(sp.Derivative):
        return own
    means, covariances = describe_law(len(fields), average.centred)
    integrand = write_in_steps(average.integrand, fields)
    if integrand.xreplace(values).has(*states):
        scaled, factors = _absorb_scales(integrand.xreplace(values), fields, states)
        weight, inside = sp.factor_terms(scaled).as_independent(*fields, as_Add=False)
        if not inside.has(*states):
            law = factors * means, factors * covariances * factors
            rule = prepare_quadrature(inside, fields, *law, rewrite=apply_identities)
            return (replace(rule, weight=weight),)
    if any(remove_patches(rule.integrand).has(either) for rule in own):
        return (prepare_quadrature(integrand, fields, means, covariances, apply_identities),)
    return own


def _absorb_scales(
    integrand: sp.Expr, fields: tuple[sp.Symbol, ...], states: set[sp.Symbol]
) -> tuple[sp.Expr, sp.Matrix]:
    """The integrand in multiples of the fields, and the diagonal matrix of their factors.

    A field that a function reads as c z, with a c that depends on the state, becomes that product.
    """
    arguments = [call.args[0] for call in integrand.atoms(sp.Function) if call.has(*fields)]
    slopes = dict.fromkeys(fields, sp.S.One)
    for argument in sorted(arguments, key=sp.default_sort_key):
        read = [z for z in fields if argument.has(z)]
        if len(read) == 1 and bound_degree(argument, read) == 1:
            slope = argument.diff(*read).as_independent(*states, as_Add=False)[1]
            slopes[read[0]] = slope if slope.has(*states) else slopes[read[0]]

    def cancel_factor(product: sp.Expr) -> sp.Expr:
        factor, rest = product.as_independent(*fields, as_Add=False)
        return sp.factor(factor) * rest

    scaled = integrand.xreplace({z: z / slope for z, slope in slopes.items()})
    return scaled.replace(lambda x: x.is_Mul, cancel_factor), sp.diag(*slopes.values())


def _write_quadrature(rule: Quadrature, values: Values) -> sp.Expr:
    fields = dict(zip(rule.variables, FIELDS, strict=False))
    integrand = remove_patches(rule.integrand).xreplace({**fields, **values})
    means, covariances = (
        [sp.sympify(each).xreplace(values) for each in moments]
        for moments in (rule.means, rule.covariances)
    )
    return rule.weight.xreplace(values) * GaussianMean.of(integrand, means, covariances)
