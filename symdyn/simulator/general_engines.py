"""The two engines for any step on any inputs. See `symdyn.simulator.code.general_kernels`."""

from functools import cached_property
from typing import Any

import numpy as np

from symdyn.model.declaration import TIME
from symdyn.simulator.code import lanes, routines
from symdyn.simulator.code.draws import STREAM_ROWS
from symdyn.simulator.coordinates import Coordinates
from symdyn.simulator.engines import WIDTH, Engine, Reading, State, realise_overlaps
from symdyn.simulator.setup import Purpose

_OPTIMIZERS = ("sgd", "sign", "rmsprop", "adam")  # as the kernels number them


class GeneralEngine(Engine):
    def __init__(self, coordinates: Coordinates) -> None:
        super().__init__(setup := coordinates.setup)
        self.coordinates, self.step = coordinates, setup.problem.step
        self.inputs = round(setup.instance.value(self.step.batch))
        self.mixes = any(update.along for update in self.step.updates)
        self.parts = setup.unit_count + len(setup.scalar_start)
        self.outputs = self.parts + (self.trained * setup.unit_count if self.mixes else 0)
        self.least_dim = 1

    @property
    def kernel_name(self) -> str:
        return f"general_{self.name}_steps"

    @cached_property
    def _model(self) -> tuple[Any, ...]:
        setup, problem = self.setup, self.setup.problem
        is_timed = any(variance.has(TIME) for variance in problem.inputs.variances)
        counts = self.inputs, _OPTIMIZERS.index(self.step.optimizer), setup.random_count
        flags = *counts, int(self.mixes), int(problem.reads_state), int(is_timed)
        addresses = (routines.find_address(problem, x) for x in ("choose", "respond", "scatter"))
        return *addresses, setup.p, self._list_radii(self._squared_lengths), setup.pace, flags

    @cached_property
    def _squared_lengths(self) -> np.ndarray:
        return np.diag(self.coordinates.grams.sum(axis=0))

    def work(self) -> tuple[np.ndarray, ...]:
        setup = self.setup
        rooms = 4 + 2 * self.parts, self.outputs
        spare = lanes.zeros(max(setup.random_count, self.trained) + 2)
        shared = setup.values(), *map(lanes.zeros, rooms), setup.tables(), spare, lanes.zeros(2)
        return *shared, *self._own_work()

    def _list_weights(self, t: float) -> np.ndarray:
        """By weighting and block."""
        return np.array([self.coordinates.evaluate(each, t) for each in self.setup.weightings])

    def _rescale(self, vectors: np.ndarray) -> np.ndarray:
        """The units are the second last axis, after any of blocks."""
        squares = (vectors**2).sum(axis=-1).reshape(-1, self.trained).sum(axis=0)
        ratios = self._squared_lengths[: self.trained] / np.where(squares > 0, squares, 1)
        return vectors * np.sqrt(ratios)[:, None]

    def _list_deviations(self) -> np.ndarray:
        """Of a random start's coordinates, by block and unit, so that blocks keep their lengths."""
        squares = self.coordinates.grams.diagonal(0, 1, 2)[:, : self.trained]
        return np.sqrt(squares / np.maximum(self.coordinates.dims, 1)[:, None])


