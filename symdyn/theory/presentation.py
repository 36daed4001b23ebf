"""Making derived formulas read well. Nothing here changes a value."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import sympy as sp

from symdyn.core.names import choose_numbered_name
from symdyn.gaussian.average import Average
from symdyn.gaussian.orthants import Orthant
from symdyn.model.calculus import count_operations
from symdyn.model.declaration import LearningProblem
from symdyn.model.inputs import Cluster
from symdyn.model.limits import MAX_TERMS, bound_term_count, has_long_numbers
from symdyn.theory.equations import Quantity

Substitution = dict[sp.Expr, sp.Expr]

_LONGEST, _LONGEST_POLYNOMIAL = 400, 1500  # nodes of an average that is still written out
_MOST_TERMS = 300  # that one product is multiplied out into


def is_short(average: Average, polynomial: bool) -> bool:
    """Whether an average can be written into the equations as it is."""
    if not average.exact or average.conditionings or average.margins:
        return False
    sizes: dict[sp.Basic, int] = {}
    for name, value in average.steps:
        sizes[name] = sum(sizes.get(node, 1) for node in sp.preorder_traversal(value))
    return sizes[average.steps[-1][0]] <= (_LONGEST_POLYNOMIAL if polynomial else _LONGEST)


def write_out_average(
    average: Average, arguments: Substitution, variances: Iterable[sp.Expr]
) -> sp.Expr:
    """An exact average at given moments, with squares taken out of its roots."""
    positive = set(variances)

    def root(radicand: sp.Expr, exponent: sp.Expr) -> sp.Expr:
        """A radicand is a variance, so a lone factor of unknown sign is positive too."""
        factors = [factor.as_base_exp() for factor in sp.Mul.make_args(_factor_formula(radicand))]
        unknown = [(b, e) for b, e in factors if b not in positive and not b.is_positive]
        if len(unknown) == 1 and unknown[0][1].is_odd:
            positive.add(unknown.pop()[0])
        known = (b ** (e * exponent) for b, e in factors if (b, e) not in unknown)
        return sp.Mul(*known, sp.Mul(*(b**e for b, e in unknown)) ** exponent)

    def value_of(expr: sp.Expr) -> sp.Expr:
        if expr.is_Atom:
            return values.get(expr, expr)
        if expr.is_Pow and expr.exp.is_Rational and expr.exp.q == 2 and not expr.is_number:
            variances = (factor.as_base_exp() for factor in sp.Mul.make_args(expr.base))
            return sp.Mul(*(root(value_of(base), power * expr.exp) for base, power in variances))
        return expr.func(*map(value_of, expr.args))

    values = dict(arguments)
    polynomial = average.integrand.is_polynomial(*average.fields)
    for name, formula in average.steps:
        values[name] = value_of(formula)
        if name.name.startswith("v_"):
            root(values[name], sp.S.One)  # to learn which of its factors are positive
        if polynomial:
            values[name] = multiply_out(values[name])
        elif not formula.has(sp.Function, sp.pi):
            values[name] = _factor_formula(values[name])
    result = values[average.steps[-1][0]]
    return result.replace(
        lambda node: isinstance(node, sp.asin | Orthant),
        lambda node: node.func(*map(_put_under_one_root, node.args)),
    )


@lru_cache(maxsize=4096)
def _factor_formula(expr: sp.Expr) -> sp.Expr:
    if not expr.has(sp.Add):
        return expr
    small = (
        count_operations(expr) < 120
        and bound_term_count(expr) <= MAX_TERMS
        and not expr.has(sp.Sum, sp.Float)
        and not has_long_numbers(expr)
    )
    if not small or any(p.exp.is_Rational and abs(p.exp) > 8 for p in expr.atoms(sp.Pow)):
        return expr
    return _apply_to_rational(expr, sp.factor)


def _put_under_one_root(expr: sp.Expr) -> sp.Expr:
    """c / sqrt(a * b) is exactly 1 in floating point at a = b = c; with two roots it is not."""
    factors = sp.Mul.make_args(expr)
    roots = [f for f in factors if f.is_Pow and f.exp == -sp.S.Half and not f.is_number]
    rest = sp.Mul(*(factor for factor in factors if factor not in roots))
    return rest / sp.sqrt(sp.Mul(*(root.base for root in roots)))


def _apply_to_rational(expr: sp.Expr, operation: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """Apply an operation on rational functions, to which all else is an opaque symbol."""
    marks: Substitution = {}

    def masked(node: sp.Expr) -> sp.Expr:
        divisor = node.is_Pow and node.exp.is_negative and operation is sp.expand
        if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and not divisor):
            return node.func(*map(masked, node.args))
        return node if node.is_Atom else marks.setdefault(node, sp.Dummy())

    result = operation(masked(expr))
    return result.xreplace({mark: node for node, mark in marks.items()}) if marks else result


def multiply_out(expr: sp.Expr) -> sp.Expr:
    short = (
        _apply_to_rational(term, sp.expand) if bound_term_count(term) <= _MOST_TERMS else term
        for term in sp.Add.make_args(expr)
    )
    return sp.Add(*short)


def collect_terms(expr: sp.Expr) -> sp.Expr:
    """Gather the terms that share their functions and roots, and factor what multiplies those."""
    groups: dict[sp.Expr, list[sp.Expr]] = {}
    polynomial = []
    for term in sp.Add.make_args(expr):
        shared = sp.S.One
        for factor in sp.Mul.make_args(term):
            if isinstance(factor, sp.Function) and not isinstance(factor, sp.KroneckerDelta):
                shared *= factor
            elif factor.is_Pow and factor.exp.is_Rational and not factor.is_number:
                shared /= factor.base ** (-factor.exp % 1)
        if shared == 1 and sp.denom(term).is_number:
            polynomial.append(term)
        else:
            groups.setdefault(shared, []).append(term / shared)
    gathered = (_factor_formula(sp.Add(*weights)) * shared for shared, weights in groups.items())
    return sp.Add(*polynomial, *gathered)


def gather_by_function(expr: sp.Expr) -> sp.Expr:
    """Write every product of functions and roots once, after its factored weight."""

    def list_weights(part: sp.Expr) -> Substitution:
        if not _holds_function(part):
            return {sp.S.One: part}
        if part.is_Add:
            weights: Substitution = {}
            for shared, weight in (x for term in part.args for x in list_weights(term).items()):
                weights[shared] = weights.get(shared, 0) + weight
            return weights
        inside, outside = sp.sift(sp.Mul.make_args(part), _holds_function, binary=True)
        if len(inside) > 1 or not inside[0].is_Add:
            return {sp.Mul(*inside): sp.Mul(*outside)}
        return {shared: sp.Mul(*outside, x) for shared, x in list_weights(inside[0]).items()}

    return sp.Add(*(_factor_formula(x) * shared for shared, x in list_weights(expr).items()))


def _holds_function(expr: sp.Expr) -> bool:
    roots = (power for power in expr.atoms(sp.Pow) if not (power.exp.is_Integer or power.is_number))
    return bool(expr.has(sp.Function)) or any(roots)


class ConstantNames:
    """Names for the constants that steps and bumps with a mean bring.

    One that the model ``declared`` has that name, and any other is called alpha or beta.
    """

    def __init__(
        self, problem: LearningProblem, taken: set[str], declared: Mapping[str, sp.Expr]
    ) -> None:
        self.problem, self.taken, self.declared = problem, taken, declared
        self.definitions: list[Quantity] = []
        self._values: dict[sp.Expr, sp.Expr] = {}

    def claim_numbered(self, stem: str) -> str:
        name = choose_numbered_name(f"{stem}_", self.taken)
        self.taken.add(name)
        return name

    def _is_constant(self, expr: sp.Expr) -> bool:
        names = {str(symbol) for symbol in expr.free_symbols if not symbol.is_integer}
        return len(names) == len(expr.free_symbols) and names <= self.problem.parameters.keys()

    def abbreviate(self, expr: sp.Expr, cluster: Cluster) -> sp.Expr:
        for term in expr.as_ordered_terms():
            factors = term.as_ordered_factors()
            for atom in factors:
                new = isinstance(atom, sp.erf | sp.exp) and atom not in self._values
                if not new or atom.is_number or not self._is_constant(atom):
                    continue
                name, scale = self._find_declared(atom) or self._invent_name(atom, factors, cluster)
                self.taken.add(name)
                self.definitions.append(Quantity(name, scale * atom))
                self._values[atom] = sp.Symbol(name) / scale
        return expr.xreplace(self._values)

    def _find_declared(self, atom: sp.Expr) -> tuple[str, sp.Expr] | None:
        """A declared constant that is a multiple of ``atom``, and the multiple."""
        for name, formula in self.declared.items():
            scale = formula / atom
            if (
                formula.has(atom)
                and not scale.atoms(sp.Function, sp.Add)
                and self._is_constant(scale)
            ):
                return name, scale
        return None

    def _invent_name(
        self, atom: sp.Expr, factors: list[sp.Expr], cluster: Cluster
    ) -> tuple[str, sp.Expr]:
        roots = (f for f in factors if f.is_Pow and not f.exp.is_Integer)
        stem, scale = "beta", sp.Mul(*filter(self._is_constant, roots))
        if isinstance(atom, sp.erf):
            # SymPy pulled the mean's sign out of erf; with it, alpha is a sign's mean.
            stem, scale = "alpha", -1 if cluster.mean.could_extract_minus_sign() else 1
        if len(self.problem.inputs.clusters) > 1 and f"_{cluster.name}".isidentifier():
            stem = f"{stem}_{cluster.name}"
        return stem if stem not in self.taken else self.claim_numbered(stem), scale
