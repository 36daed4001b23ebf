"""How far runs in d dimensions scatter: the state's covariance is C/d, with C' = JC + CJᵀ + D.

The equation is linear, so C is carried along the solution by matrix
exponentials. That costs n³ for n unknowns however stiff they are, and never evaluates J at the
start, where a zero vector may make it infinite.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy  # which loads its parts on first use
import xarray as xr

from symdyn.codegen.runtime.uncompiled import difference_along
from symdyn.core.arguments import check_times, check_whole_number
from symdyn.core.caveats import warn
from symdyn.core.dataset import make_time_series
from symdyn.core.errors import RunError, UnsupportedError, attach_partial
from symdyn.core.progress import Progress
from symdyn.model.instance import Instance
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import take_steps
from symdyn.solve.noise import SAMPLES, Noise
from symdyn.theory.diffusion import require_stochastic

MAX_STATE = 250
WIDE = 0.25
"""A spread beyond this share of a quantity's natural size is past the linear theory."""

_NODES = 0.5 + np.array([-1, 1]) * math.sqrt(3) / 6
_MIXES = 0.5 + np.array([[1, -1], [-1, 1]]) / math.sqrt(3)


def with_spread(
    data: xr.Dataset, dynamics: Dynamics, dim: Any, progress: Progress | None = None
) -> xr.Dataset:
    """A solution with ``Q_std`` and so on: standard deviations over runs in ``dim`` dimensions."""
    check_spread(dynamics.instance, dim)
    times = check_times(data["t"].values)
    flow = _Linearised(dynamics)
    distinct, back = np.unique(times, return_inverse=True)
    rows, failure = [], None
    try:
        for row in _list_spreads(flow, distinct, dim, progress):
            rows.append(row)
    except RunError as error:
        if not rows:
            raise
        failure, is_reached = error, back < len(rows)
        data, times, back = data.isel(t=is_reached), times[is_reached], back[is_reached]
    spreads = {name: np.array([row[name] for row in rows])[back] for name in rows[0]}
    added = make_time_series(times, {f"{name}_std": value for name, value in spreads.items()})
    method = "exact" if flow.noise.exact else f"averaged over {SAMPLES} quasi-random inputs"
    joined = data.assign({name: value.variable for name, value in added.data_vars.items()})
    joined = joined.assign_attrs(dim=int(dim), diffusion=method)
    if failure:
        raise attach_partial(failure, joined)
    return joined


def _list_spreads(
    flow: "_Linearised", times: np.ndarray, dim: int, progress: Progress | None
) -> Iterator[dict[str, np.ndarray]]:
    """At each of the ascending ``times``, those of the state and then of the observables."""
    dynamics, has_warned = flow.dynamics, False
    names = dynamics.observable_names
    for t, y, covariance, sizes in flow.covariances(times, progress):
        slopes, observed = dynamics.report_state(t, np.eye(len(y))), np.zeros((len(names), len(y)))
        if names and covariance.any():
            is_rough = dynamics.code.sampled.get("observables", (True, False))[1]
            observed = flow.slopes(partial(dynamics.observables, t), y, covariance, is_rough)
        natural = dynamics.report_state(t, sizes[None])
        spreads = {
            name: np.sqrt((x * np.tensordot(covariance, x, 1)).sum(axis=0).clip(0) / dim)
            for name, x in (slopes | dict(zip(names, observed, strict=True))).items()
        }
        if not has_warned and any((spreads[name] > WIDE * x).any() for name, x in natural.items()):
            has_warned = True
            warn(
                f"from t = {t:.6g} on the spread is as large as the state itself, as when noise "
                "drives the escape from a plateau; it is then only a rough guide, so use simulate"
            )
        yield spreads


def check_spread(instance: Instance, dim: Any) -> None:
    """Refuse at once what `with_spread` cannot do."""
    problem = require_stochastic(instance.declaration)
    check_whole_number(dim, "dim", 1, 2**63 - 1)
    shapes = ((variable, instance.shape(variable)) for variable in problem.state)
    size = sum(
        math.prod(s[:-1]) * (s[-1] + 1) // 2 if v.symmetric else math.prod(s) for v, s in shapes
    )
    if size > MAX_STATE:
        raise UnsupportedError(
            f"the spread is computed for a state of at most {MAX_STATE} numbers, and this one has "
            f"{size:,}; use fewer units, or simulate"
        )


