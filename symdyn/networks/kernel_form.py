"""A network's equations in terms of two kernels, whatever its activation and its target.

For standard normals of correlation r, the mean of f(x) g(y) is the series of f_k g_k r^k
(Mehler), and differentiating both functions differentiates it in r (Price). V pairs the
activation with the target, and U pairs it with itself.
"""

from dataclasses import replace
from functools import lru_cache

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.gaussian.hermite.panels import Z
from symdyn.model.axes import Axis, I, J, move_to_indices, name_of, sum_over
from symdyn.model.declaration import NOISE, LearningProblem
from symdyn.model.inputs import InputLaw
from symdyn.networks.structure import TARGET, UNITS, Network
from symdyn.theory.averager import Averager
from symdyn.theory.equations import Equations, Quantity, Signature
from symdyn.theory.fields import FieldLaw, overlap

DEGREE = sp.Symbol("k", integer=True)
UNIT = sp.Symbol("l", integer=True)


class _Unspecified(sp.Function):
    """``f(z, n)`` is the n-th derivative of a function about which nothing is assumed."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self.func(self.args[0], self.args[1] + 1)


class _Activation(_Unspecified):
    pass


class _Target(_Unspecified):
    pass


class own_kernel(sp.Function):
    """``own_kernel(sigma, count, n, r)`` is the n-th derivative of the sum of sigma_k² r^k."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        sigma, count, order, correlation = self.args
        assert argindex == 4  # the others are data
        return own_kernel(sigma, count, order + 1, correlation)


def make_kernel_function(network: Network, letter: str, order: int = 0) -> sp.FunctionClass:
    """V or U, or its derivative dV or dU."""
    return sp.Function(network.name("d" * order + letter))


def name_target_square(network: Network) -> sp.Symbol:
    return sp.Symbol(network.name(f"{network.function_names[1]}_square"))


@lru_cache(maxsize=16)
def leave_functions_open(network: Network) -> LearningProblem:
    """The problem with its two functions left open, and every length and variance exactly 1."""
    problem, teacher = network.problem, network.teacher
    unit = move_to_indices(network.weight, UNIT) * _Activation(network.layer.unit(UNIT), 0)
    marks = {TARGET: _Target(teacher.unit(), 0), UNITS: sum_over(unit, [Axis(UNIT, network.width)])}
    (cluster,) = problem.inputs.clusters
    gram = replace(network.gram, start=sp.KroneckerDelta(I, J))
    return replace(
        problem,
        variables=tuple(gram if v is network.gram else v for v in problem.variables),
        fixed_overlaps={(teacher.name, teacher.name): sp.S.One},
        inputs=InputLaw((replace(cluster, weight=sp.S.One),)).with_unit_variance(),
        loss=network.loss.xreplace(marks),
        observables={name: f.xreplace(marks) for name, f in network.observables.items()},
    )


class KernelAverager(Averager):
    """Averages in which Stein's lemma leaves at most two unspecified functions."""

    def __init__(self, network: Network) -> None:
        super().__init__(leave_functions_open(network), {})
        self.network = network

    def _call(self, integrand: sp.Expr, law: FieldLaw) -> sp.Expr:
        if integrand.has(NOISE):
            return super()._call(integrand, law)
        return sp.Add(*map(self._product, sp.Add.make_args(integrand.expand())))

    def _product(self, term: sp.Expr) -> sp.Expr:
        network = self.network
        constant, random = term.as_independent(_Unspecified, as_Add=False)
        factors = [f for f, n in random.as_powers_dict().items() if f != 1 for _ in range(n)]
        if len(factors) < 2:
            arrays = dict(zip((_Activation, _Target), network.coefficients, strict=True))
            means = (arrays[f.func][f.args[1]] * sp.sqrt(sp.factorial(f.args[1])) for f in factors)
            return constant * sp.Mul(*means)
        (left, order), (right, other_order) = (factor.args for factor in factors)
        assert order == other_order  # a step on the sphere is independent of the unit's own field
        targets = sum(isinstance(factor, _Target) for factor in factors)
        if targets == 2:
            return constant * name_target_square(network)
        kernel = make_kernel_function(network, "UV"[targets], order)
        return constant * kernel(overlap(self.problem, left, right))


