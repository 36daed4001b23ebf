"""Section 6 of "Learning time-scales in two-layers neural networks", from the declaration.

Run it with ``python derivations/learning_time_scales.py``.
"""

from typing import Any

import symdyn

CASES: dict[str, dict[str, Any]] = {
    "ReLU, with sigma_1 phi_1 < 0": {},
    "ReLU, with sigma_1 phi_1 > 0": {"phi": [1, 1, "2/3"]},
    "erf, with sigma_0 = 0": {"sigma": "erf(z)", "phi": [0.5, 1, 0, -0.4]},
}

if __name__ == "__main__":
    for title, settings in CASES.items():
        print(f"\n{title}\n")
        print(symdyn.load("single_index_mean_field", **settings).asymptotics())
