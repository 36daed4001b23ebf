"""Data for the forecast's tests, and its moment equations stepped one at a time."""

import warnings

import numpy as np
import pandas as pd

from symdyn.core.errors import SymdynWarning
from symdyn.forecasting.forecast import forecast
from symdyn.forecasting.tables.table import DataTable


def quiet(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SymdynWarning)
        return forecast(*arguments, **options)


def limit_of(*data, **options):
    return quiet(*data, lr=1e-30, steps=[0], **options).critical_learning_rate


def anisotropic(dim=40, rows=600, offset=0.0, names="ab", seed=0):
    """Groups with different eigenvectors, scales and teachers."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(list(names), rows)
    x, y = np.empty((rows, dim)), np.empty(rows)
    for index, name in enumerate(names):
        own = groups == name
        turn = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
        x[own] = rng.normal(size=(own.sum(), dim)) / np.arange(1, dim + 1) ** 0.5 @ turn
        x[own] /= 1 + index % 3
        y[own] = np.sign(x[own] @ (1 + rng.normal(size=dim)))
    return x + offset, y, groups


def frame_of(x, y, groups):
    return pd.DataFrame(x).add_prefix("x").assign(label=y, group=groups)


def mixture_data(rows, dim, rho, deltas, overlap, v=0.0, m_stars=(0.0, 0.0), seed=0):
    """Samples of the two-cluster teacher mixture."""
    rng = np.random.default_rng(seed)
    gram = [[1, overlap, m_stars[0]], [overlap, 1, m_stars[1]], [*m_stars, v + 1e-12]]
    vectors = np.linalg.cholesky(gram) @ np.eye(3, dim)
    minus = np.arange(rows) >= rho * rows
    x = rng.normal(size=(rows, dim)) * np.sqrt(deltas)[minus * 1, None]
    x += np.where(minus, -1, 1)[:, None] * vectors[2]
    y = np.sign(np.where(minus, x @ vectors[1], x @ vectors[0]))
    return x, y, np.where(minus, "minus", "plus")


def moments_of(x, y, groups):
    parts = [(x[groups == name], y[groups == name]) for name in np.unique(groups)]
    return (
        np.array([len(b) / len(y) for _, b in parts]),
        np.array([a.T @ a / len(b) for a, b in parts]),
        np.array([b @ a / len(b) for a, b in parts]),
        np.array([b @ b / len(b) for _, b in parts]),
    )


def stepped(data, rate, count, decay=0.0, shares=None, measured=None):
    """Each group's loss at steps 0 to count - 1, from the recursion for mean and covariance."""
    own, xx, xy, yy = moments_of(*data)
    shares = own if shares is None else np.array(shares)
    a, b = np.tensordot(shares, xx, 1), shares @ xy
    contraction = (1 - rate * decay) * np.eye(len(b)) - rate * a
    mean, covariance, history = np.zeros_like(b), np.zeros_like(a), []
    shown = moments_of(*(measured or data))[1:]

    def losses(xx, xy, yy):
        return yy - 2 * xy @ mean + np.tensordot(xx, covariance + np.outer(mean, mean))

    for _ in range(count):
        history.append(losses(*shown))
        pull = b - a @ mean
        noise = np.tensordot(shares * losses(xx, xy, yy), xx, 1)
        noise -= np.outer(pull, pull) + a @ covariance @ a
        covariance = contraction @ covariance @ contraction + rate**2 * noise
        mean = contraction @ mean + rate * b
    return np.array(history)


def group_losses(result, prefix=""):
    return by_group(result, f"{prefix}loss")


def by_group(result, metric):
    return np.column_stack([result[f"{metric}_{name}"] for name in result.groups])


def rows_of(data, label="class label", group="group", **options):
    table = DataTable(data, label, group, **options)
    batches = list(table)
    names = list(table.groups.codes)
    return (
        [row for batch in batches for row in batch.x.tolist()],
        [y for batch in batches for y in batch.targets @ table.labels.coding],
        [names[code] for batch in batches for code in batch.groups],
    )
