"""Blocks, spectra, random variables and steps: what is refused, and what is warned of."""

import re

import numpy as np
import pytest
from theory.structured_cases import on_spectrum, one_unit, two_blocks

import symdyn
from symdyn.model.gauss_rules import GaussRules, Measure

POWER_LAW = {"law": "power-law", "exponent": 1, "modes": 100}
REFUSALS = {
    "blocks: the shares must sum to 1": {"blocks": {"loud": 0.25, "quiet": 0.7}},
    "blocks.loud: a share cannot be negative": {"blocks": {"loud": -0.25, "quiet": 1.25}},
    "clusters.all.variance.quiet: this entry is missing": {"variance": {"loud": 1}},
    "clusters.all.variance: unknown block 'lod'": {"variance": {"lod": 1, "quiet": 1}},
    "clusters.all.variance.loud: a variance cannot": {"variance": {"loud": -1, "quiet": 1}},
    "in the block loud": {"overlaps": {"w.w": 1, "w.u": {"loud": 0.3}}},
    "random.r: a probability is from 0 to 1": {"random": {"r": "bernoulli(1.2)"}},
    "random.r: the probabilities must sum to 1": {"random": {"r": "choice([1, 2], [0.5, 0.6])"}},
    "random.r: unknown law 'poisson'": {"random": {"r": "poisson(2)"}},
    "random.r: b - a cannot be negative": {"random": {"r": "uniform(1, 0)"}},
    "training.batch: a batch is a whole number": {"training": {"batch": 2.5}},
    "from 1 to 1,000,000": {"training": {"batch": 10**7}},
    "training.momentum: it must be at least 0 and below 1": {"training": {"momentum": 1}},
    "training.epsilon: it is for optimizer": {"training": {"epsilon": 0.1}},
    "'m' is neither input nor a vector": {"training": {"update": {"w": {"m": 1}}}},
    "grad(m) is always 0": {
        "vectors": {"trained": ["w", "m"], "fixed": ["u"]},
        "training": {"update": {"m": "-grad(m)"}},
    },
    "at most 64": {"blocks": {f"b{k}": "1/65" for k in range(65)}},
    "do not commute": {"variance": [[1, 0.5], [0.5, 1]]},
    "need not commute": {"spectrum": {"s": POWER_LAW}},
    "with a fixed beta2": {"training": {"optimizer": "adam", "beta2": 0.99}},
    "a whole batch couples its inputs": {"training": {"batch": 4, "clip": 1}},
    "data that is seen twice": {"training": {"epochs": 2}},
    "the sign of a sum over inputs": {"training": {"optimizer": "sign", "batch": 2}},
}
SPECTRA = {
    "spectrum.s.eigenvalues: none can be negative": {"eigenvalues": [1, -0.5]},
    "spectrum.s.ratio: it must be positive": {"law": "marchenko-pastur", "ratio": 0},
    "spectrum.s.modes: it is a whole number from 1 to 10,000,000": POWER_LAW | {"modes": 10**8},
    "spectrum.s.exponent: a power law spans at most 40": POWER_LAW | {"exponent": 30},
    "with exponent and modes": {"law": "power-law", "exponent": 1},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_entry_or_the_reason(message):
    with pytest.raises(symdyn.ModelError, match=re.escape(message)):
        two_blocks(**REFUSALS[message])


@pytest.mark.parametrize("message", SPECTRA)
def test_impossible_spectra(message):
    with pytest.raises(symdyn.ModelError, match=re.escape(message)):
        on_spectrum(SPECTRA[message])


def test_a_spectrum_that_no_cluster_has():
    with pytest.raises(symdyn.ModelError, match='write variance = "s"'):
        on_spectrum(POWER_LAW, variance=1)


def test_the_command_exits_with_2(command):
    outcome = command("solve", "curriculum", "--set", "share=1.5")
    assert outcome.status == 2 and "blocks.irrelevant" in outcome.err


def test_a_large_step_of_the_top_mode_is_warned_of(recwarn):
    model = on_spectrum(POWER_LAW)
    model.solve([1], eta=5)
    assert not recwarn
    with pytest.warns(symdyn.SymdynWarning, match="top mode takes steps of η × variance/d = 0.2"):
        model.solve([1], eta=20)


def test_a_long_memory_is_warned_of():
    advice = r"\(1 - momentum\) d is only 4.*m with the learning rate 1.*m = -4 }.*m = 200 }"
    with pytest.warns(symdyn.SymdynWarning, match=advice):
        runs = one_unit(training={"momentum": 0.98}).simulate(1, dim=200, runs=400, eta=0.01)
    update = {"m": {"input": "-grad(w)", "m": -4}, "w": {"m": 200}}
    advised = one_unit(
        vectors={"trained": ["w", "m"], "fixed": ["u"]},
        training={"learning_rate": {"w": 0.01, "m": 1}, "update": update},
    )
    limit = one_unit().solve(1)
    error = float(runs.R_std[0]) / 20 + 1 / 200  # with the bias of a finite d
    assert abs(advised.solve(1).R - runs.R) < 2 * error < abs(limit.R - runs.R)


def test_no_entries_are_advised_that_would_lose_a_decay():
    model = one_unit(training={"momentum": 0.98, "weight_decay": 0.1})
    with pytest.warns(symdyn.SymdynWarning, match="pass each term of the step through it$"):
        model.simulate([0.1], dim=200, runs=2, eta=0.01)


@pytest.mark.parametrize("ratio", [0.3, 1, 2.5])
def test_marchenko_pastur_has_its_moments(ratio):
    instance = on_spectrum({"law": "marchenko-pastur", "ratio": ratio})._instance
    spectrum = instance.declaration.inputs.spectrum
    nodes, weights = spectrum.find_rules(instance.numbers).make_rule(24)
    moments = [weights @ nodes**k for k in range(4)]
    np.testing.assert_allclose(moments, [1, 1, 1 + ratio, 1 + 3 * ratio + ratio**2], rtol=1e-7)
    assert spectrum.list_eigenvalues(instance.numbers, 4000).mean() == pytest.approx(1, rel=1e-3)


def test_a_rule_follows_a_wide_spectrum_at_all_times():
    values = np.arange(1.0, 100_001) ** -1.2
    rules = GaussRules([Measure(values, np.full(len(values), 1e-5))])
    nodes, weights = rules.make_rule(rules.usual_size)
    assert len(nodes) <= 48 and (weights > 0).all()
    for time in np.geomspace(0.1, 1e6, 8):
        expected = (values * np.exp(-time * values)).mean()
        assert weights @ (nodes * np.exp(-time * nodes)) == pytest.approx(expected, rel=2e-5)
