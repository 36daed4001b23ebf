"""One normal form for kinks: steps of linear forms, outside every other function.

The spelling of a kink then no longer matters, and no jump is lost to differentiation.
"""

from collections.abc import Sequence
from functools import lru_cache

import sympy as sp

from symdyn.model.calculus import take_derivative
from symdyn.model.functions import Kinked, Phi, erfc, expm1, log1p, sigmoid, softplus, step, where
from symdyn.model.limits import count_nodes, has_long_numbers
from symdyn.model.stable.nodes import patch

Fields = Sequence[sp.Symbol]

_MAX_CASES = 4  # steps inside one function that are split into cases
_LONGEST = 300  # nodes of a function that is still rewritten, which may double it
_POSITIVE = (sigmoid, softplus, sp.cosh, sp.sech, erfc, Phi)
_PARTIAL = (sp.log, log1p, sp.asin, sp.acos, sp.acosh, sp.atanh)
_SIGN_KEEPING = (sp.erf, sp.tanh, sp.sinh, sp.atan, sp.asinh, expm1)


def bound_degree(expr: sp.Expr, fields: Fields) -> int | None:
    """A bound on the degree in ``fields``, or None if ``expr`` is no polynomial in them."""
    if not expr.has(*fields):
        return 0
    if expr.is_Symbol:
        return 1
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        parts = [bound_degree(expr.base, fields)] * int(expr.exp)
    elif expr.is_Add or expr.is_Mul:
        parts = [bound_degree(argument, fields) for argument in expr.args]
    else:
        return None
    known = [part for part in parts if part is not None]
    return None if len(known) < len(parts) else max(known) if expr.is_Add else sum(known)


def is_affine(expr: sp.Expr, fields: Fields) -> bool:
    return bound_degree(expr, fields) in (0, 1)


def find_slopes(form: sp.Expr, fields: Fields) -> dict[sp.Symbol, sp.Expr]:
    """The coefficients of an affine form that are not zero."""
    return {field: slope for field in fields if (slope := take_derivative(form, field)) != 0}


def find_offset(form: sp.Expr, fields: Fields) -> sp.Expr:
    return sp.sympify(form.xreplace(dict.fromkeys(fields, sp.S.Zero)))


def orient_form(form: sp.Expr, fields: Fields) -> tuple[int, sp.Expr]:
    """A sign, and ``form`` times it, the same for a form and its negative."""
    coefficients = find_slopes(form, fields)
    sign = (
        -1 if coefficients and next(iter(coefficients.values())).could_extract_minus_sign() else 1
    )
    parts = (sign * slope * field for field, slope in coefficients.items())
    return sign, sp.Add(sign * find_offset(form, fields), *parts)


def write_in_forms(forms: dict[sp.Symbol, sp.Expr], fields: Fields) -> dict[sp.Symbol, sp.Expr]:
    """Write as many fields as possible in terms of the symbols that stand for ``forms``."""
    solved: dict[sp.Symbol, sp.Expr] = {}
    for symbol, form in forms.items():
        form = sp.expand(form.xreplace(solved))
        pivots = [(f, c) for f, c in find_slopes(form, fields).items() if c.is_number]
        if pivots:
            field, slope = pivots[0]
            value = {field: sp.expand(field + (symbol - form) / slope)}
            solved = {known: sp.expand(x.xreplace(value)) for known, x in solved.items()} | value
    return solved


@lru_cache(maxsize=4096)
def write_in_steps(expr: sp.Expr, fields: tuple[sp.Symbol, ...]) -> sp.Expr:
    """``expr`` with its kinks written as steps, each of an affine form wherever that can be."""
    if expr.is_Atom or not expr.has(*fields):
        return expr
    node = expr.func(*(write_in_steps(argument, fields) for argument in expr.args))
    if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0):
        return node
    return _split_by_cases(node, fields) if count_nodes(node) <= _LONGEST else node


def _split_by_cases(node: sp.Expr, fields: tuple[sp.Symbol, ...]) -> sp.Expr:
    """f(step) = step f(1) + (1 - step) f(0), used where it leaves f a simple argument."""
    arguments = [node.kink] if isinstance(node, Kinked) else node.args
    inner = {s for a in arguments for s in a.atoms(step) if bound_degree(s.kink, fields) == 1}
    if 0 < len(inner) <= _MAX_CASES:
        first = min(inner, key=sp.default_sort_key)
        above, below = (write_in_steps(node.xreplace({first: side}), fields) for side in (1, 0))
        split = first * above + (1 - first) * below
        functions = [f for f in split.atoms(sp.Function) if f.has(*fields)]
        simple = all(
            bound_degree(f.args[0], fields) in (1, 2 if f.func == sp.exp else 1)
            for f in functions
            if not isinstance(f, patch | sp.log)
        )
        simple = simple and not any(_is_partial(x, fields) for x in split.atoms(sp.Pow, *_PARTIAL))
        if simple and len(split.atoms(step)) <= _MAX_CASES and not split.has(sp.zoo, sp.nan):
            return split
    if isinstance(node, where) and not node.kink.has(*fields):
        chosen = where(node.kink, 1, 0)
        return chosen * node.args[1] + (1 - chosen) * node.args[2]
    if isinstance(node, Kinked) and node.kink.has(*fields):
        steps = _factor_step(node.kink, fields)
        if (
            isinstance(node, where)
            and steps == step(node.kink)
            and bound_degree(node.kink, fields) is None
        ):
            return node  # the condition may be 0 on a whole region, where a step would give 1/2
        return node.in_steps().xreplace({step(node.kink): steps})
    return node


def _is_partial(call: sp.Expr, fields: Fields) -> bool:
    """Whether it may have no value beyond the kink, as log(1 + z), a case of log(1 + |z|)."""
    argument = call.args[0].as_coeff_Mul()[1]
    if not argument.has(*fields) or (call.is_Pow and call.exp.is_Integer):
        return False
    return not (isinstance(call, sp.Pow | sp.log) and isinstance(argument, _POSITIVE))


def _factor_step(argument: sp.Expr, fields: Fields) -> sp.Expr:
    """A step, through the signs of its argument's factors if that is not affine."""
    if is_affine(argument, fields):
        sign, form = orient_form(argument, fields)
        lead = next(iter(find_slopes(form, fields).values()), sp.S.One)
        form = sp.expand(form / abs(lead.as_coeff_Mul()[0] if not lead.is_number else lead))
        return step(form) if sign > 0 else 1 - step(form)
    small = bound_degree(argument, fields) is not None and sp.count_ops(argument) < 40
    small = small and not has_long_numbers(argument)
    factored = (
        sp.factor(argument) if small and (bound_degree(argument, fields) or 0) <= 8 else argument
    )
    scale, rest = factored.as_independent(*fields, as_Add=False)
    odd = []
    for factor in sp.Mul.make_args(rest):
        base, exponent = factor.as_base_exp()
        if isinstance(factor, sp.exp) or isinstance(base, _POSITIVE):
            continue
        if isinstance(base, _SIGN_KEEPING):
            base = base.args[0]
        if not (exponent.is_Integer and is_affine(base, fields)):
            return step(argument)
        odd += [base] * (int(exponent) % 2)
    if not odd:
        return step(scale)
    return (1 + sp.Mul(*(2 * _factor_step(x, fields) - 1 for x in (scale * odd[0], *odd[1:])))) / 2
