"""Products and logarithms whose parts overflow or underflow although the whole does not.

Each part is written as a scale, which is a product of exponentials and large powers, times a
moderate rest. The scales then cancel by algebra. Which scale a part has depends on signs, such as
that of x in 1 + exp(x), so the result is an `either` with one formula for each case.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import sympy as sp

from symdyn.model.functions import absolute, erfc, expm1, log1p, sigmoid, sign, softplus, where
from symdyn.model.limits import count_nodes
from symdyn.model.stable.identities import rewrite_sum, take_logarithm
from symdyn.model.stable.nodes import Shift, either, horner, peak, peak_term, quotient
from symdyn.model.stable.products import (
    LARGE_EXPONENT,
    add_exponents,
    is_large_power,
    map_arguments,
    split_number,
)

Signs = frozenset[tuple[sp.Expr, bool]]
"""The case in hand: conditions, each with whether it is positive."""

_MOST_CONDITIONS = 5  # nested in one product, each of which doubles its code
_LARGEST, _LARGEST_RESULT = 1000, 6000  # nodes; past these a product stays as it is
_ERFC_TAIL = 8  # from here on, 20 terms of the asymptotic series are good to rounding
_ERFC_SERIES = [sp.Float(math.prod(0.5 - j for j in range(1, k + 1)), 17) for k in range(20)]
_SOFTPLUS_TAIL = -40  # below this, log(1 + exp(x)) is exp(x) to rounding
_LOWEST = sp.Float(-1e300)


class _Undecided(Exception):
    """The scale depends on the sign of the one argument."""


class _TooManyCases(Exception):
    pass


class _Scaled(NamedTuple):
    scale: sp.Expr
    rest: sp.Expr


class _Extremes(NamedTuple):
    """Whether a formula can overflow, and whether it can underflow, at ordinary arguments."""

    huge: bool = False
    tiny: bool = False


@lru_cache(maxsize=50_000)
def cancel_scales(expr: sp.Expr, signs: Signs = frozenset()) -> sp.Expr:
    if expr.is_Atom or isinstance(expr, Shift):
        return expr
    if isinstance(expr, either):
        condition, above, below = expr.args
        try:
            return cancel_scales(above if _is_positive(condition, signs) else below, signs)
        except _Undecided:
            above = cancel_scales(above, signs | {_orient(condition, True)})
            below = cancel_scales(below, signs | {_orient(condition, False)})
            return expr.func(condition, above, below)
    if not expr.is_number and count_nodes(expr) <= _LARGEST:
        if isinstance(expr, sp.log | log1p):
            if (value := _work_by_cases(lambda s: _rescale_logarithm(expr, s), signs)) is not None:
                return value
        elif expr.is_Mul or expr.is_Pow:
            return _rescale_product(sp.Mul.make_args(expr), signs)
        elif expr.is_Add and _read_erf_gap(expr):
            value = _work_by_cases(lambda s: _join(_split(expr, s)), signs)
            return _descend(expr, signs) if value is None else value
    return _descend(expr, signs)


def _descend(expr: sp.Expr, signs: Signs) -> sp.Expr:
    return map_arguments(expr, lambda argument: cancel_scales(argument, signs))


def _orient(condition: sp.Expr, positive: bool) -> tuple[sp.Expr, bool]:
    number, rest = split_number(condition)
    return rest, positive == bool(number.is_positive)


def _is_positive(condition: sp.Expr, signs: Signs) -> bool:
    if condition.is_comparable:
        return bool(condition > 0)
    for answer in (True, False):
        if _orient(condition, answer) in signs:
            return answer
    raise _Undecided(condition)


def _work_by_cases(work: Callable[[Signs], sp.Expr], signs: Signs) -> sp.Expr | None:
    """``work`` in each case that it asks about, or None if that makes too long a formula."""

    def branch(known: Signs) -> sp.Expr:
        try:
            return work(known)
        except _Undecided as undecided:
            (condition,) = undecided.args
        if len(known) - len(signs) >= _MOST_CONDITIONS:
            raise _TooManyCases
        sides = (known | {_orient(condition, side)} for side in (True, False))
        return either(condition, *map(branch, sides))

    try:
        result = branch(signs)
    except _TooManyCases:
        return None
    return result if count_nodes(result) <= _LARGEST_RESULT else None


def _is_scale(expr: sp.Expr) -> bool:
    """An exponential or a large power that has not been made moderate already."""
    if isinstance(expr, sp.exp):
        return not (expr.is_number or expr.has(Shift))
    return is_large_power(expr) and not isinstance(expr.base, quotient | sign)


def _is_bump(exponent: sp.Expr) -> bool:
    """Minus a square, over what is then taken to be a variance."""
    number, rest = exponent.as_coeff_Mul()
    return number.is_negative and any(f.is_Pow and f.exp == 2 for f in sp.Mul.make_args(rest))


@lru_cache(maxsize=50_000)
def _find_extremes(expr: sp.Expr) -> _Extremes:
    if expr.is_Atom or expr.is_number:
        return _Extremes()
    if expr.is_Pow and any(inner := _find_extremes(expr.base)):
        if not expr.exp.is_number:
            return _Extremes(True, True)
        return inner if expr.exp.is_positive else _Extremes(inner.tiny, inner.huge)
    if _is_scale(expr):
        is_bump = isinstance(expr, sp.exp) and all(map(_is_bump, sp.Add.make_args(expr.args[0])))
        return _Extremes(not is_bump, True)
    if isinstance(expr, sp.Sum):
        return _find_extremes(expr.function)
    if isinstance(expr, where) and expr.args[2] == 0:
        return _find_extremes(expr.args[1])
    if expr.is_Add or expr.is_Mul or isinstance(expr, either):
        parts = [_find_extremes(x) for x in (expr.args[1:] if expr.is_Function else expr.args)]
        tiny = (all if expr.is_Add else any)(part.tiny for part in parts)
        return _Extremes(any(part.huge for part in parts), tiny or bool(_read_erf_gap(expr)))
    return _Extremes(
        huge=isinstance(expr, expm1 | sp.cosh | sp.sinh),
        tiny=isinstance(expr, sigmoid | softplus | sp.sech | erfc),
    )


def _needs_rescaling(factors: Sequence[sp.Expr]) -> bool:
    """Whether a divisor or a root hides a scale, or one factor can undo the extreme of another."""
    hidden = [f for f in factors if f.is_Pow and any(_find_extremes(f.base))]
    if any(not f.exp.is_Integer or (f.exp < 0 and not f.base.is_Function) for f in hidden):
        return True
    if all(_is_scale(factor) and factor not in hidden for factor in factors):
        return False
    if not any(f.is_Pow and f.exp.is_negative for f in hidden):
        factors = [f for f in factors if f.has(sp.Function)]  # a polynomial stays as it is
    extremes = list(enumerate(map(_find_extremes, factors)))
    return any(a.huge and b.tiny for j, a in extremes for k, b in extremes if j != k)


def _rescale_product(factors: Sequence[sp.Expr], signs: Signs) -> sp.Expr:
    extreme = [factor for factor in factors if any(_find_extremes(factor))]
    done, left = [], list(factors)
    for group in (extreme, *_group_by_variables(extreme)):
        if set(group) <= set(left) and _needs_rescaling(group):
            group = [*group, *filter(_is_far_from_one, left)]
            product = sp.Mul(*group)
            value = _work_by_cases(lambda s, product=product: _join(_split(product, s)), signs)  # type: ignore[misc]
            if value is not None:
                done.append(value)
                left = [factor for factor in left if factor not in group]
    left = [_descend(f, signs) if f.is_Pow else cancel_scales(f, signs) for f in left]
    scales = [factor for factor in left if _is_scale(factor)]
    if any(map(is_large_power, scales)):
        scales += filter(_is_far_from_one, left)
    if len(scales) > 1:
        left = [_merge(sp.Mul(*scales)), *(factor for factor in left if factor not in scales)]
    return sp.Mul(*done, *left)


def _group_by_variables(factors: Sequence[sp.Expr]) -> list[list[sp.Expr]]:
    """Factors that share a variable. That of a power is in its base, as exponents are shared."""

    def list_variables(factor: sp.Expr) -> set[sp.Basic]:
        powers = [power for power in factor.atoms(sp.Pow) if _is_scale(power)]
        return {power.base for power in powers} or factor.free_symbols

    links = [(a, b) for a in factors for b in factors if list_variables(a) & list_variables(b)]
    return sp.utilities.iterables.connected_components((list(factors), links))


def _is_far_from_one(factor: sp.Expr) -> bool:
    """Such as the number that SymPy takes out of (1e4 x)^64. Without it, x^64 may underflow."""
    return bool(factor.is_Number and factor != 0 and not 1e-30 < abs(factor) < 1e30)


def _join(parts: _Scaled) -> sp.Expr:
    if _is_far_from_one(parts.rest.as_coeff_Mul()[0]):
        parts = _move_number_to_scale(parts)
    return _merge(parts.scale, closed=True) * parts.rest


def _merge(scale: sp.Expr, closed: bool = False) -> sp.Expr:
    """One exponential, and a^n/b^n as (a/b)^n. If ``closed``, no power is left a scale."""
    exponents, number = [], sp.S.One
    powers: dict[sp.Expr, sp.Expr] = {}
    for factor in sp.Mul.make_args(scale):
        if factor.is_number:
            number *= factor
        elif isinstance(factor, sp.exp):
            exponents.append(factor.args[0])
        else:
            base, exponent = factor.as_base_exp()
            powers[base] = powers.get(base, 0) + exponent
    merged = [sp.exp(add_exponents(*exponents))]
    for top in sorted(powers, key=lambda base: (base.is_number, _is_divisor(powers[base]))):
        if (power := powers.pop(top, 0)) == 0:
            continue
        bottom = sp.S.One
        for base, other in list(powers.items()):
            if base.is_number and other == power:
                base, other = 1 / base, -powers.pop(base)
            offset = power + other
            if offset.is_Number and -LARGE_EXPONENT < offset <= 0:
                powers.pop(base, None)
                bottom = base
                merged.append(base**offset)
                break
        if bottom == 1 and power.is_Number and abs(power) >= LARGE_EXPONENT and number != 1:
            bottom, number = abs(number).evalf(20) ** (-1 / power), sp.sign(number)
        if top.is_number or (bottom == 1 and not closed):
            merged.append((top / bottom) ** power)
        elif _is_divisor(power):
            merged.append(quotient(bottom, top) ** -power)
        else:
            merged.append(quotient(top, bottom) ** power)
    return sp.Mul(number, *merged)


def _is_divisor(exponent: sp.Expr) -> bool:
    return bool((exponent.as_coeff_Add()[1] or exponent).could_extract_minus_sign())


def _find_logarithm(scale: sp.Expr) -> sp.Expr | None:
    """That of a scale which is surely positive."""
    terms = []
    for factor in sp.Mul.make_args(scale):
        base, exponent = factor.as_base_exp()
        if not (base.is_number and base.is_positive):
            return None
        terms.append(exponent * sp.log(base))
    return add_exponents(*terms)


def _split(expr: sp.Expr, signs: Signs) -> _Scaled:
    """Raises `_Undecided` if ``signs`` do not settle the scale."""
    if not any(_find_extremes(expr)):
        return _Scaled(sp.S.One, cancel_scales(expr, signs))
    if expr.is_Mul:
        scales, rests = zip(*(_split(factor, signs) for factor in expr.args), strict=True)
        return _Scaled(sp.Mul(*scales), sp.Mul(*rests))
    if expr.is_Pow and any(_find_extremes(expr.base)):
        scale, rest = _split(expr.base, signs)
        if expr.exp.is_Integer:
            return _Scaled(scale**expr.exp, rest**expr.exp)
        if (logarithm := _find_logarithm(scale)) is not None:
            return _Scaled(sp.exp(logarithm * expr.exp), rest**expr.exp)
        if expr.base.is_Add or isinstance(expr.base, sp.Sum):
            sizes, rest = _take_sizes(scale, rest)
            return _Scaled(
                sp.S.One, rest**expr.exp * sp.prod(b ** (n * expr.exp) for b, n in sizes)
            )
    elif _is_scale(expr):
        return _Scaled(_descend(expr, signs), sp.S.One)
    elif expr.is_Add:
        return _split_sum(expr, signs)
    elif isinstance(expr, sp.Sum):
        return _split_sum_over_units(expr, signs)
    elif isinstance(expr, either):
        return _split(expr.args[1 if _is_positive(expr.args[0], signs) else 2], signs)
    elif len(expr.args) == 1:
        return _split_function(expr, signs)
    return _Scaled(sp.S.One, _descend(expr, signs))


def _take_sizes(scale: sp.Expr, rest: sp.Expr) -> tuple[list[tuple[sp.Expr, sp.Expr]], sp.Expr]:
    """The scale of a sum as powers of sizes, and its rest with their signs, for a root or a log."""
    sizes = []
    for base, exponent in (factor.as_base_exp() for factor in sp.Mul.make_args(scale)):
        if not (base.is_number and base.is_positive):
            # If the largest term is 0 then so is the sum, whose rest is 0/0.
            rest = either(absolute(base), sign(base) ** exponent * rest, 1)
            base = absolute(base)
        sizes.append((base, exponent))
    return sizes, rest


def _split_function(call: sp.Expr, signs: Signs) -> _Scaled:
    x = cancel_scales(call.args[0], signs)
    if isinstance(call, sigmoid) and not _is_positive(x, signs):
        return _Scaled(sp.exp(x), sigmoid(-x))
    if isinstance(call, expm1) and _is_positive(x, signs):
        return _Scaled(sp.exp(x), -expm1(-x))
    if isinstance(call, softplus) and _is_positive(_SOFTPLUS_TAIL - x, signs):
        return _Scaled(sp.exp(x), sp.S.One)
    if isinstance(call, erfc) and _is_positive(x - _ERFC_TAIL, signs):
        return _split_tail(x)
    if isinstance(call, sp.sinh | sp.cosh | sp.sech):
        side = 1 if _is_positive(x, signs) else -1
        size = side * x
        if isinstance(call, sp.sinh):
            return _Scaled(sp.exp(size), -side * expm1(-2 * size) / 2)
        power = 1 if isinstance(call, sp.sech) else -1
        return _Scaled(sp.exp(-power * size), (2 * sigmoid(2 * size)) ** power)
    return _Scaled(sp.S.One, call.func(x))


def _split_tail(x: sp.Expr, weight: sp.Expr = sp.S.One) -> _Scaled:
    """A multiple of erfc(x), for x past `_ERFC_TAIL`."""
    inverse = quotient(1, x)
    series = inverse * horner(inverse**2, *_ERFC_SERIES)
    return _Scaled(sp.exp(-(x**2)), weight * series / sp.sqrt(sp.pi))


def _read_erf_gap(total: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """c, a and b such that ``total`` is c (erf(a) - erf(b)): the mass of an interval."""
    if not (total.is_Add and len(total.args) == 2):
        return None
    (c, left), (d, right) = (term.as_coeff_Mul() for term in total.args)
    if isinstance(left, sp.erf) and isinstance(right, sp.erf) and abs(c) == abs(d):
        return c, left.args[0], -d / c * right.args[0]
    if isinstance(left, erfc) and isinstance(right, erfc) and c == -d:
        return -c, left.args[0], right.args[0]
    return None


def _split_sum(total: sp.Expr, signs: Signs) -> _Scaled:
    """The scale of a sum is that of its largest term."""
    if gap := _read_erf_gap(total):
        c, a, b = (cancel_scales(part, signs) for part in gap)
        if not _is_positive(a * b - 1, signs):
            return _Scaled(sp.S.One, c * (sp.erf(a) - sp.erf(b)))
        side = 1 if _is_positive(a, signs) else -1
        c, a, b = side * c, side * a, side * b
        if _is_positive(peak(-a, -b) + _ERFC_TAIL, signs):
            return _Scaled(sp.S.One, c * (erfc(b) - erfc(a)))
        parts = [_split_tail(b, c), _split_tail(a, -c)]
    else:
        parts = [_split(term, signs) for term in total.args]
    logarithms = [x for part in parts if (x := _find_logarithm(part.scale)) is not None]
    if len(logarithms) < len(parts):
        parts = [_move_number_to_scale(part) for part in parts]
    elif len({split_number(x - logarithms[0])[1] for x in logarithms if x != logarithms[0]}) > 1:
        top = reduce(peak, dict.fromkeys(logarithms))
        shifted = (sp.exp(x - top) * p.rest for x, p in zip(logarithms, parts, strict=True))
        return _Scaled(sp.exp(top), sp.Add(*shifted))
    largest = parts[0].scale
    for scale, _ in parts[1:]:
        excess = _find_logarithm(scale / largest)
        if excess is None:
            excess = _merge(scale / largest, closed=True) ** 2 - 1
        largest = scale if _is_positive(excess, signs) else largest
    rest = sp.Add(*(_join(_Scaled(scale / largest, rest)) for scale, rest in parts))
    return _Scaled(largest, rewrite_sum(rest))


def _move_number_to_scale(part: _Scaled) -> _Scaled:
    """SymPy has worked out the K^n of a Hill function, if both are numbers."""
    number = abs(part.rest.as_coeff_Mul()[0]) or sp.S.One
    return _Scaled(part.scale * number, part.rest / number)


def _split_sum_over_units(total: sp.Sum, signs: Signs) -> _Scaled:
    """A sum of exponentials or of powers, any of whose terms a condition may leave out."""

    def restrict(value: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
        return value if condition is None else where(condition, value, otherwise)

    def find_peak(value: sp.Expr) -> sp.Expr:
        own = {k: sp.Symbol(f"{k.name}m", integer=True) for k in total.variables}
        return peak_term(sp.Sum(restrict(value, _LOWEST), *total.limits).xreplace(own))

    condition, term = None, total.function
    if isinstance(term, where):
        condition, term, _ = term.args
    factors = sp.Mul.make_args(term)
    scale = _descend(sp.Mul(*filter(_is_scale, factors)), signs)
    rest = cancel_scales(sp.Mul(*(f for f in factors if not _is_scale(f))), signs)
    if scale != 1 and (logarithm := _find_logarithm(scale)) is not None:
        top = find_peak(logarithm)
        scale, term = sp.exp(top), sp.exp(logarithm - top) * rest
    elif scale.is_Pow and not scale.exp.has(*total.variables) and not _is_divisor(scale.exp):
        top = find_peak(peak(scale.base, -scale.base))
        scale, term = top**scale.exp, quotient(scale.base, top) ** scale.exp * rest
    else:
        return _Scaled(sp.S.One, _descend(total, signs))
    return _Scaled(scale, sp.Sum(restrict(term, sp.S.Zero), *total.limits))


def _rescale_logarithm(call: sp.Expr, signs: Signs) -> sp.Expr:
    """Near 1 the argument's distance from 1 is used, and elsewhere its scale is taken out."""
    if isinstance(call, log1p):
        argument, distance = 1 + call.args[0], call.args[0]
        if not _find_extremes(distance).huge:
            return _descend(call, signs)
    else:
        argument, distance = call.args[0], rewrite_sum(call.args[0] - 1)
    if isinstance(call, log1p) or not distance.is_Add:
        distance = cancel_scales(distance, signs)
        if _is_positive(1 - 4 * distance**2, signs):
            return log1p(distance)
    scale, rest = _split(argument, signs)
    if (logarithm := _find_logarithm(scale)) is not None:
        return logarithm + take_logarithm(rest)
    if not (argument.is_Add or isinstance(argument, sp.Sum)):
        return _descend(call, signs)
    sizes, rest = _take_sizes(scale, rest)
    return sp.Add(*(exponent * sp.log(size) for size, exponent in sizes), sp.log(rest))
