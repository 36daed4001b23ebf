"""CPU time of a whole forecast against 100 compiled real runs of 100,000 steps at 784 features.

Usage: OMP_NUM_THREADS=1 python benchmarks/forecast_speed.py. Needs symdyn[data].
"""

import time

import numpy as np

from symdyn import forecast
from symdyn.forecasting.checks import HeadTraining
from symdyn.forecasting.metrics import score_weights
from symdyn.forecasting.rows import LabelledRows, make_sampler
from symdyn.forecasting.training import train_once
from symdyn.papers.images.readers import read_mnist_sample
from symdyn.papers.perceptron.tasks import rotate_images

RUNS, STEPS, RATE = 100, np.array([10, 100, 1000, 10_000, 100_000]), 0.2 / 784


def main() -> None:
    images = read_mnist_sample().train
    count = len(images.pixels)
    order = np.random.default_rng(0).permutation(count)
    upright = np.arange(count) < count // 10
    pixels, y = images.pixels[order], 2.0 * (images.classes[order] % 2) - 1
    x = np.where(upright[:, None, None], pixels, rotate_images(pixels, 45)).reshape(count, -1) / 1.0
    x = (x - x.mean(axis=0)) / x.std() * np.where(upright, 1, 0.2)[:, None]

    for loss in ("squared", "logistic"):
        compare_times(x, y, upright, HeadTraining(RATE, 0.0, loss))


def compare_times(x: np.ndarray, y: np.ndarray, upright: np.ndarray, sgd: HeadTraining) -> None:
    rows = LabelledRows(x, y, (~upright).astype(int))
    sampler = make_sampler(rows, np.bincount(rows.groups) / len(y))
    train_once(sampler, 784, STEPS[:1], sgd, np.random.default_rng(0))  # compile
    start = time.process_time()
    for rng in np.random.default_rng(0).spawn(RUNS):
        score_weights(train_once(sampler, 784, STEPS, sgd, rng), rows, sgd.loss, classify=True)
    real = time.process_time() - start
    print(f"{sgd.loss} loss, {RUNS} real runs on {len(y)} rows: {real:.2f} s")

    for title, steps in [
        ("first", STEPS),
        ("again", STEPS),
        ("to step 1e9", np.append(STEPS, 10**9)),
    ]:
        start = time.process_time()
        forecast(x, y, upright, lr=RATE, steps=steps, loss=sgd.loss)
        taken = time.process_time() - start
        print(f"forecast, {title}: {taken:.3f} s, {real / taken:.1f} times faster")


if __name__ == "__main__":
    main()
