"""Moment equations for a loss that is not quadratic, closed by taking the weights to be normal.

In the eigenbasis of E x xᵀ, weight i has the mean m_i and the variance c_i, and different weights
are uncorrelated. The step is that of `moments`. Its average over samples stays a sum over the rows.
"""

from dataclasses import dataclass
from functools import cache

import sympy as sp

from symdyn.forecasting.moments import (
    derive_update,
    expand_product_change,
    m_i,
    w_i,
    w_j,
    x_i,
    x_j,
    y,
    yhat,
)

c_i = sp.Symbol("c_i", nonnegative=True)


@dataclass(frozen=True)
class RowAverage:
    """The mean of ``factor`` x_i^``power`` over the rows and over each row's normal output."""

    symbol: sp.Symbol
    factor: sp.Expr
    power: int


@dataclass(frozen=True)
class RowEquations:
    """One step's changes of m_i and c_i, in terms of ``averages``.

    Left alone, the mean relaxes by the matrix E[``curvature`` x xᵀ] + ``shrinkage``, and c_i by
    the fraction ``variance_rate``.
    """

    batch: sp.Expr
    loss: sp.Expr
    update: sp.Expr
    averages: tuple[RowAverage, ...]
    mean_step: sp.Expr
    variance_step: sp.Expr
    variance_rate: sp.Expr
    curvature: RowAverage
    curvature_scale: sp.Expr
    shrinkage: sp.Expr


@cache
def derive_row_equations(loss: sp.Expr, batch: sp.Expr = sp.S.One) -> RowEquations:
    """Average one SGD step on ``loss``, a formula in ``y`` = ±1 and ``yhat`` = w·x."""
    found: dict[tuple[sp.Expr, int], RowAverage] = {}

    def average(change: sp.Expr) -> sp.Expr:
        total = sp.S.Zero
        for term in sp.Add.make_args(sp.expand(_average_weight(change)).subs(y**2, 1)):
            constant, varying = term.as_independent(x_i, y, yhat, as_Add=False)
            if varying != 1:
                factor, power = varying.as_coeff_exponent(x_i)
                new = RowAverage(sp.Symbol(f"G_{len(found) + 1}"), factor, int(power))
                varying = found.setdefault((factor, power), new).symbol
            total += constant * varying
        return total

    update = derive_update(loss)
    mean_step, slope = average(update), average(_differentiate_by_weight(update))
    same_sample, two_samples = expand_product_change(update, batch)
    # The updates of two samples are correlated through w_i, to first order in its variance.
    square_step = average(same_sample.xreplace({x_j: x_i, w_j: w_i}))
    square_step += two_samples * (mean_step**2 + slope**2 * c_i)
    variance_step = sp.expand(square_step - (m_i + mean_step) ** 2 + m_i**2)
    (curvature,) = (each for each in found.values() if slope.has(each.symbol))
    return RowEquations(
        batch,
        loss,
        update,
        tuple(found.values()),
        mean_step,
        variance_step,
        -variance_step.coeff(c_i),
        curvature,
        curvature_scale=-slope.coeff(curvature.symbol),
        shrinkage=-slope.subs(curvature.symbol, 0),
    )


def _differentiate_by_weight(expr: sp.Expr) -> sp.Expr:
    return sp.diff(expr, w_i) + x_i * sp.diff(expr, yhat)


def _average_weight(change: sp.Expr) -> sp.Expr:
    """Remove the factors of w_i by Stein's lemma: E[w_i F] = m_i E F + c_i E[∂F/∂w_i]."""
    free, rest = sp.expand(change).as_independent(w_i, as_Add=True)
    if rest == 0:
        return free
    factor = sp.expand(rest / w_i)
    return free + _average_weight(m_i * factor + c_i * _differentiate_by_weight(factor))
