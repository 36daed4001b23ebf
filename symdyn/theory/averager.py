"""Averaging a model's formulas over the inputs of one cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import sympy as sp

from symdyn.core.errors import UnsupportedError, quote
from symdyn.gaussian.average import Average
from symdyn.gaussian.methods import build_average, make_slots
from symdyn.gaussian.piecewise import bound_degree
from symdyn.gaussian.quadrature import MAX_FIELDS
from symdyn.model.axes import Axis, find_free_indices, is_linear, name_of, sum_over
from symdyn.model.declaration import LABEL, NOISE, LearningProblem
from symdyn.model.functions import Kinked, log1p, sign, step, where
from symdyn.model.inputs import Cluster
from symdyn.model.limits import count_nodes
from symdyn.theory.equations import Quantity
from symdyn.theory.fields import FieldLaw, sort_indices
from symdyn.theory.presentation import (
    ConstantNames,
    collect_terms,
    is_short,
    multiply_out,
    write_out_average,
)
from symdyn.theory.sums import (
    differentiate_within_limits,
    prepare_for_averaging,
    separate_sums,
    settle_ties,
    standardise_indices,
    unroll_sums,
)

MAX_AVERAGES = 200
MAX_AVERAGED_NODES = 60_000
"""In the integrands and the exact formulas of all kinds of average together."""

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

    def mean(self, expr: sp.Expr, cluster: Cluster, probe: sp.Expr | None = None) -> sp.Expr:
        """The mean of ``expr``, or of ``expr`` times ``probe``, which is linear in the fields."""
        problem, names = self.problem, self.problem.field_names
        law = FieldLaw(problem, cluster)
        taken = self.taken | {str(index) for index in find_free_indices(probe or sp.S.Zero)}
        bodies: dict[tuple[Axis, ...], list[sp.Expr]] = defaultdict(list)
        expr = prepare_for_averaging(settle_ties(unroll_sums(expr, names, self.widths)), names)
        for term in separate_sums(expr, names):
            loops, value = standardise_indices(term, taken, partial(sort_indices, problem))
            factors = sp.Mul.make_args(value)
            random = sp.Mul(*(factor for factor in factors if problem.fields(factor)))
            constant = sp.Mul(*(factor for factor in factors if not problem.fields(factor)))
            parts = [(sp.S.One, random)] if probe is None else self._stein(random, probe, law)
            for weight, integrand in parts:
                if weight != 0 and integrand != 0:
                    bodies[loops].append(constant * weight * self._average(integrand, law))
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

    def _stein(
        self, random: sp.Expr, probe: sp.Expr, law: FieldLaw
    ) -> list[tuple[sp.Expr, sp.Expr]]:
        """E[probe F] as a combination of averages that do not hold the probe."""
        jumps = [
            f for f in random.atoms(step, sign, where, sp.log, log1p) if self.problem.fields(f)
        ]
        jumps += [p for p in random.atoms(sp.Pow) if not p.exp.is_Integer and self._atoms(p)]
        if jumps and not self._kernel(random, law)[0].exact:
            fields = sorted(self.problem.fields(probe), key=sp.default_sort_key)
            return [(probe.coeff(field), random * field) for field in fields]
        parts = [(law.mean(probe), random)]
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
            parts.append((law.cov(probe, atom), slope * rest))
        return parts

    def _average(self, integrand: sp.Expr, law: FieldLaw) -> sp.Expr:
        problem = self.problem
        factors = sp.Mul.make_args(integrand)
        constant = sp.Mul(*(factor for factor in factors if not problem.fields(factor)))
        noisy = sp.Mul(*(factor for factor in factors if NOISE in problem.fields(factor)))
        rest = sp.Mul(*(f for f in factors if problem.fields(f) and NOISE not in problem.fields(f)))
        if problem.fields(noisy) == {NOISE}:  # the noise is independent of the fields
            constant *= self._call(noisy, law)
        else:
            rest *= noisy
        return constant if constant == 0 or rest == 1 else constant * self._call(rest, law)

    def _kernel(
        self, integrand: sp.Expr, law: FieldLaw
    ) -> tuple[Average, list[sp.Expr], list[sp.Expr]]:
        """The generic average of which ``integrand`` is a case, with its fields and extras."""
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
        centred = all(law.mean(form) == 0 for form in forms)
        return build_average(pattern, len(forms), len(extras), centred), forms, extras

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
        if not average.exact:
            self._check_size(average, forms, integrand)
        if average not in self.averages:
            self.averages[average] = replace(average, name=self.abbreviations.claim_numbered("I"))
        clusters = problem.inputs.clusters
        position = [clusters.index(law.cluster)] if len(clusters) > 1 else []
        return sp.Function(self.averages[average].name)(*position, *forms, *extras)

    def _count(self, average: Average) -> None:
        formulas = (average.integrand, *(formula for _, formula in average.steps))
        self._kinds[average.integrand] = sum(map(count_nodes, formulas))
        if len(self._kinds) > MAX_AVERAGES or sum(self._kinds.values()) > MAX_AVERAGED_NODES:
            raise UnsupportedError(
                f"the model needs more than {MAX_AVERAGES} kinds of average, or more than "
                f"{MAX_AVERAGED_NODES:,} terms and operations in them; `simulate` has no such limit"
            )

    def _check_size(self, average: Average, forms: list[sp.Expr], integrand: sp.Expr) -> None:
        (quadrature,) = average.quadratures
        sizes = {v.name: v.shape[0] for v in self.problem.vectors if v.shape}
        counts = Counter(form if isinstance(form, sp.Sum) else name_of(form) for form in forms)
        limits = {n: self.widths.get(s, int(s) if s.is_Integer else 99) for n, s in sizes.items()}
        independent = sum(min(count, limits.get(name, count)) for name, count in counts.items())
        fields = min(independent, sum(kind < 0 for kind in quadrature.kinds))
        if fields > MAX_FIELDS:
            raise UnsupportedError(
                f"the average of {quote(integrand, 120)} has no closed form and involves "
                f"{fields} fields, and quadrature takes at most {MAX_FIELDS}. Fewer units would "
                "work, or a squared loss with the sum over units outside every other function, "
                "or `simulate`, which has no such limit"
            )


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


def _split_factors(product: sp.Expr, indices: set[sp.Symbol]) -> tuple[sp.Expr, sp.Expr]:
    """The factors that do not depend on ``indices``, and those that do."""
    factors = sp.Mul.make_args(product)
    inside = [factor for factor in factors if find_free_indices(factor) & indices]
    return sp.Mul(*(factor for factor in factors if factor not in inside)), sp.Mul(*inside)
