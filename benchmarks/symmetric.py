"""What the width costs under the symmetric reduction: python benchmarks/symmetric.py"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import symdyn

WIDTHS = (2, 1000, 10**6)
SHARES = np.geomspace(1e-6, 1, 25)


def measure(call: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of one call, in seconds."""
    costs = []
    for _ in range(repeats):
        begun = time.process_time()
        call()
        costs.append(time.process_time() - begun)
    return min(costs)


def solve_start(model: symdyn.Model, width: int) -> None:
    """Setting the width is timed too. The last time is the same in units of the fastest mode."""
    model.solve(10 * width**0.5 * SHARES, K=width)


def solve_whole(model: symdyn.Model, width: int) -> None:
    model.solve(1e3 * width**2.5 * SHARES, K=width)


def main() -> None:
    for g in ("relu(z)", "erf(z/sqrt(2))"):
        print(f"derive, {g}: {measure(symdyn.load('committee_symmetric', g=g).derive, 1):.2f} s")
    model = symdyn.load("committee_symmetric")
    tasks: dict[str, Callable[[int], object]] = {
        "solve, onto the plateau": partial(solve_start, model),
        "solve, to the end": partial(solve_whole, model),
        "analyze": lambda width: model.analyze(K=width),
    }
    for name, task in tasks.items():
        costs = [measure(partial(task, width)) for width in WIDTHS]
        ratios = (f"{x / costs[0]:.1f} at K = {k:,}" for k, x in zip(WIDTHS, costs, strict=True))
        print(f"{name}: {costs[0]:.3f} s, times {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
