"""The derived layers of the single-index network against formulas found without symdyn."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.special import hyp2f1
from small_problems import compile_network, evaluate_by_name, exponents, network, slopes

from symdyn.asymptotics.units import Centred, Mean, PerUnit

REFERENCE = Path(__file__).parents[1] / "reference" / "single-index-composite.json"
CASES = json.loads(REFERENCE.read_text())["cases"]
ACTIVATIONS = {"relu": "relu(z)", "exp": "exp(z)", "erf": "erf(z)", "shifted_relu": "relu(z - 1/2)"}

eps, l = sp.symbols("eps l")  # noqa: E741
sigma_1, phi_1 = sp.symbols("sigma_1 phi_1")
N = Mean(Centred("a0_perp") ** 2)

pytestmark = pytest.mark.filterwarnings("ignore::symdyn.SymdynWarning")


@cache
def derived(sign=-1):
    return network(phi=[1, sign, "2/3"]).asymptotics()


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_layers_for_both_signs(sign):
    found = derived(sign)
    assert exponents(found) == ["1", "1/2", "1/2", "1/4", "1/3"]
    third, rate = found.layers[2], sign * sigma_1 * phi_1
    assert sp.simplify(third.shift - sp.sqrt(eps) * sp.log(1 / eps) / (4 * rate)) == 0
    assert (third.exponents["a_perp"], third.exponents["s_perp"]) == (-sp.S(1) / 4, sp.S(1) / 4)
    size, t = sp.Symbol("lambda"), third.time
    square = sign * phi_1 / (sigma_1 * N + 4 * sign * phi_1 * sp.exp(-2 * rate * t))
    assert sp.simplify(third.solution[size] ** -2 - 1 / square) == 0
    assert third.matching[size] == sp.exp(rate * t) / 2
    assert third.solution[Centred("s_perp^(0)")] == sign * size * Centred("a0_perp")


def test_degree_two_has_its_limit_and_its_constant():
    found = derived()
    assert found.constants[found.layers[3].blow_up] == pytest.approx(3.7479, abs=5e-5)
    assert len(found.layers[3].constraints) == 2
    drop = found.layers[4].exponents
    assert (drop["a_perp"], drop["s_perp"]) == (-sp.S(1) / 3, sp.S(1) / 6)
    assert found.error_order == sp.S(1) / 6


def test_the_profile_of_the_blow_up():
    """Two units escape and a share 1 - p merges. With g = sigma_2 phi_2, the two have
    a = 1/(2 g tau) and 2 g^2 s^2 (1 - p) = 1/tau^2, and the mean of a is zero."""
    profile, g, p = derived().layers[4].profile, 2 / 3 / np.sqrt(4 * np.pi), 0.2
    a, s = 1 / (2 * g), 1 / (g * np.sqrt(2 * (1 - p)))
    found = sorted((*group.amplitudes.values(), group.share) for group in profile.groups)
    expected = [(-s, a, p / 2), (0, -a * p / (1 - p), 1 - p), (s, a, p / 2)]
    assert np.array(found) == pytest.approx(np.array(expected), rel=1e-5)
    assert (profile.approach, profile.departure) == (1, sp.S(1) / 12)


def test_the_drop_and_the_fates_are_set_out():
    found = derived()
    data, document = json.loads(json.dumps(found.to_dict())), found.latex()
    assert data["bridge"]["observables"]["risk"] == "r_1**2/2"
    assert data["single_degree"]["separatrices"] == ["Eq(C, 0)"]
    assert {"definitions", "fates", "conserved"} <= data["single_degree"].keys()
    assert all(step in document for step in ("Layers 4 and 5", "Phase plane", "separatrix"))


@pytest.mark.parametrize("name", CASES)
def test_the_composite_risk_before_degree_two(name):
    case = CASES[name]
    settings = {"sigma": ACTIVATIONS[case["activation"]], "phi": case["target_hermite"]}
    layers = 2 if case["activation"] == "erf" else 3  # erf has no mean to fit
    composite = compile_network(layers, **settings, a0=case["a_init"])
    found = evaluate_by_name(composite, case["eps"], case["times"])
    assert found["risk"] == pytest.approx(case["composite_risk"], abs=1e-8)
    assert np.isfinite(found["a"]).all() and np.isfinite(found["s"]).all()


def test_the_errors_over_seven_decades():
    """Up to a little past the drop of degree 1, against the solver of the whole Hermite series."""
    scales = 10.0 ** -np.arange(3, 11)
    spread = np.var(CASES["relu_quadratic_eps1e-3"]["a_init"])
    errors, composite = [], compile_network(4)
    for small in scales:
        root = np.sqrt(small)
        end = root * np.log((np.sqrt(2) - 1) / (spread / 8 * root)) + 4 * root
        times = np.concatenate([np.geomspace(small / 10, end, 100), np.linspace(0, end, 200)])
        times = np.unique(times)
        a, b = evaluate_by_name(composite, small, times), network(eps=small).solve(times)
        gaps = [np.abs(np.asarray(a[x]) - np.asarray(b[x])).max() for x in ("risk", "a", "s")]
        errors.append(np.array(gaps) / [1, small**-0.25, small**0.25])
    risk, a, s = np.transpose(errors)
    expected = [0.20, 0.093, 0.038, 0.014, 4.7e-3, 1.5e-3, 4.9e-4, 1.6e-4]
    assert risk == pytest.approx(expected, rel=0.05)
    assert min(slopes(scales, a)[-1], slopes(scales, s)[-1]) > 0.2


def test_a_particle_may_be_split_into_two_of_half_its_weight():
    times = np.geomspace(1e-7, 0.02, 20)
    a0 = CASES["relu_quadratic_eps1e-3"]["a_init"]
    halved = network(eps=1e-6, a0=[*a0, a0[0]], mass=[0.05, *[0.1] * 9, 0.05])
    a, b = (model.solve(times, method="composite")["a"] for model in (halved, network(eps=1e-6)))
    assert np.asarray(a)[:, :10] == pytest.approx(np.asarray(b), rel=1e-6)


def test_where_the_scenario_fails():
    stuck = network(phi=[0, 0, 1]).asymptotics()
    assert (exponents(stuck), stuck.composite["s"], stuck.valid_until) == (["1"], 0, sp.oo)
    equal = network(a0=[0.5] * 3).asymptotics()
    assert (exponents(equal), equal.beyond.time_exponent) == (["1"], 0)


def test_one_degree_alone():
    found, a, s = derived().single_degree, PerUnit("a"), PerUnit("s")
    assert sp.simplify(found.sizes[s] - 1 / (2 * (l + 1))) == 0
    assert sp.simplify(found.sizes[a] + l / (2 * (l + 1))) == 0
    assert (found.delay, found.width) == (1 / (2 * l), 1 / (l + 1))
    assert sp.simplify(found.handicap[a] - 1 / (2 * l * (l + 1))) == 0
    assert found.conserved == l * eps * a**2 + sp.log(1 - s**2)


@pytest.mark.parametrize("degree", [2, 3, 4])
@pytest.mark.parametrize(
    ("a0", "outcome"), [(0.7, "grows"), (-0.3, "crosses zero, then grows"), (-1.5, "comes to rest")]
)
def test_the_fates_of_single_units(degree, a0, outcome):
    found, gain = derived().single_degree, 0.6
    numbers = {"l": degree, "sigma_l": 0.3, "phi_l": 2, "a_0": a0, "s_0": 1}

    def number(expr):
        expr = expr.xreplace(found.definitions)
        return expr.xreplace({x: sp.S(numbers[x.name]) for x in expr.free_symbols})

    (fate,) = [fate for fate in found.fates if number(fate.condition)]
    assert fate.outcome == outcome

    def rates(t, y):
        return [gain * y[1] ** degree, degree * gain * y[0] * y[1] ** (degree - 1)]

    def large(t, y):
        return y[1] - 1e7 ** (1 / (degree - 1))

    large.terminal = True
    run = solve_ivp(rates, (0, 1e6), [a0, 1], "LSODA", events=large, rtol=1e-10, atol=1e-14)
    if outcome == "comes to rest":
        assert run.y[0, -1] == pytest.approx(float(number(fate.value)), rel=1e-5)
        assert found.blow_up_time(numbers) == np.inf
    else:
        assert found.blow_up_time(numbers) == pytest.approx(run.t[-1], rel=1e-5)
    if outcome == "grows":
        series = hyp2f1(degree / 2, (degree - 1) / 2, (degree + 1) / 2, 1 - 1 / (degree * a0**2))
        scale = gain * (degree - 1) * degree ** (degree / 2) * a0 ** (degree - 1)
        assert found.blow_up_time(numbers) == pytest.approx(series / scale)
