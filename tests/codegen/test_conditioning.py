"""Conditional moments, and a four-point ReLU average built from them at singular covariances."""

import itertools
import math

import numpy as np
import pytest

from symdyn.codegen.runtime.conditioning import conditioned
from symdyn.codegen.runtime.orthants import orthant2, orthant3, orthant4

NODES, WEIGHTS = np.polynomial.legendre.leggauss(40)


def stein_average(mean, cov):
    """E[step(z0) step(z1) relu(z2) relu(z3)] by Stein's lemma."""
    means, covs = conditioned(mean, cov, np.zeros(4), 2)

    def average(known, factors):
        free = [k for k in range(4) if not known >> k & 1]
        m, c = means[known], covs[known]
        if not factors:
            sd = np.sqrt(np.diag(c)[free])
            r = (c[np.ix_(free, free)] / np.outer(sd, sd))[np.triu_indices(len(free), 1)]
            return {2: orthant2, 3: orthant3, 4: orthant4}[len(free)](*(m[free] / sd), *r)
        i, *rest = factors
        total = m[i] * average(known, rest) + sum(c[i, j] * average(known, []) for j in rest)
        for k in free:
            density = math.exp(-(m[k] ** 2) / (2 * c[k, k])) / math.sqrt(2 * math.pi * c[k, k])
            total += c[i, k] * density * average(known | 1 << k, rest)
        return total

    return average(0, [2, 3])


def planar_average(vectors, centre):
    """The same for z = vectors @ (x + centre), x in the plane, over the cone where z > 0."""
    normals = np.arctan2(vectors[:, 1], vectors[:, 0])
    edges = np.sort(np.append(normals + math.pi / 2, normals - math.pi / 2) % (2 * math.pi))
    radius, total = 6 * (1 + NODES)[:, None], 0.0
    for a, b in itertools.pairwise([*edges, edges[0] + 2 * math.pi]):
        angle = a + (b - a) * (1 + NODES) / 2
        x = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
        z = x @ vectors.T
        value = (z > 0).all(axis=-1) * z[..., 2] * z[..., 3] * radius
        density = np.exp(-((x - centre) ** 2).sum(axis=-1) / 2) / (2 * math.pi)
        total += 3 * (b - a) * WEIGHTS @ (value * density) @ WEIGHTS
    return total


def test_moments_match_the_schur_complement():
    rng = np.random.default_rng(0)
    root, mean, widths = rng.normal(size=(6, 8)), rng.normal(size=6), np.array([0, 0.5, 0, 2.0])
    cov = root @ root.T
    for depth in range(5):
        means, covs = conditioned(mean, cov, widths, depth)
        for subset in (s for s in range(16) if s.bit_count() <= depth):
            s = [k for k in range(4) if subset >> k & 1]
            gain = cov[:, s] @ np.linalg.inv(cov[np.ix_(s, s)] + np.diag(widths[s]))
            np.testing.assert_allclose(means[subset], mean - gain @ mean[s], atol=1e-13)
            np.testing.assert_allclose(covs[subset], cov - gain @ cov[s], atol=1e-13)


@pytest.mark.parametrize("shift", [0, 0.7])
@pytest.mark.parametrize("blur", [0, 1e-12, 1e-8, 1e-7, 1e-5, 1e-2])
def test_relu_average_at_and_near_repeats_in_a_plane(shift, blur):
    rng = np.random.default_rng(1)
    for pattern in itertools.product(range(3), repeat=3):
        vectors = (rng.normal(size=(3, 2)) + np.array([1, 0]))[[0, *pattern]]
        vectors += blur * rng.normal(size=(4, 2))
        centre = shift * rng.normal(size=2)
        cov = (vectors[:, None] * vectors).sum(axis=-1)
        error = stein_average(vectors @ centre, cov) - planar_average(vectors, centre)
        # Three thresholds through one point make an orthant as sensitive as sqrt(rounding).
        sharp = blur > 0 or (shift > 0 and len({0, *pattern}) == 3)
        assert abs(error) < (2e-8 if sharp else 1e-10) * max(1, cov.max())


@pytest.mark.parametrize("shift", [0, 0.7])
def test_relu_average_on_a_line(shift):
    rng = np.random.default_rng(2)
    for _ in range(30):
        vectors = np.outer(rng.uniform(-0.3, 2, 4), [1, 0])
        centre = np.array([shift, 0])
        found = stein_average(vectors @ centre, vectors @ vectors.T)
        assert abs(found - planar_average(vectors, centre)) < 1e-7


def test_a_field_of_zero_variance_counts_as_half_on():
    cov = np.diag([0.0, 1, 1, 1])
    assert stein_average(np.zeros(4), cov) == pytest.approx(1 / (8 * math.pi), abs=1e-12)
    assert abs(stein_average(np.zeros(4), np.zeros((4, 4)))) < 1e-100


def test_a_solvers_indefinite_trial_step_stays_close():
    rng = np.random.default_rng(3)
    for _ in range(30):
        vectors = (rng.normal(size=(4, 2)) + np.array([1, 0])) * rng.choice([0, 1, 1], (4, 1))
        vectors[:2] = rng.normal(size=(2, 2))
        noise = 1e-8 * rng.normal(size=(4, 4))
        found = stein_average(np.zeros(4), vectors @ vectors.T + noise + noise.T)
        assert abs(found - planar_average(vectors, np.zeros(2))) < 1e-3


def test_nan_in_gives_nan_out():
    means, covs = conditioned(np.zeros(3), np.full((3, 3), math.nan), np.zeros(3), 2)
    assert np.isnan(means).all() and np.isnan(covs).all()
