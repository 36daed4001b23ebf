"""Classification tasks with two groups, + and −: what a network trains and is tested on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.special import ndtri

from symdyn.core.arguments import check_number
from symdyn.core.errors import ArgumentError, check_known
from symdyn.papers.images.readers import CLASSES
from symdyn.papers.images.sets import Images, ImageSet
from symdyn.papers.images.sources import DataError

GROUPS = ("plus", "minus")
DEALS = ("random", "brightest")

Pair = tuple[float, float]
"""A value for group +, and one for group −."""


@dataclass(frozen=True)
class Sample:
    """Inputs in rows, labels 0 or 1, and weights for averages over the rows."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Task:
    """``draw(rng, count)`` gives training samples; ``tests`` has held-out ones for each group."""

    draw: Callable[[np.random.Generator, int], Sample]
    tests: tuple[Sample, Sample]


def _check_shares(**shares: float | Pair) -> None:
    for name, share in shares.items():
        for each in np.ravel(share):
            check_number(each, name, 0, 1)


def teacher_mixture(
    rng: np.random.Generator,
    *,
    dim: int,
    rho: float,
    variances: Pair,
    shift: float,
    teacher_overlap: float,
    imbalances: Pair,
    test_size: int = 2000,
) -> Task:
    """Make a task for `train`: two Gaussian clusters, each labelled by its own teacher.

    Parameters
    ----------
    rng : numpy.random.Generator
        Draws the teachers, the shift and the test inputs.
    dim : int
        The dimension of an input.
    rho : float
        The share of the group +.
    variances : pair of float
        The variance of a coordinate, in the groups + and -.
    shift : float
        The clusters lie at ±v/√dim, and this is v·v/dim.
    teacher_overlap : float
        The cosine between the two teachers.
    imbalances : pair of float
        The mean of each cluster's labels, counted as ±1.
    test_size : int
        The number of test inputs for each group.

    Returns
    -------
    Task

    Examples
    --------
    >>> import numpy as np
    >>> task = symdyn.experiments.teacher_mixture(
    ...     np.random.default_rng(0), dim=50, rho=0.7, variances=(0.1, 1), shift=4,
    ...     teacher_overlap=0.9, imbalances=(0.4, -0.2),
    ... )
    """
    _check_shares(rho=rho)
    if dim < 3 or min(variances) <= 0 or max(np.abs(imbalances)) >= 1:
        raise ArgumentError("the mixture needs dim ≥ 3, variances > 0 and imbalances inside ±1")
    signs, deviations = np.array([1, -1]), np.sqrt(variances)
    plus, minus = signs * deviations * ndtri((1 + np.array(imbalances)) / 2)
    gram = [[1, teacher_overlap, plus], [teacher_overlap, 1, minus], [plus, minus, shift]]
    spectrum, basis = np.linalg.eigh(gram)
    if spectrum[0] < -1e-12:
        raise ArgumentError("no teachers have this overlap and these imbalances at this shift")
    frame = np.linalg.qr(rng.standard_normal((dim, 3)))[0]
    vectors = (basis * np.sqrt(spectrum.clip(0)) @ frame.T).astype(np.float32)
    means = np.stack([vectors[2], -vectors[2]])

    def sample(rng: np.random.Generator, groups: np.ndarray) -> Sample:
        x = rng.standard_normal((len(groups), dim), np.float32)
        x *= deviations.astype(np.float32)[groups, None]
        x += means[groups]
        return Sample(x, np.einsum("ij,ij->i", x, vectors[groups]) > 0)

    return Task(
        lambda rng, count: sample(rng, (rng.random(count) >= rho).astype(int)),
        (sample(rng, np.full(test_size, 0)), sample(rng, np.full(test_size, 1))),
    )


@dataclass(frozen=True)
class Cell:
    """The examples that share a group and a label. Inputs are ``(rows - centre) * gain``."""

    train: np.ndarray
    test: np.ndarray
    centre: np.ndarray | float = 0.0
    gain: float = 1.0

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """Centre and scale ``rows``."""
        x = np.subtract(rows, self.centre, dtype=np.float32)
        x *= self.gain
        return x


