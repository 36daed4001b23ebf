"""The search for a protocol: the best constants, descents from several starts, and finer pieces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from symdyn.control.descent import FEASIBLE, Candidate, Descent, Effort, Yardsticks, judge_shot
from symdyn.control.functions import ControlFunctions
from symdyn.control.request import ControlRequest
from symdyn.control.shooting import LEAST_CHECKPOINTS, Shooter, divide_evenly
from symdyn.core.arguments import check_choice, check_seed, check_whole_number
from symdyn.core.errors import RunError, UnsupportedError
from symdyn.core.progress import Progress
from symdyn.model.schedule import find_breaks
from symdyn.model.staircase import Staircase

FIRST_PIECES, MOST_PIECES = 32, 256
MAX_FIXED_PIECES = 512
MOST_VARIABLES = 384
"""Controls times pieces, if there are constraints. SLSQP's work grows as the cube of that."""
SETTLED = 1e-7
"""The change of the value, relative, at which the pieces are no longer halved."""
_FOR_CONSTANTS = Effort(100, 1e-13, 1.0)
_FROM_AFAR = Effort(150, 1e-9, 30.0)
_FROM_NEARBY = Effort(300, 1e-11, 3000.0)
_MANY_VALUES, _FOR_MANY_VALUES = 128, Effort(120, 1e-11, 3000.0)
_STEP_ERROR = 1e-6
_MOST_REFITS = 3
_SETBACK = 1e-3  # of the value: more than finer checks of the constraints should cost
_STALL, _SHAKE = 1e-10, 0.1  # a gain that counts as none, and the share of noise in a new start
_NUDGE = 1e-4  # of the bounds' width
_PROBES = 12  # constants that are tried, for each control
_MOST_ALIGNED = 16  # of the model's own breaks, which become edges


@dataclass(frozen=True)
class SearchPlan:
    """Without a number of ``pieces`` they are refined. There are so many scattered ``starts``."""

    pieces: int | None
    mesh: str
    starts: int
    seed: int


def read_plan(pieces: Any, mesh: Any, starts: Any, seed: Any) -> SearchPlan:
    return SearchPlan(
        None if pieces is None else check_whole_number(pieces, "pieces", 1, MAX_FIXED_PIECES),
        check_choice(mesh, "mesh", ("cosine", "uniform")),
        check_whole_number(starts, "starts", 0, 1000),
        check_seed(seed),
    )


