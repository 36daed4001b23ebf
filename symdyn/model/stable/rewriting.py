"""The one pass that every formula takes before it is differentiated for, or turned into, numbers.

Declarations and equations keep their formulas as they were written, so LaTeX and the symbolic
methods never see its result. The pass may be repeated: a derivative takes it again.
"""

from functools import lru_cache

import sympy as sp

from symdyn.model.calculus import take_derivative
from symdyn.model.functions import FUNCTIONS, absolute, where
from symdyn.model.stable.identities import apply_identities
from symdyn.model.stable.nodes import patch
from symdyn.model.stable.products import map_arguments
from symdyn.model.stable.scales import cancel_scales
from symdyn.model.stable.taylor import patch_zeros


def remove_cancellations(expr: sp.Expr) -> sp.Expr:
    """The first half of `stabilize`, whose result still reads as a formula."""
    return patch_zeros(apply_identities(expr))


@lru_cache(maxsize=20_000)
def stabilize(expr: sp.Expr) -> sp.Expr:
    """The same real function, in a form that neither cancels nor overflows without need."""
    if expr.is_Atom or expr.has(sp.I):
        return expr
    return _work_out_numbers(cancel_scales(remove_cancellations(expr)))


def remove_patches(expr: sp.Expr) -> sp.Expr:
    """``expr`` without the special cases that `remove_cancellations` has put in."""
    return expr.replace(patch, lambda condition, special, formula: formula)


@lru_cache(maxsize=50_000)
def _work_out_numbers(expr: sp.Expr) -> sp.Expr:
    """A number such as log(1 + 1e-30) is left to SymPy, which raises its precision as needed."""
    if expr.is_Atom:
        return expr
    if expr.is_number and not expr.has(sp.Sum):
        calls = {type(call).__name__ for call in expr.atoms(sp.Function)}
        if calls and calls <= FUNCTIONS.keys() and (value := expr.evalf(20)).is_Float:
            return value
    return map_arguments(expr, _work_out_numbers)


class _Power(sp.Function):
    """A power that may be a root. SymPy's slope of one, p x^p/x, is 0/0 at x = 0."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        base, exponent = self.args
        if argindex == 1 and exponent.is_integer:
            return where(exponent**2, exponent * base ** (exponent - 1), 0)
        if argindex == 1:
            return exponent * _SteepPower(base, exponent - 1)
        return where(absolute(base), self * sp.log(base), 0)


class _SteepPower(sp.Function):
    """The power in the slope of a `_Power`. It may be infinite where the `_Power` is 0."""


def differentiate_stably(expr: sp.Expr, variable: sp.Expr, keep_roots: bool = False) -> sp.Expr:
    """The derivative of a stabilized formula, finite also where the base of a root is zero.

    The infinite slope of a root adds nothing if a factor beside it is exactly 0, as in z sqrt(|z|)
    at z = 0, or sqrt(relu(z)) below it. ``keep_roots`` is for code that guards square roots itself.
    """

    def may_be_root(node: sp.Basic) -> bool:
        if not (node.is_Pow and node.has(variable)) or node.base.is_number:
            return False
        if not node.exp.is_number:
            return True
        return bool(0 < node.exp < 1) and not (keep_roots and node.exp == sp.S.Half)

    def guard_product(product: sp.Expr) -> sp.Expr:
        bases = {steep.args[0] for steep in product.atoms(_SteepPower)}
        roots = [root for root in product.atoms(_Power) if root.args[0] in bases]
        # A factor that holds the root may vanish just as slowly, as in the slope of cos(sqrt(z)).
        weight = sp.Mul(*(f for f in product.args if not f.has(_SteepPower, *roots)))
        return product if weight.is_number else where(absolute(weight), product, weight)

    slope = take_derivative(expr.replace(may_be_root, lambda power: _Power(*power.args)), variable)
    slope = slope.replace(lambda node: node.is_Mul and node.has(_SteepPower), guard_product)
    return slope.replace(_SteepPower, sp.Pow).replace(_Power, sp.Pow)
