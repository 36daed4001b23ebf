"""The mean-field solver against compiled Euler steps, and its cost as the width grows.

Usage: OMP_NUM_THREADS=1 python benchmarks/single_index.py. Takes about 20 s.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

import symdyn
from symdyn.pipeline import bind_dynamics

EPS = 1e-6
EULER_TERMS = 9  # the fewest whose error is far below that of the steps
TIMES = np.unique(np.round(np.geomspace(EPS, 1, 200) / EPS)) * EPS


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least CPU time, and the result."""
    best = np.inf
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        best = min(best, time.process_time() - start)
    return best, result


@njit
def euler(
    a: np.ndarray, sigma: np.ndarray, phi: np.ndarray, step: float, marks: np.ndarray
) -> np.ndarray:
    """The paper's method, written for this one model. The risk after each of ``marks`` steps."""
    a, s, e, risks = a.copy(), np.zeros(len(a)), phi.copy(), np.zeros(len(marks))
    found = 0
    for count in range(marks[-1] + 1):
        e[:] = 0
        for i in range(len(a)):
            term = a[i] / len(a)
            for k in range(len(e)):
                e[k] += term
                term *= s[i]
        for k in range(len(e)):
            e[k] = phi[k] - sigma[k] * e[k]
        if count == marks[found]:
            risks[found] = np.sum(e**2) / 2
            found += 1
        for i in range(len(a)):
            value = slope = 0.0
            for k in range(len(e) - 1, -1, -1):
                slope = slope * s[i] + value
                value = value * s[i] + sigma[k] * e[k]
            s[i] += step * a[i] * (1 - s[i] ** 2) * slope
            a[i] += step * value / EPS
    return risks


@njit
def euler_on(rhs: Any, y: np.ndarray, p: np.ndarray, step: float, count: int) -> np.ndarray:
    for _ in range(count):
        y = y + step * rhs(0.0, y, p)
    return y


def generated_euler_seconds(model: symdyn.Model, step: float) -> float:
    """Euler on the generated module, estimated from 20 stretches that make up 2% of the way."""
    dynamics, path = bind_dynamics(model._instance), model.solve(np.arange(0.025, 1, 0.05))
    states, count = np.hstack([path.s.values, path.a.values]), round(1e-3 / step)
    rhs, p = dynamics.code.rhs, dynamics.p
    euler_on(rhs, states[0], p, step, 1)  # compile
    return 50 * timed(lambda: [euler_on(rhs, y, p, step, count) for y in states])[0]


def against_euler(model: symdyn.Model) -> None:
    truth = model.solve(TIMES, tolerance=1e-13).risk.values
    sigma, phi = (
        symdyn.hermite(model.parameters[name], EULER_TERMS - 1).values for name in ("sigma", "phi")
    )
    step, a0 = EPS / 15, model.parameters["a0"]
    marks = np.round(TIMES / step).astype(np.int64)
    euler(a0, sigma, phi, step, marks[:1])  # compile
    slow, risks = timed(lambda: euler(a0, sigma, phi, step, marks))
    generated = generated_euler_seconds(model, step)
    print(f"Euler, {marks[-1]:,} steps: error {np.abs(risks - truth).max():.1e}")
    print(f"  {generated:.1f} s on the generated module, {slow:.2f} s written for this model")
    fast, result = timed(lambda: model.solve(TIMES), 7)
    print(f"solve: error {np.abs(result.risk.values - truth).max():.1e}, {fast:.3f} s")
    print(f"  {generated / fast:.0f} and {slow / fast:.0f} times faster")


def by_width(model: symdyn.Model) -> None:
    for width in (100, 1000, 3000):
        wide = model.set(a0=np.linspace(-1, 1, width))
        dynamics = bind_dynamics(wide._instance)
        y = np.linspace(-0.5, 0.5, 2 * width) * np.tile([1, -1], width)
        cost, _ = timed(lambda: [dynamics.rhs(0, y) for _ in range(20)], 3)  # noqa: B023
        print(f"m = {width}: a right-hand side takes {1e9 * cost / 20 / width:.0f} ns a particle")
    seconds, _ = timed(lambda: model.solve(TIMES, a0=np.linspace(-1, 1, 1000)))
    print(f"m = 1000 to t = 1: {seconds:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", symdyn.SymdynWarning)
    standard = symdyn.load("single_index_mean_field", eps=EPS)
    against_euler(standard)
    by_width(standard)
