"""Exact Gaussian averages of polynomials times exponentials times steps or waves.

1. An exponential of a linear form shifts the mean; one of a square conditions on it softly.
   A sine or a cosine shifts it too (see `symdyn.gaussian.waves`).
2. Stein's lemma, E[z F] = E z E F + sum_j Cov(z, z_j) E dF/dz_j, removes the polynomial a factor
   at a time. The bump that it makes of a step is at once removed by conditioning, so every term
   stays bounded as the covariance becomes singular.
3. What remains is a product of steps: an orthant probability.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import sympy as sp

from symdyn.gaussian.average import Average, Conditioning
from symdyn.gaussian.normal_law import Law, Program, Steps, compact_steps, select_needed_steps
from symdyn.gaussian.orthants import MAX_STEPS, list_pairs, make_orthant
from symdyn.gaussian.piecewise import (
    Fields,
    bound_degree,
    find_offset,
    find_slopes,
    is_affine,
    write_in_forms,
)
from symdyn.gaussian.waves import absorb_wave, multiply_waves
from symdyn.model.functions import step, write_in_exp_and_erf
from symdyn.model.limits import MAX_TERMS, bound_term_count
from symdyn.model.stable.rewriting import remove_patches

MAX_WAVES = 300
MAX_PROGRAM = 4000
MAX_DEGREE = 48


class NoRule(Exception):
    """The integrand is outside the rules."""


class StepFactor(NamedTuple):
    """step(form) if ``width`` is 0, else erf(form): a sign blurred by noise of that variance."""

    form: sp.Expr
    width: sp.Expr
    copy: int = 0


@dataclass(frozen=True)
class Exact:
    steps: Steps
    conditionings: tuple[Conditioning, ...]
    margins: tuple[sp.Expr, ...]

    def complete(self, average: Average) -> Average:
        return replace(
            average, steps=self.steps, conditionings=self.conditionings, margins=self.margins
        )


def average_exactly(integrand: sp.Expr, fields: Fields, means: sp.Matrix, covs: sp.Matrix) -> Exact:
    """``integrand`` must be in the normal form of `piecewise.in_steps`."""
    program = Program()
    total, tables, margins = [], [], []
    for (exponent, wave), products in _group_by_factors(integrand, fields).items():
        weight, law, own = _absorb_exponential(
            exponent, Law.of(program, fields, means, covs), fields
        )
        margins += own
        union = sorted({s for steps in products for s in steps}, key=sp.default_sort_key)
        shared = _Recursion(law, union, fields) if len(union) <= MAX_STEPS else None
        parts = []
        for steps, polynomial in products.items():
            recursion = shared or _Recursion(law, list(steps), fields)
            pieces = [(1, polynomial)] if wave == 1 else absorb_wave(wave, polynomial, law, fields)
            parts += [factor * recursion.average(rest, steps) for factor, rest in pieces if factor]
            tables.append(recursion)
        total.append(program.let(weight, "p") * sp.Add(*parts))
    result = sp.Symbol("value_0")
    every = (*program.steps, (result, sp.Add(*total)))
    used = select_needed_steps(every, [result])
    divisors = {p.base for _, value in used for p in value.atoms(sp.Pow) if p.exp.is_negative}
    divisors = set().union(*(divisor.free_symbols for divisor in divisors))
    delicate = [r for r in dict.fromkeys(tables) if r.may_vanish & divisors]
    conditionings = [recursion.conditioning({name for name, _ in used}) for recursion in delicate]
    inputs = [*margins, *(x for c in conditionings for x in (*c.means, *c.covariances))]
    kept, renaming = compact_steps(
        select_needed_steps((*program.steps, every[-1]), [result, *inputs]),
        protected=set().union(*(x.free_symbols for x in inputs)),
    )
    return Exact(
        kept,
        tuple(conditioning.rename(renaming) for conditioning in conditionings),
        tuple(dict.fromkeys(margin.xreplace(renaming) for margin in margins)),
    )


def _group_by_factors(
    integrand: sp.Expr, fields: Fields
) -> dict[tuple[sp.Expr, sp.Expr], dict[tuple[StepFactor, ...], sp.Expr]]:
    """For each exponent and wave, the polynomial that multiplies each product of steps."""
    integrand = remove_patches(integrand).replace(
        lambda node: isinstance(node, sp.Function) and node.has(*fields), write_in_exp_and_erf
    )
    integrand = integrand.replace(
        lambda node: isinstance(node, sp.cosh | sp.sinh), lambda node: node.rewrite(sp.exp)
    )
    marks: dict[sp.Expr, sp.Dummy] = {}

    def masked(expr: sp.Expr) -> sp.Expr:
        if expr.is_Atom:
            return expr
        if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
            return expr.func(*map(masked, expr.args))
        covered = isinstance(expr, step | sp.erf | sp.sin | sp.cos)
        covered = covered and is_affine(expr.args[0], fields)
        if expr.has(*fields) and not (covered or isinstance(expr, sp.exp)):
            raise NoRule
        return marks.setdefault(expr, sp.Dummy())

    polynomial = masked(integrand)
    if (bound_degree(polynomial, fields) or 0) > MAX_DEGREE:
        raise NoRule
    random = {mark: node for node, mark in marks.items() if node.has(*fields)}
    switches = [mark for mark, node in random.items() if isinstance(node, step)]
    constant = {mark: node for node, mark in marks.items() if mark not in random}
    groups: dict[tuple[sp.Expr, sp.Expr], dict[tuple[StepFactor, ...], list[sp.Expr]]]
    groups = defaultdict(dict)
    for term in _expand_with_switches(polynomial, switches).as_ordered_terms():
        rest, special = term.as_independent(*random, as_Add=False) if random else (term, sp.S.One)
        exponent, steps, waves = sp.S.Zero, [], {}
        for mark, power in special.as_powers_dict().items() if special != 1 else ():
            node = random[mark]
            if isinstance(node, sp.exp):
                exponent += power * node.args[0]
            elif isinstance(node, sp.sin | sp.cos):
                waves[node] = int(power)
            elif isinstance(node, step):
                steps.append(StepFactor(node.kink, sp.S.Zero))
            else:
                lead = next(iter(find_slopes(node.args[0], fields).values()))
                scale = lead.as_independent(*node.free_symbols, as_Add=False)[0]
                form = sp.expand(node.args[0] / abs(scale))
                steps += [StepFactor(form, 1 / (2 * scale**2), copy) for copy in range(power)]
        if waves and (steps or math.prod(n + 1 for n in waves.values()) > MAX_WAVES):
            raise NoRule  # a step times a wave needs erf of a complex number
        kept = _without_implied(steps)
        for part in sp.Add.make_args(multiply_waves(waves, fields)):
            amplitude, wave = part.as_independent(*fields, as_Add=False)
            groups[exponent, wave].setdefault(kept, []).append(amplitude * rest.xreplace(constant))
    sums = {e: {s: sp.Add(*terms) for s, terms in group.items()} for e, group in groups.items()}
    sums = {e: {s: p for s, p in group.items() if p != 0} for e, group in sums.items()}
    if any(len(steps) > MAX_STEPS for group in sums.values() for steps in group):
        raise NoRule
    return sums


def _expand_with_switches(polynomial: sp.Expr, switches: list[sp.Dummy]) -> sp.Expr:
    """Multiplied out. ``switches`` are 0 or 1, so a long product of them is taken case by case."""
    if bound_term_count(polynomial) <= MAX_TERMS:
        return sp.expand(polynomial)
    if not 0 < len(switches) <= MAX_STEPS:
        raise NoRule
    first, *rest = switches
    off, on = (
        _expand_with_switches(polynomial.xreplace({first: sp.Integer(k)}), rest) for k in (0, 1)
    )
    return sp.expand(off + first * (on - off))


def _without_implied(steps: list[StepFactor]) -> tuple[StepFactor, ...]:
    """step(z - 1) implies step(z), so their product is the first."""

    def implies(a: StepFactor, b: StepFactor) -> bool:
        gap = b.form - a.form
        return bool(a.width == b.width == 0 and gap.is_number and gap > 0)

    kept = (b for b in steps if not any(implies(a, b) for a in steps))
    return tuple(sorted(kept, key=sp.default_sort_key))


def _absorb_exponential(
    exponent: sp.Expr, law: Law, fields: Fields
) -> tuple[sp.Expr, Law, list[sp.Expr]]:
    """E exp(exponent), the law that it weights, and what must be positive for it to be finite."""
    weight, linear, margins, squares = sp.S.One, sp.S.Zero, [], []
    for scale, form, power in _list_squares(exponent, fields):
        if power == 2:
            squares.append((scale, form))
        else:
            linear += scale * form
    # Those that surely decay come first, since they may tame the others.
    for scale, form in sorted(squares, key=lambda square: not _is_surely_negative(square[0])):
        if not _is_surely_negative(scale):
            margins.append(law.variance(form, sp.S.One, -2 * scale))
        weight *= law.bump(form, sp.S.One, -2 * scale)
        law = law.condition_on(form, sp.S.One, -2 * scale)
    if linear.has(*fields):
        factor, law = law.tilt(linear)
        return weight * factor, law, margins
    return weight * sp.exp(find_offset(linear, fields)), law, margins


def _is_surely_negative(scale: sp.Expr) -> bool:
    real = {symbol: sp.Dummy(real=True, nonzero=True) for symbol in scale.free_symbols}
    return bool(scale.xreplace(real).is_nonpositive)


def _list_squares(exponent: sp.Expr, fields: Fields) -> list[tuple[sp.Expr, sp.Expr, int]]:
    """A quadratic as a sum of scales times affine forms to the power 1 or 2."""
    found = []
    for term in sp.Add.make_args(exponent):
        scale, rest = term.as_independent(*fields, as_Add=False)
        if is_affine(term, fields):
            found.append((sp.S.One, term, 1))
        elif bound_degree(term, fields) != 2:
            raise NoRule
        elif rest.is_Add:
            found += _list_squares(sp.Add(*(scale * part for part in rest.args)), fields)
        elif rest.is_Pow:
            found.append((scale, rest.base, 2))
        elif scale.is_number:
            left, right = rest.args
            found += [(scale / 4, left + right, 2), (-scale / 4, left - right, 2)]
        else:  # it is not known which of the two squares decays
            raise NoRule
    return found


class _Recursion:
    """Stein's lemma over one list of steps. A set of steps is a bit mask."""

    def __init__(self, law: Law, steps: list[StepFactor], fields: Fields) -> None:
        self.steps, self.program = steps, law.program
        hard = {sp.Dummy(): each.form for each in steps if each.width == 0}
        self.rewriting = write_in_forms(hard, fields)
        # Fields that no step sees come first: removing them first keeps variances out of divisors.
        free = [field for field in fields if field not in self.rewriting]
        self.symbols = [*sorted(free, key=lambda f: any(s.form.has(f) for s in steps)), *hard]
        self.forms = [hard.get(symbol, symbol) for symbol in self.symbols]
        self.laws = {0: law}
        self.known: dict[tuple[int, int, tuple[int, ...]], sp.Expr] = {}
        self.may_vanish: set[sp.Basic] = set()

    def law(self, given: int) -> Law:
        if given not in self.laws:
            last = given.bit_length() - 1
            self.laws[given] = self.law(given ^ 1 << last).condition_on(*self.steps[last][:2])
        return self.laws[given]

    def members(self, mask: int) -> list[int]:
        return [k for k in range(len(self.steps)) if mask >> k & 1]

    def variance(self, given: int, k: int) -> sp.Expr:
        form, width, _ = self.steps[k]
        variance = self.law(given).variance(form, width)
        if width == 0 and any(self.steps[j].width == 0 for j in self.members(given)):
            self.may_vanish |= variance.free_symbols
        return variance

    def average(self, polynomial: sp.Expr, steps: tuple[StepFactor, ...]) -> sp.Expr:
        left = sum(1 << self.steps.index(each) for each in steps)
        terms = sp.Poly(polynomial.xreplace(self.rewriting), *self.symbols, domain="EX").terms()
        return sp.Add(*(factor * self.moment(0, left, powers) for powers, factor in terms))

    def moment(self, given: int, left: int, powers: tuple[int, ...]) -> sp.Expr:
        """The mean of a monomial times the steps in ``left``, conditioned on those in ``given``."""
        key = given, left, powers
        if key not in self.known:
            if len(self.program.names) > MAX_PROGRAM:
                raise NoRule
            value = self.stein(*key) if any(powers) else self.product(given, left)
            self.known[key] = self.program.let(value, "A")
        return self.known[key]

    def stein(self, given: int, left: int, powers: tuple[int, ...]) -> sp.Expr:
        def lowered(exponents: tuple[int, ...], at: int) -> tuple[int, ...]:
            return (*exponents[:at], exponents[at] - 1, *exponents[at + 1 :])

        law = self.law(given)
        first = next(at for at, power in enumerate(powers) if power)
        form, rest = self.forms[first], lowered(powers, first)
        terms = [law.mean(form) * self.moment(given, left, rest)] if law.mean(form) != 0 else []
        for at, power in enumerate(rest):
            if power and (cov := law.cov(form, self.forms[at])) != 0:
                terms.append(power * cov * self.moment(given, left, lowered(rest, at)))
        for k in self.members(left):
            other, width, _ = self.steps[k]
            if (cov := law.cov(form, other)) != 0 and self.variance(given, k) != 0:
                inner = self.moment(given | 1 << k, left ^ 1 << k, rest)
                jump = 1 if width == 0 else 2
                terms.append(jump * cov * law.bump(other, width) * inner / sp.sqrt(2 * sp.pi))
        return sp.Add(*terms)

    def product(self, given: int, left: int) -> sp.Expr:
        """The mean of steps alone. Each erf is twice a blurred step, minus one."""
        law, members = self.law(given), self.members(left)
        forms = {k: self.steps[k].form for k in members}
        variances = {k: self.variance(given, k) for k in members}
        fixed = [k for k in members if variances[k] == 0]
        soft = [k for k in members if self.steps[k].width != 0]
        hard = [k for k in members if k not in soft + fixed]

        def correlation(j: int, k: int) -> sp.Expr:
            return law.cov(forms[j], forms[k]) / sp.sqrt(variances[j] * variances[k])

        total = sp.S.Zero
        for size in range(len(soft) + 1):
            for chosen in itertools.combinations(soft, size):
                among = sorted([*hard, *chosen])
                thresholds = [law.mean(forms[k]) / sp.sqrt(variances[k]) for k in among]
                probability = make_orthant(
                    thresholds, [correlation(*pair) for pair in list_pairs(among)]
                )
                total += 2**size * (-1) ** (len(soft) - size) * probability
        return total * sp.Mul(*(step(law.mean(forms[k])) for k in fixed))

    def conditioning(self, used: set[sp.Symbol]) -> Conditioning:
        """Which named values compiled code should take from a careful numerical conditioning."""
        forms = [each.form for each in self.steps]
        forms += [form for form in self.forms if form not in forms]
        entries: dict[sp.Symbol, tuple[int, ...]] = {}
        for given, law in sorted(self.laws.items()):
            for key, value in law.entries().items():
                if value in used and all(form in forms for form in key):
                    entries.setdefault(value, (given, *map(forms.index, key)))
        base = self.laws[0]
        return Conditioning(
            means=tuple(base.mean(form) for form in forms),
            covariances=tuple(base.cov(a, b) for a in forms for b in forms),
            widths=tuple(each.width for each in self.steps),
            entries={name: where for name, where in entries.items() if where[0]},
        )