class _Linearised:
    """The dynamics of small deviations from the solution."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, self.geometry = dynamics, dynamics.geometry
        self.noise = Noise(dynamics)

    def covariances(
        self, times: np.ndarray, progress: Progress | None
    ) -> Iterator[tuple[float, np.ndarray, np.ndarray, np.ndarray]]:
        """At each of the ascending ``times``: t, the state, C, and the largest sizes so far."""
        y = self.dynamics.start()
        covariance, sizes = np.zeros((len(y), len(y))), np.zeros(len(y))
        if times[0] == 0:
            yield 0.0, y, covariance, sizes
        for state in self._spans(times[-1]):
            begin, end = state.t_min, state.t_max
            sizes = np.maximum(sizes, self.geometry.sizes(state(end)))
            wanted = times[slice(*np.searchsorted(times, [begin, end], side="right"))]
            for first, last in itertools.pairwise(np.unique([begin, *wanted, end])):
                reported = last in wanted
                covariance = self._advance(covariance, state, first, last, 4 * reported)
                if not np.isfinite(covariance).all():
                    raise RunError(
                        f"the spread leaves the range of numbers before t = {last:.6g}: the "
                        "solution is unstable there, and runs will not follow it; use simulate"
                    )
                if reported:
                    yield last, state(last), covariance, sizes
            if progress:
                progress(end / times[-1])

    def _spans(self, horizon: float) -> Iterator["scipy.integrate.OdeSolution"]:
        """The solution in pieces: steps are joined while the state and its rate change little."""
        ode = self.dynamics.ode(horizon, 1e-9 if self.dynamics.is_exact else None)
        previous = origin = ode.start
        has_warned = False
        ends, pieces = [0.0], list[Any]()
        for step in (step for step in take_steps(ode, horizon) if step.end > step.start):
            if step.ode.is_after_jump and not has_warned:
                has_warned = True
                warn(
                    f"at t = {step.start:.6g} the state meets a jump in its rates, which the "
                    "linear theory of the spread leaves out; from then on use simulate"
                )
            sizes = self.geometry.sizes(step.y)
            rate, previous = (step.y - previous) / (step.end - step.start), step.y
            if not pieces:
                first_rate = rate
            ends.append(step.end)
            pieces.append(step.interpolant())
            moved, turned, speed = (
                np.abs(change / sizes).max()
                for change in (step.y - origin, rate - first_rate, rate)
            )
            if (
                ode.is_timed
                or step.end >= horizon
                or moved > 0.05
                or (moved > 1e-7 and turned > speed / 4)
            ):
                yield scipy.integrate.OdeSolution(ends, pieces)
                ends, pieces, origin = [step.end], [], step.y

    def _advance(
        self, covariance: np.ndarray, state: Callable, first: float, last: float, halvings: int
    ) -> np.ndarray:
        """One step of the fourth-order commutator-free Magnus method.

        Modes that are fast against the step end up in balance with the J and D of a little before
        ``last``, so the end of a step whose result is reported is halved a few times.
        """
        length = last - first
        drifts, noises = [], []
        for t in first + length * _NODES:
            y = state(t)
            noises.append(self.noise(t, y))
            if self.dynamics.has_quick_jacobian:
                drifts.append(self.dynamics.jacobian(t, y))
            else:
                rates = partial(self.dynamics.rhs, t)
                scatter = covariance + (t - first) * noises[-1]
                drifts.append(self.slopes(rates, y, scatter, self.dynamics.is_rough))
        if halvings and length * np.abs(np.diag(drifts[1])).max() > 2:
            covariance = self._advance(covariance, state, first, first + length / 2, 0)
            return self._advance(covariance, state, first + length / 2, last, halvings - 1)
        for mix in _MIXES:
            drift, noise = (length / 2 * np.tensordot(mix, pair, 1) for pair in (drifts, noises))
            covariance = _propagate_covariance(covariance, drift, noise)
        return covariance

    def slopes(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        y: np.ndarray,
        covariance: np.ndarray,
        is_rough: bool,
    ) -> np.ndarray:
        """The Jacobian, by differences along the axes of ``covariance`` and in proportion to them.

        Runs never leave the possible overlaps, so these steps do not either, even where the
        solution nears their edge, at w = 0 or at perfect learning.
        """
        sizes = self.geometry.sizes(y)
        variances, axes = np.linalg.eigh(np.nan_to_num(covariance / sizes / sizes[:, None]))
        shortest = 1e-8 if self.dynamics.is_exact else 1e-6
        lengths = np.clip(1e-3 * np.sqrt(variances.clip(0)), shortest, 1e-4)
        if is_rough:  # many sampled points must cross their kinks
            lengths = np.full(len(y), 0.02)
        shifts = (sizes[:, None] * axes * lengths).T
        change, total = difference_along(function, y, shifts)
        along = change / lengths
        # Across the edge itself a rate may be a square root, but then no run moves that way.
        bend = np.abs(total - 2 * function(y)[:, None]).max(axis=0) / (2 * lengths)
        smooth = (lengths > shortest) | (bend <= 0.1 * np.abs(along).max(axis=0))
        if smooth.any():
            along[:, ~smooth & ~(bend < 10 * np.abs(along[:, smooth]).max())] = 0
        return along @ axes.T / sizes


def _propagate_covariance(
    covariance: np.ndarray, drift: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """C after unit time at constant J and D: Van Loan's block exponential, then doubling."""
    size, norm, scale = len(drift), np.abs(drift).sum(axis=0).max(), np.abs(noise).max()
    if not (scale or covariance.any()):
        return covariance
    if not np.isfinite(norm + scale):
        return np.full_like(covariance, np.nan)
    doublings = max(math.frexp(norm)[1], 0)
    block = np.block([[drift, noise / (scale or 1)], [np.zeros_like(drift), -drift.T]])
    whole = scipy.linalg.expm(np.ldexp(block, -doublings))
    growth = whole[:size, :size]
    added = scale * whole[:size, size:] @ growth.T
    with np.errstate(all="ignore"):
        for _ in range(doublings):
            added, growth = added + growth @ added @ growth.T, growth @ growth
        covariance = added + growth @ covariance @ growth.T
        return (covariance + covariance.T) / 2
