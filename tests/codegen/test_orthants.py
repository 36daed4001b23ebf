"""Orthant probabilities against one-factor integrals, plane geometry and exact identities."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import ndtr, owens_t

from symdyn.codegen.runtime.orthants import centred_orthant4, orthant2, orthant3, orthant4

NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


def orthant(h, corr):
    routine = {2: orthant2, 3: orthant3, 4: orthant4}[len(h)]
    return routine(*map(float, h), *corr[np.triu_indices(len(h), 1)])


def unit_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def one_factor(h, loads):
    """Z_k = loads[k] x + independent noise leaves one integral over x."""
    noise = np.sqrt((1 - loads) * (1 + loads))
    steps = (-h[:, None] + noise[:, None] * np.arange(-9, 10)) / loads[:, None]
    edges = np.unique(np.clip([*steps.ravel(), *range(-9, 10)], -9, 9))
    half = np.diff(edges)[:, None] / 2
    x = edges[:-1, None] + half * (1 + NODES)
    inside = ndtr((h + loads * x[..., None]) / noise).prod(axis=-1)
    return (half * WEIGHTS * inside * np.exp(-x * x / 2)).sum() / math.sqrt(2 * math.pi)


@pytest.mark.parametrize(("n", "tolerance"), [(2, 1e-14), (3, 1e-12), (4, 1e-12)])
def test_generic_points_match_a_one_factor_integral(n, tolerance):
    rng = np.random.default_rng(n)
    for _ in range(300):
        h = rng.normal(size=n) * rng.choice([0, 0.1, 1, 3])
        loads = np.sin(rng.uniform(-1.52, 1.52, n))
        assert abs(orthant(h, np.outer(loads, loads)) - one_factor(h, loads)) < tolerance


@pytest.mark.parametrize("n", [2, 3, 4])
def test_nearly_identical_fields(n):
    rng = np.random.default_rng(n)
    for _ in range(300):
        loads = (1 - 10 ** rng.uniform(-15, 0, n)) * rng.choice([-1, 1, 1], n)
        h = np.sign(loads) * rng.choice([0, 0.7]) + rng.normal(size=n) * rng.choice([0, 1e-6, 1])
        assert abs(orthant(h, np.outer(loads, loads)) - one_factor(h, loads)) < 5e-9


def test_two_fields_match_owens_t():
    for h, r in itertools.product([-5, -1, 0.3, 2], [-0.9999, -0.93, -0.92, 0, 0.5, 0.92, 0.99]):
        expected = ndtr(h) - 2 * owens_t(h, math.sqrt((1 - r) / (1 + r)))
        assert abs(orthant2(float(h), float(h), float(r)) - expected) < 1e-14


def test_four_fields_in_a_plane_cover_an_arc():
    rng = np.random.default_rng(0)
    for _ in range(300):
        angles = rng.uniform(0, 3, 4)
        corr = np.cos(angles[:, None] - angles)
        arc = (math.pi - np.ptp(angles)) / (2 * math.pi)
        assert abs(centred_orthant4(*corr[np.triu_indices(4, 1)]) - arc) < 1e-11


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("blur", [0, 1e-8, 1e-6, 1e-3])
def test_both_signs_of_one_field_add_up_to_the_other_three(rank, blur):
    rng = np.random.default_rng(rank)
    for _ in range(60):
        vectors = rng.normal(size=(4, rank)) @ rng.normal(size=(rank, 4))
        vectors = unit_rows(unit_rows(vectors) + blur * rng.normal(size=(4, 4)))
        corr = vectors @ vectors.T
        h = vectors @ rng.normal(size=4) * rng.choice([0, 1])
        h += rng.normal(size=4) * rng.choice([0, 1])
        flip = np.array([1, 1, 1, -1])
        both = orthant(h, corr) + orthant(h * flip, corr * np.outer(flip, flip))
        assert abs(both - orthant(h[:3], corr[:3, :3])) < (2e-8 if rank == 1 else 1e-10)


def test_centred_routine_agrees_with_the_general_one():
    rng = np.random.default_rng(1)
    for _ in range(200):
        vectors = unit_rows(rng.normal(size=(4, 4)))[rng.integers(0, 4, 4)]
        vectors *= rng.choice([-1, 1, 1], (4, 1))
        r = (vectors @ vectors.T)[np.triu_indices(4, 1)]
        assert abs(centred_orthant4(*r) - orthant4(1e-30, 1e-30, 1e-30, 1e-30, *r)) < 1e-12


def test_repeated_fields_merge_exactly():
    assert orthant3(0.3, 0.1, -0.4, 1 + 2e-16, 0.5, 0.5) == pytest.approx(
        orthant2(0.1, -0.4, 0.5), abs=1e-15
    )
    assert orthant2(0.3, 0.5, -1.0) == pytest.approx(ndtr(0.3) - ndtr(-0.5), abs=1e-15)
    assert centred_orthant4(*[1 - 2e-16] * 6) == pytest.approx(0.5, abs=1e-15)


@pytest.mark.parametrize("huge", [40.0, 1e100, math.inf])
def test_huge_thresholds_drop_a_field_or_everything(huge):
    r = (0.3, -0.2, 0.5, 0.97, 0.1, 0.2)
    three = orthant3(0.1, 0.2, 0.3, 0.3, -0.2, 0.6)
    assert orthant4(0.1, 0.2, 0.3, huge, 0.3, -0.2, 0.5, 0.6, 0.1, 0.2) == pytest.approx(
        three, abs=1e-12
    )
    assert orthant4(huge, huge, huge, huge, *r) == 1
    assert abs(orthant4(huge, -huge, 0.0, huge, *r)) < 1e-200


def test_indefinite_input_gives_a_nearby_probability():
    rng = np.random.default_rng(2)
    for _ in range(300):
        vectors = unit_rows(rng.normal(size=(4, rng.integers(1, 4))))
        corr, h = vectors @ vectors.T, rng.normal(size=4) * rng.choice([0, 1])
        assert abs(orthant(h, corr + 1e-10 * rng.normal(size=(4, 4))) - orthant(h, corr)) < 2e-5


def test_nan_is_not_hidden():
    for r in (0.5, 1.0, -1.0):
        assert math.isnan(orthant2(math.nan, 0.0, r))
        assert math.isnan(orthant2(0.0, math.nan, r))
    assert math.isnan(orthant3(0.0, 0.0, 0.0, 0.1, math.nan, 0.1))
    assert math.isnan(centred_orthant4(0.1, 0.1, math.nan, 0.1, 0.1, 0.1))
