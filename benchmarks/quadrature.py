"""Accuracy and cost of the numerical averages: python benchmarks/quadrature.py (about a minute)."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from symdyn.codegen.runtime.conditioning import conditioned
from symdyn.codegen.runtime.orthants import centred_orthant4, orthant2, orthant4

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "codegen"))
from quadrature_cases import INTEGRANDS, average, many_field_problem, two_field_errors


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time of several calls from Python."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def closed_form_parts() -> None:
    angles = np.array([0.0, 0.4, 1.1, 1.9])
    plane = np.cos(angles[:, None] - angles)
    for label, corr in (("generic", 0.5 * (plane + np.eye(4))), ("rank 2", plane)):
        r = corr[np.triu_indices(4, 1)].tolist()
        calls: dict[str, Callable[[], object]] = {
            "conditioned": partial(conditioned, np.ones(4), corr, np.zeros(4), 2),
            "orthant2": partial(orthant2, 0.3, 0.2, r[0]),
            "centred_orthant4": partial(centred_orthant4, *r),
            "orthant4": partial(orthant4, 0.3, 0.2, -0.1, 0.5, *r),
        }
        for name, call in calls.items():
            first, later = seconds(call), seconds(call, 200)
            print(f"{name:18} {label:8} first call {first:5.2f} s, then {1e6 * later:6.1f} us")


def two_fields(names: list[str]) -> None:
    calls = [partial(average, name, [0, 0], [[1, 0.5], [0.5, 1]]) for name in names]
    print(f"\nquadrature compiles in {seconds(calls[0]):.1f} s, with all the integrands")
    print("worst error of 1000 random problems; time at variance 1 and correlation 0.5")
    for name, call in zip(names, calls, strict=True):
        worst = np.max(list(two_field_errors(name, 1000)))
        print(f"{name:36} {worst:8.1e} {1e3 * seconds(call, 20):8.2f} ms")


def many_fields(names: list[str]) -> None:
    print("\nlargest variance, problems, worst error, median time")
    for name in names:
        for variance, draws in ((0.01, 30), (0.2, 30), (1, 30), (4, 10), (16, 3)):
            rng, errors, times = np.random.default_rng(0), [], []
            for _ in range(draws):
                mean, cov, expected = many_field_problem(name, variance, rng)
                errors.append(abs(average(name, mean, cov) - expected))
                times.append(seconds(partial(average, name, mean, cov)))
            worst, typical = np.max(errors), 1e3 * np.median(times)
            print(f"{name:36} {variance:5} {draws:3} {worst:8.1e} {typical:8.2f} ms")


if __name__ == "__main__":
    closed_form_parts()
    two_fields(list(INTEGRANDS)[:10])
    many_fields(list(INTEGRANDS)[11:15])
