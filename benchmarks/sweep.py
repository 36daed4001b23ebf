"""Sweeps and single solutions, once compiled, in CPU time: python benchmarks/sweep.py

With the extra `benchmarks` installed, Diffrax is timed on the same equations.
"""

import importlib.util
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp

import symdyn

TIMES = np.array([10.0, 50.0, 200.0])
GRID = {"eta": np.linspace(0.005, 0.1, 100), "R0": np.geomspace(1e-3, 0.5, 100)}
POINTS = np.stack(np.meshgrid(*GRID.values(), indexing="ij"), -1).reshape(-1, 2)
JUDGED = slice(0, None, 97)
MODEL = symdyn.load("phase_retrieval")
Q0 = MODEL.parameters["Q0"]
RATES = sp.lambdify(
    sp.symbols("Q R eta noise"), [MODEL.derive().rates[name] for name in ("Q", "R")], "math"
)


def time_best(task: Callable[[], Any], calls: int = 1) -> float:
    def time_once() -> float:
        start = time.process_time()
        for _ in range(calls):
            task()
        return (time.process_time() - start) / calls

    return min(time_once() for _ in range(8))


def solve_finely(eta: float, start: float) -> np.ndarray:
    options: dict[str, Any] = {
        "method": "DOP853",
        "t_eval": TIMES,
        "rtol": 3e-14,
        "atol": 1e-20,
        "max_step": 0.5,
    }
    return solve_ivp(lambda _, y: RATES(*y, eta, 0), (0, TIMES[-1]), [Q0, start], **options).y.T


def prepare_diffrax() -> tuple[Callable[[], Any], Callable[[], Any]]:
    """The whole grid, and one point."""
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def solve(point: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, y, eta: jax.numpy.stack(RATES(*y, eta, 0))),
            diffrax.Dopri8(),
            *(0.0, TIMES[-1], None, jax.numpy.stack([Q0, point[1]]), point[0]),
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(rtol=1e-10, atol=1e-12),
        ).ys

    many, one = jax.jit(jax.vmap(solve)), jax.jit(solve)
    return lambda: np.asarray(many(POINTS)), lambda: np.asarray(one(np.array([0.04, 0.1])))


def sweep_phase_retrieval() -> np.ndarray:
    data = MODEL.sweep(GRID, TIMES)
    return np.stack([data.Q, data.R], -1).reshape(len(POINTS), len(TIMES), 2)


def main() -> None:
    exact = np.array([solve_finely(*point) for point in POINTS[JUDGED]])
    rivals = {"symdyn": (sweep_phase_retrieval, lambda: MODEL.solve(TIMES, eta=0.04))}
    if importlib.util.find_spec("diffrax"):
        rivals["Diffrax"] = prepare_diffrax()
    seconds = []
    for name, (sweep, solve) in rivals.items():
        error = np.abs(sweep()[JUDGED] / exact - 1).max()
        seconds.append((time_best(sweep), time_best(solve, 300)))
        whole, one = seconds[-1]
        print(f"{name:8} 100 x 100: {whole:.2f} s, error {error:.0e}; one: {one * 1e3:.2f} ms")
    if len(seconds) > 1:
        print("symdyn over Diffrax: {:.2f} and {:.1f}".format(*np.divide(seconds[0], seconds[1])))
    one = time_best(lambda: MODEL.solve(TIMES), 300)
    print(f"one, with no parameter changed: {one * 1e3:.2f} ms")
    mixture = symdyn.load("teacher_mixture")
    grid = {"eta": np.linspace(0.01, 1, 300), "rho": np.linspace(0, 1, 300)}
    for times in (TIMES, np.linspace(0, 100, 11)):
        whole = time_best(partial(mixture.sweep, grid, times))
        alone = time_best(partial(mixture.solve, times, eta=0.3), 100) * 300**2
        print(f"a closed form, 300 x 300 at {len(times)} times: {whole:.1f} s")
        print(f"  {alone / whole:.0f} times faster than point by point")


if __name__ == "__main__":
    main()
