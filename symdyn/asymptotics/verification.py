"""A composite's values at the times that were asked for, held against the model's own solution."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from symdyn.asymptotics.code import CompiledComposite
from symdyn.asymptotics.comparison import (
    Curves,
    RangeCheck,
    Verdicts,
    check_range,
    judge_values,
    measure_largest_errors,
    pair_curves,
)
from symdyn.asymptotics.composite_reference import follow_full_path
from symdyn.solve.accuracy import shake_numbers
from symdyn.solve.dynamics import Dynamics

LISTED = 3
"""How many of the quantities that are off a warning names."""
LOOK_AHEAD = 1.25
"""The full solution is followed to this multiple of a time, to see whether a quantity recovers."""
ROUNDING = 1e-13
"""The share of the state that a long integration blurs. What stays below it is a zero, if it is
computed from larger numbers."""

Entry = tuple[str, tuple[int, ...]]
"""A quantity's name and an index into it. The units of a network are judged together."""


@dataclass(frozen=True, eq=False)
class Verification:
    """``curves`` has both solutions at ``sampled``, which include the ``asked`` times.

    They end early if the full solution does, for the reason ``failure``.
    """

    composite: CompiledComposite
    small: float
    asked: np.ndarray
    sampled: np.ndarray
    curves: Mapping[Entry, Curves]
    zeros: frozenset[Entry]
    """The entries that are zero but for rounding, in both solutions."""
    failure: str | None

    @property
    def _judged(self) -> dict[str, Curves]:
        return {
            f"{name}{list(index) if index else ''}": curves
            for (name, index), curves in self.curves.items()
            if (name, index) not in self.zeros
        }

    @cached_property
    def _verdicts(self) -> dict[str, Verdicts]:
        composite = self.composite
        order = composite.order_between_kinks or composite.error_order
        promised = self.small ** float(Fraction(order)) if order else 0.0
        first_scale, is_corrected = composite.first_scale(self.small), composite.corrections > 0
        return {
            label: judge_values(curves, promised, first_scale, is_corrected)
            for label, curves in self._judged.items()
        }

    def check_range(self) -> RangeCheck:
        horizon = max(self.composite.checked_until(self.small), 0.0)
        sizing_time = self.composite.sizing_time(self.small)
        return check_range(self._judged, self.small, horizon, sizing_time, self.failure)

    def summarise_errors(self) -> dict[str, dict[str, float]]:
        """The largest absolute and relative error of each quantity, over its entries and times."""
        is_asked, first = np.isin(self.sampled, self.asked), self.composite.first_scale(self.small)
        largest: dict[str, np.ndarray] = {}
        for (name, index), curves in self.curves.items():
            errors = measure_largest_errors(curves, is_asked, first)
            if self.asked.max() > self.sampled[-1]:
                errors = np.array([np.inf, 1])
            elif (name, index) in self.zeros:
                errors[1] = 0
            largest[name] = np.maximum(largest.get(name, 0), errors)
        return {
            name: {"absolute": float(f"{absolute:.2g}"), "relative": float(f"{relative:.2g}")}
            for name, (absolute, relative) in largest.items()
        }

    def describe_drowned(self) -> str | None:
        """Name what is within the stated error at the asked times, yet not right against itself."""
        is_asked = np.isin(self.sampled, self.asked)
        labels = [label for label, x in self._verdicts.items() if x.is_drowned[is_asked].any()]
        if not labels:
            return None
        listed = ", ".join(labels[:LISTED]) + (", ..." if len(labels) > LISTED else "")
        return (
            f"small values of {listed} are right only to the composite's absolute error, which is "
            "in error_estimate; for their digits use the method ode"
        )

    def list_objections(self) -> Iterator[str]:
        """What is wrong with the composite at the times that were asked for, or in doubt."""
        sampled, is_asked = self.sampled, np.isin(self.sampled, self.asked)
        is_off, is_unresolved = np.zeros((2, len(sampled)), bool)
        faults = []
        for label, curves in self._judged.items():
            verdicts = self._verdicts[label]
            is_off |= is_asked & verdicts.is_off
            is_unresolved |= is_asked & verdicts.is_unresolved
            if len(wrong := np.flatnonzero(is_asked & verdicts.is_off)):
                faults.append(_describe_fault(label, curves, wrong[curves.errors[wrong].argmax()]))
        if faults:
            more = "; and others" if len(faults) > LISTED else ""
            first, *later = sampled[is_off]
            when = (
                f" at {len(later) + 1} times from {first:.7g} to {later[-1]:.7g}" if later else ""
            )
            yield f"is off{when}: {'; '.join(faults[:LISTED])}{more}"
        if is_unresolved.any():
            yield (
                f"could not be checked at t = {sampled[is_unresolved][0]:.7g}, where the solution "
                "changes faster than a numerical one can be timed, or is lost in its rounding"
            )
        if len(unreached := self.asked[self.asked > sampled[-1]]):
            yield (
                f"could not be checked from t = {unreached.min():.7g} on, as the full equations "
                f"were solved only up to t = {sampled[-1]:.7g}: {self.failure}"
            )


def verify_composite(
    composite: CompiledComposite,
    observe: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    dynamics: Dynamics,
    times: np.ndarray,
    small: float,
) -> Verification:
    """Solve the full equations at ``times``, and over the composite's whole range.

    ``observe`` gives the composite's variables and observables at any times.
    """
    ends = [max(composite.checked_until(small), 0.0), min(LOOK_AHEAD * float(times.max()), 1e300)]
    wanted = np.union1d(times, ends)
    ode = dynamics.ode(wanted[-1])
    path = follow_full_path(ode, wanted)
    rows = path.choose_samples(wanted)
    sampled = path.times[rows]
    expanded = observe(sampled)
    rounding = ROUNDING * min(np.abs(path.states).max(), 1.0)
    observed = dynamics.observe_path(sampled, path.states[rows])
    shaken = [dynamics.observe_path(sampled, x) for x in shake_numbers(path.states[rows], ROUNDING)]
    curves, zeros = {}, set()
    for name, full in observed.items():
        with np.errstate(invalid="ignore"):
            blur = np.abs([each[name] - full for each in shaken]).max(axis=0)
        is_own_scale = name in dynamics.positions and full.ndim == 1
        for index in np.ndindex(full.shape[1:] if composite.width == 1 else ()):
            pair = expanded[name][:, *index], full[:, *index]
            curves[name, index] = pair_curves(sampled, *pair, ode.rtol, blur[:, *index])
            if not is_own_scale and np.abs(pair).max() < rounding:
                zeros.add((name, index))
    return Verification(composite, small, times, sampled, curves, frozenset(zeros), path.failure)


def _describe_fault(label: str, curves: Curves, row: int) -> str:
    entry = np.abs(curves.composite[row] - curves.full[row]).argmax()
    label = f"an entry of {label}" if curves.full.shape[1] > 1 else label
    return (
        f"{label} = {curves.composite[row, entry]:.4g} at t = {curves.times[row]:.7g}, where the "
        f"full equations give {curves.full[row, entry]:.4g}"
    )
