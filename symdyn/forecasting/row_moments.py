"""Moment equations for a loss that is not quadratic, closed by taking the weights to be normal.

They have the mean m and the covariance C. The step is that of `moments`, for two components i and
j. Its average over samples stays a sum over the rows.
"""

from dataclasses import dataclass
from functools import cache

import sympy as sp

from symdyn.forecasting.moments import (
    derive_update,
    expand_product_change,
    m_i,
    m_j,
    swap_components,
    w_i,
    w_j,
    x_i,
    x_j,
    y,
    yhat,
)

C_ij = sp.Symbol("C_ij", real=True)
v_i, v_j = sp.symbols("v_i v_j", real=True)
"""The components of C x: the covariances of the weights with a row's output."""
h_i, h_j = sp.symbols("h_i h_j", real=True)
"""Eigenvalues of the curvature's matrix."""

VECTOR_FORMS = {x_i: "{}_i", x_j: "{}_j"}
MATRIX_FORMS = {
    x_i * x_j: "{}_ij",
    v_i * x_j: "C{}_ij",
    x_i * v_j: "{}C_ij",
    v_i * v_j: "{0}C{0}_ij",
}
"""How an average G appears, by the monomial that its factor multiplies. The last is G C G."""


@dataclass(frozen=True)
class RowAverage:
    """The mean of ``factor`` times x, or times x xᵀ, over the rows and each row's normal output."""

    name: str
    factor: sp.Expr
    is_matrix: bool

    @property
    def symbols(self) -> dict[sp.Expr, sp.Symbol]:
        forms = MATRIX_FORMS if self.is_matrix else VECTOR_FORMS
        return {monomial: sp.Symbol(form.format(self.name)) for monomial, form in forms.items()}


@dataclass(frozen=True)
class RowEquations:
    """One step's changes of m_i and C_ij, in terms of ``averages``.

    In the eigenbasis of the ``curvature``, they relax by the fractions ``mean_rate`` and
    ``covariance_rate`` if left alone.
    """

    batch: sp.Expr
    loss: sp.Expr
    update: sp.Expr
    averages: tuple[RowAverage, ...]
    mean_step: sp.Expr
    covariance_step: sp.Expr
    curvature: RowAverage
    mean_rate: sp.Expr
    covariance_rate: sp.Expr


@cache
def derive_row_equations(loss: sp.Expr, batch: sp.Expr = sp.S.One) -> RowEquations:
    """Average one SGD step on ``loss``, a formula in ``y`` = ±1 and ``yhat`` = w·x."""
    found: dict[tuple[sp.Expr, bool], RowAverage] = {}

    def average(change: sp.Expr) -> sp.Expr:
        total = sp.S.Zero
        for term in sp.Add.make_args(sp.expand(_average_weights(change)).subs(y**2, 1)):
            rest, monomial = term.as_independent(x_i, x_j, v_i, v_j, as_Add=False)
            if monomial != 1:
                rest, factor = rest.as_independent(y, yhat, as_Add=False)
                key = factor, monomial in MATRIX_FORMS
                own = found.setdefault(key, RowAverage("GHKLN"[len(found)], *key))
                monomial = own.symbols[monomial]
            total += rest * monomial
        return total

    update = derive_update(loss)
    drift_i, drift_j = average(update), average(swap_components(update))
    slope = average(sp.diff(update, w_i) + x_j * sp.diff(update, yhat))
    (curvature,) = (each for each in found.values() if each.is_matrix)
    own = curvature.symbols
    mean_rate = -slope.xreplace({own[x_i * x_j]: h_i})
    products = {
        h_i * h_j * C_ij: own[v_i * v_j],
        h_i * C_ij: own[x_i * v_j],
        h_j * C_ij: own[v_i * x_j],
    }

    # The updates of two samples are correlated through w, to first order in its covariance.
    through_weights = sp.expand(mean_rate * C_ij * mean_rate.xreplace({h_i: h_j}))
    same_sample, two_samples = expand_product_change(update, batch)
    second_step = average(same_sample)
    second_step += two_samples * (drift_i * drift_j + through_weights.subs(list(products.items())))
    covariance_step = sp.expand(second_step - (m_i + drift_i) * (m_j + drift_j) + m_i * m_j)
    diagonalised = covariance_step.xreplace({symbol: x for x, symbol in products.items()})
    return RowEquations(
        batch,
        loss,
        update,
        tuple(found.values()),
        drift_i,
        covariance_step,
        curvature,
        mean_rate,
        -sp.expand(diagonalised).coeff(C_ij),
    )


def _average_weights(change: sp.Expr) -> sp.Expr:
    """Remove w_i and w_j by Stein's lemma: E[w_i F] = m_i E F + C_ij E ∂F/∂w_j + v_i E ∂F/∂ŷ."""
    for weight, other, mean, along in ((w_i, w_j, m_i, v_i), (w_j, w_i, m_j, v_j)):
        factor = sp.diff(change, weight)
        change = change.subs(weight, mean) + C_ij * sp.diff(factor, other)
        change += along * sp.diff(factor, yhat)
    return change
