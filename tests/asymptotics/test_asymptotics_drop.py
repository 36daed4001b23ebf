"""The composite through a blow-up and after it, against the full equations."""

import runpy
import warnings
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from small_problems import (
    compile_network,
    derive,
    error,
    evaluate_by_name,
    exponents,
    network,
    plain,
    slopes,
)

import symdyn

pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")

NETWORKS = {
    "default": {},
    "three units and degree 3": {
        "sigma": "exp(z)",
        "phi": [1, 1, -0.7, 0.5],
        "a0": [-0.8, 0.1, 0.9],
    },
    "many skewed units and no mean in the target": {
        "sigma": "gelu(z)",
        "phi": [0, -1, 1],
        "a0": (np.linspace(0, 1.4, 24) ** 2).round(3).tolist(),
    },
    "unequal masses": {
        "sigma": [0, 1, 0.5],
        "phi": [0, 1, 0.5],
        "a0": [-0.9, -0.5, -0.1, 0.2, 0.6, 1.0],
        "mass": [0.1, 0.25, 0.3, 0.15, 0.12, 0.08],
    },
}


@cache
def compiled(name):
    return compile_network(**NETWORKS[name])


def measure_risk_error(composite, settings, eps):
    """The largest until just after the drop, on a grid that is refined wherever the risk falls."""
    times = np.geomspace(eps / 10, min(composite.valid_until(eps), 20 * eps**0.25), 200)
    for _ in range(3):
        risk = evaluate_by_name(composite, eps, times)["risk"]
        fallen = np.cumsum(np.abs(np.diff(risk, prepend=risk[0])))
        times = np.union1d(times, np.interp(np.linspace(0, fallen[-1], 100), fallen, times))
    full = network(**settings, eps=eps).solve(times).risk.values
    return np.abs(evaluate_by_name(composite, eps, times)["risk"] - full).max()


@pytest.mark.parametrize("name", NETWORKS)
def test_the_risk_has_the_stated_order_through_the_drop(name):
    composite, scales = compiled(name), [1e-20, 1e-30]
    errors = [measure_risk_error(composite, NETWORKS[name], eps) for eps in scales]
    assert composite.error_order == "1/6"
    assert slopes(scales, errors) == pytest.approx(Fraction(composite.error_order), abs=0.02)


@pytest.mark.parametrize(
    ("mass", "rise"),
    [([0.1, 0.25, 0.3, 0.15, 0.12, 0.08], 0.12), ([0.15, 0.1, 0.24, 0.18, 0.15, 0.18], 0)],
)
def test_degree_three_brings_a_logarithm_if_the_escaping_units_differ_in_mass(mass, rise):
    a0 = [-0.9, -0.5, -0.1, 0.2, 0.6, 1.0]
    settings = {"sigma": "exp(z)", "phi": [1, 1, 0.7, 0.5], "a0": a0, "mass": mass}
    composite, scales = compile_network(**settings), [1e-20, 1e-25, 1e-30]
    constants = [measure_risk_error(composite, settings, eps) / eps ** (1 / 6) for eps in scales]
    assert np.diff(constants) == pytest.approx(rise, abs=0.015)


