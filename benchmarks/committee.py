"""The erf committee: symdyn against a vectorised NumPy right-hand side under SciPy's DOP853.

Both solve K = M = 8 to t = 200. Each runs at the loosest tolerance that keeps every overlap
within 1e-8 of a tight solution. Run: python benchmarks/committee.py
"""

import resource
import warnings

import numpy as np
from scipy.integrate import solve_ivp
from timing import time_call

import symdyn

TIMES = np.array([1.0, 10, 50, 100, 200])
RATE = 0.5


def numpy_rates(_: float, y: np.ndarray, width: int) -> np.ndarray:
    """The equations of Saad and Solla (1995), with students and teachers in one matrix."""
    students, overlaps = y.reshape(2, width, width)
    cov = np.block([[students, overlaps], [overlaps.T, np.eye(width)]])
    signs = np.repeat([-1.0, 1.0], width)
    rows, diagonal = cov[:width], 1 + np.diag(cov)
    own = diagonal[:width]
    three = signs / np.sqrt(own[:, None] * diagonal - rows**2)
    drift = 2 / np.pi * (three @ cov - ((three * rows).sum(1) / own)[:, None] * rows)
    det = np.outer(own, own) - students**2
    first = (own[None, :, None] * rows[:, None] - students[..., None] * rows) / det[..., None]
    left = np.stack([first, first.swapaxes(0, 1)], axis=-1)
    right = np.stack(np.broadcast_arrays(rows[:, None], rows[None]), axis=-2)
    given = cov - left @ right
    scale = 1 / np.sqrt(1 + np.einsum("ikjj->ikj", given))
    four = np.arcsin(given * scale[..., None] * scale[..., None, :]) @ signs @ signs
    noise = 4 / np.pi**2 * four / np.sqrt(det)
    square = drift[:, :width]
    return np.ravel([RATE * (square + square.T) + RATE**2 * noise, RATE * drift[:, width:]])


def main() -> None:
    warnings.simplefilter("ignore", symdyn.SymdynWarning)  # loose tolerances are tried on purpose
    model = symdyn.load("committee", K=8, M=8, eta=RATE)
    start = np.ravel([model.parameters["Q0"], model.parameters["R0"]])

    def baseline(tolerance: float) -> np.ndarray:
        options = {"rtol": tolerance, "atol": tolerance / 100, "t_eval": TIMES, "args": (8,)}
        return solve_ivp(numpy_rates, (0, TIMES[-1]), start, "DOP853", **options).y.T

    def ours(tolerance: float | None) -> np.ndarray:
        result = model.solve(TIMES, tolerance=tolerance)
        return np.stack([result["Q"], result["R"]], axis=1).reshape(len(TIMES), -1)

    truth, durations = baseline(1e-13), {}
    for name, solver in (("NumPy + DOP853", baseline), ("symdyn", ours)):
        for tolerance in 10 ** np.arange(-6, -13, -0.5):
            if (error := np.abs(solver(tolerance) - truth).max()) < 1e-8:
                break
        durations[name] = time_call(lambda: solver(tolerance), 20)  # noqa: B023
        print(f"{name}: {1e3 * durations[name]:.1f} ms, error {error:.1e} at {tolerance:.0e}")
    print(f"ratio: {durations['NumPy + DOP853'] / durations['symdyn']:.1f}")
    default = time_call(lambda: ours(None), 20)
    print(
        f"at symdyn's default tolerance: ratio {durations['NumPy + DOP853'] / default:.1f},",
        end=" ",
    )
    print(f"error {np.abs(ours(None) - truth).max():.1e}")

    duration = time_call(lambda: model.solve(TIMES, K=32, M=32, eta=0.1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"K = M = 32: {duration:.1f} s, peak memory of the process {peak:.0f} MB")


if __name__ == "__main__":
    main()
