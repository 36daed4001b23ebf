"""Gauss rules for a distribution of eigenvalues, by Lanczos' recurrence.

A mode of variance s evolves roughly as exp(-τs). That is smooth in s, in its root and in its
logarithm, and which of them needs the fewest nodes depends on how wide the spectrum is.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symdyn.model.limits import MAX_NODES_OF_RULE

_BINS = 3000
_SIZES = (4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64)
_USUAL_ERROR = 1e-5
_FLOOR = 1e-7  # of a mean's first value, below which its error no longer counts as relative

_Map = Callable[[np.ndarray], np.ndarray]
_VARIABLES: tuple[tuple[_Map, _Map], ...] = (
    (np.log, np.exp),
    (np.sqrt, np.square),
    (np.positive, np.positive),
)


class Measure(NamedTuple):
    values: np.ndarray
    weights: np.ndarray


def _compress_measure(measure: Measure) -> Measure:
    """At most two points in each of many narrow bins, with the same first three moments."""
    values, places = np.unique(measure.values, return_inverse=True)
    weights = np.bincount(places, measure.weights)
    if len(values) <= 2 * _BINS:
        return Measure(values, weights)
    logarithms = np.log(values)
    spans = (logarithms - logarithms[0]) / np.ptp(logarithms) + values / values[-1]
    bins = np.unique((spans * _BINS / 2).astype(int), return_inverse=True)[1]
    mass = np.bincount(bins, weights)
    mean = np.bincount(bins, weights * values) / mass
    offsets = values - mean[bins]
    variance = np.bincount(bins, weights * offsets * offsets) / mass
    is_wide = variance > (1e-9 * mean) ** 2
    third = np.bincount(bins, weights * offsets * offsets * offsets) / mass
    middle = third[is_wide] / variance[is_wide] / 2
    half = np.sqrt(middle**2 + variance[is_wide])
    centres, masses = mean[is_wide] + middle, mass[is_wide] / 2
    return Measure(
        np.r_[mean[~is_wide], centres - half, centres + half],
        np.r_[mass[~is_wide], masses * (1 + middle / half), masses * (1 - middle / half)],
    )


def _make_gauss_rule(measure: Measure, size: int, variable: tuple[_Map, _Map]) -> Measure:
    if len(measure.values) <= size:
        return measure
    x, mass = variable[0](measure.values), measure.weights.sum()
    centre, width = x.mean(), np.ptp(x)
    x, basis = (x - centre) / width, np.empty((size, len(x)))
    basis[0] = np.sqrt(measure.weights / mass)
    for k in range(1, size):
        basis[k] = x * basis[k - 1]
        for _ in range(2):  # isolated top modes would otherwise come back
            basis[k] -= basis[:k] @ basis[k] @ basis[:k]
        basis[k] /= np.linalg.norm(basis[k])
    nodes, vectors = np.linalg.eigh((basis * x) @ basis.T)
    return Measure(variable[1](centre + width * nodes), mass * vectors[0] ** 2)


def _join_measures(parts: Sequence[Measure]) -> Measure:
    values, weights = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(-values)
    return Measure(values[order], weights[order])


class GaussRules:
    """The rules of all sizes for one distribution, with that many nodes in each of its parts."""

    def __init__(self, parts: Sequence[Measure]) -> None:
        self._parts = list(map(_compress_measure, parts))
        self.exact_size = max(len(part.values) for part in self._parts)
        """From this size on, the nodes are the eigenvalues themselves."""
        self.largest_size = min(MAX_NODES_OF_RULE // len(parts), self.exact_size)
        self.top = max(float(part.values.max()) for part in parts)

    def _make_rule(self, size: int, variable: tuple[_Map, _Map]) -> Measure:
        return _join_measures([_make_gauss_rule(part, size, variable) for part in self._parts])

    def make_rule(self, size: int) -> Measure:
        """The largest node first."""
        return self._make_rule(size, self._choice[1])

    @property
    def usual_size(self) -> int:
        """The least at which the means of exp(-τs) and s exp(-τs) hold five digits at all τ."""
        return self._choice[0]

    @cached_property
    def _choice(self) -> tuple[int, tuple[_Map, _Map]]:
        if self.exact_size <= _SIZES[2]:
            return self.exact_size, _VARIABLES[0]
        whole = _join_measures(self._parts)
        least = max(whole.values[whole.values > 0].min(), 1e-9 * self.top)
        times = np.append(0, np.geomspace(0.1 / self.top, 20 / least, 60))

        def average(measure: Measure) -> np.ndarray:
            decays = np.exp(-np.outer(times, measure.values)) * measure.weights
            return np.array([decays.sum(axis=1), decays @ measure.values])

        exact = average(whole)
        sizes = np.maximum(exact, _FLOOR * exact[:, :1])
        for size in (min(size, self.largest_size) for size in _SIZES):
            rules = (self._make_rule(size, variable) for variable in _VARIABLES)
            errors = [(np.abs(average(rule) - exact) / sizes).max() for rule in rules]
            if min(errors) < _USUAL_ERROR:
                break
        return size, _VARIABLES[int(np.argmin(errors))]
