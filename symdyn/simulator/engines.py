"""The two ways to hold and advance a group of runs, and their quick forms for plain SGD.

Both follow the same Markov chain.
"""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from symdyn.model.declaration import NOISE, TIME
from symdyn.simulator.code import lanes, routines
from symdyn.simulator.code.draws import STREAM_ROWS
from symdyn.simulator.code.kernels import FIRST_FIELD
from symdyn.simulator.setup import Purpose, Setup

WIDTH = lanes.WIDTH
State = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The random streams, the trained vectors and the scalars of a group, laid out for a kernel."""


class Reading(NamedTuple):
    """By run: the trained units' overlaps with all units, the scalars, and any second moments.

    The overlaps and the moments have a second axis along `Setup.weightings`.
    """

    overlaps: np.ndarray
    scalars: np.ndarray
    moments: np.ndarray


def realise_overlaps(gram: np.ndarray) -> np.ndarray:
    """Rows with the overlaps ``gram``, in as few dimensions as its rank."""
    lengths = np.sqrt(np.diag(gram))
    if not lengths.any():
        return np.zeros((len(gram), 0))
    divisors = np.where(lengths > 0, lengths, 1)
    cosines = gram / divisors / divisors[:, None]
    factor, order, rank, _ = lapack.dpstrf(cosines, lower=True, tol=4e-16 * (len(gram) + 4))
    return np.tril(factor)[np.argsort(order), :rank] * lengths[:, None]


class Engine(ABC):
    """``batch`` runs advance together, and take ``batch_bytes`` and ``step_cost`` nanoseconds.

    The costs are rough. They choose an engine and the length of a stretch between two looks at
    Ctrl-C, and come from sizes alone so that no result depends on a clock.
    """

    name: str
    batch: int
    width = WIDTH  # of the lanes that its kernel computes in
    batch_bytes: int
    step_cost: float
    least_dim: int

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.trained, self.given = setup.trained_count, setup.unit_count - setup.trained_count
        self.formula_cost = 30 + 15 * setup.passes(setup.problem.formulas())

    @cached_property
    def _model(self) -> tuple[Any, ...]:
        setup, problem = self.setup, self.setup.problem
        return (
            *(routines.find_address(problem, name, self.width) for name in ("choose", "respond")),
            *(setup.p, self._list_radii(np.diag(setup.gram)), setup.pace),
            int(str(NOISE) in setup.random_names(problem.formulas())),
            int(len(problem.inputs.clusters) > 1 or any(x.has(TIME) for x in problem.formulas())),
            int(problem.inputs.is_centred),
        )

    def _list_radii(self, squares: np.ndarray) -> np.ndarray:
        """The squared length to which each trained unit is rescaled, or 0 if it is free."""
        radii = np.zeros(self.trained)
        for update in self.setup.problem.step.updates:
            if update.keeps_length:
                units = self.setup.units[update.layer.name]
                radii[units] = squares[units]
        return radii

    @property
    def kernel_name(self) -> str:
        return f"{self.name}_steps"

    def _words(self, runs: range, streams: int) -> np.ndarray:
        """Starts for ``streams`` generators a run, as the bits of floats."""
        size = STREAM_ROWS * streams
        source = self.setup.generator(Purpose.TRAINING, skip=runs.start * size).bit_generator
        return source.random_raw((len(runs), STREAM_ROWS, streams)).view(np.float64)

    def _rescale(self, vectors: np.ndarray) -> np.ndarray:
        lengths = np.sqrt(np.diag(self.setup.gram)[: self.trained])
        return vectors * (lengths / np.linalg.norm(vectors, axis=1))[:, None]

    def work(self) -> tuple[np.ndarray, ...]:
        """Scratch memory for one thread."""
        values = self.setup.values()
        parts = len(values) - FIRST_FIELD
        shared = values, lanes.zeros(1 + 2 * parts), lanes.zeros(parts), self.setup.tables()
        return *shared, *self._own_work()

    def advance(self, state: State, work: tuple[np.ndarray, ...], first: int, last: int) -> int:
        """Take the steps from ``first`` to ``last``; return ``last``, or where a run diverged."""
        kernel = routines.load_kernel(self.kernel_name, self.width)
        return int(kernel(self._model, work, self.fixed, state, self.setup.dim, first, last))

    def weigh_fixed(self, t: float) -> np.ndarray:
        """The overlaps of the fixed vectors, for each of `Setup.weightings`."""
        return self.setup.gram[None, self.trained :, self.trained :]

    @abstractmethod
    def read(self, state: State, count: int, t: float) -> Reading:
        """The state of the first ``count`` runs."""

    @property
    @abstractmethod
    def fixed(self) -> Any:
        """The fixed vectors, as the kernel reads them."""

    @abstractmethod
    def start(self, runs: range) -> State: ...

    @abstractmethod
    def _own_work(self) -> tuple[np.ndarray, ...]: ...


def _read_plain_state(vectors: np.ndarray, fixed: np.ndarray, scalars: np.ndarray) -> Reading:
    blocks = vectors @ vectors.mT, vectors[..., : fixed.shape[1]] @ fixed.T
    return Reading(np.concatenate(blocks, axis=2)[:, None], scalars, np.zeros((len(vectors), 1, 0)))


class FullEngine(Engine):
    """Every coordinate of every vector."""

    name, batch = "full", 1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.blocks = -(-setup.dim // WIDTH)
        self.batch_bytes = 8 * WIDTH * self.blocks * (setup.unit_count + 1)
        rows = self.blocks * (12 + 1.5 * self.trained + 0.5 * self.given)
        self.step_cost = self.formula_cost + 5 * setup.unit_count + rows
        declared = slice(self.trained * setup.random_start, None)
        self.vectors = realise_overlaps(setup.gram[declared, declared])
        self.least_dim = self.vectors.shape[1]

    @cached_property
    def fixed(self) -> np.ndarray:
        fixed = lanes.zeros(self.given, self.blocks)
        self._flat(fixed)[:, : self.least_dim] = self.vectors[len(self.vectors) - self.given :]
        return fixed

    def _flat(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.reshape(*vectors.shape[:-2], self.blocks * WIDTH)

    def start(self, runs: range) -> State:
        setup = self.setup
        streams = lanes.zeros(len(runs), STREAM_ROWS)
        streams[:] = self._words(runs, WIDTH)
        weights = lanes.zeros(len(runs), self.trained, self.blocks)
        if setup.random_start:
            for vectors, run in zip(self._flat(weights), runs, strict=True):
                normals = setup.generator(Purpose.START, run).normal(size=(self.trained, setup.dim))
                vectors[:, : setup.dim] = self._rescale(normals)
        else:
            self._flat(weights)[..., : self.least_dim] = self.vectors[: self.trained]
        return streams, weights, np.tile(setup.scalar_start, (len(runs), 1))

    def _own_work(self) -> tuple[np.ndarray, np.ndarray]:
        inside = lanes.zeros(1)
        inside[0, : self.setup.dim - (self.blocks - 1) * WIDTH] = 1
        return lanes.zeros(self.blocks + 2), inside

    def read(self, state: State, count: int, t: float) -> Reading:
        fixed = self._flat(self.fixed)[:, : self.least_dim]
        return _read_plain_state(self._flat(state[1])[:count], fixed, state[2][:count])


class ReducedEngine(Engine):
    """Coordinates in a frame that moves with the vectors, at a cost that does not depend on d."""

    name, batch = "reduced", WIDTH

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.present = np.flatnonzero(np.diag(setup.gram)[self.trained :] > 0)
        self.rank = len(self.present)
        self.least_dim = self.size = self.rank + self.trained
        self.batch_bytes = 8 * WIDTH * self.trained * (self.size + 1)
        products = self.trained * (2.5 * self.trained + self.rank) + self.rank**2 / 2
        self.step_cost = self.formula_cost + 15 * self.size + 20 * self.trained + products

    @cached_property
    def _triangle(self) -> np.ndarray:
        """The fixed vectors that are not zero, then the trained ones, in the frame."""
        order = np.r_[self.trained + self.present, : self.trained]
        vectors = realise_overlaps(self.setup.gram[np.ix_(order, order)])
        padded = np.pad(vectors, ((0, 0), (0, self.size - vectors.shape[1])))
        return np.transpose(np.linalg.qr(padded.T, mode="r"))

    @cached_property
    def fixed(self) -> np.ndarray:
        fixed = np.zeros((self.given, self.rank))
        fixed[self.present] = self._triangle[: self.rank, : self.rank]
        return fixed

    def _draw(self, run: int) -> np.ndarray:
        """Random vectors in the frame that they span, by Bartlett's decomposition."""
        generator = self.setup.generator(Purpose.START, run)
        vectors = np.tril(generator.normal(size=(self.trained, self.size)), self.rank - 1)
        degrees = self.setup.dim - np.arange(self.rank, self.size)
        np.fill_diagonal(vectors[:, self.rank :], np.sqrt(generator.chisquare(degrees)))
        return self._rescale(vectors)

    def start(self, runs: range) -> State:
        batches, zeros = -(-len(runs) // self.width), partial(lanes.zeros, width=self.width)
        # Spare lanes repeat the last run, so that they cannot diverge unless it does.
        members = np.minimum(np.arange(batches * self.width), len(runs) - 1).reshape(batches, -1)
        streams = zeros(batches, STREAM_ROWS + 1)  # and a row for a normal left over
        streams[:, :-1] = np.moveaxis(self._words(runs, 1)[members, :, 0], 1, -1)
        frames = zeros(batches, self.trained, self.size + 1)
        if self.setup.random_start:
            frames[:, :, :-1] = np.moveaxis(np.array(list(map(self._draw, runs)))[members], 1, -1)
        else:
            frames[:, :, :-1] = self._triangle[self.rank :, :, None]
        scalars = zeros(batches, len(self.setup.scalar_start))
        scalars[:] = self.setup.scalar_start[:, None]
        return streams, frames, scalars

    def _own_work(self) -> tuple[np.ndarray, np.ndarray]:
        return lanes.zeros(self.size + 3), lanes.zeros(4 * self.trained)

    def read(self, state: State, count: int, t: float) -> Reading:
        frames, scalars = (
            np.ascontiguousarray(np.moveaxis(x, -1, 1)).reshape(len(x) * self.width, *x.shape[1:-1])
            for x in state[1:]
        )
        return _read_plain_state(frames[:count], self.fixed, scalars[:count])


class LoneEngine(ReducedEngine):
    """The reduced engine for a single run, with the same digits and no idle lanes."""

    batch = width = 1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.step_cost /= 2
