"""Comparing hand-derived formulas with the derived ones, and finding the term that differs.

Formulas are compared by their values at random points, so their algebraic form does not matter.
A difference is then fitted, exactly, by as few as possible of the terms of either side.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.check.claims import Claims, list_terms
from symdyn.check.points import draw_random_state, list_free_parameters, vary_parameters
from symdyn.check.substitute import build_environment, evaluate_quantity
from symdyn.core.errors import RunError, UnsupportedError
from symdyn.gaussian.orthants import Orthant
from symdyn.model.declaration import LearningProblem
from symdyn.model.evaluate import Calls
from symdyn.model.values import Numbers
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Equations, Quantity

POINTS = 32
MAX_STATE = 500
MAX_CANDIDATES = 400
MAX_FITTED = 10
_TIMES = np.geomspace(1e-2, 1e4, POINTS)


@dataclass(frozen=True)
class ClaimComparison:
    """``term`` is the given formula minus the derived one; ``gap`` its greatest relative size."""

    name: str
    agrees: bool
    gap: float
    term: sp.Expr


class _Point(NamedTuple):
    given: Numbers
    derived: Numbers
    truth: dict[str, np.ndarray]


def compare_claims(
    dynamics: Dynamics, derived: Equations, claims: Claims, seed: int = 0
) -> tuple[list[ClaimComparison], list[str]]:
    """One comparison for each claim, and the names that were held at their present values.

    What the claims never mention is held, since they may be meant for that special case alone.
    """
    if (size := len(dynamics.start())) > MAX_STATE:
        raise UnsupportedError(
            f"equations are compared for a state of at most {MAX_STATE} numbers, and this one has "
            f"{size:,}; they do not depend on the widths, so set smaller ones"
        )
    instance, mentioned = dynamics.instance, claims.find_mentioned()
    free = list_free_parameters(instance)
    problem = instance.declaration
    frozen = [
        update.layer.name
        for update in (problem.step.updates if isinstance(problem, LearningProblem) else ())
        if update.layer.name in dynamics.positions
        and not np.any(instance.value(update.rate, t=_TIMES))
        and not {update.layer.name, *map(str, update.rate.free_symbols)} & mentioned
    ]
    definitions = [_make_evaluable(each, derived) for each in derived.definitions]
    source, points = np.random.default_rng(seed), []
    draws = vary_parameters(instance, [name for name in free if name in mentioned], source)
    # The first draws are skipped: some parameters can move only once others have.
    for t, drawn in zip(source.permutation(_TIMES), itertools.islice(draws, 3, None), strict=False):
        bound = dynamics.bind_other(drawn)
        y = draw_random_state(bound, source)
        for name in frozen:
            y[bound.positions[name]] = bound.start()[bound.positions[name]]
        rates, observed = bound.rhs(t, y), bound.observables(t, y)
        if np.isfinite(rates).all() and np.isfinite(observed).all():
            truth = bound.split_state(rates) | dict(
                zip(bound.observable_names, observed, strict=True)
            )
            given = build_environment(bound, t, y, claims.definitions)
            own = build_environment(bound, t, y, definitions, _vectorise_routines(bound))
            points.append(_Point(given, own, truth))
    if len(points) < POINTS // 4:
        raise RunError("the model's own equations are not finite at most states that were tried")
    known = {each.name: each for each in (*derived.rates, *derived.observables)}
    used = sp.Tuple(*(derived.written_out(known[each.name].formula) for each in claims.quantities))
    held = [
        name for name in (*free, *frozen) if name not in mentioned and used.has(sp.Symbol(name))
    ]
    return [
        _compare_claim(claim, known[claim.name], derived, dynamics, points)
        for claim in claims.quantities
    ], held


def _make_evaluable(quantity: Quantity, derived: Equations) -> Quantity:
    """With each named average called on its moments, as its compiled routine is."""
    calls = (call for call in quantity.formula.atoms(sp.Function) if derived.average_of(call))
    moments = {call: call.func(*derived.arguments(call)) for call in calls}
    return replace(quantity, formula=quantity.formula.xreplace(moments))


def _vectorise_routines(dynamics: Dynamics) -> Calls:
    """The compiled averages and orthant probabilities, for the evaluator."""
    names = [*dynamics.code.averages, *(kind.__name__ for kind in Orthant.__subclasses__())]
    routines = dynamics.code.routines
    return {
        name: np.vectorize(partial(_call_on_floats, routines[name]))
        for name in names
        if name in routines
    }


def _call_on_floats(routine: Callable[..., float], *arguments: Any) -> float:
    return routine(*map(float, arguments))


def _compare_claim(
    claim: Quantity, own: Quantity, derived: Equations, dynamics: Dynamics, points: list[_Point]
) -> ClaimComparison:
    given = np.array([np.ravel(evaluate_quantity(claim, point.given)) for point in points])
    truth = np.array([np.ravel(point.truth[claim.name]) for point in points])
    sizes = np.abs(truth).max(axis=1, keepdims=True)
    sizes = sizes + (np.median(sizes) or sizes.max() or 1.0)
    gaps = ((given - truth) / sizes).ravel()
    gap = float(np.abs(gaps).max()) if np.isfinite(gaps).all() else np.inf
    tolerance = 1e-9 if dynamics.is_exact else 1e-6
    if gap <= tolerance:
        return ClaimComparison(claim.name, True, gap, sp.S.Zero)

    formula, aliases = _write_in_given_names(own.formula, derived, points)
    candidates, columns, calls = [], [], _vectorise_routines(dynamics)
    for side, whole in enumerate((claim.formula, formula) if gap < np.inf else ()):
        for term in list_terms(whole)[: MAX_CANDIDATES // 2]:
            piece = _make_evaluable(replace(claim, formula=term), derived)
            values = (
                np.array(
                    [np.ravel(evaluate_quantity(piece, point[side], calls)) for point in points]
                )
                / sizes
            )
            if np.isfinite(values).all() and np.abs(values).max() > tolerance:
                candidates.append(term)
                columns.append(values.ravel())
    order = sorted(range(len(candidates)), key=lambda k: sp.count_ops(candidates[k]))
    fit = _fit_sparsely(np.transpose(columns)[:, order], gaps, tolerance) if columns else {}
    term = sp.Add(*(_round_weight(weight) * candidates[order[k]] for k, weight in fit.items()))
    term = (term or claim.formula - formula).xreplace(aliases)
    return ClaimComparison(claim.name, False, gap, sp.factor_terms(term))


def _write_in_given_names(
    formula: sp.Expr, derived: Equations, points: list[_Point]
) -> tuple[sp.Expr, dict[sp.Expr, sp.Expr]]:
    """A derived formula with no name that the user means otherwise, and their names for ours."""

    def same(theirs: str, ours: str) -> bool:
        pairs = ((point.given[theirs], point.derived[ours]) for point in points)
        return all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-10, 0) for a, b in pairs)

    given, aliases = points[0].given, {}
    for each in derived.definitions:
        if each.name in given and not same(each.name, each.name):
            return derived.written_out(formula), {}
        for name in (name for name in given if name not in points[0].derived):
            if not each.shape and np.any(given[name]) and same(name, each.name):
                aliases[each.symbol] = sp.Symbol(name)
    return formula, aliases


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
