"""Preparing an average that no rule reaches for quadrature over as few variables as possible."""

from collections.abc import Callable

import sympy as sp

from symdyn.gaussian.average import Quadrature
from symdyn.gaussian.normal_law import Law, Program
from symdyn.gaussian.piecewise import Fields, bound_degree, find_slopes, orient_form, write_in_forms
from symdyn.model.functions import FUNCTIONS, Kinked
from symdyn.model.stable.rewriting import stabilize

MAX_FIELDS = 4
MAX_VARIABLES = 8  # with those of polynomials, and those that depend on others
KINK, BEND, OTHER = -1, -2, -3


def _has_feature(expr: sp.Expr) -> bool:
    """Whether something may happen where its first argument is zero."""
    return isinstance(expr, Kinked) or (isinstance(expr, sp.Function) and len(expr.args) == 1)


def _classify_function(call: sp.Function) -> int:
    if isinstance(call, Kinked):
        return KINK
    return BEND if FUNCTIONS[type(call).__name__].bends else OTHER


def _find_squared_form(expr: sp.Expr, fields: Fields) -> sp.Pow | None:
    """(y - w)^2 in a root, a divisor or a smooth function that reads the fields in no other way."""
    is_polynomial = (
        expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_positive and expr.exp.is_Integer)
    )
    if is_polynomial or expr.has(Kinked):
        return None
    for power in expr.atoms(sp.Pow):
        is_form = power.exp == 2 and bound_degree(power.base, fields) == 1
        if is_form and len(find_slopes(power.base, fields)) > 1:
            return None if expr.xreplace({power: sp.Dummy()}).has(*fields) else power
    return None


def count_tangled_variables(quadrature: Quadrature) -> int:
    """The most variables that stand together in one function, whose integral does not factorise."""

    def count(expr: sp.Expr) -> int:
        if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
            return max(map(count, expr.args))
        return len(expr.free_symbols & set(quadrature.variables))

    return count(quadrature.integrand)


def prepare_quadrature(
    integrand: sp.Expr,
    fields: Fields,
    means: sp.Matrix,
    covs: sp.Matrix,
    rewrite: Callable[[sp.Expr], sp.Expr] = stabilize,
) -> Quadrature:
    """Make each affine argument of a function a variable, so that its features lie at zero."""
    forms: dict[sp.Expr, sp.Dummy] = {}
    kinds: dict[sp.Symbol, int] = {}

    def name_form(argument: sp.Expr, kind: int) -> sp.Expr:
        sign, form = orient_form(argument, fields)
        variable = forms.setdefault(form, sp.Dummy())
        kinds[variable] = max(kind, kinds.get(variable, OTHER))
        return sign * variable

    def rewritten(expr: sp.Expr) -> sp.Expr:
        if expr.is_Atom or not expr.has(*fields):
            return expr
        if square := _find_squared_form(expr, fields):
            expr = expr.xreplace({square: name_form(square.base, BEND) ** square.exp})
        arguments = list(expr.args)
        if _has_feature(expr) and bound_degree(arguments[0], fields) == 1:
            arguments[0] = name_form(arguments[0], _classify_function(expr))
        return expr.func(*map(rewritten, arguments))

    integrand = rewritten(rewrite(integrand))
    values = {variable: form for form, variable in forms.items()}
    single = {v: form for v, form in values.items() if len(find_slopes(form, fields)) == 1}
    integrand = integrand.xreplace(write_in_forms(single | values, fields))
    # A constant is an integral too, and the routine needs at least one variable.
    for field in [field for field in fields if integrand.has(field)] or (
        [] if values else fields[:1]
    ):
        values[field], kinds[field] = field, bound_degree(integrand, [field]) or OTHER
    renaming = {old: sp.Symbol(f"x_{k + 1}") for k, old in enumerate(values)}
    integrand = integrand.xreplace(renaming)
    curved = {node.kink for node in integrand.atoms(Kinked)}
    curved = {kink for kink in curved if bound_degree(kink, list(renaming.values())) not in (0, 1)}

    program = Program()
    law = Law.of(program, fields, means, covs)
    moments = [law.mean(form) for form in values.values()]
    moments += [law.cov(a, b) for a in values.values() for b in values.values()]
    moments = [moment.xreplace(dict(program.steps)) for moment in moments]
    return Quadrature(
        variables=tuple(renaming.values()),
        means=tuple(moments[: len(values)]),
        covariances=tuple(moments[len(values) :]),
        kinds=tuple(kinds[variable] for variable in values),
        integrand=integrand,
        kinks=tuple(sorted(curved, key=sp.default_sort_key)),
    )
