"""Derived formulas as users get them: with plain integrals, which go by names, and indices."""

import itertools
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction

import sympy as sp

from symdyn.formulas.conditions import Validity
from symdyn.formulas.names import claim_symbol, restore_indices
from symdyn.formulas.records import Constant
from symdyn.formulas.series.coefficient import Coefficient
from symdyn.formulas.series.integrals import DISTANCE, GaussianMean, TailIntegral
from symdyn.formulas.series.linear import factor_covariance, split_moments
from symdyn.formulas.series.point import WRITING, TrialPoint
from symdyn.formulas.series.tidy import FormulaTooLong, list_terms, shorten_numbers
from symdyn.formulas.system import Formulas, ScalarSystem
from symdyn.model.functions import Phi, step
from symdyn.model.limits import bound_term_count, count_nodes

LONGEST_SHOWN = 700  # nodes of a formula
_INTEGRALS = (GaussianMean, TailIntegral)


def write_briefly(
    coefficient: Coefficient, system: ScalarSystem, point: TrialPoint
) -> sp.Expr | None:
    """Its formula, or None if that is too long. Without parameters, its value then stands in."""
    unwritten = [x for root in point.implicit if root.equations is None for x in root.symbols]
    work = WRITING // 5 if unwritten else WRITING * 3 // 2
    with suppress(FormulaTooLong), point.work.limit_writing(work):
        formula = point.write(coefficient)
        if count_nodes(_hide_integrals(formula)) <= LONGEST_SHOWN and not formula.has(*unwritten):
            return formula
    bits = int(-math.log2(coefficient.error))
    return None if system.parameters else sp.Expr._from_mpmath(coefficient.value, bits)


def write_or_evaluate(coefficient: Coefficient, system: ScalarSystem, point: TrialPoint) -> sp.Expr:
    if (formula := write_briefly(coefficient, system, point)) is None:
        raise FormulaTooLong
    return formula


def _hide_integrals(formula: sp.Basic) -> sp.Basic:
    return formula.xreplace({x: sp.Dummy() for x in formula.atoms(GaussianMean, TailIntegral)})


