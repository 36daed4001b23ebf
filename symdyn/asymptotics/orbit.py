"""The numerical solution of a layer's equations, and how it ends.

Exponents are read off it and rounded to fractions; the balance that follows tests them exactly.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symdyn.asymptotics.context import Context, OutOfReach
from symdyn.asymptotics.following import QUIET, follow_orbit
from symdyn.codegen.runtime.uncompiled import difference_along
from symdyn.core.errors import quote
from symdyn.solve.ending import Ending, SampledPath, classify_ending

HORIZON = 1e8
"""The local time by which an orbit has shown how it ends."""
NOISE = 1e-9
"""The share of its largest value below which a quantity is taken to have died out."""


class Growth(NamedTuple):
    """``amplitude * exp(rate*t) * t**power``; before a blow-up, ``t`` is the time that is left."""

    amplitude: Any
    power: Fraction = Fraction()
    rate: float = 0.0


@dataclass(frozen=True, eq=False)
class Orbit:
    """The solution of ``rates`` from ``start`` at the time ``first``."""

    context: Context
    rates: Mapping[sp.Symbol, sp.Expr]
    first: float
    start: np.ndarray
    horizon: float = HORIZON
    may_rest: bool = False
    """Whether it may be left once it is `quiet`, since nothing is matched to its tails."""

    def __reduce__(self) -> tuple[Any, ...]:
        """The path holds functions, so it is followed again when it is next needed."""
        return Orbit, (
            self.context,
            self.rates,
            self.first,
            self.start,
            self.horizon,
            self.may_rest,
        )

    @cached_property
    def velocity(self) -> Callable[[float, np.ndarray], np.ndarray]:
        return self.context.make_velocity(self.rates)

    @cached_property
    def path(self) -> SampledPath:
        return follow_orbit(self.velocity, self.first, self.start, self.horizon, self.may_rest)

    @property
    def last(self) -> float:
        return float(self.path.times[-1])

    @cached_property
    def last_moving(self) -> float:
        """The time after which the state changes only by rounding."""
        times, states = self.path.times, self.path.states
        moving = (np.abs(states - states[-1]) > 1e-12 * np.abs(states).max(axis=0)).any(axis=1)
        return float(times[min(np.flatnonzero(moving).max(initial=0) + 1, len(times) - 1)])

    @cached_property
    def quiet(self) -> float:
        """The time from which the rates are down to rounding, or else the last."""
        speeds = np.array([np.abs(self.velocity(0.0, state)).max() for state in self.path.states])
        is_quiet = speeds < QUIET * np.maximum.accumulate(speeds)
        return float(self.path.times[is_quiet.argmax()]) if is_quiet.any() else self.last

    @cached_property
    def end(self) -> Ending:
        """Rest and drift count as powers of time, whose exponents `growth` then measures."""
        ending = classify_ending(self.path)
        return "power" if ending in ("rest", "drift") else ending

    @cached_property
    def pole(self) -> float:
        """The time of a blow-up: there the largest unknown over its rate reaches zero."""
        times, states = self.path.times[[-30, -1]], self.path.states[[-30, -1]]
        largest = np.abs(states[-1]).argmax()
        a, b = (state[largest] / self.velocity(0.0, state)[largest] for state in states)
        return float(times[1] + b * (times[1] - times[0]) / (a - b))

    @property
    def approach(self) -> float:
        """The length of the run-up to a blow-up."""
        return self.pole - self.first if self.first >= 0 else 1.0

    @property
    def late(self) -> float:
        """A time that shows the end, yet is not so close to a blow-up that digits are lost."""
        return self.pole - 1e-4 * self.approach if self.end == "blow-up" else self.last

    def point(self, time: float) -> dict[sp.Symbol, Any]:
        state = self.path.state_at(time)
        places = self.context.numbers.find_places(self.rates)
        return {x: state[place] for x, place in zip(self.rates, places, strict=True)}

    def sample(self, expr: sp.Expr, times: np.ndarray) -> np.ndarray:
        """``expr`` at ``times``, time first."""
        return np.array([self.context.numbers.evaluate(expr, self.point(time)) for time in times])

    def landmarks(self, count: int = 12) -> np.ndarray:
        """Times spread over the part of the orbit where something happens."""
        return self.path.times[np.linspace(0, len(self.path.times) - 1, count).astype(int)]

    def eigenvalues(self, time: float) -> np.ndarray:
        state = self.path.state_at(time)
        steps = 1e-6 * np.maximum(np.abs(state), 1e-2)
        changes, _ = difference_along(partial(self.velocity, time), state, np.diag(steps))
        return np.linalg.eigvals(np.nan_to_num(changes / steps))

    def growth(self, expr: sp.Expr) -> Growth | None:
        """How ``expr`` behaves at the end, or None if it dies out faster than any power."""
        if self.end == "blow-up":
            clock = self.approach * np.array([2e-6, 1e-6])
            times = self.pole - clock
        else:
            clock = times = self.last * 2.0 ** np.arange(-32, 1)
        values = self.sample(expr, times)
        sizes = np.abs(values).reshape(len(times), -1).max(axis=1)
        early = self.landmarks(40)[:-20] if self.end == "blow-up" else self.landmarks(40)
        peak = max(np.abs(self.sample(expr, early)).max(), sizes.max())
        alive = np.flatnonzero(sizes > max(NOISE * peak, 1e-12))
        if not len(alive) or alive[-1] == 0:
            return None
        k = alive[-1]
        slope = float(np.log(sizes[k] / sizes[k - 1]) / np.log(clock[k] / clock[k - 1]))
        if self.end == "exponential" and abs(slope) > 4 and k == len(times) - 1:
            return self._measure_exponential_growth(expr) if slope > 0 else None
        if k < len(times) - 1 and (self.end != "power" or self._collapses(expr, times[k])):
            return None
        if self.end == "blow-up" and self.context.numbers.width > 1:
            slope = self._find_steady_slope(expr, slope)
        power = Fraction(slope).limit_denominator(1 if self.end == "exponential" else 8)
        if abs(slope - power) > (0.3 if self.end == "exponential" else 0.01):
            raise OutOfReach(f"{quote(expr)} ends neither as a power nor as an exponential")
        return Growth(values[k] / clock[k] ** float(power), power)

    def _find_steady_slope(self, expr: sp.Expr, slope: float) -> float:
        """The power of a blow-up, to the nearest half if its last ``slope`` is not yet steady.

        Among many units the rivals of the first to blow up fall behind one by one, and each makes
        the amplitudes change. Over several decades that matters little.
        """
        left = self.approach * np.geomspace(1e-2, 1e-6, 17)
        sizes = np.abs(self.sample(expr, self.pole - left)).reshape(len(left), -1).max(axis=1)
        slopes = np.diff(np.log(sizes)) / np.diff(np.log(left))
        is_simple = abs(slope - Fraction(slope).limit_denominator(8)) <= 0.01
        if is_simple and np.abs(slopes[-4:] - slope).max() < 0.01:
            return slope
        typical = float(np.median(slopes))
        is_near = abs(typical - (half := round(2 * typical) / 2)) < 0.1
        return half if is_near or expr not in self.rates else slope  # what is slaved follows anyway

    def _collapses(self, expr: sp.Expr, time: float) -> bool:
        """Whether ``expr`` falls on from ``time`` faster than a power would."""
        now, later = (np.abs(value).max() for value in self.sample(expr, time * np.array([1, 3])))
        return bool(later < now / 3**5 or later < 1e-12)

    def _measure_exponential_growth(self, expr: sp.Expr) -> Growth:
        times = self.last * np.array([0.6, 0.8, 1.0])
        values = self.sample(expr, times)
        logs = np.log(np.abs(values).reshape(3, -1).max(axis=1))
        earlier, rate = np.diff(logs) / np.diff(times)
        if abs(earlier / rate - 1) > 1e-4:
            raise OutOfReach(f"{quote(expr)} grows, but not at one constant exponential rate")
        return Growth(values[-1] * np.exp(-rate * times[-1]), rate=float(rate))

    @cached_property
    def settled(self) -> float:
        """A time by which every mode that decays is down to rounding."""
        decays = -self.eigenvalues(self.last).real
        slowest = decays[decays > 1e-6].min(initial=np.inf)
        speeds = np.array([self.velocity(0.0, state) for state in self.path.states])
        distance = np.abs(speeds - speeds[-1]).max(axis=1)
        moving = self.path.times[distance > 1e-2 * distance.max()]
        return float(moving.max(initial=0.0) + 32 / slowest) or 1.0
