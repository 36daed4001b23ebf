"""Comparing hand-derived formulas with the derived ones.

Their common terms are cancelled first. Whatever is left is compared by value: near the start, along
the solution, across all that is possible, and on both sides of every break.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symdyn.check.algebra import cancel_common_terms, write_out
from symdyn.check.batch import PointBatch, Side, select_definitions
from symdyn.check.breaks import list_levels, surround_breaks
from symdyn.check.claims import Claims
from symdyn.check.points import PLACES, POINTS, Point, PointSampler, list_free_parameters
from symdyn.check.slips import fit_difference, make_evaluable
from symdyn.core.errors import RunError, UnsupportedError
from symdyn.gaussian.orthants import Orthant
from symdyn.solve.dynamics import Dynamics
from symdyn.theory.equations import Equations, Quantity

MAX_STATE = 500
_TIMES = np.geomspace(1e-20, 1e20, 200)
_SHOWN = 6  # numbers of a point
_SHORT = 12  # operations of a difference that needs no fit
_CHUNK = 32  # points in doubt that are examined together


@dataclass(frozen=True)
class ClaimComparison:
    """``term`` is the given formula minus the derived one; ``gap`` its greatest relative size.

    ``evidence`` is a point at which they differ, or else how they were found to agree.
    """

    name: str
    agrees: bool
    gap: float
    term: sp.Expr
    evidence: str


def compare_claims(
    dynamics: Dynamics, derived: Equations, claims: Claims, seed: int = 0
) -> tuple[list[ClaimComparison], list[str]]:
    """One comparison for each claim, and the names that were held at their present values.

    What the claims never mention is held, since they may be meant for that special case alone.
    """
    if (size := dynamics.size) > MAX_STATE:
        raise UnsupportedError(
            f"equations are compared for a state of at most {MAX_STATE} numbers, and this one has "
            f"{size:,}; they do not depend on the widths, so set smaller ones"
        )
    instance, mentioned = dynamics.instance, claims.find_mentioned()
    free = list_free_parameters(instance)
    problem = instance.declaration.learning
    frozen = [
        update.layer.name
        for update in (problem.step.updates if problem else ())
        if update.layer.name in dynamics.positions
        and not np.any(instance.value(update.rate, t=_TIMES))
        and not {update.layer.name, *map(str, update.rate.free_symbols)} & mentioned
    ]
    varied = [name for name in free if name in mentioned]
    sampler = PointSampler(dynamics, varied, frozen, np.random.default_rng(seed))
    known = {each.name: each for each in (*derived.rates, *derived.observables)}
    used = sp.Tuple(*(derived.written_out(known[each.name].formula) for each in claims.quantities))
    held = [
        name for name in (*free, *frozen) if name not in mentioned and used.has(sp.Symbol(name))
    ]
    definitions = [
        replace(each, formula=make_evaluable(each.formula, derived)) for each in derived.definitions
    ]
    comparisons = []
    for claim in claims.quantities:
        given = Side(claim.formula, dict(claim.axes), claims.definitions)
        own = Side(known[claim.name].formula, given.ranges, definitions)
        comparisons.append(_Comparer(claim, given, own, derived, sampler).compare())
    return comparisons, held


@dataclass(frozen=True)
class _Comparer:
    claim: Quantity
    given: Side
    own: Side
    derived: Equations
    sampler: PointSampler

    @property
    def _tolerance(self) -> float:
        return 1e-9 if self.sampler.dynamics.is_exact else 1e-6

    @cached_property
    def _evaluable(self) -> Side:
        return self.own._replace(formula=make_evaluable(self.own.formula, self.derived))

    @cached_property
    def _remainders(self) -> tuple[Side, Side] | None:
        """What does not cancel. None if a formula is too long, or calls a numerical routine."""
        given, own = (write_out(x.formula, x.definitions) for x in (self.given, self.own))
        if given is None or own is None or own.has(AppliedUndef, Orthant):
            return None
        given, own = cancel_common_terms(given, own, self._tolerance)
        return Side(given, self.given.ranges), Side(own, self.given.ranges)

    def compare(self) -> ClaimComparison:
        name, remainders = self.claim.name, self._remainders
        if remainders and remainders[0].formula == remainders[1].formula == 0:
            return ClaimComparison(name, True, 0.0, sp.S.Zero, "by algebra")
        usual = self._keep_defined(self.sampler.usual)
        if len(usual) < POINTS // 4:
            raise RunError(
                "the model's own equations are not finite at most states that were tried"
            )
        batch, truth = PointBatch(usual), self._look_up_truth(usual)
        sizes = np.abs(truth).max(axis=0)
        typical = float(np.median(sizes) or sizes.max() or 1.0)
        gaps = (batch.evaluate(self.given) - truth) / (sizes + typical)
        gap = float(np.abs(gaps).max()) if np.isfinite(gaps).all() else np.inf
        points = usual
        if (witness := self._find_witness(usual, typical)) is None:
            others = self._list_other_points()
            points, witness = usual + others, self._find_witness(others, typical)
        if witness is None:
            return ClaimComparison(name, True, gap, sp.S.Zero, f"at {len(points)} points")
        term = remainders[0].formula - remainders[1].formula if remainders else None
        is_plain = not select_definitions(self.given) or gap <= self._tolerance
        if term is None or not (is_plain and sp.count_ops(term) <= _SHORT):
            term = fit_difference(
                self.given, self.own, self.derived, batch, gaps, sizes + typical, self._tolerance
            )
        evidence, relative = self._describe_witness(*witness)
        gap = gap if gap > self._tolerance else relative
        return ClaimComparison(name, False, gap, sp.factor_terms(term), evidence)

    def _list_other_points(self) -> list[Point]:
        sampler = self.sampler
        levels = {x.formula: x for side in (self.given, self._evaluable) for x in list_levels(side)}
        ends = [
            point
            for point in (*sampler.on_path, *sampler.wide)
            if point.dynamics is sampler.dynamics
        ]
        breaks = surround_breaks(list(levels.values()), [*ends, *sampler.extremes])
        return self._keep_defined([*sampler.on_path, *breaks, *sampler.wide])

    def _look_up_truth(self, points: list[Point]) -> np.ndarray:
        return np.transpose([np.ravel(point.truth[self.claim.name]) for point in points])

    def _keep_defined(self, points: list[Point]) -> list[Point]:
        return [point for point in points if np.isfinite(point.truth[self.claim.name]).all()]

    def _find_witness(self, points: list[Point], typical: float) -> tuple[Point, int] | None:
        """The first point, and an entry, at which the two sides differ by more than they may."""
        if not points:
            return None
        given, own = self._remainders or (self.given, self._evaluable)
        batch, floors = PointBatch(points), np.full(len(points), 1e-280)
        if not self._remainders and self.derived.holds_variances:  # routines have absolute errors
            floors = self._tolerance * typical * np.abs([[1, *x.y] for x in points]).max(axis=1)
        claimed = batch.evaluate(given)
        truth = batch.evaluate(own) if self._remainders else self._look_up_truth(points)
        with np.errstate(invalid="ignore"):
            excess = np.abs(claimed - truth) - self._tolerance * np.abs(truth) - floors
        # Far out, a formula may overflow, or leave a domain that its author never meant to.
        needs_value = [point.place in self.sampler.places_with_values for point in points]
        is_undefined = ~np.isfinite(claimed) & np.isfinite(truth) & needs_value
        excess = np.where(np.isfinite(excess), excess, 0)
        doubtful = np.flatnonzero((is_undefined | (excess > 0)).any(axis=0))
        for first in range(0, len(doubtful), _CHUNK):
            columns = doubtful[first : first + _CHUNK]
            few = PointBatch([points[k] for k in columns])
            slack = sum(few.measure_slack(side, self._tolerance) for side in (given, own))
            differs = is_undefined[:, columns] | (excess[:, columns] > slack)
            if differs.any():
                column, entry = np.argwhere(differs.T)[0]
                return points[columns[column]], int(entry)
        return None

    def _describe_witness(self, point: Point, entry: int) -> tuple[str, float]:
        """The point in words, and the relative difference there."""
        claimed, truth = (
            PointBatch([point]).evaluate(self.given)[entry, 0],
            point.truth[self.claim.name],
        )
        index = [int(k) for k in np.unravel_index(entry, np.shape(truth))]
        truth, dynamics = np.ravel(truth)[entry], point.dynamics
        numbers = {"t": point.t} | dynamics.split_state(point.y)
        if dynamics is not self.sampler.dynamics:
            numbers |= {name: dynamics.instance.numbers[name] for name in self.sampler.varied}
        shown = [f"{name} = {x:.7g}" for name, x in numbers.items() if not np.ndim(x)]
        listed = ", ".join(shown[:_SHOWN]) + (
            ", ..." if len(numbers) > min(_SHOWN, len(shown)) else ""
        )
        text = (
            f"{PLACES[point.place]}, at {listed}: {f'at {index} ' if index else ''}yours is "
            f"{claimed:.10g} and the derived one {truth:.10g}"
        )
        scale = max(abs(claimed), abs(truth)) or 1.0
        return text, float(abs(claimed - truth) / scale) if np.isfinite(claimed) else np.inf
