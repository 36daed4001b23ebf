"""What a wide spectrum, many classes and many blocks cost, each against a smaller case."""

import json
import os
import tempfile
import time
from collections.abc import Sequence

import numpy as np

import symdyn


def time_solution(model: symdyn.Model, times: Sequence[float]) -> tuple[float, symdyn.Result]:
    start = time.process_time()
    result = model.solve(times)
    return time.process_time() - start, result


def time_compiled(model: symdyn.Model, times: Sequence[float]) -> float:
    """The least of several times, by when all that is worth compiling has been compiled."""
    return min(time_solution(model, times)[0] for _ in range(3))


def describe_errors(result: symdyn.Result, names: Sequence[str]) -> str:
    errors = json.loads(result.attrs["error_estimate"])
    return ", ".join(
        f"{name} {errors[name]['absolute']:.0e} of {float(np.abs(result[name]).max()):.2g}"
        for name in names
    )


def make_erf_student(variance: object, **tables: object) -> symdyn.Model:
    return symdyn.Model(
        vectors={"trained": ["w"], "fixed": ["u"]},
        names={"Q": "w.w", "R": "w.u"},
        clusters={"all": {"variance": variance, "label": "erf(u) + xi/10"}},
        student={"output": "erf(w)", "loss": "(y - yhat)^2/2"},
        training={"learning_rate": 1},
        **tables,
    )


def compare_sizes(title: str, large: symdyn.Model, small: symdyn.Model, horizon: float) -> None:
    times = np.geomspace(horizon / 1e4, horizon, 9).tolist()
    first, result = time_solution(large, times)
    again, yardstick = time_compiled(large, times), time_compiled(small, times)
    print(f"{title}: {first:.1f} s from an empty cache, then {again:.2g} s,")
    print(f"    which is {again / yardstick:.2g} times the small case;")
    print(f"    errors: {describe_errors(result, ['loss', 'Q'])}")
    print("   ", {key: result.attrs[key] for key in {"nodes", "sampled_points"} & {*result.attrs}})


def make_power_law(modes: int) -> symdyn.Model:
    """The mean eigenvalue is about 1/modes, so the variance is scaled to keep fields of order 1."""
    law = {"law": "power-law", "exponent": 1.5, "modes": modes}
    return make_erf_student(f"{modes} * s / 20", spectrum={"s": law})


def make_blocks(count: int) -> symdyn.Model:
    variances = {f"b{k}": (2 * k + 1) / count for k in range(count)}
    return make_erf_student(variances, blocks=dict.fromkeys(variances, f"1/{count}"))


def main() -> None:
    title = "an erf student on 1e6 modes against 100, to t = 1e6"
    compare_sizes(title, make_power_law(10**6), make_power_law(100), 1e6)
    logistic = [symdyn.load("power_law_logistic", modes=modes) for modes in (10**6, 10**5)]
    compare_sizes(
        "logistic regression on 1e6 modes against 1e5, to t = 1e6", logistic[0], logistic[1], 1e6
    )
    softmax = [symdyn.load("softmax", C=classes) for classes in (10, 3)]
    compare_sizes("softmax on 10 classes against 3, to t = 100", softmax[0], softmax[1], 100)
    compare_sizes("40 blocks against one, to t = 100", make_blocks(40), make_blocks(1), 100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SYMDYN_CACHE"]:
        main()
