"""What a sweep costs for each point, against solving alone: python benchmarks/sweep.py [SIDE]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.pipeline import Pipeline, solve_model
from symdyn.sweep.sweep import run_sweep

TIMES = np.linspace(0, 100, 11)


def main(side: int) -> None:
    declaration = read_model("teacher_mixture")
    grid = {"eta": np.linspace(0.01, 1, side), "rho": np.linspace(0, 1, side)}
    solve_model(Pipeline(instantiate(declaration)), TIMES)
    marks = [time.process_time()]
    instances = [instantiate(declaration, {"eta": eta, "rho": 0.5}) for eta in grid["eta"]]
    marks.append(time.process_time())
    for instance in instances:
        solve_model(Pipeline(instance), TIMES)
    marks.append(time.process_time())
    with tempfile.TemporaryDirectory() as folder:
        run_sweep(declaration, {}, grid, TIMES, out=Path(folder) / "grid.nc")
    marks.append(time.process_time())
    setting, solving, whole = np.diff(marks) / [side, side, side**2]
    print(f"{side} x {side} points in {whole * side**2:.1f} CPU seconds")
    print(f"a point takes {whole / (setting + solving):.2f} times as long as set and solve alone")
    print(f"set: {setting * 1e3:.2f} ms, solve: {solving * 1e3:.2f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