def resample_cells(cells: Sequence[Sequence[Cell]], rho: float, positives: Pair) -> Task:
    """Draw, with replacement, from ``cells[group][label]``.

    Group + has the share ``rho``, and label 1 the share ``positives[group]`` of its group, in
    training and, through weights, in testing.
    """
    _check_shares(rho=rho, label_shares=positives)
    label_shares = np.array([[1 - share, share] for share in positives])
    shares = label_shares * [[rho], [1 - rho]]
    for group, label in zip(*np.nonzero(label_shares), strict=True):
        if not (len(cells[group][label].train) and len(cells[group][label].test)):
            raise DataError(
                f"too little data: group {GROUPS[group]} has no training or no test example "
                f"with the label {label}"
            )

    def draw(rng: np.random.Generator, count: int) -> Sample:
        chosen = rng.choice(4, count, p=shares.ravel())
        x = np.empty((count, cells[0][0].train.shape[1]), np.float32)
        for index in np.unique(chosen):
            cell, rows = cells[index // 2][index % 2], np.flatnonzero(chosen == index)
            x[rows] = cell.inputs(cell.train[rng.integers(len(cell.train), size=len(rows))])
        return Sample(x, chosen % 2)

    def test(group: int) -> Sample:
        counts = np.array([len(cell.test) for cell in cells[group]])
        return Sample(
            np.concatenate([cell.inputs(cell.test) for cell in cells[group]]),
            np.repeat([0, 1], counts),
            np.repeat(label_shares[group] / counts.clip(1), counts),
        )

    return Task(draw, (test(0), test(1)))


def _flatten_images(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(len(pixels), int(np.prod(pixels.shape[1:])))


def _measure_level_and_deviation(pixels: np.ndarray) -> Pair:
    """The mean and deviation of all pixels, with no floating-point copy of the images."""
    parts = np.array_split(pixels.reshape(-1), 64)
    counts = sum(np.bincount(part, minlength=256) for part in parts)
    level = np.average(np.arange(256), weights=counts)
    variance = np.average((np.arange(256) - level) ** 2, weights=counts)
    if variance == 0:
        raise ArgumentError("every pixel of the training images has the same value")
    return float(level), float(np.sqrt(variance))


def rotate_images(pixels: np.ndarray, degrees: float) -> np.ndarray:
    """Images turned anticlockwise about their centres, with black where they had no pixels."""
    return ndimage.rotate(pixels, degrees, axes=(-1, -2), reshape=False, order=1)


class RotatedDigits:
    """Was this image rotated? Classes 0 to 4 are group +, the rest −; each has its own angle."""

    def __init__(self, images: ImageSet, angles: Pair = (45, -90), test_size: int = 500) -> None:
        self._level, self._deviation = _measure_level_and_deviation(images.train.pixels)
        self._pools = []
        for group, angle in enumerate(angles):
            train = images.train.pixels[images.train.classes // 5 == group]
            test = images.test.pixels[images.test.classes // 5 == group]
            test = test[:: max(1, len(test) // test_size)]
            upright = _flatten_images(train), _flatten_images(test)
            turned = (
                _flatten_images(rotate_images(train, angle)),
                _flatten_images(rotate_images(test, angle)),
            )
            self._pools.append((upright, turned))

    def task(self, rho: float, scales: Pair = (1, 1), rotations: Pair = (0.5, 0.5)) -> Task:
        """Deal the classes to groups and labels, with the share ``rho`` for the group +."""
        cells = [
            [Cell(*pool, self._level, scale / self._deviation) for pool in pools]
            for pools, scale in zip(self._pools, scales, strict=True)
        ]
        return resample_cells(cells, rho, rotations)


class BrightnessGroups:
    """Eight of ten classes: four to a group, and in each group two to a label.

    A class's brightness is the mean of its training pixels. Each task draws its own ``test_size``
    test images of a class, so that the spread over runs includes the error of that choice.
    """

    def __init__(self, images: ImageSet, test_size: int = 250) -> None:
        self._level, self._deviation = _measure_level_and_deviation(images.train.pixels)
        self._train = self._by_class(images.train)
        self._test, self._test_size = self._by_class(images.test), test_size
        self.brightness = np.array([rows.mean() for rows in self._train])

    @staticmethod
    def _by_class(images: Images) -> list[np.ndarray]:
        if absent := set(range(CLASSES)) - set(images.classes.tolist()):
            raise DataError(f"too little data: class {min(absent)} lacks images")
        return [_flatten_images(images.pixels[images.classes == name]) for name in range(CLASSES)]

    def classes(self, rng: np.random.Generator, deal: str) -> np.ndarray:
        """The two classes of each group and label, as ``classes[group, label]``.

        ``random`` deals them at random; ``brightest`` gives − the four brightest classes and + the
        four darkest.
        """
        check_known([deal], DEALS, "deal")
        hands = rng.permutation(CLASSES)[:8].reshape(2, 4)
        if deal == "brightest":
            order = np.argsort(self.brightness)
            hands = rng.permuted([order[:4], order[-4:]], axis=1)
        return hands.reshape(2, 2, 2)

    def task(self, rng: np.random.Generator, rho: float, deal: str) -> Task:
        """Deal the classes to groups and labels, with the share ``rho`` for the group +."""

        def draw_test(rows: np.ndarray) -> np.ndarray:
            return rng.choice(rows, min(len(rows), self._test_size), replace=False)

        def cell(pair: np.ndarray) -> Cell:
            train = np.concatenate([self._train[name] for name in pair])
            test = np.concatenate([draw_test(self._test[name]) for name in pair])
            return Cell(train, test, self._level, 1 / self._deviation)

        cells = [[cell(pair) for pair in group] for group in self.classes(rng, deal)]
        return resample_cells(cells, rho, (0.5, 0.5))


def check_groups(plus: np.ndarray, held_out: np.ndarray, origin: str = "") -> None:
    """Refuse data in which a group has no training or no test example."""
    for name, members in zip(GROUPS, (plus, ~plus), strict=True):
        if not (members & held_out).any() or not (members & ~held_out).any():
            raise DataError(
                f"too little data: group {name}{origin} has no training or no test example"
            )


def _check_flags(name: str, values: ArrayLike, count: int) -> np.ndarray:
    flags = np.asarray(values)
    if flags.shape != (count,) or not set(flags.tolist()) <= {False, True}:
        raise ArgumentError(f"{name} must be true or false, or 1 or 0, for each of {count:,} rows")
    return flags.astype(bool)


def labelled(x: ArrayLike, y: ArrayLike, plus: ArrayLike, held_out: ArrayLike) -> Task:
    """Make a task for `train` from your own rows, in their natural proportions.

    Parameters
    ----------
    x : matrix
        The inputs, a row for each example.
    y : array of bool
        Each row's label.
    plus : array of bool
        Whether each row is in the group +.
    held_out : array of bool
        Whether each row is for testing.

    Returns
    -------
    Task

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(400, 5))
    >>> task = symdyn.experiments.labelled(x, x[:, 0] > 0, x[:, 1] > 0, np.arange(400) < 100)
    """
    try:
        inputs = np.asarray(x, np.float32)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"x must be a matrix of numbers: {error}") from error
    if inputs.ndim != 2 or not np.isfinite(inputs).all():
        raise ArgumentError("x must be a matrix of finite numbers, with a row for each example")
    y, plus, held_out = (
        _check_flags(name, values, len(inputs))
        for name, values in (("y", y), ("plus", plus), ("held_out", held_out))
    )
    check_groups(plus, held_out)
    train = np.flatnonzero(~held_out)

    def draw(rng: np.random.Generator, count: int) -> Sample:
        rows = rng.choice(train, count)
        return Sample(inputs[rows], y[rows])

    first, second = held_out & plus, held_out & ~plus
    return Task(draw, (Sample(inputs[first], y[first]), Sample(inputs[second], y[second])))
