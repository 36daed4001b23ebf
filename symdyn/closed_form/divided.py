"""The two special functions of closed forms: divided differences of exp, and implicit roots."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sympy as sp

from symdyn.core.precision import use_precision

Modes = dict[tuple[sp.Expr, int], sp.Expr]
"""A sum of terms ``coefficient * t**power * exp(-rate*t)``, keyed by ``(rate, power)``."""


class E(sp.Function):
    """``E(t, p, q, ...)`` is the inverse Laplace transform of ``1/((s + p)(s + q)...)``.

    It is an entire function of the rates, so a formula written with it stays valid where they
    coincide. ``rewrite(exp)`` assumes that rates which are spelled differently do not.
    """

    @classmethod
    def eval(cls, time: sp.Expr, *rates: sp.Expr) -> sp.Expr | None:
        order = len(rates) - 1
        if len(set(rates)) == 1:
            return time**order * sp.exp(-rates[0] * time) / sp.factorial(order)
        if time.is_zero:
            return sp.S.Zero
        ordered = tuple(sorted(rates, key=sp.default_sort_key))
        return None if ordered == rates else cls(time, *ordered)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        time, *rates = self.args
        if argindex > 1:
            return -E(time, *rates, rates[argindex - 2])
        return E(time, *rates[1:]) - rates[0] * self

    def _eval_rewrite_as_exp(self, time: sp.Expr, *rates: sp.Expr, **hints: Any) -> sp.Expr:
        return as_exponentials(expand_partial_fractions(rates), time)

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not self.is_number:
            return None
        time, *rates = (arg._to_mpmath(prec + 64) for arg in self.args)
        return sp.Expr._from_mpmath(_evaluate_divided_difference(time, rates, prec), prec)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        time, *rates = map(printer._print, self.args)
        head = "E" if time == "t" else f"E_{{{time}}}"
        return f"{head}({', '.join(rates)})" + (f"^{{{exp}}}" if exp else "")


def _evaluate_divided_difference(time: Any, rates: list[Any], prec: int) -> Any:
    """Newton's table, with as many more bits as its subtractions can lose."""
    with use_precision(prec + 64) as mp:
        time = mp.convert(time)
        rates = sorted(map(mp.convert, rates), key=lambda rate: (rate.real, rate.imag))
        gaps = [abs((p - q) * time) for p in rates for q in rates if p != q]
        lost = max(0, -mp.mag(min(gaps))) if gaps and time else 0
    with use_precision(prec + 64 + len(rates) * (lost + 8)) as mp:
        decays = [mp.exp(-rate * time) for rate in rates]
        row = decays
        for k in range(1, len(rates)):
            row = [
                (row[i] - row[i + 1]) / (rates[i + k] - rates[i])
                if rates[i + k] != rates[i]
                else decays[i] * time**k / mp.factorial(k)
                for i in range(len(rates) - k)
            ]
        return row[0]


def expand_partial_fractions(rates: Sequence[sp.Expr]) -> Modes:
    """`E` as a sum over its poles, by the residue formula."""
    modes: Modes = {}
    for pole, multiplicity in Counter(rates).items():
        inverses = [1 / (rate - pole) for rate in rates if rate != pole]
        series = [sp.S.One] + [sp.S.Zero] * (multiplicity - 1)
        for inverse in inverses:
            for k in range(1, multiplicity):
                series[k] -= inverse * series[k - 1]
        for power, coefficient in enumerate(reversed(series)):
            modes[pole, power] = sp.Mul(*inverses) * coefficient / sp.factorial(power)
    return modes


def as_exponentials(modes: Modes, time: sp.Expr) -> sp.Expr:
    return sp.Add(*(c * time**power * sp.exp(-rate * time) for (rate, power), c in modes.items()))


class Eigenvalue(sp.Function):
    """``Eigenvalue(k, *entries)`` is the k-th smallest of a square matrix, given row by row."""

    @property
    def matrix(self) -> sp.ImmutableMatrix:
        size = sp.sqrt(len(self.args) - 1)
        return sp.ImmutableMatrix(size, size, self.args[1:])

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not self.is_number:
            return None
        return sp.Expr._from_mpmath(_compute_spectrum(self.matrix, prec)[self.args[0] - 1], prec)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\operatorname{{eig}}_{{{self.args[0]}}}{printer._print(self.matrix)}"
        return rf"\left({text}\right)^{{{exp}}}" if exp else text


@lru_cache(maxsize=32)
def _compute_spectrum(matrix: sp.ImmutableMatrix, prec: int) -> list[Any]:
    bits = (prec + 16) * matrix.rows  # a defective eigenvalue keeps only a share of them
    with use_precision(bits) as mp:
        entries = [[mp.convert(x._to_mpmath(bits)) for x in row] for row in matrix.tolist()]
        values = mp.eig(mp.matrix(entries), right=False)
        noise = max(map(abs, values)) * mp.ldexp(1, -prec - 8)
        values = [x.real if abs(x.imag) <= noise else x for x in values]
    return sorted(values, key=lambda x: (float(f"{float(x.real):.12g}"), x.imag, x.real))
