"""Problems and reference values of the Test Set for IVP Solvers (Mazzia and Magherini, Bari)."""

import numpy as np
import pytest

import symdyn

PROBLEMS = {
    "ROBER": (
        ["1e4*y2*y3 - 0.04*y1", "0.04*y1 - 1e4*y2*y3 - 3e7*y2^2", "3e7*y2^2"],
        [1, 0, 0],
        1e11,
        [0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050],
    ),
    "HIRES": (
        [
            "-1.71*y1 + 0.43*y2 + 8.32*y3 + 0.0007",
            "1.71*y1 - 8.75*y2",
            "-10.03*y3 + 0.43*y4 + 0.035*y5",
            "8.32*y2 + 1.71*y3 - 1.12*y4",
            "-1.745*y5 + 0.43*y6 + 0.43*y7",
            "-280*y6*y8 + 0.69*y4 + 1.71*y5 - 0.43*y6 + 0.69*y7",
            "280*y6*y8 - 1.81*y7",
            "-280*y6*y8 + 1.81*y7",
        ],
        [1, 0, 0, 0, 0, 0, 0, 0.0057],
        321.8122,
        [
            *(0.7371312573325668e-3, 0.1442485726316185e-3, 0.5888729740967575e-4),
            *(0.1175651343283149e-2, 0.2386356198831331e-2, 0.6238968252742796e-2),
            *(0.2849998395185769e-2, 0.2850001604814231e-2),
        ],
    ),
    "OREGO": (
        ["77.27*(y2 + y1*(1 - 8.375e-6*y1 - y2))", "(y3 - (1 + y1)*y2)/77.27", "0.161*(y1 - y3)"],
        [1, 2, 3],
        360,
        [1.000814870318523, 1228.178521549917, 132.0554942846706],
    ),
    "VDPOL": (
        ["y2", "1000*(1 - y1^2)*y2 - y1"],
        [2, 0],
        2000,
        [1.706167732170469, -0.8928097010248125e-3],
    ),
}


def declare(rates, start):
    names = [f"y{k + 1}" for k in range(len(rates))]
    equations, initial = (dict(zip(names, each, strict=True)) for each in (rates, start))
    return symdyn.Model(equations=equations, initial=initial)


@pytest.mark.filterwarnings("error::symdyn.SymdynWarning")
@pytest.mark.parametrize("name", PROBLEMS)
def test_right_and_quiet(name):
    rates, start, end, expected = PROBLEMS[name]
    result = declare(rates, start).solve(np.linspace(0, end, 50))
    np.testing.assert_allclose(result.to_array()[:, -1], expected, rtol=2e-7)


@pytest.mark.filterwarnings("error::symdyn.SymdynWarning")
def test_e5_whose_rates_cancel():
    a, b, c, d = "7.89e-10*y1", "1.1e7*y1*y3", "1.13e3*y4", "1.13e9*y2*y3"
    rates = [f"-{a} - {b}", f"{a} - {d}", f"{a} - {b} - {d} + {c}", f"{b} - {c}"]
    result = declare(rates, [1.76e-3, 0, 0, 0]).solve(1e9)
    assert result.y2.item() == pytest.approx(1.484095795e-16, rel=1e-6, abs=0)
