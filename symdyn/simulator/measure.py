"""Observables, measured on fresh test inputs.

The fields of a test input are Gaussian with a run's own overlaps, so only they are drawn. The
points form a lattice, which every run, time and cluster shifts at random, twice. Each shift gives
an unbiased estimate, and the difference between the two tells the noise of measuring.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp
from scipy.fft import prev_fast_len

from symdyn.core.errors import ArgumentError
from symdyn.core.workers import WorkerPool
from symdyn.model.declaration import LABEL, NOISE
from symdyn.model.inputs import Cluster
from symdyn.simulator.code import lanes, routines
from symdyn.simulator.code.kernels import CLUSTER_ROW, FIRST_FIELD, NOISE_ROW
from symdyn.simulator.engines import realise_overlaps
from symdyn.simulator.setup import Purpose, Setup
from symdyn.simulator.training import STRETCH, TASK_BYTES, Training

HALVES = 2
MAX_TEST_SIZE = 2**21
LONGEST_LOOK = 1e9
"""The nanoseconds that measuring one run once may take, since it cannot be interrupted."""

QUICK = 1e7
"""The nanoseconds of measuring that nobody will notice."""

PILOT_RUNS = 12
NOISE_SHARE = 0.15
"""The noise of measuring that the default size aims at, as a share of the spread between runs."""


@lru_cache(maxsize=32)
def find_lattice(points: int, axes: int) -> np.ndarray:
    """The generator, over ``points``, of a good lattice with that prime number of points.

    Each component is the best given those before it, found by Nuyens and Cools' convolution.
    """
    powers, root = np.ones(1, np.int64), int(sp.primitive_root(points))
    while len(powers) < points - 1:
        powers = np.r_[powers, powers * pow(root, len(powers), points) % points]
    fractions = powers[: max(points // 2, 1)] / points  # the other half mirrors this one
    roughness = 2 * np.pi**2 * (fractions**2 - fractions + 1 / 6)
    spectrum, product, chosen = np.fft.rfft(roughness), np.ones(len(fractions)), []
    for _ in range(axes):
        errors = np.fft.irfft(spectrum * np.fft.rfft(product).conj(), len(fractions))
        chosen.append(np.argmax(errors <= errors.min() + 1e-13 * len(errors)))  # first of a tie
        product *= 1 + np.roll(roughness, -chosen[-1]) / (2 * axes)
    return fractions[np.array(chosen, int)]


class Measurement:
    """Fills ``halves`` with each output by run, time and half, once ``training`` is filled.

    ``sizes`` holds the number of test inputs for each cluster at each time. Without a
    ``test_size``, a pilot with other shifts finds what keeps the noise well below the spread.
    """

    def __init__(self, training: Training, times: np.ndarray, test_size: int | None) -> None:
        self.training, self.times = training, times
        setup = self.setup = training.setup
        self.clusters = [
            _ClusterInputs(setup, each, times) for each in setup.problem.inputs.clusters
        ]
        shape = training.runs, len(times), HALVES
        self.halves = {name: np.empty(shape) for name in setup.problem.outputs}
        self._input_cost = sum(cluster.cost for cluster in self.clusters)
        largest = max(4, int(min(LONGEST_LOOK / self._input_cost, MAX_TEST_SIZE)))
        if test_size is not None and test_size > largest:
            raise ArgumentError(f"test_size is at most {largest:,} for this model, at its widths")
        # The spread falls as d^(-1/2), and a lattice's error about as size^(-3/4).
        usual = min(256 + 16 * setup.dim ** (2 / 3), largest / 32)
        affordable = training.cost / (training.runs * len(times) * self._input_cost)
        self._bounds = usual / 2, min(max(8 * usual, affordable), largest / 2)
        self.sizes = np.full(
            len(times), _choose_lattice_size(test_size or _round_to_power_of_two(usual))
        )
        self._look_cost = float(self.sizes[0] * self._input_cost)
        alike = (training.runs == 1) | ((training.steps == 0) & (not setup.random_start))
        self._piloted: list[int] = np.flatnonzero(~alike).tolist() if test_size is None else []
        if test_size is None and alike.any():  # no spread to go by, so as many as are quick
            quick = QUICK / (training.runs * alike.sum() * self._input_cost)
            self.sizes[alike] = _choose_lattice_size(
                _round_to_power_of_two(np.clip(quick, usual, 32 * usual))
            )
        self.cost = training.runs * len(times) * self._look_cost

    def fill(self, pool: WorkerPool) -> None:
        pool.run(partial(self._pilot, moment) for moment in self._piloted)
        pool.run(
            partial(self._measure, pool, runs, moment)
            for moment, size in enumerate(self.sizes)
            for runs in self._groups(self.training.runs, size)
        )

    def _groups(self, runs: int, size: int) -> Iterator[range]:
        count = min(STRETCH / (size * self._input_cost), TASK_BYTES / self.setup.gram.nbytes)
        count = max(int(count), 1)
        return (range(first, min(first + count, runs)) for first in range(0, runs, count))

    def _pilot(self, moment: int) -> None:
        """Compare the noise with the spread on a few runs, and scale the size to suit."""
        size = _choose_lattice_size(_round_to_power_of_two(self._bounds[0]))
        runs = next(self._groups(min(self.training.runs, PILOT_RUNS), size))
        if len(runs) < 2:
            return
        shares = [0.0]
        for halves in self._halves(Purpose.PILOT, runs, moment, size).values():
            noise = estimate_measuring_variance(halves)
            if noise > (1e-12 * halves.mean()) ** 2:
                shares.append(np.sqrt(noise / max(halves.mean(axis=1).var(ddof=1) - noise, 0)))
        wanted = np.clip(size * (max(shares) / NOISE_SHARE) ** 1.5, *self._bounds)
        self.sizes[moment] = _choose_lattice_size(_round_to_power_of_two(wanted))

    def _measure(self, pool: WorkerPool, runs: range, moment: int) -> None:
        for name, means in self._halves(Purpose.TESTING, runs, moment, self.sizes[moment]).items():
            self.halves[name][runs.start : runs.stop, moment] = means
        pool.record_work(len(runs) * self._look_cost)

    def _halves(
        self, purpose: Purpose, runs: range, moment: int, size: int
    ) -> dict[str, np.ndarray]:
        """Each output at ``times[moment]``, by run and half."""
        setup, problem = self.setup, self.setup.problem
        outputs, points = len(problem.observables), int(size) // HALVES
        means = np.empty((len(self.clusters), len(runs), HALVES, outputs))
        routine = routines.find_address(problem, "observe"), setup.p
        grams = self.training.grams(runs, moment)
        state = grams, self.training.scalars[runs.start : runs.stop, moment].copy()
        for number, cluster in enumerate(self.clusters):
            axes = cluster.axes
            source = setup.generator(purpose, moment, number, skip=runs.start * HALVES * axes)
            shifts = source.random((len(runs), HALVES, axes))
            rule = points if axes else 0, find_lattice(points, axes), cluster.widened, shifts
            values, numbering = setup.values(), lanes.zeros(1)
            values[CLUSTER_ROW], numbering[0] = number, np.arange(lanes.WIDTH)
            rooms = lanes.zeros(3 * axes), lanes.zeros(2 * outputs)
            work = values, lanes.zeros(outputs), setup.tables(), *rooms, numbering
            fields = cluster.fields(self.training, runs, moment, grams)
            routines.load_kernel("lattice_means")(
                routine, self.times[moment], work, rule, state, fields, means[number]
            )
        results: dict[str, Any] = {}
        weights = [cluster.weights[moment] for cluster in self.clusters]
        for name, each in zip(problem.observables, np.moveaxis(means, -1, 0), strict=True):
            results[name] = sum(w * mean for w, mean in zip(weights, each, strict=True) if w)
            results |= dict(zip(problem.by_cluster(name), each, strict=False))
        return results


def estimate_measuring_variance(halves: np.ndarray) -> np.ndarray:
    """What measuring adds to the variance of a run's value. The axes are runs, ..., halves."""
    return halves.var(axis=-1, ddof=1).mean(axis=0) / HALVES


