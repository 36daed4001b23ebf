"""False alarms and power of `symdyn check`: python benchmarks/check.py [TRIALS]"""

import sys
from typing import Any

import numpy as np
import sympy as sp

import symdyn
from symdyn.check.claims import read_claims
from symdyn.check.plan import make_plan
from symdyn.check.substitute import substitute_claims
from symdyn.check.trial import Trial
from symdyn.pipeline import bind_dynamics
from symdyn.solve.dynamics import Dynamics

LEVELS = (0.05, 0.01, 0.001)
SHIFTED = {"v": 1, "m_star_plus": 0.3, "m_star_minus": 0.2, "eta": 0.5}
SMALL: dict[str, Any] = {"dim": 400, "times": [2, 10, 20]}
# Small dimensions are the hard case, since the bias is greatest there.
CORRECT: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("teacher_mixture", SHIFTED, {"dim": 4000, "times": [0.5, 2, 5, 10]}),
    ("teacher_mixture", SHIFTED, {"dim": 20, "runs": 128, "times": [0.5, 2, 5, 10]}),
    ("teacher_mixture", {}, {"dim": 200, "runs": 4, "times": [1, 10, 30]}),
    ("perceptron", {"Q0": 0}, {"dim": 100, "times": [0.1, 1, 10, 100]}),
    ("committee", {}, {"dim": 100, "runs": 16, "times": [1, 10, 100, 200, 400]}),
    ("phase_retrieval", {"R0": 0}, {"dim": 2000, "times": [5, 20, 40, 60, 100]}),
    ("phase_retrieval", {}, {"dim": 2000, "times": [5, 20, 40], "random_start": True}),
    ("single_index", {"a0": [-0.5, 0.2, 0.9], "eps": 0.1}, {"flow_step": 0.01, "times": [0.2, 1]}),
]


def false_alarms(trials: int) -> None:
    print(f"false alarms in {trials} checks of a correct theory, at significance {LEVELS}")
    for name, parameters, options in CORRECT:
        dynamics = bind_dynamics(symdyn.load(name, **parameters)._instance)
        plan = make_plan(dynamics, **options)
        tests = (Trial(dynamics, plan, seed, 1).judge(dynamics, 0.001) for seed in range(trials))
        least = np.array([min((each.p for each in test.findings), default=1) for test in tests])
        counts = " ".join(f"{np.sum(least < level):3}" for level in LEVELS)
        print(counts, name, parameters, options, flush=True)


def planted(model: symdyn.Model, state: str, factor: sp.Symbol) -> dict[str, Dynamics]:
    """Theories without Q's term in eta squared, and with ``factor`` too large in one equation."""
    rates, instance = model.derive().rates, model._instance
    square = sp.Symbol("eta") ** 2
    slips = {"no eta^2 term": {"Q": rates["Q"].xreplace({square: 0})}}
    for error in (5, 1):
        wrong = rates[state].xreplace({factor: factor * (100 + error) / 100})
        slips[f"{factor} +{error}% in {state}'"] = {state: wrong}
    right, derived = bind_dynamics(instance), model._pipeline.equations
    return {
        title: substitute_claims(right, read_claims(slip, instance, derived))
        for title, slip in slips.items()
    }


def power(trials: int) -> None:
    print("planted errors found, at significance 0.001")
    for name, state, factor in (
        ("teacher_mixture", "R_plus", "beta_plus"),
        ("phase_retrieval", "R", "eta"),
    ):
        model = symdyn.load(name)
        dynamics, theories = (
            bind_dynamics(model._instance),
            planted(model, state, sp.Symbol(factor)),
        )
        for count, options in ((trials // 5, {}), (trials // 2, SMALL)):
            plan, found = make_plan(dynamics, **options), dict.fromkeys(["none", *theories], 0)
            for seed in range(count):
                trial = Trial(dynamics, plan, seed, 1)
                for title, theory in {"none": dynamics, **theories}.items():
                    found[title] += bool(trial.judge(theory, 0.001).disagreements)
            print(f"{name} {options or 'defaults'}, of {count}: {found}", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    false_alarms(count)
    power(count)
