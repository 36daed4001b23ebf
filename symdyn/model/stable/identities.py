"""Exact identities that turn a spelling which cancels or overflows into a function made for it."""

from collections.abc import Iterator
from functools import lru_cache, partial

import sympy as sp

from symdyn.model.functions import (
    Phi,
    absolute,
    erfc,
    expm1,
    log1p,
    relu,
    sigmoid,
    softplus,
    step,
)
from symdyn.model.limits import bound_term_count
from symdyn.model.stable.nodes import patch
from symdyn.model.stable.products import (
    add_exponents,
    find_exponent,
    find_ratio,
    is_large_power,
    map_arguments,
    split_exponential,
)

_MOST_TERMS = 60  # of a radicand that is multiplied out
_NEARLY = 1e-3  # a constant this close to a function's level is taken to hold that level


@lru_cache(maxsize=50_000)
def apply_identities(expr: sp.Expr) -> sp.Expr:
    if expr.is_Atom:
        return expr
    if isinstance(expr, patch):  # its formula as written is not to be patched again
        condition, special, written = map(apply_identities, expr.args)
        return patch(condition, special, written.replace(patch, partial(_unpatch, condition)))
    expr = map_arguments(expr, apply_identities)
    if isinstance(expr, Phi):
        return erfc(-expr.args[0] / sp.sqrt(2)) / 2
    if expr.is_number:
        return expr
    if isinstance(expr, sp.erfc):
        return erfc(*expr.args)
    if isinstance(expr, sp.log):
        return take_logarithm(expr.args[0])
    if isinstance(expr, log1p):
        return take_logarithm(rewrite_sum(1 + expr.args[0]), written=expr)
    if expr.is_Add:
        return rewrite_sum(expr)
    if expr.is_Pow:
        return _rewrite_power(expr)
    return _rewrite_product(expr) if expr.is_Mul else expr


def _unpatch(outer: sp.Expr, condition: sp.Expr, special: sp.Expr, written: sp.Expr) -> sp.Expr:
    return written if condition == outer else patch(condition, special, written)