@dataclass
class Presenter:
    """``here`` is the point of the user's values. It gathers the constants that formulas use."""

    system: ScalarSystem
    here: TrialPoint
    stem: str = "J"
    """Of the names of integrals."""
    _constants: dict[sp.Basic, Constant] = field(default_factory=dict)

    @property
    def constants(self) -> list[Constant]:
        return list(self._constants.values())

    def show(self, formula: sp.Basic, names: Formulas | None = None) -> sp.Basic:
        """``names`` are for any symbols that have none of their own."""
        merged = self._shorten_integrals(formula) if formula.has(*_INTEGRALS) else formula
        integrals = sorted(merged.atoms(*_INTEGRALS), key=lambda x: (count_nodes(x), str(x)))
        named = merged.xreplace(
            {each: self._name_integral(each, names or {}) for each in integrals}
        )
        for symbol in sorted(merged.free_symbols - self._constants.keys(), key=str):
            self._define_symbol(symbol)
        floats = {x: sp.Float(x, 12) for x in named.atoms(sp.Float) if x._prec > 43}
        named = named.replace(lambda node: node.is_Add and len(node.args) > 6, self._collect_powers)
        return restore_indices(shorten_numbers(named.xreplace(floats).xreplace(names or {})))

    def _collect_powers(self, total: sp.Expr) -> sp.Expr:
        """A long sum, with the numbers that multiply the same powers of parameters in brackets."""
        groups = defaultdict(list)
        for term in total.args:
            number, rest = term.as_independent(*total.free_symbols, as_Add=False)
            groups[rest].append(number)
        return sp.Add(*(sp.Add(*numbers) * rest for rest, numbers in groups.items()))

    def _shorten_integrals(self, formula: sp.Basic) -> sp.Basic:
        """Integrals obey identities that algebra does not see, but their values do."""
        variables = list(self.system.parameters)

        def merge(total: sp.Expr) -> sp.Expr:
            return _merge_integrals(total, variables)

        def cancel(product: sp.Expr) -> sp.Expr:
            return _cancel_divisors(product, variables, self.here)

        formula = formula.replace(lambda node: node.is_Add, merge)
        cancelled = formula.replace(lambda node: node.is_Mul and node.has(*_INTEGRALS), cancel)
        return cancelled.replace(lambda node: node.is_Add, merge)

    def _define_symbol(self, symbol: sp.Symbol) -> None:
        root = next((each for each in self.here.implicit if symbol in each.symbols), None)
        if root is None and symbol not in self.here.measured | self.here.read_off:
            return
        value = self.here.find_float(symbol)
        kind = "measured" if symbol in self.here.measured else "root"
        self._constants[symbol] = constant = Constant(restore_indices(symbol), kind, value)
        equations = sp.Tuple(*root.equations) if root and root.equations else None
        if equations and count_nodes(_hide_integrals(equations)) <= LONGEST_SHOWN:
            self._constants[symbol] = replace(constant, definition=self.show(equations))

    def _name_integral(self, integral: GaussianMean | TailIntegral, names: Formulas) -> sp.Expr:
        for other, constant in self._constants.items():
            if _is_integral(other) and not (integral.free_symbols or other.free_symbols):
                ratio = self.here.find_float(integral) / constant.value
                if abs((fraction := Fraction(ratio).limit_denominator(64)) / ratio - 1) < 1e-11:
                    return sp.Rational(fraction) * constant.symbol
        if integral not in self._constants:
            plain = restore_indices(self._write_plainly(integral).xreplace(names))
            known = {x.definition: x.symbol for x in self.constants if x.kind == "integral"}
            for other, name in known.items():
                if (ratio := _divide_integrals(plain, other)).is_Number:
                    return ratio * name
            symbol = claim_symbol(f"{self.stem}_{len(known) + 1}", self.here.taken)
            value = self.here.find_float(integral)
            self._constants[integral] = Constant(symbol, "integral", value, plain)
        return self._constants[integral].symbol

    def _write_plainly(self, integral: GaussianMean | TailIntegral) -> sp.Expr:
        taken, here = set(self.here.taken), self.here
        if isinstance(integral, TailIntegral):
            m = claim_symbol("m", taken)
            return sp.Integral(integral.integrand.xreplace({DISTANCE: m}), (m, 0, sp.oo))
        size = len(integral.fields)
        _, rows = split_moments(list(map(here.evaluate, integral.moments)), size)
        columns = factor_covariance(rows, integral.order_fields())
        normals = [sp.Dummy() for _ in columns]
        fields = sp.Matrix(integral.moments[:size])
        for z, (k, column) in zip(normals, columns.items(), strict=True):
            spread = column[k] ** here.evaluate(sp.S.Half)
            fields += z * sp.Matrix([here.write(entry / spread) for entry in column])
        integrand = integral.integrand.xreplace(dict(zip(integral.fields, fields, strict=True)))
        integrand = _average_powers(integrand, normals)
        if not (left := [z for z in normals if integrand.has(z)]):
            return integrand
        wishes = ["z"] if len(left) == 1 else [f"z_{k + 1}" for k in range(len(left))]
        names = [claim_symbol(wish, taken) for wish in wishes]
        density = sp.Mul(*(sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi) for z in names))
        integrand = sp.factor_terms(integrand.xreplace(dict(zip(left, names, strict=True))))
        return sp.Integral(density * integrand, *((z, -sp.oo, sp.oo) for z in names))

    def list_conditions(self, validity: Validity) -> list[sp.Rel]:
        """The equalities that were put in, and then the inequalities."""
        fixed = self.system.fixed.items()
        equalities = [sp.Eq(sp.Symbol(x), value) for x, value in fixed if value is not None]
        shown = dict.fromkeys(
            each.func(*map(self.show, each.args), evaluate=False)
            for each in (*equalities, *validity.conditions)
        )
        names = {x.symbol for x in self.constants if x.kind == "integral"}
        return [x for x in shown if x.rhs != 0 or x.lhs.as_coeff_Mul()[1] not in names]

    def list_notes(self, validity: Validity) -> list[str]:
        notes = []
        if arrays := [name for name, value in self.system.fixed.items() if value is None]:
            notes.append(
                f"In {', '.join(arrays)}, entries that are equal, 0 or 1 are taken to stay so."
            )
        if not validity.is_complete:
            notes.append(
                "Further conditions are too long to write. They hold at and near the given values."
            )
        return notes


