"""Two Hypothesis comparisons, with the ODE and with SGD. They accept what symdyn derives and the
paper's formulas as corrected, and reject the same formulas as printed."""

from functools import cache

import as_printed
import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import symdyn
from symdyn.simulator.simulate import sample_runs

pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")
STATE = ("M", "R_plus", "R_minus", "Q")
TIMES = (0.5, 1.5, 3.0)
MODEL = symdyn.load("teacher_mixture")


def between(low, high):
    return st.integers(0, 1000).map(lambda k: low + (high - low) * k / 1000)


@st.composite
def feasible(draw, decay=False):
    """Overlaps of real vectors; the learning rate is often on or just beside a resonance."""
    vector = st.tuples(*[between(0, 2)] * 4).map(lambda x: (np.array(x) + 0.7) % 2 - 1)
    angle = draw(between(0.5, 3.0))
    plus, minus = np.eye(4)[0], np.array([np.cos(angle), np.sin(angle), 0, 0])
    shift = draw(vector) * draw(st.sampled_from([1.5, 1, 1e-6, 0]))
    w = draw(vector) * draw(st.sampled_from([0.5, 0]))
    p = {"rho": draw(between(0.1, 0.9)), "weight_decay": draw(between(0, 0.3)) if decay else 0}
    p |= {"delta_plus": draw(between(0.2, 2)), "delta_minus": draw(between(0.3, 2))}
    p |= {"v": shift @ shift, "m_star_plus": plus @ shift, "m_star_minus": minus @ shift}
    p |= {"teacher_overlap": plus @ minus, "Q0": w @ w, "M0": w @ shift}
    p |= {"R0_plus": w @ plus, "R0_minus": w @ minus, "eta": 0}
    x = as_printed.symbols_of(p)
    K = x.mix + p["weight_decay"]
    special = [draw(between(0.3, 2.2)) * K, K, 2 * K, abs(K - x.v)]
    p["eta"] = draw(st.sampled_from([special[0], *special])) / x.mix2
    p["eta"] *= 1 + draw(st.sampled_from([0, 1e-14, -1e-9, 1e-5]))
    return {name: float(value) for name, value in p.items()}


def derived(method):
    def states(p, times):
        result = MODEL.solve(times, method=method, **p)
        return np.array([result[name] for name in STATE]).T

    return states


@cache
def sgd(items):
    """At the critical rate SGD is biased by up to 500/d, which must be below a standard error."""
    runs = sample_runs(
        MODEL.set(dict(items))._instance, TIMES, dim=60_000, runs=64, seed=1, observables=False
    )
    values = np.stack([runs.values[name] for name in STATE], axis=-1)
    return values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(len(values))


def against_ode(candidate, decay=False):
    @settings(phases=[Phase.generate])
    @given(feasible(decay))
    def compare(p):
        times = (1e-3, *TIMES, 12.0)
        assume((found := candidate(p, times)) is not None)
        np.testing.assert_allclose(found, derived("ode")(p, times), rtol=1e-6, atol=1e-6)

    compare()


def against_sgd(candidate, decay=False):
    """Within five standard errors, in each of about 100 numbers."""

    @settings(max_examples=8, phases=[Phase.generate])
    @given(feasible(decay))
    def compare(p):
        assume((found := candidate(p, TIMES)) is not None)
        mean, error = sgd(tuple(p.items()))
        np.testing.assert_array_less(np.abs(found - mean), 5 * error + 1e-12)

    compare()


def printed(*misprints):
    return lambda p, times: as_printed.closed(p, times, *misprints)


RIGHT = {"C.37-40": as_printed.integrated, "D.41-53": printed()}
WRONG = {
    "C.40": lambda p, times: as_printed.integrated(p, times, "C.40"),
    "D.52": printed("k3 numerator", "k3 denominator"),
    "D.52 numerator": printed("k3 numerator"),
    "D.52 denominator": printed("k3 denominator"),
}
COMPARISONS = pytest.mark.parametrize("comparison", [against_ode, against_sgd])


@COMPARISONS
@pytest.mark.hypothesis
def test_the_derived_closed_form_is_accepted(comparison):
    comparison(derived("closed-form"), decay=True)


def test_the_derived_ode_is_accepted():
    against_sgd(derived("ode"), decay=True)


@COMPARISONS
@pytest.mark.parametrize("name", RIGHT)
def test_the_corrected_formulas_are_accepted(comparison, name):
    comparison(RIGHT[name])


@COMPARISONS
@pytest.mark.parametrize("name", WRONG)
def test_the_printed_formulas_are_rejected(comparison, name):
    with pytest.raises(AssertionError, match="Mismatched elements"):
        comparison(WRONG[name])
