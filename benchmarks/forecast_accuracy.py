"""The forecast against real runs on three sets of images, from a small rate up to the limit.

Usage: python benchmarks/forecast_accuracy.py [RUNS]. Needs symdyn[data] and Fashion-MNIST.
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits

from symdyn import forecast
from symdyn.papers.images.readers import read_fashion_mnist, read_mnist_sample
from symdyn.papers.perceptron.tasks import rotate_images

FRACTIONS = (0.01, 0.1, 0.3, 0.6, 0.9)
STEPS = (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000)

Problem = tuple[str, np.ndarray, np.ndarray, np.ndarray]


def two_groups(title: str, pixels: np.ndarray, classes: np.ndarray) -> Iterator[Problem]:
    """A tenth of the images upright; the rest turned by 45 degrees and, if centred, scaled down."""
    upright = np.random.default_rng(0).random(len(pixels)) < 0.1
    images = np.where(upright[:, None, None], pixels, rotate_images(pixels, 45))
    x = images.reshape(len(pixels), -1).astype(float)
    groups = np.where(upright, "upright", "turned")
    yield f"{title}, raw", x, classes % 2, groups
    centred = (x - x.mean(axis=0)) / x.std()
    yield f"{title}, centred", centred * np.where(upright, 1, 0.2)[:, None], classes % 2, groups


def problems() -> Iterator[Problem]:
    mnist, digits, fashion = read_mnist_sample().train, load_digits(), read_fashion_mnist().test
    yield from two_groups("MNIST", mnist.pixels, mnist.classes)
    yield from two_groups("digits", (digits.images * 15).astype(np.uint8), digits.target)
    yield from two_groups("Fashion-MNIST", fashion.pixels[:5000], fashion.classes[:5000])


def main(runs: int = 200) -> None:
    warnings.simplefilter("ignore")
    print(f"Worst relative gap in a group's loss (its standard error), {runs} runs")
    print("| rate / limit |", " | ".join(map(str, FRACTIONS)), "|")
    for title, x, labels, groups in problems():
        limit = forecast(x, labels, groups, lr=1e-30, steps=[0]).critical_learning_rate
        cells = []
        for fraction in FRACTIONS:
            gaps = forecast(
                x, labels, groups, lr=fraction * limit, steps=STEPS, verify=True, runs=runs
            ).verification
            assert gaps is not None
            worst = max(gaps.values(), key=lambda gap: gap.relative_gap)
            cells.append(f"{worst.relative_gap:.1%} ({worst.standard_error:.1%})")
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
