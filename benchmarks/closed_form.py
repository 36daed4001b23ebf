"""What the teacher mixture's closed form costs to derive, compile and call, against its ODE."""

import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import symdyn
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.pipeline import bind_dynamics

CALLS = 200_000
SETTINGS = {"v": 4.0, "m_star_plus": 0.2, "m_star_minus": 0.24}


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    model = symdyn.load("teacher_mixture", **SETTINGS)
    print(f"equations: {seconds(model.derive):.2f} s")
    system = model.derive()
    print(f"closed form: {seconds(lambda: system.closed_form().exponentials):.2f} s")
    print(f"proof: {seconds(system.closed_form().verify):.2f} s")
    print(f"document: {seconds(system.latex):.2f} s")

    dynamics = bind_dynamics(instantiate(read_model("teacher_mixture"), SETTINGS))
    assert dynamics.code.closed_form
    closed_form, p = dynamics.code.closed_form.state, dynamics.p
    print(f"first call: {seconds(lambda: closed_form(1.0, p)):.2f} s")

    @numba.njit
    def sweep(times: np.ndarray, p: np.ndarray) -> float:
        total = 0.0
        for t in times:
            total += closed_form(t, p)[-1]
        return total

    times = np.geomspace(1e-2, 1e4, CALLS)
    sweep(times[:1], p)
    call = seconds(lambda: sweep(times, p)) / CALLS
    print(f"one call from compiled code: {call * 1e6:.2f} µs")
    system.solve([1e4], method="ode")
    ode = seconds(lambda: system.solve([1e4], method="ode"))
    print(f"solving the ODE to t = 10,000 takes as long as {ode / call:,.0f} calls")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SYMDYN_CACHE"]:
        main()
