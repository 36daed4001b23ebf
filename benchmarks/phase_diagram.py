"""A 300 x 300 phase diagram, against the same points analysed one by one. The target is 10 s.

Usage: python benchmarks/phase_diagram.py
"""

import time

import numpy as np

from symdyn.analysis.diagram import compute_phase_diagram
from symdyn.model.reader import read_model
from symdyn.pipeline import Pipeline, analyze_model, bind_dynamics
from symdyn.theory.constants import configure

SIDE, CHECKED = 300, 100
CASES = {
    "no shift": {"delta_plus": 1.0},
    "a shift, imbalances given": {"v": 100, "eta": 0.03, "alpha_plus": 0.343, "alpha_minus": 0.12},
}


def main() -> None:
    axes = {"rho": np.linspace(0.01, 0.99, SIDE), "delta_minus": np.geomspace(0.1, 100, SIDE)}
    declaration = read_model("teacher_mixture")
    start = time.process_time()
    compute_phase_diagram(bind_dynamics(configure(declaration, {})), {"rho": [0.5]})
    print(f"deriving and compiling: {time.process_time() - start:.1f} s of CPU")
    for title, settings in CASES.items():
        start, clock = time.process_time(), time.perf_counter()
        data = compute_phase_diagram(bind_dynamics(configure(declaration, settings)), axes)
        batched, waited = time.process_time() - start, time.perf_counter() - clock

        start, agreeing = time.process_time(), 0
        for row, column in np.random.default_rng(0).integers(SIDE, size=(CHECKED, 2)):
            point = data.isel(rho=row, delta_minus=column)
            values = {name: point[name].item() for name in axes}
            phases = analyze_model(Pipeline(configure(declaration, settings | values))).phases[
                "loss"
            ]
            found = phases[0].favoured, phases[-1].favoured, len(phases) - 1
            agreeing += found == tuple(point[name].item() for name in ("first", "last", "changes"))
        single = (time.process_time() - start) / CHECKED * SIDE**2
        print(
            f"{title}: {batched:.1f} s of CPU, {waited:.1f} s on the clock, {single / batched:.0f} "
            f"times faster than one by one; {agreeing} of {CHECKED} points agree"
        )


if __name__ == "__main__":
    main()
