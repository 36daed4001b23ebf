"""The mean-field system as a flow of Hermite coefficients.

With the closure of `close_mean_field`, a unit acts only through its mean given the target's field,
whose coefficient of degree k is the activation's times s^k. The residual then has coefficients
e_k, the loss is a sum of their squares, and the rates are its gradient.
"""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from symdyn.model.axes import Axis, I, J, move_to_indices, sum_over
from symdyn.model.declaration import NOISE, Variable
from symdyn.networks.kernel_form import (
    DEGREE,
    UNIT,
    close_mean_field,
    leave_functions_open,
    name_target_square,
    weight_units,
)
from symdyn.networks.structure import TARGET, UNITS, Network
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.fields import overlap
from symdyn.theory.sums import differentiate_by_unit

Coefficient = Callable[[sp.Expr], sp.Expr]
OverDegrees = Callable[[sp.Expr], sp.Expr]
"""Sums a formula in `DEGREE`."""

_power = sp.Function("whole_power")
"""A power that is 0 for a negative exponent, where the factor before it is 0 too."""


def list_state(network: Network) -> tuple[Variable, ...]:
    return network.mean_field_signature.variables


def derive_residual_coefficient(network: Network) -> sp.Expr:
    """e_k for k = `DEGREE`, with every unit counted once."""
    sigma, phi = network.coefficients
    moment = move_to_indices(network.weight * network.alignment.symbol**DEGREE, UNIT)
    units = (
        network.residual.diff(UNITS) * sigma[DEGREE] * sum_over(moment, [Axis(UNIT, network.width)])
    )
    return close_mean_field(
        network, phi[DEGREE] + units + network.offset * sp.KroneckerDelta(DEGREE, 0)
    )


def _differentiate_by(formula: sp.Expr, variable: Variable) -> sp.Expr:
    return sp.powsimp(differentiate_by_unit(formula, variable.symbol))


def derive_velocity(network: Network, variable: Variable) -> tuple[sp.Expr, sp.Expr]:
    """The rate of a variable is the first formula, plus the sum over k of e_k times the second."""
    problem = leave_functions_open(network)
    if variable.pair:
        own, fixed = network.layer.unit(), network.teacher.unit()
        update, decay = network.layer_update, sp.S.Zero  # rescaling to the sphere undoes a decay
        metric = overlap(problem, fixed, fixed) - overlap(problem, own, fixed) ** 2
    else:
        update = next(each for each in problem.step.updates if each.layer.name == variable.name)
        metric, decay = sp.S.One, update.decay * variable.symbol
    rate = update.rate * metric
    alone = -rate * (
        _differentiate_by(close_mean_field(network, network.penalty), variable) + decay
    )
    coupled = (
        -rate
        * network.curvature
        * _differentiate_by(derive_residual_coefficient(network), variable)
    )
    return weight_units(network, alone), weight_units(network, coupled)


def _derive_observable(
    network: Network, formula: sp.Expr, e: Coefficient, total: OverDegrees, rest: sp.Expr
) -> sp.Expr:
    """The mean of a quadratic, by Parseval. ``rest`` is the target's square past the series."""
    phi, error = network.coefficients[1], sp.Dummy()
    units = (error - TARGET - network.offset) / network.residual.diff(UNITS)
    means = {
        (0, 0): sp.S.One,
        (1, 0): e(sp.S.Zero),
        (0, 1): phi[0],
        (2, 0): total(e(DEGREE) ** 2) + rest,
        (1, 1): total(e(DEGREE) * phi[DEGREE]) + rest,
        (0, 2): name_target_square(network),
    }
    marked, terms = formula.xreplace({UNITS: units}), []
    quiet = marked.xreplace({NOISE: 0}) + marked.diff(NOISE, 2) / 2
    for (p, q), mean in means.items():
        slope = quiet.diff(error, p).diff(TARGET, q).xreplace({error: 0, TARGET: 0})
        factor = sp.factor_terms(sp.expand(slope)) / (sp.factorial(p) * sp.factorial(q))
        terms.append(weight_units(network, close_mean_field(network, factor)) * mean)
    return sp.Add(*terms)


def _build_system(network: Network, e: Coefficient, total: OverDegrees, rest: sp.Expr) -> Equations:
    rates = []
    for variable in list_state(network):
        alone, coupled = derive_velocity(network, variable)
        outside, inside = coupled.as_independent(DEGREE, as_Add=False)
        formula = alone + outside * total(e(DEGREE) * inside)
        rates.append(Quantity(variable.name, formula, variable.shape))
    observables = tuple(
        Quantity(name, _derive_observable(network, formula, e, total, rest))
        for name, formula in network.observables.items()
    )
    return Equations(network.mean_field_signature, tuple(rates), observables)


def _sum_up_to(count: sp.Expr) -> OverDegrees:
    def total(term: sp.Expr) -> sp.Expr:
        if term.xreplace({DEGREE: 0}) == 0:  # start at degree 1, so that no exponent is negative
            return sum_over(term.xreplace({DEGREE: DEGREE + 1}), [Axis(DEGREE, count - 1)])
        return sum_over(term, [Axis(DEGREE, count)])

    return total


def _make_residuals(network: Network) -> sp.Expr:
    return weight_units(network, derive_residual_coefficient(network))


def _count_degrees(network: Network) -> Quantity:
    """The number of degrees, which an error estimate sets anew at every state."""
    arrays = (*network.coefficients, network.array("envelope"))
    arguments = (sp.Symbol(network.alignment.name), *(array.label for array in arrays))
    return Quantity(network.name("K"), sp.Function("terms_needed")(*arguments))


