"""Naming a slip: the difference of two formulas, fitted by as few as possible of their terms."""

from fractions import Fraction

import numpy as np
import sympy as sp

from symdyn.check.batch import PointBatch, Side
from symdyn.check.claims import list_terms
from symdyn.theory.equations import Equations

MAX_CANDIDATES = 400
MAX_FITTED = 10


def make_evaluable(formula: sp.Expr, derived: Equations) -> sp.Expr:
    """With each named average called on its moments, as its compiled routine is."""
    calls = (call for call in formula.atoms(sp.Function) if derived.average_of(call))
    return formula.xreplace({call: call.func(*derived.arguments(call)) for call in calls})


def fit_difference(
    given: Side,
    own: Side,
    derived: Equations,
    batch: PointBatch,
    gaps: np.ndarray,
    sizes: np.ndarray,
    tolerance: float,
) -> sp.Expr:
    """``given`` minus ``own`` in the user's names. ``gaps`` are its values over ``sizes``."""
    formula, aliases = _write_in_given_names(given, own, derived, batch)
    is_fitted = tolerance < np.abs(gaps).max() < np.inf
    candidates, columns = [], []
    for side in (given, own._replace(formula=formula)) if is_fitted else ():
        for term in list_terms(side.formula)[: MAX_CANDIDATES // 2]:
            values = batch.evaluate(side._replace(formula=make_evaluable(term, derived))) / sizes
            if np.isfinite(values).all() and np.abs(values).max() > tolerance:
                candidates.append(term)
                columns.append(values.ravel())
    order = sorted(range(len(candidates)), key=lambda k: sp.count_ops(candidates[k]))
    fit = _fit_sparsely(np.transpose(columns)[:, order], gaps.ravel(), tolerance) if columns else {}
    term = sp.Add(*(_round_weight(weight) * candidates[order[k]] for k, weight in fit.items()))
    return (term or given.formula - formula).xreplace(aliases)


def _write_in_given_names(
    given: Side, own: Side, derived: Equations, batch: PointBatch
) -> tuple[sp.Expr, dict[sp.Expr, sp.Expr]]:
    """The derived formula with no name that the user means otherwise, and their names for ours."""
    theirs, ours = (
        {
            each.name: batch.evaluate(Side(each.formula, dict(each.axes), side.definitions[:k]))
            for k, each in enumerate(side.definitions)
        }
        for side in (given, own)
    )

    def is_same(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape == b.shape and np.allclose(a, b, 1e-10, 0)

    aliases = {}
    for each in own.definitions:
        if each.name in theirs and not is_same(theirs[each.name], ours[each.name]):
            return derived.written_out(own.formula), {}
        for name in (name for name in theirs if name not in ours):
            if not each.shape and theirs[name].any() and is_same(theirs[name], ours[each.name]):
                aliases[each.symbol] = sp.Symbol(name)
    return own.formula, aliases


def _fit_sparsely(columns: np.ndarray, target: np.ndarray, tolerance: float) -> dict[int, float]:
    """The weights of a few columns that add up to ``target``, or none. Earlier columns win ties.

    Every pair is tried. After the best pair, columns are added greedily.
    """
    limit = tolerance**2 * len(target)

    def best_next(chosen: list[int]) -> tuple[float, list[int]]:
        basis = np.linalg.qr(columns[:, chosen])[0]
        rest, missing = (x - basis @ (basis.T @ x) for x in (columns, target))
        norms = (rest**2).sum(axis=0)
        weights = missing @ rest / np.where(norms > 1e-16 * (columns**2).sum(axis=0), norms, np.inf)
        errors = np.maximum(((missing[:, None] - rest * weights) ** 2).sum(axis=0), limit)
        return errors.min(), [*chosen, int(errors.argmin())]

    error, chosen = best_next([])
    if error > limit:
        error, chosen = min(best_next([k]) for k in range(columns.shape[1]))
    while error > limit and len(chosen) < MAX_FITTED:
        error, chosen = best_next(chosen)
    if error > limit:
        return {}
    weights = np.linalg.lstsq(columns[:, chosen], target)[0]
    shares = np.abs(columns[:, chosen] * weights).max(axis=0)
    return {k: w for k, w, share in zip(chosen, weights, shares, strict=True) if share > tolerance}


def _round_weight(weight: float) -> sp.Expr:
    fraction = Fraction(weight).limit_denominator(1000)
    return (
        sp.Rational(fraction)
        if np.isclose(float(fraction), weight, 1e-6, 0)
        else sp.Float(weight, 6)
    )