@dataclass(frozen=True, eq=False)
class ProtocolSearch:
    functions: ControlFunctions
    request: ControlRequest
    plan: SearchPlan
    refusals: list[UnsupportedError] = field(default_factory=list)
    """Why some protocols could not be tried."""

    @cached_property
    def _breaks(self) -> np.ndarray:
        return find_breaks(self.functions.dynamics.instance, self.request.until)

    def place_edges(self, count: int) -> np.ndarray:
        """A cosine mesh is finest at both ends, where a protocol tends to change fastest."""
        shares = np.linspace(0, 1, count + 1)
        if self.plan.mesh == "cosine":
            shares = np.sin(np.pi * shares / 2) ** 2
        edges = self.request.until * shares
        if count > 1 and len(self._breaks) <= _MOST_ALIGNED:
            for time in self._breaks:
                nearest = 1 + np.abs(edges[1:-1] - time).argmin()
                edges[nearest] = edges[nearest] if edges[nearest] in self._breaks else time
        return edges

    def _fit_shooter(self, edges: np.ndarray, protocol: np.ndarray) -> Shooter | None:
        marks = divide_evenly(edges, LEAST_CHECKPOINTS if self.functions.goals.path else 16)
        nodes = np.union1d(marks, self._breaks)
        try:
            return Shooter(self.functions, edges, nodes).fit_steps(protocol, _STEP_ERROR)
        except UnsupportedError as error:
            self.refusals.append(error)
            return None

    @cached_property
    def _means(self) -> dict[int, float]:
        return {list(self.request.bounds).index(x): mean for x, mean in self.request.mean.items()}

    @cached_property
    def _probes(self) -> list[Candidate]:
        """Constants all over the bounds that do not diverge. Constraints have no sizes yet."""
        controls, goals, edges = self.functions.controls, self.functions.goals, self.place_edges(1)
        generator, count = np.random.default_rng(0), _PROBES * len(controls.bounds)
        ladder = np.append(np.linspace(0.1, 0.9, count - 3), [0.003, 0.01, 0.03])
        shares = np.transpose([generator.permutation(ladder) for _ in controls.bounds])
        points = np.vstack(
            [controls.present, controls.lows + shares * (controls.highs - controls.lows)]
        )
        points[:, list(self._means)] = list(self._means.values())
        sticks = Yardsticks(np.ones(len(goals.final) + len(goals.path) - goals.count_terms()), {})
        found = []
        for point in np.unique(points, axis=0):
            shooter = self._fit_shooter(edges, point[None])
            if (
                shooter
                and np.isfinite(
                    results := shooter.measure_results(shot := shooter.shoot(point[None]))
                ).all()
            ):
                found.append(judge_shot(shooter, shot, results, sticks))
        if not found:
            raise next(iter(self.refusals), None) or RunError(
                "with every constant that was tried the run diverges, or the objective or a "
                "constraint is not a finite number; narrow the bounds, or end sooner"
            )
        return found

    @cached_property
    def sticks(self) -> Yardsticks:
        values = np.array([each.value for each in self._probes])
        sizes = np.median(np.abs([each.excesses for each in self._probes]), axis=0)
        spans_decades = 0 < 30 * values.min() < values.max()
        return Yardsticks(np.where(sizes > 0, sizes, 1.0), self._means, spans_decades)

    def descend(self, edges: np.ndarray, protocol: np.ndarray, effort: Effort) -> Candidate | None:
        """An optimiser exploits the errors of the steps, so those are fitted again after it."""
        sound = []
        for attempt in range(_MOST_REFITS + 1):
            if not (shooter := self._fit_shooter(edges, protocol)):
                break
            shot = shooter.shoot(protocol)
            if np.isfinite(results := shooter.measure_results(shot)).all():
                sound.append(judge_shot(shooter, shot, results, self.sticks))
            if attempt == _MOST_REFITS:
                break
            if not (found := self._descend_on_steps(shooter, protocol, effort)):
                break
            if shooter.suits(protocol := found.protocol, 30 * _STEP_ERROR):
                sound.append(found)
                break
        return min(reversed(sound), key=lambda each: each.rank, default=None)

    def _descend_on_steps(
        self, shooter: Shooter, protocol: np.ndarray, effort: Effort
    ) -> Candidate | None:
        """An optimiser that breaks down, or misses the constraints, tries again less boldly."""
        found = Descent(shooter, protocol, self.sticks, effort).run()
        if not found or effort.boldness <= 1 or (found.ending != "broken" and not found.rank[0]):
            return found
        other = self._descend_on_steps(
            shooter, protocol, effort._replace(boldness=effort.boldness / 100)
        )
        return min(
            filter(None, (other, found)), key=lambda each: (each.ending == "broken", each.rank)
        )

    def find_best_constants(self) -> Candidate:
        def rank(probe: Candidate) -> tuple[float, float]:
            return max([0.0, *probe.excesses / self.sticks.sizes]), probe.value

        probes = sorted(self._probes, key=rank)
        found = [self.descend(x.edges, x.protocol, _FOR_CONSTANTS) for x in probes[:3]]
        first = probes[0]._replace(violation=rank(probes[0])[0])
        return min([*filter(None, found), first], key=lambda each: each.rank)

    def _scatter_protocols(self, edges: np.ndarray, constants: np.ndarray) -> Iterator[np.ndarray]:
        """Broken lines through a few random values. One that diverges is drawn to the constants."""
        controls, generator = self.functions.controls, np.random.default_rng(self.plan.seed)
        middles = (edges[1:] + edges[:-1]) / (2 * edges[-1])
        for number in range(self.plan.starts):
            knots = np.linspace(0, 1, 2 + number // 2 % 6)
            if number % 2 == 0:
                draws = generator.uniform(size=(len(controls.bounds), len(knots)))
            else:
                draws = 1 - draws
            shares = np.transpose([np.interp(middles, knots, each) for each in draws])
            protocol = controls.lows + shares * (controls.highs - controls.lows)
            for _ in range(5):
                if self._fit_shooter(edges, protocol):
                    yield protocol
                    break
                protocol = (protocol + constants) / 2

    @property
    def _has_constraints(self) -> bool:
        goals = self.functions.goals
        return bool(len(goals.final) > 1 or goals.path or self._means)

    def count_most_pieces(self) -> int:
        goals, count = self.functions.goals, len(self.request.bounds)
        most = MOST_VARIABLES // max(count, 2 if goals.path else 1)
        return min(MOST_PIECES, most) if self._has_constraints else MOST_PIECES

    def refine(self, constants: Candidate, progress: Progress | None) -> list[Candidate]:
        """The best protocol at each number of pieces, or with a fixed number after each descent."""
        count = self.plan.pieces or min(FIRST_PIECES, self.count_most_pieces() // 2)
        edges = self.place_edges(count)
        steady = constants._replace(edges=edges, protocol=np.repeat(constants.protocol, count, 0))
        starts, found = [steady.protocol, *self._scatter_protocols(edges, constants.protocol)], []
        self.refusals.clear()  # a wild trial matters only if a descent leads there
        for number, start in enumerate(starts, 1):
            found.append(self.descend(edges, start, _FROM_AFAR))
            if progress:
                progress(0.5 * number / len(starts))
        leaders = sorted([*filter(None, found), steady], key=lambda each: each.rank)[:2]
        levels = [self._improve(leaders[0], edges)]
        if self.plan.pieces:
            return [leaders[0], *levels]
        while 2 * count <= self.count_most_pieces():
            edges = self.place_edges(count := 2 * count)
            rivals = [levels[-1], *leaders[1:]] if len(levels) == 1 else [levels[-1]]
            levels.append(min((self._improve(x, edges) for x in rivals), key=lambda x: x.rank))
            if progress:
                progress(0.5 + 0.5 * count / self.count_most_pieces())
            if _has_settled(levels):
                break
        return levels

    def _improve(self, coarse: Candidate, edges: np.ndarray) -> Candidate:
        middles = (edges[1:] + edges[:-1]) / 2
        protocol = Staircase(coarse.edges, coarse.protocol).sample(middles)
        is_costly = protocol.size > _MANY_VALUES and self._has_constraints
        effort = _FOR_MANY_VALUES if is_costly else _FROM_NEARBY
        found = self.descend(edges, protocol, effort)
        if found and found.value > coarse.value + _SETBACK * abs(coarse.value):
            other = self.descend(edges, protocol, effort._replace(boldness=1.0))
            found = min(filter(None, (found, other)), key=lambda each: each.rank)
        if found and abs(found.value - coarse.value) <= _STALL * abs(coarse.value):
            found = self._shake(found, effort)
        return found or coarse._replace(ending="broken")

    def _shake(self, stalled: Candidate, effort: Effort) -> Candidate:
        """An optimiser cannot leave a kink, as of abs(u) at 0, though other values could gain."""
        controls, generator = self.functions.controls, np.random.default_rng(self.plan.seed)
        noise = generator.uniform(controls.lows, controls.highs, stalled.protocol.shape)
        start = (1 - _SHAKE) * stalled.protocol + _SHAKE * noise
        found = self.descend(stalled.edges, start, effort._replace(boldness=_FROM_AFAR.boldness))
        if not found or found.rank[0]:
            return stalled
        margin = _STALL * abs(stalled.value) * (1 if stalled.ending == "broken" else -1)
        return found if stalled.rank[0] or found.value < stalled.value + margin else stalled

    def measure_usual_value(self) -> float:
        return float(np.median(np.abs([each.value for each in self._probes])))

    def borders_on_undefined(self, found: Candidate) -> bool:
        """Whether the objective stops being finite just downhill, as log(x) does near x = 0."""
        if not (shooter := self._fit_shooter(found.edges, found.protocol)):
            return False
        controls, terms = self.functions.controls, self.functions.goals.count_terms()
        shot = shooter.shoot(found.protocol)
        slopes = shooter.compute_gradients(shot)[shooter.measure_results(shot)[:terms].argmax()]
        nudge = _NUDGE * (controls.highs - controls.lows) * np.sign(np.nan_to_num(slopes))
        shot = shooter.shoot(np.clip(found.protocol - nudge, controls.lows, controls.highs))
        return shot.is_complete and not np.isfinite(shooter.measure_results(shot)[:terms]).all()


def estimate_change(levels: list[Candidate]) -> float:
    """A halving may gain nothing by chance, so a quarter of the one before it counts too."""
    changes = np.abs(np.diff([each.value for each in levels if each.violation <= FEASIBLE]))
    return float(max([changes[-1], *changes[-2:-1] / 4])) if len(changes) else np.inf


def _has_settled(levels: list[Candidate]) -> bool:
    coarse, fine = levels[-2:]
    if fine.violation > FEASIBLE:
        return fine.violation > 0.7 * coarse.violation
    if abs(fine.value - coarse.value) <= _STALL * abs(fine.value):
        return False  # at a jump between the bounds, only a nearer edge gains anything
    return len(levels) > 2 and estimate_change(levels) <= SETTLED * abs(fine.value)