class GeneralFullEngine(GeneralEngine):
    name, batch = "full", 1

    def __init__(self, coordinates: Coordinates) -> None:
        super().__init__(coordinates)
        setup, trained, units = self.setup, self.trained, self.setup.unit_count
        self.chunks = -(-setup.dim // WIDTH)
        rows = 4 * trained + 2 * units + len(setup.problem.inputs.clusters) + len(setup.weightings)
        self.batch_bytes = 8 * WIDTH * self.chunks * (rows + 3)
        each_input = self.formula_cost + 60 + self.chunks * (14 + units + trained)
        each_unit = 4 + units * self.mixes + (0 if self.step.optimizer == "sgd" else 10)
        overlaps = units**2 * setup.problem.reads_state
        self.step_cost = self.inputs * each_input + self.chunks * (trained * each_unit + overlaps)

    def _lay_out(self, vectors: np.ndarray) -> np.ndarray:
        """Rows of d numbers, as lanes."""
        laid = lanes.zeros(*vectors.shape[:-1], self.chunks)
        laid.reshape(*vectors.shape[:-1], self.chunks * WIDTH)[..., : self.setup.dim] = vectors
        return laid

    @cached_property
    def fixed(self) -> Any:
        dims, modes = self.coordinates.dims, self.coordinates.modes
        laid = self._lay_out(np.repeat(modes, dims))
        laid.reshape(-1)[self.setup.dim :] = modes[-1]
        inside = self._lay_out(np.ones(self.setup.dim))
        return self._lay_out(self.coordinates.vectors[self.trained :]), laid, inside

    def start(self, runs: range) -> State:
        setup, dims = self.setup, self.coordinates.dims
        streams = lanes.zeros(len(runs), STREAM_ROWS)
        streams[:] = self._words(runs, WIDTH)
        vectors = np.zeros((len(runs), 3, self.trained, setup.dim))
        vectors[:, 0] = self.coordinates.vectors[: self.trained]
        for own, run in zip(vectors, runs if setup.random_start else (), strict=False):
            normals = setup.generator(Purpose.START, run).normal(size=(self.trained, setup.dim))
            own[0] = self._rescale(normals * np.repeat(self._list_deviations(), dims, axis=0).T)
        scalars = np.zeros((len(runs), 3, len(setup.scalar_start)))
        scalars[:, 0] = setup.scalar_start
        vectors[:, 2] = scalars[:, 2] = setup.moment_start
        return streams, self._lay_out(vectors), scalars

    def _own_work(self) -> tuple[np.ndarray, ...]:
        clusters = len(self.setup.problem.inputs.clusters)
        rooms = lanes.zeros(1), lanes.zeros(self.chunks + 1), lanes.zeros(self.trained, self.chunks)
        return *rooms, lanes.zeros(clusters, self.chunks), np.zeros(self.outputs)

    def read(self, state: State, count: int, t: float) -> Reading:
        held = state[1].reshape(*state[1].shape[:3], -1)[:count, ..., : self.setup.dim]
        vectors, fixed = held[:, 0], self.coordinates.vectors[self.trained :]
        weights = np.repeat(self._list_weights(t), self.coordinates.dims, axis=1)
        weighted = (vectors * each for each in weights)
        overlaps = [np.concatenate([x @ vectors.mT, x @ fixed.T], axis=2) for x in weighted]
        of_scalars = np.repeat(state[2][:count, None, 2], len(weights), axis=1)
        moments = np.concatenate([weights @ held[:, 2].mT / self.setup.dim, of_scalars], axis=2)
        return Reading(np.stack(overlaps, axis=1), state[2][:count, 0], moments)

    def weigh_fixed(self, t: float) -> np.ndarray:
        fixed = self.coordinates.vectors[self.trained :]
        weights = np.repeat(self._list_weights(t), self.coordinates.dims, axis=1)
        return np.array([fixed * each @ fixed.T for each in weights])


class GeneralReducedEngine(GeneralEngine):
    """It needs a rule that commutes with rotations, and blocks that each hold their overlaps."""

    name, batch = "reduced", WIDTH

    def __init__(self, coordinates: Coordinates) -> None:
        super().__init__(coordinates)
        trained, units, dims = self.trained, self.setup.unit_count, coordinates.dims
        self.moving = trained if self.step.momentum == 0 else 2 * trained
        self.kept = min(self.inputs, trained)
        ranks = np.array(
            [realise_overlaps(x[trained:, trained:]).shape[1] for x in coordinates.grams]
        )
        sizes = np.minimum(ranks + self.moving, dims)
        self.layout = np.column_stack([ranks, sizes, dims - sizes]).astype(np.int64)
        self.columns = int(sizes.max()) + self.kept + 1
        self.batch_bytes = 8 * WIDTH * len(dims) * (self.moving + 2 * trained) * self.columns
        each_input = sizes.sum() * (15 + units + trained) + len(dims) * (10 + len(dims))
        folding = len(dims) * self.moving * (30 + self.moving * (self.moving + self.kept))
        folding *= 1 + (self.inputs - self.kept) * (trained / self.moving) ** 3 / 2
        extras = (
            sizes.sum() * units * (trained * self.mixes + units * self.setup.problem.reads_state)
        )
        self.step_cost = self.inputs * (self.formula_cost + 40 + each_input) + folding + extras

    @cached_property
    def _vectors(self) -> np.ndarray:
        """By block and unit, in axes of which the first span the fixed vectors."""
        assert self.coordinates.bases is not None
        vectors = np.zeros((len(self.layout), self.setup.unit_count, self.columns))
        for own, basis, (rank, size, _) in zip(
            vectors, self.coordinates.bases, self.layout, strict=True
        ):
            fixed = basis[self.trained :]
            if rank:
                lengths = np.linalg.norm(fixed, axis=1, keepdims=True)
                basis = basis @ np.linalg.svd(fixed / np.where(lengths > 0, lengths, 1))[2].T
            own[:, : min(basis.shape[1], size)] = basis[:, :size]
            own[self.trained :, rank:] = 0
        return vectors

    @cached_property
    def fixed(self) -> Any:
        fixed = np.ascontiguousarray(self._vectors[:, self.trained :])
        return fixed, self.coordinates.modes, self.layout

    def _draw(self, run: int) -> np.ndarray:
        """Random vectors in the frames that they span, by Bartlett's decomposition."""
        source = self.setup.generator(Purpose.START, run)
        vectors = np.zeros((len(self.layout), self.trained, self.columns))
        for own, dim, (rank, size, _) in zip(
            vectors, self.coordinates.dims, self.layout, strict=True
        ):
            own[:, :size] = np.tril(source.normal(size=(self.trained, size)), rank - 1)
            places = np.arange(min(self.trained, size - rank))
            own[places, rank + places] = np.sqrt(source.chisquare(dim - rank - places))
        return self._rescale(vectors * self._list_deviations()[..., None])

    def start(self, runs: range) -> State:
        groups = -(-len(runs) // WIDTH)
        # Spare lanes repeat the last run, so that they cannot diverge unless it does.
        members = np.minimum(np.arange(groups * WIDTH), len(runs) - 1).reshape(groups, -1)
        streams = lanes.zeros(groups, STREAM_ROWS)
        streams[:] = np.moveaxis(self._words(runs, 1)[members, :, 0], 1, -1)
        frames = lanes.zeros(groups, len(self.layout), self.moving, self.columns)
        if self.setup.random_start:
            drawn = np.array(list(map(self._draw, runs)))[members]
            frames[:, :, : self.trained] = np.moveaxis(drawn, 1, -1)
        else:
            frames[:, :, : self.trained] = self._vectors[:, : self.trained, :, None]
        scalars = lanes.zeros(groups, 2, len(self.setup.scalar_start))
        scalars[:, 0] = self.setup.scalar_start[:, None]
        return streams, frames, scalars

    def _own_work(self) -> tuple[np.ndarray, ...]:
        blocks, trained = len(self.layout), self.trained
        rooms = 1, self.columns, trained * self.columns, trained * (self.kept + 1)
        return *(lanes.zeros(blocks * room + 1) for room in rooms), lanes.zeros(self.outputs)

    def read(self, state: State, count: int, t: float) -> Reading:
        frames, scalars = (
            np.moveaxis(x, -1, 1).reshape(len(x) * WIDTH, *x.shape[1:-1])[:count] for x in state[1:]
        )
        vectors, fixed = np.ascontiguousarray(frames[:, :, : self.trained]), self.fixed[0]
        parts = np.concatenate([vectors @ vectors.mT, vectors @ fixed.mT], axis=3)
        overlaps = np.einsum("wb,rbij->rwij", self._list_weights(t), parts)
        return Reading(overlaps, scalars[:, 0], np.zeros((*overlaps.shape[:2], 0)))

    def weigh_fixed(self, t: float) -> np.ndarray:
        return np.tensordot(self._list_weights(t), self.fixed[0] @ self.fixed[0].mT, 1)