def _divide_integrals(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    """A number, if their integrands differ by that factor alone."""
    if isinstance(a, sp.Integral) and isinstance(b, sp.Integral) and a.limits == b.limits:
        return a.function / b.function
    return a / b


def _average_powers(integrand: sp.Expr, normals: list[sp.Symbol]) -> sp.Expr:
    """Its mean over those of the standard ``normals`` in which it is a polynomial."""
    for z in normals:
        if integrand.has(z) and integrand.is_polynomial(z):
            terms = sp.Poly(integrand, z, domain="EX").terms()
            integrand = sp.Add(*(sp.factorial2(n - 1) * x for (n,), x in terms if n % 2 == 0))
    return integrand


def _is_integral(node: sp.Basic) -> bool:
    return isinstance(node, GaussianMean | TailIntegral)


def _cancel_divisors(product: sp.Expr, variables: list[sp.Symbol], here: TrialPoint) -> sp.Expr:
    """Cancel a sum that is linear in a parameter against one that vanishes wherever it does."""
    powers = {b: e for b, e in product.as_powers_dict().items() if b.is_Add and b.has(*_INTEGRALS)}
    for (top, up), (bottom, down), x in itertools.product(
        powers.items(), powers.items(), variables
    ):
        hidden = {each: sp.Dummy() for each in (top + bottom).atoms(*_INTEGRALS) if not each.has(x)}
        a, b = (each.xreplace(hidden).as_poly(x) for each in (top, bottom))
        if up != -down or up < 0 or a is None or b is None or b.degree() != 1 or not b.TC():
            continue
        back = {mark: each for each, mark in hidden.items()}
        if not here.evaluate(top.xreplace({x: (-b.TC() / b.LC()).xreplace(back)})):
            quotient, carried = sp.S.Zero, sp.S.Zero
            for power, factor in enumerate(a.all_coeffs()[:0:-1]):
                carried = sp.expand_mul((factor - carried * b.LC()) / b.TC())
                quotient += carried * x**power
            rest = product * (bottom / top) ** up
            return _cancel_divisors(rest * quotient.xreplace(back) ** up, variables, here)
    return product


def _merge_integrals(total: sp.Expr, variables: list[sp.Symbol]) -> sp.Expr:
    """Multiples of integrals over one law, as one integral for each power of the parameters."""
    groups, others = defaultdict(list), []
    for term in total.args:
        integrals = list(filter(_is_integral, sp.Mul.make_args(term)))
        if len(integrals) == 1 and not (term / integrals[0]).has(GaussianMean, TailIntegral):
            (integral,) = integrals
            inside, outside = (term / integral).as_independent(*variables, as_Add=False)
            key = integral.func, integral.args[0].variables, integral.args[1:], outside
            groups[key].append(inside * integral.integrand)
        else:
            others.append(term)
    if not groups:
        return total
    for (kind, fields, moments, outside), parts in groups.items():
        factor, rest = _simplify_integrand(sp.Add(*parts)).as_independent(*fields, as_Add=False)
        if factor != 0:
            others.append(outside * factor * kind(sp.Lambda(fields, rest), *moments))
    return sp.Add(*others)


def _simplify_integrand(integrand: sp.Expr) -> sp.Expr:
    tails = integrand.replace(
        Phi, lambda x: Phi(x) if x.could_extract_minus_sign() else 1 - Phi(-x)
    )
    tails = tails.replace(
        lambda x: x.is_Pow and isinstance(x.base, step) and x.exp.is_positive, lambda x: x.base
    )
    squares = tails.replace(
        lambda x: x.is_Pow and isinstance(x.base, sp.tanh) and x.exp.is_even,
        lambda x: (1 - sp.sech(*x.base.args) ** 2) ** (x.exp / 2),
    )
    short = [each for each in (integrand, tails, squares) if bound_term_count(each) < 500]
    forms = (sp.factor_terms(sp.Add(*list_terms(each))) for each in short)
    return min([integrand, *forms], key=count_nodes)
