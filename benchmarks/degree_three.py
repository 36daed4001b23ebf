"""When the mean-field network learns degree 3, and which law in eps that time follows.

Run it with ``python benchmarks/degree_three.py [EXAMPLE ...]``. With T = t / eps^(1/6) and
L = log(1/eps), it fits T^q = a + b L. The limit q = 0 is a pure power of eps, of any exponent, and
q = 2 is eps^(1/6) times the root of a logarithm. Both have two constants.
"""

import sys
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import inv_boxcox

from symdyn.core.caveats import collect_caveats
from symdyn.core.errors import RunError
from symdyn.model.instance import instantiate
from symdyn.model.reader import read_model
from symdyn.networks.degrees import find_drop_times
from symdyn.pipeline import Pipeline

EIGHT = [-0.85, -0.6, -0.3, -0.05, 0.2, 0.4, 0.65, 1.0]
EXAMPLES: dict[str, dict[str, Any]] = {
    "exp": {"sigma": "exp(z)", "phi": [1, 1, 0.7, 0.5], "a0": EIGHT},
    "signs": {"sigma": "exp(z)", "phi": [1, -1, 0.7, 0.5], "a0": EIGHT},
    "shifted-relu": {"sigma": "relu(z - 1/2)", "phi": [0.5, 1, -0.7, 0.4]},
    "shifted-tanh": {"sigma": "tanh(z + 1)", "phi": [0.5, 1, 1, -1], "a0": [-1, -0.3, 0, 0.2, 0.9]},
    "cubic": {"sigma": [1, 1, 1, 1], "phi": [1, 1, 1, 1], "a0": np.linspace(0, 1.4, 20) ** 2},
    "four": {"sigma": "exp(z)", "phi": [1, 1, 0.7, 0.5], "a0": [-0.8, -0.2, 0.3, 1.1]},
    "masses": {
        "sigma": "exp(z)",
        "phi": [1, 1, 0.7, 0.5],
        "a0": [-0.9, -0.5, -0.1, 0.2, 0.6, 1.0],
        "mass": [0.1, 0.25, 0.3, 0.15, 0.12, 0.08],
    },
}
DECADES = (12, 24, 32, 40, 48, 56, 64, 72)
FIRST_FITTED = 32
"""Before this decade the wait for degree 2, a share eps^(1/12) of the time, still counts."""
LATEST = 300.0
"""The largest T that is waited for."""


def measure_scaled_time(example: str, eps: float) -> float:
    """T at which the risk of degree 3 is halved; NaN if that is not reached."""
    settings = {**EXAMPLES[example], "eps": eps}
    with collect_caveats():  # the few particles stand for a wide network
        dynamics = Pipeline(instantiate(read_model("single_index_mean_field"), settings)).dynamics
        try:
            times = find_drop_times(dynamics, LATEST * eps ** (1 / 6), 3)
        except RunError:  # rounding stops the integrator
            return np.nan
    return float(times[3] / eps ** (1 / 6))


def measure_misfit(logs: np.ndarray, times: np.ndarray, power: float) -> float:
    """The root mean square of the relative error of the best T^power = a + b L."""
    straight = np.log(times) if power == 0 else (times**power - 1) / power

    def errors(line: np.ndarray) -> np.ndarray:
        return np.nan_to_num(inv_boxcox(np.polyval(line, logs), power) / times - 1, nan=1.0)

    return float(np.sqrt(np.mean(least_squares(errors, np.polyfit(logs, straight, 1)).fun ** 2)))


def find_best_power(logs: np.ndarray, times: np.ndarray) -> float:
    return float(min(np.arange(-30, 61) / 10, key=lambda power: measure_misfit(logs, times, power)))


def main() -> None:
    titles = ["misfit at q = 0", "at q = 2", "best q", "of the first three", "of the last three"]
    print("example", *(f"1e-{n}" for n in DECADES), *titles, sep=" | ")
    for example in sys.argv[1:] or EXAMPLES:
        times = np.array([measure_scaled_time(example, 10.0**-n) for n in DECADES])
        is_fitted = (np.array(DECADES) >= FIRST_FITTED) & np.isfinite(times)
        cells = [f"{time:.3f}" for time in times]
        if is_fitted.sum() > 3:
            logs, times = np.log(10) * np.array(DECADES)[is_fitted], times[is_fitted]
            cells += [f"{measure_misfit(logs, times, power):.1%}" for power in (0, 2)]
            parts = slice(None), slice(3), slice(-3, None)
            cells += [f"{find_best_power(logs[part], times[part]):.1f}" for part in parts]
        print(example, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