def derive_hermite_system(network: Network) -> Equations:
    """The mean-field system, whose coefficients are data and whose length follows the state."""
    e, count = network.array("e"), _count_degrees(network)
    rest = network.array("tail")[count.symbol - 1]
    table = Quantity(str(e), _make_residuals(network).xreplace({DEGREE: I}), (count.symbol,))
    system = _build_system(network, lambda k: e[k], _sum_up_to(count.symbol), rest)
    return replace(system, definitions=(count, table))


def write_out_degrees(network: Network, last: int) -> Equations:
    """The same term by term up to the degree ``last``, with a symbol for each coefficient."""
    degrees = [sp.Integer(k) for k in range(last + 1)]
    e = network.array("e")
    names = {
        a[k]: sp.Symbol(network.name(f"{a}_{k}"))
        for a in (*network.coefficients, e)
        for k in degrees
    }

    def total(term: sp.Expr) -> sp.Expr:
        return sp.Add(*(term.xreplace({DEGREE: k}) for k in degrees))

    def plain(quantities: tuple[Quantity, ...]) -> tuple[Quantity, ...]:
        return tuple(replace(each, formula=each.formula.xreplace(names)) for each in quantities)

    system = _build_system(network, lambda k: e[k], total, sp.Symbol(network.name("tail")))
    residuals = (
        Quantity(str(names[e[k]]), _make_residuals(network).xreplace({DEGREE: k})) for k in degrees
    )
    return replace(
        system,
        rates=plain(system.rates),
        observables=plain(system.observables),
        definitions=plain(tuple(residuals)),
    )


def derive_carried_system(network: Network, signature: Signature) -> Equations:
    """The system with its lowest e_k as further unknowns, moved by the chain rule.

    An e_k that has been learnt is a tiny difference of large terms, and a fast rate multiplies
    it. As an unknown it is never formed by subtraction. Its further output is the parts
    of the Jacobian: for each variable the derivative of its rate in each variable of the same
    unit; then, by unit and degree, that of its rate in e_k, that of e_k in it, and the rate of
    change of the latter.
    """
    state, count = list_state(network), _count_degrees(network)
    e, low, carried = network.array("e"), network.array("carried"), sp.Symbol(network.name("L"))
    count = replace(count, formula=sp.Function("at_least")(count.formula, carried))
    residual = _make_residuals(network)
    rates = _build_system(network, lambda k: e[k], _sum_up_to(count.symbol), sp.S.Zero).rates
    speeds = [replace(rate, name=network.name(f"{rate.name}_rate")) for rate in rates]
    pulls = [_differentiate_by(residual, variable) for variable in state]

    def local(formula: sp.Expr, variable: Variable) -> sp.Expr:
        mark = sp.Dummy()
        slope = formula.xreplace({variable.symbol: mark}).diff(mark)
        return sp.powsimp(slope.xreplace({mark: variable.symbol}), deep=True)

    def by_degree(formula: sp.Expr, variable: Variable) -> Quantity:
        formula = formula.xreplace({DEGREE: J if variable.shape else I})
        return Quantity(variable.name, formula, (*variable.shape, count.symbol))

    def along_flow(formula: sp.Expr, shape: tuple[sp.Expr, ...]) -> sp.Expr:
        moving = (pair for pair in zip(state, speeds, strict=True) if pair[0].shape == shape)
        return sp.Add(*(local(formula, variable) * speed.symbol for variable, speed in moving))

    drift = residual.diff(sp.Symbol("t"))
    for variable, pull, speed in zip(state, pulls, speeds, strict=True):
        drift += sum_over(
            move_to_indices(pull * speed.symbol, UNIT),
            [Axis(UNIT, size) for size in variable.shape],
        )
    parts = [
        Quantity(rate.name, local(rate.formula, variable), rate.shape)
        for rate in rates
        for variable in state
        if variable.shape == rate.shape
    ]
    parts += [by_degree(derive_velocity(network, variable)[1], variable) for variable in state]
    parts += map(by_degree, pulls, state)
    parts += [by_degree(along_flow(p, v.shape), v) for p, v in zip(pulls, state, strict=True)]

    def safe(quantity: Quantity) -> Quantity:
        formula = quantity.formula.replace(
            lambda node: node.is_Pow and node.exp.has(DEGREE, I, J), lambda node: _power(*node.args)
        )
        return replace(quantity, formula=formula)

    afresh = residual.xreplace({DEGREE: I})
    starts = {variable.symbol.base: variable for variable in state if variable.shape}
    start = afresh.replace(
        lambda node: isinstance(node, sp.Indexed) and node.base in starts,
        lambda node: move_to_indices(starts[node.base].start, *node.indices),
    ).xreplace({v.symbol: v.start for v in state if not v.shape} | {sp.Symbol("t"): 0})
    either = sp.Function("carried_or")(low.label, I, afresh)
    return Equations(
        replace(signature, variables=(*state, Variable(str(low), (carried,), start))),
        (
            *(replace(speed, formula=speed.symbol) for speed in speeds),
            safe(Quantity(str(low), drift.xreplace({DEGREE: I}), (carried,))),
        ),
        (),
        (count, safe(Quantity(str(e), either, (count.symbol,))), *map(safe, speeds)),
        outputs={"jacobian_parts": tuple(map(safe, parts))},
    )