def solve_and_listen(times, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = network(**settings).solve(times, method="composite")
    return found, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("eps", [1e-9, 1e-12])
def test_a_tail_within_the_stated_error_is_noted_and_not_warned_of(eps):
    found, said = solve_and_listen(np.geomspace(eps, 1, 200), eps=eps)
    assert not said
    assert "small values of s, loss, risk" in found.attrs["note"]


def test_a_composite_that_is_only_a_sketch_is_warned_of():
    assert "loss = 0.6" in solve_and_listen([0.125], eps=1e-3)[1]


def test_the_composite_is_not_blamed_for_the_rounding_of_the_full_equations():
    found, said = solve_and_listen([1], eps=1e-45)
    assert found.risk.item() < 1e-9
    assert "lost in its rounding" in said and "is off" not in said


def test_equations_that_swell_end_the_expansion_with_the_reason():
    composite = compile_network(sigma=[1, 1, 0, 1, 1], phi=[1, 1, 0, -1, 1])
    assert "more than 20,000 terms" in composite.obstacle and composite.error_order == "1/4"


def test_a_start_with_large_overlaps_is_refused():
    with pytest.raises(symdyn.UnsupportedError, match="from this start, even the first layer"):
        compile_network(a0=[-1, 0.2, 0.9], s0=[0.1, -0.2, 0.05])


def test_the_whole_risk_curve_is_in_range_and_keeps_its_start():
    times = np.append(0, np.geomspace(1e-8, 1, 200))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = network(eps=1e-6).solve(times, method="composite")
    assert not [each for each in caught if "no prediction" in str(each.message)]
    gaps = np.abs(found.risk.values - network(eps=1e-6).solve(times).risk.values)
    assert gaps.max() < 0.02 and gaps[-1] < 1e-3
    before = evaluate_by_name(compile_network(3), 1e-6, times[:100])
    assert found.risk.values[:100] == pytest.approx(before["risk"], abs=1e-12)


def test_the_plateau_after_the_drop_lasts_as_long_as_is_said():
    composite, scales, errors = compiled("default"), [1e-12, 1e-18], []
    for eps in scales:
        end = [composite.valid_until(eps)]
        found, full = evaluate_by_name(composite, eps, end)["a"], network(eps=eps).solve(end).a
        errors.append(np.abs(found - full.values).max() / np.abs(found).max())
    assert composite.valid_until(1e-3) > 3 and errors[0] < 0.1
    assert slopes(scales, errors)[0] > 1 / 6  # the plateau's length is a lower bound


def test_with_degree_three_it_ends_on_the_plateau_and_says_so():
    composite, eps = compiled("three units and degree 3"), 1e-24
    assert "plateau that lasts at least until t ~ eps**(1/6)" in composite.obstacle
    assert composite.valid_until(eps) < 0.1 * eps ** (1 / 6)
    assert evaluate_by_name(composite, eps, [1.0])["risk"] == pytest.approx(0.5**2 / 2)


def test_an_odd_activation_has_its_drop_of_degree_three_matched():
    settings = {"sigma": "erf(z)", "phi": [0.5, 1, 0, -0.4], "a0": [-0.9, -0.45, 0.25, 0.6, 0.8]}
    composite, eps = compile_network(**settings), 1e-12
    times = composite.valid_until(eps) - np.linspace(0, 0.1, 400)
    full = network(**settings, eps=eps).solve(times).risk.values
    assert composite.error_order == "1/4" and np.ptp(full) > 0.07
    assert evaluate_by_name(composite, eps, times)["risk"] == pytest.approx(full, abs=5 * eps**0.25)


def test_a_blow_up_in_which_sums_cancel_is_not_matched():
    composite = compile_network(sigma="exp(z)", phi=[1, 1, 0, 0.5], a0=[-0.85, -0.3, 0.2, 0.4, 1])
    assert "cancel in its blow-up" in composite.obstacle


def test_a_blow_up_without_units_is_bridged_too():
    """y - x is conserved, and is what keeps the two from their profile."""
    rate = "x*y*(1 - (eps*x)^3)"
    declaration = plain({"x": rate, "y": rate}, {"x": 1, "y": 2})
    found, scales = derive(declaration), [1e-2, 1e-3]
    assert exponents(found) == ["0", "1"] and found.layers[1].profile.approach == 1

    def rates(t, eps, x, y):
        return [x * y * (1 - (eps * x) ** 3)] * 2

    errors = [
        error(declaration, rates, [1, 2], eps, np.log(2) + eps * np.linspace(-30, 10, 200))
        for eps in scales
    ]
    assert max(errors) < 1e-6  # both layers together have every term


def test_degree_three_comes_later_than_a_pure_power():
    """The times are those of the limit systems, solved one after another."""
    script = runpy.run_path(str(Path(symdyn.__file__).parents[1] / "benchmarks/degree_three.py"))
    times = np.array([script["measure_scaled_time"]("exp", 10.0**-n) for n in (48, 60, 72)])
    assert times == pytest.approx([4.984, 5.820, 6.593], rel=1e-3)
    misfits = [script["measure_misfit"](np.array([48.0, 60, 72]), times, q) for q in (0, 2)]
    assert misfits[1] < misfits[0] / 3
