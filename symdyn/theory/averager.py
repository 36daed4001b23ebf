"""Averaging a model's formulas over the inputs of one cluster."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.core.names import choose_name
from symdyn.gaussian.average import Average, Quadrature
from symdyn.gaussian.methods import NoQuadrature, build_average, make_slots
from symdyn.gaussian.piecewise import bound_degree
from symdyn.gaussian.quadrature import MAX_FIELDS, MAX_VARIABLES, count_tangled_variables
from symdyn.model.axes import (
    Axis,
    find_atoms_named,
    find_free_indices,
    is_linear,
    name_of,
    sum_over,
)
from symdyn.model.declaration import LABEL, LearningProblem
from symdyn.model.functions import Kinked, log1p, sign, step, where
from symdyn.model.inputs import Cluster
from symdyn.model.limits import count_nodes
from symdyn.model.stable.nodes import peak_index
from symdyn.theory.equations import Quantity
from symdyn.theory.fields import FieldLaw, list_noise_names, sort_indices, split_mean
from symdyn.theory.outcomes import average_over_choices, list_latent_sums, remove_other_variables
from symdyn.theory.presentation import (
    ConstantNames,
    collect_terms,
    is_short,
    multiply_out,
    write_out_average,
)
from symdyn.theory.sums import (
    NeedsSampling,
    Term,
    contract_term,
    differentiate_by_unit,
    differentiate_within_limits,
    prepare_for_averaging,
    separate_sums,
    settle_ties,
    standardise_indices,
    unroll_sums,
    write_out_sum,
)

MAX_AVERAGES = 200
MAX_AVERAGED_NODES = 60_000
"""In the integrands and the exact formulas of all kinds of average together."""

_LONGEST_KINKS = 300  # nodes of the curved kinks that quadrature still searches for on every line
_MARK = sp.Dummy()  # were it real, SymPy would seek the roots of each polynomial in it


class Averager:
    """Turns formulas in the fields into formulas in the overlaps.

    Short results are written out. The others become calls of named averages, which it collects.
    """

    def __init__(self, problem: LearningProblem, widths: Mapping[sp.Expr, int]) -> None:
        self.problem, self.widths = problem, widths
        self.taken = problem.taken_names | problem.constants.keys()
        self.abbreviations = ConstantNames(problem, self.taken, derive_constants(problem))
        self.averages: dict[Average, Average] = {}
        self.kinked = False
        self._kinds: dict[sp.Expr, int] = {}

    def claim_name(self, wish: str) -> str:
        self.taken.add(name := choose_name(wish, self.taken))
        return name

    def mean(
        self,
        expr: sp.Expr,
        cluster: Cluster,
        probe: sp.Expr | None = None,
        by: sp.Expr | None = None,
    ) -> sp.Expr:
        """The mean of ``expr``, times a ``probe`` or differentiated ``by`` a field if one is given.

        A probe is linear in the normal variables. A derivative counts the jumps too.
        """
        law = FieldLaw(self.problem, cluster)
        if any(map(self.problem.fields, expr.atoms(peak_index))):
            raise NeedsSampling
        expr = law.shift_fields(expr)
        while totals := list_latent_sums(self.problem, expr):
            expr = expr.xreplace({totals[0]: write_out_sum(totals[0], self.widths)})
        return average_over_choices(
            self.problem, expr, lambda x: self._mean_of_case(x, law, probe, by)
        )

    def _list_products(self, expr: sp.Expr, taken: set[str]) -> Iterator[Term]:
        """``expr`` multiplied out, and averaged over all that is not normal."""
        problem, names = self.problem, self.problem.field_names
        unrolled = unroll_sums(expr, names, self.widths, list_noise_names(problem, False))
        for term in separate_sums(prepare_for_averaging(settle_ties(unrolled), names), names):
            loops, value = standardise_indices(term, taken, partial(sort_indices, problem))
            yield from (Term(loops, each) for each in self._remove_other_variables(value))

    def _remove_other_variables(self, product: sp.Expr) -> list[sp.Expr]:
        return remove_other_variables(self.problem, product)

    def _mean_of_case(
        self, expr: sp.Expr, law: FieldLaw, probe: sp.Expr | None, by: sp.Expr | None
    ) -> sp.Expr:
        problem, cluster = self.problem, law.cluster
        taken = self.taken | {str(index) for index in find_free_indices(probe or by or sp.S.Zero)}
        bodies: dict[tuple[Axis, ...], list[sp.Expr]] = defaultdict(list)
        for loops, value in self._list_products(expr, taken):
            factors = sp.Mul.make_args(value)
            random = sp.Mul(*(factor for factor in factors if problem.fields(factor)))
            constant = sp.Mul(*(factor for factor in factors if not problem.fields(factor)))
            parts = [(sp.S.One, random)] if probe is None else self._stein(random, probe, law)
            if by is not None:
                jumps = [each for each in self._list_jumps(random) if not is_extreme(each)]
                parts = self._list_slopes(random, jumps, lambda x: differentiate_by_unit(x, by))
            for weight, integrand in parts:
                if weight != 0 and integrand != 0:
                    term = Term(loops, constant * weight * self._average(integrand, law))
                    term = term if by is None else contract_term(term)
                    bodies[term.loops].append(term.value)
        total = []
        for loops, terms in bodies.items():
            body = collect_terms(
                self.abbreviations.abbreviate(multiply_out(sp.Add(*terms)), cluster)
            )
            if loops:
                outside, inside = _split_factors(
                    sp.factor_terms(body), {index for index, _ in loops}
                )
                body = outside * sum_over(inside, loops)
            total.append(body)
        return sp.Add(*total)

    def list_named(
        self, quantities: Iterable[Quantity]
    ) -> tuple[tuple[Quantity, ...], tuple[Average, ...]]:
        """The abbreviations and the named averages that ``quantities`` use."""
        formulas = sp.Tuple(*(quantity.formula for quantity in quantities))
        return (
            tuple(d for d in self.abbreviations.definitions if formulas.has(d.symbol)),
            tuple(a for a in self.averages.values() if formulas.has(sp.Function(a.name))),
        )

    def _atoms(self, expr: sp.Expr) -> set[sp.Expr]:
        """Fields, and sums that are linear in them: each is one normal variable."""
        if is_linear(expr, self.problem.field_names) and not (expr.is_Add or expr.is_Mul):
            return {expr}
        return set().union(*map(self._atoms, expr.args)) if self.problem.fields(expr) else set()

    def _list_jumps(self, random: sp.Expr) -> list[sp.Expr]:
        """What cannot simply be differentiated."""
        calls = random.atoms(step, sign, where, sp.log, log1p)
        roots = [p for p in random.atoms(sp.Pow) if not p.exp.is_Integer and self._atoms(p)]
        return [*filter(self.problem.fields, calls), *roots]

    def _stein(
        self, random: sp.Expr, probe: sp.Expr, law: FieldLaw
    ) -> list[tuple[sp.Expr, sp.Expr]]:
        """E[probe F] as a combination of averages that do not hold the probe."""
        if (jumps := self._list_jumps(random)) and not self._kernel(random, law)[0].exact:
            fields = sorted(self.problem.fields(probe), key=sp.default_sort_key)
            return [(probe.coeff(field), random * field) for field in fields]
        return [
            (law.mean(probe), random),
            *self._list_slopes(random, jumps, partial(law.cov, probe)),
        ]

    def _list_slopes(
        self, random: sp.Expr, jumps: list[sp.Expr], weigh: Callable[[sp.Expr], sp.Expr]
    ) -> list[tuple[sp.Expr, sp.Expr]]:
        """The derivative by each normal variable, after the weight that goes with it."""
        parts = []
        for atom in sorted(self._atoms(random), key=sp.default_sort_key):
            own = sp.Mul(*(f for f in sp.Mul.make_args(random) if atom in self._atoms(f)))
            if any(own.has(jump) for jump in jumps):
                slope = _Slope(own, atom)
            else:
                # Other atoms stay whole: a linear sum may hold this field too.
                marks = {other: other for other in self._atoms(own)} | {atom: _MARK}
                slope = differentiate_within_limits(own.xreplace(marks), _MARK).xreplace(
                    {_MARK: atom}
                )
            rest = sp.Mul(*(f for f in sp.Mul.make_args(random) if atom not in self._atoms(f)))
            parts.append((weigh(atom), slope * rest))
        return parts

    def _average(self, integrand: sp.Expr, law: FieldLaw) -> sp.Expr:
        problem = self.problem
        factors = sp.Mul.make_args(integrand)
        constant = sp.Mul(*(factor for factor in factors if not problem.fields(factor)))
        # A normal variable is independent of the fields, unless it stands in the mean.
        spiked = set(map(name_of, problem.fields(split_mean(problem, law.cluster).spikes)))
        noises = problem.field_names - spiked - {vector.name for vector in problem.vectors}
        noisy = sp.Mul(*(factor for factor in factors if find_atoms_named(factor, noises)))
        rest = sp.Mul(
            *(f for f in factors if problem.fields(f) and not find_atoms_named(f, noises))
        )
        if noisy != 1 and problem.fields(noisy) == find_atoms_named(noisy, noises):
            constant *= self._call(noisy, law)
        else:
            rest *= noisy
        return constant if constant == 0 or rest == 1 else constant * self._call(rest, law)

    def _kernel(
        self, integrand: sp.Expr, law: FieldLaw
    ) -> tuple[Average, list[sp.Expr], list[sp.Expr]]:
        """The generic average of which ``integrand`` is a case, with its fields and extras."""
        pattern, forms, extras = self._make_pattern(integrand)
        centred = all(law.mean(form) == 0 for form in forms)
        try:
            return build_average(pattern, len(forms), len(extras), centred), forms, extras
        except NoQuadrature:
            raise NeedsSampling from None

    def _make_pattern(self, integrand: sp.Expr) -> tuple[sp.Expr, list[sp.Expr], list[sp.Expr]]:
        """``integrand`` with a slot for each normal variable and constant, and what fills them."""
        atoms = self._atoms(integrand)

        def generic(
            expr: sp.Expr, fields: dict[sp.Expr, sp.Expr], extras: list[sp.Expr]
        ) -> sp.Expr:
            if expr in atoms or expr.is_number:
                return fields.get(expr, expr)
            # An even power stays one, since it tells the sign of a bump's exponent.
            if expr.is_Pow and expr.exp.is_Integer and (expr.exp > 0 or expr.exp.is_even):
                return generic(expr.base, fields, extras) ** expr.exp
            if not problem.fields(expr) and not expr.is_Mul:
                if expr not in extras:
                    extras.append(expr)
                return make_slots("b", len(extras))[extras.index(expr)]
            ordered = list(expr.args)
            if expr.is_Add or expr.is_Mul:
                ordered.sort(key=lambda part: sp.default_sort_key(part.xreplace(fields)))
            return expr.func(*(generic(argument, fields, extras) for argument in ordered))

        def role(atom: sp.Expr) -> tuple[object, ...]:
            own = sp.Mul(*(f for f in sp.Mul.make_args(integrand) if atom in self._atoms(f)))
            marks = dict.fromkeys(atoms, sp.Symbol("other")) | {atom: sp.Symbol("own")}
            return sp.default_sort_key(generic(own, marks, [])), sp.default_sort_key(atom)

        problem = self.problem
        forms, extras = sorted(atoms, key=role), list[sp.Expr]()
        pattern = generic(
            integrand, dict(zip(forms, make_slots("z", len(forms)), strict=True)), extras
        )
        pattern = pattern.replace(_Slope, lambda f, z: sp.Derivative(f, z, evaluate=False))
        return pattern, forms, extras

    def _call(self, integrand: sp.Expr, law: FieldLaw) -> sp.Expr:
        problem = self.problem
        average, forms, extras = self._kernel(integrand, law)
        self._count(average)
        trained = {vector.name for vector in problem.vectors if vector.trained}
        kinks = (field for node in integrand.atoms(Kinked) for field in problem.fields(node.kink))
        self.kinked |= any(name_of(field) in trained for field in kinks)
        order = bound_degree(average.integrand, average.fields)
        layered = any(find_free_indices(form) for form in forms)
        if is_short(average, order is not None) and (not layered or order in (1, 2)):
            values = (*law.moments(forms, average.centred), *extras)
            arguments = dict(zip((*average.moments, *average.extras), values, strict=True))
            value = write_out_average(average, arguments, problem.inputs.variances)
            if not value.has(sp.zoo, sp.nan):  # a declared variance of 0 is left to the guards
                return value
        if any(self._needs_sampling(quadrature, forms) for quadrature in average.quadratures):
            raise NeedsSampling
        if average not in self.averages:
            self.averages[average] = replace(average, name=self.abbreviations.claim_numbered("I"))
        return self._write_call(self.averages[average].name, law, forms, extras)

    def _write_call(
        self, name: str, law: FieldLaw, forms: list[sp.Expr], extras: list[sp.Expr]
    ) -> sp.Expr:
        clusters = self.problem.inputs.clusters
        position = [clusters.index(law.cluster)] if len(clusters) > 1 else []
        return sp.Function(name)(*position, *forms, *extras)

    def _count(self, average: Average) -> None:
        formulas = (average.integrand, *(formula for _, formula in average.steps))
        self._kinds[average.integrand] = sum(map(count_nodes, formulas))
        if len(self._kinds) > MAX_AVERAGES or sum(self._kinds.values()) > MAX_AVERAGED_NODES:
            raise UnsupportedError(
                f"the model needs more than {MAX_AVERAGES} kinds of average, or more than "
                f"{MAX_AVERAGED_NODES:,} terms and operations in them; `simulate` has no such limit"
            )

    def _needs_sampling(self, quadrature: Quadrature, forms: list[sp.Expr]) -> bool:
        """Nested quadrature is slow for a function of several fields that does not factorise.

        With three it is still kept where there are kinks, which a fixed rule resolves poorly.
        """
        sizes = {v.name: v.shape[0] for v in self.problem.vectors if v.shape}
        counts = Counter(form if isinstance(form, sp.Sum) else name_of(form) for form in forms)
        limits = {n: self.widths.get(s, int(s) if s.is_Integer else 99) for n, s in sizes.items()}
        independent = sum(min(count, limits.get(name, count)) for name, count in counts.items())
        fields = min(independent, sum(kind < 0 for kind in quadrature.kinds))
        if len(quadrature.kinds) > MAX_VARIABLES:
            return True
        if count_tangled_variables(quadrature) < 2:
            return fields > MAX_FIELDS
        if sum(map(count_nodes, quadrature.kinks)) > _LONGEST_KINKS:
            return True
        return fields > (3 if quadrature.integrand.has(Kinked) else 2)


def derive_constants(problem: LearningProblem) -> dict[str, sp.Expr]:
    """The formula of each declared constant, in the parameters and any named averages."""
    if not problem.constants:
        return {}
    averager, formulas = Averager(replace(problem, constants={}), {}), {}
    for name, constant in problem.constants.items():
        formula, cluster = constant.formula, constant.cluster
        mean = averager.mean(formula.xreplace({LABEL: cluster.label}), cluster)
        formulas[name] = mean.xreplace(
            {d.symbol: d.formula for d in averager.abbreviations.definitions}
        )
    return formulas


_Slope = sp.Function("slope")
"""``_Slope(f, z)`` is the derivative of a function with jumps, deltas included."""


def is_extreme(call: sp.Expr) -> bool:
    """Whether it is the larger or the less of two things, and so has a kink but no jump."""
    return isinstance(call, where) and call.args[1] - call.args[2] in (call.kink, -call.kink)


def _split_factors(product: sp.Expr, indices: set[sp.Symbol]) -> tuple[sp.Expr, sp.Expr]:
    """The factors that do not depend on ``indices``, and those that do."""
    factors = sp.Mul.make_args(product)
    inside = [factor for factor in factors if find_free_indices(factor) & indices]
    return sp.Mul(*(factor for factor in factors if factor not in inside)), sp.Mul(*inside)
