"""The cost of an SGD step, against the time NumPy takes only to draw 1,000 normals.

Usage: python benchmarks/simulator.py [threads]. One thread is timed by its CPU time, the best of
several tries. Two threads are timed by the clock, which needs a quiet machine; `threads` runs only
that part.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from symdyn.model.instance import Instance, instantiate
from symdyn.model.reader import read_model
from symdyn.simulator.simulate import sample_runs


def seconds(task: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> float:
    def once() -> float:
        start = clock()
        task()
        return clock() - start

    return min(once() for _ in range(3))


def draw_time() -> float:
    source = np.random.default_rng(0)
    return seconds(lambda: [source.standard_normal(1000)[0] for _ in range(10_000)]) / 10_000


def committee(width: int) -> Instance:
    return instantiate(read_model("committee"), {"K": width, "M": width, "eta": 1 / width})


def training(instance: Instance, steps: int, dim: int, **options: Any) -> Callable[[], Any]:
    """A whole call, with its checks and its start, but without measuring observables."""
    options = {"seed": 0, "jobs": 1, "observables": False, **options}
    return lambda: sample_runs(instance, [steps / dim], dim=dim, **options)


def step_time(instance: Instance, engine: str, dim: int = 1000, runs: int = 32) -> float:
    """Seconds for one step of one run, from a call long enough to hide the cost of starting."""
    steps = 1
    while (taken := seconds(training(instance, steps, dim, engine=engine, runs=runs))) < 0.3:
        steps = int(steps * min(10, 0.4 / taken)) + 1
    return taken / (steps * runs)


def against_the_draw() -> None:
    print("d = 1000, one thread")
    for title, instance, engine, runs, target in (
        ("teacher_mixture", instantiate(read_model("teacher_mixture")), "reduced", 32, "100"),
        ("committee", committee(2), "reduced", 32, "50, aim 400"),
        ("teacher_mixture", instantiate(read_model("teacher_mixture")), "reduced", 1, "none"),
        ("committee", committee(2), "reduced", 1, "none"),
        ("teacher_mixture", instantiate(read_model("teacher_mixture")), "full", 1, "1"),
        ("committee", committee(2), "full", 1, "1"),
    ):
        tries = [(step_time(instance, engine, runs=runs), draw_time()) for _ in range(3)]
        step, draw = np.min(tries, axis=0)
        print(
            f"  {title:16}{engine:8}{runs:3} runs {step * 1e9:8.1f} ns a step, the draw "
            f"{draw * 1e6:.1f} us: {draw / step:7.1f} times faster (target: {target})"
        )


def scaling() -> None:
    print("committee, ns for a step of one run: reduced, full")
    cases = [(2, 10**power) for power in range(3, 7)] + [(2**power, 1000) for power in range(2, 6)]
    for width, dim in cases:
        reduced = step_time(committee(width), "reduced", dim)
        full = step_time(committee(width), "full", dim, runs=1)
        print(f"  K = M = {width:<3}d = {dim:<10,}{reduced * 1e9:8.1f}{full * 1e9:14,.0f}")


def measuring() -> None:
    print("share of the time that goes into observables, 32 runs seen at 11 times up to t = 100")
    for name in ("teacher_mixture", "committee"):
        for dim in (1000, 30_000):
            print(
                f"  {name:16}d = {dim:<8,}{measuring_share(instantiate(read_model(name)), dim):.0%}"
            )


def measuring_share(instance: Instance, dim: int) -> float:
    def run(observables: bool) -> Any:
        times = np.linspace(0, 100, 11)
        return sample_runs(
            instance, times, dim=dim, runs=32, seed=0, jobs=1, observables=observables
        )

    return 1 - seconds(lambda: run(False)) / seconds(lambda: run(True))


def threads() -> None:
    print("two threads against one, by the clock (target: 1.7)")
    for engine, steps in (("reduced", 1_000_000), ("full", 12_000)):
        tasks = [
            training(committee(2), steps, 1000, engine=engine, runs=32, jobs=k) for k in (1, 2)
        ]
        tries = [[seconds(task, time.perf_counter) for task in tasks] for _ in range(3)]
        one, two = np.min(tries, axis=0)
        print(f"  {engine:8}{one / two:.2f}")


if __name__ == "__main__":
    if sys.argv[1:] != ["threads"]:
        against_the_draw()
        scaling()
        measuring()
    threads()
