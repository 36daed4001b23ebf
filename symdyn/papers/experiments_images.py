"""Figures 5 and 9 of "Bias in Motion": networks trained on images.

The paper gives no learning rate, initial scale or length of training for these.
"""

from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from symdyn.papers import experiments_panels as common
from symdyn.papers.images import celeba, readers
from symdyn.papers.images.features import WEIGHTS, ResNetFeatures
from symdyn.papers.perceptron import tasks
from symdyn.papers.perceptron.network import Learner
from symdyn.papers.perceptron.training import choose_log_steps
from symdyn.papers.recipe import Recipe, Setting
from symdyn.plots.style import make_panels, set_title

# Only a small start keeps the phase of label imbalance apart from that of variance.
DIGIT_LEARNER = Learner((200,), "squared", lr=0.002, init_scale=0.001)
DIGIT_SHARE, DIGIT_SCALES = 0.1, (0.2, 0.4, 0.7, 1.0)
FACE_LEARNER = Learner((), lr=0.002)
FACE_PAIRS = (("Eyeglasses", "Bags_Under_Eyes"), ("Bangs", "Blurry"), ("Young", "Blond_Hair"))


def compute_digits(setting: Setting) -> xr.Dataset:
    digits = readers.read_mnist(setting.data, setting.download)
    rotated = tasks.RotatedDigits(digits, test_size=2500 if setting.paper_size else 250)
    chosen = {f"scale {scale}": rotated.task(DIGIT_SHARE, (1, scale)) for scale in DIGIT_SCALES}
    chosen["imbalance"] = rotated.task(DIGIT_SHARE, (1, DIGIT_SCALES[0]), rotations=(0.3, 0.7))
    cases = {name: (task, DIGIT_LEARNER) for name, task in chosen.items()}
    steps = np.r_[0:10_000:500, 10_000:15_000:250, 15_000:30_001:1000]
    runs = 100 if setting.paper_size else 10
    data = common.run_panels(cases, steps, runs, setting, source=str(digits), rho=DIGIT_SHARE)
    return data.assign_coords(scale_minus=("panel", [*DIGIT_SCALES, DIGIT_SCALES[0]]))


def draw_digits(data: xr.Dataset) -> Figure:
    balanced = data.drop_sel(panel="imbalance")
    shown = {
        "balanced labels": balanced.isel(panel=0),
        "imbalanced labels": data.sel(panel="imbalance"),
    }
    with make_panels(3, 3, size=(7.8, 5.9), sharex=True) as (figure, axes):
        for index, (name, panel) in enumerate(shown.items()):
            loss, difference, accuracy = axes[:, index]
            set_title(loss, index, name)
            common.draw_both_groups(loss, panel.loss)
            common.draw_difference(difference, panel.loss)
            common.draw_both_groups(accuracy, panel.accuracy)
            common.mark_places(loss, panel.loss_crossings)
            common.mark_places(difference, panel.loss_crossings)
            common.mark_places(accuracy, panel.accuracy_crossings)
        set_title(axes[0, 2], 2, r"varying $\Delta_-$")
        scores = balanced.swap_dims(panel="scale_minus")
        common.draw_family(figure, axes[:, 2], scores, "scale_minus", r"$\sqrt{\Delta_-}$")
        labels = "test loss", common.GAP.format("loss"), "test accuracy"
        for first, last, label in zip(axes[:, 0], axes[-1], labels, strict=True):
            first.set_ylabel(label)
            last.set_xlabel("steps")
        figure.align_ylabels()
        common.annotate_figure(figure, data)
    return figure


def compute_faces(setting: Setting) -> xr.Dataset:
    faces = celeba.read_celeba(setting.data, setting.download)
    flags = {name: faces.attribute(name) for pair in FACE_PAIRS for name in pair}
    parts = [np.flatnonzero(faces.partition == part) for part in (celeba.TRAIN, celeba.TEST)]
    size, last = (178, 218), 160_000
    if not setting.paper_size:
        parts = [parts[0][:2500], parts[1][:2000]]
        size, last = (89, 109), 30_000
    rows = np.concatenate(parts)
    held_out = faces.partition[rows] == celeba.TEST
    for _, group in FACE_PAIRS:
        tasks.check_groups(flags[group][rows], held_out, f" by {group}")
    names = [faces.names[row] for row in rows]
    with faces.open_images(names) as read:
        features = ResNetFeatures(size)(
            names, read, common.scale_progress(setting.progress, 0, 0.95)
        )
    cases = {
        f"{target} by {group}".replace("_", " "): (
            tasks.labelled(features, flags[target][rows], flags[group][rows], held_out),
            FACE_LEARNER,
        )
        for target, group in FACE_PAIRS
    }
    source = (
        f"CelebA, {len(parts[0]):,} training and {len(parts[1]):,} test images "
        f"of {size[0]} × {size[1]} pixels; group + has the second attribute"
    )
    rest = replace(setting, progress=common.scale_progress(setting.progress, 0.95, 1))
    steps = choose_log_steps(last, first=3)
    return common.run_panels(cases, steps, 10, rest, source=source, weights=WEIGHTS)


def draw_faces(data: xr.Dataset) -> Figure:
    with make_panels(2, data.sizes["panel"], size=(7.8, 4.4), sharex=True) as (figure, axes):
        for index, (accuracy, difference) in enumerate(axes.T):
            panel = data.isel(panel=index, steps=slice(1, None))
            set_title(accuracy, index, str(panel.panel.item()))
            common.draw_both_groups(accuracy, panel.accuracy)
            common.draw_difference(difference, panel.accuracy)
            common.mark_places(accuracy, panel.accuracy_crossings)
            common.mark_places(difference, panel.accuracy_crossings)
            difference.set(xscale="log", xlabel="steps")
        axes[0, 0].set_ylabel("test accuracy")
        axes[1, 0].set_ylabel("accuracy, + minus −")
        common.annotate_figure(figure, data)
    return figure


RECIPES = (
    Recipe("bias-5", "Crossings on rotated MNIST", compute_digits, draw_digits, needs_data=True),
    Recipe("bias-9", "A linear head on CelebA", compute_faces, draw_faces, needs_data=True),
)
