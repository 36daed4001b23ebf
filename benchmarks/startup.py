"""Whole commands, from an empty cache and again, in units of importing SymPy and SciPy's solvers.

Usage: python benchmarks/startup.py [WORD ...], which runs the rows that hold one of the words.
"""

import sys
import tempfile
from pathlib import Path

from timing import time_process

UNIT = ("-c", "import sympy, scipy.integrate")
ONE_UNIT = """
[functions]
g = "{activation}"
[vectors]
trained = ["w"]
fixed = ["u"]
[overlaps]
"w.w" = 0.5
"w.u" = 0.1
[clusters.all]
label = "g(u)"
[student]
output = "g(w)"
loss = "(y - yhat)^2/2"
[training]
learning_rate = 0.5
"""
ACTIVATIONS = {"leaky": "max(z, z/10)", "gelu": "gelu(z)", "tanh": "tanh(z)"}
COMMANDS = (
    *(f"solve {name}.toml" for name in ACTIVATIONS),
    *(f"solve {name}" for name in ("teacher_mixture", "committee", "xor_mixture")),
    "solve committee --set g=relu(z)",
    *(f"solve {name} --dim 1000" for name in ("teacher_mixture", "committee")),
    *(f"check {name}" for name in ("teacher_mixture", "committee")),
    *(f"analyze {name}" for name in ("teacher_mixture", "committee", "phase_retrieval")),
    "simulate committee",
    "symdyn.derive teacher_mixture --out .",
)


def time_command(command: str) -> list[float]:
    """From an empty cache, then again, and then the unit."""
    with tempfile.TemporaryDirectory() as folder:
        for name, activation in ACTIVATIONS.items():
            Path(folder, f"{name}.toml").write_text(ONE_UNIT.format(activation=activation))
        own = ("-m", *(command if "." in command.split()[0] else f"symdyn {command}").split())
        return [time_process(folder, *each) for each in (own, own, UNIT)]


def main(words: list[str]) -> None:
    print(f"{'command':42}{'cold':>7}{'again':>7}{'a unit':>9}")
    for command in COMMANDS:
        if words and not any(word in command for word in words):
            continue
        cold, again, unit = map(min, zip(*(time_command(command) for _ in range(3)), strict=True))
        print(f"{command:42}{cold / unit:7.2f}{again / unit:7.2f}{unit:7.2f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
