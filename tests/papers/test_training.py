"""Tasks, training over seeds, and the crossings that it shows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from symdyn.core.errors import ArgumentError, SymdynWarning
from symdyn.papers.experiments_synthetic import MIXTURE
from symdyn.papers.images.sets import Images, ImageSet
from symdyn.papers.perceptron import tasks
from symdyn.papers.perceptron.network import Learner
from symdyn.papers.perceptron.training import (
    choose_log_steps,
    crossings,
    spawn_generators,
    subtract_groups,
    train,
)

small = partial(tasks.teacher_mixture, **MIXTURE | {"dim": 10, "test_size": 50})


def close(values, expected):
    return abs(values.mean() - expected) < 4 * values.std() / np.sqrt(values.size)


def test_the_mixture_has_the_declared_statistics():
    rng = np.random.default_rng(0)
    task = tasks.teacher_mixture(rng, **MIXTURE | {"dim": 20, "test_size": 40_000})
    teachers = []
    for test, variance, imbalance in zip(task.tests, (0.1, 1), (0.471, -0.188), strict=True):
        centred = test.x - test.x.mean(axis=0)
        assert close(2.0 * test.y - 1, imbalance) and not close(2.0 * test.y - 1, -imbalance)
        assert close(centred**2, variance)
        teachers.append(test.y @ centred / np.linalg.norm(test.y @ centred))
    plus, minus = (test.x.mean(axis=0) for test in task.tests)
    assert plus @ minus == pytest.approx(-4, abs=0.05)
    assert teachers[0] @ teachers[1] == pytest.approx(0.9, abs=0.02)
    draws = task.draw(rng, 20_000)
    assert close(2.0 * draws.y - 1, 0.7 * 0.471 - 0.3 * 0.188)


def test_an_impossible_geometry_is_refused():
    with pytest.raises(ArgumentError, match="no teachers"):
        tasks.teacher_mixture(np.random.default_rng(0), **MIXTURE | {"shift": 0.05})


def test_the_double_crossing_of_figure_10():
    """An independent implementation crossed at 1,100 and 3,900 steps, read from a coarse grid."""
    steps = choose_log_steps(10_000, 25, first=200)
    task = partial(tasks.teacher_mixture, **MIXTURE)
    data = train(task, Learner(), steps, runs=20)
    assert crossings(data.loss) == pytest.approx([1100, 3900], rel=0.2)
    assert crossings(data.accuracy) == pytest.approx([760, 3000], rel=0.2)
    assert subtract_groups(data.loss).mean("run")[-1] < 0

    # A planted error: with equal variances the middle phase has no cause.
    task = partial(task, variances=(1, 1))
    assert len(crossings(train(task, Learner(), steps, runs=8).loss)) < 2


def test_results_depend_on_the_seed_alone():
    run = partial(train, small, Learner((8,), optimizer="adam"), runs=3)
    reports = []
    first = run([0, 100, 700], jobs=1, progress=reports.append)
    xr.testing.assert_identical(first.sel(steps=[700]), run([700], jobs=3))
    assert (first.loss != run([0, 100, 700], seed=1).loss).all()
    assert np.unique(first.loss.sel(steps=700)).size == 6
    assert reports == sorted(reports) and reports[-1] == 1


def test_divergence_is_reported():
    with pytest.warns(SymdynWarning, match="2 of 2 runs diverged"):
        data = train(small, Learner(lr=50), [0, 3000], runs=2)
    assert data.loss.sel(steps=0).notnull().all() and data.accuracy.sel(steps=3000).isnull().all()


@pytest.mark.parametrize("steps", [[], [5, 5], [-1], [1.5], [np.nan], [[1, 2]]])
def test_bad_steps_are_refused(steps):
    with pytest.raises(ArgumentError, match="step"):
        train(small, Learner(), steps)


def test_noise_makes_no_crossings():
    steps = np.arange(100)
    noise = np.random.default_rng(0).normal(0, 0.1, (30, 100, 2))
    coords = {"run": range(30), "steps": steps, "group": list(tasks.GROUPS)}
    assert crossings(xr.DataArray(noise, coords)) == []
    assert len(crossings(xr.DataArray(noise, coords), significance=1)) > 20
    noise[..., 0] += (steps - 30.5) * (steps - 70.5) / 1000
    assert crossings(xr.DataArray(noise, coords)) == pytest.approx([30.5, 70.5], abs=1.5)


def bars():
    """Images of a horizontal bar, whose brightness tells the class."""
    classes = np.arange(40) % 10
    pixels = np.zeros((40, 9, 9), np.uint8)
    pixels[:, 4, 5:] = 20 * (1 + classes[:, None])
    return ImageSet("bars", Images(pixels, classes), Images(pixels[:20], classes[:20]))


def test_rotated_digits_have_their_groups_angles_scales_and_shares():
    pixels = bars().train.pixels
    task = tasks.RotatedDigits(bars(), angles=(90, -90)).task(0.2, (1, 0.5), (0.3, 0.7))
    for test, scale, turns, share, names in zip(
        task.tests, (1, 0.5), (1, -1), (0.3, 0.7), (range(5), range(5, 10)), strict=True
    ):
        restored = np.rint(test.x / scale * pixels.std() + pixels.mean()).reshape(-1, 9, 9)
        assert set(restored.max(axis=(1, 2)) / 20 - 1) == set(names)
        upright, turned = restored[test.y == 0], restored[test.y == 1]
        np.testing.assert_array_equal(np.rot90(upright, turns, axes=(1, 2)), turned)
        assert np.average(test.y, weights=test.weights) == pytest.approx(share)
    draws = task.draw(np.random.default_rng(0), 5000)
    plus = np.isclose(draws.x[:, 0], -pixels.mean() / pixels.std())
    assert close(plus, 0.2) and close(draws.y[plus], 0.3) and close(draws.y[~plus], 0.7)


def test_partitions_by_brightness():
    groups, rng = tasks.BrightnessGroups(bars()), np.random.default_rng(0)
    dealt = {name: [groups.classes(rng, name) for _ in range(30)] for name in tasks.DEALS}
    assert all(np.unique(hands).size == 8 for deals in dealt.values() for hands in deals)
    assert any(plus.sum() > minus.sum() for plus, minus in dealt["random"])
    assert all(plus.max() == 3 and minus.min() == 6 for plus, minus in dealt["brightest"])
    plus, minus = groups.task(rng, 0.5, "brightest").tests
    assert plus.x.max() < minus.x.max(axis=1).min()


def test_each_task_draws_its_own_test_images():
    images = Images(np.arange(100, dtype=np.uint8).reshape(100, 1, 1), np.arange(100) // 10)
    groups = tasks.BrightnessGroups(ImageSet("dots", images, images), test_size=3)
    rng = np.random.default_rng(0)
    seen = [groups.task(rng, 0.5, "brightest").tests[0].x for _ in range(40)]
    assert {np.unique(x).size for x in seen} == {12} and np.unique(seen).size == 40


def test_a_run_can_be_dealt_again_from_its_generators():
    drawn = []

    def task(rng):
        drawn.append(rng.random())
        return small(rng)

    train(task, Learner(()), [1], runs=3, seed=5, jobs=1)
    assert drawn == [spawn_generators(5, run).task.random() for run in range(3)]


@pytest.mark.parametrize("y", [[1, -1] * 4, ["yes", "no"] * 4, [np.nan, 1] * 4, [0, 1]])
def test_labels_that_are_not_true_or_false_by_row_are_refused(y):
    rows = np.arange(8)
    with pytest.raises(ArgumentError, match="y must be true or false"):
        tasks.labelled(rows[:, None], y, rows % 2, rows >= 4)


def test_held_out_rows_are_never_trained_on():
    rows = np.arange(20)
    task = tasks.labelled(pd.DataFrame(rows), rows % 3 == 0, rows % 2 == 0, rows >= 16)
    draws = task.draw(np.random.default_rng(0), 500)
    assert set(draws.x.ravel()) == set(range(16))
    assert (draws.y == (draws.x.ravel() % 3 == 0)).all()
    assert [test.x.ravel().tolist() for test in task.tests] == [[16, 18], [17, 19]]
