"""Taylor polynomials where a function of one quantity u is 0/0, or cancels, at u = 0.

That covers u/(exp(u) - 1), sin(u)/u, 1/tanh(u) - 1/u and u - log(1 + u) alike. Nothing is looked
up: orders and coefficients come from the formula itself, evaluated in many digits.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import sympy as sp

from symdyn.core.precision import use_precision
from symdyn.model.functions import FUNCTIONS, Kinked
from symdyn.model.limits import count_nodes
from symdyn.model.stable.identities import rewrite_sum
from symdyn.model.stable.nodes import horner, patch
from symdyn.model.stable.products import map_arguments, split_number

_U = sp.Dummy("u")
_TERMS = 22  # enough for rounding out to a sixth of the way to the nearest singularity
_HIGHEST_ORDER = 8
_LARGEST = 200  # nodes of a term that is looked into
_LARGEST_ARGUMENT = 1e6
_PROBE_BITS = 200  # orders are read off at u = 2^-200, far below any constant of a formula


@lru_cache(maxsize=50_000)
def patch_zeros(expr: sp.Expr) -> sp.Expr:
    if expr.is_Atom or isinstance(expr, patch):
        return expr
    expr = map_arguments(expr, patch_zeros)
    if expr.is_Add or expr.is_Mul:
        for u in dict.fromkeys(_list_small_quantities(expr)):
            expr = _patch_sum(expr, u) if expr.is_Add else _patch_product(expr, u)
    if isinstance(expr, sp.log):
        return _patch_logarithm(expr)
    return _patch_each_factor(expr) if expr.is_Mul else expr


def _is_analytic(expr: sp.Expr) -> bool:
    listed = type(expr).__name__ in FUNCTIONS and not isinstance(expr, Kinked | sp.Abs)
    return listed and len(expr.args) == 1


def _list_small_quantities(expr: sp.Expr) -> Iterator[sp.Expr]:
    """The arguments of the functions in ``expr``, and the x of each root of 1 + x."""
    if expr.is_number or (count_nodes(expr) > _LARGEST and not expr.is_Add):
        return
    if isinstance(expr, patch):
        yield from _list_small_quantities(expr.args[2])
    elif _is_analytic(expr):
        yield expr.args[0]
        yield from _list_small_quantities(expr.args[0])
    elif expr.is_Add or expr.is_Mul or expr.is_Pow:
        if expr.is_Pow and expr.exp.is_Rational and not expr.exp.is_Integer:
            constant, rest = expr.base.as_coeff_Add()
            if constant > 0:
                yield rest / constant
        for argument in expr.args:
            yield from _list_small_quantities(argument)


def _list_powers_of(u: sp.Expr, product: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each k and c such that ``product`` is c u^k, and c is finite where a factor of u is 0."""
    (scale, unit), (number, rest) = split_number(u), split_number(product)
    powers = dict(factor.as_base_exp() for factor in sp.Mul.make_args(rest))
    for base, exponent in (factor.as_base_exp() for factor in sp.Mul.make_args(unit)):
        k = powers.get(base, sp.S.Zero) / exponent
        if k.is_Rational and k < 0 and exponent.is_Integer:
            k = sp.floor(k)  # 1/r is r/u, if u is the square of r
        if k.is_Integer and 0 < abs(k) <= _HIGHEST_ORDER:
            yield k, (number / scale**k) * (rest / unit**k)


@lru_cache(maxsize=50_000)
def _write_in(expr: sp.Expr, u: sp.Expr) -> sp.Expr | None:
    """``expr`` as an analytic formula in `_U` alone, if it is one."""
    if expr.is_number:
        return expr if expr.is_comparable else None
    if isinstance(expr, patch):
        return _write_in(expr.args[2], u)
    for k, coefficient in _list_powers_of(u, expr):
        if coefficient.is_number:
            return coefficient * _U**k
    if expr.is_Mul:
        found = (c * shape for c, shape in _separate(expr, u) if c.is_number)
        return next(found, None)
    if expr.is_Add or expr.is_Pow or _is_analytic(expr):
        arguments = [_write_in(argument, u) for argument in expr.args]
        return None if None in arguments else expr.func(*arguments)
    return None


