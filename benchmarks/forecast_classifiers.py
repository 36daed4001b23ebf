"""Logistic forecasts against real runs, on rows that were held out.

Usage: python benchmarks/forecast_classifiers.py FOLDER [RUNS]. Needs symdyn[data]. FOLDER holds
compas-scores-two-years.csv (github.com/propublica/compas-analysis) and titanic.csv
(github.com/mwaskom/seaborn-data).
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from symdyn import Forecast, forecast
from symdyn.papers.images.readers import read_mnist_sample
from symdyn.papers.perceptron.tasks import rotate_images

SIZES = (0.1, 0.5, 2.0)
STEPS = (10, 30, 100, 300, 1000, 3000, 10_000)

Task = tuple[str, np.ndarray, np.ndarray, np.ndarray]


def prepare_table(frame: pd.DataFrame, label: str, group: str) -> tuple[np.ndarray, ...]:
    features = frame.drop(columns=[label, group])
    numbers = features.select_dtypes("number")
    scaled = features.assign(**(numbers - numbers.mean()) / numbers.std())
    return pd.get_dummies(scaled).to_numpy(float), frame[label].to_numpy(), frame[group].to_numpy()


def list_tasks(folder: Path) -> Iterator[Task]:
    columns = ["sex", "age", "juv_fel_count", "priors_count", "c_charge_degree", "race"]
    compas = pd.read_csv(folder / "compas-scores-two-years.csv")[[*columns, "two_year_recid"]]
    compas = compas[compas["race"].isin(["African-American", "Caucasian"])]
    columns = ["survived", "class", "age", "sibsp", "parch", "fare", "embarked", "sex"]
    titanic = pd.read_csv(folder / "titanic.csv")[columns].dropna()
    cancer = load_breast_cancer(as_frame=True).frame
    for title, frame, label, group in [
        ("COMPAS", compas, "two_year_recid", "race"),
        ("Titanic", titanic, "survived", "sex"),
        ("Breast cancer", cancer.assign(coarse=cancer["mean texture"] > 20), "target", "coarse"),
    ]:
        x, y, groups = prepare_table(frame, label, group)
        yield title, x, y, groups

    mnist = read_mnist_sample().train
    turned = np.random.default_rng(1).random(len(mnist)) < 0.2
    images = np.where(turned[:, None, None], rotate_images(mnist.pixels, 45), mnist.pixels)
    x = images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(len(mnist), -1) / 255
    yield "MNIST, parity", x, mnist.classes % 2, turned
    pair = np.isin(mnist.classes, [3, 8])
    yield "MNIST, 3 against 8", x[pair], mnist.classes[pair], turned[pair]


def describe_gaps(found: Forecast) -> str:
    gaps = found.verification or {}
    loss = max(gaps[name].relative_gap for name in found.name_columns("loss"))
    error, *kinds = (
        100 * max(abs(gaps[name].difference) for name in found.name_columns(metric))
        for metric in ("error", "false_positive", "false_negative")
    )
    return f"{loss:.1%} / {error:.1f} / {max(kinds):.1f}"


def main(folder: Path, runs: int = 2000) -> None:
    warnings.simplefilter("ignore")
    print(f"Worst gap from {runs} runs: loss / error rate / false positives or negatives")
    print("| lr × E‖x‖² |", " | ".join(map(str, SIZES)), "|")
    for title, x, y, groups in list_tasks(folder):
        held = np.random.default_rng(0).random(len(x)) < 0.25
        length2 = 1 + np.mean(np.sum(x[~held] ** 2, axis=1))
        cells = [
            describe_gaps(
                forecast(
                    x[~held],
                    y[~held],
                    groups[~held],
                    held_out=(x[held], y[held], groups[held]),
                    loss="logistic",
                    lr=size / length2,
                    intercept=True,
                    steps=STEPS,
                    best_shares=False,
                    verify=True,
                    runs=runs,
                )
            )
            for size in SIZES
        ]
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
