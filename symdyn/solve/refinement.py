"""A solution whose equations rest on rules: a spectrum's nodes, or the points of sampled averages.

It is found again with other rules. The difference is their error, and while that is too large the
rules are made finer.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symdyn.core.caveats import collect_caveats, warn
from symdyn.core.progress import Progress
from symdyn.model.declaration import LearningProblem
from symdyn.model.readouts import report_state
from symdyn.solve.accuracy import SIX_DIGITS
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.routes import solve_along_one_route
from symdyn.solve.sampled import MAX_RULE_ENTRIES, RuleChoice, RuleSize, list_rule_sizes
from symdyn.solve.solution import Prediction, check_result_size, solve_dynamics, split_columns

SAMPLING_AIM = 1e-3
_GROWTH = 1.5  # of the number of nodes
_DEPTH = 1e-4  # of an observable's peak, down to which its error counts as relative
_MOST_RATE_POINTS, _MOST_OBSERVED_POINTS = 2**20, 2**26  # in one call, and at all times together
_MOST_FURTHER_LEVELS = 2  # past which an observable's error is that of the state

Gaps = dict[str, np.ndarray]
"""For each reported quantity, a bound on its error at each time and in each entry."""


class _Attempt(NamedTuple):
    """``raw`` holds the state as the equations have it, and ``reported`` as a result does."""

    dynamics: Dynamics
    raw: Prediction
    reported: Prediction
    caveats: list[str]


def predict_dynamics(
    dynamics: Dynamics,
    times: np.ndarray,
    method: str,
    rates: bool,
    tolerance: float | None,
    progress: Progress | None,
) -> Prediction:
    """`solve_dynamics`, with the state as it is reported, and with the error of any rules."""
    check_result_size(dynamics, times)
    if not (dynamics.code.sampled or dynamics.instance.declaration.readouts):
        return solve_dynamics(dynamics, times, method, rates, tolerance, progress)
    refiner = _Refiner(times, method, rates, tolerance, progress)
    attempt, gaps, caveats = refiner.solve(dynamics), list[Gaps](), []
    for refine in (refiner.refine_nodes, refiner.refine_points):
        attempt, found, caveat = refine(attempt)
        gaps.append(found)
        caveats += [caveat] if caveat else []
    for caveat in (*attempt.caveats, *caveats):
        warn(caveat)
    reported, errors = attempt.reported, dict(attempt.reported.details["error_estimate"])
    for name in set().union(*gaps):
        total = sum(each[name] for each in gaps if name in each) + errors[name]["absolute"]
        errors[name] = _summarise_error(reported.values[name], total)
    details = reported.details | {"error_estimate": errors} | _describe_rules(attempt.dynamics)
    return reported._replace(details=details)


def _summarise_error(values: np.ndarray, errors: np.ndarray | float) -> dict[str, float]:
    """An error is relative to the largest entry of its quantity at that time."""
    errors = np.where(np.isnan(values + errors), 0, errors).reshape(len(values), -1).max(axis=1)
    sizes = np.nan_to_num(np.abs(values)).reshape(len(values), -1).max(axis=1)
    relative = np.where(errors < sizes, errors, 1.0 * (errors > 0)) / np.where(
        errors < sizes, sizes, 1
    )
    return {"absolute": float(f"{errors.max():.2g}"), "relative": float(f"{relative.max():.2g}")}


def _describe_rules(dynamics: Dynamics) -> dict[str, object]:
    problem, details = dynamics.instance.declaration, dict[str, object]()
    if isinstance(problem, LearningProblem) and problem.inputs.spectrum:
        details["nodes"] = dynamics.instance.count_blocks()
    if sizes := dynamics.rule_sizes:
        details["sampled_points"] = {group: x.points * x.strata for group, x in sizes.items()}
        groups = ("rates" if group == "rhs" else group for group in sizes)
        details["averages"] = {**dynamics.code.averages, **dict.fromkeys(groups, "sampled")}
    return details


def _report_prediction(dynamics: Dynamics, times: np.ndarray, raw: Prediction) -> Prediction:
    instance, errors = dynamics.instance, raw.details["error_estimate"]
    if not instance.declaration.readouts:
        return raw
    values: dict[str, np.ndarray] = {}
    bounds: dict[str, dict[str, float]] = {}
    for mark in ("", "'"):
        if all(name + mark in raw.values for name in dynamics.positions):
            state = {name: raw.values[name + mark] for name in dynamics.positions}
            off = {
                name: raw.errors[name + mark] if raw.errors else 0 * x for name, x in state.items()
            }
            reported, worst = (report_state(instance, times, x, bool(mark)) for x in (state, off))
            values |= {name + mark: x for name, x in reported.items()}
            bounds |= {
                name + mark: _summarise_error(reported[name], x) for name, x in worst.items()
            }
        if not mark:
            values |= {name: raw.values[name] for name in dynamics.observable_names}
            bounds |= {name: errors[name] for name in dynamics.observable_names}
    return Prediction(values, raw.details | {"error_estimate": bounds}, raw.failure)


def _measure_gaps(first: _Attempt, *others: _Attempt) -> Gaps:
    """Their root mean square. Where another attempt failed sooner, nothing is known."""
    gaps = {}
    for name, values in first.reported.values.items():
        differences = [np.abs(other.reported.values[name] - values) for other in others]
        gap = np.nan_to_num(
            np.hypot.reduce(differences) / len(others) ** 0.5, nan=np.inf, posinf=np.inf
        )
        gaps[name] = np.where(np.isnan(values), 0.0, gap)
    return gaps


def _find_worst_gap(attempt: _Attempt, gaps: Gaps, depth: float) -> tuple[float, str]:
    """The largest that the integrator's error does not explain, over its size, and its name."""
    values, dynamics = attempt.reported.values, attempt.dynamics
    peaks = {name: np.nanmax(np.abs(x), initial=0) for name, x in values.items()}
    states = [name for name in values if name not in dynamics.observable_names]
    longest = max(peaks[name] for name in states if not name.endswith("'"))
    worst = []
    for name in (name for name in values if not name.endswith("'")):
        if name in states:  # an overlap may be zero by a symmetry, and is as large as it can be
            size = max(peaks[name], 0.1 * math.sqrt(longest * min(longest, 1)))
        else:
            size = np.fmax(np.abs(values[name]), depth * peaks[name])
        own = attempt.reported.details["error_estimate"][name]["absolute"]
        excess = np.maximum(gaps[name] - 3 * own - 1e-14 * longest, 0) / (size + 1e-300)
        worst.append((float(excess.max()), name))
    return max(worst)


