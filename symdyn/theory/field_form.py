"""The equations as papers write them, with averages such as ⟨g'(λ_i) λ_j g(λ_k)⟩.

The solver removes the lone field by Stein's lemma, and writes g out, which gives averages of fewer
fields. Here the same step is averaged with both left in place, and with the moments of a dropout
mask kept whole. The values are the same.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.core.errors import SymdynError, UnsupportedError
from symdyn.gaussian.average import Average, Quadrature
from symdyn.gaussian.methods import build_average, find_swappable_fields, make_slots
from symdyn.model.axes import (
    I,
    find_atoms_named,
    find_free_indices,
    indices_of,
    make_entry,
    name_of,
)
from symdyn.model.build import declare
from symdyn.model.calculus import take_derivative
from symdyn.model.declaration import LearningProblem
from symdyn.model.functions import Kinked, sign, step, where
from symdyn.model.limits import count_leaves
from symdyn.model.named_functions import NamedFunction
from symdyn.model.randomness import RandomVariable
from symdyn.theory.averager import Averager, is_extreme
from symdyn.theory.derivation import average_step
from symdyn.theory.equations import Equations, Quantity
from symdyn.theory.fields import FieldLaw
from symdyn.theory.joint_moments import JointMoment, derive_joint_moment
from symdyn.theory.outcomes import remove_other_variables

ARGUMENT = sp.Symbol("z")
MAX_SLOTS = 4
_Probe = sp.Function("probe")
"""Marks the field that multiplies a drive, which may be one of the drive's own."""


@dataclass(frozen=True)
class FieldForm:
    """``integrands`` has those of the averages in the model's own functions, by name."""

    equations: Equations
    integrands: Mapping[str, sp.Expr]


def keep_function_names(problem: LearningProblem) -> LearningProblem:
    """The same problem with its functions not written out, except for those that jump."""
    names = [name for name, body in problem.functions.items() if not _has_jumps(body)]
    if not names:
        return problem
    try:
        named = declare(
            problem.source, list(problem.staircases.values if problem.staircases else ()), names
        )
    except SymdynError:  # a check needs to see inside one
        return problem
    assert isinstance(named, LearningProblem)
    return replace(named, functions={name: problem.functions[name] for name in names})


def derive_field_form(equations: Equations, named: LearningProblem) -> FieldForm:
    """``named`` is the equations' problem after `keep_function_names`.

    Equations whose rates are explicit or sampled stay as they are. So do those that name no
    function of the model's own, if they would only get longer.
    """
    formulas = [each.formula for each in (*equations.rates, *equations.definitions)]
    is_called = any(map(equations.average_of, sp.Tuple(*formulas).atoms(AppliedUndef)))
    has_masks = bool(_list_masks(named)) and equations.has_layers
    if (is_called or has_masks) and not equations.samplings:
        averager = _FieldAverager(named, dict(equations.signature.widths))
        try:
            derived = average_step(averager)
        except UnsupportedError:
            derived = None
        is_plainer = derived and (averager.integrands or _measure(derived) <= _measure(equations))
        if derived and is_plainer and not derived.samplings:
            return FieldForm(derived, averager.integrands)
    return FieldForm(
        replace(equations, signature=replace(equations.signature, declaration=named)), {}
    )


def _list_masks(problem: LearningProblem) -> list[RandomVariable]:
    """The rows of independent variables that are not normal."""
    return [each for each in problem.inputs.randoms if each.shape and each.law != "normal"]


def _measure(equations: Equations) -> int:
    formulas = [each.formula for each in (*equations.rates, *equations.definitions)]
    formulas += [
        x for each in equations.averages for x in (each.integrand, *dict(each.steps).values())
    ]
    return sum(map(count_leaves, formulas))


def _has_jumps(formula: sp.Expr) -> bool:
    return any(not is_extreme(call) for call in formula.atoms(step, sign, where))