def _list_levels(factor: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
    """Each value that a function nears, and the function minus that value."""
    if (exponent := find_exponent(factor)) is not None:
        return [(sp.S.One, expm1(exponent))]
    if factor.is_Pow and isinstance(factor.base, sp.tanh) and factor.exp == 2:
        return [(sp.S.One, -(sp.sech(*factor.base.args) ** 2))]
    if is_large_power(factor) and factor.base.as_coeff_Add()[0] == 1:
        x = factor.base - 1
        return [(sp.S.One, patch(1 - 4 * x**2, expm1(factor.exp * log1p(x)), factor - 1))]
    if not isinstance(factor, sp.Function) or len(factor.args) != 1 or factor.is_number:
        return []
    (x,), one = factor.args, sp.S.One
    if isinstance(factor, sp.erf):
        return [(one, -erfc(x)), (-one, erfc(-x))]
    if isinstance(factor, erfc):
        return [(one, -sp.erf(x)), (2 * one, -erfc(-x))]
    if isinstance(factor, sp.tanh):
        return [(one, -2 * sigmoid(-2 * x)), (-one, 2 * sigmoid(2 * x))]
    if isinstance(factor, sigmoid):
        return [(one, -sigmoid(-x)), (one / 2, sp.tanh(x / 2) / 2)]
    if isinstance(factor, expm1):
        return [(-one, sp.exp(x))]
    if isinstance(factor, sp.cos):
        return [(one, -2 * sp.sin(x / 2) ** 2), (-one, 2 * sp.cos(x / 2) ** 2)]
    if isinstance(factor, sp.cosh):
        return [(one, 2 * sp.sinh(x / 2) ** 2)]
    return []


def _list_splittings(term: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each way to write ``term`` as a level plus a remainder that has a formula of its own."""
    factors = sp.Mul.make_args(term)
    bases = {factor.as_base_exp()[0] for factor in factors if not factor.is_number}
    for position, factor in enumerate(factors):
        others = factors[:position] + factors[position + 1 :]
        for level, remainder in _list_levels(factor):
            yield sp.Mul(level, *others), sp.Mul(remainder, *others)
        if factor.is_Pow and factor.exp.is_Integer and factor.exp < 0 and factor.base.is_Add:
            total = factor.base
            for part in total.args:  # a share of a total: a/(a + b) = 1 - b/(a + b)
                if _is_steep(total) or part.as_coeff_Mul()[1].as_base_exp()[0] in bases:
                    level = sp.Mul(*others, total ** (factor.exp + 1)) / part
                    yield level, -level * (total - part) / total


def _is_steep(total: sp.Expr) -> bool:
    factors = (factor for term in total.args for factor in sp.Mul.make_args(term))
    return any(isinstance(factor, sp.exp) or is_large_power(factor) for factor in factors)


def rewrite_sum(total: sp.Expr) -> sp.Expr:
    """Cancel by algebra whatever terms would cancel by rounding."""
    rules = (
        _cancel_level,
        _cancel_constant,
        _cancel_slope_of_logarithm,
        _subtract_alike,
        _multiply_by_conjugate,
    )
    for _ in sp.Add.make_args(total):  # each rule that applies saves a term
        results = (rule(total) for rule in rules if total.is_Add)
        if (shorter := next((each for each in results if each is not None), None)) is None:
            break
        total = shorter
    return total


def _cancel_level(total: sp.Expr) -> sp.Expr | None:
    """c exp(x) - c is c expm1(x), c + c erf(x) is c erfc(-x), and so on."""
    terms = set(total.args)
    for term in total.args:
        for level, remainder in _list_splittings(term):
            if -level in terms and -level != term:
                return sp.Add(*(terms - {term, -level}), _rewrite_product(remainder))
    return None


def _cancel_constant(total: sp.Expr) -> sp.Expr | None:
    """SymPy adds up numbers, so one constant may hold several terms' levels, or a bit more."""
    constant = total.as_coeff_Add()[0]
    if constant == 0:
        return None
    found = [
        (term, level, remainder)
        for term in total.args
        for level, remainder in _list_splittings(term)
        if level.is_Number and level * constant < 0
    ]
    first_of_each = list({entry[0]: entry for entry in reversed(found)}.values())
    for chosen in (*([entry] for entry in found), first_of_each):
        if chosen and abs(constant + sum(level for _, level, _ in chosen)) < _NEARLY * abs(
            constant
        ):
            others = set(total.args) - {term for term, *_ in chosen}
            return sp.Add(*others, *(level + remainder for _, level, remainder in chosen))
    return None


def _cancel_slope_of_logarithm(total: sp.Expr) -> sp.Expr | None:
    """log(exp(a) + exp(b)) - a is log(1 + exp(b - a)): a cross-entropy."""
    for term in total.args:
        for call in sp.Mul.make_args(term):
            if not isinstance(call, softplus | sp.log):
                continue
            inside = 1 + sp.exp(call.args[0]) if isinstance(call, softplus) else call.args[0]
            parts, weight = [split_exponential(x) for x in sp.Add.make_args(inside)], term / call
            for _, exponent in parts:
                cancelled = set(sp.Add.make_args(-weight * exponent))
                if exponent != 0 and cancelled <= set(total.args) - {term}:
                    shifted = sp.Add(*(c * sp.exp(x - exponent) for c, x in parts))
                    rest = set(total.args) - cancelled - {term}
                    return sp.Add(*rest, weight * take_logarithm(shifted))
    return None


def _subtract_alike(total: sp.Expr) -> sp.Expr | None:
    """A difference of two exponentials, sigmoids or tanh, as a product."""
    if len(total.args) != 2:
        return None
    (c, a), (d, b) = map(split_exponential, total.args)
    if c == -d and a != 0 and b != 0:
        gap = add_exponents(a, -b)
        return 2 * c * sp.sinh(a) if a == -b else c * sp.exp(b) * expm1(gap)
    for kind in (sigmoid, sp.tanh):
        (c, left), (d, right) = (term.as_independent(kind, as_Add=False) for term in total.args)
        if not (isinstance(left, kind) and isinstance(right, kind)):
            continue
        a, b = left.args[0], right.args[0]
        if kind is sp.tanh and c in (d, -d):  # SymPy may have pulled a sign out of either
            a, b, c = 2 * a, 2 * b * (-d / c), 2 * c
        elif c != -d:
            continue
        gap = add_exponents(a, -b)
        if gap.is_number or a.free_symbols & b.free_symbols:
            return c * sigmoid(-a) * sigmoid(b) * expm1(gap)
    return None


def _multiply_by_conjugate(total: sp.Expr) -> sp.Expr | None:
    """sqrt(b² + d) + b is d/(sqrt(b² + d) - b), which is the form to use for a negative b."""
    for term in total.args:
        weight, root = term.as_coeff_Mul()
        if not (root.is_Pow and root.exp == sp.S.Half and root.base.is_Add):
            continue
        b = (total - term) / weight
        if bound_term_count(root.base - b**2) > _MOST_TERMS or total.has(sp.Sum):
            continue
        whole = sp.expand_mul(sp.expand_multinomial(root.base))
        d = whole - sp.expand_mul(sp.expand_multinomial(b**2))
        if d != 0 and len(sp.Add.make_args(d)) < len(sp.Add.make_args(whole)):
            return patch(-b, weight * d / (root - b), total)
    return None


def _split_logistic(total: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """c, a and x such that ``total`` is c exp(a) (1 + exp(x)), with a = 0 if that can be."""
    if not (total.is_Add and len(total.args) == 2):
        return None
    (c, a), (d, b) = sorted(map(split_exponential, total.args), key=lambda part: part[1] != 0)
    return (c, a, add_exponents(b, -a)) if c == d and a != b else None


def _rewrite_power(power: sp.Expr) -> sp.Expr:
    base, exponent = power.args
    if not (exponent.is_Integer and exponent < 0):
        return power
    if isinstance(base, sp.cosh):
        return sp.sech(*base.args) ** -exponent
    if parts := _split_logistic(base):
        c, a, x = parts
        return c**exponent * sp.exp(a * exponent) * sigmoid(-x) ** -exponent
    return power


def _rewrite_product(product: sp.Expr) -> sp.Expr:
    """exp(x) sigmoid(-x) is sigmoid(x), and sinh(x) sech(x) is tanh(x)."""
    factors = [factor.as_base_exp() for factor in sp.Mul.make_args(product)]
    powers = dict(factors)
    for base, count in factors:
        if isinstance(base, relu) and step(*base.args) in powers and not count.is_positive:
            # The slope of a root of relu(x) is 0 for a negative x, and not 0 times infinity.
            return product.xreplace({base: absolute(*base.args)})
        if not (count.is_Integer and count > 0):
            continue
        if isinstance(base, sp.sech) and powers.get(sp.sinh(*base.args), sp.S.Zero).is_positive:
            return _rewrite_product(product * sp.tanh(*base.args) / (base * sp.sinh(*base.args)))
        if isinstance(base, sigmoid):
            rest, exponent = split_exponential(product)
            taken = find_ratio(add_exponents(exponent), -base.args[0])
            if taken is not None and taken.is_Integer and 0 < taken <= count:
                return rest * (sigmoid(-base.args[0]) / base) ** taken
    return product


def take_logarithm(argument: sp.Expr, written: sp.Expr | None = None) -> sp.Expr:
    """log(argument). If no identity shortens it, it stays as it was ``written``."""
    powers = [factor.as_base_exp() for factor in sp.Mul.make_args(argument)]
    if all(isinstance(base, sigmoid) and power.is_Integer for base, power in powers):
        return sp.Add(*(-power * softplus(-base.args[0]) for base, power in powers))
    if (parts := _split_logistic(argument)) and parts[1] == 0:
        return sp.log(parts[0]) + softplus(parts[2])
    if not argument.is_Add:
        return sp.log(argument)
    if written is not None:
        return written
    return log1p(argument - 1) if argument.as_coeff_Add()[0] == 1 else sp.log(argument)