def cancel_widths(formula: sp.Expr) -> sp.Expr:
    """Cancel the width between learning rates and averages, and write (1 - s)(1 + s) as one."""

    def joined(product: sp.Expr) -> sp.Expr:
        for x in (factor + 1 for factor in product.args if factor.is_Add):
            if x + 1 in product.args and isinstance(x, sp.Indexed):
                rest = [factor for factor in product.args if factor not in (x - 1, x + 1)]
                signed = next((factor for factor in rest if factor.is_Add), sp.S.One)
                return sp.Mul(-signed, 1 - x**2, *(factor for factor in rest if factor != signed))
        return product

    return sp.factor_terms(formula).replace(lambda node: node.is_Mul, joined)


def tidy_equations(equations: Equations) -> Equations:
    rates = (replace(rate, formula=cancel_widths(rate.formula)) for rate in equations.rates)
    return replace(equations, rates=tuple(rates))


def weight_units(network: Network, formula: sp.Expr) -> sp.Expr:
    """Let each unit count in sums with its declared weight, if it has one."""
    mass = network.problem.particle_weight
    if mass is None:
        return formula

    def weigh(total: sp.Sum) -> sp.Expr:
        indices = [index for index, _, last in total.limits if last + 1 == network.width]
        body = weight_units(network, total.function) * sp.Mul(
            *(move_to_indices(mass, k) for k in indices)
        )
        return network.width ** len(indices) * sp.Sum(body, *total.limits)

    return formula.xreplace({total: weigh(total) for total in formula.atoms(sp.Sum)})


def close_mean_field(network: Network, formula: sp.Expr) -> sp.Expr:
    """The mean-field closure: any two units, even a unit and itself, meet only along the target."""
    pairs = (entry for entry in formula.atoms(sp.Indexed) if name_of(entry) == network.gram.name)
    along = network.alignment.symbol
    return formula.xreplace(
        {e: sp.Mul(*(move_to_indices(along, k) for k in e.indices)) for e in pairs}
    )


def name_series_length(network: Network, letter: str) -> sp.Symbol:
    return sp.Symbol(network.name(f"K_{letter}"))


def tabulate_kernels(network: Network, exact: Equations, series: bool) -> Equations:
    """The exact system with each kernel as a table over the units, ready to be compiled.

    V is a series. So is U if ``series``; otherwise the general Gaussian rules give it.
    """
    sigma, phi = network.coefficients
    layer, k = network.layer, DEGREE
    averager, definitions = Averager(leave_functions_open(network), {}), []
    for letter, variable in (("V", network.alignment), ("U", network.gram)):
        for order in (0, 1):
            if letter == "U" and series:  # long, and needed for every pair: a routine sums it
                length = name_series_length(network, letter)
                formula = own_kernel(sigma.label, length, order, variable.symbol)
            elif letter == "V":
                term = sp.rf(k + 1, order) * sigma[k + order] * phi[k + order]
                count = name_series_length(network, letter) - order
                formula = sum_over(term * variable.symbol**k, [Axis(k, count)])
            else:
                slope = network.activation.diff(Z, order)
                pair = sp.Mul(*(slope.xreplace({Z: layer.unit(index)}) for index in (I, J)))
                formula = averager.mean(pair, averager.problem.inputs.clusters[0])
            name = make_kernel_function(network, letter, order).name
            definitions.append(Quantity(name, formula, variable.shape, variable.symmetric))
    names = {definition.name for definition in definitions}

    def looked_up(quantity: Quantity) -> Quantity:
        calls = (call for call in quantity.formula.atoms(AppliedUndef) if call.name in names)
        entries = {call: sp.IndexedBase(call.name)[call.args[0].indices] for call in calls}
        return replace(quantity, formula=quantity.formula.xreplace(entries))

    return Equations(
        Signature.of(network.problem),
        tuple(map(looked_up, exact.rates)),
        tuple(map(looked_up, exact.observables)),
        (*averager.abbreviations.definitions, *definitions),
        tuple(averager.averages.values()),
    )
