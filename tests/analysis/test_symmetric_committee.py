"""What can be done with `committee_symmetric`, against independent values and against SGD."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy
from theory.symmetric_cases import make_case

import symdyn

REFERENCE = json.loads((Path(__file__).parent.parent / "reference" / "symmetric.json").read_text())
WIDTHS = {int(width): values for width, values in REFERENCE["widths"].items()}


def load(**values):
    return symdyn.load("committee_symmetric", **values)


@pytest.mark.parametrize("width", WIDTHS)
def test_critical_rates(width):
    found = load(K=width).analyze()
    expected = WIDTHS[width]["critical_learning_rate"]
    assert found.critical_learning_rate == pytest.approx(expected, rel=1e-9)
    plateau, end = found.fixed_points[:2]
    assert (plateau.role, end.role, end.branch) == ("plateau", "end", "specialised students")


@pytest.mark.parametrize("values", [{"eta": 0.5}, {"R0": 0.001, "S0": 0.001}])
def test_the_critical_rate_is_found_from_elsewhere(values):
    found = load(K=10, **values).analyze().critical_learning_rate
    assert found == pytest.approx(WIDTHS[10]["critical_learning_rate"], rel=1e-9)


@pytest.mark.parametrize("width", [2, 10, 800, 1000])
def test_critical_rates_with_relu(width):
    """Near perfect learning, n orthogonal teachers are all active with the probability 2^-n.

    The rows are for the students' squared distance from them, and the product of two such gaps.
    """
    n = width
    drift = np.array([[1, (n - 1) / 2], [1 / 2, n / 2]])
    noise = np.array(
        [
            [1 / 2 + (n - 1) / 4, (n - 1) * (1 / 2 + (n - 2) / 8)],
            [1 / 2 + (n - 2) / 8, 1 / 2 + (n - 2) * (1 / 2 + (n - 3) / 16)],
        ]
    )
    expected = 1 / scipy.linalg.eigvals(noise, drift).real.max()
    found = load(K=width, g="relu(z)").analyze().critical_learning_rate
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("width", [3, 1000])
def test_both_plateaus(width):
    found = {point.branch: point for point in load(K=width, eta=1 / width).analyze().fixed_points}
    for plateau in WIDTHS[width]["plateaus"]:
        point = found[plateau["branch"]]
        assert point.state == pytest.approx({name: plateau[name] for name in "QCRS"}, rel=1e-7)
        np.testing.assert_allclose(np.sort(point.eigenvalues.real), plateau["eigenvalues"], 1e-6)


@pytest.mark.parametrize("width", [100, 10**6])
def test_the_default_start_passes_the_plateau_and_specialises(width):
    result = load(K=width).solve([30 * width**1.5, 1e4 * width**2.5])
    plateau = width / 6 - width**2 / np.pi * np.arcsin(1 / (2 * width))
    assert result.generalisation_error[0] == pytest.approx(plateau, rel=0.05)
    assert result.R[1] == pytest.approx(1) and abs(result.S[1]) < 1e-6 / width


def test_rounding_does_not_make_units_specialise():
    result = load(R0=0.01, S0=0.01).solve([1e5])
    assert result.R.item() == pytest.approx(result.S.item(), rel=1e-9)


def test_a_sweep_over_the_width():
    result = load(eta=0.001).sweep({"K": [1, 2, 1000]}, [0, 10], jobs=1)
    assert (result.status == "ok").all() and np.isnan(result.C.sel(K=1)).all()
    assert result.S.sel(K=1000, t=10) == load(K=1000, eta=0.001).solve([0, 10]).S[1]


def test_sgd_reports_the_mean_of_each_class():
    own, whole = (make_case("linear", x).simulate([1], dim=100, runs=2) for x in (True, False))
    assert own.R.item() == pytest.approx(np.trace(whole.R[0]) / 3)
    assert own.R_other.item() == pytest.approx((whole.R.sum() - np.trace(whole.R[0])).item() / 6)


def test_sgd_agrees():
    assert load().check().agrees


def test_the_check_stops_where_sgd_breaks_the_symmetry():
    """Four students share out two teachers, which the means of the classes alone would hide."""
    verdict = make_case("unequal widths").check()
    assert verdict.agrees and "nothing was compared" in str(verdict)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load().solve([1], dim=100), "needs the equations of all units"),
        (lambda: load().check(random_start=True), "a random start breaks the symmetry"),
        (lambda: load(K=1000).check(), "check a smaller one"),
        (lambda: load(K=10**6).simulate([1]), "SGD needs every unit"),
    ],
)
def test_what_needs_all_units_is_refused(call, message):
    with pytest.raises(symdyn.UnsupportedError, match=message):
        call()
