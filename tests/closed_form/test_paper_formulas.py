"""The derived solution, specialised, against "Bias in Motion"; and docs/misprints.md."""

import runpy
from pathlib import Path

import as_printed
import numpy as np
import pytest
import sympy as sp
from mixture_models import REFERENCE, settings_of

import symdyn

M, R_plus, R_minus, Q = sp.symbols("M R_plus R_minus Q")
rho, eta, v, Delta, m_star, R0 = sp.symbols("rho eta v Delta m_star R0")
SCRIPT = Path(__file__).parents[2] / "derivations" / "bias_in_motion.py"
SYSTEM = symdyn.load("teacher_mixture").derive()
SYMBOLS = {name: sp.Symbol(name) for name in SYSTEM.parameters}


@pytest.fixture(scope="module")
def cases():
    return runpy.run_path(str(SCRIPT))["special_cases"]()


def figure(name):
    return settings_of(next(c for n, c in REFERENCE["cases"].items() if n.startswith(name)))


def same(solution, found, expected):
    """Whether two formulas are identical, with every root and function taken as an unknown."""
    difference = solution.written_out(found) - expected
    positive = {x: sp.Symbol(x.name, positive=True) for x in difference.free_symbols}
    return solution.names.vanishes(difference.xreplace(positive))


def residue(solution, state, rate):
    modes = solution.residues[state].items()
    (found,) = [c for (r, power), c in modes if not power and same(solution, r, rate)]
    return found


def check_against_appendix_d(solution, settings):
    x = as_printed.symbols_of(SYMBOLS | settings, sp)
    k, a, b = as_printed.constants(x), eta * x.mix, eta * (x.mix + v)
    for state, limit in zip((M, R_plus, R_minus, Q), (k.M, *k.R, k.Q), strict=True):
        assert same(solution, solution.limits[state], limit)
    for state, rate, constant in [
        (R_plus, b, k.k1[0]),
        (R_minus, b, k.k1[1]),
        (Q, a, k.k2),
        (Q, b, k.k3),
        (Q, 2 * b, k.k4),
    ]:
        assert same(solution, residue(solution, state, rate), -constant)
    for misprint in ("k3 numerator", "k3 denominator"):
        assert not same(solution, residue(solution, Q, b), -as_printed.constants(x, [misprint]).k3)
    assert not same(solution, residue(solution, R_plus, b), -as_printed.constants(x, ["k1"]).k1[0])
    for state, rate in ((M, b), (R_plus, a), (Q, eta * (2 * x.mix - eta * x.mix2))):
        assert same(solution, solution.timescales[state], 1 / rate)
    assert same(solution, solution.critical_learning_rate, 2 * x.mix / x.mix2)


def test_the_general_solution_is_proved_and_is_d1(cases):
    assert SYSTEM.closed_form().verify() == "exact"
    check_against_appendix_d(cases["D.1"], {})


def test_one_teacher_and_equal_groups_give_d2(cases):
    settings = {"rho": sp.S.Half, "teacher_overlap": 1, "delta_plus": Delta, "delta_minus": Delta}
    settings |= {"m_star_plus": m_star, "m_star_minus": m_star, "R0_plus": R0, "R0_minus": R0}
    check_against_appendix_d(cases["D.2"], settings)
    assert cases["D.2"].solution[R_plus] == cases["D.2"].solution[R_minus]
    assert cases["D.2"].verify() == "exact"


def test_no_shift_gives_d3(cases):
    solution, x = cases["D.3"], as_printed.symbols_of(SYMBOLS, sp)
    pull = sp.sqrt(2 / sp.pi) * x.rho * [sp.sqrt(delta) for delta in x.delta]
    R = (pull + x.T * pull[::-1]) / x.mix
    g = 2 * pull * (1 - eta * x.delta)
    assert solution.solution[M] == 0
    assert [len(solution.residues[state]) for state in (R_plus, R_minus, Q)] == [2, 2, 3]
    assert same(solution, solution.limits[R_plus], R[0])
    assert same(solution, solution.limits[R_minus], R[1])
    assert same(solution, solution.limits[Q], (eta * x.mix + g @ R) / (2 * x.mix - eta * x.mix2))
    transient = g @ (R - x.R0) / (x.mix - eta * x.mix2)
    assert same(solution, residue(solution, Q, eta * x.mix), -transient)
    assert solution.verify() == "exact"


def test_one_cluster_gives_e54(cases):
    solution = cases["E.54"]
    loss = solution.written_out(solution.observable_limits["loss"])
    assert sp.simplify(loss - (1 - 2 / sp.pi) / (1 - eta * Delta / 2)) == 0
    assert solution.critical_learning_rate == 2 / Delta
    assert sp.limit(solution.written_out(solution.limits[Q]), eta, 0) == 2 / (sp.pi * Delta)


