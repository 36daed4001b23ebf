"""Figure 6 from its runs to what it reports, with losses that follow a known law."""

import numpy as np
import pytest
import xarray as xr
from image_files import ANIMALS, write_image_folder

from symdyn.core.dataset import open_stored
from symdyn.core.errors import SymdynWarning
from symdyn.papers import catalogue, experiments_brightness
from symdyn.papers.images.sets import Images, ImageSet
from symdyn.papers.perceptron import training
from symdyn.papers.perceptron.tasks import GROUPS
from symdyn.papers.recipe import Setting

LEVELS = np.array([3, 9, 0, 5, 1, 8, 2, 7, 4, 6])


def compute_by_law(monkeypatch, strength):
    """The losses are equal at 0.5 + ``strength`` × how much brighter group − is."""

    def train(task, learner, steps, runs, seed, progress):
        tests = [task(training.spawn_generators(seed, run).task).tests for run in range(runs)]
        lead = np.array([minus.x.mean() - plus.x.mean() for plus, minus in tests])
        gap = 0.5 + strength * lead - task.keywords["rho"]
        loss = 2 + gap[:, None, None] * np.ones((len(steps), 1)) * [1, -1]
        scores = xr.DataArray(loss, {"run": range(runs), "steps": steps, "group": list(GROUPS)})
        return xr.Dataset({"loss": scores, "accuracy": 1 - scores})

    monkeypatch.setattr(experiments_brightness, "train", train)
    images = Images(LEVELS.astype(np.uint8).reshape(10, 1, 1), np.arange(10))
    pictures = ImageSet("dots", images, images)
    return experiments_brightness.compute_classes(lambda *_: pictures, 60, Setting(seed=4))


def test_the_three_shares_follow_the_law(monkeypatch):
    data = compute_by_law(monkeypatch, 0.1)
    random, brighter, brightest = data.balancing_rho.values.ravel()
    dealt = np.random.default_rng(0).permuted(np.tile(LEVELS, (20_000, 1)), axis=1)
    shifts = 0.1 * abs(dealt[:, :4].mean(axis=1) - dealt[:, 4:8].mean(axis=1)) / LEVELS.std()
    error = shifts.std() / np.sqrt(60)
    assert random == pytest.approx(0.5, abs=1e-12)
    assert brighter == pytest.approx(0.5 + shifts.mean(), abs=3 * error)
    assert brightest == pytest.approx(0.5 + 0.1 * 6 / LEVELS.std())
    widths = (data.balancing_rho_high - data.balancing_rho_low).values
    assert widths[1] == pytest.approx(4 * error, rel=3 / np.sqrt(2 * 60))

    # Each run is renamed by its own classes: at equal shares, + is never ahead.
    gaps = training.subtract_groups(data.final_loss.sel(rho=0.5))
    assert (
        gaps.sel(partition="random").min() < -0.01 and gaps.sel(partition="brighter").min() > -1e-6
    )
    assert "random groups: 0.500 by construction" in data.findings
    assert f"brighter group is −: {brighter:.3f} (0.5" in data.findings


def test_a_share_out_of_range_is_reported_and_not_marked(monkeypatch):
    with pytest.warns(SymdynWarning, match="brightest classes in −: the runs do not bound"):
        data = compute_by_law(monkeypatch, 0.3)
    assert data.findings.endswith("not bounded; above 0.90 if any")
    _, bounded, unbounded = experiments_brightness.draw_classes(data).axes[:3]
    assert (len(bounded.lines), len(bounded.patches)) == (3, 1)
    assert (len(unbounded.lines), len(unbounded.patches)) == (2, 0)
    assert unbounded.texts[0].get_text().startswith("not bounded")


def test_the_command_on_a_folder_of_jpeg_images(tmp_path, monkeypatch, command):
    def train(task, learner, steps, **options):
        return training.train(task, learner, [0, 10, 30][-len(steps) :], **options | {"runs": 2})

    monkeypatch.setattr(experiments_brightness, "train", train)
    write_image_folder(tmp_path / "CIFAR-10-images", suffix=".jpg")
    outcome = command("reproduce", "bias-6", "--data", str(tmp_path), "--out", str(tmp_path))
    stored = open_stored(tmp_path / "bias-6.nc")
    assert outcome.status == 0 and stored.findings in outcome.out
    assert stored.class_name.values.tolist() == ANIMALS
    assert "JPEG" in stored.source
    assert "JPEG" in catalogue.find_figure("6").draw(stored).get_supxlabel()