class _FieldAverager(Averager):
    def __init__(self, problem: LearningProblem, widths: Mapping[sp.Expr, int]) -> None:
        super().__init__(problem, widths)
        self.integrands: dict[str, sp.Expr] = {}
        self._names: dict[tuple[sp.Expr, bool], str] = {}
        self._joint: dict[tuple[sp.Expr, ...], JointMoment] = {}

    def list_named(
        self, quantities: Iterable[Quantity]
    ) -> tuple[tuple[Quantity, ...], tuple[Average, ...]]:
        definitions, averages = super().list_named(quantities)
        moments = sorted(self._joint.values(), key=lambda moment: len(moment.factors))
        return (*moments, *definitions), averages

    def _remove_other_variables(self, product: sp.Expr) -> list[sp.Expr]:
        for mask in _list_masks(self.problem):
            product = self._name_joint_moment(mask, product)
        return super()._remove_other_variables(product)

    def _name_joint_moment(self, mask: RandomVariable, product: sp.Expr) -> sp.Expr:
        """If several entries of the mask stand in ``product``, each in factors of its own."""
        entries = find_atoms_named(product, [mask.name])
        own = {x: product.as_independent(x, as_Add=False)[1] for x in entries}
        is_plain = all(
            self.problem.fields(factor) == {x} and find_free_indices(factor) == set(indices_of(x))
            for x, factor in own.items()
        )
        is_smooth = mask.law == "choice" or all(f.is_polynomial(x) for x, f in own.items())
        if not (is_plain and is_smooth and 1 < len(entries) <= MAX_SLOTS):
            return product
        patterns = {x: factor.xreplace({x: make_entry(mask.name, I)}) for x, factor in own.items()}
        ordered = sorted(entries, key=lambda x: sp.default_sort_key((patterns[x], x)))
        factors = tuple(patterns[x] for x in ordered)
        if factors not in self._joint:
            self._joint[factors] = derive_joint_moment(
                self.abbreviations.claim_numbered(f"{mask.name}_moment"),
                factors,
                mask.shape[0],
                lambda x: sp.Add(*remove_other_variables(self.problem, x)),
            )
        indices = (index for x in ordered for index in indices_of(x))
        return product / sp.Mul(*own.values()) * make_entry(self._joint[factors].name, *indices)

    def _stein(
        self, random: sp.Expr, probe: sp.Expr, law: FieldLaw
    ) -> list[tuple[sp.Expr, sp.Expr]]:
        problem, vectors = self.problem, {vector.name for vector in self.problem.vectors}
        fields = sorted(problem.fields(probe), key=sp.default_sort_key)
        is_polynomial = random.is_polynomial(*problem.fields(random)) and not random.has(
            sp.Function
        )
        if is_polynomial or not vectors.issuperset(map(name_of, fields)):
            return super()._stein(random, probe, law)
        mark = _Probe if random.has(NamedFunction) else sp.sympify
        return [(probe.coeff(field), random * mark(field)) for field in fields]

    def _needs_sampling(self, quadrature: Quadrature, forms: list[sp.Expr]) -> bool:
        return False  # these averages are only shown

    def _average(self, integrand: sp.Expr, law: FieldLaw) -> sp.Expr:
        terms = [integrand]
        if integrand.has(NamedFunction):  # the product rule leaves sums
            terms = sp.Add.make_args(sp.expand_mul(integrand, deep=False))
        return sp.Add(*(Averager._average(self, term, law) for term in terms))

    def _call(self, integrand: sp.Expr, law: FieldLaw) -> sp.Expr:
        if not any(map(self.problem.fields, integrand.atoms(NamedFunction))):
            return super()._call(integrand.replace(_Probe, sp.sympify), law)
        extras: list[sp.Expr] = []
        if factors := self._split_factors(integrand):
            forms = [next(iter(self._atoms(factor))) for factor in factors]
            slots = zip(factors, make_slots("z", len(forms)), strict=True)
            pattern = sp.Mul(*(f.func(z) if isinstance(f, NamedFunction) else z for f, z in slots))
        else:
            pattern, forms, extras = self._make_pattern(integrand.replace(_Probe, sp.sympify))
        key = pattern, all(law.mean(form) == 0 for form in forms)
        if key not in self._names:
            name = self._names[key] = self.abbreviations.claim_numbered("I")
            average = self._build_average(pattern, len(forms), len(extras), key[1])
            self.averages[average] = replace(average, name=name)
            self.integrands[name] = pattern
        return self._write_call(self._names[key], law, forms, extras)

    def _split_factors(self, integrand: sp.Expr) -> list[sp.Expr]:
        """If each factor is a field or a named function of one, each gets a variable of its own.

        So one average serves for equal and unequal fields. The order is that of Saad and Solla:
        derivatives, then lone fields, then functions, and the student's before the teacher's.
        """
        bodies = (self.problem.functions[call.title] for call in integrand.atoms(NamedFunction))
        if any(body.has(Kinked) for body in bodies) and not find_free_indices(integrand):
            return []  # the fields surely repeat, and a kink's formula would be 0/0 there
        factors = []
        for base, power in (factor.as_base_exp() for factor in sp.Mul.make_args(integrand)):
            argument = base.args[0] if isinstance(base, NamedFunction | _Probe) else base
            if self._atoms(argument) != {argument} or not (power.is_Integer and power > 0):
                return []
            factors += [base] * min(power, MAX_SLOTS + 1)
        trained = {vector.name for vector in self.problem.vectors if vector.trained}

        def rank(factor: sp.Expr) -> tuple[object, ...]:
            role = (1, "")
            if isinstance(factor, NamedFunction):
                role = (-factor.order if factor.order else 2, factor.title)
            is_fixed = trained.isdisjoint(map(name_of, self.problem.fields(factor)))
            return *role, not isinstance(factor, _Probe), is_fixed, sp.default_sort_key(factor)

        return sorted(factors, key=rank) if len(factors) <= MAX_SLOTS else []

    def _build_average(self, pattern: sp.Expr, size: int, extras: int, centred: bool) -> Average:
        """With the functions written out. The parameters in them stay as they are."""
        integrand = pattern.replace(lambda node: isinstance(node, NamedFunction), self._write_out)
        if len(integrand.atoms(sp.Derivative)) > 1:
            raise UnsupportedError("an average holds two deltas")
        own = {*make_slots("z", size), *make_slots("b", extras)}
        others = sorted(integrand.free_symbols - own, key=sp.default_sort_key)
        slots = make_slots("b", extras + len(others))[extras:]
        generic = integrand.xreplace(dict(zip(others, slots, strict=True)))
        average = build_average(generic, size, extras + len(others), centred)
        back = dict(zip(slots, others, strict=True))
        return replace(
            average,
            integrand=integrand,
            extras=average.extras[:extras],
            groups=find_swappable_fields(pattern, average.fields),
            steps=tuple((name, value.xreplace(back)) for name, value in average.steps),
        )

    def _write_out(self, call: NamedFunction) -> sp.Expr:
        body, (argument,) = self.problem.functions[call.title], call.args
        for left in range(call.order, 0, -1):
            if _has_jumps(body):
                if left > 1 or not argument.is_Symbol:
                    raise UnsupportedError("a derivative holds more than a delta")
                return sp.Derivative(body.xreplace({ARGUMENT: argument}), argument, evaluate=False)
            body = take_derivative(body, ARGUMENT)
        return body.xreplace({ARGUMENT: argument})
