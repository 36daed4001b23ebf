"""Runs of SGD made to a plan, and a theory judged against them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symdyn.check.plan import Level, Plan, flatten_states
from symdyn.check.statistics import Evidence, detect_escape, weigh_evidence
from symdyn.check.verdict import Finding, Statistics
from symdyn.core.errors import DivergenceError, RunError
from symdyn.core.progress import Progress
from symdyn.model.readouts import pick_entries
from symdyn.simulator.simulate import average_classes, list_classes, sample_runs
from symdyn.solve.accuracy import Column
from symdyn.solve.dynamics import Dynamics
from symdyn.solve.integrate import integrate

TEST_SIZE = 8192
_LOOKS = np.arange(12) / 12
"""Shares of the last time at which the runs are also looked at, for the start and for escapes."""

_SAMPLING_ERROR = 2e-3
_TOLERANCE = 1e-8  # of a step of the theory. No gap below 1e-6 counts as evidence.


@dataclass(frozen=True, eq=False)
class _RunSample:
    """``values`` holds the reported state and the observables, by run and by the whole-step time.

    ``starts`` are the first states, as the theory holds them. For a symmetric problem,
    ``scatter`` has by how much each entry of each array differs from the mean of its class.
    """

    times: np.ndarray
    values: np.ndarray
    starts: np.ndarray
    scatter: dict[str, np.ndarray]


class Trial:
    """The runs are made once, and any number of theories can then be judged."""

    def __init__(
        self,
        dynamics: Dynamics,
        plan: Plan,
        seed: int,
        jobs: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.dynamics, self.plan, self.size = dynamics, plan, len(dynamics.entries)
        self.times = np.union1d(plan.times, _LOOKS * plan.times[-1])
        share = plan.fine.pace / (plan.fine.pace + plan.coarse.pace)

        def sample(level: Level, seed: int, before: float, part: float) -> _RunSample:
            try:
                runs = sample_runs(
                    dynamics.instance.restore_units(),
                    self.times,
                    dim=level.dim,
                    flow_step=level.flow_step,
                    runs=plan.runs,
                    seed=seed,
                    jobs=jobs,
                    random_start=plan.random_start,
                    test_size=TEST_SIZE,
                    progress=progress and (lambda done: progress(before + part * done)),
                )
            except DivergenceError as error:
                advice = "a smaller flow step" if level.flow_step else "a larger dim"
                message = f"at d = {level.dim}, {error}; so may earlier times or {advice}"
                raise DivergenceError(message, error.time) from None
            declaration = dynamics.instance.declaration
            scatter = {
                name: x - x.mean(axis=-1, keepdims=True)
                for name, x in list_classes(runs, declaration)
            }
            runs = average_classes(runs, declaration)
            entries = [*dynamics.entries, *((name, ()) for name in dynamics.observable_names)]
            values = pick_entries(runs.values, entries)
            is_drawn = plan.random_start
            starts = flatten_states(dynamics, runs)[:, 0] if is_drawn else dynamics.start()[None]
            return _RunSample(runs.steps / level.pace, values, starts, scatter)

        self.coarse = sample(plan.coarse, 2 * seed + 1, 0, 1 - share)
        self.fine = sample(plan.fine, 2 * seed, 1 - share, share)

    def _predict(self, theory: Dynamics, sample: _RunSample) -> tuple[np.ndarray, np.ndarray]:
        """For all runs at once, or with random starts for each from its own; and the last path."""
        starts, tables = sample.starts if self.plan.random_start else [theory.start()], []
        for start in starts:
            path = integrate(theory.ode(sample.times[-1], _TOLERANCE, start), sample.times)
            observed = list(map(theory.observables, sample.times, path))
            tables.append(np.hstack([theory.read_entries(sample.times, path), observed]))
        return np.array(tables), path

    def judge(self, theory: Dynamics, significance: float) -> Statistics:
        plan, size, geometry = self.plan, self.size, self.dynamics.geometry
        (predicted, path), (other, _) = (self._predict(theory, x) for x in (self.fine, self.coarse))
        fine, coarse = self.fine.values - predicted, self.coarse.values - other
        typical = np.abs(self.fine.values).mean(axis=0)
        sizes = geometry.sizes(path if theory.instance.declaration.readouts else typical[:, :size])
        sizes = np.maximum.accumulate(np.maximum(theory.read_entries(self.times, sizes), 1e-140))
        paces = plan.fine.pace, plan.coarse.pace
        apart = detect_escape(fine[..., :size], coarse[..., :size], paces, sizes)
        for column, (name, _) in enumerate(self.dynamics.entries):
            if name in self.fine.scatter:  # units may go their own ways, alike in every run's mean
                apart |= detect_escape(
                    self.fine.scatter[name], self.coarse.scatter[name], paces, sizes[:, [column]]
                )
        if plan.random_start:
            # Here a wrong theory scatters the gaps too, so it must itself show the amplification.
            scatter = (predicted[..., :size].std(axis=0) / sizes).max(axis=1)
            apart &= scatter > 3 * scatter[0]
        escape = float(self.times[apart][0]) if apart.any() else None
        rows = np.flatnonzero(np.isin(self.times, plan.times) & (self.times < (escape or np.inf)))
        noise = fine.std(axis=0)[rows]
        change = np.maximum(
            *(np.abs(x - x[:, :1]).mean(axis=0)[rows] for x in (self.fine.values, predicted))
        )
        # Random starts give an overlap either sign, and its errors must not cancel in the mean.
        usual = np.where(predicted.mean(axis=0) < 0, -1, 1)
        signs, coarse_signs = (
            np.where(x < 0, -usual, usual) if plan.random_start else 1 for x in (predicted, other)
        )
        fine, coarse = (signs * fine)[:, rows], (coarse_signs * coarse)[:, rows]
        labels = self._labels()
        wrong = np.argwhere(~np.isfinite(fine + coarse).all(axis=0))
        if len(wrong):
            row, column = wrong[0]
            raise RunError(
                f"{labels[column][1]} is not a finite number at t = {self.times[rows[row]]:g}"
            )
        # An event that is rarer than a few in all the test inputs is not seen in any.
        unseen = 20 / (plan.runs * TEST_SIZE) * np.maximum(typical[rows, size:], 1)
        floor, observed = np.hstack([1e-6 * sizes[rows], unseen]), np.arange(len(labels)) >= size
        if theory.code.sampled:  # whose own error is no evidence
            rough = _SAMPLING_ERROR * np.hstack([sizes * theory.is_sampled, typical[:, size:]])
            floor = np.maximum(floor, rough[rows])
        evidence = weigh_evidence(fine, coarse, paces[0] / paces[1], floor, significance, observed)
        moves = change > np.maximum(floor, 3 * noise)
        shares = np.where(moves, evidence.detectable, np.inf) / np.where(moves, change, 1)
        values = (signs * predicted).mean(axis=0)[rows]
        findings = self._findings(self.times[rows], values, evidence, shares, significance)
        return Statistics(plan, significance, evidence.comparisons, tuple(findings), escape)

    def _findings(
        self,
        times: np.ndarray,
        values: np.ndarray,
        evidence: Evidence,
        shares: np.ndarray,
        significance: float,
    ) -> Iterator[Finding]:
        labels = self._labels()
        for name in dict.fromkeys(name for name, _ in labels) if len(times) else ():
            own = np.array([each == name for each, _ in labels])
            at, finest = _find_most_telling(evidence, own), float(shares[:, own].min())
            failing = times[(evidence.p[:, own] < significance).any(axis=1)]
            yield Finding(
                name=name,
                observable=at[1] >= self.size,
                entry=labels[at[1]][1],
                t=float(times[at[0]]),
                theory=float(values[at]),
                sgd=float(values[at] + evidence.gap[at]),
                standard_error=float(evidence.error[at]),
                allowance=float(evidence.allowance[at]),
                p=float(evidence.p[at]),
                detectable=float(evidence.detectable[at]),
                resolution=finest if finest < np.inf else None,
                disagrees_from=float(failing[0]) if len(failing) else None,
            )

    def _labels(self) -> list[tuple[str, str]]:
        """For each column, the name of its quantity and of its entry."""
        entries = [(name, Column(name, index).label) for name, index in self.dynamics.entries]
        return entries + [(name, name) for name in self.dynamics.observable_names]


def _find_most_telling(evidence: Evidence, columns: np.ndarray) -> tuple[int, int]:
    """The time and the entry with the greatest gap against what chance and bias explain."""
    strength = evidence.score + np.abs(evidence.gap) / evidence.detectable
    least = evidence.p == evidence.p[:, columns].min()
    row, column = np.unravel_index(np.where(columns & least, strength, -1).argmax(), strength.shape)
    return int(row), int(column)
