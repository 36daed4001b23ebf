"""How long a derivation takes, its check included, and how its error falls.

Run it with ``python benchmarks/asymptotics.py``.
"""

import time

import symdyn
from symdyn.asymptotics.composite import measure_error

TARGET = 120.0
SCALES = {"enzyme": (1e-2, 1e-3, 1e-4), "single_index_mean_field": (1e-8, 1e-12, 1e-16)}


def main() -> None:
    for name, scales in SCALES.items():
        start = time.process_time()
        found = symdyn.load(name).asymptotics()
        found.latex()
        seconds = time.process_time() - start
        print(f"{name}: {seconds:.1f} s of CPU, {seconds / TARGET:.3f} of two minutes")
        errors = [measure_error(found.expansion, small) for small in scales]
        listed = ", ".join(f"{e:.1e} at {x:.0e}" for x, e in zip(scales, errors, strict=True))
        print(f"  predicted order {found.error_order}; relative error {listed}")


if __name__ == "__main__":
    main()
