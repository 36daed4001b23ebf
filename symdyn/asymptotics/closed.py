"""Closed forms of a layer's equations: linear, Bernoulli and separable ones.

Each is kept only if it agrees with the numerical orbit.
"""

from collections.abc import Iterator

import numpy as np
import sympy as sp
from sympy.utilities.iterables import strongly_connected_components

from symdyn.asymptotics.context import Context
from symdyn.asymptotics.orbit import Orbit
from symdyn.asymptotics.records import Amplitude, Entry, Formulas, LayerSolution
from symdyn.asymptotics.reduction import tidy_formula
from symdyn.asymptotics.units import Mean, varies_by_unit
from symdyn.closed_form.divided import Eigenvalue
from symdyn.closed_form.laplace import solve_linear
from symdyn.core.errors import UnsupportedError
from symdyn.model.functions import absolute

MAX_OPERATIONS = 400
"""A longer formula tells less than the equation that it solves."""
MAX_ABBREVIATED = 1200
"""Operations times parameters beyond which a Laplace solution takes too long to write out."""

Block = dict[sp.Symbol, LayerSolution]


def find_closed_forms(orbit: Orbit, entry: Entry, time: sp.Symbol) -> Block:
    """Solve what can be solved, drivers before the driven."""
    rates, context = orbit.rates, orbit.context
    edges = [(x, y) for x in rates for y in rates if rates[x].has(y)]
    solved: Block = {}
    for unknowns in strongly_connected_components((list(rates), edges)):
        context.work.spend()
        known = {x: found.formula for x, found in solved.items() if not found.implicit}
        block = {x: rates[x].xreplace(known) for x in rates if x in unknowns}
        if any(rate.has(*(rates.keys() - block.keys())) for rate in block.values()):
            continue
        if sum(map(sp.count_ops, block.values())) > MAX_OPERATIONS:
            continue
        block = {x: sp.expand(rate) if rate.has(Mean) else rate for x, rate in block.items()}
        attempts = _list_attempts(block, entry, time, context)
        solved |= next((found for found in attempts if _agrees_with_orbit(found, orbit, time)), {})
    for fact in (fact for found in solved.values() for fact in found.provided):
        context.log.assume(fact)
    return solved


def _list_attempts(
    block: Formulas, entry: Entry, time: sp.Symbol, context: Context
) -> Iterator[Block]:
    starts = {x: entry.starts.get(x, sp.S.Zero) for x in block}
    if all(context.numbers.vanishes(rate.xreplace(starts)) for rate in block.values()):
        yield {x: LayerSolution("constant", start) for x, start in starts.items()}
    if entry.is_regular and len(block) <= 3:
        yield _solve_linear(block, starts, time, context)
        numbers = {
            symbol: sp.Rational(str(value))
            for symbol, value in context.numbers.values.items()
            if not varies_by_unit(symbol) and len(str(value)) < 10
            if any(rate.has(symbol) for rate in block.values())
        }
        if numbers:
            facts = tuple(sp.Eq(*pair, evaluate=False) for pair in numbers.items())
            special = {x: rate.xreplace(numbers) for x, rate in block.items()}
            found = _solve_linear(special, starts, time, context)
            yield {x: each._replace(provided=facts) for x, each in found.items()}
    if entry.passage == "exponential growth":
        yield _solve_along_a_line(block, entry, time, context)
    if len(block) == 1:
        ((x, rate),) = block.items()
        if entry.is_regular:
            yield _solve_bernoulli(x, rate, starts[x], time, context)
            yield _solve_homogeneous(x, rate, starts[x], time, context)
        yield _solve_separable(x, rate, entry, time, context)


