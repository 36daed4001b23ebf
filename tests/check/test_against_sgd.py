import numpy as np
import pytest
from hand_derived import C40, FIVE_PERCENT, MIXTURE, NO_SQUARE, slipped
from hypothesis import given, settings
from hypothesis import strategies as st

import symdyn
from symdyn import testing
from symdyn.check.statistics import weigh_evidence
from symdyn.simulator.simulate import sample_runs

QUICK = {"dim": 4000, "jobs": 1}
FEASIBLE = {
    "rho": (0.05, 0.95),
    "delta_plus": (0.1, 1.5),
    "delta_minus": (0.1, 1.5),
    "v": (0, 2),
    "teacher_overlap": (-0.9, 0.9),
    "m_star_plus": (-0.7, 0.7),
    "m_star_minus": (-0.7, 0.7),
    "eta": (0.1, 0.8),
    "weight_decay": (0, 0.3),
    "Q0": (0, 1),
    "R0_plus": (-0.3, 0.3),
}


def checked(name, times=None, parameters=(), **options):
    return symdyn.load(name, **dict(parameters)).check(times, **options)


@settings(max_examples=settings().max_examples * 3 // 5)
@given(testing.models("teacher_mixture", **FEASIBLE), st.integers(0, 2**32))
def test_the_ode_is_what_sgd_does_at_any_feasible_parameters(model, seed):
    # Where little moves, the power is low. The next test shows what the check can find.
    options = {"seed": seed, "significance": 1e-5, "allow_inconclusive": True}
    testing.assert_agrees(model, [0.5, 2, 6], **options, **QUICK)


@pytest.mark.parametrize(
    ("name", "times", "parameters"),
    [
        ("anisotropic_mixture", [2, 10], {"v": 1}),
        ("curriculum", [2, 8], {}),
        ("power_law_logistic", [2, 10], {"modes": 20}),
        ("lvq", [1, 4], {}),
        ("oja", [2, 10], {}),
        ("sanger", [3, 12], {}),
        ("softmax", [1, 4], {}),
        ("xor_cross_entropy", [2, 8], {}),
    ],
)
def test_the_structured_built_ins_are_what_sgd_does(name, times, parameters):
    testing.assert_agrees(symdyn.load(name, **parameters), times, **QUICK)


@pytest.mark.parametrize("slip", [NO_SQUARE, FIVE_PERCENT, C40])
def test_the_same_test_rejects_planted_errors(slip):
    parameters = {"eta": 0.5, "teacher_overlap": 0.3}
    options = {"significance": 1e-5, **QUICK}
    verdict = checked(
        "teacher_mixture", [0.5, 2, 6], parameters, equations=slipped(MIXTURE, *slip), **options
    )
    worst = verdict.statistics.disagreements[0]
    assert worst.name == slip[0] and f"{slip[0]} disagrees with SGD at t = {worst.t:g}" in str(
        verdict
    )


def test_it_accepts_the_correct_hand_derived_equations():
    testing.assert_agrees("teacher_mixture", [2, 6], equations=MIXTURE, **QUICK)


def test_the_gap_to_sgd_shrinks_as_one_over_root_d():
    model = symdyn.load("teacher_mixture", v=1, m_star_plus=0.3, eta=0.5)
    times, dims, runs = np.linspace(0, 4, 9), np.array([100, 400, 1600, 6400]), 256
    theory, logs, errors = model.solve(times), [], []
    for seed, dim in enumerate(dims):
        values = sample_runs(
            model._instance, times, dim=dim, runs=runs, seed=seed, observables=False
        )
        gaps = np.max(
            [np.abs(x - theory[name].values) for name, x in values.values.items()], (0, 2)
        )
        logs.append(np.log(gaps).mean())
        errors.append(np.log(gaps).std() / np.sqrt(runs))
    (slope, _), covariance = np.polyfit(
        np.log(dims), logs, 1, w=1 / np.array(errors), cov="unscaled"
    )
    assert abs(slope + 0.5) < 4 * np.sqrt(covariance[0, 0]) < 0.04


def test_the_command_needs_no_flags(command):
    result = command("check", "phase_retrieval", "--json").json
    assert result["agrees"] is True and result["conclusive"] is True
    assert result["resolution"] < 0.01
    assert 20 < result["t"][-1] < 100  # the plateau ends near t = 20
    assert [row["name"] for row in result["evidence"]] == ["Q", "R", "loss"]


def test_too_little_power_is_said(command):
    outcome = command("check", "teacher_mixture", "--dim", 20, "--runs", 2, "--times", 1)
    assert outcome.status == 0 and "too little power" in outcome.out
    with pytest.raises(AssertionError, match="too little power"):
        testing.assert_agrees("teacher_mixture", [1], dim=20, runs=2)


def test_a_large_bias_is_no_false_alarm():
    model, options = symdyn.load("teacher_mixture", v=1, eta=0.8), {"dim": 10, "runs": 2000}
    runs = model.simulate([0.5], **options)
    error = runs["Q_std"] / np.sqrt(options["runs"])
    assert abs(runs["Q"] - model.solve([0.5])["Q"]) > 5 * error  # a plain z-test would fail
    testing.assert_agrees(model, [0.5], allow_inconclusive=True, **options)


def test_a_kinked_observable_is_no_false_alarm():
    """R stays at 0 in theory, so the mean of abs(R) over runs is of order d^(-1/2)."""
    source = symdyn.load("phase_retrieval")._instance.declaration.source
    model = symdyn.Model(**{**source, "observables": {"size": "abs(R)"}}).set(R0=0)
    for seed in range(5):
        testing.assert_agrees(model, [1, 2, 4, 8], dim=2000, seed=seed, significance=0.01)


def test_nothing_is_compared_once_noise_has_led_off_a_saddle():
    verdict = checked("phase_retrieval", [5, 150], {"R0": 0}, dim=2000)
    assert verdict.agrees and 5 < verdict.statistics.escape < 150
    assert {each.t for each in verdict.statistics.findings} == {5}


def test_a_gradient_flow_from_random_starts():
    parameters = {"a0": [-0.5, 0.2, 0.9], "eps": 0.1}
    options = {"random_start": True, "flow_step": 0.004, "dim": 30}
    verdict = checked("single_index", [0.2, 1], parameters, **options)
    assert verdict.agrees and verdict.conclusive
    wrong = checked("single_index", [0.2, 1], parameters, equations={"s[i]": "0"}, **options)
    assert wrong.statistics.disagreements


def test_the_verdict_depends_on_the_seed_alone():
    first, second, other = (
        checked("phase_retrieval", [2], dim=200, seed=seed, jobs=jobs).statistics.findings
        for seed, jobs in ((1, 1), (1, 2), (2, 1))
    )
    assert first == second != other


@pytest.mark.parametrize("order", [1, 0.5])
def test_false_alarms_are_no_more_frequent_than_stated(order):
    """Fifty quantities whose bias, of either order in 1/d, is several standard errors."""
    source, trials, alarms, found = np.random.default_rng(0), 400, 0, 0
    for _ in range(trials):
        fine, coarse = (r**order + np.sqrt(r) * source.normal(size=(32, 5, 10)) for r in (1, 8))
        floor = np.full((5, 10), 1e-9)
        evidence = weigh_evidence(fine, coarse, 8, floor, 0.05, order < 1)
        alarms += evidence.p.min() < 0.05
        offset = evidence.detectable
        found += (
            weigh_evidence(fine + offset, coarse + offset, 8, floor, 0.05, order < 1).p < 0.05
        ).mean()
    assert alarms < 0.05 * trials + 3 * np.sqrt(0.05 * trials)
    assert found / trials > 0.85


@given(testing.parameters("teacher_mixture"))
def test_default_strategies_draw_possible_parameters(values):
    assert 0 <= symdyn.load("teacher_mixture", **values).parameters["rho"] <= 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["enzyme"], "plain system"),
        (["phase_retrieval", "--runs", 1], "runs must be"),
        (["phase_retrieval", "--seed", -1], "seed must be"),
        (["phase_retrieval", "--significance", 2], "significance"),
        (["phase_retrieval", "--flow-step", 0.1], "gradient_flow"),
    ],
)
def test_refusals(command, arguments, cause):
    outcome = command("check", *arguments)
    assert outcome.status == 2 and cause in outcome.err