def _separate(term: sp.Expr, u: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
    """Each c and f such that ``term`` is c f(u)."""
    shapes, rest = [], []
    for factor in sp.Mul.make_args(term):
        is_plain = factor.is_number or _is_part_of(u, factor)
        if not is_plain and (shape := _write_in(factor, u)) is not None:
            shapes.append(shape)
        else:
            rest.append(factor)
    shape, plain = sp.Mul(*shapes), sp.Mul(*rest)
    return [*((c, shape * _U**k) for k, c in _list_powers_of(u, plain)), (plain, shape)]


def _is_part_of(u: sp.Expr, factor: sp.Expr) -> bool:
    """Whether ``factor`` is a power of one of the factors of u."""
    return split_number(factor)[1].as_base_exp()[0] in _list_bases(u)


def _list_bases(product: sp.Expr) -> set[sp.Expr]:
    return {factor.as_base_exp()[0] for factor in sp.Mul.make_args(split_number(product)[1])}


def _has_divisor(product: sp.Expr) -> bool:
    return any(factor.is_Pow and factor.exp.is_negative for factor in product.args)


def _patch_product(product: sp.Expr, u: sp.Expr) -> sp.Expr:
    """Factors that vanish at u = 0, together with those that are infinite there."""
    if not _has_divisor(product):
        return product
    for coefficient, shape in _separate(product, u):
        orders = {factor: _find_order(factor) for factor in sp.Mul.make_args(shape)}
        singular = sp.Mul(*(factor for factor, order in orders.items() if order))
        has_pole = any(order < 0 for order in orders.values() if order)
        own, others = list[sp.Expr](), [(shape / singular).xreplace({_U: u})]
        for factor in sp.Mul.make_args(coefficient):
            (own if _is_part_of(u, factor) else others).append(factor)
        if has_pole and (patched := _make_patch(singular, u, sp.Mul(*own))) is not None:
            return sp.Mul(*others, patched)
    return product


def _patch_each_factor(product: sp.Expr) -> sp.Expr:
    """sinh(a x)/sinh(x): each function gives up the power of its own argument, and those cancel."""
    if not _has_divisor(product):
        return product
    plain = []
    zeros: list[tuple[sp.Expr, sp.Expr, int, int]] = []
    for factor in product.args:
        base, count = factor.args if factor.is_Pow and factor.exp.is_Integer else (factor, 1)
        shapes = ((u, _write_in(base, u)) for u in _list_small_quantities(base))
        found = ((u, f, int(k)) for u, f in shapes if f is not None and (k := _find_order(f)))
        if zero := next(found, None):
            zeros.append((*zero, count))
        else:
            plain.append(factor)
    if not zeros:
        return product
    powers = [split_number(sp.factor_terms(u) ** (order * count)) for u, _, order, count in zeros]
    powers += map(split_number, plain)
    above, below = (
        set().union(*map(_list_bases, side))
        for side in zip(*(sp.fraction(rest) for _, rest in powers), strict=True)
    )
    vanishing = _list_bases(sp.Mul(*(sp.numer(sp.factor_terms(u)) for u, *_ in zeros)))
    if not above & below & vanishing - {sp.S.One}:
        return product
    made = (_make_patch(shape / _U**order, u) for u, shape, order, _ in zeros)
    if len(patches := [each for each in made if each is not None]) < len(zeros):
        return product
    reduced = (patched**count for patched, (*_, count) in zip(patches, zeros, strict=True))
    return sp.Mul(*reduced, *(part for power in powers for part in power))


def _patch_logarithm(call: sp.Expr) -> sp.Expr:
    """log(sinh(x)/x), whose argument is 1 at x = 0, and has no plain distance from 1."""
    if count_nodes(call) > _LARGEST or not rewrite_sum(call.args[0] - 1).is_Add:
        return call
    atoms = sorted(call.atoms(sp.Symbol, sp.Indexed), key=sp.default_sort_key)
    for u in (*_list_small_quantities(call.args[0]), *atoms):
        shape = _write_in(call, u)
        if shape is not None and _find_order(shape) and (patched := _make_patch(shape, u)):
            return patch(*patched.args[:2], call)
    return call


def _patch_sum(total: sp.Expr, u: sp.Expr) -> sp.Expr:
    """Terms with a common coefficient whose sum vanishes faster than they do."""
    groups: dict[sp.Expr, dict[sp.Expr, sp.Expr]] = defaultdict(dict)
    for term in total.args:
        for coefficient, shape in _separate(term, u) if count_nodes(term) <= _LARGEST else ():
            number, rest = split_number(coefficient)
            groups[rest].setdefault(term, number * shape)
    for coefficient, shapes in groups.items():
        whole = sp.Add(*shapes.values())
        if len(shapes) < 2 or whole.is_rational_function(_U):
            continue
        orders = [order for order in map(_find_order, shapes.values()) if order is not None]
        order = _find_order(whole)
        cancels = order is not None and order > min(orders, default=order)
        if order == 1 and min(orders, default=0) == 0 and not whole.as_independent(_U)[0]:
            continue  # two curves cross, as they might anywhere
        if cancels and (patched := _make_patch(whole, u)) is not None:
            return sp.Add(*(t for t in total.args if t not in shapes), coefficient * patched)
    return total


def _make_patch(shape: sp.Expr, u: sp.Expr, weight: sp.Expr = sp.S.One) -> sp.Expr | None:
    if (series := _expand_at_zero(shape)) is None:
        return None
    order, coefficients, reach = series
    if any(coefficients[1::2]):
        polynomial = horner(u, *coefficients)
    else:  # if u is a root, its square has a finite slope
        polynomial = horner(u**2, *coefficients[::2])
    power, (number, unit) = shape.as_powers_dict().get(_U, 0), split_number(u)
    formula = sp.Mul(weight, number**power, unit**power, (shape / _U**power).xreplace({_U: u}))
    return patch(reach**2 - u**2, sp.Mul(weight, number**order, unit**order, polynomial), formula)


def _evaluate(shape: sp.Expr, u: Any, context: Any) -> Any:
    if shape == _U:
        return u
    if shape.is_Rational:
        return context.mpf(shape.p) / shape.q
    if shape.is_Atom:
        return context.make_mpf(shape._as_mpf_val(context.prec))
    values = [_evaluate(argument, u, context) for argument in shape.args]
    if shape.is_Add or shape.is_Mul:
        return context.fsum(values) if shape.is_Add else context.fprod(values)
    if abs(values[-1]) > _LARGEST_ARGUMENT:
        raise OverflowError  # exp(1/u) has no series, and would take long to work out
    return (context.power if shape.is_Pow else FUNCTIONS[type(shape).__name__].mpmath)(*values)


@lru_cache(maxsize=4096)
def _find_order(shape: sp.Expr) -> int | None:
    """The k with which ``shape`` goes as u^k on both sides of zero, if there is one."""
    with use_precision(_PROBE_BITS * (_HIGHEST_ORDER + 2)) as context:
        u = context.ldexp(1, -_PROBE_BITS)
        try:
            ratio = _evaluate(shape, -2 * u, context) / _evaluate(shape, u, context)
        except ArithmeticError:
            return None
        orders = range(-_HIGHEST_ORDER, _HIGHEST_ORDER + 1)
        return next((k for k in orders if abs(ratio / context.mpf(-2) ** k - 1) < 1e-40), None)


@lru_cache(maxsize=1024)
def _expand_at_zero(shape: sp.Expr) -> tuple[int, list[sp.Expr], sp.Expr] | None:
    """The order, the coefficients from that order on, and how far they are good to rounding."""
    order = _find_order(shape)
    if order is None or order < 0:
        return None

    def reduced(u: Any) -> Any:
        with context.extraprec(_PROBE_BITS * _HIGHEST_ORDER):
            return _evaluate(shape, u, context) / u**order

    with use_precision(_PROBE_BITS // 2) as context:
        series = context.taylor(reduced, 0, _TERMS, singular=True, chop=False)
    sizes = [abs(c / series[0]) for c in series]
    if any(context.im(c) != 0 for c in series) or not 1e-200 < abs(series[0]) < 1e200:
        return None
    last = [(k, size) for k, size in enumerate(sizes) if k > _TERMS - 4 and size > 0]
    reach = min([1.0, *(float((1e-18 / size) ** (1 / k)) for k, size in last)])
    if reach < 1e-6:
        return None
    reach = 2.0 ** math.floor(math.log2(reach))
    kept = [c if sizes[k] * reach**k > 1e-20 else 0 for k, c in enumerate(series)]
    while kept[-1] == 0:
        kept.pop()
    return order, [sp.Float(float(c), 17) if c else sp.S.Zero for c in kept], sp.Rational(reach)