@dataclass(frozen=True)
class _Refiner:
    times: np.ndarray
    method: str
    rates: bool
    tolerance: float | None
    progress: Progress | None

    def solve(self, dynamics: Dynamics, known: _Attempt | None = None) -> _Attempt:
        """A ``known`` solution has the same state, unless the rates have another rule."""
        rules = dynamics.rules
        if known and (
            not dynamics.is_sampled or known.dynamics.rules._replace(further=rules.further) == rules
        ):
            raw, caveats = known.raw, known.caveats
        else:
            with collect_caveats() as caveats:
                raw = self._solve_state(dynamics.with_rules(rules._replace(observes=False)))
        raw = raw._replace(values=raw.values | self._observe(dynamics, raw.values))
        return _Attempt(dynamics, raw, _report_prediction(dynamics, self.times, raw), caveats)

    def _solve_state(self, dynamics: Dynamics) -> Prediction:
        if not dynamics.is_sampled or self.method == "closed-form":
            arguments = self.method, self.rates, self.tolerance, self.progress
            return solve_dynamics(dynamics, self.times, *arguments)
        table, failure = solve_along_one_route(dynamics, self.times, self.rates, self.progress)
        values = split_columns(dynamics, table)
        errors = {name: {"absolute": 0.0, "relative": 0.0} for name in values}
        details = {"method": "ode", "averages": dynamics.code.averages, "error_estimate": errors}
        return Prediction(values, details, failure)

    def _observe(self, dynamics: Dynamics, state: Mapping[str, np.ndarray]) -> Gaps:
        if not (columns := list(dynamics.code.sampled_observables)):
            return {}
        states, table = np.empty((len(self.times), dynamics.size)), []
        for name, places in dynamics.positions.items():
            states[:, places] = state[name]
        for t, y in zip(self.times, states, strict=True):
            is_reached = np.isfinite(y).all()
            table.append(
                dynamics.observables(t, y)[columns] if is_reached else [np.nan] * len(columns)
            )
        return dict(zip(dynamics.sampled_observable_names, np.array(table).T, strict=True))

    def _choose_aim(self, sizes: Mapping[str, RuleSize]) -> float:
        usual = SIX_DIGITS if all(size.is_grid for size in sizes.values()) else SAMPLING_AIM
        return self.tolerance or usual

    def refine_nodes(self, attempt: _Attempt) -> tuple[_Attempt, Gaps, str | None]:
        """A Gauss rule converges fast, so its gap from a coarser one is a generous bound."""
        instance = attempt.dynamics.instance
        problem = instance.declaration
        if not (isinstance(problem, LearningProblem) and (spectrum := problem.inputs.spectrum)):
            return attempt, {}, None
        rules = spectrum.find_rules(instance.numbers)
        size, aim = rules.usual_size, self._choose_aim(attempt.dynamics.rule_sizes)
        while size < rules.exact_size:
            is_last = size == rules.largest_size
            other = int(size / _GROWTH) if is_last else math.ceil(size * _GROWTH)
            other = min(other, rules.largest_size)
            found = self.solve(attempt.dynamics.bind_other(instance.with_nodes(other)))
            finer, coarser = (attempt, found) if is_last else (found, attempt)
            attempt, size, gaps = finer, max(size, other), _measure_gaps(finer, coarser)
            gap, name = _find_worst_gap(attempt, gaps, _DEPTH)
            if size < rules.exact_size and gap <= aim:
                return attempt, gaps, None
            if size == rules.largest_size < rules.exact_size:
                nodes = attempt.dynamics.instance.count_blocks()
                caveat = (
                    f"with the spectrum on {nodes} nodes, which is the limit, {name} may be off "
                    f"by {min(gap, 1):.1g} of its size; earlier times need fewer nodes"
                )
                return attempt, gaps, caveat
        return attempt, {}, None

    def refine_points(self, attempt: _Attempt) -> tuple[_Attempt, Gaps, str | None]:
        """Two smaller rules stand beside each, since one might agree with it by chance.

        The error is taken to fall as the root of the number of points, which is the slowest.
        """
        while sizes := (dynamics := attempt.dynamics).rule_sizes:
            variants = (dynamics.with_rules(dynamics.rules._replace(variant=k)) for k in (1, 2))
            others = [self.solve(variant, attempt) for variant in variants]
            gain = min(math.sqrt(size.ratio) for size in sizes.values())
            gaps = {name: x / gain for name, x in _measure_gaps(attempt, *others).items()}
            gap, name = _find_worst_gap(attempt, gaps, 1.0)
            if gap <= (aim := self._choose_aim(sizes)):
                return attempt, gaps, None
            if not (finer := self._choose_finer_rules(dynamics, name, gap, aim)):
                if gap <= (self.tolerance or SAMPLING_AIM):
                    return attempt, gaps, None
                advice = "" if self.tolerance else ", and a tolerance buys more points"
                caveat = (
                    f"the averages are sampled, and {name} may be off by {min(gap, 1):.1g} of its "
                    f"size; error_estimate has the error of each quantity{advice}"
                )
                return attempt, gaps, caveat
            attempt = self.solve(dynamics.with_rules(finer), attempt)
        return attempt, {}, None

    def _choose_finer_rules(
        self, dynamics: Dynamics, worst: str, gap: float, aim: float
    ) -> RuleChoice | None:
        """Once the rates can afford no more points, an observable may still gain from its own."""
        level, further = dynamics.rules.level, dynamics.rules.further
        is_far = gap > 3.5 * aim and aim > SIX_DIGITS
        wishes = [RuleChoice(level + leap) for leap in ((2, 1) if is_far else (1,))]
        if worst in dynamics.sampled_observable_names and further < _MOST_FURTHER_LEVELS:
            wishes.append(RuleChoice(level, further + 1))
        return next((wish for wish in wishes if self._can_afford(dynamics, wish)), None)

    def _can_afford(self, dynamics: Dynamics, rules: RuleChoice) -> bool:
        """Rough rates take many more steps, and gain less from more points."""
        sizes = list_rule_sizes(dynamics.code, dynamics.p, rules)
        budgets = {
            "rhs": _MOST_RATE_POINTS / (8 if dynamics.is_rough else 1),
            "observables": _MOST_OBSERVED_POINTS / len(self.times),
        }
        patience = 16 if self.tolerance else 1
        return all(
            size.points * size.strata <= patience * budgets[group]
            and size.points * (size.fixed + size.others) <= MAX_RULE_ENTRIES
            for group, size in sizes.items()
        )