def _agrees_with_orbit(found: Block, orbit: Orbit, time: sp.Symbol) -> bool:
    if not found or any(sp.count_ops(each.formula) > MAX_OPERATIONS for each in found.values()):
        return False
    times, numbers = orbit.landmarks()[1:-3], orbit.context.numbers
    if orbit.end == "blow-up":
        times = np.linspace(orbit.first, orbit.last, 10)[1:-1]
    for x, (_, formula, implicit, *_) in found.items():
        if formula.has(sp.I, sp.nan, sp.zoo, sp.RootSum, Eigenvalue):
            return False
        divisors = (power.base for power in formula.atoms(sp.Pow) if power.exp.is_negative)
        if any(numbers.knows(each) and numbers.vanishes(each) for each in divisors):
            return False  # as at two equal rates, where the formula holds only as a limit
        if implicit:
            continue
        values = orbit.sample(x, times)
        with np.errstate(all="ignore"):
            function = numbers.make_function([time], formula)
            errors = [np.abs(function(t) - value) for t, value in zip(times, values, strict=True)]
        if not all(np.all(error <= 1e-6 * np.abs(values).max() + 1e-11) for error in errors):
            return False
    return True


def _solve_linear(block: Formulas, starts: Formulas, time: sp.Symbol, context: Context) -> Block:
    parameters = (
        set().union(*(f.free_symbols for f in block.values())) & context.numbers.values.keys()
    )
    try:
        solution = solve_linear(block, starts, time, taken=context.log.taken)
        short = solution.definitions(*solution.exponentials.values())
        if sum(map(sp.count_ops, short.values())) * (1 + len(parameters)) > MAX_ABBREVIATED:
            return {}
        explicit = solution.explicit
    except UnsupportedError:
        return {}
    return {
        x: LayerSolution("linear", collect_modes(context.simplify_square_roots(f), time))
        for x, f in explicit.items()
    }


def collect_modes(expr: sp.Expr, time: sp.Symbol) -> sp.Expr:
    """A sum of exponentials with one short coefficient each."""
    modes: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(expr):
        coefficient, mode = term.as_independent(time, as_Add=False)
        modes[mode] = modes.get(mode, 0) + coefficient
    return sp.Add(*(tidy_formula(coefficient) * mode for mode, coefficient in modes.items()))


def _match_two_powers(x: sp.Symbol, rate: sp.Expr, time: sp.Symbol) -> tuple[sp.Expr, ...] | None:
    """``(a, b, n)`` if ``rate`` is ``a*x + b*x**n`` with constant coefficients."""
    parts: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(rate)):
        coefficient, power = term.as_coeff_exponent(x)
        if coefficient.has(x, time):
            return None
        parts[power] = parts.get(power, 0) + coefficient
    linear = tidy_formula(parts.pop(sp.S.One, sp.S.Zero))
    if len(parts) > 1:
        return None
    n, b = next(iter(parts.items()), (sp.Integer(2), sp.S.Zero))
    return linear, tidy_formula(b), n


def _solve_bernoulli(
    x: sp.Symbol, rate: sp.Expr, start: sp.Expr, time: sp.Symbol, context: Context
) -> Block:
    """``x**(1 - n)`` solves a linear equation. Only decaying exponentials are written."""
    if not (form := _match_two_powers(x, rate, time)) or varies_by_unit(form[0]):
        return {}
    a, b, n = form
    push = b * start ** (n - 1)
    if a == 0:
        formula = start * (1 - (n - 1) * push * time) ** (1 / (1 - n))
    elif context.assume_sign(a) * (n - 1) > 0:
        inside = tidy_formula(1 + push / a) * sp.exp((1 - n) * a * time) - tidy_formula(push / a)
        formula = start * inside ** (1 / (1 - n))
    else:
        inside = tidy_formula(1 + push / a) - tidy_formula(push / a) * sp.exp((n - 1) * a * time)
        formula = start * sp.exp(a * time) * inside ** (1 / (1 - n))
    return {x: LayerSolution("Bernoulli", formula)}


