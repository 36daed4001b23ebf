"""The Hermite expansion of a formula, and the kernels that two expansions make."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.core.arguments import check_whole_number
from symdyn.core.caveats import warn
from symdyn.core.errors import UnsupportedError
from symdyn.core.settings import with_default_settings
from symdyn.gaussian.hermite.exact import K, compute_exact_coefficients, find_general_term
from symdyn.gaussian.hermite.panels import Z, choose_panels, with_numbers
from symdyn.gaussian.hermite.precise import compute_precise_coefficients
from symdyn.gaussian.hermite.series import compute_series, convert_polynomial
from symdyn.gaussian.methods import derive_expectation
from symdyn.gaussian.piecewise import bound_degree as polynomial_degree
from symdyn.model import functions
from symdyn.model.build import declare
from symdyn.model.instance import instantiate

MAX_DEGREE = 300
MAX_DIGITS = 100
_DOUBLE_DIGITS = 15
_WORKING_DIGITS = 1000
_FAINT_DIGITS = 6  # a coefficient with no more digits than this above the error is faint


class Kernel(NamedTuple):
    """E f(x) g(y) for standard normals of correlation ``variable``."""

    variable: sp.Symbol
    series: sp.Expr
    closed_form: sp.Expr | None


@dataclass(frozen=True, eq=False)
class HermiteExpansion:
    """A function as the sum over k of ``coefficients[k]`` He_k(z) / sqrt(k!).

    Attributes
    ----------
    coefficients : tuple of sympy.Expr
        From degree 0 up.
    exact : bool
        Whether they are formulas. Otherwise they are floats, from quadrature.
    general_term : sympy.Expr or None
        The coefficient of any degree ``k``, if a rule finds it.
    mean_square : sympy.Expr
        The mean of the function's square.
    k : sympy.Symbol
        The degree in ``general_term``.

    Examples
    --------
    >>> symdyn.hermite("abs(z)").information_exponent
    2
    """

    formula: sp.Expr
    coefficients: tuple[sp.Expr, ...]
    exact: bool
    general_term: sp.Expr | None
    mean_square: sp.Expr
    digits: int
    k = K

    def __repr__(self) -> str:
        return f"<symdyn.HermiteExpansion of {self.formula} to degree {len(self.coefficients) - 1}>"

    @cached_property
    def values(self) -> np.ndarray:
        """The coefficients, in double precision."""
        return np.array([float(evaluate_decimal(each)) for each in self.coefficients])

    @cached_property
    def remainder(self) -> sp.Expr:
        """The mean square of what the coefficients leave out (Parseval)."""
        rest = self.mean_square - sp.Add(*(each**2 for each in self.coefficients))
        unresolved = rest.has(sp.Float) and rest < self.mean_square * 10 ** (1 - self.digits)
        return sp.S.Zero if unresolved else rest

    @cached_property
    @with_default_settings
    def information_exponent(self) -> int | None:
        """The lowest degree above 0 that is present; None for a constant."""
        values = self.values
        if self.exact and (
            lowest := _find_lowest_degree([evaluate_decimal(each) for each in self.coefficients])
        ):
            return lowest
        if not values[1:].any() or self.digits < _DOUBLE_DIGITS:
            values = compute_series(self.formula).coefficients
        lowest = _find_lowest_degree(values)
        if lowest is None or lowest == 1 or not self._is_faint(values[lowest], _DOUBLE_DIGITS):
            return lowest
        # Coefficients that only just rise above the error may have smaller ones before them.
        finer = expand_in_hermite(self.formula, min(lowest, MAX_DEGREE), MAX_DIGITS)
        decimals = [evaluate_decimal(each) for each in finer.coefficients]
        found = _find_lowest_degree(decimals)
        if not finer.exact and found != 1 and self._is_faint(decimals[found or -1], MAX_DIGITS):
            warn(
                f"the information exponent may be below {found or lowest}: the coefficients rise "
                f"gradually out of the quadrature's error, 1e-{MAX_DIGITS} of the function's size"
            )
        return found or lowest

    def _is_faint(self, coefficient: Any, digits: int) -> bool:
        least = sp.Integer(10) ** (_FAINT_DIGITS - digits)
        return bool(coefficient**2 <= least**2 * evaluate_decimal(self.mean_square))

    def kernel(self, other: "HermiteExpansion | None" = None) -> Kernel:
        """Derive E f(x) g(y), for standard normals x and y of a given correlation.

        Parameters
        ----------
        other : HermiteExpansion, optional
            The expansion of g, which gives V(s). By default g is f, which gives U(r).

        Returns
        -------
        Kernel
            Its ``series`` and, if a rule finds it, its ``closed_form``, in its ``variable``.

        Examples
        --------
        >>> symdyn.hermite("z^2").kernel().series
        2*r**2 + 1
        """
        variable, other = sp.Symbol("r" if other is None else "s"), other or self
        pairs = enumerate(zip(self.coefficients, other.coefficients, strict=False))
        series = sp.Add(*(own * theirs * variable**k for k, (own, theirs) in pairs))
        return Kernel(variable, series, derive_closed_kernel(self.formula, other.formula, variable))


def evaluate_decimal(value: sp.Expr, digits: int = 20) -> sp.Expr:
    """A number to ``digits``, even if its terms cancel, as in 1 - erf(20). Hidden zeros are 0."""
    number = value.evalf(digits, maxn=_WORKING_DIGITS)
    return number if number.is_comparable else sp.S.Zero


def _find_lowest_degree(coefficients: Iterable[Any]) -> int | None:
    return next((k for k, value in enumerate(coefficients) if k and value), None)


def derive_closed_kernel(left: sp.Expr, right: sp.Expr, correlation: sp.Expr) -> sp.Expr | None:
    """E left(x) right(y) at this correlation, or None if no rule reaches it."""
    x, y = sp.Symbol("x'"), sp.Symbol("y'")
    product = left.xreplace({Z: x}) * right.xreplace({Z: y})
    try:
        value = derive_expectation(
            product, [x, y], [0, 0], sp.Matrix([[1, correlation], [correlation, 1]])
        )
    except UnsupportedError:
        return None
    return sp.factor_terms(sp.expand(value, power_exp=False, power_base=False))


def read_function(given: Any, parameters: Mapping[str, Any] | None = None) -> sp.Expr:
    """What `[functions]` takes; also a formula in x, or the bare name of a known function."""
    parameters = dict(parameters or {})
    if isinstance(given, sp.Basic) and "x" not in parameters and not given.has(Z):
        given = given.xreplace({s: Z for s in given.free_symbols if s.name == "x"})
    if isinstance(given, str):
        if given.strip() in functions.CALLABLE:
            given = f"{given}(z)"
        elif "x" not in parameters and not re.search(r"\bz\b", given):
            given = re.sub(r"\bx\b", "z", given)
    rest = {"equations": {"at_rest": 0}, "initial": {"at_rest": 0}}
    system = declare({"parameters": parameters, "functions": {"formula": given}, **rest})
    return with_numbers(system.functions["formula"], instantiate(system))


def expand_in_hermite(formula: sp.Expr, degree: int = 8, digits: int = 17) -> HermiteExpansion:
    """Exact wherever the Gaussian rules reach, and otherwise by quadrature."""
    count = check_whole_number(degree, "degree", 0, MAX_DEGREE) + 1
    digits = check_whole_number(digits, "digits", 3, MAX_DIGITS)
    if polynomial_degree(formula, [Z]) is not None:
        every = convert_polynomial(formula)
        listed = (*every, *[sp.S.Zero] * count)[:count]
        return HermiteExpansion(formula, listed, True, None, sp.Add(*(c**2 for c in every)), digits)
    choose_panels(formula)  # refuses what is not square-integrable
    try:
        found, term = _expand_exactly(formula, count)
    except UnsupportedError:
        found, square = compute_precise_coefficients(formula, count, digits)
        return HermiteExpansion(formula, tuple(found), False, None, square, digits)
    try:
        square = sp.expand(derive_expectation(formula**2, [Z], [0], sp.eye(1)))
    except UnsupportedError:
        square = compute_precise_coefficients(formula, 1, digits)[1]
    return HermiteExpansion(formula, tuple(found), True, term, square, digits)


def _expand_exactly(formula: sp.Expr, count: int) -> tuple[list[sp.Expr], sp.Expr | None]:
    if (general := find_general_term(formula)) is None:
        return compute_exact_coefficients(formula, count), None
    first, term = general
    special = compute_exact_coefficients(formula, first)
    later = (sp.factor_terms(term.xreplace({K: sp.Integer(k)})) for k in range(first, count))
    cases = [(value, sp.Eq(K, k)) for k, value in enumerate(special)]
    return [*special, *later][:count], sp.Piecewise(*cases, (term, True))
