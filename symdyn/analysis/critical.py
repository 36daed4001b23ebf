"""The critical learning rate: where the end point of slow training is lost.

Nothing here starts from the rate that is set. The equations say which rates are slow, training is
run at one of them, and the point at which it ends is carried to higher rates.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from symdyn.analysis import symmetry
from symdyn.analysis.bifurcation import NEARBY, Bifurcation, identify_bifurcation
from symdyn.analysis.branch import (
    IMPOSSIBLE,
    Branch,
    BranchPoint,
    start_branch,
)
from symdyn.analysis.budget import OUT_OF_STEPS, SearchBudget
from symdyn.analysis.landscape import make_generic_direction
from symdyn.analysis.points import find_end_point, is_possible, label_state
from symdyn.analysis.rates import RateFamily
from symdyn.analysis.trajectory import NEVER_STEADY, Trajectory, follow_path
from symdyn.core.errors import ModelError, RunError

_DECADES = 10.0 ** np.arange(-30, 31)  # the rates among which a slow one is looked for
_SLOW_ENOUGH = 0.02  # the share of the rates that terms of higher order in the rate may have
_USUAL_SLOW_RATE = 1e-3  # for equations that single out none
_LOWERING = 1e-3  # of the slow rate, if training does not end at a stable point
_RANGE = 1e15  # how many times the slow rate a branch is followed to
_ROUGH_TOLERANCE = 1e-7  # of a path that need only show where training ends
_MAX_KINKS = 20


@dataclass(frozen=True)
class CriticalRate:
    """``rate`` is None if none was found, and ``notes`` then say why."""

    rate: float | None
    bifurcation: Bifurcation | None = None
    notes: list[str] = field(default_factory=list)


def report_absence(reason: str) -> CriticalRate:
    return CriticalRate(None, None, [f"No critical learning rate: {reason}."])


class _NoBranchError(Exception):
    """The message says why there is no stable point to follow."""


def find_critical_rate(path: Trajectory, name: str, seconds: float) -> CriticalRate:
    """``path``, at the rate that is set, serves only as a check and as a last resort."""
    if math.isinf(path.steady):
        return report_absence(NEVER_STEADY)
    family, notes = RateFamily(path.dynamics, name), []
    rate = path.dynamics.instance.numbers[name]
    try:
        first = _find_end_of_slow_training(family, 2 * path.steady, seconds)
    except _NoBranchError as error:
        try:
            if rate <= 0:
                raise
            first = _find_stable_end(family, rate, path, seconds)
        except _NoBranchError:
            return report_absence(str(error))
        notes.append(
            f"The end point at {name} = {rate:.4g} was followed in place of that of slow training, "
            f"since {error}."
        )
    if 0 < rate < first.rate and _ends_elsewhere(path, first, rate):
        notes.append(
            f"The end point that was followed is that at {name} = {first.rate:.3g}. Training ends "
            f"at another at {name} = {rate:.3g}, which may have another critical rate."
        )
    found = _follow_branch(first, _RANGE * first.rate)
    return replace(found, notes=notes + found.notes)


def confirm_critical_rate(path: Trajectory, name: str, rate: float, seconds: float) -> CriticalRate:
    """Test the ``rate`` that a formula gives by continuation, which also finds its kind."""
    family, below = RateFamily(path.dynamics, name), 0.9 * rate
    try:
        first = _find_stable_end(family, below, _train(family, below, seconds), seconds)
        found = _follow_branch(first, 1.1 * rate)
    except _NoBranchError:
        found = CriticalRate(None)
    if found.bifurcation and math.isclose(found.bifurcation.learning_rate, rate, rel_tol=1e-5):
        return CriticalRate(rate, replace(found.bifurcation, learning_rate=rate), found.notes)
    note = (
        f"The critical learning rate is where a mode of the closed form stops decaying. Following "
        f"the end point from {name} = {below:.4g} did not confirm that training changes there."
    )
    return CriticalRate(rate, None, [note])


def list_slow_rates(family: RateFamily, time: float) -> list[float]:
    """Rates at which the equations are still plain powers of the rate, in the order to try them.

    The first holds for each unknown by itself, since a tiny overlap may decide where training goes.
    """
    base = family.base
    start = base.start()
    nudged = start + 0.01 * np.abs(start * make_generic_direction(len(start)))
    moved = start + 0.01 * (np.abs(start).max() or 1) * np.abs(make_generic_direction(len(start)))
    # Overlaps of trained vectors gain from the noise of each step, however small they are.
    decisive = np.ones(len(start), bool)
    for variable in base.variables:
        if variable.pair and variable.pair[0] == variable.pair[1]:
            decisive[base.positions[variable.name]] = False
    table: list[np.ndarray] = []
    found: list[float] = []
    for rate in _DECADES:
        try:
            table.append(np.array([family.at(rate).rhs(time, y) for y in (nudged, moved)]))
        except ModelError:
            table.append(np.full((2, len(start)), np.nan))
        if len(table) < 3:
            continue
        earlier, before, now = table[-3:]
        largest = np.abs(now).max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            departure = np.abs(now - before * (before / earlier)) / _SLOW_ENOUGH
        is_above_rounding = np.abs(earlier) > 1e-11 * np.abs(earlier).max(axis=1, keepdims=True)
        if not found and (decisive & is_above_rounding & (departure > np.abs(now))).any():
            found.append(rate / 10)
        if (is_above_rounding & (departure > largest)).any():
            found.append(rate / 10)
            break
    found = found or [_USUAL_SLOW_RATE]
    return list(dict.fromkeys([*found, found[0] * _LOWERING, found[0] * _LOWERING**2]))


def _find_end_of_slow_training(family: RateFamily, time: float, seconds: float) -> BranchPoint:
    """A stable end that also lasts at lower rates. If it does not, training is run at those."""
    rates, tried, growing = list_slow_rates(family, time), list[float](), 0
    budget = SearchBudget(family.base, seconds)
    while rates and len(tried) < 5 and growing < 2:
        tried.append(rate := rates.pop(0))
        try:
            path = _train(family, rate, seconds, budget)
            growing += path.fate == "grows"
            first = _find_stable_end(family, rate, path, seconds)
        except _NoBranchError as error:
            reason = str(error)
            if budget.is_spent:
                raise _NoBranchError(
                    f"the integration {OUT_OF_STEPS} at {family.name} = {rate:.3g}"
                ) from None
            continue
        depth = 1e-9 if family.base.has_quick_jacobian else 1e-2  # where steps cost little
        lost = _follow_branch(first, depth * rate).bifurcation
        if lost is None or not lost.confirmed:
            return first
        rates = [lost.learning_rate * _SLOW_ENOUGH]
        reason = f"the end point is lost below {family.name} = {lost.learning_rate:.3g}"
    raise _NoBranchError(f"{reason} (rates down to {family.name} = {min(tried):.3g} were tried)")


def _train(
    family: RateFamily, rate: float, seconds: float, budget: SearchBudget | None = None
) -> Trajectory:
    try:
        dynamics = family.bind(rate)
        budget = budget or SearchBudget(dynamics, seconds)
        return follow_path(dynamics, budget, tolerance=_ROUGH_TOLERANCE)
    except (ModelError, RunError) as error:
        raise _NoBranchError(f"at {family.name} = {rate:.3g}, {error}") from None


def _find_stable_end(
    family: RateFamily, rate: float, path: Trajectory, seconds: float
) -> BranchPoint:
    """Where the path ends; or, if symmetry holds it on a saddle, where it would go from there."""
    budget = SearchBudget(path.dynamics, seconds)
    while (y := find_end_point(path)) is not None and not budget.is_spent:
        here = path.landscape(budget=budget)
        if (modes := here.modes(y)) is None:
            raise _NoBranchError("the equations have no derivative where training ends")
        if modes[0].real.max(initial=0) <= 0:
            point = start_branch(family, here, rate, y)
            if point is None or not len(point.decays) or not point.growth < 0:
                raise _NoBranchError("no mode decays exponentially where training ends")
            return point
        direction = modes[1][:, modes[0].real > 0].real.sum(axis=1)
        direction = symmetry.turn_towards_teachers(path.dynamics, direction)
        direction *= 1e-4 / np.abs(direction / here.size(y)).max()
        onward = (
            follow_path(path.dynamics, budget, start=nudged, tolerance=_ROUGH_TOLERANCE)
            for nudged in (y + direction, y - direction)
            if path.steady == 0 and is_possible(path.dynamics, nudged)
        )
        for path in onward:
            if path.fate == "settles" and here.distance(path.states[-1], y) > 1e-3:
                break
        else:
            break
    raise _NoBranchError("training reached no stable point")


def _ends_elsewhere(path: Trajectory, first: BranchPoint, rate: float) -> bool:
    """Whether ``path``, at a lower rate, ends at a stable point that is not on this branch."""
    if first.neutral or (end := find_end_point(path)) is None:
        return False
    here = path.landscape()
    if (modes := here.modes(end)) is None or not (modes[0].real < 0).all():
        return False
    same = here.root(first.predict(rate))
    return same is not None and not symmetry.are_copies(here, same, end)


def _follow_branch(first: BranchPoint, target: float) -> CriticalRate:
    """Carry a point towards the rate ``target``, past any kinks, until it is lost."""
    name, notes = first.family.name, list[str]()
    tolerance = 100 * first.here.noise
    for _ in range(_MAX_KINKS):
        branch, loose = Branch(first), None
        for distance in branch.walk(target):
            if distance < NEARBY and (found := _try_identifying(branch, tolerance)):
                return CriticalRate(found.learning_rate, found, notes + _list_doubts(branch))
        last = branch.points[-1]
        if last.rate == target or last.here.budget.is_spent:
            break
        # Rounding errors may stop the approach before the rate is known to the usual digits.
        for count in range(len(branch.points), max(len(branch.points) - 12, 3), -1):
            loose = loose or _try_identifying(branch, 1e3 * tolerance, count)
        if loose:
            return CriticalRate(loose.learning_rate, loose, notes + _list_doubts(branch))
        beyond = _step_across(last, target)
        if beyond is None or not beyond.growth < 0:
            stop = _describe_stop(branch, beyond)
            return replace(stop, notes=notes + stop.notes)
        if _has_vanishing_decay(branch):
            notes.append(
                f"A mode all but stops decaying at {name} = {last.rate:.6g}. The point that was "
                "followed beyond is stable, but may lie on another branch."
            )
        first = beyond
    reason = f"training is stable up to {name} = {last.rate:.3g}"
    if last.rate != target:
        reason += f" at least; there the search {OUT_OF_STEPS}"
    return CriticalRate(None, None, notes + report_absence(reason).notes + _list_doubts(branch))


def _try_identifying(
    branch: Branch, tolerance: float, count: int | None = None
) -> Bifurcation | None:
    try:
        return identify_bifurcation(branch.points[:count], tolerance)
    except (ModelError, np.linalg.LinAlgError):  # at a trial beyond the branch
        return None


def _step_across(last: BranchPoint, target: float) -> BranchPoint | None:
    """The fixed point just beyond a kink, if there is one close by."""
    rate = last.rate * math.exp(math.copysign(1e-4, target - last.rate))
    try:
        point = last.correct(rate, last.y)
        is_close = point is not None and last.here.distance(point.y, last.y) < 0.05
        if point and is_close and is_possible(last.family.bind_for_geometry(rate), point.y):
            return point
    except (ModelError, np.linalg.LinAlgError):
        pass
    return None


def _has_vanishing_decay(branch: Branch) -> bool:
    """Whether the last steps, which were all short, brought a decay rate near zero."""
    last = branch.points[-1]
    near = [x for x in branch.points if abs(math.log(x.rate / last.rate)) < 10 * NEARBY]
    return near[0].neutral == last.neutral and (last.decays < 0.05 * near[0].decays).any()


def _describe_stop(branch: Branch, beyond: BranchPoint | None) -> CriticalRate:
    """A branch can go no further, and shows none of the generic bifurcations."""
    last = branch.points[-1]
    place, state = f"{last.family.name} = {last.rate:.6g}", label_state(last.here, last.y, 1e-6)
    if branch.obstacle == IMPOSSIBLE:
        return CriticalRate(last.rate, Bifurcation("edge", last.rate, state))
    if branch.obstacle:
        return report_absence(f"training is stable up to {place}, beyond which {branch.obstacle}")
    is_defined = np.isfinite(last.move_search(1.001 * last.rate).rates(last.y)).all()
    if is_defined and (beyond or _has_vanishing_decay(branch)):
        note = (
            f"The critical learning rate is in doubt: the end point could not be followed beyond "
            f"{place}, but no generic bifurcation was found there."
        )
        return CriticalRate(
            last.rate, Bifurcation("degenerate", last.rate, state, None, False), [note]
        )
    return report_absence(f"training is stable up to {place}, where the search lost its end point")


def _list_doubts(branch: Branch) -> list[str]:
    if not branch.points[-1].neutral:
        return []
    return [
        "The end point of slow training has modes that neither grow nor decay. The search for a "
        "critical rate left them out, and another point of its family may have another."
    ]
