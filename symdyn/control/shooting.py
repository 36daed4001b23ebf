"""A protocol's objective and constraints, with their exact gradients, on a fixed mesh of steps.

The steps do not change during one run of an optimiser. So what it sees is smooth, and the gradients
are those of the steps themselves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symdyn.control.code.shooting import STAGES
from symdyn.control.functions import ControlFunctions, Differentiable
from symdyn.core.errors import UnsupportedError

MAX_STEPS = 40_000
LEAST_CHECKPOINTS = 64
MAX_STAGE_ENTRIES = 50_000_000
_REACH = 0.2  # of the bounds' width, within which steps are kept stable
_STABLE_STEP = 2.5  # times the fastest rate. The method's limit is 3.7.
_MOST_HALVINGS, _MOST_FAILURES = 30, 4


def divide_intervals(edges: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ``edges``, with each interval between them cut into so many equal parts."""
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    lengths = np.repeat(np.diff(edges) / counts, counts)
    return np.append(np.repeat(edges[:-1], counts) + within * lengths, edges[-1])


def divide_evenly(edges: np.ndarray, least: int) -> np.ndarray:
    """The same, into at ``least`` so many parts in all."""
    count = len(edges) - 1
    return divide_intervals(edges, np.full(count, -(-least // count)))


class Shot(NamedTuple):
    """One run under a protocol. It is complete if it has ``taken`` all steps."""

    protocol: np.ndarray
    rows: np.ndarray
    states: np.ndarray
    stages: np.ndarray
    errors: np.ndarray
    taken: int

    @property
    def is_complete(self) -> bool:
        return self.taken == len(self.errors)

    def measure_errors(self) -> np.ndarray:
        """That of each step that was taken, relative to the size of the state around it.

        An entry counts as no smaller than a thousandth of its largest value.
        """
        sizes = np.abs(self.states[: self.taken + 1])
        peaks = sizes.max(axis=0)
        floors = 1e-3 * np.maximum(peaks, 1e-6 * peaks[:-1].max()) + 1e-300
        floors[-1] = max(peaks[-1], floors[-1])  # the running cost's integral starts from nothing
        allowed = np.maximum(np.maximum(sizes[1:], sizes[:-1]), floors)
        return np.nan_to_num(np.abs(self.errors[: self.taken]) / allowed, nan=np.inf).max(axis=1)


@dataclass(frozen=True, eq=False)
class Shooter:
    """The ``nodes`` of the steps include the ``edges`` of the pieces, and the model's own breaks.

    Its results are, in order: the objective's terms, each with the running cost's integral; the
    terms of the constraints at the end; and those of the others at each of the `checkpoints`.
    """

    functions: ControlFunctions
    edges: np.ndarray
    nodes: np.ndarray

    @cached_property
    def pieces(self) -> np.ndarray:
        """That of each step."""
        return np.searchsorted(self.edges, self.nodes[:-1], side="right") - 1

    @cached_property
    def checkpoints(self) -> list[tuple[int, int]]:
        """The nodes at which path constraints are held, latest first, each with its piece.

        They are the ends of the pieces or of parts of them, and also their beginnings if a
        constraint can jump there.
        """
        if not self.functions.goals.path:
            return []
        places = np.searchsorted(self.nodes, divide_evenly(self.edges, LEAST_CHECKPOINTS))
        points = {(node, int(self.pieces[node - 1])) for node in places[1:].tolist()}
        if self.functions.can_path_jump:
            points |= {(node, int(self.pieces[node])) for node in places[:-1].tolist()}
        return sorted(points, reverse=True)

    def shoot(self, protocol: np.ndarray) -> Shot:
        dynamics, count = self.functions.dynamics, len(self.pieces)
        rows, states = self.functions.pack_rows(protocol), np.zeros((count + 1, dynamics.size + 1))
        stages, errors = (
            np.empty((count, STAGES, dynamics.size)),
            np.zeros((count, dynamics.size + 1)),
        )
        states[0, :-1] = self.functions.start
        forwards = self.functions.shooting["shoot_forwards"]
        taken = forwards(self.nodes, self.pieces, rows, states, stages, errors)
        return Shot(protocol, rows, states, stages, errors, taken)

    def _list_points(self, shot: Shot) -> list[tuple[Differentiable, int, int, tuple]]:
        """Each function that gives results, with its node, its piece and its arguments."""
        functions, last = self.functions, (len(self.pieces), len(self.edges) - 2)
        places = [(functions.final, *last), *((functions.path, *x) for x in self.checkpoints)]
        return [
            (function, node, piece, (self.nodes[node], shot.states[node, :-1], shot.rows[piece]))
            for function, node, piece in places
        ]

    def measure_results(self, shot: Shot) -> np.ndarray:
        results = np.concatenate([x.values(*at) for x, _, _, at in self._list_points(shot)])
        results[: self.functions.goals.count_terms()] += shot.states[-1, -1]
        return results

    def compute_gradients(self, shot: Shot) -> np.ndarray:
        """Those of the results, by each control on each piece."""
        functions, points = self.functions, self._list_points(shot)
        slopes = [x.by_state(*at) for x, _, _, at in points]
        counts = list(map(len, slopes))
        places, own = (np.repeat([point[k] for point in points], counts) for k in (1, 2))
        costates = np.column_stack([np.vstack(slopes), np.zeros(len(places))])
        costates[: functions.goals.count_terms(), -1] = 1
        gradients = np.zeros((len(places), len(shot.rows), len(functions.columns)))
        direct = np.vstack([x.by_parameters(*at)[:, functions.columns] for x, _, _, at in points])
        gradients[np.arange(len(places)), own] = direct
        steps = self.nodes, self.pieces, shot.rows, shot.stages
        functions.shooting["shoot_backwards"](
            *steps, functions.columns, places, costates, gradients
        )
        if not functions.controls.followers:
            return gradients
        chain = functions.controls.differentiate_moving(shot.protocol)
        return np.einsum("rpm,pmc->rpc", gradients, chain)

    def suits(self, protocol: np.ndarray, tolerance: float) -> bool:
        """Whether the steps are accurate for a protocol, and no instability has hemmed it in."""
        shot = self.shoot(protocol)
        is_stable = (self._count_stable_steps(shot, shot.taken, 0.0) == 1).all()
        return bool(is_stable and shot.measure_errors().max() < tolerance)

    def fit_steps(self, protocol: np.ndarray, tolerance: float) -> "Shooter | None":
        """The same with steps that are stable and accurate for a protocol. None if it diverges."""
        shooter, failures, is_stable = self, 0, False
        for _ in range(_MOST_HALVINGS):
            shot = shooter.shoot(protocol)
            errors = shot.measure_errors()
            wild = int(np.append(errors > 1, True).argmax())
            counts = np.ones(len(shot.errors), int)
            if not (is_stable and shot.is_complete):
                counts = shooter._count_stable_steps(shot, wild, _REACH)
            if is_stable := bool((counts == 1).all()):
                counts[: shot.taken] = np.ceil((errors / tolerance) ** 0.2).clip(1, 4)
            if is_stable and not shot.is_complete:
                counts[wild:] = 2
                if (failures := failures + 1) > _MOST_FAILURES or counts.sum() > MAX_STEPS:
                    return None
            if (counts == 1).all():
                return shooter
            shooter = shooter._divide_steps(counts)
        return shooter if shooter.shoot(protocol).is_complete else None

    def _count_stable_steps(self, shot: Shot, last: int, share: float) -> np.ndarray:
        """For each step, up to four, so that the fastest mode is stable.

        The controls may move by a ``share`` of their range. The modes are found at up to 32 nodes,
        none of them beyond the ``last`` that is sound.
        """
        functions, count = self.functions, len(self.pieces)
        controls, ends = (
            functions.controls,
            np.unique(np.linspace(1, count, 32).round().astype(int)),
        )
        own, reach = shot.protocol[self.pieces[ends - 1]], share * (controls.highs - controls.lows)
        nearby = (np.clip(own + k * reach, controls.lows, controls.highs) for k in (-1, 0, 1))
        rows, sound = (
            np.stack(list(map(functions.pack_rows, nearby)), axis=1),
            np.minimum(ends, last),
        )
        matrices = [
            [functions.rates.by_state(self.nodes[node], shot.states[node, :-1], p) for p in vectors]
            for node, vectors in zip(sound, rows, strict=True)
        ]
        finite = np.nan_to_num(matrices, posinf=0, neginf=0)
        fastest = np.abs(np.linalg.eigvals(finite)).max(axis=(1, 2))
        rates = fastest[np.searchsorted(ends, np.arange(1, count + 1))]
        return np.ceil(np.diff(self.nodes) * rates / _STABLE_STEP).clip(1, 4).astype(int)

    def _divide_steps(self, counts: np.ndarray) -> "Shooter":
        total = counts.sum()
        if total > MAX_STEPS or STAGES * total * self.functions.dynamics.size > MAX_STAGE_ENTRIES:
            raise UnsupportedError(
                f"one run needs more than {min(total - 1, MAX_STEPS):,} steps, since its fastest "
                "mode is far faster than the run is long; end sooner, or lower the bounds of a rate"
            )
        return replace(self, nodes=divide_intervals(self.nodes, counts))