def _round_to_power_of_two(size: float) -> int:
    """The nearest power of two, so that few lattices have to be built."""
    return 2 ** round(math.log2(max(size, 4)))


def _choose_lattice_size(size: int) -> int:
    """At most ``size``, with a prime in each half that lets `find_lattice` use a fast transform."""
    below = prev_fast_len(size // HALVES - 1)
    while not sp.isprime(below + 1):
        below = prev_fast_len(below - 1)
    return HALVES * (below + 1)


class _ClusterInputs:
    """The law of the fields that the observables read, for inputs from one cluster."""

    def __init__(self, setup: Setup, cluster: Cluster, times: np.ndarray) -> None:
        problem, self.cluster = setup.problem, cluster
        formulas = (f.xreplace({LABEL: cluster.label}) for f in problem.observables.values())
        names = setup.random_names(formulas)
        self.units = _list_places(setup.units, names)
        names |= setup.random_names([cluster.mean])
        noise = [NOISE_ROW] if str(NOISE) in names else []
        noise += list(setup.first_random + _list_places(setup.randoms, names))
        self.rows = np.array([*(FIRST_FIELD + self.units), *noise], np.int64)
        self.trained, self.fixed = np.split(self.units, [sum(self.units < setup.trained_count)])
        self.frame = realise_overlaps(setup.gram[np.ix_(self.fixed, self.fixed)])
        self.axes = self.frame.shape[1] + len(self.trained) + len(noise)
        self.axes += self.axes % 2
        self.widened = self.axes // 2 if self.axes <= 4 else 1
        passes = setup.passes([*problem.observables.values(), cluster.label])
        passes += setup.unit_count * setup.passes([cluster.mean]) * problem.has_random_mean
        self.cost = 4 + passes + self.axes * (1.5 + self.axes / 20)

        def at_times(formula: sp.Expr, *shape: int, **vectors: np.ndarray) -> np.ndarray:
            value = setup.instance.value(formula, t=times.reshape(-1, *[1] * len(shape)), **vectors)
            return np.broadcast_to(value, (len(times), *shape))

        self.weights = at_times(cluster.weight)
        self.variances = None if problem.inputs.blocks else at_times(cluster.variance)
        basis = np.eye(setup.unit_count)
        vectors = {
            layer.name: basis[setup.units[layer.name]].reshape(*setup.instance.shape(layer), -1)
            for layer in problem.vectors
        }
        mean = sp.S.Zero if problem.has_random_mean else cluster.mean  # the routine adds that
        self.means = at_times(mean, setup.unit_count, **vectors)

    def fields(
        self, training: Training, runs: range, moment: int, grams: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows of the values, their means, and a factor of their covariance.

        A lattice is best along its first axes. They go to the fixed vectors, on which the label
        depends; then come the principal axes of what is left of the trained ones, and the noise.
        """
        trained, units, (_, rank) = len(self.trained), len(self.units), self.frame.shape
        centres = np.zeros((len(grams), len(self.rows)))
        centres[:, :units] = (grams[:, self.units] * self.means[moment]).sum(axis=2)
        frame, variance = self.frame, 1.0
        if self.variances is None:
            grams = training.grams(runs, moment, self.cluster.variance)
            frame = realise_overlaps(grams[0][np.ix_(self.fixed, self.fixed)])[:, :rank]
            frame = np.pad(frame, ((0, 0), (0, rank - frame.shape[1])))
        else:
            variance = self.variances[moment]
        overlaps = grams[:, self.trained]
        inside = np.ascontiguousarray(overlaps[:, :, self.fixed]) @ np.linalg.pinv(frame).T
        squares, directions = np.linalg.eigh(overlaps[:, :, self.trained] - inside @ inside.mT)
        outside = directions * np.sqrt(squares.clip(0))[:, None]
        factors = np.zeros((len(grams), len(self.rows), self.axes))
        factors[:, :trained, : rank + trained] = np.concatenate([inside, outside[..., ::-1]], 2)
        factors[:, trained:units, :rank] = frame
        factors *= np.sqrt(variance)
        noises = np.arange(len(self.rows) - units)
        factors[:, units + noises, rank + trained + noises] = 1
        return self.rows, centres, factors


def _list_places(spans: dict[str, slice], names: set[str]) -> np.ndarray:
    chosen = (span for name, span in spans.items() if name in names)
    return np.array([k for span in chosen for k in range(span.start, span.stop)], np.int64)
