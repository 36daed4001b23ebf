"""What the width costs under the symmetric reduction: python benchmarks/symmetric.py"""

from collections.abc import Callable
from functools import partial

import numpy as np
from timing import time_call

import symdyn

WIDTHS = (2, 1000, 10**6)
SHARES = np.geomspace(1e-6, 1, 25)


def solve_start(model: symdyn.Model, width: int) -> None:
    """Setting the width is timed too. The last time is the same in units of the fastest mode."""
    model.solve(10 * width**0.5 * SHARES, K=width)


def solve_whole(model: symdyn.Model, width: int) -> None:
    model.solve(1e3 * width**2.5 * SHARES, K=width)


def main() -> None:
    for g in ("relu(z)", "erf(z/sqrt(2))"):
        print(f"derive, {g}: {time_call(symdyn.load('committee_symmetric', g=g).derive):.2f} s")
    model = symdyn.load("committee_symmetric")
    tasks: dict[str, Callable[[int], object]] = {
        "solve, onto the plateau": partial(solve_start, model),
        "solve, to the end": partial(solve_whole, model),
        "analyze": lambda width: model.analyze(K=width),
    }
    for name, task in tasks.items():
        costs = [time_call(partial(task, width), 3) for width in WIDTHS]
        ratios = (f"{x / costs[0]:.1f} at K = {k:,}" for k, x in zip(WIDTHS, costs, strict=True))
        print(f"{name}: {costs[0]:.3f} s, times {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
