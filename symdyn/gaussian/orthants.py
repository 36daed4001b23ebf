"""The probability that several correlated normal variables are all positive."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy as sp

from symdyn.core.precision import use_precision

MAX_STEPS = 4


class Orthant(sp.Function):
    """P(Z + h > 0) for standard normals Z. Arguments: each h, then r12, r13, ..., r23, ..."""

    @property
    def thresholds_and_correlations(self) -> tuple[Sequence[sp.Expr], Sequence[sp.Expr]]:
        count = int(type(self).__name__[-1])
        return self.args[:count], self.args[count:]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Price's theorem: a threshold turns one step into a delta, and a correlation two."""
        thresholds, correlations = self.thresholds_and_correlations
        variables = range(len(thresholds))
        choices = [*((k,) for k in variables), *list_pairs(variables)][-len(self.args) :]
        mean, cov = sp.Matrix(thresholds), sp.eye(len(thresholds))
        for (a, b), correlation in zip(list_pairs(variables), correlations, strict=True):
            cov[a, b] = cov[b, a] = correlation
        density = sp.S.One
        for k in choices[argindex - 1]:
            density *= sp.exp(-(mean[k] ** 2) / (2 * cov[k, k])) / sp.sqrt(2 * sp.pi * cov[k, k])
            gain = cov[:, k] / cov[k, k]
            mean, cov = mean - gain * mean[k], cov - gain * cov[k, :]
        rest = [k for k in variables if k not in choices[argindex - 1]]
        return density * make_orthant(
            [mean[k] / sp.sqrt(cov[k, k]) for k in rest],
            [cov[a, b] / sp.sqrt(cov[a, a] * cov[b, b]) for a, b in list_pairs(rest)],
        )

    def _numba(self, printer: Any) -> str:
        """The arguments go into tuples, which must be of one type."""
        floats = (sp.Float(x) if x.is_Integer else x for x in self.args)
        return f"{type(self).__name__}({', '.join(map(printer, floats))})"


class orthant2(Orthant):
    @classmethod
    def eval(cls, h1: sp.Expr, h2: sp.Expr, r: sp.Expr) -> sp.Expr | None:
        return make_orthant([h1, h2], [r]) if h1 == h2 == 0 else None

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not self.is_number:
            return None
        with use_precision(prec + 10) as mp:
            h1, h2, r = (mp.convert(argument._to_mpmath(prec + 10)) for argument in self.args)

            def plackett(angle: Any) -> Any:
                spread = h1**2 - 2 * mp.sin(angle) * h1 * h2 + h2**2
                return mp.exp(-spread / (2 * mp.cos(angle) ** 2)) / (2 * mp.pi)

            joint = mp.quad(plackett, [0, mp.asin(max(-1, min(1, r)))])
            return sp.Expr._from_mpmath(mp.ncdf(h1) * mp.ncdf(h2) + joint, prec)


class orthant3(Orthant):
    pass


class orthant4(Orthant):
    pass


class centred_orthant4(Orthant):
    """`orthant4` with every h zero, which leaves only the correlations."""

    @property
    def thresholds_and_correlations(self) -> tuple[Sequence[sp.Expr], Sequence[sp.Expr]]:
        return [sp.S.Zero] * MAX_STEPS, self.args


def make_orthant(thresholds: Sequence[sp.Expr], correlations: Sequence[sp.Expr]) -> sp.Expr:
    count = len(thresholds)
    if count <= 1:
        return sp.Mul(*((1 + sp.erf(h / sp.sqrt(2))) / 2 for h in thresholds))
    if any(h != 0 for h in thresholds):
        return (orthant2, orthant3, orthant4)[count - 2](*thresholds, *correlations)
    if count == MAX_STEPS:
        return centred_orthant4(*correlations)
    arcsines = (sp.asin(r) / (2 ** (count - 1) * sp.pi) for r in correlations)
    return sp.Add(sp.Rational(1, 2**count), *arcsines)


def list_pairs(items: Sequence[int]) -> list[tuple[int, int]]:
    """The order in which correlations are listed."""
    return list(itertools.combinations(items, 2))
