"""Replace a sum over very many eigenvalues by a weighted sum over a few hundred nodes.

The summands are smooth functions of the eigenvalue, with singularities only near zero and beyond
the largest eigenvalues. Interpolating them on panels that shrink towards both ends gives about
nine digits, at every step and every learning rate alike.
"""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import expit, logit

NODES_PER_PANEL = 14
PANEL_WIDTH = 1.4
BLOCK = 16_384

Block = tuple[np.ndarray, np.ndarray]
"""Positions of some points, and a matrix (nodes, points) that shares each among the nodes."""


def split_into_panels(points: np.ndarray) -> Iterator[tuple[np.ndarray, Iterator[Block]]]:
    """The nodes of each panel of the positive ``points``, with its blocks of points."""
    top = int(np.argmax(points))
    # At a stable rate only the largest point can lie past a singularity, so it stays exact.
    yield points[[top]], iter([(np.array([top]), np.ones((1, 1)))])
    rest = np.delete(np.arange(len(points)), top)
    if not len(rest):
        return
    ceiling = points[rest].max() * (1 + 1e-6)
    place = logit(points[rest] / ceiling)
    panel = np.floor(place / PANEL_WIDTH).astype(np.int16)
    order = np.argsort(panel, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(panel[order])) + 1):
        if len(members) <= NODES_PER_PANEL:
            yield points[rest[members]], iter([(rest[members], np.eye(len(members)))])
            continue
        low, high = place[members].min(), place[members].max()
        middle, half = (low + high) / 2, max((high - low) / 2, 1e-6)
        nodes = ceiling * expit(middle + half * chebyshev.chebpts1(NODES_PER_PANEL))
        yield nodes, _make_lagrange_blocks(rest[members], (place[members] - middle) / half)


def _make_lagrange_blocks(members: np.ndarray, place: np.ndarray) -> Iterator[Block]:
    degree = NODES_PER_PANEL - 1
    to_nodes = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(degree + 1), degree)).T
    for start in range(0, len(members), BLOCK):
        part = slice(start, start + BLOCK)
        yield members[part], to_nodes @ chebyshev.chebvander(place[part], degree).T


def make_interpolation(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and a matrix L (nodes, points) with f(points) ≈ f(nodes) @ L."""
    nodes, rows = [], []
    for panel_nodes, blocks in split_into_panels(points):
        row = np.zeros((len(panel_nodes), len(points)))
        for members, basis in blocks:
            row[:, members] = basis
        nodes.append(panel_nodes)
        rows.append(row)
    return np.concatenate(nodes), np.concatenate(rows)


def condense_sum(
    points: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights W with Σ_p f(points_p) left_gp right_hp ≈ Σ_k f(nodes_k) W_kgh."""
    layout = list(split_into_panels(points))
    nodes = np.concatenate([panel_nodes for panel_nodes, _ in layout])
    weights = np.zeros((len(nodes), len(left), len(right)))
    start = 0
    for panel_nodes, blocks in layout:
        for members, basis in blocks:
            first, second = left[:, members], right[:, members].T
            for node, shares in enumerate(basis, start):
                weights[node] += (first * shares) @ second
        start += len(panel_nodes)
    return nodes, weights
