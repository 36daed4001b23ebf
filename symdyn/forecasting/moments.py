"""Moment equations of a linear student under online SGD, and their Volterra equation.

Everything is written for two components i and j in the eigenbasis of A = E x xᵀ, whose
eigenvalues are a_i. With b = E y x, the unknowns are m = E w and S = E w wᵀ, from w = 0.

The transform of a sequence is X(u) = Σ x_n (1 + u)^(-n-1). It treats a difference as the Laplace
transform treats a derivative, so it is exact for discrete steps.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.model.functions import softplus

Closure = Literal["independent", "gaussian"]
"""How E[f x xᵀ] is averaged: as if f were independent of x, or exactly for Gaussian data."""

y, yhat = sp.symbols("y yhat", real=True)
rate, decay = sp.symbols("gamma lambda", nonnegative=True)
u = sp.Symbol("u")
x_i, x_j, w_i, w_j = sp.symbols("x_i x_j w_i w_j", real=True)
a_i, a_j, b_i, b_j = sp.symbols("a_i a_j b_i b_j", real=True)
m_i, m_j, S_ij = sp.symbols("m_i m_j S_ij", real=True)
N_ij = sp.Symbol("N_ij", real=True)
"""The mixture of the groups' matrices A_g, each weighted by its share and its current loss."""

TRAINING_LOSS = (y - yhat) ** 2 / 2
REPORTED_LOSS = (y - yhat) ** 2
LOGISTIC_LOSS = softplus(-y * yhat)


def derive_update(training_loss: sp.Expr) -> sp.Expr:
    """The change of w_i that one sample asks for."""
    return -rate * (sp.diff(training_loss, yhat) * x_i + decay * w_i)


def expand_product_change(update: sp.Expr, batch: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """One step's change of w_i w_j, when the step is the mean update of ``batch`` samples.

    The first part is to be averaged over one sample. The second is the weight of the product of
    the two components' updates, each averaged over a sample of its own.
    """
    other = swap_components(update)
    return w_i * other + w_j * update + update * other / batch, 1 - 1 / batch


def swap_components(expr: sp.Expr) -> sp.Expr:
    return expr.xreplace({x_i: x_j, w_i: w_j, a_i: a_j, b_i: b_j})


def approximate_at_start(loss: sp.Expr) -> sp.Expr:
    """The squared error that has the curvature of ``loss`` at w = 0, for labels of ±1."""
    curvature = sp.diff(loss, yhat, 2).subs({yhat: 0, y: 1})
    return sp.Rational(float(curvature)) * TRAINING_LOSS


@dataclass(frozen=True)
class MomentEquations:
    """One step's changes, and the transforms that solve them.

    The transform of m_i is ``mean_response`` b_i. That of S_ij is ``signal_response`` b_i b_j
    plus ``noise_response`` times the transform of N_ij. ``readout`` holds the coefficients of
    E_g y², b_g·m and tr A_g S in a group's loss.
    """

    closure: Closure
    batch: sp.Expr
    training_loss: sp.Expr
    reported_loss: sp.Expr
    update: sp.Expr
    mean_step: sp.Expr
    second_step: sp.Expr
    readout: tuple[sp.Expr, sp.Expr, sp.Expr]
    mean_rate: sp.Expr
    second_rate: sp.Expr
    mean_response: sp.Expr
    signal_response: sp.Expr
    noise_response: sp.Expr


@cache
def derive_moment_equations(
    closure: Closure = "independent",
    training_loss: sp.Expr = TRAINING_LOSS,
    reported_loss: sp.Expr = REPORTED_LOSS,
    batch: sp.Expr = sp.S.One,
) -> MomentEquations:
    """Average one SGD step on ``training_loss``, a formula in ``y`` and ``yhat`` = w·x."""
    readout = _read_quadratic_form(reported_loss)
    _read_quadratic_form(training_loss)
    update = derive_update(training_loss)
    same_sample, two_samples = expand_product_change(update, batch)
    drift = _average_sample(update, closure, reported_loss)
    mean_step = _average_weights(drift)
    second_step = _average_weights(
        _average_sample(same_sample, closure, reported_loss)
        + two_samples * drift * swap_components(drift)
    )
    mean_rate, second_rate = -mean_step.coeff(m_i), -second_step.coeff(S_ij)

    # From a zero start a difference transforms to u X, and a constant c to c/u.
    mean_response = mean_step.coeff(b_i) / (u * (u + mean_rate))
    signal = (
        second_step.coeff(b_i * b_j) / u
        + sp.factor(second_step.coeff(m_i * b_j)) * mean_response
        + sp.factor(second_step.coeff(m_j * b_i)) * mean_response.xreplace({a_i: a_j})
    )
    second_rate = sp.collect(second_rate, (a_i, a_j), sp.factor)
    return MomentEquations(
        closure,
        batch,
        training_loss,
        reported_loss,
        update,
        mean_step,
        second_step,
        readout,
        mean_rate,
        second_rate,
        mean_response,
        signal_response=signal / (u + second_rate),
        noise_response=second_step.coeff(N_ij) / (u + second_rate),
    )


def _read_quadratic_form(loss: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    form = loss.as_poly(y, yhat)
    if form is None or form.homogeneous_order() != 2:
        raise UnsupportedError(f"the moments close only for a quadratic loss, and {loss} is not")
    return form.coeff_monomial(y**2), form.coeff_monomial(y * yhat), form.coeff_monomial(yhat**2)


def _average_sample(change: sp.Expr, closure: Closure, reported_loss: sp.Expr) -> sp.Expr:
    """Average over (x, y) at fixed weights. Each x comes with one factor that is linear in y."""
    moment = {
        x_i: {y: b_i, yhat: a_i * w_i},
        x_j: {y: b_j, yhat: a_j * w_j},
    }

    def contract(factor: sp.Expr, x: sp.Symbol) -> sp.Expr:
        return sum(sp.diff(factor, field) * value for field, value in moment[x].items())

    terms = sp.Poly(change, x_i, x_j)
    total = terms.coeff_monomial(1) + sum(contract(terms.coeff_monomial(x), x) for x in moment)
    both = terms.coeff_monomial(x_i * x_j)
    multiple = sp.cancel(both / reported_loss)
    if multiple.has(y, yhat):
        raise UnsupportedError("the squared gradient must be a multiple of the reported loss")
    total += multiple * N_ij
    if closure == "gaussian":  # Isserlis: the pairings that join each x to a field
        total += contract(contract(both, x_i), x_j)
    return total


def _average_weights(change: sp.Expr) -> sp.Expr:
    names = {(0, 0): 1, (1, 0): m_i, (0, 1): m_j, (1, 1): S_ij}
    terms = sp.Poly(change, w_i, w_j).terms()
    return sp.expand(sum(names[powers] * coefficient for powers, coefficient in terms))