def test_the_script_prints_each_case(capsys):
    runpy.run_path(str(SCRIPT), run_name="__main__")
    out = capsys.readouterr().out
    assert all(f"{title}\n" in out for title in ("D.1", "D.2", "D.3", "E.54"))
    assert out.count("Q(t) = Q_inf") == 4


@pytest.mark.parametrize(("shift", "multiple", "powers"), [(0, 1, 1), (v, 1, 1), (0, 2, 1)])
def test_specialising_onto_a_resonance(shift, multiple, powers):
    mix, mix2 = sp.symbols("Delta_mix Delta_2mix")
    solution = SYSTEM.closed_form().specialize(weight_decay=0, eta=(multiple * mix - shift) / mix2)
    assert max(power for _, power in solution.residues[Q]) == powers
    assert (Q in solution.limits) == (multiple == 1)
    assert solution.verify() == "exact"


def test_eq_6_lacks_a_factor_of_two():
    p = figure("fig7")
    end, x = SYSTEM.solve([1e9], **p), as_printed.symbols_of(p)
    loss = end.loss_plus.item()
    assert 1 - 2 * x.beta[0] * end.R_plus.item() + 0.1 * end.Q.item() == pytest.approx(loss)
    printed = loss + x.beta[0] * end.R_plus.item()
    assert (printed, loss) == pytest.approx((0.8503, 0.5389), abs=5e-5)


def initial_slopes(p):
    """The slope of each cluster's loss at t = 0."""
    start = SYSTEM.solve([0], rates=True, **p)
    values = {sp.Symbol(name): value for name, value in p.items()}
    values |= {sp.Symbol(name): start[name].item() for name in SYSTEM.rates}
    losses = (SYSTEM.written_out(SYSTEM.observables[name]) for name in ("loss_plus", "loss_minus"))
    return [
        sum(
            float(loss.diff(x).subs(values)) * start[f"{x}'"].item()
            for x in (M, R_plus, R_minus, Q)
        )
        for loss in losses
    ]


def test_eq_17_lacks_a_factor_of_two():
    p = figure("fig7")
    x, R = as_printed.symbols_of(p), SYSTEM.solve([1e9], **p).R_plus.item()
    printed, right = (
        -(x.eta**2) * x.mix * 0.1 * (factor * np.sqrt(2 / (np.pi * 0.1)) * R / x.eta - 1)
        for factor in (1, 2)
    )
    assert initial_slopes(p)[0] == pytest.approx(right, rel=1e-12)
    assert (printed, right) == pytest.approx((-0.008437, -0.017153), abs=5e-7)


def test_eq_18_needs_a_small_learning_rate():
    p = figure("fig3") | {"rho": 0.9}
    low, high = 0.9 / 2, 1 / 0.9 / 2
    ratio = np.divide(*initial_slopes(p))
    assert ratio == pytest.approx(0.607, abs=5e-4) and ratio > high
    assert low < np.divide(*initial_slopes(p | {"eta": 1e-6})) < high


def test_c40_changes_the_final_norm():
    p = figure("fig7")
    printed = as_printed.integrated(p, [2000], "C.40")[-1, 3]
    assert (printed, SYSTEM.solve([2000], **p).Q.item()) == pytest.approx(
        (1.6237, 1.6157), abs=5e-5
    )


@pytest.mark.parametrize(
    ("misprints", "state", "printed", "right"),
    [
        (["k3 denominator"], "Q", -0.0915, 0.0520),
        (["k3 numerator"], "Q", -0.0188, 0.0520),
        (["k3 numerator", "k3 denominator"], "Q", -0.0215, 0.0520),
        (["k1"], "R_plus", 0.1020, 0.0738),
    ],
)
def test_the_constants_of_d2_at_figure_2(misprints, state, printed, right):
    p, column = figure("fig2"), list(SYSTEM.rates).index(state)
    derived = SYSTEM.solve([1], **p)[state].item()
    assert as_printed.closed(p, [1])[0, column] == pytest.approx(derived, rel=1e-12)
    found = as_printed.closed(p, [1], *misprints)[0, column]
    assert (found, derived) == pytest.approx((printed, right), abs=5e-5)


def test_eq_16_favours_the_minus_group_in_figure_10():
    p = figure("fig10")
    x, end = as_printed.symbols_of(p), SYSTEM.solve([1e9], **p)
    assert x.rho * np.sqrt(x.delta) == pytest.approx([0.221, 0.300], abs=5e-4)
    assert end.R_plus.item() < end.R_minus.item()
    assert (end.loss_plus.item(), end.loss_minus.item()) == pytest.approx(
        (0.4901, 0.4794), abs=5e-5
    )


def test_eq_16_can_fail_with_a_shift():
    p = {"rho": 0.55, "delta_plus": 1, "delta_minus": 1, "teacher_overlap": 0.5}
    end = SYSTEM.solve([1e9], v=4, m_star_plus=1, m_star_minus=0.5, **p)
    assert (end.R_plus.item(), end.R_minus.item()) == pytest.approx((0.449, 0.462), abs=5e-4)
