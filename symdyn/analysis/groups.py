"""How groups compare over training: crossings, the phases between them, and first slopes."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d

from symdyn.analysis.trajectory import Trajectory
from symdyn.core.errors import ArgumentError, quote, suggest_name
from symdyn.core.roots import find_all_sign_changes
from symdyn.model.declaration import Declaration
from symdyn.solve.accuracy import Column
from symdyn.solve.dynamics import Dynamics

_SAMPLING_NOISE = 4e-3  # of a reading's peak: a few times the usual rule's error


@dataclass(frozen=True)
class Phase:
    """``order`` ranks the groups, lowest first. ``favoured`` is the first, or None in a tie."""

    start: float
    end: float
    favoured: str | None
    order: tuple[str, ...]


def list_families(declaration: Declaration) -> dict[str, dict[str, str]]:
    """For each observable that is reported by group, the name of each group's.

    Plain equations have no clusters, so there ``loss_a`` and ``loss_b`` make the family ``loss``.
    """
    found: dict[str, dict[str, str]] = {}
    for name in declaration.observables:
        if problem := declaration.learning:
            found[name] = {c.name: each for each, c in problem.by_cluster(name).items()}
        else:
            stem, _, group = name.rpartition("_")
            found.setdefault(stem, {})[group] = name
    return {name: members for name, members in found.items() if name and len(members) > 1}


def list_scalar_names(dynamics: Dynamics) -> list[str]:
    """What `take_readings` gives: the observables, then the entries of the state."""
    return [*dynamics.observable_names, *(Column(*entry).label for entry in dynamics.entries)]


def take_readings(dynamics: Dynamics, t: float, y: np.ndarray) -> np.ndarray:
    return np.concatenate([dynamics.observables(t, y), dynamics.read_entries(t, y[None])[0]])


def find_column(dynamics: Dynamics, name: str) -> int:
    names = list_scalar_names(dynamics)
    if name not in names:
        hint = suggest_name(str(name), names)
        raise ArgumentError(f"there is no observable or state {quote(name)}{hint}")
    return names.index(name)


class GroupComparison:
    """Differences between readings along a path, and the noise below which they have no sign."""

    def __init__(self, path: Trajectory, names: Iterable[str]) -> None:
        self.path = path
        self.columns = {name: find_column(path.dynamics, name) for name in names}

    def _along(self, states: np.ndarray) -> dict[str, np.ndarray]:
        path, columns = self.path, list(self.columns.values())
        rows = zip(path.times, states, strict=True)
        table = np.array([take_readings(path.dynamics, t, y)[columns] for t, y in rows])
        return dict(zip(self.columns, table.T, strict=True))

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        return self._along(self.path.states)

    @cached_property
    def noise(self) -> dict[str, np.ndarray]:
        """How far each reading moves when the state is off by its own error."""
        path = self.path
        errors = path.accuracy * np.maximum.accumulate(np.abs(path.states))
        shaken = self._along(
            path.states + errors * np.random.default_rng(1).choice((-1, 1), errors.shape)
        )
        own = 1e-14 if path.dynamics.is_exact else 1e-8
        if not all(size.is_grid for size in path.dynamics.rule_sizes.values()):
            own = _SAMPLING_NOISE
        return {
            name: maximum_filter1d(np.nan_to_num(np.abs(shaken[name] - values)), 9)
            + own * np.fmax.accumulate(np.abs(values))
            for name, values in self.values.items()
        }

    def crossings(self, first: str, second: str) -> tuple[list[float], int]:
        """The times at which two readings cross, and the sign of their difference at first."""
        path, a, b = self.path, self.columns[first], self.columns[second]

        def gap(t: float) -> float:
            values = take_readings(path.dynamics, t, path.state(t))
            return values[a] - values[b]

        gaps, noise = (
            self.values[first] - self.values[second],
            self.noise[first] + self.noise[second],
        )
        usable = np.isfinite(gaps)
        signs = np.sign(gaps[np.abs(gaps) > noise])
        times = find_all_sign_changes(gap, path.times[usable], gaps[usable], noise[usable])
        return times, int(signs[0]) if len(signs) else 0


def compare_groups(
    path: Trajectory, compared: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, list[float]], dict[str, list[Phase]]]:
    """The crossings of each pair within each family, and each family's phases."""
    comparison = GroupComparison(
        path, (name for each in compared.values() for name in each.values())
    )
    last = math.inf if path.fate == "settles" else float(path.times[-1])
    crossings, phases = {}, {}
    for family, members in compared.items():
        pairs = {}
        for a, b in itertools.combinations(members, 2):
            pairs[a, b] = comparison.crossings(members[a], members[b])
            crossings[f"{members[a]}-{members[b]}"] = pairs[a, b][0]
        phases[family] = _list_phases(list(members), pairs, last)
    return crossings, phases


def _list_phases(
    groups: Sequence[str], pairs: Mapping[tuple[str, str], tuple[list[float], int]], last: float
) -> list[Phase]:
    moments = np.sort([t for times, _ in pairs.values() for t in times])
    distinct = (
        np.diff(moments, append=np.inf) > 1e-9 * moments
    )  # equal groups cross a third at once
    phases = []
    for start, end in itertools.pairwise([0.0, *moments[distinct].tolist(), last]):
        below = dict.fromkeys(groups, 0)
        for (a, b), (times, sign) in pairs.items():
            if sign:
                below[a if sign * (-1) ** np.searchsorted(times, start, "right") > 0 else b] += 1
        order = tuple(sorted(groups, key=below.__getitem__))
        phases.append(Phase(start, end, order[0] if below[order[1]] else None, order))
    return phases


def compute_initial_slopes(path: Trajectory) -> dict[str, float]:
    """Each observable's derivative at t = 0: infinite if it starts like a root or with a jump.

    One that is sampled across a jump moves in small steps, and is left out.
    """
    dynamics, start = path.dynamics, path.states[0]
    velocity = dynamics.rhs(0, start)
    weights = np.array([-25, 48, -36, 16, -3]) / 12  # one-sided, of fourth order
    speed = np.abs(velocity).max() / (np.abs(start).max() or np.inf)
    steps = 0.05 / max(path.pace, speed if speed < 1e3 * path.pace else 0) / 3.0 ** np.arange(14)
    values = np.array(
        [[dynamics.observables(k * h, start + k * h * velocity) for k in range(5)] for h in steps]
    )
    slopes = np.einsum("k,hko->oh", weights, values - values[:, :1]) / steps
    found = {}
    for name, estimates, size in zip(
        dynamics.observable_names, slopes, np.abs(values[0]).max(axis=0), strict=True
    ):
        rounding = (1e-14 if dynamics.is_exact else 1e-11) * size / steps[1:]
        errors = np.nan_to_num(np.abs(np.diff(estimates)) + rounding, nan=np.inf)
        best = int(errors.argmin())
        if errors[best] <= 1e-4 * abs(estimates[best + 1]) + 1e-7 * size * path.pace:
            found[name] = (
                float(estimates[best + 1]) if abs(estimates[best + 1]) > errors[best] else 0.0
            )
        else:
            steepens = abs(estimates[-1]) > 10 * abs(estimates[-8])
            found[name] = math.copysign(math.inf, estimates[-1]) if steepens else math.nan
    if dynamics.code.sampled.get("observables", (True, False))[1]:
        for name in dynamics.sampled_observable_names:
            if not 0 < abs(found[name]) < math.inf:
                del found[name]
    return found
