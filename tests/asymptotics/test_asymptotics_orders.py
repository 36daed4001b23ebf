"""Composites approach tight numerical solutions at the order that the engine predicts."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from small_problems import derive, error, exponents, plain, slopes, unchecked_values, values


class Case(NamedTuple):
    declaration: object
    rates: object
    start: object
    times: object
    layers: list
    order: float
    scales: tuple = (1e-2, 1e-3, 1e-4)


def fast_and_slow(eps):
    return np.concatenate([eps * np.linspace(0, 10, 41), np.linspace(0, 20, 81)])


def around(middle):
    return lambda eps: np.concatenate(
        [np.linspace(0, middle(eps), 30), np.maximum(middle(eps) + np.linspace(-15, 15, 121), 0)]
    )


ENZYME = {"s": "-s + (s + kappa - lam)*c", "c": "(s - (s + kappa)*c) / eps"}
CASES = {
    "enzyme": Case(
        plain(ENZYME, {"s": 1, "c": 0}, kappa=1.0, lam=0.375),
        lambda t, e, s, c: [-s + (s + 0.625) * c, (s - (s + 1) * c) / e],
        lambda e: [1, 0], fast_and_slow, ["1", "0"], 2,
    ),
    "boundary layer": Case(
        plain({"y": "v", "v": "-(v + y)/eps"}, {"y": 0, "v": "1/eps"}),
        lambda t, e, y, v: [v, -(v + y) / e],
        lambda e: [0, 1 / e], fast_and_slow, ["1", "0"], 2,
    ),
    "information exponent 2": Case(
        plain({"u": "u - u^3"}, {"u": "eps"}),
        lambda t, e, u: [u - u**3],
        lambda e: [e], around(lambda e: -np.log(e)), ["0", "0"], 2,
    ),
    "information exponent 3": Case(
        plain({"m": "m^2*(1 - m^2)"}, {"m": "eps"}),
        lambda t, e, m: [m**2 * (1 - m**2)],
        lambda e: [e], around(lambda e: 1 / e), ["-1", "0"], 1,
    ),
    "a logarithm in the time of ignition": Case(
        plain({"y": "y^2 - y^3"}, {"y": "eps"}),
        lambda t, e, y: [y**2 - y**3],
        lambda e: [e], around(lambda e: 1 / e - np.log(e)), ["-1", "0"], 1,
    ),
    "regular": Case(
        plain({"x": "-x + eps*x^2"}, {"x": "1 + eps"}),
        lambda t, e, x: [-x + e * x**2],
        lambda e: [1 + e], fast_and_slow, ["0"], 2,
    ),
    "rapid equilibrium": Case(
        plain({"a": "(b - a)/eps - a", "b": "(a - b)/eps"}, {"a": 1, "b": 0}),
        lambda t, e, a, b: [(b - a) / e - a, (a - b) / e],
        lambda e: [1, 0], fast_and_slow, ["1", "0"], 2,
    ),
    "implicit manifold": Case(
        plain({"x": "-y", "y": "(x - y - y^3)/eps"}, {"x": 1, "y": 0}),
        lambda t, e, x, y: [-y, (x - y - y**3) / e],
        lambda e: [1, 0], fast_and_slow, ["1", "0"], 2,
    ),
    "fast damped oscillation": Case(
        plain({"x": "y - x", "y": "z/eps", "z": "(x/2 - y - z)/eps"}, {"x": 1, "y": 0, "z": 0}),
        lambda t, e, x, y, z: [y - x, z / e, (x / 2 - y - z) / e],
        lambda e: [1, 0, 0], fast_and_slow, ["1", "0"], 2,
    ),
    "three scales": Case(
        plain({"x": "-x*y", "y": "(z+1-y)/eps", "z": "(x-z)/eps^2"}, {"x": 1, "y": 0, "z": 0}),
        lambda t, e, x, y, z: [-x * y, (z + 1 - y) / e, (x - z) / e**2],
        lambda e: [1, 0, 0], fast_and_slow, ["2", "1", "0"], 2,
    ),
    "forced": Case(
        plain({"y": "(sin(t) - y)/eps"}, {"y": 1}),
        lambda t, e, y: [(np.sin(t) - y) / e],
        lambda e: [1], fast_and_slow, ["1", "0"], 2,
    ),
    "algebraic decay": Case(
        plain({"x": "-x^3 - eps*x"}, {"x": 1}),
        lambda t, e, x: [-(x**3) - e * x],
        lambda e: [1], lambda e: np.geomspace(1e-2, 5 / e, 80), ["0", "-1"], 1,
    ),
    "off a saddle": Case(
        plain({"x": "sin(x - 1)"}, {"x": "1 + eps"}),
        lambda t, e, x: [np.sin(x - 1)],
        lambda e: [1 + e], around(lambda e: -np.log(e)), ["0", "0"], 2, (1e-1, 1e-2, 1e-3),
    ),
    "deep linear network": Case(
        plain({"a": "b*(1 - a*b)", "b": "a*(1 - a*b)"}, {"a": "eps", "b": "2*eps"}),
        lambda t, e, a, b: [b * (1 - a * b), a * (1 - a * b)],
        lambda e: [e, 2 * e], around(lambda e: -np.log(e)), ["0", "0"], 2,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_error_falls_at_the_predicted_order(name):
    case = CASES[name]
    found = derive(case.declaration)
    assert (exponents(found), found.error_order) == (case.layers, case.order)
    errors = [
        error(case.declaration, case.rates, case.start(eps), eps, case.times(eps))
        for eps in case.scales
    ]
    assert slopes(case.scales, errors) == pytest.approx(case.order, abs=0.12)


@pytest.mark.parametrize("name", ["enzyme", "information exponent 2", "information exponent 3"])
@pytest.mark.parametrize("eps", [1e-3, 1e-12, 1e-60])
def test_nothing_overflows_and_the_start_is_kept(name, eps):
    case = CASES[name]
    found = unchecked_values(case.declaration, eps, [0, *np.geomspace(1e-300, 1e300, 61)])
    assert all(np.all((x >= -1e-9) & (x <= 1 + 1e-9)) for x in found.values())
    assert [x[0] for x in found.values()] == pytest.approx(
        case.start(eps), rel=5e-3, abs=1e-3 * eps + 1e-15 * (name == "enzyme")
    )


def test_many_times_are_compiled_and_agree_with_few():
    declaration, times = CASES["enzyme"].declaration, np.linspace(0, 5, 30_001)
    many, few = values(declaration, 0.01, times), values(declaration, 0.01, times[::3000])
    assert many["c"][::3000] == pytest.approx(few["c"], abs=1e-10)


def test_each_further_correction_gains_an_order():
    declaration = CASES["enzyme"].declaration
    for order in (0, 2):
        found = derive(declaration, order=order)
        scales, errors = zip(*found.expansion.errors.items(), strict=True)
        assert found.error_order == order + 1
        assert slopes(scales, errors)[-1] == pytest.approx(order + 1, abs=0.2)


small_integers = st.integers(-2, 2)


# Each step of shrinking would be a whole derivation.
@settings(max_examples=min(settings().max_examples, 150), phases=[Phase.generate])
@given(
    st.tuples(*[small_integers] * 4),
    st.tuples(st.integers(1, 3), st.integers(0, 1), st.integers(0, 1), small_integers),
    st.tuples(st.integers(1, 2), small_integers),
    st.sampled_from([1, 2]),
)
def test_random_fast_slow_systems(slow, fast, start, power):
    """The fast unknown is attracted everywhere, and a high power keeps the slow one bounded."""
    (a, b, c, d), (k, p, q, r), (x0, y0) = slow, fast, start
    declaration = plain(
        {
            "x": f"{a}/3 + {b}*y/2 + {c}*x*y/4 + {d}*eps^{power}*x - x - x^3",
            "y": f"({r}*x + 1/2 - ({k} + {p}*x^2)*y - {q}*y^3) / eps^{power}",
        },
        {"x": f"{x0}/2", "y": y0},
    )

    def rates(t, eps, x, y):
        slope = a / 3 + b * y / 2 + c * x * y / 4 + d * eps**power * x - x - x**3
        return [slope, (r * x + 0.5 - (k + p * x**2) * y - q * y**3) / eps**power]

    scales = np.array([1e-3, 1e-4]) ** (1 / power)
    errors = [
        error(declaration, rates, [x0 / 2, y0], eps, fast_and_slow(eps**power)) for eps in scales
    ]
    assert errors[1] < 1e-9 or slopes(scales, errors)[0] > 1.85 * power
