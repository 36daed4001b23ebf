"""What the teacher mixture's closed form costs to derive, compile and call, against its ODE."""

import os
import tempfile

import numba
import numpy as np
from timing import time_call

import symdyn
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.pipeline import bind_dynamics

CALLS = 200_000
SETTINGS = {"v": 4.0, "m_star_plus": 0.2, "m_star_minus": 0.24}


def main() -> None:
    model = symdyn.load("teacher_mixture", **SETTINGS)
    print(f"equations: {time_call(model.derive):.2f} s")
    system = model.derive()
    print(f"closed form: {time_call(lambda: system.closed_form().exponentials):.2f} s")
    print(f"proof: {time_call(system.closed_form().verify):.2f} s")
    print(f"document: {time_call(system.latex):.2f} s")

    dynamics = bind_dynamics(instantiate(read_model("teacher_mixture"), SETTINGS))
    assert dynamics.code.closed_form
    closed_form, p = dynamics.code.closed_form.state, dynamics.p
    print(f"first call: {time_call(lambda: closed_form(1.0, p)):.2f} s")

    @numba.njit
    def sweep(times: np.ndarray, p: np.ndarray) -> float:
        total = 0.0
        for t in times:
            total += closed_form(t, p)[-1]
        return total

    times = np.geomspace(1e-2, 1e4, CALLS)
    sweep(times[:1], p)
    call = time_call(lambda: sweep(times, p)) / CALLS
    print(f"one call from compiled code: {call * 1e6:.2f} µs")
    system.solve([1e4], method="ode")
    ode = time_call(lambda: system.solve([1e4], method="ode"))
    print(f"solving the ODE to t = 10,000 takes as long as {ode / call:,.0f} calls")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SYMDYN_CACHE"]:
        main()
