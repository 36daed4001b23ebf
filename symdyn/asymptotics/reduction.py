"""Substituting a scaling, collecting powers, and eliminating what constraints determine."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

import sympy as sp

from symdyn.asymptotics.balance import Balance, is_negligible
from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.records import Chart, Formulas, LayerEquations
from symdyn.asymptotics.terms import TAYLOR_TERMS, Expander
from symdyn.asymptotics.units import Mean, differentiate_along, make_symbol_like

MAX_SLAVED = 6
"""The most constraints that are solved together."""

Orders = Mapping[sp.Symbol, tuple[sp.Symbol, ...]]


def make_expander(balance: Balance, context: Context, depth: int = 0) -> Expander:
    return Expander(context, {**balance.sizes, context.small: Fraction(1)}, TAYLOR_TERMS + depth)


def find_common_step(gaps: Iterable[Fraction]) -> Fraction:
    """The largest exponent of which all ``gaps`` are whole multiples."""
    gaps = list(gaps)
    denominator = math.lcm(*(gap.denominator for gap in gaps))
    return Fraction(math.gcd(*(int(gap * denominator) for gap in gaps)), denominator)


def collect_orders(
    series: Mapping[Fraction, sp.Expr], base: Fraction, step: Fraction, orders: Orders, k: int
) -> sp.Expr:
    """The coefficient of ``eps**(base + k*step)`` once each unknown is a series too."""
    if k == 0:
        return series.get(base, sp.S.Zero)
    delta = sp.Dummy("delta")
    sums = {x: sp.Add(*(y * delta**n for n, y in enumerate(ys))) for x, ys in orders.items()}
    total = sp.S.Zero
    for n in range(k + 1):
        part = series.get(base + (k - n) * step, sp.S.Zero)
        if n:
            part = part.xreplace(sums).diff(delta, n).xreplace({delta: sp.S.Zero})
        total += part / math.factorial(n)
    return total


def reduce_layer(
    chart: Chart, balance: Balance, context: Context, step: Fraction = Fraction(1), depth: int = 0
) -> LayerEquations:
    """The layer's equations at the leading order and at ``depth`` further ones."""
    expander = make_expander(balance, context, depth)
    series = {x: expander.series(rate) for x, rate in chart.rates.items()}
    own = {x: size - balance.time for x, size in balance.sizes.items()}
    base = {x: min([own[x], *series[x]]) for x in series}
    fast = [x for x in series if base[x] < own[x]]
    gaps = {order - base[x] for x in series for order in (own[x], *series[x])}
    orders = {
        x: (x, *(make_symbol_like(x, f"{x}^({k})") for k in range(1, depth + 1))) for x in series
    }

    equations: dict[sp.Symbol, sp.Expr] = {}
    constraints: dict[sp.Symbol, sp.Expr] = {}
    slaved: dict[sp.Symbol, sp.Expr] = {}
    rates: dict[sp.Symbol, sp.Expr] = {}
    for k in range(depth + 1):
        context.work.spend()
        sides = {x: collect_orders(series[x], base[x], step, orders, k) for x in series}
        for x in fast:
            if k and (lag := int((own[x] - base[x]) / step)) <= k:
                earlier = orders[x][k - lag]
                sides[x] -= differentiate_along(slaved.get(earlier, earlier), rates)
        new = {orders[x][k]: sides[x] for x in fast}
        moving = {orders[x][k]: side for x, side in sides.items() if x not in fast}
        constraints |= new
        equations |= moving
        new = {x: constraint.xreplace(slaved) for x, constraint in new.items()}
        explicit, implicit = eliminate_constraints(new, context)
        slaved |= explicit
        rates |= {x: tidy_formula(rate.xreplace(slaved)) for x, rate in moving.items()}
        if implicit:
            # Each constraint decays as it is carried along, so that rounding does not pile up.
            drift = {x: differentiate_along(c, rates) + c for x, c in implicit.items()}
            rates |= _solve_by_cramer(_differentiate_constraints(implicit), drift, context)
    kept = frozenset(gap for gap in gaps if gap > 0 and not is_negligible(gap))
    speeds = {x: balance.sizes[x] - base[x] for x in fast}
    return LayerEquations(step, orders, equations, constraints, slaved, rates, kept, speeds)


@lru_cache(maxsize=4096)
def _factor_if_small(expr: sp.Expr) -> sp.Expr:
    """``expr`` factored if it is small, with functions and roots left whole."""
    if sp.count_ops(expr) > 120:
        return expr
    roots = {power for power in expr.atoms(sp.Pow) if not power.exp.is_Integer}
    whole = sorted(expr.atoms(sp.Function) | roots, key=sp.default_sort_key)
    names = {part: sp.Symbol(f" {k}") for k, part in enumerate(whole)}
    return sp.factor(expr.xreplace(names)).xreplace({v: k for k, v in names.items()})


@lru_cache(maxsize=4096)
def tidy_formula(expr: sp.Expr) -> sp.Expr:
    return min(_factor_if_small(expr), expr, key=sp.count_ops)


def list_factors(expr: sp.Expr) -> list[sp.Expr]:
    """The distinct factors of the numerator."""
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(_factor_if_small(expr)))
    return [base for base, exponent in powers if exponent.is_positive]


def _differentiate_constraints(constraints: Formulas) -> sp.Matrix:
    return sp.Matrix(
        [[constraint.diff(x) for x in constraints] for constraint in constraints.values()]
    )


def eliminate_constraints(constraints: Formulas, context: Context) -> tuple[Formulas, Formulas]:
    """The solution of the constraints if they are linear; if not, the constraints again."""
    if not constraints:
        return {}, {}
    if any(mean.has(*constraints) for c in constraints.values() for mean in c.atoms(Mean)):
        raise OutOfReach("a constraint ties every unit to an average over all of them")
    jacobian = _differentiate_constraints(constraints)
    if jacobian.has(*constraints):
        return {}, constraints
    origin = dict.fromkeys(constraints, sp.S.Zero)
    rest = {x: constraint.xreplace(origin) for x, constraint in constraints.items()}
    return _solve_by_cramer(jacobian, rest, context), {}


def _solve_by_cramer(
    matrix: sp.Matrix, rest: Formulas, context: Context
) -> dict[sp.Symbol, sp.Expr]:
    """Solve ``matrix * x + rest = 0`` by Cramer's rule, which divides by no pivot."""
    if len(rest) > MAX_SLAVED:
        raise OutOfReach(f"more than {MAX_SLAVED} unknowns are slaved to the others")
    determinant = matrix.det(method="laplace")
    if context.numbers.vanishes(determinant):
        raise OutOfReach("its constraints do not determine the fast unknowns")
    solution = {}
    for k, x in enumerate(rest):
        replaced = matrix.copy()
        replaced[:, k] = -sp.Matrix(list(rest.values()))
        solution[x] = tidy_formula(replaced.det(method="laplace") / determinant)
    return solution
