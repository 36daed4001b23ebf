"""Solve the Volterra equation of the losses. Every coefficient comes from the derivation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy as sp

from symdyn.core.errors import UnsupportedError
from symdyn.forecasting import moments
from symdyn.forecasting.condense import condense_sum, make_interpolation
from symdyn.forecasting.contour import Sequence
from symdyn.forecasting.margins import WeightMoments
from symdyn.forecasting.moments import MomentEquations
from symdyn.model.evaluate import make_function

NULL_EIGENVALUE = 1e-15
"""Directions whose eigenvalue is below this fraction of the largest are rounding noise."""
MAX_NOISE_WEIGHTS = 2**26

Pairs = tuple[np.ndarray, np.ndarray]
"""Values of a_i and of a_j."""


@dataclass(frozen=True)
class Directions:
    """What the weights' moments need beyond the losses: the eigenvectors, b_i and (A_g)_ii."""

    basis: np.ndarray  # (features, directions)
    b: np.ndarray
    powers: np.ndarray  # (directions, trained groups)


@dataclass(frozen=True)
class Volterra:
    """Sums over eigenvalues, condensed. They hold for every learning rate and weight decay.

    The first ``len(shares)`` groups are trained on. Any others are only measured.
    """

    equations: MomentEquations
    eigenvalues: np.ndarray
    shares: np.ndarray
    label_power: np.ndarray  # (groups,)
    mean_nodes: np.ndarray
    mean_weights: np.ndarray  # (nodes, groups)
    signal_nodes: Pairs
    signal_weights: np.ndarray  # (pairs of nodes, groups)
    noise_nodes: Pairs
    noise_weights: np.ndarray  # (pairs of nodes, groups, trained groups)
    directions: Directions | None = None

    def losses(self, rate: float, decay: float) -> Callable[[np.ndarray], np.ndarray]:
        """A function from steps to the groups' losses, as (steps, groups)."""
        start = float(self.equations.readout[0]) * self.label_power
        sequence = self._invert(self._transform_losses(rate, decay), rate, decay)
        return lambda steps: np.where(steps[:, None] == 0, start, sequence(steps).clip(min=0))

    def weights(self, rate: float, decay: float) -> WeightMoments:
        """The mean and the variance of the weights along each eigenvector."""
        assert self.directions is not None
        a, b, powers = self.eigenvalues, self.directions.b, self.directions.powers
        mean, signal, noise = self._compile_responses()
        losses = self._transform_losses(rate, decay)

        def transform(u: complex) -> np.ndarray:
            at = (a, a, u, rate, decay)
            driving = powers @ (self.shares * losses(u)[: len(self.shares)])
            return np.concatenate([mean(*at) * b, signal(*at) * b**2 + noise(*at) * driving])

        sequence = self._invert(transform, rate, decay)

        def evaluate(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            means, squares = np.hsplit(sequence(steps) * (steps[:, None] > 0), 2)
            return means, (squares - means**2).clip(min=0)

        return WeightMoments(self.directions.basis, evaluate)

    def _compile_responses(self) -> list[Callable[..., np.ndarray]]:
        own = self.equations
        responses = (own.mean_response, own.signal_response, own.noise_response)
        return [_compile_formula(response) for response in responses]

    def _transform_losses(self, rate: float, decay: float) -> Callable[[complex], np.ndarray]:
        of_label, of_mean, of_second = map(float, self.equations.readout)
        mean, signal, noise = self._compile_responses()
        start, trained = of_label * self.label_power, len(self.shares)

        def transform(u: complex) -> np.ndarray:
            at = (u, rate, decay)
            forcing = (
                start / u
                + of_mean * _sum_weighted(mean(self.mean_nodes, 0, *at), self.mean_weights)
                + of_second * _sum_weighted(signal(*self.signal_nodes, *at), self.signal_weights)
            )
            kernel = _sum_weighted(noise(*self.noise_nodes, *at), self.noise_weights)
            kernel *= of_second * self.shares
            own = np.linalg.solve(np.eye(trained) - kernel[:trained], forcing[:trained])
            return forcing + kernel @ own

        return transform

    def _invert(
        self, transform: Callable[[complex], np.ndarray], rate: float, decay: float
    ) -> Sequence:
        top = self.eigenvalues.max()
        fastest = max(
            _compile_formula(of)(top, other, 0, rate, decay)
            for of in (self.equations.mean_rate, self.equations.second_rate)
            for other in (top, self.eigenvalues.min())
        )
        return Sequence(lambda nodes: np.array([transform(u) for u in nodes]), 1 - fastest)

    def critical_rate(self, decay: float) -> float:
        """The rate at which the noise that a loss causes adds up to that loss."""
        trained, root = len(self.shares), np.sqrt(self.shares)
        weights = self.noise_weights[:, :trained]

        def total(gains: np.ndarray) -> float:
            kernel = np.tensordot(gains, weights, 1) * np.outer(root, root)
            return float(np.linalg.eigvalsh(kernel)[-1])

        return find_largest_stable_rate(self.equations, self.noise_nodes, total, decay)


def find_largest_stable_rate(
    equations: MomentEquations,
    eigenvalues: Pairs,
    total: Callable[[np.ndarray], float],
    decay: float,
) -> float:
    """Bisect for where ``total``, of each eigenvalue's noise gain over all time, reaches 1."""
    relaxation, noise = (
        _compile_formula(equations.second_rate),
        _compile_formula(equations.noise_response),
    )

    def stable(rate: float) -> bool:
        at = (*eigenvalues, 0, rate, decay)
        return relaxation(*at).min() > 0 and total(float(equations.readout[2]) * noise(*at)) < 1

    high = 1 / (np.max(eigenvalues) + decay)
    while stable(high):
        high *= 2
    while not stable(high / 2):
        high /= 2
    low = high / 2
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if stable(middle) else (low, middle)
    return float(low)


def build_from_moments(
    equations: MomentEquations,
    shares: np.ndarray,
    xx: list[np.ndarray],
    xy: np.ndarray,
    yy: np.ndarray,
) -> Volterra:
    """From each group's E x xᵀ, E y x and E y²."""
    trained = len(shares)
    a, basis = np.linalg.eigh(sum(share * xx[g] for g, share in enumerate(shares)))
    alive = a > NULL_EIGENVALUE * a[-1]
    a, basis = a[alive], basis[:, alive]
    b_group = xy @ basis
    b = shares @ b_group[:trained]

    nodes, interpolation = make_interpolation(a)
    spread = interpolation * b
    i, j = np.triu_indices(len(a))
    k, m = np.triu_indices(len(nodes))
    entries, signal = np.empty((len(xx), len(i))), np.empty((len(k), len(xx)))
    for g, matrix in enumerate(xx):
        rotated = basis.T @ matrix @ basis
        signal[:, g] = (spread @ rotated @ spread.T)[k, m] * np.where(k == m, 1, 2)
        entries[g] = rotated[i, j] * np.where(i == j, 1, np.sqrt(2))
    pairs = nodes[k], nodes[m]
    if equations.second_rate.diff(moments.a_i, moments.a_j) == 0:  # it depends on a_i + a_j alone
        middles, noise = condense_sum((a[i] + a[j]) / 2, entries, entries[:trained])
        noise_nodes = middles, middles
    else:
        noise_nodes, noise = pairs, _condense_pairs(interpolation, entries, trained)
    mean, directions = spread @ b_group.T, Directions(basis, b, entries[:trained, i == j].T)
    return Volterra(
        equations, a, shares, yy, nodes, mean, pairs, signal, noise_nodes, noise, directions
    )


def _condense_pairs(interpolation: np.ndarray, entries: np.ndarray, trained: int) -> np.ndarray:
    """The weights of Σ_ij f(a_i, a_j) (A_g)_ij (A_h)_ij on pairs of nodes, for a symmetric f."""
    nodes, dim = interpolation.shape
    k, m = np.triu_indices(nodes)
    if len(k) * len(entries) * trained > MAX_NOISE_WEIGHTS:
        most = int(np.sqrt(MAX_NOISE_WEIGHTS / len(k) * trained / len(entries)))
        raise UnsupportedError(f"with batches, the limit for these features is {most} groups")
    weights, upper = np.empty((len(k), len(entries), trained)), np.triu_indices(dim)
    product = np.zeros((dim, dim))
    for g, h in np.ndindex(len(entries), trained):
        product[upper] = entries[g] * entries[h]
        condensed = interpolation @ product @ interpolation.T
        weights[:, g, h] = (condensed + condensed.T)[k, m] / np.where(k == m, 2, 1)
    return weights


def build_from_spectrum(
    equations: MomentEquations, a: np.ndarray, b: np.ndarray, label_power: float
) -> Volterra:
    """For one group, given in its eigenbasis. Only the diagonal of S matters then."""
    alive = a > 0
    a, b = a[alive], b[alive]
    nodes, weights = condense_sum(a, np.array([b**2, a * b**2, a**2]), np.ones((1, len(a))))
    mean, signal, noise = weights[:, 0], weights[:, 1], weights[:, 2:]
    power = np.array([label_power])
    pairs = nodes, nodes
    return Volterra(equations, a, np.ones(1), power, nodes, mean, pairs, signal, pairs, noise)


@cache
def _compile_formula(formula: sp.Expr) -> Callable[..., np.ndarray]:
    arguments = (moments.a_i, moments.a_j, moments.u, moments.rate, moments.decay)
    return make_function(arguments, formula)


def _sum_weighted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ_k values_k weights_k, without making a complex copy of the real weights."""
    parts = np.array([values.real, values.imag]) @ weights.reshape(len(values), -1)
    return (parts[0] + 1j * parts[1]).reshape(weights.shape[1:])