def _solve_along_a_line(block: Formulas, entry: Entry, time: sp.Symbol, context: Context) -> Block:
    """Unknowns that leave along a growing mode, if the line of that mode is invariant.

    They are then fixed multiples of one amplitude, for which there is a single equation.
    """
    tails = [entry.tails[x] for x in block if x in entry.tails]
    if len(tails) < len(block) or len({tail.rate for tail in tails}) > 1 or tails[0].rate == 0:
        return {}
    size = sp.Symbol(context.log.claim_name("lambda"))
    scale = abs(tails[0].amplitude.as_coeff_Mul()[0])
    line = {x: tail.amplitude / scale * size for x, tail in zip(block, tails, strict=True)}
    rates = [sp.expand(sp.expand(block[x].xreplace(line)) * size / line[x]) for x in block]
    invariant = not varies_by_unit(rates[0]) and all(
        context.numbers.vanishes(r - rates[0]) for r in rates
    )
    if not invariant or not (form := _match_two_powers(size, rates[0], time)):
        context.log.taken.remove(size.name)
        return {}
    a, b, n = form
    formula = (scale ** (1 - n) * sp.exp((1 - n) * a * time) - tidy_formula(b / a)) ** (1 / (1 - n))
    shared = Amplitude(
        size, line, tidy_formula(a * size + b * size**n), scale * sp.exp(a * time), formula
    )
    if len(block) == 1:
        context.log.taken.remove(size.name)
    method, amplitude = "Bernoulli" if b != 0 else "linear", shared if len(block) > 1 else None
    return {
        x: LayerSolution(method, line[x].xreplace({size: formula}), False, amplitude) for x in block
    }


def _solve_homogeneous(
    x: sp.Symbol, rate: sp.Expr, start: sp.Expr, time: sp.Symbol, context: Context
) -> Block:
    factor = sp.expand(rate / x)
    if factor.has(x) or not (found := _solve_linear({x: factor}, {x: sp.S.Zero}, time, context)):
        return {}
    return {x: LayerSolution("separable", start * sp.exp(found[x].formula))}


def integrate_rational(integrand: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    """The integral of a rational function with real, explicit poles. Logarithms are of moduli."""
    if not integrand.is_rational_function(x) or sp.count_ops(integrand) > 60:
        return None
    if any(
        sp.degree(factor, x) > 1
        for factor, _ in sp.factor_list(sp.denom(sp.together(integrand)), x)[1]
    ):
        return None
    total = sp.S.Zero
    for term in sp.Add.make_args(sp.apart(integrand, x)):
        coefficient, rest = term.as_independent(x, as_Add=False)
        base, power = rest.as_base_exp() if rest != 1 else (x, sp.S.Zero)
        if base.diff(x).has(x):
            return None
        integral = sp.log(absolute(base)) if power == -1 else base ** (power + 1) / (power + 1)
        total += coefficient * integral / base.diff(x)
    return total


def _solve_separable(
    x: sp.Symbol, rate: sp.Expr, entry: Entry, time: sp.Symbol, context: Context
) -> Block:
    """The time as a function of the unknown, which is then inverted numerically."""
    if rate == 0 or rate.has(time) or varies_by_unit(x) or x not in entry.starts:
        return {}
    if (integral := integrate_rational(1 / rate, x)) is None:
        return {}
    constant = -integral.xreplace({x: entry.starts[x]})
    if not entry.is_regular:
        number = entry.first + context.numbers.evaluate(constant)
        constant = _match_integral(integral, x, entry)
        if not abs(context.numbers.evaluate(constant) - number) <= 1e-6:
            constant = context.name_constant(number) if abs(number) > 1e-6 else sp.S.Zero
    return {x: LayerSolution("separable", integral + constant, True)}


def _match_integral(integral: sp.Expr, x: sp.Symbol, entry: Entry) -> sp.Expr:
    """The constant that makes ``integral``, which is the time, agree with the tail of ``x``.

    Where the layer begins ``x`` tends to zero, or after a power law to infinity. The tail accounts
    for the terms that diverge there, and the constant cancels the others.
    """
    total = sp.S.Zero
    for term in sp.Add.make_args(integral):
        coefficient, shape = term.as_independent(x, as_Add=False)
        if entry.passage == "power law":
            if isinstance(shape, sp.log):
                total += coefficient * sp.log(absolute(shape.args[0].args[0].diff(x)))
        elif not (at_zero := term.xreplace({x: sp.S.Zero})).has(sp.zoo, sp.nan):
            total += at_zero
        elif entry.passage == "exponential growth" and x in entry.tails:
            total += term.xreplace({x: entry.tails[x].amplitude})
    return -total
